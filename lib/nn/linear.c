// The checks and the steps that all linear layers share, and the dense layer.
#include "nn/linear.h"

#include <inttypes.h>

#include "core/op.h"
#include "nn/image.h"
#include "ops/elementwise.h"

static gann_status read_steps(gann_linear_call *call, const gann_linear_fusion *fusion) {
  for (const gann_step *step = fusion->after;
       call->step_count < GANN_MAX_STEPS && step->kind != GANN_STEP_NONE; step++) {
    if (step->kind == GANN_STEP_ACTIVATE) {
      GANN_TRY(gann_check_unary((gann_unary_function){step->op, step->alpha, step->beta}, call->x));
    } else {
      GANN_CHECK(step->kind == GANN_STEP_ADD || step->kind == GANN_STEP_AFFINE,
                 "%s: there is no step of kind %u", call->op, step->kind);
      GANN_CHECK(step->operand && step->operand->storage, "%s: %s needs an operand", call->op,
                 step->kind == GANN_STEP_ADD ? "a sum" : "an affine step");
    }
    call->steps[call->step_count++] = *step;
  }
  if (!fusion->rectify) return GANN_OK;
  call->steps[call->step_count++] =
      (gann_step){.kind = GANN_STEP_ACTIVATE, .op = GANN_RECTIFY, .alpha = fusion->negative_slope};
  return GANN_OK;
}

gann_status gann_begin_linear(gann_linear_call *call, const char *op, const gann_algebra *algebra,
                              const gann_tensor *x, const gann_tensor *weight,
                              const gann_tensor *bias_or_null,
                              const gann_linear_fusion *fusion_or_null) {
  static const gann_linear_fusion NO_FUSION;
  const gann_linear_fusion *fusion = fusion_or_null ? fusion_or_null : &NO_FUSION;
  gann_conv_axis single = gann_single_cell();
  *call = (gann_linear_call){
      .op = op, .x = x, .weight = weight, .bias = bias_or_null, .joined = fusion->joined};
  call->conv = (gann_convolution){.algebra = algebra,
                                  .x_blades = fusion->real_input ? 1 : algebra->blades,
                                  .y_blades = fusion->real_output ? 1 : algebra->blades,
                                  .groups = 1,
                                  .depth = single,
                                  .rows = single,
                                  .columns = single};
  GANN_TRY(gann_check_floating(op, x));
  GANN_TRY(gann_check_alike(op, x, weight));
  GANN_TRY(gann_check_alike(op, x, bias_or_null));
  GANN_TRY(gann_check_stacked(op, x, call->conv.x_blades));
  GANN_CHECK(x->shape.sizes[0] <= INT64_MAX / GANN_MAX_BLADES, "%s: the input, %s, is too large",
             op, GANN_SIZES(x));
  return read_steps(call, fusion);
}

gann_status gann_weight_sizes(const int64_t **sizes, const gann_linear_call *call, int axes) {
  const gann_tensor *weight = call->weight;
  int blades = call->conv.algebra->blades;
  bool stacked = weight->shape.ndim == axes + 1 && weight->shape.sizes[0] == blades;
  GANN_CHECK(stacked || (blades == 1 && weight->shape.ndim == axes),
             "%s: the weight is %s, but must have %d blades and then %d more axes", call->op,
             GANN_SIZES(weight), blades, axes);
  GANN_CHECK(gann_numel(weight) > 0, "%s: the weight is %s, and has no elements", call->op,
             GANN_SIZES(weight));
  *sizes = weight->shape.sizes + stacked;
  return GANN_OK;
}

gann_status gann_check_bias(const gann_linear_call *call, int64_t outputs) {
  if (!call->bias) return GANN_OK;
  int blades = call->conv.algebra->blades;
  bool flat = blades == 1 && call->bias->shape.ndim == 1;
  return gann_check_shape(call->op, "the bias", call->bias,
                          flat ? GANN_SHAPE(outputs) : GANN_SHAPE(blades, outputs));
}

// Views a sum's operand in the kernels' order, unless it would have to broadcast or be refused.
static gann_status order_operand(gann_tensor *out, const gann_linear_call *call,
                                 const gann_tensor *operand) {
  if (operand->shape.ndim != call->shape.ndim || operand->dtype != call->x->dtype ||
      operand->device != call->x->device)
    return GANN_OK;
  GANN_TRY(gann_to_channels_last(out, operand, !call->channels_first));
  if (!gann_same_shape(&out->shape, &call->shape)) gann_release(out);
  return GANN_OK;
}

// Checks an affine step on a result that has `channels`.
static gann_status check_affine(const gann_linear_call *call, const gann_tensor *operand,
                                int64_t channels) {
  int64_t blades = call->conv.y_blades;
  bool mixes = operand->shape.ndim == 3 && operand->shape.sizes[1] == blades + 1;
  GANN_TRY(gann_check_alike(call->op, call->x, operand));
  return gann_check_shape(call->op, "an affine step's operand", operand,
                          GANN_SHAPE(blades, mixes ? blades + 1 : 2, channels));
}

bool gann_infers_on_cpu(const gann_linear_call *call) {
  const gann_tensor *inputs[4 + GANN_MAX_CONV_STEPS] = {call->x, call->weight, call->bias,
                                                        call->joined};
  for (int n = 0; n < call->step_count; n++)
    if (call->steps[n].kind != GANN_STEP_ACTIVATE) inputs[4 + n] = call->steps[n].operand;
  return call->x->device == GANN_CPU && !gann_will_record(inputs, 4 + call->step_count);
}

