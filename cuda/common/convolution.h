// A real convolution and its two gradients, on dense channels-last arrays:
//   x       (batch, rows.input, columns.input, groups, inputs)
//   weight  (groups, outputs, rows.taps, columns.taps, inputs)
//   y       (batch, rows.output, columns.output, groups, outputs)
#pragma once

#include "cuda/common/runtime.h"

extern "C" {
#include "nn/linear_kernels.h"
}

namespace gann {

struct Convolution {
  // What a call writes: y, or, reading y's gradient in its place, the gradient of x or the weight.
  enum Result { Y, X, WEIGHT };

  gann_dtype dtype;
  int64_t batch, groups, inputs, outputs; // none is 0
  gann_conv_axis rows, columns;
  Result result;
  void *x, *weight, *y;

  int64_t x_size() const { return batch * rows.input * columns.input * groups * inputs; }
  int64_t weight_size() const { return groups * outputs * rows.taps * columns.taps * inputs; }
  int64_t y_size() const { return batch * rows.output * columns.output * groups * outputs; }
};

// Takes any shape. What is pointwise, or beyond cuDNN, becomes a matrix product for each tap.
gann_status convolve(const Convolution &conv);

// The cells that the windows of an axis reach, padding included.
inline int64_t reach_of(const gann_conv_axis &axis) {
  return (axis.output - 1) * axis.stride + (axis.taps - 1) * axis.dilation + 1;
}

// Whether the same padding after the input as before it gives the axis its output.
inline bool pads_evenly(const gann_conv_axis &axis) {
  int64_t spare = axis.input + 2 * axis.padding - reach_of(axis);
  return axis.padding >= 0 && spare >= 0 && spare < axis.stride;
}

// For float32 and axes that pad evenly. GANN_UNSUPPORTED means that cuDNN declined.
gann_status convolve_by_cudnn(const Convolution &conv);

} // namespace gann
