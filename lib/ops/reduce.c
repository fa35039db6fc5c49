// Sums, products, and the statistics made of them.
#include <math.h>

#include "core/op.h"
#include "ops/expression.h"
#include "ops/kernels.h"
#include "ops/value.h"

static gann_status reduced_shape(gann_shape *out, const char *op, const gann_tensor *x, int axis) {
  *out = (gann_shape){0};
  if (axis == GANN_ALL_AXES) return GANN_OK;
  GANN_TRY(gann_check_axis(op, x, axis));
  *out = x->shape;
  out->sizes[axis] = 1;
  return GANN_OK;
}

static double reduced_count(const gann_tensor *x, int axis) {
  return (double)(axis == GANN_ALL_AXES ? gann_numel(x) : x->shape.sizes[axis]);
}

// A reduction over the axes along which `shape` broadcasts to the input.
typedef struct summing {
  gann_shape shape;
} summing;

// A reduction over one axis, or over GANN_ALL_AXES.
typedef struct reducing {
  int axis;
} reducing;

static gann_status lay_out_total(gann_tensor *out, const gann_tensor *x, const gann_shape *shape) {
  gann_tensor like = {.dtype = x->dtype == GANN_UINT8 ? GANN_INT64 : x->dtype, .device = x->device};
  return gann_lay_out(out, &like, shape);
}

static gann_status infer_sum(const gann_call *call) {
  const gann_shape *shape = &((const summing *)call->attributes)->shape;
  const gann_tensor *x = call->inputs[0];
  GANN_CHECK(gann_broadcasts_to(shape, &x->shape), "sum: cannot reduce %s to %s", GANN_SIZES(x),
             gann_describe_shape(shape).text);
  return lay_out_total(call->outputs[0], x, shape);
}

static gann_status infer_reduction(const gann_call *call) {
  gann_shape shape;
  const gann_tensor *x = call->inputs[0];
  GANN_TRY(reduced_shape(&shape, call->op->name, x, ((const reducing *)call->attributes)->axis));
  return lay_out_total(call->outputs[0], x, &shape);
}

// out's shape broadcasts to x's.
static gann_status reduce_into(const gann_tensor *out, gann_reduction reduction,
                               const gann_tensor *x) {
  GANN_AUTO gann_tensor wide = {0};
  GANN_TRY(gann_convert(&wide, x, out->dtype, x->device));
  gann_shape padded = x->shape;
  for (int axis = 0, added = padded.ndim - out->shape.ndim; axis < padded.ndim; axis++)
    padded.sizes[axis] = axis < added ? 1 : out->shape.sizes[axis - added];
  gann_tensor view = gann_borrow_expanded(out, &padded);
  return GANN_RUN(x->device, gann_reduce_kernel, &view, reduction, &wide);
}

static gann_status sum_forward(const gann_call *call) {
  return reduce_into(call->outputs[0], GANN_REDUCE_SUM, call->inputs[0]);
}

static gann_status sum_backward(const gann_backward_call *call) {
  return gann_expand(call->grads[0], call->grad, &call->inputs[0].shape);
}

GANN_OP(SUM) = {.name = "sum",
                .attributes = GANN_ATTRIBUTES(summing, shape),
                .infer = infer_sum,
                .forward = sum_forward,
                .backward = sum_backward,
                .records_backward = true};

static gann_status sum_to(gann_tensor *out, const gann_tensor *x, const gann_shape *shape) {
  return GANN_APPLY(out, &SUM, &(summing){*shape}, x);
}

gann_status gann_sum_to(gann_tensor *out, const gann_tensor *x, const gann_shape *shape) {
  if (gann_same_shape(&x->shape, shape)) {
    gann_alias(out, x);
    return GANN_OK;
  }
  return sum_to(out, x, shape);
}

gann_status gann_sum(gann_tensor *out, const gann_tensor *x, int axis) {
  gann_shape shape;
  GANN_TRY(reduced_shape(&shape, "sum", x, axis));
  return sum_to(out, x, &shape);
}

static gann_status prod_forward(const gann_call *call) {
  gann_save_input(call, 0);
  return reduce_into(call->outputs[0], GANN_REDUCE_PRODUCT, call->inputs[0]);
}

// The product of the other elements: with zeros counted as ones it is the whole product over this
// one, and it is 0 wherever another element is.
static gann_status prod_backward(const gann_backward_call *call) {
  int axis = ((const reducing *)call->attributes)->axis;
  GANN_EXPRESSION(e);
  gann_term x = &call->inputs[0], zero = ex_indicator_with(e, GANN_EQ, x, 0);
  gann_term alone = ex_indicator(e, GANN_EQ, zero, ex_sum(e, zero, axis));
  gann_term factors = ex_add(e, x, zero), product = EX(e, gann_prod, factors, axis);
  return ex_result(call->grads[0], e,
                   ex_mask(e, ex_div(e, ex_mul(e, product, call->grad), factors), alone));
}

