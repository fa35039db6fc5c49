// EM's update of the families of univariate.h: the law whose expected statistics are given.
#pragma once

#include "spn/univariate.h"

// EM keeps probabilities and rates above this.
#define SPN_LEAST_PROBABILITY 1e-20
enum { SPN_NEWTON_STEPS = 12 };

// What the data's resolution and the model's dtype allow a fit.
typedef struct spn_limits {
  double floor;              // on the deviation or the scale
  double rounding;           // the relative error of a statistic
  double most_concentration; // beyond it, the parameters are too coarse to place the mean
} spn_limits;

GANN_FORMULA spn_limits spn_limits_of(double floor, bool wide) {
  spn_limits limits = {floor, wide ? 1e-14 : 1e-6, wide ? 1e12 : 1e10};
  return limits;
}

// The a with digamma(a) = y, by Newton's method from the asymptotes (Minka, 2000).
GANN_FORMULA double spn_inverse_digamma(double y) {
  double a = y > -2.22 ? exp(y) + 0.5 : 1 / (spn_digamma(1) - y);
  for (int i = 0; i < SPN_NEWTON_STEPS / 2; i++) a -= (spn_digamma(a) - y) / spn_trigamma(a);
  return a;
}

// The Gamma with these means of log x and x. Its concentration solves log a - digamma(a) = s, for
// s = log(mean) - log_x, by Newton's method in 1 / a from a closed form that is exact for small s.
// `noise` is the rounding error of s. The deviation, mean / sqrt(a), keeps to the floor for a > 1.
GANN_FORMULA spn_law spn_fit_gamma(double log_x, double mean, double noise, spn_limits limits) {
  double most = fmin(fmax(pow(mean / limits.floor, 2), 1.0), limits.most_concentration);
  double s = fmax(log(mean) - log_x, fmax(noise, 0.25 / most));
  double a = (3 - s + sqrt((s - 3) * (s - 3) + 24 * s)) / (12 * s);
  for (int i = 0; i < SPN_NEWTON_STEPS / 2 && s > 1e-6; i++)
    a = 1 / (1 / a + (log(a) - spn_digamma(a) - s) / (a - a * a * spn_trigamma(a)));
  spn_law law = {GANN_SPN_GAMMA, fmin(a, most), fmin(a, most) / mean};
  return law;
}

// The Beta with these means of log x and log(1 - x), by Newton's method from a closed form. With p
// and q the two geometric means, s = 1 - p - q is about 1 / (2 (a + b)), and has the error `noise`.
// The variance, about p q / (a + b), keeps to the floor where a and b are above 1.
GANN_FORMULA spn_law spn_fit_beta(double log_x, double log_rest, double noise, spn_limits limits) {
  double p = exp(log_x), q = exp(log_rest), s = p < q ? -expm1(log_rest) - p : -expm1(log_x) - q;
  double most = fmin(fmax(p * q / pow(limits.floor, 2), 1 / fmin(p, q)), limits.most_concentration);
  double least_s = fmax(noise, 0.5 / most);
  double a = 0.5 + p / (2 * fmax(s, least_s)), b = 0.5 + q / (2 * fmax(s, least_s));
  for (int i = 0; i < 2 * SPN_NEWTON_STEPS && s > least_s; i++) {
    double error_a = spn_digamma(a) - spn_digamma(a + b) - log_x;
    double error_b = spn_digamma(b) - spn_digamma(a + b) - log_rest;
    if (fabs(error_a) + fabs(error_b) < 1e-13) break;
    double both = spn_trigamma(a + b), aa = spn_trigamma(a) - both, bb = spn_trigamma(b) - both;
    double determinant = aa * bb - both * both;
    a = fmax(a / 4, a - (bb * error_a + both * error_b) / determinant);
    b = fmax(b / 4, b - (both * error_a + aa * error_b) / determinant);
  }
  spn_law law = {GANN_SPN_BETA, a, b};
  return law;
}

// The law that best fits `means` of the statistics. They were taken under `law`, whose own are
// `old`. A result that comes from a difference is not trusted below the rounding of its terms; the
// next update, which starts closer, refines it.
GANN_FORMULA spn_law spn_fit(spn_law law, spn_triple old, spn_triple means, spn_limits limits) {
  double m1 = means.at[1], m2 = means.at[2], rounding = limits.rounding;
  double least1 = fmax(rounding * old.at[1], SPN_LEAST_PROBABILITY), least2 = rounding * old.at[2];
  double noise1 = rounding * fabs(m1 - old.at[1]), noise2 = rounding * fabs(m2 - old.at[2]);
  switch (law.family) {
  case GANN_SPN_NORMAL:
    law.a += M_SQRT2 * law.b * m1;
    law.b = fmax(law.b * sqrt(2 * fmax(m2 - m1 * m1, rounding * m2)), limits.floor);
    return law;
  case GANN_SPN_CAUCHY: // one step of EM on the Cauchy as a scale mixture of Normals
    m2 = fmax(m2, SPN_LEAST_PROBABILITY);
    law.a += law.b * m1 / m2;
    law.b = fmax(law.b * sqrt(2 * fmax(1 - m2 - m1 * m1 / m2, rounding)), limits.floor);
    return law;
  case GANN_SPN_BINOMIAL:
    law.a = log(fmax(m1, least1) / fmax(m2, fmax(least2, SPN_LEAST_PROBABILITY)));
    return law;
  case GANN_SPN_POISSON: law.a = fmax(m1, least1); return law;
  case GANN_SPN_LOG_NORMAL:
    law.a = m1;
    law.b = fmax(sqrt(fmax(m2 - m1 * m1, noise2 + 2 * fabs(m1) * noise1)), limits.floor);
    return law;
  case GANN_SPN_BETA: return spn_fit_beta(m1, m2, noise1 * exp(m1) + noise2 * exp(m2), limits);
  case GANN_SPN_CHI2: law.a = spn_inverse_digamma(m1 - M_LN2); return law;
  default: m2 = fmax(m2, least2); return spn_fit_gamma(m1, m2, noise1 + noise2 / m2, limits);
  }
}
