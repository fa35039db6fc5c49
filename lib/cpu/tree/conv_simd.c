// Tree convolution as one matrix product for each tap, over just the nodes that have that
// neighbour. A tile of the result stays in registers and reads its rows where they lie, so the
// neighbourhoods are never written out.
#include <omp.h>

#include "core/memory.h"
#include "cpu/simd/vec.h"
#include "cpu/tree/variants.h"

enum {
  HEIGHT = GANN_VECTOR_BYTES == 64 ? 8 : 6, // rows of a tile
  VECTORS = 2,                              // vectors in each of its rows
  PANEL = VECTORS * LANES,                  // its columns
  BLOCK = 192,                              // nodes that are worked on together, in cache
};

typedef vec tile[HEIGHT][VECTORS];

// sums[r] += the sum over k of rows[r][k step] panel[k], where a panel is (depth, PANEL).
GANN_INLINE void multiply_tile(tile sums, const real *const rows[HEIGHT], int64_t step,
                               const real *panel, int64_t depth) {
#pragma GCC unroll 2
  for (int64_t k = 0; k < depth; k++)
#pragma GCC unroll 8
    for (int r = 0; r < HEIGHT; r++)
      for (int v = 0; v < VECTORS; v++)
        sums[r][v] += rows[r][k * step] * vec_load(panel + k * PANEL + v * LANES);
}

// The first min(count, PANEL) elements, and zeros after them.
GANN_INLINE void load_panel_row(vec row[VECTORS], const real *from, int64_t count) {
  for (int64_t v = 0; v < VECTORS; v++)
    row[v] = count > v * LANES ? vec_load_up_to(from + v * LANES, count - v * LANES) : (vec){0};
}

GANN_INLINE void store_panel_row(real *to, const vec row[VECTORS], int64_t count) {
  for (int64_t v = 0; v < VECTORS; v++)
    if (count > v * LANES) vec_store_up_to(to + v * LANES, row[v], count - v * LANES);
}

// The nodes of a block that have a neighbour at one tap. The last is repeated to fill a tile.
typedef struct pairs {
  int64_t count;
  int64_t nodes[BLOCK + HEIGHT], neighbours[BLOCK + HEIGHT];
} pairs;

// Lists up to BLOCK pairs among the nodes from `first` to `end`, and returns where it stopped.
static int64_t list_pairs(pairs *list, const int64_t *links, int64_t first, int64_t end, int tap,
                          bool transposed) {
  int64_t count = 0, node = first;
  for (; node < end && count < BLOCK; node++) {
    list->nodes[count] = node;
    list->neighbours[count] = gann_tree_neighbour(links, node, tap, transposed);
    count += list->neighbours[count] != GANN_NO_NODE;
  }
  list->count = count;
  for (; count % HEIGHT != 0; count++) {
    list->nodes[count] = list->nodes[count - 1];
    list->neighbours[count] = list->neighbours[count - 1];
  }
  return node;
}

static int threads_for(int64_t nodes, int64_t inputs, int64_t outputs) {
  return gann_threads_for(2 * nodes * inputs * gann_ceil_div(outputs, LANES));
}

typedef struct convolution {
  int64_t nodes, inputs, outputs;
  bool transposed;
  const int64_t *links;
  const real *x, *weight, *bias;
  real *out;
  real *panels; // the weight as (panel, tap, inputs, PANEL)
} convolution;

static real *panel_of(const convolution *c, int64_t panel, int tap) {
  return c->panels + (panel * GANN_TREE_TAPS + tap) * c->inputs * PANEL;
}

static void pack_panel(const convolution *c, int64_t panel) {
  int64_t input_step = GANN_TREE_TAPS * (c->transposed ? c->outputs : 1);
  int64_t output_step = GANN_TREE_TAPS * (c->transposed ? 1 : c->inputs);
  int64_t columns = gann_min(PANEL, c->outputs - panel * PANEL), tap_size = c->inputs * PANEL;
  real *packed = panel_of(c, panel, 0);
  if (columns < PANEL) memset(packed, 0, GANN_TREE_TAPS * tap_size * sizeof(real));
  for (int64_t i = 0; i < c->inputs; i++)
    for (int64_t o = 0; o < columns; o++) {
      const real *filter = c->weight + i * input_step + (panel * PANEL + o) * output_step;
      for (int tap = 0; tap < GANN_TREE_TAPS; tap++)
        packed[tap * tap_size + i * PANEL + o] = filter[tap];
    }
}

