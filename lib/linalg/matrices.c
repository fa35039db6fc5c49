#include "linalg/matrices.h"

#include <stdio.h>

// LAPACK counts its workspace, a few times a matrix's cells, in an int.
enum { MAX_CELLS = 1 << 28 };

gann_status gann_check_matrices(const char *op, const gann_tensor *a, bool square) {
  GANN_TRY(gann_check_floating(op, a));
  GANN_CHECK(a->shape.ndim >= 2 && (!square || gann_rows(a) == gann_columns(a)),
             "%s: needs a %smatrix or a batch of them, not a tensor of size %s", op,
             square ? "square " : "", GANN_SIZES(a));
  GANN_CHECK((double)gann_rows(a) * (double)gann_columns(a) <= MAX_CELLS,
             "%s: a matrix has at most %d cells, not %s", op, MAX_CELLS, GANN_SIZES(a));
  return GANN_OK;
}

gann_status gann_lay_out_batch(gann_tensor *out, const gann_tensor *a, const gann_shape *own,
                               bool by_columns) {
  gann_shape shape = a->shape;
  shape.ndim -= 2;
  for (int i = 0; i < own->ndim; i++) shape.sizes[shape.ndim++] = own->sizes[i];
  GANN_TRY(gann_lay_out(out, a, &shape));
  if (by_columns) {
    out->strides[shape.ndim - 2] = 1;
    out->strides[shape.ndim - 1] = gann_rows(out);
  }
  return GANN_OK;
}

gann_status gann_run_routine(gann_routine routine, bool transposed, const gann_tensor *first,
                             const gann_tensor *second, const gann_tensor *third) {
  if (gann_numel(first) == 0) return GANN_OK;
  const int64_t rows = gann_rows(first), columns = gann_columns(first);
  gann_routine_batch batch = {.routine = routine,
                              .dtype = first->dtype,
                              .count = gann_numel(first) / (rows * columns),
                              .n = routine == GANN_SUBSTITUTE ? rows : columns,
                              .m = routine == GANN_SUBSTITUTE ? columns : rows,
                              .transposed = transposed};
  const gann_tensor *arrays[] = {first, second, third};
  for (int i = 0; i < GANN_ROUTINE_ARRAYS && arrays[i]; i++) {
    batch.arrays[i] = gann_data(arrays[i]);
    batch.sizes[i] = gann_numel(arrays[i]) / batch.count;
  }
  return GANN_RUN(first->device, gann_routine_kernel, &batch);
}

gann_tensor gann_borrow_diagonals(const gann_tensor *a) {
  gann_tensor view = gann_borrow(a);
  view.shape.ndim--;
  view.strides[view.shape.ndim - 1] += view.strides[view.shape.ndim];
  return view;
}

static gann_status require(const gann_tensor *x, int axes, bool nonzero, const char *op,
                           const char *fault) {
  if (gann_numel(x) == 0) return GANN_OK;
  gann_tensor view = gann_borrow(x);
  const int last = x->shape.ndim - 1;
  if (axes == 2 && gann_rows(x) > 1 && x->strides[last - 1] == 1) { // by columns: spare a copy
    view.shape.sizes[last - 1] = gann_columns(x), view.shape.sizes[last] = gann_rows(x);
    view.strides[last - 1] = x->strides[last], view.strides[last] = 1;
  }
  GANN_AUTO gann_tensor rows = {0};
  int64_t width = gann_columns(x) * (axes == 2 ? gann_rows(x) : 1);
  GANN_TRY(gann_reshape(&rows, &view, GANN_SHAPE(-1, width)));
  char message[160];
  snprintf(message, sizeof message, "%s: %s", op, fault);
  return GANN_RUN(x->device, gann_require_kernel, &rows, nonzero, message);
}

gann_status gann_require_finite(const gann_tensor *x, int axes, const char *op, const char *fault) {
  return require(x, axes, false, op, fault);
}

gann_status gann_require_nonzero(const gann_tensor *x, int axes, const char *op,
                                 const char *fault) {
  return require(x, axes, true, op, fault);
}

// Row i is the window from cell n - i of: n times `below`, then `on`, then n times `above`.
static gann_status triangles(gann_tensor *out, const gann_tensor *like, double below, double on,
                             double above) {
  const int64_t n = gann_columns(like);
  GANN_AUTO gann_tensor line = {0};
  GANN_TRY(gann_full(&line, GANN_SHAPE(2 * n + 1), above, like->dtype, like->device));
  gann_tensor start = gann_borrow_narrowed(&line, 0, 0, n);
  gann_tensor middle = gann_borrow_narrowed(&line, 0, n, 1);
  GANN_TRY(gann_fill(&start, below));
  GANN_TRY(gann_fill(&middle, on));
  gann_tensor windows = gann_borrow_expanded(&middle, GANN_SHAPE(n, n));
  windows.strides[0] = -1, windows.strides[1] = 1;
  GANN_TRY(gann_new(out, like, GANN_SHAPE(n, n)));
  return gann_copy(out, &windows);
}

gann_term ex_triangles(gann_expression *e, gann_term like, double below, double on, double above) {
  return EX(e, triangles, like, below, on, above);
}
