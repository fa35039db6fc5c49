// A convolution of few cells as one matrix product, which reads the weights where they lie:
//   pairs (x_blades cells, blades outputs) = windows (x_blades cells, inputs taps) weight^T.
// The table then adds the pairs of blades up. With one blade, the pairs are y itself, and in a
// dense layer the windows are x itself.
#include "core/memory.h"
#include "cpu/blas.h"
#include "cpu/linear/output.h"
#include "cpu/simd/tile.h"
#include "cpu/simd/vec_shuffle.h"

static bool is_dense(const gann_convolution *conv) {
  return gann_is_pointwise(&conv->rows) && gann_is_pointwise(&conv->columns);
}

// Copies x to windows whose order is the weight's, (inputs, taps), or adds those up into x.
static void move_windows(const gann_convolution *conv, real *windows, real *x, bool to_x) {
  const gann_conv_axis *rows = &conv->rows, *columns = &conv->columns;
  int64_t images = conv->x_blades * conv->batch, cells = rows->output * columns->output;
  int64_t inputs = conv->inputs, taps = rows->taps * columns->taps;
  int64_t image_size = rows->input * columns->input * inputs;
  memset(to_x ? x : windows, 0,
         images * (to_x ? image_size : cells * inputs * taps) * sizeof(real));
  for (int64_t n = 0; n < images * cells; n++, windows += inputs * taps) {
    int64_t top = n % cells / columns->output * rows->stride - rows->padding;
    int64_t left = n % columns->output * columns->stride - columns->padding;
    gann_span down = gann_clip(top, rows->dilation, rows->taps, (gann_span){0, rows->input});
    gann_span across =
        gann_clip(left, columns->dilation, columns->taps, (gann_span){0, columns->input});
    for (int64_t i = down.first; i < down.end; i++) {
      for (int64_t j = across.first; j < across.end; j++) {
        int64_t at = (top + i * rows->dilation) * columns->input + left + j * columns->dilation;
        real *cell = x + n / cells * image_size + at * inputs,
             *tap = windows + i * columns->taps + j;
        for (int64_t c = 0; to_x && c < inputs; c++) cell[c] += tap[c * taps];
        for (int64_t c = 0; !to_x && c < inputs; c++) tap[c * taps] = cell[c];
      }
    }
  }
}

// `count` dot products of one row with consecutive filters.
GANN_INLINE void dot_filters(real *out, const real *row, const real *filters, int64_t depth,
                             int count) {
  vec sums[4] = {0};
  for (int64_t k = 0; k < depth; k += LANES) {
    vec factor = vec_load_up_to(row + k, depth - k);
    GANN_UNROLL for (int f = 0; f < count; f++) sums[f] +=
        factor * vec_load_up_to(filters + f * depth + k, depth - k);
  }
  GANN_UNROLL for (int f = 0; f < count; f++) out[f] = vec_sum(sums[f]);
}

// Four columns of the product, from `first` on.
static void dot_columns(const gann_gemm *p, int64_t first) {
  const real *rows = p->a.data, *filters = p->b.data;
  for (int64_t row = 0; row < p->m; row++) {
    real *to = (real *)p->c.data + row * p->n;
    if (first + 4 <= p->n) {
      dot_filters(to + first, rows + row * p->k, filters + first * p->k, p->k, 4);
      continue;
    }
    for (int64_t f = first; f < p->n; f++)
      dot_filters(to + f, rows + row * p->k, filters + f * p->k, p->k, 1);
  }
}

// For so few rows that BLAS would spend most of its time on copying the weights.
static void multiply_by_dots(const gann_gemm *p) {
  GANN_PARALLEL_FOR(gann_threads_for(p->m * p->n * p->k / LANES), n, gann_ceil_div(p->n, 4),
                    dot_columns(p, 4 * n));
}

enum { SMALL_DEPTH = 128 };

