// Reading and writing through index tensors.
#include "core/pass.h"
#include "ops/in_place.h"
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

typedef struct indexing {
  int axis;
  bool add; // of a scatter
} indexing;

static gann_status infer_gather(const gann_call *call) {
  const indexing *along = call->attributes;
  const gann_tensor *x = call->inputs[0], *indices = call->inputs[1];
  GANN_TRY(check_indices("gather", x, along->axis, indices));
  return gann_lay_out(call->outputs[0], x, &indices->shape);
}

static gann_status gather_forward(const gann_call *call) {
  const indexing *along = call->attributes;
  const gann_tensor *x = call->inputs[0];
  gann_save_input(call, 1);
  return GANN_RUN(x->device, gann_gather_kernel, call->outputs[0], x, along->axis, call->inputs[1]);
}

// Adds the gradient to the elements that were read.
static gann_status gather_backward(const gann_backward_call *call) {
  int axis = ((const indexing *)call->attributes)->axis;
  const gann_tensor *indices = &call->inputs[1];
  GANN_AUTO gann_tensor sum = {0};
  if (gann_is_recording()) {
    GANN_TRY(gann_take_grad_so_far(call, 0));
    return gann_scatter_in_place(call->grads[0], axis, indices, call->grad, true);
  }
  GANN_TRY(gann_grad_so_far(&sum, call, 0));
  return GANN_RUN(sum.device, gann_scatter_kernel, &sum, call->grad, axis, indices, true);
}

GANN_OP(GATHER) = {.name = "gather",
                   .attributes = GANN_ATTRIBUTES(indexing, axis),
                   .infer = infer_gather,
                   .forward = gather_forward,
                   .backward = gather_backward,
                   .records_backward = true};

gann_status gann_gather(gann_tensor *out, const gann_tensor *x, int axis,
                        const gann_tensor *indices) {
  return GANN_APPLY(out, &GATHER, &(indexing){.axis = axis}, x, indices);
}

enum { TARGET, SOURCE, INDICES };

// 1 for the writes that no later one overwrote: scatters their positions and reads them back. The
// result broadcasts along the axes over which the indices are spread.
static gann_status surviving_writes(gann_tensor *out, const gann_tensor *like, int axis,
                                    const gann_tensor *spread) {
  gann_tensor indices = gann_borrow(spread);
  gann_shape places = like->shape, line = {.ndim = places.ndim};
  for (int i = 0; i < places.ndim; i++) {
    line.sizes[i] = i == axis ? indices.shape.sizes[i] : 1;
    if (i != axis && indices.strides[i] == 0)
      places.sizes[i] = indices.shape.sizes[i] = gann_min(places.sizes[i], 1);
  }
  GANN_AUTO gann_tensor ones = {0}, counted = {0}, winner = {0}, seen = {0}, same = {0};
  // The smaller dtype, if it holds every position, halves the table that is written at random.
  const gann_dtype dtype = line.sizes[axis] <= 1 << 24 ? GANN_FLOAT32 : GANN_INT64;
  GANN_TRY(gann_full(&ones, &line, 1, dtype, like->device));
  GANN_TRY(gann_cumsum(&counted, &ones, axis, false));
  gann_tensor position = gann_borrow_expanded(&counted, &indices.shape);
  GANN_TRY(gann_new(&winner, &ones, &places));
  GANN_TRY(GANN_RUN(like->device, gann_scatter_kernel, &winner, &position, axis, &indices, false));
  GANN_TRY(gann_gather(&seen, &winner, axis, &indices));
  GANN_TRY(gann_binary(&same, GANN_EQ, &seen, &position, 1));
  return gann_convert(out, &same, like->dtype, like->device);
}

static gann_status scatter_backward(const gann_backward_call *call) {
  const indexing *to = call->attributes;
  const gann_tensor *indices = &call->inputs[INDICES];
  GANN_AUTO gann_tensor zero = {0}, survives = {0};
  if (call->grads[SOURCE])
    GANN_TRY(gann_gather(call->grads[SOURCE], call->grad, to->axis, indices));
  if (call->grads[TARGET] && to->add) gann_alias(call->grads[TARGET], call->grad);
  if (call->grads[TARGET] && !to->add) { // in place, so a loop of writes costs only what it writes
    GANN_TRY(gann_new_zeros(&zero, call->grad, &(gann_shape){0}));
    GANN_TRY(gann_own_grad(call->grads[TARGET], call->grad));
    GANN_TRY(gann_scatter_in_place(call->grads[TARGET], to->axis, indices, &zero, false));
  }
  if (!call->grads[SOURCE] || to->add) return GANN_OK;
  GANN_TRY(surviving_writes(&survives, call->grad, to->axis, indices));
  return gann_binary_in_place(call->grads[SOURCE], GANN_MASK, &survives, 1);
}

