// Operations that move elements along axes. All are differentiable.
#pragma once

#include "tensor.h"

// A copy with the listed axes reversed.
gann_status gann_flip(gann_tensor *out, const gann_tensor *x, const gann_shape *axes);
// A copy in which cell i of the axis has moved to i + shift, around the end.
gann_status gann_roll(gann_tensor *out, const gann_tensor *x, int axis, int64_t shift);

// gann_copy into a result of gann_view_or_copy, for a caller that has changed the original alike.
gann_status gann_refresh_stand_in(gann_tensor *self, const gann_tensor *source);

// What lies beyond the ends of a b c.
typedef enum gann_pad_mode {
  GANN_PAD_ZEROS,     // 0 0 | a b c | 0 0
  GANN_PAD_REFLECT,   // c b | a b c | b a
  GANN_PAD_REPLICATE, // a a | a b c | c c
  GANN_PAD_CIRCULAR,  // b c | a b c | a b
} gann_pad_mode;

// Adds any number of cells at both ends of each axis, and then crops where a count is negative. The
// result has x's order of axes in memory.
gann_status gann_pad(gann_tensor *out, const gann_tensor *x, const gann_shape *before,
                     const gann_shape *after, gann_pad_mode mode);

// A view of cells 0, step, 2 step and so on.
gann_status gann_every(gann_tensor *out, const gann_tensor *x, int axis, int64_t step);
// A view of windows that start `step` cells apart. The axis counts the windows, and a new last axis
// holds the `size` cells of each.
gann_status gann_unfold(gann_tensor *out, const gann_tensor *x, int axis, int64_t size,
                        int64_t step);
// The transpose of gann_unfold: adds such windows into an axis of `length` cells.
gann_status gann_fold(gann_tensor *out, const gann_tensor *windows, int axis, int64_t length,
                      int64_t step);
