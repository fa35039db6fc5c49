#include "cpu/tensor/kernels.h"

#include "cpu/blas.h"

static gann_matrix matrix_at(const gann_tensor *x, int64_t index) {
  gann_tensor slice = gann_borrow_narrowed(x, 0, index, 1);
  return (gann_matrix){gann_data(&slice), x->strides[1], x->strides[2]};
}

// Threads share out the batch if there is enough of it, and otherwise each product.
static gann_status matmul(const gann_tensor *out, const gann_tensor *a, const gann_tensor *b) {
  int64_t batch = out->shape.sizes[0], k = a->shape.sizes[2];
  int threads = gann_threads_for(gann_numel(out) / 32 * k);
  bool by_batch = threads > 1 && batch >= threads;
#pragma omp parallel for num_threads(gann_team(threads)) if (by_batch)
  for (int64_t i = 0; i < batch; i++) {
    gann_gemm product = {out->dtype,      out->shape.sizes[1], out->shape.sizes[2], k,
                         matrix_at(a, i), matrix_at(b, i),     matrix_at(out, i),   false};
    (by_batch ? gann_blas_gemm : gann_threaded_gemm)(&product);
  }
  return GANN_OK;
}

const gann_tensor_kernels gann_cpu_tensor_kernels = {
    .fill = gann_cpu_fill,
    .copy = gann_cpu_copy,
    .unary = gann_cpu_unary,
    .unary_backward = gann_cpu_unary_backward,
    .binary = gann_cpu_binary,
    .random = gann_cpu_random,
    .reduce = gann_cpu_reduce,
    .arg_extreme = gann_cpu_arg_extreme,
    .arg_sort = gann_cpu_arg_sort,
    .cumsum = gann_cpu_cumsum,
    .gather = gann_cpu_gather,
    .scatter = gann_cpu_scatter,
    .matmul = matmul,
};
