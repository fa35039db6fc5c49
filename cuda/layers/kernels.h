// The entries of nn/layer_kernels.h that have files of their own.
#pragma once

#include "cuda/common/runtime.h"

extern "C" {
#include "nn/layer_kernels.h"
}

namespace gann::layers {

gann_status norm(const gann_tensor *out, const gann_norm_call *call, gann_norm_affine affine,
                 const gann_tensor *running_mean, const gann_tensor *running_spread);
gann_status norm_backward(const gann_tensor *grad_x, gann_norm_affine grad_affine,
                          const gann_norm_call *call, const gann_tensor *grad);

gann_status pool(const gann_tensor *out, const gann_tensor *winners, const gann_pool_call *call,
                 const gann_tensor *x, const gann_tensor *keys);
gann_status pool_backward(const gann_tensor *grad_x, const gann_pool_call *call,
                          const gann_tensor *grad, const gann_tensor *winners);

} // namespace gann::layers
