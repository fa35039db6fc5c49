// Cholesky's factor, QR, the symmetric eigenproblem and the SVD. In the formulae, gx is the
// gradient of x, and * and / are elementwise.
#include "gann/optim.h"
#include "linalg/matrices.h"

static const char NOT_FINITE[] = "the matrix holds nan or inf";

static gann_term ex_symmetric_part(gann_expression *e, gann_term a) {
  gann_term flipped = ex_transpose(e, a);
  gann_term packed = EX(e, gann_contiguous, flipped); // far quicker than adding across the strides
  return ex_scale(e, ex_add(e, a, packed), 0.5);
}

// The symmetric part of a matrix that is symmetric but for errors of rounding. Those may be large
// after cancellation, so the skew part's norm may be a tenth of that of the cells off the diagonal,
// and 1e-5 of the diagonal's.
static gann_status symmetrise(gann_tensor *out, const gann_tensor *a, const char *op) {
  GANN_TRY(gann_check_matrices(op, a, true));
  GANN_EXPRESSION(e);
  GANN_TRY(ex_result(out, e, ex_symmetric_part(e, a)));
  if (gann_numel(a) == 0) return GANN_OK;
  const int64_t cells = gann_rows(a) * gann_columns(a);
  gann_term part = ex_constant(e, out), skew = ex_sub(e, ex_constant(e, a), part);
  GANN_TRY(e->status);
  double skewness = 1; // the CPU can pass an exactly symmetric batch at once
  if (a->device == GANN_CPU) GANN_TRY(gann_sum_of_squares(&skewness, &skew, 1));
  if (skewness == 0) return GANN_OK;
  gann_term allowed = ex_mul(e, part, ex_triangles(e, a, 0.1, 1e-5, 0.1));
  gann_term excess = ex_sub(e, ex_mul(e, skew, skew), ex_mul(e, allowed, allowed));
  gann_term totals = ex_sum(e, ex_reshape(e, excess, GANN_SHAPE(-1, cells)), 1);
  gann_term passes = ex_complement(e, ex_indicator_with(e, GANN_GT, totals, 0));
  GANN_TRY(e->status);
  return gann_require_nonzero(passes, 1, op, "the matrix is not symmetric; fill in both triangles");
}

// x^T y.
static gann_term ex_inner(gann_expression *e, gann_term x, gann_term y) {
  return ex_matmul(e, ex_transpose(e, x), y);
}

// Vectors as matrices of one row.
static gann_term ex_rows(gann_expression *e, gann_term x) {
  return EX(e, gann_unsqueeze, x, x->shape.ndim - 1);
}

// Saves the outputs, and runs the routine on them, with the input copied into the first.
static gann_status factorise(const gann_call *call, gann_routine routine) {
  gann_tensor *const *out = call->outputs;
  for (int i = 0; i < call->output_count; i++) gann_save_output(call, i);
  GANN_TRY(gann_copy(out[0], call->inputs[0]));
  if (routine != GANN_CHOLESKY)
    GANN_TRY(gann_require_finite(out[0], 2, call->op->name, NOT_FINITE));
  return gann_run_routine(routine, false, out[0], call->output_count > 1 ? out[1] : NULL,
                          call->output_count > 2 ? out[2] : NULL);
}

static gann_status infer_cholesky(const gann_call *call) {
  return gann_lay_out(call->outputs[0], call->inputs[0], &call->inputs[0]->shape);
}

static gann_status forward_cholesky(const gann_call *call) {
  GANN_TRY(factorise(call, GANN_CHOLESKY));
  gann_tensor diagonals = gann_borrow_diagonals(call->outputs[0]);
  return gann_require_nonzero(&diagonals, 1, "cholesky", "the matrix is not positive definite");
}

// The symmetric part of l^-T p l^-1, where p is l^T gl's lower triangle with its diagonal halved.
static gann_status backward_cholesky(const gann_backward_call *call) {
  const gann_tensor *l = call->outputs;
  GANN_EXPRESSION(e);
  gann_term p = ex_mul(e, ex_inner(e, l, call->grad), ex_triangles(e, l, 1, 0.5, 0));
  gann_term half = ex_transpose(e, ex_solve_lower(e, l, p, true));
  return ex_result(call->grads[0], e, ex_solve_lower(e, l, half, true));
}

