#include "cuda/tree/kernels.h"

extern "C" const gann_tree_kernels gann_cuda_tree_kernels = {
    .conv = gann::tree::conv,
    .conv_weight_backward = gann::tree::conv_weight_backward,
    .norm = gann::tree::norm,
    .norm_backward = gann::tree::norm_backward,
    .pool = gann::tree::pool,
    .pool_backward = gann::tree::pool_backward,
};
