// The matrix micro-kernel: a tile of the result stays in registers while elements of A are
// broadcast, from any strides, against contiguous rows of B.
//
// tile_multiply does a whole panel of columns. To fuse other work with the product, build on the
// steps above it, with constants for `rows` and `vectors`.
#pragma once

#include "cpu/simd/vec.h"

enum {
  TILE_VECTORS = GANN_VECTOR_BYTES == 64 ? 4 : 2,
  TILE_COLUMNS = TILE_VECTORS * LANES,
  TILE_ROWS = 6,
  TILE_NARROW_ROWS = 8, // a tile one vector wide needs this many to hide the latency of its sums
};

typedef struct tile {
  vec sums[TILE_NARROW_ROWS][TILE_VECTORS];
} tile;

#define GANN_UNROLL _Pragma("GCC unroll 16")

GANN_INLINE void tile_clear(tile *t, int rows, int vectors) {
  GANN_UNROLL for (int i = 0; i < rows; i++) {
    GANN_UNROLL for (int v = 0; v < vectors; v++) t->sums[i][v] = (vec){0};
  }
}

// t[i][j] += the sum over k of a[i * a_row_stride + k * a_depth_stride] b[k * b_stride + j].
GANN_INLINE void tile_add_product(tile *t, int rows, int vectors, int64_t depth, const real *a,
                                  int64_t a_row_stride, int64_t a_depth_stride, const real *b,
                                  int64_t b_stride) {
  _Pragma("GCC unroll 2") for (int64_t k = 0; k < depth; k++) {
    vec row[TILE_VECTORS];
    GANN_UNROLL for (int64_t v = 0; v < vectors; v++) row[v] = vec_load(b + v * LANES);
    GANN_UNROLL for (int i = 0; i < rows; i++) {
      vec factor = vec_splat(a[i * a_row_stride]);
      GANN_UNROLL for (int v = 0; v < vectors; v++) t->sums[i][v] += factor * row[v];
    }
    a += a_depth_stride;
    b += b_stride;
  }
}

GANN_INLINE void tile_add(tile *t, int rows, int vectors, const real *c, int64_t c_stride) {
  GANN_UNROLL for (int i = 0; i < rows; i++) {
    GANN_UNROLL for (int64_t v = 0; v < vectors; v++) {
      t->sums[i][v] += vec_load(c + i * c_stride + v * LANES);
    }
  }
}

GANN_INLINE void tile_store(const tile *t, int rows, int vectors, real *c, int64_t c_stride) {
  GANN_UNROLL for (int i = 0; i < rows; i++) {
    GANN_UNROLL for (int64_t v = 0; v < vectors; v++) {
      vec_store(c + i * c_stride + v * LANES, t->sums[i][v]);
    }
  }
}

// Where one term of a sum of products finds its operands, as offsets from a and b.
typedef struct tile_term {
  int64_t a, b;
} tile_term;

// C (rows, vectors * LANES) = the sum over the terms of A (rows, depth) B (depth, vectors * LANES).
// Rows of B and C are read and written in whole vectors. B should fit the first-level cache.
typedef struct tile_product {
  int64_t rows, depth;
  int vectors; // 1 to TILE_VECTORS
  int64_t a_row_stride, a_depth_stride, b_stride, c_stride;
  const tile_term *terms;
  int term_count;
  bool accumulate; // adds to C
} tile_product;

GANN_INLINE void tile_multiply_rows(const tile_product *p, int rows, int vectors, real *c,
                                    const real *a, const real *b) {
  tile t;
  tile_clear(&t, rows, vectors);
  for (int n = 0; n < p->term_count; n++) {
    tile_add_product(&t, rows, vectors, p->depth, a + p->terms[n].a, p->a_row_stride,
                     p->a_depth_stride, b + p->terms[n].b, p->b_stride);
  }
  if (p->accumulate) tile_add(&t, rows, vectors, c, p->c_stride);
  tile_store(&t, rows, vectors, c, p->c_stride);
}

GANN_INLINE void tile_multiply_vectors(const tile_product *p, int vectors, real *c, const real *a,
                                       const real *b) {
  const int64_t most = vectors == 1 ? TILE_NARROW_ROWS : TILE_ROWS;
  for (int64_t left = p->rows; left > 0;) {
    // The last two tiles share their rows evenly, since a short tile waits on its own sums.
    int64_t rows = left <= most ? left : gann_min(most, (left + 1) / 2);
    switch (rows) {
    case 1: tile_multiply_rows(p, 1, vectors, c, a, b); break;
    case 2: tile_multiply_rows(p, 2, vectors, c, a, b); break;
    case 3: tile_multiply_rows(p, 3, vectors, c, a, b); break;
    case 4: tile_multiply_rows(p, 4, vectors, c, a, b); break;
    case 5: tile_multiply_rows(p, 5, vectors, c, a, b); break;
    case 6: tile_multiply_rows(p, 6, vectors, c, a, b); break;
    case 7: tile_multiply_rows(p, 7, 1, c, a, b); break;
    default: tile_multiply_rows(p, 8, 1, c, a, b);
    }
    a += rows * p->a_row_stride;
    c += rows * p->c_stride;
    left -= rows;
  }
}

static inline void tile_multiply(const tile_product *p, real *c, const real *a, const real *b) {
  switch (p->vectors) {
  case 1: tile_multiply_vectors(p, 1, c, a, b); break;
#if GANN_VECTOR_BYTES == 64
  case 2: tile_multiply_vectors(p, 2, c, a, b); break;
  case 3: tile_multiply_vectors(p, 3, c, a, b); break;
#endif
  default: tile_multiply_vectors(p, TILE_VECTORS, c, a, b);
  }
}
