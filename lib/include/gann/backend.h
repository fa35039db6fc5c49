// For a back end or a transport in a library of its own. Other programs need only gann.h.
#pragma once

#include "tensor.h"

// A device's memory.
typedef struct gann_backend {
  // `allocate` and `release` also count the bytes with gann_count_bytes.
  gann_status (*allocate)(void **data, int64_t bytes);
  void (*release)(void *data, int64_t bytes);
  gann_status (*upload)(void *device_data, const void *host_data, int64_t bytes);
  gann_status (*download)(void *host_data, const void *device_data, int64_t bytes);
  gann_status (*synchronize)(void);
} gann_backend;

// The back end of an open device; any device that holds a tensor is open.
const gann_backend *gann_backend_of(gann_device device);
const char *gann_device_name(gann_device device);
// Adds to the bytes that gann_bytes_in_use reports.
void gann_count_bytes(gann_device device, int64_t change);

// A kernel is known by the name of its contract, which gives its type.
typedef struct gann_kernel {
  const char *contract;
  void (*function)(void);
  struct gann_kernel *next;
} gann_kernel;

// `kernel` must last as long as the process.
void gann_add_kernel(gann_device device, gann_kernel *kernel);
// NULL if the device has no such kernel. `cache` holds what was found, for each device.
const gann_kernel *gann_find_kernel(const gann_kernel **cache, gann_device device,
                                    const char *contract);

// Sets this thread's gann_last_error.
void gann_set_error(const char *format, ...) __attribute__((format(printf, 1, 2)));

// A shape as messages show it: "2x3".
typedef struct gann_shape_text {
  char text[GANN_MAX_DIMS * 21];
} gann_shape_text;
gann_shape_text gann_describe_shape(const gann_shape *shape);

// Host memory, counted and aligned to 64 bytes: `count` uninitialised items, or NULL with the error
// message set.
void *gann_alloc(int64_t count, size_t item_size);
void gann_free(void *block);
// For tests: lets `count` allocations succeed and fails the next. A negative count disarms it.
void gann_fail_allocation_after(int64_t count);

// New tensors with the dtype and device of `like`: contiguous, or, for gann_empty_like, with its
// shape and its order of axes in memory.
gann_status gann_new(gann_tensor *out, const gann_tensor *like, const gann_shape *shape);
gann_status gann_new_zeros(gann_tensor *out, const gann_tensor *like, const gann_shape *shape);
gann_status gann_empty_like(gann_tensor *out, const gann_tensor *like);
// x's elements in row-major order, without their history: a copy only if need be. A NULL x leaves
// `out` empty.
gann_status gann_packed(gann_tensor *out, const gann_tensor *x);

// A copy of the view with no history and no references: edit it freely, and never release it.
gann_tensor gann_borrow(const gann_tensor *x);
// The same, stretched with zero strides to a shape that x is known to broadcast to.
gann_tensor gann_borrow_expanded(const gann_tensor *x, const gann_shape *shape);
// The same, cut to a range that is known to fit.
gann_tensor gann_borrow_narrowed(const gann_tensor *x, int axis, int64_t start, int64_t length);
// The axes from outermost to innermost in memory.
void gann_memory_order(int order[GANN_MAX_DIMS], const gann_tensor *x);
