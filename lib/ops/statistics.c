// Variances, norms and log-sum-exp. Each folds its terms as it makes them, and has a gradient of
// one pass; the `compose` functions say the same in other operations, for derivatives of higher
// order.
#include <float.h>
#include <math.h>

#include "ops/elementwise.h"
#include "ops/expression.h"
#include "ops/reduce.h"
#include "ops/value.h"

static gann_status infer(const gann_call *call) {
  GANN_TRY(gann_check_floating(call->op->name, call->inputs[0]));
  return gann_infer_reduction(call);
}

static double degrees_of_freedom(const gann_reducing *over, const gann_shape *shape) {
  return fmax(gann_reduced_count(over, shape) - over->parameter, 0);
}

// A gradient needs the deviations. Keeping them, not x, leaves x free to be standardised in place.
static gann_status var_forward(const gann_call *call) {
  const gann_tensor *x = call->inputs[0], *out = call->outputs[0];
  GANN_EXPRESSION(e);
  gann_term mean = EX(e, gann_mean_over, x, call->attributes);
  gann_terms deviations = {x, mean, GANN_ADD, .alpha = -1};
  if (gann_needs_grad(call, 0)) {
    GANN_TRY(ex_result(call->workspace, e, ex_sub(e, x, mean)));
    deviations = (gann_terms){.x = call->workspace};
  }
  gann_term squares =
      EX(e, gann_accumulate, &out->shape, GANN_FLOAT64, GANN_COMBINE_SQUARES, deviations);
  gann_term variance =
      EX(e, gann_binary_with, GANN_DIV, squares, degrees_of_freedom(call->attributes, &x->shape));
  return variance ? gann_copy(call->outputs[0], variance) : e->status;
}

static gann_status var_backward(const gann_backward_call *call) {
  double scale = 2 / degrees_of_freedom(call->attributes, &call->inputs[0].shape);
  GANN_EXPRESSION(e);
  return ex_result(call->grads[0], e, ex_mul(e, call->workspace, ex_scale(e, call->grad, scale)));
}

static gann_status compose_var(const gann_call *call) {
  const gann_tensor *x = call->inputs[0];
  GANN_EXPRESSION(e);
  gann_term deviations = ex_sub(e, x, EX(e, gann_mean_over, x, call->attributes));
  gann_term squares = ex_mul(e, deviations, deviations);
  gann_term total = EX(e, gann_sum_over, squares, call->attributes);
  return ex_result(
      call->outputs[0], e,
      EX(e, gann_binary_with, GANN_DIV, total, degrees_of_freedom(call->attributes, &x->shape)));
}

GANN_OP(VAR) = {.name = "var",
                .attributes = GANN_REDUCING_ATTRIBUTES,
                .workspace_count = 1,
                .infer = infer,
                .forward = var_forward,
                .backward = var_backward,
                .compose = compose_var};

gann_status gann_var_over(gann_tensor *out, const gann_tensor *x, const gann_reducing *over) {
  return GANN_APPLY(out, &VAR, over, x);
}

// The largest of function(x) for each result, with no history, and brought within the range from
// `least` to the dtype's largest number.
static gann_status bounded_maximum(gann_tensor *out, const gann_shape *shape, const gann_tensor *x,
                                   const gann_unary_function *function, double least) {
  double most = GANN_FOR_REAL(x->dtype, FLT_MAX, DBL_MAX);
  GANN_TRY(gann_accumulate(out, shape, x->dtype, GANN_COMBINE_MAXIMUM,
                           (gann_terms){x, .function = function}));
  return gann_unary_in_place(out, GANN_CLAMP, fmax(least, -most), most);
}

static const gann_unary_function MAGNITUDE = {.op = GANN_ABS};

// A norm is m (sum (|x| / m)^p)^(1/p), where the largest magnitude m keeps the powers in range.
static gann_status norm_unit(gann_tensor *out, const gann_call *call) {
  const gann_tensor *x = call->inputs[0];
  return bounded_maximum(out, &call->outputs[0]->shape, x, &MAGNITUDE,
                         GANN_FOR_REAL(x->dtype, FLT_MIN, DBL_MIN));
}

