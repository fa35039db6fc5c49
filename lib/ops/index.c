// Reading and writing through index tensors, and the orderings that produce them.
#include "core/autograd.h"
#include "ops/kernels.h"

static gann_status check_indices(const char *op, const gann_tensor *x, int axis,
                                 const gann_tensor *indices) {
  GANN_TRY(gann_check_axis(op, x, axis));
  GANN_TRY(gann_check_same_device(op, x, indices));
  GANN_CHECK(indices->dtype == GANN_INT64,
             "%s: indices must be int64, not %s; convert with :long()", op,
             gann_dtype_name(indices->dtype));
  gann_shape expected = x->shape;
  expected.sizes[axis] = indices->shape.sizes[axis];
  GANN_CHECK(gann_same_shape(&indices->shape, &expected),
             "%s: indices of %s must match %s on every axis but %d", op, GANN_SIZES(indices),
             GANN_SIZES(x), axis + 1);
  return GANN_OK;
}

typedef struct gather_context {
  gann_shape whole;
  int axis;
} gather_context;

static gann_status gather_backward(const gann_backward_call *call) {
  const gather_context *from = call->context;
  GANN_TRY(gann_new_zeros(call->grads[0], call->grad, &from->whole));
  return GANN_RUN(call->grad->device, gann_scatter_kernel, call->grads[0], call->grad, from->axis,
                  &call->saved[0], true);
}

static const gann_op GATHER = {.name = "gather", .backward = gather_backward};

gann_status gann_gather(gann_tensor *out, const gann_tensor *x, int axis,
                        const gann_tensor *indices) {
  GANN_TRY(check_indices("gather", x, axis, indices));
  GANN_TRY(gann_new(out, x, &indices->shape));
  GANN_TRY(GANN_RUN(x->device, gann_gather_kernel, out, x, axis, indices));
  gather_context from = {x->shape, axis};
  return GANN_RECORD(out, &GATHER, GANN_INPUTS(x), GANN_SAVED(indices), GANN_CONTEXT(from));
}

typedef struct scatter_context {
  int axis;
  bool add;
} scatter_context;

// 1 for the writes that no later one overwrote: scatters their positions and reads them back.
static gann_status surviving_writes(gann_tensor *out, const gann_tensor *like, int axis,
                                    const gann_tensor *indices) {
  GANN_AUTO gann_tensor ones = {0}, position = {0}, winner = {0}, seen = {0}, same = {0};
  GANN_TRY(gann_full(&ones, &indices->shape, 1, GANN_INT64, like->device));
  GANN_TRY(gann_cumsum(&position, &ones, axis, false));
  GANN_TRY(gann_new(&winner, indices, &like->shape));
  GANN_TRY(GANN_RUN(like->device, gann_scatter_kernel, &winner, &position, axis, indices, false));
  GANN_TRY(gann_gather(&seen, &winner, axis, indices));
  GANN_TRY(gann_binary(&same, GANN_EQ, &seen, &position, 1));
  return gann_convert(out, &same, like->dtype, like->device);
}

static gann_status scatter_backward(const gann_backward_call *call) {
  const scatter_context *to = call->context;
  const gann_tensor *indices = &call->saved[0];
  GANN_AUTO gann_tensor zero = {0}, survives = {0};
  if (call->grads[0] && to->add) gann_alias(call->grads[0], call->grad);
  if (call->grads[0] && !to->add) {
    GANN_TRY(gann_new_zeros(&zero, call->grad, &(gann_shape){0}));
    GANN_TRY(gann_scatter(call->grads[0], call->grad, to->axis, indices, &zero, false));
  }
  if (!call->grads[1]) return GANN_OK;
  GANN_TRY(gann_gather(call->grads[1], call->grad, to->axis, indices));
  if (to->add) return GANN_OK;
  GANN_TRY(surviving_writes(&survives, call->grad, to->axis, indices));
  return gann_binary_in_place(call->grads[1], GANN_MASK, &survives, 1);
}

static const gann_op SCATTER = {.name = "scatter", .backward = scatter_backward};