GANN_OP(CHOLESKY) = {.name = "cholesky",
                     .infer = infer_cholesky,
                     .forward = forward_cholesky,
                     .backward = backward_cholesky,
                     .records_backward = true};

gann_status gann_cholesky(gann_tensor *l, const gann_tensor *a) {
  GANN_AUTO gann_tensor symmetric = {0};
  GANN_TRY(symmetrise(&symmetric, a, "cholesky"));
  return GANN_APPLY(l, &CHOLESKY, NULL, &symmetric);
}

// The operations below take matrices with at least as many rows as columns.

static gann_status infer_qr(const gann_call *call) {
  const gann_tensor *a = call->inputs[0];
  const int64_t m = gann_rows(a), n = gann_columns(a);
  GANN_TRY(gann_lay_out_batch(call->outputs[0], a, GANN_SHAPE(m, n), true));
  return gann_lay_out_batch(call->outputs[1], a, GANN_SHAPE(n, n), true);
}

static gann_status forward_qr(const gann_call *call) { return factorise(call, GANN_QR); }

// x + y, where NULL is zero.
static gann_term ex_plus(gann_expression *e, gann_term x, gann_term y) {
  return x && y ? ex_add(e, x, y) : x ? x : y;
}

// (gq + q s) r^-T, where s mirrors the upper triangle of gr r^T - q^T gq.
static gann_status backward_qr(const gann_backward_call *call) {
  const gann_tensor *q = &call->outputs[0], *r = &call->outputs[1];
  const gann_tensor *gq = gann_or_null(&call->grad[0]), *gr = gann_or_null(&call->grad[1]);
  gann_tensor diagonals = gann_borrow_diagonals(r);
  GANN_TRY(gann_require_nonzero(&diagonals, 1, "the gradient of qr",
                                "the matrix's leading columns are linearly dependent"));
  GANN_EXPRESSION(e);
  gann_term r_t = ex_transpose(e, r);
  gann_term whole = ex_plus(e, gr ? ex_matmul(e, gr, r_t) : NULL,
                            gq ? ex_unary(e, GANN_NEG, ex_inner(e, q, gq)) : NULL);
  gann_term s = ex_symmetric_part(e, ex_mul(e, whole, ex_triangles(e, r, 0, 1, 2)));
  gann_term side = ex_transpose(e, ex_plus(e, ex_matmul(e, q, s), gq));
  return ex_result(call->grads[0], e, ex_transpose(e, ex_solve_lower(e, r_t, side, true)));
}

GANN_OP(QR) = {.name = "qr",
               .infer = infer_qr,
               .forward = forward_qr,
               .backward = backward_qr,
               .records_backward = true};

// A wide matrix takes q from its leading square, and then the rest of r is q^T times the rest.
gann_status gann_qr(gann_tensor *q, gann_tensor *r, const gann_tensor *a) {
  GANN_TRY(gann_check_matrices("qr", a, false));
  const int64_t m = gann_rows(a), n = gann_columns(a);
  if (m >= n) return gann_apply(&(gann_call){.op = &QR, GANN_INPUTS(a), GANN_OUTPUTS(q, r)});
  GANN_TRY(gann_require_finite(a, 2, "qr", NOT_FINITE));
  const int last = a->shape.ndim - 1;
  GANN_AUTO gann_tensor square = {0}, triangle = {0};
  GANN_TRY(gann_narrow(&square, a, last, 0, m));
  GANN_TRY(gann_qr(q, &triangle, &square));
  GANN_EXPRESSION(e);
  gann_term rest = ex_inner(e, q, EX(e, gann_narrow, a, last, m, n - m));
  GANN_TRY(e->status);
  return gann_cat(r, GANN_LIST(&triangle, rest), 2, last);
}