static gann_status scaled_norm(const gann_call *call, double p) {
  const gann_tensor *x = call->inputs[0];
  GANN_EXPRESSION(e);
  gann_term unit = EX(e, norm_unit, call);
  gann_terms terms = {x, unit, .op = GANN_DIV};
  const gann_unary_function power = {GANN_POWER, .alpha = p};
  if (p != 2) {
    terms.x = ex_unary(e, GANN_ABS, x);
    terms.function = &power;
  }
  gann_term total = EX(e, gann_accumulate, &unit->shape, GANN_FLOAT64,
                       p == 2 ? GANN_COMBINE_SQUARES : GANN_COMBINE_SUM, terms);
  gann_term wide_unit = EX(e, gann_convert, unit, GANN_FLOAT64, x->device);
  gann_term norm = ex_mul(e, ex_power(e, total, 1 / p), wide_unit);
  return norm ? gann_copy(call->outputs[0], norm) : e->status;
}

static gann_status norm_values(const gann_call *call, double p) {
  const gann_tensor *x = call->inputs[0], *out = call->outputs[0];
  if (p == 1)
    return gann_accumulate_into(out, GANN_COMBINE_SUM, (gann_terms){x, .function = &MAGNITUDE});
  if (p != 2 || (x->dtype == GANN_FLOAT64 && x->device != GANN_CPU)) return scaled_norm(call, p);
  GANN_AUTO gann_tensor squares = {0};
  GANN_TRY(gann_accumulate(&squares, &out->shape, GANN_FLOAT64, GANN_COMBINE_SQUARES,
                           (gann_terms){.x = x}));
  // float64 has the range for the squares of float32, but not always for its own.
  bool is_in_range = true;
  if (x->dtype == GANN_FLOAT64) {
    GANN_TRY(gann_holds_nowhere(&is_in_range, &squares, GANN_LT, DBL_MIN / DBL_EPSILON));
    if (is_in_range) GANN_TRY(gann_holds_nowhere(&is_in_range, &squares, GANN_GT, DBL_MAX));
  }
  if (!is_in_range) return scaled_norm(call, p);
  GANN_TRY(gann_unary_in_place(&squares, GANN_SQRT, 0, 0));
  return gann_copy(call->outputs[0], &squares);
}

// The gradient has its own copy of the norm, so that the caller may add to or clamp the result.
static gann_status norm_forward(const gann_call *call) {
  GANN_TRY(norm_values(call, ((const gann_reducing *)call->attributes)->parameter));
  if (!gann_needs_grad(call, 0)) return GANN_OK;
  gann_save_input(call, 0);
  GANN_EXPRESSION(e);
  return ex_result(call->workspace, e, ex_nonzero(e, call->outputs[0]));
}

// sign(x) (|x| / norm)^(p - 1), which is 0 where x is.
static gann_status norm_backward(const gann_backward_call *call) {
  double p = ((const gann_reducing *)call->attributes)->parameter;
  const gann_tensor *x = &call->inputs[0], *norm = call->workspace;
  if (p == 2) return gann_times_slope(call->grads[0], GANN_SLOPE_QUOTIENT, call->grad, x, norm);
  GANN_EXPRESSION(e);
  gann_term grad = EX(e, gann_expand, call->grad, &x->shape);
  if (p != 1) {
    gann_term share = ex_power(e, ex_div(e, ex_unary(e, GANN_ABS, x), norm), p - 1);
    grad = ex_mul(e, p > 1 ? share : ex_mask(e, share, x), grad);
  }
  return ex_result(call->grads[0], e, EX(e, gann_unary_backward, MAGNITUDE, grad, x));
}

static gann_status compose_norm(const gann_call *call) {
  double p = ((const gann_reducing *)call->attributes)->parameter;
  GANN_EXPRESSION(e);
  gann_term unit = EX(e, norm_unit, call), scaled = ex_div(e, call->inputs[0], unit);
  gann_term powers = ex_power(e, p == 2 ? scaled : ex_unary(e, GANN_ABS, scaled), p);
  gann_term total = EX(e, gann_sum_over, powers, call->attributes);
  gann_term root = ex_mask(e, ex_power(e, ex_nonzero(e, total), 1 / p), total);
  return ex_result(call->outputs[0], e, ex_mul(e, root, unit));
}

