// What the kernels do with one channel of a leaf of any family. `row` is a whole row of the data.
//
// A channel's table holds the three coefficients of univariate.h, or the log-probabilities of
// bins.h. A multivariate Normal uses only the statistics that share the table's layout.
//
// Where a log-density is base + c0 + c1 t1 + c2 t2, the terms can be 1e10 times their sum. Such a
// leaf is evaluated in double precision whatever the dtype. Its table holds five numbers, each as
// the sum of two entries: the coefficients, and a centre for t1 and t2. Its statistics
// are taken about that centre, which keeps their precision in float32.
//
// Such a leaf may be zero-inflated: with some chance it gives 0, and otherwise follows its law. The
// log of the other chance is then part of c0. One more entry holds log p(0), and counts the zeros.
#pragma once

#include "spn/bins.h"
#include "spn/logistic.h"
#include "spn/multivariate.h"
#include "spn/sums.h"
#include "spn/univariate.h"

GANN_FORMULA int spn_parameter_count(gann_spn_family family) {
  switch (family) {
  case GANN_SPN_NORMAL:
  case GANN_SPN_CAUCHY:
  case GANN_SPN_GAMMA:
  case GANN_SPN_LOG_NORMAL:
  case GANN_SPN_DISCRETE_LOGISTIC:
  case GANN_SPN_BETA: return 2;
  case GANN_SPN_MULTIVARIATE_NORMAL: return 3;
  default: return 1;
  }
}

// A kernel that fixes the graph's width at 0 compiles without these leaves.
GANN_FORMULA bool spn_is_multivariate(const spn_model *model, const spn_leaf *leaf) {
  return model->graph.multivariate_width > 0 && leaf->family == GANN_SPN_MULTIVARIATE_NORMAL;
}

GANN_FORMULA bool spn_needs_doubles(const spn_leaf *leaf) {
  switch (leaf->family) {
  case GANN_SPN_BINOMIAL: return leaf->size > 1 || leaf->zero_inflated;
  case GANN_SPN_LOG_NORMAL:
  case GANN_SPN_POISSON:
  case GANN_SPN_GAMMA:
  case GANN_SPN_CHI2:
  case GANN_SPN_BETA: return true;
  default: return false;
  }
}

enum { SPN_SPLIT_NUMBERS = 5, SPN_ZERO_ENTRY = 2 * SPN_SPLIT_NUMBERS };

GANN_FORMULA void spn_set_split(spn_array table, int k, double value) {
  spn_set(table, k, value);
  double high = spn_get(table, k);
  spn_set(table, SPN_SPLIT_NUMBERS + k, isfinite(high) ? value - high : 0);
}

GANN_FORMULA double spn_get_split(spn_array table, int k) {
  return spn_get(table, k) + spn_get(table, SPN_SPLIT_NUMBERS + k);
}

GANN_FORMULA int spn_table_rows(const spn_leaf *leaf) {
  if (spn_needs_doubles(leaf)) return SPN_ZERO_ENTRY + leaf->zero_inflated;
  if (leaf->family == GANN_SPN_MULTIVARIATE_NORMAL)
    return 1 + leaf->width + spn_packed(leaf->width, 0);
  return spn_has_bins(leaf->family) ? leaf->size : 3;
}

// One channel's entries, within the tables or the statistics.
GANN_FORMULA spn_array spn_leaf_table(spn_array all, const spn_leaf *leaf, int channel) {
  return spn_slice(all, leaf->table + channel, leaf->channels);
}

GANN_FORMULA spn_triple spn_leaf_coefficients(const spn_model *model, const spn_leaf *leaf,
                                              int channel) {
  spn_array table = spn_leaf_table(model->tables, leaf, channel);
  if (spn_needs_doubles(leaf))
    return spn_triple_of(spn_get_split(table, 0), spn_get_split(table, 1), spn_get_split(table, 2));
  return spn_triple_of(spn_get(table, 0), spn_get(table, 1), spn_get(table, 2));
}

