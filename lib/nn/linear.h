// What the dense and convolutional layers share.
#pragma once

#include "nn/linear_kernels.h"

// Checks the operands' dtypes and devices and the stacking of x, and fills in the algebra, the
// blades and the slope of a convolution that so far has 1x1 images and one group.
gann_status gann_begin_linear(gann_convolution *conv, const char *op, const gann_algebra *algebra,
                              const gann_tensor *x, const gann_tensor *weight,
                              const gann_linear_fusion *fusion_or_null);

// The `axes` sizes of one blade of a weight.
gann_status gann_weight_sizes(const int64_t **sizes, const char *op, const gann_tensor *weight,
                              int blades, int axes);
gann_status gann_check_bias(const char *op, const gann_tensor *bias_or_null, const gann_tensor *x,
                            int blades, int64_t outputs);

// Runs and records a checked convolution, whose result is given `shape`. The operands have their
// axes in the kernels' order, and any strides.
gann_status gann_convolve(gann_tensor *out, const gann_shape *shape, const gann_convolution *conv,
                          const gann_tensor *x, const gann_tensor *weight,
                          const gann_tensor *bias_or_null);
// The transpose of that map from x to y, applied to `y`. The slope is 1.
gann_status gann_convolve_transposed(gann_tensor *out, const gann_shape *shape,
                                     const gann_convolution *conv, const gann_tensor *y,
                                     const gann_tensor *weight);
