// The two matrix products of a block: entries mixed by weights, and sums over the rows.
#pragma once

#include "cpu/spn/block.h"

// out (rows) = weights (rows, depth) in (depth), on entries of `width` vectors. The result is added
// to `out` if it is to `accumulate`, and multiplied by `factors` (rows) if there are any.
typedef struct weighing {
  vec *out;
  const vec *in, *factors;
  const real *weights;
  int64_t rows, depth, row_stride, depth_stride, width;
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
    if (w.accumulate) tile_add(&t, rows, 2, (const real *)(w.out + at), lanes);
    GANN_UNROLL for (int i = 0; i < rows; i++) {
      for (int k = 0; w.factors && k < 2; k++) t.sums[i][k] *= w.factors[at + i * w.width + k];
    }
    tile_store(&t, rows, 2, (real *)(w.out + at), lanes);
  }
}

// With few channels a call of tile_multiply would cost as much as its arithmetic.
GANN_INLINE void weigh(weighing w) {
  int64_t row = 0;
  for (; MANY_REGISTERS && w.rows - row >= 8; row += 8) weigh_rows(w, row, 8);
  for (; w.rows - row >= 6 && w.rows - row != 8; row += 6) weigh_rows(w, row, 6);
  for (; w.rows - row >= 4; row += 4) weigh_rows(w, row, 4);
  for (; w.rows - row >= 2; row += 2) weigh_rows(w, row, 2);
  if (row < w.rows) weigh_rows(w, row, 1);
}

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
