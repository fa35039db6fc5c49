// Errors, devices and process-wide settings.
#pragma once

#ifndef GANN_FFI
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#endif

typedef enum gann_status {
  GANN_OK,
  GANN_INVALID,     // an argument or a file's content is wrong
  GANN_NO_MEMORY,   // an allocation failed
  GANN_UNSUPPORTED, // the device is absent, or lacks the kernel
  GANN_SYSTEM_ERROR // the operating system or a driver refused
} gann_status;

typedef enum gann_device { GANN_CPU, GANN_CUDA, GANN_DEVICE_COUNT } gann_device;

// The CPU's kernels: the plain reference ones, or the tuned ones for an instruction set.
typedef enum gann_level { GANN_PLAIN, GANN_PORTABLE, GANN_AVX2, GANN_AVX512 } gann_level;

// Why this thread's latest failing call failed.
const char *gann_last_error(void);

const char *gann_version(void);

// Monotonic seconds.
double gann_clock(void);

gann_status gann_set_thread_count(int count);
int gann_thread_count(void);

// Starts as the best level that the processor has, capped by the GANN_KERNELS variable.
gann_status gann_set_kernel_level(gann_level level);
gann_level gann_kernel_level(void);
gann_level gann_best_kernel_level(void);

// Loads the device's back end if need be, and fails with what is missing.
gann_status gann_open_device(gann_device device);
gann_status gann_synchronize(gann_device device);

int64_t gann_bytes_in_use(gann_device device);
// Makes host allocations fail that would take the bytes in use past `bytes`; a negative count
// lifts the limit. Returns the former setting.
int64_t gann_limit_memory(int64_t bytes);
// Returns the cached free blocks of host memory to the system.
void gann_trim_cache(void);
