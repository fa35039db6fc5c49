// Reductions over a set of axes: sums, products, and tests of elements.
#include "ops/reduce.h"

#include "ops/expression.h"
#include "ops/value.h"

static gann_status reduced_shape(gann_shape *out, const char *op, const gann_tensor *x,
                                 const gann_reducing *over) {
  gann_shape kept = x->shape;
  bool reduced[GANN_MAX_DIMS] = {0};
  GANN_CHECK(over->axes.ndim >= 0 && over->axes.ndim <= GANN_MAX_DIMS, "%s: cannot take %d axes",
             op, over->axes.ndim);
  for (int i = 0; i < over->axes.ndim; i++) {
    int axis = (int)gann_max(-1, gann_min(over->axes.sizes[i], GANN_MAX_DIMS));
    GANN_TRY(gann_check_axis(op, x, axis));
    GANN_CHECK(!reduced[axis], "%s: axis %d is named twice", op, axis + 1);
    reduced[axis] = true;
    kept.sizes[axis] = 1;
  }
  *out = (gann_shape){.ndim = kept.ndim - over->dropped};
  for (int axis = 0; axis < out->ndim; axis++) out->sizes[axis] = kept.sizes[axis + over->dropped];
  return GANN_OK;
}

gann_status gann_infer_reduction(const gann_call *call) {
  const gann_tensor *x = call->inputs[0];
  gann_tensor like = {.dtype = gann_is_floating(x->dtype) ? x->dtype : GANN_INT64,
                      .device = x->device};
  GANN_TRY(reduced_shape(&like.shape, call->op->name, x, call->attributes));
  return gann_lay_out(call->outputs[0], &like, &like.shape);
}

double gann_reduced_count(const gann_reducing *over, const gann_shape *shape) {
  double count = 1;
  for (int i = 0; i < over->axes.ndim; i++) count *= (double)shape->sizes[over->axes.sizes[i]];
  return count;
}

gann_status gann_accumulate_into(const gann_tensor *out, gann_combiner combiner, gann_terms terms) {
  gann_shape padded = terms.x->shape;
  for (int axis = 0, added = padded.ndim - out->shape.ndim; axis < padded.ndim; axis++)
    padded.sizes[axis] = axis < added ? 1 : out->shape.sizes[axis - added];
  gann_tensor results = gann_borrow_expanded(out, &padded), other;
  if (terms.other) {
    other = gann_borrow_expanded(terms.other, &terms.x->shape);
    terms.other = &other;
  }
  return GANN_RUN(out->device, gann_reduce_kernel, &results, combiner, &terms);
}

gann_status gann_accumulate(gann_tensor *out, const gann_shape *shape, gann_dtype dtype,
                            gann_combiner combiner, gann_terms terms) {
  GANN_TRY(gann_empty(out, shape, dtype, terms.x->device));
  return gann_accumulate_into(out, combiner, terms);
}

gann_status gann_holds_nowhere(bool *out, const gann_tensor *x, gann_binary_op op, double number) {
  *out = false;
  if (x->device != GANN_CPU) return GANN_OK;
  GANN_AUTO gann_tensor other = {0}, found = {0};
  GANN_TRY(gann_full(&other, &(gann_shape){0}, number, x->dtype, x->device));
  GANN_TRY(gann_accumulate(&found, &other.shape, GANN_UINT8, GANN_COMBINE_ANY,
                           (gann_terms){x, &other, .op = op}));
  *out = *(const uint8_t *)gann_data(&found) == 0;
  return GANN_OK;
}

static gann_status sum_forward(const gann_call *call) {
  return gann_accumulate_into(call->outputs[0], GANN_COMBINE_SUM,
                              (gann_terms){.x = call->inputs[0]});
}

static gann_status sum_backward(const gann_backward_call *call) {
  return gann_expand(call->grads[0], call->grad, &call->inputs[0].shape);
}

GANN_OP(SUM) = {.name = "sum",
                .attributes = GANN_REDUCING_ATTRIBUTES,
                .infer = gann_infer_reduction,
                .forward = sum_forward,
                .backward = sum_backward,
                .records_backward = true};

gann_status gann_sum_over(gann_tensor *out, const gann_tensor *x, const gann_reducing *over) {
  return GANN_APPLY(out, &SUM, over, x);
}

gann_status gann_sum_to(gann_tensor *out, const gann_tensor *x, const gann_shape *shape) {
  if (gann_same_shape(&x->shape, shape)) {
    gann_alias(out, x);
    return GANN_OK;
  }
  GANN_CHECK(gann_broadcasts_to(shape, &x->shape), "sum: cannot reduce %s to %s", GANN_SIZES(x),
             gann_describe_shape(shape).text);
  gann_reducing over = {.dropped = x->shape.ndim - shape->ndim};
  for (int axis = 0; axis < x->shape.ndim; axis++)
    if (axis < over.dropped || shape->sizes[axis - over.dropped] != x->shape.sizes[axis])
      over.axes.sizes[over.axes.ndim++] = axis;
  return gann_sum_over(out, x, &over);
}

