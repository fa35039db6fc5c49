// Convolution over each node and its two children.
#include <inttypes.h>

#include "core/autograd.h"
#include "gann/ops.h"
#include "tree/forest.h"

static gann_status backward(const gann_backward_call *call) {
  const gann_tensor *x = &call->saved[0], *weight = &call->saved[1], *links = &call->saved[2];
  gann_tensor *grad_x = call->grads[0], *grad_weight = call->grads[1], *grad_bias = call->grads[2];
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

static const gann_op CONV = {.name = "BinaryTreeConv", .backward = backward};

static gann_status check_parameters(const gann_tensor *x, const gann_tensor *weight,
                                    const gann_tensor *bias) {
  GANN_CHECK(weight->shape.ndim == 3 && gann_size(weight, 2) == GANN_TREE_TAPS &&
                 gann_numel(weight) > 0,
             "%s: the weight must be (out, in, 3), not %s", CONV.name, GANN_SIZES(weight));
  GANN_CHECK(gann_size(x, 1) == gann_size(weight, 1),
             "%s: the layer takes %" PRId64 " channels, but the nodes have %" PRId64, CONV.name,
             gann_size(weight, 1), gann_size(x, 1));
  GANN_TRY(gann_check_alike(CONV.name, x, weight));
  GANN_TRY(gann_check_alike(CONV.name, x, bias));
  if (!bias) return GANN_OK;
  return gann_check_shape(CONV.name, "the bias", bias, GANN_SHAPE(gann_size(weight, 0)));
}

gann_status gann_tree_conv(gann_tensor *out, const gann_tensor *x, const gann_forest *forest,
                           const gann_tensor *weight, const gann_tensor *bias_or_null) {
  const gann_forest_tables *tables = NULL;
  GANN_TRY(gann_forest_tables_for(&tables, CONV.name, forest, x));
  GANN_TRY(check_parameters(x, weight, bias_or_null));

  GANN_AUTO gann_tensor rows = {0};
  GANN_AUTO gann_tensor filters = {0};
  GANN_AUTO gann_tensor bias = {0};
  GANN_TRY(gann_contiguous(&rows, x));
  GANN_TRY(gann_contiguous(&filters, weight));
  if (bias_or_null) GANN_TRY(gann_contiguous(&bias, bias_or_null));
  GANN_TRY(gann_new(out, x, GANN_SHAPE(forest->nodes, gann_size(weight, 0))));
  if (forest->nodes > 0)
    GANN_TRY(GANN_RUN(x->device, gann_tree_conv_kernel, out, &rows, &tables->links, &filters,
                      bias_or_null ? &bias : NULL, false));
  return GANN_RECORD(out, &CONV, GANN_INPUTS(x, weight, bias_or_null),
                     GANN_SAVED(&rows, &filters, &tables->links));
}
