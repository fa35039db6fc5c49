// The CUDA back end's table, and the library's entry point.
#include "cuda/common/runtime.h"

// Each group's folder defines its table.
extern "C" {
extern const gann_tensor_kernels gann_cuda_tensor_kernels;
extern const gann_loss_kernels gann_cuda_loss_kernels;
extern const gann_optim_kernels gann_cuda_optim_kernels;
extern const gann_linear_kernels gann_cuda_linear_kernels;
extern const gann_layer_kernels gann_cuda_layer_kernels;
extern const gann_spn_kernels gann_cuda_spn_kernels;
extern const gann_tree_kernels gann_cuda_tree_kernels;
}

static const gann_backend BACKEND = {
    .allocate = gann::allocate,
    .release = gann::release,
    .upload = gann::upload,
    .download = gann::download,
    .synchronize = gann::synchronize,
    .tensor = &gann_cuda_tensor_kernels,
    .loss = &gann_cuda_loss_kernels,
    .optim = &gann_cuda_optim_kernels,
    .linear = &gann_cuda_linear_kernels,
    .layer = &gann_cuda_layer_kernels,
    .spn = &gann_cuda_spn_kernels,
    .tree = &gann_cuda_tree_kernels,
};

extern "C" [[gnu::visibility("default")]] gann_status gann_cuda_open(const gann_backend **backend) {
  GANN_TRY(gann::start_device());
  *backend = &BACKEND;
  return GANN_OK;
}
