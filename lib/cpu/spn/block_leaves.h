// A block's pass through a product of leaves. No leaf's own values are stored, and a distance from
// a mean is taken before it is squared, so data far from zero keeps its precision.
#pragma once

#include "cpu/spn/block.h"
#include "spn/leaves.h"

GANN_INLINE vec *observations_of(const block *b, const spn_leaf *leaf, int which) {
  return b->observations + ((int64_t)leaf->column * OBSERVATIONS + which) * b->width;
}

// Takes each column's logs and factorials once, however many leaves read it.
static void observe_columns(const block *b) {
  int64_t lanes = lanes_of(b);
  for (const spn_leaf *leaf = b->graph->leaves; leaf < b->graph->leaves + b->graph->leaf_count;
       leaf++) {
    if (leaf->repeats || spn_has_scale(leaf->family) ||
        leaf->family == GANN_SPN_MULTIVARIATE_NORMAL)
      continue;
    const real *x = (const real *)(b->columns + leaf->column * b->width);
    real *out = (real *)observations_of(b, leaf, 0);
    for (int64_t r = 0; r < lanes; r++) {
      spn_observation seen = spn_observe(leaf->family, leaf->size, x[r]);
      out[PRESENT * lanes + r] = seen.base > -INFINITY;
      out[T1 * lanes + r] = (real)seen.t1;
      out[T2 * lanes + r] = (real)seen.t2;
      out[BASE * lanes + r] = isnan(x[r]) ? 0 : (real)seen.base;
    }
  }
}

GANN_INLINE vec located_log_density(gann_spn_family family, vec x, real c0, real c1, real c2) {
  vec d = x - c1;
  return family == GANN_SPN_NORMAL ? c0 + (c2 * d) * d : c0 - vec_log(1 + (c2 * d) * (c2 * d));
}

// Adds one or two Normal or Cauchy leaves, which then share a pass over `out`, or starts it.
GANN_INLINE void add_located_leaves(const block *b, const spn_leaf *leaves, gann_spn_family family,
                                    int count, bool starts, vec *restrict out) {
  const int64_t width = b->width, channels = leaves->channels;
  for (int64_t v = 0; v < width; v += 2) {
    vec x[2][2];
    vec_mask seen[2][2];
    for (int n = 0; n < count; n++) {
      for (int k = 0; k < 2; k++) {
        x[n][k] = b->columns[leaves[n].column * width + v + k];
        seen[n][k] = x[n][k] == x[n][k];
        if (family == GANN_SPN_CAUCHY) x[n][k] = masked(seen[n][k], x[n][k]); // log is slow on NaN
      }
    }
    const real *tables[2] = {b->tables + leaves[0].table, b->tables + leaves[count - 1].table};
    for (int64_t c = 0; c < channels; c++) {
      vec *at = out + c * width + v, total[2];
      for (int n = 0; n < count; n++) {
        real c0 = tables[n][c], c1 = tables[n][channels + c], c2 = tables[n][2 * channels + c];
        for (int k = 0; k < 2; k++) {
          vec value = masked(seen[n][k], located_log_density(family, x[n][k], c0, c1, c2));
          total[k] = n ? total[k] + value : value;
        }
      }
      for (int k = 0; k < 2; k++) at[k] = starts ? total[k] : at[k] + total[k];
    }
  }
}

static void add_linear_leaf(const block *b, const spn_leaf *leaf, vec *restrict out) {
  const int64_t width = b->width, count = leaf->channels;
  const real *table = b->tables + leaf->table;
  for (int64_t v = 0; v < width; v++) {
    vec t1 = observations_of(b, leaf, T1)[v], t2 = observations_of(b, leaf, T2)[v];
    vec_mask present = observations_of(b, leaf, PRESENT)[v] != 0, has1 = t1 != 0, has2 = t2 != 0;
    for (int64_t c = 0; c < count; c++)
      out[c * width + v] += masked(present, vec_splat(table[c])) +
                            masked(has1, t1 * table[count + c]) +
                            masked(has2, t2 * table[2 * count + c]);
  }
}

static void add_categorical_leaf(const block *b, const spn_leaf *leaf, vec *restrict out) {
  const int64_t count = leaf->channels, stride = gann_round_up(count, LANES);
  const real *present = (const real *)observations_of(b, leaf, PRESENT);
  const real *category = (const real *)observations_of(b, leaf, T1);
  for (int64_t r = 0; r < lanes_of(b); r++) {
    const real *entry = b->tables + leaf->table + (int64_t)category[r] * count;
    for (int64_t c = 0; c < count; c += LANES)
      vec_store(b->by_row + r * stride + c,
                masked(vec_splat(present[r]) != 0, vec_load_up_to(entry + c, count - c)));
  }
  transpose((real *)b->channels, lanes_of(b), b->by_row, stride, lanes_of(b), count);
  for (int64_t i = 0; i < count * b->width; i++) out[i] += b->channels[i];
}

