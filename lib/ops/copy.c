// Copies: within a device, between dtypes and devices, and joined along an axis.
#include "core/autograd.h"
#include "core/memory.h"
#include "ops/kernels.h"

static gann_status copy_as(gann_tensor *out, const gann_tensor *x, gann_dtype dtype) {
  GANN_TRY(gann_empty(out, &x->shape, dtype, x->device));
  return GANN_RUN(x->device, gann_copy_kernel, out, x);
}

static gann_status transfer(gann_tensor *out, const gann_tensor *x, gann_dtype dtype,
                            gann_device device) {
  GANN_TRY(gann_empty(out, &x->shape, dtype, device));
  GANN_AUTO gann_tensor packed = {0};
  if (x->dtype != dtype || !gann_is_contiguous(x)) {
    GANN_TRY(copy_as(&packed, x, dtype));
    x = &packed;
  }
  int64_t bytes = out->storage->bytes;
  if (device == GANN_CPU)
    return gann_backend_of(x->device)->download(gann_data(out), gann_data(x), bytes);
  return gann_backend_of(device)->upload(gann_data(out), gann_data(x), bytes);
}

gann_status gann_clone(gann_tensor *out, const gann_tensor *x) {
  GANN_TRY(copy_as(out, x, x->dtype));
  return GANN_RECORD(out, &gann_identity_op, GANN_INPUTS(x));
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
  GANN_TRY(x->device == device ? copy_as(out, x, dtype) : transfer(out, x, dtype, device));
  return GANN_RECORD(out, &gann_identity_op, GANN_INPUTS(x));
}

// The context is the axis, then each part's length along it.
static gann_status cat_backward(const gann_backward_call *call) {
  const int64_t *context = call->context, *lengths = context + 1;
  int64_t start = 0;
  for (int i = 0; i < call->input_count; start += lengths[i++])
    if (call->grads[i])
      GANN_TRY(gann_narrow(call->grads[i], call->grad, (int)context[0], start, lengths[i]));
  return GANN_OK;
}

static const gann_op CAT = {.name = "cat", .backward = cat_backward};

// The first part stretched to the joined shape: the result takes its order of axes in memory.
static gann_status plan_cat(gann_tensor *joined, const gann_tensor *const *parts, int count,
                            int axis) {
  GANN_CHECK(count > 0, "cat: needs at least one tensor");
  for (int i = 0; i < count; i++) GANN_CHECK(parts[i], "cat: part %d is not a tensor", i + 1);
  GANN_TRY(gann_check_axis("cat", parts[0], axis));
  *joined = gann_borrow_narrowed(parts[0], axis, 0, 0);
  for (int i = 0; i < count; i++) {
    GANN_TRY(gann_check_alike("cat", parts[0], parts[i]));
    gann_shape expected = parts[0]->shape;
    expected.sizes[axis] = parts[i]->shape.sizes[axis];
    GANN_CHECK(gann_same_shape(&parts[i]->shape, &expected),
               "cat: cannot join %s and %s along axis %d", GANN_SIZES(parts[0]),
               GANN_SIZES(parts[i]), axis + 1);
    joined->shape.sizes[axis] += expected.sizes[axis];
    int64_t elements = 0;
    GANN_TRY(gann_count_elements(&elements, &joined->shape));
  }
  if (parts[0]->shape.sizes[axis] <= 1) joined->strides[axis] = 0; // it says nothing of the order
  return GANN_OK;
}

gann_status gann_cat(gann_tensor *out, const gann_tensor *const *parts, int count, int axis) {
  gann_tensor joined = {0};
  GANN_TRY(plan_cat(&joined, parts, count, axis));
  GANN_TRY(gann_empty_like(out, &joined));
  GANN_AUTO_FREE int64_t *context = NULL;
  GANN_ALLOC(context, count + 1);
  context[0] = axis;
  int64_t start = 0, *lengths = context + 1;
  for (int i = 0; i < count; start += lengths[i++]) {
    lengths[i] = parts[i]->shape.sizes[axis];
    gann_tensor slot = gann_borrow_narrowed(out, axis, start, lengths[i]);
    GANN_TRY(GANN_RUN(out->device, gann_copy_kernel, &slot, parts[i]));
  }
  return GANN_RECORD(out, &CAT, .inputs = parts, .input_count = count, .context = context,
                     .context_size = (count + 1) * sizeof *context);
}
