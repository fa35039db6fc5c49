// A norm's steps, in order: passes over the data, with a little algebra for each channel between.
#include <string.h>

#include "core/memory.h"
#include "cpu/layers/layers.h"

static const gann_norm_passes *passes_for(const gann_norm_call *call) {
  if (gann_kernel_level() == GANN_PLAIN && !call->picked) return &gann_plain_norm_passes;
  return GANN_PICK(gann_norm_passes, call->x->dtype);
}

static gann_norm_data data_of(const gann_norm_call *call, const gann_tensor *x, double *records) {
  int n = gann_coupled_blades(&call->options), blades = call->options.blades;
  int64_t channels = x->shape.sizes[3];
  return (gann_norm_data){call,     x,      n, blades / n, gann_numel(x) / blades / channels,
                          channels, records};
}

// One channel of one group: its record, and where its rows of the state tensors lie.
typedef struct channel {
  gann_norm_record record;
  int64_t first_blade, first_pair, stride;
} channel;

static channel channel_at(const gann_norm_data *data, int64_t index) {
  int64_t group = index / data->channels, column = index % data->channels, n = data->n;
  return (channel){gann_record_of(data, group, column), group * n * data->channels + column,
                   group * (n * (n + 1) / 2) * data->channels + column, data->channels};
}

static int64_t blade_at(const channel *c, int i) { return c->first_blade + i * c->stride; }

static int64_t pair_at(const channel *c, int i, int j) {
  return c->first_pair + gann_triangle_index(c->record.n, i, j) * c->stride;
}

static double get(const gann_tensor *t, int64_t index) {
  return gann_load(gann_data(t), t->dtype, index);
}

static void set(const gann_tensor *t, int64_t index, double value) {
  gann_store(gann_data(t), t->dtype, index, value);
}

// The mean of a few pixels spread over a blade's channel. Sums of squares taken about it cancel
// little, however far the data lie from zero.
static double rough_mean(const gann_norm_data *data, int64_t blade, int64_t column) {
  const void *x = gann_data(data->x);
  int64_t count = gann_min(gann_ceil_div(data->pixels, 64), 31), step = data->pixels / count;
  double sum = 0;
  for (int64_t i = 0; i < count; i++)
    sum +=
        gann_load(x, data->x->dtype, (blade * data->pixels + i * step) * data->channels + column);
  return gann_rounded(sum / (double)count, data->x->dtype);
}

// Until the statistics are known, the centre is a guess and the map is gamma.
static void start_record(const channel *c, const gann_norm_data *data, int64_t index,
                         gann_norm_affine affine) {
  gann_norm_record r = c->record;
  for (int i = 0; i < r.n; i++) {
    if (data->call->options.training)
      r.centre[i] = rough_mean(data, index / data->channels * r.n + i, index % data->channels);
    else
      r.centre[i] = 0;
    r.shift[i] = affine.beta ? get(affine.beta, blade_at(c, i)) : 0;
    for (int j = 0; j < r.n; j++)
      r.map[i * r.n + j] = r.gamma[i * r.n + j] =
          affine.gamma ? get(affine.gamma, pair_at(c, i, j)) : i == j;
  }
}

static void recall_moments(const channel *c, const gann_tensor *mean, const gann_tensor *spread) {
  gann_norm_record r = c->record;
  for (int i = 0; i < r.n; i++) {
    r.centre[i] = get(mean, blade_at(c, i));
    for (int j = 0; j < r.n; j++) r.covariance[i * r.n + j] = get(spread, pair_at(c, i, j));
  }
}

static void blend(const gann_tensor *running, int64_t index, double value, double momentum) {
  set(running, index, momentum * get(running, index) + (1 - momentum) * value);
}

// The running variance is the unbiased one, and the running covariance the biased one. One pixel
// says nothing of either.
static void remember_moments(const channel *c, const gann_norm_data *data, const gann_tensor *mean,
                             const gann_tensor *spread) {
  gann_norm_record r = c->record;
  const gann_normalization *options = &data->call->options;
  double pixels = (double)data->pixels;
  for (int i = 0; i < r.n; i++) {
    blend(mean, blade_at(c, i), r.centre[i], options->momentum);
    for (int j = i; j < r.n && pixels > 1; j++) {
      double correction = options->whiten ? 1 : pixels / (pixels - 1);
      blend(spread, pair_at(c, i, j), correction * r.covariance[i * r.n + j], options->momentum);
    }
  }
}

static int algebra_threads(const gann_norm_data *data) {
  return gann_threads_for(data->groups * data->channels * data->n * data->n * (data->n + 32));
}

gann_status gann_cpu_norm(const gann_tensor *out, const gann_norm_call *call,
                          gann_norm_affine affine, const gann_tensor *running_mean,
                          const gann_tensor *running_spread) {
  const gann_norm_passes *passes = passes_for(call);
  gann_norm_data data = data_of(call, call->x, gann_data(call->records));
  int64_t count = data.groups * data.channels;
  for (int64_t index = 0; index < count; index++) {
    channel c = channel_at(&data, index);
    start_record(&c, &data, index, affine);
  }
  if (call->options.training || call->picked) GANN_TRY(passes->measure(&data));

#pragma omp parallel for num_threads(algebra_threads(&data))
  for (int64_t index = 0; index < count; index++) {
    channel c = channel_at(&data, index);
    if (call->options.training) {
      gann_norm_moments(c.record, (double)data.pixels);
      remember_moments(&c, &data, running_mean, running_spread);
    } else {
      recall_moments(&c, running_mean, running_spread);
    }
    gann_norm_prepare(c.record, call->options.epsilon, out->dtype);
  }
  gann_norm_data winners = data_of(call, call->picked ? call->picked : call->x, data.records);
  return passes->apply(out, &winners);
}

// An entry of gamma off the diagonal stands in two places.
static void store_gradients(const channel *c, const double *t, gann_norm_affine grad) {
  int n = c->record.n;
  for (int i = 0; i < n; i++) {
    if (grad.beta) set(grad.beta, blade_at(c, i), c->record.sum[i]);
    for (int j = i; j < n && grad.gamma; j++)
      set(grad.gamma, pair_at(c, i, j), t[i * n + j] + (i == j ? 0 : t[j * n + i]));
  }
}

gann_status gann_cpu_norm_backward(const gann_tensor *grad_x, gann_norm_affine grad_affine,
                                   const gann_norm_call *call, const gann_tensor *grad) {
  const gann_norm_passes *passes = passes_for(call);
  GANN_AUTO_FREE double *records = NULL;
  GANN_ALLOC(records, gann_numel(call->records));
  memcpy(records, gann_data(call->records), (size_t)gann_numel(call->records) * sizeof *records);

  // Only a window's winner has a gradient, so the sums need no other pixel.
  gann_norm_data winners = data_of(call, call->picked ? call->picked : call->x, records);
  GANN_TRY(passes->correlate(&winners, grad));

  gann_norm_data data = data_of(call, call->x, records);
#pragma omp parallel for num_threads(algebra_threads(&data))
  for (int64_t index = 0; index < data.groups * data.channels; index++) {
    channel c = channel_at(&data, index);
    const double *t =
        gann_norm_prepare_backward(c.record, (double)data.pixels, call->options.training);
    store_gradients(&c, t, grad_affine);
  }
  return grad_x ? passes->propagate(grad_x, &data, grad) : GANN_OK;
}
