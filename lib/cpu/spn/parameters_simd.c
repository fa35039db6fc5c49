// The tuned `prepare`, `gradient` and `maximize`, with the channels in the lanes. Sums and the
// usual leaves can hold so many parameters that these cost as much as a batch; the rest is plain
// code.
#include "cpu/spn/tuned.h"

// The softmax of `vectors` vectors of a sum's channels, from channel c on.
GANN_INLINE void prepare_channels(const gann_spn_job *job, const spn_node *sum, int64_t c,
                                  int vectors) {
  const int64_t count = sum->channels, size = sum->inputs * count, left = count - c;
  const real *logits = (const real *)job->model->parameters.data + sum->logits + c;
  real *weights = (real *)job->model->tables.data + sum->table + c;
  vec top[2] = {vec_splat(-INFINITY), vec_splat(-INFINITY)}, total[2] = {0};
  for (int64_t i = 0; i < size; i += count)
    for (int64_t v = 0; v < vectors; v++)
      top[v] = vec_max(top[v], vec_load_up_to(logits + i + v * LANES, left - v * LANES));
  for (int64_t i = 0; i < size; i += count) {
    for (int64_t v = 0, at = 0; v < vectors; v++, at += LANES) {
      vec weight = vec_exp_bounded(vec_load_up_to(logits + i + at, left - at) - top[v]);
      vec_store_up_to(weights + i + at, weight, left - at);
      total[v] += weight;
    }
  }
  for (int64_t v = 0, at = 0; v < vectors; v++, at += LANES) {
    vec scale = 1 / total[v];
    for (int64_t i = at; i < size; i += count)
      vec_store_up_to(weights + i, vec_load_up_to(weights + i, left - at) * scale, left - at);
    vec_store_up_to(weights + size + at, top[v] + vec_log(total[v]), left - at);
  }
}

// Two vectors at a time, which use a whole line of the cache.
static void prepare_sum(const gann_spn_job *job, const spn_node *sum) {
  int64_t c = 0;
  for (; c + LANES < sum->channels; c += 2L * LANES) prepare_channels(job, sum, c, 2);
  if (c < sum->channels) prepare_channels(job, sum, c, 1);
}

// As in spn_fit_logit: a weight becomes keep old + gain (seen + smoothing).
typedef struct blend {
  vec keep, gain;
  real smoothing;
} blend;

// `mass` is the total of the counts and their smoothing.
GANN_INLINE blend blend_for(const gann_spn_job *job, vec mass) {
  vec_mask reached = mass > (real)SPN_LEAST_PROBABILITY;
  return (blend){vec_select(reached, vec_splat((real)(1 - job->step)), vec_splat(1)),
                 masked(reached, (real)job->step / mass), (real)job->smoothing};
}

GANN_INLINE vec fit_weights(blend by, vec old, vec seen) {
  return vec_max(vec_splat((real)SPN_LEAST_PROBABILITY),
                 by.keep * old + by.gain * (seen + by.smoothing));
}