GANN_OP(NORM) = {.name = "norm",
                 .attributes = GANN_REDUCING_ATTRIBUTES,
                 .workspace_count = 1,
                 .infer = infer,
                 .forward = norm_forward,
                 .backward = norm_backward,
                 .compose = compose_norm};

gann_status gann_norm_over(gann_tensor *out, const gann_tensor *x, const gann_reducing *over) {
  GANN_TRY(gann_check_floating("norm", x));
  double p = over->parameter;
  GANN_CHECK(p >= 0, "norm: p cannot be %g", p);
  if (p != 0 && p != INFINITY) return GANN_APPLY(out, &NORM, over, x);
  GANN_AUTO gann_tensor terms = {0};
  GANN_TRY(p == 0 ? gann_indicator_with(&terms, GANN_NE, x, 0)
                  : gann_unary(&terms, GANN_ABS, x, 0, 0));
  if (p == 0) return gann_sum_over(out, &terms, over);
  return gann_reduce(out, GANN_REDUCE_MAX, &terms, over->dropped ? NULL : &over->axes, 0);
}

// log sum e^x = shift + log sum e^(x - shift), for the largest x as the shift.
static gann_status exponent_shift(gann_tensor *out, const gann_call *call) {
  return bounded_maximum(out, &call->outputs[0]->shape, call->inputs[0], NULL, -INFINITY);
}

enum { POWERS, TOTAL, LOGSUMEXP_WORKSPACE };

// A gradient needs the powers. Keeping them, not x, leaves x free to be normalised in place.
static gann_status logsumexp_forward(const gann_call *call) {
  const gann_tensor *x = call->inputs[0];
  gann_tensor *powers = &call->workspace[POWERS], *total = &call->workspace[TOTAL];
  GANN_AUTO gann_tensor shift = {0};
  GANN_TRY(exponent_shift(&shift, call));
  gann_terms terms = {x, &shift, GANN_ADD, -1, &(gann_unary_function){.op = GANN_EXP}};
  if (gann_needs_grad(call, 0)) {
    GANN_TRY(gann_sub(powers, x, &shift));
    GANN_TRY(gann_unary_in_place(powers, GANN_EXP, 0, 0));
    terms = (gann_terms){.x = powers};
  }
  GANN_TRY(gann_accumulate(total, &shift.shape, x->dtype, GANN_COMBINE_SUM, terms));
  GANN_TRY(GANN_RUN(x->device, gann_unary_kernel, call->outputs[0],
                    &(gann_unary_function){.op = GANN_LOG}, total));
  return gann_binary_in_place(call->outputs[0], GANN_ADD, &shift, 1);
}

// The softmax of x, which is 0 where every term is impossible.
static gann_status logsumexp_backward(const gann_backward_call *call) {
  GANN_EXPRESSION(e);
  gann_term share = ex_div(e, call->grad, ex_nonzero(e, &call->workspace[TOTAL]));
  return ex_result(call->grads[0], e, ex_mul(e, &call->workspace[POWERS], share));
}

// Where every term is impossible, the -inf is a constant, so that no derivative is NaN.
static gann_status compose_logsumexp(const gann_call *call) {
  GANN_EXPRESSION(e);
  gann_term shift = EX(e, exponent_shift, call);
  gann_term powers = ex_unary(e, GANN_EXP, ex_sub(e, call->inputs[0], shift));
  gann_term total = EX(e, gann_sum_over, powers, call->attributes);
  gann_term impossible = ex_unary(e, GANN_LOG, ex_indicator_with(e, GANN_NE, total, 0));
  gann_term logarithm = ex_unary(e, GANN_LOG, ex_nonzero(e, total));
  return ex_result(call->outputs[0], e, ex_add(e, logarithm, ex_add(e, shift, impossible)));
}

GANN_OP(LOGSUMEXP) = {.name = "logsumexp",
                      .attributes = GANN_REDUCING_ATTRIBUTES,
                      .workspace_count = LOGSUMEXP_WORKSPACE,
                      .infer = infer,
                      .forward = logsumexp_forward,
                      .backward = logsumexp_backward,
                      .compose = compose_logsumexp};

gann_status gann_logsumexp_over(gann_tensor *out, const gann_tensor *x, const gann_reducing *over) {
  return GANN_APPLY(out, &LOGSUMEXP, over, x);
}
