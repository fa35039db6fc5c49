// Elementwise functions of two tensors that broadcast.
#include <math.h>

#include "core/node.h"
#include "core/op.h"
#include "ops/elementwise.h"
#include "ops/expression.h"
#include "ops/reduce.h"
#include "ops/value.h"

const char *gann_binary_name(gann_binary_op op) {
  static const char *const names[GANN_BINARY_OP_COUNT] = {
      "add",   "cmul", "cdiv", "remainder", "cmax", "cmin", "mask", "cpow",
      "atan2", "leak", "eq",   "ne",        "lt",   "le",   "gt",   "ge"};
  return names[op];
}

gann_status gann_check_binary(gann_binary_op op, const gann_tensor *a, const gann_tensor *b,
                              double alpha) {
  GANN_CHECK(op < GANN_BINARY_OP_COUNT, "there is no binary operation %u", op);
  GANN_TRY(gann_check_alike(gann_binary_name(op), a, b));
  if (op >= GANN_POW && op < GANN_EQ) return gann_check_floating(gann_binary_name(op), a);
  return gann_is_floating(a->dtype) ? GANN_OK : gann_check_value(GANN_INT64, alpha);
}

typedef struct binary {
  gann_binary_op op;
  double alpha;
} binary;

// b a^(b - 1), and a^b log a; each is 0 where its first factor is.
static gann_term pow_slope(gann_expression *e, bool second, gann_term a, gann_term b) {
  gann_term at_zero = ex_indicator_with(e, GANN_EQ, a, 0);
  if (!second) {
    gann_term base = ex_add(e, a, ex_mask(e, at_zero, ex_indicator_with(e, GANN_EQ, b, 0)));
    return ex_mul(e, b, ex_binary(e, GANN_POW, base, ex_shift(e, b, -1)));
  }
  gann_term power = ex_binary(e, GANN_POW, a, b);
  gann_term base = ex_add(e, a, ex_mask(e, at_zero, ex_indicator_with(e, GANN_GE, b, 0)));
  return ex_mul(e, power, ex_mask(e, ex_unary(e, GANN_LOG, base), power));
}

// b / (a^2 + b^2), and -a / (a^2 + b^2); 0 at the origin. Dividing both by the larger magnitude
// keeps the squares in range.
static gann_term atan2_slope(gann_expression *e, bool second, gann_term a, gann_term b) {
  gann_term larger = ex_binary(e, GANN_MAXIMUM, ex_unary(e, GANN_ABS, ex_constant(e, a)),
                               ex_unary(e, GANN_ABS, ex_constant(e, b)));
  gann_term unit = ex_nonzero(e, larger), y = ex_div(e, a, unit), x = ex_div(e, b, unit);
  gann_term squares = ex_nonzero(e, ex_add(e, ex_mul(e, x, x), ex_mul(e, y, y)));
  return ex_div(e, second ? ex_unary(e, GANN_NEG, y) : x, ex_mul(e, squares, unit));
}

// The gradient of the first operand, or of the second, before any summing down; NULL for zero.
static gann_term gradient(gann_expression *e, binary f, bool second, gann_term grad, gann_term a,
                          gann_term b) {
  switch (f.op) {
  case GANN_ADD: return second && f.alpha != 1 ? ex_scale(e, grad, f.alpha) : grad;
  case GANN_MUL: return ex_mul(e, grad, second ? a : b);
  case GANN_DIV:
    if (!second) return ex_div(e, grad, b);
    return ex_mul(e, ex_div(e, grad, b), ex_div(e, a, ex_unary(e, GANN_NEG, b)));
  case GANN_MOD:
    if (!second) return grad;
    return ex_mul(e, grad, ex_unary(e, GANN_NEG, ex_unary(e, GANN_FLOOR, ex_div(e, a, b))));
  // A tie goes to the first operand.
  case GANN_MAXIMUM: return ex_mask(e, grad, ex_indicator(e, second ? GANN_LT : GANN_GE, a, b));
  case GANN_MINIMUM: return ex_mask(e, grad, ex_indicator(e, second ? GANN_GT : GANN_LE, a, b));
  case GANN_MASK: return second ? NULL : ex_mask(e, grad, ex_constant(e, b));
  case GANN_POW: return ex_mul(e, grad, pow_slope(e, second, a, b));
  case GANN_ATAN2: return ex_mul(e, grad, atan2_slope(e, second, a, b));
  case GANN_LEAK: {
    if (second) return ex_mul(e, grad, EX(e, gann_unary, GANN_CLAMP, a, -INFINITY, 0));
    gann_term above = EX(e, gann_binary_with, GANN_GT, a, 0), leaked = ex_mul(e, grad, b);
    return EX(e, gann_where, above, grad, leaked);
  }
  default: return NULL; // the comparisons
  }
}

