// What a norm computes for one channel, between its passes over the data.
//
// A norm treats n coupled blades as a vector x: n is 1 for plain batch normalisation, and every
// blade for whitening. With mean u, covariance V (epsilon included) and a whitener W, W V W^T = I:
//
//   y = A (x - u) + beta,  A = gamma W
//
// Given g, the gradient of y, let S = sum g and T = (sum g (x - u)^T) W^T over the m pixels. Then
//
//   d beta = S,  d gamma = T,  dW W^T = gamma T,  dx = A^T (g - S / m) + (2 / m) dV (x - u)
//
// where dV follows from dW by the whitener's own derivative. Matrices are row-major.
#pragma once

#include <float.h>
#include <math.h>

#include "nn/layer_kernels.h"

// A channel's record, as pointers to its vectors (n) and matrices (n, n). The passes over the data
// read the first five, in which `centre` is exact in the data's dtype:
//
//   y = map (x - centre) + shift,  dx = map^T g + feedback (x - centre) + drift
//
// and write `sum` = sum v and `outer` = sum v (x - centre)^T, where v is x - centre going forward
// (the lower triangle will do) and g going backward.
typedef struct gann_norm_record {
  int n;
  double *centre, *shift, *map, *drift, *feedback, *sum, *outer;
  double *residual; // the mean, less the centre
  double *gamma, *covariance, *whitener, *scratch;
} gann_norm_record;

GANN_FORMULA int gann_coupled_blades(const gann_normalization *options) {
  return options->whiten ? options->blades : 1;
}

GANN_FORMULA int64_t gann_norm_record_size(int64_t n) { return 5 * n + 7 * n * n; }

// The record of a group's channel has the index group * channels + channel.
GANN_FORMULA gann_norm_record gann_norm_record_at(double *records, int n, int64_t index) {
  int64_t square = (int64_t)n * n;
  gann_norm_record r;
  r.n = n;
  r.centre = records + index * gann_norm_record_size(n);
  r.shift = r.centre + n;
  r.map = r.shift + n;
  r.drift = r.map + square;
  r.feedback = r.drift + n;
  r.sum = r.feedback + square;
  r.outer = r.sum + n;
  r.residual = r.outer + square;
  r.gamma = r.residual + n;
  r.covariance = r.gamma + square;
  r.whitener = r.covariance + square;
  r.scratch = r.whitener + square;
  return r;
}

// The place of a symmetric matrix's entry in its upper triangle, row by row.
GANN_FORMULA int gann_triangle_index(int n, int i, int j) {
  int row = i < j ? i : j, column = i < j ? j : i;
  return row * n - row * (row + 1) / 2 + column;
}

GANN_FORMULA double gann_rounded(double value, gann_dtype dtype) {
  return dtype == GANN_FLOAT32 ? (float)value : value;
}

GANN_FORMULA void gann_square_product(double *out, const double *a, bool transpose_a,
                                      const double *b, bool transpose_b, int n) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < n; j++) {
      double total = 0;
      for (int k = 0; k < n; k++)
        total += a[transpose_a ? k * n + i : i * n + k] * b[transpose_b ? j * n + k : k * n + j];
      out[i * n + j] = total;
    }
}

// What is left of a blade's variance once the earlier blades explain their share. It is at least
// epsilon in exact arithmetic, but where blades are proportional, rounding can leave anything up
// to the variance's last digits, of either sign.
GANN_FORMULA double gann_unexplained(double variance, double explained, double epsilon,
                                     gann_dtype dtype) {
  double noise = 4 * (dtype == GANN_FLOAT32 ? FLT_EPSILON : DBL_EPSILON) * variance;
  double least = noise > epsilon ? noise : epsilon;
  return variance - explained < least ? least : variance - explained;
}

// W = V^(-1/2) = (adj V + s I) / (s t), for s = sqrt(det V) and t = sqrt(trace V + 2 s).
// Leaves s and t in the scratch for the gradient.
GANN_FORMULA void gann_inverse_root(gann_norm_record r, double epsilon, gann_dtype dtype) {
  double a = r.covariance[0], b = r.covariance[1], c = r.covariance[3];
  double s = sqrt(a * gann_unexplained(c, b * b / a, epsilon, dtype)), t = sqrt(a + c + 2 * s);
  r.whitener[0] = (c + s) / (s * t);
  r.whitener[1] = r.whitener[2] = -b / (s * t);
  r.whitener[3] = (a + s) / (s * t);
  r.scratch[0] = s;
  r.scratch[1] = t;
}

