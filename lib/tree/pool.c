// Pooling each tree into one vector.
#include "core/op.h"
#include "gann/ops.h"
#include "tree/forest.h"

typedef struct pooling {
  gann_tree_pool_kind kind;
} pooling;

enum { NODES, STARTS };

static gann_status infer(const gann_call *call) {
  gann_tree_pool_kind kind = ((const pooling *)call->attributes)->kind;
  const gann_tensor *x = call->inputs[NODES];
  GANN_CHECK(kind == GANN_TREE_MAX_POOL || kind == GANN_TREE_AVERAGE_POOL ||
                 kind == GANN_TREE_SUM_POOL,
             "there is no tree pooling of kind %d", (int)kind);
  return gann_lay_out(call->outputs[0], x,
                      GANN_SHAPE(gann_numel(call->inputs[STARTS]) - 1, gann_size(x, 1)));
}

static gann_status forward(const gann_call *call) {
  gann_tree_pool_kind kind = ((const pooling *)call->attributes)->kind;
  GANN_AUTO gann_tensor x = {0};
  GANN_TRY(gann_packed(&x, call->inputs[NODES]));
  gann_save_input(call, STARTS);
  if (kind == GANN_TREE_MAX_POOL) {
    gann_save_input_as(call, NODES, &x);
    gann_save_output(call, 0);
  }
  if (gann_numel(&x) == 0) return GANN_OK;
  return GANN_RUN(x.device, gann_tree_pool_kernel, call->outputs[0], &x, call->inputs[STARTS],
                  kind);
}

static gann_status backward(const gann_backward_call *call) {
  const gann_tensor *x = &call->inputs[NODES];
  if (gann_numel(call->grad) == 0) return GANN_OK;
  GANN_AUTO gann_tensor grad = {0};
  GANN_TRY(gann_contiguous(&grad, call->grad));
  GANN_TRY(gann_new(call->grads[NODES], x, &x->shape));
  return GANN_RUN(grad.device, gann_tree_pool_backward_kernel, call->grads[NODES], &grad, x,
                  call->outputs, &call->inputs[STARTS], ((const pooling *)call->attributes)->kind);
}

static gann_status compose(const gann_call *call) {
  return gann_compose_tree_pool(call->outputs[0], call->inputs[NODES], call->inputs[STARTS],
                                ((const pooling *)call->attributes)->kind);
}

GANN_OP(POOL) = {.name = "tree_pool",
                 .attributes = GANN_ATTRIBUTES(pooling, kind),
                 .infer = infer,
                 .forward = forward,
                 .backward = backward,
                 .compose = compose};

gann_status gann_tree_pool(gann_tensor *out, const gann_tensor *x, const gann_forest *forest,
                           gann_tree_pool_kind kind) {
  const gann_forest_tables *tables = NULL;
  GANN_TRY(gann_forest_tables_for(&tables, "BinaryTreeAdaptivePooling", forest, x));
  if (kind == GANN_TREE_ROOT_POOL) return gann_tree_roots(out, x, forest);
  return GANN_APPLY(out, &POOL, &(pooling){kind}, x, &tables->starts);
}
