// Moves values between the lanes of vectors. The macros take any vector type, with the integer
// vector type of the same shape.
#pragma once

#include "cpu/simd/vec.h"

#define VEC_UNROLLED _Pragma("GCC unroll 16")
#define VEC_LANE_COUNT(v) ((int)(sizeof(v) / sizeof((v)[0])))

// Lane `lane` of the result is lane `source` of a followed by b. `source` is an expression in
// `lane` that is constant once loops are unrolled.
// clang-format off
#ifdef __clang__
#define VEC_SHUFFLE(mask_type, a, b, source)                                                       \
  ({                                                                                               \
    const __typeof__(a) pair[2] = {a, b};                                                          \
    __typeof__(a) mixed = {0};                                                                     \
    VEC_UNROLLED for (int lane = 0; lane < VEC_LANE_COUNT(mixed); lane++)                          \
      mixed[lane] = pair[(source) / VEC_LANE_COUNT(mixed)][(source) % VEC_LANE_COUNT(mixed)];      \
    mixed;                                                                                         \
  })
#else
#define VEC_SHUFFLE(mask_type, a, b, source)                                                       \
  ({                                                                                               \
    mask_type order = {0};                                                                         \
    VEC_UNROLLED for (int lane = 0; lane < VEC_LANE_COUNT(order); lane++) order[lane] = (source);  \
    __builtin_shuffle(a, b, order);                                                                \
  })
#endif
// clang-format on

// Cuts a and b into runs of `span` lanes, and alternates their even runs, or their odd ones:
// (a0, b0, a2, b2, ...) or (a1, b1, a3, b3, ...).
#define VEC_ZIP(mask_type, a, b, span, odd)                                                        \
  VEC_SHUFFLE(mask_type, a, b,                                                                     \
              (lane & ~(span)) + (odd) * (span) + (lane & (span) ? VEC_LANE_COUNT(a) : 0))

GANN_INLINE void vec_transpose(vec rows[LANES]) {
  VEC_UNROLLED for (int round = 0; round < __builtin_ctz(LANES); round++) {
    const int span = 1 << round;
    VEC_UNROLLED for (int i = 0; i < LANES; i++) {
      if (i & span) continue;
      vec a = rows[i], b = rows[i + span];
      rows[i] = VEC_ZIP(vec_mask, a, b, span, 0);
      rows[i + span] = VEC_ZIP(vec_mask, a, b, span, 1);
    }
  }
}

// Each lane takes the value of the lane whose number differs from its own in the bits of `flip`.
GANN_INLINE vec vec_exchange(vec v, int flip) { return VEC_SHUFFLE(vec_mask, v, v, lane ^ flip); }

// The sum of the lanes, in every lane.
GANN_INLINE vec vec_spread_sum(vec v) {
  VEC_UNROLLED for (int round = 0; round < __builtin_ctz(LANES); round++) {
    v += vec_exchange(v, 1 << round);
  }
  return v;
}

// The largest of the lanes, none of which is NaN, in every lane.
GANN_INLINE vec vec_spread_max(vec v) {
  VEC_UNROLLED for (int round = 0; round < __builtin_ctz(LANES); round++) {
    v = vec_max(v, vec_exchange(v, 1 << round));
  }
  return v;
}