// From a sum's counts, the gradient of its logits, or if `fits`, their new values and weights.
GANN_INLINE void use_counts(const gann_spn_job *job, const spn_node *sum, bool fits) {
  enum { AHEAD = 512 }; // elements
  enum { GROUP = 16 };  // vectors of channels, so that most sums are read straight through
  const int64_t count = sum->channels, size = sum->inputs * count;
  real *weights = (real *)job->model->tables.data + sum->table;
  const real *counts = (const real *)job->statistics.data + sum->table;
  real *out = (real *)(fits ? job->model->parameters : job->out).data + sum->logits;
  for (int64_t first = 0; first < count; first += (int64_t)GROUP * LANES) {
    const int64_t end = gann_min(count, first + (int64_t)GROUP * LANES);
    vec totals[GROUP];
    blend blends[GROUP];
    for (int64_t c = first, v = 0; c < end; c += LANES, v++)
      totals[v] = vec_load_up_to(counts + c, end - c);
    for (int64_t i = count; i < size; i += count) {
      for (int64_t c = first, v = 0; c < end; c += LANES, v++) {
        totals[v] += vec_load_up_to(counts + i + c, end - c);
        prefetch_run(counts + i + c + AHEAD, 1);
        prefetch_run(weights + i + c, 1);
        prefetch_run(out + i + c, 1);
      }
    }
    for (int64_t c = first, v = 0; fits && c < end; c += LANES, v++)
      blends[v] = blend_for(job, totals[v] + (real)(sum->inputs * job->smoothing));
    for (int64_t i = 0; i < size; i += count) {
      for (int64_t c = first, v = 0; c < end; c += LANES, v++) {
        vec seen = vec_load_up_to(counts + i + c, end - c),
            weight = vec_load_up_to(weights + i + c, end - c);
        if (fits)
          vec_store_up_to(weights + i + c, fit_weights(blends[v], weight, seen), end - c);
        else
          vec_store_up_to(out + i + c, seen - totals[v] * weight, end - c);
      }
    }
  }
  for (int64_t i = 0; fits && i < size; i += LANES)
    vec_store_up_to(out + i, vec_log_normal(vec_load_up_to(weights + i, size - i)), size - i);
  if (fits) memset(weights + size, 0, count * sizeof(real)); // the normalisers' logs
}

static void sum_gradient(const gann_spn_job *job, const spn_node *sum) {
  use_counts(job, sum, false);
}

static void maximize_sum(const gann_spn_job *job, const spn_node *sum) {
  if (!sum->fixed) use_counts(job, sum, true);
}

// A leaf's first entries among the parameters and the tables, and how many channels are left from
// channel c on.
typedef struct leaf_view {
  real *first, *second; // its two parameters
  real *table;
  int64_t stride, left;
} leaf_view;

GANN_INLINE leaf_view view_leaf(const gann_spn_job *job, const spn_leaf *leaf, int64_t c) {
  real *parameters = job->model->parameters.data;
  return (leaf_view){parameters + leaf->parameters[0] + c, parameters + leaf->parameters[1] + c,
                     (real *)job->model->tables.data + leaf->table + c, leaf->channels,
                     leaf->channels - c};
}

GANN_INLINE vec load_entry(leaf_view at, const real *entries, int64_t k) {
  return vec_load_up_to(entries + k * at.stride, at.left);
}

GANN_INLINE void store_entry(leaf_view at, real *entries, int64_t k, vec values) {
  vec_store_up_to(entries + k * at.stride, values, at.left);
}

GANN_INLINE void prepare_normal(leaf_view at, real log_floor) {
  vec log_std = vec_max(vec_splat(log_floor), load_entry(at, at.second, 0));
  store_entry(at, at.table, 0, -log_std - (real)SPN_LOG_SQRT_2PI);
  store_entry(at, at.table, 1, load_entry(at, at.first, 0));
  store_entry(at, at.table, 2, vec_exp(-log_std) * (real)M_SQRT1_2);
}

static void maximize_normal(const gann_spn_job *job, leaf_view at, const real *sums,
                            real log_floor) {
  const real rounding = (real)spn_limits_of(0, sizeof(real) == sizeof(double)).rounding;
  const vec count = load_entry(at, sums, 0), mass = count + (real)job->smoothing;
  const vec_mask reached = count > (real)SPN_LEAST_PROBABILITY;
  vec m1 = (real)job->step * (load_entry(at, sums, 1) / mass);
  vec m2 = (real)((1 - job->step) / 2) +
           (real)job->step * ((load_entry(at, sums, 2) + (real)(job->smoothing / 2)) / mass);
  vec log_std = load_entry(at, at.second, 0), least = vec_splat(log_floor);
  vec fitted = vec_max(least, log_std) + vec_log(2 * vec_max(m2 - m1 * m1, rounding * m2)) / 2;
  store_entry(at, at.first, 0,
              load_entry(at, at.first, 0) + masked(reached, m1 / load_entry(at, at.table, 2)));
  store_entry(at, at.second, 0, vec_select(reached, vec_max(least, fitted), log_std));
  prepare_normal(at, log_floor);
}

