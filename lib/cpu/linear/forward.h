// Paths that have a forward kernel alone. They read x and write y in place, with no blocks of
// tiles between, which pays where a layer has few products for each element that it moves.
#pragma once

#include "cpu/linear/output.h"

// The cycles are in the units of gann_plan_cycles, and infinite for a layer that the path does not
// take. A pointwise convolution must come as a dense layer.
typedef struct forward_path {
  double (*cycles)(const gann_convolution *conv, const real *x);
  gann_linear_kernels kernels;
} forward_path;

// Real depthwise layers with square kernels of 3 or 5 taps, at stride 1 or 2.
extern const forward_path GANN_VARIANT(gann_stencil_path);
// Convolutions of a real image with few channels, as a network's first layer is.
extern const forward_path GANN_VARIANT(gann_direct_path);
// Dense layers with few outputs, as a network's last layer is.
extern const forward_path GANN_VARIANT(gann_dots_path);
// Real dense layers whose input is largely zeros, as it is after a rectifier.
extern const forward_path GANN_VARIANT(gann_sparse_path);

static inline bool gann_is_dense(const gann_convolution *conv) {
  return conv->groups == 1 && conv->rows.input == 1 && conv->columns.input == 1 &&
         gann_is_pointwise(&conv->rows) && gann_is_pointwise(&conv->columns);
}

// Writes one vector of y, given the product there.
GANN_INLINE void store_ended(real *y, channel_ending end, vec v, int64_t at, int64_t count) {
  end.gap = 0; // as it is, but the compiler loses sight of that in an array
  vec_store_up_to(y + at, end_vector(end, v, at, count), count);
}

// Several for each thread if the work is long, so that the others can take over from one that is
// delayed.
static inline int64_t gann_tasks_for(int threads, int64_t work) {
  return threads * (threads == 1 ? 1 : gann_max(1, gann_min(work / threads >> 20, 4)));
}
