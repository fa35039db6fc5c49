// The inner loops of the loss kernels, each over a run of elements of one dtype.
#pragma once

#include "cpu/cpu.h"
#include "nn/loss_kernels.h"

// A row's softmax is e^(x - shift) / sum.
typedef struct gann_normalizer {
  double shift, sum;
} gann_normalizer;

// Elements `first` to `last` of a pointwise loss.
typedef struct gann_pointwise_run {
  const gann_pointwise_problem *problem;
  void *grad, *target_grad;
  int64_t first, last;
} gann_pointwise_run;

typedef struct gann_loss_runs {
  // Writes e^(x - shift) to `out`, unless that is NULL. The shift is the maximum, or 0 for -inf.
  gann_normalizer (*exponentiate)(void *out, const void *x, int64_t count, gann_dtype dtype);
  // out = (x - shift) scale + offset
  void (*rescale)(void *out, const void *x, int64_t count, gann_dtype dtype, double shift,
                  double scale, double offset);
  // The sum of the weighted terms, before scaling; NaN if one is refused.
  double (*pointwise)(const gann_pointwise_run *run);
} gann_loss_runs;

GANN_DECLARE_VARIANTS(gann_loss_runs, gann_loss_runs);