// Bytes have an exact sum. Larger integers could overflow one, so they are converted first.
gann_status gann_mean_over(gann_tensor *out, const gann_tensor *x, const gann_reducing *over) {
  GANN_AUTO gann_tensor values = {0}, total = {0}, number = {0};
  GANN_TRY(gann_convert(&values, x, x->dtype == GANN_INT64 ? GANN_FLOAT64 : x->dtype, x->device));
  GANN_TRY(gann_sum_over(&total, &values, over));
  GANN_TRY(gann_convert(&number, &total, gann_is_floating(x->dtype) ? x->dtype : GANN_FLOAT64,
                        x->device));
  return gann_binary_with(out, GANN_DIV, &number, gann_reduced_count(over, &x->shape));
}

static gann_status prod_over(gann_tensor *out, const gann_tensor *x, const gann_reducing *over);

static gann_status prod_forward(const gann_call *call) {
  gann_save_input(call, 0);
  return gann_accumulate_into(call->outputs[0], GANN_COMBINE_PRODUCT,
                              (gann_terms){.x = call->inputs[0]});
}

// The product of the other elements: with zeros counted as ones it is the whole product over this
// one, and it is 0 wherever another element is.
static gann_status prod_backward(const gann_backward_call *call) {
  GANN_EXPRESSION(e);
  gann_term x = &call->inputs[0];
  bool has_no_zero = false;
  GANN_TRY(gann_holds_nowhere(&has_no_zero, x, GANN_EQ, 0));
  if (has_no_zero) {
    gann_term product = EX(e, prod_over, x, call->attributes);
    return ex_result(call->grads[0], e, ex_div(e, ex_mul(e, product, call->grad), x));
  }
  gann_term zero = ex_indicator_with(e, GANN_EQ, x, 0);
  gann_term alone = ex_indicator(e, GANN_EQ, zero, EX(e, gann_sum_over, zero, call->attributes));
  gann_term factors = ex_add(e, x, zero), product = EX(e, prod_over, factors, call->attributes);
  return ex_result(call->grads[0], e,
                   ex_mask(e, ex_div(e, ex_mul(e, product, call->grad), factors), alone));
}

// Multiplies one half by the other until one slice is left. With no division, its derivatives of
// every order are right at zeros too.
static gann_status compose_prod(const gann_call *call) {
  const gann_shape *axes = &((const gann_reducing *)call->attributes)->axes;
  const gann_tensor *x = call->inputs[0];
  gann_shape shape = call->outputs[0]->shape;
  if (gann_numel(x) == 0) return gann_full(call->outputs[0], &shape, 1, x->dtype, x->device);
  GANN_AUTO gann_tensor rest = {0};
  gann_alias(&rest, x);
  for (int i = 0; i < axes->ndim; i++) {
    int along = (int)axes->sizes[i];
    for (int64_t size = rest.shape.sizes[along]; size > 1; size -= size / 2) {
      GANN_EXPRESSION(e);
      gann_term first = EX(e, gann_narrow, &rest, along, 0, size / 2);
      gann_term second = EX(e, gann_narrow, &rest, along, size / 2, size / 2);
      gann_term odd = EX(e, gann_narrow, &rest, along, size - size % 2, size % 2);
      gann_term product = ex_mul(e, first, second);
      gann_release(&rest);
      GANN_TRY(ex_result(&rest, e, EX(e, gann_cat, GANN_LIST(product, odd), 2, along)));
    }
  }
  return gann_reshape(call->outputs[0], &rest, &shape);
}

GANN_OP(PROD) = {.name = "prod",
                 .attributes = GANN_REDUCING_ATTRIBUTES,
                 .infer = gann_infer_reduction,
                 .forward = prod_forward,
                 .backward = prod_backward,
                 .compose = compose_prod};

static gann_status prod_over(gann_tensor *out, const gann_tensor *x, const gann_reducing *over) {
  return GANN_APPLY(out, &PROD, over, x);
}

static gann_status infer_differs(const gann_call *call) {
  const gann_tensor *x = call->inputs[0], *other = call->inputs[1];
  GANN_TRY(gann_check_alike("equal", x, other));
  GANN_CHECK(gann_broadcasts_to(&other->shape, &x->shape), "equal: cannot compare %s with %s",
             GANN_SIZES(x), GANN_SIZES(other));
  GANN_TRY(gann_infer_reduction(call));
  call->outputs[0]->dtype = GANN_UINT8;
  return GANN_OK;
}

