// Layer, RMS and group normalisation; nn/group_norm_kernels.h has the formulae.
#include "cuda/common/reduce.cuh"

extern "C" {
#include "nn/group_norm_kernels.h"
}

namespace gann::layers {
namespace {

// Where an element's group is in the moments, and its channel in gamma.
struct Place {
  int64_t element, group, parameter;
};

template <typename T> struct Groups {
  int64_t batch, outer, channels, inner, groups, width;
  const T *x, *gamma;
  T *moments;

  explicit Groups(const gann_group_norm_call *call)
      : batch(call->batch), outer(call->outer), channels(call->channels), inner(call->inner),
        groups(call->groups), width(channels / groups), x(data<T>(call->x)),
        gamma(data<T>(call->gamma)), moments(data<T>(call->moments)) {}

  GANN_DEVICE Place place(int64_t sample, int64_t row, int64_t channel, int64_t cell) const {
    int64_t element = ((sample * outer + row) * channels + channel) * inner + cell;
    int64_t blade = sample, group = channel;
    split_off(blade, batch);
    split_off(group, width);
    return {element, sample * groups + group, blade * channels + channel};
  }

  GANN_DEVICE Place of_element(int64_t i) const {
    int64_t cell = split_off(i, inner), channel = split_off(i, channels), row = split_off(i, outer);
    return place(i, row, channel, cell);
  }

  GANN_DEVICE Place in_group(int64_t group, int64_t i) const {
    int64_t cell = split_off(i, inner), channel = split_off(i, width);
    channel += split_off(group, groups) * width;
    return place(group, i, channel, cell);
  }

  GANN_DEVICE Place in_channel(int64_t parameter, int64_t i) const {
    int64_t cell = split_off(i, inner), row = split_off(i, outer);
    int64_t channel = split_off(parameter, channels);
    return place(parameter * batch + i, row, channel, cell);
  }

  GANN_DEVICE T normalised(Place at) const {
    return (x[at.element] - moments[2 * at.group]) * moments[2 * at.group + 1];
  }
};

// Two sums that one pass takes.
template <typename T> struct Pair {
  T plain, weighted; // of v, and of v u

  Pair() = default;
  GANN_DEVICE Pair(T v, T vu = 0) : plain(v), weighted(vu) {}
  GANN_DEVICE Pair operator+(Pair other) const {
    return {plain + other.plain, weighted + other.weighted};
  }
};

template <typename T>
gann_status forward_as(const gann_tensor *out, const gann_group_norm_call *call,
                       const gann_tensor *beta) {
  const Groups<T> norm(call);
  const int64_t count = gann_numel(out), groups = gann_numel(call->moments) / 2;
  const int64_t size = count / groups;
  const T epsilon = call->epsilon, *shift = data<T>(beta);
  T *y = data<T>(out);
  GANN_TRY(sum_terms<T>(
      groups, call->centres ? size : 0, true,
      [=] __device__(int64_t g, int64_t i) { return norm.x[norm.in_group(g, i).element]; },
      [=] __device__(int64_t g, T sum) { norm.moments[2 * g] = sum / size; }));
  GANN_TRY(sum_terms<T>(
      groups, size, true,
      [=] __device__(int64_t g, int64_t i) {
        T offset = norm.x[norm.in_group(g, i).element] - norm.moments[2 * g];
        return offset * offset;
      },
      [=] __device__(int64_t g, T sum) {
        norm.moments[2 * g + 1] = 1 / sqrt(sum / size + epsilon);
      }));
  return for_each(count, [=] __device__(int64_t i) {
    Place at = norm.of_element(i);
    y[i] = norm.gamma[at.parameter] * norm.normalised(at) + shift[at.parameter];
  });
}

template <typename T>
gann_status backward_as(const gann_tensor *grad_x, const gann_tensor *sums,
                        const gann_group_norm_call *call, const gann_tensor *grad) {
  const Groups<T> norm(call);
  const int64_t count = gann_numel(grad), groups = gann_numel(call->moments) / 2;
  const int64_t size = count / groups, parameters = call->blades * call->channels;
  const bool centres = call->centres;
  const T *g = data<T>(grad);
  T *dx = data<T>(grad_x), *grad_gamma = data<T>(sums), *grad_beta = grad_gamma + parameters;
  GANN_TRY(sum_terms<Pair<T>>(
      parameters, count / parameters, call->inner > 1,
      [=] __device__(int64_t parameter, int64_t i) {
        Place at = norm.in_channel(parameter, i);
        return Pair<T>(g[at.element], g[at.element] * norm.normalised(at));
      },
      [=] __device__(int64_t parameter, Pair<T> sum) {
        grad_gamma[parameter] = sum.weighted;
        grad_beta[parameter] = sum.plain;
      }));

  Scratch<Pair<T>> scratch;
  GANN_TRY(scratch.allocate(groups));
  Pair<T> *means = scratch.data;
  GANN_TRY(sum_terms<Pair<T>>(
      groups, size, true,
      [=] __device__(int64_t group, int64_t i) {
        Place at = norm.in_group(group, i);
        T h = norm.gamma[at.parameter] * g[at.element];
        return Pair<T>(h, h * norm.normalised(at));
      },
      [=] __device__(int64_t group, Pair<T> sum) {
        means[group] = Pair<T>(centres ? sum.plain / size : 0, sum.weighted / size);
      }));
  return for_each(count, [=] __device__(int64_t i) {
    Place at = norm.of_element(i);
    Pair<T> mean = means[at.group];
    dx[i] = (norm.gamma[at.parameter] * g[i] - mean.plain - norm.normalised(at) * mean.weighted) *
            norm.moments[2 * at.group + 1];
  });
}

gann_status forward(const gann_tensor *out, const gann_group_norm_call *call,
                    const gann_tensor *beta) {
  return GANN_BY_REAL(out->dtype, forward_as, out, call, beta);
}

gann_status backward(const gann_tensor *grad_x, gann_tensor *sums, const gann_group_norm_call *call,
                     const gann_tensor *grad) {
  gann_shape shape = {4, {2, call->blades, 1, call->channels}};
  GANN_TRY(gann_empty(sums, &shape, grad->dtype, grad->device));
  return GANN_BY_REAL(grad->dtype, backward_as, grad_x, sums, call, grad);
}

} // namespace

GANN_KERNEL(GANN_CUDA, gann_group_norm_kernel, forward);
GANN_KERNEL(GANN_CUDA, gann_group_norm_backward_kernel, backward);

} // namespace gann::layers
