// Instance and layer normalisation within each tree, with the rectifier that follows.
#include <inttypes.h>
#include <math.h>

#include "core/op.h"
#include "gann/ops.h"
#include "tree/forest.h"

static const char *const NAMES[] = {[GANN_TREE_INSTANCE_NORM] = "BinaryTreeInstanceNorm",
                                    [GANN_TREE_LAYER_NORM] = "BinaryTreeLayerNorm"};

enum { NODES, GAMMA, BETA, STARTS };

// The workspace holds the moments.
static gann_status backward(const gann_backward_call *call) {
  const gann_tensor *x = &call->inputs[NODES];
  const gann_tree_norm_call norm = {.options = *(const gann_tree_norm_options *)call->attributes,
                                    .x = x,
                                    .starts = &call->inputs[STARTS],
                                    .gamma = &call->inputs[GAMMA],
                                    .beta = &call->inputs[BETA],
                                    .moments = call->workspace};
  if (gann_numel(x) == 0) return GANN_OK;
  GANN_AUTO gann_tensor grad = {0};
  GANN_AUTO gann_tensor sums = {0};
  GANN_TRY(gann_own_grad(&grad, call->grad));
  GANN_TRY(gann_new(&sums, x, &norm.moments->shape));
  GANN_TRY(GANN_RUN(x->device, gann_tree_norm_backward_kernel, &grad, &sums, &norm));
  if (call->grads[NODES]) gann_move(call->grads[NODES], &grad);

  gann_tensor *grad_gamma = call->grads[GAMMA], *grad_beta = call->grads[BETA];
  if (!grad_gamma && !grad_beta) return GANN_OK;
  GANN_AUTO gann_tensor totals = {0};
  GANN_TRY(gann_sum_to(&totals, &sums, GANN_SHAPE(2, gann_size(x, 1))));
  if (grad_beta) GANN_TRY(gann_select(grad_beta, &totals, 0, 0));
  return grad_gamma ? gann_select(grad_gamma, &totals, 0, 1) : GANN_OK;
}

static gann_status check_parameters(const char *op, const gann_tensor *x, const gann_tensor *gamma,
                                    const gann_tensor *beta) {
  GANN_CHECK(gamma->shape.ndim == 1, "%s: gamma must be a vector, not %s", op, GANN_SIZES(gamma));
  GANN_CHECK(gann_size(x, 1) == gann_size(gamma, 0),
             "%s: the layer takes %" PRId64 " channels, but the nodes have %" PRId64, op,
             gann_size(gamma, 0), gann_size(x, 1));
  GANN_TRY(gann_check_shape(op, "beta", beta, &gamma->shape));
  GANN_TRY(gann_check_alike(op, x, gamma));
  return gann_check_alike(op, x, beta);
}

static gann_status infer(const gann_call *call) {
  const gann_tree_norm_options *options = call->attributes;
  const char *op = NAMES[options->kind];
  const gann_tensor *x = call->inputs[NODES];
  GANN_CHECK(options->eps >= 0 && isfinite(options->eps),
             "%s: eps must be finite and not negative, not %g", op, options->eps);
  GANN_TRY(check_parameters(op, x, call->inputs[GAMMA], call->inputs[BETA]));
  return gann_lay_out(call->outputs[0], x, &x->shape);
}

static gann_status forward(const gann_call *call) {
  const gann_tensor *starts = call->inputs[STARTS];
  GANN_AUTO gann_tensor x = {0}, gamma = {0}, beta = {0};
  GANN_TRY(gann_packed(&x, call->inputs[NODES]));
  GANN_TRY(gann_packed(&gamma, call->inputs[GAMMA]));
  GANN_TRY(gann_packed(&beta, call->inputs[BETA]));
  GANN_TRY(gann_new(call->workspace, &x, GANN_SHAPE(gann_numel(starts) - 1, 2, gann_size(&x, 1))));
  gann_save_input_as(call, NODES, &x);
  gann_save_input_as(call, GAMMA, &gamma);
  gann_save_input_as(call, BETA, &beta);
  gann_save_input(call, STARTS);
  if (gann_numel(&x) == 0) return GANN_OK;
  const gann_tree_norm_call norm = {.options = *(const gann_tree_norm_options *)call->attributes,
                                    .x = &x,
                                    .starts = starts,
                                    .gamma = &gamma,
                                    .beta = &beta,
                                    .moments = call->workspace};
  return GANN_RUN(x.device, gann_tree_norm_kernel, call->outputs[0], &norm);
}

static gann_status compose(const gann_call *call) {
  const gann_tree_norm_call norm = {.options = *(const gann_tree_norm_options *)call->attributes,
                                    .x = call->inputs[NODES],
                                    .starts = call->inputs[STARTS],
                                    .gamma = call->inputs[GAMMA],
                                    .beta = call->inputs[BETA]};
  return gann_compose_tree_norm(call->outputs[0], &norm);
}

GANN_OP(NORM) = {.name = "tree_norm",
                 .attributes = GANN_ATTRIBUTES(gann_tree_norm_options, kind, eps, negative_slope),
                 .workspace_count = 1,
                 .infer = infer,
                 .forward = forward,
                 .backward = backward,
                 .compose = compose};

gann_status gann_tree_norm(gann_tensor *out, const gann_tensor *x, const gann_forest *forest,
                           const gann_tensor *gamma, const gann_tensor *beta,
                           gann_tree_norm_kind kind, double eps, double negative_slope) {
  GANN_CHECK(kind == GANN_TREE_INSTANCE_NORM || kind == GANN_TREE_LAYER_NORM,
             "there is no tree norm of kind %d", (int)kind);
  const gann_forest_tables *tables = NULL;
  GANN_TRY(gann_forest_tables_for(&tables, NAMES[kind], forest, x));
  gann_tree_norm_options options = {kind, eps, negative_slope};
  return GANN_APPLY(out, &NORM, &options, x, gamma, beta, &tables->starts);
}
