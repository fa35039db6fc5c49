// The multivariate Normal leaf, with any of its variables missing.
//
// Order the variables with the observed ones first, and factor the covariance S as F F^T. Then
// x = mean + F z for standard Normal z: the observed values fix the first part of z, and the rest
// stays free. Marginals, conditionals, modes and samples all follow.
//
// The statistics are those of the whitened row w = L^-1 (x - mean), where L is the parameters'
// factor of S, given its observed values: 1, E[w], and the lower triangle of C = E[w w^T] - I. They
// are near 1 however ill-conditioned S is, so collinear columns survive sums in float32.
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
  bool has_projector;
  double *projector; // I - Cov[w]: onto the directions of w that the observed variables fix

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
  g->projector = g->factor + spn_packed(g->width, 0);
  g->pattern = -1;
  for (int i = 0; i < g->width; i++) {
    g->mean[i] = spn_get(view.mean, i);
    for (int j = 0; j < i; j++)
      g->lower[spn_packed(i, j)] = spn_get(view.lower, spn_packed(i, j) - i);
    g->lower[spn_packed(i, i)] = fmax(exp(spn_get(view.log_std, i)), spn_floor(model, leaf, i));
  }
}

GANN_FORMULA double spn_covariance(const spn_gaussian *g, int i, int j) {
  double sum = 0;
  for (int k = 0; k <= i && k <= j; k++)
    sum += g->lower[spn_packed(i, k)] * g->lower[spn_packed(j, k)];
  return sum;
}

