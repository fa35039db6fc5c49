// The back end's kernels for norms, pools and dropout. Callers have checked the arguments and
// allocated the outputs. Every tensor is contiguous and has elements. An image is
// (blades * batch, height, width, channels).
#pragma once

#include "core/backend.h"
#include "core/formula.h"
#include "core/random.h"
#include "gann/layers.h"
#include "ops/kernels.h"

// How windows slide along one axis of `extent` cells, with padding before and after them.
// Adaptive windows have no stride or padding: window i of n covers the cells from
// floor(i extent / n) up to ceil((i + 1) extent / n), and `size` is the most that one may have.
typedef struct gann_slide {
  int64_t extent, size, stride, before, after;
  int64_t adaptive_windows; // or 0
} gann_slide;

// A window starts at `start`, perhaps in the padding, and covers the image from `first` up to
// `end`: always a cell or more.
typedef struct gann_pool_window {
  int64_t start, first, end;
} gann_pool_window;

typedef struct gann_pool_call {
  gann_pool_kind kind;
  gann_slide rows, columns;
  int blades; // stacked in the samples; a hint for sharing them among threads, or 0
} gann_pool_call;

GANN_FORMULA bool gann_pool_selects(gann_pool_kind kind) {
  return kind == GANN_POOL_MAX || kind == GANN_POOL_MODULUS;
}

GANN_FORMULA gann_pool_window gann_window_span(gann_slide slide, int64_t window) {
  int64_t start = window * slide.stride - slide.before, end = start + slide.size;
  if (slide.adaptive_windows) {
    start = window * slide.extent / slide.adaptive_windows;
    end = ((window + 1) * slide.extent - 1) / slide.adaptive_windows + 1;
  }
  gann_pool_window span = {start, start > 0 ? start : 0, end < slide.extent ? end : slide.extent};
  return span;
}

// This axis's factor of an average's divisor.
GANN_FORMULA int64_t gann_window_cells(gann_pool_kind kind, gann_slide slide, int64_t window) {
  gann_pool_window span = gann_window_span(slide, window);
  if (kind != GANN_POOL_PADDED_AVERAGE || slide.adaptive_windows) return span.end - span.first;
  int64_t room = slide.extent + slide.after - span.start;
  return slide.size < room ? slide.size : room;
}

// Which of the axis's `windows` cover a cell: those from `first` up to `end`, perhaps none.
GANN_FORMULA gann_pool_window gann_windows_over(gann_slide slide, int64_t windows, int64_t cell) {
  if (slide.adaptive_windows) { // the same rule, with cells and windows swapped
    gann_slide inverse = {windows, 0, 0, 0, 0, slide.extent};
    return gann_window_span(inverse, cell);
  }
  int64_t padded = cell + slide.before, end = padded / slide.stride + 1;
  int64_t first = padded < slide.size ? 0 : (padded - slide.size) / slide.stride + 1;
  gann_pool_window span = {first, first, end < windows ? end : windows};
  return span;
}

// Where the batch is the rows of all the ranks, a kernel pools the centres before its forward sums,
// and each pass's sums after it. `records` is the tensor that holds the job's.
struct gann_norm_job;
typedef struct gann_norm_ranks {
  gann_status (*pool_centres)(const struct gann_norm_job *job, const gann_tensor *records);
  gann_status (*pool_sums)(struct gann_norm_job *job, const gann_tensor *records);
} gann_norm_ranks;

// NULL while the batch is this process's alone.
const gann_norm_ranks *gann_ranks_of_batch(void);

// What a norm's forward and backward kernels share.
typedef struct gann_norm_call {
  gann_normalization options;
  const gann_tensor *x; // an image
  // float64, one record of norm_math.h for each group of coupled blades and each channel. The
  // forward kernel fills it, and the backward one leaves it as it is.
  const gann_tensor *records;
  // NULL unless max pooling is fused, over whole windows that lie side by side. Then it has the
  // output's shape, and the forward kernel fills it with the x of each window's winner.
  const gann_tensor *picked;
  int64_t pool_height, pool_width;
  const gann_norm_ranks *ranks; // NULL unless the statistics are taken over all the ranks
  // What follows the rectifier, where there is no pooling: a sum with an image, and a function.
  // Either may be NULL. The backward kernel gets the residual only if the function's slope needs
  // it.
  const gann_tensor *residual;
  const gann_unary_function *function;
  // Going backward through a function: the output, if its slope is computed from that; and an image
  // to fill with the gradient before it, which may be the same as `grad_x`.
  const gann_tensor *output, *grad_sum;
} gann_norm_call;

// Shaped as for gann_batch_norm. Either may be NULL.
typedef struct gann_norm_affine {
  const gann_tensor *gamma, *beta;
} gann_norm_affine;

typedef gann_status gann_norm_kernel(const gann_tensor *out, const gann_norm_call *call,
                                     gann_norm_affine affine, const gann_tensor *running_mean,
                                     const gann_tensor *running_spread);
// `grad_x` is NULL if unwanted. On the CPU it may be the same as `grad`.
typedef gann_status gann_norm_backward_kernel(const gann_tensor *grad_x,
                                              gann_norm_affine grad_affine,
                                              const gann_norm_call *call, const gann_tensor *grad);
// Optional: whether `norm` takes `picked`. It never gets it with whitening or a negative slope.
typedef bool gann_norm_fuses_pooling_kernel(void);
// Optional: whether it takes a `residual` and a `function`.
typedef bool gann_norm_fuses_steps_kernel(void);

// A selecting pool writes to `winners`, unless that is NULL, each winner's cell in its window,
// counted row by row from the window's start, in out's shape and dtype. It compares x itself, or
// for GANN_POOL_MODULUS `keys`, an image of one blade.
typedef gann_status gann_pool_kernel(const gann_tensor *out, const gann_tensor *winners,
                                     const gann_pool_call *call, const gann_tensor *x,
                                     const gann_tensor *keys);
typedef gann_status gann_pool_backward_kernel(const gann_tensor *grad_x, const gann_pool_call *call,
                                              const gann_tensor *grad, const gann_tensor *winners);

// Copies each window's given winner from x.
typedef gann_status gann_pool_pick_kernel(const gann_tensor *out, const gann_pool_call *call,
                                          const gann_tensor *x, const gann_tensor *winners);

// `out` is one blade of the image x: the root of the sum of their squares.
typedef gann_status gann_modulus_kernel(const gann_tensor *out, const gann_tensor *x);

// Element i is 0 if word i % 4 of the key's block i / 4 is below `threshold`, and else `kept`.
typedef gann_status gann_dropout_mask_kernel(const gann_tensor *mask, uint32_t threshold,
                                             double kept, gann_random_key key);
