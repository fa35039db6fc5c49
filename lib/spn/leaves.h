// What the kernels do with one channel of a leaf of any family. `row` is a whole row of the data.
//
// A channel's table holds the three coefficients of univariate.h, or a Categorical's
// log-probabilities. A multivariate Normal uses only the statistics that share the table's layout.
//
// Where a log-density is base + c0 + c1 t1 + c2 t2, the terms can be 1e10 times their sum. Such a
// leaf is evaluated in double precision whatever the dtype. Its table holds five numbers, each as
// the sum of two entries: the coefficients, and a centre for t1 and t2. Its statistics
// are taken about that centre, which keeps their precision in float32.
#pragma once

#include "spn/multivariate.h"
#include "spn/sums.h"
#include "spn/univariate.h"

GANN_FORMULA int spn_parameter_count(gann_spn_family family) {
  switch (family) {
  case GANN_SPN_NORMAL:
  case GANN_SPN_CAUCHY:
  case GANN_SPN_GAMMA:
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
  case GANN_SPN_BINOMIAL: return leaf->size > 1;
  case GANN_SPN_POISSON:
  case GANN_SPN_GAMMA:
  case GANN_SPN_CHI2:
  case GANN_SPN_BETA: return true;
  default: return false;
  }
}

enum { SPN_SPLIT_NUMBERS = 5 };

GANN_FORMULA void spn_set_split(spn_array table, int k, double value) {
  spn_set(table, k, value);
  double high = spn_get(table, k);
  spn_set(table, SPN_SPLIT_NUMBERS + k, isfinite(high) ? value - high : 0);
}

GANN_FORMULA double spn_get_split(spn_array table, int k) {
  return spn_get(table, k) + spn_get(table, SPN_SPLIT_NUMBERS + k);
}

GANN_FORMULA int spn_table_rows(const spn_leaf *leaf) {
  if (spn_needs_doubles(leaf)) return 2 * SPN_SPLIT_NUMBERS;
  if (leaf->family == GANN_SPN_MULTIVARIATE_NORMAL)
    return 1 + leaf->width + spn_packed(leaf->width, 0);
  return leaf->family == GANN_SPN_CATEGORICAL ? leaf->size : 3;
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

// A channel's summed statistics, with the centre added back.
GANN_FORMULA spn_triple spn_leaf_statistics(const spn_model *model, const spn_leaf *leaf,
                                            int channel, spn_array statistics) {
  spn_array sums = spn_leaf_table(statistics, leaf, channel);
  spn_triple totals = spn_leaf_centre(model, leaf, channel);
  for (int k = 0; k < 3; k++) totals.at[k] = spn_get(sums, k) + spn_get(sums, 0) * totals.at[k];
  return totals;
}

// A category with a lower log-probability is ruled out: it is never drawn, and gets no smoothing.
#define SPN_RULED_OUT (-50.0)

// A Categorical's entries, within the parameters or their gradient.
GANN_FORMULA spn_array spn_category_logits(spn_array all, const spn_leaf *leaf, int channel) {
  return spn_slice(all, leaf->parameters[0] + (int64_t)channel * leaf->size, 1);
}

GANN_FORMULA bool spn_has_scale(gann_spn_family family) {
  return family == GANN_SPN_NORMAL || family == GANN_SPN_CAUCHY;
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
  if (leaf->family == GANN_SPN_CATEGORICAL) {
    spn_array logits = spn_category_logits(model->parameters, leaf, channel);
    double normalizer = spn_log_normalizer(logits, leaf->size);
    for (int k = 0; k < leaf->size; k++) spn_set(table, k, spn_get(logits, k) - normalizer);
  } else if (spn_needs_doubles(leaf)) {
    spn_law law = spn_law_of(model, leaf, channel);
    spn_triple coefficients = spn_coefficients(law), centre = spn_centre(law);
    for (int k = 0; k < SPN_SPLIT_NUMBERS; k++)
      spn_set_split(table, k, k < 3 ? coefficients.at[k] : centre.at[k - 2]);
  } else if (leaf->family != GANN_SPN_MULTIVARIATE_NORMAL) {
    spn_triple coefficients = spn_coefficients(spn_law_of(model, leaf, channel));
    for (int k = 0; k < 3; k++) spn_set(table, k, coefficients.at[k]);
  }
}

// For a leaf of one variable, as are the next two.
GANN_FORMULA double spn_log_density_at(const spn_model *model, const spn_leaf *leaf, int channel,
                                       double x) {
  if (leaf->family != GANN_SPN_CATEGORICAL)
    return spn_log_density(leaf->family, spn_leaf_coefficients(model, leaf, channel),
                           spn_observe(leaf->family, leaf->size, x));
  if (!spn_supports(leaf->family, leaf->size, x)) return -INFINITY;
  return spn_get(spn_leaf_table(model->tables, leaf, channel), (int64_t)x);
}

GANN_FORMULA double spn_leaf_mode(const spn_model *model, const spn_leaf *leaf, int channel) {
  if (leaf->family != GANN_SPN_CATEGORICAL) return spn_mode(spn_law_of(model, leaf, channel));
  spn_array table = spn_leaf_table(model->tables, leaf, channel);
  int best = 0;
  for (int k = 1; k < leaf->size; k++)
    if (spn_get(table, k) > spn_get(table, best)) best = k;
  return best;
}

GANN_FORMULA double spn_leaf_draw(const spn_model *model, const spn_leaf *leaf, int channel,
                                  spn_stream *stream) {
  if (leaf->family != GANN_SPN_CATEGORICAL)
    return spn_draw(spn_law_of(model, leaf, channel), stream);
  spn_array table = spn_leaf_table(model->tables, leaf, channel);
  double left = spn_draw_uniform(stream);
  int drawn = 0;
  for (int k = 0; k < leaf->size && left > 0; k++) {
    if (spn_get(table, k) >= SPN_RULED_OUT) drawn = k;
    left -= exp(spn_get(table, k));
  }
  return drawn;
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
  } else if (!spn_supports(leaf->family, leaf->size, x)) {
    return;
  } else if (leaf->family == GANN_SPN_CATEGORICAL) {
    spn_add(sums, (int64_t)x, flow);
  } else {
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
  } else if (leaf->family == GANN_SPN_CATEGORICAL) {
    spn_array table = spn_leaf_table(model->tables, leaf, channel);
    spn_array grad = spn_category_logits(out, leaf, channel);
    double total = spn_total(sums, leaf->size);
    for (int k = 0; k < leaf->size; k++)
      spn_set(grad, k, spn_get(sums, k) - total * exp(spn_get(table, k)));
  } else {
    spn_law law = spn_law_of(model, leaf, channel);
    spn_triple grad = spn_law_gradient(law, spn_leaf_statistics(model, leaf, channel, statistics));
    if (spn_has_scale(law.family) && law.b <= spn_floor(model, leaf, 0)) grad.at[1] = 0;
    for (int k = 0; k < spn_parameter_count(law.family); k++)
      spn_set(out, leaf->parameters[k] + channel, grad.at[k]);
  }
}

