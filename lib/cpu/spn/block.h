// The unit of work of the tuned kernels: a block of rows that one thread carries through the whole
// circuit. An entry is one quantity for all of those rows: `width` vectors, with one row in each
// lane. So any number of channels fills the vectors, and a missing value is a mask.
//
// A node has an entry for each channel and one for an offset: log p = offset + log(value) while
// the node is linear, and offset + value otherwise. It is linear unless some value in the block is
// below LEAST_LINEAR. So most sums and products take no exp or log, and nothing underflows.
#pragma once

#include "cpu/simd/vec_math.h"
#include "cpu/spn/lanes.h"
#include "cpu/spn/layout.h"
#include "cpu/spn/variants.h"

// Terms that underflow are negligible beside this, and sums of its inverse do not overflow.
#define LEAST_LINEAR ((real)(sizeof(real) == sizeof(float) ? 1e-24 : 1e-280))
#define LOG_LEAST_LINEAR ((real)(sizeof(real) == sizeof(float) ? -55.0 : -644.0))

enum {
  MAX_WIDTH = LANES > 8 ? 8 : 16,
  MANY_REGISTERS = GANN_VECTOR_BYTES == 64,
  CHUNK = 32, // so many inputs of a sum, with their weights, stay in the first-level cache
};

// What the leaves need of a column that is neither Normal nor Cauchy: see spn_observe. Each is an
// entry or, where spn_needs_doubles holds, a double for each row.
enum { PRESENT, T1, T2, BASE, OBSERVATIONS };

typedef struct block {
  const gann_spn_pass *pass;
  const spn_model *model;
  const spn_graph *graph;
  const real *parameters, *tables;
  const real *peaks; // for max-product: the log-density of each leaf's mode, by `table`
  const gann_spn_node_layout *layouts;
  int64_t width; // even
  int64_t observation_entries;
  int64_t index, first_row, rows;
  bool clears_statistics; // it is the first block to add to `statistics`

  // Each of these is a list of entries.
  vec *columns, *column_grads; // the latter may be NULL
  vec *observations;           // (readings, observation_entries)
  vec *stored, *temporary;     // values: the channels of a node, and then their offset
  vec *flows;                  // by `stack_index`
  vec *sides;                  // of one term of a sum, as scaled probabilities
  vec *pairs;                  // a sum's channels times one channel of a left side
  vec *shifts;                 // (terms, 2): what scales each side of a sum's terms
  vec *factors;                // the exp of `shifts`, for the sides that are linear
  vec *term_tops;              // the log of each term's largest input
  vec *channels;               // scratch for the channels of two nodes

  bool *finite;     // for each column: whether it is so in all of the rows
  bool *linear;     // for each node
  vec *logs;        // one vector for each input of a sum
  real *by_row;     // a node's channels, transposed and padded to whole vectors; a row to spare
  real *statistics; // shared by the blocks of one shard
  int32_t *choices; // for spn_descend
} block;

GANN_INLINE int64_t lanes_of(const block *b) { return b->width * LANES; }

GANN_INLINE vec *values_of(const block *b, const spn_node *node) {
  const gann_spn_node_layout *layout = &b->layouts[node - b->graph->nodes];
  return (layout->stored ? b->stored : b->temporary) + layout->start * b->width;
}

GANN_INLINE vec *offset_of(const block *b, const spn_node *node) {
  return values_of(b, node) + node->channels * b->width;
}

GANN_INLINE vec *flows_of(const block *b, const spn_node *node) {
  return b->flows + node->stack_index * b->width;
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
  if (b->clears_statistics) memset(b->statistics + table, 0, count * sizeof(real));
  return b->statistics + table;
}

// A node's channels as logs: its own values, or a conversion of them in `scratch`.
GANN_INLINE const vec *logs_of(const block *b, const spn_node *node, vec *scratch) {
  const vec *values = values_of(b, node);
  if (!is_linear(b, node)) return values;
  for (int64_t i = 0, end = node->channels * b->width; i < end; i++)
    scratch[i] = vec_log_normal(values[i]);
  return scratch;
}

// Reads `count` columns of rows that lie `stride` apart. Lanes past the last row get `padding`.
void GANN_VARIANT(gann_spn_read_rows)(const block *b, vec *entries, const real *from,
                                      int64_t stride, int64_t count, real padding);
// Writes `count` entries as columns of rows that lie `stride` apart.
void GANN_VARIANT(gann_spn_write_rows)(const block *b, real *to, int64_t stride, const vec *entries,
                                       int64_t count);

// Whether so many channels fill enough of the lanes to be worth arranging by row.
GANN_INLINE bool fills_lanes(int64_t channels) {
  return 5 * channels >= 3 * gann_round_up(channels, LANES);
}

// Writes `count` entries to `by_row`, with zeros after them in each row.
void GANN_VARIANT(gann_spn_arrange_by_row)(const block *b, const vec *entries, int64_t count);

// Where the block's rows start in a contiguous tensor with `stride` elements in each.
GANN_INLINE real *rows_of(const block *b, const gann_tensor *matrix, int64_t stride) {
  return (real *)gann_data(matrix) + b->first_row * stride;
}
