// The table through which every kernel is reached. Each group is declared beside the operations
// that call it.
#pragma once

#include "core/tensor.h"

typedef struct gann_backend {
  // `allocate` and `release` also count the bytes with gann_count_bytes.
  gann_status (*allocate)(void **data, int64_t bytes);
  void (*release)(void *data, int64_t bytes);
  gann_status (*upload)(void *device_data, const void *host_data, int64_t bytes);
  gann_status (*download)(void *host_data, const void *device_data, int64_t bytes);
  gann_status (*synchronize)(void);

  const struct gann_tensor_kernels *tensor; // ops/kernels.h
  const struct gann_loss_kernels *loss;     // nn/loss_kernels.h
  const struct gann_optim_kernels *optim;   // optim/kernels.h
  const struct gann_linear_kernels *linear; // nn/linear_kernels.h
  const struct gann_layer_kernels *layer;   // nn/layer_kernels.h
  const struct gann_spn_kernels *spn;       // spn/kernels.h
  const struct gann_tree_kernels *tree;     // tree/kernels.h
} gann_backend;

extern const gann_backend gann_cpu_backend;

// The back end of an open device; any device that holds a tensor is open.
const gann_backend *gann_backend_of(gann_device device);

#define GANN_HAS_KERNEL(device, group, kernel)                                                     \
  (gann_backend_of(device)->group && gann_backend_of(device)->group->kernel)

// Runs a kernel, or fails with its name: GANN_RUN(x->device, tensor, fill, x, 0.0).
#define GANN_RUN(device, group, kernel, ...)                                                       \
  (GANN_HAS_KERNEL(device, group, kernel)                                                          \
       ? gann_backend_of(device)->group->kernel(__VA_ARGS__)                                       \
       : GANN_FAIL(GANN_UNSUPPORTED, "the %s back end has no " #group "." #kernel " kernel",       \
                   gann_device_name(device)))
