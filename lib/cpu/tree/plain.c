// The tree kernels as their formulae, in double precision on one thread.
#include <math.h>

#include "cpu/tree/variants.h"

static double get(const gann_tensor *x, int64_t index) {
  return gann_load(gann_data(x), x->dtype, index);
}

static void put(const gann_tensor *x, int64_t index, double value) {
  gann_store(gann_data(x), x->dtype, index, value);
}

static gann_status conv(const gann_tensor *out, const gann_tensor *x, const gann_tensor *links,
                        const gann_tensor *weight, const gann_tensor *bias, bool transposed) {
  int64_t nodes = gann_size(x, 0), inputs = gann_size(x, 1), outputs = gann_size(out, 1);
  for (int64_t n = 0; n < nodes; n++)
    for (int64_t o = 0; o < outputs; o++) {
      double sum = bias ? get(bias, o) : 0;
      for (int tap = 0; tap < GANN_TREE_TAPS; tap++) {
        int64_t source = gann_tree_neighbour(gann_data(links), n, tap, transposed);
        for (int64_t i = 0; source != GANN_NO_NODE && i < inputs; i++) {
          int64_t filter = transposed ? i * outputs + o : o * inputs + i;
          sum += get(weight, filter * GANN_TREE_TAPS + tap) * get(x, source * inputs + i);
        }
      }
      put(out, n * outputs + o, sum);
    }
  return GANN_OK;
}

static gann_status conv_weight_backward(const gann_tensor *grad_weight,
                                        const gann_tensor *grad_bias, const gann_tensor *grad,
                                        const gann_tensor *x, const gann_tensor *links) {
  int64_t nodes = gann_size(x, 0), inputs = gann_size(x, 1), outputs = gann_size(grad, 1);
  for (int64_t o = 0; o < outputs; o++) {
    double total = 0;
    for (int64_t n = 0; n < nodes; n++) total += get(grad, n * outputs + o);
    put(grad_bias, o, total);

    for (int64_t i = 0; i < inputs; i++)
      for (int tap = 0; tap < GANN_TREE_TAPS; tap++) {
        double sum = 0;
        for (int64_t n = 0; n < nodes; n++) {
          int64_t source = gann_tree_neighbour(gann_data(links), n, tap, false);
          if (source == GANN_NO_NODE) continue;
          sum += get(grad, n * outputs + o) * get(x, source * inputs + i);
        }
        put(grad_weight, (o * inputs + i) * GANN_TREE_TAPS + tap, sum);
      }
  }
  return GANN_OK;
}

// The elements first + k step, for k below count, of one tree: a channel, or all of them.
typedef struct group {
  int64_t first, step, count;
} group;

static group group_of(const gann_tensor *starts, int64_t channels, int64_t tree, int64_t channel,
                      bool whole_tree) {
  const int64_t *start = (const int64_t *)gann_data(starts) + tree;
  int64_t first = start[0] * channels, rows = start[1] - start[0];
  return whole_tree ? (group){first, 1, rows * channels} : (group){first + channel, channels, rows};
}

#define FOR_EACH(index, elements)                                                                  \
  for (int64_t index = (elements).first, end = (index) + (elements).count * (elements).step;       \
       (index) < end; (index) += (elements).step)

static double sum_of(const gann_tensor *x, group elements) {
  double sum = 0;
  FOR_EACH(i, elements) sum += get(x, i);
  return sum;
}

// One element on its way through the norm.
typedef struct normalised {
  double deviation, gamma;
  double u, affine; // before and after gamma and beta
} normalised;

static normalised normalise(const gann_tree_norm_call *call, int64_t tree, int64_t index) {
  int64_t channels = gann_size(call->x, 1), c = index % channels;
  double mean = get(call->moments, 2 * tree * channels + c);
  normalised e = {.deviation = get(call->moments, (2 * tree + 1) * channels + c),
                  .gamma = get(call->gamma, c)};
  e.u = (get(call->x, index) - mean) * gann_inverse_or_zero(e.deviation + call->options.eps);
  e.affine = e.gamma * e.u + get(call->beta, c);
  return e;
}

