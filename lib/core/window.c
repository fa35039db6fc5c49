#include "core/window.h"

#include <string.h>

#include "core/op.h"
#include "gann/ops.h"

gann_window gann_whole_window(const gann_shape *shape) {
  gann_window window = {.shape = *shape};
  gann_contiguous_strides(window.strides, shape);
  return window;
}

gann_window gann_window_of(const gann_tensor *view) {
  gann_window window = {.shape = view->shape, .offset = view->offset};
  memcpy(window.strides, view->strides, sizeof window.strides);
  return window;
}

void gann_place_window(gann_tensor *layout, const gann_window *window) {
  layout->shape = window->shape;
  layout->offset = window->offset;
  memcpy(layout->strides, window->strides, sizeof window->strides);
}

static gann_tensor borrow_window(const gann_tensor *x, const gann_window *window) {
  gann_tensor view = gann_borrow(x);
  gann_place_window(&view, window);
  view.offset += x->offset;
  return view;
}

static gann_status infer_window(const gann_call *call) {
  GANN_CHECK(gann_is_contiguous(call->inputs[0]), "window: the tensor must be contiguous");
  gann_tensor view = borrow_window(call->inputs[0], call->attributes);
  *call->outputs[0] = gann_layout_of(&view);
  return GANN_OK;
}

GANN_OP(WINDOW) = {.name = "window",
                   .kind = GANN_VIEWS,
                   .attributes = GANN_ATTRIBUTES(gann_window, shape, strides, offset),
                   .infer = infer_window};

static gann_status add_forward(const gann_call *call) {
  gann_tensor view = borrow_window(call->outputs[0], call->attributes);
  return gann_binary_in_place(&view, GANN_ADD, call->inputs[1], 1);
}

static gann_status add_backward(const gann_backward_call *call) {
  GANN_AUTO gann_tensor grad = {0};
  GANN_TRY(gann_contiguous(&grad, call->grad));
  if (call->grads[0]) gann_alias(call->grads[0], &grad);
  return call->grads[1] ? GANN_APPLY(call->grads[1], &WINDOW, call->attributes, &grad) : GANN_OK;
}

GANN_OP(ADD_TO_WINDOW) = {.name = "add_to_window",
                          .kind = GANN_OVERWRITES,
                          .attributes = GANN_ATTRIBUTES(gann_window, shape, strides, offset),
                          .forward = add_forward,
                          .backward = add_backward,
                          .records_backward = true};

gann_status gann_add_to_window(gann_tensor *sum, const gann_window *window,
                               const gann_tensor *part) {
  GANN_AUTO gann_tensor before = {0};
  gann_move(&before, sum);
  return GANN_APPLY(sum, &ADD_TO_WINDOW, window, &before, part);
}
