// The rest of libm's elementary functions on vectors, within 4 units in the last place and with
// libm's infinities and NaN. SLEEF supplies those for which no inlined form measured faster.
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

// vec_nearest takes halves to the even whole number.
#if defined(VEC_NATIVE) && GANN_VECTOR_BYTES >= 32

#if GANN_VECTOR_BYTES == 64
#define VEC_ROUNDED(x, direction) VEC_NATIVE(roundscale)(x, (direction) | _MM_FROUND_NO_EXC)
#else
#define VEC_ROUNDED(x, direction) VEC_NATIVE(round)(x, (direction) | _MM_FROUND_NO_EXC)
#endif

GANN_INLINE vec vec_nearest(vec x) { return VEC_ROUNDED(x, _MM_FROUND_TO_NEAREST_INT); }
GANN_INLINE vec vec_floor(vec x) { return VEC_ROUNDED(x, _MM_FROUND_TO_NEG_INF); }

#else

GANN_INLINE vec vec_nearest(vec x) {
  vec size = vec_abs(x);
  return vec_select(size < REAL_WHOLE, vec_copysign(size + REAL_WHOLE - REAL_WHOLE, x), x);
}

GANN_INLINE vec vec_floor(vec x) {
  vec nearest = vec_nearest(x);
  return nearest - vec_one_if(nearest > x);
}

#endif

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

#if defined(VEC_NATIVE) && defined(__FMA__)

// The most that an exponent may be: it multiplies the logarithm's error of about 1/40 ulp.
enum { MOST_VECTOR_EXPONENT = 32 };

// |x|^(y + y_low) for a normal x. The logarithm is a sum of two numbers, to which fused
// multiply-adds give the rounding errors of the main steps.
GANN_INLINE vec power_of_normal(vec x, vec y, vec y_low) {
  vec_logarithm parts = vec_split_log(x);
  vec f = parts.f, divisor = f + 2, inverse = 1 / divisor, s = f * inverse, z = s * s;
  vec s_low = (VEC_NATIVE(fnmadd)(s, divisor, f) - s * (f - (divisor - 2))) * inverse;
  vec octaves = parts.n * LN2_HIGH, lead = octaves + (s + s);
  vec rest = s * z * VEC_POLYNOMIAL(z, LOG_SERIES) + (2 * s_low * (1 + z) + parts.n * LN2_LOW);
  rest += (s + s) - (lead - octaves);
  vec log = lead + rest, log_low = rest - (log - lead), product = y * log;
  return vec_exp_of_sum(product, VEC_NATIVE(fmsub)(y, log, product) + (y * log_low + y_low * log));
}

// x^(y + offset), where the sum is not rounded to float32.
GANN_INLINE vec vec_pow(vec x, vec y, double offset) {
  vec exponent = y + (real)offset, taken = exponent - y;
  vec power = power_of_normal(x, exponent, (y - (exponent - taken)) + ((real)offset - taken));
  vec_mask in_range = (vec_abs(x) >= REAL_MIN) & (vec_abs(x) <= REAL_MAX) &
                      (vec_abs(exponent) <= (real)MOST_VECTOR_EXPONENT);
  if (__builtin_expect(!vec_any(~in_range | (x < 0)), true)) return power;
  vec_mask zero = (x == 0) & (exponent > 0), whole = vec_nearest(exponent) == exponent;
  vec_mask odd = whole & (vec_nearest(exponent / 2) != exponent / 2);
  power = vec_copysign(vec_keep(~zero, power), vec_keep(odd, x));
  power = vec_select((x < 0) & ~whole, vec_splat(NAN), power);
  return VEC_PATCHED(power, ~(in_range | zero), pow((double)x[lane], y[lane] + offset));
}

#else

GANN_INLINE vec vec_pow(vec x, vec y, double offset) {
  return VEC_BY_LANE(vec, pow((double)x[lane], y[lane] + offset));
}

#endif
