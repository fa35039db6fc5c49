// Tree convolution as one matrix product for each tap, over just the nodes that have that
// neighbour. A tile of the result stays in registers and reads its rows where they lie, so the
// neighbourhoods are never written out.
#include "core/memory.h"
#include "cpu/simd/vec_shuffle.h"
#include "cpu/tasks.h"
#include "cpu/tree/pairs.h"

enum {
  DEPTH = 128,                     // inputs that are packed together
  FILTER = GANN_TREE_TAPS * PANEL, // elements that a panel has for each input
};

// tile_add_product for rows of A that lie anywhere, and one tap of a packed B.
GANN_INLINE void add_gathered_product(tile *t, const real *const a[HEIGHT], const real *b,
                                      int64_t depth) {
#pragma GCC unroll 4
  for (int64_t k = 0; k < depth; k++) {
    GANN_UNROLL for (int r = 0; r < HEIGHT; r++) {
      for (int64_t v = 0; v < VECTORS; v++)
        t->sums[r][v] += a[r][k] * vec_load(b + k * FILTER + v * LANES);
    }
  }
}

GANN_INLINE void store_panel_row(real *to, const vec *row, int64_t count) {
  for (int64_t v = 0; v < VECTORS; v++)
    if (count > v * LANES) vec_store_up_to(to + v * LANES, row[v], count - v * LANES);
}

typedef struct convolution {
  int64_t nodes, inputs, outputs;
  bool transposed;
  const int64_t *links;
  const real *x, *weight, *bias;
  real *out;
  real *panels; // the weight as (panel, inputs, tap, PANEL), or NULL if each task packs its own
  int64_t ranges, groups; // a task has one range of the nodes and one group of the panels
} convolution;

// `depth` inputs, from `first` on, of one panel of the outputs.
typedef struct slice {
  int64_t panel, first, depth;
} slice;

// Transposes `rows` filters' next `count` elements.
GANN_INLINE void pack_square(real *packed, const real *filters, int64_t length, int64_t rows,
                             int64_t count) {
  vec square[LANES];
  GANN_UNROLL for (int o = 0; o < LANES; o++) square[o] =
      o < rows ? vec_load_up_to(filters + o * length, count) : (vec){0};
  vec_transpose(square);
  GANN_UNROLL for (int64_t k = 0; k < LANES; k++) {
    if (k < count) vec_store(packed + k * PANEL, square[k]);
  }
}

// The weight is (outputs, inputs, tap), so a panel is the transpose of its filters' rows.
static void pack_filters(real *packed, const convolution *c, slice s) {
  const int64_t length = GANN_TREE_TAPS * c->inputs, count = GANN_TREE_TAPS * s.depth;
  for (int64_t column = 0; column < PANEL; column += LANES) {
    const int64_t first = s.panel * PANEL + column, rows = c->outputs - first;
    const real *filters = c->weight + (rows > 0 ? first * length : 0) + GANN_TREE_TAPS * s.first;
    int64_t k = 0;
    for (; rows >= LANES && k + LANES <= count; k += LANES)
      pack_square(packed + k * PANEL + column, filters + k, length, LANES, LANES);
    for (; k < count; k += LANES)
      pack_square(packed + k * PANEL + column, filters + k, length, rows, count - k);
  }
}

// Here the weight is (inputs, outputs, tap).
static void pack_transposed(real *restrict packed, const convolution *c, slice s) {
  const int64_t columns = gann_min(PANEL, c->outputs - s.panel * PANEL);
  if (columns < PANEL) memset(packed, 0, s.depth * FILTER * sizeof(real));
  for (int64_t i = 0; i < s.depth; i++) {
    const real *row = c->weight + ((s.first + i) * c->outputs + s.panel * PANEL) * GANN_TREE_TAPS;
    for (int64_t o = 0; o < columns; o++)
      for (int64_t tap = 0; tap < GANN_TREE_TAPS; tap++)
        packed[i * FILTER + tap * PANEL + o] = row[o * GANN_TREE_TAPS + tap];
  }
}

static void pack(real *packed, const convolution *c, slice s) {
  if (c->transposed)
    pack_transposed(packed, c, s);
  else
    pack_filters(packed, c, s);
}

static real *packed_slice(const convolution *c, slice s) {
  return c->panels + (s.panel * c->inputs + s.first) * FILTER;
}

static void pack_panel(const convolution *c, int64_t panel) {
  const slice whole = {panel, 0, c->inputs};
  pack(packed_slice(c, whole), c, whole);
}

