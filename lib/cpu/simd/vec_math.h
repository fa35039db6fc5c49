// Vector exp and log and their forms near 0, as inlined polynomials that are good to 2 units in the
// last place. No lane leaves the vector path, whatever its value.
#pragma once

#include <float.h>

#include "cpu/simd/vec.h"

// log 2 is in two parts, the first short enough that its multiples are exact. e^x is a normal
// number from EXP_LEAST to EXP_MOST, and is 0 below EXP_UNDERFLOW.
#if GANN_REAL_BYTES == 4
enum { MANTISSA_BITS = 23, EXPONENT_BIAS = 127 };
typedef uint32_t vec_unsigned __attribute__((vector_size(GANN_VECTOR_BYTES)));
#define REAL_MIN FLT_MIN
#define REAL_MAX FLT_MAX
#define LN2_HIGH 0.693359375F
#define LN2_LOW (-2.12194440e-4F)
#define EXP_MOST 88.3F
#define EXP_LEAST (-87.3F)
#define EXP_UNDERFLOW (-104.0F)
// (e^r - 1 - r) / r^2 for |r| <= log(2) / 2: a minimax fit.
#define EXP_SERIES 0.00138708937F, 0.00836701412F, 0.0416674428F, 0.166665405F, 0.49999997F
// (2 atanh(s) / s - 2) / s^2, in s^2.
#define LOG_SERIES 2.0F / 9, 2.0F / 7, 2.0F / 5, 2.0F / 3
#else
enum { MANTISSA_BITS = 52, EXPONENT_BIAS = 1023 };
typedef uint64_t vec_unsigned __attribute__((vector_size(GANN_VECTOR_BYTES)));
#define REAL_MIN DBL_MIN
#define REAL_MAX DBL_MAX
#define LN2_HIGH 0x1.62e42feep-1
#define LN2_LOW 0x1.a39ef35793c76p-33
#define EXP_MOST 709.4
#define EXP_LEAST (-708.3)
#define EXP_UNDERFLOW (-745.2)
#define EXP_SERIES                                                                                 \
  1.0 / 6227020800, 1.0 / 479001600, 1.0 / 39916800, 1.0 / 3628800, 1.0 / 362880, 1.0 / 40320,     \
      1.0 / 5040, 1.0 / 720, 1.0 / 120, 1.0 / 24, 1.0 / 6, 0.5
#define LOG_SERIES                                                                                 \
  2.0 / 21, 2.0 / 19, 2.0 / 17, 2.0 / 15, 2.0 / 13, 2.0 / 11, 2.0 / 9, 2.0 / 7, 2.0 / 5, 2.0 / 3
#endif

// From here up every `real` is a whole number, so adding it rounds to one.
#define REAL_WHOLE ((real)((int64_t)1 << MANTISSA_BITS))

// In a long polynomial, the odd and even powers above the last three make two chains of half the
// latency.
GANN_INLINE vec vec_horner(vec x, const real *coefficients, int count) {
  const int paired = count > 9 ? (count - 3) / 2 * 2 : 0;
  vec sum = vec_splat(coefficients[0]), other = vec_splat(coefficients[1]), square = x * x;
  _Pragma("GCC unroll 16") for (int i = 2; i < paired; i += 2) {
    sum = sum * square + coefficients[i];
    other = other * square + coefficients[i + 1];
  }
  if (paired) sum = sum * x + other;
  _Pragma("GCC unroll 16") for (int i = paired ? paired : 1; i < count; i++) {
    sum = sum * x + coefficients[i];
  }
  return sum;
}

// The polynomial in x with these coefficients, the highest power's first.
#define VEC_POLYNOMIAL(x, ...)                                                                     \
  vec_horner(x, (const real[]){__VA_ARGS__}, sizeof((const real[]){__VA_ARGS__}) / sizeof(real))

// v in the lanes of `mask`, and 0 in the others.
GANN_INLINE vec vec_keep(vec_mask mask, vec v) { return (vec)(mask & (vec_mask)v); }

GANN_INLINE vec vec_copysign(vec magnitude, vec sign) {
  return vec_select((vec_mask)vec_splat(-0.0F), sign, magnitude);
}

// e^x = 2^n (1 + excess).
typedef struct vec_exponential {
  vec_unsigned exponent; // n, shifted to where a real's exponent is
  vec excess;
} vec_exponential;

// For x = high + low, where `low` is small and keeps what rounding `high` lost.
// n = round(x / log 2), which leaves e^r - 1 for r = x - n log 2.
GANN_INLINE vec_exponential vec_split_exp(vec high, vec low) {
  const real rounder = REAL_WHOLE * 3 / 2; // adding it leaves n in the low bits
  vec shifted = high * (real)M_LOG2E + rounder, n = shifted - rounder;
  vec r = (high - n * LN2_HIGH) + (low - n * LN2_LOW);
  return (vec_exponential){(vec_unsigned)shifted << MANTISSA_BITS,
                           r + r * r * VEC_POLYNOMIAL(r, EXP_SERIES)};
}

