// The cross product.
#include <inttypes.h>

#include "core/op.h"
#include "ops/kernels.h"

typedef struct crossing {
  int axis;
} crossing;

static bool has_three(const gann_tensor *x, int from_end) {
  return from_end <= x->shape.ndim && x->shape.sizes[x->shape.ndim - from_end] == 3;
}

static gann_status infer(const gann_call *call) {
  int axis = ((const crossing *)call->attributes)->axis;
  const gann_tensor *a = call->inputs[0], *b = call->inputs[1];
  GANN_TRY(gann_check_floating("cross", a));
  GANN_TRY(gann_check_alike("cross", a, b));
  gann_shape shape;
  GANN_TRY(gann_broadcast_shapes(&shape, "cross", &a->shape, &b->shape));
  GANN_CHECK(axis >= 0 && axis < shape.ndim && has_three(a, shape.ndim - axis) &&
                 has_three(b, shape.ndim - axis),
             "cross: %s and %s must both have the size 3 on axis %" PRId64, GANN_SIZES(a),
             GANN_SIZES(b), (int64_t)axis + 1);
  gann_tensor like = gann_borrow_expanded(a, &shape);
  return gann_lay_out_like(call->outputs[0], &like);
}

static gann_status forward(const gann_call *call) {
  gann_tensor *out = call->outputs[0], operands[2];
  for (int i = 0; i < 2; i++) {
    if (gann_needs_grad(call, 1 - i)) gann_save_input(call, i);
    operands[i] = gann_borrow_expanded(call->inputs[i], &out->shape);
  }
  return GANN_RUN(out->device, gann_cross, out, &operands[0], &operands[1],
                  ((const crossing *)call->attributes)->axis);
}

// grad . (a x b) = a . (b x grad) = b . (grad x a)
static gann_status backward(const gann_backward_call *call) {
  int axis = ((const crossing *)call->attributes)->axis;
  if (call->grads[0]) GANN_TRY(gann_cross(call->grads[0], &call->inputs[1], call->grad, axis));
  if (call->grads[1]) GANN_TRY(gann_cross(call->grads[1], call->grad, &call->inputs[0], axis));
  return GANN_OK;
}

GANN_OP(CROSS) = {.name = "cross",
                  .attributes = GANN_ATTRIBUTES(crossing, axis),
                  .infer = infer,
                  .forward = forward,
                  .backward = backward,
                  .records_backward = true};

gann_status gann_cross(gann_tensor *out, const gann_tensor *a, const gann_tensor *b, int axis) {
  return GANN_APPLY(out, &CROSS, &(crossing){axis}, a, b);
}
