// The bias and the steps after a product, for every tuned path. The bias and a leading rectifier
// are applied in registers. Later steps run on the cells just written, while those are in cache.
#pragma once

#include "cpu/linear/paths.h"
#include "cpu/simd/vec.h"

// The gradient that reaches a layer, and where its sums for the bias go.
typedef struct output_gradient {
  const real *grad;
  const real *y; // NULL without a rectifier
  real *bias_sums;
} output_gradient;

GANN_INLINE void vec_add_to(real *to, vec v, int64_t count) {
  vec_store_up_to(to, vec_load_up_to(to, count) + v, count);
}

GANN_INLINE vec activate(vec v, real slope) { return slope == 1 ? v : vec_rectify(v, v, slope); }

static inline bool gann_has_later_steps(const gann_convolution *conv) {
  return conv->step_count > gann_leading_rectifiers(conv);
}

// Runs the later steps on some cells of y, counted through the batch, in all blades and channels.
void GANN_VARIANT(gann_finish_cells)(const gann_convolution *conv, real *y, gann_span cells);

// The gradient before the rectifier.
GANN_INLINE vec load_gradient(const output_gradient *from, int64_t at, int64_t count, real slope) {
  vec grad = vec_load_up_to(from->grad + at, count);
  return from->y ? vec_rectify(vec_load_up_to(from->y + at, count), grad, slope) : grad;
}

// For paths that do not fuse it: takes the gradient back through the rectifier and the bias.
// Points `grad` at the result, which is grad_y's data or a new block in `owned`.
gann_status GANN_VARIANT(gann_undo_output)(const real **grad, real **owned,
                                           const gann_tensor *grad_bias_or_null,
                                           const gann_convolution *conv, const gann_tensor *grad_y,
                                           const gann_tensor *y_or_null);
