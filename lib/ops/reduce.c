// Sums, products, and the statistics made of them.
#include <math.h>

#include "core/autograd.h"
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

// Unrecorded; `shape` broadcasts to x's.
static gann_status reduce(gann_tensor *out, gann_reduction reduction, const gann_tensor *x,
                          const gann_shape *shape) {
  GANN_AUTO gann_tensor wide = {0};
  if (x->dtype == GANN_UINT8) {
    GANN_TRY(gann_convert(&wide, x, GANN_INT64, x->device));
    x = &wide;
  }
  GANN_TRY(gann_new(out, x, shape));
  gann_shape padded = x->shape;
  for (int axis = 0, added = padded.ndim - shape->ndim; axis < padded.ndim; axis++)
    padded.sizes[axis] = axis < added ? 1 : shape->sizes[axis - added];
  gann_tensor view = gann_borrow_expanded(out, &padded);
  return GANN_RUN(x->device, gann_reduce_kernel, &view, reduction, x);
}

static gann_status sum_backward(const gann_backward_call *call) {
  return gann_expand(call->grads[0], call->grad, call->context);
}

static const gann_op SUM = {.name = "sum", .backward = sum_backward};

static gann_status sum_to(gann_tensor *out, const gann_tensor *x, const gann_shape *shape) {
  GANN_TRY(reduce(out, GANN_REDUCE_SUM, x, shape));
  return GANN_RECORD(out, &SUM, GANN_INPUTS(x), GANN_CONTEXT(x->shape));
}

gann_status gann_sum_to(gann_tensor *out, const gann_tensor *x, const gann_shape *shape) {
  if (gann_same_shape(&x->shape, shape)) {
    gann_alias(out, x);
    return GANN_OK;
  }
  GANN_CHECK(gann_broadcasts_to(shape, &x->shape), "sum: cannot reduce %s to %s", GANN_SIZES(x),
             gann_describe_shape(shape).text);
  return sum_to(out, x, shape);
}

gann_status gann_sum(gann_tensor *out, const gann_tensor *x, int axis) {
  gann_shape shape;
  GANN_TRY(reduced_shape(&shape, "sum", x, axis));
  return sum_to(out, x, &shape);
}

// The product of the other elements: with zeros counted as ones it is the whole product over this
// one, and it is 0 wherever another element is.
static gann_status prod_backward(const gann_backward_call *call) {
  const gann_tensor *x = &call->saved[0];
  const gann_shape *shape = &call->grad->shape;
  GANN_AUTO gann_tensor zero = {0}, zeros = {0}, alone = {0}, factors = {0}, product = {0};
  GANN_TRY(gann_indicator_with(&zero, GANN_EQ, x, 0));
  GANN_TRY(sum_to(&zeros, &zero, shape));
  GANN_TRY(gann_indicator(&alone, GANN_EQ, &zero, &zeros));
  GANN_TRY(gann_add(&factors, x, &zero));
  GANN_TRY(reduce(&product, GANN_REDUCE_PRODUCT, &factors, shape));
  GANN_TRY(gann_binary_in_place(&product, GANN_MUL, call->grad, 1));
  GANN_TRY(gann_div(call->grads[0], &product, &factors));
  return gann_binary_in_place(call->grads[0], GANN_MASK, &alone, 1);
}

static const gann_op PROD = {.name = "prod", .backward = prod_backward};

gann_status gann_prod(gann_tensor *out, const gann_tensor *x, int axis) {
  gann_shape shape;
  GANN_TRY(reduced_shape(&shape, "prod", x, axis));
  GANN_TRY(reduce(out, GANN_REDUCE_PRODUCT, x, &shape));
  return GANN_RECORD(out, &PROD, GANN_INPUTS(x), GANN_SAVED(x));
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

// The softmax of x, which is 0 where every term is impossible.
static gann_status logsumexp_backward(const gann_backward_call *call) {
  const gann_tensor *terms = &call->saved[0], *total = &call->saved[1];
  GANN_AUTO gann_tensor divisor = {0}, share = {0};
  GANN_TRY(without_zeros(&divisor, total));
  GANN_TRY(gann_div(&share, call->grad, &divisor));
  return gann_mul(call->grads[0], terms, &share);
}

static const gann_op LOGSUMEXP = {.name = "logsumexp", .backward = logsumexp_backward};

gann_status gann_logsumexp(gann_tensor *out, const gann_tensor *x, int axis) {
  GANN_TRY(gann_check_floating("logsumexp", x));
  GANN_AUTO gann_tensor shift = {0}, terms = {0}, total = {0};
  gann_tensor view = gann_borrow(x);
  GANN_TRY(finite_maximum(&shift, x, axis));
  GANN_TRY(gann_sub(&terms, &view, &shift));
  GANN_TRY(gann_unary_in_place(&terms, GANN_EXP, 0, 0));
  GANN_TRY(gann_sum(&total, &terms, axis));
  GANN_TRY(gann_unary(out, GANN_LOG, &total, 0, 0));
  GANN_TRY(gann_binary_in_place(out, GANN_ADD, &shift, 1));
  return GANN_RECORD(out, &LOGSUMEXP, GANN_INPUTS(x), GANN_SAVED(&terms, &total));
}

typedef struct cumsum_context {
  int axis;
  bool reverse;
} cumsum_context;

static gann_status cumsum_backward(const gann_backward_call *call) {
  const cumsum_context *scan = call->context;
  return gann_cumsum(call->grads[0], call->grad, scan->axis, !scan->reverse);
}

static const gann_op CUMSUM = {.name = "cumsum", .backward = cumsum_backward};

gann_status gann_cumsum(gann_tensor *out, const gann_tensor *x, int axis, bool reverse) {
  GANN_TRY(gann_check_axis("cumsum", x, axis));
  GANN_AUTO gann_tensor wide = {0};
  GANN_TRY(gann_convert(&wide, x, x->dtype == GANN_UINT8 ? GANN_INT64 : x->dtype, x->device));
  GANN_TRY(gann_new(out, &wide, &x->shape));
  GANN_TRY(GANN_RUN(x->device, gann_cumsum_kernel, out, &wide, axis, reverse));
  cumsum_context scan = {axis, reverse};
  return GANN_RECORD(out, &CUMSUM, GANN_INPUTS(x), GANN_CONTEXT(scan));
}
