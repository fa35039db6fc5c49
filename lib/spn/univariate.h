// The families of one variable and at most two parameters.
//
// Each has three coefficients, and three expected statistics that give both its gradient and EM's
// update. With z = (x - c1) c2 and u = 1 / (1 + z^2):
//
//   Family    Coefficients                 Log-density                  Statistics
//   Normal    c0, mean, 1 / (sqrt(2) std)  c0 - z^2                     1, z, z^2
//   Cauchy    c0, location, 1 / scale      c0 + log u                   1, u z, u
//   others    c0, c1, c2                   base + c0 + c1 t1 + c2 t2    1, t1, t2
//
// where spn_observe gives base, t1 and t2. For a LogNormal, t1 is log x and t2 is its square.
#pragma once

#include "gann/spn.h"
#include "spn/special.h"

// A distribution. a and b are a mean and a deviation (of the log, for a LogNormal), a location and
// a scale, a logit and the trials, a rate, a concentration and a rate (for Chi2 too), or alpha and
// beta.
typedef struct spn_law {
  gann_spn_family family;
  double a, b;
} spn_law;

typedef struct spn_triple {
  double at[3];
} spn_triple;

GANN_FORMULA spn_triple spn_triple_of(double first, double second, double third) {
  spn_triple triple = {{first, second, third}};
  return triple;
}

GANN_FORMULA double spn_log_sigmoid(double x) { return fmin(x, 0.0) - log1p(exp(-fabs(x))); }

GANN_FORMULA spn_triple spn_coefficients(spn_law law) {
  double a = law.a, b = law.b;
  switch (law.family) {
  case GANN_SPN_NORMAL: return spn_triple_of(-log(b) - SPN_LOG_SQRT_2PI, a, M_SQRT1_2 / b);
  case GANN_SPN_CAUCHY: return spn_triple_of(-log(M_PI * b), a, 1 / b);
  case GANN_SPN_BINOMIAL: return spn_triple_of(0, spn_log_sigmoid(a), spn_log_sigmoid(-a));
  case GANN_SPN_POISSON: return spn_triple_of(-a, log(a), 0);
  case GANN_SPN_LOG_NORMAL:
    return spn_triple_of(-log(b) - SPN_LOG_SQRT_2PI - a * a / (2 * b * b), a / (b * b),
                         -0.5 / (b * b));
  case GANN_SPN_BETA:
    return spn_triple_of(spn_log_gamma(a + b) - spn_log_gamma(a) - spn_log_gamma(b), a - 1, b - 1);
  default: return spn_triple_of(a * log(b) - spn_log_gamma(a), a - 1, -b);
  }
}

// What the log-density needs of a value. Outside the support, only `base` is set, to -inf.
typedef struct spn_observation {
  double base, t1, t2;
  double base_slope, slope1, slope2; // of those three; 0 for a discrete family
} spn_observation;

GANN_FORMULA bool spn_is_count(double x, double most) {
  return x >= 0 && x <= most && x == (double)(int64_t)x;
}

GANN_FORMULA bool spn_is_counting(gann_spn_family family) {
  return family == GANN_SPN_BINOMIAL || family == GANN_SPN_POISSON;
}

GANN_FORMULA bool spn_supports(gann_spn_family family, int size, double x) {
  switch (family) {
  case GANN_SPN_BINOMIAL: return spn_is_count(x, size);
  case GANN_SPN_CATEGORICAL: return spn_is_count(x, size - 1);
  case GANN_SPN_POISSON: return spn_is_count(x, 0x1p62);
  case GANN_SPN_GAMMA:
  case GANN_SPN_LOG_NORMAL:
  case GANN_SPN_CHI2: return x > 0 && x < INFINITY;
  case GANN_SPN_BETA: return x > 0 && x < 1;
  default: return fabs(x) < INFINITY;
  }
}

