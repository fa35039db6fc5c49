// Extremes and sorting. A kernel finds the positions, and the values are gathered from them.
#include <inttypes.h>

#include "ops/index_kernels.h"
#include "ops/reduce.h"

enum { ALL_PLACES = -1 };

typedef struct ordering {
  int axis;
  bool descending;
  int64_t first, count; // the wanted places in the sorted line
} ordering;

static gann_status infer_extreme(const gann_call *call) {
  const ordering *order = call->attributes;
  const gann_tensor *x = call->inputs[0];
  const char *op = order->descending ? "max" : "min";
  GANN_TRY(gann_check_axis(op, x, order->axis));
  GANN_CHECK(x->shape.sizes[order->axis] > 0, "%s: there are no elements to choose from", op);
  gann_shape shape = x->shape;
  shape.sizes[order->axis] = 1;
  return gann_lay_out_indices(call->outputs[0], x, &shape);
}

static gann_status extreme_forward(const gann_call *call) {
  const ordering *order = call->attributes;
  const gann_tensor *x = call->inputs[0];
  return GANN_RUN(x->device, gann_arg_extreme_kernel, call->outputs[0], x, order->axis,
                  order->descending);
}

GANN_OP(ARG_EXTREME) = {.name = "arg_extreme",
                        .attributes = GANN_ATTRIBUTES(ordering, axis, descending),
                        .infer = infer_extreme,
                        .forward = extreme_forward};

static gann_status infer_sort(const gann_call *call) {
  const ordering *order = call->attributes;
  const gann_tensor *x = call->inputs[0];
  GANN_TRY(gann_check_axis("sort", x, order->axis));
  gann_shape shape = x->shape;
  GANN_CHECK(order->first >= 0 && order->count >= ALL_PLACES &&
                 order->first <= shape.sizes[order->axis] - gann_max(order->count, 0),
             "sort: axis %d of %s has no %" PRId64 " elements after the first %" PRId64,
             order->axis + 1, GANN_SIZES(x), order->count, order->first);
  if (order->count != ALL_PLACES) shape.sizes[order->axis] = order->count;
  return gann_lay_out_indices(call->outputs[0], x, &shape);
}

static gann_status sort_forward(const gann_call *call) {
  const ordering *order = call->attributes;
  const gann_tensor *x = call->inputs[0], *out = call->outputs[0];
  gann_arg_select_kernel *select = GANN_FIND_KERNEL(x->device, gann_arg_select_kernel);
  if (select) return select(out, x, order->axis, order->descending, order->first);
  if (gann_same_shape(&out->shape, &x->shape))
    return GANN_RUN(x->device, gann_arg_sort_kernel, out, x, order->axis, order->descending);
  GANN_AUTO gann_tensor sorted = {0};
  GANN_TRY(gann_new(&sorted, out, &x->shape));
  GANN_TRY(GANN_RUN(x->device, gann_arg_sort_kernel, &sorted, x, order->axis, order->descending));
  gann_tensor wanted = gann_borrow_narrowed(&sorted, order->axis, order->first, order->count);
  return GANN_RUN(x->device, gann_copy_kernel, out, &wanted);
}

GANN_OP(ARG_SORT) = {.name = "arg_sort",
                     .attributes = GANN_ATTRIBUTES(ordering, axis, descending, first, count),
                     .infer = infer_sort,
                     .forward = sort_forward};

// The gradient keeps its own copy of the indices, so the caller may change those it is given.
static gann_status pick(gann_tensor *values, gann_tensor *indices, const gann_op *op,
                        const gann_tensor *x, ordering order) {
  GANN_AUTO gann_tensor copy = {0};
  GANN_TRY(GANN_APPLY(indices, op, &order, x));
  if (!GANN_WILL_RECORD(x)) return gann_gather(values, x, order.axis, indices);
  GANN_TRY(gann_clone(&copy, indices));
  return gann_gather(values, x, order.axis, &copy);
}

gann_status gann_extreme(gann_tensor *values, gann_tensor *indices, const gann_tensor *x, int axis,
                         bool largest) {
  if (axis != GANN_ALL_AXES)
    return pick(values, indices, &ARG_EXTREME, x, (ordering){axis, .descending = largest});
  GANN_AUTO gann_tensor flat = {0}, value = {0}, index = {0};
  GANN_TRY(gann_reshape(&flat, x, GANN_SHAPE(-1)));
  GANN_TRY(gann_extreme(&value, &index, &flat, 0, largest));
  GANN_TRY(gann_view(values, &value, &(gann_shape){0}));
  return gann_view(indices, &index, &(gann_shape){0});
}

gann_status gann_sort(gann_tensor *values, gann_tensor *indices, const gann_tensor *x, int axis,
                      bool descending) {
  return pick(values, indices, &ARG_SORT, x, (ordering){axis, descending, 0, ALL_PLACES});
}

gann_status gann_ranked(gann_tensor *values, gann_tensor *indices, const gann_tensor *x, int axis,
                        bool descending, int64_t first, int64_t count) {
  GANN_CHECK(count >= 0, "sort: cannot take %" PRId64 " elements", count);
  return pick(values, indices, &ARG_SORT, x, (ordering){axis, descending, first, count});
}

// x's axes are put in their order in memory, and reduced ones that are neighbours there are merged,
// so that lines are long. They then go from the innermost outwards.
gann_status gann_extreme_over(gann_tensor *out, const gann_tensor *x, const gann_reducing *over,
                              bool largest) {
  GANN_AUTO gann_tensor ordered = {0}, rest = {0}, result = {0};
  if (over->dropped > 0 && gann_is_contiguous(x))
    return gann_extreme(out, &rest, x, GANN_ALL_AXES, largest);
  if (over->axes.ndim == 0) return gann_clone(out, x);
  int order[GANN_MAX_DIMS];
  gann_memory_order(order, x);
  bool is_named[GANN_MAX_DIMS] = {false}, is_reduced[GANN_MAX_DIMS] = {false};
  for (int i = 0; i < over->axes.ndim; i++) is_named[over->axes.sizes[i]] = true;
  gann_shape places = {.ndim = x->shape.ndim}, inverse = places, kept = places, merged = {0};
  for (int i = 0; i < places.ndim; i++) {
    const int axis = order[i];
    const int64_t size = x->shape.sizes[axis];
    places.sizes[i] = axis;
    inverse.sizes[axis] = i;
    kept.sizes[i] = is_named[axis] ? 1 : size;
    if (i > 0 && is_named[axis] && is_named[order[i - 1]] &&
        x->strides[order[i - 1]] == size * x->strides[axis]) {
      merged.sizes[merged.ndim - 1] *= size;
    } else {
      is_reduced[merged.ndim] = is_named[axis];
      merged.sizes[merged.ndim++] = size;
    }
  }
  GANN_TRY(gann_permute(&ordered, x, &places));
  GANN_TRY(gann_reshape(&rest, &ordered, &merged));
  for (int axis = merged.ndim - 1; axis >= 0; axis--) {
    if (!is_reduced[axis]) continue;
    GANN_AUTO gann_tensor fewer = {0}, positions = {0};
    GANN_TRY(gann_extreme(&fewer, &positions, &rest, axis, largest));
    gann_release(&rest);
    gann_move(&rest, &fewer);
  }
  if (over->dropped > 0) return gann_view(out, &rest, &(gann_shape){0});
  GANN_TRY(gann_view(&result, &rest, &kept));
  return gann_permute(out, &result, &inverse);
}
