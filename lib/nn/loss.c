#include "nn/loss.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "gann/cuda.h"
#include "ops/expression.h"

gann_status gann_infer_loss(const gann_call *call) {
  return gann_lay_out(call->outputs[0], call->inputs[0], &(gann_shape){0});
}

gann_status gann_prepare_loss_gradient(const gann_call *call, int input) {
  const gann_tensor *x = call->inputs[input];
  return gann_needs_grad(call, input) ? gann_new(&call->workspace[input], x, &x->shape) : GANN_OK;
}

gann_status gann_loss_backward(const gann_backward_call *call) {
  for (int i = 0; i < call->input_count; i++)
    if (call->grads[i]) GANN_TRY(gann_mul(call->grads[i], &call->workspace[i], call->grad));
  return GANN_OK;
}

static gann_shape squeezed(const gann_shape *shape) {
  gann_shape out = {0};
  for (int axis = 0; axis < shape->ndim; axis++)
    if (shape->sizes[axis] != 1) out.sizes[out.ndim++] = shape->sizes[axis];
  return out;
}

gann_status gann_check_loss_target(const char *op, const gann_tensor *x, const gann_tensor *target,
                                   const gann_shape *expected) {
  GANN_TRY(gann_check_same_device(op, x, target));
  gann_shape wanted = squeezed(expected), given = squeezed(&target->shape);
  GANN_CHECK(gann_same_shape(&wanted, &given),
             "%s: the input is %s, so the target must be %s, not %s", op, GANN_SIZES(x),
             gann_describe_shape(expected).text, GANN_SIZES(target));
  return GANN_OK;
}

// On the GPU, it is the next read that fails.
static gann_status check_weights(const char *op, const char *what, const gann_tensor *weights) {
  char message[128];
  snprintf(message, sizeof message, "%s: %s weights must be finite and not negative", op, what);
  GANN_EXPRESSION(e);
  // The root of a negative weight is NaN.
  gann_term total = ex_sum(e, ex_add(e, weights, ex_unary(e, GANN_SQRT, weights)), GANN_ALL_AXES);
  GANN_AUTO gann_tensor result = {0};
  GANN_TRY(ex_result(&result, e, total));
  if (result.device == GANN_CUDA) return gann_cuda_expect(&result, NULL, message);
  double value = 0;
  GANN_TRY(gann_item(&value, &result));
  GANN_CHECK(isfinite(value), "%s", message);
  return GANN_OK;
}

gann_status gann_read_loss_weights(gann_tensor *out, const char *op, const char *what,
                                   const gann_tensor *weights, const gann_tensor *like,
                                   int64_t count) {
  if (!weights) return GANN_OK;
  GANN_CHECK(gann_numel(weights) == count, "%s: needs %" PRId64 " %s weights, not %s", op, count,
             what, GANN_SIZES(weights));
  GANN_AUTO gann_tensor converted = {0}, flat = {0};
  gann_tensor view = gann_borrow(weights);
  GANN_TRY(gann_convert(&converted, &view, like->dtype, like->device));
  GANN_TRY(gann_reshape(&flat, &converted, GANN_SHAPE(count)));
  GANN_TRY(gann_contiguous(out, &flat));
  return check_weights(op, what, out);
}

gann_status gann_check_loss_values(gann_call call) {
  GANN_AUTO gann_tensor loss = {0};
  call.outputs = (gann_tensor *const[]){&loss};
  bool was_recording = gann_set_recording(false);
  gann_status status = gann_apply(&call);
  gann_set_recording(was_recording);
  return status;
}