GANN_FORMULA spn_observation spn_observe(gann_spn_family family, int size, double x) {
  spn_observation seen = {0, 0, 0, 0, 0, 0};
  if (!spn_supports(family, size, x)) {
    seen.base = -INFINITY;
  } else if (family == GANN_SPN_BINOMIAL) {
    seen.t1 = x;
    seen.t2 = size - x;
    if (seen.t1 * seen.t2 > 0)
      seen.base = spn_log_factorial(size) - spn_log_factorial(x) - spn_log_factorial(size - x);
  } else if (family == GANN_SPN_GAMMA || family == GANN_SPN_CHI2 || family == GANN_SPN_BETA) {
    seen.t1 = log(x);
    seen.slope1 = 1 / x;
    seen.t2 = family == GANN_SPN_BETA ? log1p(-x) : x;
    seen.slope2 = family == GANN_SPN_BETA ? 1 / (x - 1) : 1;
  } else if (family == GANN_SPN_LOG_NORMAL) {
    seen.t1 = log(x);
    seen.slope1 = 1 / x;
    seen.t2 = seen.t1 * seen.t1;
    seen.slope2 = 2 * seen.t1 / x;
    seen.base = -seen.t1;
    seen.base_slope = -seen.slope1;
  } else {
    seen.t1 = x;
    if (family == GANN_SPN_POISSON) seen.base = -spn_log_factorial(x);
  }
  return seen;
}

// A coefficient may be -inf, as for a Bernoulli that is certain.
GANN_FORMULA double spn_times(double t, double coefficient) { return t == 0 ? 0 : t * coefficient; }

GANN_FORMULA double spn_log_density(gann_spn_family family, spn_triple c, spn_observation seen) {
  if (seen.base == -INFINITY) return -INFINITY;
  double z = (seen.t1 - c.at[1]) * c.at[2];
  if (family == GANN_SPN_NORMAL) return c.at[0] - z * z;
  if (family == GANN_SPN_CAUCHY) return c.at[0] - 2 * log(hypot(1.0, z));
  return seen.base + c.at[0] + spn_times(seen.t1, c.at[1]) + spn_times(seen.t2, c.at[2]);
}

// One value's statistics, and in `slope` the derivative of its log-density.
GANN_FORMULA spn_triple spn_statistics(double *slope, gann_spn_family family, spn_triple c,
                                       spn_observation seen) {
  double z = (seen.t1 - c.at[1]) * c.at[2];
  if (family == GANN_SPN_NORMAL) {
    *slope = -2 * z * c.at[2];
    return spn_triple_of(1, z, z * z);
  }
  if (family == GANN_SPN_CAUCHY) {
    double u = 1 / (1 + z * z);
    *slope = -2 * u * z * c.at[2];
    return spn_triple_of(1, u * z, u);
  }
  *slope = seen.base_slope + spn_times(seen.slope1, c.at[1]) + spn_times(seen.slope2, c.at[2]);
  return spn_triple_of(1, seen.t1, seen.t2);
}

// The gradient of the family's two unconstrained parameters.
GANN_FORMULA spn_triple spn_law_gradient(spn_law law, spn_triple statistics) {
  double a = law.a, b = law.b, n = statistics.at[0], s1 = statistics.at[1], s2 = statistics.at[2];
  switch (law.family) {
  case GANN_SPN_NORMAL: return spn_triple_of(M_SQRT2 * s1 / b, 2 * s2 - n, 0);
  case GANN_SPN_CAUCHY: return spn_triple_of(2 * s1 / b, n - 2 * s2, 0);
  case GANN_SPN_BINOMIAL: return spn_triple_of(s1 * spn_sigmoid(-a) - s2 * spn_sigmoid(a), 0, 0);
  case GANN_SPN_POISSON: return spn_triple_of(s1 - n * a, 0, 0);
  case GANN_SPN_LOG_NORMAL:
    return spn_triple_of((s1 - n * a) / (b * b), (s2 - a * (2 * s1 - n * a)) / (b * b) - n, 0);
  case GANN_SPN_BETA: {
    double both = spn_digamma(a + b);
    return spn_triple_of(a * (s1 + n * (both - spn_digamma(a))),
                         b * (s2 + n * (both - spn_digamma(b))), 0);
  }
  default: return spn_triple_of(a * (s1 + n * (log(b) - spn_digamma(a))), n * a - b * s2, 0);
  }
}

// What the second and third statistics average to under the law itself.
GANN_FORMULA spn_triple spn_expected_statistics(spn_law law) {
  double a = law.a, b = law.b;
  switch (law.family) {
  case GANN_SPN_NORMAL:
  case GANN_SPN_CAUCHY: return spn_triple_of(1, 0, 0.5);
  case GANN_SPN_BINOMIAL: return spn_triple_of(1, b * spn_sigmoid(a), b * spn_sigmoid(-a));
  case GANN_SPN_POISSON: return spn_triple_of(1, a, 0);
  case GANN_SPN_LOG_NORMAL: return spn_triple_of(1, a, a * a + b * b);
  case GANN_SPN_BETA:
    return spn_triple_of(1, spn_digamma(a) - spn_digamma(a + b),
                         spn_digamma(b) - spn_digamma(a + b));
  default: return spn_triple_of(1, spn_digamma(a) - log(b), a / b);
  }
}

