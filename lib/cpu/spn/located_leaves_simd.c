// Normal and Cauchy leaves, which have a location and a scale. A distance from a mean is taken
// before it is squared, so data far from zero keeps its precision.
#include "cpu/spn/tuned.h"

// log(1 + z^2).
GANN_INLINE vec cauchy_penalty(vec z) {
  vec_mask vast = vec_abs(z) > (real)1e18; // z^2 would overflow, and the 1 beside it is nothing
  if (!vec_any(vast)) return vec_log(1 + z * z);
  vec logs = vec_log(vec_select(vast, vec_abs(z), 1 + z * z));
  return logs + masked(vast, logs);
}

// One leaf's `count` channels, on two vectors of rows. A missing value gets z = 0, and no c0.
GANN_INLINE void add_located_leaf(tile *t, const vec x[2], const real *table, int64_t channels,
                                  gann_spn_family family, int count, bool has_holes) {
  GANN_UNROLL for (int k = 0; k < 2; k++) {
    const vec present = has_holes ? masked(x[k] == x[k], vec_splat(1)) : vec_splat(1);
    const vec value = has_holes ? masked(x[k] == x[k], x[k]) : x[k];
    GANN_UNROLL for (int i = 0; i < count; i++) {
      vec z = (value - present * table[channels + i]) * table[2 * channels + i];
      t->sums[i][k] += present * table[i];
      t->sums[i][k] -= family == GANN_SPN_NORMAL ? z * z : cauchy_penalty(z);
    }
  }
}

// Consecutive leaves of one family, on the two vectors of rows from v on.
typedef struct leaf_run {
  const spn_leaf *first, *end;
  int64_t v;
  bool starts; // it overwrites `out`, and otherwise adds to it
  vec *out;
} leaf_run;

GANN_INLINE const vec *column_of(const block *b, const spn_leaf *leaf) {
  return b->columns + leaf->column * b->width;
}

GANN_INLINE void finish_channels(const block *b, leaf_run run, tile *t, int64_t c, int count) {
  real *at = (real *)(run.out + c * b->width + run.v);
  if (!run.starts) tile_add(t, count, 2, at, lanes_of(b));
  tile_store(t, count, 2, at, lanes_of(b));
}

// For `count` channels from c on, which stay in registers while the leaves go by.
GANN_INLINE void add_located_channels(const block *b, leaf_run run, gann_spn_family family,
                                      int64_t c, int count) {
  const int64_t channels = run.first->channels;
  tile t;
  tile_clear(&t, count, 2);
  for (const spn_leaf *leaf = run.first; leaf < run.end; leaf++) {
    const real *table = b->tables + leaf->table + c;
    const vec *x = column_of(b, leaf) + run.v;
    if (vec_any((x[0] != x[0]) | (x[1] != x[1])))
      add_located_leaf(&t, x, table, channels, family, count, true);
    else
      add_located_leaf(&t, x, table, channels, family, count, false);
  }
  finish_channels(b, run, &t, c, count);
}

// The same for Normal leaves with no missing value. All rows then share the sum of the constants.
GANN_INLINE void add_complete_channels(const block *b, leaf_run run, int64_t c, int count) {
  const int64_t channels = run.first->channels;
  vec constants = {0};
  tile t;
  tile_clear(&t, count, 2);
  for (const spn_leaf *leaf = run.first; leaf < run.end; leaf++) {
    const real *table = b->tables + leaf->table + c;
    const real *means = table + channels, *scales = means + channels;
    const vec *x = column_of(b, leaf) + run.v;
    constants += vec_load_up_to(table, count);
    GANN_UNROLL for (int i = 0; i < count; i++) {
      GANN_UNROLL for (int k = 0; k < 2; k++) {
        vec z = (x[k] - means[i]) * scales[i];
        t.sums[i][k] -= z * z;
      }
    }
  }
  GANN_UNROLL for (int i = 0; i < count; i++) {
    for (int k = 0; k < 2; k++) t.sums[i][k] += constants[i];
  }
  finish_channels(b, run, &t, c, count);
}

