// The tuned `prepare`, `gradient` and `maximize`, with the channels in the lanes. Sums and Normal
// leaves can hold so many parameters that these cost as much as a batch; the rest is plain code.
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

// As spn_fit_logit.
GANN_INLINE vec fit_logits(const gann_spn_job *job, vec old, vec seen, vec total, int64_t inputs) {
  const real least = (real)SPN_LEAST_PROBABILITY;
  vec mass = total + (real)((double)inputs * job->smoothing);
  vec weight = old + (real)job->step * ((seen + (real)job->smoothing) / mass - old);
  return vec_log(vec_max(vec_splat(least), vec_select(mass > least, weight, old)));
}

// From a sum's counts, the gradient of its logits, or if `fits`, their new values.
GANN_INLINE void use_counts(const gann_spn_job *job, const spn_node *sum, bool fits) {
  enum { GROUP = 16 }; // vectors of channels, so that most sums are read straight through
  const int64_t count = sum->channels, size = sum->inputs * count;
  const real *weights = (const real *)job->model->tables.data + sum->table;
  const real *counts = (const real *)job->statistics.data + sum->table;
  real *out = (real *)(fits ? job->model->parameters : job->out).data + sum->logits;
  for (int64_t first = 0; first < count; first += (int64_t)GROUP * LANES) {
    const int64_t end = gann_min(count, first + (int64_t)GROUP * LANES);
    vec totals[GROUP];
    for (int64_t c = first, v = 0; c < end; c += LANES, v++)
      totals[v] = vec_load_up_to(counts + c, end - c);
    for (int64_t i = count; i < size; i += count)
      for (int64_t c = first, v = 0; c < end; c += LANES, v++)
        totals[v] += vec_load_up_to(counts + i + c, end - c);
    for (int64_t i = 0; i < size; i += count) {
      for (int64_t c = first, v = 0; c < end; c += LANES, v++) {
        vec seen = vec_load_up_to(counts + i + c, end - c),
            weight = vec_load_up_to(weights + i + c, end - c);
        vec_store_up_to(out + i + c,
                        fits ? fit_logits(job, weight, seen, totals[v], sum->inputs)
                             : seen - totals[v] * weight,
                        end - c);
      }
    }
  }
}

static void sum_gradient(const gann_spn_job *job, const spn_node *sum) {
  use_counts(job, sum, false);
}

static void maximize_sum(const gann_spn_job *job, const spn_node *sum) {
  use_counts(job, sum, true);
}

static void prepare_leaf(const gann_spn_job *job, const spn_leaf *leaf) {
  if (leaf->family != GANN_SPN_NORMAL) {
    gann_spn_prepare_leaf(job, leaf);
    return;
  }
  const real *parameters = job->model->parameters.data;
  const vec least = vec_splat((real)log(spn_floor(job->model, leaf, 0)));
  for (int64_t c = 0, count = leaf->channels; c < count; c += LANES) {
    real *table = (real *)job->model->tables.data + leaf->table + c;
    vec mean = vec_load_up_to(parameters + leaf->parameters[0] + c, count - c);
    vec log_std = vec_max(least, vec_load_up_to(parameters + leaf->parameters[1] + c, count - c));
    vec_store_up_to(table, -log_std - (real)SPN_LOG_SQRT_2PI, count - c);
    vec_store_up_to(table + count, mean, count - c);
    vec_store_up_to(table + 2 * count, vec_exp(-log_std) * (real)M_SQRT1_2, count - c);
  }
}

static void leaf_gradient(const gann_spn_job *job, const spn_leaf *leaf) {
  if (leaf->family != GANN_SPN_NORMAL) {
    gann_spn_leaf_gradient(job, leaf);
    return;
  }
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
  return gann_spn_maximize_with(maximize_sum, model, statistics, step, smoothing);
}