static void prepare_bernoulli(leaf_view at) {
  vec logit = load_entry(at, at.first, 0), rest = vec_log1p(vec_exp(-vec_abs(logit)));
  store_entry(at, at.table, 0, (vec){0});
  store_entry(at, at.table, 1, vec_min((vec){0}, logit) - rest);
  store_entry(at, at.table, 2, vec_min((vec){0}, -logit) - rest);
}

static void maximize_bernoulli(const gann_spn_job *job, leaf_view at, const real *sums) {
  const real rounding = (real)spn_limits_of(0, sizeof(real) == sizeof(double)).rounding;
  const vec count = load_entry(at, sums, 0);
  const blend by = blend_for(job, count + 2 * (real)job->smoothing);
  vec chances[2];
  for (int k = 0; k < 2; k++) {
    vec old = vec_exp_bounded(load_entry(at, at.table, 1 + k));
    chances[k] = vec_max(rounding * old, fit_weights(by, old, load_entry(at, sums, 1 + k)));
  }
  store_entry(at, at.first, 0,
              vec_select(count > (real)SPN_LEAST_PROBABILITY,
                         vec_log_normal(chances[0] / chances[1]), load_entry(at, at.first, 0)));
  prepare_bernoulli(at);
}

// Here a channel's bins are in the lanes, as they lie among the parameters.
static void prepare_bins(const gann_spn_job *job, const spn_leaf *leaf) {
  const leaf_view at = view_leaf(job, leaf, 0);
  const int64_t size = leaf->size;
  for (int64_t c = 0; c < leaf->channels; c++) {
    const real *logits = at.first + c * size;
    vec top = vec_splat(-INFINITY), total = {0};
    for (int64_t k = 0; k < size; k += LANES)
      top = vec_select(vec_first_lanes(gann_min(size - k, LANES)),
                       vec_max(top, vec_load_up_to(logits + k, size - k)), top);
    top = vec_spread_max(top);
    for (int64_t k = 0; k < size; k += LANES)
      total += masked(vec_first_lanes(gann_min(size - k, LANES)),
                      vec_exp_bounded(vec_load_up_to(logits + k, size - k) - top));
    const real rest = vec_log(vec_spread_sum(total))[0];
    for (int64_t k = 0; k < size; k++) at.table[k * at.stride + c] = logits[k] - top[0] - rest;
  }
}

// As spn_maximize_bins.
static void maximize_bins(const gann_spn_job *job, leaf_view at, const real *sums, int64_t size) {
  vec total = {0}, possible = {0};
  for (int64_t k = 0; k < size; k++) {
    vec seen = load_entry(at, sums, k);
    total += seen;
    possible +=
        masked((load_entry(at, at.table, k) >= (real)SPN_RULED_OUT) | (seen > 0), vec_splat(1));
  }
  const blend by = blend_for(job, total + possible * (real)job->smoothing);
  for (int64_t k = 0; k < size; k++) {
    vec seen = load_entry(at, sums, k), old = load_entry(at, at.table, k);
    vec fitted = vec_log_normal(fit_weights(by, vec_exp_bounded(old), seen));
    store_entry(at, at.table, k,
                vec_select((old >= (real)SPN_RULED_OUT) | (seen > 0), fitted, old));
  }
}

static bool is_bernoulli(const spn_leaf *leaf) {
  return leaf->family == GANN_SPN_BINOMIAL && !spn_needs_doubles(leaf);
}

// Leaves take their columns in any order, so their parameters lie too scattered for the hardware's
// prefetcher.
GANN_INLINE void prefetch_ahead(const gann_spn_job *job, const spn_leaf *leaf) {
  enum { AHEAD = 16 };
  const spn_graph *graph = &job->model->graph;
  if (leaf - graph->leaves + AHEAD >= graph->leaf_count) return;
  for (int k = 0; k < 2; k++)
    prefetch_run((const real *)job->model->parameters.data + leaf[AHEAD].parameters[k],
                 leaf[AHEAD].channels);
  const int64_t table = leaf[AHEAD].table, size = 3L * leaf[AHEAD].channels;
  prefetch_run((const real *)job->model->tables.data + table, size);
  if (job->statistics.data) prefetch_run((const real *)job->statistics.data + table, size);
}

