// Moving values across the lanes of vectors: shuffles, and sums of whole vectors.
#pragma once

#include "cpu/simd/tile.h"
#include "cpu/simd/vec_shuffle.h"

GANN_INLINE vec masked(vec_mask mask, vec v) { return (vec)(mask & (vec_mask)v); }

GANN_INLINE void add_up_to(real *to, vec v, int64_t count) {
  vec_store_up_to(to, vec_load_up_to(to, count) + v, count);
}

// Within each run of four lanes, alternates those of a and b from the run's first or second half.
GANN_INLINE vec interleave(vec a, vec b, int half) {
  return VEC_SHUFFLE(vec_mask, a, b, lane / 4 * 4 + 2 * half + lane % 4 / 2 + lane % 2 * LANES);
}

typedef real quad __attribute__((vector_size(4 * sizeof(real)), aligned(sizeof(real)), may_alias));

GANN_INLINE vec fold(vec a, vec b) { return interleave(a, b, 0) + interleave(a, b, 1); }

// The sum of each of four vectors' lanes, for less than the price of two.
GANN_INLINE quad sum_four(const vec v[4]) {
#if GANN_VECTOR_BYTES < 4 * GANN_REAL_BYTES
  return (quad){vec_sum(v[0]), vec_sum(v[1]), vec_sum(v[2]), vec_sum(v[3])};
#else
  union {
    vec whole;
    quad parts[LANES / 4];
  } folded = {fold(fold(v[0], v[2]), fold(v[1], v[3]))};
  quad total = folded.parts[0];
  GANN_UNROLL for (int i = 1; i < LANES / 4; i++) total += folded.parts[i];
  return total;
#endif
}

// Adds the first `count` of four values, each times its factor if there are any.
GANN_INLINE void add_quad(real *to, quad values, const real *factors_or_null, int64_t count) {
  if (count >= 4) {
    if (factors_or_null) values *= *(const quad *)factors_or_null;
    *(quad *)to += values;
    return;
  }
  GANN_UNROLL for (int k = 0; k < 3; k++) {
    if (k < count) to[k] += factors_or_null ? values[k] * factors_or_null[k] : values[k];
  }
}
