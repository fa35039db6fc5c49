// The back end's kernels for linear layers. There is one operation, a geometric convolution: a
// dense layer is one of 1x1 images, and a transposed convolution is the gradient of one.
#pragma once

#include "algebra/algebra.h"
#include "algebra/scheme.h"
#include "core/backend.h"
#include "ops/kernels.h"

// Output cell o reads, with tap t, input cell o * stride - padding + t * dilation. Cells outside
// the input are zero. The input may end before or after the last window.
typedef struct gann_conv_axis {
  int64_t input, output, taps, stride, dilation, padding;
} gann_conv_axis;

static inline gann_conv_axis gann_single_cell(void) {
  gann_conv_axis axis = {1, 1, 1, 1, 1, 0};
  return axis;
}

// Whether each output cell sees the input cell under it, and no other.
static inline bool gann_is_pointwise(const gann_conv_axis *axis) {
  return axis->taps == 1 && axis->stride == 1 && axis->padding == 0 && axis->input == axis->output;
}

// A gann_step as kernels run it. It reads the result of the step before, or y if it is the first.
// Its result and a sum's operand are laid out like y, and its result may overwrite what it reads.
// Only the CPU's kernels are given GANN_STEP_AFFINE.
typedef struct gann_conv_step {
  gann_step_kind kind;
  gann_unary_function function;
  const void *operand;
  void *result;
  bool mixes_blades; // an affine step has a factor for each pair of blades
} gann_conv_step;

enum { GANN_MAX_CONV_STEPS = GANN_MAX_STEPS + 1 }; // with a fusion's closing rectifier

// The tensors of a call are contiguous and not empty. Whatever their shapes say, they hold
//   x       (x_blades, batch, depth.input, rows.input, columns.input, groups, inputs)
//   weight  (algebra->blades, groups, outputs, inputs, depth.taps, rows.taps, columns.taps)
//   bias    (algebra->blades, groups, outputs)
//   y       (y_blades, batch, depth.output, rows.output, columns.output, groups, outputs)
typedef struct gann_convolution {
  const gann_algebra *algebra;
  int x_blades, y_blades; // all of the algebra's, or the real one alone
  bool adjoint; // x and y swap roles in the product: where e_i e_j = s e_k, y_i gains s x_k w_j
  int64_t batch, groups, inputs, outputs;
  gann_conv_axis depth, rows, columns;
  const gann_conv_step *steps; // after the bias
  int step_count;
  // Unless it is NULL, this holds the last channels of each cell, and x the others.
  // Only the CPU's forward kernel is given it, with one group and no depth, and may decline.
  const gann_tensor *joined;
  // NULL, or a tensor for each role: empty ones in which the forward kernel may leave what the
  // backward kernel can use. x's serves only the weight's gradient, and the weight's only x's.
  gann_tensor *kept;
} gann_convolution;

// A kernel may decline a convolution that has depth, by returning GANN_UNSUPPORTED. It is then
// given the 2-D convolution below, on an input whose depth taps are unfolded into its channels.
static inline bool gann_has_depth(const gann_convolution *conv) {
  return conv->depth.input > 1 || !gann_is_pointwise(&conv->depth);
}

static inline gann_convolution gann_unfolded(const gann_convolution *conv) {
  gann_convolution flat = *conv;
  flat.batch *= conv->depth.output;
  flat.inputs *= conv->depth.taps;
  flat.depth = gann_single_cell();
  flat.kept = NULL; // an unfolded input is too large to keep
  return flat;
}

// 1 if the first step is a rectifier that keeps signs, and otherwise 0. Such a step overwrites y,
// which then tells where it scaled, so the backward kernel can take the gradient through it.
static inline int gann_leading_rectifiers(const gann_convolution *conv) {
  return conv->step_count > 0 && conv->steps->kind == GANN_STEP_ACTIVATE &&
         conv->steps->function.op == GANN_RECTIFY && conv->steps->function.alpha >= 0;
}

// The slope of that rectifier, or 1.
static inline double gann_conv_slope(const gann_convolution *conv) {
  return gann_leading_rectifiers(conv) ? conv->steps->function.alpha : 1;
}

// Gradients to overwrite, or NULL where they are unwanted.
typedef struct gann_conv_grads {
  const gann_tensor *x, *weight, *bias;
} gann_conv_grads;

typedef gann_status gann_convolve_kernel(const gann_tensor *y, const gann_convolution *conv,
                                         const gann_tensor *x, const gann_tensor *weight,
                                         const gann_tensor *bias_or_null);
// `x` may be NULL unless the weight's gradient is wanted, `weight` unless x's is, and `y` is NULL
// without steps. The only step that `conv` may have is a leading rectifier.
typedef gann_status gann_convolve_backward_kernel(const gann_conv_grads *grads,
                                                  const gann_convolution *conv,
                                                  const gann_tensor *grad_y, const gann_tensor *x,
                                                  const gann_tensor *weight, const gann_tensor *y);

// The schemes of a convolution. An adjoint one reads them with the roles of x and y swapped.
static inline const gann_scheme *gann_conv_table_scheme(const gann_convolution *conv) {
  bool real_x = conv->x_blades == 1, real_y = conv->y_blades == 1;
  return conv->adjoint ? conv->algebra->table_schemes[real_y][real_x]
                       : conv->algebra->table_schemes[real_x][real_y];
}

// The one with the fewest products. With a real x or y, the table has only one for each blade.
static inline const gann_scheme *gann_conv_scheme(const gann_convolution *conv) {
  return conv->x_blades > 1 && conv->y_blades > 1 ? conv->algebra->reduced_scheme
                                                  : gann_conv_table_scheme(conv);
}

// A nonzero entry of the product table, as a convolution uses it: blade[Y] of y gains
// sign * blade[X] of x * blade[W] of the weight.
typedef struct gann_blade_term {
  int8_t blade[GANN_ROLES], sign;
} gann_blade_term;

enum { GANN_MAX_BLADE_TERMS = GANN_MAX_BLADES * GANN_MAX_BLADES };

// Lists a convolution's terms, and returns their number.
static inline int gann_conv_terms(gann_blade_term terms[GANN_MAX_BLADE_TERMS],
                                  const gann_convolution *conv) {
  int count = 0;
  for (int i = 0; i < conv->algebra->blades; i++) {
    for (int j = 0; j < conv->algebra->blades; j++) {
      gann_unit_product entry = conv->algebra->table[i][j];
      int x = conv->adjoint ? entry.blade : i, y = conv->adjoint ? i : entry.blade;
      if (!entry.sign || x >= conv->x_blades || y >= conv->y_blades) continue;
      gann_blade_term term = {{(int8_t)x, (int8_t)j, (int8_t)y}, entry.sign};
      terms[count++] = term;
    }
  }
  return count;
}
