// Steps and sliding windows along an axis, and the transpose of the windows.
#include <inttypes.h>

#include "core/op.h"
#include "gann/rearrange.h"
#include "ops/rearrange.h"

typedef struct windowing {
  int axis;
  int64_t length, size, step; // of the axis, of a window, and between windows
} windowing;

static gann_status check_windows(const char *op, windowing by) {
  GANN_CHECK(by.size >= 1 && by.size <= by.length && by.step >= 1,
             "%s: cannot take windows of %" PRId64 ", in steps of %" PRId64 ", from the %" PRId64
             " slices of axis %d",
             op, by.size, by.step, by.length, by.axis + 1);
  return GANN_OK;
}

static int64_t window_count(windowing by) { return (by.length - by.size) / by.step + 1; }

static gann_tensor borrow_windows(const gann_tensor *x, windowing by) {
  gann_tensor view = gann_borrow_stepped(x, by.axis, 0, window_count(by), by.step);
  view.strides[view.shape.ndim] = x->strides[by.axis];
  view.shape.sizes[view.shape.ndim++] = by.size;
  return view;
}

static gann_status infer_every(const gann_call *call) {
  const windowing *given = call->attributes;
  const gann_tensor *x = call->inputs[0];
  GANN_TRY(gann_check_axis("a range", x, given->axis));
  GANN_CHECK(given->step >= 1, "a range cannot have the step %" PRId64, given->step);
  int64_t size = x->shape.sizes[given->axis], count = size > 0 ? (size - 1) / given->step + 1 : 0;
  gann_tensor view = gann_borrow_stepped(x, given->axis, 0, count, given->step);
  *call->outputs[0] = gann_layout_of(&view);
  return GANN_OK;
}

GANN_OP(EVERY) = {.name = "every",
                  .kind = GANN_VIEWS,
                  .attributes = GANN_ATTRIBUTES(windowing, axis, step),
                  .infer = infer_every};

gann_status gann_every(gann_tensor *out, const gann_tensor *x, int axis, int64_t step) {
  windowing by = {.axis = axis, .step = step};
  return GANN_APPLY(out, &EVERY, &by, x);
}

static gann_status infer_unfold(const gann_call *call) {
  windowing by = *(const windowing *)call->attributes;
  const gann_tensor *x = call->inputs[0];
  GANN_TRY(gann_check_axis("unfold", x, by.axis));
  GANN_CHECK(x->shape.ndim < GANN_MAX_DIMS, "unfold: a tensor has at most %d axes", GANN_MAX_DIMS);
  by.length = x->shape.sizes[by.axis];
  GANN_TRY(check_windows("unfold", by));
  gann_tensor view = borrow_windows(x, by);
  *call->outputs[0] = gann_layout_of(&view);
  int64_t count = 0;
  return gann_count_elements(&count, &view.shape);
}

static gann_status unfold_backward(const gann_backward_call *call) {
  const windowing *by = call->attributes;
  return gann_fold(call->grads[0], call->grad, by->axis, call->inputs[0].shape.sizes[by->axis],
                   by->step);
}

GANN_OP(UNFOLD) = {.name = "unfold",
                   .kind = GANN_REPEATS,
                   .attributes = GANN_ATTRIBUTES(windowing, axis, size, step),
                   .infer = infer_unfold,
                   .backward = unfold_backward,
                   .records_backward = true};

gann_status gann_unfold(gann_tensor *out, const gann_tensor *x, int axis, int64_t size,
                        int64_t step) {
  windowing by = {.axis = axis, .size = size, .step = step};
  return GANN_APPLY(out, &UNFOLD, &by, x);
}

static windowing windowing_of(const void *attributes, const gann_tensor *windows) {
  windowing by = *(const windowing *)attributes;
  by.size = windows->shape.sizes[windows->shape.ndim - 1];
  return by;
}

static gann_status infer_fold(const gann_call *call) {
  const gann_tensor *windows = call->inputs[0];
  int axis = ((const windowing *)call->attributes)->axis;
  GANN_CHECK(axis >= 0 && axis < windows->shape.ndim - 1,
             "fold: %s has no windows along axis %" PRId64, GANN_SIZES(windows), (int64_t)axis + 1);
  windowing by = windowing_of(call->attributes, windows);
  GANN_TRY(check_windows("fold", by));
  GANN_CHECK(windows->shape.sizes[axis] == window_count(by),
             "fold: needs %" PRId64 " windows, not %s", window_count(by), GANN_SIZES(windows));
  gann_shape shape = windows->shape;
  shape.ndim--;
  shape.sizes[axis] = by.length;
  return gann_lay_out(call->outputs[0], windows, &shape);
}

static gann_status fold_forward(const gann_call *call) {
  const gann_tensor *windows = call->inputs[0], *out = call->outputs[0];
  windowing by = windowing_of(call->attributes, windows);
  GANN_TRY(GANN_RUN(out->device, gann_fill_kernel, out, 0.0));
  // The same `step` cells of all windows do not overlap, so they are added at once; or, if that is
  // fewer passes, one window at a time.
  gann_tensor places = borrow_windows(out, by);
  bool by_window = window_count(by) < gann_ceil_div(by.size, by.step);
  int cut = by_window ? by.axis : places.shape.ndim - 1;
  int64_t total = places.shape.sizes[cut], piece = by_window ? 1 : by.step;
  for (int64_t start = 0; start < total; start += piece) {
    gann_tensor target = gann_borrow_narrowed(&places, cut, start, gann_min(piece, total - start));
    gann_tensor source = gann_borrow_narrowed(windows, cut, start, target.shape.sizes[cut]);
    GANN_TRY(gann_add_into(&target, &source));
  }
  return GANN_OK;
}

static gann_status fold_backward(const gann_backward_call *call) {
  windowing by = windowing_of(call->attributes, &call->inputs[0]);
  return gann_unfold(call->grads[0], call->grad, by.axis, by.size, by.step);
}

GANN_OP(FOLD) = {.name = "fold",
                 .attributes = GANN_ATTRIBUTES(windowing, axis, length, step),
                 .infer = infer_fold,
                 .forward = fold_forward,
                 .backward = fold_backward,
                 .records_backward = true};

gann_status gann_fold(gann_tensor *out, const gann_tensor *windows, int axis, int64_t length,
                      int64_t step) {
  windowing by = {.axis = axis, .length = length, .step = step};
  return GANN_APPLY(out, &FOLD, &by, windows);
}