// Copies `vectors` vectors of the columns of b, which are contiguous, to rows of TILE_COLUMNS.
static void transpose_panel(real *panel, const real *b, int64_t stride, int64_t depth,
                            int vectors) {
  for (int64_t column = 0; column < (int64_t)vectors * LANES; column += LANES) {
    for (int64_t k = 0; k < depth; k += LANES) {
      vec square[LANES];
      GANN_UNROLL for (int64_t i = 0; i < LANES; i++) square[i] =
          vec_load(b + (column + i) * stride + k);
      vec_transpose(square);
      GANN_UNROLL for (int64_t i = 0; i < LANES; i++)
          vec_store(panel + (k + i) * TILE_COLUMNS + column, square[i]);
    }
  }
}

// BLAS takes twice as long as the micro-kernel over a product that fits the first-level cache.
static void multiply(const gann_gemm *p) {
  bool by_columns = p->b.column_stride != 1;
  if (p->k > SMALL_DEPTH || p->n % LANES != 0 || (by_columns && p->k % LANES != 0) ||
      p->m * p->n * p->k / LANES > 65536) {
    gann_threaded_gemm(p);
    return;
  }
  _Alignas(vec) real panel[SMALL_DEPTH * TILE_COLUMNS];
  tile_product product = {.rows = p->m,
                          .depth = p->k,
                          .a_row_stride = p->a.row_stride,
                          .a_depth_stride = p->a.column_stride,
                          .b_stride = by_columns ? TILE_COLUMNS : p->b.row_stride,
                          .c_stride = p->c.row_stride,
                          .terms = &(tile_term){0, 0},
                          .term_count = 1};
  for (int64_t first = 0; first < p->n; first += TILE_COLUMNS) {
    const real *b = (const real *)p->b.data + first * p->b.column_stride;
    product.vectors = (int)gann_min(TILE_VECTORS, (p->n - first) / LANES);
    if (by_columns) transpose_panel(panel, b, p->b.column_stride, p->k, product.vectors);
    tile_multiply(&product, (real *)p->c.data + first, p->a.data, by_columns ? panel : b);
  }
}

// Adds each term's pairs to y, or y's gradient to each term's pairs.
static void apply_table(const gann_convolution *conv, real *pairs, real *y, bool to_pairs) {
  gann_blade_term terms[GANN_MAX_BLADE_TERMS];
  int count = gann_conv_terms(terms, conv);
  int64_t cells = gann_output_cells(conv), outputs = conv->outputs, blades = conv->algebra->blades;
  memset(to_pairs ? pairs : y, 0,
         (to_pairs ? conv->x_blades * blades : conv->y_blades) * cells * outputs * sizeof(real));
  for (int64_t cell = 0; cell < cells; cell++) {
    for (int n = 0; n < count; n++) {
      const int8_t *blade = terms[n].blade;
      real *pair =
          pairs + ((blade[GANN_ROLE_X] * cells + cell) * blades + blade[GANN_ROLE_W]) * outputs;
      real *row = y + (blade[GANN_ROLE_Y] * cells + cell) * outputs;
      real *to = to_pairs ? pair : row, *from = to_pairs ? row : pair, sign = terms[n].sign;
      for (int64_t o = 0; o < outputs; o += LANES) {
        vec_add_to(to + o, sign * vec_load_up_to(from + o, outputs - o), outputs - o);
      }
    }
  }
}

static void finish_cells(const gann_convolution *conv, real *y, ending end, gann_span cells) {
  int64_t outputs = conv->outputs;
  for (int64_t blade = 0; (end.bias || end.steps > 0) && blade < conv->y_blades; blade++) {
    for (int64_t o = 0; o < outputs; o += LANES) {
      channel_ending own = ending_at(&end, blade, o, outputs - o);
      for (int64_t cell = cells.first; cell < cells.end; cell++) {
        int64_t at = (blade * gann_output_cells(conv) + cell) * outputs + o, count = outputs - o;
        vec_store_up_to(y + at, end_vector(own, vec_load_up_to(y + at, count), at, count), count);
      }
    }
  }
  GANN_VARIANT(gann_finish_cells)(conv, y, end.steps, cells);
}

