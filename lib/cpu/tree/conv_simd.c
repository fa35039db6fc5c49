// Tree convolution as one matrix product for each tap, over just the nodes that have that
// neighbour. A tile of the result stays in registers and reads its rows where they lie, so the
// neighbourhoods are never written out.
#include "core/memory.h"
#include "cpu/simd/vec_shuffle.h"
#include "cpu/tasks.h"
#include "cpu/tree/pairs.h"

enum {
  HEIGHT = GANN_VECTOR_BYTES == 64 ? TILE_NARROW_ROWS : TILE_ROWS,
  VECTORS = 2,
  PANEL = VECTORS * LANES, // a tile's columns
};

// tile_add_product for rows of A that lie anywhere, and a B of shape (depth, PANEL).
GANN_INLINE void add_gathered_product(tile *t, const real *const a[HEIGHT], const real *b,
                                      int64_t depth) {
#pragma GCC unroll 4
  for (int64_t k = 0; k < depth; k++) {
    GANN_UNROLL for (int r = 0; r < HEIGHT; r++) {
      for (int64_t v = 0; v < VECTORS; v++)
        t->sums[r][v] += a[r][k] * vec_load(b + k * PANEL + v * LANES);
    }
  }
}

// The first min(count, PANEL) elements, and zeros after them.
GANN_INLINE void load_panel_row(vec *row, const real *from, int64_t count) {
  for (int64_t v = 0; v < VECTORS; v++)
    row[v] = count > v * LANES ? vec_load_up_to(from + v * LANES, count - v * LANES) : (vec){0};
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
  real *panels; // the weight as (panel, tap, inputs, PANEL), from the first panel on
  int64_t first_panel;
} convolution;

static real *panel_of(const convolution *c, int64_t panel, int tap) {
  return c->panels + ((panel - c->first_panel) * GANN_TREE_TAPS + tap) * c->inputs * PANEL;
}

// The weight is (outputs, inputs, tap), so a panel is the transpose of its filters' rows.
static void pack_filters(const convolution *c, int64_t panel) {
  const int64_t length = GANN_TREE_TAPS * c->inputs, tap_size = c->inputs * PANEL;
  for (int64_t column = 0; column < PANEL; column += LANES) {
    const int64_t first = panel * PANEL + column;
    real *packed = panel_of(c, panel, 0) + column;
    for (int64_t k = 0; k < length; k += LANES) {
      vec rows[LANES];
      GANN_UNROLL for (int o = 0; o < LANES; o++) {
        rows[o] = first + o < c->outputs
                      ? vec_load_up_to(c->weight + (first + o) * length + k, length - k)
                      : (vec){0};
      }
      vec_transpose(rows);
      for (int64_t j = k; j < gann_min(k + LANES, length); j++)
        vec_store(packed + j % GANN_TREE_TAPS * tap_size + j / GANN_TREE_TAPS * PANEL, rows[j - k]);
    }
  }
}

// Here the weight is (inputs, outputs, tap).
static void pack_transposed(const convolution *c, int64_t panel) {
  int64_t columns = gann_min(PANEL, c->outputs - panel * PANEL), tap_size = c->inputs * PANEL;
  real *packed = panel_of(c, panel, 0);
  if (columns < PANEL) memset(packed, 0, GANN_TREE_TAPS * tap_size * sizeof(real));
  for (int64_t i = 0; i < c->inputs; i++)
    for (int64_t o = 0; o < columns; o++) {
      const real *filter = c->weight + (i * c->outputs + panel * PANEL + o) * GANN_TREE_TAPS;
      for (int tap = 0; tap < GANN_TREE_TAPS; tap++)
        packed[tap * tap_size + i * PANEL + o] = filter[tap];
    }
}

static void pack_panel(const convolution *c, int64_t panel) {
  if (c->transposed)
    pack_transposed(c, panel);
  else
    pack_filters(c, panel);
}

