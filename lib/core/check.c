// Shapes, and the checks that operations make of them.
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "core/tensor.h"

// Leaves room for byte counts, and for sums of sizes, in 64 bits.
#define MAX_ELEMENTS ((int64_t)1 << 56)

const char *gann_device_name(gann_device device) { return device == GANN_CPU ? "cpu" : "cuda"; }

gann_shape_text gann_describe_shape(const gann_shape *shape) {
  gann_shape_text out = {"a scalar"};
  size_t length = 0;
  for (int axis = 0; axis < shape->ndim; axis++)
    length += snprintf(out.text + length, sizeof out.text - length, "%s%" PRId64, axis ? "x" : "",
                       shape->sizes[axis]);
  return out;
}

bool gann_same_shape(const gann_shape *a, const gann_shape *b) {
  return a->ndim == b->ndim && memcmp(a->sizes, b->sizes, a->ndim * sizeof *a->sizes) == 0;
}

void gann_contiguous_strides(int64_t strides[GANN_MAX_DIMS], const gann_shape *shape) {
  int64_t stride = 1;
  for (int axis = shape->ndim - 1; axis >= 0; axis--) {
    strides[axis] = stride;
    stride *= gann_max(shape->sizes[axis], 1);
  }
}

gann_status gann_count_elements(int64_t *count, const gann_shape *shape) {
  GANN_CHECK(shape->ndim >= 0 && shape->ndim <= GANN_MAX_DIMS,
             "a tensor has at most %d axes, not %d", GANN_MAX_DIMS, shape->ndim);
  int64_t extent = 1; // with empty axes left out, since strides must not overflow either
  bool empty = false;
  for (int axis = 0; axis < shape->ndim; axis++) {
    int64_t size = shape->sizes[axis];
    GANN_CHECK(size >= 0, "the shape %s has a negative size", gann_describe_shape(shape).text);
    empty |= size == 0;
    if (__builtin_mul_overflow(extent, gann_max(size, 1), &extent) || extent > MAX_ELEMENTS)
      return GANN_FAIL(GANN_NO_MEMORY, "out of memory: a %s tensor is too large",
                       gann_describe_shape(shape).text);
  }
  *count = empty ? 0 : extent;
  return GANN_OK;
}

bool gann_broadcasts_to(const gann_shape *from, const gann_shape *to) {
  if (from->ndim > to->ndim) return false;
  for (int axis = 0; axis < from->ndim; axis++) {
    int64_t size = from->sizes[axis];
    if (size != 1 && size != to->sizes[axis + to->ndim - from->ndim]) return false;
  }
  return true;
}

gann_status gann_broadcast_shapes(gann_shape *out, const char *op, const gann_shape *a,
                                  const gann_shape *b) {
  const gann_shape *shorter = a->ndim < b->ndim ? a : b;
  gann_shape shape = shorter == a ? *b : *a;
  int64_t *tail = shape.sizes + shape.ndim - shorter->ndim;
  for (int axis = 0; axis < shorter->ndim; axis++)
    if (tail[axis] == 1) tail[axis] = shorter->sizes[axis];
  GANN_CHECK(gann_broadcasts_to(shorter, &shape), "%s: the shapes %s and %s do not broadcast", op,
             gann_describe_shape(a).text, gann_describe_shape(b).text);
  int64_t count = 0;
  GANN_TRY(gann_count_elements(&count, &shape));
  *out = shape;
  return GANN_OK;
}

gann_status gann_check_floating(const char *op, const gann_tensor *x) {
  GANN_CHECK(gann_is_floating(x->dtype),
             "%s: needs float32 or float64, not %s; convert with :float()", op,
             gann_dtype_name(x->dtype));
  return GANN_OK;
}

gann_status gann_check_same_device(const char *op, const gann_tensor *a, const gann_tensor *b) {
  GANN_CHECK(!b || a->device == b->device,
             "%s: one tensor is on %s and another on %s; move them with :cuda() or :cpu()", op,
             gann_device_name(a->device), gann_device_name(b->device));
  return GANN_OK;
}

gann_status gann_check_alike(const char *op, const gann_tensor *a, const gann_tensor *b) {
  GANN_CHECK(!b || a->dtype == b->dtype, "%s: the dtypes %s and %s differ", op,
             gann_dtype_name(a->dtype), gann_dtype_name(b->dtype));
  return gann_check_same_device(op, a, b);
}

gann_status gann_check_axis(const char *op, const gann_tensor *x, int axis) {
  GANN_CHECK(axis >= 0 && axis < x->shape.ndim, "%s: there is no axis %" PRId64 " in %s", op,
             (int64_t)axis + 1, GANN_SIZES(x));
  return GANN_OK;
}

gann_status gann_check_shape(const char *op, const char *what, const gann_tensor *x,
                             const gann_shape *expected) {
  GANN_CHECK(gann_same_shape(&x->shape, expected), "%s: %s is %s, not %s", op, what, GANN_SIZES(x),
             gann_describe_shape(expected).text);
  return GANN_OK;
}
