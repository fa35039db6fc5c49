// Linear systems and determinants. Each takes the LU factors as constants beside the matrix, so one
// factorisation serves the derivatives of every order.
#include <float.h>

#include "linalg/matrices.h"

static gann_status infer_lu(const gann_call *call) {
  const gann_tensor *a = call->inputs[0];
  GANN_TRY(gann_lay_out(call->outputs[0], a, &a->shape));
  return gann_lay_out_batch(call->outputs[1], a, GANN_SHAPE(gann_rows(a)), false);
}

static gann_status forward_lu(const gann_call *call) {
  GANN_TRY(gann_copy(call->outputs[0], call->inputs[0]));
  return gann_run_routine(GANN_LU, false, call->outputs[0], call->outputs[1], NULL);
}

GANN_OP(LU) = {.name = "lu", .infer = infer_lu, .forward = forward_lu};

static gann_status factorise(gann_tensor *factors, gann_tensor *pivots, const char *op,
                             const gann_tensor *a) {
  GANN_TRY(gann_check_matrices(op, a, true));
  return gann_apply(&(gann_call){.op = &LU, GANN_INPUTS(a), GANN_OUTPUTS(factors, pivots)});
}

static gann_status require_regular(const char *op, const gann_tensor *factors) {
  gann_tensor diagonals = gann_borrow_diagonals(factors);
  return gann_require_nonzero(&diagonals, 1, op, "the matrix is singular, or holds nan or inf");
}

// The inputs of the operations below. Only `solve` has a right side, which has the whole batch.
enum { MATRIX, FACTORS, PIVOTS, RIGHT_SIDE };

typedef struct linear_system {
  bool transposed;
} linear_system;

static gann_status solve_factored(gann_tensor *x, const gann_tensor *a, const gann_tensor *factors,
                                  const gann_tensor *pivots, const gann_tensor *b, bool transposed);

static gann_status infer_solve(const gann_call *call) {
  const gann_tensor *b = call->inputs[RIGHT_SIDE];
  return gann_lay_out(call->outputs[0], b, &b->shape);
}

// x's last `axes` axes, for each matrix of `like`, and contiguous.
static gann_status for_each_matrix(gann_tensor *out, const gann_tensor *x, int axes,
                                   const gann_tensor *like) {
  if (!x) return GANN_OK;
  gann_shape shape = like->shape;
  shape.ndim += axes - 2;
  shape.sizes[shape.ndim - 1] = gann_rows(like);
  gann_tensor stretched = gann_borrow_expanded(x, &shape);
  return gann_packed(out, &stretched);
}

static gann_status forward_solve(const gann_call *call) {
  const linear_system *system = call->attributes;
  gann_tensor *x = call->outputs[0];
  for (int i = MATRIX; i <= PIVOTS; i++) gann_save_input(call, i);
  if (gann_needs_grad(call, MATRIX)) gann_save_output(call, 0);
  GANN_AUTO gann_tensor factors = {0}, pivots = {0};
  GANN_TRY(for_each_matrix(&factors, call->inputs[FACTORS], 2, x));
  GANN_TRY(for_each_matrix(&pivots, call->inputs[PIVOTS], 1, x));
  GANN_TRY(gann_copy(x, call->inputs[RIGHT_SIDE]));
  return gann_run_routine(GANN_SUBSTITUTE, system->transposed, x, &factors, gann_or_null(&pivots));
}

// For x = a^-1 b, b's gradient is g = a^-T grad, and a's is -g x^T.
static gann_status backward_solve(const gann_backward_call *call) {
  const linear_system *system = call->attributes;
  const gann_tensor *in = call->inputs, *x = call->outputs;
  GANN_EXPRESSION(e);
  gann_term g = EX(e, solve_factored, &in[MATRIX], &in[FACTORS], gann_or_null(&in[PIVOTS]),
                   call->grad, !system->transposed);
  GANN_TRY(e->status);
  if (call->grads[RIGHT_SIDE]) gann_alias(call->grads[RIGHT_SIDE], g);
  if (!call->grads[MATRIX]) return GANN_OK;
  gann_term minus = ex_unary(e, GANN_NEG, g);
  return ex_result(call->grads[MATRIX], e,
                   system->transposed ? ex_matmul(e, x, ex_transpose(e, minus))
                                      : ex_matmul(e, minus, ex_transpose(e, x)));
}

