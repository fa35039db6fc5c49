// Batch normalisation and whitening. Between the passes over the data, a thread does each channel's
// algebra in its record, and copies the result into the table.
#include "cuda/norm/pooled.cuh"
#include "cuda/norm/uncoupled.cuh"

namespace gann::norms {
namespace {

enum class Step { START, TABULATE, FINISH, RESUME, FINISH_BACKWARD };

// TABULATE only copies to the table. RESUME starts the backward pass, on a copy of the `saved`
// records. Running statistics need no sums, so with them FINISH starts too.
template <Step STEP>
gann_status run_step(const gann_norm_job &job, void *table, const double *saved = nullptr) {
  return for_each(job.groups * job.channels, [=] __device__(int64_t index) {
    gann_norm_channel c = gann_norm_channel_at(&job, index);
    int64_t size = gann_norm_record_size(job.n);
    if (STEP == Step::START || (STEP == Step::FINISH && !job.options.training)) gann_norm_start(c);
    if (STEP == Step::FINISH) gann_norm_finish(c);
    if (STEP == Step::FINISH_BACKWARD) gann_norm_finish_backward(c);
    for (int e = 0; STEP == Step::RESUME && e < size; e++)
      c.record.centre[e] = saved[index * size + e];
    tabulate(table, c, STEP == Step::FINISH_BACKWARD ? all_entries(job.n) : forward_entries(job.n));
  });
}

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

// Fills the records, and the table's forward entries.
template <typename P> gann_status measure(P *table, gann_norm_job job, const gann_norm_call *call) {
  Image<P> image(job, table);
  if (!job.options.training) return run_step<Step::FINISH>(job, table);
  if (job.n == 1 && !call->ranks)
    return reduce(Moments<P>{image, job, table}, image.groups * image.channels, job.pixels, false);
  GANN_TRY(run_step<Step::START>(job, table));
  if (call->ranks) {
    GANN_TRY(call->ranks->pool_centres(&job, call->records));
    GANN_TRY(run_step<Step::TABULATE>(job, table));
  }
  GANN_TRY(take_sums<P>(job.records, image, nullptr));
  if (call->ranks) GANN_TRY(call->ranks->pool_sums(&job, call->records));
  return run_step<Step::FINISH>(job, table);
}

template <typename P>
gann_status forward_as(const gann_tensor *out, const gann_norm_job &job,
                       const gann_norm_call *call) {
  using Column = typename Image<P>::Column;
  Scratch<P> table;
  GANN_TRY(allocate_table(table, job));
  GANN_TRY(measure(table.data, job, call));
  Image<P> image(job, table.data);
  if (call->picked) return write_pooled(data<P>(out), image, call);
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
gann_status backward_as(const gann_tensor *grad_x, gann_norm_job job, const gann_norm_call *call,
                        const gann_tensor *grad_y) {
  using Column = typename Image<P>::Column;
  const P *grad = data<P>(grad_y);
  Scratch<P> table, unrectified;
  GANN_TRY(allocate_table(table, job));
  Image<P> image(job, table.data);
  if (call->picked) { // only the winners have a gradient to sum
    image.x = data<P>(call->picked);
    image.pixels = gann_numel(call->picked) / job.groups / job.channels;
  }
  if (job.n == 1 && !call->ranks) {
    GANN_TRY(reduce(GradientSums<P>{image, job, table.data, grad}, image.groups * image.channels,
                    image.pixels, false));
  } else {
    Temporary records;
    GANN_TRY(gann_new(&records, call->records, &call->records->shape));
    job.records = data<double>(&records);
    GANN_TRY(run_step<Step::RESUME>(job, table.data, data<double>(call->records)));
    if (image.n > 1 && image.slope != 1) {
      GANN_TRY(unrectified.allocate(image.count()));
      GANN_TRY(rectify_gradient(unrectified.data, image, grad));
      grad = unrectified.data;
      image.slope = 1;
    }
    GANN_TRY(take_sums(job.records, image, grad));
    if (call->ranks) GANN_TRY(call->ranks->pool_sums(&job, &records));
    GANN_TRY(run_step<Step::FINISH_BACKWARD>(job, table.data));
  }
  if (!grad_x) return GANN_OK;
  if (call->picked) return write_unpooled(data<P>(grad_x), Image<P>(job, table.data), call, grad);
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

gann_status forward(const gann_tensor *out, const gann_norm_call *call, gann_norm_affine affine,
                    const gann_tensor *running_mean, const gann_tensor *running_spread) {
  gann_norm_job job = gann_norm_job_of(call, affine, data<double>(call->records));
  job.running_mean = gann_data(running_mean);
  job.running_spread = gann_data(running_spread);
  bool wide = packs_fit(job.channels, job.x, data<void>(out));
  return GANN_BY_PACK(job.dtype, wide, forward_as, out, job, call);
}

gann_status backward(const gann_tensor *grad_x, gann_norm_affine grad_affine,
                     const gann_norm_call *call, const gann_tensor *grad) {
  gann_norm_job job = gann_norm_job_of(call, grad_affine, data<double>(call->records));
  bool wide = packs_fit(job.channels, job.x, data<void>(grad), data<void>(grad_x));
  return GANN_BY_PACK(job.dtype, wide, backward_as, grad_x, job, call, grad);
}

bool fuses_pooling() { return true; }

} // namespace

GANN_KERNEL(GANN_CUDA, gann_norm_kernel, forward);
GANN_KERNEL(GANN_CUDA, gann_norm_backward_kernel, backward);
GANN_KERNEL(GANN_CUDA, gann_norm_fuses_pooling_kernel, fuses_pooling);

} // namespace gann::norms
