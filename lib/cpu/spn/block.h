// The unit of work of the tuned kernels: a block of rows that one thread carries through the whole
// circuit. Each value of the circuit is `width` vectors, with one row in each lane, so no number of
// channels wastes a lane, and a missing value is a mask.
//
// A node's channels share a logarithmic offset. What remains of them is linear, a probability,
// while none in the block is below LEAST_LINEAR, and is otherwise a log. So most sums and products
// take no exp or log, and no value is ever lost to underflow.
#pragma once

#include "cpu/simd/vec_math.h"
#include "cpu/spn/lanes.h"
#include "cpu/spn/places.h"
#include "cpu/spn/variants.h"

// Whatever underflows is negligible beside this, and its inverse leaves room to add up gradients.
#define LEAST_LINEAR ((real)(sizeof(real) == sizeof(float) ? 1e-24 : 1e-280))
#define LOG_LEAST_LINEAR ((real)(sizeof(real) == sizeof(float) ? -55.0 : -644.0))

enum {
  MAX_WIDTH = LANES > 8 ? 8 : 16,
  MANY_REGISTERS = GANN_VECTOR_BYTES == 64,
  CHUNK = 32, // of a sum's inputs: so many, with their weights, stay in the first-level cache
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
  int64_t index, first_row, rows;
  bool opens_share; // it clears the statistics, just before it adds to them

  // Each of these is a list of entries of `width` vectors.
  vec *columns, *column_grads; // the latter may be NULL
  vec *observations;           // (columns, OBSERVATIONS)
  vec *kept, *passing;         // values: the channels of a node, and then their offset
  vec *flows;                  // by `transient`
  vec *sides;                  // of one term of a sum, as scaled probabilities
  vec *pairs;                  // a chunk of their cross product
  vec *shifts;                 // (terms, 2): what scales each side of a sum's terms
  vec *factors;                // the exp of `shifts`, for the sides that are linear
  vec *term_tops;
  vec *channels; // as many as any node has

  bool *linear;     // for each node
  vec *logs;        // one vector for each input of a sum
  real *by_row;     // a node's channels, transposed and padded to whole vectors
  real *statistics; // of the block's share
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

GANN_INLINE void fill(vec *to, int64_t count, real value) {
  for (int64_t i = 0; i < count; i++) to[i] = vec_splat(value);
}

// Points at four entries of a list, from `first` on. The last stands in for those past its end.
GANN_INLINE void four_entries(const vec *four[4], const vec *entries, int64_t first, int64_t count,
                              int64_t width) {
  GANN_UNROLL for (int k = 0; k < 4; k++) four[k] =
      entries + gann_min(first + k, count - 1) * width;
}

// The `count` statistics from `table` on, ready to be added to.
GANN_INLINE real *open_statistics(const block *b, int64_t table, int64_t count) {
  if (b->opens_share) memset(b->statistics + table, 0, count * sizeof(real));
  return b->statistics + table;
}

// Reads `count` columns of rows that lie `stride` apart. Lanes past the last row get `padding`.
static void read_rows(const block *b, vec *entries, const real *from, int64_t stride, int64_t count,
                      real padding) {
  transpose((real *)entries, from,
            (transposition){.rows = b->rows,
                            .columns = count,
                            .length = lanes_of(b),
                            .to_stride = lanes_of(b),
                            .from_stride = stride,
                            .padding = padding});
}

// Writes `count` entries as columns of rows that lie `stride` apart.
static void write_rows(const block *b, real *to, int64_t stride, const vec *entries,
                       int64_t count) {
  transpose(to, (const real *)entries,
            (transposition){.rows = count,
                            .columns = b->rows,
                            .length = count,
                            .to_stride = stride,
                            .from_stride = lanes_of(b)});
}

// Where the block's rows start in a contiguous tensor with `stride` elements in each.
GANN_INLINE real *rows_of(const block *b, const gann_tensor *matrix, int64_t stride) {
  return (real *)gann_data(matrix) + b->first_row * stride;
}
