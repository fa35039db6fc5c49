#include "cpu/blas.h"

#include <cblas.h>

// How BLAS is to read a matrix with `columns` columns: by rows, or else transposed.
static enum CBLAS_TRANSPOSE orientation(const gann_matrix *x, int64_t columns) {
  return x->column_stride == 1 && x->row_stride >= columns ? CblasNoTrans : CblasTrans;
}

static int leading_stride(const gann_matrix *x, int64_t rows, int64_t columns) {
  if (orientation(x, columns) == CblasNoTrans) return (int)gann_max(x->row_stride, 1);
  return (int)gann_max(x->column_stride, rows);
}

void gann_blas_gemm(const gann_gemm *product) {
  const gann_matrix *a = &product->a, *b = &product->b, *c = &product->c;
  int m = (int)product->m, n = (int)product->n, k = (int)product->k;
  if (m == 0 || n == 0) return;
  int lda = leading_stride(a, m, k), ldb = leading_stride(b, k, n);
  int ldc = (int)gann_max(c->row_stride, n);
  if (product->dtype == GANN_FLOAT32)
    cblas_sgemm(CblasRowMajor, orientation(a, k), orientation(b, n), m, n, k, 1, a->data, lda,
                b->data, ldb, product->accumulate, c->data, ldc);
  else
    cblas_dgemm(CblasRowMajor, orientation(a, k), orientation(b, n), m, n, k, 1, a->data, lda,
                b->data, ldb, product->accumulate, c->data, ldc);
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
  int threads = gann_threads_for(product->m * product->n / 32 * product->k);
  int64_t band = gann_round_up(gann_ceil_div(gann_max(length, 1), threads), 8);
  GANN_PARALLEL_FOR(threads, i, gann_ceil_div(length, band),
                    multiply_band(*product, i * band, band));
}
