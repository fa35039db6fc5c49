// New shapes under which a write either reaches the tensor's storage or is refused.
#include "core/op.h"
#include "gann/rearrange.h"
#include "ops/kernels.h"

gann_status gann_view_or_copy(gann_tensor *out, const gann_tensor *x, const gann_shape *shape) {
  GANN_TRY(gann_reshape(out, x, shape));
  if (out->storage != x->storage) out->storage->stands_in = true;
  return GANN_OK;
}

void gann_as_stand_in(gann_tensor *out, const gann_tensor *copy) {
  gann_alias(out, copy);
  out->storage->stands_in = true;
}

gann_status gann_refresh_stand_in(gann_tensor *self, const gann_tensor *source) {
  gann_storage *storage = self->storage;
  bool stood_in = storage->stands_in;
  storage->stands_in = false;
  gann_status status = gann_copy(self, source);
  storage->stands_in = stood_in;
  return status;
}

static int64_t capacity(const gann_tensor *x) {
  return x->storage->bytes / (int64_t)gann_dtype_size(x->dtype);
}

// Whether the vector x ends where the elements in use of its storage do.
static bool ends_storage(const gann_tensor *x) {
  return gann_is_contiguous(x) && !x->storage->holds_leaf && !x->storage->stands_in &&
         x->offset + gann_numel(x) == capacity(x) - x->storage->spare;
}

// Lengthens a vector that ends its storage, with zeros.
static gann_status grow_storage(gann_tensor *flat, int64_t count) {
  gann_storage *storage = flat->storage;
  int64_t used = flat->offset + gann_numel(flat), needed = flat->offset + count;
  gann_tensor whole = gann_borrow(flat);
  whole.offset = 0;
  whole.strides[0] = 1;
  whole.shape.sizes[0] = capacity(flat);
  if (needed > capacity(flat)) {
    GANN_AUTO gann_tensor larger = {0};
    GANN_TRY(gann_new(&larger, flat, GANN_SHAPE(needed)));
    gann_tensor front = gann_borrow_narrowed(&larger, 0, 0, used),
                kept = gann_borrow_narrowed(&whole, 0, 0, used);
    GANN_TRY(gann_copy(&front, &kept));
    gann_storage former = *storage;
    storage->data = larger.storage->data;
    storage->bytes = larger.storage->bytes;
    larger.storage->data = former.data;
    larger.storage->bytes = former.bytes;
  }
  uint64_t version = storage->version;
  gann_tensor added = gann_borrow_narrowed(&whole, 0, used, needed - used);
  GANN_TRY(gann_fill(&added, 0));
  if (storage->spare == 0) storage->version = version; // no other view shows the new elements
  storage->spare = capacity(flat) - needed;
  flat->shape.sizes[0] = count;
  flat->strides[0] = 1;
  return GANN_OK;
}

static gann_status lengthened(gann_tensor *out, const gann_tensor *flat, int64_t count) {
  bool is_slice = gann_numel(flat) > 0 && !ends_storage(flat);
  if (ends_storage(flat) && gann_numel(flat) > 0 && !flat->node) {
    gann_alias(out, flat);
    return grow_storage(out, count);
  }
  GANN_AUTO gann_tensor zeros = {0};
  GANN_TRY(gann_new_zeros(&zeros, flat, GANN_SHAPE(count - gann_numel(flat))));
  GANN_TRY(gann_cat(out, (const gann_tensor *[]){flat, &zeros}, 2, 0));
  out->storage->stands_in = is_slice;
  return GANN_OK;
}

gann_status gann_resize(gann_tensor *self, const gann_shape *shape) {
  int64_t count = 0, former = gann_numel(self);
  GANN_TRY(gann_count_elements(&count, shape));
  if (gann_same_shape(&self->shape, shape)) return GANN_OK;
  GANN_CHECK(!gann_requires_grad(self),
             "resize: cannot change a tensor that requires a gradient; take a view");
  GANN_AUTO gann_tensor flat = {0}, sized = {0}, result = {0};
  if (count != former) {
    GANN_TRY(gann_view_or_copy(&flat, self, GANN_SHAPE(former)));
    GANN_TRY(count > former ? lengthened(&sized, &flat, count)
                            : gann_narrow(&sized, &flat, 0, 0, count));
    if (count < former && flat.offset == 0 && ends_storage(&flat))
      flat.storage->spare += former - count;
  }
  GANN_TRY(gann_view_or_copy(&result, count == former ? self : &sized, shape));
  gann_release(self);
  gann_move(self, &result);
  return GANN_OK;
}
