// The tuned kernels of attention and recurrence. Their plain twins are the operations' `compose`.
#pragma once

#include "cpu/cpu.h"
#include "nn/attention_kernels.h"
#include "nn/recurrent_kernels.h"

typedef struct gann_attention_kernels {
  gann_attention_kernel *forward;
  gann_attention_backward_kernel *backward;
} gann_attention_kernels;

typedef struct gann_recurrent_kernels {
  gann_recur_kernel *forward;
  gann_recur_backward_kernel *backward;
} gann_recurrent_kernels;

GANN_DECLARE_VARIANTS(gann_attention_kernels, gann_attention_kernels);
GANN_DECLARE_VARIANTS(gann_recurrent_kernels, gann_recurrent_kernels);
