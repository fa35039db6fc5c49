// Layer and group norms that whiten 2, 4 or 8 blades. Each group of each sample has a record of
// nn/norm_math.h, whose gamma is I. The channel's own symmetric gamma comes afterwards:
//
//   u = W (x - mean),  y = gamma u + beta
//
// so the record's backward map takes h = gamma g. Each sample is finished while it is in cache.
#include "core/memory.h"
#include "cpu/layers/group_norm.h"
#include "cpu/simd/vec_math.h"
#include "cpu/simd/vec_shuffle.h"
#include "nn/norm_math.h"

enum {
  MOST = GANN_MOST_WHITENED_BLADES,
  RUN = 128, // how many terms a lane adds before its sum moves on; and how many rows a part has
};

typedef struct job {
  gann_group_norm_call call;
  int64_t width, sample_size, blade_size; // channels in a group; values in one blade
  int64_t parts, strips, runs;            // of the batch; in a sample; along one line of it
  const real *x, *gamma, *beta, *grad;
  real *out, *grad_gamma, *grad_beta;
  double *moments, *records; // the latter for one sample of each part
} job;

// Up to RUN vectors of a sample, each of whose lanes stays in one group. They run along a plane,
// along a group of a row, or across the cells of an image whose channels are last.
typedef struct strip {
  int64_t start, count, step;
  int64_t lanes, lanes_step; // how many of a vector's lanes hold values, if fewer than LANES
  int64_t channel, channel_step, group;
  bool is_plane, has_one_group;
} strip;

static strip strip_of(const job *j, int64_t sample, int64_t index) {
  const gann_group_norm_call *call = &j->call;
  const int64_t line = index / j->runs, first = index % j->runs * RUN;
  strip s = {.start = sample * j->sample_size, .is_plane = call->inner > 1, .has_one_group = true};
  if (call->outer > 1) {
    s.channel = line * LANES, s.lanes = gann_min(LANES, call->channels - s.channel);
    s.start += first * call->channels + s.channel, s.step = call->channels;
    s.count = gann_min(RUN, call->outer - first);
    s.has_one_group = s.channel % j->width + s.lanes <= j->width;
  } else {
    const int64_t length = s.is_plane ? call->inner : j->width;
    s.start += line * length + first * LANES, s.step = s.lanes_step = LANES;
    s.lanes = length - first * LANES, s.count = gann_min(RUN, gann_ceil_div(s.lanes, LANES));
    s.channel = s.is_plane ? line : line * length + first * LANES;
    s.channel_step = s.is_plane ? 0 : LANES;
  }
  s.group = s.channel / j->width;
  return s;
}

// `at` is the vector's place in the first blade, `left` its lanes, and `channel` its first channel.
#define FOR_VECTORS(s)                                                                             \
  for (int64_t done = 0, at = (s)->start, left = (s)->lanes,                                       \
               channel __attribute__((unused)) = (s)->channel;                                     \
       done < (s)->count;                                                                          \
       done++, at += (s)->step, left -= (s)->lanes_step, channel += (s)->channel_step)

// Where each lane's record starts, counted from that of the strip's first group.
static void find_records(int64_t *places, const job *j, const strip *s) {
  int64_t place = 0, rest = s->channel % j->width;
  for (int lane = 0; lane < LANES; lane++) {
    places[lane] = place;
    if (++rest < j->width || lane + 1 >= s->lanes) continue;
    place += gann_norm_record_size(j->call.blades), rest = 0;
  }
}

// Reads `count` numbers of each lane's record, given where they are in the first one.
__attribute__((noinline)) static void read_terms(vec *out, const double *terms, int count,
                                                 const job *j, const strip *s) {
  if (s->has_one_group) {
    for (int i = 0; i < count; i++) out[i] = vec_splat((real)terms[i]);
    return;
  }
  int64_t places[LANES];
  find_records(places, j, s);
  for (int i = 0; i < count; i++)
    for (int lane = 0; lane < LANES; lane++) out[i][lane] = (real)terms[places[lane] + i];
}

