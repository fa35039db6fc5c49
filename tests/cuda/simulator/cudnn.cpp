// out = alpha f(a, b) + beta out, where out is not read if beta is 0. A call that cuDNN would find
// malformed loses the device, with the reason.
#include "cudnn.h"

#include <type_traits>

#include "device.h"

struct cudnnContext {
  cudaStream_t stream;
};

namespace simulator {

struct Array : Sizes {
  float *data;
  float *at(int item, int row, int column) const {
    return data + ((size_t(item) * h + row) * w + column) * c;
  }
};

namespace {

cudnnStatus_t require(bool condition, const char *mistake) {
  if (condition) return CUDNN_STATUS_SUCCESS;
  lose_device(mistake);
  return CUDNN_STATUS_EXECUTION_FAILED;
}

cudnnStatus_t set_sizes(Sizes *descriptor, Sizes sizes) {
  *descriptor = sizes;
  return require(min(min(sizes.n, sizes.c), min(sizes.h, sizes.w)) > 0, "cuDNN was given no size");
}

size_t count_of(const Sizes &sizes) { return size_t(sizes.n) * sizes.c * sizes.h * sizes.w; }

bool gives(int output, int input, int taps, int pad, int stride, int dilation) {
  int room = input + 2 * pad - ((taps - 1) * dilation + 1);
  return room >= 0 && output == 1 + room / stride;
}

bool agree(const Array &x, const Array &weight, const Array &y, const Windows &windows) {
  return x.n == y.n && x.c == weight.c * windows.groups && y.c == weight.n &&
         y.c % windows.groups == 0 &&
         gives(y.h, x.h, weight.h, windows.pad_h, windows.stride_h, windows.dilation_h) &&
         gives(y.w, x.w, weight.w, windows.pad_w, windows.stride_w, windows.dilation_w);
}

// Calls visit(x, weight, y) on the elements of every product in y += x weight.
void for_each_product(const Array &x, const Array &weight, const Array &y, const Windows &windows,
                      auto visit) {
  for (int cell = 0; cell < y.n * y.h * y.w; cell++)
    for (int tap = 0; tap < weight.h * weight.w; tap++) {
      int item = cell / (y.h * y.w), p = cell / y.w % y.h, q = cell % y.w;
      int r = tap / weight.w, s = tap % weight.w;
      int row = p * windows.stride_h - windows.pad_h + r * windows.dilation_h;
      int column = q * windows.stride_w - windows.pad_w + s * windows.dilation_w;
      if (row < 0 || row >= x.h || column < 0 || column >= x.w) continue;
      for (int k = 0; k < y.c; k++) {
        float *inputs = x.at(item, row, column) + k / (y.c / windows.groups) * weight.c;
        float *weights = weight.at(k, r, s), *output = y.at(item, p, q) + k;
        for (int c = 0; c < weight.c; c++) visit(inputs[c], weights[c], *output);
      }
    }
}

} // namespace

template <typename A, typename B, typename Out>
cudnnStatus_t Direction<A, B, Out>::rank(cudnnHandle_t, A *, B *, Windows *, Out *, int most,
                                         int *count, Ranked *ranked) {
  *count = min<int>(most, ALGORITHM_COUNT);
  for (int i = 0; i < *count; i++)
    ranked[i] = {Algorithm(i), i == UNSUPPORTED ? CUDNN_STATUS_NOT_SUPPORTED : CUDNN_STATUS_SUCCESS,
                 i == UNREPEATABLE ? CUDNN_NON_DETERMINISTIC : CUDNN_DETERMINISTIC};
  return CUDNN_STATUS_SUCCESS;
}

// Like cuDNN it declines some shapes: here, those whose windows may lie wholly in the padding.
template <typename A, typename B, typename Out>
cudnnStatus_t Direction<A, B, Out>::size(cudnnHandle_t, A *a, B *b, Windows *windows, Out *out,
                                         Algorithm, size_t *bytes) {
  const Sizes *weight = out;
  if (std::is_same_v<A, Filter>) weight = a;
  if (std::is_same_v<B, Filter>) weight = b;
  *bytes = count_of(*out) * sizeof(float);
  if (gann_simulator.cudnn_status) return cudnnStatus_t(gann_simulator.cudnn_status);
  return windows->pad_h > (weight->h - 1) * windows->dilation_h ? CUDNN_STATUS_NOT_SUPPORTED
                                                                : CUDNN_STATUS_SUCCESS;
}

template <typename A, typename B, typename Out>
cudnnStatus_t Direction<A, B, Out>::run(cudnnHandle_t handle, const void *alpha, A *a,
                                        const void *a_data, B *b, const void *b_data,
                                        Windows *windows, Algorithm algorithm, void *workspace,
                                        size_t bytes, const void *beta, Out *out, void *out_data) {
  constexpr bool FOR_X = std::is_same_v<A, Filter>, FOR_Y = std::is_same_v<B, Filter>;
  Array left = {*a, (float *)a_data}, right = {*b, (float *)b_data};
  Array sums = {*out, static_cast<float *>(workspace)};
  const Array &x = FOR_X ? sums : left, &y = FOR_Y ? sums : right;
  const Array &weight = FOR_X ? left : FOR_Y ? right : sums;
  size_t count = count_of(*out);
  require(algorithm == USABLE,
          "cuDNN was asked for an unsupported, unrepeatable or indirect algorithm");
  require(agree(x, weight, y, *windows), "cuDNN was given shapes that disagree");
  require(is_on_device(a_data, count_of(*a) * sizeof(float)) &&
              is_on_device(b_data, count_of(*b) * sizeof(float)) &&
              is_on_device(out_data, count * sizeof(float)) && is_on_device(workspace, bytes) &&
              bytes >= count * sizeof(float),
          "cuDNN was given an array outside device memory");
  require((uintptr_t(a_data) | uintptr_t(b_data) | uintptr_t(out_data)) % 16 == 0,
          "cuDNN was given a misaligned array");

  bool rounds = windows->math != CUDNN_FMA_MATH;
  auto times = [=](float p, float q) {
    return rounds ? rounded(p, TF32_BITS) * rounded(q, TF32_BITS) : p * q;
  };
  float scale = *static_cast<const float *>(alpha), keep = *static_cast<const float *>(beta);
  cudaError_t error = run_on_device(handle->stream, [&] {
    memset(workspace, 0, bytes);
    for_each_product(x, weight, y, *windows, [&](float &input, float &factor, float &output) {
      if (FOR_Y) output += times(input, factor);
      if (FOR_X) input += times(output, factor);
      if (!FOR_X && !FOR_Y) factor += times(input, output);
    });
    float *results = static_cast<float *>(out_data);
    for (size_t i = 0; i < count; i++)
      results[i] = scale * sums.data[i] + (keep == 0 ? 0 : keep * results[i]);
  });
  return error == cudaSuccess ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_EXECUTION_FAILED;
}

template struct Direction<Tensor, Filter, Tensor>;
template struct Direction<Filter, Tensor, Tensor>;
template struct Direction<Tensor, Tensor, Filter>;

} // namespace simulator

