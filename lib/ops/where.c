// A choice between two tensors by a mask, all of which broadcast.
#include "core/op.h"
#include "ops/kernels.h"
#include "ops/value.h"

enum { MASK, YES, NO };

// The result lies in memory as the largest input does.
static gann_status infer(const gann_call *call) {
  const gann_tensor *mask = call->inputs[MASK], *a = call->inputs[YES], *b = call->inputs[NO];
  GANN_TRY(gann_check_alike("where", a, b));
  GANN_TRY(gann_check_same_device("where", a, mask));
  gann_shape shape = {0};
  GANN_TRY(gann_broadcast_shapes(&shape, "where", &a->shape, &b->shape));
  GANN_TRY(gann_broadcast_shapes(&shape, "where", &mask->shape, &shape));
  const gann_tensor *largest = gann_numel(b) > gann_numel(a) ? b : a;
  gann_tensor like =
      gann_borrow_expanded(gann_numel(mask) > gann_numel(largest) ? mask : largest, &shape);
  like.dtype = a->dtype;
  return gann_lay_out_like(call->outputs[0], &like);
}

// The gradient has its own copy of the mask, so that the caller may reuse theirs.
static gann_status forward(const gann_call *call) {
  const gann_tensor *out = call->outputs[0];
  if (gann_needs_grad(call, YES) || gann_needs_grad(call, NO))
    GANN_TRY(gann_binary_with(call->workspace, GANN_NE, call->inputs[MASK], 0));
  gann_tensor inputs[3];
  for (int i = 0; i < 3; i++) inputs[i] = gann_borrow_expanded(call->inputs[i], &out->shape);
  return GANN_RUN(out->device, gann_where_kernel, out, &inputs[MASK], &inputs[YES], &inputs[NO]);
}

static gann_status backward(const gann_backward_call *call) {
  GANN_AUTO gann_tensor zero = {0};
  GANN_TRY(gann_new_zeros(&zero, call->grad, &(gann_shape){0}));
  if (call->grads[YES]) GANN_TRY(gann_where(call->grads[YES], call->workspace, call->grad, &zero));
  if (call->grads[NO]) GANN_TRY(gann_where(call->grads[NO], call->workspace, &zero, call->grad));
  return GANN_OK;
}

GANN_OP(WHERE) = {.name = "where",
                  .workspace_count = 1,
                  .infer = infer,
                  .forward = forward,
                  .backward = backward,
                  .records_backward = true};

gann_status gann_where(gann_tensor *out, const gann_tensor *mask, const gann_tensor *a,
                       const gann_tensor *b) {
  GANN_AUTO gann_tensor bytes = {0};
  if (mask->dtype != GANN_UINT8) GANN_TRY(gann_binary_with(&bytes, GANN_NE, mask, 0));
  return GANN_APPLY(out, &WHERE, NULL, bytes.storage ? &bytes : mask, a, b);
}
