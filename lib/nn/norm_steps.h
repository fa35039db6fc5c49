// A norm's steps between its passes over the data, which carry one channel's numbers between its
// record and the layer's tensors.
#pragma once

#include "nn/norm_math.h"

// The input is (groups, n, pixels, channels), where a group is n coupled blades. Going backward,
// `gamma` and `beta` are their gradients. Those two may be NULL.
typedef struct gann_norm_job {
  gann_normalization options;
  gann_dtype dtype;
  int n;
  int64_t groups, pixels, channels;
  double batch_pixels, share; // the pixels that the sums are over, and this rank's share of them
  double *records;
  void *x, *gamma, *beta, *running_mean, *running_spread;
} gann_norm_job;

static inline gann_norm_job gann_norm_job_of(const gann_norm_call *call, gann_norm_affine affine,
                                             double *records) {
  int n = gann_coupled_blades(&call->options), blades = call->options.blades;
  int64_t channels = call->x->shape.sizes[3], pixels = gann_numel(call->x) / blades / channels;
  gann_norm_job job = {.options = call->options,
                       .dtype = call->x->dtype,
                       .n = n,
                       .groups = blades / n,
                       .pixels = pixels,
                       .channels = channels,
                       .batch_pixels = (double)pixels,
                       .share = 1,
                       .records = records,
                       .x = gann_data(call->x),
                       .gamma = affine.gamma ? gann_data(affine.gamma) : NULL,
                       .beta = affine.beta ? gann_data(affine.beta) : NULL};
  return job;
}

// One channel of one group, and its record.
typedef struct gann_norm_channel {
  const gann_norm_job *job;
  int64_t group, column;
  gann_norm_record record;
} gann_norm_channel;

GANN_FORMULA gann_norm_channel gann_norm_channel_at(const gann_norm_job *job, int64_t index) {
  gann_norm_channel c = {job, index / job->channels, index % job->channels,
                         gann_norm_record_at(job->records, job->n, index)};
  return c;
}

// The rows of a state tensor that belong to a blade, and to a pair of blades.
GANN_FORMULA int64_t gann_blade_row(gann_norm_channel c, int i) { return c.group * c.job->n + i; }

GANN_FORMULA int64_t gann_pair_row(gann_norm_channel c, int i, int j) {
  int n = c.job->n;
  return c.group * (n * (n + 1) / 2) + gann_triangle_index(n, i, j);
}

GANN_FORMULA double gann_norm_get(gann_norm_channel c, const void *rows, int64_t row) {
  int64_t at = row * c.job->channels + c.column;
  return c.job->dtype == GANN_FLOAT32 ? ((const float *)rows)[at] : ((const double *)rows)[at];
}

GANN_FORMULA void gann_norm_set(gann_norm_channel c, void *rows, int64_t row, double value) {
  int64_t at = row * c.job->channels + c.column;
  if (c.job->dtype == GANN_FLOAT32)
    ((float *)rows)[at] = (float)value;
  else
    ((double *)rows)[at] = value;
}

// The mean of a few pixels spread over a blade's channel. Sums of squares taken about it cancel
// little, however far the data lie from zero.
GANN_FORMULA double gann_rough_mean(gann_norm_channel c, int i) {
  int64_t pixels = c.job->pixels, wanted = (pixels + 63) / 64, count = wanted < 31 ? wanted : 31;
  int64_t first = gann_blade_row(c, i) * pixels, step = pixels / count;
  double sum = 0;
  for (int64_t k = 0; k < count; k++) sum += gann_norm_get(c, c.job->x, first + k * step);
  return gann_rounded(sum / (double)count, c.job->dtype);
}

// Before the forward sums. Until the statistics are known, the centre is a guess and the map is
// gamma.
GANN_FORMULA void gann_norm_start(gann_norm_channel c) {
  const gann_norm_job *job = c.job;
  gann_norm_record r = c.record;
  for (int i = 0; i < r.n; i++) {
    r.centre[i] = job->options.training ? gann_rough_mean(c, i) : 0;
    r.shift[i] = job->beta ? gann_norm_get(c, job->beta, gann_blade_row(c, i)) : 0;
    for (int j = 0; j < r.n; j++)
      r.map[i * r.n + j] = r.gamma[i * r.n + j] =
          job->gamma ? gann_norm_get(c, job->gamma, gann_pair_row(c, i, j)) : i == j;
  }
}

GANN_FORMULA void gann_recall_moments(gann_norm_channel c) {
  gann_norm_record r = c.record;
  for (int i = 0; i < r.n; i++) {
    r.centre[i] = gann_norm_get(c, c.job->running_mean, gann_blade_row(c, i));
    for (int j = 0; j < r.n; j++)
      r.covariance[i * r.n + j] = gann_norm_get(c, c.job->running_spread, gann_pair_row(c, i, j));
  }
}

GANN_FORMULA void gann_norm_blend(gann_norm_channel c, void *running, int64_t row, double value) {
  double momentum = c.job->options.momentum;
  gann_norm_set(c, running, row,
                momentum * gann_norm_get(c, running, row) + (1 - momentum) * value);
}

// With room for the unbiased variance, which is at most twice the biased one.
GANN_FORMULA bool gann_moments_are_finite(gann_norm_channel c) {
  double total = 0;
  for (int i = 0, n = c.record.n; i < n; i++)
    total += fabs(c.record.centre[i]) + 2 * c.record.covariance[i * n + i];
  return gann_rounded(total, c.job->dtype) <= DBL_MAX;
}

// The running variance is the unbiased one, and the running covariance the biased one. One pixel
// says nothing of either. Moments that are not finite would stay for good, so they are left out.
GANN_FORMULA void gann_remember_moments(gann_norm_channel c) {
  gann_norm_record r = c.record;
  double pixels = c.job->batch_pixels;
  if (!gann_moments_are_finite(c)) return;
  for (int i = 0; i < r.n; i++) {
    gann_norm_blend(c, c.job->running_mean, gann_blade_row(c, i), r.centre[i]);
    for (int j = i; j < r.n && pixels > 1; j++) {
      double correction = c.job->options.whiten ? 1 : pixels / (pixels - 1);
      gann_norm_blend(c, c.job->running_spread, gann_pair_row(c, i, j),
                      correction * r.covariance[i * r.n + j]);
    }
  }
}

// After the forward sums, which only training takes.
GANN_FORMULA void gann_norm_finish(gann_norm_channel c) {
  if (c.job->options.training) {
    gann_norm_moments(c.record, c.job->batch_pixels);
    gann_remember_moments(c);
  } else {
    gann_recall_moments(c);
  }
  gann_norm_prepare(c.record, c.job->options.epsilon, c.job->dtype);
}

// After the backward sums. An entry of gamma off the diagonal stands in two places. The
// ranks' shares of gamma's and beta's gradients add up to the whole.
GANN_FORMULA void gann_norm_finish_backward(gann_norm_channel c) {
  const gann_norm_job *job = c.job;
  const double *t = gann_norm_prepare_backward(c.record, job->batch_pixels,
                                               job->options.training && job->share > 0);
  for (int i = 0, n = job->n; i < n; i++) {
    if (job->beta) gann_norm_set(c, job->beta, gann_blade_row(c, i), job->share * c.record.sum[i]);
    for (int j = i; j < n && job->gamma; j++)
      gann_norm_set(c, job->gamma, gann_pair_row(c, i, j),
                    job->share * (t[i * n + j] + (i == j ? 0 : t[j * n + i])));
  }
}