// Cholesky's factorisation, in place. Pivot i stays above least[i] and its own rounding error.
GANN_FORMULA void spn_cholesky(double *matrix, int width, const double *least_or_null,
                               double rounding) {
  for (int i = 0; i < width; i++) {
    for (int j = 0; j <= i; j++) {
      double entry = matrix[spn_packed(i, j)], rest = entry,
             least = least_or_null ? least_or_null[i] : 0;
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
  if (!in_order) spn_cholesky(g->factor, g->width, NULL, 1e-15);

  g->log_normalizer = g->log_peak = 0;
  for (int i = 0; i < g->width; i++)
    *(i < g->observed ? &g->log_normalizer : &g->log_peak) -=
        log(g->factor[spn_packed(i, i)]) + SPN_LOG_SQRT_2PI;
  g->pattern = pattern;
  g->has_projector = false;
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

// Solves T^T v = b in place, for the first `size` rows of a lower triangle T.
GANN_FORMULA void spn_solve_transposed(const double *triangle, int size, double *v) {
  for (int i = size - 1; i >= 0; i--) {
    v[i] /= triangle[spn_packed(i, i)];
    for (int k = 0; k < i; k++) v[k] -= triangle[spn_packed(i, k)] * v[i];
  }
}

// From the observed part of z, in `a`, gives E[w] = L^T a, and leaves a = F^-T z = S^-1 (x - mean).
GANN_FORMULA void spn_whiten(double *w, const spn_gaussian *g, double *a) {
  bool in_order = (g->pattern & (g->pattern + 1)) == 0; // F is then L, and w is z
  for (int k = 0; k < g->width; k++) w[k] = in_order && k < g->observed ? a[k] : 0;
  spn_solve_transposed(g->factor, g->observed, a);
  for (int i = 0; i < g->observed && !in_order; i++)
    for (int k = 0; k <= g->order[i]; k++) w[k] += g->lower[spn_packed(g->order[i], k)] * a[i];
}

// The projector is the sum of w w^T over the unit vectors z.
GANN_FORMULA void spn_find_projector(spn_gaussian *g) {
  for (int i = 0; i < spn_packed(g->width, 0); i++) g->projector[i] = 0;
  for (int k = 0; k < g->observed; k++) {
    double unit[SPN_MAX_WIDTH] = {0}, w[SPN_MAX_WIDTH];
    unit[k] = 1;
    spn_whiten(w, g, unit);
    for (int i = 0; i < g->width; i++)
      for (int j = 0; j <= i; j++) g->projector[spn_packed(i, j)] += w[i] * w[j];
  }
  g->has_projector = true;
}

// Adds `flow` times the statistics of the row last conditioned on, and the gradient of its columns.
GANN_FORMULA void spn_accumulate_gaussian(spn_array statistics, spn_array x_grad, spn_gaussian *g,
                                          double flow) {
  if (g->observed == 0) return;
  if (!g->has_projector) spn_find_projector(g);
  double a[SPN_MAX_WIDTH], w[SPN_MAX_WIDTH];
  for (int i = 0; i < g->observed; i++) a[i] = g->z[i];
  spn_whiten(w, g, a);
  for (int i = 0; i < g->observed; i++) spn_add(x_grad, g->order[i], -flow * a[i]);
  spn_add(statistics, 0, flow);
  for (int i = 0; i < g->width; i++) {
    spn_add(statistics, 1 + i, flow * w[i]);
    for (int j = 0; j <= i; j++)
      spn_add(statistics, 1 + g->width + spn_packed(i, j),
              flow * (w[i] * w[j] - g->projector[spn_packed(i, j)]));
  }
}

// The mean's gradient is L^-T E[w], and that of L is the lower triangle of L^-T C.
GANN_FORMULA void spn_gaussian_gradient(spn_gaussian_view out, const spn_gaussian *g,
                                        const spn_model *model, const spn_leaf *leaf,
                                        spn_array statistics) {
  double v[SPN_MAX_WIDTH];
  for (int i = 0; i < g->width; i++) v[i] = spn_get(statistics, 1 + i);
  spn_solve_transposed(g->lower, g->width, v);
  for (int i = 0; i < g->width; i++) spn_set(out.mean, i, v[i]);

  for (int i = 0; i < leaf->size * (leaf->size - 1) / 2; i++) spn_set(out.lower, i, 0);
  for (int j = 0; j < g->width; j++) {
    for (int i = 0; i < g->width; i++) v[i] = spn_get(statistics, 1 + g->width + spn_packed(i, j));
    spn_solve_transposed(g->lower, g->width, v);
    double deviation = g->lower[spn_packed(j, j)];
    spn_set(out.log_std, j, deviation > spn_floor(model, leaf, j) ? v[j] * deviation : 0);
    for (int i = j + 1; i < g->width; i++) spn_set(out.lower, spn_packed(i, j) - i, v[i]);
  }
}

// The error in w[i] when each variable, or its parameters, are off by `epsilon` of its magnitude.
GANN_FORMULA double spn_whitening_error(const spn_gaussian *g, int i, double epsilon) {
  double inverse_row[SPN_MAX_WIDTH] = {0}, error = 0;
  inverse_row[i] = 1;
  spn_solve_transposed(g->lower, i + 1, inverse_row);
  for (int j = 0; j <= i; j++)
    error += fabs(inverse_row[j]) * (fabs(g->mean[j]) + sqrt(spn_covariance(g, j, j)));
  return epsilon * error;
}

// With the statistics scaled by `weight`, the mean moves by L E[w], and L becomes L times the
// Cholesky factor of I + C - E[w] E[w]^T. This is exact EM whichever values were missing. A column
// that others determine keeps a deviation of its floor, or of what the dtype can resolve.
GANN_FORMULA void spn_fit_gaussian(spn_gaussian_view out, spn_gaussian *g, const spn_model *model,
                                   const spn_leaf *leaf, spn_array statistics, double weight,
                                   double rounding) {
  double shift[SPN_MAX_WIDTH], least[SPN_MAX_WIDTH], *change = g->factor;
  for (int i = 0; i < g->width; i++) {
    shift[i] = weight * spn_get(statistics, 1 + i);
    for (int j = 0; j <= i; j++)
      change[spn_packed(i, j)] =
          weight * spn_get(statistics, 1 + g->width + spn_packed(i, j)) - shift[i] * shift[j];
    // What the subtraction may have lost goes on the diagonal, which keeps the matrix positive.
    change[spn_packed(i, i)] += 1 + rounding * (1 + shift[i] * shift[i]);
    least[i] = fmax(spn_floor(model, leaf, i) / g->lower[spn_packed(i, i)],
                    spn_whitening_error(g, i, rounding / 8));
  }
  spn_cholesky(change, g->width, least, rounding);

  for (int i = 0; i < g->width; i++) {
    double mean = g->mean[i];
    for (int j = 0; j <= i; j++) {
      double entry = 0;
      for (int k = j; k <= i; k++) entry += g->lower[spn_packed(i, k)] * change[spn_packed(k, j)];
      if (j < i)
        spn_set(out.lower, spn_packed(i, j) - i, entry);
      else
        spn_set(out.log_std, i, log(entry));
      mean += g->lower[spn_packed(i, j)] * shift[j];
    }
    spn_set(out.mean, i, mean);
  }
}
