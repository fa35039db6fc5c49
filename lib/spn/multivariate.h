// The multivariate Normal leaf, with any of its variables missing.
//
// Order the variables with the observed ones first, and factor the covariance S as F F^T. Then
// x = mean + F z for standard Normal z: the observed values fix the first part of z, and the rest
// stays free. Marginals, conditionals, modes and samples all follow.
//
// With P the inverse of the observed block of S and a = P (x - mean), both zero where x is missing,
// the statistics are 1, a, and the lower triangle of B = a a^T - P.
#pragma once

#include "spn/graph.h"
#include "spn/special.h"

enum { SPN_MAX_WIDTH = 32 };

// A back end that is short of stack sets this lower, and gives wider leaves `scratch` memory.
#ifndef SPN_STACK_WIDTH
#define SPN_STACK_WIDTH SPN_MAX_WIDTH
#endif

// The index of entry (i, j) of a triangular or symmetric matrix that is packed row by row.
GANN_FORMULA int spn_packed(int i, int j) {
  return i >= j ? i * (i + 1) / 2 + j : j * (j + 1) / 2 + i;
}

// The doubles in a Gaussian's three triangles.
GANN_FORMULA int spn_gaussian_scratch_size(int width) { return 3 * spn_packed(width, 0); }

typedef struct spn_gaussian {
  int width;
  double mean[SPN_MAX_WIDTH], *lower;

  // The rest describes one pattern of missing values, and is kept while rows share it.
  int64_t pattern; // a bit for each observed variable
  int observed, order[SPN_MAX_WIDTH];
  double *factor;
  double log_normalizer, log_peak; // of the observed variables, and of the others given them
  bool has_precision;
  double *precision;

  double z[SPN_MAX_WIDTH];
  double scratch[3 * SPN_STACK_WIDTH * (SPN_STACK_WIDTH + 1) / 2];
} spn_gaussian;

// One channel's three parameters, within the parameters or their gradient.
typedef struct spn_gaussian_view {
  spn_array mean, log_std, lower;
} spn_gaussian_view;

GANN_FORMULA spn_gaussian_view spn_view_gaussian(spn_array all, const spn_leaf *leaf, int channel) {
  int64_t triangle = leaf->size * (leaf->size - 1) / 2;
  spn_gaussian_view view = {spn_slice(all, leaf->parameters[0] + channel, leaf->channels),
                            spn_slice(all, leaf->parameters[1] + channel, leaf->channels),
                            spn_slice(all, leaf->parameters[2] + channel * triangle, 1)};
  return view;
}

GANN_FORMULA void spn_load_gaussian(spn_gaussian *g, const spn_model *model, const spn_leaf *leaf,
                                    int channel) {
  spn_gaussian_view view = spn_view_gaussian(model->parameters, leaf, channel);
  g->width = leaf->width;
  g->lower = g->width <= SPN_STACK_WIDTH ? g->scratch : model->scratch;
  g->factor = g->lower + spn_packed(g->width, 0);
  g->precision = g->factor + spn_packed(g->width, 0);
  g->pattern = -1;
  for (int i = 0; i < g->width; i++) {
    g->mean[i] = spn_get(view.mean, i);
    for (int j = 0; j < i; j++)
      g->lower[spn_packed(i, j)] = spn_get(view.lower, spn_packed(i, j) - i);
    g->lower[spn_packed(i, i)] = fmax(exp(spn_get(view.log_std, i)), leaf->min_scale);
  }
}

GANN_FORMULA double spn_covariance(const spn_gaussian *g, int i, int j) {
  double sum = 0;
  for (int k = 0; k <= i && k <= j; k++)
    sum += g->lower[spn_packed(i, k)] * g->lower[spn_packed(j, k)];
  return sum;
}

