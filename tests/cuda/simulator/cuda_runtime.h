// The part of CUDA that gann uses, for running its kernels on the CPU. docs/cuda-testing.md says
// what this catches and what it cannot.
#pragma once

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define __global__
#define __host__
#define __device__
#define __grid_constant__
#define __launch_bounds__(...)
#define __forceinline__ inline
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ static // blocks run one at a time
#define GANN_DYNAMIC_SHARED(type, name) type *name = static_cast<type *>(simulator::dynamic_shared)

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

struct alignas(16) float4 {
  float x, y, z, w;
};

extern dim3 threadIdx, blockIdx, blockDim, gridDim;

enum cudaError_t {
  cudaSuccess,
  cudaErrorInvalidValue,
  cudaErrorMemoryAllocation,
  cudaErrorInvalidConfiguration,
  cudaErrorNotReady,
  cudaErrorNoKernelImageForDevice,
  cudaErrorLaunchFailure
};
enum cudaDeviceAttr { cudaDevAttrComputeCapabilityMajor, cudaDevAttrComputeCapabilityMinor };
enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice };
enum cudaMemPoolAttr { cudaMemPoolAttrReleaseThreshold };
enum { cudaStreamNonBlocking = 1, cudaEventDisableTiming = 2 };
using cudaEvent_t = struct Event *;
using cudaStream_t = struct Stream *;
using cudaMemPool_t = struct Pool *;

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
};

cudaError_t cudaDriverGetVersion(int *version);
cudaError_t cudaGetDeviceCount(int *count);
cudaError_t cudaSetDevice(int device);
cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attribute, int device);
cudaError_t cudaGetLastError();
const char *cudaGetErrorString(cudaError_t error);
cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags);
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream);
cudaError_t cudaEventQuery(cudaEvent_t event);
cudaError_t cudaEventSynchronize(cudaEvent_t event);
cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t *pool, int device);
cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, cudaMemPoolAttr attribute, void *value);
cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, size_t bytes);
cudaError_t cudaMallocHost(void **data, size_t bytes);
cudaError_t cudaMallocAsync(void **data, size_t bytes, cudaStream_t stream);
cudaError_t cudaFreeAsync(void *data, cudaStream_t stream);
cudaError_t cudaMemsetAsync(void *data, int value, size_t bytes, cudaStream_t stream);
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream);

namespace simulator {

// A reference to something to call, which spares every kernel a std::function.
struct Task {
  template <typename F>
  Task(const F &f) : state(&f), call([](const void *self) { (*static_cast<const F *>(self))(); }) {}
  void operator()() const { call(state); }

  const void *state;
  void (*call)(const void *);
};

extern void *dynamic_shared;

cudaError_t run_grid(const cudaLaunchConfig_t &config, Task thread);
// Waits for the lanes in `mask`, and returns the word that each offered.
const uint64_t *meet_warp(unsigned mask, uint64_t offer);
int lane();

template <typename... Parameters>
cudaError_t run_kernel(const cudaLaunchConfig_t &config, void (*kernel)(Parameters...),
                       Parameters... arguments) {
  static_assert((sizeof(Parameters) + ... + 0) <= 4096, "a kernel's arguments take at most 4 KB");
  // Copying its arguments is a thread's only read of the host's memory.
  return run_grid(
      config, [&]() __attribute__((no_sanitize_thread)) { kernel(arguments...); });
}

template <typename T> [[gnu::no_sanitize_thread]] T shuffle(unsigned mask, T value, int source) {
  uint64_t word = 0;
  memcpy(&word, &value, sizeof value);
  memcpy(&value, meet_warp(mask, word) + source, sizeof value);
  return value;
}

// Unchecked accesses, of which atomics are made.
template <typename T> [[gnu::no_sanitize_thread]] T peek(const T *address) { return *address; }

template <typename T> [[gnu::no_sanitize_thread]] T exchange(T *address, T value) {
  T old = *address;
  *address = value;
  return old;
}

template <typename T> struct Same { using Type = T; };

} // namespace simulator

template <typename... Parameters, typename... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t *config, void (*kernel)(Parameters...),
                               const Arguments &...arguments) {
  return simulator::run_kernel<Parameters...>(*config, kernel, arguments...);
}

void __syncthreads();
void __threadfence();

template <typename T> T __shfl_xor_sync(unsigned mask, T value, int flipped) {
  return simulator::shuffle(mask, value, simulator::lane() ^ flipped);
}

template <typename T> T min(T a, T b) { return b < a || a != a ? b : a; }
template <typename T> T max(T a, T b) { return b > a || a != a ? b : a; }
template <typename T> T __ldg(const T *address) { return *address; }
inline int __ffs(int bits) { return __builtin_ffs(bits); }

// Threads give way only at barriers and shuffles, so plain code is atomic.
template <typename T> T atomicExch(T *address, typename simulator::Same<T>::Type value) {
  return simulator::exchange(address, value);
}

template <typename T> T atomicAdd(T *address, typename simulator::Same<T>::Type value) {
  return simulator::exchange(address, simulator::peek(address) + value);
}

template <typename T> T atomicMin(T *address, typename simulator::Same<T>::Type value) {
  return simulator::exchange(address, min(simulator::peek(address), value));
}

template <typename T> T atomicCAS(T *address, T expected, T value) {
  T old = simulator::peek(address);
  return simulator::exchange(address, old == expected ? value : old);
}