using namespace simulator;

const char *cudnnGetErrorString(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_BAD_PARAM) return "a bad parameter";
  return status == CUDNN_STATUS_EXECUTION_FAILED ? cudaGetErrorString(cudaErrorLaunchFailure)
                                                 : "not supported";
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) { return create(handle); }

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetTensor4dDescriptor(Tensor *tensor, cudnnTensorFormat_t, cudnnDataType_t,
                                         int n, int c, int h, int w) {
  return set_sizes(tensor, {n, c, h, w});
}

cudnnStatus_t cudnnSetFilter4dDescriptor(Filter *filter, cudnnDataType_t, cudnnTensorFormat_t,
                                         int k, int c, int h, int w) {
  return set_sizes(filter, {k, c, h, w});
}

cudnnStatus_t cudnnSetConvolution2dDescriptor(Windows *windows, int pad_h, int pad_w, int stride_h,
                                              int stride_w, int dilation_h, int dilation_w,
                                              cudnnConvolutionMode_t, cudnnDataType_t) {
  *windows = {pad_h, pad_w, stride_h, stride_w, dilation_h, dilation_w};
  return require(min(pad_h, pad_w) >= 0 && min(stride_h, stride_w) > 0 &&
                     min(dilation_h, dilation_w) > 0,
                 "cuDNN was given a padding, stride or dilation out of range");
}

cudnnStatus_t cudnnSetConvolutionGroupCount(Windows *windows, int groups) {
  windows->groups = groups;
  return require(groups > 0, "cuDNN was given no groups");
}

cudnnStatus_t cudnnSetConvolutionMathType(Windows *windows, cudnnMathType_t math) {
  windows->math = math;
  return CUDNN_STATUS_SUCCESS;
}
