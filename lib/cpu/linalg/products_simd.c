// Batches of small matrix products, which BLAS would spend most of its time setting up.
#include "cpu/linalg/paths.h"
#include "cpu/simd/lanes.h"
#include "cpu/simd/tile.h"

// A group's matrices, in the order of axes that they had in memory.
typedef struct operand {
  const vec *cells;
  int64_t row_stride, column_stride;
} operand;

static operand load_operand(vec *room, const gann_tensor *x, int64_t first, int64_t items) {
  const bool by_rows = x->strides[2] == 1 && x->strides[1] >= x->shape.sizes[2];
  const int inner = by_rows ? 2 : 1, outer = 3 - inner;
  const int64_t length = x->shape.sizes[inner], lines = x->shape.sizes[outer];
  const int64_t together = x->strides[outer] == length ? lines : 1;
  const real *from = (const real *)gann_data(x) + first * x->strides[0];
  for (int64_t line = 0; line < lines; line += together)
    lanes_load(room + line * length, 1, from + line * x->strides[outer], x->strides[0], items,
               together * length);
  return (operand){room, by_rows ? length : 1, by_rows ? 1 : length};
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

static void multiply_group(const void *job, int64_t group, vec *room) {
  const gann_tensor *const *tensors = job;
  const int64_t first = group * LANES, items = gann_min(LANES, tensors[0]->shape.sizes[0] - first);
  const int64_t m = tensors[0]->shape.sizes[1], n = tensors[0]->shape.sizes[2];
  const int64_t depth = tensors[1]->shape.sizes[2];
  const operand a = load_operand(room + m * n, tensors[1], first, items);
  const operand b = load_operand(room + m * n + m * depth, tensors[2], first, items);
  for (int64_t i = 0; i + 2 <= m; i += 2) multiply_rows(room, a, b, i, 2, n, depth);
  if (m % 2) multiply_rows(room, a, b, m - 1, 1, n, depth);
  lanes_store((real *)gann_data(tensors[0]) + first * m * n, room, 1, m * n, items, m * n);
}

static gann_status by_lanes(const gann_tensor *out, const gann_tensor *a, const gann_tensor *b) {
  const int64_t m = out->shape.sizes[1], n = out->shape.sizes[2], depth = a->shape.sizes[2];
  const int64_t cells = m * n + (m + n) * depth;
  return lanes_for_each(multiply_group, (const gann_tensor *[]){out, a, b},
                        gann_ceil_div(out->shape.sizes[0], LANES), cells,
                        m * n * depth + cells * LANES / 2);
}

// `width` columns of one matrix of b, as rows of whole vectors.
static void pack_panel(vec *panel, const real *from, const gann_tensor *b, int64_t width) {
  const int64_t depth = b->shape.sizes[1], vectors = gann_ceil_div(width, LANES);
  for (int64_t v = 0; v < vectors; v++, from += LANES * b->strides[2]) {
    const int64_t columns = gann_min(LANES, width - v * LANES);
    if (b->strides[2] != 1) {
      lanes_load(panel + v, vectors, from, b->strides[2], columns, depth);
      continue;
    }
    for (int64_t k = 0; k < depth; k++)
      panel[k * vectors + v] = vec_load_up_to(from + k * b->strides[1], columns);
  }
}

static void multiply_matrix(const void *job, int64_t index, vec *room) {
  const gann_tensor *const *tensors = job, *out = tensors[0], *a = tensors[1], *b = tensors[2];
  const int64_t m = out->shape.sizes[1], n = out->shape.sizes[2], depth = a->shape.sizes[2];
  const real *left = (const real *)gann_data(a) + index * a->strides[0];
  const real *right = (const real *)gann_data(b) + index * b->strides[0];
  real *result = (real *)gann_data(out) + index * m * n;
  vec *padded = room + depth * TILE_VECTORS;
  for (int64_t j = 0; j < n; j += TILE_COLUMNS) {
    const int64_t width = gann_min(TILE_COLUMNS, n - j), vectors = gann_ceil_div(width, LANES);
    const bool is_whole = width % LANES == 0;
    const tile_product product = {m,
                                  depth,
                                  (int)vectors,
                                  a->strides[1],
                                  a->strides[2],
                                  .b_stride = vectors * LANES,
                                  .c_stride = is_whole ? n : vectors * LANES,
                                  .terms = &(tile_term){0, 0},
                                  .term_count = 1};
    pack_panel(room, right + j * b->strides[2], b, width);
    tile_multiply(&product, is_whole ? result + j : (real *)padded, left, (const real *)room);
    for (int64_t i = 0; !is_whole && i < m; i++)
      for (int64_t v = 0; v < vectors; v++)
        vec_store_up_to(result + i * n + j + v * LANES, padded[i * vectors + v], width - v * LANES);
  }
}

static gann_status by_tiles(const gann_tensor *out, const gann_tensor *a, const gann_tensor *b) {
  const int64_t m = out->shape.sizes[1], n = out->shape.sizes[2], depth = a->shape.sizes[2];
  return lanes_for_each(multiply_matrix, (const gann_tensor *[]){out, a, b}, out->shape.sizes[0],
                        (m + depth) * TILE_VECTORS, m * gann_ceil_div(n, LANES) * (depth + 8));
}

const gann_small_products GANN_VARIANT(gann_small_products) = {LANES, by_lanes, by_tiles};