// Multiplies one half by the other until one slice is left. With no division, its derivatives of
// every order are right at zeros too.
static gann_status compose_prod(const gann_call *call) {
  int axis = ((const reducing *)call->attributes)->axis, along = gann_max(axis, 0);
  const gann_tensor *x = call->inputs[0];
  gann_shape shape = call->outputs[0]->shape;
  if (gann_numel(x) == 0) return gann_full(call->outputs[0], &shape, 1, x->dtype, x->device);
  GANN_AUTO gann_tensor rest = {0};
  GANN_TRY(gann_reshape(&rest, x, axis == GANN_ALL_AXES ? GANN_SHAPE(-1) : &x->shape));
  for (int64_t size = rest.shape.sizes[along]; size > 1; size -= size / 2) {
    GANN_EXPRESSION(e);
    gann_term first = EX(e, gann_narrow, &rest, along, 0, size / 2);
    gann_term second = EX(e, gann_narrow, &rest, along, size / 2, size / 2);
    gann_term odd = EX(e, gann_narrow, &rest, along, size - size % 2, size % 2);
    gann_term product = ex_mul(e, first, second);
    gann_release(&rest);
    GANN_TRY(ex_result(&rest, e, EX(e, gann_cat, GANN_LIST(product, odd), 2, along)));
  }
  return gann_view(call->outputs[0], &rest, &shape);
}

GANN_OP(PROD) = {.name = "prod",
                 .attributes = GANN_ATTRIBUTES(reducing, axis),
                 .infer = infer_reduction,
                 .forward = prod_forward,
                 .backward = prod_backward,
                 .compose = compose_prod};

gann_status gann_prod(gann_tensor *out, const gann_tensor *x, int axis) {
  return GANN_APPLY(out, &PROD, &(reducing){axis}, x);
}

gann_status gann_mean(gann_tensor *out, const gann_tensor *x, int axis) {
  GANN_AUTO gann_tensor values = {0}, total = {0};
  GANN_TRY(
      gann_convert(&values, x, gann_is_floating(x->dtype) ? x->dtype : GANN_FLOAT64, x->device));
  GANN_TRY(gann_sum(&total, &values, axis));
  return gann_binary_with(out, GANN_DIV, &total, reduced_count(x, axis));
}

gann_status gann_var(gann_tensor *out, const gann_tensor *x, int axis, bool biased) {
  GANN_TRY(gann_check_floating("var", x));
  GANN_AUTO gann_tensor mean = {0}, centred = {0}, squares = {0}, total = {0};
  GANN_TRY(gann_mean(&mean, x, axis));
  GANN_TRY(gann_sub(&centred, x, &mean));
  GANN_TRY(gann_mul(&squares, &centred, &centred));
  GANN_TRY(gann_sum(&total, &squares, axis));
  return gann_binary_with(out, GANN_DIV, &total, fmax(reduced_count(x, axis) - !biased, 0));
}

// x with no history, and 0 in place of what is not finite.
static gann_status finite_part(gann_tensor *out, const gann_tensor *x) {
  GANN_AUTO gann_tensor magnitude = {0}, finite = {0};
  gann_tensor view = gann_borrow(x);
  GANN_TRY(gann_unary(&magnitude, GANN_ABS, &view, 0, 0));
  GANN_TRY(gann_indicator_with(&finite, GANN_LT, &magnitude, INFINITY));
  return gann_binary(out, GANN_MASK, &view, &finite, 1);
}

// The largest elements where they are finite, and otherwise 0, with no history.
static gann_status finite_maximum(gann_tensor *out, const gann_tensor *x, int axis) {
  gann_shape shape;
  GANN_TRY(reduced_shape(&shape, "max", x, axis));
  if (gann_numel(x) == 0) return gann_new_zeros(out, x, &shape);
  GANN_AUTO gann_tensor largest = {0}, indices = {0};
  gann_tensor view = gann_borrow(x);
  GANN_TRY(gann_extreme(&largest, &indices, &view, axis, true));
  return finite_part(out, &largest);
}

// x with ones in place of zeros.
static gann_status without_zeros(gann_tensor *out, const gann_tensor *x) {
  GANN_AUTO gann_tensor zero = {0};
  GANN_TRY(gann_indicator_with(&zero, GANN_EQ, x, 0));
  return gann_add(out, x, &zero);
}

