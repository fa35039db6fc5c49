// Plain batch normalisation's statistics, in one launch each way. With no coupled blades, a
// channel's algebra is short enough for the thread that ends its sums.
#pragma once

#include "cuda/common/reduce.cuh"
#include "cuda/norm/image.cuh"

namespace gann::norms {

constexpr int RECORD_SIZE = 12; // gann_norm_record_size(1)

// A channel whose record is in the thread's own memory.
GANN_DEVICE gann_norm_channel local_channel(const gann_norm_job *job, int64_t index,
                                            double record[RECORD_SIZE]) {
  gann_norm_channel c = gann_norm_channel_at(job, index);
  c.record = gann_norm_record_at(record, 1, 0);
  return c;
}

// Welford's moments, which need no estimate of the mean beforehand. They are of x less the
// channel's first pixel, so that data far from zero keep their digits.
template <typename P> struct Moments {
  using T = typename P::Real;
  struct Value {
    P mean, squares; // the sum of the squared deviations
    T count;
  };
  struct Place {
    const P *x;
    P first;
  };
  Image<P> image;
  gann_norm_job job;
  P *table;

  GANN_DEVICE Place locate(int64_t group) const {
    int64_t channel = split_off(group, image.channels);
    const P *x = image.x + image.column(group, channel).first;
    return {x, *x};
  }
  GANN_DEVICE Value identity() const { return {}; }
  GANN_DEVICE Value load(const Place &p, int64_t pixel) const {
    return {p.x[pixel * image.channels] - p.first, {}, 1};
  }
  GANN_DEVICE Value combine(const Value &a, const Value &b) const {
    T count = a.count + b.count, share = b.count / max(count, T(1));
    P step = b.mean - a.mean;
    return {a.mean + step * share,
            multiply_add(step * (a.count * share), step, a.squares + b.squares), count};
  }
  GANN_DEVICE void store(int64_t result, Value total) const {
    P first = locate(result).first;
#pragma unroll
    for (int k = 0; k < P::WIDTH; k++) {
      int64_t index = result * P::WIDTH + k;
      double record[RECORD_SIZE] = {};
      gann_norm_channel c = local_channel(&job, index, record);
      gann_norm_start(c);
      *c.record.centre = double(first.of[k]) + total.mean.of[k];
      *c.record.outer = total.squares.of[k];
      gann_norm_finish(c);
      for (int e = 0; e < RECORD_SIZE; e++) job.records[index * RECORD_SIZE + e] = record[e];
      tabulate(table, c, forward_entries(1));
    }
  }
};

// The backward pass's sums. `job.records` are the forward pass's, and stay as they are.
template <typename P> struct GradientSums {
  struct Value {
    P sum, outer;
  };
  struct Place {
    int64_t first;
    P centre, shift, map;
  };
  Image<P> image;
  gann_norm_job job;
  P *table;
  const P *grad;

  GANN_DEVICE Place locate(int64_t result) const {
    auto entry = [&](int e) {
      return P::by_lane([&](int k) {
        return typename P::Real(job.records[(result * P::WIDTH + k) * RECORD_SIZE + e]);
      });
    };
    int64_t group = result, channel = split_off(group, image.channels);
    return {image.column(group, channel).first, entry(0), entry(1), entry(2)};
  }
  GANN_DEVICE Value identity() const { return {}; }
  GANN_DEVICE Value load(const Place &p, int64_t pixel) const {
    int64_t at = p.first + pixel * image.channels;
    P centred = image.x[at] - p.centre;
    P g = rectified(grad[at], multiply_add(p.map, centred, p.shift), image.slope);
    return {g, multiply_add(g, centred, P{})};
  }
  GANN_DEVICE Value combine(Value a, Value b) const { return {a.sum + b.sum, a.outer + b.outer}; }
  GANN_DEVICE void store(int64_t result, Value total) const {
#pragma unroll
    for (int k = 0; k < P::WIDTH; k++) {
      int64_t index = result * P::WIDTH + k;
      double record[RECORD_SIZE];
      for (int e = 0; e < RECORD_SIZE; e++) record[e] = job.records[index * RECORD_SIZE + e];
      gann_norm_channel c = local_channel(&job, index, record);
      *c.record.sum = total.sum.of[k];
      *c.record.outer = total.outer.of[k];
      gann_norm_finish_backward(c);
      tabulate(table, c, all_entries(1));
    }
  }
};

} // namespace gann::norms