// An affine step as other operations, on y in the caller's order.
static gann_status map_affinely(gann_tensor *out, const gann_linear_call *call,
                                const gann_tensor *y, const gann_tensor *operand) {
  GANN_AUTO gann_tensor cells = {0}, stacked = {0}, factors = {0}, sum = {0}, result = {0};
  GANN_TRY(gann_to_channels_last(&cells, y, !call->channels_first));
  int64_t blades = call->conv.y_blades, channels = gann_size(&cells, cells.shape.ndim - 1);
  GANN_TRY(check_affine(call, operand, channels));
  GANN_CHECK(gann_size(&cells, 0) % blades == 0, "%s: a sum has changed the blades", call->op);
  int64_t sources = gann_size(operand, 1) - 1;
  GANN_TRY(gann_reshape(&stacked, &cells,
                        GANN_SHAPE(blades, gann_numel(y) / blades / channels, channels)));
  GANN_TRY(gann_narrow(&sum, operand, 1, sources, 1));
  for (int64_t from = 0; from < sources; from++) {
    GANN_AUTO gann_tensor blade = {0}, term = {0}, before = {0};
    GANN_TRY(gann_narrow(&blade, &stacked, 0, from, sources > 1 ? 1 : blades));
    gann_release(&factors);
    GANN_TRY(gann_narrow(&factors, operand, 1, from, 1));
    GANN_TRY(gann_mul(&term, &blade, &factors));
    gann_move(&before, &sum);
    GANN_TRY(gann_add(&sum, &term, &before));
  }
  GANN_TRY(gann_reshape(&result, &sum, &cells.shape));
  return gann_from_channels_last(out, &result, !call->channels_first);
}

// Adds step `count` and those after it to `fused`, up to the first that the kernel cannot take.
static gann_status convolve_from(gann_tensor *out, const gann_linear_call *call, gann_step *fused,
                                 int count) {
  for (; count < call->step_count && call->steps[count].kind != GANN_STEP_ADD; count++) {
    fused[count] = call->steps[count];
    if (fused[count].kind != GANN_STEP_AFFINE) continue;
    if (!gann_infers_on_cpu(call)) break;
    GANN_TRY(check_affine(call, fused[count].operand, call->conv.groups * call->conv.outputs));
  }
  GANN_AUTO gann_tensor operand = {0}, y = {0};
  if (count < call->step_count && call->steps[count].kind == GANN_STEP_ADD)
    GANN_TRY(order_operand(&operand, call, call->steps[count].operand));
  if (operand.storage) {
    fused[count] = (gann_step){.kind = GANN_STEP_ADD, .operand = &operand};
    return convolve_from(out, call, fused, count + 1);
  }
  if (count == call->step_count && !call->channels_first)
    return gann_convolve_with_steps(out, call, fused, count);
  GANN_TRY(gann_convolve_with_steps(&y, call, fused, count));
  return gann_finish_linear(out, call, &y, count);
}

gann_status gann_convolve(gann_tensor *out, const gann_linear_call *call) {
  gann_step fused[GANN_MAX_CONV_STEPS];
  return convolve_from(out, call, fused, 0);
}

gann_status gann_finish_linear(gann_tensor *out, const gann_linear_call *call, const gann_tensor *y,
                               int first) {
  GANN_TRY(gann_from_channels_last(out, y, !call->channels_first));
  for (const gann_step *step = call->steps + first; step < call->steps + call->step_count; step++) {
    GANN_AUTO gann_tensor input = {0};
    gann_move(&input, out);
    GANN_TRY(step->kind == GANN_STEP_ADD ? gann_add(out, &input, step->operand)
             : step->kind == GANN_STEP_AFFINE
                 ? map_affinely(out, call, &input, step->operand)
                 : gann_unary(out, step->op, &input, step->alpha, step->beta));
  }
  return GANN_OK;
}

gann_status gann_dense(gann_tensor *out, const gann_algebra *algebra, const gann_tensor *x,
                       const gann_tensor *weight, const gann_tensor *bias_or_null,
                       const gann_linear_fusion *fusion_or_null) {
  const char *op = "dense";
  gann_linear_call call;
  gann_convolution *conv = &call.conv;
  const int64_t *sizes;
  GANN_TRY(gann_begin_linear(&call, op, algebra, x, weight, bias_or_null, fusion_or_null));
  GANN_CHECK(!call.joined, "%s: cannot take a joined input", op);
  GANN_TRY(gann_weight_sizes(&sizes, &call, 2));
  conv->outputs = sizes[0];
  conv->inputs = sizes[1];
  GANN_TRY(gann_check_bias(&call, conv->outputs));

  int last = x->shape.ndim - 1;
  GANN_CHECK(last > 0 || algebra->blades == 1,
             "%s: the input is %s, but needs an axis of blades and samples before its features", op,
             GANN_SIZES(x));
  GANN_CHECK(x->shape.sizes[last] == conv->inputs,
             "%s: the input is %s, but the weight is %s and takes %" PRId64 " features", op,
             GANN_SIZES(x), GANN_SIZES(weight), conv->inputs);
  conv->batch = gann_numel(x) / conv->inputs / conv->x_blades;

  call.shape = x->shape;
  call.shape.sizes[0] = x->shape.sizes[0] / conv->x_blades * conv->y_blades;
  call.shape.sizes[last] = conv->outputs;
  return gann_convolve(out, &call);
}