// What is subtracted from a value's statistics before they are added up.
GANN_FORMULA spn_triple spn_leaf_centre(const spn_model *model, const spn_leaf *leaf, int channel) {
  spn_array table = spn_leaf_table(model->tables, leaf, channel);
  if (!spn_needs_doubles(leaf)) return spn_triple_of(0, 0, 0);
  return spn_triple_of(0, spn_get_split(table, 3), spn_get_split(table, 4));
}

// Where a zero-inflated leaf's first logit lies, among the parameters.
GANN_FORMULA int64_t spn_zero_logits(const spn_leaf *leaf) {
  return leaf->parameters[spn_parameter_count(leaf->family) == 2 ? 2 : 1];
}

GANN_FORMULA double spn_zero_logit(const spn_model *model, const spn_leaf *leaf, int channel) {
  return spn_get(model->parameters, spn_zero_logits(leaf) + channel);
}

// The log-probability of a zero that comes from the law.
GANN_FORMULA double spn_log_own_zero(const spn_leaf *leaf, spn_triple coefficients) {
  return spn_log_density(leaf->family, coefficients, spn_observe(leaf->family, leaf->size, 0));
}

// A channel's summed statistics, with the centre added back. A zero-inflated leaf's law gets its
// share of the zeros, and the rest are `extra_zeros`.
GANN_FORMULA spn_triple spn_leaf_statistics(double *extra_zeros, const spn_model *model,
                                            const spn_leaf *leaf, int channel,
                                            spn_array statistics) {
  spn_array sums = spn_leaf_table(statistics, leaf, channel);
  spn_triple totals = spn_leaf_centre(model, leaf, channel);
  for (int k = 0; k < 3; k++) totals.at[k] = spn_get(sums, k) + spn_get(sums, 0) * totals.at[k];
  *extra_zeros = leaf->zero_inflated ? spn_get(sums, SPN_ZERO_ENTRY) : 0;
  if (*extra_zeros == 0) return totals;
  double log_own = spn_log_own_zero(leaf, spn_leaf_coefficients(model, leaf, channel));
  double own =
      *extra_zeros * spn_sigmoid(log_own - spn_log_sigmoid(spn_zero_logit(model, leaf, channel)));
  totals.at[0] += own;
  totals.at[2] += own * spn_observe(leaf->family, leaf->size, 0).t2;
  *extra_zeros -= own;
  return totals;
}

GANN_FORMULA bool spn_has_scale(gann_spn_family family) {
  return family == GANN_SPN_NORMAL || family == GANN_SPN_CAUCHY || family == GANN_SPN_LOG_NORMAL ||
         family == GANN_SPN_DISCRETE_LOGISTIC;
}

GANN_FORMULA spn_law spn_law_of(const spn_model *model, const spn_leaf *leaf, int channel) {
  spn_law law = {leaf->family, spn_get(model->parameters, leaf->parameters[0] + channel),
                 (double)leaf->size};
  if (spn_parameter_count(law.family) == 2)
    law.b = exp(spn_get(model->parameters, leaf->parameters[1] + channel));
  if (spn_has_scale(law.family)) {
    if (law.b < spn_floor(model, leaf, 0)) law.b = spn_floor(model, leaf, 0);
  } else if (law.family == GANN_SPN_CHI2) {
    law.a = exp(law.a) / 2;
    law.b = 0.5;
  } else if (law.family != GANN_SPN_BINOMIAL) {
    law.a = exp(law.a);
  }
  return law;
}

GANN_FORMULA void spn_store_law(const spn_model *model, const spn_leaf *leaf, int channel,
                                spn_law law) {
  if (!spn_has_scale(law.family) && law.family != GANN_SPN_BINOMIAL)
    law.a = log(law.family == GANN_SPN_CHI2 ? 2 * law.a : law.a);
  spn_set(model->parameters, leaf->parameters[0] + channel, law.a);
  if (spn_parameter_count(law.family) == 2)
    spn_set(model->parameters, leaf->parameters[1] + channel, log(law.b));
}

