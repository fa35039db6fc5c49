// The host's side of the GPU: its one stream, its memory, and the faults that kernels find.
#pragma once

#include <cuda_runtime.h>
#include <math.h>

extern "C" {
#include "core/backend.h"
#include "core/formula.h"
#include "core/memory.h"
#include "gann/cuda.h"
}

// Calls function<T>(...) with the element type of a floating dtype, or of any dtype.
#define GANN_BY_REAL(dtype, function, ...)                                                         \
  GANN_FOR_REAL(dtype, function<float>(__VA_ARGS__), function<double>(__VA_ARGS__))
#define GANN_BY_DTYPE(dtype, function, ...)                                                        \
  GANN_FOR_DTYPE(dtype, function<float>(__VA_ARGS__), function<double>(__VA_ARGS__),               \
                 function<int64_t>(__VA_ARGS__), function<uint8_t>(__VA_ARGS__))

namespace gann {

// A block of BLOCK threads can launch however many registers its kernel takes. BUSY_BLOCKS of them
// fill a large GPU. No split depends on the GPU at hand, so all of them add in the same order.
enum { WARP = 32, BLOCK = 256, BUSY_BLOCKS = 1024 };

// Finds the GPU and makes the stream, or says what is missing.
gann_status start_device();
// All work is queued here, in order.
cudaStream_t stream();
gann_status check(cudaError_t error, const char *doing);
// BUSY_BLOCKS counters in device memory, which every kernel finds and leaves at 0.
unsigned *arrival_counters();

// Both take effect in stream order, so a block may be released while its kernels are queued.
gann_status allocate(void **data, int64_t bytes);
void release(void *data, int64_t bytes);
// For constants, which are never released and are not counted as in use.
gann_status allocate_for_good(void **data, int64_t bytes);
// The host's bytes are free to change once this returns. It does not wait for the queued work.
gann_status upload(void *device_data, const void *host_data, int64_t bytes);
// These two alone wait for the GPU. They fail with the first fault found since the last wait.
gann_status download(void *host_data, const void *device_data, int64_t bytes);
gann_status synchronize();

// Queues the zeroing of `count` items.
template <typename T> gann_status clear(T *items, int64_t count) {
  if (count == 0) return GANN_OK;
  return check(cudaMemsetAsync(items, 0, count * sizeof(T), stream()), "clearing");
}

template <typename T> T *data(const gann_tensor *x_or_null) {
  return x_or_null ? static_cast<T *>(gann_data(x_or_null)) : nullptr;
}

// Device memory until the end of the scope. Kernels take `.data`.
template <typename T> struct Scratch {
  T *data = nullptr;
  int64_t bytes = 0;

  Scratch() = default;
  Scratch(const Scratch &) = delete;
  ~Scratch() { release(data, bytes); }

  // Call once.
  gann_status allocate(int64_t count) {
    bytes = count * static_cast<int64_t>(sizeof(T));
    return gann::allocate(reinterpret_cast<void **>(&data), bytes);
  }
};

// A tensor that is released at the end of the scope.
struct Temporary : gann_tensor {
  Temporary() : gann_tensor{} {}
  Temporary(const Temporary &) = delete;
  ~Temporary() { gann_release(this); }
};

enum { FAULT_VALUES = 2, FAULT_TEXT_BYTES = 192, FAULT_POSITION_BITS = 40 };
constexpr unsigned long long NO_FAULT = ~0ULL;

// Faults rank by launch, then by position, so that the same one wins on every run.
struct FaultRecord {
  unsigned long long best_rank, recorded_rank;
  int lock;
  double values[FAULT_VALUES];
  char text[FAULT_TEXT_BYTES];
};

// In device memory.
const FaultRecord *fault_record();

// What a kernel needs to `report` bad data.
struct Fault {
  FaultRecord *record;
  unsigned long long launch_rank;
  char text[FAULT_TEXT_BYTES];
};

// Formats the message as far as the host knows it. Each "{}" stands for a reported value.
Fault possible_fault(const char *format, ...) __attribute__((format(printf, 1, 2)));

} // namespace gann