__attribute__((noinline)) static void add_to_terms(double *terms, const vec *sums, int count,
                                                   const job *j, const strip *s) {
  if (s->has_one_group) {
    for (int i = 0; i < count; i++) terms[i] += vec_spread_sum(sums[i])[0];
    return;
  }
  int64_t places[LANES];
  find_records(places, j, s);
  for (int lane = 0; lane < s->lanes; lane++)
    for (int i = 0; i < count; i++) terms[places[lane] + i] += sums[i][lane];
}

GANN_INLINE void load_blades(vec *out, const real *x, const job *j, int64_t left, int n) {
  for (int i = 0; i < n; i++) out[i] = vec_load_up_to(x + i * j->blade_size, left);
}

// x - centre, and 0 in the spare lanes.
GANN_INLINE void load_centred(vec *out, const real *x, const vec *centre, const job *j,
                              int64_t left, int n) {
  load_blades(out, x, j, left, n);
  for (int i = 0; i < n; i++) out[i] -= centre[i];
  for (int i = 0; left < LANES && i < n; i++) out[i] = vec_keep(vec_first_lanes(left), out[i]);
}

typedef enum sums_kind { SUMS, COVARIANCES, SUMS_OF_GRADIENT } sums_kind;

// Adds to the records' `sum` and, but for SUMS, to their `outer`. The gradient h is in j->out.
GANN_INLINE void correlate(const job *j, const strip *s, double *records, sums_kind kind, int n) {
  const gann_norm_record r = gann_norm_record_at(records, n, s->group);
  vec centre[MOST], sum[MOST], outer[MOST * MOST], offset[MOST], v[MOST];
  read_terms(centre, r.centre, n, j, s);
  for (int i = 0; i < n; i++) sum[i] = (vec){0};
  for (int i = 0; i < n * n; i++) outer[i] = (vec){0};
  FOR_VECTORS(s) {
    load_centred(offset, j->x + at, centre, j, left, n);
    if (kind == SUMS_OF_GRADIENT) load_blades(v, j->out + at, j, left, n);
    for (int i = 0; i < n; i++) {
      if (kind != SUMS_OF_GRADIENT) v[i] = offset[i];
      sum[i] += v[i];
      for (int k = 0; k < n; k++) {
        if (kind == SUMS_OF_GRADIENT || (kind == COVARIANCES && k <= i))
          outer[i * n + k] += v[i] * offset[k];
      }
    }
  }
  add_to_terms(r.sum, sum, n, j, s);
  if (kind != SUMS) add_to_terms(r.outer, outer, n * n, j, s);
}

// Writes u to j->out; or, going backward, turns the h there into dx.
GANN_INLINE void apply_records(const job *j, const strip *s, double *records, bool backward,
                               int n) {
  const gann_norm_record r = gann_norm_record_at(records, n, s->group);
  vec centre[MOST], shift[MOST], map[MOST * MOST], feedback[MOST * MOST], offset[MOST], h[MOST];
  read_terms(centre, r.centre, n, j, s);
  read_terms(shift, backward ? r.drift : r.shift, n, j, s);
  read_terms(map, r.map, n * n, j, s);
  if (backward) read_terms(feedback, r.feedback, n * n, j, s);
  FOR_VECTORS(s) {
    load_centred(offset, j->x + at, centre, j, left, n);
    if (backward) load_blades(h, j->out + at, j, left, n);
    for (int i = 0; i < n; i++) {
      vec y = shift[i];
      for (int k = 0; k < n; k++) {
        y += (backward ? feedback : map)[i * n + k] * offset[k];
        if (backward) y += map[k * n + i] * h[k];
      }
      vec_store_up_to(j->out + at + i * j->blade_size, y, left);
    }
  }
}

GANN_INLINE vec parameter_at(const real *row, const strip *s, int64_t channel, int64_t left) {
  return s->is_plane ? vec_splat(row[channel]) : vec_load_up_to(row + channel, left);
}

