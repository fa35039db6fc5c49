// What the dense and convolutional layers share.
#pragma once

#include "nn/linear_kernels.h"

// A call of a linear layer.
typedef struct gann_linear_call {
  const char *op;                       // for messages
  gann_convolution conv;                // without steps
  const gann_tensor *x, *weight, *bias; // in the kernels' order of axes, with any strides
  const gann_tensor *joined;            // likewise, or NULL: see gann_convolution
  gann_shape shape;                     // of the result, likewise
  bool channels_first; // the caller sees the result, and gives the steps' operands, in that order
  gann_step steps[GANN_MAX_CONV_STEPS];
  int step_count;
} gann_linear_call;

// Checks the operands' dtypes and devices, the stacking of x and the steps. The convolution so far
// has 1x1 images and one group.
gann_status gann_begin_linear(gann_linear_call *call, const char *op, const gann_algebra *algebra,
                              const gann_tensor *x, const gann_tensor *weight,
                              const gann_tensor *bias_or_null,
                              const gann_linear_fusion *fusion_or_null);

// The `axes` sizes of one blade of the weight.
gann_status gann_weight_sizes(const int64_t **sizes, const gann_linear_call *call, int axes);
gann_status gann_check_bias(const gann_linear_call *call, int64_t outputs);

// Whether the call runs on the CPU and records no gradient. Only then do the kernels take an affine
// step or a joined input.
bool gann_infers_on_cpu(const gann_linear_call *call);

// Runs and records a checked call, with as many of its steps in the kernel as that can take.
gann_status gann_convolve(gann_tensor *out, const gann_linear_call *call);
// Gives `y`, a product in the kernels' order, the caller's order, and runs the steps from `first`
// on as operations of their own.
gann_status gann_finish_linear(gann_tensor *out, const gann_linear_call *call, const gann_tensor *y,
                               int first);

// A convolution is a sum of terms x w y, where y stands for the output's gradient. Its derivative
// by one role is a product of the other two `factors`: the convolution itself for y, its transpose
// for x, and the weight's gradient. So the three are each other's gradients.
gann_status gann_contract(gann_tensor *out, const gann_shape *shape, const gann_convolution *conv,
                          gann_role role, const gann_tensor *const factors[GANN_ROLES]);
// The call's product in the kernels' order, after `steps`, whose operands have its shape.
gann_status gann_convolve_with_steps(gann_tensor *out, const gann_linear_call *call,
                                     const gann_step *steps, int step_count);

// The kernels, for any convolution.
gann_convolve_kernel gann_run_convolution;
gann_convolve_backward_kernel gann_run_convolution_backward;
