// Elementwise functions of two tensors that broadcast.
#include "core/autograd.h"
#include "ops/elementwise.h"
#include "ops/value.h"

const char *gann_binary_name(gann_binary_op op) {
  static const char *const names[GANN_BINARY_OP_COUNT] = {
      "add",   "cmul", "cdiv", "remainder", "cmax", "cmin", "mask", "cpow",
      "atan2", "eq",   "ne",   "lt",        "le",   "gt",   "ge"};
  return names[op];
}

gann_status gann_check_binary(gann_binary_op op, const gann_tensor *a, const gann_tensor *b,
                              double alpha) {
  GANN_CHECK(op < GANN_BINARY_OP_COUNT, "there is no binary operation %u", op);
  GANN_TRY(gann_check_alike(gann_binary_name(op), a, b));
  if (op == GANN_POW || op == GANN_ATAN2) return gann_check_floating(gann_binary_name(op), a);
  return gann_is_floating(a->dtype) ? GANN_OK : gann_check_value(GANN_INT64, alpha);
}

// Each gives the gradient of the first operand, or of the second, before any summing down.
typedef gann_status partial_gradient(gann_tensor *out, bool second, const gann_tensor *grad,
                                     const gann_tensor *a, const gann_tensor *b);

static gann_status mul_gradient(gann_tensor *out, bool second, const gann_tensor *grad,
                                const gann_tensor *a, const gann_tensor *b) {
  return gann_mul(out, grad, second ? a : b);
}

// 1 / b, and -a / b^2.
static gann_status div_gradient(gann_tensor *out, bool second, const gann_tensor *grad,
                                const gann_tensor *a, const gann_tensor *b) {
  GANN_TRY(gann_div(out, grad, b));
  if (!second) return GANN_OK;
  GANN_AUTO gann_tensor quotient = {0};
  GANN_TRY(gann_div(&quotient, a, b));
  GANN_TRY(gann_unary_in_place(&quotient, GANN_NEG, 0, 0));
  return gann_binary_in_place(out, GANN_MUL, &quotient, 1);
}

// 1, and -floor(a / b).
static gann_status mod_gradient(gann_tensor *out, bool second, const gann_tensor *grad,
                                const gann_tensor *a, const gann_tensor *b) {
  if (!second) return gann_contiguous(out, grad);
  GANN_TRY(gann_div(out, a, b));
  GANN_TRY(gann_unary_in_place(out, GANN_FLOOR, 0, 0));
  GANN_TRY(gann_unary_in_place(out, GANN_NEG, 0, 0));
  return gann_binary_in_place(out, GANN_MUL, grad, 1);
}

static gann_status gradient_where(gann_tensor *out, const gann_tensor *grad,
                                  gann_binary_op comparison, const gann_tensor *a,
                                  const gann_tensor *b) {
  GANN_AUTO gann_tensor chosen = {0};
  GANN_TRY(gann_indicator(&chosen, comparison, a, b));
  return gann_binary(out, GANN_MASK, grad, &chosen, 1);
}

// A tie goes to the first operand.
static gann_status maximum_gradient(gann_tensor *out, bool second, const gann_tensor *grad,
                                    const gann_tensor *a, const gann_tensor *b) {
  return gradient_where(out, grad, second ? GANN_LT : GANN_GE, a, b);
}

static gann_status minimum_gradient(gann_tensor *out, bool second, const gann_tensor *grad,
                                    const gann_tensor *a, const gann_tensor *b) {
  return gradient_where(out, grad, second ? GANN_GT : GANN_LE, a, b);
}

static gann_status mask_gradient(gann_tensor *out, bool second, const gann_tensor *grad,
                                 const gann_tensor *a, const gann_tensor *b) {
  (void)a;
  return second ? GANN_OK : gann_binary(out, GANN_MASK, grad, b, 1);
}