GANN_FORMULA void spn_prepare_leaf(const spn_model *model, const spn_leaf *leaf, int channel) {
  spn_array table = spn_leaf_table(model->tables, leaf, channel);
  if (spn_has_bin_logits(leaf->family)) {
    spn_array logits = spn_bin_logits(model->parameters, leaf, channel);
    double normalizer = spn_log_normalizer(logits, leaf->size);
    for (int k = 0; k < leaf->size; k++) spn_set(table, k, spn_get(logits, k) - normalizer);
  } else if (leaf->family == GANN_SPN_DISCRETE_LOGISTIC) {
    spn_tabulate_logistic(table, leaf->size, spn_law_of(model, leaf, channel));
  } else if (spn_needs_doubles(leaf)) {
    spn_law law = spn_law_of(model, leaf, channel);
    spn_triple coefficients = spn_coefficients(law), centre = spn_centre(law);
    if (leaf->zero_inflated) {
      double logit = spn_zero_logit(model, leaf, channel);
      coefficients.at[0] += spn_log_sigmoid(-logit);
      spn_set(table, SPN_ZERO_ENTRY,
              spn_log_add(spn_log_sigmoid(logit), spn_log_own_zero(leaf, coefficients)));
    }
    for (int k = 0; k < SPN_SPLIT_NUMBERS; k++)
      spn_set_split(table, k, k < 3 ? coefficients.at[k] : centre.at[k - 2]);
  } else if (leaf->family != GANN_SPN_MULTIVARIATE_NORMAL) {
    spn_triple coefficients = spn_coefficients(spn_law_of(model, leaf, channel));
    for (int k = 0; k < 3; k++) spn_set(table, k, coefficients.at[k]);
  }
}

// EM updates the table of a leaf with logits for its bins. This brings the logits up to date.
GANN_FORMULA void spn_store_leaf(const spn_model *model, const spn_leaf *leaf, int channel) {
  for (int k = 0; spn_has_bin_logits(leaf->family) && k < leaf->size; k++)
    spn_set(spn_bin_logits(model->parameters, leaf, channel), k,
            spn_get(spn_leaf_table(model->tables, leaf, channel), k));
}

// For a leaf of one variable, as are the next three.
GANN_FORMULA double spn_log_density_at(const spn_model *model, const spn_leaf *leaf, int channel,
                                       double x) {
  spn_array table = spn_leaf_table(model->tables, leaf, channel);
  if (leaf->zero_inflated && x == 0) return spn_get(table, SPN_ZERO_ENTRY);
  if (!spn_has_bins(leaf->family))
    return spn_log_density(leaf->family, spn_leaf_coefficients(model, leaf, channel),
                           spn_observe(leaf->family, leaf->size, x));
  int bin = spn_find_bin(model, leaf, x);
  if (bin < 0) return -INFINITY;
  if (leaf->family != GANN_SPN_HISTOGRAM) return spn_get(table, bin);
  return spn_get(table, bin) - log(spn_bin_width(model, leaf, bin));
}

// Zero is the mode of an inflated law with a density if it has over half of the probability.
GANN_FORMULA double spn_leaf_mode(const spn_model *model, const spn_leaf *leaf, int channel) {
  spn_array table = spn_leaf_table(model->tables, leaf, channel);
  if (spn_has_bins(leaf->family)) return spn_bins_mode(model, leaf, table);
  double mode = spn_mode(spn_law_of(model, leaf, channel));
  if (!leaf->zero_inflated) return mode;
  double rival =
      spn_is_counting(leaf->family) ? spn_log_density_at(model, leaf, channel, mode) : -M_LN2;
  return spn_get(table, SPN_ZERO_ENTRY) > rival ? 0 : mode;
}