// Adds one tap's products to `columns` of a panel's outputs. The first ones start from the bias.
GANN_INLINE void apply_tap(const convolution *c, const pairs *list, const real *packed, slice s,
                           int64_t tap, int64_t columns) {
  static const real zeros[PANEL];
  const real *bias = c->bias ? c->bias + s.panel * PANEL : zeros, *x = c->x + s.first;
  const bool starts = tap == 0 && s.first == 0;
  const int64_t count = list->count, inputs = c->inputs, outputs = c->outputs;
  real *out = c->out + s.panel * PANEL;
  for (int64_t first = 0; first < count; first += HEIGHT) {
    const int64_t *nodes = list->nodes + first;
    const real *sources[HEIGHT];
    tile t;
    GANN_UNROLL for (int r = 0; r < HEIGHT; r++) {
      sources[r] = x + list->neighbours[first + r] * inputs;
      load_panel_row(t.sums[r], starts ? bias : out + nodes[r] * outputs, columns);
    }
    add_gathered_product(&t, sources, packed + tap * PANEL, s.depth);
    GANN_UNROLL for (int r = 0; r < HEIGHT; r++)
        store_panel_row(out + nodes[r] * outputs, t.sums[r], columns);
  }
}

static void apply_slice(const convolution *c, const pairs *lists, const real *packed, slice s) {
  const int64_t columns = c->outputs - s.panel * PANEL;
  for (int tap = 0; tap < GANN_TREE_TAPS; tap++) {
    if (columns >= PANEL)
      apply_tap(c, &lists[tap], packed, s, tap, PANEL);
    else
      apply_tap(c, &lists[tap], packed, s, tap, columns);
  }
}

// Repeats the last pair to fill a short tile.
static void pad_pairs(pairs *list) {
  for (int64_t k = list->count; k % HEIGHT != 0; k++) {
    list->nodes[k] = list->nodes[k - 1];
    list->neighbours[k] = list->neighbours[k - 1];
  }
}

static void convolve(void *context, int64_t task) {
  const convolution *c = context;
  const int64_t range = task / c->groups, group = task % c->groups;
  const int64_t panels = gann_ceil_div(c->outputs, PANEL);
  pairs lists[GANN_TREE_TAPS];
  for (int tap = 0; tap < GANN_TREE_TAPS; tap++) {
    list_pairs(&lists[tap], c->links, range * c->nodes / c->ranges,
               (range + 1) * c->nodes / c->ranges, tap, c->transposed);
    pad_pairs(&lists[tap]);
  }
  _Alignas(64) real own[DEPTH * FILTER];
  for (int64_t panel = group * panels / c->groups; panel < (group + 1) * panels / c->groups;
       panel++)
    for (int64_t first = 0; first < c->inputs; first += DEPTH) {
      const slice s = {panel, first, gann_min(DEPTH, c->inputs - first)};
      if (!c->panels) pack(own, c, s);
      apply_slice(c, lists, c->panels ? packed_slice(c, s) : own, s);
    }
}

static gann_status conv(const gann_tensor *out, const gann_tensor *x, const gann_tensor *links,
                        const gann_tensor *weight, const gann_tensor *bias, bool transposed) {
  enum { FEWEST_NODES = 64, TASK_INPUTS = 256 }; // that repay packing, and listing the pairs
  convolution c = {.nodes = gann_size(x, 0),
                   .inputs = gann_size(x, 1),
                   .outputs = gann_size(out, 1),
                   .transposed = transposed,
                   .links = gann_data(links),
                   .x = gann_data(x),
                   .weight = gann_data(weight),
                   .bias = bias ? gann_data(bias) : NULL,
                   .out = gann_data(out)};
  const int threads = convolution_threads(c.nodes, c.inputs, c.outputs);
  const int64_t panels = gann_ceil_div(c.outputs, PANEL);
  // Threads divide the nodes before the panels, so that a row stays on one core from layer to
  // layer.
  c.ranges = gann_max(gann_ceil_div(c.nodes, BLOCK), gann_min(threads, c.nodes / FEWEST_NODES));
  c.groups = gann_max(panels * c.inputs / TASK_INPUTS, gann_ceil_div(threads, c.ranges));
  c.groups = gann_min(c.groups, panels);

  GANN_AUTO_FREE real *packed = NULL;
  if (c.ranges > gann_max(2, threads)) {
    GANN_ALLOC(packed, panels * c.inputs * FILTER);
    c.panels = packed;
    GANN_PARALLEL_FOR(threads, panel, panels, pack_panel(&c, panel));
  }
  gann_run_tasks(threads, c.ranges * c.groups, convolve, &c);
  return GANN_OK;
}

const gann_tree_kernels GANN_VARIANT(gann_tree_conv) = {.conv = conv};
