// Convolution over each node and its two children.
#include <inttypes.h>

#include "core/op.h"
#include "gann/ops.h"
#include "tree/forest.h"

static const char *const NAME = "BinaryTreeConv";

enum { NODES, WEIGHT, BIAS, LINKS };

static gann_status backward(const gann_backward_call *call) {
  const gann_tensor *x = &call->inputs[NODES], *weight = &call->inputs[WEIGHT];
  const gann_tensor *links = &call->inputs[LINKS];
  gann_tensor *grad_x = call->grads[NODES], *grad_weight = call->grads[WEIGHT];
  gann_tensor *grad_bias = call->grads[BIAS];
  if (gann_numel(x) == 0) return GANN_OK;
  GANN_AUTO gann_tensor grad = {0};
  GANN_TRY(gann_contiguous(&grad, call->grad));

  if (grad_weight || grad_bias) {
    GANN_AUTO gann_tensor of_weight = {0};
    GANN_AUTO gann_tensor of_bias = {0};
    GANN_TRY(gann_new(&of_weight, x, &weight->shape));
    GANN_TRY(gann_new(&of_bias, x, GANN_SHAPE(gann_size(weight, 0))));
    GANN_TRY(GANN_RUN(x->device, gann_tree_conv_weight_backward_kernel, &of_weight, &of_bias, &grad,
                      x, links));
    if (grad_weight) gann_move(grad_weight, &of_weight);
    if (grad_bias) gann_move(grad_bias, &of_bias);
  }
  if (!grad_x) return GANN_OK;
  GANN_TRY(gann_new(grad_x, x, &x->shape));
  return GANN_RUN(x->device, gann_tree_conv_kernel, grad_x, &grad, links, weight, NULL, true);
}

static gann_status check_parameters(const gann_tensor *x, const gann_tensor *weight,
                                    const gann_tensor *bias) {
  GANN_CHECK(weight->shape.ndim == 3 && gann_size(weight, 2) == GANN_TREE_TAPS &&
                 gann_numel(weight) > 0,
             "%s: the weight must be (out, in, 3), not %s", NAME, GANN_SIZES(weight));
  GANN_CHECK(gann_size(x, 1) == gann_size(weight, 1),
             "%s: the layer takes %" PRId64 " channels, but the nodes have %" PRId64, NAME,
             gann_size(weight, 1), gann_size(x, 1));
  GANN_TRY(gann_check_alike(NAME, x, weight));
  GANN_TRY(gann_check_alike(NAME, x, bias));
  if (!bias) return GANN_OK;
  return gann_check_shape(NAME, "the bias", bias, GANN_SHAPE(gann_size(weight, 0)));
}

static gann_status infer(const gann_call *call) {
  const gann_tensor *x = call->inputs[NODES], *weight = call->inputs[WEIGHT];
  GANN_TRY(check_parameters(x, weight, call->inputs[BIAS]));
  return gann_lay_out(call->outputs[0], x, GANN_SHAPE(gann_size(x, 0), gann_size(weight, 0)));
}

static gann_status forward(const gann_call *call) {
  GANN_AUTO gann_tensor x = {0}, weight = {0}, bias = {0};
  GANN_TRY(gann_packed(&x, call->inputs[NODES]));
  GANN_TRY(gann_packed(&weight, call->inputs[WEIGHT]));
  GANN_TRY(gann_packed(&bias, call->inputs[BIAS]));
  gann_save_input_as(call, NODES, &x);
  gann_save_input_as(call, WEIGHT, &weight);
  gann_save_input(call, LINKS);
  if (gann_size(&x, 0) == 0) return GANN_OK;
  return GANN_RUN(x.device, gann_tree_conv_kernel, call->outputs[0], &x, call->inputs[LINKS],
                  &weight, gann_or_null(&bias), false);
}

static gann_status compose(const gann_call *call) {
  return gann_compose_tree_conv(call->outputs[0], call->inputs[NODES], call->inputs[LINKS],
                                call->inputs[WEIGHT], call->inputs[BIAS]);
}

GANN_OP(CONV) = {.name = "tree_conv",
                 .infer = infer,
                 .forward = forward,
                 .backward = backward,
                 .compose = compose};

gann_status gann_tree_conv(gann_tensor *out, const gann_tensor *x, const gann_forest *forest,
                           const gann_tensor *weight, const gann_tensor *bias_or_null) {
  const gann_forest_tables *tables = NULL;
  GANN_TRY(gann_forest_tables_for(&tables, NAME, forest, x));
  if (gann_forest_is_binary(forest))
    return GANN_APPLY(out, &CONV, NULL, x, weight, bias_or_null, &tables->links);
  GANN_TRY(check_parameters(x, weight, bias_or_null));
  return gann_tree_wide_conv(out, x, tables, weight, bias_or_null);
}
