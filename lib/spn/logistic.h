// The discretised logistic on 0 to size - 1.
//
// With z(k) = (k + 1/2 - location) / scale at the upper edge of bin k, and s the sigmoid,
//
//   p(k) = s(z(k)) s(-z(k - 1)) (1 - exp(-1 / scale)),
//
// where the first bin has only the first factor, and the last only the second. Written as
// z(k) = slope (k + 1/2 - origin) - shift, the log-likelihood is concave in slope and shift.
#pragma once

#include "spn/sums.h"

GANN_FORMULA void spn_tabulate_logistic(spn_array table, int size, spn_law law) {
  double inner = log(-expm1(-1 / law.b)), above = 0;
  for (int k = 0; k + 1 < size; k++) {
    double z = (k + 0.5 - law.a) / law.b, below = spn_log_sigmoid(z);
    spn_set(table, k, below + above + (k > 0 ? inner : 0));
    above = below - z;
  }
  spn_set(table, size - 1, above);
}

// The weight of bin k is `of_counts` times its count, plus `of_table` times its probability.
typedef struct spn_bin_weights {
  spn_array counts, table;
  double of_counts, of_table;
  int size;
} spn_bin_weights;

GANN_FORMULA double spn_bin_weight(spn_bin_weights w, int k) {
  return w.of_counts * spn_get(w.counts, k) +
         (w.of_table == 0 ? 0 : w.of_table * exp(spn_get(w.table, k)));
}

// The weighted log-likelihood, its gradient, and minus its Hessian.
typedef struct spn_logistic_score {
  double value, by_slope, by_shift, slope_slope, slope_shift, shift_shift;
} spn_logistic_score;

GANN_FORMULA spn_logistic_score spn_score_logistic(spn_bin_weights w, double origin, double slope,
                                                   double shift) {
  spn_logistic_score score = {0, 0, 0, 0, 0, 0};
  double below = spn_bin_weight(w, 0), inner = 0;
  for (int k = 0; k + 1 < w.size; k++) {
    double above = spn_bin_weight(w, k + 1), d = k + 0.5 - origin, z = slope * d - shift;
    double e = exp(-fabs(z)), large = 1 / (1 + e), small = e * large;
    double by_z = z > 0 ? below * small - above * large : below * large - above * small;
    double curvature = (below + above) * large * small;
    score.value -= (below + above) * (e < 1e-8 ? e : log1p(e)) + (z > 0 ? above : -below) * z;
    score.by_slope += by_z * d;
    score.by_shift -= by_z;
    score.slope_slope += curvature * d * d;
    score.slope_shift -= curvature * d;
    score.shift_shift += curvature;
    inner += k > 0 ? below : 0;
    below = above;
  }
  double ratio = 1 / expm1(slope);
  score.value += inner * log(-expm1(-slope));
  score.by_slope += inner * ratio;
  score.slope_slope += inner * ratio * (1 + ratio);
  return score;
}

// The gradient of the location and of the scale's log.
GANN_FORMULA spn_triple spn_logistic_gradient(spn_array counts, int size, spn_law law) {
  spn_bin_weights w = {counts, counts, 1, 0, size};
  spn_logistic_score score = spn_score_logistic(w, law.a, 1 / law.b, 0);
  return spn_triple_of(score.by_shift / law.b, -score.by_slope / law.b, 0);
}

// The law that best fits weights which sum to 1: Newton's method, with steps that are halved until
// they gain. The last step, which is too small to go wrong, is not checked.
GANN_FORMULA spn_law spn_fit_logistic(spn_bin_weights w, spn_law law, spn_limits limits) {
  const double ridge = 1e-12, steepest = 1 / limits.floor, flattest = 0.01 / w.size;
  const double small_gain = limits.rounding < 1e-9 ? 1e-10 : 1e-3;
  double slope = 1 / law.b, shift = 0;
  spn_logistic_score at = spn_score_logistic(w, law.a, slope, shift);
  for (int i = 0; i < 4 * SPN_NEWTON_STEPS; i++) {
    double aa = at.slope_slope * (1 + 1e-9) + ridge, bb = at.shift_shift + ridge;
    double ab = at.slope_shift;
    double to_slope = (bb * at.by_slope - ab * at.by_shift) / (aa * bb - ab * ab);
    to_slope = fmin(fmax(slope + to_slope, fmax(slope / 4, fmin(flattest, slope))), steepest);
    to_slope -= slope;
    double to_shift = (at.by_shift - ab * to_slope) / bb;
    double gain = at.by_slope * to_slope + at.by_shift * to_shift;
    double length = fmin(1.0, (8 + slope * w.size) / fmax(fabs(to_shift), 1.0));
    bool is_last = gain < small_gain && fabs(to_shift) < 1 && fabs(to_slope) < slope / 4;
    if (!is_last && !(gain > 1e-3 * small_gain)) break;
    for (int halvings = 0; !is_last && halvings < 40; halvings++, length /= 2) {
      spn_logistic_score next =
          spn_score_logistic(w, law.a, slope + length * to_slope, shift + length * to_shift);
      if (!(next.value >= at.value)) continue;
      at = next;
      break;
    }
    slope += length * to_slope;
    shift += length * to_shift;
    if (is_last) break;
  }
  law.a += shift / slope;
  law.b = 1 / slope;
  return law;
}
