// Calling OpenBLAS from gann's threads, and its matrix product for either floating dtype.
#pragma once

#include "cpu/cpu.h"

int gann_enter_blas(void);
void gann_leave_blas(const int *entered);

// Put this statement before every call of BLAS or LAPACK. Until the end of its scope, OpenBLAS runs
// on the calling thread alone and is safe beside other threads, whichever build of it is installed.
#define GANN_BLAS_SCOPE                                                                            \
  __attribute__((cleanup(gann_leave_blas), unused)) const int blas_scope = gann_enter_blas()

// A matrix in host memory. One of the strides is 1.
typedef struct gann_matrix {
  void *data;
  int64_t row_stride, column_stride;
} gann_matrix;

// c (m, n) = a (m, k) b (k, n), added to c if `accumulate`. The rows of c are contiguous.
typedef struct gann_gemm {
  gann_dtype dtype;
  int64_t m, n, k;
  gann_matrix a, b, c;
  bool accumulate;
} gann_gemm;

// On the calling thread; safe inside a parallel region.
void gann_blas_gemm(const gann_gemm *product);
// Split over as many threads as pay off.
void gann_threaded_gemm(const gann_gemm *product);
