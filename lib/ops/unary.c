// Elementwise functions of one tensor.
#include "core/op.h"
#include "ops/elementwise.h"
#include "ops/expression.h"
#include "ops/formulas.h"
#include "ops/value.h"

const char *gann_unary_name(gann_unary_op op) {
  static const char *const names[GANN_UNARY_OP_COUNT] = {
      "neg",  "abs",      "sign",     "floor", "ceil", "round",  "trunc",     "clamp",    "pow",
      "sqrt", "rsqrt",    "exp",      "expm1", "log",  "log1p",  "sin",       "cos",      "tan",
      "asin", "acos",     "atan",     "sinh",  "cosh", "tanh",   "erf",       "sigmoid",  "relu",
      "elu",  "softplus", "softsign", "silu",  "gelu", "lgamma", "polygamma", "threshold"};
  return names[op];
}

gann_status gann_check_unary(gann_unary_function f, const gann_tensor *x) {
  GANN_CHECK(f.op < GANN_UNARY_OP_COUNT, "there is no unary operation %u", f.op);
  if (f.op > GANN_CLAMP) GANN_TRY(gann_check_floating(gann_unary_name(f.op), x));
  GANN_CHECK(f.op != GANN_SOFTPLUS || (f.alpha != 0 && isfinite(f.alpha)),
             "softplus: beta cannot be %g", f.alpha);
  GANN_CHECK(f.op != GANN_POLYGAMMA ||
                 (f.alpha >= 0 && f.alpha <= GANN_MAX_POLYGAMMA_ORDER && f.alpha == floor(f.alpha)),
             "polygamma: the order must be a whole number from 0 to %d, not %g",
             GANN_MAX_POLYGAMMA_ORDER, f.alpha);
  if (f.op != GANN_CLAMP) return GANN_OK;
  GANN_CHECK(f.alpha <= f.beta, "clamp: %g to %g is not a range", f.alpha, f.beta);
  if (f.alpha > 0 || f.alpha != floor(f.alpha)) GANN_TRY(gann_check_value(x->dtype, f.alpha));
  if (f.beta < 0 || f.beta != floor(f.beta)) GANN_TRY(gann_check_value(x->dtype, f.beta));
  return GANN_OK;
}

// s (1 - s), the slope of the sigmoid s.
static gann_term sigmoid_slope(gann_expression *e, gann_term s) {
  return ex_mul(e, s, ex_complement(e, s));
}

static gann_term gaussian(gann_expression *e, gann_term x, double exponent_factor) {
  return ex_unary(e, GANN_EXP, ex_scale(e, ex_mul(e, x, x), exponent_factor));
}

// The derivative of the slope with respect to p, the point that the slope is taken from; NULL where
// it is 0. Made of recorded operations, it gives the derivatives of all higher orders too.
static gann_term curvature(gann_expression *e, gann_unary_function f, gann_term p) {
  switch (f.op) {
  case GANN_POWER:
    if (f.alpha == 0 || f.alpha == 1) return NULL;
    return ex_scale(e, ex_power(e, p, f.alpha - 2), f.alpha * (f.alpha - 1));
  case GANN_SQRT: return ex_scale(e, ex_power(e, p, -2), -0.5);
  case GANN_RSQRT: return ex_scale(e, ex_mul(e, p, p), -1.5);
  case GANN_EXP: return EX(e, gann_full, &(gann_shape){0}, 1, p->dtype, p->device);
  case GANN_EXPM1: return ex_unary(e, GANN_EXP, p);
  case GANN_LOG: return ex_scale(e, ex_power(e, p, -2), -1);
  case GANN_LOG1P: return ex_scale(e, ex_power(e, ex_shift(e, p, 1), -2), -1);
  case GANN_SIN:
  case GANN_COS: return ex_scale(e, ex_unary(e, f.op, p), -1);
  case GANN_TAN:
    return ex_scale(
        e, ex_mul(e, ex_unary(e, GANN_TAN, p), ex_power(e, ex_unary(e, GANN_COS, p), -2)), 2);
  case GANN_ASIN:
  case GANN_ACOS: {
    gann_term of_asin = ex_mul(e, p, ex_power(e, ex_complement(e, ex_mul(e, p, p)), -1.5));
    return f.op == GANN_ASIN ? of_asin : ex_scale(e, of_asin, -1);
  }
  case GANN_ATAN:
    return ex_scale(e, ex_mul(e, p, ex_power(e, ex_shift(e, ex_mul(e, p, p), 1), -2)), -2);
  case GANN_SINH:
  case GANN_COSH: return ex_unary(e, f.op, p);
  case GANN_TANH: return ex_scale(e, p, -2);
  case GANN_ERF: return ex_scale(e, ex_mul(e, p, gaussian(e, p, -1)), -2 * M_2_SQRTPI);
  case GANN_SIGMOID: return ex_shift(e, ex_scale(e, p, -2), 1);
  case GANN_ELU: {
    gann_term below = ex_indicator_with(e, GANN_LE, p, 0);
    gann_term power = ex_unary(e, GANN_EXP, ex_mask(e, p, below));
    return ex_scale(e, ex_mask(e, power, below), f.alpha * f.beta);
  }
  case GANN_SOFTPLUS:
    return ex_scale(e, sigmoid_slope(e, ex_unary(e, GANN_SIGMOID, ex_scale(e, p, f.alpha))),
                    f.alpha);
  case GANN_SOFTSIGN: {
    gann_term falloff = ex_power(e, ex_shift(e, ex_unary(e, GANN_ABS, p), 1), -3);
    return ex_scale(e, ex_mul(e, ex_unary(e, GANN_SIGN, p), falloff), -2);
  }
  case GANN_SILU: { // s (1 - s) (2 + p (1 - 2 s))
    gann_term s = ex_unary(e, GANN_SIGMOID, p);
    gann_term tilt = ex_mul(e, p, ex_shift(e, ex_scale(e, s, -2), 1));
    return ex_mul(e, sigmoid_slope(e, s), ex_shift(e, tilt, 2));
  }
  case GANN_GELU: // (2 - p^2) times the normal density
    return ex_scale(e, ex_mul(e, ex_shift(e, ex_mul(e, p, p), -2), gaussian(e, p, -0.5)),
                    -1 / sqrt(2 * M_PI));
  case GANN_LGAMMA: return EX(e, gann_unary, GANN_POLYGAMMA, p, 1, 0);
  case GANN_POLYGAMMA: return EX(e, gann_unary, GANN_POLYGAMMA, p, f.alpha + 2, 0);
  case GANN_NEG:
  case GANN_ABS:
  case GANN_SIGN:
  case GANN_FLOOR:
  case GANN_CEIL:
  case GANN_ROUND:
  case GANN_TRUNC:
  case GANN_CLAMP:
  case GANN_RECTIFY:
  case GANN_THRESHOLD:
  case GANN_UNARY_OP_COUNT: break;
  }
  return NULL;
}

