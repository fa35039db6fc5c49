// The two matrix products of a block: entries mixed by weights, and sums over the rows.
#pragma once

#include "cpu/spn/block.h"

// out (rows) = weights (rows, depth) in (depth), on entries of `width` vectors. The result is
// multiplied by `factors` if there are any, and added to `out` if it is to `accumulate`.
typedef struct weighing {
  vec *out;
  const vec *in, *factors;
  const real *weights;
  int64_t rows, depth, row_stride, depth_stride, width;
  int64_t factor_stride; // in vectors, from row to row
  bool accumulate;
} weighing;

GANN_INLINE void weigh_rows(weighing w, int64_t first, int rows) {
  const int64_t lanes = w.width * LANES;
  prefetch_run(w.weights + (w.rows + first) * w.depth, rows * w.depth); // for the next call
  for (int64_t v = 0; v < w.width; v += 2) {
    const int64_t at = first * w.width + v;
    tile t;
    tile_clear(&t, rows, 2);
    tile_add_product(&t, rows, 2, w.depth, w.weights + first * w.row_stride, w.row_stride,
                     w.depth_stride, (const real *)(w.in + v), lanes);
    GANN_UNROLL for (int i = 0; i < rows; i++) {
      for (int k = 0; w.factors && k < 2; k++)
        t.sums[i][k] *= w.factors[(first + i) * w.factor_stride + v + k];
    }
    if (w.accumulate) tile_add(&t, rows, 2, (const real *)(w.out + at), lanes);
    tile_store(&t, rows, 2, (real *)(w.out + at), lanes);
  }
}

// Calls step(..., first, rows) on tiles that cover `count` rows, with a constant for `rows`.
#define FOR_EACH_TILE(count, step, ...)                                                            \
  do {                                                                                             \
    int64_t row = 0;                                                                               \
    for (; MANY_REGISTERS && (count)-row >= 8; row += 8) step(__VA_ARGS__, row, 8);                \
    for (; (count)-row >= 6 && (count)-row != 8; row += 6) step(__VA_ARGS__, row, 6);              \
    for (; (count)-row >= 4; row += 4) step(__VA_ARGS__, row, 4);                                  \
    for (; (count)-row >= 2; row += 2) step(__VA_ARGS__, row, 2);                                  \
    if (row < (count)) step(__VA_ARGS__, row, 1);                                                  \
  } while (0)

// With few channels a call of tile_multiply would cost as much as its arithmetic.
GANN_INLINE void weigh(weighing w) { FOR_EACH_TILE(w.rows, weigh_rows, w); }

// Adds left right^T, which sums over the block's rows, to `counts` (lefts, rights). Each element is
// first multiplied by its weight, if there are `weights`.
typedef struct counting {
  real *counts;
  const real *weights;
  const vec *left, *right;
  int64_t lefts, rights, width;
} counting;

GANN_INLINE void count_rows(counting c, int64_t first, int rows) {
  const vec *left = c.left + first * c.width;
  for (int64_t j = 0; j < c.rights; j += 4) {
    const vec *right[4];
    four_entries(right, c.right, j, c.rights, c.width);
    vec sums[4][4] = {0};
    for (int64_t v = 0; v < c.width; v++) {
      GANN_UNROLL for (int i = 0; i < rows; i++) {
        GANN_UNROLL for (int k = 0; k < 4; k++) sums[i][k] += left[i * c.width + v] * right[k][v];
      }
    }
    GANN_UNROLL for (int i = 0; i < rows; i++) {
      const int64_t at = (first + i) * c.rights + j;
      add_quad(c.counts + at, sum_four(sums[i]), c.weights ? c.weights + at : NULL, c.rights - j);
    }
  }
}

GANN_INLINE void count_pairs(counting c) {
  int64_t row = 0;
  for (; MANY_REGISTERS && c.lefts - row >= 4; row += 4) count_rows(c, row, 4);
  for (; c.lefts - row >= 3 && c.lefts - row != 4; row += 3) count_rows(c, row, 3);
  for (; c.lefts - row >= 2; row += 2) count_rows(c, row, 2);
  if (row < c.lefts) count_rows(c, row, 1);
}