GANN_OP(SOLVE) = {.name = "solve",
                  .attributes = GANN_ATTRIBUTES(linear_system, transposed),
                  .infer = infer_solve,
                  .forward = forward_solve,
                  .backward = backward_solve,
                  .records_backward = true};

static gann_status solve_factored(gann_tensor *x, const gann_tensor *a, const gann_tensor *factors,
                                  const gann_tensor *pivots, const gann_tensor *b,
                                  bool transposed) {
  linear_system system = {transposed};
  return GANN_APPLY(x, &SOLVE, &system, a, factors, pivots, b);
}

gann_term ex_solve_lower(gann_expression *e, gann_term l, gann_term b, bool transposed) {
  return EX(e, solve_factored, l, l, NULL, b, transposed);
}

// b is (..., n, m), with the whole batch.
static gann_status solve_matrices(gann_tensor *x, const gann_tensor *a, const gann_tensor *b) {
  GANN_AUTO gann_tensor factors = {0}, pivots = {0};
  GANN_TRY(factorise(&factors, &pivots, "solve", a));
  GANN_TRY(require_regular("solve", &factors));
  return solve_factored(x, a, &factors, &pivots, b, false);
}

// With one matrix for the whole batch, all the columns of b make a single system.
static gann_status solve_shared(gann_tensor *x, const gann_tensor *a, const gann_tensor *b) {
  const int64_t n = gann_rows(a);
  GANN_EXPRESSION(e);
  gann_term matrix = ex_reshape(e, a, GANN_SHAPE(n, n)), lines = ex_transpose(e, b);
  gann_term columns = ex_transpose(e, ex_reshape(e, lines, GANN_SHAPE(-1, n)));
  gann_term solved = EX(e, solve_matrices, matrix, columns);
  GANN_TRY(e->status);
  return ex_result(x, e, ex_transpose(e, ex_reshape(e, ex_transpose(e, solved), &lines->shape)));
}

static gann_shape without_last(gann_shape shape, int axes) {
  shape.ndim -= axes;
  return shape;
}

gann_status gann_solve(gann_tensor *x, const gann_tensor *a, const gann_tensor *b) {
  GANN_TRY(gann_check_matrices("solve", a, true));
  GANN_TRY(gann_check_alike("solve", a, b));
  gann_shape vectors = without_last(a->shape, 1);
  const bool has_vectors = b->shape.ndim == 1 || gann_same_shape(&b->shape, &vectors);
  GANN_CHECK(b->shape.ndim > 0 && (has_vectors ? gann_columns(b) : gann_rows(b)) == gann_rows(a),
             "solve: a matrix of size %s does not fit a right side of size %s", GANN_SIZES(a),
             GANN_SIZES(b));
  GANN_EXPRESSION(e);
  gann_term side = has_vectors ? EX(e, gann_unsqueeze, b, b->shape.ndim) : b;
  if (!side) return e->status;
  GANN_TRY(gann_check_matrices("solve", side, false));

  gann_shape of_a = without_last(a->shape, 2), of_b = without_last(side->shape, 2), shape;
  GANN_TRY(gann_broadcast_shapes(&shape, "solve", &of_a, &of_b));
  const bool shares = shape.ndim > 0 && gann_numel(a) == gann_rows(a) * gann_rows(a) &&
                      gann_numel(side) > 0 && gann_numel(side) <= INT32_MAX;
  shape.sizes[shape.ndim++] = gann_rows(side);
  shape.sizes[shape.ndim++] = gann_columns(side);
  if (!gann_same_shape(&shape, &side->shape)) side = EX(e, gann_expand, side, &shape);
  gann_term solved = shares ? EX(e, solve_shared, a, side) : EX(e, solve_matrices, a, side);
  shape.ndim--;
  return ex_result(x, e, has_vectors ? ex_reshape(e, solved, &shape) : solved);
}

