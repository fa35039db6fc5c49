// Storage, handles and what can be asked of them.
#include "core/backend.h"
#include "core/derived.h"
#include "core/memory.h"
#include "core/node.h"

size_t gann_tensor_sizeof(void) { return sizeof(gann_tensor); }

void gann_release(gann_tensor *self) {
  gann_storage *storage = self->storage;
  gann_node *node = self->node;
  if (!storage) return;
  *self = (gann_tensor){0};
  gann_node_release(node);
  if (__atomic_sub_fetch(&storage->references, 1, __ATOMIC_ACQ_REL) > 0) return;
  gann_forget_derived(storage);
  gann_backend_of(storage->device)->release(storage->data, storage->bytes);
  gann_free(storage);
}

void gann_alias(gann_tensor *out, const gann_tensor *x) {
  *out = *x;
  if (x->storage) __atomic_add_fetch(&x->storage->references, 1, __ATOMIC_RELAXED);
  gann_node_retain(x->node);
}

void gann_move(gann_tensor *out, gann_tensor *source) {
  *out = *source;
  *source = (gann_tensor){0};
}

gann_status gann_lay_out(gann_tensor *out, const gann_tensor *like, const gann_shape *shape) {
  int64_t count = 0;
  GANN_TRY(gann_count_elements(&count, shape));
  *out = (gann_tensor){.shape = *shape, .dtype = like->dtype, .device = like->device};
  gann_contiguous_strides(out->strides, &out->shape);
  return GANN_OK;
}

gann_status gann_lay_out_like(gann_tensor *out, const gann_tensor *like) {
  int order[GANN_MAX_DIMS];
  gann_memory_order(order, like);
  GANN_TRY(gann_lay_out(out, like, &like->shape));
  int64_t stride = 1;
  for (int i = out->shape.ndim - 1; i >= 0; i--) {
    out->strides[order[i]] = stride;
    stride *= gann_max(out->shape.sizes[order[i]], 1);
  }
  return GANN_OK;
}

gann_status gann_allocate(gann_tensor *layout) {
  GANN_CHECK(gann_dtype_name(layout->dtype), "there is no dtype %u", layout->dtype);
  GANN_TRY(gann_open_device(layout->device));
  gann_storage *storage = NULL;
  GANN_ALLOC(storage, 1);
  *storage = (gann_storage){.bytes = gann_numel(layout) * (int64_t)gann_dtype_size(layout->dtype),
                            .device = layout->device,
                            .references = 1};
  gann_status status = gann_backend_of(layout->device)->allocate(&storage->data, storage->bytes);
  if (status != GANN_OK) {
    gann_free(storage);
    return status;
  }
  layout->storage = storage;
  layout->version = 0;
  return GANN_OK;
}

gann_status gann_empty(gann_tensor *out, const gann_shape *shape, gann_dtype dtype,
                       gann_device device) {
  return gann_new(out, &(gann_tensor){.dtype = dtype, .device = device}, shape);
}

gann_status gann_new(gann_tensor *out, const gann_tensor *like, const gann_shape *shape) {
  GANN_TRY(gann_lay_out(out, like, shape));
  return gann_allocate(out);
}

gann_status gann_empty_like(gann_tensor *out, const gann_tensor *like) {
  GANN_TRY(gann_lay_out_like(out, like));
  return gann_allocate(out);
}

// Axes that do not move through memory keep their places, and the others are sorted by stride.
void gann_memory_order(int order[GANN_MAX_DIMS], const gann_tensor *x) {
  int places[GANN_MAX_DIMS], count = 0;
  for (int axis = 0; axis < x->shape.ndim; axis++) {
    order[axis] = axis;
    if (x->shape.sizes[axis] <= 1 || x->strides[axis] == 0) continue;
    places[count] = axis;
    int i = count++;
    for (; i > 0 && x->strides[order[places[i - 1]]] < x->strides[axis]; i--)
      order[places[i]] = order[places[i - 1]];
    order[places[i]] = axis;
  }
}

