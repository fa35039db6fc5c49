// Layer, RMS and group normalisation; nn/group_norm_kernels.h has the formulae. Each group is
// finished while it is in cache. There are two cases:
// - Rows, where each value is a channel of its own.
// - Images, in either order of memory, where one pass sums each channel and the next maps it.
#include "core/memory.h"
#include "cpu/layers/group_norm.h"
#include "cpu/simd/vec_shuffle.h"

enum {
  RUN = 64,            // how many terms a lane adds before the sum moves to float64
  ROWS_PER_PART = 128, // the same for the gradients of gamma and beta
};

typedef struct channel_terms {
  double *sum, *product; // the sums of v and v (x - centre), where v is x - centre or the gradient
  real *centre, *slope, *shift, *gain; // out = slope (x - centre) + shift + gain gradient
} channel_terms;

typedef struct job {
  gann_group_norm_call call;
  int64_t width; // channels in a group
  const real *x, *gamma, *beta, *grad;
  real *out, *moments, *grad_gamma, *grad_beta;
  int64_t parts, pieces; // of a blade's rows, and of an image's groups
  channel_terms terms;   // of every sample's channels
} job;

typedef struct sum_pair {
  double sum, product;
} sum_pair;

GANN_INLINE vec centred(const real *x, real centre, int64_t count) {
  vec v = vec_load_up_to(x, count) - centre;
  return count >= LANES ? v : vec_select(vec_first_lanes(count), v, (vec){0});
}

// The sums of v and of v (x - centre) over a run. v is x - centre, or else `grad` times any
// `gamma`.
GANN_INLINE sum_pair sum_run(const real *x, real centre, const real *grad, const real *gamma,
                             int64_t count) {
  sum_pair total = {0, 0};
  for (int64_t i = 0; i < count;) {
    vec sum = {0}, product = {0};
    for (int64_t end = gann_min(count, i + (int64_t)RUN * LANES); i < end; i += LANES) {
      vec offset = centred(x + i, centre, count - i);
      vec v = grad ? vec_load_up_to(grad + i, count - i) : offset;
      if (gamma) v *= vec_load_up_to(gamma + i, count - i);
      sum += v;
      product += v * offset;
    }
    total.sum += vec_spread_sum(sum)[0];
    total.product += vec_spread_sum(product)[0];
  }
  return total;
}

// Sets a group's moments from its sums about `centre`. Returns false if the mean is so far from
// there that the variance has lost digits, and the sums should be taken again about the mean.
GANN_INLINE bool set_moments(const job *j, real *moments, sum_pair sums, real centre,
                             double share) {
  double offset = j->call.centres ? sums.sum * share : 0;
  double variance = sums.product * share - offset * offset;
  moments[0] = (real)(centre + offset);
  moments[1] = (real)(1 / sqrt((variance < 0 ? 0 : variance) + j->call.epsilon));
  return offset * offset <= 4 * variance;
}

// Part `index` of all blades' parts: its groups, and where its blade starts in gamma.
typedef struct row_part {
  int64_t first, end, blade_start;
} row_part;

static row_part part_of_rows(const job *j, int64_t index) {
  int64_t blade = index / j->parts, part = index % j->parts, batch = j->call.batch;
  return (row_part){(blade * batch + batch * part / j->parts) * j->call.groups,
                    (blade * batch + batch * (part + 1) / j->parts) * j->call.groups,
                    blade * j->call.channels};
}

static void normalize_rows(const job *j, int64_t index) {
  const row_part part = part_of_rows(j, index);
  const int64_t width = j->width;
  const double share = 1 / (double)width;
  for (int64_t row = part.first, channel = 0; row < part.end; row++) {
    const real *x = j->x + row * width, *gamma = j->gamma + part.blade_start + channel;
    const real *beta = j->beta + part.blade_start + channel;
    real *out = j->out + row * width, *moments = j->moments + 2 * row;
    if (!set_moments(j, moments, sum_run(x, 0, NULL, NULL, width), 0, share))
      set_moments(j, moments, sum_run(x, moments[0], NULL, NULL, width), moments[0], share);
    const real mean = moments[0], inverse = moments[1];
    for (int64_t i = 0, left = width; left > 0; i += LANES, left -= LANES) {
      vec u = (vec_load_up_to(x + i, left) - mean) * inverse;
      vec_store_up_to(out + i, u * vec_load_up_to(gamma + i, left) + vec_load_up_to(beta + i, left),
                      left);
    }
    channel = channel + width < j->call.channels ? channel + width : 0;
  }
}

