// Softmax and its logarithm, along any axis.
#include "core/op.h"
#include "gann/loss.h"
#include "ops/expression.h"
#include "ops/reduce_kernels.h"

typedef struct softmax {
  int axis;
  bool logarithm;
} softmax;

static gann_status infer(const gann_call *call) {
  const gann_tensor *x = call->inputs[0];
  GANN_TRY(gann_check_floating("softmax", x));
  GANN_TRY(gann_check_axis("softmax", x, ((const softmax *)call->attributes)->axis));
  return gann_lay_out_like(call->outputs[0], x);
}

static gann_status forward(const gann_call *call) {
  const softmax *options = call->attributes;
  const gann_tensor *x = call->inputs[0];
  gann_save_output(call, 0);
  return GANN_RUN(x->device, gann_softmax, call->outputs[0], x, options->axis, options->logarithm);
}

// With probabilities p: p (g - sum(g p)), or g - p sum(g) for the logarithm.
static gann_status backward(const gann_backward_call *call) {
  const softmax *options = call->attributes;
  gann_term y = &call->outputs[0];
  gann_softmax_backward_kernel *fused = GANN_FIND_KERNEL(y->device, gann_softmax_backward_kernel);
  if (fused && !gann_is_recording()) {
    GANN_TRY(gann_empty_like(call->grads[0], y));
    return fused(call->grads[0], call->grad, y, options->axis, options->logarithm);
  }
  GANN_EXPRESSION(e);
  gann_term p = options->logarithm ? ex_unary(e, GANN_EXP, y) : y;
  gann_term direct = options->logarithm ? call->grad : ex_mul(e, call->grad, y);
  gann_term shared = ex_mul(e, p, ex_sum(e, direct, options->axis));
  return ex_result(call->grads[0], e, ex_sub(e, direct, shared));
}

GANN_OP(SOFTMAX) = {.name = "softmax",
                    .attributes = GANN_ATTRIBUTES(softmax, axis, logarithm),
                    .infer = infer,
                    .forward = forward,
                    .backward = backward,
                    .records_backward = true};

gann_status gann_softmax(gann_tensor *out, const gann_tensor *x, int axis, bool logarithm) {
  softmax options = {axis, logarithm};
  return GANN_APPLY(out, &SOFTMAX, &options, x);
}