// A vector's sign is arbitrary. Making the largest entry of each column of v positive, and turning
// u's columns with them, gives one answer on every path and device.
static gann_status settle_signs(gann_tensor *v, gann_tensor *u_or_null) {
  if (gann_numel(v) == 0) return GANN_OK;
  const int axis = v->shape.ndim - 2;
  GANN_AUTO gann_tensor sizes = {0}, largest = {0}, rows = {0}, signs = {0};
  GANN_TRY(gann_unary(&sizes, GANN_ABS, v, 0, 0));
  GANN_TRY(gann_extreme(&largest, &rows, &sizes, axis, true));
  GANN_TRY(gann_gather(&signs, v, axis, &rows));
  GANN_TRY(gann_unary_in_place(&signs, GANN_SIGN, 0, 0));
  GANN_TRY(gann_binary_in_place(v, GANN_MUL, &signs, 1));
  return u_or_null ? gann_binary_in_place(u_or_null, GANN_MUL, &signs, 1) : GANN_OK;
}

// Rows that are 0 for each value whose gradient is zero, as are those of its vectors.
static gann_term ex_usage(gann_expression *e, const gann_backward_call *call) {
  gann_term total = NULL;
  for (int i = 0; i < call->output_count; i++) {
    if (!gann_is_live(&call->grad[i])) continue;
    gann_tensor grad = gann_borrow(&call->grad[i]);
    gann_term sizes = ex_unary(e, GANN_ABS, &grad);
    total = ex_plus(e, total, i == 1 ? ex_rows(e, sizes) : ex_sum(e, sizes, grad.shape.ndim - 2));
  }
  return total;
}

// x as a divisor. A zero becomes 1 where `usage` is 0, since the quotient is then unused; anywhere
// else it is an error.
static gann_status divisor(gann_tensor *out, gann_term x, gann_term usage, const char *op,
                           const char *fault) {
  GANN_EXPRESSION(e);
  gann_term spare = ex_mul(e, ex_indicator_with(e, GANN_EQ, ex_constant(e, x), 0),
                           ex_indicator_with(e, GANN_EQ, usage, 0));
  GANN_TRY(ex_result(out, e, ex_add(e, x, spare)));
  return gann_require_nonzero(out, 2, op, fault);
}

// Cell (i, j) is values[j] - values[i], as a divisor, with ones on the diagonal.
static gann_term ex_gaps(gann_expression *e, gann_term values, gann_term usage, const char *op) {
  gann_term gaps = ex_sub(e, values, ex_transpose(e, values));
  gaps = ex_add(e, gaps, ex_triangles(e, values, 0, 1, 0));
  gann_term pairs = ex_add(e, usage, ex_transpose(e, usage));
  return EX(e, divisor, gaps, pairs, op, "it depends on vectors whose values are repeated");
}

// x - x^T.
static gann_term ex_skew(gann_expression *e, gann_term x) {
  return ex_sub(e, x, ex_transpose(e, x));
}

// The vectors, the values, and for the SVD the right vectors.
static gann_status infer_spectrum(const gann_call *call) {
  const gann_tensor *a = call->inputs[0];
  const int64_t m = gann_rows(a), n = gann_columns(a);
  GANN_TRY(gann_lay_out_batch(call->outputs[0], a, GANN_SHAPE(m, n), true));
  GANN_TRY(gann_lay_out_batch(call->outputs[1], a, GANN_SHAPE(n), false));
  if (call->output_count == 2) return GANN_OK;
  return gann_lay_out_batch(call->outputs[2], a, GANN_SHAPE(n, n), true);
}

static gann_status forward_eigh(const gann_call *call) {
  GANN_TRY(factorise(call, GANN_EIGH));
  return settle_signs(call->outputs[0], NULL);
}

// v (diag(gw) + skew(v^T gv) / (2 gaps)) v^T.
static gann_status backward_eigh(const gann_backward_call *call) {
  const gann_tensor *v = &call->outputs[0], *w = &call->outputs[1];
  const gann_tensor *gv = gann_or_null(&call->grad[0]), *gw = gann_or_null(&call->grad[1]);
  GANN_EXPRESSION(e);
  gann_term left = gw ? ex_mul(e, v, ex_rows(e, gw)) : NULL;
  if (gv) {
    gann_term gaps = ex_gaps(e, ex_rows(e, w), ex_usage(e, call), "the gradient of eigh");
    gann_term turn = ex_div(e, ex_skew(e, ex_inner(e, v, gv)), ex_scale(e, gaps, 2));
    left = ex_plus(e, left, ex_matmul(e, v, turn));
  }
  return ex_result(call->grads[0], e, ex_matmul(e, left, ex_transpose(e, v)));
}