gann_status gann_times_slope(gann_tensor *out, gann_slope slope, const gann_tensor *grad,
                             const gann_tensor *a, const gann_tensor *b) {
  gann_shape shape = {0};
  GANN_TRY(gann_broadcast_shapes(&shape, "a gradient", &a->shape, &b->shape));
  gann_tensor left = gann_borrow_expanded(a, &shape), right = gann_borrow_expanded(b, &shape);
  gann_tensor spread = gann_borrow_expanded(grad, &shape);
  GANN_TRY(gann_empty_like(out, gann_numel(b) > gann_numel(a) ? &right : &left));
  return GANN_RUN(out->device, gann_binary_backward_kernel, out, slope, &spread, &left, &right);
}

// The sum of op(grad, operand) down to the shape of an input that was broadcast.
static gann_status sum_down(gann_tensor *out, const gann_tensor *input, gann_binary_op op,
                            const gann_tensor *grad, const gann_tensor *operand) {
  return gann_accumulate(out, &input->shape, input->dtype, GANN_COMBINE_SUM,
                         (gann_terms){grad, operand, .op = op});
}

// The same as `gradient`, but unrecorded and with no intermediate tensor. It leaves `out` empty for
// the cases in which `gradient` needs none either.
static gann_status fused_gradient(gann_tensor *out, gann_binary_op op, bool second,
                                  const gann_tensor *grad, const gann_tensor *a,
                                  const gann_tensor *b) {
  const gann_tensor *input = second ? b : a;
  bool broadcast = gann_numel(input) < gann_numel(grad);
  switch (op) {
  case GANN_MUL: return broadcast ? sum_down(out, input, op, grad, second ? a : b) : GANN_OK;
  case GANN_DIV: {
    if (!second) return broadcast ? sum_down(out, a, op, grad, b) : GANN_OK;
    if (!broadcast) return gann_times_slope(out, GANN_SLOPE_DIVISOR, grad, a, b);
    GANN_AUTO gann_tensor total = {0}, one = {0}; // -sum(grad a) / b^2
    GANN_TRY(sum_down(&total, b, GANN_MUL, grad, a));
    GANN_TRY(gann_full(&one, &(gann_shape){0}, 1, b->dtype, b->device));
    return gann_times_slope(out, GANN_SLOPE_DIVISOR, &one, &total, b);
  }
  case GANN_MOD: return second ? gann_times_slope(out, GANN_SLOPE_MODULUS, grad, a, b) : GANN_OK;
  case GANN_MAXIMUM:
    return gann_times_slope(out, second ? GANN_SLOPE_LESS : GANN_SLOPE_NOT_LESS, grad, a, b);
  case GANN_MINIMUM:
    return gann_times_slope(out, second ? GANN_SLOPE_LESS : GANN_SLOPE_NOT_LESS, grad, b, a);
  case GANN_POW:
    return gann_times_slope(out, second ? GANN_SLOPE_EXPONENT : GANN_SLOPE_BASE, grad, a, b);
  case GANN_ATAN2:
    return gann_times_slope(out, second ? GANN_SLOPE_ABSCISSA : GANN_SLOPE_ORDINATE, grad, a, b);
  case GANN_LEAK: {
    if (!second) return gann_times_slope(out, GANN_SLOPE_LEAK, grad, a, b);
    GANN_AUTO gann_tensor below = {0};
    GANN_TRY(gann_unary(&below, GANN_CLAMP, a, -INFINITY, 0));
    return sum_down(out, b, GANN_MUL, grad, &below);
  }
  default: return GANN_OK;
  }
}