// Values of t1 and t2 that a concentrated law's data lies near: those at its mean.
GANN_FORMULA spn_triple spn_centre(spn_law law) {
  double a = law.a, b = law.b;
  switch (law.family) {
  case GANN_SPN_GAMMA:
  case GANN_SPN_CHI2: return spn_triple_of(1, log(a / b), a / b);
  case GANN_SPN_BETA: return spn_triple_of(1, -log1p(b / a), -log1p(a / b));
  default: return spn_expected_statistics(law);
  }
}

// Keeps a value inside an open support when it is rounded to float32.
GANN_FORMULA double spn_inside(gann_spn_family family, double x) {
  return fmin(fmax(x, 0x1p-126), family == GANN_SPN_BETA ? 1 - 0x1p-24 : INFINITY);
}

GANN_FORMULA double spn_draw(spn_law law, spn_stream *stream) {
  double a = law.a, b = law.b;
  switch (law.family) {
  case GANN_SPN_NORMAL: return a + b * spn_draw_normal(stream);
  case GANN_SPN_CAUCHY: return a + b * tan(M_PI * (spn_draw_uniform(stream) - 0.5));
  case GANN_SPN_BINOMIAL: return spn_draw_binomial(stream, b, spn_sigmoid(a));
  case GANN_SPN_POISSON: return spn_draw_poisson(stream, a);
  case GANN_SPN_LOG_NORMAL: return spn_inside(law.family, exp(a + b * spn_draw_normal(stream)));
  case GANN_SPN_BETA: return spn_inside(law.family, spn_draw_beta(stream, a, b));
  default: return spn_inside(law.family, exp(spn_draw_log_gamma(stream, a)) / b);
  }
}

// A density that peaks at an open end of its support has its mode a little inside.
GANN_FORMULA double spn_mode(spn_law law) {
  const double margin = 1e-6;
  double a = law.a, b = law.b;
  switch (law.family) {
  case GANN_SPN_NORMAL:
  case GANN_SPN_CAUCHY: return a;
  case GANN_SPN_BINOMIAL: return fmin(floor((b + 1) * spn_sigmoid(a)), b);
  case GANN_SPN_POISSON: return floor(a);
  case GANN_SPN_LOG_NORMAL: return spn_inside(law.family, exp(a - b * b));
  case GANN_SPN_BETA: {
    double mode = a > 1 && b > 1 ? (a - 1) / (a + b - 2) : a > b;
    return fmin(fmax(mode, margin), 1 - margin);
  }
  default: return spn_inside(law.family, fmax(a - 1, margin) / b);
  }
}

// 1, the mean, and the variance. A Cauchy has neither.
GANN_FORMULA spn_triple spn_moments(spn_law law) {
  double a = law.a, b = law.b, mean = a, variance = a;
  switch (law.family) {
  case GANN_SPN_NORMAL: variance = b * b; break;
  case GANN_SPN_CAUCHY: mean = NAN; break;
  case GANN_SPN_BINOMIAL:
    mean = b * spn_sigmoid(a);
    variance = mean * spn_sigmoid(-a);
    break;
  case GANN_SPN_POISSON: break;
  case GANN_SPN_LOG_NORMAL:
    mean = exp(a + b * b / 2);
    variance = mean * mean * expm1(b * b);
    break;
  case GANN_SPN_BETA:
    mean = a / (a + b);
    variance = mean * (1 - mean) / (a + b + 1);
    break;
  default: mean = a / b; variance = mean / b;
  }
  return spn_triple_of(1, mean, variance);
}

// Adds a component to the weight, mean and variance of a mixture. Unlike a mean square, these lose
// nothing far from zero, nor to weights that do not quite sum to 1.
GANN_FORMULA void spn_mix_moments(double *mixture, double weight, double mean, double variance) {
  if (weight == 0) return;
  double before = mixture[0], d = mean - mixture[1];
  mixture[0] += weight;
  double inverse = 1 / mixture[0], share = weight * inverse;
  mixture[1] += share * d;
  mixture[2] = before * inverse * (mixture[2] + share * d * d) + share * variance;
}
