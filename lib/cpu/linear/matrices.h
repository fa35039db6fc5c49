// The engine's matrix products.
//
// Every matrix is blocked: its columns come in vectors, and each vector of columns is a contiguous
// (rows, LANES) array. Element (i, j) is at j / LANES * stride + i * LANES + j % LANES. So the
// micro-kernel reads a matrix or its transpose at constant offsets.
//
// With 16-bit factors, a lane holds two neighbours along the product's depth. Integers have a scale
// for each row of A and column of B, which follow the last of the depth: one more row of a
// matrix whose columns are scaled, or the start of one more vector of columns.
#pragma once

#include "cpu/linear/plan.h"
#include "cpu/simd/tile.h"
#include "gann/precision.h"

#if GANN_VECTOR_BYTES == 64 && defined(__AVX512F__)
#define HAS_ROUNDED_PRODUCTS 1
#else
#define HAS_ROUNDED_PRODUCTS 0
#endif

enum {
  ROW_GRAIN = 4, // matrices have room for a multiple of this many rows, whose excess is ignored
  PANEL = GANN_VECTOR_BYTES == 64 ? 2 : 3, // vectors of columns that are multiplied at once
};

// A stack of runs of memory, which are prefetched a little at each step of the products.
typedef struct lookahead {
  struct lookahead_run {
    const char *next, *end;
  } runs[4 * GANN_MAX_BLADES + 2];
  int count;
  int64_t step; // bytes, for two steps along the depth
} lookahead;

// A matrix for each slot, `step` elements apart.
typedef struct matrix_series {
  real *first;
  int64_t step;
} matrix_series;

static inline real *matrix_at(matrix_series series, int64_t slot) {
  return series.first + slot * series.step;
}

typedef struct matrix_term {
  matrix_series a, b;
} matrix_term;

typedef struct matrix_sum {
  matrix_series c;
  const matrix_term *terms;
  int term_count;
  bool accumulates; // adds to C
} matrix_sum;

// C (rows, vectors * LANES) = the sum over some terms of A (rows, depth) B (depth, vectors *
// LANES).
typedef struct matrix_product {
  gann_factors factors;
  // A is stored as its transpose. C is then the matrix that streams through the cache, and
  // otherwise B is.
  bool transposes;
  int64_t rows, vectors, depth; // the depth counts lanes, and so pairs of 16-bit factors
  // Unless A is transposed, its columns come in segments of this many vectors, the last of which
  // has `last_lanes` in use.
  int64_t segment_vectors, last_lanes;
  int64_t a_stride, b_stride, c_stride;
  // The matrix that streams is prefetched this many bytes ahead, at a lookahead's kind of step,
  // which is 0 if it is in cache.
  int64_t stream_lead, stream_step;
  lookahead *ahead;
} matrix_product;

// How many prefetches a product issues for each panel of one term.
static inline int64_t prefetches_per_panel(const matrix_product *p) {
  return gann_max(1, gann_ceil_div(p->rows, GANN_VECTOR_BYTES == 64 ? 8 : 4) * p->depth / 2 /
                         (p->vectors == 1 ? 2 : 1));
}

// Computes `count` sums in one slot. With 16-bit factors, each has at most one term.
typedef void matrix_kernel(const matrix_product *p, const matrix_sum *sums, int count,
                           int64_t slot);
matrix_kernel *GANN_VARIANT(gann_matrix_kernel)(const matrix_product *p);

static inline bool may_round_factors(void) {
#if HAS_ROUNDED_PRODUCTS
  return gann_cpu_precision() == GANN_PRECISION_BF16 && __builtin_cpu_supports("avx512bf16") &&
         __builtin_cpu_supports("avx512vnni");
#else
  return false;
#endif
}

typedef struct blocked {
  real *data;
  int64_t stride;
} blocked;

// Round a matrix of `rows` and `vectors` to 16 bits, for a product whose depth runs along its rows
// (an A), or down its columns (a B, or a transposed A), which `depth` rows of `to` then hold.
void GANN_VARIANT(gann_round_rows)(gann_factors factors, blocked to, blocked from, int64_t rows,
                                   int64_t vectors);
void GANN_VARIANT(gann_round_columns)(gann_factors factors, blocked to, int64_t depth, blocked from,
                                      int64_t rows, int64_t vectors);
