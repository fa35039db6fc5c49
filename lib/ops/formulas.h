// The elementwise functions and their derivatives, one element at a time.
#pragma once

#include "core/real.h"
#include "ops/kernels.h"
#include "ops/polygamma.h"

GANN_REAL_FORMULA gann_real gann_sigmoid(gann_real x) {
  gann_real odds = exp(-fabs(x));
  return (x < 0 ? odds : 1) / (1 + odds);
}
GANN_REAL_FORMULA gann_real gann_softplus(gann_real x) {
  return (x > 0 ? x : 0) + log1p(exp(-fabs(x)));
}
GANN_REAL_FORMULA gann_real gann_sign(gann_real x) { return x > 0 ? 1 : x < 0 ? -1 : x; }

// erfc(z) / 2 for z = -x / sqrt(2). Far in the tail, rounding z by `lost` would change it by a
// factor of 1 + 2 z lost, which is many units in the last place.
GANN_REAL_FORMULA gann_real gann_normal_cdf(gann_real x) {
  const gann_real root = (gann_real)M_SQRT1_2,
                  root_low = (gann_real)(M_SQRT1_2 - root - 4.833646656726457e-17);
  gann_real z = -x * root, lost = fma(-x, root, -z) - x * root_low, tail = erfc(z) / 2;
  return z > 1 && z < 30 ? tail - tail * (2 * z * lost) : tail;
}

GANN_REAL_FORMULA gann_real gann_unary_value(gann_unary_function f, gann_real x) {
  gann_real alpha = (gann_real)f.alpha, beta = (gann_real)f.beta;
  switch (f.op) {
  case GANN_NEG: return -x;
  case GANN_ABS: return fabs(x);
  case GANN_SIGN: return gann_sign(x);
  case GANN_FLOOR: return floor(x);
  case GANN_CEIL: return ceil(x);
  case GANN_ROUND: return round(x);
  case GANN_TRUNC: return trunc(x);
  case GANN_CLAMP: return x < alpha ? alpha : x > beta ? beta : x;
  case GANN_POWER: return pow(x, alpha);
  case GANN_SQRT: return sqrt(x);
  case GANN_RSQRT: return 1 / sqrt(x);
  case GANN_EXP: return exp(x);
  case GANN_EXPM1: return expm1(x);
  case GANN_LOG: return log(x);
  case GANN_LOG1P: return log1p(x);
  case GANN_SIN: return sin(x);
  case GANN_COS: return cos(x);
  case GANN_TAN: return tan(x);
  case GANN_ASIN: return asin(x);
  case GANN_ACOS: return acos(x);
  case GANN_ATAN: return atan(x);
  case GANN_SINH: return sinh(x);
  case GANN_COSH: return cosh(x);
  case GANN_TANH: return tanh(x);
  case GANN_ERF: return erf(x);
  case GANN_SIGMOID: return gann_sigmoid(x);
  case GANN_RECTIFY: return x <= 0 ? (alpha == 0 ? 0 : alpha * x) : x;
  case GANN_THRESHOLD: return x <= alpha ? beta : x;
  case GANN_ELU: return beta * (x > 0 ? x : alpha * expm1(x));
  case GANN_SOFTPLUS: return gann_softplus(alpha * x) / alpha;
  case GANN_SOFTSIGN: return isinf(x) ? gann_sign(x) : x / (1 + fabs(x));
  case GANN_SILU: return x == -INFINITY ? 0 : x * gann_sigmoid(x);
  case GANN_GELU: return x == -INFINITY ? 0 : x * gann_normal_cdf(x);
  case GANN_LGAMMA: return lgamma(x);
  case GANN_POLYGAMMA: return (gann_real)gann_polygamma((int)f.alpha, x);
  default: return NAN;
  }
}

// Whether the derivative is taken from the output, which the next layer tends to keep anyway.
GANN_FORMULA bool gann_slope_uses_output(gann_unary_function f) {
  return f.op == GANN_SQRT || f.op == GANN_RSQRT || f.op == GANN_EXP || f.op == GANN_TANH ||
         f.op == GANN_SIGMOID || (f.op == GANN_RECTIFY && f.alpha >= 0);
}

