// Running the scalar formulas of lib/spn, one item a thread.
//
// A multivariate leaf takes 13 KB of stack, which the driver sets aside for every thread that the
// GPU can hold. So kernels are compiled twice, and circuits without such leaves do not pay for it.
#pragma once

#include "cuda/common/kernel.cuh"
#include "cuda/spn/kernels.h"

namespace gann::spn {

template <bool MULTIVARIATE> GANN_DEVICE spn_model specialized(spn_model model) {
  model.graph.has_multivariate = MULTIVARIATE;
  return model;
}

template <bool MULTIVARIATE, typename Body>
__global__ void formula_kernel(spn_model any_model, int64_t count, Body body) {
  spn_model model = specialized<MULTIVARIATE>(any_model);
#pragma unroll 1
  for (int64_t i = thread_index(); i < count; i += thread_count()) body(&model, i);
}

// Runs `[=] __device__(const spn_model *model, int64_t i) {...}` for i below `count`.
template <typename Body>
gann_status apply_formula(const spn_model &model, int64_t count, const Body &body) {
  // Items can be few and long, and small blocks spread them over more of the GPU.
  constexpr unsigned THREADS = 2 * WARP;
  auto kernel =
      model.graph.has_multivariate ? formula_kernel<true, Body> : formula_kernel<false, Body>;
  return launch(kernel, {blocks_for(count, THREADS), THREADS}, model, count, body);
}

template <typename T> __host__ __device__ spn_array array_at(const T *first, int64_t stride = 1) {
  return {const_cast<T *>(first), stride, sizeof(T) == sizeof(double)};
}

GANN_DEVICE spn_array row_of(spn_array matrix, int64_t row, int64_t columns) {
  return spn_slice(matrix, row * columns, 1);
}

} // namespace gann::spn
