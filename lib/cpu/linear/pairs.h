// Vectors that hold the same channels of two blades, one in each half. paired_simd.c has the
// reason.
#pragma once

#include "cpu/simd/vec.h"

enum {
  HALF = LANES / 2,
  MAY_PAIR = LANES >= 16 // narrower vectors are seldom left half empty
};

// The elements that a vector stands for: `count` in a row and, unless `gap` is 0, as many in its
// upper half that lie `gap` further on.
typedef struct lane_map {
  int64_t count, gap;
} lane_map;

#if GANN_VECTOR_BYTES == 64 && defined(__AVX512F__)

GANN_INLINE vec load_halves(const real *low, const real *high, int64_t count) {
  __mmask8 used = (__mmask8)((1U << count) - 1);
  return _mm512_insertf32x8(_mm512_castps256_ps512(_mm256_maskz_loadu_ps(used, low)),
                            _mm256_maskz_loadu_ps(used, high), 1);
}

GANN_INLINE void store_halves(real *low, real *high, vec v, int64_t count) {
  __mmask8 used = (__mmask8)((1U << count) - 1);
  _mm256_mask_storeu_ps(low, used, _mm512_castps512_ps256(v));
  _mm256_mask_storeu_ps(high, used, _mm512_extractf32x8_ps(v, 1));
}

#else

GANN_INLINE vec load_halves(const real *low, const real *high, int64_t count) {
  vec v = vec_load_up_to(low, count);
  for (int64_t i = 0; i < count; i++) v[HALF + i] = high[i];
  return v;
}

GANN_INLINE void store_halves(real *low, real *high, vec v, int64_t count) {
  vec_store_up_to(low, v, count);
  for (int64_t i = 0; i < count; i++) high[i] = v[HALF + i];
}

#endif

GANN_INLINE vec load_lanes(const real *from, lane_map lanes) {
  return lanes.gap ? load_halves(from, from + lanes.gap, lanes.count)
                   : vec_load_up_to(from, lanes.count);
}

GANN_INLINE void store_lanes(real *to, vec v, lane_map lanes) {
  if (lanes.gap)
    store_halves(to, to + lanes.gap, v, lanes.count);
  else
    vec_store_up_to(to, v, lanes.count);
}

GANN_INLINE void prefetch_lanes(const real *from, lane_map lanes) {
  __builtin_prefetch(from);
  if (lanes.gap) __builtin_prefetch(from + lanes.gap);
}

// Where a channel of the first or the second blade of a pair lies among the pair's vectors.
static inline int64_t paired_channel(int64_t channel, int second) {
  return channel / HALF * LANES + second * (int64_t)HALF + channel % HALF;
}