static void finish_output(const gann_convolution *conv, real *y, const real *bias_or_null) {
  if (!bias_or_null && conv->step_count == 0) return;
  gann_span cells = {0, gann_output_cells(conv)};
  ending end = ending_of(conv, y, bias_or_null);
  int parts = gann_threads_for(conv->y_blades * cells.end * conv->outputs);
  GANN_PARALLEL_FOR(parts, part, parts, finish_cells(conv, y, end, gann_share(cells, part, parts)));
}

static gann_matrix by_rows(void *data, int64_t columns) { return (gann_matrix){data, columns, 1}; }
static gann_matrix transpose_of(void *data, int64_t columns) {
  return (gann_matrix){data, 1, columns};
}

static int64_t depth_of(const gann_convolution *conv) {
  return conv->inputs * conv->rows.taps * conv->columns.taps;
}

static gann_status convolve(const gann_tensor *y, const gann_convolution *conv,
                            const gann_tensor *x, const gann_tensor *weight,
                            const gann_tensor *bias_or_null) {
  int64_t rows = conv->x_blades * gann_output_cells(conv), depth = depth_of(conv);
  int64_t filters = conv->algebra->blades * conv->outputs;
  GANN_AUTO_FREE real *windows = NULL, *pairs = NULL;
  if (!is_dense(conv)) GANN_ALLOC(windows, rows * depth);
  if (conv->algebra->blades > 1) GANN_ALLOC(pairs, rows * filters);
  if (windows) move_windows(conv, windows, gann_data(x), false);
  gann_gemm product = {y->dtype,
                       rows,
                       filters,
                       depth,
                       by_rows(windows ? windows : gann_data(x), depth),
                       transpose_of(gann_data(weight), depth),
                       by_rows(pairs ? pairs : gann_data(y), filters),
                       false};
  (rows <= 6 ? multiply_by_dots : multiply)(&product);
  if (pairs) apply_table(conv, pairs, gann_data(y), false);
  finish_output(conv, gann_data(y), gann_data_or_null(bias_or_null));
  return GANN_OK;
}

static gann_status convolve_backward(const gann_conv_grads *grads, const gann_convolution *conv,
                                     const gann_tensor *grad_y, const gann_tensor *x,
                                     const gann_tensor *weight, const gann_tensor *y) {
  int64_t rows = conv->x_blades * gann_output_cells(conv), depth = depth_of(conv);
  int64_t filters = conv->algebra->blades * conv->outputs;
  GANN_AUTO_FREE real *masked = NULL, *windows = NULL, *pairs = NULL;
  const real *grad;
  GANN_TRY(GANN_VARIANT(gann_undo_output)(&grad, &masked, grads->bias, conv, grad_y, y));
  if (!is_dense(conv)) GANN_ALLOC(windows, rows * depth);
  if (conv->algebra->blades > 1) {
    GANN_ALLOC(pairs, rows * filters);
    apply_table(conv, pairs, (real *)grad, true);
    grad = pairs;
  }
  if (grads->weight) {
    if (windows) move_windows(conv, windows, gann_data(x), false);
    multiply(&(gann_gemm){grad_y->dtype, filters, depth, rows, transpose_of((real *)grad, filters),
                          by_rows(windows ? windows : gann_data(x), depth),
                          by_rows(gann_data(grads->weight), depth), false});
  }
  if (grads->x) {
    multiply(&(gann_gemm){grad_y->dtype, rows, depth, filters, by_rows((real *)grad, filters),
                          by_rows(gann_data(weight), depth),
                          by_rows(windows ? windows : gann_data(grads->x), depth), false});
    if (windows) move_windows(conv, windows, gann_data(grads->x), true);
  }
  return GANN_OK;
}

const gann_linear_kernels GANN_VARIANT(gann_stacked_linear) = {convolve, convolve_backward};
