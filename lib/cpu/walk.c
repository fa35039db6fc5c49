#include "cpu/walk.h"

// Below this length a run costs more to start than to finish.
enum { SHORT_RUN = 8 };

typedef struct walk_axis {
  int64_t size, stride[GANN_WALK_OPERANDS];
} walk_axis;

typedef struct walk_plan {
  const gann_tensor *tensors[GANN_WALK_OPERANDS];
  int operands, ndim;
  walk_axis axes[GANN_MAX_DIMS]; // innermost first
} walk_plan;

static bool continues(const walk_axis *inner, const walk_axis *outer) {
  for (int t = 0; t < GANN_WALK_OPERANDS; t++)
    if (outer->stride[t] != inner->stride[t] * inner->size) return false;
  return true;
}

// Drops axes of size 1, and merges those that continue each other in every operand.
static void plan_axes(walk_plan *plan) {
  const gann_tensor *first = plan->tensors[0];
  int order[GANN_MAX_DIMS];
  gann_memory_order(order, first);
  for (int i = first->shape.ndim - 1; i >= 0; i--) {
    walk_axis axis = {.size = first->shape.sizes[order[i]]};
    if (axis.size == 1) continue;
    for (int t = 0; t < plan->operands; t++) axis.stride[t] = plan->tensors[t]->strides[order[i]];
    if (plan->ndim > 0 && continues(&plan->axes[plan->ndim - 1], &axis))
      plan->axes[plan->ndim - 1].size *= axis.size;
    else
      plan->axes[plan->ndim++] = axis;
  }
  if (plan->ndim == 0) plan->axes[plan->ndim++] = (walk_axis){.size = 1};
  if (plan->ndim > 1 && plan->axes[0].size < SHORT_RUN && plan->axes[1].size > plan->axes[0].size) {
    walk_axis inner = plan->axes[0];
    plan->axes[0] = plan->axes[1];
    plan->axes[1] = inner;
  }
}

static void walk_part(const walk_plan *plan, int part, int64_t begin, int64_t end,
                      gann_visitor *visit, void *context) {
  gann_run run = {.part = part};
  char *base[GANN_WALK_OPERANDS];
  int64_t item_size[GANN_WALK_OPERANDS], index[GANN_MAX_DIMS] = {0}, rest = begin;
  for (int t = 0; t < plan->operands; t++) {
    run.dtype[t] = plan->tensors[t]->dtype;
    run.step[t] = plan->axes[0].stride[t];
    base[t] = gann_data(plan->tensors[t]);
    item_size[t] = (int64_t)gann_dtype_size(run.dtype[t]);
  }
  for (int d = 0; rest > 0; rest /= plan->axes[d++].size) index[d] = rest % plan->axes[d].size;
  for (; begin < end; begin += run.count) {
    for (int t = 0; t < plan->operands; t++) {
      int64_t offset = 0;
      for (int d = 0; d < plan->ndim; d++) offset += index[d] * plan->axes[d].stride[t];
      run.data[t] = base[t] + offset * item_size[t];
    }
    run.count = gann_min(plan->axes[0].size - index[0], end - begin);
    visit(&run, context);
    index[0] = 0;
    for (int d = 1; d < plan->ndim && ++index[d] == plan->axes[d].size; d++) index[d] = 0;
  }
}

void gann_walk(int parts, gann_visitor *visit, void *context, const gann_tensor *a,
               const gann_tensor *b, const gann_tensor *c) {
  int64_t total = gann_numel(a);
  if (total == 0) return;
  walk_plan plan = {.tensors = {a, b, c}, .operands = c ? 3 : b ? 2 : 1};
  plan_axes(&plan);
  if (parts == 1) {
    walk_part(&plan, 0, 0, total, visit, context);
    return;
  }
  int64_t length = gann_ceil_div(total, parts);
#pragma omp parallel for num_threads(gann_team(parts))
  for (int part = 0; part < parts; part++)
    if (part * length < total)
      walk_part(&plan, part, part * length, gann_min((part + 1) * length, total), visit, context);
}
