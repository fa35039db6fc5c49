// Sums and broadcasts of lists of tensors. A message costs time whatever its size, so neighbours in
// the list are packed into buckets; a large tensor travels from where it lies.
#include "core/plugin.h"
#include "distributed/world.h"
#include "gann/ops.h"

enum { BUCKET_BYTES = 4 << 20 };

typedef enum collective { SUM, BROADCAST } collective;

static const char *const NAMES[] = {"a sum over ranks", "a broadcast"};

static int64_t bytes_of(const gann_tensor *x) {
  return gann_numel(x) * (int64_t)gann_dtype_size(x->dtype);
}

static gann_status find_transport(const gann_transport **transport, gann_device device) {
  static const gann_plugin NCCL = {"NCCL transport", "libgann_nccl.so", "GANN_NCCL_LIBRARY",
                                   "gann_nccl_open", "install NCCL, and build gann again"};
  static gann_transport nccl;
  *transport = device == GANN_CPU ? &gann_the_world()->host : &nccl;
  if ((*transport)->sum) return GANN_OK;
  void *open = NULL;
  GANN_TRY(gann_load_plugin(&open, &NCCL));
  return ((gann_nccl_open_fn *)open)(&nccl, gann_the_world());
}

// `x` is contiguous.
static gann_status carry(collective kind, const gann_tensor *x) {
  if (gann_numel(x) == 0) return GANN_OK;
  const gann_transport *transport = NULL;
  GANN_TRY(find_transport(&transport, x->device));
  return kind == SUM ? transport->sum(gann_data(x), gann_numel(x), x->dtype)
                     : transport->broadcast(gann_data(x), bytes_of(x), 0);
}

static gann_status copy_parts(const gann_tensor *bucket, const gann_tensor *const *tensors,
                              int count, bool inwards) {
  gann_tensor part = gann_borrow(bucket);
  for (int i = 0; i < count; i++) {
    gann_tensor x = gann_borrow(tensors[i]);
    part.shape = x.shape;
    gann_contiguous_strides(part.strides, &part.shape);
    GANN_TRY(inwards ? gann_copy(&part, &x) : gann_copy(&x, &part));
    part.offset += gann_numel(&x);
  }
  return GANN_OK;
}

static gann_status carry_bucket(collective kind, const gann_tensor *const *tensors, int count) {
  if (count == 1 && gann_is_contiguous(tensors[0])) return carry(kind, tensors[0]);
  int64_t elements = 0;
  for (int i = 0; i < count; i++) elements += gann_numel(tensors[i]);
  GANN_AUTO gann_tensor bucket = {0};
  GANN_TRY(gann_new(&bucket, tensors[0], GANN_SHAPE(elements)));
  GANN_TRY(copy_parts(&bucket, tensors, count, true));
  GANN_TRY(carry(kind, &bucket));
  return copy_parts(&bucket, tensors, count, false);
}

// How many tensors from the start of a list share a bucket.
static int bucket_length(const gann_tensor *const *tensors, int count) {
  int64_t bytes = bytes_of(tensors[0]);
  for (int i = 1; i < count; i++) {
    bytes += bytes_of(tensors[i]);
    if (bytes > BUCKET_BYTES || tensors[i]->dtype != tensors[0]->dtype ||
        tensors[i]->device != tensors[0]->device)
      return i;
  }
  return count;
}

// A round of the hash FNV-1a.
static uint64_t digest(uint64_t hash, uint64_t word) { return (hash ^ word) * 0x100000001B3U; }

static gann_status run(collective kind, const gann_tensor *const *tensors, int count) {
  uint64_t signature = digest(0xCBF29CE484222325U, kind);
  for (int i = 0; i < count; i++) {
    const gann_tensor *x = tensors[i];
    GANN_CHECK(x, "%s: tensor %d is missing", NAMES[kind], i + 1);
    GANN_TRY(gann_begin_write(NAMES[kind], x));
    signature = digest(digest(digest(signature, x->dtype), x->device), x->shape.ndim);
    for (int axis = 0; axis < x->shape.ndim; axis++)
      signature = digest(signature, x->shape.sizes[axis]);
  }
  if (gann_rank_count() == 1) return GANN_OK;
  GANN_TRY(gann_meet(signature));
  for (int first = 0, length = 0; first < count; first += length) {
    length = bucket_length(tensors + first, count - first);
    GANN_TRY(gann_end_transfer(carry_bucket(kind, tensors + first, length)));
  }
  return GANN_OK;
}

gann_status gann_sum_over_ranks(const gann_tensor *const *tensors, int count) {
  return run(SUM, tensors, count);
}

gann_status gann_copy_from_first_rank(const gann_tensor *const *tensors, int count) {
  return run(BROADCAST, tensors, count);
}
