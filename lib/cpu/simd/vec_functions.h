// The rest of libm on vectors, within 4 units in the last place and with libm's infinities and NaN.
// SLEEF supplies those for which no inlined form measured faster.
#pragma once

#include "cpu/simd/vec_math.h"
#include "cpu/simd/vec_wide.h"

// VEC_SLEEF(sin, u35) names SLEEF's sine for `vec`, and WIDE_SLEEF that for `wide`. The second
// argument is the bound on the error, in tenths of a unit in the last place.
#if GANN_VECTOR_BYTES == 64 && defined(__AVX512F__)
#define FLOAT_SLEEF(name, error) Sleef_##name##f16_##error##avx512f
#define WIDE_SLEEF(name, error) Sleef_##name##d8_##error##avx512f
#elif GANN_VECTOR_BYTES == 32
#define FLOAT_SLEEF(name, error) Sleef_##name##f8_##error##avx2
#define WIDE_SLEEF(name, error) Sleef_##name##d4_##error##avx2
#elif GANN_VECTOR_BYTES == 16 && defined(__SSE2__)
#define FLOAT_SLEEF(name, error) Sleef_##name##f4_##error##sse2
#define WIDE_SLEEF(name, error) Sleef_##name##d2_##error##sse2
#endif

// A vector whose lanes are `expression`, which uses `lane`.
#define VEC_BY_LANE(type, expression)                                                              \
  ({                                                                                               \
    type each = {0};                                                                               \
    for (int lane = 0; lane < (int)(sizeof each / sizeof each[0]); lane++)                         \
      each[lane] = (expression);                                                                   \
    each;                                                                                          \
  })

// Where SLEEF has no names for this vector size, libm goes lane by lane.
#ifdef WIDE_SLEEF
#include <sleef.h>
#if GANN_REAL_BYTES == 4
#define VEC_SLEEF FLOAT_SLEEF
#else
#define VEC_SLEEF WIDE_SLEEF
#endif
#define VEC_LIBM(name, error, x) VEC_SLEEF(name, error)(x)
#define VEC_LIBM2(name, error, x, y) VEC_SLEEF(name, error)(x, y)
#define WIDE_LIBM(name, error, x) WIDE_SLEEF(name, error)(x)
#else
#define VEC_LIBM(name, error, x) VEC_BY_LANE(vec, name((double)(x)[lane]))
#define VEC_LIBM2(name, error, x, y) VEC_BY_LANE(vec, name((double)(x)[lane], (double)(y)[lane]))
#define WIDE_LIBM(name, error, x) VEC_BY_LANE(wide, name((x)[lane]))
#endif

// y, with the scalar `expression` in the lanes of `rare`: those outside a vector form's range.
#define VEC_PATCHED(y, rare, expression)                                                           \
  ({                                                                                               \
    const vec_mask patches = (rare);                                                               \
    const vec usual = (y);                                                                         \
    __builtin_expect(vec_any(patches), false)                                                      \
        ? VEC_BY_LANE(vec, patches[lane] ? (expression) : usual[lane])                             \
        : usual;                                                                                   \
  })

GANN_INLINE vec vec_one_if(vec_mask mask) { return vec_keep(mask, vec_splat(1)); }

GANN_INLINE vec vec_sign(vec x) {
  return vec_select((x > 0) | (x < 0), vec_copysign(vec_splat(1), x), x);
}

// The nearest whole number, with halves going to the even one.
GANN_INLINE vec vec_nearest(vec x) {
  vec size = vec_abs(x);
  return vec_select(size < REAL_WHOLE, vec_copysign(size + REAL_WHOLE - REAL_WHOLE, x), x);
}

GANN_INLINE vec vec_floor(vec x) {
  vec nearest = vec_nearest(x);
  return nearest - vec_one_if(nearest > x);
}

GANN_INLINE vec vec_ceil(vec x) { return -vec_floor(-x); }
GANN_INLINE vec vec_trunc(vec x) { return vec_copysign(vec_floor(vec_abs(x)), x); }

