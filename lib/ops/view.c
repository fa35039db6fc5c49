// Operations that rearrange a tensor without touching its elements.
#include <inttypes.h>

#include "core/autograd.h"
#include "ops/kernels.h"

static gann_status reshape_backward(const gann_backward_call *call) {
  return gann_reshape(call->grads[0], call->grad, call->context);
}

static const gann_op RESHAPE = {.name = "view", .backward = reshape_backward};

// Replaces a size of -1, and checks that the shape holds x's elements.
static gann_status resolve_shape(gann_shape *shape, const gann_tensor *x) {
  gann_shape asked = *shape;
  int64_t *unknown = NULL, count = 0, total = gann_numel(x);
  for (int axis = 0; axis < shape->ndim && axis < GANN_MAX_DIMS && !unknown; axis++)
    if (shape->sizes[axis] == -1) unknown = &shape->sizes[axis];
  if (unknown) *unknown = 1;
  GANN_TRY(gann_count_elements(&count, shape));
  if (unknown && count > 0) {
    *unknown = total / count;
    count *= *unknown;
  }
  GANN_CHECK(count == total, "view: cannot see %s as %s", GANN_SIZES(x),
             gann_describe_shape(&asked).text);
  return GANN_OK;
}

// Finds strides that show x with `shape`, going from the last axis: each new axis must lie within
// a stretch of old axes that is evenly spaced in memory.
static bool find_strides(int64_t strides[GANN_MAX_DIMS], const gann_tensor *x,
                         const gann_shape *shape) {
  if (gann_is_contiguous(x)) {
    gann_contiguous_strides(strides, shape);
    return true;
  }
  int old = x->shape.ndim - 1;
  int64_t unused = 1, stride = 1; // of the current stretch
  for (int axis = shape->ndim - 1; axis >= 0; axis--) {
    for (; unused % shape->sizes[axis] != 0; old--) {
      if (x->shape.sizes[old] == 1) continue;
      if (unused == 1) stride = x->strides[old];
      if (x->strides[old] != stride * unused) return false;
      unused *= x->shape.sizes[old];
    }
    strides[axis] = stride;
    stride *= shape->sizes[axis];
    unused /= shape->sizes[axis];
  }
  return true;
}

static gann_status reshape(gann_tensor *out, const gann_tensor *x, gann_shape shape,
                           bool may_copy) {
  GANN_TRY(resolve_shape(&shape, x));
  gann_tensor view = gann_borrow(x);
  if (find_strides(view.strides, x, &shape)) {
    gann_alias(out, &view);
  } else {
    GANN_CHECK(may_copy, "view: the layout of %s has no view as %s", GANN_SIZES(x),
               gann_describe_shape(&shape).text);
    view = gann_borrow(x);
    GANN_TRY(gann_clone(out, &view));
    gann_contiguous_strides(out->strides, &shape);
  }
  out->shape = shape;
  return GANN_RECORD(out, &RESHAPE, GANN_INPUTS(x), GANN_CONTEXT(x->shape));
}

gann_status gann_view(gann_tensor *out, const gann_tensor *x, const gann_shape *shape) {
  return reshape(out, x, *shape, false);
}

gann_status gann_reshape(gann_tensor *out, const gann_tensor *x, const gann_shape *shape) {
  return reshape(out, x, *shape, true);
}

gann_status gann_unsqueeze(gann_tensor *out, const gann_tensor *x, int axis) {
  GANN_CHECK(axis >= 0 && axis <= x->shape.ndim, "unsqueeze: cannot add axis %" PRId64 " to %s",
             (int64_t)axis + 1, GANN_SIZES(x));
  GANN_CHECK(x->shape.ndim < GANN_MAX_DIMS, "unsqueeze: a tensor has at most %d axes",
             GANN_MAX_DIMS);
  gann_shape shape = x->shape;
  for (int i = shape.ndim++; i > axis; i--) shape.sizes[i] = shape.sizes[i - 1];
  shape.sizes[axis] = 1;
  return gann_view(out, x, &shape);
}

typedef struct narrow_context {
  gann_shape whole;
  int axis;
  int64_t start;
} narrow_context;