static void add_multivariate_leaf(const block *b, const spn_leaf *leaf, vec *out) {
  spn_gaussian g;
  for (int c = 0; c < leaf->channels; c++) {
    spn_load_gaussian(&g, b->model, leaf, c);
    for (int64_t r = 0; r < b->rows; r++) {
      double value = spn_condition(&g, lane_of(b, b->columns + leaf->column * b->width, r));
      spn_add(lane_of(b, out, r), c, b->peaks ? value + g.log_peak : value);
    }
  }
}

static void add_peaks(const block *b, const spn_leaf *leaf, vec *out) {
  const vec *x = b->columns + leaf->column * b->width;
  for (int64_t c = 0; c < leaf->channels; c++)
    for (int64_t v = 0; v < b->width; v++)
      out[c * b->width + v] += masked(x[v] != x[v], vec_splat(b->peaks[leaf->table + c]));
}

static void add_leaf(const block *b, const spn_leaf *leaf, vec *out, vec *offset) {
  switch (leaf->family) {
  case GANN_SPN_MULTIVARIATE_NORMAL: add_multivariate_leaf(b, leaf, out); return;
  case GANN_SPN_NORMAL: add_located_leaves(b, leaf, GANN_SPN_NORMAL, 1, false, out); break;
  case GANN_SPN_CAUCHY: add_located_leaves(b, leaf, GANN_SPN_CAUCHY, 1, false, out); break;
  case GANN_SPN_CATEGORICAL: add_categorical_leaf(b, leaf, out); break;
  default: add_linear_leaf(b, leaf, out);
  }
  if (!spn_has_scale(leaf->family))
    for (int64_t v = 0; v < b->width; v++) offset[v] += observations_of(b, leaf, BASE)[v];
  if (b->peaks) add_peaks(b, leaf, out);
}

// Turns a node's logs into probabilities, if they lie close enough together.
static bool try_linear(const block *b, const spn_node *node) {
  const int64_t width = b->width, end = node->channels * width;
  vec *values = values_of(b, node), peak[MAX_WIDTH];
  for (int64_t v = 0; v < width; v++) {
    vec least = values[v], most = least;
    vec_mask numbers = least == least;
    for (int64_t i = v + width; i < end; i += width) {
      least = vec_min(least, values[i]);
      most = vec_max(most, values[i]);
      numbers &= values[i] == values[i];
    }
    if (vec_any(~(numbers & (least - most > LOG_LEAST_LINEAR)))) return false;
    peak[v] = most;
  }
  for (int64_t i = 0; i < end; i += width)
    for (int64_t v = 0; v < width; v++) values[i + v] = vec_exp_bounded(values[i + v] - peak[v]);
  for (int64_t v = 0; v < width; v++) values[end + v] += peak[v];
  return true;
}

static bool is_normal_pair(const block *b, const spn_leaf *leaf, const spn_leaf *end) {
  return !b->peaks && end - leaf >= 2 && leaf[0].family == GANN_SPN_NORMAL &&
         leaf[1].family == GANN_SPN_NORMAL;
}

static void leaves_forward(const block *b, const spn_node *node) {
  const spn_leaf *leaf = b->graph->leaves + node->first, *end = leaf + node->count;
  vec *out = values_of(b, node), *offset = offset_of(b, node);
  if (is_normal_pair(b, leaf, end)) {
    add_located_leaves(b, leaf, GANN_SPN_NORMAL, 2, true, out);
    leaf += 2;
  } else {
    fill(out, node->channels * b->width, 0);
  }
  fill(offset, b->width, 0);
  while (leaf < end) {
    bool pair = is_normal_pair(b, leaf, end);
    if (pair)
      add_located_leaves(b, leaf, GANN_SPN_NORMAL, 2, false, out);
    else
      add_leaf(b, leaf, out, offset);
    leaf += pair ? 2 : 1;
  }
  set_linear(b, node, node->root < 0 && !b->peaks && try_linear(b, node));
}

// Sums the three statistics over the rows, with the channels in the lanes. The flows are `by_row`,
// and t1 and t2 are zero where a value is not present.
GANN_INLINE void accumulate_triple(const block *b, const spn_leaf *leaf, gann_spn_family family,
                                   int64_t stride, const real *present, const real *t1,
                                   const real *t2) {
  const int64_t count = leaf->channels, lanes = lanes_of(b);
  const real *table = b->tables + leaf->table;
  for (int64_t c = 0; c < count; c += LANES) {
    vec center = vec_load_up_to(table + count + c, count - c);
    vec inverse_scale = vec_load_up_to(table + 2 * count + c, count - c);
    vec sums[2][3] = {0}; // even and odd rows, so that neither waits for the other
    for (int64_t pair = 0; pair < lanes; pair += 2) {
      for (int k = 0; k < 2; k++) {
        int64_t r = pair + k;
        vec flow = vec_load(b->by_row + r * stride + c) * present[r], d = t1[r] - center;
        sums[k][0] += flow;
        if (family == GANN_SPN_NORMAL) {
          sums[k][1] += flow * d;
          sums[k][2] += (flow * d) * d;
        } else if (family == GANN_SPN_CAUCHY) {
          vec z = d * inverse_scale, share = flow / (1 + z * z);
          sums[k][1] += share * z;
          sums[k][2] += share;
        } else {
          sums[k][1] += flow * t1[r];
          sums[k][2] += flow * t2[r];
        }
      }
    }
    for (int s = 0; s < 3; s++)
      add_statistics(b->statistics + leaf->table + s * count + c, sums[0][s] + sums[1][s],
                     count - c);
  }
}

