// Every call to cuDNN. Its version 9 deprecates these in favour of graphs.
#include <array>
#include <cudnn.h>
#include <map>
#include <mutex>

#include "cuda/common/convolution.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

namespace gann {
namespace {

constexpr size_t MOST_WORKSPACE = size_t{512} << 20;
enum { MOST_ALGORITHMS = 16 }; // each may be ranked with and without tensor cores

// Only a shape is a reason to take the slow path. A malformed call is gann's mistake, and a cuDNN
// that does not suit the machine is the user's to know of.
bool declines(cudnnStatus_t status) {
  bool unfit = status >= CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDA_DRIVER &&
               status <= CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE;
  return CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED && !unfit;
}

gann_status check_cudnn(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return GANN_OK;
  return GANN_FAIL(declines(status) ? GANN_UNSUPPORTED : GANN_SYSTEM_ERROR, "cuDNN failed: %s",
                   cudnnGetErrorString(status));
}

struct Choice {
  int algorithm = -1; // none
  size_t workspace = 0;
};

using ShapeKey = std::array<int64_t, 18>;

std::mutex lock; // a handle serves one thread at a time
cudnnHandle_t handle;
std::map<ShapeKey, Choice> choices;

gann_status make_handle() {
  cudnnHandle_t fresh = nullptr;
  if (cudnnStatus_t status = cudnnCreate(&fresh))
    return GANN_FAIL(GANN_SYSTEM_ERROR, "cuDNN cannot start: %s", cudnnGetErrorString(status));
  GANN_TRY(check_cudnn(cudnnSetStream(fresh, stream())));
  handle = fresh;
  return GANN_OK;
}

// cuDNN's default allows TF32. It has no bf16 products of float32 tensors, so TF32 serves for both.
cudnnMathType_t math_type() {
  return gann_product_precision() == GANN_PRECISION_FLOAT32 ? CUDNN_FMA_MATH : CUDNN_DEFAULT_MATH;
}

ShapeKey key_of(const Convolution &conv) {
  const gann_conv_axis &r = conv.rows, &c = conv.columns;
  return {conv.result, math_type(), conv.batch, conv.groups, conv.inputs, conv.outputs,
          r.input,     r.output,    r.taps,     r.stride,    r.dilation,  r.padding,
          c.input,     c.output,    c.taps,     c.stride,    c.dilation,  c.padding};
}

bool fits_in_int(const Convolution &conv) {
  for (int64_t number : key_of(conv))
    if (number > INT32_MAX / 4) return false;
  return gann_max(conv.weight_size(), gann_max(conv.x_size(), conv.y_size())) <= INT32_MAX &&
         gann_max(reach_of(conv.rows), reach_of(conv.columns)) <= INT32_MAX;
}

struct Descriptors {
  cudnnTensorDescriptor_t x = nullptr, y = nullptr;
  cudnnFilterDescriptor_t weight = nullptr;
  cudnnConvolutionDescriptor_t windows = nullptr;

  ~Descriptors() {
    if (x) cudnnDestroyTensorDescriptor(x);
    if (y) cudnnDestroyTensorDescriptor(y);
    if (weight) cudnnDestroyFilterDescriptor(weight);
    if (windows) cudnnDestroyConvolutionDescriptor(windows);
  }