gann_status gann_scatter(gann_tensor *out, const gann_tensor *x, int axis,
                         const gann_tensor *indices, const gann_tensor *source, bool add) {
  GANN_TRY(check_indices("scatter", x, axis, indices));
  GANN_TRY(gann_check_alike("scatter", x, source));
  GANN_CHECK(gann_broadcasts_to(&source->shape, &indices->shape),
             "scatter: the source is %s, but the indices are %s", GANN_SIZES(source),
             GANN_SIZES(indices));
  gann_tensor before = gann_borrow(x), values = gann_borrow_expanded(source, &indices->shape);
  GANN_TRY(gann_clone(out, &before));
  GANN_TRY(GANN_RUN(x->device, gann_scatter_kernel, out, &values, axis, indices, add));
  scatter_context to = {axis, add};
  return GANN_RECORD(out, &SCATTER, GANN_INPUTS(x, source), GANN_SAVED(indices), GANN_CONTEXT(to));
}

gann_status gann_spread_indices(gann_tensor *out, const gann_tensor *x, int axis,
                                const gann_tensor *indices) {
  GANN_TRY(gann_check_axis("index", x, axis));
  GANN_CHECK(indices->shape.ndim == 1, "index: needs a vector of indices, not %s",
             GANN_SIZES(indices));
  gann_tensor view = gann_borrow(indices);
  view.shape = x->shape;
  view.shape.sizes[axis] = indices->shape.sizes[0];
  for (int i = 0; i < x->shape.ndim; i++) view.strides[i] = i == axis ? indices->strides[0] : 0;
  int64_t count = 0;
  GANN_TRY(gann_count_elements(&count, &view.shape));
  gann_alias(out, &view);
  return GANN_OK;
}

gann_status gann_index(gann_tensor *out, const gann_tensor *x, int axis,
                       const gann_tensor *indices) {
  GANN_AUTO gann_tensor spread = {0};
  GANN_TRY(gann_spread_indices(&spread, x, axis, indices));
  GANN_TRY(check_indices("index", x, axis, &spread));
  return gann_gather(out, x, axis, &spread);
}

// The gradient keeps its own copy of the indices, so the caller may change those it is given.
static gann_status gather_ordered(gann_tensor *values, const gann_tensor *x, int axis,
                                  const gann_tensor *indices) {
  GANN_AUTO gann_tensor copy = {0};
  if (!GANN_WILL_RECORD(x)) return gann_gather(values, x, axis, indices);
  GANN_TRY(gann_clone(&copy, indices));
  return gann_gather(values, x, axis, &copy);
}

static gann_status extreme_along(gann_tensor *values, gann_tensor *indices, const gann_tensor *x,
                                 int axis, bool largest) {
  const char *op = largest ? "max" : "min";
  GANN_TRY(gann_check_axis(op, x, axis));
  GANN_CHECK(x->shape.sizes[axis] > 0, "%s: there are no elements to choose from", op);
  gann_shape shape = x->shape;
  shape.sizes[axis] = 1;
  GANN_TRY(gann_empty(indices, &shape, GANN_INT64, x->device));
  GANN_TRY(GANN_RUN(x->device, gann_arg_extreme_kernel, indices, x, axis, largest));
  return gather_ordered(values, x, axis, indices);
}

gann_status gann_extreme(gann_tensor *values, gann_tensor *indices, const gann_tensor *x, int axis,
                         bool largest) {
  if (axis != GANN_ALL_AXES) return extreme_along(values, indices, x, axis, largest);
  GANN_AUTO gann_tensor flat = {0}, value = {0}, index = {0};
  GANN_TRY(gann_reshape(&flat, x, GANN_SHAPE(-1)));
  GANN_TRY(extreme_along(&value, &index, &flat, 0, largest));
  GANN_TRY(gann_view(values, &value, &(gann_shape){0}));
  return gann_view(indices, &index, &(gann_shape){0});
}

gann_status gann_sort(gann_tensor *values, gann_tensor *indices, const gann_tensor *x, int axis,
                      bool descending) {
  GANN_TRY(gann_check_axis("sort", x, axis));
  GANN_TRY(gann_empty(indices, &x->shape, GANN_INT64, x->device));
  GANN_TRY(GANN_RUN(x->device, gann_arg_sort_kernel, indices, x, axis, descending));
  return gather_ordered(values, x, axis, indices);
}
