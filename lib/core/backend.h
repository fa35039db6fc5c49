// Back ends: a device's memory, and the kernels that have joined it.
#pragma once

#include "core/tensor.h"

typedef struct gann_backend {
  // `allocate` and `release` also count the bytes with gann_count_bytes.
  gann_status (*allocate)(void **data, int64_t bytes);
  void (*release)(void *data, int64_t bytes);
  gann_status (*upload)(void *device_data, const void *host_data, int64_t bytes);
  gann_status (*download)(void *host_data, const void *device_data, int64_t bytes);
  gann_status (*synchronize)(void);
} gann_backend;

extern const gann_backend gann_cpu_backend;

// The back end of an open device; any device that holds a tensor is open.
const gann_backend *gann_backend_of(gann_device device);

// A kernel is known by the name of its contract, which gives its type. The contract is either
//   - a public function, such as gann_cumsum: the kernel takes the same arguments, already checked
//     and with the outputs allocated; or
//   - a function type named gann_..._kernel, in the header that its family shares with back ends.
typedef struct gann_kernel {
  const char *contract;
  void (*function)(void);
  struct gann_kernel *next;
} gann_kernel;

void gann_add_kernel(gann_device device, gann_kernel *kernel);
// NULL if the device has no such kernel. `cache` holds what was found, for each device.
const gann_kernel *gann_find_kernel(const gann_kernel **cache, gann_device device,
                                    const char *contract);

// Makes `function` a device's kernel as the library loads: GANN_KERNEL(GANN_CPU, gann_cumsum,
// scan);
#define GANN_KERNEL(device, contract, function)                                                    \
  __attribute__((constructor)) static void add_##contract(void) {                                  \
    __typeof__(contract) *checked = function;                                                      \
    static gann_kernel kernel;                                                                     \
    kernel = (gann_kernel){#contract, (void (*)(void))checked, NULL};                              \
    gann_add_kernel(device, &kernel);                                                              \
  }                                                                                                \
  static void add_##contract(void)

// A device's kernel, or NULL.
#define GANN_FIND_KERNEL(device, contract)                                                         \
  ({                                                                                               \
    static const gann_kernel *kernel_cache[GANN_DEVICE_COUNT];                                     \
    const gann_kernel *found_kernel = gann_find_kernel(kernel_cache, device, #contract);           \
    found_kernel ? (__typeof__(contract) *)found_kernel->function : NULL;                          \
  })

// Runs a kernel, or fails with its name: GANN_RUN(x->device, gann_fill_kernel, x, 0.0).
#define GANN_RUN(device, contract, ...)                                                            \
  ({                                                                                               \
    __typeof__(contract) *kernel_to_run = GANN_FIND_KERNEL(device, contract);                      \
    kernel_to_run ? kernel_to_run(__VA_ARGS__)                                                     \
                  : GANN_FAIL(GANN_UNSUPPORTED, "the %s back end has no kernel for " #contract,    \
                              gann_device_name(device));                                           \
  })