  gann_status describe(const Convolution &conv) {
    const gann_conv_axis &rows = conv.rows, &columns = conv.columns;
    const cudnnTensorFormat_t format = CUDNN_TENSOR_NHWC;
    const cudnnDataType_t type = CUDNN_DATA_FLOAT;
    int inputs = conv.groups * conv.inputs, outputs = conv.groups * conv.outputs;
    GANN_TRY(check_cudnn(cudnnCreateTensorDescriptor(&x)));
    GANN_TRY(check_cudnn(cudnnCreateTensorDescriptor(&y)));
    GANN_TRY(check_cudnn(cudnnCreateFilterDescriptor(&weight)));
    GANN_TRY(check_cudnn(cudnnCreateConvolutionDescriptor(&windows)));
    GANN_TRY(check_cudnn(cudnnSetTensor4dDescriptor(x, format, type, conv.batch, inputs, rows.input,
                                                    columns.input)));
    GANN_TRY(check_cudnn(cudnnSetTensor4dDescriptor(y, format, type, conv.batch, outputs,
                                                    rows.output, columns.output)));
    GANN_TRY(check_cudnn(cudnnSetFilter4dDescriptor(weight, type, format, outputs, conv.inputs,
                                                    rows.taps, columns.taps)));
    GANN_TRY(check_cudnn(cudnnSetConvolution2dDescriptor(
        windows, rows.padding, columns.padding, rows.stride, columns.stride, rows.dilation,
        columns.dilation, CUDNN_CROSS_CORRELATION, type)));
    GANN_TRY(check_cudnn(cudnnSetConvolutionGroupCount(windows, conv.groups)));
    return check_cudnn(cudnnSetConvolutionMathType(windows, math_type()));
  }
};

template <typename Descriptor> struct Operand {
  Descriptor descriptor;
  void *data;
};

// cuDNN's three directions have one form, out = f(a, b), with a function to RANK the algorithms,
// one to SIZE the workspace of each, and one to RUN it. The DIRECT algorithms sum each window
// alone. The others, Winograd's and the FFT, spread one huge value or NaN over a tile or a whole
// image.
template <typename Ranked, auto RANK, auto SIZE, auto RUN, auto... DIRECT> struct Direction {
  // The first that cuDNN expects to be fast, of the direct ones that give the same bits on every
  // run.
  static gann_status choose(Choice *choice, auto a, auto b, auto windows, auto out) {
    Ranked ranked[MOST_ALGORITHMS];
    int count = 0;
    GANN_TRY(check_cudnn(RANK(handle, a, b, windows, out, MOST_ALGORITHMS, &count, ranked)));
    for (int i = 0; i < count && choice->algorithm < 0; i++) {
      if (ranked[i].status != CUDNN_STATUS_SUCCESS || ((ranked[i].algo != DIRECT) && ...) ||
          ranked[i].determinism != CUDNN_DETERMINISTIC)
        continue;
      size_t bytes = 0;
      cudnnStatus_t status = SIZE(handle, a, b, windows, out, ranked[i].algo, &bytes);
      if (declines(status)) continue;
      GANN_TRY(check_cudnn(status));
      if (bytes <= MOST_WORKSPACE) *choice = {ranked[i].algo, bytes};
    }
    return GANN_OK;
  }

  static gann_status run(const Convolution &conv, auto a, auto b, auto windows, auto out) {
    ShapeKey key = key_of(conv);
    if (!choices.contains(key)) {
      Choice choice;
      GANN_TRY(choose(&choice, a.descriptor, b.descriptor, windows, out.descriptor));
      choices[key] = choice;
    }
    auto [algorithm, bytes] = choices[key];
    if (algorithm < 0) return GANN_UNSUPPORTED;
    Scratch<char> workspace;
    GANN_TRY(workspace.allocate(bytes));
    float alpha = 1, beta = 0;
    return check_cudnn(RUN(handle, &alpha, a.descriptor, a.data, b.descriptor, b.data, windows,
                           decltype(Ranked::algo)(algorithm), workspace.data, bytes, &beta,
                           out.descriptor, out.data));
  }
};

using Forward =
    Direction<cudnnConvolutionFwdAlgoPerf_t, cudnnGetConvolutionForwardAlgorithm_v7,
              cudnnGetConvolutionForwardWorkspaceSize, cudnnConvolutionForward,
              CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM,
              CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM, CUDNN_CONVOLUTION_FWD_ALGO_GEMM>;
using BackwardData =
    Direction<cudnnConvolutionBwdDataAlgoPerf_t, cudnnGetConvolutionBackwardDataAlgorithm_v7,
              cudnnGetConvolutionBackwardDataWorkspaceSize, cudnnConvolutionBackwardData,
              CUDNN_CONVOLUTION_BWD_DATA_ALGO_0, CUDNN_CONVOLUTION_BWD_DATA_ALGO_1>;
using BackwardFilter =
    Direction<cudnnConvolutionBwdFilterAlgoPerf_t, cudnnGetConvolutionBackwardFilterAlgorithm_v7,
              cudnnGetConvolutionBackwardFilterWorkspaceSize, cudnnConvolutionBackwardFilter,
              CUDNN_CONVOLUTION_BWD_FILTER_ALGO_0, CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1,
              CUDNN_CONVOLUTION_BWD_FILTER_ALGO_3>;

} // namespace

gann_status convolve_by_cudnn(const Convolution &conv) {
  if (!fits_in_int(conv)) return GANN_UNSUPPORTED;
  std::lock_guard guard(lock);
  if (!handle) GANN_TRY(make_handle());
  Descriptors described;
  GANN_TRY(described.describe(conv));
  Operand<cudnnTensorDescriptor_t> x = {described.x, conv.x}, y = {described.y, conv.y};
  Operand<cudnnFilterDescriptor_t> weight = {described.weight, conv.weight};
  switch (conv.result) {
  case Convolution::Y: return Forward::run(conv, x, weight, described.windows, y);
  case Convolution::X: return BackwardData::run(conv, weight, y, described.windows, x);
  default: return BackwardFilter::run(conv, x, y, described.windows, weight);
  }
}

} // namespace gann
