#include "cpu/walk.h"

// Below this length a run costs more to start than to finish.
enum { SHORT_RUN = 8 };

static bool continues(const gann_walk_axis *inner, const gann_walk_axis *outer) {
  for (int t = 0; t < GANN_WALK_OPERANDS; t++)
    if (outer->stride[t] != inner->stride[t] * inner->size) return false;
  return true;
}

void gann_merge_axes(gann_layout *layout, const gann_tensor *const tensors[GANN_WALK_OPERANDS],
                     int leader) {
  int operands = 0, ndim = 0, order[GANN_MAX_DIMS];
  for (; operands < GANN_WALK_OPERANDS && (operands <= leader || tensors[operands]); operands++) {
    layout->data[operands] = gann_data(tensors[operands]);
    layout->dtype[operands] = tensors[operands]->dtype;
    layout->item_size[operands] = (int64_t)gann_dtype_size(tensors[operands]->dtype);
  }
  const gann_shape *shape = &tensors[leader]->shape;
  gann_memory_order(order, tensors[leader]);
  for (int i = shape->ndim - 1; i >= 0; i--) {
    gann_walk_axis axis = {.size = shape->sizes[order[i]]};
    if (axis.size == 1) continue;
    for (int t = 0; t < operands; t++) axis.stride[t] = tensors[t]->strides[order[i]];
    if (ndim > 0 && continues(&layout->axes[ndim - 1], &axis))
      layout->axes[ndim - 1].size *= axis.size;
    else
      layout->axes[ndim++] = axis;
  }
  layout->operands = operands;
  layout->ndim = (int)gann_max(ndim, 1);
  for (int d = ndim; d < GANN_MAX_DIMS; d++) layout->axes[d] = (gann_walk_axis){.size = 1};
}

void gann_lengthen_inner_axis(gann_layout *layout) {
  gann_walk_axis inner = layout->axes[0];
  if (inner.size >= SHORT_RUN || layout->axes[1].size <= inner.size) return;
  layout->axes[0] = layout->axes[1];
  layout->axes[1] = inner;
}

static void walk_part(const gann_layout *layout, int part, int64_t begin, int64_t end,
                      gann_visitor *visit, void *context) {
  const gann_walk_axis *axes = layout->axes;
  gann_run run = {.part = part};
  int64_t index[GANN_MAX_DIMS] = {0}, rest = begin;
  for (int t = 0; t < layout->operands; t++) {
    run.dtype[t] = layout->dtype[t];
    run.step[t] = axes[0].stride[t];
  }
  for (int d = 0; rest > 0; rest /= axes[d++].size) index[d] = rest % axes[d].size;
  for (; begin < end; begin += run.count) {
    for (int t = 0; t < layout->operands; t++) {
      int64_t offset = 0;
      for (int d = 0; d < layout->ndim; d++) offset += index[d] * axes[d].stride[t];
      run.data[t] = layout->data[t] + offset * layout->item_size[t];
    }
    run.count = gann_min(axes[0].size - index[0], end - begin);
    visit(&run, context);
    index[0] = 0;
    for (int d = 1; d < layout->ndim && ++index[d] == axes[d].size; d++) index[d] = 0;
  }
}

void gann_walk_operands(int parts, gann_visitor *visit, void *context,
                        const gann_tensor *const tensors[GANN_WALK_OPERANDS]) {
  int64_t total = gann_numel(tensors[0]);
  if (total == 0) return;
  gann_layout layout;
  gann_merge_axes(&layout, tensors, 0);
  gann_lengthen_inner_axis(&layout);
  int64_t length = gann_ceil_div(total, parts);
  GANN_PARALLEL_FOR(parts, part, gann_ceil_div(total, length),
                    walk_part(&layout, (int)part, part * length,
                              gann_min((part + 1) * length, total), visit, context));
}
