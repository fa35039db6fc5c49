// cuBLAS's matrix product, at the precision that the user has set.
#pragma once

#include "cuda/common/runtime.h"

namespace gann {

// Matrices in device memory, with contiguous rows or columns. A factor's batch stride may be 0.
struct Matrices {
  const void *data;
  int64_t row_stride, column_stride = 1, batch_stride = 0;
};

// c (m, n) = scale a (m, k) b (k, n), `batch` times, added to c if `accumulate`. The rows of c are
// contiguous.
struct Gemm {
  gann_dtype dtype;
  int64_t m, n, k;
  Matrices a, b, c;
  int64_t batch = 1;
  bool accumulate = false;
  double scale = 1;
  bool exact = false; // never rounds its factors, whatever the setting
};

gann_status gemm(const Gemm &product);

// A number as cuBLAS and cuDNN take their scaling factors: in the dtype of the call.
struct Scalar {
  Scalar(gann_dtype dtype, double value) {
    if (dtype == GANN_FLOAT32)
      as_float = static_cast<float>(value);
    else
      as_double = value;
  }

  union {
    float as_float;
    double as_double;
  };
};

} // namespace gann