// The inverse of each matrix, or of its transpose.
static gann_term ex_invert(gann_expression *e, gann_term a, gann_term factors, gann_term pivots,
                           bool transposed) {
  gann_term identity = ex_triangles(e, a, 0, 1, 0);
  gann_term identities = EX(e, gann_expand, identity, &a->shape);
  return EX(e, solve_factored, a, factors, pivots, identities, transposed);
}

static gann_status infer_inverse(const gann_call *call) {
  return gann_lay_out(call->outputs[0], call->inputs[MATRIX], &call->inputs[MATRIX]->shape);
}

static gann_status forward_inverse(const gann_call *call) {
  gann_tensor *x = call->outputs[0], diagonals = gann_borrow_diagonals(x);
  gann_save_output(call, 0);
  GANN_TRY(gann_fill(x, 0));
  GANN_TRY(gann_fill(&diagonals, 1));
  return gann_run_routine(GANN_SUBSTITUTE, false, x, call->inputs[FACTORS], call->inputs[PIVOTS]);
}

// -x^T grad x^T, where x is the inverse.
static gann_status backward_inverse(const gann_backward_call *call) {
  GANN_EXPRESSION(e);
  gann_term x_t = ex_transpose(e, call->outputs), minus = ex_unary(e, GANN_NEG, call->grad);
  return ex_result(call->grads[MATRIX], e, ex_matmul(e, ex_matmul(e, x_t, minus), x_t));
}

GANN_OP(INVERSE) = {.name = "inverse",
                    .infer = infer_inverse,
                    .forward = forward_inverse,
                    .backward = backward_inverse,
                    .records_backward = true};

gann_status gann_inverse(gann_tensor *out, const gann_tensor *a) {
  GANN_AUTO gann_tensor factors = {0}, pivots = {0};
  GANN_TRY(factorise(&factors, &pivots, "inverse", a));
  GANN_TRY(require_regular("inverse", &factors));
  return GANN_APPLY(out, &INVERSE, NULL, a, &factors, &pivots);
}

// The terms whose product is the determinant: L's diagonal, negated where columns were exchanged.
static gann_term ex_determinant_terms(gann_expression *e, gann_term factors, gann_term pivots) {
  gann_tensor diagonals = gann_borrow_diagonals(factors), offsets = gann_borrow(pivots);
  gann_term signs = ex_shift(e, ex_scale(e, ex_unary(e, GANN_SIGN, &offsets), -2), 1);
  return ex_mul(e, &diagonals, signs);
}

// Reduces the last axis of `terms` into an output that lacks it.
static gann_status reduce_into(gann_tensor *out, gann_expression *e, gann_term terms,
                               __typeof__(gann_sum) *reduce) {
  gann_term total = ex_reshape(e, EX(e, reduce, terms, out->shape.ndim), &out->shape);
  GANN_TRY(e->status);
  return gann_copy(out, total);
}

static gann_status infer_determinant(const gann_call *call) {
  for (int i = 0; i < call->output_count; i++)
    GANN_TRY(gann_lay_out_batch(call->outputs[i], call->inputs[MATRIX], &(gann_shape){0}, false));
  return GANN_OK;
}

static gann_status forward_det(const gann_call *call) {
  for (int i = MATRIX; i <= PIVOTS; i++) gann_save_input(call, i);
  if (gann_needs_grad(call, MATRIX)) gann_save_output(call, 0);
  GANN_EXPRESSION(e);
  gann_term terms = ex_determinant_terms(e, call->inputs[FACTORS], call->inputs[PIVOTS]);
  return reduce_into(call->outputs[0], e, terms, gann_prod);
}

// a^-T, times a number for each matrix.
static gann_status scale_inverses(gann_tensor *out, gann_expression *e, const gann_tensor *inputs,
                                  gann_term factors, gann_term scales) {
  gann_shape shape = inputs[MATRIX].shape;
  shape.sizes[shape.ndim - 1] = shape.sizes[shape.ndim - 2] = 1;
  gann_term inverses = ex_invert(e, &inputs[MATRIX], factors, &inputs[PIVOTS], true);
  return ex_result(out, e, ex_mul(e, inverses, ex_reshape(e, scales, &shape)));
}