GANN_INLINE vec vec_power_of(vec_exponential e, vec unit) {
  return (vec)(e.exponent + (vec_unsigned)unit);
}

#define VEC_NO_LOW_PART vec_splat(-0.0F) // adding it compiles to nothing

// For x up to EXP_MOST, as after subtracting a maximum. Results under REAL_MIN are 0.
GANN_INLINE vec vec_exp_bounded(vec x) {
  vec_exponential e = vec_split_exp(x, VEC_NO_LOW_PART);
  return vec_keep(~(x < EXP_LEAST), vec_power_of(e, vec_splat(1)) * (1 + e.excess));
}

// e^(high + low) for any `high`. Where 2^n is out of range, it is applied as two factors.
GANN_INLINE vec vec_exp_of_sum(vec high, vec low) {
  if (__builtin_expect(!vec_any(vec_abs(high) > -EXP_LEAST), true)) {
    vec_exponential e = vec_split_exp(high, low);
    return vec_power_of(e, vec_splat(1)) * (1 + e.excess);
  }
  vec_mask vanishes = high<EXP_UNDERFLOW, overflows = high> EXP_MOST + 1, negative = high < 0;
  vec_mask in_range = ~(vanishes | overflows);
  vec_exponential e = vec_split_exp(vec_keep(in_range, high), vec_keep(in_range, low));
  const vec up = vec_splat(0x1p64F), down = vec_splat(0x1p-64F);
  vec y = vec_power_of(e, vec_select(negative, up, down)) * (1 + e.excess) *
          vec_select(negative, down, up);
  return vec_select(in_range, y, vec_keep(overflows, vec_splat(INFINITY)));
}

GANN_INLINE vec vec_exp(vec x) { return vec_exp_of_sum(x, VEC_NO_LOW_PART); }

// e^x - 1, for x up to EXP_MOST.
GANN_INLINE vec vec_expm1_bounded(vec x) {
  vec_exponential e = vec_split_exp(vec_max(vec_splat(-40), x), VEC_NO_LOW_PART);
  vec power = vec_power_of(e, vec_splat(1));
  return vec_copysign(power * e.excess + (power - 1), x);
}

// x = 2^n (1 + f), with 1 + f in [sqrt(1/2), sqrt(2)).
typedef struct vec_logarithm {
  vec n, f;
} vec_logarithm;

// For a normal x, whose sign is ignored.
GANN_INLINE vec_logarithm vec_split_log(vec x) {
  const vec_unsigned root_half = (vec_unsigned)vec_splat((real)M_SQRT1_2);
  const vec_unsigned one = (vec_unsigned)vec_splat(1), whole = (vec_unsigned)vec_splat(REAL_WHOLE);
  vec_unsigned bits = (vec_unsigned)vec_abs(x) + (one - root_half);
  return (vec_logarithm){(vec)(bits >> MANTISSA_BITS | whole) - (REAL_WHOLE + EXPONENT_BIAS),
                         (vec)((bits & (((int64_t)1 << MANTISSA_BITS) - 1)) + root_half) - 1};
}

// log(1 + f) = 2 atanh(s) for s = f / (f + 2).
GANN_INLINE vec vec_log_of(vec_logarithm x) {
  vec s = x.f / (x.f + 2), z = s * s, tail = VEC_POLYNOMIAL(z, LOG_SERIES) * z;
  return x.n * LN2_HIGH + (x.f - s * (x.f - tail) + x.n * LN2_LOW);
}

// For finite x of at least REAL_MIN.
GANN_INLINE vec vec_log_normal(vec x) { return vec_log_of(vec_split_log(x)); }

GANN_INLINE vec vec_log(vec x) {
  if (__builtin_expect(!vec_any(~((x >= REAL_MIN) & (x <= REAL_MAX))), true))
    return vec_log_normal(x);
  vec_mask tiny = x < REAL_MIN;
  vec_logarithm parts = vec_split_log(vec_select(tiny, x * 0x1p64F, x));
  parts.n -= vec_keep(tiny, vec_splat(64));
  vec special = vec_select(x == 0, vec_splat(-INFINITY), vec_select(x < 0, vec_splat(NAN), x));
  return vec_select((x > 0) & (x <= REAL_MAX), vec_log_of(parts), special);
}

// log(1 + x). The second term puts back what rounding the sum lost.
GANN_INLINE vec vec_log1p(vec x) {
  vec sum = 1 + x, lost = (x - (sum - 1)) / sum;
  return vec_copysign(vec_log(sum) + vec_keep(lost == lost, lost), x);
}
