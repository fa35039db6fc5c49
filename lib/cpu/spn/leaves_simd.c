// A block's pass through a product of leaves. No leaf's own values are stored.
#include "cpu/spn/matrices.h"
#include "cpu/spn/tuned.h"

// spn_observe for a column of whole numbers from 0 to `most` that needs no factorials.
static void observe_choices(const block *b, const spn_leaf *leaf, real most) {
  for (int64_t v = 0; v < b->width; v++) {
    vec x = b->columns[leaf->column * b->width + v], inside = masked((x >= 0) & (x <= most), x);
    vec_mask present = x == __builtin_convertvector(__builtin_convertvector(inside, vec_mask), vec);
    observations_of(b, leaf, PRESENT)[v] = masked(present, vec_splat(1));
    observations_of(b, leaf, T1)[v] = masked(present, x);
    observations_of(b, leaf, T2)[v] = masked(present, most - x);
    observations_of(b, leaf, BASE)[v] = masked(~present & (x == x), vec_splat(-INFINITY));
  }
}

// A histogram's bin takes the place of a category, and its width goes into the base.
static void observe_bins(const block *b, const spn_leaf *leaf) {
  const real *edges = b->parameters + leaf->edges;
  for (int64_t v = 0; v < b->width; v++) {
    const vec x = b->columns[leaf->column * b->width + v], end = vec_splat(edges[leaf->size]);
    vec_mask present = (x >= edges[0]) & (leaf->whole ? x < end : x <= end);
    vec size = vec_min(vec_abs(x), vec_splat(REAL_WHOLE));
    if (leaf->whole) present &= (size + REAL_WHOLE) - REAL_WHOLE == size;
    int32_t bins[LANES] = {0};
    for (int count = leaf->size; count > 1; count -= count / 2)
      for (int i = 0; i < LANES; i++) bins[i] += (x[i] >= edges[bins[i] + count / 2]) * (count / 2);
    vec bin = {0}, width = {0};
    for (int i = 0; i < LANES; i++) {
      bin[i] = (real)bins[i];
      width[i] = edges[bins[i] + 1] - edges[bins[i]];
    }
    observations_of(b, leaf, PRESENT)[v] = masked(present, vec_splat(1));
    observations_of(b, leaf, T1)[v] = bin;
    observations_of(b, leaf, BASE)[v] =
        masked(x == x, vec_select(present, -vec_log(width), vec_splat(-INFINITY)));
  }
}

// Takes each column's logs and factorials once, however many leaves read it.
void GANN_VARIANT(gann_spn_observe_columns)(const block *b) {
  for (int i = 0; i < b->graph->leaf_count; i++) {
    const spn_leaf *leaf = &b->graph->leaves[i];
    if (leaf->repeats || !needs_observing(leaf)) continue;
    if (spn_needs_doubles(leaf))
      GANN_VARIANT(gann_spn_observe_doubles)(b, leaf);
    else if (leaf->family == GANN_SPN_HISTOGRAM)
      observe_bins(b, leaf);
    else
      observe_choices(b, leaf, spn_has_bins(leaf->family) ? (real)(leaf->size - 1) : 1);
  }
}

static void add_bernoulli_leaf(const block *b, const spn_leaf *leaf, vec *restrict out) {
  const int64_t width = b->width, count = leaf->channels;
  const real *log_one = b->tables + leaf->table + count, *log_zero = log_one + count;
  for (int64_t v = 0; v < width; v++) {
    vec_mask one = observations_of(b, leaf, T1)[v] != 0,
             zero = observations_of(b, leaf, T2)[v] != 0;
    for (int64_t c = 0; c < count; c++)
      out[c * width + v] +=
          masked(one, vec_splat(log_one[c])) + masked(zero, vec_splat(log_zero[c]));
  }
}

static void add_categorical_leaf(const block *b, const spn_leaf *leaf, vec *restrict out) {
  const int64_t count = leaf->channels, stride = gann_round_up(count, LANES);
  const real *present = (const real *)observations_of(b, leaf, PRESENT);
  const real *category = (const real *)observations_of(b, leaf, T1);
  for (int64_t r = 0; r < b->rows; r++) {
    const real *entry = b->tables + leaf->table + (int64_t)category[r] * count;
    for (int64_t c = 0; c < count; c += LANES)
      vec_store(b->by_row + r * stride + c,
                masked(vec_splat(present[r]) != 0, vec_load_up_to(entry + c, count - c)));
  }
  GANN_VARIANT(gann_spn_read_rows)(b, b->channels, b->by_row, stride, count, 0);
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
  for (int64_t c = 0; leaf->family != GANN_SPN_MULTIVARIATE_NORMAL && c < leaf->channels; c++)
    for (int64_t v = 0; v < b->width; v++)
      out[c * b->width + v] += masked(x[v] != x[v], vec_splat(b->peaks[leaf->table + c]));
}