// Adds one tap's products to `columns` of a panel's outputs. The first tap starts from the bias.
GANN_INLINE void apply_tap(const convolution *c, const pairs *list, int64_t panel, int tap,
                           int64_t columns) {
  static const real zeros[PANEL];
  const real *bias = c->bias ? c->bias + panel * PANEL : zeros;
  real *out = c->out + panel * PANEL;
  for (int64_t first = 0; first < list->count; first += HEIGHT) {
    const int64_t *nodes = list->nodes + first;
    const real *rows[HEIGHT];
    tile sums;
#pragma GCC unroll 8
    for (int r = 0; r < HEIGHT; r++) {
      rows[r] = c->x + list->neighbours[first + r] * c->inputs;
      load_panel_row(sums[r], tap == 0 ? bias : out + nodes[r] * c->outputs, columns);
    }
    multiply_tile(sums, rows, 1, panel_of(c, panel, tap), c->inputs);
#pragma GCC unroll 8
    for (int r = 0; r < HEIGHT; r++) store_panel_row(out + nodes[r] * c->outputs, sums[r], columns);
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
  GANN_AUTO_FREE real *packed = NULL;
  GANN_ALLOC(packed, panels * GANN_TREE_TAPS * c.inputs * PANEL);
  c.panels = packed;

  int threads = threads_for(c.nodes, c.inputs, c.outputs);
  if (blocks <= 2) { // few nodes: a thread packs a panel and uses it at once
#pragma omp parallel for num_threads(threads) schedule(guided)
    for (int64_t panel = 0; panel < panels; panel++) {
      pack_panel(&c, panel);
      for (int64_t block = 0; block < blocks; block++) convolve_block(&c, block, panel, panel + 1);
    }
    return GANN_OK;
  }

  // Blocks are split by panels as far as it takes to give each thread several pieces.
  int64_t splits = gann_min(panels, gann_ceil_div(8 * (int64_t)threads, blocks));
#pragma omp parallel num_threads(threads)
  {
#pragma omp for schedule(guided)
    for (int64_t panel = 0; panel < panels; panel++) pack_panel(&c, panel);
#pragma omp for schedule(dynamic) collapse(2) nowait
    for (int64_t split = 0; split < splits; split++)
      for (int64_t block = 0; block < blocks; block++)
        convolve_block(&c, block, split * panels / splits, (split + 1) * panels / splits);
  }
  return GANN_OK;
}

// The weight's gradient sums over nodes. It is cut into parts, by tap and by range of nodes, which
// are added in a fixed order, so the result does not depend on which thread took which.
typedef struct weight_gradient {
  int64_t nodes, inputs, outputs;
  const int64_t *links;
  const real *x, *grad;
  int64_t panels, height; // `inputs` in panels, and `outputs` rounded up to whole tiles
  int64_t grad_stride;    // of gathered rows: an odd number of panels, to use all cache sets
} weight_gradient;

// A part holds (height, panels PANEL) sums for the weight, then `grad_stride` for the bias.
static int64_t bias_offset(const weight_gradient *w) { return w->height * w->panels * PANEL; }
static int64_t part_size(const weight_gradient *w) { return bias_offset(w) + w->grad_stride; }

// Copies rows of `width` elements, whose panels go `panel_step` apart and are filled with zeros.
GANN_INLINE void gather_rows(real *to, int64_t row_step, int64_t panel_step, const real *from,
                             int64_t width, const int64_t *rows, int64_t count) {
  for (int64_t k = 0; k < count; k++)
    for (int64_t panel = 0; panel * PANEL < width; panel++) {
      vec row[VECTORS];
      load_panel_row(row, from + rows[k] * width + panel * PANEL, width - panel * PANEL);
      store_panel_row(to + k * row_step + panel * panel_step, row, PANEL);
    }
}

// part += grads^T xs, for `count` gathered rows of each.
static void add_outer_products(real *part, const weight_gradient *w, const real *grads,
                               const real *xs, int64_t count) {
  int64_t width = w->panels * PANEL;
  for (int64_t o = 0; o < w->outputs; o += HEIGHT)
    for (int64_t panel = 0; panel < w->panels; panel++) {
      const real *columns[HEIGHT];
      tile sums = {0};
      for (int r = 0; r < HEIGHT; r++) columns[r] = grads + o + r;
      multiply_tile(sums, columns, w->grad_stride, xs + panel * (BLOCK + 1) * PANEL, count);
#pragma GCC unroll 8
      for (int r = 0; r < HEIGHT; r++)
        for (int64_t v = 0; v < VECTORS; v++) {
          real *total = part + (o + r) * width + panel * PANEL + v * LANES;
          vec_store(total, vec_load(total) + sums[r][v]);
        }
    }
}

static void add_rows(real *total, const weight_gradient *w, const real *grads, int64_t count) {
  for (int64_t o = 0; o < w->outputs; o += LANES) {
    vec sum = {0};
    for (int64_t k = 0; k < count; k++) sum += vec_load(grads + k * w->grad_stride + o);
    vec_store(total + o, vec_load(total + o) + sum);
  }
}

static int64_t scratch_size(const weight_gradient *w) {
  return BLOCK * w->grad_stride + w->panels * (BLOCK + 1) * PANEL;
}

static void sum_part(real *part, const weight_gradient *w, int tap, int64_t first, int64_t end,
                     real *scratch) {
  real *grads = scratch, *xs = scratch + BLOCK * w->grad_stride;
  memset(part, 0, part_size(w) * sizeof(real));
  while (first < end) {
    pairs list;
    first = list_pairs(&list, w->links, first, end, tap, false);
    for (int64_t k = 0; k < list.count; k++) // a last tile may reach past the gathered panels
      memset(grads + k * w->grad_stride + w->outputs, 0, HEIGHT * sizeof(real));
    gather_rows(grads, w->grad_stride, PANEL, w->grad, w->outputs, list.nodes, list.count);
    gather_rows(xs, PANEL, (int64_t)(BLOCK + 1) * PANEL, w->x, w->inputs, list.neighbours,
                list.count);
    add_outer_products(part, w, grads, xs, list.count);
    if (tap == 0) add_rows(part + bias_offset(w), w, grads, list.count);
  }
}

// Adds up output o's row of the parts, which lie as (tap, range), and interleaves the taps.
static void merge_row(real *grad_weight, real *grad_bias, const weight_gradient *w, real *parts,
                      int64_t ranges, int64_t o) {
  for (int tap = 0; tap < GANN_TREE_TAPS; tap++) {
    real *row = parts + tap * ranges * part_size(w) + o * w->panels * PANEL;
    for (int64_t range = 1; range < ranges; range++)
#pragma omp simd
      for (int64_t i = 0; i < w->inputs; i++) row[i] += row[range * part_size(w) + i];
    for (int64_t i = 0; i < w->inputs; i++)
      grad_weight[(o * w->inputs + i) * GANN_TREE_TAPS + tap] = row[i];
  }
  grad_bias[o] = 0;
  for (int64_t range = 0; range < ranges; range++)
    grad_bias[o] += parts[range * part_size(w) + bias_offset(w) + o];
}

static gann_status conv_weight_backward(const gann_tensor *grad_weight,
                                        const gann_tensor *grad_bias, const gann_tensor *grad,
                                        const gann_tensor *x, const gann_tensor *links) {
  int64_t nodes = gann_size(x, 0), inputs = gann_size(x, 1), outputs = gann_size(grad, 1);
  const weight_gradient w = {.nodes = nodes,
                             .inputs = inputs,
                             .outputs = outputs,
                             .links = gann_data(links),
                             .x = gann_data(x),
                             .grad = gann_data(grad),
                             .panels = gann_ceil_div(inputs, PANEL),
                             .height = gann_round_up(outputs, HEIGHT),
                             .grad_stride = (gann_ceil_div(outputs + HEIGHT, PANEL) | 1) * PANEL};
  int threads = threads_for(nodes, inputs, outputs);
  int64_t ranges = gann_min(threads, gann_ceil_div(nodes, 2 * (int64_t)BLOCK));
  GANN_AUTO_FREE real *parts = NULL;
  GANN_AUTO_FREE real *scratch = NULL;
  GANN_ALLOC(parts, GANN_TREE_TAPS * ranges * part_size(&w));
  GANN_ALLOC(scratch, threads * scratch_size(&w));

#pragma omp parallel num_threads(threads)
  {
#pragma omp for schedule(dynamic) collapse(2)
    for (int tap = 0; tap < GANN_TREE_TAPS; tap++)
      for (int64_t range = 0; range < ranges; range++)
        sum_part(parts + (tap * ranges + range) * part_size(&w), &w, tap, range * nodes / ranges,
                 (range + 1) * nodes / ranges, scratch + omp_get_thread_num() * scratch_size(&w));
#pragma omp for schedule(guided) nowait
    for (int64_t o = 0; o < outputs; o++)
      merge_row(gann_data(grad_weight), gann_data(grad_bias), &w, parts, ranges, o);
  }
  return GANN_OK;
}

const gann_tree_kernels GANN_VARIANT(gann_tree_conv) = {
    .conv = conv, .conv_weight_backward = conv_weight_backward};
