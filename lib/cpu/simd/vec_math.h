// Vector exp and log. The float32 ones are inlined polynomials, good to 2 units in the last place;
// float64 goes to libm lane by lane.
#pragma once

#include <float.h>

#include "cpu/simd/vec.h"

#if GANN_REAL_BYTES == 4

// log 2 in two parts, the first short enough that its multiples are exact.
#define LN2_HIGH 0.693359375F
#define LN2_LOW (-2.12194440e-4F)

// For x up to 88.3, as after subtracting a maximum. Results under FLT_MIN are 0.
// e^x = 2^n e^r, with n = round(x / log 2) and Taylor's series in r.
GANN_INLINE vec vec_exp_bounded(vec x) {
  const float rounder = 0x1.8p23F; // adding it leaves n in the low bits
  vec shifted = x * (float)M_LOG2E + rounder, n = shifted - rounder;
  vec r = x - n * LN2_HIGH - n * LN2_LOW;
  vec p = r * (1.0F / 5040) + 1.0F / 720;
  p = (((p * r + 1.0F / 120) * r + 1.0F / 24) * r + 1.0F / 6) * r + 0.5F;
  p = (p * r + 1) * r + 1;
  typedef uint32_t vec_bits __attribute__((vector_size(GANN_VECTOR_BYTES)));
  vec power = (vec)(((vec_bits)shifted + 127) << 23);
  return (vec)(~(x < -87.3F) & (vec_mask)(p * power));
}

// For finite x of at least FLT_MIN. x = 2^n m with m in [sqrt(1/2), sqrt(2)), and
// log m = 2 atanh(s) for s = (m - 1) / (m + 1).
GANN_INLINE vec vec_log_normal(vec x) {
  const int32_t root_half = 0x3F3504F3;
  vec_mask excess = ((vec_mask)x & INT32_MAX) - root_half;
  vec n = __builtin_convertvector(excess >> 23, vec);
  vec f = (vec)((excess & 0x7FFFFF) + root_half) - 1;
  vec s = f / (f + 2), z = s * s;
  vec tail = (((z * (2.0F / 9) + 2.0F / 7) * z + 2.0F / 5) * z + 2.0F / 3) * z;
  return n * LN2_HIGH + (f - s * (f - tail) + n * LN2_LOW);
}

// For any x. Lanes outside the polynomial's range are rare, and go to libm.
GANN_INLINE vec vec_exp(vec x) {
  vec y = vec_exp_bounded(x);
  if (vec_any((x > 88.3F) | ((x < -87.3F) & (x > -104.0F))))
    for (int i = 0; i < LANES; i++)
      if (fabsf(x[i]) > 87.3F) y[i] = expf(x[i]);
  return y;
}

GANN_INLINE vec vec_log(vec x) {
  vec y = vec_log_normal(x);
  vec_mask normal = (x >= FLT_MIN) & (x <= FLT_MAX);
  if (vec_any(~normal))
    for (int i = 0; i < LANES; i++)
      if (!normal[i]) y[i] = logf(x[i]);
  return y;
}

#else

GANN_INLINE vec vec_exp(vec x) {
  for (int i = 0; i < LANES; i++) x[i] = exp(x[i]);
  return x;
}

GANN_INLINE vec vec_log(vec x) {
  for (int i = 0; i < LANES; i++) x[i] = log(x[i]);
  return x;
}

GANN_INLINE vec vec_exp_bounded(vec x) { return vec_exp(x); }
GANN_INLINE vec vec_log_normal(vec x) { return vec_log(x); }

#endif
