// The tuned variants of the gate and the norms. Their plain twins are in equivariant/scaling.c.
#pragma once

#include "cpu/cpu.h"
#include "equivariant/kernels.h"

typedef struct gann_scaling_variant {
  gann_scaling_kernel *forward;
  gann_scaling_backward_kernel *backward;
} gann_scaling_variant;

GANN_DECLARE_VARIANTS(gann_scaling_variant, gann_grade_scaling);
GANN_DECLARE_VARIANTS(gann_scaling_variant, gann_mean_scaling);
