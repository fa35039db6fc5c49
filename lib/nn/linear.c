// The geometric convolution as a differentiable operation, and the dense layer.
#include "nn/linear.h"

#include <inttypes.h>
#include <math.h>

#include "core/autograd.h"
#include "gann/ops.h"

int gann_conv_terms(gann_blade_term terms[GANN_MAX_BLADE_TERMS], const gann_convolution *conv) {
  int count = 0;
  for (int i = 0; i < conv->algebra->blades; i++) {
    for (int j = 0; j < conv->algebra->blades; j++) {
      gann_unit_product entry = conv->algebra->table[i][j];
      int x = conv->adjoint ? entry.blade : i, y = conv->adjoint ? i : entry.blade;
      if (!entry.sign || x >= conv->x_blades || y >= conv->y_blades) continue;
      terms[count++] = (gann_blade_term){{(int8_t)x, (int8_t)j, (int8_t)y}, entry.sign};
    }
  }
  return count;
}

gann_status gann_begin_linear(gann_convolution *conv, const char *op, const gann_algebra *algebra,
                              const gann_tensor *x, const gann_tensor *weight,
                              const gann_linear_fusion *fusion_or_null) {
  gann_linear_fusion fusion = fusion_or_null ? *fusion_or_null : (gann_linear_fusion){0};
  gann_conv_axis single = {.input = 1, .output = 1, .taps = 1, .stride = 1, .dilation = 1};
  *conv = (gann_convolution){.algebra = algebra,
                             .x_blades = fusion.real_input ? 1 : algebra->blades,
                             .y_blades = fusion.real_output ? 1 : algebra->blades,
                             .groups = 1,
                             .rows = single,
                             .columns = single,
                             .slope = fusion.rectify ? fusion.negative_slope : 1};
  GANN_CHECK(conv->slope >= 0 && isfinite(conv->slope),
             "%s: a fused slope must be finite and at least 0, not %g", op, conv->slope);
  GANN_TRY(gann_check_floating(op, x));
  GANN_TRY(gann_check_alike(op, x, weight));
  GANN_TRY(gann_check_stacked(op, x, conv->x_blades));
  GANN_CHECK(x->shape.sizes[0] <= INT64_MAX / GANN_MAX_BLADES, "%s: the input, %s, is too large",
             op, GANN_SIZES(x));
  return GANN_OK;
}

gann_status gann_weight_sizes(const int64_t **sizes, const char *op, const gann_tensor *weight,
                              int blades, int axes) {
  bool stacked = weight->shape.ndim == axes + 1 && weight->shape.sizes[0] == blades;
  GANN_CHECK(stacked || (blades == 1 && weight->shape.ndim == axes),
             "%s: the weight is %s, but must have %d blades and then %d more axes", op,
             GANN_SIZES(weight), blades, axes);
  GANN_CHECK(gann_numel(weight) > 0, "%s: the weight is %s, and has no elements", op,
             GANN_SIZES(weight));
  *sizes = weight->shape.sizes + stacked;
  return GANN_OK;
}

gann_status gann_check_bias(const char *op, const gann_tensor *bias_or_null, const gann_tensor *x,
                            int blades, int64_t outputs) {
  if (!bias_or_null) return GANN_OK;
  GANN_TRY(gann_check_alike(op, x, bias_or_null));
  bool flat = blades == 1 && bias_or_null->shape.ndim == 1;
  return gann_check_shape(op, "the bias", bias_or_null,
                          flat ? GANN_SHAPE(outputs) : GANN_SHAPE(blades, outputs));
}

typedef struct linear_context {
  gann_convolution conv;
  gann_shape bias_shape;
} linear_context;

static void retain_algebra(void *context) {
  gann_algebra_retain(((linear_context *)context)->conv.algebra);
}

static void release_algebra(void *context) {
  gann_algebra_release((gann_algebra *)((linear_context *)context)->conv.algebra);
}

static gann_status new_if_wanted(gann_tensor *grad, const gann_tensor *like,
                                 const gann_shape *shape) {
  if (!grad) return GANN_OK;
  return gann_numel(like) > 0 ? gann_new(grad, like, shape) : gann_new_zeros(grad, like, shape);
}

static gann_status convolve_backward(const gann_backward_call *call) {
  const linear_context *context = call->context;
  const gann_tensor *x = &call->saved[0], *weight = &call->saved[1], *y = &call->saved[2];
  GANN_TRY(new_if_wanted(call->grads[0], x, &x->shape));
  GANN_TRY(new_if_wanted(call->grads[1], x, &weight->shape));
  GANN_TRY(new_if_wanted(call->grads[2], x, &context->bias_shape));
  if (context->conv.batch == 0) return GANN_OK;

  GANN_AUTO gann_tensor grad = {0};
  GANN_TRY(gann_contiguous(&grad, call->grad));
  gann_conv_grads grads = {call->grads[0], call->grads[1], call->grads[2]};
  return GANN_RUN(x->device, gann_convolve_backward_kernel, &grads, &context->conv, &grad, x,
                  weight, gann_or_null(y));
}

