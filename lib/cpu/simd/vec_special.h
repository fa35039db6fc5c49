// The error function, the normal distribution and log gamma on vectors, within 4 units in the last
// place.
#pragma once

#include "cpu/simd/vec_functions.h"

// For x >= 0, the normal distribution's tail is e^(-x^2 / 2) g(t) / (x + 3), where t = x / (x + 3).
// The series are minimax or Chebyshev fits: TAIL_SERIES of g in t - 1/2, for x up to TAIL_END,
// where the tail underflows; ERF_SERIES of erf(x) / x - 1 in x^2, for x up to 1.
#if GANN_REAL_BYTES == 4
#define TAIL_END 15
#define TAIL_SERIES                                                                                \
  0.033000119F, -0.0497667491F, -0.123884529F, 0.0641998351F, 0.222375587F, -0.167299196F,         \
      -0.37808603F, 0.920067191F, -1.018664F, 0.729083717F
#define ERF_SERIES                                                                                 \
  -0.0005648277F, 0.00492165051F, -0.0267147347F, 0.112802915F, -0.376123369F, 0.128379121F
#else
#define TAIL_END 39
#define TAIL_SERIES                                                                                \
  -0.04015687128101771, -0.05509609801277936, 0.03475050358431713, 0.09948083990588412,            \
      0.029803078155893975, -0.071640181830957, -0.07962243613324925, 0.0005528994692831244,       \
      0.07424423213495551, 0.05963220609152242, -0.028849046318213837, -0.08474211273550988,       \
      -0.027125640164199646, 0.08070414673306858, 0.07904986230507861, -0.06568328793740598,       \
      -0.1338660606771009, 0.06576590457532104, 0.22312387964417948, -0.16740587237295698,         \
      -0.3781042011433738, 0.9200708798984147, -1.01866396383498, 0.729083690133373
#define ERF_SERIES                                                                                 \
  -7.795898827002142e-10, 1.3720064546777686e-08, -1.6208483801871705e-07, 1.6447424703317362e-06, \
      -1.492473690741966e-05, 0.00012055294904839707, -0.0008548325975389692,                      \
      0.0052239776071164225, -0.02686617064323777, 0.11283791670945006, -0.37612638903183543,      \
      0.12837916709551256
#endif

// e^(-scale x^2), for a power of two as the scale. The leading half of x's digits has an exact
// square, which keeps the rounding of x^2 out of the exponent.
GANN_INLINE vec vec_gaussian(vec x, real scale) {
  x = vec_min(vec_splat(64), vec_abs(x));
  vec lead = (vec)((vec_mask)x & -((real_bits)1 << (MANTISSA_BITS + 2) / 2));
  vec exact = -scale * lead * lead, rest = -scale * (x - lead) * (x + lead), sum = exact + rest;
  return vec_exp_of_sum(sum, rest - (sum - exact));
}

// The probability that a standard normal number is above x, for x >= 0.
GANN_INLINE vec normal_tail(vec x) {
  vec size = vec_min(vec_splat(TAIL_END), x), inverse = 1 / (size + 3);
  return vec_gaussian(size, 0.5F) * VEC_POLYNOMIAL(size * inverse - 0.5F, TAIL_SERIES) * inverse;
}

GANN_INLINE vec vec_normal_cdf(vec x) {
  vec tail = normal_tail(vec_abs(x));
  return vec_select(x > 0, 1 - tail, tail);
}

// 1 - erf(x) for x >= 1, to within the last place of 1. For float32, a fit of its logarithm is
// enough.
GANN_INLINE vec erf_complement(vec x) {
#if GANN_REAL_BYTES == 4
  vec_exponential e =
      vec_split_exp(VEC_POLYNOMIAL(x - 1, -0.00115711405F, 0.00904668309F, -0.0410474204F,
                                   -0.843218029F, -2.63895988F, -1.84960556F),
                    VEC_NO_LOW_PART);
  return vec_power_of(e, vec_splat(1)) * (1 + e.excess);
#else
  vec inverse = 1 / (x * M_SQRT2 + 3);
  return vec_exp_bounded(-x * x) * VEC_POLYNOMIAL(0.5 - 3 * inverse, TAIL_SERIES) * (2 * inverse);
#endif
}

GANN_INLINE vec vec_erf(vec x) {
  vec size = vec_min(vec_splat(sizeof(real) == 4 ? 4 : 6), vec_abs(x));
  vec near = size + size * VEC_POLYNOMIAL(size * size, ERF_SERIES);
  return vec_copysign(vec_select(size >= 1, 1 - erf_complement(size), near), x);
}

// x times the distribution function. Near 0, where the tail has the most rounding errors, that is
// (1 + erf(x / sqrt(2))) / 2.
GANN_INLINE vec vec_gelu(vec x) {
  vec size = vec_min(vec_splat(TAIL_END), vec_abs(x)), t = size / (size + 3),
      half_square = x * x / 2;
  vec tail = vec_gaussian(size, 0.5F) * (t * VEC_POLYNOMIAL(t - 0.5F, TAIL_SERIES));
  vec ratio = VEC_POLYNOMIAL(half_square, ERF_SERIES) * (real)M_SQRT1_2 + (real)M_SQRT1_2;
  return vec_select(size < 0.6F, x / 2 + half_square * ratio, vec_keep(x >= 0, x) - tail);
}

// SLEEF bounds only the absolute error for x below 0, so small results there go to libm.
GANN_INLINE vec sleef_lgamma(vec x) {
  vec y = VEC_LIBM(lgamma, u10, x);
  vec_mask inexact = (x < 0) & (vec_abs(y) < (sizeof(real) == 4 ? 0.125F : 8));
  return VEC_PATCHED(y, inexact | ~(vec_abs(y) <= REAL_MAX), lgamma((double)x[lane]));
}

#if GANN_REAL_BYTES == 4

// Stirling's series at x + 8, less log(x (x + 1) ... (x + 7)). They cancel near the zeros at 1 and
// 2, for which float64 has the digits.
GANN_INLINE vec vec_lgamma(vec x) {
  wide parts[WIDE_PARTS];
  _Pragma("GCC unroll 2") for (int i = 0; i < WIDE_PARTS; i++) {
    wide start = vec_widen(vec_abs(x), i), ends = start * (start + 7), z = start + 8;
    wide product = ends * (ends + 6) * ((ends + 10) * (ends + 12)), inverse = 1 / z,
         r = inverse * inverse;
    wide series = ((r * (1.0 / 156) - 691.0 / 360360) * r + 1.0 / 1188) * r - 1.0 / 1680;
    series = (((series * r + 1.0 / 1260) * r - 1.0 / 360) * r + 1.0 / 12) * inverse;
    parts[i] = (z - 0.5) * WIDE_LIBM(log, u35, z) - z + (series + 0.91893853320467274) -
               WIDE_LIBM(log, u35, product);
  }
  vec y = vec_keep((x != 1) & (x != 2), vec_narrow(parts));
  vec_mask usual = (x > 0) & (x < 1e36F);
  return vec_any(~usual) ? vec_select(usual, y, sleef_lgamma(x)) : y;
}

#else

GANN_INLINE vec vec_lgamma(vec x) { return sleef_lgamma(x); }

#endif