GANN_INLINE void located_backward(const block *b, const spn_leaf *leaf, gann_spn_family family,
                                  int64_t stride, const vec *flows) {
  const int64_t width = b->width, count = leaf->channels;
  vec present[MAX_WIDTH], value[MAX_WIDTH];
  for (int64_t v = 0; v < width; v++) {
    vec x = b->columns[leaf->column * width + v];
    vec_mask finite = vec_abs(x) < (real)INFINITY;
    present[v] = masked(finite, vec_splat(1));
    value[v] = masked(finite, x);
  }
  accumulate_triple(b, leaf, family, stride, (const real *)present, (const real *)value, NULL);

  const real *table = b->tables + leaf->table;
  for (int64_t v = 0; b->column_grads && v < width; v++) {
    vec slope = {0};
    for (int64_t c = 0; c < count; c++) {
      vec flow = flows[c * width + v], d = value[v] - table[count + c];
      real c2 = table[2 * count + c];
      slope += family == GANN_SPN_NORMAL ? flow * d * c2
                                         : -flow * (d * c2) * c2 / (1 + (d * c2) * (d * c2));
    }
    b->column_grads[leaf->column * width + v] += masked(present[v] != 0, 2 * slope);
  }
}

static void linear_backward(const block *b, const spn_leaf *leaf, int64_t stride,
                            const vec *flows) {
  accumulate_triple(
      b, leaf, GANN_SPN_GAMMA, stride, (const real *)observations_of(b, leaf, PRESENT),
      (const real *)observations_of(b, leaf, T1), (const real *)observations_of(b, leaf, T2));
  bool discrete = leaf->family == GANN_SPN_BINOMIAL || leaf->family == GANN_SPN_POISSON;
  const real *table = b->tables + leaf->table;
  for (int64_t v = 0; b->column_grads && !discrete && v < b->width; v++) {
    vec first = {0}, second = {0}, x = b->columns[leaf->column * b->width + v];
    for (int64_t c = 0; c < leaf->channels; c++) {
      first += flows[c * b->width + v] * table[leaf->channels + c];
      second += flows[c * b->width + v] * table[2L * leaf->channels + c];
    }
    vec slope = first / x + (leaf->family == GANN_SPN_BETA ? second / (x - 1) : second);
    b->column_grads[leaf->column * b->width + v] +=
        masked(observations_of(b, leaf, PRESENT)[v] != 0, slope);
  }
}

static void categorical_backward(const block *b, const spn_leaf *leaf, int64_t stride) {
  const real *present = (const real *)observations_of(b, leaf, PRESENT);
  const real *category = (const real *)observations_of(b, leaf, T1);
  for (int64_t r = 0; r < b->rows; r++) {
    real *counts = b->statistics + leaf->table + (int64_t)category[r] * leaf->channels;
    for (int64_t c = 0; c < leaf->channels; c += LANES)
      add_statistics(counts + c, vec_load(b->by_row + r * stride + c) * present[r],
                     leaf->channels - c);
  }
}

static void multivariate_backward(const block *b, const spn_leaf *leaf, const vec *flows) {
  spn_array statistics = {b->statistics, 1, b->model->tables.wide};
  double unwanted[SPN_MAX_WIDTH] = {0};
  spn_gaussian g;
  for (int c = 0; c < leaf->channels; c++) {
    spn_load_gaussian(&g, b->model, leaf, c);
    for (int64_t r = 0; r < b->rows; r++) {
      double flow = spn_get(lane_of(b, flows, r), c);
      spn_array x = lane_of(b, b->columns + leaf->column * b->width, r);
      if (flow == 0 || spn_condition(&g, x) == -INFINITY) continue;
      spn_array x_grad = b->column_grads ? lane_of(b, b->column_grads + leaf->column * b->width, r)
                                         : (spn_array){unwanted, 1, true};
      spn_accumulate_gaussian(spn_leaf_table(statistics, leaf, c), x_grad, &g, flow);
    }
  }
}

static void leaves_backward(const block *b, const spn_node *node) {
  const vec *flows = flows_of(b, node);
  int64_t stride = arrange_by_row(b, flows, node->channels);
  for (int i = 0; i < node->count; i++) {
    const spn_leaf *leaf = &b->graph->leaves[node->first + i];
    switch (leaf->family) {
    case GANN_SPN_NORMAL: located_backward(b, leaf, GANN_SPN_NORMAL, stride, flows); break;
    case GANN_SPN_CAUCHY: located_backward(b, leaf, GANN_SPN_CAUCHY, stride, flows); break;
    case GANN_SPN_CATEGORICAL: categorical_backward(b, leaf, stride); break;
    case GANN_SPN_MULTIVARIATE_NORMAL: multivariate_backward(b, leaf, flows); break;
    default: linear_backward(b, leaf, stride, flows);
    }
  }
}