enum { GRAD, POINT };

static gann_status infer_slope(const gann_call *call) {
  return gann_lay_out_like(call->outputs[0], call->inputs[POINT]);
}

static gann_status slope_forward(const gann_call *call) {
  const gann_tensor *grad = call->inputs[GRAD], *point = call->inputs[POINT];
  if (gann_needs_grad(call, POINT)) gann_save_input(call, GRAD);
  gann_save_input(call, POINT);
  return GANN_RUN(point->device, gann_unary_backward_kernel, call->outputs[0], call->attributes,
                  grad, point);
}

static gann_status slope_backward(const gann_backward_call *call) {
  gann_unary_function f = *(const gann_unary_function *)call->attributes;
  const gann_tensor *grad = &call->inputs[GRAD], *point = &call->inputs[POINT];
  if (call->grads[GRAD]) GANN_TRY(gann_unary_backward(call->grads[GRAD], f, call->grad, point));
  if (!call->grads[POINT]) return GANN_OK;
  GANN_EXPRESSION(e);
  gann_term bend = curvature(e, f, point);
  if (!bend) return e->status;
  return ex_result(call->grads[POINT], e, ex_mul(e, ex_mul(e, call->grad, grad), bend));
}

GANN_OP(SLOPE) = {.name = "unary_backward",
                  .attributes = GANN_ATTRIBUTES(gann_unary_function, op, alpha, beta),
                  .infer = infer_slope,
                  .forward = slope_forward,
                  .backward = slope_backward,
                  .records_backward = true};

gann_status gann_unary_backward(gann_tensor *out, gann_unary_function f, const gann_tensor *grad,
                                const gann_tensor *point) {
  return GANN_APPLY(out, &SLOPE, &f, grad, point);
}

static gann_status infer(const gann_call *call) {
  GANN_TRY(gann_check_unary(*(const gann_unary_function *)call->attributes, call->inputs[0]));
  return gann_lay_out_like(call->outputs[0], call->inputs[0]);
}

static gann_status forward(const gann_call *call) {
  const gann_unary_function *f = call->attributes;
  if (gann_slope_uses_output(*f))
    gann_save_output(call, 0);
  else
    gann_save_input(call, 0);
  return GANN_RUN(call->inputs[0]->device, gann_unary_kernel, call->outputs[0], f, call->inputs[0]);
}

static gann_status backward(const gann_backward_call *call) {
  gann_unary_function f = *(const gann_unary_function *)call->attributes;
  return gann_unary_backward(call->grads[0], f, call->grad,
                             gann_slope_uses_output(f) ? call->outputs : call->inputs);
}

static bool is_step(gann_unary_op op) { return op >= GANN_SIGN && op <= GANN_TRUNC; }

// A descriptor for each function, alike but for the name.
static gann_op functions[GANN_UNARY_OP_COUNT];
static const gann_attribute_table PARAMETERS = GANN_ATTRIBUTES(gann_unary_function, alpha, beta);

__attribute__((constructor)) static void register_functions(void) {
  for (gann_unary_op op = 0; op < GANN_UNARY_OP_COUNT; op++) {
    functions[op] = (gann_op){.name = gann_unary_name(op),
                              .attributes = PARAMETERS,
                              .infer = infer,
                              .forward = forward,
                              .backward = is_step(op) ? NULL : backward,
                              .records_backward = true};
    gann_register_op(&functions[op]);
  }
}

gann_status gann_unary(gann_tensor *out, gann_unary_op op, const gann_tensor *x, double alpha,
                       double beta) {
  GANN_CHECK(op < GANN_UNARY_OP_COUNT, "there is no unary operation %u", op);
  gann_unary_function f = {op, alpha, beta};
  return GANN_APPLY(out, &functions[op], &f, x);
}
