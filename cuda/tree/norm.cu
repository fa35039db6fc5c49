// Instance and layer norm with their rectifier, in one launch each way. An element's peers, which
// share its moments, are its channel in an instance norm and its whole tree in a layer norm.
#include "cuda/tree/band.cuh"

namespace gann::tree {
namespace {

template <typename T> struct Norm {
  bool whole_tree;
  Bands bands;
  const T *x, *gamma, *beta;
  T *moments;
  double eps, slope;

  explicit Norm(const gann_tree_norm_call *call)
      : whole_tree(call->options.kind == GANN_TREE_LAYER_NORM),
        bands(call->starts, gann_size(call->x, 1), whole_tree), x(data<T>(call->x)),
        gamma(data<T>(call->gamma)), beta(data<T>(call->beta)), moments(data<T>(call->moments)),
        eps(call->options.eps), slope(call->options.negative_slope) {}

  // From each lane's sum over all rows. Every thread must call it.
  GANN_DEVICE double mean_of_peers(const Band &band, double sum) const {
    return whole_tree ? warp_reduce(sum) / (band.rows * band.channels) : sum / band.rows;
  }

  template <typename Term> GANN_DEVICE double mean_of(const Band &band, Term term) const {
    double sum = 0;
    for (int64_t c = band.channel; c < band.end_channel; c += WARP)
      band.for_rows(c, [&](int64_t i) { sum += term(x[i]); });
    return mean_of_peers(band, over_rows(sum));
  }
};

// Where channel c's first entry is in the moments or the sums. The second is a row further.
GANN_DEVICE int64_t pair_of(const Band &band, int64_t c) {
  return 2 * band.tree * band.channels + c;
}

// One channel of one tree. Both passes round alike, so they agree on the rectifier's side.
template <typename T> struct Channel {
  T mean, inverse, gamma, beta;

  GANN_DEVICE Channel(const Norm<T> &norm, int64_t c, T mean, T deviation)
      : mean(mean), inverse(gann_inverse_or_zero(deviation + norm.eps)), gamma(norm.gamma[c]),
        beta(norm.beta[c]) {}
  GANN_DEVICE T normalised(T x) const { return (x - mean) * inverse; }
  GANN_DEVICE T affine(T u) const { return fma(gamma, u, beta); }
};

template <typename T> __global__ void norm_kernel(T *out, const __grid_constant__ Norm<T> norm) {
  Band band(norm.bands);
  // Measuring from one of the peers makes the mean of equal ones exact.
  int64_t peer = norm.whole_tree || band.channel >= band.channels ? 0 : band.channel;
  double origin = norm.x[band.first_row * band.channels + peer];
  double mean = origin + norm.mean_of(band, [&](T x) { return x - origin; });
  T deviation = sqrt(norm.mean_of(band, [&](T x) { return (x - mean) * (x - mean); }));

  for (int64_t c = band.channel; c < min(band.end_channel, band.channels); c += WARP) {
    if (band.leads(c)) {
      norm.moments[pair_of(band, c)] = mean;
      norm.moments[pair_of(band, c) + band.channels] = deviation;
    }
    Channel<T> channel(norm, c, mean, deviation);
    band.for_rows(c, [&](int64_t i) {
      T affine = channel.affine(channel.normalised(norm.x[i]));
      out[i] = gann_tree_rectify(affine, affine, norm.slope);
    });
  }
}

template <typename T>
__global__ void norm_backward_kernel(T *grad, T *sums, const __grid_constant__ Norm<T> norm) {
  Band band(norm.bands);
  int64_t last = band.channels - 1;
  const T *moments = norm.moments + pair_of(band, min(band.channel, last));
  T mean = moments[0], deviation = moments[band.channels];

  double sum_h = 0, sum_hu = 0;
  for (int64_t c = band.channel; c < band.end_channel; c += WARP) {
    Channel<T> channel(norm, min(c, last), mean, deviation);
    double sum_g = 0, sum_gu = 0;
    band.for_rows(c, [&](int64_t i) {
      T u = channel.normalised(norm.x[i]);
      double g = gann_tree_rectify(channel.affine(u), grad[i], norm.slope);
      sum_g += g;
      sum_gu += g * u;
    });
    sum_g = over_rows(sum_g);
    sum_gu = over_rows(sum_gu);
    sum_h += channel.gamma * sum_g;
    sum_hu += channel.gamma * sum_gu;
    if (band.leads(c)) {
      sums[pair_of(band, c)] = sum_g;
      sums[pair_of(band, c) + band.channels] = sum_gu;
    }
  }
  double mean_h = norm.mean_of_peers(band, sum_h);
  T pull = norm.mean_of_peers(band, sum_hu) * gann_inverse_or_zero(deviation);

  for (int64_t c = band.channel; c < min(band.end_channel, band.channels); c += WARP) {
    Channel<T> channel(norm, c, mean, deviation);
    band.for_rows(c, [&](int64_t i) {
      T u = channel.normalised(norm.x[i]);
      double g = gann_tree_rectify(channel.affine(u), grad[i], norm.slope);
      // Rounded as in the sum, and not fused: a lone node's h and mean must cancel exactly.
      T h = fma(g, double{channel.gamma}, 0.0);
      grad[i] = (h - T(mean_h)) * channel.inverse - u * pull;
    });
  }
}

template <typename T> gann_status norm_as(const gann_tensor *out, const gann_tree_norm_call *call) {
  Norm<T> norm(call);
  return launch(norm_kernel<T>, norm.bands.grid(), data<T>(out), norm);
}

template <typename T>
gann_status norm_backward_as(const gann_tensor *grad, const gann_tensor *sums,
                             const gann_tree_norm_call *call) {
  Norm<T> norm(call);
  return launch(norm_backward_kernel<T>, norm.bands.grid(), data<T>(grad), data<T>(sums), norm);
}

} // namespace

gann_status norm(const gann_tensor *out, const gann_tree_norm_call *call) {
  return GANN_BY_REAL(out->dtype, norm_as, out, call);
}

gann_status norm_backward(const gann_tensor *grad, const gann_tensor *sums,
                          const gann_tree_norm_call *call) {
  return GANN_BY_REAL(grad->dtype, norm_backward_as, grad, sums, call);
}

GANN_KERNEL(GANN_CUDA, gann_tree_norm_kernel, norm);
GANN_KERNEL(GANN_CUDA, gann_tree_norm_backward_kernel, norm_backward);

} // namespace gann::tree