static gann_status narrow_backward(const gann_backward_call *call) {
  const narrow_context *cut = call->context;
  GANN_TRY(gann_new_zeros(call->grads[0], call->grad, &cut->whole));
  gann_tensor part = gann_borrow_narrowed(call->grads[0], cut->axis, cut->start,
                                          call->grad->shape.sizes[cut->axis]);
  return GANN_RUN(part.device, gann_copy_kernel, &part, call->grad);
}

static const gann_op NARROW = {.name = "narrow", .backward = narrow_backward};

gann_status gann_narrow(gann_tensor *out, const gann_tensor *x, int axis, int64_t start,
                        int64_t length) {
  GANN_TRY(gann_check_axis("narrow", x, axis));
  GANN_CHECK(start >= 0 && length >= 0 && length <= x->shape.sizes[axis] - start,
             "narrow: %" PRId64 " slices from index %" PRId64 " are out of range on axis %d of %s",
             length, start + 1, axis + 1, GANN_SIZES(x));
  gann_tensor view = gann_borrow_narrowed(x, axis, start, length);
  gann_alias(out, &view);
  narrow_context cut = {x->shape, axis, start};
  return GANN_RECORD(out, &NARROW, GANN_INPUTS(x), GANN_CONTEXT(cut));
}

gann_status gann_select(gann_tensor *out, const gann_tensor *x, int axis, int64_t index) {
  GANN_TRY(gann_check_axis("select", x, axis));
  GANN_CHECK(index >= 0 && index < x->shape.sizes[axis],
             "index %" PRId64 " is out of range on axis %d of %s", index + 1, axis + 1,
             GANN_SIZES(x));
  GANN_AUTO gann_tensor slice = {0};
  GANN_TRY(gann_narrow(&slice, x, axis, index, 1));
  gann_shape shape = x->shape;
  shape.ndim--;
  for (int i = axis; i < shape.ndim; i++) shape.sizes[i] = shape.sizes[i + 1];
  return gann_view(out, &slice, &shape);
}

static gann_status permute_backward(const gann_backward_call *call) {
  return gann_permute(call->grads[0], call->grad, call->context);
}

static const gann_op PERMUTE = {.name = "permute", .backward = permute_backward};

gann_status gann_permute(gann_tensor *out, const gann_tensor *x, const gann_shape *order) {
  GANN_CHECK(order->ndim == x->shape.ndim, "permute: %d axes were named for %s", order->ndim,
             GANN_SIZES(x));
  gann_tensor view = gann_borrow(x);
  gann_shape inverse = {.ndim = order->ndim};
  bool named[GANN_MAX_DIMS] = {false};
  for (int i = 0; i < order->ndim; i++) {
    int64_t axis = order->sizes[i];
    GANN_CHECK(axis >= 0 && axis < order->ndim && !named[axis],
               "permute: name each axis from 1 to %d once", order->ndim);
    named[axis] = true;
    inverse.sizes[axis] = i;
    view.shape.sizes[i] = x->shape.sizes[axis];
    view.strides[i] = x->strides[axis];
  }
  gann_alias(out, &view);
  return GANN_RECORD(out, &PERMUTE, GANN_INPUTS(x), GANN_CONTEXT(inverse));
}

gann_status gann_transpose(gann_tensor *out, const gann_tensor *x, int first, int second) {
  GANN_TRY(gann_check_axis("transpose", x, first));
  GANN_TRY(gann_check_axis("transpose", x, second));
  gann_shape order = {.ndim = x->shape.ndim};
  for (int i = 0; i < order.ndim; i++) order.sizes[i] = i;
  order.sizes[first] = second;
  order.sizes[second] = first;
  return gann_permute(out, x, &order);
}

gann_status gann_expand(gann_tensor *out, const gann_tensor *x, const gann_shape *shape) {
  int64_t count = 0;
  GANN_TRY(gann_count_elements(&count, shape));
  GANN_CHECK(gann_broadcasts_to(&x->shape, shape), "expand: cannot stretch %s to %s", GANN_SIZES(x),
             gann_describe_shape(shape).text);
  gann_tensor view = gann_borrow_expanded(x, shape);
  gann_alias(out, &view);
  return GANN_RECORD(out, &gann_identity_op, GANN_INPUTS(x));
}