GANN_FORMULA double spn_leaf_draw(const spn_model *model, const spn_leaf *leaf, int channel,
                                  spn_stream *stream) {
  if (spn_has_bins(leaf->family))
    return spn_draw_from_bins(model, leaf, spn_leaf_table(model->tables, leaf, channel), stream);
  if (leaf->zero_inflated &&
      spn_draw_uniform(stream) < spn_sigmoid(spn_zero_logit(model, leaf, channel)))
    return 0;
  return spn_draw(spn_law_of(model, leaf, channel), stream);
}

GANN_FORMULA spn_triple spn_leaf_moments(const spn_model *model, const spn_leaf *leaf,
                                         int channel) {
  if (spn_has_bins(leaf->family))
    return spn_bins_moments(model, leaf, spn_leaf_table(model->tables, leaf, channel));
  spn_triple moments = spn_moments(spn_law_of(model, leaf, channel));
  if (!leaf->zero_inflated) return moments;
  moments.at[0] = spn_sigmoid(-spn_zero_logit(model, leaf, channel));
  spn_mix_moments(moments.at, spn_sigmoid(spn_zero_logit(model, leaf, channel)), 0, 0);
  return moments;
}

// The log-density of a row, with its missing values summed out, or set to their mode.
GANN_FORMULA double spn_leaf_value(const spn_model *model, const spn_leaf *leaf, int channel,
                                   spn_array row, bool most_probable) {
  if (spn_is_multivariate(model, leaf)) {
    spn_gaussian g;
    spn_load_gaussian(&g, model, leaf, channel);
    double value = spn_condition(&g, spn_slice(row, leaf->column, 1));
    return most_probable ? value + g.log_peak : value;
  }
  double x = spn_get(row, leaf->column);
  if (isnan(x) && !most_probable) return 0;
  return spn_log_density_at(model, leaf, channel,
                            isnan(x) ? spn_leaf_mode(model, leaf, channel) : x);
}

// Adds `flow` times a row's statistics, and `flow` times the slope of its log-density.
GANN_FORMULA void spn_accumulate_leaf(spn_array statistics, spn_array row_grad,
                                      const spn_model *model, const spn_leaf *leaf, int channel,
                                      spn_array row, double flow) {
  if (flow == 0) return;
  spn_array sums = spn_leaf_table(statistics, leaf, channel);
  double x = spn_get(row, leaf->column), slope;
  if (spn_is_multivariate(model, leaf)) {
    spn_gaussian g;
    spn_load_gaussian(&g, model, leaf, channel);
    if (spn_condition(&g, spn_slice(row, leaf->column, 1)) > -INFINITY)
      spn_accumulate_gaussian(sums, spn_slice(row_grad, leaf->column, 1), &g, flow);
  } else if (spn_has_bins(leaf->family)) {
    int bin = spn_find_bin(model, leaf, x);
    if (bin >= 0) spn_add(sums, bin, flow);
  } else if (leaf->zero_inflated && x == 0) {
    spn_add(sums, SPN_ZERO_ENTRY, flow);
  } else if (spn_supports(leaf->family, leaf->size, x)) {
    spn_triple seen =
        spn_statistics(&slope, leaf->family, spn_leaf_coefficients(model, leaf, channel),
                       spn_observe(leaf->family, leaf->size, x));
    spn_triple centre = spn_leaf_centre(model, leaf, channel);
    for (int k = 0; k < 3; k++) spn_add(sums, k, flow * (seen.at[k] - centre.at[k]));
    spn_add(row_grad, leaf->column, flow * slope);
  }
}

