// The unit of work of the tuned kernels: a block of rows that one thread carries through the whole
// circuit. Each value of the circuit is `width` vectors, with one row in each lane, so no number of
// channels wastes a lane, and a missing value is a mask.
//
// A node's channels share a logarithmic offset. What remains of them is linear, a probability,
// while none in the block is below LEAST_LINEAR, and is otherwise a log. So most sums and products
// take no exp or log, and no value is ever lost to underflow.
#pragma once

#include "cpu/simd/vec_math.h"
#include "cpu/spn/places.h"
#include "cpu/spn/variants.h"

// Whatever underflows is negligible beside this, and its inverse leaves room to add up gradients.
#define LEAST_LINEAR ((real)(sizeof(real) == sizeof(float) ? 1e-24 : 1e-280))
#define LOG_LEAST_LINEAR ((real)(sizeof(real) == sizeof(float) ? -55.0 : -644.0))

enum {
  MAX_WIDTH = LANES > 8 ? 4 : 8,
  CHUNK = 64, // of a sum's inputs: so many, with their weights, stay in the first-level cache
};

// What the leaves need of a column that is neither Normal nor Cauchy: see spn_observe.
enum { PRESENT, T1, T2, BASE, OBSERVATIONS };

typedef struct block {
  const gann_spn_pass *pass;
  const spn_model *model;
  const spn_graph *graph;
  const real *parameters, *tables;
  const real *peaks; // for max-product: the log-density of each leaf's mode, by `table`
  const gann_spn_place *places;
  int64_t width; // even
  int64_t first_row, rows;

  // Each of these is a list of entries of `width` vectors.
  vec *columns, *column_grads; // the latter may be NULL
  vec *observations;           // (columns, OBSERVATIONS)
  vec *kept, *passing;         // values: the channels of a node, and then their offset
  vec *flows;                  // by `transient`
  vec *inputs;                 // of a sum, as scaled probabilities
  vec *shifts;                 // (terms, 2): what scales each side of a sum's terms
  vec *factors;                // the exp of `shifts`, for the sides that are linear
  vec *term_tops;
  vec *channels; // as many as any node has

  bool *linear;     // for each node
  vec *logs;        // one vector for each input of a sum
  real *by_row;     // a node's channels, transposed and padded to whole vectors
  real *chunk;      // p q^T, for CHUNK inputs of a sum
  real *statistics; // of the block's share, with a vector to spare at the end
  int32_t *choices; // for spn_descend
} block;

GANN_INLINE int64_t lanes_of(const block *b) { return b->width * LANES; }

GANN_INLINE vec *values_of(const block *b, const spn_node *node) {
  const gann_spn_place *place = &b->places[node - b->graph->nodes];
  return (place->kept ? b->kept : b->passing) + place->start * b->width;
}

GANN_INLINE vec *offset_of(const block *b, const spn_node *node) {
  return values_of(b, node) + node->channels * b->width;
}

GANN_INLINE vec *flows_of(const block *b, const spn_node *node) {
  return b->flows + node->transient * b->width;
}

GANN_INLINE bool is_linear(const block *b, const spn_node *node) {
  return b->linear[node - b->graph->nodes];
}

GANN_INLINE void set_linear(const block *b, const spn_node *node, bool linear) {
  b->linear[node - b->graph->nodes] = linear;
}

// The power of two that brings a positive number into [1/2, 1), and its log. It scales exactly.
GANN_INLINE vec normalizing_power(vec *logarithm, vec x) {
  const int shift = sizeof(real) == sizeof(float) ? FLT_MANT_DIG - 1 : DBL_MANT_DIG - 1;
  const real_bits bias = sizeof(real) == sizeof(float) ? FLT_MAX_EXP - 1 : DBL_MAX_EXP - 1;
  vec_mask exponent = bias - 1 - ((vec_mask)x >> shift);
  *logarithm = __builtin_convertvector(exponent, vec) * (real)M_LN2;
  return (vec)((exponent + bias) << shift);
}

// A node's channels as logs: its own values, or a conversion of them in `room`.
static const vec *logs_of(const block *b, const spn_node *node, vec *room) {
  const vec *values = values_of(b, node);
  if (!is_linear(b, node)) return values;
  for (int64_t i = 0, end = node->channels * b->width; i < end; i++)
    room[i] = vec_log_normal(values[i]);
  return room;
}

