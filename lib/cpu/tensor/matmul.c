// Batches of matrix products: on BLAS, or with a lane for each of many small ones.
#include "cpu/tensor/kernels.h"

#include "cpu/blas.h"
#include "cpu/linalg/paths.h"

static gann_matrix matrix_at(const gann_tensor *x, int64_t index) {
  gann_tensor slice = gann_borrow_narrowed(x, 0, index, 1);
  return (gann_matrix){gann_data(&slice), x->strides[1], x->strides[2]};
}

static void multiply_at(void (*gemm)(const gann_gemm *), const gann_tensor *out,
                        const gann_tensor *a, const gann_tensor *b, int64_t index) {
  gemm(&(gann_gemm){out->dtype, out->shape.sizes[1], out->shape.sizes[2], a->shape.sizes[2],
                    matrix_at(a, index), matrix_at(b, index), matrix_at(out, index), false});
}

// Lanes waste no arithmetic on short rows, but every cell is transposed on its way in or out.
static bool suits_lanes(const gann_tensor *out, int64_t depth, int lanes) {
  int64_t m = out->shape.sizes[1], n = out->shape.sizes[2], cells = m * n + (m + n) * depth;
  if (out->shape.sizes[0] < lanes / 2 || cells > 4096) return false;
  return cells <= 32 * (int64_t)lanes || n <= lanes / 4;
}

// Threads share out the batch if there is enough of it, and otherwise each product.
static gann_status matmul(const gann_tensor *out, const gann_tensor *a, const gann_tensor *b) {
  const gann_small_matrices *small = GANN_PICK(gann_small_matrices, out->dtype);
  if (gann_kernel_level() != GANN_PLAIN && suits_lanes(out, a->shape.sizes[2], small->lanes))
    return small->multiply(out, a, b);
  int64_t batch = out->shape.sizes[0];
  int threads = gann_threads_for(gann_numel(out) / 32 * a->shape.sizes[2]);
  bool by_batch = batch >= threads;
  GANN_PARALLEL_FOR(by_batch ? threads : 1, i, batch,
                    multiply_at(by_batch ? gann_blas_gemm : gann_threaded_gemm, out, a, b, i));
  return GANN_OK;
}

GANN_KERNEL(GANN_CPU, gann_matmul_kernel, matmul);
