// Copies: within a device, between dtypes and devices, and joined along an axis.
#include "core/op.h"
#include "ops/kernels.h"

typedef struct conversion {
  gann_dtype dtype;
  gann_device device;
} conversion;

static gann_status infer_copy(const gann_call *call) {
  const conversion *to = call->attributes;
  gann_tensor like = {.dtype = to->dtype, .device = to->device};
  return gann_lay_out(call->outputs[0], &like, &call->inputs[0]->shape);
}

static gann_status copy_forward(const gann_call *call) {
  const gann_tensor *out = call->outputs[0], *x = call->inputs[0];
  if (out->device == x->device) return GANN_RUN(x->device, gann_copy_kernel, out, x);
  GANN_AUTO gann_tensor converted = {0}, packed = {0};
  GANN_TRY(gann_convert(&converted, x, out->dtype, x->device));
  GANN_TRY(gann_contiguous(&packed, &converted));
  int64_t bytes = out->storage->bytes;
  if (out->device == GANN_CPU)
    return gann_backend_of(x->device)->download(gann_data(out), gann_data(&packed), bytes);
  return gann_backend_of(out->device)->upload(gann_data(out), gann_data(&packed), bytes);
}

GANN_OP(COPY) = {.name = "copy",
                 .attributes = GANN_ATTRIBUTES(conversion, dtype, device),
                 .infer = infer_copy,
                 .forward = copy_forward,
                 .backward = gann_pass_gradient,
                 .records_backward = true};

gann_status gann_clone(gann_tensor *out, const gann_tensor *x) {
  conversion to = {x->dtype, x->device};
  return GANN_APPLY(out, &COPY, &to, x);
}

gann_status gann_contiguous(gann_tensor *out, const gann_tensor *x) {
  if (!gann_is_contiguous(x)) return gann_clone(out, x);
  gann_alias(out, x);
  return GANN_OK;
}

gann_status gann_packed(gann_tensor *out, const gann_tensor *x) {
  if (!x) return GANN_OK;
  gann_tensor view = gann_borrow(x);
  return gann_contiguous(out, &view);
}

gann_status gann_convert(gann_tensor *out, const gann_tensor *x, gann_dtype dtype,
                         gann_device device) {
  if (x->dtype == dtype && x->device == device) {
    gann_alias(out, x);
    return GANN_OK;
  }
  conversion to = {dtype, device};
  return GANN_APPLY(out, &COPY, &to, x);
}

typedef struct joining {
  int axis;
} joining;

// The result takes the first part's order of axes in memory.
static gann_status infer_cat(const gann_call *call) {
  int axis = ((const joining *)call->attributes)->axis;
  const gann_tensor *const *parts = call->inputs;
  GANN_CHECK(call->input_count > 0, "cat: needs at least one tensor");
  for (int i = 0; i < call->input_count; i++)
    GANN_CHECK(parts[i], "cat: part %d is not a tensor", i + 1);
  GANN_TRY(gann_check_axis("cat", parts[0], axis));
  gann_tensor joined = gann_borrow_narrowed(parts[0], axis, 0, 0);
  for (int i = 0; i < call->input_count; i++) {
    GANN_TRY(gann_check_alike("cat", parts[0], parts[i]));
    gann_shape expected = parts[0]->shape;
    expected.sizes[axis] = parts[i]->shape.sizes[axis];
    GANN_CHECK(gann_same_shape(&parts[i]->shape, &expected),
               "cat: cannot join %s and %s along axis %d", GANN_SIZES(parts[0]),
               GANN_SIZES(parts[i]), axis + 1);
    joined.shape.sizes[axis] += expected.sizes[axis];
    int64_t elements = 0;
    GANN_TRY(gann_count_elements(&elements, &joined.shape));
  }
  if (parts[0]->shape.sizes[axis] <= 1) joined.strides[axis] = 0; // it says nothing of the order
  return gann_lay_out_like(call->outputs[0], &joined);
}

// A back end needs no kernel of its own.
static gann_status cat_forward(const gann_call *call) {
  int axis = ((const joining *)call->attributes)->axis;
  gann_tensor *out = call->outputs[0];
  if (GANN_FIND_KERNEL(out->device, gann_cat))
    return GANN_RUN(out->device, gann_cat, out, call->inputs, call->input_count, axis);
  int64_t start = 0;
  for (int i = 0; i < call->input_count; i++) {
    int64_t length = call->inputs[i]->shape.sizes[axis];
    gann_tensor part = gann_borrow_narrowed(out, axis, start, length);
    GANN_TRY(GANN_RUN(part.device, gann_copy_kernel, &part, call->inputs[i]));
    start += length;
  }
  return GANN_OK;
}

static gann_status cat_backward(const gann_backward_call *call) {
  int axis = ((const joining *)call->attributes)->axis;
  int64_t start = 0;
  for (int i = 0; i < call->input_count; i++) {
    int64_t length = call->inputs[i].shape.sizes[axis];
    if (call->grads[i]) GANN_TRY(gann_narrow(call->grads[i], call->grad, axis, start, length));
    start += length;
  }
  return GANN_OK;
}

GANN_OP(CAT) = {.name = "cat",
                .attributes = GANN_ATTRIBUTES(joining, axis),
                .infer = infer_cat,
                .forward = cat_forward,
                .backward = cat_backward,
                .records_backward = true};

gann_status gann_cat(gann_tensor *out, const gann_tensor *const *parts, int count, int axis) {
  return gann_apply(&(gann_call){.op = &CAT,
                                 .attributes = &(joining){axis},
                                 .inputs = parts,
                                 .input_count = count,
                                 GANN_OUTPUTS(out)});
}