GANN_FORMULA void spn_maximize_categories(const spn_model *model, const spn_leaf *leaf, int channel,
                                          spn_array counts, double step, double smoothing) {
  spn_array table = spn_leaf_table(model->tables, leaf, channel);
  spn_array logits = spn_category_logits(model->parameters, leaf, channel);
  double total = spn_total(counts, leaf->size);
  int possible = 0;
  for (int k = 0; k < leaf->size; k++)
    possible += spn_get(table, k) >= SPN_RULED_OUT || spn_get(counts, k) > 0;
  for (int k = 0; k < leaf->size; k++) {
    double logit = spn_get(table, k), count = spn_get(counts, k);
    if (logit >= SPN_RULED_OUT || count > 0)
      logit = spn_fit_logit(exp(logit), count, total, possible, step, smoothing);
    spn_set(logits, k, logit);
  }
}

// Smoothing adds to the count of each category, and of a Binomial's successes and failures. Any
// other family takes it as that many rows from its present distribution.
GANN_FORMULA void spn_maximize_leaf(const spn_model *model, const spn_leaf *leaf, int channel,
                                    spn_array statistics, double step, double smoothing) {
  spn_array sums = spn_leaf_table(statistics, leaf, channel);
  if (leaf->family == GANN_SPN_CATEGORICAL) {
    spn_maximize_categories(model, leaf, channel, sums, step, smoothing);
    return;
  }

  double count = spn_get(sums, 0);
  spn_limits limits = spn_limits_of(spn_floor(model, leaf, 0), statistics.wide);
  if (!(count > SPN_LEAST_PROBABILITY)) return;
  if (spn_is_multivariate(model, leaf)) {
    spn_gaussian g;
    spn_load_gaussian(&g, model, leaf, channel);
    spn_fit_gaussian(spn_view_gaussian(model->parameters, leaf, channel), &g, model, leaf, sums,
                     step / (count + smoothing), limits.rounding);
    return;
  }

  spn_law law = spn_law_of(model, leaf, channel);
  spn_triple old = spn_expected_statistics(law);
  spn_triple means = spn_leaf_statistics(model, leaf, channel, statistics);
  for (int k = 1; k < 3; k++) {
    double seen = law.family == GANN_SPN_BINOMIAL
                      ? (means.at[k] + smoothing) / (count + 2 * smoothing / law.b)
                      : (means.at[k] + smoothing * old.at[k]) / (count + smoothing);
    means.at[k] = (1 - step) * old.at[k] + step * seen;
  }
  spn_store_law(model, leaf, channel, spn_fit(law, old, means, limits));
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
  } else if (leaf->family == GANN_SPN_CATEGORICAL) {
    for (int k = 0; k < leaf->size; k++)
      spn_mix_moments(moments.at, exp(spn_log_density_at(model, leaf, channel, k)), k, 0);
  } else {
    moments = spn_moments(spn_law_of(model, leaf, channel));
  }
  for (int k = 0; !points.data && k < 3; k++) out[k] = moments.at[k];
}
