// Instance and layer normalisation within each tree, with the rectifier that follows.
#include <inttypes.h>
#include <math.h>

#include "core/autograd.h"
#include "gann/ops.h"
#include "tree/forest.h"

static gann_status backward(const gann_backward_call *call) {
  const gann_tensor *saved = call->saved, *x = &saved[0];
  const gann_tree_norm_call norm = {.options = *(const gann_tree_norm_options *)call->context,
                                    .x = x,
                                    .starts = &saved[1],
                                    .gamma = &saved[2],
                                    .beta = &saved[3],
                                    .moments = &saved[4]};
  if (gann_numel(x) == 0) return GANN_OK;
  GANN_AUTO gann_tensor grad = {0};
  GANN_AUTO gann_tensor sums = {0};
  GANN_TRY(gann_own_grad(&grad, call->grad));
  GANN_TRY(gann_new(&sums, x, &norm.moments->shape));
  GANN_TRY(GANN_RUN(x->device, gann_tree_norm_backward_kernel, &grad, &sums, &norm));
  if (call->grads[0]) gann_move(call->grads[0], &grad);

  gann_tensor *grad_gamma = call->grads[1], *grad_beta = call->grads[2];
  if (!grad_gamma && !grad_beta) return GANN_OK;
  GANN_AUTO gann_tensor totals = {0};
  GANN_TRY(gann_sum_to(&totals, &sums, GANN_SHAPE(2, gann_size(x, 1))));
  if (grad_beta) GANN_TRY(gann_select(grad_beta, &totals, 0, 0));
  return grad_gamma ? gann_select(grad_gamma, &totals, 0, 1) : GANN_OK;
}

static const gann_op NORMS[] = {
    [GANN_TREE_INSTANCE_NORM] = {.name = "BinaryTreeInstanceNorm", .backward = backward},
    [GANN_TREE_LAYER_NORM] = {.name = "BinaryTreeLayerNorm", .backward = backward},
};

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

gann_status gann_tree_norm(gann_tensor *out, const gann_tensor *x, const gann_forest *forest,
                           const gann_tensor *gamma, const gann_tensor *beta,
                           gann_tree_norm_kind kind, double eps, double negative_slope) {
  GANN_CHECK(kind == GANN_TREE_INSTANCE_NORM || kind == GANN_TREE_LAYER_NORM,
             "there is no tree norm of kind %d", (int)kind);
  const gann_op *op = &NORMS[kind];
  GANN_CHECK(eps >= 0 && isfinite(eps), "%s: eps must be finite and not negative, not %g", op->name,
             eps);
  const gann_forest_tables *tables = NULL;
  GANN_TRY(gann_forest_tables_for(&tables, op->name, forest, x));
  GANN_TRY(check_parameters(op->name, x, gamma, beta));

  GANN_AUTO gann_tensor rows = {0};
  GANN_AUTO gann_tensor scales = {0};
  GANN_AUTO gann_tensor shifts = {0};
  GANN_AUTO gann_tensor moments = {0};
  GANN_TRY(gann_contiguous(&rows, x));
  GANN_TRY(gann_contiguous(&scales, gamma));
  GANN_TRY(gann_contiguous(&shifts, beta));
  GANN_TRY(gann_new(&moments, x, GANN_SHAPE(forest->trees, 2, gann_size(x, 1))));
  GANN_TRY(gann_new(out, x, &x->shape));
  const gann_tree_norm_call norm = {.options = {kind, eps, negative_slope},
                                    .x = &rows,
                                    .starts = &tables->starts,
                                    .gamma = &scales,
                                    .beta = &shifts,
                                    .moments = &moments};
  if (gann_numel(x) > 0) GANN_TRY(GANN_RUN(x->device, gann_tree_norm_kernel, out, &norm));
  return GANN_RECORD(out, op, GANN_INPUTS(x, gamma, beta),
                     GANN_SAVED(&rows, &tables->starts, &scales, &shifts, &moments),
                     GANN_CONTEXT(norm.options));
}
