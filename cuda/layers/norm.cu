// Batch normalisation and whitening. nn/norm_math.h has the formulae. A thread does each
// channel's algebra in its record, and copies what the passes over the data need into a table.
#include "cuda/common/pack.cuh"
#include "cuda/common/reduce.cuh"

extern "C" {
#include "nn/layer_kernels.h"
#include "nn/norm_steps.h"
}

namespace gann::layers {
namespace {

// The table is (groups, entries, channels), in the data's dtype. Its entries are the first of the
// record's: centre, shift and map for the forward map, and then drift and feedback.
GANN_FORMULA int forward_entries(int n) { return 2 * n + n * n; }
GANN_FORMULA int all_entries(int n) { return 3 * n + 2 * n * n; }

enum class Step { START, TABULATE, FINISH, RESUME, FINISH_BACKWARD };

// TABULATE only copies to the table. RESUME starts the backward pass, on a copy of the `saved`
// records.
template <Step STEP>
gann_status run_step(const gann_norm_job &job, void *table, const double *saved = nullptr) {
  return for_each(job.groups * job.channels, [=] __device__(int64_t index) {
    gann_norm_channel c = gann_norm_channel_at(&job, index);
    int64_t size = gann_norm_record_size(job.n);
    if (STEP == Step::START) gann_norm_start(c);
    if (STEP == Step::FINISH) gann_norm_finish(c);
    if (STEP == Step::FINISH_BACKWARD) gann_norm_finish_backward(c);
    for (int e = 0; STEP == Step::RESUME && e < size; e++)
      c.record.centre[e] = saved[index * size + e];
    int entries = STEP == Step::FINISH_BACKWARD ? all_entries(job.n) : forward_entries(job.n);
    for (int e = 0; e < entries; e++)
      gann_norm_set(c, table, c.group * all_entries(job.n) + e, c.record.centre[e]);
  });
}

// The data and the table, where channels and offsets count packs.
template <typename P> struct Image {
  const P *x, *table;
  int n;
  int64_t groups, pixels, channels;
  typename P::Real slope;

  // A group's channel, as the offset of its first pixel and as its column of the table.
  struct Column {
    int64_t first;
    const P *entries;
  };

  Image(const gann_norm_job &job, const P *table)
      : x(static_cast<const P *>(job.x)), table(table), n(job.n), groups(job.groups),
        pixels(job.pixels), channels(job.channels / P::WIDTH), slope(job.options.negative_slope) {}

  int64_t count() const { return groups * n * pixels * channels; }

  GANN_DEVICE Column column(int64_t group, int64_t channel) const {
    return {group * n * pixels * channels + channel,
            table + group * all_entries(n) * channels + channel};
  }
  GANN_DEVICE int64_t at(const Column &c, int blade, int64_t pixel) const {
    return c.first + (blade * pixels + pixel) * channels;
  }

  GANN_DEVICE P entry(const Column &c, int e) const { return c.entries[e * channels]; }
  GANN_DEVICE P shift(const Column &c, int i) const { return entry(c, n + i); }
  GANN_DEVICE P map(const Column &c, int i, int j) const { return entry(c, (2 + i) * n + j); }
  GANN_DEVICE P drift(const Column &c, int i) const { return entry(c, forward_entries(n) + i); }
  GANN_DEVICE P feedback(const Column &c, int i, int j) const { return drift(c, (1 + i) * n + j); }

  GANN_DEVICE P centred(const Column &c, int i, int64_t pixel) const {
    return x[at(c, i, pixel)] - entry(c, i);
  }

  // Before the rectifier.
  GANN_DEVICE P result(const Column &c, int i, int64_t pixel) const {
    P sum = shift(c, i);
#pragma unroll 2
    for (int j = 0; j < n; j++) sum = multiply_add(map(c, i, j), centred(c, j, pixel), sum);
    return sum;
  }

  // The gradient of that result. Any slope but 1 needs blades that are not coupled.
  GANN_DEVICE P gradient(const P *grad, const Column &c, int i, int64_t pixel) const {
    P g = grad[at(c, i, pixel)];
    if (slope == 1) return g;
    return rectified(g, multiply_add(map(c, 0, 0), centred(c, 0, pixel), shift(c, 0)), slope);
  }
};

// Writes f(column, blade, pixel) to each element. Coupled blades go to neighbouring threads, which
// share their reads through the cache.
template <typename P, typename F> gann_status write_each(P *out, const Image<P> &image, F f) {
  return for_each(image.count(), [=] __device__(int64_t index) {
    int64_t channel = split_off(index, image.channels);
    int blade = image.n > 1 ? int(split_off(index, image.n)) : 0;
    int64_t pixel = split_off(index, image.pixels);
    auto column = image.column(index, channel);
    out[image.at(column, blade, pixel)] = f(column, blade, pixel);
  });
}

// The record's `sum` and `outer`, with a result for each entry (i, j) of the latter.
template <typename P> struct Sums {
  struct Value {
    P sum, outer;
  };
  struct Place {
    typename Image<P>::Column column;
    int i, j;
    int64_t first_record;
  };
  Image<P> image;
  const P *grad; // null going forward
  double *records;

  GANN_DEVICE Place locate(int64_t group) const {
    int64_t channel = split_off(group, image.channels);
    int j = int(split_off(group, image.n)), i = int(split_off(group, image.n));
    return {image.column(group, channel), i, j, (group * image.channels + channel) * P::WIDTH};
  }
  GANN_DEVICE Value identity() const { return {}; }
  GANN_DEVICE Value load(const Place &p, int64_t pixel) const {
    P v = grad ? image.gradient(grad, p.column, p.i, pixel) : image.centred(p.column, p.i, pixel);
    return {v, multiply_add(v, image.centred(p.column, p.j, pixel), P{})};
  }
  GANN_DEVICE Value combine(Value a, Value b) const { return {a.sum + b.sum, a.outer + b.outer}; }
  GANN_DEVICE void store(int64_t result, Value total) const {
    Place p = locate(result);
#pragma unroll
    for (int k = 0; k < P::WIDTH; k++) {
      gann_norm_record r = gann_norm_record_at(records, image.n, p.first_record + k);
      if (p.j == 0) r.sum[p.i] = total.sum.of[k];
      r.outer[p.i * image.n + p.j] = total.outer.of[k];
    }
  }
};

template <typename P> gann_status take_sums(double *records, const Image<P> &image, const P *grad) {
  return reduce(Sums<P>{image, grad, records}, image.groups * image.n * image.n * image.channels,
                image.pixels, false);
}

template <typename P> gann_status allocate_table(Scratch<P> &table, const gann_norm_job &job) {
  return table.allocate(job.groups * all_entries(job.n) * job.channels / P::WIDTH);
}

template <typename P>
gann_status norm_as(const gann_tensor *out, gann_norm_job job, const gann_norm_call *call) {
  const gann_tensor *records = call->records;
  using Column = typename Image<P>::Column;
  Scratch<P> table;
  GANN_TRY(allocate_table(table, job));
  Image<P> image(job, table.data);
  GANN_TRY(run_step<Step::START>(job, table.data));
  if (call->ranks) {
    GANN_TRY(call->ranks->pool_centres(&job, records));
    GANN_TRY(run_step<Step::TABULATE>(job, table.data));
  }
  if (job.options.training) GANN_TRY(take_sums<P>(job.records, image, nullptr));
  if (call->ranks) GANN_TRY(call->ranks->pool_sums(&job, records));
  GANN_TRY(run_step<Step::FINISH>(job, table.data));
  return write_each(data<P>(out), image, [=] __device__(const Column &c, int i, int64_t pixel) {
    P y = image.result(c, i, pixel);
    return rectified(y, y, image.slope);
  });
}

// With coupled blades, the rectifier's gradient is worth a pass of its own.
template <typename P> gann_status rectify_gradient(P *out, const Image<P> &image, const P *grad) {
  using Column = typename Image<P>::Column;
  return write_each(out, image, [=] __device__(const Column &c, int i, int64_t pixel) {
    return rectified(grad[image.at(c, i, pixel)], image.result(c, i, pixel), image.slope);
  });
}

template <typename P>
gann_status norm_backward_as(const gann_tensor *grad_x, gann_norm_job job,
                             const gann_tensor *records, const gann_norm_call *call,
                             const gann_tensor *grad_y) {
  using Column = typename Image<P>::Column;
  const P *grad = data<P>(grad_y);
  Scratch<P> table, unrectified;
  GANN_TRY(allocate_table(table, job));
  Image<P> image(job, table.data);
  GANN_TRY(run_step<Step::RESUME>(job, table.data, data<double>(call->records)));
  if (image.n > 1 && image.slope != 1) {
    GANN_TRY(unrectified.allocate(image.count()));
    GANN_TRY(rectify_gradient(unrectified.data, image, grad));
    grad = unrectified.data;
    image.slope = 1;
  }
  GANN_TRY(take_sums(job.records, image, grad));
  if (call->ranks) GANN_TRY(call->ranks->pool_sums(&job, records));
  GANN_TRY(run_step<Step::FINISH_BACKWARD>(job, table.data));
  if (!grad_x) return GANN_OK;
  return write_each(data<P>(grad_x), image, [=] __device__(const Column &c, int i, int64_t pixel) {
    P sum = image.drift(c, i);
#pragma unroll 1
    for (int j = 0; j < image.n; j++) {
      sum = multiply_add(image.map(c, j, i), image.gradient(grad, c, j, pixel), sum);
      sum = multiply_add(image.feedback(c, i, j), image.centred(c, j, pixel), sum);
    }
    return sum;
  });
}

} // namespace

gann_status norm(const gann_tensor *out, const gann_norm_call *call, gann_norm_affine affine,
                 const gann_tensor *running_mean, const gann_tensor *running_spread) {
  gann_norm_job job = gann_norm_job_of(call, affine, data<double>(call->records));
  job.running_mean = gann_data(running_mean);
  job.running_spread = gann_data(running_spread);
  bool wide = packs_fit(job.channels, job.x, data<void>(out));
  return GANN_BY_PACK(job.dtype, wide, norm_as, out, job, call);
}

gann_status norm_backward(const gann_tensor *grad_x, gann_norm_affine grad_affine,
                          const gann_norm_call *call, const gann_tensor *grad) {
  GANN_AUTO gann_tensor records = {};
  GANN_TRY(gann_new(&records, call->records, &call->records->shape));
  gann_norm_job job = gann_norm_job_of(call, grad_affine, data<double>(&records));
  bool wide = packs_fit(job.channels, job.x, data<void>(grad), data<void>(grad_x));
  return GANN_BY_PACK(job.dtype, wide, norm_backward_as, grad_x, job, &records, call, grad);
}

GANN_KERNEL(GANN_CUDA, gann_norm_kernel, norm);
GANN_KERNEL(GANN_CUDA, gann_norm_backward_kernel, norm_backward);

} // namespace gann::layers
