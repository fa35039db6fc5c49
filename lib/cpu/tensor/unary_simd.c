// The functions of one operand and their gradients, on vectors. ops/formulas.h defines them.
#include "cpu/simd/each.h"
#include "cpu/simd/vec_special.h"
#include "cpu/tensor/loops.h"
#include "cpu/tensor/pieces.h"
#include "ops/formulas.h"

GANN_INLINE vec square(vec x) { return x * x; }

// A square root as pow gives it: -0 and -inf count as positive.
GANN_INLINE vec half_power(vec x) { return vec_sqrt(vec_select(x == -INFINITY, -x, x + 0)); }

// The usual exponents need no logarithm. The others keep float64's digits.
GANN_INLINE vec power(vec x, double exponent) {
  switch (fabs(exponent) <= 4 && 2 * exponent == (int)(2 * exponent) ? (int)(2 * exponent) : 0) {
  case -4: return square(1 / x);
  case -2: return 1 / x;
  case -1: return 1 / half_power(x);
  case 1: return half_power(x);
  case 2: return x;
  case 4: return square(x);
  case 6: return square(x) * x;
  case 8: return square(square(x));
  default:
    return vec_pow(x, vec_splat((real)exponent),
                   isinf((real)exponent) ? 0 : exponent - (real)exponent);
  }
}

GANN_INLINE vec elu(vec x, real alpha) {
  return vec_select(x > 0, x, alpha * vec_expm1_bounded(vec_min((vec){0}, x)));
}

GANN_INLINE vec softsign(vec x) {
  return vec_select(vec_abs(x) == INFINITY, vec_sign(x), x / (1 + vec_abs(x)));
}

// Where the sigmoid is subnormal, it has too few digits for the product.
GANN_INLINE vec silu(vec x) {
  if (__builtin_expect(!vec_any(vec_abs(x) > -EXP_LEAST), true)) return x / (1 + vec_exp(-x));
  return VEC_PATCHED(vec_keep(x != -INFINITY, x * vec_sigmoid(x)),
                     (x < EXP_LEAST) & (x > EXP_UNDERFLOW - 8), x[lane] * gann_sigmoid(x[lane]));
}

// Digamma of positive numbers has a vector form: ops/polygamma.h's, with a fixed number of terms.
static __attribute__((noinline)) vec polygamma(int order, vec x) {
  vec sum = {0}, shifted = x;
  for (int k = 0; k < (sizeof(real) == 4 ? 4 : 12); k++, shifted += 1) sum -= 1 / shifted;
  vec inverse = 1 / shifted, r = inverse * inverse;
  vec series = VEC_POLYNOMIAL(r, 1.0 / 12, -691.0 / 32760, 1.0 / 132, -1.0 / 240, 1.0 / 252,
                              -1.0 / 120, 1.0 / 12);
  return VEC_PATCHED(sum + vec_log(shifted) - (inverse / 2 + r * series),
                     order == 0 ? x <= 0 : ~(vec_mask){0}, gann_polygamma(order, x[lane]));
}

GANN_INLINE vec series_gelu_slope(vec x) {
  return vec_normal_cdf(x) + x * vec_gaussian(x, 0.5F) * (real)(M_2_SQRTPI * M_SQRT1_2 / 2);
}

#if GANN_REAL_BYTES == 4 && GANN_VECTOR_BYTES == 64 && defined(__AVX512F__)

// A table's function at |x|, which is limited to the last piece.
GANN_INLINE vec look_up(const gann_pieces *table, int count, vec x) {
  vec place = vec_min(vec_splat(GANN_PIECES - 1), vec_abs(x) * (real)GANN_PIECES_PER_UNIT);
  vec piece = place + REAL_WHOLE, offset = place - (piece - REAL_WHOLE), sum = {0};
  _Pragma("GCC unroll 16") for (int i = count - 1; i >= 0; i--) {
    const real *terms = table->coefficients[i];
    vec term = _mm512_permutex2var_ps(vec_load(terms), (__m512i)piece, vec_load(terms + LANES));
    sum = i == count - 1 ? term : sum * offset + term;
  }
  return sum;
}

// f(x) for f(-x) = 1 - f(x), from the table of f(-s).
GANN_INLINE vec look_up_step(const gann_pieces *table, vec x) {
  vec tail = look_up(table, GANN_PIECE_TERMS, x);
  return _mm512_mask_sub_ps(tail, _mm512_cmp_ps_mask(x, (vec){0}, _CMP_GT_OQ), vec_splat(1), tail);
}