static gann_status any_comparison(const gann_call *call, gann_binary_op op) {
  return gann_accumulate_into(
      call->outputs[0], GANN_COMBINE_ANY,
      (gann_terms){.x = call->inputs[0], .other = call->inputs[1], .op = op});
}

static gann_status any_ne_forward(const gann_call *call) { return any_comparison(call, GANN_NE); }
static gann_status any_eq_forward(const gann_call *call) { return any_comparison(call, GANN_EQ); }

// Whether a comparison of two inputs holds anywhere, with no mask of their size.
GANN_OP(ANY_NE) = {.name = "any_ne",
                   .attributes = GANN_REDUCING_ATTRIBUTES,
                   .infer = infer_differs,
                   .forward = any_ne_forward};

GANN_OP(ANY_EQ) = {.name = "any_eq",
                   .attributes = GANN_REDUCING_ATTRIBUTES,
                   .infer = infer_differs,
                   .forward = any_eq_forward};

static gann_status test_elements(gann_tensor *out, const gann_tensor *x, const gann_reducing *over,
                                 bool all) {
  GANN_AUTO gann_tensor zero = {0}, has_zero = {0};
  GANN_TRY(gann_new_zeros(&zero, x, &(gann_shape){0}));
  if (!all) return GANN_APPLY(out, &ANY_NE, over, x, &zero);
  GANN_TRY(GANN_APPLY(&has_zero, &ANY_EQ, over, x, &zero));
  return gann_binary_with(out, GANN_EQ, &has_zero, 0);
}

static gann_reducing all_axes(const gann_tensor *x) {
  gann_reducing over = {.axes.ndim = x->shape.ndim, .dropped = x->shape.ndim};
  for (int axis = 0; axis < x->shape.ndim; axis++) over.axes.sizes[axis] = axis;
  return over;
}

gann_status gann_differ(gann_tensor *out, const gann_tensor *a, const gann_tensor *b) {
  gann_reducing over = all_axes(a);
  return GANN_APPLY(out, &ANY_NE, &over, a, b);
}

gann_status gann_reduce(gann_tensor *out, gann_reduction reduction, const gann_tensor *x,
                        const gann_shape *axes_or_null, double parameter) {
  gann_reducing over = axes_or_null ? (gann_reducing){.axes = *axes_or_null} : all_axes(x);
  over.parameter = parameter;
  switch (reduction) {
  case GANN_REDUCE_SUM: return gann_sum_over(out, x, &over);
  case GANN_REDUCE_PROD: return prod_over(out, x, &over);
  case GANN_REDUCE_MEAN: return gann_mean_over(out, x, &over);
  case GANN_REDUCE_VAR: return gann_var_over(out, x, &over);
  case GANN_REDUCE_NORM: return gann_norm_over(out, x, &over);
  case GANN_REDUCE_LOGSUMEXP: return gann_logsumexp_over(out, x, &over);
  case GANN_REDUCE_ANY:
  case GANN_REDUCE_ALL: return test_elements(out, x, &over, reduction == GANN_REDUCE_ALL);
  case GANN_REDUCE_MAX:
  case GANN_REDUCE_MIN: {
    gann_shape shape;
    GANN_TRY(reduced_shape(&shape, reduction == GANN_REDUCE_MAX ? "max" : "min", x, &over));
    return gann_extreme_over(out, x, &over, reduction == GANN_REDUCE_MAX);
  }
  }
  return GANN_FAIL(GANN_INVALID, "there is no reduction %u", reduction);
}

static gann_status reduce_along(gann_tensor *out, gann_reduction reduction, const gann_tensor *x,
                                int axis, double parameter) {
  return gann_reduce(out, reduction, x, axis == GANN_ALL_AXES ? NULL : GANN_SHAPE(axis), parameter);
}

gann_status gann_sum(gann_tensor *out, const gann_tensor *x, int axis) {
  return reduce_along(out, GANN_REDUCE_SUM, x, axis, 0);
}

gann_status gann_prod(gann_tensor *out, const gann_tensor *x, int axis) {
  return reduce_along(out, GANN_REDUCE_PROD, x, axis, 0);
}

gann_status gann_mean(gann_tensor *out, const gann_tensor *x, int axis) {
  return reduce_along(out, GANN_REDUCE_MEAN, x, axis, 0);
}

gann_status gann_var(gann_tensor *out, const gann_tensor *x, int axis, bool biased) {
  return reduce_along(out, GANN_REDUCE_VAR, x, axis, !biased);
}

gann_status gann_norm(gann_tensor *out, const gann_tensor *x, double p, int axis) {
  return reduce_along(out, GANN_REDUCE_NORM, x, axis, p);
}

gann_status gann_logsumexp(gann_tensor *out, const gann_tensor *x, int axis) {
  return reduce_along(out, GANN_REDUCE_LOGSUMEXP, x, axis, 0);
}
