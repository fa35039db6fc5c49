// Operations on the blades of a multivector together: the modulus and the rectifiers.
#include "algebra/bilinear.h"
#include "core/op.h"
#include "nn/image.h"
#include "ops/expression.h"
#include "ops/value.h"

gann_status gann_split_blades(gann_tensor *out, const gann_tensor *x, int blades, const char *op) {
  GANN_CHECK(blades >= 1, "%s: cannot work on %d blades", op, blades);
  GANN_TRY(gann_check_stacked(op, x, blades));
  GANN_CHECK(x->shape.ndim < GANN_MAX_DIMS, "%s: the input may have at most %d axes", op,
             GANN_MAX_DIMS - 1);
  gann_shape shape = {x->shape.ndim + 1, {blades, x->shape.sizes[0] / blades}};
  for (int axis = 1; axis < x->shape.ndim; axis++) shape.sizes[axis + 1] = x->shape.sizes[axis];
  return gann_reshape(out, x, &shape);
}

gann_status gann_stack_blades(gann_tensor *out, const gann_tensor *split) {
  gann_shape shape = {split->shape.ndim - 1, {split->shape.sizes[0] * split->shape.sizes[1]}};
  for (int axis = 1; axis < shape.ndim; axis++) shape.sizes[axis] = split->shape.sizes[axis + 1];
  return gann_reshape(out, split, &shape);
}

typedef struct stacking {
  int blades;
  bool channels_last;
} stacking;

static gann_status infer_modulus(const gann_call *call) {
  const stacking *stack = call->attributes;
  const gann_tensor *x = call->inputs[0];
  GANN_TRY(gann_check_image("modulus", x, stack->blades, -1));
  gann_shape shape = x->shape;
  shape.sizes[0] /= stack->blades;
  return gann_lay_out_image(call->outputs[0], x, &shape, stack->channels_last);
}

static gann_status modulus_forward(const gann_call *call) {
  const stacking *stack = call->attributes;
  GANN_AUTO gann_tensor image = {0}, result = {0};
  GANN_TRY(gann_as_image(&image, call->inputs[0], stack->channels_last));
  GANN_TRY(gann_as_image(&result, call->outputs[0], stack->channels_last));
  gann_save_input(call, 0);
  gann_save_output(call, 0);
  if (gann_numel(&image) == 0) return GANN_OK;
  return GANN_RUN(image.device, gann_modulus_kernel, &result, &image);
}

// x / |x|, and 0 at 0.
static gann_status modulus_backward(const gann_backward_call *call) {
  const stacking *stack = call->attributes;
  GANN_EXPRESSION(e);
  gann_term modulus = &call->outputs[0];
  gann_term ratio = ex_mask(e, ex_div(e, call->grad, ex_nonzero(e, modulus)), modulus);
  gann_term split = EX(e, gann_split_blades, &call->inputs[0], stack->blades, "modulus");
  gann_term product = ex_mul(e, split, ratio);
  return ex_result(call->grads[0], e, EX(e, gann_stack_blades, product));
}

GANN_OP(MODULUS) = {.name = "modulus",
                    .attributes = GANN_ATTRIBUTES(stacking, blades, channels_last),
                    .infer = infer_modulus,
                    .forward = modulus_forward,
                    .backward = modulus_backward,
                    .records_backward = true};

gann_status gann_modulus(gann_tensor *out, const gann_tensor *x, int blades, bool channels_last) {
  stacking stack = {blades, channels_last};
  return GANN_APPLY(out, &MODULUS, &stack, x);
}

// max(0, |x| + bias) / |x|, with 1 in place of a divisor of 0.
static gann_status mod_relu_gain(gann_tensor *gain, const gann_tensor *modulus,
                                 const gann_tensor *bias) {
  GANN_AUTO gann_tensor moved = {0}, rectified = {0}, vanishes = {0}, divisor = {0};
  GANN_TRY(gann_add(&moved, modulus, bias));
  GANN_TRY(gann_unary(&rectified, GANN_RECTIFY, &moved, 0, 0));
  GANN_TRY(gann_indicator_with(&vanishes, GANN_EQ, modulus, 0));
  GANN_TRY(gann_add(&divisor, modulus, &vanishes));
  return gann_div(gain, &rectified, &divisor);
}

gann_status gann_mod_relu(gann_tensor *out, const gann_tensor *x, const gann_tensor *bias,
                          int blades, bool channels_last) {
  GANN_TRY(gann_check_image("modReLU", x, blades, -1));
  GANN_TRY(gann_check_alike("modReLU", x, bias));
  int channel_axis = gann_channel_axis(&x->shape, channels_last);
  GANN_TRY(gann_check_shape("modReLU", "the bias", bias, GANN_SHAPE(x->shape.sizes[channel_axis])));
  gann_shape along_channels = x->shape;
  for (int axis = 0; axis < x->shape.ndim; axis++)
    if (axis != channel_axis) along_channels.sizes[axis] = 1;

  GANN_AUTO gann_tensor biases = {0}, modulus = {0}, gain = {0}, split = {0}, product = {0};
  GANN_TRY(gann_reshape(&biases, bias, &along_channels));
  GANN_TRY(gann_modulus(&modulus, x, blades, channels_last));
  GANN_TRY(mod_relu_gain(&gain, &modulus, &biases));
  GANN_TRY(gann_split_blades(&split, x, blades, "modReLU"));
  GANN_TRY(gann_mul(&product, &split, &gain));
  return gann_stack_blades(out, &product);
}