// b a^(b - 1), and a^b log a; each is 0 where its first factor is.
static gann_status pow_gradient(gann_tensor *out, bool second, const gann_tensor *grad,
                                const gann_tensor *a, const gann_tensor *b) {
  GANN_AUTO gann_tensor factor = {0}, rest = {0}, exponent = {0};
  if (second) {
    GANN_TRY(gann_binary(&factor, GANN_POW, a, b, 1));
    GANN_TRY(gann_unary(&rest, GANN_LOG, a, 0, 0));
  } else {
    gann_alias(&factor, b);
    GANN_TRY(gann_binary_with(&exponent, GANN_ADD, b, -1));
    GANN_TRY(gann_binary(&rest, GANN_POW, a, &exponent, 1));
  }
  GANN_TRY(gann_binary(out, GANN_MASK, &rest, &factor, 1));
  GANN_TRY(gann_binary_in_place(out, GANN_MUL, &factor, 1));
  return gann_binary_in_place(out, GANN_MUL, grad, 1);
}

// b / (a^2 + b^2), and -a / (a^2 + b^2).
static gann_status atan2_gradient(gann_tensor *out, bool second, const gann_tensor *grad,
                                  const gann_tensor *a, const gann_tensor *b) {
  GANN_AUTO gann_tensor a2 = {0}, b2 = {0}, radius2 = {0};
  GANN_TRY(gann_mul(&a2, a, a));
  GANN_TRY(gann_mul(&b2, b, b));
  GANN_TRY(gann_add(&radius2, &a2, &b2));
  GANN_TRY(gann_mul(out, grad, second ? a : b));
  if (second) GANN_TRY(gann_unary_in_place(out, GANN_NEG, 0, 0));
  return gann_binary_in_place(out, GANN_DIV, &radius2, 1);
}

static gann_status binary_backward(const gann_backward_call *call) {
  static partial_gradient *const gradients[GANN_EQ] = {
      [GANN_MUL] = mul_gradient,         [GANN_DIV] = div_gradient,
      [GANN_MOD] = mod_gradient,         [GANN_MAXIMUM] = maximum_gradient,
      [GANN_MINIMUM] = minimum_gradient, [GANN_MASK] = mask_gradient,
      [GANN_POW] = pow_gradient,         [GANN_ATAN2] = atan2_gradient};
  partial_gradient *gradient = gradients[*(const gann_binary_op *)call->context];
  for (int i = 0; i < 2; i++)
    if (call->grads[i])
      GANN_TRY(gradient(call->grads[i], i == 1, call->grad, &call->saved[0], &call->saved[1]));
  return GANN_OK;
}

static gann_status add_backward(const gann_backward_call *call) {
  double alpha = *(const double *)call->context;
  if (call->grads[0]) gann_alias(call->grads[0], call->grad);
  if (call->grads[1] && alpha != 1) return gann_scale(call->grads[1], call->grad, alpha);
  if (call->grads[1]) gann_alias(call->grads[1], call->grad);
  return GANN_OK;
}

static const gann_op BINARY = {.name = "an elementwise operation", .backward = binary_backward};
static const gann_op ADD = {.name = "add", .backward = add_backward};

static gann_status record_binary(gann_tensor *out, gann_binary_op op, const gann_tensor *a,
                                 const gann_tensor *b, double alpha) {
  if (op == GANN_ADD) return GANN_RECORD(out, &ADD, GANN_INPUTS(a, b), GANN_CONTEXT(alpha));
  // Saving no more than is needed leaves an operand free to change or be freed.
  bool linear_in_a = op == GANN_MUL || op == GANN_DIV || op == GANN_MASK;
  bool needs_a = !linear_in_a || GANN_WILL_RECORD(b);
  bool needs_b = op != GANN_MUL || GANN_WILL_RECORD(a);
  return GANN_RECORD(out, &BINARY, GANN_INPUTS(a, b),
                     GANN_SAVED(needs_a ? a : NULL, needs_b ? b : NULL), GANN_CONTEXT(op));
}

