// The gradient of the convolution's weight: for each tap, grad^T x over the pairs that the tap
// links. The sum is cut into parts, by tap and by range of nodes, which are added in a fixed order,
// so the result does not depend on which thread took which.
#include <omp.h>

#include "core/memory.h"
#include "cpu/tree/pairs.h"

// Gathered rows of x lie as (panel, BLOCK + 1, TILE_COLUMNS). The spare row keeps the panels out of
// each other's cache sets.
enum { PANEL_SIZE = (BLOCK + 1) * TILE_COLUMNS };

typedef struct weight_gradient {
  int64_t inputs, outputs;
  const int64_t *links;
  const real *x, *grad;
  int64_t width;       // `inputs` rounded up to whole vectors
  int64_t grad_stride; // of gathered rows of grad: an odd number of panels, again for the cache
} weight_gradient;

// A part holds (outputs, width) sums for the weight, then those for the bias.
static int64_t bias_offset(const weight_gradient *w) { return w->outputs * w->width; }
static int64_t part_size(const weight_gradient *w) { return bias_offset(w) + w->grad_stride; }

static int64_t scratch_size(const weight_gradient *w) {
  return BLOCK * w->grad_stride + gann_ceil_div(w->width, TILE_COLUMNS) * PANEL_SIZE;
}

// Copies rows of `width` elements, in whole vectors, with `panel_step` from one panel to the next.
GANN_INLINE void gather_rows(real *to, int64_t row_step, int64_t panel_step, const real *from,
                             int64_t width, const int64_t *rows, int64_t count) {
  for (int64_t k = 0; k < count; k++) {
    const real *source = from + rows[k] * width;
    real *target = to + k * row_step;
    int64_t left = width;
    for (; left >= TILE_COLUMNS; left -= TILE_COLUMNS, source += TILE_COLUMNS, target += panel_step)
      for (int v = 0; v < TILE_COLUMNS; v += LANES) vec_store(target + v, vec_load(source + v));
    for (int v = 0; v < left; v += LANES)
      vec_store(target + v, vec_load_up_to(source + v, left - v));
  }
}

// A tile's columns of `grads` stay in the first-level cache while the panels stream past them.
static void add_outer_products(real *part, const weight_gradient *w, const real *grads,
                               const real *panels, int64_t count) {
  tile_product product = {.depth = count,
                          .a_row_stride = 1,
                          .a_depth_stride = w->grad_stride,
                          .b_stride = TILE_COLUMNS,
                          .c_stride = w->width,
                          .terms = &(const tile_term){0},
                          .term_count = 1,
                          .accumulate = true};
  for (int64_t o = 0; o < w->outputs; o += product.rows) {
    product.rows = w->outputs - o < 2 * (int64_t)TILE_ROWS ? w->outputs - o : TILE_ROWS;
    for (int64_t i = 0; i < w->width; i += TILE_COLUMNS) {
      product.vectors = (int)gann_min(TILE_VECTORS, (w->width - i) / LANES);
      tile_multiply(&product, part + o * w->width + i, grads + o,
                    panels + i / TILE_COLUMNS * PANEL_SIZE);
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

static void sum_part(real *part, const weight_gradient *w, int tap, int64_t first, int64_t end,
                     real *scratch) {
  real *grads = scratch, *panels = scratch + BLOCK * w->grad_stride;
  memset(part, 0, part_size(w) * sizeof(real));
  while (first < end) {
    pairs list;
    first = list_pairs(&list, w->links, first, end, tap, false);
    gather_rows(grads, w->grad_stride, TILE_COLUMNS, w->grad, w->outputs, list.nodes, list.count);
    gather_rows(panels, TILE_COLUMNS, PANEL_SIZE, w->x, w->inputs, list.neighbours, list.count);
    add_outer_products(part, w, grads, panels, list.count);
    if (tap == 0) add_rows(part + bias_offset(w), w, grads, list.count);
  }
}

// Adds up output o's row of the parts, which lie as (tap, range), and interleaves the taps.
static void merge_row(real *grad_weight, real *grad_bias, const weight_gradient *w, real *parts,
                      int64_t ranges, int64_t o) {
  real *rows[GANN_TREE_TAPS];
  for (int tap = 0; tap < GANN_TREE_TAPS; tap++) {
    real *row = rows[tap] = parts + tap * ranges * part_size(w) + o * w->width;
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
    grad_bias[o] += parts[range * part_size(w) + bias_offset(w) + o];
}

static gann_status conv_weight_backward(const gann_tensor *grad_weight,
                                        const gann_tensor *grad_bias, const gann_tensor *grad,
                                        const gann_tensor *x, const gann_tensor *links) {
  int64_t nodes = gann_size(x, 0), inputs = gann_size(x, 1), outputs = gann_size(grad, 1);
  const weight_gradient w = {
      .inputs = inputs,
      .outputs = outputs,
      .links = gann_data(links),
      .x = gann_data(x),
      .grad = gann_data(grad),
      .width = gann_round_up(inputs, LANES),
      .grad_stride = (gann_ceil_div(outputs, TILE_COLUMNS) | 1) * TILE_COLUMNS,
  };
  int threads = convolution_threads(nodes, inputs, outputs);
  int64_t ranges = gann_min(threads, gann_ceil_div(nodes, BLOCK));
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

const gann_tree_kernels GANN_VARIANT(gann_tree_conv_weight) = {
    .conv_weight_backward = conv_weight_backward};