static const gann_op CONVOLVE = {.name = "linear layer",
                                 .backward = convolve_backward,
                                 .retain_context = retain_algebra,
                                 .release_context = release_algebra};

gann_status gann_convolve(gann_tensor *out, const gann_shape *shape, const gann_convolution *conv,
                          const gann_tensor *x, const gann_tensor *weight,
                          const gann_tensor *bias_or_null) {
  GANN_AUTO gann_tensor input = {0}, filters = {0}, offsets = {0};
  GANN_TRY(gann_contiguous(&input, x));
  GANN_TRY(gann_contiguous(&filters, weight));
  if (bias_or_null) GANN_TRY(gann_contiguous(&offsets, bias_or_null));
  const gann_tensor *bias = bias_or_null ? &offsets : NULL;

  GANN_TRY(gann_new(out, x, shape));
  if (conv->batch > 0) {
    GANN_TRY(GANN_RUN(x->device, gann_convolve_kernel, out, conv, &input, &filters, bias));
  }
  linear_context context = {*conv, offsets.shape};
  return GANN_RECORD(out, &CONVOLVE, GANN_INPUTS(&input, &filters, bias),
                     GANN_SAVED(&input, &filters, conv->slope == 1 ? NULL : out),
                     GANN_CONTEXT(context));
}

static gann_status transposed_backward(const gann_backward_call *call) {
  const gann_convolution *conv = &((const linear_context *)call->context)->conv;
  const gann_tensor *y = &call->saved[0], *weight = &call->saved[1];
  GANN_TRY(new_if_wanted(call->grads[0], y, &y->shape));
  GANN_TRY(new_if_wanted(call->grads[1], y, &weight->shape));
  if (conv->batch == 0) return GANN_OK;

  GANN_AUTO gann_tensor grad = {0};
  GANN_TRY(gann_contiguous(&grad, call->grad));
  if (call->grads[0]) {
    GANN_TRY(GANN_RUN(y->device, gann_convolve_kernel, call->grads[0], conv, &grad, weight, NULL));
  }
  if (!call->grads[1]) return GANN_OK;
  gann_conv_grads grads = {.weight = call->grads[1]};
  return GANN_RUN(y->device, gann_convolve_backward_kernel, &grads, conv, y, &grad, weight, NULL);
}

static const gann_op TRANSPOSED = {.name = "transposed convolution",
                                   .backward = transposed_backward,
                                   .retain_context = retain_algebra,
                                   .release_context = release_algebra};

gann_status gann_convolve_transposed(gann_tensor *out, const gann_shape *shape,
                                     const gann_convolution *conv, const gann_tensor *y,
                                     const gann_tensor *weight) {
  GANN_AUTO gann_tensor input = {0}, filters = {0};
  GANN_TRY(gann_contiguous(&input, y));
  GANN_TRY(gann_contiguous(&filters, weight));
  GANN_TRY(gann_new(out, y, shape));
  if (conv->batch > 0) {
    gann_conv_grads grads = {.x = out};
    GANN_TRY(GANN_RUN(y->device, gann_convolve_backward_kernel, &grads, conv, &input, NULL,
                      &filters, NULL));
  }
  linear_context context = {.conv = *conv};
  return GANN_RECORD(out, &TRANSPOSED, GANN_INPUTS(&input, &filters), GANN_SAVED(&input, &filters),
                     GANN_CONTEXT(context));
}

gann_status gann_dense(gann_tensor *out, const gann_algebra *algebra, const gann_tensor *x,
                       const gann_tensor *weight, const gann_tensor *bias_or_null,
                       const gann_linear_fusion *fusion_or_null) {
  const char *op = "dense";
  gann_convolution conv;
  const int64_t *sizes;
  GANN_TRY(gann_begin_linear(&conv, op, algebra, x, weight, fusion_or_null));
  GANN_TRY(gann_weight_sizes(&sizes, op, weight, algebra->blades, 2));
  conv.outputs = sizes[0];
  conv.inputs = sizes[1];
  GANN_TRY(gann_check_bias(op, bias_or_null, x, algebra->blades, conv.outputs));

  int last = x->shape.ndim - 1;
  GANN_CHECK(last > 0 || algebra->blades == 1,
             "%s: the input is %s, but needs an axis of blades and samples before its features", op,
             GANN_SIZES(x));
  GANN_CHECK(x->shape.sizes[last] == conv.inputs,
             "%s: the input is %s, but the weight is %s and takes %" PRId64 " features", op,
             GANN_SIZES(x), GANN_SIZES(weight), conv.inputs);
  conv.batch = gann_numel(x) / conv.inputs / conv.x_blades;

  gann_shape shape = x->shape;
  shape.sizes[0] = shape.sizes[0] / conv.x_blades * conv.y_blades;
  shape.sizes[last] = conv.outputs;
  return gann_convolve(out, &shape, &conv, x, weight, bias_or_null);
}
