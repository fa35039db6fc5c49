// Pooling each tree into one vector.
#include "core/autograd.h"
#include "gann/ops.h"
#include "tree/forest.h"

typedef struct pooling {
  gann_tree_pool_kind kind;
  int64_t nodes;
} pooling;

static gann_status backward(const gann_backward_call *call) {
  const pooling *pool = call->context;
  const gann_tensor *x = &call->saved[0], *pooled = &call->saved[1], *starts = &call->saved[2];
  if (gann_numel(call->grad) == 0) return GANN_OK;
  GANN_AUTO gann_tensor grad = {0};
  GANN_TRY(gann_contiguous(&grad, call->grad));
  GANN_TRY(gann_new(call->grads[0], &grad, GANN_SHAPE(pool->nodes, gann_size(&grad, 1))));
  return GANN_RUN(grad.device, gann_tree_pool_backward_kernel, call->grads[0], &grad, x, pooled,
                  starts, pool->kind);
}

static const gann_op POOL = {.name = "BinaryTreeAdaptivePooling", .backward = backward};

gann_status gann_tree_pool(gann_tensor *out, const gann_tensor *x, const gann_forest *forest,
                           gann_tree_pool_kind kind) {
  bool largest = kind == GANN_TREE_MAX_POOL;
  GANN_CHECK(largest || kind == GANN_TREE_AVERAGE_POOL || kind == GANN_TREE_SUM_POOL,
             "there is no tree pooling of kind %d", (int)kind);
  const gann_forest_tables *tables = NULL;
  GANN_TRY(gann_forest_tables_for(&tables, POOL.name, forest, x));

  GANN_AUTO gann_tensor rows = {0};
  GANN_TRY(gann_contiguous(&rows, x));
  GANN_TRY(gann_new(out, x, GANN_SHAPE(forest->trees, gann_size(x, 1))));
  if (gann_numel(x) > 0)
    GANN_TRY(GANN_RUN(x->device, gann_tree_pool_kernel, out, &rows, &tables->starts, kind));
  const pooling pool = {kind, forest->nodes};
  return GANN_RECORD(out, &POOL, GANN_INPUTS(x),
                     GANN_SAVED(largest ? &rows : NULL, largest ? out : NULL, &tables->starts),
                     GANN_CONTEXT(pool));
}
