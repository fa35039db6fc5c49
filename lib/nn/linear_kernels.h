// The back end's kernels for linear layers. There is one operation, a geometric convolution: a
// dense layer is one of 1x1 images, and a transposed convolution is the gradient of one.
#pragma once

#include "algebra/algebra.h"
#include "algebra/scheme.h"
#include "core/backend.h"

// Output cell o reads, with tap t, input cell o * stride - padding + t * dilation. Cells outside
// the input are zero. The input may end before or after the last window.
typedef struct gann_conv_axis {
  int64_t input, output, taps, stride, dilation, padding;
} gann_conv_axis;

// The tensors of a call are contiguous and not empty. Whatever their shapes say, they hold
//   x       (x_blades, batch, rows.input, columns.input, groups, inputs)
//   weight  (algebra->blades, groups, outputs, inputs, rows.taps, columns.taps)
//   bias    (algebra->blades, groups, outputs)
//   y       (y_blades, batch, rows.output, columns.output, groups, outputs)
typedef struct gann_convolution {
  const gann_algebra *algebra;
  int x_blades, y_blades; // all of the algebra's, or the real one alone
  bool adjoint; // x and y swap roles in the product: where e_i e_j = s e_k, y_i gains s x_k w_j
  int64_t batch, groups, inputs, outputs;
  gann_conv_axis rows, columns;
  double slope; // scales y where it is not positive: at least 0, and 1 for no activation
} gann_convolution;

// Gradients to overwrite, or NULL where they are unwanted.
typedef struct gann_conv_grads {
  const gann_tensor *x, *weight, *bias;
} gann_conv_grads;

typedef gann_status gann_convolve_kernel(const gann_tensor *y, const gann_convolution *conv,
                                         const gann_tensor *x, const gann_tensor *weight,
                                         const gann_tensor *bias_or_null);
// `x` may be NULL unless the weight's gradient is wanted, and `y` is NULL when the slope is 1.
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
int gann_conv_terms(gann_blade_term terms[GANN_MAX_BLADE_TERMS], const gann_convolution *conv);
