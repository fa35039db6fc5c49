// Sums, products, extremes and running sums.
#include "cuda/common/reduce.cuh"
#include "cuda/common/walk.cuh"
#include "cuda/tensor/kernels.h"

namespace gann::tensor {
namespace {

// x as results, which line up with `out`, times the positions that each of them reduces.
struct Reduction {
  Walk<2> results; // over (x, out)
  Walk<1> positions;

  GANN_DEVICE int64_t locate(int64_t result) const { return results.at(result).of[0]; }
  GANN_DEVICE int64_t offset(int64_t position) const { return positions.at(position).of[0]; }
  GANN_DEVICE int64_t out_offset(int64_t result) const { return results.at(result).of[1]; }
};

Reduction reduction_of(const gann_tensor *out, const gann_tensor *x) {
  gann_tensor kept = gann_borrow(x), reduced = gann_borrow(x);
  kept.shape = out->shape;
  for (int axis = 0; axis < x->shape.ndim; axis++)
    if (out->shape.sizes[axis] != 1) reduced.shape.sizes[axis] = 1;
  return {Walk<2>({&kept, out}), Walk<1>({&reduced})};
}

template <typename Reducer> gann_status run(const Reducer &reducer) {
  const auto &[results, positions] = static_cast<const Reduction &>(reducer);
  bool runs_inward =
      results.count == 1 || positions.axes[0].strides[0] < results.axes[0].strides[0];
  return reduce(reducer, results.count, positions.count, runs_inward);
}

template <typename T, typename Total> struct Accumulation : Reduction {
  using Value = Total;
  const T *x;
  T *out;
  bool multiplies;

  GANN_DEVICE Value identity() const { return multiplies; }
  GANN_DEVICE Value load(int64_t first, int64_t i) const { return x[first + offset(i)]; }
  GANN_DEVICE Value combine(Value a, Value b) const { return multiplies ? a * b : a + b; }
  GANN_DEVICE void store(int64_t result, Value total) const { out[out_offset(result)] = T(total); }
};

template <typename T, typename Total = typename Arithmetic<T>::Type>
gann_status accumulate_as(const gann_tensor *out, const gann_tensor *x, bool multiplies) {
  return run(Accumulation<T, Total>{reduction_of(out, x), data<T>(x), data<T>(out), multiplies});
}

template <typename T> struct Extreme : Reduction {
  struct Value {
    T value;
    int64_t index; // from 1, and 0 for none
  };
  const T *x;
  int64_t *indices;
  bool largest;

  GANN_DEVICE bool beats(T a, T b) const { return a != a ? b == b : largest ? a > b : a < b; }

  GANN_DEVICE Value identity() const { return {0, 0}; }
  GANN_DEVICE Value load(int64_t first, int64_t i) const { return {x[first + offset(i)], i + 1}; }
  GANN_DEVICE Value combine(Value a, Value b) const {
    if (a.index == 0 || b.index == 0) return a.index == 0 ? b : a;
    return beats(a.value, b.value) || (!beats(b.value, a.value) && a.index < b.index) ? a : b;
  }
  GANN_DEVICE void store(int64_t result, Value best) const {
    indices[out_offset(result)] = best.index;
  }
};

template <typename T>
gann_status arg_extreme_as(const gann_tensor *indices, const gann_tensor *x, bool largest) {
  return run(Extreme<T>{reduction_of(indices, x), data<T>(x), data<int64_t>(indices), largest});
}

// Each line gets `width` neighbouring lanes, a power of two. Each lane sums a stretch of the line,
// learns from its neighbours what came before, and goes over its stretch again to write.
template <typename T, typename Total>
__global__ void cumsum_kernel(T *out, const T *x, const __grid_constant__ Lines<2> lines, int width,
                              bool reverse) {
  __shared__ Total totals[BLOCK];
  int64_t line = thread_index() / width, stretch = (lines.length + width - 1) / width;
  int lane = threadIdx.x % width;
  int64_t begin = lane * stretch;
  int64_t end = line < lines.starts.count ? min(begin + stretch, lines.length) : 0;
  Offsets<2> start = lines.starts.at(line);
  auto offset = [&](int t, int64_t i) {
    return start.of[t] + (reverse ? lines.length - 1 - i : i) * lines.steps[t];
  };

  Total total = 0;
  for (int64_t i = begin; lane + 1 < width && i < end; i++) total += x[offset(1, i)];
  totals[threadIdx.x] = total;
  __syncthreads();
  total = 0;
  for (int before = lane; before > 0; before--) total += totals[threadIdx.x - before];
  for (int64_t i = begin; i < end; i++) out[offset(0, i)] = T(total += x[offset(1, i)]);
}

template <typename T, typename Total>
gann_status cumsum_as(const gann_tensor *out, const gann_tensor *x, int axis, bool reverse) {
  constexpr int LEAST_STRETCH = 8;
  Lines<2> lines({out, x}, axis);
  if (lines.elements() == 0) return GANN_OK;
  int width = 1;
  while (width < BLOCK && width * LEAST_STRETCH < lines.length &&
         width * lines.starts.count < BUSY_BLOCKS * BLOCK)
    width *= 2;
  return launch(cumsum_kernel<T, Total>, {blocks_for(lines.starts.count * width)}, data<T>(out),
                data<T>(x), lines, width, reverse);
}

} // namespace

// A float32 product is kept in float64, since its parts may overflow where the whole does not.
gann_status accumulate(const gann_tensor *out, gann_reduction reduction, const gann_tensor *x) {
  bool multiplies = reduction == GANN_REDUCE_PRODUCT;
  if (multiplies && x->dtype == GANN_FLOAT32) return accumulate_as<float, double>(out, x, true);
  return GANN_BY_DTYPE(x->dtype, accumulate_as, out, x, multiplies);
}

gann_status arg_extreme(const gann_tensor *indices, const gann_tensor *x, int, bool largest) {
  return GANN_BY_DTYPE(x->dtype, arg_extreme_as, indices, x, largest);
}

// A stretch is summed in sequence, so float32 needs the wider total. Bytes arrive as int64.
gann_status cumsum(const gann_tensor *out, const gann_tensor *x, int axis, bool reverse) {
  if (x->dtype == GANN_FLOAT32) return cumsum_as<float, double>(out, x, axis, reverse);
  if (x->dtype == GANN_FLOAT64) return cumsum_as<double, double>(out, x, axis, reverse);
  return cumsum_as<uint64_t, uint64_t>(out, x, axis, reverse);
}

GANN_KERNEL(GANN_CUDA, gann_reduce_kernel, accumulate);
GANN_KERNEL(GANN_CUDA, gann_arg_extreme_kernel, arg_extreme);
GANN_KERNEL(GANN_CUDA, gann_cumsum_kernel, cumsum);

} // namespace gann::tensor
