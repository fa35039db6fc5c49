// cuBLAS's matrix product, at the precision that the user has set.
#pragma once

#include "cuda/common/runtime.h"

namespace gann {

// Matrices in device memory, with contiguous rows or columns. A factor's batch stride may be 0.
struct Matrices {
  const void *data;
  int64_t row_stride, column_stride = 1, batch_stride = 0;
};

// c (m, n) = a (m, k) b (k, n), `batch` times, added to c if `accumulate`. The rows of c are
// contiguous.
struct Gemm {
  gann_dtype dtype;
  int64_t m, n, k;
  Matrices a, b, c;
  int64_t batch = 1;
  bool accumulate = false;
};

gann_status gemm(const Gemm &product);

} // namespace gann
