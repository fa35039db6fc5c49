// The gradient of the convolution's weight: for each tap, grad^T x over the pairs that the tap
// links. A panel of x is gathered at a time. The sum is cut into parts by range of nodes, which are
// added in a fixed order, so the result does not depend on which thread took which.
#include "core/memory.h"
#include "cpu/tasks.h"
#include "cpu/tree/pairs.h"

typedef struct weight_gradient {
  int64_t inputs, outputs;
  int64_t width; // of a row of sums: `inputs` rounded up to whole vectors
  const int64_t *links;
  const real *x, *grad;
  int64_t nodes, ranges, slab; // a task sums `slab` outputs over one range of the nodes
  real *parts;                 // one for each range
} weight_gradient;

// A part holds (tap, outputs, width) sums for the weight, then those for the bias.
static int64_t tap_size(const weight_gradient *w) { return w->outputs * w->width; }
static int64_t part_size(const weight_gradient *w) {
  return GANN_TREE_TAPS * tap_size(w) + gann_round_up(w->outputs, LANES);
}

// One panel of the rows of x that a tap reads, and where their nodes' rows start in grad.
typedef struct gathered {
  int64_t count, offsets[BLOCK];
  vec rows[BLOCK][VECTORS];
} gathered;

GANN_INLINE void add_tile(real *sums, int64_t stride, const real *grad, const gathered *x, int rows,
                          int vectors) {
  tile t;
  tile_clear(&t, rows, vectors);
#pragma GCC unroll 2
  for (int64_t k = 0; k < x->count; k++)
    tile_add_product(&t, rows, vectors, 1, grad + x->offsets[k], 1, 0, (const real *)x->rows[k], 0);
  tile_add(&t, rows, vectors, sums, stride);
  tile_store(&t, rows, vectors, sums, stride);
}

GANN_INLINE void add_outputs(real *sums, const weight_gradient *w, const gathered *x, int64_t o,
                             int64_t i, int rows) {
  if (i + PANEL <= w->width)
    add_tile(sums + o * w->width + i, w->width, w->grad + o, x, rows, VECTORS);
  else
    add_tile(sums + o * w->width + i, w->width, w->grad + o, x, rows, 1);
}

// Some outputs of some nodes.
typedef struct piece {
  int64_t first, end, first_output, end_output;
} piece;

// Prefetches the nodes of `ahead` as it goes.
static void add_tap(real *sums, const weight_gradient *w, int tap, piece block, piece ahead) {
  pairs list;
  list_pairs(&list, w->links, block.first, block.end, tap, false);
  gathered x;
  x.count = list.count;
  for (int64_t k = 0; k < x.count; k++) x.offsets[k] = list.nodes[k] * w->outputs;

  const int64_t tiles = gann_ceil_div(block.end_output - block.first_output, HEIGHT) *
                        gann_ceil_div(w->inputs, PANEL);
  const int64_t fetch = gann_ceil_div(ahead.end - ahead.first, tiles);
  for (int64_t i = 0; i < w->inputs; i += PANEL) {
    for (int64_t k = 0; k < x.count; k++)
      load_panel_row(x.rows[k], w->x + list.neighbours[k] * w->inputs + i, w->inputs - i);
    for (int64_t o = block.first_output, rows = 0; o < block.end_output; o += rows) {
      const int64_t left = block.end_output - o;
      rows = left >= HEIGHT && (left != 8 || HEIGHT == 8) ? HEIGHT : left >= 4 ? 4 : 1;
      if (rows == HEIGHT)
        add_outputs(sums, w, &x, o, i, HEIGHT);
      else if (rows == 4)
        add_outputs(sums, w, &x, o, i, 4);
      else
        add_outputs(sums, w, &x, o, i, 1);
      const int64_t count = gann_min(fetch, ahead.end - ahead.first);
      prefetch_run(w->x + ahead.first * w->inputs, count * w->inputs);
      prefetch_run(w->grad + ahead.first * w->outputs, count * w->outputs);
      ahead.first += count;
    }
  }
}

static void add_bias(real *sums, const weight_gradient *w, piece block) {
  for (int64_t o = block.first_output; o < block.end_output; o += LANES) {
    vec sum = {0};
    for (int64_t node = block.first; node < block.end; node++)
      sum += vec_load_up_to(w->grad + node * w->outputs + o, block.end_output - o);
    vec_store(sums + o, vec_load(sums + o) + sum);
  }
}

