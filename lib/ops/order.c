// Extremes and sorting. A kernel finds the positions, and the values are gathered from them.
#include "core/op.h"
#include "ops/kernels.h"

typedef struct ordering {
  int axis;
  bool descending;
} ordering;

static gann_status lay_out_indices(gann_tensor *out, const gann_tensor *x,
                                   const gann_shape *shape) {
  return gann_lay_out(out, &(gann_tensor){.dtype = GANN_INT64, .device = x->device}, shape);
}

static gann_status infer_extreme(const gann_call *call) {
  const ordering *order = call->attributes;
  const gann_tensor *x = call->inputs[0];
  const char *op = order->descending ? "max" : "min";
  GANN_TRY(gann_check_axis(op, x, order->axis));
  GANN_CHECK(x->shape.sizes[order->axis] > 0, "%s: there are no elements to choose from", op);
  gann_shape shape = x->shape;
  shape.sizes[order->axis] = 1;
  return lay_out_indices(call->outputs[0], x, &shape);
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
  const gann_tensor *x = call->inputs[0];
  GANN_TRY(gann_check_axis("sort", x, ((const ordering *)call->attributes)->axis));
  return lay_out_indices(call->outputs[0], x, &x->shape);
}

static gann_status sort_forward(const gann_call *call) {
  const ordering *order = call->attributes;
  const gann_tensor *x = call->inputs[0];
  return GANN_RUN(x->device, gann_arg_sort_kernel, call->outputs[0], x, order->axis,
                  order->descending);
}

GANN_OP(ARG_SORT) = {.name = "arg_sort",
                     .attributes = GANN_ATTRIBUTES(ordering, axis, descending),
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
    return pick(values, indices, &ARG_EXTREME, x, (ordering){axis, largest});
  GANN_AUTO gann_tensor flat = {0}, value = {0}, index = {0};
  GANN_TRY(gann_reshape(&flat, x, GANN_SHAPE(-1)));
  GANN_TRY(gann_extreme(&value, &index, &flat, 0, largest));
  GANN_TRY(gann_view(values, &value, &(gann_shape){0}));
  return gann_view(indices, &index, &(gann_shape){0});
}

gann_status gann_sort(gann_tensor *values, gann_tensor *indices, const gann_tensor *x, int axis,
                      bool descending) {
  return pick(values, indices, &ARG_SORT, x, (ordering){axis, descending});
}
