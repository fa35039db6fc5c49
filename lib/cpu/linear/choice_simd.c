// Chooses the tuned path for a convolution.
#include "cpu/linear/engine.h"

// In the units of gann_plan_cycles. BLAS copies the weights too, but for a third of the price.
static double stacked_cycles(const gann_convolution *conv) {
  int64_t taps = conv->rows.taps * conv->columns.taps;
  double rows = (double)(conv->x_blades * gann_output_cells(conv));
  double depth = (double)(conv->inputs * taps);
  double filters = (double)(conv->algebra->blades * conv->outputs);
  double windows = rows * depth * (taps > 1 ? 2.5 : 0.4), sums = rows * filters * 0.4;
  return filters * depth * (0.5 + 0.58 * rows / LANES) + windows + sums;
}

// Also writes a pointwise convolution as a dense layer, whose cells are all alike.
static const gann_linear_kernels *choose(gann_convolution *conv) {
  if (conv->groups > 1 && conv->inputs == 1 && conv->outputs == 1) {
    return &GANN_VARIANT(gann_depthwise_linear);
  }
  if (gann_is_pointwise(&conv->rows) && gann_is_pointwise(&conv->columns)) {
    conv->batch = gann_output_cells(conv);
    conv->rows = conv->columns =
        (gann_conv_axis){.input = 1, .output = 1, .taps = 1, .stride = 1, .dilation = 1};
  }
  bool few_cells = conv->groups == 1 && gann_output_cells(conv) <= 512;
  return few_cells && stacked_cycles(conv) < gann_plan_cycles(conv, MACHINE)
             ? &GANN_VARIANT(gann_stacked_linear)
             : &GANN_VARIANT(gann_scheme_linear);
}

static gann_status convolve(const gann_tensor *y, const gann_convolution *conv,
                            const gann_tensor *x, const gann_tensor *weight,
                            const gann_tensor *bias_or_null) {
  gann_convolution chosen = *conv;
  return choose(&chosen)->convolve(y, &chosen, x, weight, bias_or_null);
}

static gann_status convolve_backward(const gann_conv_grads *grads, const gann_convolution *conv,
                                     const gann_tensor *grad_y, const gann_tensor *x,
                                     const gann_tensor *weight, const gann_tensor *y) {
  gann_convolution chosen = *conv;
  return choose(&chosen)->convolve_backward(grads, &chosen, grad_y, x, weight, y);
}

const gann_linear_kernels GANN_VARIANT(gann_tuned_linear) = {convolve, convolve_backward};
