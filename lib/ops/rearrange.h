// What the operations that move elements along axes share.
#pragma once

#include "core/op.h"
#include "ops/kernels.h"

// As gann_borrow_narrowed, with cells that lie `step` apart. Only a kernel's source may have a step
// of 0 or less.
static inline gann_tensor gann_borrow_stepped(const gann_tensor *x, int axis, int64_t start,
                                              int64_t length, int64_t step) {
  gann_tensor view = gann_borrow_narrowed(x, axis, start, length);
  if (length > 1) view.strides[axis] *= step;
  return view;
}

static inline gann_status gann_add_into(const gann_tensor *target, const gann_tensor *source) {
  return GANN_RUN(target->device, gann_binary_kernel, target, GANN_ADD, target, source, 1.0);
}

// The outermost axis in memory whose size is not 1. x has an axis.
static inline int gann_outermost_axis(const gann_tensor *x) {
  int order[GANN_MAX_DIMS], i = 0;
  gann_memory_order(order, x);
  while (i + 1 < x->shape.ndim && x->shape.sizes[order[i]] == 1) i++;
  return order[i];
}

// Fills `out` from x in several passes. It may run on any thread, and fails only for lack of
// memory.
typedef gann_status gann_passes(const gann_tensor *out, const gann_tensor *x,
                                const void *attributes);
// Runs the passes on bands of both tensors along an axis, so that they share the cache.
typedef gann_status gann_bands_kernel(gann_passes *passes, const gann_tensor *out,
                                      const gann_tensor *x, const void *attributes, int axis);

// Runs an operation's passes, in bands if the device gains by that. They must treat the slices of
// `axis` alike, unless it is -1.
static inline gann_status gann_run_passes(gann_passes *passes, const gann_call *call, int axis) {
  gann_tensor out = gann_borrow(call->outputs[0]), x = gann_borrow(call->inputs[0]);
  if (axis < 0 || !GANN_FIND_KERNEL(x.device, gann_bands_kernel))
    return passes(&out, &x, call->attributes);
  return GANN_RUN(x.device, gann_bands_kernel, passes, &out, &x, call->attributes, axis);
}
