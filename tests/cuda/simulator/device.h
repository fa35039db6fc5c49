// What the simulator's parts share.
#pragma once

#include "cuda_runtime.h"

namespace simulator {

// Every byte of fresh memory: NaN as a real, and -1 as an integer.
constexpr int POISON = 0xFF;

// What the specs read and set. tests/cuda/support.lua has the same declaration.
struct Controls {
  int64_t launches, waits;
  int capability = 90;
  int cudnn_status; // what cuDNN says of a new shape, if not 0
  bool lacks_code;  // for this GPU
};
extern "C" [[gnu::visibility("default")]] Controls gann_simulator;

// Success, unless the device is lost.
cudaError_t state();
// Notes a copy from the host, which is not over until the host has waited for it.
void begin_upload(const void *from, size_t bytes);

// Runs code that may touch device memory, unless the device is lost.
cudaError_t run_on_device(cudaStream_t stream, Task task);
// Fails this and every later call with the reason, as a GPU does after a crash. Within
// `run_on_device` it does not return.
void lose_device(const char *reason);
// Whether an address belongs to the device, allocated or not.
bool in_arena(const void *address);
// Whether the bytes lie within one allocation.
bool is_on_device(const void *data, size_t bytes = 1);

// A thread, and how many barriers it has passed.
struct Moment {
  uint32_t block; // from 1
  uint32_t barriers;
  uint16_t thread;
  bool fenced; // it has called __threadfence, and is trusted to take turns by itself
};

struct Region {
  const void *start;
  size_t bytes;
  bool holds(const void *address) const { return uintptr_t(address) - uintptr_t(start) < bytes; }
};

// What the scheduler tells the checks of a kernel's accesses, which are on for a launch at a time.
extern Moment now;
extern Region thread_stacks, dynamic_shared_memory;
void watch_accesses(bool on);

// A real as a tensor core sees it, with so many bits after the point.
inline float rounded(float value, int bits) {
  if (!isfinite(value)) return value;
  uint32_t word = 0, unit = 1U << (23 - bits);
  memcpy(&word, &value, sizeof word);
  word = (word + unit / 2) & -unit;
  memcpy(&value, &word, sizeof word);
  return value;
}

enum { FLOAT32_BITS = 23, TF32_BITS = 10, BF16_BITS = 7 };

} // namespace simulator
