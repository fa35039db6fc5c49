// The CPU's linear kernels.
#include "cpu/linear/paths.h"

static const gann_linear_kernels *path_for(gann_dtype dtype) {
  if (gann_kernel_level() == GANN_PLAIN) return &gann_plain_linear;
  return GANN_PICK(gann_tuned_linear, dtype);
}

static gann_status convolve(const gann_tensor *y, const gann_convolution *conv,
                            const gann_tensor *x, const gann_tensor *weight,
                            const gann_tensor *bias_or_null) {
  if (conv->joined && gann_kernel_level() == GANN_PLAIN) return GANN_UNSUPPORTED;
  return path_for(y->dtype)->convolve(y, conv, x, weight, bias_or_null);
}

static gann_status convolve_backward(const gann_conv_grads *grads, const gann_convolution *conv,
                                     const gann_tensor *grad_y, const gann_tensor *x,
                                     const gann_tensor *weight, const gann_tensor *y) {
  return path_for(grad_y->dtype)->convolve_backward(grads, conv, grad_y, x, weight, y);
}

GANN_KERNEL(GANN_CPU, gann_convolve_kernel, convolve);
GANN_KERNEL(GANN_CPU, gann_convolve_backward_kernel, convolve_backward);
