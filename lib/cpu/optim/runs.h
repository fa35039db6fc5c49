// The inner loops of the optimizers' kernels, over elements `first` to `last` of one parameter.
#pragma once

#include "cpu/cpu.h"
#include "optim/kernels.h"

typedef struct gann_optim_run {
  const gann_update *update;
  const gann_update_item *item;
  int64_t first, last;
  gann_dtype dtype;
} gann_optim_run;

typedef struct gann_optim_runs {
  void (*update)(const gann_optim_run *run);
  double (*sum_of_squares)(const gann_optim_run *run);
} gann_optim_runs;

GANN_DECLARE_VARIANTS(gann_optim_runs, gann_optim_runs);