// Writes gamma v + beta to j->out. beta may be NULL.
GANN_INLINE void mix(const job *j, const strip *s, const real *values, const real *beta, int n) {
  const int64_t channels = j->call.channels;
  vec v[MOST], y[MOST];
  FOR_VECTORS(s) {
    load_blades(v, values + at, j, left, n);
    for (int i = 0; i < n; i++) {
      y[i] = beta ? parameter_at(beta + i * channels, s, channel, left) : (vec){0};
    }
    for (int i = 0; i < n; i++) {
      for (int k = i; k < n; k++) {
        const vec entry =
            parameter_at(j->gamma + gann_triangle_index(n, i, k) * channels, s, channel, left);
        y[i] += entry * v[k];
        if (k > i) y[k] += entry * v[i];
      }
      vec_store_up_to(j->out + at + i * j->blade_size, y[i], left);
    }
  }
}

// Adds sums to `count` rows of a parameter's gradient, and clears them.
GANN_INLINE void flush(real *row, vec *sums, int count, const job *j, const strip *s,
                       int64_t left) {
  for (int i = 0; i < count; i++) {
    if (s->is_plane)
      *row += vec_spread_sum(sums[i])[0];
    else
      vec_store_up_to(row, vec_load_up_to(row, left) + sums[i], left);
    sums[i] = (vec){0};
    row += j->parts * j->call.channels;
  }
}

// d gamma gains g u^T, folded into its upper triangle, and d beta gains g. u is in j->out.
GANN_INLINE void differentiate_parameters(const job *j, const strip *s, int64_t part, int n) {
  const int entries = n * (n + 1) / 2;
  vec g[MOST], u[MOST], of_gamma[MOST * (MOST + 1) / 2], of_beta[MOST];
  for (int i = 0; i < entries; i++) of_gamma[i] = (vec){0};
  for (int i = 0; i < n; i++) of_beta[i] = (vec){0};
  FOR_VECTORS(s) {
    load_blades(g, j->grad + at, j, left, n);
    load_blades(u, j->out + at, j, left, n);
    for (int i = 0; i < n; i++) {
      of_beta[i] += g[i];
      for (int k = 0; k < n; k++) of_gamma[gann_triangle_index(n, i, k)] += g[i] * u[k];
    }
    if (s->channel_step == 0 && done + 1 < s->count) continue;
    const int64_t place = part * j->call.channels + channel;
    flush(j->grad_gamma + place, of_gamma, entries, j, s, left);
    flush(j->grad_beta + place, of_beta, n, j, s, left);
  }
}

GANN_INLINE double pixels_of(const job *j) {
  return (double)(j->call.outer * j->call.inner * j->width);
}

GANN_INLINE void clear_sums(gann_norm_record r) {
  memset(r.sum, 0, r.n * sizeof(double));
  memset(r.outer, 0, (size_t)r.n * r.n * sizeof(double));
}

// Completes a record's forward map from its group's mean and covariance.
GANN_INLINE void prepare(const job *j, gann_norm_record r, const double *moments) {
  const int n = r.n;
  for (int i = 0; i < n; i++) r.centre[i] = moments[i], r.shift[i] = 0;
  for (int i = 0; i < n * n; i++) r.covariance[i] = moments[n + i], r.gamma[i] = i % (n + 1) == 0;
  gann_norm_prepare(r, j->call.epsilon, j->call.x->dtype);
}

GANN_INLINE void measure(const job *j, int64_t sample, double *records, double *moments, int n) {
  for (int64_t g = 0; g < j->call.groups; g++) {
    const gann_norm_record r = gann_norm_record_at(records, n, g);
    memset(r.centre, 0, n * sizeof(double));
    clear_sums(r);
  }
  for (int64_t i = 0; i < j->strips; i++) {
    const strip s = strip_of(j, sample, i);
    correlate(j, &s, records, SUMS, n);
  }
  for (int64_t g = 0; g < j->call.groups; g++) {
    const gann_norm_record r = gann_norm_record_at(records, n, g);
    for (int i = 0; i < n; i++) r.centre[i] = (real)(r.sum[i] / pixels_of(j)), r.sum[i] = 0;
  }
  for (int64_t i = 0; i < j->strips; i++) {
    const strip s = strip_of(j, sample, i);
    correlate(j, &s, records, COVARIANCES, n);
  }
  for (int64_t g = 0; g < j->call.groups; g++, moments += n + n * n) {
    const gann_norm_record r = gann_norm_record_at(records, n, g);
    gann_norm_moments(r, pixels_of(j));
    memcpy(moments, r.centre, n * sizeof(double));
    memcpy(moments + n, r.covariance, (size_t)n * n * sizeof(double));
  }
}

