// How a kernel joins a back end, and how an operation calls it.
#pragma once

#include "core/tensor.h"

extern const gann_backend gann_cpu_backend;

// A kernel's contract is either
//   - a public function, such as gann_cumsum: the kernel takes the same arguments, already checked
//     and with the outputs allocated; or
//   - a function type named gann_..._kernel, in the header that its family shares with back ends.

// Makes `function` a device's kernel as the library loads:
//   GANN_KERNEL(GANN_CPU, gann_cumsum, scan);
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
