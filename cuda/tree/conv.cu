// Tree convolution as one matrix product. A node's patch holds its own features and those of its
// children, (inputs, taps), which is how a filter lies in the weight.
#include "cuda/common/blas.h"
#include "cuda/common/reduce.cuh"

extern "C" {
#include "tree/kernels.h"
}

namespace gann::tree {
namespace {

// Also starts each row of `out`, if there is one, from the bias, which saves a launch.
template <typename T>
gann_status gather_patches(T *patches, const gann_tensor *x, const int64_t *links, T *out = nullptr,
                           const T *bias = nullptr, int64_t outputs = 0) {
  int64_t nodes = gann_size(x, 0), inputs = gann_size(x, 1), width = inputs * GANN_TREE_TAPS;
  int64_t entries = nodes * width;
  const T *rows = data<T>(x);
  return for_each(entries + nodes * outputs, [=] __device__(int64_t i) {
    if (i >= entries) {
      int64_t node = i - entries, channel = split_off(node, outputs);
      out[i - entries] = bias[channel];
      return;
    }
    int64_t node = i, column = split_off(node, width);
    int64_t source = gann_tree_neighbour(links, node, column % GANN_TREE_TAPS, false);
    patches[i] = source == GANN_NO_NODE ? 0 : rows[source * inputs + column / GANN_TREE_TAPS];
  });
}

template <typename T>
gann_status convolve(const gann_tensor *out, const gann_tensor *x, const int64_t *links,
                     const gann_tensor *weight, const gann_tensor *bias) {
  int64_t nodes = gann_size(x, 0), outputs = gann_size(out, 1);
  int64_t width = gann_size(x, 1) * GANN_TREE_TAPS;
  Scratch<T> patches;
  GANN_TRY(patches.allocate(nodes * width));
  GANN_TRY(gather_patches(patches.data, x, links, data<T>(out), data<T>(bias), bias ? outputs : 0));
  return gemm({.dtype = x->dtype,
               .m = nodes,
               .n = outputs,
               .k = width,
               .a = {patches.data, width},
               .b = {data<T>(weight), 1, width},
               .c = {data<T>(out), outputs},
               .accumulate = bias != nullptr});
}

// Finds the gradient of every patch, and then each node collects from the patches that hold it.
template <typename T>
gann_status convolve_transposed(const gann_tensor *out, const gann_tensor *x, const int64_t *links,
                                const gann_tensor *weight, const gann_tensor *bias) {
  int64_t nodes = gann_size(x, 0), inputs = gann_size(x, 1), outputs = gann_size(out, 1);
  int64_t width = outputs * GANN_TREE_TAPS;
  Scratch<T> scratch;
  GANN_TRY(scratch.allocate(nodes * width));
  GANN_TRY(gemm({.dtype = x->dtype,
                 .m = nodes,
                 .n = width,
                 .k = inputs,
                 .a = {data<T>(x), inputs},
                 .b = {data<T>(weight), width},
                 .c = {scratch.data, width}}));
  const T *patches = scratch.data, *shifts = data<T>(bias);
  T *rows = data<T>(out);
  return for_each(nodes * outputs, [=] __device__(int64_t i) {
    int64_t node = i, channel = split_off(node, outputs);
    T sum = shifts ? shifts[channel] : 0;
    for (int tap = 0; tap < GANN_TREE_TAPS; tap++) {
      int64_t holder = gann_tree_neighbour(links, node, tap, true);
      if (holder != GANN_NO_NODE) sum += patches[holder * width + channel * GANN_TREE_TAPS + tap];
    }
    rows[i] = sum;
  });
}

template <typename T>
gann_status correlate(const gann_tensor *grad_weight, const gann_tensor *grad_bias,
                      const gann_tensor *grad, const gann_tensor *x, const int64_t *links) {
  int64_t nodes = gann_size(x, 0), outputs = gann_size(grad, 1);
  int64_t width = gann_size(x, 1) * GANN_TREE_TAPS;
  const T *rows = data<T>(grad);
  Scratch<T> patches;
  GANN_TRY(patches.allocate(nodes * width));
  GANN_TRY(gather_patches(patches.data, x, links));
  GANN_TRY(gemm({.dtype = x->dtype,
                 .m = outputs,
                 .n = width,
                 .k = nodes,
                 .a = {rows, 1, outputs},
                 .b = {patches.data, width},
                 .c = {data<T>(grad_weight), width}}));
  T *totals = data<T>(grad_bias);
  auto term = [=] __device__(int64_t o, int64_t node) { return rows[node * outputs + o]; };
  auto store = [=] __device__(int64_t o, T total) { totals[o] = total; };
  return sum_terms<T>(outputs, nodes, false, term, store);
}

} // namespace

gann_status conv(const gann_tensor *out, const gann_tensor *x, const gann_tensor *links,
                 const gann_tensor *weight, const gann_tensor *bias, bool transposed) {
  if (transposed)
    return GANN_BY_REAL(x->dtype, convolve_transposed, out, x, data<int64_t>(links), weight, bias);
  return GANN_BY_REAL(x->dtype, convolve, out, x, data<int64_t>(links), weight, bias);
}

gann_status conv_weight_backward(const gann_tensor *grad_weight, const gann_tensor *grad_bias,
                                 const gann_tensor *grad, const gann_tensor *x,
                                 const gann_tensor *links) {
  return GANN_BY_REAL(x->dtype, correlate, grad_weight, grad_bias, grad, x, data<int64_t>(links));
}

GANN_KERNEL(GANN_CUDA, gann_tree_conv_kernel, conv);
GANN_KERNEL(GANN_CUDA, gann_tree_conv_weight_backward_kernel, conv_weight_backward);

} // namespace gann::tree