// Halves go away from zero.
GANN_INLINE vec vec_round(vec x) {
  vec size = vec_abs(x), below = vec_floor(size);
  return vec_copysign(below + vec_one_if(size - below >= 0.5F), x);
}

// a - floor(a / b) b. A fused multiply-add rounds that once, like fmod's exact rest with b added.
// The rounded quotient can be one too large, which shows in the sign.
GANN_INLINE vec vec_modulo(vec a, vec b, vec_mask *rare) {
  vec quotient = vec_floor(a / b);
#if defined(VEC_NATIVE) && defined(__FMA__)
  vec rest = VEC_NATIVE(fnmadd)(quotient, b, a);
  *rare = ~((vec_abs(quotient) < REAL_WHOLE) & (vec_abs(b) <= REAL_MAX));
#else
  vec rest = a - quotient * b;
  *rare = ~(vec_mask){0};
#endif
  return vec_select(rest == 0, vec_copysign(rest, a), rest + vec_keep((rest < 0) ^ (b < 0), b));
}

GANN_INLINE vec vec_expm1(vec x) {
  return VEC_PATCHED(vec_expm1_bounded(x), x > EXP_MOST, expm1((double)x[lane]));
}

GANN_INLINE vec vec_sinh(vec x) {
  vec e = vec_expm1_bounded(vec_abs(x));
  return VEC_PATCHED(vec_copysign((e + e / (e + 1)) / 2, x), vec_abs(x) > EXP_MOST,
                     sinh((double)x[lane]));
}

GANN_INLINE vec vec_cosh(vec x) {
  vec e = vec_exp_bounded(vec_abs(x));
  return VEC_PATCHED((e + 1 / e) / 2, vec_abs(x) > EXP_MOST, cosh((double)x[lane]));
}

GANN_INLINE vec vec_tanh(vec x) {
  vec e = vec_expm1_bounded(vec_min(vec_splat(40), 2 * vec_abs(x)));
  return vec_copysign(e / (e + 2), x);
}

GANN_INLINE vec vec_sigmoid(vec x) {
  vec e = vec_exp(-vec_abs(x));
  return vec_select(x < 0, e, vec_splat(1)) / (1 + e);
}

// max(x, 0) + log(1 + e^-|x|).
GANN_INLINE vec vec_softplus(vec x) {
  vec e = vec_exp(-vec_abs(x)), sum = 1 + e;
  return vec_rectify(x, x, 0) + (vec_log_normal(sum) + (e - (sum - 1)) / sum);
}

