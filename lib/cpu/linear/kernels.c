// The CPU's table of linear kernels.
#include "cpu/linear/paths.h"

static float ONE[] = {1};
static gann_scheme REAL_SCHEME = {
    {1, 1, 1}, {1, 1, 1}, {ONE, ONE, ONE}, 1, (gann_form_product[]){{{0, 0, 0}}}};
static const gann_algebra REALS = {
    .blades = 1,
    .table = {{{0, 1}}},
    .reduced_scheme = &REAL_SCHEME,
    .table_schemes = {{&REAL_SCHEME, &REAL_SCHEME}, {&REAL_SCHEME, &REAL_SCHEME}}};

gann_convolution gann_folded(const gann_convolution *conv) {
  gann_convolution folded = *conv;
  folded.algebra = &REALS;
  folded.x_blades = folded.y_blades = 1;
  folded.inputs *= conv->x_blades;
  folded.outputs *= conv->y_blades;
  return folded;
}

// Folding costs a pass over x and y, and the block matrix's products. It must save a quarter of the
// vectors that a pixel takes, in a layer so small that moving those outweighs the products.
static bool pays_to_fold(const gann_convolution *conv, int64_t lanes) {
  int64_t inputs = conv->x_blades * conv->inputs, outputs = conv->y_blades * conv->outputs;
  int64_t apart = conv->x_blades * gann_ceil_div(conv->inputs, lanes) +
                  conv->y_blades * gann_ceil_div(conv->outputs, lanes);
  int64_t folded = gann_ceil_div(inputs, lanes) + gann_ceil_div(outputs, lanes);
  return 4 * folded <= 3 * apart && inputs <= 4096 / outputs && !gann_is_depthwise(conv);
}

static const gann_linear_kernels *path_for(const gann_convolution *conv, gann_dtype dtype) {
  if (gann_kernel_level() == GANN_PLAIN) return &gann_plain_linear;
  if (pays_to_fold(conv, gann_lanes(dtype))) return GANN_PICK(gann_folded_linear, dtype);
#ifdef __x86_64__
  // Sixteen lanes would only pad eight channels.
  bool narrow = conv->groups * gann_max(conv->inputs, conv->outputs) <= 8;
  if (narrow && dtype == GANN_FLOAT32 && gann_kernel_level() == GANN_AVX512) {
    return &gann_tuned_linear_avx2_f32;
  }
#endif
  return GANN_PICK(gann_tuned_linear, dtype);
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
