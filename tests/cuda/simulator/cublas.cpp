// c = alpha op(a) op(b) + beta c on column-major matrices, where c is not read if beta is 0.
#include "cublas_v2.h"

#include "device.h"

using namespace simulator;

struct cublasContext {
  cudaStream_t stream;
};

namespace {

struct Factor {
  const void *data;
  int64_t row_stride, column_stride, batch_stride;

  Factor(const void *data, cublasOperation_t operation, int64_t leading, int64_t batch_stride)
      : data(data), row_stride(operation == CUBLAS_OP_N ? 1 : leading),
        column_stride(operation == CUBLAS_OP_N ? leading : 1), batch_stride(batch_stride) {}

  template <typename T> T at(int64_t item, int64_t row, int64_t column, int bits) const {
    T value = static_cast<const T *>(
        data)[item * batch_stride + row * row_stride + column * column_stride];
    return bits == FLOAT32_BITS ? value : rounded(value, bits);
  }
};

struct Product {
  int64_t m, n, k, batch;
  Factor a, b;
  void *c;
  int64_t ldc, stride_c;
  const void *alpha, *beta;
  int bits;

  template <typename T> void run() const {
    T scale = *static_cast<const T *>(alpha), keep = *static_cast<const T *>(beta);
    for (int64_t item = 0; item < batch; item++)
      for (int64_t j = 0; j < n; j++)
        for (int64_t i = 0; i < m; i++) {
          T sum = 0, &result = static_cast<T *>(c)[item * stride_c + j * ldc + i];
          for (int64_t p = 0; p < k; p++)
            sum += a.at<T>(item, i, p, bits) * b.at<T>(item, p, j, bits);
          result = scale * sum + (keep == 0 ? 0 : keep * result);
        }
  }
};

} // namespace

const char *cublasGetStatusString(cublasStatus_t status) {
  const char *texts[] = {"success", "an allocation failed", "an invalid value", "not supported",
                         cudaGetErrorString(cudaErrorLaunchFailure)};
  return texts[status];
}

cublasStatus_t cublasCreate(cublasHandle_t *handle) {
  *handle = new cublasContext{};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmStridedBatchedEx_64(
    cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb, int64_t m, int64_t n,
    int64_t k, const void *alpha, const void *a, cudaDataType a_type, int64_t lda,
    long long stride_a, const void *b, cudaDataType b_type, int64_t ldb, long long stride_b,
    const void *beta, void *c, cudaDataType c_type, int64_t ldc, long long stride_c, int64_t batch,
    cublasComputeType_t compute_type, cublasGemmAlgo_t) {
  if (m < 0 || n < 0 || k < 0 || batch < 0 || ldc < max<int64_t>(1, m) ||
      lda < max<int64_t>(1, transa == CUBLAS_OP_N ? m : k) ||
      ldb < max<int64_t>(1, transb == CUBLAS_OP_N ? k : n))
    return CUBLAS_STATUS_INVALID_VALUE;
  cudaDataType type = compute_type == CUBLAS_COMPUTE_64F ? CUDA_R_64F : CUDA_R_32F;
  if (a_type != type || b_type != type || c_type != type) return CUBLAS_STATUS_NOT_SUPPORTED;

  if (!is_on_device(c) || (k > 0 && !(is_on_device(a) && is_on_device(b))))
    lose_device("cuBLAS was given a pointer outside device memory");
  if (batch > 1 && stride_c < m) lose_device("the results of a batched product overlap");
  int bits = compute_type == CUBLAS_COMPUTE_32F_FAST_TF32   ? TF32_BITS
             : compute_type == CUBLAS_COMPUTE_32F_FAST_16BF ? BF16_BITS
                                                            : FLOAT32_BITS;
  Factor left(a, transa, lda, stride_a), right(b, transb, ldb, stride_b);
  Product product = {m, n, k, batch, left, right, c, ldc, stride_c, alpha, beta, bits};
  cudaError_t error = run_on_device(
      handle->stream, [&] { type == CUDA_R_32F ? product.run<float>() : product.run<double>(); });
  return error == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}
