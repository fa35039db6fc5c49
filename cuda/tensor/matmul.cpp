// Batches of matrix products, on cuBLAS.
#include "cuda/tensor/kernels.h"

#include "cuda/common/blas.h"

using namespace gann;

static Matrices matrices_of(const gann_tensor *x) {
  return {gann_data(x), x->strides[1], x->strides[2], x->strides[0]};
}

static gann_status matmul(const gann_tensor *out, const gann_tensor *a, const gann_tensor *b) {
  const int64_t *sizes = out->shape.sizes;
  return gemm({out->dtype, sizes[1], sizes[2], a->shape.sizes[2], matrices_of(a), matrices_of(b),
               matrices_of(out), sizes[0]});
}

GANN_KERNEL(GANN_CUDA, gann_matmul_kernel, matmul);
