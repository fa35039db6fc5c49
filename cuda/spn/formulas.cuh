// Running the scalar formulas of lib/spn, one item a thread.
//
// Multivariate leaves take many registers and some stack. So kernels are compiled twice, and
// circuits without such leaves do not pay for them.
#pragma once

#include "cuda/common/kernel.cuh"
#include "cuda/spn/plan.h"

namespace gann::spn {

constexpr int64_t MOST_SCRATCH = 1 << 24; // doubles, unless one block along x needs more

// The calling thread's copy of the model that launch_formulas gave its kernel.
template <bool MULTIVARIATE> GANN_DEVICE spn_model own_model(spn_model model) {
  if (!MULTIVARIATE) model.graph.multivariate_width = 0;
  if (!MULTIVARIATE || !model.scratch) return model;
  int64_t thread = blockIdx.y * thread_count() + thread_index();
  model.scratch += thread * spn_gaussian_scratch_size(model.graph.multivariate_width);
  return model;
}

// Launches whichever form of a kernel the circuit needs. Leaves too wide for the stack get scratch
// memory. To bound it, blocks become one thread deep and fewer along x, so the kernel must stride.
template <typename Kernel, typename... Arguments>
gann_status launch_formulas(Kernel univariate, Kernel multivariate, Grid grid, spn_model model,
                            const Arguments &...arguments) {
  int width = model.graph.multivariate_width;
  Scratch<double> scratch;
  if (width > SPN_STACK_WIDTH) {
    grid.threads.y = 1;
    int64_t per_block = int64_t{grid.blocks.y} * grid.threads.x * spn_gaussian_scratch_size(width);
    grid.blocks.x = gann_min(grid.blocks.x, gann_max(MOST_SCRATCH / per_block, 1));
    GANN_TRY(scratch.allocate(grid.blocks.x * per_block));
    model.scratch = scratch.data;
  }
  return launch(width > 0 ? multivariate : univariate, grid, model, arguments...);
}

template <bool MULTIVARIATE, typename Body>
__global__ void formula_kernel(spn_model shared_model, int64_t count, Body body) {
  spn_model model = own_model<MULTIVARIATE>(shared_model);
#pragma unroll 1
  for (int64_t i = thread_index(); i < count; i += thread_count()) body(&model, i);
}

// Runs `[=] __device__(const spn_model *model, int64_t i) {...}` for i below `count`.
template <typename Body>
gann_status apply_formula(const spn_model &model, int64_t count, const Body &body) {
  // Items can be few and long, and small blocks spread them over more of the GPU.
  constexpr unsigned THREADS = 2 * WARP;
  return launch_formulas(formula_kernel<false, Body>, formula_kernel<true, Body>,
                         {blocks_for(count, THREADS), THREADS}, model, count, body);
}

template <typename T> __host__ __device__ spn_array array_at(const T *first, int64_t stride = 1) {
  return {const_cast<T *>(first), stride, sizeof(T) == sizeof(double)};
}

GANN_DEVICE spn_array row_of(spn_array matrix, int64_t row, int64_t columns) {
  return spn_slice(matrix, row * columns, 1);
}

} // namespace gann::spn
