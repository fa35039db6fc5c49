// Softmax and its logarithm.
#include "core/autograd.h"
#include "gann/ops.h"
#include "nn/loss_kernels.h"

// With probabilities p along the last axis: p (g - sum(g p)), or g - p sum(g) for the logarithm.
static gann_status softmax_backward(const gann_backward_call *call) {
  const gann_tensor *y = &call->saved[0];
  bool logarithm = *(const bool *)call->context;
  GANN_AUTO gann_tensor p = {0}, direct = {0}, total = {0}, shared = {0};
  if (logarithm) {
    GANN_TRY(gann_unary(&p, GANN_EXP, y, 0, 0));
    gann_alias(&direct, call->grad);
  } else {
    gann_alias(&p, y);
    GANN_TRY(gann_mul(&direct, call->grad, y));
  }
  GANN_TRY(gann_sum(&total, &direct, y->shape.ndim - 1));
  GANN_TRY(gann_mul(&shared, &p, &total));
  return gann_sub(call->grads[0], &direct, &shared);
}

static const gann_op SOFTMAX = {.name = "softmax", .backward = softmax_backward};

static gann_status along_last_axis(gann_tensor *out, const gann_tensor *x, bool logarithm) {
  GANN_AUTO gann_tensor packed = {0};
  GANN_TRY(gann_packed(&packed, x));
  GANN_TRY(gann_new(out, x, &x->shape));
  if (gann_numel(x) > 0)
    GANN_TRY(GANN_RUN(x->device, gann_softmax_kernel, out, &packed, logarithm));
  return GANN_RECORD(out, &SOFTMAX, GANN_INPUTS(x), GANN_SAVED(out), GANN_CONTEXT(logarithm));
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
