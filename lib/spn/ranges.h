// The probability that a leaf's variable lies in some intervals.
#pragma once

#include "spn/leaves.h"

// P(X <= x) and P(X > x). The smaller is computed directly, so a far tail keeps its precision.
typedef struct spn_tails {
  double below, above;
} spn_tails;

GANN_FORMULA spn_tails spn_tails_of(double tail, bool is_below) {
  spn_tails tails = {is_below ? tail : 1 - tail, is_below ? 1 - tail : tail};
  return tails;
}

// A continued fraction b0 + a1 / (b1 + a2 / (b2 + ...)), by Lentz's method.
typedef struct spn_fraction {
  double value, c, d;
} spn_fraction;

// Near a mean, the terms needed grow with the root of the concentration.
enum { SPN_MOST_TERMS = 1 << 24 };

// Appends a term, and returns whether that still changed the value.
GANN_FORMULA bool spn_extend_fraction(spn_fraction *f, double a, double b) {
  const double tiny = 1e-300;
  f->c = b + a / f->c;
  f->d = b + a * f->d;
  if (fabs(f->c) < tiny) f->c = tiny;
  f->d = 1 / (fabs(f->d) < tiny ? tiny : f->d);
  f->value *= f->c * f->d;
  return fabs(f->c * f->d - 1) > 1e-15;
}

// Of Gamma(a, 1): the regularised incomplete gamma functions (DLMF 8.7.1 and 8.9.2).
GANN_FORMULA spn_tails spn_gamma_tails(double a, double x) {
  if (x <= 0 || x == INFINITY) return spn_tails_of(0, x <= 0);
  double front = exp(a * log(x) - x - spn_log_gamma(a));
  if (x < a + 1) {
    double term = 1 / a, sum = term;
    for (int n = 1; n < SPN_MOST_TERMS && term > 1e-17 * sum; n++) sum += term *= x / (a + n);
    return spn_tails_of(fmin(front * sum, 1.0), true);
  }
  spn_fraction f = {x + 1 - a, x + 1 - a, 0};
  for (int n = 1; n < SPN_MOST_TERMS; n++)
    if (!spn_extend_fraction(&f, n * (a - n), x + 2.0 * n + 1 - a)) break;
  return spn_tails_of(front / f.value, false);
}

// Of Beta(a, b) at x, where y = 1 - x: the regularised incomplete beta function (DLMF 8.17.22).
GANN_FORMULA spn_tails spn_beta_tails(double a, double b, double x, double y) {
  if (x <= 0 || y <= 0) return spn_tails_of(0, x <= 0);
  double front =
      exp(spn_log_gamma(a + b) - spn_log_gamma(a) - spn_log_gamma(b) + a * log(x) + b * log(y));
  bool is_below = x < (a + 1) / (a + b + 2);
  double p = is_below ? a : b, q = is_below ? b : a, t = is_below ? x : y;
  spn_fraction f = {1, 1, 0};
  for (int n = 0; n < SPN_MOST_TERMS; n++) {
    double m = n, odd = -(p + m) * (p + q + m) * t / ((p + 2 * m) * (p + 2 * m + 1));
    double even = (m + 1) * (q - m - 1) * t / ((p + 2 * m + 1) * (p + 2 * m + 2));
    bool changes = spn_extend_fraction(&f, odd, 1);
    if (!spn_extend_fraction(&f, even, 1) && !changes) break;
  }
  return spn_tails_of(fmin(front / (p * f.value), 1.0), is_below);
}

// For a discrete family, x is whole or infinite.
GANN_FORMULA spn_tails spn_law_tails(spn_law law, double x) {
  double a = law.a, b = law.b;
  if (isinf(x)) return spn_tails_of(0, x < 0);
  if (law.family == GANN_SPN_LOG_NORMAL) x = x > 0 ? log(x) : -INFINITY;
  switch (law.family) {
  case GANN_SPN_NORMAL:
  case GANN_SPN_LOG_NORMAL: return spn_tails_of(erfc(fabs(x - a) * M_SQRT1_2 / b) / 2, x < a);
  case GANN_SPN_CAUCHY: return spn_tails_of(atan2(b, fabs(x - a)) / M_PI, x < a);
  case GANN_SPN_BINOMIAL:
    if (x < 0 || x >= b) return spn_tails_of(0, x < 0);
    return spn_beta_tails(b - x, x + 1, spn_sigmoid(-a), spn_sigmoid(a));
  case GANN_SPN_POISSON: {
    if (x < 0) return spn_tails_of(0, true);
    spn_tails arrival = spn_gamma_tails(x + 1, a), tails = {arrival.above, arrival.below};
    return tails;
  }
  case GANN_SPN_BETA: return spn_beta_tails(a, b, x, 1 - x);
  default: return spn_gamma_tails(a, b * x);
  }
}

// The probability of low <= x <= high, for a leaf of one variable.
GANN_FORMULA double spn_leaf_between(const spn_model *model, const spn_leaf *leaf, int channel,
                                     double low, double high) {
  if (!(low <= high)) return 0;
  if (spn_has_bins(leaf->family))
    return spn_bins_between(model, leaf, spn_leaf_table(model->tables, leaf, channel), low, high);
  spn_law law = spn_law_of(model, leaf, channel);
  bool counts = spn_is_counting(law.family);
  spn_tails first = spn_law_tails(law, counts ? ceil(low) - 1 : low);
  spn_tails last = spn_law_tails(law, counts ? floor(high) : high);
  double mass = fmax(first.below < 0.5 ? last.below - first.below : first.above - last.above, 0.0);
  if (!leaf->zero_inflated) return mass;
  double logit = spn_zero_logit(model, leaf, channel);
  return spn_sigmoid(-logit) * mass + (low <= 0 && high >= 0 ? spn_sigmoid(logit) : 0);
}

// The log-probability of a row's event under one channel of a leaf. Each column has `count`
// intervals, as low, high and weight. An observed value also brings its density. The result is NaN
// if a multivariate leaf is asked for a range, since it has no distribution function.
GANN_FORMULA double spn_leaf_event(const spn_model *model, const spn_leaf *leaf, int channel,
                                   spn_array row, const double *intervals, int64_t count) {
  double total = spn_leaf_value(model, leaf, channel, row, false);
  for (int64_t column = leaf->column; column < leaf->column + leaf->width; column++) {
    double x = spn_get(row, column), mass = 0;
    for (int64_t i = 0; i < count; i++) {
      const double *interval = intervals + 3 * (column * count + i);
      double low = interval[0], high = interval[1], weight = interval[2];
      if (weight == 0) continue;
      if (!isnan(x) || (low == -INFINITY && high == INFINITY))
        mass += x < low || x > high ? 0 : weight;
      else if (leaf->family == GANN_SPN_MULTIVARIATE_NORMAL)
        return NAN;
      else
        mass += weight * spn_leaf_between(model, leaf, channel, low, high);
    }
    total += log(mass);
  }
  return total;
}

// The same for a channel of a SPN_LEAVES node.
GANN_FORMULA double spn_node_event(const spn_model *model, const spn_node *node, int channel,
                                   spn_array row, const double *intervals, int64_t count) {
  double total = 0;
  for (int i = 0; i < node->count; i++)
    total += spn_leaf_event(model, &model->graph.leaves[node->first + i], channel, row, intervals,
                            count);
  return total;
}
