// What the operation batch_norm shares with its composed form.
#pragma once

#include "core/op.h"
#include "nn/layer_kernels.h"

typedef struct normalizing {
  gann_normalization options;
  bool pools; // max pooling is fused in, over windows that lie side by side
  int64_t pool_height, pool_width;
  bool activates;
  gann_unary_function function;
} normalizing;

enum { INPUT, GAMMA, BETA, RUNNING_MEAN, RUNNING_SPREAD, RESIDUAL };

// For second derivatives. It moves no running statistics, and in their place its inputs have the
// forward pass's records.
gann_status gann_compose_batch_norm(const gann_call *call);