// dV, into `feedback`, from dW = gamma outer.
GANN_FORMULA void gann_inverse_root_backward(gann_norm_record r) {
  double s = r.scratch[0], t = r.scratch[1], dw[4], along = 0;
  gann_square_product(dw, r.gamma, false, r.outer, false, 2);
  for (int i = 0; i < 4; i++) along += dw[i] * r.whitener[i];
  double d_trace = -along / (2 * t * t);
  double d_det = ((dw[0] + dw[3]) / (s * t) - along / s + 2 * d_trace) / (2 * s);
  r.feedback[0] = dw[3] / (s * t) + d_trace + d_det * r.covariance[3];
  r.feedback[1] = r.feedback[2] = -(dw[1] + dw[2]) / (2 * s * t) - d_det * r.covariance[1];
  r.feedback[3] = dw[0] / (s * t) + d_trace + d_det * r.covariance[0];
}

// W = L^-1, for the lower triangular L with L L^T = V. Both grow a row at a time.
GANN_FORMULA void gann_inverse_cholesky(gann_norm_record r, double epsilon, gann_dtype dtype) {
  int n = r.n;
  double *l = r.scratch, *w = r.whitener;
  for (int i = 0; i < n; i++) {
    double explained = 0;
    for (int j = 0; j < i; j++) {
      double rest = r.covariance[i * n + j];
      for (int k = 0; k < j; k++) rest -= l[i * n + k] * l[j * n + k];
      l[i * n + j] = rest * w[j * n + j];
      explained += l[i * n + j] * l[i * n + j];
    }
    double inverse = 1 / sqrt(gann_unexplained(r.covariance[i * n + i], explained, epsilon, dtype));
    for (int j = 0; j < n; j++) {
      double rest = i == j ? 1 : 0;
      for (int k = j; k < i; k++) rest -= l[i * n + k] * w[k * n + j];
      w[i * n + j] = rest * inverse;
    }
  }
}

// dV = -W^T P W / 2, into `feedback`, where P mirrors the lower triangle of gamma T.
GANN_FORMULA void gann_inverse_cholesky_backward(gann_norm_record r, const double *t) {
  int n = r.n;
  double *p = r.feedback;
  gann_square_product(p, r.gamma, false, t, false, n);
  for (int i = 0; i < n; i++)
    for (int j = 0; j <= i; j++) p[j * n + i] = p[i * n + j] = -p[i * n + j] / 2;
  gann_square_product(r.outer, p, false, r.whitener, false, n);
  gann_square_product(r.feedback, r.whitener, true, r.outer, false, n);
}

// Turns the forward pass's sums into the mean, in `centre`, and the biased covariance.
GANN_FORMULA void gann_norm_moments(gann_norm_record r, double pixels) {
  int n = r.n;
  for (int i = 0; i < n; i++) {
    r.centre[i] += r.sum[i] / pixels;
    for (int j = 0; j <= i; j++) {
      double entry = (r.outer[i * n + j] - r.sum[i] * r.sum[j] / pixels) / pixels;
      r.covariance[i * n + j] = r.covariance[j * n + i] = i == j && entry < 0 ? 0 : entry;
    }
  }
}

// Completes the forward map, given the mean in `centre`, beta in `shift`, gamma and the covariance.
GANN_FORMULA void gann_norm_prepare(gann_norm_record r, double epsilon, gann_dtype dtype) {
  int n = r.n;
  for (int i = 0; i < n; i++) {
    double mean = r.centre[i];
    r.centre[i] = gann_rounded(mean, dtype);
    r.residual[i] = mean - r.centre[i];
    r.covariance[i * n + i] += epsilon;
  }
  if (n == 2)
    gann_inverse_root(r, epsilon, dtype);
  else
    gann_inverse_cholesky(r, epsilon, dtype);
  gann_square_product(r.map, r.gamma, false, r.whitener, false, n);
  for (int i = 0; i < n; i++)
    for (int j = 0; j < n; j++) r.shift[i] -= r.map[i * n + j] * r.residual[j];
}

// Completes the backward map from the backward pass's sums. Returns T; S stays in `sum`.
GANN_FORMULA const double *gann_norm_prepare_backward(gann_norm_record r, double pixels,
                                                      bool training) {
  int n = r.n;
  for (int i = 0; i < n; i++)
    for (int j = 0; j < n; j++) r.outer[i * n + j] -= r.sum[i] * r.residual[j];
  if (n == 2) gann_inverse_root_backward(r);
  double *t = r.scratch;
  gann_square_product(t, r.outer, false, r.whitener, true, n);
  if (n != 2) gann_inverse_cholesky_backward(r, t);

  // Running statistics do not depend on x.
  for (int i = 0; i < n; i++) {
    double drift = 0;
    for (int j = 0; j < n; j++) {
      r.feedback[i * n + j] = training ? r.feedback[i * n + j] * 2 / pixels : 0;
      drift -= r.map[j * n + i] * r.sum[j] / pixels + r.feedback[i * n + j] * r.residual[j];
    }
    r.drift[i] = training ? drift : 0;
  }
  return t;
}
