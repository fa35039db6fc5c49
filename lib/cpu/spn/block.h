// The unit of work of the tuned kernels: a block of rows that one thread carries through the whole
// circuit. Each value of the circuit is `width` vectors, with one row in each lane, so no number of
// channels wastes a lane, and a missing value is a mask.
#pragma once

#include "cpu/simd/vec_math.h"
#include "cpu/spn/variants.h"

enum {
  MAX_WIDTH = 4,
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
  bool keeps;        // all values, by `slot`, or else only those in use
  int64_t width;     // even
  int64_t first_row, rows;

  // Each of these is a list of entries of `width` vectors.
  vec *columns, *column_grads; // the latter may be NULL
  vec *observations;           // (columns, OBSERVATIONS)
  vec *values;                 // the channels of a node, less their shared offset, then the offset
  vec *flows;                  // by `transient`
  vec *inputs;                 // of a sum, as scaled probabilities
  vec *shifts;                 // (terms, 2): what scales each side of a sum's terms
  vec *term_tops;
  vec *channels; // as many as any node has

  vec *logs;        // one vector for each input of a sum
  real *by_row;     // a node's channels, transposed and padded to whole vectors
  real *chunk;      // CHUNK rows of a matrix product
  real *statistics; // this thread's, with a vector to spare at the end
  int32_t *choices; // for spn_descend
} block;

GANN_INLINE int64_t lanes_of(const block *b) { return b->width * LANES; }

GANN_INLINE vec *values_of(const block *b, const spn_node *node) {
  return b->values + (b->keeps ? node->slot : node->transient) * b->width;
}

GANN_INLINE vec *offset_of(const block *b, const spn_node *node) {
  return values_of(b, node) + node->channels * b->width;
}

GANN_INLINE vec *flows_of(const block *b, const spn_node *node) {
  return b->flows + node->transient * b->width;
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

// to (columns, rows) = from (rows, columns), four by four.
static void transpose(real *to, int64_t to_stride, const real *from, int64_t from_stride,
                      int64_t rows, int64_t columns) {
  typedef real quad
      __attribute__((vector_size(4 * sizeof(real)), aligned(sizeof(real)), may_alias));
  int64_t whole_rows = rows / 4 * 4, whole_columns = columns / 4 * 4;
  for (int64_t j = 0; j < whole_columns; j += 4) {
    for (int64_t i = 0; i < whole_rows; i += 4) {
      const real *in = from + i * from_stride + j;
      quad a = *(const quad *)in, b = *(const quad *)(in + from_stride);
      quad c = *(const quad *)(in + 2 * from_stride), d = *(const quad *)(in + 3 * from_stride);
      quad ab_low = {a[0], b[0], a[1], b[1]}, ab_high = {a[2], b[2], a[3], b[3]};
      quad cd_low = {c[0], d[0], c[1], d[1]}, cd_high = {c[2], d[2], c[3], d[3]};
      real *out = to + j * to_stride + i;
      *(quad *)out = (quad){ab_low[0], ab_low[1], cd_low[0], cd_low[1]};
      *(quad *)(out + to_stride) = (quad){ab_low[2], ab_low[3], cd_low[2], cd_low[3]};
      *(quad *)(out + 2 * to_stride) = (quad){ab_high[0], ab_high[1], cd_high[0], cd_high[1]};
      *(quad *)(out + 3 * to_stride) = (quad){ab_high[2], ab_high[3], cd_high[2], cd_high[3]};
    }
  }
  for (int64_t i = whole_columns < columns ? 0 : whole_rows; i < rows; i++)
    for (int64_t j = i < whole_rows ? whole_columns : 0; j < columns; j++)
      to[j * to_stride + i] = from[i * from_stride + j];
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
