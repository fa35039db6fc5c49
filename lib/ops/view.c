// Operations that rearrange a tensor without touching its elements.
#include <inttypes.h>

#include "core/op.h"
#include "ops/kernels.h"

typedef struct reshaping {
  gann_shape shape;
} reshaping;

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

static gann_status infer_view(const gann_call *call) {
  const gann_tensor *x = call->inputs[0];
  gann_tensor *view = call->outputs[0];
  *view = gann_layout_of(x);
  view->shape = ((const reshaping *)call->attributes)->shape;
  GANN_TRY(resolve_shape(&view->shape, x));
  GANN_CHECK(find_strides(view->strides, x, &view->shape),
             "view: the layout of %s has no view as %s", GANN_SIZES(x), GANN_SIZES(view));
  return GANN_OK;
}

static gann_status view_backward(const gann_backward_call *call) {
  return gann_reshape(call->grads[0], call->grad, &call->inputs[0].shape);
}

GANN_OP(VIEW) = {.name = "view",
                 .kind = GANN_VIEWS,
                 .attributes = GANN_ATTRIBUTES(reshaping, shape),
                 .infer = infer_view,
                 .backward = view_backward};

gann_status gann_view(gann_tensor *out, const gann_tensor *x, const gann_shape *shape) {
  return GANN_APPLY(out, &VIEW, &(reshaping){*shape}, x);
}

gann_status gann_reshape(gann_tensor *out, const gann_tensor *x, const gann_shape *shape) {
  if (gann_is_contiguous(x)) return gann_view(out, x, shape);
  gann_shape resolved = *shape;
  int64_t strides[GANN_MAX_DIMS];
  GANN_TRY(resolve_shape(&resolved, x));
  if (find_strides(strides, x, &resolved)) return gann_view(out, x, shape);
  GANN_AUTO gann_tensor copy = {0};
  GANN_TRY(gann_clone(&copy, x));
  return gann_view(out, &copy, shape);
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

typedef struct slice {
  int axis;
  int64_t start, length;
} slice;

static gann_status infer_narrow(const gann_call *call) {
  const slice *cut = call->attributes;
  const gann_tensor *x = call->inputs[0];
  GANN_TRY(gann_check_axis("narrow", x, cut->axis));
  GANN_CHECK(cut->start >= 0 && cut->length >= 0 &&
                 cut->length <= x->shape.sizes[cut->axis] - cut->start,
             "narrow: %" PRId64 " slices from index %" PRId64 " are out of range on axis %d of %s",
             cut->length, cut->start + 1, cut->axis + 1, GANN_SIZES(x));
  gann_tensor view = gann_borrow_narrowed(x, cut->axis, cut->start, cut->length);
  *call->outputs[0] = gann_layout_of(&view);
  return GANN_OK;
}

GANN_OP(NARROW) = {.name = "narrow",
                   .kind = GANN_VIEWS,
                   .attributes = GANN_ATTRIBUTES(slice, axis, start, length),
                   .infer = infer_narrow,
                   .backward = view_backward};

gann_status gann_narrow(gann_tensor *out, const gann_tensor *x, int axis, int64_t start,
                        int64_t length) {
  slice cut = {axis, start, length};
  return GANN_APPLY(out, &NARROW, &cut, x);
}

typedef struct selection {
  int axis;
  int64_t index;
} selection;

static gann_status infer_select(const gann_call *call) {
  const selection *at = call->attributes;
  const gann_tensor *x = call->inputs[0];
  GANN_TRY(gann_check_axis("select", x, at->axis));
  GANN_CHECK(at->index >= 0 && at->index < x->shape.sizes[at->axis],
             "index %" PRId64 " is out of range on axis %d of %s", at->index + 1, at->axis + 1,
             GANN_SIZES(x));
  gann_tensor view = gann_borrow_narrowed(x, at->axis, at->index, 1);
  view.shape.ndim--;
  for (int i = at->axis; i < view.shape.ndim; i++) {
    view.shape.sizes[i] = view.shape.sizes[i + 1];
    view.strides[i] = view.strides[i + 1];
  }
  *call->outputs[0] = gann_layout_of(&view);
  return GANN_OK;
}

GANN_OP(SELECT) = {.name = "select",
                   .kind = GANN_VIEWS,
                   .attributes = GANN_ATTRIBUTES(selection, axis, index),
                   .infer = infer_select,
                   .backward = view_backward};

gann_status gann_select(gann_tensor *out, const gann_tensor *x, int axis, int64_t index) {
  selection at = {axis, index};
  return GANN_APPLY(out, &SELECT, &at, x);
}

typedef struct permutation {
  gann_shape order;
} permutation;

static gann_status infer_permute(const gann_call *call) {
  const gann_shape *order = &((const permutation *)call->attributes)->order;
  const gann_tensor *x = call->inputs[0];
  GANN_CHECK(order->ndim == x->shape.ndim, "permute: %d axes were named for %s", order->ndim,
             GANN_SIZES(x));
  gann_tensor *view = call->outputs[0];
  *view = gann_layout_of(x);
  bool named[GANN_MAX_DIMS] = {false};
  for (int i = 0; i < order->ndim; i++) {
    int64_t axis = order->sizes[i];
    GANN_CHECK(axis >= 0 && axis < order->ndim && !named[axis],
               "permute: name each axis from 1 to %d once", order->ndim);
    named[axis] = true;
    view->shape.sizes[i] = x->shape.sizes[axis];
    view->strides[i] = x->strides[axis];
  }
  return GANN_OK;
}

static gann_status permute_backward(const gann_backward_call *call) {
  const gann_shape *order = &((const permutation *)call->attributes)->order;
  gann_shape inverse = {.ndim = order->ndim};
  for (int i = 0; i < order->ndim; i++) inverse.sizes[order->sizes[i]] = i;
  return gann_permute(call->grads[0], call->grad, &inverse);
}

GANN_OP(PERMUTE) = {.name = "permute",
                    .kind = GANN_VIEWS,
                    .attributes = GANN_ATTRIBUTES(permutation, order),
                    .infer = infer_permute,
                    .backward = permute_backward};

gann_status gann_permute(gann_tensor *out, const gann_tensor *x, const gann_shape *order) {
  return GANN_APPLY(out, &PERMUTE, &(permutation){*order}, x);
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

static gann_status infer_expand(const gann_call *call) {
  const gann_shape *shape = &((const reshaping *)call->attributes)->shape;
  const gann_tensor *x = call->inputs[0];
  int64_t count = 0;
  GANN_TRY(gann_count_elements(&count, shape));
  GANN_CHECK(gann_broadcasts_to(&x->shape, shape), "expand: cannot stretch %s to %s", GANN_SIZES(x),
             gann_describe_shape(shape).text);
  gann_tensor view = gann_borrow_expanded(x, shape);
  *call->outputs[0] = gann_layout_of(&view);
  return GANN_OK;
}

GANN_OP(EXPAND) = {.name = "expand",
                   .kind = GANN_REPEATS,
                   .attributes = GANN_ATTRIBUTES(reshaping, shape),
                   .infer = infer_expand,
                   .backward = gann_pass_gradient,
                   .records_backward = true};

gann_status gann_expand(gann_tensor *out, const gann_tensor *x, const gann_shape *shape) {
  return GANN_APPLY(out, &EXPAND, &(reshaping){*shape}, x);
}
