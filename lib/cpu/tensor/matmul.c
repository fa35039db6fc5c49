// Batches of matrix products: small and thin ones on gann's own kernels, and the rest on BLAS.
#include "cpu/tensor/kernels.h"

#include "cpu/blas.h"
#include "cpu/linalg/paths.h"
#include "ops/reduce.h"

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

// BLAS copies both operands, which pays only when every side is long. It also has wider vectors
// than gann's float64 and portable kernels.
static bool suits_tiles(const gann_tensor *out, int64_t depth, int lanes) {
  const int64_t m = out->shape.sizes[1], n = out->shape.sizes[2];
  if (m == 1 || n <= lanes / 4) return false;
  if (out->dtype == GANN_FLOAT32 && gann_kernel_level() != GANN_PORTABLE)
    return gann_min(depth, gann_min(m, n)) < 512;
  return n <= 16 || gann_max(depth, gann_max(m, n)) <= 64;
}

// With nothing to sum, the product is an elementwise one.
static gann_status multiply_outer(const gann_tensor *out, const gann_tensor *a,
                                  const gann_tensor *b) {
  gann_tensor left = gann_borrow_expanded(a, &out->shape),
              right = gann_borrow_expanded(b, &out->shape);
  return GANN_RUN(GANN_CPU, gann_binary_kernel, out, GANN_MUL, &left, &right, 1);
}

// Rows times columns, summed as reductions are.
static gann_status multiply_inner(const gann_tensor *out, const gann_tensor *a,
                                  const gann_tensor *b) {
  gann_tensor rows = gann_borrow(b);
  rows.shape = a->shape;
  rows.strides[2] = b->strides[1];
  return gann_accumulate_into(out, GANN_COMBINE_SUM, (gann_terms){a, &rows, GANN_MUL, 1, NULL});
}

// Threads share out the batch if there is enough of it, and otherwise each product.
static gann_status matmul(const gann_tensor *out, const gann_tensor *a, const gann_tensor *b) {
  const int64_t batch = out->shape.sizes[0], depth = a->shape.sizes[2];
  const int threads =
      gann_threads_for(gann_numel(out) * depth / 32 + gann_numel(a) / 8 + gann_numel(b) / 8);
  const bool by_batch = batch >= threads;
  if (gann_kernel_level() != GANN_PLAIN) {
    const gann_small_products *small = GANN_PICK(gann_small_products, out->dtype);
    if (suits_lanes(out, depth, small->lanes)) return small->by_lanes(out, a, b);
    if (suits_tiles(out, depth, small->lanes)) return small->by_tiles(out, a, b);
    if (depth == 1) return multiply_outer(out, a, b);
    if (gann_numel(out) == batch && batch * depth > 4096) return multiply_inner(out, a, b);
  }
  GANN_PARALLEL_FOR(by_batch ? threads : 1, i, batch,
                    multiply_at(by_batch ? gann_blas_gemm : gann_threaded_gemm, out, a, b, i));
  return GANN_OK;
}

GANN_KERNEL(GANN_CPU, gann_matmul_kernel, matmul);