static gann_status norm(const gann_tensor *out, const gann_tree_norm_call *call) {
  int64_t trees = gann_size(call->moments, 0), channels = gann_size(out, 1);
  bool whole_tree = call->options.kind == GANN_TREE_LAYER_NORM;
  for (int64_t tree = 0; tree < trees; tree++)
    for (int64_t c = 0; c < channels; c++) {
      group peers = group_of(call->starts, channels, tree, c, whole_tree);
      double mean = sum_of(call->x, peers) / (double)peers.count, squares = 0;
      FOR_EACH(i, peers) squares += (get(call->x, i) - mean) * (get(call->x, i) - mean);
      put(call->moments, 2 * tree * channels + c, mean);
      put(call->moments, (2 * tree + 1) * channels + c, sqrt(squares / (double)peers.count));

      group column = group_of(call->starts, channels, tree, c, false);
      FOR_EACH(i, column) {
        double affine = normalise(call, tree, i).affine;
        put(out, i, gann_tree_rectify(affine, affine, call->options.negative_slope));
      }
    }
  return GANN_OK;
}

static gann_status norm_backward(const gann_tensor *grad, const gann_tensor *sums,
                                 const gann_tree_norm_call *call) {
  int64_t trees = gann_size(sums, 0), channels = gann_size(grad, 1);
  bool whole_tree = call->options.kind == GANN_TREE_LAYER_NORM;
  double slope = call->options.negative_slope;
  double mean_h = 0, mean_hu = 0;
  for (int64_t tree = 0; tree < trees; tree++)
    for (int64_t c = 0; c < channels; c++) {
      if (c == 0 || !whole_tree) {
        group peers = group_of(call->starts, channels, tree, c, whole_tree);
        mean_h = mean_hu = 0;
        FOR_EACH(i, peers) {
          normalised e = normalise(call, tree, i);
          double h = e.gamma * gann_tree_rectify(e.affine, get(grad, i), slope);
          mean_h += h / (double)peers.count;
          mean_hu += h * e.u / (double)peers.count;
        }
      }

      group column = group_of(call->starts, channels, tree, c, false);
      double sum_g = 0, sum_gu = 0;
      FOR_EACH(i, column) {
        normalised e = normalise(call, tree, i);
        double g = gann_tree_rectify(e.affine, get(grad, i), slope);
        sum_g += g;
        sum_gu += g * e.u;
        put(grad, i,
            (e.gamma * g - mean_h) * gann_inverse_or_zero(e.deviation + call->options.eps) -
                e.u * mean_hu * gann_inverse_or_zero(e.deviation));
      }
      put(sums, 2 * tree * channels + c, sum_g);
      put(sums, (2 * tree + 1) * channels + c, sum_gu);
    }
  return GANN_OK;
}

static double max_of(const gann_tensor *x, group elements) {
  double largest = -INFINITY;
  FOR_EACH(i, elements) {
    if (get(x, i) > largest || isnan(get(x, i))) largest = get(x, i);
  }
  return largest;
}

static gann_status pool(const gann_tensor *out, const gann_tensor *x, const gann_tensor *starts,
                        gann_tree_pool_kind kind) {
  int64_t channels = gann_size(out, 1);
  for (int64_t o = 0; o < gann_numel(out); o++) {
    group column = group_of(starts, channels, o / channels, o % channels, false);
    double divisor = kind == GANN_TREE_AVERAGE_POOL ? (double)column.count : 1;
    put(out, o, kind == GANN_TREE_MAX_POOL ? max_of(x, column) : sum_of(x, column) / divisor);
  }
  return GANN_OK;
}

static gann_status pool_backward(const gann_tensor *grad_x, const gann_tensor *grad,
                                 const gann_tensor *x, const gann_tensor *pooled,
                                 const gann_tensor *starts, gann_tree_pool_kind kind) {
  int64_t channels = gann_size(grad, 1);
  bool everyone = kind != GANN_TREE_MAX_POOL;
  for (int64_t o = 0; o < gann_numel(grad); o++) {
    group column = group_of(starts, channels, o / channels, o % channels, false);
    double sharers = 0;
    FOR_EACH(i, column) sharers += everyone || get(x, i) == get(pooled, o);
    if (kind == GANN_TREE_SUM_POOL) sharers = 1;
    FOR_EACH(i, column) {
      put(grad_x, i, everyone || get(x, i) == get(pooled, o) ? get(grad, o) / sharers : 0);
    }
  }
  return GANN_OK;
}

const gann_tree_kernels gann_tree_plain = {
    .conv = conv,
    .conv_weight_backward = conv_weight_backward,
    .norm = norm,
    .norm_backward = norm_backward,
    .pool = pool,
    .pool_backward = pool_backward,
};