gann_status gann_binary(gann_tensor *out, gann_binary_op op, const gann_tensor *a,
                        const gann_tensor *b, double alpha) {
  GANN_TRY(gann_check_binary(op, a, b, alpha));
  gann_shape shape = {0};
  GANN_TRY(gann_broadcast_shapes(&shape, gann_binary_name(op), &a->shape, &b->shape));
  gann_tensor left = gann_borrow_expanded(a, &shape), right = gann_borrow_expanded(b, &shape);
  gann_tensor like = gann_numel(b) > gann_numel(a) ? right : left;
  if (op >= GANN_EQ) like.dtype = GANN_UINT8;
  GANN_TRY(gann_empty_like(out, &like));
  GANN_TRY(GANN_RUN(out->device, gann_binary_kernel, out, op, &left, &right, alpha));
  return record_binary(out, op, a, b, alpha);
}

gann_status gann_binary_with(gann_tensor *out, gann_binary_op op, const gann_tensor *a, double b) {
  GANN_AUTO gann_tensor number = {0};
  GANN_TRY(gann_full(&number, &(gann_shape){0}, b, a->dtype, a->device));
  return gann_binary(out, op, a, &number, 1);
}

gann_status gann_indicator(gann_tensor *out, gann_binary_op comparison, const gann_tensor *a,
                           const gann_tensor *b) {
  GANN_AUTO gann_tensor mask = {0};
  GANN_TRY(gann_binary(&mask, comparison, a, b, 1));
  return gann_convert(out, &mask, a->dtype, a->device);
}

gann_status gann_indicator_with(gann_tensor *out, gann_binary_op comparison, const gann_tensor *a,
                                double b) {
  GANN_AUTO gann_tensor mask = {0};
  GANN_TRY(gann_binary_with(&mask, comparison, a, b));
  return gann_convert(out, &mask, a->dtype, a->device);
}

gann_status gann_add(gann_tensor *out, const gann_tensor *a, const gann_tensor *b) {
  return gann_binary(out, GANN_ADD, a, b, 1);
}

gann_status gann_sub(gann_tensor *out, const gann_tensor *a, const gann_tensor *b) {
  return gann_binary(out, GANN_ADD, a, b, -1);
}

gann_status gann_mul(gann_tensor *out, const gann_tensor *a, const gann_tensor *b) {
  return gann_binary(out, GANN_MUL, a, b, 1);
}

gann_status gann_div(gann_tensor *out, const gann_tensor *a, const gann_tensor *b) {
  return gann_binary(out, GANN_DIV, a, b, 1);
}

gann_status gann_scale(gann_tensor *out, const gann_tensor *x, double factor) {
  return gann_binary_with(out, GANN_MUL, x, factor);
}

// x where `mask` compares with 0 as asked, and 0 elsewhere.
static gann_status keep_where(gann_tensor *out, const gann_tensor *x, const gann_tensor *mask,
                              gann_binary_op comparison) {
  GANN_AUTO gann_tensor chosen = {0}, converted = {0};
  GANN_TRY(gann_binary_with(&chosen, comparison, mask, 0));
  GANN_TRY(gann_convert(&converted, &chosen, x->dtype, mask->device));
  return gann_binary(out, GANN_MASK, x, &converted, 1);
}

gann_status gann_where(gann_tensor *out, const gann_tensor *mask, const gann_tensor *a,
                       const gann_tensor *b) {
  gann_shape shape = {0};
  GANN_TRY(gann_check_alike("where", a, b));
  GANN_TRY(gann_check_same_device("where", a, mask));
  GANN_TRY(gann_broadcast_shapes(&shape, "where", &a->shape, &b->shape));
  GANN_TRY(gann_broadcast_shapes(&shape, "where", &mask->shape, &shape));
  GANN_AUTO gann_tensor from_a = {0}, from_b = {0};
  GANN_TRY(keep_where(&from_a, a, mask, GANN_NE));
  GANN_TRY(keep_where(&from_b, b, mask, GANN_EQ));
  return gann_add(out, &from_a, &from_b);
}
