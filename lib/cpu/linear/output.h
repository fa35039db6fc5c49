// The bias and the steps after a product, for every tuned path. The bias and the usual first steps
// are applied in registers. Later steps run on the cells just written, while those are in cache.
#pragma once

#include "cpu/linear/pairs.h"
#include "cpu/linear/paths.h"

// The gradient that reaches a layer, and where its sums for the bias go.
typedef struct output_gradient {
  const real *grad;
  const real *y; // NULL without a rectifier
  real *bias_sums;
} output_gradient;

GANN_INLINE void vec_add_to(real *to, vec v, int64_t count) {
  vec_store_up_to(to, vec_load_up_to(to, count) + v, count);
}

// What happens in registers: the bias, then any of a scale and shift, a residual sum and a
// rectifier, in that order.
typedef struct ending {
  const real *bias, *affine, *residual;
  real slope;
  int64_t channels;
  int steps; // how many of the convolution's that is
} ending;

// The next step, if it is of that kind and overwrites y.
static inline const gann_conv_step *next_step(const gann_convolution *conv, const real *y, int done,
                                              gann_step_kind kind) {
  if (done == conv->step_count) return NULL;
  const gann_conv_step *step = &conv->steps[done];
  return step->kind == kind && step->result == y && !step->mixes_blades ? step : NULL;
}

static inline ending ending_of(const gann_convolution *conv, const real *y,
                               const real *bias_or_null) {
  ending end = {.bias = bias_or_null, .slope = 1, .channels = conv->groups * conv->outputs};
  if (next_step(conv, y, end.steps, GANN_STEP_AFFINE))
    end.affine = conv->steps[end.steps++].operand;
  if (next_step(conv, y, end.steps, GANN_STEP_ADD)) end.residual = conv->steps[end.steps++].operand;
  const gann_conv_step *step = next_step(conv, y, end.steps, GANN_STEP_ACTIVATE);
  if (step && step->function.op == GANN_RECTIFY)
    end.slope = (real)conv->steps[end.steps++].function.alpha;
  return end;
}

// The same for one vector of channels, in one blade or a pair.
typedef struct channel_ending {
  vec scale, shift;
  vec floor; // 0 for a ReLU, and otherwise -infinity
  const real *residual;
  int64_t gap; // of the residual's lanes
  real slope;
  bool leaks; // the slope is neither 0 nor 1
} channel_ending;

// The pair's second blade is `apart` after the first, and its part of y is `lanes.gap` after.
GANN_INLINE channel_ending pair_ending_at(const ending *end, int64_t blade, int64_t apart,
                                          int64_t channel, lane_map lanes) {
  channel_ending own = {.scale = vec_splat(1),
                        .floor = vec_splat(end->slope == 0 ? 0 : -INFINITY),
                        .residual = end->residual,
                        .gap = lanes.gap,
                        .slope = end->slope,
                        .leaks = end->slope != 0 && end->slope != 1};
  lanes.gap = lanes.gap ? apart * end->channels : 0;
  if (end->bias) own.shift = load_lanes(end->bias + blade * end->channels + channel, lanes);
  if (!end->affine) return own;
  const real *scales = end->affine + 2 * blade * end->channels + channel;
  lanes.gap *= 2;
  own.scale = load_lanes(scales, lanes);
  own.shift = own.shift * own.scale + load_lanes(scales + end->channels, lanes);
  return own;
}

GANN_INLINE channel_ending ending_at(const ending *end, int64_t blade, int64_t channel,
                                     int64_t count) {
  return pair_ending_at(end, blade, 0, channel, (lane_map){count, 0});
}

// Code that is written out again under this condition has no branch for each vector.
GANN_INLINE bool is_branchless(channel_ending end) { return !end.residual && !end.leaks; }

// What y holds at `at`, given the product there.
GANN_INLINE vec end_vector(channel_ending end, vec v, int64_t at, int64_t count) {
  v = v * end.scale + end.shift;
  if (end.residual) v += load_lanes(end.residual + at, (lane_map){count, end.gap});
  return __builtin_expect(end.leaks, 0) ? vec_rectify(v, v, end.slope) : vec_max(end.floor, v);
}

// Runs the steps from `first` on, on some cells of y, counted through the batch, in all blades and
// channels; or, in parallel, on all of y.
void GANN_VARIANT(gann_finish_cells)(const gann_convolution *conv, real *y, int first,
                                     gann_span cells);
void GANN_VARIANT(gann_finish_output)(const gann_convolution *conv, real *y, int first);

// The gradient before the rectifier.
GANN_INLINE vec load_gradient(const output_gradient *from, int64_t at, lane_map lanes, real slope) {
  vec grad = load_lanes(from->grad + at, lanes);
  return from->y ? vec_rectify(load_lanes(from->y + at, lanes), grad, slope) : grad;
}

// For paths that do not fuse it: takes the gradient back through the rectifier and the bias.
// Points `grad` at the result, which is grad_y's data or a new block in `owned`.
gann_status GANN_VARIANT(gann_undo_output)(const real **grad, real **owned,
                                           const gann_tensor *grad_bias_or_null,
                                           const gann_convolution *conv, const gann_tensor *grad_y,
                                           const gann_tensor *y_or_null);