// Adds a leaf that is not Normal.
static void add_leaf(const block *b, const spn_leaf *leaf, vec *out, vec *offset) {
  if (spn_needs_doubles(leaf)) {
    GANN_VARIANT(gann_spn_add_double_leaf)(b, leaf, out);
    return;
  }
  switch (leaf->family) {
  case GANN_SPN_MULTIVARIATE_NORMAL: add_multivariate_leaf(b, leaf, out); break;
  case GANN_SPN_CAUCHY: GANN_VARIANT(gann_spn_add_cauchy_leaf)(b, leaf, out); break;
  case GANN_SPN_HISTOGRAM:
  case GANN_SPN_DISCRETE_LOGISTIC:
  case GANN_SPN_CATEGORICAL: add_categorical_leaf(b, leaf, out); break;
  default: add_bernoulli_leaf(b, leaf, out);
  }
  if (needs_observing(leaf))
    for (int64_t v = 0; v < b->width; v++) offset[v] += observations_of(b, leaf, BASE)[v];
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

void GANN_VARIANT(gann_spn_leaves_forward)(const block *b, const spn_node *node) {
  enum { LONGEST_RUN = 64 }; // whose tables and columns stay in the cache
  const spn_leaf *first = b->graph->leaves + node->first, *end = first + node->count;
  vec *out = values_of(b, node), *offset = offset_of(b, node);
  prefetch_leaves(b, node->first + node->count, node->count);
  if (first == end || first->family != GANN_SPN_NORMAL) fill(out, node->channels * b->width, 0);
  fill(offset, b->width, 0);
  for (const spn_leaf *leaf = first, *next; leaf < end; leaf = next) {
    next = leaf + 1;
    if (leaf->family != GANN_SPN_NORMAL) {
      add_leaf(b, leaf, out, offset);
      continue;
    }
    while (next < end && next - leaf < LONGEST_RUN && next->family == GANN_SPN_NORMAL) next++;
    GANN_VARIANT(gann_spn_add_normal_leaves)(b, leaf, next, leaf == first, out);
  }
  for (const spn_leaf *leaf = first; b->peaks && leaf < end; leaf++) add_peaks(b, leaf, out);
  set_linear(b, node, node->root < 0 && !b->peaks && try_linear(b, node));
}

static void bernoulli_backward(const block *b, const spn_leaf *leaf, const vec *flows) {
  count_pairs((counting){.counts = b->statistics + leaf->table,
                         .left = observations_of(b, leaf, PRESENT),
                         .right = flows,
                         .lefts = BASE - PRESENT,
                         .rights = leaf->channels,
                         .width = b->width});
}

// The flows are `by_row`, where a row's go to its category's counts together.
static void categorical_backward(const block *b, const spn_leaf *leaf) {
  const int64_t count = leaf->channels, stride = gann_round_up(count, LANES);
  const real *present = (const real *)observations_of(b, leaf, PRESENT);
  const real *category = (const real *)observations_of(b, leaf, T1);
  for (int64_t r = 0; r < b->rows; r++) {
    real *counts = b->statistics + leaf->table + (int64_t)category[r] * count;
    const real *flows = b->by_row + r * stride;
    int64_t c = 0;
    for (; c + LANES <= count; c += LANES)
      vec_store(counts + c, vec_load(counts + c) + vec_load(flows + c) * present[r]);
    for (; c < count; c += 4) add_quad(counts + c, (quad){0} + present[r], flows + c, count - c);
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

void GANN_VARIANT(gann_spn_leaves_backward)(const block *b, const spn_node *node) {
  const vec *flows = flows_of(b, node);
  bool arranged = false;
  for (int i = 0; i < node->count; i++) {
    const spn_leaf *leaf = &b->graph->leaves[node->first + i];
    if (is_located(leaf)) continue;
    prefetch_leaves(b, node->first + i - node->count, 1);
    open_statistics(b, leaf->table, (int64_t)spn_table_rows(leaf) * leaf->channels);
    switch (leaf->family) {
    case GANN_SPN_MULTIVARIATE_NORMAL: multivariate_backward(b, leaf, flows); break;
    case GANN_SPN_HISTOGRAM:
    case GANN_SPN_DISCRETE_LOGISTIC:
    case GANN_SPN_CATEGORICAL:
      if (!arranged) GANN_VARIANT(gann_spn_arrange_by_row)(b, flows, node->channels);
      arranged = true;
      categorical_backward(b, leaf);
      break;
    default:
      if (spn_needs_doubles(leaf))
        GANN_VARIANT(gann_spn_double_leaf_backward)(b, leaf, flows);
      else
        bernoulli_backward(b, leaf, flows);
    }
  }
  GANN_VARIANT(gann_spn_located_leaves_backward)(b, node);
}