static gann_status check_scatter(const gann_tensor *x, int axis, const gann_tensor *indices,
                                 const gann_tensor *source) {
  GANN_TRY(check_indices("scatter", x, axis, indices));
  GANN_TRY(gann_check_alike("scatter", x, source));
  GANN_CHECK(gann_broadcasts_to(&source->shape, &indices->shape),
             "scatter: the source is %s, but the indices are %s", GANN_SIZES(source),
             GANN_SIZES(indices));
  return GANN_OK;
}

static gann_status infer_scatter(const gann_call *call) {
  const gann_tensor *x = call->inputs[TARGET];
  GANN_TRY(check_scatter(x, ((const indexing *)call->attributes)->axis, call->inputs[INDICES],
                         call->inputs[SOURCE]));
  return gann_lay_out(call->outputs[0], x, &x->shape);
}

static gann_status scatter_forward(const gann_call *call) {
  const indexing *to = call->attributes;
  const gann_tensor *out = call->outputs[0], *indices = call->inputs[INDICES];
  gann_tensor values = gann_borrow_expanded(call->inputs[SOURCE], &indices->shape);
  gann_save_input(call, INDICES);
  GANN_TRY(GANN_RUN(out->device, gann_copy_kernel, out, call->inputs[TARGET]));
  return GANN_RUN(out->device, gann_scatter_kernel, out, &values, to->axis, indices, to->add);
}

GANN_OP(SCATTER) = {.name = "scatter",
                    .attributes = GANN_ATTRIBUTES(indexing, axis, add),
                    .infer = infer_scatter,
                    .forward = scatter_forward,
                    .backward = scatter_backward,
                    .records_backward = true};

gann_status gann_scatter(gann_tensor *out, const gann_tensor *x, int axis,
                         const gann_tensor *indices, const gann_tensor *source, bool add) {
  indexing to = {axis, add};
  return GANN_APPLY(out, &SCATTER, &to, x, source, indices);
}

// x itself, or a copy if a write to `target` could change it.
static gann_status apart_from(gann_tensor *out, const gann_tensor *target, const gann_tensor *x) {
  gann_tensor view = gann_borrow(x);
  if (x->storage == target->storage) return gann_clone(out, &view);
  gann_alias(out, &view);
  return GANN_OK;
}

static gann_status scatter_over(gann_tensor *self, const indexing *to, const gann_tensor *source,
                                const gann_tensor *indices) {
  GANN_AUTO gann_tensor own_source = {0}, own_indices = {0};
  GANN_TRY(apart_from(&own_source, self, source));
  GANN_TRY(apart_from(&own_indices, self, indices));
  GANN_TRY(gann_begin_plain_write("scatter", self, self, self, source));
  gann_tensor values = gann_borrow_expanded(&own_source, &indices->shape);
  return GANN_RUN(self->device, gann_scatter_kernel, self, &values, to->axis, &own_indices,
                  to->add);
}

static gann_status scatter_over_forward(const gann_call *call) {
  gann_save_input(call, INDICES);
  return scatter_over(call->outputs[0], call->attributes, call->inputs[SOURCE],
                      call->inputs[INDICES]);
}

GANN_OP(SCATTER_IN_PLACE) = {.name = "scatter_in_place",
                             .kind = GANN_OVERWRITES,
                             .attributes = GANN_ATTRIBUTES(indexing, axis, add),
                             .forward = scatter_over_forward,
                             .backward = scatter_backward,
                             .records_backward = true};

gann_status gann_scatter_in_place(gann_tensor *self, int axis, const gann_tensor *indices,
                                  const gann_tensor *source, bool add) {
  indexing to = {axis, add};
  GANN_TRY(check_scatter(self, axis, indices, source));
  if (!gann_records_write(self, source)) return scatter_over(self, &to, source, indices);
  return gann_record_write(
      self,
      (gann_call){.op = &SCATTER_IN_PLACE, .attributes = &to, GANN_INPUTS(self, source, indices)});
}

gann_status gann_spread_indices(gann_tensor *out, const gann_tensor *x, int axis,
                                const gann_tensor *indices) {
  GANN_TRY(gann_check_axis("index", x, axis));
  GANN_CHECK(indices->shape.ndim == 1, "index: needs a vector of indices, not %s",
             GANN_SIZES(indices));
  gann_shape line = x->shape, whole = x->shape;
  for (int i = 0; i < x->shape.ndim; i++) line.sizes[i] = 1;
  line.sizes[axis] = whole.sizes[axis] = indices->shape.sizes[0];
  GANN_AUTO gann_tensor upright = {0};
  GANN_TRY(gann_view(&upright, indices, &line));
  return gann_expand(out, &upright, &whole);
}

gann_status gann_index(gann_tensor *out, const gann_tensor *x, int axis,
                       const gann_tensor *indices) {
  GANN_AUTO gann_tensor spread = {0};
  GANN_TRY(gann_spread_indices(&spread, x, axis, indices));
  GANN_TRY(check_indices("index", x, axis, &spread));
  return gann_gather(out, x, axis, &spread);
}
