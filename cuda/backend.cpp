// The CUDA back end's memory, and the library's entry point.
#include "cuda/common/runtime.h"

static const gann_backend BACKEND = {
    .allocate = gann::allocate,
    .release = gann::release,
    .upload = gann::upload,
    .download = gann::download,
    .synchronize = gann::synchronize,
};

extern "C" [[gnu::visibility("default")]] gann_status gann_cuda_open(const gann_backend **backend) {
  GANN_TRY(gann::start_device());
  *backend = &BACKEND;
  return GANN_OK;
}
