// A stand-in for cuDNN's float32, channels-last convolutions.
#pragma once

#include "cuda_runtime.h"

enum cudnnStatus_t {
  CUDNN_STATUS_SUCCESS = 0,
  CUDNN_STATUS_BAD_PARAM = 2000,
  CUDNN_STATUS_NOT_SUPPORTED = 3000,
  CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDA_DRIVER = 3005,
  CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE = 3009,
  CUDNN_STATUS_EXECUTION_FAILED = 5000
};
#define CUDNN_STATUS_CATEGORY(status) ((status) / 1000 * 1000)

enum cudnnDataType_t { CUDNN_DATA_FLOAT };
enum cudnnTensorFormat_t { CUDNN_TENSOR_NHWC };
enum cudnnConvolutionMode_t { CUDNN_CROSS_CORRELATION };
enum cudnnMathType_t { CUDNN_DEFAULT_MATH, CUDNN_FMA_MATH };
enum cudnnDeterminism_t { CUDNN_NON_DETERMINISTIC, CUDNN_DETERMINISTIC };

namespace simulator {

// Tensors are (n, h, w, c) in memory, and so are filters, whose n counts the outputs.
struct Sizes {
  int n, c, h, w;
};
struct Tensor : Sizes {};
struct Filter : Sizes {};

struct Windows {
  int pad_h, pad_w, stride_h, stride_w, dilation_h, dilation_w, groups = 1;
  cudnnMathType_t math = CUDNN_DEFAULT_MATH;
};

// Ranked in this order, so that a caller has to pass over the first three.
enum Algorithm { UNSUPPORTED, UNREPEATABLE, WINOGRAD, USABLE, ALGORITHM_COUNT };

struct Ranked {
  Algorithm algo;
  cudnnStatus_t status;
  cudnnDeterminism_t determinism;
};

} // namespace simulator

constexpr auto CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM = simulator::UNREPEATABLE,
               CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM = simulator::USABLE,
               CUDNN_CONVOLUTION_FWD_ALGO_GEMM = simulator::UNSUPPORTED,
               CUDNN_CONVOLUTION_BWD_DATA_ALGO_0 = simulator::UNREPEATABLE,
               CUDNN_CONVOLUTION_BWD_DATA_ALGO_1 = simulator::USABLE,
               CUDNN_CONVOLUTION_BWD_FILTER_ALGO_0 = simulator::UNREPEATABLE,
               CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1 = simulator::USABLE,
               CUDNN_CONVOLUTION_BWD_FILTER_ALGO_3 = simulator::UNSUPPORTED;

using cudnnHandle_t = struct cudnnContext *;
using cudnnTensorDescriptor_t = simulator::Tensor *;
using cudnnFilterDescriptor_t = simulator::Filter *;
using cudnnConvolutionDescriptor_t = simulator::Windows *;
using cudnnConvolutionFwdAlgoPerf_t = simulator::Ranked;
using cudnnConvolutionBwdDataAlgoPerf_t = simulator::Ranked;
using cudnnConvolutionBwdFilterAlgoPerf_t = simulator::Ranked;

const char *cudnnGetErrorString(cudnnStatus_t status);
cudnnStatus_t cudnnCreate(cudnnHandle_t *handle);
cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream);

cudnnStatus_t cudnnSetTensor4dDescriptor(cudnnTensorDescriptor_t tensor, cudnnTensorFormat_t format,
                                         cudnnDataType_t type, int n, int c, int h, int w);
cudnnStatus_t cudnnSetFilter4dDescriptor(cudnnFilterDescriptor_t filter, cudnnDataType_t type,
                                         cudnnTensorFormat_t format, int k, int c, int h, int w);
cudnnStatus_t cudnnSetConvolution2dDescriptor(cudnnConvolutionDescriptor_t windows, int pad_h,
                                              int pad_w, int stride_h, int stride_w, int dilation_h,
                                              int dilation_w, cudnnConvolutionMode_t mode,
                                              cudnnDataType_t type);
cudnnStatus_t cudnnSetConvolutionGroupCount(cudnnConvolutionDescriptor_t windows, int groups);
cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t windows,
                                          cudnnMathType_t math);

namespace simulator {

template <typename T> cudnnStatus_t create(T **descriptor) {
  *descriptor = new T{};
  return CUDNN_STATUS_SUCCESS;
}

template <typename T> cudnnStatus_t destroy(T *descriptor) {
  delete descriptor;
  return CUDNN_STATUS_SUCCESS;
}

// The three calls of a direction, out = f(a, b).
template <typename A, typename B, typename Out> struct Direction {
  static cudnnStatus_t rank(cudnnHandle_t handle, A *a, B *b, Windows *windows, Out *out, int most,
                            int *count, Ranked *ranked);
  static cudnnStatus_t size(cudnnHandle_t handle, A *a, B *b, Windows *windows, Out *out,
                            Algorithm algorithm, size_t *bytes);
  static cudnnStatus_t run(cudnnHandle_t handle, const void *alpha, A *a, const void *a_data, B *b,
                           const void *b_data, Windows *windows, Algorithm algorithm,
                           void *workspace, size_t bytes, const void *beta, Out *out,
                           void *out_data);
};

using Forward = Direction<Tensor, Filter, Tensor>;        // y = f(x, weight)
using BackwardData = Direction<Filter, Tensor, Tensor>;   // x = f(weight, y)
using BackwardFilter = Direction<Tensor, Tensor, Filter>; // weight = f(x, y)

} // namespace simulator

constexpr auto cudnnCreateTensorDescriptor = simulator::create<simulator::Tensor>;
constexpr auto cudnnCreateFilterDescriptor = simulator::create<simulator::Filter>;
constexpr auto cudnnCreateConvolutionDescriptor = simulator::create<simulator::Windows>;
constexpr auto cudnnDestroyTensorDescriptor = simulator::destroy<simulator::Tensor>;
constexpr auto cudnnDestroyFilterDescriptor = simulator::destroy<simulator::Filter>;
constexpr auto cudnnDestroyConvolutionDescriptor = simulator::destroy<simulator::Windows>;

constexpr auto cudnnGetConvolutionForwardAlgorithm_v7 = simulator::Forward::rank;
constexpr auto cudnnGetConvolutionForwardWorkspaceSize = simulator::Forward::size;
constexpr auto cudnnConvolutionForward = simulator::Forward::run;
constexpr auto cudnnGetConvolutionBackwardDataAlgorithm_v7 = simulator::BackwardData::rank;
constexpr auto cudnnGetConvolutionBackwardDataWorkspaceSize = simulator::BackwardData::size;
constexpr auto cudnnConvolutionBackwardData = simulator::BackwardData::run;
constexpr auto cudnnGetConvolutionBackwardFilterAlgorithm_v7 = simulator::BackwardFilter::rank;
constexpr auto cudnnGetConvolutionBackwardFilterWorkspaceSize = simulator::BackwardFilter::size;
constexpr auto cudnnConvolutionBackwardFilter = simulator::BackwardFilter::run;