// e^(-scale x^2), for a power of two as the scale. The leading half of x's digits has an exact
// square, which keeps the rounding of x^2 out of the exponent.
GANN_INLINE vec vec_gaussian(vec x, real scale) {
  x = vec_min(vec_splat(64), vec_abs(x));
  vec lead = (vec)((vec_mask)x & -((real_bits)1 << (MANTISSA_BITS + 2) / 2));
  vec exact = -scale * lead * lead, rest = -scale * (x - lead) * (x + lead), sum = exact + rest;
  return vec_exp_of_sum(sum, rest - (sum - exact));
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

// Minimax fits: erf(x) / x - 1 in x^2 below 1, and log erfc(x) in x - 1 from there to 4.
GANN_INLINE vec vec_erf(vec x) {
  vec size = vec_min(vec_splat(4), vec_abs(x));
  vec near =
      size + size * VEC_POLYNOMIAL(size * size, -0.0005648277F, 0.00492165051F, -0.0267147347F,
                                   0.112802915F, -0.376123369F, 0.128379121F);
  vec_exponential tail =
      vec_split_exp(VEC_POLYNOMIAL(size - 1, -0.00115711405F, 0.00904668309F, -0.0410474204F,
                                   -0.843218029F, -2.63895988F, -1.84960556F),
                    VEC_NO_LOW_PART);
  vec far = 1 - vec_power_of(tail, vec_splat(1)) * (1 + tail.excess);
  return vec_copysign(vec_select(size >= 1, far, near), x);
}

// For x >= 0, the normal distribution's tail is e^(-x^2 / 2) g(t) / (x + 3), where t = x / (x + 3).
// This is a minimax fit of g, for x up to 14.5.
GANN_INLINE vec normal_tail_factor(vec t) {
  return VEC_POLYNOMIAL(t - 0.5F, 0.033000119F, -0.0497667491F, -0.123884529F, 0.0641998351F,
                        0.222375587F, -0.167299196F, -0.37808603F, 0.920067191F, -1.018664F,
                        0.729083717F);
}

// The probability that a standard normal number is below x.
GANN_INLINE vec vec_normal_cdf(vec x) {
  vec size = vec_min(vec_splat(15), vec_abs(x)), inverse = 1 / (size + 3);
  vec tail = vec_gaussian(x, 0.5F) * normal_tail_factor(size * inverse) * inverse;
  return vec_select(x > 0, 1 - tail, tail);
}

// x times that. Near 0, where the tail has the most rounding errors, Taylor's series takes over.
GANN_INLINE vec vec_gelu(vec x) {
  vec size = vec_min(vec_splat(15), vec_abs(x)), t = size / (size + 3), square = x * x;
  vec far = vec_keep(x >= 0, x) - vec_gaussian(size, 0.5F) * (t * normal_tail_factor(t));
  vec series = VEC_POLYNOMIAL(square, -9.44465626e-6F, 1.15434688e-4F, -1.18732822e-3F,
                              9.97355701e-3F, -6.64903801e-2F, 0.39894228F);
  return vec_select(size < 0.7F, x / 2 + square * series, far);
}

// x^(y + y_low) = e^((y + y_low) log |x|), with the exponent in float64.
GANN_INLINE vec vec_pow(vec x, vec y, double y_low) {
  vec size = vec_abs(x);
  vec_logarithm parts = vec_split_log(x);
  wide exponents[WIDE_PARTS], lost[WIDE_PARTS];
  _Pragma("GCC unroll 2") for (int i = 0; i < WIDE_PARTS; i++) {
    wide f = vec_widen(parts.f, i), s = f / (f + 2), z = s * s;
    wide series =
        ((((z * (2.0 / 11) + 2.0 / 9) * z + 2.0 / 7) * z + 2.0 / 5) * z + 2.0 / 3) * z + 2;
    exponents[i] = (vec_widen(y, i) + y_low) * (vec_widen(parts.n, i) * M_LN2 + s * series);
  }
  vec high = vec_narrow(exponents), whole = y + (real)y_low;
  _Pragma("GCC unroll 2") for (int i = 0; i < WIDE_PARTS; i++) {
    lost[i] = exponents[i] - vec_widen(high, i);
  }
  vec power = vec_exp_of_sum(high, vec_narrow(lost));
  if (__builtin_expect(!vec_any(~((x >= REAL_MIN) & (x <= REAL_MAX) & (power == power))), true))
    return power;
  vec_mask zero = (x == 0) & (whole > 0), is_whole = vec_nearest(whole) == whole;
  vec_mask odd = is_whole & (vec_nearest(whole / 2) != whole / 2);
  vec_mask finite = (size >= REAL_MIN) & (size <= REAL_MAX) & (power == power);
  power = vec_copysign(vec_keep(~zero, power), vec_keep(odd, x));
  power = vec_select((x < 0) & ~is_whole, vec_splat(NAN), power);
  return VEC_PATCHED(power, ~(finite | zero), pow((double)x[lane], y[lane] + y_low));
}

#else

GANN_INLINE vec vec_lgamma(vec x) { return sleef_lgamma(x); }
GANN_INLINE vec vec_erf(vec x) { return VEC_LIBM(erf, u10, x); }

// SLEEF's erfc is not accurate where its result is subnormal.
GANN_INLINE vec vec_normal_cdf(vec x) {
  vec z = -x * M_SQRT1_2;
  return VEC_PATCHED(VEC_LIBM(erfc, u15, z), z > 26, erfc(z[lane])) / 2;
}

GANN_INLINE vec vec_gelu(vec x) { return vec_keep(x != -INFINITY, x * vec_normal_cdf(x)); }
GANN_INLINE vec vec_pow(vec x, vec y, double y_low) { return VEC_LIBM2(pow, u10, x, y + y_low); }

#endif