// A piece's outputs start at a whole vector.
static void sum_piece(void *context, int64_t task) {
  const weight_gradient *w = context;
  const int64_t slabs = gann_ceil_div(w->outputs, w->slab);
  const int64_t range = task / slabs, first_output = task % slabs * w->slab;
  const piece p = {range * w->nodes / w->ranges, (range + 1) * w->nodes / w->ranges, first_output,
                   gann_min(first_output + w->slab, w->outputs)};
  real *part = w->parts + range * part_size(w);
  int64_t outputs = p.end_output - p.first_output;
  real *bias = part + GANN_TREE_TAPS * tap_size(w);
  memset(bias + p.first_output, 0, gann_round_up(outputs, LANES) * sizeof(real));
  for (int tap = 0; tap < GANN_TREE_TAPS; tap++)
    memset(part + tap * tap_size(w) + p.first_output * w->width, 0,
           outputs * w->width * sizeof(real));

  for (piece block = p, ahead = p; block.first < p.end; block.first = block.end) {
    ahead.end = block.end = gann_min(block.first + BLOCK, p.end);
    for (int tap = 0; tap < GANN_TREE_TAPS; tap++) { // the first tap has half of the work
      ahead.first = ahead.end;
      ahead.end = gann_min(ahead.first + (tap == 0 ? BLOCK / 2 : BLOCK / 4), p.end);
      add_tap(part + tap * tap_size(w), w, tap, block, ahead);
    }
    add_bias(bias, w, block);
  }
}

// Adds up output o's row of the parts, and interleaves the taps.
static void merge_row(real *grad_weight, real *grad_bias, const weight_gradient *w, int64_t o) {
  const int64_t ranges = w->ranges;
  real *parts = w->parts;
  real *rows[GANN_TREE_TAPS];
  for (int tap = 0; tap < GANN_TREE_TAPS; tap++) {
    real *row = rows[tap] = parts + tap * tap_size(w) + o * w->width;
    for (int64_t range = 1; range < ranges; range++)
      for (int64_t i = 0; i < w->width; i += LANES)
        vec_store(row + i, vec_load(row + i) + vec_load(row + range * part_size(w) + i));
  }
  real *filters = grad_weight + o * w->inputs * GANN_TREE_TAPS;
#pragma omp simd
  for (int64_t i = 0; i < w->inputs; i++)
    for (int tap = 0; tap < GANN_TREE_TAPS; tap++) filters[i * GANN_TREE_TAPS + tap] = rows[tap][i];

  grad_bias[o] = 0;
  for (int64_t range = 0; range < ranges; range++)
    grad_bias[o] += parts[range * part_size(w) + GANN_TREE_TAPS * tap_size(w) + o];
}

static gann_status conv_weight_backward(const gann_tensor *grad_weight,
                                        const gann_tensor *grad_bias, const gann_tensor *grad,
                                        const gann_tensor *x, const gann_tensor *links) {
  int64_t nodes = gann_size(x, 0), inputs = gann_size(x, 1), outputs = gann_size(grad, 1);
  weight_gradient w = {.inputs = inputs,
                       .outputs = outputs,
                       .width = gann_round_up(inputs, LANES),
                       .links = gann_data(links),
                       .x = gann_data(x),
                       .grad = gann_data(grad),
                       .nodes = nodes};

  // Each thread has two pieces or more. Where nodes are few, the outputs are divided as well.
  int threads = convolution_threads(nodes, inputs, outputs);
  int64_t pieces = threads > 1 ? 2L * threads : 1;
  w.ranges = gann_max(1, gann_min(pieces, nodes / (2L * BLOCK)));
  w.slab = gann_round_up(gann_ceil_div(outputs, gann_ceil_div(pieces, w.ranges)), LANES);
  GANN_AUTO_FREE real *parts = NULL;
  GANN_ALLOC(parts, w.ranges * part_size(&w));
  w.parts = parts;
  gann_run_tasks(threads, w.ranges * gann_ceil_div(outputs, w.slab), sum_piece, &w);
  GANN_PARALLEL_FOR(gann_threads_for(w.ranges * part_size(&w)), o, outputs,
                    merge_row(gann_data(grad_weight), gann_data(grad_bias), &w, o));
  return GANN_OK;
}

const gann_tree_kernels GANN_VARIANT(gann_tree_conv_weight) = {
    .conv_weight_backward = conv_weight_backward};
