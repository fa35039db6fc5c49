// Geometric algebras, and the linear layers over them.
#pragma once

#include "ops.h"
#include "rearrange.h"
#include "tensor.h"

enum { GANN_MAX_BLADES = 64, GANN_MAX_VECTORS = 9 };

// A Clifford algebra, or a subalgebra of one, with its blades in a fixed order. It never changes.
typedef struct gann_algebra gann_algebra;

// The basis vectors count from 1: `positive` of them square to 1, then `negative` to -1, then
// `degenerate` to 0. A blade is named by its vectors, as in "", "2" or "31" (which is -e13). The
// scalar comes first. Without names, the algebra has every blade, by grade and then by name.
gann_status gann_algebra_new(gann_algebra **out, int positive, int negative, int degenerate,
                             const char *const *names_or_null, int name_count);
void gann_algebra_release(gann_algebra *self);

int gann_algebra_blades(const gann_algebra *algebra);
const char *gann_algebra_blade_name(const gann_algebra *algebra, int blade);
// How many real products the linear layers spend on one product of multivectors.
int gann_algebra_real_products(const gann_algebra *algebra);
// Blade `left` times blade `right` is `sign` (1, -1 or 0) times blade `blade`.
gann_status gann_algebra_multiply(int *blade, int *sign, const gann_algebra *algebra, int left,
                                  int right);

// The linear layers compute y = x W + b over an algebra of N blades. Those of x and y are stacked
// on the first axis. With one blade, the weight and the bias may leave out their axis of blades.

typedef enum gann_step_kind {
  GANN_STEP_NONE,     // ends a list that is not full
  GANN_STEP_ADD,      // y + operand, as gann_add
  GANN_STEP_ACTIVATE, // op(y) on each blade, as gann_unary
  // A scale and shift for each channel, such as a norm's with fixed statistics. With N blades in y,
  // the operand is (N, 2, channels): each blade's scale and then its shift. Or it is
  // (N, N + 1, channels), and mixes the blades: each one's factors for all, and then its shift.
  GANN_STEP_AFFINE,
} gann_step_kind;

// An operation on a product's result y. It gives the values and gradients of the function that it
// names, but runs on each block of y while that is in cache.
typedef struct gann_step {
  gann_step_kind kind;
  gann_unary_op op;
  double alpha, beta;
  const gann_tensor *operand;
} gann_step;

enum { GANN_MAX_STEPS = 4 };

// Work of neighbouring layers that a linear layer does on the way. Zeros ask for none.
typedef struct gann_linear_fusion {
  bool real_input;  // x holds the real blade alone, and the others are zero
  bool real_output; // y is to hold the real blade alone
  bool rectify;     // last of all, y is scaled by `negative_slope` where it is not positive
  double negative_slope;
  gann_step after[GANN_MAX_STEPS]; // follow the bias, in this order
  // For gann_conv alone: its input is x and then this, as gann_cat joins them along the channels.
  const gann_tensor *joined;
} gann_linear_fusion;

// x (N B, ..., in), weight (N, out, in) and bias (N, out) give (N B, ..., out).
gann_status gann_dense(gann_tensor *out, const gann_algebra *algebra, const gann_tensor *x,
                       const gann_tensor *weight, const gann_tensor *bias_or_null,
                       const gann_linear_fusion *fusion_or_null);

enum { GANN_MAX_SPATIAL_AXES = 3 };

// Each array has an entry for each of the `axes` spatial axes, in their order.
typedef struct gann_conv_options {
  int axes; // 1 to 3
  bool channels_last;
  bool same; // pad as Keras's 'same' does, and ignore `padding`
  int64_t groups;
  int64_t strides[GANN_MAX_SPATIAL_AXES], dilation[GANN_MAX_SPATIAL_AXES];
  // Before and after. A transposed convolution crops this much, and then adds `output_padding`.
  int64_t padding[GANN_MAX_SPATIAL_AXES][2], output_padding[GANN_MAX_SPATIAL_AXES];
  gann_pad_mode padding_mode; // how x goes on beyond its ends, in either direction
} gann_conv_options;

// x is (N B, in, H, W) or (N B, H, W, in), and weight is (N, out, in / groups, kh, kw); one axis
// leaves out H and kh, and three add D and kd before them. Whatever its shape, the result has its
// channels last in memory.
gann_status gann_conv(gann_tensor *out, const gann_algebra *algebra, const gann_tensor *x,
                      const gann_tensor *weight, const gann_tensor *bias_or_null,
                      const gann_conv_options *options, const gann_linear_fusion *fusion_or_null);
// The same, with weight (N, in, out / groups, kh, kw). With 'same', the output is `strides` times
// as large as the input. Its fusion has neither `real_input` nor `real_output`.
gann_status gann_conv_transpose(gann_tensor *out, const gann_algebra *algebra, const gann_tensor *x,
                                const gann_tensor *weight, const gann_tensor *bias_or_null,
                                const gann_conv_options *options,
                                const gann_linear_fusion *fusion_or_null);