// The factors of a regular matrix within rounding error of the given one: a zero on the diagonal
// becomes epsilon times the diagonal's size.
static gann_status nudge_singular(gann_tensor *out, const gann_tensor *factors) {
  gann_tensor given = gann_borrow(factors);
  GANN_TRY(gann_clone(out, &given));
  gann_tensor diagonals = gann_borrow_diagonals(out);
  GANN_EXPRESSION(e);
  gann_term size = ex_sum(e, ex_unary(e, GANN_ABS, &diagonals), diagonals.shape.ndim - 1);
  gann_term nudges = ex_mul(e, ex_indicator_with(e, GANN_EQ, &diagonals, 0), ex_nonzero(e, size));
  GANN_TRY(e->status);
  return gann_binary_in_place(&diagonals, GANN_ADD, nudges,
                              GANN_FOR_REAL(out->dtype, FLT_EPSILON, DBL_EPSILON));
}

// The cofactors, det(a) a^-T. They are continuous where a is singular, so a nudge finds them there;
// but it would leave their own derivative to cancellation.
static gann_status backward_det(const gann_backward_call *call) {
  const gann_tensor *in = call->inputs;
  GANN_EXPRESSION(e);
  if (gann_is_recording()) {
    GANN_TRY(require_regular("the second derivative of det", &in[FACTORS]));
    return scale_inverses(call->grads[MATRIX], e, in, &in[FACTORS],
                          ex_mul(e, call->grad, call->outputs));
  }
  gann_term factors = EX(e, nudge_singular, &in[FACTORS]);
  GANN_TRY(e->status);
  gann_term terms = ex_determinant_terms(e, factors, &in[PIVOTS]);
  gann_term det =
      ex_reshape(e, EX(e, gann_prod, terms, call->grad->shape.ndim), &call->grad->shape);
  return scale_inverses(call->grads[MATRIX], e, in, factors, ex_mul(e, call->grad, det));
}

GANN_OP(DET) = {.name = "det",
                .infer = infer_determinant,
                .forward = forward_det,
                .backward = backward_det,
                .records_backward = true};

gann_status gann_det(gann_tensor *out, const gann_tensor *a) {
  GANN_AUTO gann_tensor factors = {0}, pivots = {0};
  GANN_TRY(factorise(&factors, &pivots, "det", a));
  return GANN_APPLY(out, &DET, NULL, a, &factors, &pivots);
}

static gann_status forward_slogdet(const gann_call *call) {
  for (int i = MATRIX; i <= PIVOTS; i++) gann_save_input(call, i);
  GANN_EXPRESSION(e);
  gann_term terms = ex_determinant_terms(e, call->inputs[FACTORS], call->inputs[PIVOTS]);
  GANN_TRY(reduce_into(call->outputs[0], e, ex_unary(e, GANN_SIGN, terms), gann_prod));
  gann_term logarithms = ex_unary(e, GANN_LOG, ex_unary(e, GANN_ABS, terms));
  return reduce_into(call->outputs[1], e, logarithms, gann_sum);
}

static gann_status backward_slogdet(const gann_backward_call *call) {
  const gann_tensor *in = call->inputs;
  if (!gann_is_live(&call->grad[1])) return GANN_OK; // the sign is piecewise constant
  GANN_TRY(require_regular("the gradient of slogdet", &in[FACTORS]));
  GANN_EXPRESSION(e);
  return scale_inverses(call->grads[MATRIX], e, in, &in[FACTORS], &call->grad[1]);
}

GANN_OP(SLOGDET) = {.name = "slogdet",
                    .infer = infer_determinant,
                    .forward = forward_slogdet,
                    .backward = backward_slogdet,
                    .records_backward = true};

gann_status gann_slogdet(gann_tensor *sign, gann_tensor *log_size, const gann_tensor *a) {
  GANN_AUTO gann_tensor factors = {0}, pivots = {0};
  GANN_TRY(factorise(&factors, &pivots, "slogdet", a));
  return gann_apply(&(gann_call){
      .op = &SLOGDET, GANN_INPUTS(a, &factors, &pivots), GANN_OUTPUTS(sign, log_size)});
}