// grad f'(x), where p is f(x) or x as gann_slope_uses_output says. Flat stretches give 0 even
// for an infinite gradient.
GANN_REAL_FORMULA gann_real gann_unary_gradient(gann_unary_function f, gann_real grad,
                                                gann_real p) {
  gann_real alpha = (gann_real)f.alpha, beta = (gann_real)f.beta;
  switch (f.op) {
  case GANN_NEG: return -grad;
  case GANN_ABS: return grad * gann_sign(p);
  case GANN_CLAMP: return p < alpha || p > beta ? 0 : grad;
  case GANN_POWER: return alpha == 0 ? 0 : grad * alpha * pow(p, alpha - 1);
  case GANN_SQRT: return grad / (2 * p);
  case GANN_RSQRT: return -grad * p * p * p / 2;
  case GANN_EXP: return grad * p;
  case GANN_EXPM1: return grad * exp(p);
  case GANN_LOG: return grad / p;
  case GANN_LOG1P: return grad / (1 + p);
  case GANN_SIN: return grad * cos(p);
  case GANN_COS: return -grad * sin(p);
  case GANN_TAN: return grad / (cos(p) * cos(p));
  case GANN_ASIN: return grad / sqrt((1 - p) * (1 + p));
  case GANN_ACOS: return -grad / sqrt((1 - p) * (1 + p));
  case GANN_ATAN: return grad / (1 + p * p);
  case GANN_SINH: return grad * cosh(p);
  case GANN_COSH: return grad * sinh(p);
  case GANN_TANH: return grad * ((1 - p) * (1 + p));
  case GANN_ERF: return grad * (gann_real)M_2_SQRTPI * exp(-p * p);
  case GANN_SIGMOID: return grad * p * (1 - p);
  case GANN_RECTIFY: return p <= 0 ? (alpha == 0 ? 0 : alpha * grad) : grad;
  case GANN_THRESHOLD: return p <= alpha ? 0 : grad;
  case GANN_ELU: return grad * beta * (p > 0 ? 1 : alpha * exp(p));
  case GANN_SOFTPLUS: return grad * gann_sigmoid(alpha * p);
  case GANN_SOFTSIGN: return grad / ((1 + fabs(p)) * (1 + fabs(p)));
  case GANN_SILU: return grad * gann_sigmoid(p) * (1 + p * gann_sigmoid(-p));
  case GANN_GELU:
    return grad * (gann_normal_cdf(p) + p * exp(-p * p / 2) / (gann_real)sqrt(2 * M_PI));
  case GANN_LGAMMA:
  case GANN_POLYGAMMA:
    return grad * (gann_real)gann_polygamma(f.op == GANN_LGAMMA ? 0 : (int)f.alpha + 1, p);
  default: return 0; // sign and the roundings
  }
}