// Cholesky's factorisation, in place. A pivot stays above `least` and above its rounding error.
GANN_FORMULA void spn_cholesky(double *matrix, int width, double least, double rounding) {
  for (int i = 0; i < width; i++) {
    for (int j = 0; j <= i; j++) {
      double entry = matrix[spn_packed(i, j)], rest = entry;
      for (int k = 0; k < j; k++) rest -= matrix[spn_packed(i, k)] * matrix[spn_packed(j, k)];
      matrix[spn_packed(i, j)] = j < i ? rest / matrix[spn_packed(j, j)]
                                       : fmax(sqrt(fmax(rest, rounding * fabs(entry))), least);
    }
  }
}

GANN_FORMULA void spn_factor_pattern(spn_gaussian *g, int64_t pattern) {
  int placed = 0;
  for (int i = 0; i < g->width; i++)
    if (pattern >> i & 1) g->order[placed++] = i;
  g->observed = placed;
  for (int i = 0; i < g->width; i++)
    if (!(pattern >> i & 1)) g->order[placed++] = i;

  bool in_order = (pattern & (pattern + 1)) == 0;
  for (int i = 0; i < g->width; i++)
    for (int j = 0; j <= i; j++)
      g->factor[spn_packed(i, j)] =
          in_order ? g->lower[spn_packed(i, j)] : spn_covariance(g, g->order[i], g->order[j]);
  if (!in_order) spn_cholesky(g->factor, g->width, 0, 1e-15);

  g->log_normalizer = g->log_peak = 0;
  for (int i = 0; i < g->width; i++)
    *(i < g->observed ? &g->log_normalizer : &g->log_peak) -=
        log(g->factor[spn_packed(i, i)]) + SPN_LOG_SQRT_2PI;
  g->pattern = pattern;
  g->has_precision = false;
}

// The mean of the i-th variable in order, given the first `known` entries of z.
GANN_FORMULA double spn_predict(const spn_gaussian *g, int i, int known) {
  double sum = g->mean[g->order[i]];
  for (int k = 0; k < known; k++) sum += g->factor[spn_packed(i, k)] * g->z[k];
  return sum;
}

// Conditions on the leaf's columns of a row, and returns the log-density of the observed ones.
GANN_FORMULA double spn_condition(spn_gaussian *g, spn_array x) {
  int64_t pattern = 0;
  for (int i = 0; i < g->width; i++) pattern |= (int64_t)!isnan(spn_get(x, i)) << i;
  if (pattern != g->pattern) spn_factor_pattern(g, pattern);
  double distance = 0;
  for (int i = 0; i < g->observed; i++) {
    double value = spn_get(x, g->order[i]);
    if (isinf(value)) return -INFINITY;
    g->z[i] = (value - spn_predict(g, i, i)) / g->factor[spn_packed(i, i)];
    distance += g->z[i] * g->z[i];
  }
  return g->log_normalizer - distance / 2;
}

// Solves F^T v = b in place, for the observed block.
GANN_FORMULA void spn_solve_transposed(const spn_gaussian *g, double *v) {
  for (int i = g->observed - 1; i >= 0; i--) {
    v[i] /= g->factor[spn_packed(i, i)];
    for (int k = 0; k < i; k++) v[k] -= g->factor[spn_packed(i, k)] * v[i];
  }
}

// P is the sum of v v^T over the columns v of F^-T.
GANN_FORMULA void spn_find_precision(spn_gaussian *g) {
  for (int i = 0; i < spn_packed(g->observed, 0); i++) g->precision[i] = 0;
  for (int k = 0; k < g->observed; k++) {
    double v[SPN_MAX_WIDTH] = {0};
    v[k] = 1;
    spn_solve_transposed(g, v);
    for (int i = 0; i <= k; i++)
      for (int j = 0; j <= i; j++) g->precision[spn_packed(i, j)] += v[i] * v[j];
  }
  g->has_precision = true;
}

