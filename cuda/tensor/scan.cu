// Running sums and products.
#include "cuda/common/walk.cuh"
#include "cuda/tensor/kernels.h"

namespace gann::tensor {
namespace {

// Each line gets `width` neighbouring lanes, a power of two, in each of gridDim.y blocks. Each lane
// folds a stretch of the line, learns from the others what came before, and goes over its stretch
// again to write. A line of several blocks takes two launches: the first has no `out`, and leaves
// the blocks' totals in `of_blocks`, (lines, gridDim.y).
template <typename T, typename Total>
__global__ void scan_kernel(T *out, const T *x, Total *of_blocks,
                            const __grid_constant__ Lines<2> lines, int width, bool multiplies,
                            bool reverse) {
  __shared__ Total totals[BLOCK];
  int64_t line = thread_index() / width, lanes = width * gridDim.y;
  int lane = threadIdx.x % width;
  int64_t stretch = (lines.length + lanes - 1) / lanes;
  int64_t begin = (blockIdx.y * width + lane) * stretch;
  int64_t end = line < lines.starts.count ? min(begin + stretch, lines.length) : 0;
  Offsets<2> start = lines.starts.at(line);
  auto next = [&](Total a, Total b) { return multiplies ? a * b : a + b; };
  auto offset = [&](int t, int64_t i) {
    return start.of[t] + (reverse ? lines.length - 1 - i : i) * lines.steps[t];
  };

  Total total = multiplies;
  for (int64_t i = begin; width > 1 && i < end; i++) total = next(total, x[offset(1, i)]);
  totals[threadIdx.x] = total;
  __syncthreads();
  if (!out && lane + 1 < width) return;
  total = multiplies;
  for (unsigned block = 0; out && block < blockIdx.y; block++)
    total = next(total, of_blocks[line * gridDim.y + block]);
  for (int before = lane; before > 0; before--) total = next(total, totals[threadIdx.x - before]);
  if (!out) of_blocks[line * gridDim.y + blockIdx.y] = next(total, totals[threadIdx.x]);
  for (int64_t i = begin; out && i < end; i++)
    out[offset(0, i)] = T(total = next(total, x[offset(1, i)]));
}

template <typename T, typename Total>
gann_status scan_as(const gann_tensor *out, bool multiplies, const gann_tensor *x, int axis,
                    bool reverse) {
  constexpr int LEAST_STRETCH = 8;
  Lines<2> lines({out, x}, axis);
  if (lines.elements() == 0) return GANN_OK;
  int width = 1;
  while (width < BLOCK && width * LEAST_STRETCH < lines.length &&
         width * lines.starts.count < BUSY_BLOCKS * BLOCK)
    width *= 2;
  unsigned blocks = blocks_for(lines.starts.count * width);
  int64_t parts = gann_min(BUSY_BLOCKS / blocks, lines.length / (2 * BLOCK * LEAST_STRETCH));
  Grid grid = {dim3(blocks, width == BLOCK ? gann_max(parts, 1) : 1)};
  Scratch<Total> of_blocks;
  auto run = [&](T *results) {
    return launch(scan_kernel<T, Total>, grid, results, data<T>(x), of_blocks.data, lines, width,
                  multiplies, reverse);
  };
  if (grid.blocks.y > 1) {
    GANN_TRY(of_blocks.allocate(blocks * parts));
    GANN_TRY(run(nullptr));
  }
  return run(data<T>(out));
}

// A stretch is folded in sequence, so float32 needs the wider total. Bytes arrive as int64.
gann_status scan(const gann_tensor *out, bool multiplies, const gann_tensor *x, int axis,
                 bool reverse) {
  if (!gann_is_floating(x->dtype))
    return scan_as<uint64_t, uint64_t>(out, multiplies, x, axis, reverse);
  return GANN_FOR_REAL(x->dtype, (scan_as<float, double>(out, multiplies, x, axis, reverse)),
                       (scan_as<double, double>(out, multiplies, x, axis, reverse)));
}

gann_status cumsum(gann_tensor *out, const gann_tensor *x, int axis, bool reverse) {
  return scan(out, false, x, axis, reverse);
}

gann_status cumprod(gann_tensor *out, const gann_tensor *x, int axis) {
  return scan(out, true, x, axis, false);
}

} // namespace

GANN_KERNEL(GANN_CUDA, gann_cumsum, cumsum);
GANN_KERNEL(GANN_CUDA, gann_cumprod, cumprod);

} // namespace gann::tensor
