// Matrix products: many tiny ones with a lane for each, and the others in blocks on the
// micro-kernel.
#include "cpu/linalg/paths.h"
#include "cpu/simd/lanes.h"
#include "cpu/simd/tile.h"

// A group's matrices, in the order of axes that they had in memory.
typedef struct operand {
  const vec *cells;
  int64_t row_stride, column_stride;
} operand;

static operand load_operand(vec *scratch, const gann_tensor *x, int64_t first, int64_t items) {
  const bool by_rows = x->strides[2] == 1 && x->strides[1] >= x->shape.sizes[2];
  const int inner = by_rows ? 2 : 1, outer = 3 - inner;
  const int64_t length = x->shape.sizes[inner], lines = x->shape.sizes[outer];
  const int64_t together = x->strides[outer] == length ? lines : 1;
  const real *from = (const real *)gann_data(x) + first * x->strides[0];
  for (int64_t line = 0; line < lines; line += together)
    lanes_load(scratch + line * length, 1, from + line * x->strides[outer], x->strides[0], items,
               together * length);
  return (operand){scratch, by_rows ? length : 1, by_rows ? 1 : length};
}

// A tile of c, which has n columns, from row i and column j.
GANN_INLINE void multiply_tile(vec *c, operand a, operand b, int64_t i, int64_t j, int rows,
                               int columns, int64_t n, int64_t depth) {
  vec sums[2][4] = {0};
  for (int64_t k = 0; k < depth; k++) {
    VEC_UNROLLED for (int t = 0; t < rows * columns; t++) {
      sums[t / columns][t % columns] +=
          a.cells[(i + t / columns) * a.row_stride + k * a.column_stride] *
          b.cells[k * b.row_stride + (j + t % columns) * b.column_stride];
    }
  }
  VEC_UNROLLED for (int t = 0; t < rows * columns; t++) {
    c[(i + t / columns) * n + j + t % columns] = sums[t / columns][t % columns];
  }
}

GANN_INLINE void multiply_rows(vec *c, operand a, operand b, int64_t i, int rows, int64_t n,
                               int64_t depth) {
  int64_t j = 0;
  for (; j + 4 <= n; j += 4) multiply_tile(c, a, b, i, j, rows, 4, n, depth);
  for (; j < n; j++) multiply_tile(c, a, b, i, j, rows, 1, n, depth);
}

static void multiply_group(const void *job, int64_t group, vec *scratch) {
  const gann_tensor *const *tensors = job;
  const int64_t first = group * LANES, items = gann_min(LANES, tensors[0]->shape.sizes[0] - first);
  const int64_t m = tensors[0]->shape.sizes[1], n = tensors[0]->shape.sizes[2];
  const int64_t depth = tensors[1]->shape.sizes[2];
  const operand a = load_operand(scratch + m * n, tensors[1], first, items);
  const operand b = load_operand(scratch + m * n + m * depth, tensors[2], first, items);
  for (int64_t i = 0; i + 2 <= m; i += 2) multiply_rows(scratch, a, b, i, 2, n, depth);
  if (m % 2) multiply_rows(scratch, a, b, m - 1, 1, n, depth);
  lanes_store((real *)gann_data(tensors[0]) + first * m * n, scratch, 1, m * n, items, m * n);
}

static gann_status by_lanes(const gann_tensor *out, const gann_tensor *a, const gann_tensor *b) {
  const int64_t m = out->shape.sizes[1], n = out->shape.sizes[2], depth = a->shape.sizes[2];
  const int64_t cells = m * n + (m + n) * depth;
  return lanes_for_each(multiply_group, (const gann_tensor *[]){out, a, b},
                        gann_ceil_div(out->shape.sizes[0], LANES), cells,
                        m * n * depth + cells * LANES / 2);
}

// A panel of b, BLOCK_DEPTH by TILE_COLUMNS, stays in the first-level cache, and a block of a and
// of the result in the second. a is read where it lies.
enum { BLOCK_ROWS = 256, BLOCK_COLUMNS = 512, BLOCK_DEPTH = 128 };

// A task is a block of one result, over one slice of the depth.
typedef struct tiling {
  const gann_tensor *a, *b;
  real *results, *later_slices;
  int64_t m, n, depth;
  int64_t rows, columns, slices; // of a block, and of the depth
} tiling;

// `width` columns of b, as rows of whole vectors.
static void pack_panel(vec *panel, const real *from, const gann_tensor *b, int64_t depth,
                       int64_t width) {
  const int64_t vectors = gann_ceil_div(width, LANES);
  if (b->strides[2] != 1) {
    for (int64_t v = 0; v < vectors; v++)
      lanes_load(panel + v, vectors, from + v * LANES * b->strides[2], b->strides[2],
                 gann_min(LANES, width - v * LANES), depth);
    return;
  }
  for (int64_t k = 0; k < depth; k++, from += b->strides[1])
    for (int64_t v = 0; v < vectors; v++)
      *panel++ = vec_load_up_to(from + v * LANES, width - v * LANES);
}

