// What operations and back ends know of tensors, beyond the public header.
#pragma once

#include "core/dtype.h"
#include "core/error.h"

typedef struct gann_storage {
  void *data;
  int64_t bytes;
  gann_device device;
  int references;
  uint64_t version;          // counts writes in place
  uint64_t recorded_version; // the latest of them that autograd recorded
  bool holds_leaf;           // a tensor on it collects its gradient
  bool holds_frozen;         // that tensor has stopped; writes to it still go unrecorded
  bool stands_in;            // a copy where a view was asked for: a write to it would be lost
  int64_t spare;             // the elements at its end that gann_resize has cut off
} gann_storage;

// Releases a tensor variable at the end of its scope: GANN_AUTO gann_tensor t = {0};
#define GANN_AUTO __attribute__((cleanup(gann_release)))

// A pointer to a temporary shape: GANN_SHAPE(rows, columns).
#define GANN_SHAPE(...)                                                                            \
  (&(const gann_shape){sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), {__VA_ARGS__}})

static inline int64_t gann_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t gann_max(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t gann_ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t gann_round_up(int64_t a, int64_t b) { return gann_ceil_div(a, b) * b; }

bool gann_same_shape(const gann_shape *a, const gann_shape *b);
bool gann_broadcasts_to(const gann_shape *from, const gann_shape *to);
void gann_contiguous_strides(int64_t strides[GANN_MAX_DIMS], const gann_shape *shape);
// The element count of a shape, refusing negative sizes and counts that overflow.
gann_status gann_count_elements(int64_t *count, const gann_shape *shape);
gann_status gann_broadcast_shapes(gann_shape *out, const char *op, const gann_shape *a,
                                  const gann_shape *b);

// For messages: GANN_SIZES(x) is "2x3" until the end of the statement.
#define GANN_SIZES(x) (gann_describe_shape(&(x)->shape).text)

// Checks, with `op` named in the message. gann_check_alike wants one dtype and one device, and
// passes a NULL `b`. gann_check_shape calls the tensor `what`.
gann_status gann_check_floating(const char *op, const gann_tensor *x);
gann_status gann_check_alike(const char *op, const gann_tensor *a, const gann_tensor *b);
gann_status gann_check_same_device(const char *op, const gann_tensor *a, const gann_tensor *b);
gann_status gann_check_axis(const char *op, const gann_tensor *x, int axis);
gann_status gann_check_shape(const char *op, const char *what, const gann_tensor *x,
                             const gann_shape *expected);
// Refuses an expanded view, whose elements share memory, and counts a write in place.
gann_status gann_begin_write(const char *op, const gann_tensor *x);

// A layout is a tensor without storage: all that is known of one before it has elements.
static inline gann_tensor gann_layout_of(const gann_tensor *x) {
  gann_tensor layout = *x;
  layout.storage = NULL;
  layout.node = NULL;
  return layout;
}
// A layout with the dtype and device of `like`: contiguous, or, for gann_lay_out_like, with its
// shape and its order of axes in memory.
gann_status gann_lay_out(gann_tensor *out, const gann_tensor *like, const gann_shape *shape);
gann_status gann_lay_out_like(gann_tensor *out, const gann_tensor *like);
// Gives storage to a layout that has no gaps.
gann_status gann_allocate(gann_tensor *layout);

// An optional tensor as kernels take it: NULL if it is empty.
static inline const gann_tensor *gann_or_null(const gann_tensor *x) {
  return x->storage ? x : NULL;
}

// Hands `source`'s references to the empty `out`, and leaves `source` empty.
void gann_move(gann_tensor *out, gann_tensor *source);
