// What the operations on batches of matrices share.
#pragma once

#include "core/op.h"
#include "gann/linalg.h"
#include "linalg/kernels.h"
#include "ops/expression.h"

static inline int64_t gann_rows(const gann_tensor *a) { return a->shape.sizes[a->shape.ndim - 2]; }
static inline int64_t gann_columns(const gann_tensor *a) {
  return a->shape.sizes[a->shape.ndim - 1];
}

gann_status gann_check_matrices(const char *op, const gann_tensor *a, bool square);

// A layout with a's batch axes and then `own`. The last two are exchanged in memory if
// `by_columns`.
gann_status gann_lay_out_batch(gann_tensor *out, const gann_tensor *a, const gann_shape *own,
                               bool by_columns);

// Runs a routine on tensors that are laid out as it wants them. Absent ones are NULL.
gann_status gann_run_routine(gann_routine routine, bool transposed, const gann_tensor *first,
                             const gann_tensor *second, const gann_tensor *third);

// A borrowed view of the diagonals of square matrices.
gann_tensor gann_borrow_diagonals(const gann_tensor *a);

// These fail with the message "op: fault". The first wants finite values, and the second also no
// zeros. Each matrix of the batch has the last `axes` axes of x.
gann_status gann_require_finite(const gann_tensor *x, int axes, const char *op, const char *fault);
gann_status gann_require_nonzero(const gann_tensor *x, int axes, const char *op, const char *fault);

// A constant square with as many columns as `like`, and one value for each of its three parts.
gann_term ex_triangles(gann_expression *e, gann_term like, double below, double on, double above);
// l^-1 b, or l^-T b, for a lower triangular l with no zero on its diagonal.
gann_term ex_solve_lower(gann_expression *e, gann_term l, gann_term b, bool transposed);