GANN_FORMULA void spn_leaf_gradient(spn_array out, const spn_model *model, const spn_leaf *leaf,
                                    int channel, spn_array statistics) {
  spn_array sums = spn_leaf_table(statistics, leaf, channel);
  if (spn_is_multivariate(model, leaf)) {
    spn_gaussian g;
    spn_load_gaussian(&g, model, leaf, channel);
    spn_gaussian_gradient(spn_view_gaussian(out, leaf, channel), &g, model, leaf, sums);
  } else if (spn_has_bin_logits(leaf->family)) {
    spn_array table = spn_leaf_table(model->tables, leaf, channel);
    spn_array grad = spn_bin_logits(out, leaf, channel);
    double total = spn_total(sums, leaf->size);
    for (int k = 0; k < leaf->size; k++)
      spn_set(grad, k, spn_get(sums, k) - total * exp(spn_get(table, k)));
  } else {
    spn_law law = spn_law_of(model, leaf, channel);
    spn_triple grad;
    if (law.family == GANN_SPN_DISCRETE_LOGISTIC) {
      grad = spn_logistic_gradient(sums, leaf->size, law);
    } else {
      double zeros;
      spn_triple totals = spn_leaf_statistics(&zeros, model, leaf, channel, statistics);
      grad = spn_law_gradient(law, totals);
      if (leaf->zero_inflated)
        spn_set(out, spn_zero_logits(leaf) + channel,
                zeros - (zeros + totals.at[0]) * spn_sigmoid(spn_zero_logit(model, leaf, channel)));
    }
    if (spn_has_scale(law.family) && law.b <= spn_floor(model, leaf, 0)) grad.at[1] = 0;
    for (int k = 0; k < spn_parameter_count(law.family); k++)
      spn_set(out, leaf->parameters[k] + channel, grad.at[k]);
  }
}

GANN_FORMULA void spn_maximize_law(const spn_model *model, const spn_leaf *leaf, int channel,
                                   spn_array statistics, double step, double smoothing) {
  double zeros;
  spn_triple means = spn_leaf_statistics(&zeros, model, leaf, channel, statistics);
  double count = means.at[0];
  if (leaf->zero_inflated) {
    double logit = spn_zero_logit(model, leaf, channel), total = zeros + count;
    spn_set(model->parameters, spn_zero_logits(leaf) + channel,
            spn_fit_logit(spn_sigmoid(logit), zeros, total, 2, step, smoothing) -
                spn_fit_logit(spn_sigmoid(-logit), count, total, 2, step, smoothing));
  }
  if (!(count > SPN_LEAST_PROBABILITY)) return;
  spn_law law = spn_law_of(model, leaf, channel);
  spn_triple old = spn_expected_statistics(law);
  for (int k = 1; k < 3; k++) {
    double seen = law.family == GANN_SPN_BINOMIAL
                      ? (means.at[k] + smoothing) / (count + 2 * smoothing / law.b)
                      : (means.at[k] + smoothing * old.at[k]) / (count + smoothing);
    means.at[k] = (1 - step) * old.at[k] + step * seen;
  }
  spn_limits limits = spn_limits_of(spn_floor(model, leaf, 0), statistics.wide);
  spn_store_law(model, leaf, channel, spn_fit(law, old, means, limits));
}

