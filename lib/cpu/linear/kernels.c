// Chooses the path for each geometric convolution.
#include "cpu/linear/paths.h"

static bool is_pointwise(const gann_conv_axis *axis) {
  return axis->taps == 1 && axis->stride == 1 && axis->padding == 0 && axis->input == axis->output;
}

// The scheme engine packs the weights, at the price of some tens of cells' products. With fewer
// cells to repay that, it is faster to run all the table's products on the weights as they are.
static bool has_few_cells(const gann_convolution *conv) {
  int64_t cells = gann_output_cells(conv), blades = conv->algebra->blades;
  int64_t extra_products = conv->x_blades * blades - gann_conv_scheme(conv)->product_count;
  bool small_weights = blades * conv->inputs * conv->outputs < 16384;
  return cells <= (small_weights ? 8 : 512) && cells * extra_products <= 32 * blades;
}

static const gann_linear_kernels *path_for(const gann_convolution *conv, gann_dtype dtype) {
  if (gann_kernel_level() == GANN_PLAIN) return &gann_plain_linear;
  if (conv->groups > 1 && conv->inputs == 1 && conv->outputs == 1) {
    return GANN_PICK(gann_depthwise_linear, dtype);
  }
  if (conv->groups == 1 && is_pointwise(&conv->rows) && is_pointwise(&conv->columns) &&
      has_few_cells(conv)) {
    return GANN_PICK(gann_stacked_linear, dtype);
  }
  return GANN_PICK(gann_scheme_linear, dtype);
}

static gann_status convolve(const gann_tensor *y, const gann_convolution *conv,
                            const gann_tensor *x, const gann_tensor *weight,
                            const gann_tensor *bias_or_null) {
  return path_for(conv, y->dtype)->convolve(y, conv, x, weight, bias_or_null);
}

static gann_status convolve_backward(const gann_conv_grads *grads, const gann_convolution *conv,
                                     const gann_tensor *grad_y, const gann_tensor *x,
                                     const gann_tensor *weight, const gann_tensor *y) {
  return path_for(conv, grad_y->dtype)->convolve_backward(grads, conv, grad_y, x, weight, y);
}

const gann_linear_kernels gann_cpu_linear_kernels = {convolve, convolve_backward};
