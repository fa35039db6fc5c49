// Reversing and rotating axes.
#include "core/op.h"
#include "gann/rearrange.h"
#include "ops/rearrange.h"

typedef struct reversal {
  gann_shape axes;
} reversal;

static gann_status infer_flip(const gann_call *call) {
  const gann_shape *axes = &((const reversal *)call->attributes)->axes;
  bool named[GANN_MAX_DIMS] = {false};
  for (int i = 0; i < axes->ndim; i++) {
    int axis = (int)gann_max(-1, gann_min(axes->sizes[i], GANN_MAX_DIMS));
    GANN_TRY(gann_check_axis("flip", call->inputs[0], axis));
    GANN_CHECK(!named[axis], "flip: axis %d is named twice", axis + 1);
    named[axis] = true;
  }
  return gann_lay_out_like(call->outputs[0], call->inputs[0]);
}

static gann_status flip_forward(const gann_call *call) {
  const gann_shape *axes = &((const reversal *)call->attributes)->axes;
  gann_tensor reversed = gann_borrow(call->inputs[0]);
  for (int i = 0; i < axes->ndim; i++) {
    int64_t size = reversed.shape.sizes[axes->sizes[i]];
    reversed = gann_borrow_stepped(&reversed, (int)axes->sizes[i], size - 1, size, -1);
  }
  return GANN_RUN(reversed.device, gann_copy_kernel, call->outputs[0], &reversed);
}

static gann_status flip_backward(const gann_backward_call *call) {
  return gann_flip(call->grads[0], call->grad, &((const reversal *)call->attributes)->axes);
}

GANN_OP(FLIP) = {.name = "flip",
                 .attributes = GANN_ATTRIBUTES(reversal, axes),
                 .infer = infer_flip,
                 .forward = flip_forward,
                 .backward = flip_backward,
                 .records_backward = true};

gann_status gann_flip(gann_tensor *out, const gann_tensor *x, const gann_shape *axes) {
  return GANN_APPLY(out, &FLIP, &(reversal){*axes}, x);
}

typedef struct rotation {
  int axis;
  int64_t shift;
} rotation;

static gann_status infer_roll(const gann_call *call) {
  GANN_TRY(gann_check_axis("roll", call->inputs[0], ((const rotation *)call->attributes)->axis));
  return gann_lay_out_like(call->outputs[0], call->inputs[0]);
}

static gann_status copy_cells(const gann_call *call, int axis, int64_t to, int64_t from,
                              int64_t length) {
  gann_tensor target = gann_borrow_narrowed(call->outputs[0], axis, to, length);
  gann_tensor source = gann_borrow_narrowed(call->inputs[0], axis, from, length);
  return GANN_RUN(target.device, gann_copy_kernel, &target, &source);
}

static gann_status roll_forward(const gann_call *call) {
  const rotation *by = call->attributes;
  int64_t size = call->inputs[0]->shape.sizes[by->axis];
  int64_t wrapped = size > 0 ? (by->shift % size + size) % size : 0;
  GANN_TRY(copy_cells(call, by->axis, wrapped, 0, size - wrapped));
  return copy_cells(call, by->axis, 0, size - wrapped, wrapped);
}

static gann_status roll_backward(const gann_backward_call *call) {
  const rotation *by = call->attributes;
  return gann_roll(call->grads[0], call->grad, by->axis, -by->shift);
}

GANN_OP(ROLL) = {.name = "roll",
                 .attributes = GANN_ATTRIBUTES(rotation, axis, shift),
                 .infer = infer_roll,
                 .forward = roll_forward,
                 .backward = roll_backward,
                 .records_backward = true};

gann_status gann_roll(gann_tensor *out, const gann_tensor *x, int axis, int64_t shift) {
  rotation by = {axis, shift};
  return GANN_APPLY(out, &ROLL, &by, x);
}
