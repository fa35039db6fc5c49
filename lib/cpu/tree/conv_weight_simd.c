// The gradient of the convolution's weight: for each tap, grad^T x over the pairs that the tap
// links. Rows are read where they lie. The sum is cut into parts by range of nodes, which are added
// in a fixed order, so the result does not depend on which thread took which.
#include "core/memory.h"
#include "cpu/tree/pairs.h"

typedef struct weight_gradient {
  int64_t inputs, outputs;
  int64_t width; // of a row of x: `inputs` rounded up to whole vectors
  const int64_t *links;
  const real *x, *grad;
} weight_gradient;

// A part holds (tap, outputs, width) sums for the weight, then those for the bias.
static int64_t tap_size(const weight_gradient *w) { return w->outputs * w->width; }
static int64_t part_size(const weight_gradient *w) {
  return GANN_TREE_TAPS * tap_size(w) + gann_round_up(w->outputs, LANES);
}

// Where a list's rows start in grad and in x.
typedef struct row_offsets {
  int64_t count;
  tile_term of[BLOCK];
} row_offsets;

GANN_INLINE void add_tile(real *sums, const weight_gradient *w, const row_offsets *list, int64_t o,
                          int64_t i, int rows, int vectors) {
  const real *grad = w->grad + o, *x = w->x + i;
  tile t;
  tile_clear(&t, rows, vectors);
  for (const tile_term *row = list->of; row < list->of + list->count; row++)
    tile_add_product(&t, rows, vectors, 1, grad + row->a, 1, 0, x + row->b, 0);
  tile_add(&t, rows, vectors, sums + o * w->width + i, w->width);
  tile_store(&t, rows, vectors, sums + o * w->width + i, w->width);
}

// Adds the products for `rows` outputs from o on.
GANN_INLINE void add_outputs(real *sums, const weight_gradient *w, const row_offsets *list,
                             int64_t o, int rows) {
  const int64_t pair = 2L * LANES;
  int64_t i = 0;
  for (; i + TILE_COLUMNS <= w->width; i += TILE_COLUMNS)
    add_tile(sums, w, list, o, i, rows, TILE_VECTORS);
  for (; TILE_VECTORS > 2 && i + pair <= w->width; i += pair)
    add_tile(sums, w, list, o, i, rows, 2);
  if (i < w->width) add_tile(sums, w, list, o, i, rows, 1);
}

// Some outputs of some nodes.
typedef struct piece {
  int64_t first, end, first_output, end_output;
} piece;

// Prefetches the nodes of `ahead` as it goes.
static void add_tap(real *sums, const weight_gradient *w, int tap, piece block, piece ahead) {
  pairs nodes;
  list_pairs(&nodes, w->links, block.first, block.end, tap, false);
  row_offsets list;
  list.count = nodes.count;
  for (int64_t k = 0; k < list.count; k++)
    list.of[k] = (tile_term){nodes.nodes[k] * w->outputs, nodes.neighbours[k] * w->width};

  int64_t outputs = block.end_output - block.first_output;
  int64_t fetch = gann_ceil_div(TILE_ROWS * (ahead.end - ahead.first), outputs);
  for (int64_t o = block.first_output, rows = 0; o < block.end_output; o += rows) {
    int64_t left = block.end_output - o;
    rows = left >= TILE_ROWS && left != 8 ? TILE_ROWS : left >= 4 ? 4 : 1;
    if (rows == TILE_ROWS)
      add_outputs(sums, w, &list, o, TILE_ROWS);
    else if (rows == 4)
      add_outputs(sums, w, &list, o, 4);
    else
      add_outputs(sums, w, &list, o, 1);
    int64_t count = gann_min(fetch, ahead.end - ahead.first);
    prefetch_run(w->x + ahead.first * w->width, count * w->width);
    prefetch_run(w->grad + ahead.first * w->outputs, count * w->outputs);
    ahead.first += count;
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
static void sum_piece(real *part, const weight_gradient *w, piece p) {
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
static void merge_row(real *grad_weight, real *grad_bias, const weight_gradient *w, real *parts,
                      int64_t ranges, int64_t o) {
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

static void pad_rows(real *padded, const weight_gradient *w, int64_t nodes) {
#pragma omp parallel for num_threads(gann_team_for(nodes * w->width))
  for (int64_t node = 0; node < nodes; node++)
    for (int64_t i = 0; i < w->inputs; i += LANES)
      vec_store(padded + node * w->width + i,
                vec_load_up_to(w->x + node * w->inputs + i, w->inputs - i));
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
                       .grad = gann_data(grad)};
  GANN_AUTO_FREE real *padded = NULL;
  if (w.width != inputs) {
    GANN_ALLOC(padded, nodes * w.width);
    pad_rows(padded, &w, nodes);
    w.x = padded;
  }

  // Each thread has two pieces or more. Where nodes are few, the outputs are divided as well.
  int threads = convolution_threads(nodes, inputs, outputs);
  int64_t pieces = threads > 1 ? 2L * threads : 1;
  int64_t ranges = gann_max(1, gann_min(pieces, nodes / (2L * BLOCK)));
  int64_t slab = gann_round_up(gann_ceil_div(outputs, gann_ceil_div(pieces, ranges)), LANES);
  GANN_AUTO_FREE real *parts = NULL;
  GANN_ALLOC(parts, ranges * part_size(&w));

#pragma omp parallel num_threads(gann_team(threads))
  {
#pragma omp for schedule(dynamic) collapse(2)
    for (int64_t o = 0; o < outputs; o += slab)
      for (int64_t range = 0; range < ranges; range++)
        sum_piece(parts + range * part_size(&w), &w,
                  (piece){range * nodes / ranges, (range + 1) * nodes / ranges, o,
                          gann_min(o + slab, outputs)});
#pragma omp for schedule(guided) nowait
    for (int64_t o = 0; o < outputs; o++)
      merge_row(gann_data(grad_weight), gann_data(grad_bias), &w, parts, ranges, o);
  }
  return GANN_OK;
}

const gann_tree_kernels GANN_VARIANT(gann_tree_conv_weight) = {
    .conv_weight_backward = conv_weight_backward};
