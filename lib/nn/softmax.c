// Softmax and its logarithm.
#include "core/op.h"
#include "nn/loss_kernels.h"
#include "ops/expression.h"

typedef struct softmax {
  bool logarithm;
} softmax;

static gann_status infer(const gann_call *call) {
  return gann_lay_out(call->outputs[0], call->inputs[0], &call->inputs[0]->shape);
}

static gann_status forward(const gann_call *call) {
  const softmax *options = call->attributes;
  GANN_AUTO gann_tensor packed = {0};
  GANN_TRY(gann_packed(&packed, call->inputs[0]));
  gann_save_output(call, 0);
  if (gann_numel(&packed) == 0) return GANN_OK;
  return GANN_RUN(packed.device, gann_softmax_kernel, call->outputs[0], &packed,
                  options->logarithm);
}

// With probabilities p along the last axis: p (g - sum(g p)), or g - p sum(g) for the logarithm.
static gann_status backward(const gann_backward_call *call) {
  bool logarithm = ((const softmax *)call->attributes)->logarithm;
  GANN_EXPRESSION(e);
  gann_term y = &call->outputs[0], p = logarithm ? ex_unary(e, GANN_EXP, y) : y;
  gann_term direct = logarithm ? call->grad : ex_mul(e, call->grad, y);
  gann_term shared = ex_mul(e, p, ex_sum(e, direct, y->shape.ndim - 1));
  return ex_result(call->grads[0], e, ex_sub(e, direct, shared));
}

GANN_OP(SOFTMAX) = {.name = "softmax",
                    .attributes = GANN_ATTRIBUTES(softmax, logarithm),
                    .infer = infer,
                    .forward = forward,
                    .backward = backward,
                    .records_backward = true};

static gann_status along_last_axis(gann_tensor *out, const gann_tensor *x, bool logarithm) {
  return GANN_APPLY(out, &SOFTMAX, &(softmax){logarithm}, x);
}

gann_status gann_softmax(gann_tensor *out, const gann_tensor *x, int axis, bool logarithm) {
  GANN_TRY(gann_check_floating("softmax", x));
  GANN_TRY(gann_check_axis("softmax", x, axis));
  int last = x->shape.ndim - 1;
  if (axis == last) return along_last_axis(out, x, logarithm);
  GANN_AUTO gann_tensor swapped = {0}, result = {0};
  GANN_TRY(gann_transpose(&swapped, x, axis, last));
  GANN_TRY(along_last_axis(&result, &swapped, logarithm));
  return gann_transpose(out, &result, axis, last);
}
