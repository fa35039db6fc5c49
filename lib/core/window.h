// Windows: how a view's gradient is added in place into the gradient of the tensor that it shows.
// Each of T slices then costs its own size, and not the whole tensor's.
#pragma once

#include "core/tensor.h"

// Some of the elements of a contiguous tensor, each at most once.
typedef struct gann_window {
  gann_shape shape;
  int64_t strides[GANN_MAX_DIMS], offset;
} gann_window;

gann_window gann_whole_window(const gann_shape *shape);
gann_window gann_window_of(const gann_tensor *view);
// Gives a layout the window's shape, strides and offset.
void gann_place_window(gann_tensor *layout, const gann_window *window);

// Adds `part` to a window on `sum`, which is contiguous and which nothing else can see. It is an
// operation, and is recorded like any other.
gann_status gann_add_to_window(gann_tensor *sum, const gann_window *window,
                               const gann_tensor *part);
