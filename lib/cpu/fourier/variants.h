// The tuned Fourier kernel.
#pragma once

#include "cpu/cpu.h"
#include "fourier/kernels.h"

typedef struct gann_tuned_fourier {
  gann_fourier_kernel *run;
} gann_tuned_fourier;

GANN_DECLARE_VARIANTS(gann_tuned_fourier, gann_tuned_fourier);