// Below this, the normal distribution is too steep for the tables to keep its last digits.
#define WITH_FAR_TAIL(x, near, far)                                                                \
  (__builtin_expect(_mm512_cmp_ps_mask(x, vec_splat(-4.375F), _CMP_LT_OQ), 0)                      \
       ? vec_select((x) < -4.375F, far, near)                                                      \
       : (near))

GANN_INLINE vec gelu(vec x) {
  vec near = x * look_up_step(&gann_normal_tail_pieces, x);
  return WITH_FAR_TAIL(x, near, vec_gelu(x));
}

GANN_INLINE vec gelu_slope(vec x) {
  vec near = look_up_step(&gann_gelu_slope_pieces, x);
  return WITH_FAR_TAIL(x, near, series_gelu_slope(x));
}

GANN_INLINE vec error_function(vec x) {
  vec size = vec_min(vec_splat(1), vec_abs(x) * look_up(&gann_erf_pieces, GANN_ERF_TERMS, x));
  return vec_copysign(vec_select(vec_abs(x) > 3.92F, vec_splat(1), size), x);
}

#else

GANN_INLINE vec gelu(vec x) { return vec_gelu(x); }
GANN_INLINE vec gelu_slope(vec x) { return series_gelu_slope(x); }
GANN_INLINE vec error_function(vec x) { return vec_erf(x); }

#endif

static void value(const gann_run *run, void *context) {
  const gann_unary_function f = *(const gann_unary_function *)context;
  const real alpha = (real)f.alpha, beta = (real)f.beta;
#define X INPUT(1)
  switch (f.op) {
  case GANN_NEG: STORE_EACH(run, -X); break;
  case GANN_ABS: STORE_EACH(run, vec_abs(X)); break;
  case GANN_SIGN: STORE_EACH(run, vec_sign(X)); break;
  case GANN_FLOOR: STORE_EACH(run, vec_floor(X)); break;
  case GANN_CEIL: STORE_EACH(run, vec_ceil(X)); break;
  case GANN_ROUND: STORE_EACH(run, vec_round(X)); break;
  case GANN_TRUNC: STORE_EACH(run, vec_trunc(X)); break;
  case GANN_CLAMP: STORE_EACH(run, vec_min(vec_splat(beta), vec_max(vec_splat(alpha), X))); break;
  case GANN_THRESHOLD: STORE_EACH(run, vec_select(X <= alpha, vec_splat(beta), X)); break;
  case GANN_POWER:
    if (f.alpha == 2) // a square is too quick to hide the choice among exponents
      STORE_EACH(run, square(X));
    else
      STORE_EACH(run, power(X, f.alpha));
    break;
  case GANN_SQRT: STORE_EACH(run, vec_sqrt(X)); break;
  case GANN_RSQRT: STORE_EACH(run, 1 / vec_sqrt(X)); break;
  case GANN_EXP: STORE_EACH(run, vec_exp(X)); break;
  case GANN_EXPM1: STORE_EACH(run, vec_expm1(X)); break;
  case GANN_LOG: STORE_EACH(run, vec_log(X)); break;
  case GANN_LOG1P: STORE_EACH(run, vec_log1p(X)); break;
  case GANN_SIN: STORE_EACH(run, VEC_LIBM(sin, u35, X)); break;
  case GANN_COS: STORE_EACH(run, VEC_LIBM(cos, u35, X)); break;
  case GANN_TAN: STORE_EACH(run, VEC_LIBM(tan, u35, X)); break;
  case GANN_ASIN: STORE_EACH(run, VEC_LIBM(asin, u35, X)); break;
  case GANN_ACOS: STORE_EACH(run, VEC_LIBM(acos, u35, X)); break;
  case GANN_ATAN: STORE_EACH(run, VEC_LIBM(atan, u35, X)); break;
  case GANN_SINH: STORE_EACH(run, vec_sinh(X)); break;
  case GANN_COSH: STORE_EACH(run, vec_cosh(X)); break;
  case GANN_TANH: STORE_EACH(run, vec_tanh(X)); break;
  case GANN_ERF: STORE_EACH(run, error_function(X)); break;
  case GANN_SIGMOID: STORE_EACH(run, vec_sigmoid(X)); break;
  case GANN_RECTIFY: STORE_EACH(run, vec_rectify(X, X, alpha)); break;
  case GANN_ELU: STORE_EACH(run, beta * elu(X, alpha)); break;
  case GANN_SOFTPLUS: STORE_EACH(run, vec_softplus(alpha * X) / alpha); break;
  case GANN_SOFTSIGN: STORE_EACH(run, softsign(X)); break;
  case GANN_SILU: STORE_EACH(run, silu(X)); break;
  case GANN_GELU: STORE_EACH(run, gelu(X)); break;
  case GANN_LGAMMA: STORE_EACH(run, vec_lgamma(X)); break;
  case GANN_POLYGAMMA: STORE_EACH(run, polygamma((int)f.alpha, X)); break;
  case GANN_UNARY_OP_COUNT: break;
  }
}