static void differentiate_rows(const job *j, int64_t index) {
  const row_part part = part_of_rows(j, index);
  const int64_t width = j->width, channels = j->call.channels;
  const double share = 1 / (double)width;
  memset(j->grad_gamma + index * channels, 0, channels * sizeof(real));
  memset(j->grad_beta + index * channels, 0, channels * sizeof(real));
  for (int64_t row = part.first, channel = 0; row < part.end; row++) {
    const real *x = j->x + row * width, *grad = j->grad + row * width;
    const real *gamma = j->gamma + part.blade_start + channel;
    real *out = j->out + row * width, *grad_gamma = j->grad_gamma + index * channels + channel;
    real *grad_beta = j->grad_beta + index * channels + channel;
    const real mean = j->moments[2 * row], inverse = j->moments[2 * row + 1];
    const sum_pair sums = sum_run(x, mean, grad, gamma, width);
    const real drift = j->call.centres ? (real)(sums.sum * share) : 0;
    const real pull = (real)(sums.product * share * inverse);
    for (int64_t i = 0, left = width; left > 0; i += LANES, left -= LANES) {
      vec u = (vec_load_up_to(x + i, left) - mean) * inverse, g = vec_load_up_to(grad + i, left);
      vec h = g * vec_load_up_to(gamma + i, left);
      vec_store_up_to(out + i, (h - drift - u * pull) * inverse, left);
      vec_store_up_to(grad_gamma + i, vec_load_up_to(grad_gamma + i, left) + g * u, left);
      vec_store_up_to(grad_beta + i, vec_load_up_to(grad_beta + i, left) + g, left);
    }
    channel = channel + width < channels ? channel + width : 0;
  }
}

// Some whole groups of one image, with every pointer moved to the first of them.
typedef struct piece {
  int64_t groups, channels;
  int64_t outer, inner, stride; // as in the call; and from one cell to the next, if inner is 1
  int64_t place, parameter;     // of its first channel: among all samples', and in gamma
  const real *x, *grad;
  real *out, *moments;
  channel_terms terms;
} piece;

static piece piece_of_image(const job *j, int64_t index, bool with_gradient) {
  const gann_group_norm_call *call = &j->call;
  int64_t sample = index / j->pieces, first = call->groups * (index % j->pieces) / j->pieces;
  int64_t groups = call->groups * (index % j->pieces + 1) / j->pieces - first;
  int64_t start = (sample * call->outer * call->channels + first * j->width) * call->inner;
  int64_t place = sample * call->channels + first * j->width;
  const channel_terms *t = &j->terms;
  return (piece){.groups = groups,
                 .channels = groups * j->width,
                 .outer = call->outer,
                 .inner = call->inner,
                 .stride = call->channels,
                 .place = place,
                 .parameter = sample / call->batch * call->channels + first * j->width,
                 .x = j->x + start,
                 .grad = with_gradient ? j->grad + start : NULL,
                 .out = j->out + start,
                 .moments = j->moments + 2 * (sample * call->groups + first),
                 .terms = {t->sum + place, t->product + place, t->centre + place, t->slope + place,
                           t->shift + place, t->gain + place}};
}

GANN_INLINE void sum_channels(const piece *p, bool of_gradient) {
  const channel_terms t = p->terms;
  for (int64_t c = 0; c < p->channels; c++) {
    sum_pair sums = {0, 0};
    if (p->inner > 1)
      sums = sum_run(p->x + c * p->inner, t.centre[c], of_gradient ? p->grad + c * p->inner : NULL,
                     NULL, p->inner);
    t.sum[c] = sums.sum;
    t.product[c] = sums.product;
  }
  for (int64_t first = 0; p->inner == 1 && first < p->outer; first += RUN) {
    for (int64_t c = 0, left = p->channels; left > 0; c += LANES, left -= LANES) {
      vec sum = {0}, product = {0}, centre = vec_load_up_to(t.centre + c, left);
      for (int64_t cell = first; cell < gann_min(first + RUN, p->outer); cell++) {
        vec offset = vec_load_up_to(p->x + cell * p->stride + c, left) - centre;
        vec v = of_gradient ? vec_load_up_to(p->grad + cell * p->stride + c, left) : offset;
        sum += v;
        product += v * offset;
      }
      for (int lane = 0; lane < gann_min(left, LANES); lane++) {
        t.sum[c + lane] += sum[lane];
        t.product[c + lane] += product[lane];
      }
    }
  }
}

GANN_INLINE void map_channels(const piece *p, bool with_gradient) {
  const channel_terms t = p->terms;
  const bool planar = p->inner > 1;
  const int64_t runs = planar ? p->channels : p->outer, length = planar ? p->inner : p->channels;
  const real *x = p->x, *grad = p->grad;
  real *out = p->out;
  for (int64_t run = 0; run < runs; run++) {
    const int64_t start = run * (planar ? p->inner : p->stride);
    for (int64_t i = 0, left = length; left > 0; i += LANES, left -= LANES) {
#define TERM(name) (planar ? vec_splat(t.name[run]) : vec_load_up_to(t.name + i, left))
      vec y = TERM(slope) * (vec_load_up_to(x + start + i, left) - TERM(centre)) + TERM(shift);
      if (with_gradient) y += TERM(gain) * vec_load_up_to(grad + start + i, left);
#undef TERM
      vec_store_up_to(out + start + i, y, left);
    }
  }
}

static void centre_channels(const job *j, const piece *p) {
  for (int64_t g = 0, c = 0; g < p->groups; g++)
    for (; c < (g + 1) * j->width; c++) p->terms.centre[c] = p->moments[2 * g];
}