gann_tensor gann_borrow(const gann_tensor *x) {
  gann_tensor view = *x;
  view.node = NULL;
  if (x->storage) view.version = x->storage->version;
  return view;
}

gann_tensor gann_borrow_expanded(const gann_tensor *x, const gann_shape *shape) {
  gann_tensor view = gann_borrow(x);
  view.shape = *shape;
  for (int axis = 0; axis < shape->ndim; axis++) {
    int own = axis - (shape->ndim - x->shape.ndim);
    view.strides[axis] =
        own >= 0 && x->shape.sizes[own] == shape->sizes[axis] ? x->strides[own] : 0;
  }
  return view;
}

gann_tensor gann_borrow_narrowed(const gann_tensor *x, int axis, int64_t start, int64_t length) {
  gann_tensor view = gann_borrow(x);
  view.shape.sizes[axis] = length;
  if (gann_numel(&view) > 0) view.offset += start * x->strides[axis];
  return view;
}

bool gann_is_live(const gann_tensor *x) { return x->storage != NULL; }
int gann_ndim(const gann_tensor *x) { return x->shape.ndim; }
int64_t gann_size(const gann_tensor *x, int axis) { return x->shape.sizes[axis]; }
int64_t gann_stride(const gann_tensor *x, int axis) { return x->strides[axis]; }
gann_dtype gann_dtype_of(const gann_tensor *x) { return x->dtype; }
gann_device gann_device_of(const gann_tensor *x) { return x->device; }

int64_t gann_numel(const gann_tensor *x) {
  int64_t count = 1;
  for (int axis = 0; axis < x->shape.ndim; axis++) count *= x->shape.sizes[axis];
  return count;
}

const void *gann_storage_id(const gann_tensor *x) { return x->storage; }

void *gann_data(const gann_tensor *x) {
  return (char *)x->storage->data + x->offset * (int64_t)gann_dtype_size(x->dtype);
}

bool gann_is_contiguous(const gann_tensor *x) {
  int64_t stride = 1;
  for (int axis = x->shape.ndim - 1; axis >= 0; axis--) {
    if (x->shape.sizes[axis] != 1 && x->strides[axis] != stride) return gann_numel(x) == 0;
    stride *= x->shape.sizes[axis];
  }
  return true;
}

bool gann_is_same_view(const gann_tensor *a, const gann_tensor *b) {
  if (a->storage != b->storage || a->offset != b->offset) return false;
  if (!gann_same_shape(&a->shape, &b->shape)) return false;
  for (int axis = 0; axis < a->shape.ndim; axis++)
    if (a->shape.sizes[axis] > 1 && a->strides[axis] != b->strides[axis]) return false;
  return true;
}

// Whether elements may share memory, as in an expanded tensor or in overlapping windows.
static bool overlaps_itself(const gann_tensor *x) {
  int order[GANN_MAX_DIMS];
  gann_memory_order(order, x);
  int64_t reach = 0; // of the axes further in
  for (int i = x->shape.ndim - 1; i >= 0; i--) {
    int64_t size = x->shape.sizes[order[i]], stride = x->strides[order[i]];
    if (size <= 1) continue;
    if (stride <= reach) return gann_numel(x) > 0;
    reach += (size - 1) * stride;
  }
  return false;
}

bool gann_is_exclusive(const gann_tensor *x) {
  return x->storage->references == 1 && !x->storage->stands_in && !overlaps_itself(x);
}

gann_status gann_begin_write(const char *op, const gann_tensor *x) {
  GANN_CHECK(!overlaps_itself(x),
             "%s: cannot write to an expanded or unfolded tensor, whose elements share memory; "
             "clone it first",
             op);
  GANN_CHECK(
      !x->storage->stands_in || x->storage->holds_leaf,
      "%s: this came from a view, range or resize that had to copy, so a write would not reach the "
      "original; write to that, or call :contiguous() before the view, or :clone() after it",
      op);
  x->storage->version++;
  return GANN_OK;
}
