// The routines on LAPACK. It reads an array by columns, and so sees the transpose of one by rows.
#include <cblas.h>
#include <lapacke.h>
#include <math.h>
#include <string.h>

#include "core/memory.h"
#include "cpu/blas.h"
#include "cpu/linalg/paths.h"

#define LAPACK(dtype, name, ...)                                                                   \
  GANN_FOR_REAL(dtype, LAPACKE_s##name(LAPACK_COL_MAJOR, __VA_ARGS__),                             \
                LAPACKE_d##name(LAPACK_COL_MAJOR, __VA_ARGS__))
#define BLAS(dtype, name, ...)                                                                     \
  GANN_FOR_REAL(dtype, cblas_s##name(__VA_ARGS__), cblas_d##name(__VA_ARGS__))

// One matrix of a batch. Each function below returns LAPACK's `info`, where that is a failure.
typedef struct problem {
  gann_dtype dtype;
  int n, m;
  void *arrays[GANN_ROUTINE_ARRAYS];
  int threads;   // for this matrix alone
  void *scratch; // n (PANEL + 1) elements, or n m for the SVD
} problem;

static void *at(const problem *p, void *array, int64_t index) {
  return (char *)array + index * (int64_t)gann_dtype_size(p->dtype);
}

static void clear_above_diagonal(const problem *p, void *square) {
  for (int64_t i = 0; i < p->n; i++)
    memset(at(p, square, i * p->n + i + 1), 0, (p->n - i - 1) * gann_dtype_size(p->dtype));
}

// OpenBLAS runs on one thread, so one large matrix is factorised in panels of columns: each is
// factorised once all those before it have updated it, and the updates run side by side.
enum { SHORTEST_THREADED = 256, PANEL = 64 };

typedef struct panel_steps {
  void (*factorise)(const problem *p, int first, int width);
  void (*update)(const problem *p, int first, int width, int done); // by the panel at `done`
} panel_steps;

static void run_panels(const problem *p, panel_steps steps) {
  if (p->threads == 1) {
    steps.factorise(p, 0, p->n);
    return;
  }
  steps.factorise(p, 0, PANEL);
#pragma omp parallel num_threads(p->threads)
  for (int done = 0; done + PANEL < p->n; done += PANEL) {
#pragma omp for schedule(dynamic)
    for (int first = done + PANEL; first < p->n; first += PANEL) {
      const int width = (int)gann_min(PANEL, p->n - first);
      steps.update(p, first, width, done);
      if (first == done + PANEL) steps.factorise(p, first, width);
    }
  }
}

// The cell of the first array, as LAPACK sees it.
static void *cell(const problem *p, int row, int column) {
  return at(p, p->arrays[0], (int64_t)column * p->n + row);
}

static void factorise_lu(const problem *p, int first, int width) {
  int *rows = (int *)p->scratch + first;
  GANN_BLAS_SCOPE;
  LAPACK(p->dtype, getrf_work, p->n - first, width, cell(p, first, first), p->n, rows);
  for (int j = 0; j < width; j++) rows[j] += first;
}

static void update_lu(const problem *p, int first, int width, int done) {
  const int n = p->n, below = done + PANEL;
  GANN_BLAS_SCOPE;
  LAPACK(p->dtype, laswp_work, width, cell(p, 0, first), n, done + 1, below, p->scratch, 1);
  BLAS(p->dtype, trsm, CblasColMajor, CblasLeft, CblasLower, CblasNoTrans, CblasUnit, PANEL, width,
       1, cell(p, done, done), n, cell(p, done, first), n);
  BLAS(p->dtype, gemm, CblasColMajor, CblasNoTrans, CblasNoTrans, n - below, width, PANEL, -1,
       cell(p, below, done), n, cell(p, done, first), n, 1, cell(p, below, first), n);
}

// Gives a panel the exchanges of rows that later ones made.
static void finish_lu(const problem *p, int first) {
  GANN_BLAS_SCOPE;
  LAPACK(p->dtype, laswp_work, PANEL, cell(p, 0, first), p->n, first + PANEL + 1, p->n, p->scratch,
         1);
}

static int lu(const problem *p) {
  const int *rows = p->scratch;
  run_panels(p, (panel_steps){factorise_lu, update_lu});
  if (p->threads > 1)
    GANN_PARALLEL_FOR(p->threads, i, (p->n - 1) / PANEL, finish_lu(p, (int)i * PANEL));
  for (int j = 0; j < p->n; j++) gann_store(p->arrays[1], p->dtype, j, rows[j] - 1 - j);
  return 0;
}

static void exchange_rows(const problem *p, void *b, int columns, int64_t j) {
  int64_t other = j + (int64_t)gann_load(p->arrays[2], p->dtype, j);
  if (other != j && other < p->n)
    BLAS(p->dtype, swap, columns, at(p, b, j * p->m), 1, at(p, b, other * p->m), 1);
}

static void solve_triangle(const problem *p, void *b, int columns, bool lower, bool transposed) {
  enum CBLAS_UPLO half = lower ? CblasLower : CblasUpper;
  enum CBLAS_TRANSPOSE way = transposed ? CblasTrans : CblasNoTrans;
  enum CBLAS_DIAG diagonal = lower ? CblasNonUnit : CblasUnit;
  if (columns == 1)
    BLAS(p->dtype, trsv, CblasRowMajor, half, way, diagonal, p->n, p->arrays[1], p->n, b, p->m);
  else
    BLAS(p->dtype, trsm, CblasRowMajor, CblasLeft, half, way, diagonal, p->n, columns, 1,
         p->arrays[1], p->n, b, p->m);
}

// Threads may each take one of `bands` of b's columns.
static int substitute(const problem *p, bool transposed, int64_t band, int64_t bands) {
  const int64_t first = p->m * band / bands;
  const int columns = (int)(p->m * (band + 1) / bands - first);
  void *b = at(p, p->arrays[0], first);
  GANN_BLAS_SCOPE;
  if (p->arrays[2] && transposed) {
    for (int j = 0; j < p->n; j++) exchange_rows(p, b, columns, j);
    solve_triangle(p, b, columns, false, true);
  }
  solve_triangle(p, b, columns, true, transposed);
  if (p->arrays[2] && !transposed) {
    solve_triangle(p, b, columns, false, false);
    for (int j = p->n - 1; j >= 0; j--) exchange_rows(p, b, columns, j);
  }
  return 0;
}

// The factor is LAPACK's upper one, so its panels are rows.
static void factorise_cholesky(const problem *p, int first, int width) {
  const int n = p->n, next = first + width;
  void *corner = cell(p, first, first);
  GANN_BLAS_SCOPE;
  if (LAPACK(p->dtype, potrf_work, 'U', width, corner, n) != 0)
    gann_store(corner, p->dtype, 0, NAN);
  if (next < n)
    BLAS(p->dtype, trsm, CblasColMajor, CblasLeft, CblasUpper, CblasTrans, CblasNonUnit, width,
         n - next, 1, corner, n, cell(p, first, next), n);
}

static void update_cholesky(const problem *p, int first, int width, int done) {
  const void *above = cell(p, done, first);
  GANN_BLAS_SCOPE;
  BLAS(p->dtype, gemm, CblasColMajor, CblasTrans, CblasNoTrans, width, p->n - first, PANEL, -1,
       above, p->n, above, p->n, 1, cell(p, first, first), p->n);
}

static int cholesky(const problem *p) {
  run_panels(p, (panel_steps){factorise_cholesky, update_cholesky});
  clear_above_diagonal(p, p->arrays[0]);
  return 0;
}

// The calls without _work would first scan for NaN, which the input is known to lack.
static int qr(const problem *p) {
  GANN_BLAS_SCOPE;
  void *a = p->arrays[0], *r = p->arrays[1], *work = at(p, p->scratch, p->n);
  const int size = p->n * PANEL;
  int info = LAPACK(p->dtype, geqrf_work, p->m, p->n, a, p->m, p->scratch, work, size);
  LAPACK(p->dtype, lacpy_work, 'U', p->n, p->n, a, p->m, r, p->n);
  clear_above_diagonal(p, r);
  return info ? info
              : LAPACK(p->dtype, orgqr_work, p->m, p->n, p->n, a, p->m, p->scratch, work, size);
}

static int eigh(const problem *p) {
  GANN_BLAS_SCOPE;
  return LAPACK(p->dtype, syevd, 'V', 'L', p->n, p->arrays[0], p->n, p->arrays[1]);
}

static int svd(const problem *p) {
  GANN_BLAS_SCOPE;
  void *v = p->arrays[2];
  memcpy(p->scratch, p->arrays[0], (size_t)p->m * p->n * gann_dtype_size(p->dtype));
  int info = LAPACK(p->dtype, gesdd, 'S', p->m, p->n, p->scratch, p->m, p->arrays[1], p->arrays[0],
                    p->m, v, p->n);
  for (int64_t i = 1; i < p->n; i++) // LAPACK gives V^T
    BLAS(p->dtype, swap, (int)i, at(p, v, i * p->n), 1, at(p, v, i), p->n);
  return info;
}

static int run_one(const gann_routine_batch *batch, int64_t task, int64_t bands, void *scratch) {
  problem p = {batch->dtype, (int)batch->n, (int)batch->m, {0}, 1, scratch};
  if (batch->count == 1 && batch->n >= SHORTEST_THREADED)
    p.threads = gann_team(gann_thread_count());
  for (int i = 0; i < GANN_ROUTINE_ARRAYS; i++) {
    const int64_t offset = task / bands * batch->sizes[i]; // 0 for an absent array
    p.arrays[i] = offset ? at(&p, batch->arrays[i], offset) : batch->arrays[i];
  }
  switch (batch->routine) {
  case GANN_LU: return lu(&p);
  case GANN_SUBSTITUTE: return substitute(&p, batch->transposed, task % bands, bands);
  case GANN_CHOLESKY: return cholesky(&p);
  case GANN_QR: return qr(&p);
  case GANN_EIGH: return eigh(&p);
  case GANN_SVD: return svd(&p);
  }
  return 0;
}

static int run_share(const gann_routine_batch *batch, int64_t bands, int64_t share, int64_t shares,
                     void *scratch) {
  int64_t tasks = batch->count * bands;
  int info = 0;
  for (int64_t task = tasks * share / shares; !info && task < tasks * (share + 1) / shares; task++)
    info = run_one(batch, task, bands, scratch);
  return info;
}

gann_status gann_lapack_routine(const gann_routine_batch *batch) {
  const int64_t passes = batch->routine >= GANN_QR ? 16 : 1;
  int threads = gann_threads_for(batch->count * batch->sizes[0] * passes * (batch->n + 32) / 16);
  const bool splits = batch->routine == GANN_SUBSTITUTE && batch->count < threads;
  const int64_t bands = splits ? gann_min(threads, gann_ceil_div(batch->m, 16)) : 1;
  threads = (int)gann_min(threads, batch->count * bands);

  const int64_t scratch_size =
      batch->routine == GANN_SVD ? batch->sizes[0] : batch->n * (PANEL + 1);
  GANN_AUTO_FREE double *scratch = NULL;
  GANN_AUTO_FREE int *infos = NULL;
  GANN_ALLOC(scratch, threads * scratch_size);
  GANN_ALLOC(infos, threads);
  GANN_PARALLEL_FOR(threads, i, threads,
                    infos[i] = run_share(batch, bands, i, threads, scratch + i * scratch_size));
  for (int i = 0; i < threads; i++) {
    if (infos[i] == LAPACK_WORK_MEMORY_ERROR)
      return GANN_FAIL(GANN_NO_MEMORY, "out of memory for LAPACK's workspace");
    GANN_CHECK(infos[i] == 0, "LAPACK could not factorise the matrix (info %d)", infos[i]);
  }
  return GANN_OK;
}