GANN_REAL_FORMULA gann_real gann_binary_value(gann_binary_op op, gann_real a, gann_real b,
                                              gann_real alpha) {
  switch (op) {
  case GANN_ADD: return a + alpha * b;
  case GANN_MUL: return a * b;
  case GANN_DIV: return a / b;
  case GANN_MOD: {
    gann_real rest = fmod(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
  }
  case GANN_MAXIMUM: return a > b || isnan(a) ? a : b;
  case GANN_MINIMUM: return a < b || isnan(a) ? a : b;
  case GANN_MASK: return b != 0 ? a : 0;
  case GANN_POW: return pow(a, b);
  case GANN_ATAN2: return atan2(a, b);
  case GANN_LEAK: return a > 0 ? a : a * b;
  case GANN_EQ: return a == b;
  case GANN_NE: return a != b;
  case GANN_LT: return a < b;
  case GANN_LE: return a <= b;
  case GANN_GT: return a > b;
  case GANN_GE: return a >= b;
  default: return NAN;
  }
}

// b / (a^2 + b^2), and 0 at the origin. Dividing by the larger size keeps the squares in range.
GANN_REAL_FORMULA gann_real gann_angle_slope(gann_real a, gann_real b) {
  gann_real unit = fabs(a) > fabs(b) ? fabs(a) : fabs(b), y = a / unit, x = b / unit;
  return a == 0 && b == 0 ? 0 : x / (y * y + x * x) / unit;
}

// grad times a slope. Those of a power, b a^(b - 1) and a^b log a, are 0 where their first factor
// is, and at 0^0.
GANN_REAL_FORMULA gann_real gann_binary_gradient(gann_slope slope, gann_real grad, gann_real a,
                                                 gann_real b) {
  switch (slope) {
  case GANN_SLOPE_DIVISOR: return -(grad / b) * (a / b);
  case GANN_SLOPE_MODULUS: return -grad * floor(a / b);
  case GANN_SLOPE_NOT_LESS: return a >= b ? grad : 0;
  case GANN_SLOPE_LESS: return a < b ? grad : 0;
  case GANN_SLOPE_BASE: return grad * (b == 0 ? 0 : b * pow(a, b - 1));
  case GANN_SLOPE_EXPONENT: {
    gann_real power = pow(a, b);
    return grad * (power == 0 || (a == 0 && b == 0) ? 0 : power * log(a));
  }
  case GANN_SLOPE_ORDINATE: return grad * gann_angle_slope(a, b);
  case GANN_SLOPE_ABSCISSA: return -grad * gann_angle_slope(b, a);
  case GANN_SLOPE_LEAK: return a > 0 ? grad : grad * b;
  default: return grad * (a / b);
  }
}

// Integers are exact, and wrap on overflow.
GANN_FORMULA int64_t gann_unary_integer(gann_unary_function f, int64_t x) {
  int64_t negated = (int64_t)(0 - (uint64_t)x);
  switch (f.op) {
  case GANN_NEG: return negated;
  case GANN_ABS: return x < 0 ? negated : x;
  case GANN_SIGN: return (x > 0) - (x < 0);
  case GANN_CLAMP:
    return (double)x < f.alpha ? (int64_t)f.alpha : (double)x > f.beta ? (int64_t)f.beta : x;
  default: return x; // the roundings
  }
}

// The caller refuses a divisor of 0.
GANN_FORMULA int64_t gann_binary_integer(gann_binary_op op, int64_t a, int64_t b, int64_t alpha) {
  switch (op) {
  case GANN_ADD: return (int64_t)((uint64_t)a + (uint64_t)alpha * (uint64_t)b);
  case GANN_MUL: return (int64_t)((uint64_t)a * (uint64_t)b);
  case GANN_DIV: return b == -1 ? (int64_t)(0 - (uint64_t)a) : a / b;
  case GANN_MOD: {
    int64_t rest = b == -1 ? 0 : a % b;
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
  }
  case GANN_MAXIMUM: return a > b ? a : b;
  case GANN_MINIMUM: return a < b ? a : b;
  case GANN_MASK: return b != 0 ? a : 0;
  default:
    return (int64_t)gann_binary_value(op, (double)((a > b) - (a < b)), 0.0, 0.0); // comparisons
  }
}

// Replaces a normal number that was beyond two deviations, from blocks above any tensor's elements.
GANN_FORMULA double gann_redraw_normal(gann_random_key key, uint64_t index) {
  double z = INFINITY;
  for (uint64_t retry = 1; fabs(z) > 2; retry++)
    z = gann_unit_normal(gann_philox(key, index + (retry << 56)));
  return z;
}

// Element `index` of a draw.
GANN_FORMULA double gann_random_value(gann_distribution distribution, double a, double b,
                                      gann_random_key key, uint64_t index) {
  gann_random_bits bits = gann_philox(key, index);
  switch (distribution) {
  case GANN_UNIFORM: return a + (b - a) * gann_unit_uniform(bits, 0);
  case GANN_BERNOULLI: return gann_unit_uniform(bits, 0) < a;
  case GANN_INTEGERS: return a + floor((b - a + 1) * gann_unit_uniform(bits, 0));
  default: break;
  }
  double z = gann_unit_normal(bits);
  if (distribution == GANN_TRUNCATED_NORMAL && fabs(z) > 2) z = gann_redraw_normal(key, index);
  return a + b * z;
}

// A number from a to b in float32, where rounding must not carry it up to b.
GANN_FORMULA float gann_float_below(double value, double a, double b) {
  return (float)value >= b ? nextafterf((float)value, (float)a) : (float)value;
}

// gann_random_value for float32.
GANN_FORMULA float gann_random_float(gann_distribution distribution, double a, double b,
                                     gann_random_key key, uint64_t index) {
  double value = gann_random_value(distribution, a, b, key, index);
  return distribution == GANN_UNIFORM ? gann_float_below(value, a, b) : (float)value;
}