// Adds one tap's products to `columns` of a panel's outputs. The first tap starts from the bias.
GANN_INLINE void apply_tap(const convolution *c, const pairs *list, int64_t panel, int tap,
                           int64_t columns) {
  static const real zeros[PANEL];
  const real *bias = c->bias ? c->bias + panel * PANEL : zeros;
  real *out = c->out + panel * PANEL;
  for (int64_t first = 0; first < list->count; first += HEIGHT) {
    const real *sources[HEIGHT];
    real *targets[HEIGHT];
    tile t;
    GANN_UNROLL for (int r = 0; r < HEIGHT; r++) {
      int64_t pair = gann_min(first + r, list->count - 1); // the last one fills a short tile
      sources[r] = c->x + list->neighbours[pair] * c->inputs;
      targets[r] = out + list->nodes[pair] * c->outputs;
      load_panel_row(t.sums[r], tap == 0 ? bias : targets[r], columns);
    }
    add_gathered_product(&t, sources, panel_of(c, panel, tap), c->inputs);
    GANN_UNROLL for (int r = 0; r < HEIGHT; r++) store_panel_row(targets[r], t.sums[r], columns);
  }
}

static void convolve_block(const convolution *c, int64_t block, int64_t first_panel,
                           int64_t end_panel) {
  pairs lists[GANN_TREE_TAPS];
  int64_t first = block * BLOCK, end = gann_min(first + BLOCK, c->nodes);
  for (int tap = 0; tap < GANN_TREE_TAPS; tap++)
    list_pairs(&lists[tap], c->links, first, end, tap, c->transposed);
  for (int64_t panel = first_panel; panel < end_panel; panel++)
    for (int tap = 0; tap < GANN_TREE_TAPS; tap++) {
      int64_t columns = c->outputs - panel * PANEL;
      if (columns >= PANEL)
        apply_tap(c, &lists[tap], panel, tap, PANEL);
      else
        apply_tap(c, &lists[tap], panel, tap, columns);
    }
}

// For few nodes: a thread packs a panel in its own buffer, and uses it at once.
static void pack_and_convolve(convolution c, real *buffer, int64_t panel, int64_t blocks) {
  c.panels = buffer;
  c.first_panel = panel;
  pack_panel(&c, panel);
  for (int64_t block = 0; block < blocks; block++) convolve_block(&c, block, panel, panel + 1);
}

// The first `whole` tasks are blocks, and the others are single panels of the later blocks.
static void convolve_task(const convolution *c, int64_t task, int64_t whole, int64_t panels) {
  int64_t later = task - whole;
  if (later < 0)
    convolve_block(c, task, 0, panels);
  else
    convolve_block(c, whole + later / panels, later % panels, later % panels + 1);
}

static gann_status conv(const gann_tensor *out, const gann_tensor *x, const gann_tensor *links,
                        const gann_tensor *weight, const gann_tensor *bias, bool transposed) {
  convolution c = {.nodes = gann_size(x, 0),
                   .inputs = gann_size(x, 1),
                   .outputs = gann_size(out, 1),
                   .transposed = transposed,
                   .links = gann_data(links),
                   .x = gann_data(x),
                   .weight = gann_data(weight),
                   .bias = bias ? gann_data(bias) : NULL,
                   .out = gann_data(out)};
  int64_t panels = gann_ceil_div(c.outputs, PANEL), blocks = gann_ceil_div(c.nodes, BLOCK);
  int threads = convolution_threads(c.nodes, c.inputs, c.outputs);
  const int64_t panel_size = GANN_TREE_TAPS * c.inputs * PANEL;
  GANN_AUTO_FREE real *packed = NULL;
  GANN_ALLOC(packed, (blocks <= 2 ? threads : panels) * panel_size);
  c.panels = packed;

  if (blocks <= 2) {
    GANN_DEAL_OUT(threads, member, gann_ceil_div(panels, threads), panel, panels,
                  pack_and_convolve(c, packed + member * panel_size, panel, blocks));
    return GANN_OK;
  }

  // The last blocks are handed out a panel at a time, so that the threads finish together.
  int64_t whole = gann_max(0, blocks - threads);
  GANN_PARALLEL_FOR(threads, panel, panels, pack_panel(&c, panel));
  GANN_DEAL_OUT(threads, member, 1, task, whole + (blocks - whole) * panels,
                convolve_task(&c, task, whole, panels));
  return GANN_OK;
}

const gann_tree_kernels GANN_VARIANT(gann_tree_conv) = {.conv = conv};