static void prepare_leaf(const gann_spn_job *job, const spn_leaf *leaf) {
  if (spn_has_bin_logits(leaf->family)) {
    prepare_bins(job, leaf);
  } else if (leaf->family == GANN_SPN_NORMAL) {
    prefetch_ahead(job, leaf);
    const real log_floor = (real)log(spn_floor(job->model, leaf, 0));
    for (int c = 0; c < leaf->channels; c += LANES)
      prepare_normal(view_leaf(job, leaf, c), log_floor);
  } else if (is_bernoulli(leaf)) {
    for (int c = 0; c < leaf->channels; c += LANES) prepare_bernoulli(view_leaf(job, leaf, c));
  } else {
    gann_spn_prepare_leaf(job, leaf);
  }
}

static void maximize_leaf(const gann_spn_job *job, const spn_leaf *leaf) {
  const real *sums = (const real *)job->statistics.data + leaf->table;
  if (spn_has_bin_logits(leaf->family)) {
    for (int c = 0; c < leaf->channels; c += LANES)
      maximize_bins(job, view_leaf(job, leaf, c), sums + c, leaf->size);
  } else if (leaf->family == GANN_SPN_NORMAL) {
    const real log_floor = (real)log(spn_floor(job->model, leaf, 0));
    for (int c = 0; c < leaf->channels; c += LANES)
      maximize_normal(job, view_leaf(job, leaf, c), sums + c, log_floor);
  } else if (is_bernoulli(leaf)) {
    for (int c = 0; c < leaf->channels; c += LANES)
      maximize_bernoulli(job, view_leaf(job, leaf, c), sums + c);
  } else {
    gann_spn_maximize_leaf(job, leaf);
  }
}

static void leaf_gradient(const gann_spn_job *job, const spn_leaf *leaf) {
  if (leaf->family != GANN_SPN_NORMAL) {
    gann_spn_leaf_gradient(job, leaf);
    return;
  }
  prefetch_ahead(job, leaf);
  const real *log_stds = (const real *)job->model->parameters.data + leaf->parameters[1];
  const real least = (real)log(spn_floor(job->model, leaf, 0));
  for (int64_t c = 0, count = leaf->channels; c < count; c += LANES) {
    const real *table = (const real *)job->model->tables.data + leaf->table + c;
    const real *sums = (const real *)job->statistics.data + leaf->table + c;
    real *grad = (real *)job->out.data + c;
    const int64_t left = count - c;
    vec factor = 2 * vec_load_up_to(table + 2 * count, left);
    vec spread = 2 * vec_load_up_to(sums + 2 * count, left) - vec_load_up_to(sums, left);
    vec_mask floored = vec_load_up_to(log_stds + c, left) <= least;
    vec_store_up_to(grad + leaf->parameters[0], factor * vec_load_up_to(sums + count, left), left);
    vec_store_up_to(grad + leaf->parameters[1], vec_select(floored, (vec){0}, spread), left);
  }
}

gann_status GANN_VARIANT(gann_spn_prepare)(const gann_spn_model *model) {
  return gann_spn_do(
      &(gann_spn_job){.leaf = prepare_leaf, .sum = prepare_sum, .model = &model->on_device});
}

gann_status GANN_VARIANT(gann_spn_gradient)(const gann_tensor *out, const gann_spn_model *model,
                                            const gann_tensor *statistics) {
  return gann_spn_do(&(gann_spn_job){.leaf = leaf_gradient,
                                     .sum = sum_gradient,
                                     .model = &model->on_device,
                                     .out = gann_spn_array(out),
                                     .statistics = gann_spn_array(statistics)});
}

gann_status GANN_VARIANT(gann_spn_fit)(const gann_spn_model *model, const gann_tensor *statistics,
                                       double step, double smoothing) {
  return gann_spn_do(&(gann_spn_job){.leaf = maximize_leaf,
                                     .sum = maximize_sum,
                                     .model = &model->on_device,
                                     .statistics = gann_spn_array(statistics),
                                     .step = step,
                                     .smoothing = smoothing});
}