GANN_INLINE vec asin_slope(vec x) { return 1 / vec_sqrt((1 - x) * (1 + x)); }

// With s = sigmoid(x), it is s (1 + x (1 - s)).
GANN_INLINE vec silu_slope(vec x) {
  vec e = vec_exp(-vec_abs(x)), likely = 1 / (1 + e), unlikely = e * likely;
  return vec_select(x < 0, unlikely, likely) * (1 + x * vec_select(x < 0, likely, unlikely));
}

static void gradient(const gann_run *run, void *context) {
  const gann_unary_function f = *(const gann_unary_function *)context;
  const real alpha = (real)f.alpha, beta = (real)f.beta;
#define GRAD INPUT(1)
#define P INPUT(2)
  switch (f.op) {
  case GANN_NEG: STORE_EACH(run, -GRAD); break;
  case GANN_ABS: STORE_EACH(run, GRAD * vec_sign(P)); break;
  case GANN_CLAMP: STORE_EACH(run, vec_keep(~((P < alpha) | (P > beta)), GRAD)); break;
  case GANN_THRESHOLD: STORE_EACH(run, vec_keep(~(P <= alpha), GRAD)); break;
  case GANN_POWER:
    STORE_EACH(run, f.alpha == 0 ? (vec){0} : GRAD * alpha * power(P, f.alpha - 1));
    break;
  case GANN_SQRT: STORE_EACH(run, GRAD / (2 * P)); break;
  case GANN_RSQRT: STORE_EACH(run, -GRAD * P * square(P) / 2); break;
  case GANN_EXP: STORE_EACH(run, GRAD * P); break;
  case GANN_EXPM1: STORE_EACH(run, GRAD * vec_exp(P)); break;
  case GANN_LOG: STORE_EACH(run, GRAD / P); break;
  case GANN_LOG1P: STORE_EACH(run, GRAD / (1 + P)); break;
  case GANN_SIN: STORE_EACH(run, GRAD * VEC_LIBM(cos, u35, P)); break;
  case GANN_COS: STORE_EACH(run, -GRAD * VEC_LIBM(sin, u35, P)); break;
  case GANN_TAN: STORE_EACH(run, GRAD / square(VEC_LIBM(cos, u35, P))); break;
  case GANN_ASIN: STORE_EACH(run, GRAD * asin_slope(P)); break;
  case GANN_ACOS: STORE_EACH(run, -GRAD * asin_slope(P)); break;
  case GANN_ATAN: STORE_EACH(run, GRAD / (1 + square(P))); break;
  case GANN_SINH: STORE_EACH(run, GRAD * vec_cosh(P)); break;
  case GANN_COSH: STORE_EACH(run, GRAD * vec_sinh(P)); break;
  case GANN_TANH: STORE_EACH(run, GRAD * ((1 - P) * (1 + P))); break;
  case GANN_ERF: STORE_EACH(run, GRAD * (real)M_2_SQRTPI * vec_gaussian(P, 1)); break;
  case GANN_SIGMOID: STORE_EACH(run, GRAD * P * (1 - P)); break;
  case GANN_RECTIFY: STORE_EACH(run, vec_rectify(P, GRAD, alpha)); break;
  case GANN_ELU:
    STORE_EACH(run, GRAD * beta * vec_select(P > 0, vec_splat(1), alpha * vec_exp(P)));
    break;
  case GANN_SOFTPLUS: STORE_EACH(run, GRAD * vec_sigmoid(alpha * P)); break;
  case GANN_SOFTSIGN: STORE_EACH(run, GRAD / square(1 + vec_abs(P))); break;
  case GANN_SILU: STORE_EACH(run, GRAD * silu_slope(P)); break;
  case GANN_GELU: STORE_EACH(run, GRAD * gelu_slope(P)); break;
  case GANN_LGAMMA: STORE_EACH(run, GRAD * polygamma(0, P)); break;
  case GANN_POLYGAMMA: STORE_EACH(run, GRAD * polygamma((int)f.alpha + 1, P)); break;
  default: memset(run->data[0], 0, run->count * sizeof(real)); // sign and the roundings
  }
}

const gann_unary_loops GANN_VARIANT(gann_unary_loops) = {value, gradient};