// Adds `flow` times the statistics of the row last conditioned on, and the gradient of its columns.
GANN_FORMULA void spn_accumulate_gaussian(spn_array statistics, spn_array x_grad, spn_gaussian *g,
                                          double flow) {
  if (!g->has_precision) spn_find_precision(g);
  double a[SPN_MAX_WIDTH];
  for (int i = 0; i < g->observed; i++) a[i] = g->z[i];
  spn_solve_transposed(g, a);
  if (g->observed > 0) spn_add(statistics, 0, flow);
  for (int i = 0; i < g->observed; i++) {
    spn_add(statistics, 1 + g->order[i], flow * a[i]);
    spn_add(x_grad, g->order[i], -flow * a[i]);
    for (int j = 0; j <= i; j++)
      spn_add(statistics, 1 + g->width + spn_packed(g->order[i], g->order[j]),
              flow * (a[i] * a[j] - g->precision[spn_packed(i, j)]));
  }
}

// The mean's gradient is a, and that of L is B L.
GANN_FORMULA void spn_gaussian_gradient(spn_gaussian_view out, const spn_gaussian *g,
                                        const spn_leaf *leaf, spn_array statistics) {
  for (int i = 0; i < leaf->size * (leaf->size - 1) / 2; i++) spn_set(out.lower, i, 0);
  for (int i = 0; i < g->width; i++) {
    spn_set(out.mean, i, spn_get(statistics, 1 + i));
    for (int j = 0; j <= i; j++) {
      double sum = 0, entry = g->lower[spn_packed(i, j)];
      for (int k = j; k < g->width; k++)
        sum += spn_get(statistics, 1 + g->width + spn_packed(i, k)) * g->lower[spn_packed(k, j)];
      if (j < i)
        spn_set(out.lower, spn_packed(i, j) - i, sum);
      else
        spn_set(out.log_std, i, entry > leaf->min_scale ? sum * entry : 0);
    }
  }
}

// With the statistics scaled by `weight`, the mean moves by d = S a, and S becomes
// S + S B S - d d^T. This is exact EM whichever values were missing.
GANN_FORMULA void spn_fit_gaussian(spn_gaussian_view out, spn_gaussian *g, const spn_leaf *leaf,
                                   spn_array statistics, double weight, double rounding) {
  double shift[SPN_MAX_WIDTH], row[SPN_MAX_WIDTH], *old = g->precision, *fitted = g->factor;
  for (int i = 0; i < g->width; i++)
    for (int j = 0; j <= i; j++) old[spn_packed(i, j)] = spn_covariance(g, i, j);

  for (int i = 0; i < g->width; i++) {
    shift[i] = 0;
    for (int k = 0; k < g->width; k++) {
      shift[i] += weight * old[spn_packed(i, k)] * spn_get(statistics, 1 + k);
      row[k] = 0;
      for (int m = 0; m < g->width; m++)
        row[k] += old[spn_packed(i, m)] * spn_get(statistics, 1 + g->width + spn_packed(m, k));
    }
    for (int j = 0; j <= i; j++) {
      double entry = old[spn_packed(i, j)] - shift[i] * shift[j];
      for (int k = 0; k < g->width; k++) entry += weight * row[k] * old[spn_packed(k, j)];
      fitted[spn_packed(i, j)] = entry;
    }
    // What the subtraction may have lost goes on the diagonal, which keeps the matrix positive.
    fitted[spn_packed(i, i)] += rounding * (old[spn_packed(i, i)] + shift[i] * shift[i]);
  }

  spn_cholesky(fitted, g->width, leaf->min_scale, rounding);
  for (int i = 0; i < g->width; i++) {
    spn_set(out.mean, i, g->mean[i] + shift[i]);
    spn_set(out.log_std, i, log(fitted[spn_packed(i, i)]));
    for (int j = 0; j < i; j++) spn_set(out.lower, spn_packed(i, j) - i, fitted[spn_packed(i, j)]);
  }
}
