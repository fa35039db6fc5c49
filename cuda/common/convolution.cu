#include "cuda/common/blas.h"
#include "cuda/common/convolution.h"
#include "cuda/common/reduce.cuh"

namespace gann {
namespace {

uint64_t fallback_count;

bool is_pointwise(const gann_conv_axis &axis) {
  return axis.taps == 1 && axis.padding == 0 && axis.input == axis.output &&
         (axis.stride == 1 || axis.output == 1);
}

Matrices transposed(const Matrices &x) {
  return {x.data, x.column_stride, x.row_stride, x.batch_stride};
}

int64_t windows_of(const Convolution &conv) {
  return conv.batch * conv.rows.output * conv.columns.output;
}

// A weight's gradient in groups is a batch of small products with very long sums, which would leave
// most of the GPU idle. This is how many slices of the windows fill it.
int64_t slices_for(const Convolution &conv) {
  constexpr int64_t TILE = 64, LEAST_WINDOWS = 256;
  int64_t tiles =
      conv.groups * gann_ceil_div(conv.outputs, TILE) * gann_ceil_div(conv.inputs, TILE);
  return conv.groups > 1 ? gann_min(BUSY_BLOCKS / tiles, windows_of(conv) / LEAST_WINDOWS) : 1;
}

// Slice s has the windows s, s + slices and so on. Slices and groups together are then one batch.
template <typename T>
gann_status weight_gradient_in_slices(const Convolution &conv, int64_t slices, const T *cells,
                                      T *weights, int64_t filter) {
  int64_t inputs = conv.inputs, outputs = conv.outputs, batch = slices * conv.groups;
  int64_t rounds = windows_of(conv) / slices, size = conv.groups * outputs * inputs;
  Scratch<T> scratch;
  GANN_TRY(scratch.allocate(slices * size));
  const T *partials = scratch.data;
  auto multiply = [&](int64_t first_round, int64_t count, int64_t products) {
    const T *y = static_cast<const T *>(conv.y) + first_round * batch * outputs;
    return gemm({conv.dtype, outputs, inputs, count, Matrices{y, 1, batch * outputs, outputs},
                 Matrices{cells + first_round * batch * inputs, batch * inputs, 1, inputs},
                 Matrices{partials, inputs, 1, outputs * inputs}, products, first_round > 0});
  };
  GANN_TRY(multiply(0, rounds, batch));
  GANN_TRY(multiply(rounds, 1, windows_of(conv) % slices * conv.groups));
  return sum_terms<T>(
      size, slices, false,
      [=] __device__(int64_t i, int64_t slice) { return partials[slice * size + i]; },
      [=] __device__(int64_t i, T sum) { weights[i / inputs * filter + i % inputs] = sum; });
}

// One tap's part of the result. `cells` stands for x, and holds what the tap meets in each window.
// For each group, y (windows, outputs) is the sum over the taps of cells (windows, inputs)
// weight^T.
template <typename T> gann_status multiply_tap(const Convolution &conv, int64_t tap, void *cells) {
  int64_t windows = windows_of(conv), inputs = conv.inputs, outputs = conv.outputs;
  int64_t filter = conv.rows.taps * conv.columns.taps * inputs;
  T *weights = static_cast<T *>(conv.weight) + tap * inputs;
  Matrices x = {cells, conv.groups * inputs, 1, inputs};
  Matrices y = {conv.y, conv.groups * outputs, 1, outputs};
  Matrices weight = {weights, filter, 1, outputs * filter};
  switch (conv.result) {
  case Convolution::Y:
    return gemm(
        {conv.dtype, windows, outputs, inputs, x, transposed(weight), y, conv.groups, tap > 0});
  case Convolution::X:
    return gemm({conv.dtype, windows, inputs, outputs, y, weight, x, conv.groups});
  default:
    if (int64_t slices = slices_for(conv); slices > 1)
      return weight_gradient_in_slices(conv, slices, static_cast<const T *>(cells), weights,
                                       filter);
    return gemm({conv.dtype, outputs, inputs, windows, transposed(y), x, weight, conv.groups});
  }
}

// Copies what a tap meets out of x, or for x's gradient adds it in. No two windows meet one cell.
template <typename T> gann_status exchange_cells(const Convolution &conv, int64_t tap, T *cells) {
  T *x = static_cast<T *>(conv.x);
  gann_conv_axis rows = conv.rows, columns = conv.columns;
  int64_t down = tap / columns.taps * rows.dilation - rows.padding;
  int64_t across = tap % columns.taps * columns.dilation - columns.padding;
  int64_t channels = conv.groups * conv.inputs;
  bool adds = conv.result == Convolution::X;
  return for_each(windows_of(conv) * channels, [=] __device__(int64_t i) {
    int64_t image = i, channel = split_off(image, channels);
    int64_t column = split_off(image, columns.output) * columns.stride + across;
    int64_t row = split_off(image, rows.output) * rows.stride + down;
    bool inside = row >= 0 && row < rows.input && column >= 0 && column < columns.input;
    int64_t at = ((image * rows.input + row) * columns.input + column) * channels + channel;
    if (!adds)
      cells[i] = inside ? x[at] : 0;
    else if (inside)
      x[at] += cells[i];
  });
}

template <typename T> gann_status convolve_by_taps(const Convolution &conv) {
  bool for_x = conv.result == Convolution::X;
  Scratch<T> cells;
  GANN_TRY(cells.allocate(windows_of(conv) * conv.groups * conv.inputs));
  if (for_x) GANN_TRY(clear(static_cast<T *>(conv.x), conv.x_size()));
  for (int64_t tap = 0; tap < conv.rows.taps * conv.columns.taps; tap++) {
    if (!for_x) GANN_TRY(exchange_cells(conv, tap, cells.data));
    GANN_TRY(multiply_tap<T>(conv, tap, cells.data));
    if (for_x) GANN_TRY(exchange_cells(conv, tap, cells.data));
  }
  return GANN_OK;
}

// The same windows over an input that holds its padding, and ends with the last of them.
gann_conv_axis with_padding_stored(const gann_conv_axis &axis) {
  return {reach_of(axis), axis.output, axis.taps, axis.stride, axis.dilation, 0};
}

// Windows of one tap, one for each cell of that input.
gann_conv_axis over_stored_padding(const gann_conv_axis &axis) {
  return {axis.input, reach_of(axis), 1, 1, 1, axis.padding};
}

// cuDNN pads both ends of an axis alike, which 'same' with a stride or an even kernel does not.
gann_status convolve_padded_copy(const Convolution &conv) {
  constexpr double MOST_GROWTH = 16;
  Convolution padded = conv, copy = conv;
  padded.rows = with_padding_stored(conv.rows);
  padded.columns = with_padding_stored(conv.columns);
  copy.rows = over_stored_padding(conv.rows);
  copy.columns = over_stored_padding(conv.columns);
  if (double(padded.rows.input) * double(padded.columns.input) >
      MOST_GROWTH * double(conv.rows.input * conv.columns.input))
    return GANN_UNSUPPORTED;
  Scratch<float> x;
  GANN_TRY(x.allocate(padded.x_size()));
  padded.x = x.data;
  if (conv.result != Convolution::X) {
    GANN_TRY(exchange_cells(copy, 0, x.data));
    return convolve_by_cudnn(padded);
  }
  GANN_TRY(convolve_by_cudnn(padded));
  GANN_TRY(clear(static_cast<float *>(conv.x), conv.x_size()));
  return exchange_cells(copy, 0, x.data);
}

gann_status fallbacks(int64_t *count) {
  *count = __atomic_load_n(&fallback_count, __ATOMIC_RELAXED);
  return GANN_OK;
}

} // namespace

GANN_KERNEL(GANN_CUDA, gann_cuda_fallbacks, fallbacks);

// cuDNN has no channels-last gradients in float64.
gann_status convolve(const Convolution &conv) {
  bool depthwise = conv.groups > 1 && gann_min(conv.inputs, conv.outputs) == 1;
  if (is_pointwise(conv.rows) && is_pointwise(conv.columns) && !depthwise)
    return GANN_BY_REAL(conv.dtype, multiply_tap, conv, 0, conv.x);
  if (conv.dtype == GANN_FLOAT32) {
    bool even = pads_evenly(conv.rows) && pads_evenly(conv.columns);
    gann_status status = even ? convolve_by_cudnn(conv) : convolve_padded_copy(conv);
    if (status != GANN_UNSUPPORTED) return status;
    __atomic_fetch_add(&fallback_count, 1, __ATOMIC_RELAXED);
  }
  return GANN_BY_REAL(conv.dtype, convolve_by_taps, conv);
}

} // namespace gann
