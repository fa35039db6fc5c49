// The tuned kernels of layer, RMS and group normalisation.
#pragma once

#include "cpu/cpu.h"
#include "nn/group_norm_kernels.h"

typedef struct gann_group_norm_kernels {
  gann_group_norm_kernel *forward;
  gann_group_norm_backward_kernel *backward;
} gann_group_norm_kernels;

GANN_DECLARE_VARIANTS(gann_group_norm_kernels, gann_group_norm_kernels);
GANN_DECLARE_VARIANTS(gann_group_norm_kernels, gann_group_whitening_kernels);