// Row r of a list of entries.
GANN_INLINE spn_array lane_of(const block *b, const vec *entries, int64_t r) {
  return (spn_array){(real *)entries + r, lanes_of(b), sizeof(real) == sizeof(double)};
}

GANN_INLINE vec masked(vec_mask mask, vec v) { return (vec)(mask & (vec_mask)v); }

GANN_INLINE void fill(vec *to, int64_t count, real value) {
  for (int64_t i = 0; i < count; i++) to[i] = vec_splat(value);
}

// Adds the first `count` lanes. A whole vector is rewritten, since masked stores are slow.
GANN_INLINE void add_statistics(real *to, vec v, int64_t count) {
  vec_store(to, vec_load(to) + (count < LANES ? masked(vec_first_lanes(count), v) : v));
}

typedef real quad __attribute__((vector_size(4 * sizeof(real)), aligned(sizeof(real)), may_alias));
typedef real_bits quad_order __attribute__((vector_size(4 * sizeof(real))));

#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (quad_order){__VA_ARGS__})
#endif

// to (columns, rows) = from (rows, columns), four by four.
GANN_INLINE void transpose_strip(real *to, int64_t to_stride, const real *from, int64_t from_stride,
                                 int64_t rows, int64_t columns) {
  int64_t whole_rows = rows / 4 * 4, whole_columns = columns / 4 * 4;
  for (int64_t i = 0; i < whole_rows; i += 4) {
    for (int64_t j = 0; j < whole_columns; j += 4) {
      const real *in = from + i * from_stride + j;
      quad a = *(const quad *)in, b = *(const quad *)(in + from_stride);
      quad c = *(const quad *)(in + 2 * from_stride), d = *(const quad *)(in + 3 * from_stride);
      quad ab_low = SHUFFLE(a, b, 0, 4, 1, 5), ab_high = SHUFFLE(a, b, 2, 6, 3, 7);
      quad cd_low = SHUFFLE(c, d, 0, 4, 1, 5), cd_high = SHUFFLE(c, d, 2, 6, 3, 7);
      real *out = to + j * to_stride + i;
      *(quad *)out = SHUFFLE(ab_low, cd_low, 0, 1, 4, 5);
      *(quad *)(out + to_stride) = SHUFFLE(ab_low, cd_low, 2, 3, 6, 7);
      *(quad *)(out + 2 * to_stride) = SHUFFLE(ab_high, cd_high, 0, 1, 4, 5);
      *(quad *)(out + 3 * to_stride) = SHUFFLE(ab_high, cd_high, 2, 3, 6, 7);
    }
  }
  for (int64_t i = whole_columns < columns ? 0 : whole_rows; i < rows; i++)
    for (int64_t j = i < whole_rows ? whole_columns : 0; j < columns; j++)
      to[j * to_stride + i] = from[i * from_stride + j];
}

// A strip is narrow enough that both its lines and those it is written to stay in the cache.
static void transpose(real *to, int64_t to_stride, const real *from, int64_t from_stride,
                      int64_t rows, int64_t columns) {
  enum { STRIP = 64 };
  for (int64_t j = 0; j < columns; j += STRIP)
    transpose_strip(to + j * to_stride, to_stride, from + j, from_stride, rows,
                    gann_min(STRIP, columns - j));
}

// Reads `count` columns of the block's rows of a matrix. Lanes past the last row get `padding`.
static void load_entries(const block *b, vec *entries, const gann_tensor *matrix, int64_t stride,
                         int64_t column, int64_t count, real padding) {
  if (b->rows < lanes_of(b)) fill(entries, count * b->width, padding);
  const real *from = (const real *)gann_data(matrix) + b->first_row * stride + column;
  transpose((real *)entries, lanes_of(b), from, stride, b->rows, count);
}

static void store_entries(const block *b, const vec *entries, const gann_tensor *matrix,
                          int64_t stride, int64_t column, int64_t count) {
  real *to = (real *)gann_data(matrix) + b->first_row * stride + column;
  transpose(to, stride, (const real *)entries, lanes_of(b), count, b->rows);
}

// Fills `by_row`, where sums over the rows need no sums across lanes, and returns its stride.
static int64_t arrange_by_row(const block *b, const vec *entries, int64_t count) {
  int64_t stride = gann_round_up(count, LANES);
  if (stride > count) fill((vec *)b->by_row, b->width * stride, 0);
  transpose(b->by_row, stride, (const real *)entries, lanes_of(b), count, lanes_of(b));
  return stride;
}
