// The geometric convolution as a differentiable operation, and the dense layer.
#include "nn/linear.h"

#include <inttypes.h>
#include <math.h>

#include "core/op.h"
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

typedef struct convolving {
  gann_convolution conv;
  gann_shape shape; // of the result
} convolving;

#define CONVOLVING GANN_ATTRIBUTES(convolving, conv.algebra, conv.groups, conv.slope)

static void retain_algebra(const void *attributes) {
  gann_algebra_retain(((const convolving *)attributes)->conv.algebra);
}

static void release_algebra(const void *attributes) {
  gann_algebra_release((gann_algebra *)((const convolving *)attributes)->conv.algebra);
}

static gann_status infer(const gann_call *call) {
  return gann_lay_out(call->outputs[0], call->inputs[0],
                      &((const convolving *)call->attributes)->shape);
}

static gann_status new_gradients(const gann_backward_call *call) {
  const gann_tensor *x = &call->inputs[0];
  for (int i = 0; i < call->input_count; i++)
    if (call->grads[i])
      GANN_TRY((gann_numel(x) > 0 ? gann_new : gann_new_zeros)(call->grads[i], x,
                                                               &call->inputs[i].shape));
  return GANN_OK;
}

static gann_status convolve_forward(const gann_call *call) {
  const gann_convolution *conv = call->attributes;
  const gann_tensor *const *inputs = call->inputs;
  gann_save_input(call, 0);
  gann_save_input(call, 1);
  if (conv->slope != 1) gann_save_output(call, 0);
  if (conv->batch == 0) return GANN_OK;
  return GANN_RUN(inputs[0]->device, gann_convolve_kernel, call->outputs[0], conv, inputs[0],
                  inputs[1], inputs[2]);
}

static gann_status convolve_backward(const gann_backward_call *call) {
  const gann_convolution *conv = call->attributes;
  GANN_TRY(new_gradients(call));
  if (conv->batch == 0) return GANN_OK;
  GANN_AUTO gann_tensor grad = {0};
  GANN_TRY(gann_contiguous(&grad, call->grad));
  gann_conv_grads grads = {call->grads[0], call->grads[1], call->grads[2]};
  return GANN_RUN(grad.device, gann_convolve_backward_kernel, &grads, conv, &grad, &call->inputs[0],
                  &call->inputs[1], gann_or_null(call->outputs));
}

GANN_OP(CONVOLVE) = {.name = "convolve",
                     .attributes = CONVOLVING,
                     .infer = infer,
                     .forward = convolve_forward,
                     .backward = convolve_backward,
                     .retain = retain_algebra,
                     .release = release_algebra};

gann_status gann_convolve(gann_tensor *out, const gann_shape *shape, const gann_convolution *conv,
                          const gann_tensor *x, const gann_tensor *weight,
                          const gann_tensor *bias_or_null) {
  GANN_AUTO gann_tensor input = {0}, filters = {0}, bias = {0};
  GANN_TRY(gann_contiguous(&input, x));
  GANN_TRY(gann_contiguous(&filters, weight));
  if (bias_or_null) GANN_TRY(gann_contiguous(&bias, bias_or_null));
  convolving job = {*conv, *shape};
  return GANN_APPLY(out, &CONVOLVE, &job, &input, &filters, gann_or_null(&bias));
}

static gann_status transposed_forward(const gann_call *call) {
  const gann_convolution *conv = call->attributes;
  gann_save_input(call, 0);
  gann_save_input(call, 1);
  if (conv->batch == 0) return GANN_OK;
  gann_conv_grads grads = {.x = call->outputs[0]};
  return GANN_RUN(grads.x->device, gann_convolve_backward_kernel, &grads, conv, call->inputs[0],
                  NULL, call->inputs[1], NULL);
}

static gann_status transposed_backward(const gann_backward_call *call) {
  const gann_convolution *conv = call->attributes;
  const gann_tensor *y = &call->inputs[0], *weight = &call->inputs[1];
  GANN_TRY(new_gradients(call));
  if (conv->batch == 0) return GANN_OK;

  GANN_AUTO gann_tensor grad = {0};
  GANN_TRY(gann_contiguous(&grad, call->grad));
  if (call->grads[0])
    GANN_TRY(GANN_RUN(y->device, gann_convolve_kernel, call->grads[0], conv, &grad, weight, NULL));
  if (!call->grads[1]) return GANN_OK;
  gann_conv_grads grads = {.weight = call->grads[1]};
  return GANN_RUN(y->device, gann_convolve_backward_kernel, &grads, conv, y, &grad, weight, NULL);
}

GANN_OP(TRANSPOSED) = {.name = "convolve_transposed",
                       .attributes = CONVOLVING,
                       .infer = infer,
                       .forward = transposed_forward,
                       .backward = transposed_backward,
                       .retain = retain_algebra,
                       .release = release_algebra};

gann_status gann_convolve_transposed(gann_tensor *out, const gann_shape *shape,
                                     const gann_convolution *conv, const gann_tensor *y,
                                     const gann_tensor *weight) {
  GANN_AUTO gann_tensor input = {0}, filters = {0};
  GANN_TRY(gann_contiguous(&input, y));
  GANN_TRY(gann_contiguous(&filters, weight));
  convolving job = {*conv, *shape};
  return GANN_APPLY(out, &TRANSPOSED, &job, &input, &filters);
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
