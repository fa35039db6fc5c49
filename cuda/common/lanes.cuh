// For blocks that are one warp wide and several deep.
#pragma once

#include "cuda/common/kernel.cuh"

namespace gann {

// Combines the values of the threads that share a lane, and gives all of them the result. `cells`
// is shared memory with an entry for each thread. Every thread must call it.
template <typename T, typename Combine = Sum>
GANN_DEVICE T across_warps(T *cells, T value, Combine combine = {}) {
  __syncthreads(); // an earlier call may still be reading
  cells[threadIdx.y * WARP + threadIdx.x] = value;
  __syncthreads();
  value = cells[threadIdx.x];
  for (unsigned warp = 1; warp < blockDim.y; warp++)
    value = combine(value, cells[warp * WARP + threadIdx.x]);
  return value;
}

} // namespace gann
