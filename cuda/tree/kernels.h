// The tree kernels, which lib/tree/kernels.h describes.
#pragma once

#include "cuda/common/runtime.h"

extern "C" {
#include "tree/kernels.h"
}

namespace gann::tree {

gann_status conv(const gann_tensor *out, const gann_tensor *x, const gann_tensor *links,
                 const gann_tensor *weight, const gann_tensor *bias_or_null, bool transposed);
gann_status conv_weight_backward(const gann_tensor *grad_weight, const gann_tensor *grad_bias,
                                 const gann_tensor *grad, const gann_tensor *x,
                                 const gann_tensor *links);

gann_status norm(const gann_tensor *out, const gann_tree_norm_call *call);
gann_status norm_backward(const gann_tensor *grad, const gann_tensor *sums,
                          const gann_tree_norm_call *call);

gann_status pool(const gann_tensor *out, const gann_tensor *x, const gann_tensor *starts,
                 gann_tree_pool_kind kind);
gann_status pool_backward(const gann_tensor *grad_x, const gann_tensor *grad, const gann_tensor *x,
                          const gann_tensor *pooled, const gann_tensor *starts,
                          gann_tree_pool_kind kind);

} // namespace gann::tree