static void normalize_image(const job *j, int64_t index) {
  const piece p = piece_of_image(j, index, false);
  const channel_terms t = p.terms;
  const double share = 1 / (double)(p.outer * p.inner * j->width);
  memset(t.centre, 0, p.channels * sizeof(real));
  bool is_accurate = false;
  for (int pass = 0; pass < 2 && !is_accurate; pass++) {
    sum_channels(&p, false);
    is_accurate = true;
    for (int64_t g = 0, c = 0; g < p.groups; g++) {
      sum_pair sums = {0, 0};
      for (; c < (g + 1) * j->width; c++) sums.sum += t.sum[c], sums.product += t.product[c];
      is_accurate &= set_moments(j, p.moments + 2 * g, sums, t.centre[c - 1], share);
    }
    centre_channels(j, &p);
  }
  for (int64_t g = 0, c = 0; g < p.groups; g++) {
    for (; c < (g + 1) * j->width; c++) {
      t.slope[c] = j->gamma[p.parameter + c] * p.moments[2 * g + 1];
      t.shift[c] = j->beta[p.parameter + c];
    }
  }
  map_channels(&p, false);
}

static void differentiate_image(const job *j, int64_t index) {
  const piece p = piece_of_image(j, index, true);
  const channel_terms t = p.terms;
  const double share = 1 / (double)(p.outer * p.inner * j->width);
  const real *gamma = j->gamma + p.parameter;
  centre_channels(j, &p);
  sum_channels(&p, true);
  for (int64_t g = 0; g < p.groups; g++) {
    const double inverse = p.moments[2 * g + 1];
    sum_pair sums = {0, 0};
    for (int64_t c = g * j->width; c < (g + 1) * j->width; c++) {
      j->grad_gamma[p.place + c] = (real)(t.product[c] * inverse);
      j->grad_beta[p.place + c] = (real)t.sum[c];
      sums.sum += gamma[c] * t.sum[c];
      sums.product += gamma[c] * t.product[c];
    }
    for (int64_t c = g * j->width; c < (g + 1) * j->width; c++) {
      t.gain[c] = (real)(gamma[c] * inverse);
      t.slope[c] = (real)(-sums.product * share * inverse * inverse * inverse);
      t.shift[c] = j->call.centres ? (real)(-sums.sum * share * inverse) : 0;
    }
  }
  map_channels(&p, true);
}

static bool has_rows(const job *j) { return j->call.outer * j->call.inner == 1; }

static job plan(const gann_tensor *out, const gann_group_norm_call *call) {
  job j = {.call = *call,
           .width = call->channels / call->groups,
           .x = gann_data(call->x),
           .gamma = gann_data(call->gamma),
           .out = gann_data(out),
           .moments = gann_data(call->moments)};
  int threads = gann_threads_for(gann_numel(out));
  int64_t parts = gann_round_up(gann_ceil_div(call->batch, ROWS_PER_PART), threads);
  j.parts = has_rows(&j) ? gann_min(parts, call->batch) : call->batch;
  int64_t pieces = gann_ceil_div(threads, call->blades * call->batch);
  j.pieces = call->inner > 1 && j.width * call->inner >= 4096 ? call->groups
                                                              : gann_min(pieces, call->groups);
  return j;
}

typedef void task(const job *j, int64_t index);

static gann_status run(job *j, task *on_rows, task *on_image) {
  const gann_group_norm_call *call = &j->call;
  const int threads = gann_threads_for(gann_numel(call->x));
  if (has_rows(j)) {
    GANN_PARALLEL_FOR(threads, i, call->blades * j->parts, on_rows(j, i));
    return GANN_OK;
  }
  const int64_t samples = call->blades * call->batch, count = samples * call->channels;
  GANN_AUTO_FREE double *sums = NULL;
  GANN_AUTO_FREE real *maps = NULL;
  GANN_ALLOC(sums, 2 * count);
  GANN_ALLOC(maps, 4 * count);
  j->terms =
      (channel_terms){sums, sums + count, maps, maps + count, maps + 2 * count, maps + 3 * count};
  GANN_PARALLEL_FOR(threads, i, samples * j->pieces, on_image(j, i));
  return GANN_OK;
}

static gann_status forward(const gann_tensor *out, const gann_group_norm_call *call,
                           const gann_tensor *beta) {
  job j = plan(out, call);
  j.beta = gann_data(beta);
  return run(&j, normalize_rows, normalize_image);
}

static gann_status backward(const gann_tensor *grad_x, gann_tensor *sums,
                            const gann_group_norm_call *call, const gann_tensor *grad) {
  job j = plan(grad_x, call);
  GANN_TRY(gann_new(sums, grad, GANN_SHAPE(2, call->blades, j.parts, call->channels)));
  j.grad = gann_data(grad);
  j.grad_gamma = gann_data(sums);
  j.grad_beta = j.grad_gamma + sums->strides[0];
  return run(&j, differentiate_rows, differentiate_image);
}

const gann_group_norm_kernels GANN_VARIANT(gann_group_norm_kernels) = {forward, backward};
