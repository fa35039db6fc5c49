// Solving and factorising, with a block of threads for each matrix.
#include <float.h>

#include "cuda/common/kernel.cuh"

extern "C" {
#include "linalg/kernels.h"
}

namespace gann::linalg {
namespace {

#define ROUTINE static __device__
#define EACH(i, first, end) for (int64_t i = (first) + threadIdx.x; i < (end); i += blockDim.x)
#define EACH_CELL(i, i_first, i_end, j, j_first, j_end)                                            \
  for (int64_t cell = threadIdx.x, width = (j_end) - (j_first), i, j;                              \
       cell < ((i_end) - (i_first)) * width &&                                                     \
       (i = cell, j = (j_first) + split_off(i, width), i += (i_first), true);                      \
       cell += blockDim.x)

template <typename number> struct Routines {
  using flag = bool;

  ROUTINE number splat(double value) { return number(value); }
  ROUTINE number choose(flag condition, number yes, number no) { return condition ? yes : no; }
  ROUTINE number magnitude(number x) { return fabs(x); }
  ROUTINE number root(number x) { return sqrt(x); }
  ROUTINE number epsilon() { return number(sizeof(number) == 4 ? FLT_EPSILON : DBL_EPSILON); }
  ROUTINE number binade(number x) { return x == 0 ? x : scalbn(number(1), ilogb(x)); }
  ROUTINE bool any(flag condition) { return condition; }
  ROUTINE void barrier() { __syncthreads(); }
  ROUTINE bool team_any(bool condition) {
    __syncthreads(); // the last reduction may still be being read
    return block_reduce(int{condition}) != 0;
  }

#include "linalg/routines.h"
};

template <typename T> __global__ void routine_kernel(gann_routine_batch batch, T *scratch) {
  for (int64_t matrix = blockIdx.x; matrix < batch.count; matrix += gridDim.x) {
    T *arrays[GANN_ROUTINE_ARRAYS];
    for (int i = 0; i < GANN_ROUTINE_ARRAYS; i++) {
      T *all = static_cast<T *>(batch.arrays[i]);
      arrays[i] = all ? all + matrix * batch.sizes[i] : nullptr;
    }
    Routines<T>::run_routine(&batch, arrays, scratch + matrix * gann_routine_scratch(&batch));
  }
}

template <typename T> gann_status run_as(const gann_routine_batch *batch) {
  Scratch<T> scratch;
  GANN_TRY(scratch.allocate(batch->count * gann_routine_scratch(batch)));
  auto threads = unsigned(gann_min(BLOCK, gann_round_up(gann_ceil_div(batch->sizes[0], 8), WARP)));
  return launch(routine_kernel<T>, {blocks_for(batch->count, 1), threads}, *batch, scratch.data);
}

gann_status run(const gann_routine_batch *batch) {
  return GANN_BY_REAL(batch->dtype, run_as, batch);
}

template <typename T>
gann_status require_as(const gann_tensor *x, bool nonzero, const char *message) {
  const T *values = data<T>(x);
  int64_t width = x->shape.sizes[1], row_stride = x->strides[0], stride = x->strides[1];
  Fault fault =
      possible_fault(x->shape.sizes[0] > 1 ? "%s (matrix {} of the batch)" : "%s", message);
  return for_each(gann_numel(x), [=] __device__(int64_t i) {
    int64_t row = i, column = split_off(row, width);
    T value = values[row * row_stride + column * stride];
    if (!isfinite(value) || (nonzero && value == 0)) report(fault, i, double(row + 1));
  });
}

gann_status require(const gann_tensor *x, bool nonzero, const char *message) {
  return GANN_BY_REAL(x->dtype, require_as, x, nonzero, message);
}

} // namespace

GANN_KERNEL(GANN_CUDA, gann_routine_kernel, run);
GANN_KERNEL(GANN_CUDA, gann_require_kernel, require);

} // namespace gann::linalg
