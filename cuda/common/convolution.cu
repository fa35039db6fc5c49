#include "cuda/common/blas.h"
#include "cuda/common/convolution.h"
#include "cuda/common/reduce.cuh"

namespace gann {
namespace {

bool is_pointwise(const gann_conv_axis &axis) {
  return axis.taps == 1 && axis.padding == 0 && axis.input == axis.output &&
         (axis.stride == 1 || axis.output == 1);
}

Matrices transposed(const Matrices &x) {
  return {x.data, x.column_stride, x.row_stride, x.batch_stride};
}

// For each group, y (cells, outputs) = x (cells, inputs) weight^T.
gann_status convolve_by_gemm(const Convolution &conv) {
  int64_t cells = conv.batch * conv.rows.input * conv.columns.input;
  int64_t inputs = conv.inputs, outputs = conv.outputs;
  Matrices x = {conv.x, conv.groups * inputs, 1, inputs};
  Matrices y = {conv.y, conv.groups * outputs, 1, outputs};
  Matrices weight = {conv.weight, inputs, 1, outputs * inputs};
  Gemm product = {conv.dtype, cells, outputs, inputs, x, transposed(weight), y};
  if (conv.result == Convolution::X) product = {conv.dtype, cells, inputs, outputs, y, weight, x};
  if (conv.result == Convolution::WEIGHT)
    product = {conv.dtype, outputs, inputs, cells, transposed(y), x, weight};
  product.batch = conv.groups;
  return gemm(product);
}

// The same windows over an input that holds its padding, and ends with the last of them.
gann_conv_axis with_padding_stored(const gann_conv_axis &axis) {
  return {reach_of(axis), axis.output, axis.taps, axis.stride, axis.dilation, 0};
}

// to[row][column] = from[row + row_shift][column + column_shift], or 0 where that is outside.
gann_status copy_shifted(const Convolution &to, const Convolution &from, int64_t row_shift,
                         int64_t column_shift) {
  float *out = static_cast<float *>(to.x);
  const float *x = static_cast<const float *>(from.x);
  int64_t channels = to.groups * to.inputs, rows = to.rows.input, columns = to.columns.input;
  int64_t height = from.rows.input, width = from.columns.input;
  return for_each(to.x_size(), [=] __device__(int64_t i) {
    int64_t image = i, channel = split_off(image, channels);
    int64_t column = split_off(image, columns) + column_shift;
    int64_t row = split_off(image, rows) + row_shift;
    bool inside = row >= 0 && row < height && column >= 0 && column < width;
    out[i] = inside ? x[((image * height + row) * width + column) * channels + channel] : 0;
  });
}

// cuDNN pads both ends of an axis alike, which 'same' with a stride or an even kernel does not.
gann_status convolve_padded_copy(const Convolution &conv) {
  constexpr double MOST_GROWTH = 16;
  Convolution padded = conv;
  padded.rows = with_padding_stored(conv.rows);
  padded.columns = with_padding_stored(conv.columns);
  if (double(padded.rows.input) * double(padded.columns.input) >
      MOST_GROWTH * double(conv.rows.input * conv.columns.input))
    return GANN_UNSUPPORTED;
  Scratch<float> x;
  GANN_TRY(x.allocate(padded.x_size()));
  padded.x = x.data;
  if (conv.result != Convolution::X) {
    GANN_TRY(copy_shifted(padded, conv, -conv.rows.padding, -conv.columns.padding));
    return convolve_by_cudnn(padded);
  }
  GANN_TRY(convolve_by_cudnn(padded));
  return copy_shifted(conv, padded, conv.rows.padding, conv.columns.padding);
}

// A window, one of its taps, and the input cell that the tap reads.
struct Meeting {
  int64_t output, tap, input;
  bool exists;
};

// The meeting that a result's own coordinate has with the coordinate that its sum runs over, which
// is the tap, or for the weight the window.
GANN_DEVICE Meeting meet(const gann_conv_axis &axis, Convolution::Result result, int64_t &own,
                         int64_t &summed) {
  Meeting at = {};
  if (result == Convolution::X) {
    at.input = split_off(own, axis.input);
    at.tap = split_off(summed, axis.taps);
    int64_t start = at.input + axis.padding - at.tap * axis.dilation;
    at.output = start;
    at.exists = start >= 0 && split_off(at.output, axis.stride) == 0 && at.output < axis.output;
    return at;
  }
  bool owns_window = result == Convolution::Y;
  int64_t mine = split_off(own, owns_window ? axis.output : axis.taps);
  int64_t other = split_off(summed, owns_window ? axis.taps : axis.output);
  at.output = owns_window ? mine : other;
  at.tap = owns_window ? other : mine;
  at.input = at.output * axis.stride - axis.padding + at.tap * axis.dilation;
  at.exists = at.input >= 0 && at.input < axis.input;
  return at;
}

// Term `summed` of result `own`. Each index is taken apart from its innermost digit outwards.
template <typename T> GANN_DEVICE T direct_term(const Convolution &c, int64_t own, int64_t summed) {
  bool for_y = c.result == Convolution::Y, for_weight = c.result == Convolution::WEIGHT;
  int64_t channel = split_off(own, for_y ? c.outputs : c.inputs);
  int64_t other = for_weight ? 0 : split_off(summed, for_y ? c.inputs : c.outputs);
  int64_t group = for_weight ? 0 : split_off(own, c.groups);
  Meeting column = meet(c.columns, c.result, own, summed),
          row = meet(c.rows, c.result, own, summed);
  if (!row.exists || !column.exists) return 0;
  if (for_weight) {
    other = split_off(own, c.outputs);
    group = own;
  }
  int64_t image = for_weight ? summed : own;
  int64_t input = for_y ? other : channel, output = for_y ? channel : other;

  int64_t x_cell = (image * c.rows.input + row.input) * c.columns.input + column.input;
  int64_t y_cell = (image * c.rows.output + row.output) * c.columns.output + column.output;
  int64_t tap =
      ((group * c.outputs + output) * c.rows.taps + row.tap) * c.columns.taps + column.tap;
  const T *x = static_cast<const T *>(c.x) + (x_cell * c.groups + group) * c.inputs + input;
  const T *y = static_cast<const T *>(c.y) + (y_cell * c.groups + group) * c.outputs + output;
  const T *weight = static_cast<const T *>(c.weight) + tap * c.inputs + input;
  return for_y ? *x * *weight : for_weight ? *x * *y : *y * *weight;
}

template <typename T> gann_status convolve_directly(const Convolution &conv) {
  int64_t taps = conv.rows.taps * conv.columns.taps;
  int64_t windows = conv.batch * conv.rows.output * conv.columns.output;
  const int64_t results[] = {conv.y_size(), conv.x_size(), conv.weight_size()};
  const int64_t lengths[] = {taps * conv.inputs, taps * conv.outputs, windows};
  void *const arrays[] = {conv.y, conv.x, conv.weight};
  T *out = static_cast<T *>(arrays[conv.result]);
  return sum_terms<T>(
      results[conv.result], lengths[conv.result], conv.result == Convolution::Y,
      [=] __device__(int64_t own, int64_t summed) { return direct_term<T>(conv, own, summed); },
      [=] __device__(int64_t i, T sum) { out[i] = sum; });
}

} // namespace

// cuDNN has no channels-last gradients in float64.
gann_status convolve(const Convolution &conv) {
  bool depthwise = conv.groups > 1 && gann_min(conv.inputs, conv.outputs) == 1;
  if (is_pointwise(conv.rows) && is_pointwise(conv.columns) && !depthwise)
    return convolve_by_gemm(conv);
  if (conv.dtype == GANN_FLOAT32) {
    bool even = pads_evenly(conv.rows) && pads_evenly(conv.columns);
    gann_status status = even ? convolve_by_cudnn(conv) : convolve_padded_copy(conv);
    if (status != GANN_UNSUPPORTED) return status;
  }
  return GANN_BY_REAL(conv.dtype, convolve_directly, conv);
}

} // namespace gann