// Updates the table, and the parameters but for spn_store_leaf's. Smoothing adds to the count of
// each bin that has a logit, of a Binomial's successes and failures, and of extra zeros and other
// values. Anything else takes it as that many rows from its present distribution.
GANN_FORMULA void spn_maximize_leaf(const spn_model *model, const spn_leaf *leaf, int channel,
                                    spn_array statistics, double step, double smoothing) {
  spn_array sums = spn_leaf_table(statistics, leaf, channel);
  spn_array table = spn_leaf_table(model->tables, leaf, channel);
  if (spn_has_bin_logits(leaf->family)) {
    spn_maximize_bins(table, sums, leaf->size, step, smoothing);
    return;
  }
  spn_limits limits = spn_limits_of(spn_floor(model, leaf, 0), statistics.wide);
  if (leaf->family == GANN_SPN_DISCRETE_LOGISTIC) {
    double count = spn_total(sums, leaf->size), share = step / (count + smoothing);
    if (!(count > SPN_LEAST_PROBABILITY)) return;
    spn_bin_weights weights = {sums, table, share, 1 - step + share * smoothing, leaf->size};
    spn_store_law(model, leaf, channel,
                  spn_fit_logistic(weights, spn_law_of(model, leaf, channel), limits));
  } else if (spn_is_multivariate(model, leaf)) {
    if (!(spn_get(sums, 0) > SPN_LEAST_PROBABILITY)) return;
    spn_gaussian g;
    spn_load_gaussian(&g, model, leaf, channel);
    spn_fit_gaussian(spn_view_gaussian(model->parameters, leaf, channel), &g, model, leaf, sums,
                     step / (spn_get(sums, 0) + smoothing), limits.rounding);
  } else {
    spn_maximize_law(model, leaf, channel, statistics, step, smoothing);
  }
  spn_prepare_leaf(model, leaf, channel);
}

// Fills the leaf's missing cells of `row`: with a draw, or without a stream, with the mode.
GANN_FORMULA void spn_complete_leaf(spn_array row, const spn_model *model, const spn_leaf *leaf,
                                    int channel, spn_stream *stream) {
  spn_array x = spn_slice(row, leaf->column, 1);
  if (spn_is_multivariate(model, leaf)) {
    spn_gaussian g;
    spn_load_gaussian(&g, model, leaf, channel);
    spn_condition(&g, x);
    for (int i = g.observed; i < g.width; i++) {
      g.z[i] = stream ? spn_draw_normal(stream) : 0;
      spn_set(x, g.order[i], spn_predict(&g, i, i + 1));
    }
  } else if (isnan(spn_get(x, 0))) {
    spn_set(x, 0,
            stream ? spn_leaf_draw(model, leaf, channel, stream)
                   : spn_leaf_mode(model, leaf, channel));
  }
}

// The Normal that a multivariate leaf gives a missing column, given the row's observed ones.
GANN_FORMULA spn_law spn_conditional_law(const spn_model *model, const spn_leaf *leaf, int channel,
                                         spn_array row, int64_t column) {
  spn_gaussian g;
  spn_load_gaussian(&g, model, leaf, channel);
  spn_condition(&g, spn_slice(row, leaf->column, 1));
  int i = g.observed;
  while (leaf->column + g.order[i] != column) i++;
  double variance = 0;
  for (int k = g.observed; k <= i; k++) variance += pow(g.factor[spn_packed(i, k)], 2);
  spn_law law = {GANN_SPN_NORMAL, spn_predict(&g, i, g.observed), sqrt(variance)};
  return law;
}

// Describes a missing column: its density at `count` points, or, if they have no data, 1, its mean
// and its variance. Only a multivariate leaf reads the row.
GANN_FORMULA void spn_leaf_summary(double *out, const spn_model *model, const spn_leaf *leaf,
                                   int channel, spn_array row, int64_t column, spn_array points,
                                   int64_t count) {
  spn_triple moments = spn_triple_of(0, 0, 0);
  if (spn_is_multivariate(model, leaf)) {
    spn_law law = spn_conditional_law(model, leaf, channel, row, column);
    moments = spn_moments(law);
    for (int64_t k = 0; points.data && k < count; k++)
      out[k] = exp(spn_log_density(law.family, spn_coefficients(law),
                                   spn_observe(law.family, 0, spn_get(points, k))));
  } else if (points.data) {
    for (int64_t k = 0; k < count; k++)
      out[k] = exp(spn_log_density_at(model, leaf, channel, spn_get(points, k)));
  } else {
    moments = spn_leaf_moments(model, leaf, channel);
  }
  for (int k = 0; !points.data && k < 3; k++) out[k] = moments.at[k];
}