GANN_OP(EIGH) = {.name = "eigh",
                 .infer = infer_spectrum,
                 .forward = forward_eigh,
                 .backward = backward_eigh,
                 .records_backward = true};

gann_status gann_eigh(gann_tensor *w, gann_tensor *v, const gann_tensor *a) {
  GANN_EXPRESSION(e);
  gann_term by_columns = ex_transpose(e, EX(e, symmetrise, a, "eigh"));
  GANN_TRY(e->status);
  return gann_apply(&(gann_call){.op = &EIGH, GANN_INPUTS(by_columns), GANN_OUTPUTS(v, w)});
}

static gann_status forward_svd(const gann_call *call) {
  GANN_TRY(factorise(call, GANN_SVD));
  return settle_signs(call->outputs[2], call->outputs[0]);
}

// The vectors' share of the gradient, before its last factor v^T:
//   u (skew(u^T gu) * s[j] + s[i] * skew(v^T gv)) / (s[j]^2 - s[i]^2) + (gu - u u^T gu) / s[j]
static gann_status singular_vectors_share(gann_tensor *out, const gann_backward_call *call,
                                          gann_term s, gann_term usage) {
  static const char op[] = "the gradient of svd";
  const gann_tensor *u = &call->outputs[0], *v = &call->outputs[2];
  const gann_tensor *gu = gann_or_null(&call->grad[0]), *gv = gann_or_null(&call->grad[2]);
  GANN_EXPRESSION(e);
  gann_term s_t = ex_transpose(e, s), within = gu ? ex_inner(e, u, gu) : NULL;
  gann_term turn = ex_plus(e, gu ? ex_mul(e, ex_skew(e, within), s) : NULL,
                           gv ? ex_mul(e, ex_skew(e, ex_inner(e, v, gv)), s_t) : NULL);
  turn = ex_div(e, turn, ex_nonzero(e, ex_add(e, s, s_t)));
  gann_term share = ex_matmul(e, u, ex_div(e, turn, ex_gaps(e, s, usage, op)));
  if (!gu || gann_rows(u) == gann_columns(u)) return ex_result(out, e, share);
  gann_term lengths = EX(e, divisor, s, usage, op, "it depends on a vector whose value is zero");
  gann_term outside = ex_div(e, ex_sub(e, gu, ex_matmul(e, u, within)), lengths);
  return ex_result(out, e, ex_add(e, share, outside));
}

// (u diag(gs) + the vectors' share) v^T.
static gann_status backward_svd(const gann_backward_call *call) {
  const gann_tensor *u = &call->outputs[0], *v = &call->outputs[2];
  const gann_tensor *gs = gann_or_null(&call->grad[1]);
  GANN_EXPRESSION(e);
  gann_term left = gs ? ex_mul(e, u, ex_rows(e, gs)) : NULL;
  if (gann_is_live(&call->grad[0]) || gann_is_live(&call->grad[2])) {
    gann_term s = ex_rows(e, &call->outputs[1]), usage = ex_usage(e, call);
    left = ex_plus(e, left, EX(e, singular_vectors_share, call, s, usage));
  }
  return ex_result(call->grads[0], e, ex_matmul(e, left, ex_transpose(e, v)));
}

GANN_OP(SVD) = {.name = "svd",
                .infer = infer_spectrum,
                .forward = forward_svd,
                .backward = backward_svd,
                .records_backward = true};

gann_status gann_svd(gann_tensor *u, gann_tensor *s, gann_tensor *v, const gann_tensor *a) {
  GANN_TRY(gann_check_matrices("svd", a, false));
  if (gann_rows(a) >= gann_columns(a))
    return gann_apply(&(gann_call){.op = &SVD, GANN_INPUTS(a), GANN_OUTPUTS(u, s, v)});
  GANN_AUTO gann_tensor tall = {0};
  GANN_TRY(gann_transpose(&tall, a, a->shape.ndim - 2, a->shape.ndim - 1));
  return gann_svd(v, s, u, &tall);
}
