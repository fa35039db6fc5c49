// Matrix factorisations by LAPACK, in float64 on the host.
#include <limits.h>
#include <math.h>

#include "core/memory.h"
#include "ops/kernels.h"

// Fortran's interface: column-major, everything by reference, and string lengths last.
void dgeqrf_(const int *m, const int *n, double *a, const int *lda, double *tau, double *work,
             const int *lwork, int *info);
void dorgqr_(const int *m, const int *n, const int *k, double *a, const int *lda, const double *tau,
             double *work, const int *lwork, int *info);
void dgesvd_(const char *jobu, const char *jobvt, const int *m, const int *n, double *a,
             const int *lda, double *s, double *u, const int *ldu, double *vt, const int *ldvt,
             double *work, const int *lwork, int *info, size_t jobu_length, size_t jobvt_length);
void dgesv_(const int *n, const int *nrhs, double *a, const int *lda, int *pivots, double *b,
            const int *ldb, int *info);

// LAPACK's blocked routines want this much workspace for each row and column.
enum { BLOCK = 64, MAX_SIDE = INT_MAX / (4 * BLOCK) };

static gann_status new_matrix(gann_tensor *out, int rows, int columns) {
  GANN_AUTO gann_tensor transposed = {0};
  GANN_TRY(gann_full(&transposed, GANN_SHAPE(columns, rows), 0, GANN_FLOAT64, GANN_CPU));
  return gann_transpose(out, &transposed, 0, 1);
}

// A column-major copy of x for LAPACK to overwrite.
static gann_status working_copy(gann_tensor *out, const char *op, const gann_tensor *x) {
  GANN_TRY(gann_check_floating(op, x));
  GANN_CHECK(x->device == GANN_CPU, "%s: runs on the CPU; move the matrix with :cpu()", op);
  GANN_CHECK(x->shape.ndim == 2 && gann_numel(x) > 0 &&
                 gann_max(x->shape.sizes[0], x->shape.sizes[1]) <= MAX_SIDE,
             "%s: needs a matrix with sides from 1 to %d, not %s", op, MAX_SIDE, GANN_SIZES(x));
  GANN_TRY(new_matrix(out, (int)x->shape.sizes[0], (int)x->shape.sizes[1]));
  gann_tensor view = gann_borrow(x);
  GANN_TRY(gann_copy(out, &view));
  const double *values = gann_data(out);
  for (int64_t i = 0, count = gann_numel(x); i < count; i++)
    GANN_CHECK(isfinite(values[i]), "%s: the matrix holds %g", op, values[i]);
  return GANN_OK;
}

gann_status gann_qr(gann_tensor *q, gann_tensor *r, const gann_tensor *a) {
  GANN_AUTO gann_tensor packed = {0}, triangle = {0};
  GANN_TRY(working_copy(&packed, "qr", a));
  int m = (int)a->shape.sizes[0], n = (int)a->shape.sizes[1], k = m < n ? m : n;
  int work_size = BLOCK * n, info = 0;
  GANN_AUTO_FREE double *tau = NULL;
  GANN_ALLOC(tau, k + work_size);
  GANN_TRY(new_matrix(&triangle, k, n));
  double *values = gann_data(&packed), *upper = gann_data(&triangle), *work = tau + k;
  dgeqrf_(&m, &n, values, &m, tau, work, &work_size, &info);
  for (int64_t j = 0; j < n; j++)
    for (int64_t i = 0; i <= j && i < k; i++) upper[i + j * k] = values[i + j * m];
  dorgqr_(&m, &k, &k, values, &m, tau, work, &work_size, &info);
  gann_tensor basis = gann_borrow_narrowed(&packed, 1, 0, k);
  GANN_TRY(gann_convert(q, &basis, a->dtype, GANN_CPU));
  return gann_convert(r, &triangle, a->dtype, GANN_CPU);
}

gann_status gann_svd(gann_tensor *u, gann_tensor *s, gann_tensor *v, const gann_tensor *a) {
  GANN_AUTO gann_tensor packed = {0}, left = {0}, values = {0}, right_t = {0}, right = {0};
  GANN_TRY(working_copy(&packed, "svd", a));
  int m = (int)a->shape.sizes[0], n = (int)a->shape.sizes[1], k = m < n ? m : n;
  int work_size = BLOCK * (m + n), info = 0;
  GANN_AUTO_FREE double *work = NULL;
  GANN_ALLOC(work, work_size);
  GANN_TRY(new_matrix(&left, m, k));
  GANN_TRY(new_matrix(&right_t, k, n));
  GANN_TRY(gann_new(&values, &packed, GANN_SHAPE(k)));
  dgesvd_("S", "S", &m, &n, gann_data(&packed), &m, gann_data(&values), gann_data(&left), &m,
          gann_data(&right_t), &k, work, &work_size, &info, 1, 1);
  GANN_CHECK(info == 0, "svd: the iteration did not converge");
  GANN_TRY(gann_transpose(&right, &right_t, 0, 1));
  GANN_TRY(gann_convert(u, &left, a->dtype, GANN_CPU));
  GANN_TRY(gann_convert(s, &values, a->dtype, GANN_CPU));
  return gann_convert(v, &right, a->dtype, GANN_CPU);
}

gann_status gann_solve(gann_tensor *x, const gann_tensor *a, const gann_tensor *b) {
  GANN_AUTO gann_tensor packed = {0}, solution = {0};
  GANN_TRY(gann_check_alike("solve", a, b));
  GANN_TRY(working_copy(&packed, "solve", a));
  GANN_TRY(working_copy(&solution, "solve", b));
  int n = (int)b->shape.sizes[0], columns = (int)b->shape.sizes[1], info = 0;
  GANN_TRY(gann_check_shape("solve", "the matrix", a, GANN_SHAPE(n, n)));
  GANN_AUTO_FREE int *pivots = NULL;
  GANN_ALLOC(pivots, n);
  dgesv_(&n, &columns, gann_data(&packed), &n, pivots, gann_data(&solution), &n, &info);
  GANN_CHECK(info == 0, "solve: the matrix is singular");
  return gann_convert(x, &solution, a->dtype, GANN_CPU);
}