void GANN_VARIANT(gann_spn_add_normal_leaves)(const block *b, const spn_leaf *first,
                                              const spn_leaf *end, bool starts, vec *out) {
  enum { MOST = LANES / 2 < 4 ? LANES : LANES / 2 };
  const int64_t channels = first->channels;
  bool finite = true;
  for (const spn_leaf *leaf = first; leaf < end; leaf++) finite &= b->finite[leaf->column];
  for (leaf_run run = {first, end, 0, starts, out}; run.v < b->width; run.v += 2) {
    const bool complete = finite && (run.v + 2) * LANES <= b->rows; // padding counts as missing
    int64_t c = 0;
    for (; complete && c + MOST <= channels; c += MOST) add_complete_channels(b, run, c, MOST);
    for (; c + 4 <= channels; c += 4) add_located_channels(b, run, GANN_SPN_NORMAL, c, 4);
    for (; c < channels; c++) add_located_channels(b, run, GANN_SPN_NORMAL, c, 1);
  }
}

void GANN_VARIANT(gann_spn_add_cauchy_leaf)(const block *b, const spn_leaf *leaf, vec *out) {
  for (leaf_run run = {leaf, leaf + 1, 0, false, out}; run.v < b->width; run.v += 2)
    for (int64_t c = 0; c < leaf->channels; c++)
      add_located_channels(b, run, GANN_SPN_CAUCHY, c, 1);
}

// Adds the three statistics of four channels, from c on.
GANN_INLINE void accumulate_located(const block *b, const spn_leaf *leaf, gann_spn_family family,
                                    const vec *all_flows, int64_t c, bool has_holes) {
  const int64_t width = b->width, count = leaf->channels;
  const real *table = b->tables + leaf->table;
  const vec *flows[4];
  four_entries(flows, all_flows, c, count, width);
  vec sums[3][4] = {0};
  for (int64_t v = 0; v < width; v++) {
    vec x = b->columns[leaf->column * width + v];
    vec_mask finite = vec_abs(x) < (real)INFINITY;
    vec present = has_holes ? masked(finite, vec_splat(1)) : vec_splat(1);
    if (has_holes) x = masked(finite, x);
    GANN_UNROLL for (int k = 0; k < 4; k++) {
      const int64_t channel = gann_min(c + k, count - 1);
      const real scale = table[2 * count + channel];
      vec flow = flows[k][v], d = x - present * table[count + channel];
      sums[0][k] += flow * present;
      if (family == GANN_SPN_NORMAL) {
        vec weighted = flow * scale * d; // the flow comes first: where z would overflow, it is 0
        sums[1][k] += weighted;
        sums[2][k] += weighted * d;
      } else {
        vec z = d * scale, share = flow / (1 + z * z);
        sums[1][k] += share * scale * d;
        sums[2][k] += share * present;
      }
    }
  }
  GANN_UNROLL for (int s = 0; s < 3; s++) {
    const real *scales = family == GANN_SPN_NORMAL && s == 2 ? table + 2 * count + c : NULL;
    add_quad(b->statistics + leaf->table + s * count + c, sum_four(sums[s]), scales, count - c);
  }
}

GANN_INLINE void accumulate_leaf(const block *b, const spn_leaf *leaf, gann_spn_family family,
                                 const vec *flows) {
  const int64_t count = leaf->channels;
  const bool has_holes = !b->finite[leaf->column] || b->rows < lanes_of(b);
  for (int64_t c = 0; c < count; c += 4) {
    if (has_holes)
      accumulate_located(b, leaf, family, flows, c, true);
    else
      accumulate_located(b, leaf, family, flows, c, false);
  }
}

static void add_column_grads(const block *b, const spn_leaf *leaf, const vec *flows) {
  const int64_t width = b->width, count = leaf->channels;
  const real *table = b->tables + leaf->table;
  for (int64_t v = 0; v < width; v++) {
    vec x = b->columns[leaf->column * width + v], slope = {0};
    for (int64_t c = 0; c < count; c++) {
      vec flow = flows[c * width + v], d = x - table[count + c];
      real c2 = table[2 * count + c];
      if (leaf->family == GANN_SPN_CAUCHY) flow /= 1 + (d * c2) * (d * c2);
      slope -= flow * c2 * d * c2;
    }
    b->column_grads[leaf->column * width + v] += masked(vec_abs(x) < (real)INFINITY, 2 * slope);
  }
}

enum { GROUP = MANY_REGISTERS ? 4 : 3 };

// A vector of channels of a few Normal leaves. With d = x - mean, the sums over the rows are those
// of scale flow d and of scale flow d^2.
typedef struct leaf_group {
  const real *x[GROUP];
  vec means[GROUP], scales[GROUP], firsts[GROUP], seconds[GROUP];
} leaf_group;

