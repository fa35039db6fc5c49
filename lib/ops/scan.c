// Running sums along an axis.
#include "core/op.h"
#include "gann/ops.h"

typedef struct scan {
  int axis;
  bool reverse;
} scan;

static gann_status infer(const gann_call *call) {
  const scan *along = call->attributes;
  const gann_tensor *x = call->inputs[0];
  GANN_TRY(gann_check_axis(call->op->name, x, along->axis));
  return gann_lay_out_like(call->outputs[0], x);
}

static gann_status forward(const gann_call *call) {
  const scan *along = call->attributes;
  const gann_tensor *x = call->inputs[0];
  return GANN_RUN(x->device, gann_cumsum, call->outputs[0], x, along->axis, along->reverse);
}

// x[i] is a term of every sum from i on, so its gradient is the running sum the other way.
static gann_status backward(const gann_backward_call *call) {
  const scan *along = call->attributes;
  return gann_cumsum(call->grads[0], call->grad, along->axis, !along->reverse);
}

GANN_OP(CUMSUM) = {.name = "cumsum",
                   .attributes = GANN_ATTRIBUTES(scan, axis, reverse),
                   .infer = infer,
                   .forward = forward,
                   .backward = backward,
                   .records_backward = true};

gann_status gann_cumsum(gann_tensor *out, const gann_tensor *x, int axis, bool reverse) {
  GANN_AUTO gann_tensor wide = {0};
  GANN_TRY(gann_convert(&wide, x, x->dtype == GANN_UINT8 ? GANN_INT64 : x->dtype, x->device));
  scan along = {axis, reverse};
  return GANN_APPLY(out, &CUMSUM, &along, &wide);
}
