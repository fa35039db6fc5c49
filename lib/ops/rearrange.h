// What the operations that move elements along axes share.
#pragma once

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