GANN_INLINE void run_sample(const job *j, int64_t part, int64_t sample, int n) {
  const int64_t groups = j->call.groups, moments_size = n + n * n;
  double *records = j->records + part * groups * gann_norm_record_size(n);
  double *moments = j->moments + sample * groups * moments_size;
  if (!j->grad) measure(j, sample, records, moments, n);
  for (int64_t g = 0; g < groups; g++) {
    prepare(j, gann_norm_record_at(records, n, g), moments + g * moments_size);
    clear_sums(gann_norm_record_at(records, n, g));
  }
  for (int64_t i = 0; i < j->strips; i++) {
    const strip s = strip_of(j, sample, i);
    apply_records(j, &s, records, false, n);
    if (j->grad) differentiate_parameters(j, &s, part, n);
    mix(j, &s, j->grad ? j->grad : j->out, j->beta, n);
    if (j->grad) correlate(j, &s, records, SUMS_OF_GRADIENT, n);
  }
  if (!j->grad) return;
  for (int64_t g = 0; g < groups; g++)
    gann_norm_prepare_backward(gann_norm_record_at(records, n, g), pixels_of(j), true);
  for (int64_t i = 0; i < j->strips; i++) {
    const strip s = strip_of(j, sample, i);
    apply_records(j, &s, records, true, n);
  }
}

// Flattened, so that the records' formulae are compiled for each number of blades.
__attribute__((flatten)) static void run_part(job j, int64_t part) {
  const int64_t batch = j.call.batch;
  for (int64_t sample = batch * part / j.parts; sample < batch * (part + 1) / j.parts; sample++) {
    switch (j.call.blades) {
    case 2: run_sample(&j, part, sample, 2); break;
    case 4: run_sample(&j, part, sample, 4); break;
    default: run_sample(&j, part, sample, MOST);
    }
  }
}

static job plan(const gann_tensor *out, const gann_group_norm_call *call) {
  job j = {.call = *call,
           .width = call->channels / call->groups,
           .sample_size = call->outer * call->channels * call->inner,
           .x = gann_data(call->x),
           .gamma = gann_data(call->gamma),
           .out = gann_data(out),
           .moments = gann_data(call->moments)};
  j.blade_size = call->batch * j.sample_size;
  const bool is_plane = call->inner > 1;
  const int64_t vectors =
      call->outer > 1 ? call->outer : gann_ceil_div(is_plane ? call->inner : j.width, LANES);
  const int64_t lines = call->outer > 1 ? gann_ceil_div(call->channels, LANES)
                        : is_plane      ? call->channels
                                        : call->groups;
  j.runs = gann_ceil_div(vectors, RUN);
  j.strips = lines * j.runs;
  const int threads = gann_threads_for(gann_numel(out));
  j.parts = gann_min(call->batch, gann_round_up(gann_ceil_div(call->batch, RUN), threads));
  return j;
}

static gann_status run(job j) {
  GANN_AUTO_FREE double *records = NULL;
  GANN_ALLOC(records, j.parts * j.call.groups * gann_norm_record_size(j.call.blades));
  j.records = records;
  GANN_PARALLEL_FOR(gann_threads_for(gann_numel(j.call.x)), part, j.parts, run_part(j, part));
  return GANN_OK;
}

static gann_status forward(const gann_tensor *out, const gann_group_norm_call *call,
                           const gann_tensor *beta) {
  job j = plan(out, call);
  j.beta = gann_data(beta);
  return run(j);
}

static gann_status backward(const gann_tensor *grad_x, gann_tensor *sums,
                            const gann_group_norm_call *call, const gann_tensor *grad) {
  job j = plan(grad_x, call);
  const int64_t entries = call->gamma->shape.sizes[0];
  GANN_TRY(gann_new_zeros(sums, grad, GANN_SHAPE(2, entries, j.parts, call->channels)));
  j.grad = gann_data(grad);
  j.grad_gamma = gann_data(sums);
  j.grad_beta = j.grad_gamma + sums->strides[0];
  return run(j);
}

const gann_group_norm_kernels GANN_VARIANT(gann_group_whitening_kernels) = {forward, backward};
