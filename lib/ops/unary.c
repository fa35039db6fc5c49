// Elementwise functions of one tensor.
#include "core/autograd.h"
#include "ops/elementwise.h"
#include "ops/formulas.h"
#include "ops/value.h"

const char *gann_unary_name(gann_unary_op op) {
  static const char *const names[GANN_UNARY_OP_COUNT] = {
      "neg", "abs",     "sign",  "floor", "ceil",     "round",    "trunc", "clamp",
      "pow", "sqrt",    "rsqrt", "exp",   "expm1",    "log",      "log1p", "sin",
      "cos", "tan",     "asin",  "acos",  "atan",     "sinh",     "cosh",  "tanh",
      "erf", "sigmoid", "relu",  "elu",   "softplus", "softsign", "silu",  "gelu"};
  return names[op];
}

gann_status gann_check_unary(gann_unary_function f, const gann_tensor *x) {
  GANN_CHECK(f.op < GANN_UNARY_OP_COUNT, "there is no unary operation %u", f.op);
  if (f.op > GANN_CLAMP) GANN_TRY(gann_check_floating(gann_unary_name(f.op), x));
  GANN_CHECK(f.op != GANN_SOFTPLUS || (f.alpha != 0 && isfinite(f.alpha)),
             "softplus: beta cannot be %g", f.alpha);
  if (f.op != GANN_CLAMP) return GANN_OK;
  GANN_CHECK(f.alpha <= f.beta, "clamp: %g to %g is not a range", f.alpha, f.beta);
  if (f.alpha > 0 || f.alpha != floor(f.alpha)) GANN_TRY(gann_check_value(x->dtype, f.alpha));
  if (f.beta < 0 || f.beta != floor(f.beta)) GANN_TRY(gann_check_value(x->dtype, f.beta));
  return GANN_OK;
}

static gann_status unary_backward(const gann_backward_call *call) {
  const gann_tensor *point = &call->saved[0];
  GANN_TRY(gann_empty_like(call->grads[0], point));
  return GANN_RUN(point->device, gann_unary_backward_kernel, call->grads[0], call->context,
                  call->grad, point);
}

static const gann_op UNARY = {.name = "an elementwise function", .backward = unary_backward};

gann_status gann_unary(gann_tensor *out, gann_unary_op op, const gann_tensor *x, double alpha,
                       double beta) {
  gann_unary_function f = {op, alpha, beta};
  GANN_TRY(gann_check_unary(f, x));
  GANN_TRY(gann_empty_like(out, x));
  GANN_TRY(GANN_RUN(x->device, gann_unary_kernel, out, &f, x));
  return GANN_RECORD(out, &UNARY, GANN_INPUTS(x), GANN_SAVED(gann_slope_uses_output(f) ? out : x),
                     GANN_CONTEXT(f));
}