// m (sum (|x| / m)^p)^(1/p), where the largest magnitude m keeps the powers in range. The gradient
// at the origin is 0.
static gann_status power_norm(gann_tensor *out, const gann_tensor *magnitude, double p, int axis) {
  GANN_AUTO gann_tensor largest = {0}, unit = {0}, scaled = {0}, powers = {0}, total = {0};
  GANN_AUTO gann_tensor positive = {0}, root = {0}, masked = {0};
  GANN_TRY(finite_maximum(&largest, magnitude, axis));
  GANN_TRY(without_zeros(&unit, &largest));
  GANN_TRY(gann_div(&scaled, magnitude, &unit));
  GANN_TRY(gann_unary(&powers, GANN_POWER, &scaled, p, 0));
  GANN_TRY(gann_sum(&total, &powers, axis));
  GANN_TRY(without_zeros(&positive, &total));
  GANN_TRY(gann_unary(&root, GANN_POWER, &positive, 1 / p, 0));
  GANN_TRY(gann_binary(&masked, GANN_MASK, &root, &total, 1));
  return gann_mul(out, &masked, &unit);
}

gann_status gann_norm(gann_tensor *out, const gann_tensor *x, double p, int axis) {
  GANN_TRY(gann_check_floating("norm", x));
  GANN_CHECK(p >= 0, "norm: p cannot be %g", p);
  GANN_AUTO gann_tensor terms = {0}, indices = {0};
  GANN_TRY(p == 0 ? gann_indicator_with(&terms, GANN_NE, x, 0)
                  : gann_unary(&terms, GANN_ABS, x, 0, 0));
  if (p == 0 || p == 1) return gann_sum(out, &terms, axis);
  if (p == INFINITY) return gann_extreme(out, &indices, &terms, axis, true);
  // float64 has the range and the digits to round float32's result correctly.
  GANN_AUTO gann_tensor wide = {0}, norm = {0};
  GANN_TRY(gann_convert(&wide, &terms, GANN_FLOAT64, x->device));
  GANN_TRY(power_norm(&norm, &wide, p, axis));
  return gann_convert(out, &norm, x->dtype, x->device);
}

// The shift, exp(x - shift), and the sum of those.
typedef struct exponentials {
  gann_term shift, terms, total;
} exponentials;

static exponentials exponentiate(gann_expression *e, gann_term x, int axis) {
  exponentials parts = {.shift = EX(e, finite_maximum, x, axis)};
  parts.terms = ex_unary(e, GANN_EXP, ex_sub(e, x, parts.shift));
  parts.total = ex_sum(e, parts.terms, axis);
  return parts;
}

enum { TERMS, TOTAL, LOGSUMEXP_WORKSPACE };

static gann_status logsumexp_forward(const gann_call *call) {
  GANN_EXPRESSION(e);
  exponentials parts = exponentiate(e, call->inputs[0], ((const reducing *)call->attributes)->axis);
  gann_term result = ex_add(e, ex_unary(e, GANN_LOG, parts.total), parts.shift);
  GANN_TRY(ex_result(&call->workspace[TERMS], e, parts.terms));
  gann_alias(&call->workspace[TOTAL], parts.total);
  return gann_copy(call->outputs[0], result);
}

// The softmax of x, which is 0 where every term is impossible.
static gann_status logsumexp_backward(const gann_backward_call *call) {
  GANN_EXPRESSION(e);
  gann_term share = ex_div(e, call->grad, ex_nonzero(e, &call->workspace[TOTAL]));
  return ex_result(call->grads[0], e, ex_mul(e, &call->workspace[TERMS], share));
}

// Where every term is impossible, the -inf is a constant, so that no derivative is NaN.
static gann_status compose_logsumexp(const gann_call *call) {
  GANN_EXPRESSION(e);
  exponentials parts = exponentiate(e, call->inputs[0], ((const reducing *)call->attributes)->axis);
  gann_term impossible = ex_unary(e, GANN_LOG, ex_indicator_with(e, GANN_NE, parts.total, 0));
  gann_term logarithm = ex_unary(e, GANN_LOG, ex_nonzero(e, parts.total));
  return ex_result(call->outputs[0], e, ex_add(e, logarithm, ex_add(e, parts.shift, impossible)));
}

GANN_OP(LOGSUMEXP) = {.name = "logsumexp",
                      .attributes = GANN_ATTRIBUTES(reducing, axis),
                      .workspace_count = LOGSUMEXP_WORKSPACE,
                      .infer = infer_reduction,
                      .forward = logsumexp_forward,
                      .backward = logsumexp_backward,
                      .compose = compose_logsumexp};

gann_status gann_logsumexp(gann_tensor *out, const gann_tensor *x, int axis) {
  GANN_TRY(gann_check_floating("logsumexp", x));
  return GANN_APPLY(out, &LOGSUMEXP, &(reducing){axis}, x);
}
