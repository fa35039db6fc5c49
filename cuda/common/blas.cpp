#include "cuda/common/blas.h"

#include <cublas_v2.h>

namespace gann {
namespace {

gann_status check_blas(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return GANN_OK;
  return GANN_FAIL(status == CUBLAS_STATUS_ALLOC_FAILED ? GANN_NO_MEMORY : GANN_SYSTEM_ERROR,
                   "cuBLAS failed: %s", cublasGetStatusString(status));
}

gann_status get_handle(cublasHandle_t *out) {
  static cublasHandle_t handle;
  if (!handle) {
    GANN_TRY(check_blas(cublasCreate(out)));
    GANN_TRY(check_blas(cublasSetStream(*out, stream())));
    handle = *out;
  }
  *out = handle;
  return GANN_OK;
}

cublasComputeType_t compute_type(const Gemm &product) {
  if (product.dtype == GANN_FLOAT64) return CUBLAS_COMPUTE_64F;
  switch (gann_product_precision()) {
  case GANN_PRECISION_TF32: return CUBLAS_COMPUTE_32F_FAST_TF32;
  case GANN_PRECISION_BF16: return CUBLAS_COMPUTE_32F_FAST_16BF;
  default: return CUBLAS_COMPUTE_32F;
  }
}

// A scaling factor, which cuBLAS takes in the dtype of the call.
union Scalar {
  Scalar(gann_dtype dtype, double value) {
    if (dtype == GANN_FLOAT32)
      as_float = static_cast<float>(value);
    else
      as_double = value;
  }

  float as_float;
  double as_double;
};

// How cuBLAS, which is column-major, is to read the transpose of a matrix.
struct Layout {
  cublasOperation_t operation;
  int64_t leading;
};

Layout layout_of(const Matrices &x, int64_t rows, int64_t columns) {
  if ((x.column_stride == 1 || columns == 1) && (x.row_stride >= columns || rows == 1))
    return {CUBLAS_OP_N, gann_max(gann_max(x.row_stride, columns), 1)};
  return {CUBLAS_OP_T, gann_max(gann_max(x.column_stride, rows), 1)};
}

} // namespace

// Computes c^T = b^T a^T.
gann_status gemm(const Gemm &product) {
  int64_t m = product.m, n = product.n, k = product.k;
  if (m == 0 || n == 0 || product.batch == 0) return GANN_OK;
  Layout a = layout_of(product.a, m, k), b = layout_of(product.b, k, n);
  cudaDataType type = GANN_FOR_REAL(product.dtype, CUDA_R_32F, CUDA_R_64F);
  Scalar alpha(product.dtype, 1), beta(product.dtype, product.accumulate);
  cublasHandle_t handle = nullptr;
  GANN_TRY(get_handle(&handle));
  return check_blas(cublasGemmStridedBatchedEx_64(
      handle, b.operation, a.operation, n, m, k, &alpha, product.b.data, type, b.leading,
      product.b.batch_stride, product.a.data, type, a.leading, product.a.batch_stride, &beta,
      const_cast<void *>(product.c.data), type, gann_max(product.c.row_stride, n),
      product.c.batch_stride, product.batch, compute_type(product), CUBLAS_GEMM_DEFAULT));
}

} // namespace gann
