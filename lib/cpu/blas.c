#include "cpu/blas.h"

#include <cblas.h>
#include <omp.h>
#include <pthread.h>

// gann splits the work itself, and each build of OpenBLAS needs something else for that:
// - The pthreads build has a thread count of its own, which is set once.
// - The OpenMP build follows the caller's count, which is lowered for each call.
// - The serial build shares its buffers without locks, so calls take turns.
static pthread_mutex_t serial_lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

__attribute__((constructor)) static void set_up_openblas(void) {
  if (openblas_get_parallel() == OPENBLAS_THREAD) openblas_set_num_threads(1);
}

// Returns OpenMP's count, to be put back.
int gann_enter_blas(void) {
  if (openblas_get_parallel() == OPENBLAS_SEQUENTIAL) pthread_mutex_lock(&serial_lock);
  if (openblas_get_parallel() != OPENBLAS_OPENMP) return 0;
  int threads = omp_get_max_threads();
  omp_set_num_threads(1);
  return threads;
}

void gann_leave_blas(const int *entered) {
  if (openblas_get_parallel() == OPENBLAS_SEQUENTIAL) pthread_mutex_unlock(&serial_lock);
  if (openblas_get_parallel() == OPENBLAS_OPENMP) omp_set_num_threads(*entered);
}

// How BLAS is to read a matrix with `columns` columns: by rows, or else transposed.
static enum CBLAS_TRANSPOSE orientation(const gann_matrix *x, int64_t columns) {
  return x->column_stride == 1 && x->row_stride >= columns ? CblasNoTrans : CblasTrans;
}

static int leading_stride(const gann_matrix *x, int64_t rows, int64_t columns) {
  if (orientation(x, columns) == CblasNoTrans) return (int)gann_max(x->row_stride, 1);
  return (int)gann_max(x->column_stride, rows);
}

// y = x v, for x (rows, columns). gemm would first copy all of x.
static void multiply_vector(const gann_gemm *product, const gann_matrix *x, int rows, int columns,
                            const void *v, int64_t v_stride, int64_t y_stride) {
  const enum CBLAS_ORDER order =
      orientation(x, columns) == CblasNoTrans ? CblasRowMajor : CblasColMajor;
  const int stride = leading_stride(x, rows, columns);
  const int from = (int)gann_max(v_stride, 1), to = (int)gann_max(y_stride, 1);
  if (!product->accumulate) // some versions would multiply what is there by 0, NaNs too
    for (int64_t i = 0; i < rows; i++) gann_store(product->c.data, product->dtype, i * to, 0);
  GANN_FOR_REAL(product->dtype,
                cblas_sgemv(order, CblasNoTrans, rows, columns, 1, x->data, stride, v, from, 1,
                            product->c.data, to),
                cblas_dgemv(order, CblasNoTrans, rows, columns, 1, x->data, stride, v, from, 1,
                            product->c.data, to));
}

void gann_blas_gemm(const gann_gemm *product) {
  const gann_matrix *a = &product->a, *b = &product->b, *c = &product->c;
  int m = (int)product->m, n = (int)product->n, k = (int)product->k;
  if (m == 0 || n == 0) return;
  int lda = leading_stride(a, m, k), ldb = leading_stride(b, k, n);
  int ldc = (int)gann_max(c->row_stride, n);
  GANN_BLAS_SCOPE;
  if (n == 1) {
    multiply_vector(product, a, m, k, b->data, b->row_stride, c->row_stride);
    return;
  }
  if (m == 1) {
    const gann_matrix transposed = {b->data, b->column_stride, b->row_stride};
    multiply_vector(product, &transposed, n, k, a->data, a->column_stride, 1);
    return;
  }
  GANN_FOR_REAL(product->dtype,
                cblas_sgemm(CblasRowMajor, orientation(a, k), orientation(b, n), m, n, k, 1,
                            a->data, lda, b->data, ldb, product->accumulate, c->data, ldc),
                cblas_dgemm(CblasRowMajor, orientation(a, k), orientation(b, n), m, n, k, 1,
                            a->data, lda, b->data, ldb, product->accumulate, c->data, ldc));
}

static void advance(gann_matrix *x, gann_dtype dtype, int64_t elements) {
  x->data = (char *)x->data + elements * (int64_t)gann_dtype_size(dtype);
}

// A band of c across its longer side.
static void multiply_band(gann_gemm part, int64_t start, int64_t band) {
  if (part.m >= part.n) {
    part.m = gann_min(band, part.m - start);
    advance(&part.a, part.dtype, start * part.a.row_stride);
    advance(&part.c, part.dtype, start * part.c.row_stride);
  } else {
    part.n = gann_min(band, part.n - start);
    advance(&part.b, part.dtype, start * part.b.column_stride);
    advance(&part.c, part.dtype, start);
  }
  gann_blas_gemm(&part);
}

void gann_threaded_gemm(const gann_gemm *product) {
  int64_t length = gann_max(product->m, product->n);
  int threads = gann_threads_for((product->m * product->n / 32 + length / 8) * product->k);
  int64_t band = gann_round_up(gann_ceil_div(gann_max(length, 1), threads), 8);
  GANN_PARALLEL_FOR(threads, i, gann_ceil_div(length, band),
                    multiply_band(*product, i * band, band));
}