// The last reader of a gradient that nothing else holds may multiply it where it lies.
static bool scales_in_place(const gann_backward_call *call, int input) {
  const gann_tensor *grad = call->grad;
  return ((const binary *)call->attributes)->op == GANN_MUL && !gann_is_recording() &&
         (input == 1 || !call->grads[1]) && gann_is_exclusive(grad) && gann_is_contiguous(grad) &&
         gann_same_shape(&grad->shape, &call->inputs[input].shape);
}

static gann_status backward(const gann_backward_call *call) {
  const binary *f = call->attributes;
  for (int i = 0; i < 2; i++) {
    if (!call->grads[i]) continue;
    if (scales_in_place(call, i)) {
      GANN_TRY(gann_own_grad(call->grads[i], call->grad));
      return gann_binary_in_place(call->grads[i], GANN_MUL, &call->inputs[1 - i], 1);
    }
    if (!gann_is_recording())
      GANN_TRY(fused_gradient(call->grads[i], f->op, i == 1, call->grad, &call->inputs[0],
                              &call->inputs[1]));
    if (gann_is_live(call->grads[i])) continue;
    GANN_EXPRESSION(e);
    gann_term grad = gradient(e, *f, i == 1, call->grad, &call->inputs[0], &call->inputs[1]);
    GANN_TRY(grad ? ex_result(call->grads[i], e, grad) : e->status);
  }
  return GANN_OK;
}

static gann_status infer(const gann_call *call) {
  const binary *f = call->attributes;
  const gann_tensor *a = call->inputs[0], *b = call->inputs[1];
  GANN_TRY(gann_check_binary(f->op, a, b, f->alpha));
  gann_shape shape = {0};
  GANN_TRY(gann_broadcast_shapes(&shape, call->op->name, &a->shape, &b->shape));
  gann_tensor like = gann_borrow_expanded(gann_numel(b) > gann_numel(a) ? b : a, &shape);
  if (f->op >= GANN_EQ) like.dtype = GANN_UINT8;
  return gann_lay_out_like(call->outputs[0], &like);
}

// Saving no more than is needed leaves an operand free to change or be freed.
static void save_operands(const gann_call *call, gann_binary_op op) {
  if (op == GANN_ADD) return;
  bool linear_in_a = op == GANN_MUL || op == GANN_DIV || op == GANN_MASK;
  if (!linear_in_a || (op != GANN_MASK && gann_needs_grad(call, 1))) gann_save_input(call, 0);
  if (op != GANN_MUL || gann_needs_grad(call, 0)) gann_save_input(call, 1);
}

static gann_status forward(const gann_call *call) {
  const binary *f = call->attributes;
  const gann_tensor *out = call->outputs[0];
  gann_tensor a = gann_borrow_expanded(call->inputs[0], &out->shape);
  gann_tensor b = gann_borrow_expanded(call->inputs[1], &out->shape);
  save_operands(call, f->op);
  return GANN_RUN(out->device, gann_binary_kernel, out, f->op, &a, &b, f->alpha);
}

// A descriptor for each function, alike but for the name.
static gann_op functions[GANN_BINARY_OP_COUNT];
static const gann_attribute_table PARAMETERS = GANN_ATTRIBUTES(binary, alpha);

__attribute__((constructor)) static void register_functions(void) {
  for (gann_binary_op op = 0; op < GANN_BINARY_OP_COUNT; op++) {
    functions[op] = (gann_op){.name = gann_binary_name(op),
                              .attributes = PARAMETERS,
                              .infer = infer,
                              .forward = forward,
                              .backward = op < GANN_EQ ? backward : NULL,
                              .records_backward = true};
    gann_register_op(&functions[op]);
  }
}

gann_status gann_binary(gann_tensor *out, gann_binary_op op, const gann_tensor *a,
                        const gann_tensor *b, double alpha) {
  GANN_CHECK(op < GANN_BINARY_OP_COUNT, "there is no binary operation %u", op);
  binary f = {op, alpha};
  return GANN_APPLY(out, &functions[op], &f, a, b);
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