static void multiply_block(const void *job, int64_t index, vec *scratch) {
  const tiling *t = job;
  const gann_tensor *a = t->a, *b = t->b;
  const int64_t across = gann_ceil_div(t->n, t->columns), down = gann_ceil_div(t->m, t->rows);
  const int64_t column = index % across * t->columns, row = index / across % down * t->rows;
  const int64_t slice = index / across / down % t->slices;
  const int64_t matrix = index / across / down / t->slices;
  const int64_t rows = gann_min(t->rows, t->m - row), columns = gann_min(t->columns, t->n - column);
  const int64_t first = t->depth * slice / t->slices, end = t->depth * (slice + 1) / t->slices;
  const int64_t step = gann_ceil_div(end - first, gann_ceil_div(end - first, BLOCK_DEPTH));
  const real *left = (const real *)gann_data(a) + matrix * a->strides[0] + row * a->strides[1];
  const real *right = (const real *)gann_data(b) + matrix * b->strides[0] + column * b->strides[2];
  real *result = (slice ? t->later_slices : t->results) +
                 ((slice ? slice - 1 : matrix) * t->m + row) * t->n + column;

  vec *ragged = scratch + step * TILE_VECTORS; // the last panel's sums, if they end within a vector
  for (int64_t k = first; k < end; k += step) {
    for (int64_t j = 0; j < columns; j += TILE_COLUMNS) {
      const int64_t width = gann_min(TILE_COLUMNS, columns - j);
      const int64_t vectors = gann_ceil_div(width, LANES);
      const bool is_whole = width % LANES == 0;
      const tile_product product = {rows,
                                    gann_min(step, end - k),
                                    (int)vectors,
                                    a->strides[1],
                                    a->strides[2],
                                    .b_stride = vectors * LANES,
                                    .c_stride = is_whole ? t->n : vectors * LANES,
                                    .terms = &(tile_term){0, 0},
                                    .term_count = 1,
                                    .accumulate = k > first};
      pack_panel(scratch, right + k * b->strides[1] + j * b->strides[2], b, product.depth, width);
      tile_multiply(&product, is_whole ? result + j : (real *)ragged, left + k * a->strides[2],
                    (const real *)scratch);
      if (is_whole || k + step < end) continue;
      for (int64_t i = 0; i < rows; i++)
        for (int64_t v = 0; v < vectors; v++)
          vec_store_up_to(result + i * t->n + j + v * LANES, ragged[i * vectors + v],
                          width - v * LANES);
    }
  }
}

// The size of equal blocks of at most `most` cells, whose count is a multiple of `shares`.
static int64_t block_size(int64_t length, int64_t most, int64_t shares) {
  return gann_ceil_div(length, gann_round_up(gann_ceil_div(length, most), shares));
}

// Threads share out the batch if there is enough of it, and otherwise the longest side.
static gann_status by_tiles(const gann_tensor *out, const gann_tensor *a, const gann_tensor *b) {
  const int64_t batch = out->shape.sizes[0], m = out->shape.sizes[1], n = out->shape.sizes[2];
  const int64_t depth = a->shape.sizes[2], work = m * gann_ceil_div(n, LANES) * (depth + 8);
  const int threads = gann_threads_for(batch * work);
  const int64_t shares = batch % threads == 0 || batch > 8 * (int64_t)threads ? 1 : threads;
  const bool by_depth = batch == 1 && depth >= 2 * gann_max(m, n) &&
                        depth >= shares * BLOCK_DEPTH &&
                        m * n <= (int64_t)BLOCK_ROWS * BLOCK_COLUMNS;
  tiling t = {a, b, gann_data(out), NULL, m, n, depth, .slices = by_depth ? shares : 1};
  t.rows = block_size(m, BLOCK_ROWS, !by_depth && m >= n ? shares : 1);
  t.columns = gann_round_up(block_size(n, BLOCK_COLUMNS, !by_depth && m < n ? shares : 1), LANES);

  GANN_AUTO_FREE real *later_slices = NULL;
  if (t.slices > 1) GANN_ALLOC(later_slices, (t.slices - 1) * m * n);
  t.later_slices = later_slices;
  const int64_t blocks = gann_ceil_div(m, t.rows) * gann_ceil_div(n, t.columns) * t.slices;
  GANN_TRY(lanes_for_each(multiply_block, &t, batch * blocks,
                          (t.rows + gann_min(depth, BLOCK_DEPTH)) * TILE_VECTORS, work / blocks));
  for (int64_t slice = 0; slice + 1 < t.slices; slice++)
    for (int64_t i = 0; i < m * n; i++) t.results[i] += later_slices[slice * m * n + i];
  return GANN_OK;
}

const gann_small_products GANN_VARIANT(gann_small_products) = {LANES, by_lanes, by_tiles};
