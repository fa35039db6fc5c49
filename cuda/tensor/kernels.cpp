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

extern "C" const gann_tensor_kernels gann_cuda_tensor_kernels = {
    .fill = tensor::fill,
    .copy = tensor::copy,
    .unary = tensor::unary,
    .unary_backward = tensor::unary_backward,
    .binary = tensor::binary,
    .random = tensor::random,
    .reduce = tensor::accumulate,
    .arg_extreme = tensor::arg_extreme,
    .arg_sort = tensor::arg_sort,
    .cumsum = tensor::cumsum,
    .gather = tensor::gather,
    .scatter = tensor::scatter,
    .matmul = matmul,
};
