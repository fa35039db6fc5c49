// What kernels share: launching, reducing within a warp or a block, and reporting faults.
#pragma once

#include "cuda/common/runtime.h"

#define GANN_DEVICE __device__ __forceinline__

// Declares the shared memory that a launch asked for.
#ifndef GANN_DYNAMIC_SHARED
#define GANN_DYNAMIC_SHARED(type, name)                                                            \
  extern __shared__ __align__(16) unsigned char dynamic_shared_bytes[];                            \
  type *name = reinterpret_cast<type *>(dynamic_shared_bytes)
#endif

namespace gann {

constexpr unsigned ALL_LANES = 0xFFFFFFFF;

struct Grid {
  dim3 blocks, threads = dim3(BLOCK);
  size_t shared_bytes = 0;
};

// Queues a kernel: launch(kernel<T>, {blocks}, ...). An empty grid does nothing.
template <typename... Parameters, typename... Arguments>
gann_status launch(void (*kernel)(Parameters...), const Grid &grid, const Arguments &...arguments) {
  if (grid.blocks.x == 0 || grid.blocks.y == 0 || grid.blocks.z == 0) return GANN_OK;
  cudaLaunchConfig_t config = {};
  config.gridDim = grid.blocks;
  config.blockDim = grid.threads;
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = stream();
  return check(cudaLaunchKernelEx(&config, kernel, arguments...), "launching a kernel");
}

// Blocks along x for `count` items, up to the limit of a grid; the kernel strides over the rest.
inline unsigned blocks_for(int64_t count, int64_t per_block = BLOCK) {
  return static_cast<unsigned>(gann_min(gann_ceil_div(count, per_block), INT32_MAX));
}

GANN_DEVICE int64_t thread_index() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }
GANN_DEVICE int64_t thread_count() { return int64_t{gridDim.x} * blockDim.x; }

template <typename Body>
__global__ void for_each_kernel(int64_t count, const __grid_constant__ Body body) {
#pragma unroll 1
  for (int64_t i = thread_index(); i < count; i += thread_count()) body(i);
}

// Runs `[=] __device__(int64_t i) {...}` for i below `count`. The body has no barrier or shuffle.
template <typename Body> gann_status for_each(int64_t count, const Body &body) {
  return launch(for_each_kernel<Body>, {blocks_for(count)}, count, body);
}

// Removes the innermost digit, of base `size`, from a row-major index and returns it. Division is
// several times faster in 32 bits.
GANN_DEVICE int64_t split_off(int64_t &index, int64_t size) {
  int64_t rest = (index | size) >> 32 ? index / size : uint32_t(index) / uint32_t(size);
  int64_t digit = index - rest * size;
  index = rest;
  return digit;
}

struct Sum {
  template <typename T> GANN_DEVICE T operator()(T a, T b) const { return a + b; }
};

// NaN wins.
struct Max {
  template <typename T> GANN_DEVICE T operator()(T a, T b) const { return a > b || a != a ? a : b; }
};

// Combines the values of each `width` neighbouring lanes, a power of two, and gives all of them the
// result. Every lane of the warp must call it.
template <typename T, typename Combine = Sum>
GANN_DEVICE T warp_reduce(T value, Combine combine = {}, int width = WARP) {
  for (int distance = width / 2; distance > 0; distance /= 2)
    value = combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
  return value;
}

// The same over a block of whole warps along x. Every thread must call it, and only once.
template <typename T, typename Combine = Sum>
GANN_DEVICE T block_reduce(T value, Combine combine = {}) {
  __shared__ T of_warp[WARP];
  value = warp_reduce(value, combine);
  if (threadIdx.x % WARP == 0) of_warp[threadIdx.x / WARP] = value;
  __syncthreads();
  value = of_warp[0];
  for (unsigned warp = 1; warp < blockDim.x / WARP; warp++) value = combine(value, of_warp[warp]);
  return value;
}

// Whether this is the last of `blocks` blocks to get here, and so sees what they all have written.
// They share one of the arrival_counters. Every thread must call it.
GANN_DEVICE bool arrives_last(unsigned *counter, unsigned blocks) {
  __shared__ bool is_last;
  __threadfence();
  __syncthreads();
  if (threadIdx.x == 0) {
    is_last = atomicAdd(counter, 1) == blocks - 1;
    if (is_last) atomicExch(counter, 0);
    __threadfence();
  }
  __syncthreads();
  return is_last;
}

// Records bad data for the next read to raise; the lowest position wins. The kernel carries on,
// and must skip whatever access the data would have made.
GANN_DEVICE void report(const Fault &fault, int64_t position, double first = 0, double second = 0) {
  FaultRecord *record = fault.record;
  unsigned long long rank = fault.launch_rank | position % (int64_t{1} << FAULT_POSITION_BITS);
  if (atomicMin(&record->best_rank, rank) <= rank) return;
  for (bool done = false; !done;) {
    if (atomicCAS(&record->lock, 0, 1) != 0) continue;
    __threadfence();
    if (atomicMin(&record->recorded_rank, rank) > rank) {
      record->values[0] = first;
      record->values[1] = second;
#pragma unroll 1 // or the whole text passes through registers, which every caller would pay for
      for (int i = 0; i < FAULT_TEXT_BYTES; i++) record->text[i] = fault.text[i];
    }
    __threadfence();
    atomicExch(&record->lock, 0);
    done = true;
  }
}

} // namespace gann