// The scale is applied to each term, or else to the sums. Returns whether they are finite.
GANN_INLINE bool sum_rows(leaf_group *g, const real *flows, int64_t rows, int64_t stride,
                          bool scales_terms) {
  vec firsts[GROUP] = {0}, seconds[GROUP] = {0};
  for (int64_t r = 0; r < rows; r++) {
    const vec flow = vec_load(flows + r * stride);
    GANN_UNROLL for (int k = 0; k < GROUP; k++) {
      vec d = g->means[k] - g->x[k][r], weighted = (scales_terms ? flow * g->scales[k] : flow) * d;
      firsts[k] -= weighted;
      seconds[k] += weighted * d;
    }
  }
  vec_mask finite = ~(vec_mask){0};
  GANN_UNROLL for (int k = 0; k < GROUP; k++) {
    g->firsts[k] = scales_terms ? firsts[k] : firsts[k] * g->scales[k];
    g->seconds[k] = scales_terms ? seconds[k] : seconds[k] * g->scales[k];
    finite &= vec_abs(g->seconds[k]) < (real)INFINITY;
  }
  return !vec_any(~finite);
}

// accumulate_located for a group of Normal leaves whose values are all finite. The flows are
// `by_row`, with their totals in a further row. The channels lie in the lanes, so no sum crosses a
// vector.
static void accumulate_group(const block *b, const spn_leaf *const *leaves, int count) {
  const real most_scale = 4096; // beyond which an unscaled flow d^2 underflows too soon
  const int64_t channels = leaves[0]->channels, stride = gann_round_up(channels, LANES);
  for (int64_t c = 0; c < channels; c += LANES) {
    leaf_group g;
    vec_mask narrow = {0};
    GANN_UNROLL for (int k = 0; k < GROUP; k++) {
      const spn_leaf *leaf = leaves[gann_min(k, count - 1)]; // the last one fills a short group
      g.x[k] = (const real *)column_of(b, leaf);
      g.means[k] = vec_load_up_to(b->tables + leaf->table + channels + c, channels - c);
      g.scales[k] = vec_load_up_to(b->tables + leaf->table + 2 * channels + c, channels - c);
      narrow |= g.scales[k] > most_scale;
    }
    if (vec_any(narrow) || !sum_rows(&g, b->by_row + c, b->rows, stride, false))
      sum_rows(&g, b->by_row + c, b->rows, stride, true);
    GANN_UNROLL for (int k = 0; k < GROUP; k++) {
      if (k >= count) continue;
      real *sums = b->statistics + leaves[k]->table + c;
      add_up_to(sums, vec_load(b->by_row + b->rows * stride + c), channels - c);
      add_up_to(sums + channels, g.firsts[k], channels - c);
      add_up_to(sums + 2 * channels, g.seconds[k] * g.scales[k], channels - c);
    }
  }
}

static void arrange_with_totals(const block *b, const vec *flows, int64_t channels) {
  const int64_t stride = gann_round_up(channels, LANES);
  GANN_VARIANT(gann_spn_arrange_by_row)(b, flows, channels);
  for (int64_t c = 0; c < channels; c += LANES) {
    vec total = {0};
    for (int64_t r = 0; r < b->rows; r++) total += vec_load(b->by_row + r * stride + c);
    vec_store(b->by_row + b->rows * stride + c, total);
  }
}

void GANN_VARIANT(gann_spn_located_leaves_backward)(const block *b, const spn_node *node) {
  const vec *flows = flows_of(b, node);
  const bool groups = node->count >= GROUP && fills_lanes(node->channels);
  const spn_leaf *group[GROUP];
  int waiting = 0;
  bool arranged = false;
  for (int i = 0; i < node->count; i++) {
    const spn_leaf *leaf = &b->graph->leaves[node->first + i];
    if (!is_located(leaf)) continue;
    prefetch_leaves(b, node->first + i - node->count, 1);
    open_statistics(b, leaf->table, (int64_t)spn_table_rows(leaf) * leaf->channels);
    if (b->column_grads) add_column_grads(b, leaf, flows);
    if (leaf->family == GANN_SPN_CAUCHY) {
      accumulate_leaf(b, leaf, GANN_SPN_CAUCHY, flows);
    } else if (!groups || !b->finite[leaf->column]) {
      accumulate_leaf(b, leaf, GANN_SPN_NORMAL, flows);
    } else {
      if (!arranged) arrange_with_totals(b, flows, node->channels);
      arranged = true;
      group[waiting++] = leaf;
      if (waiting == GROUP) accumulate_group(b, group, GROUP);
      waiting %= GROUP;
    }
  }
  if (waiting > 0) accumulate_group(b, group, waiting);
}
