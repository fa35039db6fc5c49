// The CPU's ways to run a geometric convolution. choice_simd.c chooses among them.
#pragma once

#include "cpu/cpu.h"
#include "nn/linear_kernels.h"

typedef struct gann_linear_kernels {
  gann_convolve_kernel *convolve;
  gann_convolve_backward_kernel *convolve_backward;
} gann_linear_kernels;

// The definition, entry by entry of the product table, summed in double precision.
extern const gann_linear_kernels gann_plain_linear;

// The fastest of the tuned paths for each convolution.
GANN_DECLARE_VARIANTS(gann_linear_kernels, gann_tuned_linear);

// A scheme on windows or Winograd tiles, for any convolution with no depth, and on Winograd tiles
// for volumes that suit them.
GANN_DECLARE_VARIANTS(gann_linear_kernels, gann_scheme_linear);

// The product table on vectors of channels, for groups of one input and one output.
GANN_DECLARE_VARIANTS(gann_linear_kernels, gann_depthwise_linear);

// One product of all blades with all blades, for one group and few cells.
GANN_DECLARE_VARIANTS(gann_linear_kernels, gann_stacked_linear);

// One real convolution whose channels hold all the blades, for narrow layers.
GANN_DECLARE_VARIANTS(gann_linear_kernels, gann_folded_linear);

// The scheme engine over half the algebra, with two blades in each vector of channels.
GANN_DECLARE_VARIANTS(gann_linear_kernels, gann_paired_linear);

// The scheme engine on `gann_halved(conv)`, for square kernels of stride 1 or 2 with no dilation.
GANN_DECLARE_VARIANTS(gann_linear_kernels, gann_halved_linear);

static inline gann_conv_axis gann_halved_axis(gann_conv_axis axis) {
  int64_t taps = gann_ceil_div(axis.taps, 2);
  return (gann_conv_axis){axis.output + taps - 1, axis.output, taps, .stride = 1, .dilation = 1};
}

static inline gann_convolution gann_halved(const gann_convolution *conv) {
  gann_convolution halved = *conv;
  halved.inputs *= 4;
  halved.rows = gann_halved_axis(conv->rows);
  halved.columns = gann_halved_axis(conv->columns);
  return halved;
}

static inline bool gann_is_depthwise(const gann_convolution *conv) {
  return conv->groups > 1 && conv->inputs == 1 && conv->outputs == 1;
}

static inline bool gann_suits_winograd(const gann_convolution *conv) {
  return conv->rows.stride == 1 && conv->columns.stride == 1 &&
         conv->rows.taps == conv->columns.taps && conv->rows.taps >= 2 && conv->rows.taps <= 5;
}

enum { GANN_MAX_DEPTH_TAPS = 8 };

static inline bool gann_suits_volume_tiles(const gann_convolution *conv) {
  return gann_suits_winograd(conv) && conv->depth.stride == 1 &&
         conv->depth.taps <= GANN_MAX_DEPTH_TAPS &&
         (conv->depth.taps - 1) * conv->depth.dilation <= 2L * GANN_MAX_DEPTH_TAPS;
}

static inline int64_t gann_output_cells(const gann_convolution *conv) {
  return conv->batch * conv->depth.output * conv->rows.output * conv->columns.output;
}

// A layer on images starts threads sooner than a dense one. Its neighbours are likely to use them,
// and so to leave their parts of the images in each core's cache.
static inline int gann_conv_threads(const gann_convolution *conv, double cycles) {
  double work = conv->rows.input * conv->columns.input > 1 ? 3 * cycles : cycles;
  return gann_threads_for((int64_t)(work < 1e15 ? work : 1e15));
}

typedef struct gann_span {
  int64_t first, end;
} gann_span;

// Part `part` of `parts` nearly equal ones.
static inline gann_span gann_share(gann_span whole, int64_t part, int64_t parts) {
  if (parts == 1) return whole;
  int64_t length = whole.end - whole.first;
  return (gann_span){whole.first + length * part / parts,
                     whole.first + length * (part + 1) / parts};
}

// Which of the positions start + i * step, for i below `count`, lie inside `bounds`.
static inline gann_span gann_clip(int64_t start, int64_t step, int64_t count, gann_span bounds) {
  gann_span inside = {0, count};
  while (inside.first < count && start + inside.first * step < bounds.first) inside.first++;
  while (inside.end > inside.first && start + (inside.end - 1) * step >= bounds.end) inside.end--;
  return inside;
}

// The channels of a cell that the joined input holds, and those that x itself does.
static inline int64_t gann_joined_inputs(const gann_convolution *conv) {
  return conv->joined ? conv->joined->shape.sizes[conv->joined->shape.ndim - 1] : 0;
}

static inline int64_t gann_own_inputs(const gann_convolution *conv) {
  return conv->groups * conv->inputs - gann_joined_inputs(conv);
}

static inline void *gann_data_or_null(const gann_tensor *x) { return x ? gann_data(x) : NULL; }
