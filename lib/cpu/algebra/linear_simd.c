// The linear map by a table: small matrix products, straight from and to the stacked tensors. Each
// thread takes a range of rows through every plane, and finds both gradients of a block of rows
// while it is in the first-level cache.
#include "core/memory.h"
#include "cpu/algebra/variants.h"
#include "cpu/simd/tile.h"
#include "ops/kernels.h"

enum {
  BLOCK_ROWS = 96, // a multiple of every tile's height
  ROWS_AHEAD = 32, // how far to prefetch
};

// result = addend + the sum over the table's entries of a plane of `source` times a matrix.
typedef struct map {
  gann_table_role from, to;
  const real *source, *addend, *bias;
  const real *wanted; // LEFT, if the weights' gradient will read it
  real *result;
  real *matrices; // (weights, and then their negatives if need be; depth; padded)
  int64_t depth, width, padded;
} map;

typedef struct job {
  const gann_form *form;
  int parts, matrix_count;
  map to_product, to_left;
  real *weight_sums; // (parts, matrix_count, outputs, padded inputs), or NULL
  real *panels;      // (parts, BLOCK_ROWS, TILE_COLUMNS)
} job;

// One panel of columns of a block of rows of a plane.
typedef struct block {
  const tile_term *terms;
  int term_count;
  int64_t rows, columns;
  const real *source, *matrices, *addend, *bias;
  real *result;
  const real *wanted; // laid out as `result` is, and read next; or NULL
} block;

static int64_t matrix_of(const gann_table *table, const gann_table_entry *entry) {
  return entry->planes[GANN_RIGHT] + (entry->sign < 0 ? table->planes[GANN_RIGHT] : 0);
}

GANN_INLINE void map_tile(const map *m, const block *b, int64_t row, int rows, int vectors) {
  const int64_t depth = m->depth, width = m->width, last = b->columns - (vectors - 1) * LANES;
  const real *addend = b->addend ? b->addend + row * width : NULL;
  real *result = b->result + row * width;
  if (b->columns == width) { // wider rows have enough arithmetic to hide their reads
    prefetch_run(b->source + b->terms[0].a + (row + ROWS_AHEAD) * depth, rows * depth);
    prefetch_run(result + ROWS_AHEAD * width, rows * width);
    if (addend && addend != result) prefetch_run(addend + ROWS_AHEAD * width, rows * width);
    if (b->wanted) prefetch_run(b->wanted + row * width, rows * width);
  }
  tile t;
  tile_clear(&t, rows, vectors);
  if (b->bias) tile_add(&t, rows, vectors, b->bias, 0);
  for (int n = 0; n < b->term_count; n++)
    tile_add_product(&t, rows, vectors, depth, b->source + b->terms[n].a + row * depth, depth, 1,
                     b->matrices + b->terms[n].b, m->padded);
  if (addend) GANN_UNROLL for (int i = 0; i < rows; i++) {
      GANN_UNROLL for (int64_t v = 0; v < vectors; v++) {
        t.sums[i][v] +=
            vec_load_up_to(addend + i * width + v * LANES, v == vectors - 1 ? last : LANES);
      }
    }
  GANN_UNROLL for (int i = 0; i < rows; i++) {
    GANN_UNROLL for (int64_t v = 0; v < vectors; v++) {
      vec_store_up_to(result + i * width + v * LANES, t.sums[i][v],
                      v == vectors - 1 ? last : LANES);
    }
  }
}

GANN_INLINE void map_rows(const map *m, const block *b, int vectors) {
  const int height = 2 * vectors <= TILE_VECTORS ? TILE_NARROW_ROWS : TILE_ROWS;
  int64_t row = 0;
  for (; row + height <= b->rows; row += height) map_tile(m, b, row, height, vectors);
  for (; row < b->rows; row++) map_tile(m, b, row, 1, vectors);
}

static void map_block(const job *j, const map *m, int plane, int64_t first, int64_t rows) {
  const gann_table *table = j->form->table;
  const int *starts = table->starts[m->to] + plane, count = starts[1] - starts[0];
  tile_term terms[GANN_MAX_BLADES];
  for (int n = 0; n < count; n++) {
    const gann_table_entry *entry = &table->entries[m->to][starts[0] + n];
    terms[n] = (tile_term){(entry->planes[m->from] * j->form->rows + first) * m->depth,
                           matrix_of(table, entry) * m->depth * m->padded};
  }
  for (int64_t column = 0; column < m->width; column += TILE_COLUMNS) {
    int64_t at = (plane * j->form->rows + first) * m->width + column;
    block b = {terms,
               count,
               rows,
               gann_min(m->width - column, TILE_COLUMNS),
               m->source,
               m->matrices + column,
               m->addend ? m->addend + at : NULL,
               m->bias && plane == 0 ? m->bias + column : NULL,
               m->result + at,
               m->wanted ? m->wanted + at : NULL};
    switch (gann_ceil_div(b.columns, LANES)) {
    case 1: map_rows(m, &b, 1); break;
#if GANN_VECTOR_BYTES == 64
    case 2: map_rows(m, &b, 2); break;
    case 3: map_rows(m, &b, 3); break;
#endif
    default: map_rows(m, &b, TILE_VECTORS);
    }
  }
}

// Adds PRODUCT^T LEFT to the sums of each weight that this plane of LEFT meets.
static void sum_weights(const job *j, real *sums, real *panel, int plane, int64_t first,
                        int64_t rows) {
  const gann_form *form = j->form;
  const gann_table *table = form->table;
  const int64_t inputs = form->inputs, outputs = form->outputs;
  const int64_t padded = gann_round_up(inputs, LANES);
  const real *x =
      (real *)gann_data(form->operands[GANN_LEFT]) + (plane * form->rows + first) * inputs;
  const real *grad = gann_data(form->operands[GANN_PRODUCT]);
  for (int64_t column = 0; column < inputs; column += TILE_COLUMNS) {
    const int64_t width = gann_min(padded - column, TILE_COLUMNS);
    for (int64_t row = 0; row < rows; row++)
      for (int64_t c = 0; c < width; c += LANES)
        vec_store(panel + row * width + c,
                  vec_load_up_to(x + row * inputs + column + c, inputs - column - c));
    for (int n = table->starts[GANN_LEFT][plane]; n < table->starts[GANN_LEFT][plane + 1]; n++) {
      const gann_table_entry *entry = &table->entries[GANN_LEFT][n];
      tile_term term = {(entry->planes[GANN_PRODUCT] * form->rows + first) * outputs, 0};
      tile_product p = {.rows = outputs,
                        .depth = rows,
                        .vectors = (int)(width / LANES),
                        .a_row_stride = 1,
                        .a_depth_stride = outputs,
                        .b_stride = width,
                        .c_stride = padded,
                        .terms = &term,
                        .term_count = 1,
                        .accumulate = true};
      tile_multiply(&p, sums + matrix_of(table, entry) * outputs * padded + column, grad, panel);
    }
  }
}

static int64_t weight_sum_size(const job *j) {
  return j->matrix_count * j->form->outputs * gann_round_up(j->form->inputs, LANES);
}

static void map_part(const job *j, int64_t part) {
  const int *planes = j->form->table->planes;
  const int64_t begin = j->form->rows * part / j->parts,
                end = j->form->rows * (part + 1) / j->parts;
  real *sums = j->weight_sums ? j->weight_sums + part * weight_sum_size(j) : NULL;
  if (sums) memset(sums, 0, weight_sum_size(j) * sizeof *sums);
  for (int plane = 0; plane < gann_max(planes[GANN_LEFT], planes[GANN_PRODUCT]); plane++)
    for (int64_t first = begin; first < end; first += BLOCK_ROWS) {
      int64_t rows = gann_min(end - first, BLOCK_ROWS);
      if (j->to_product.result && plane < planes[GANN_PRODUCT])
        map_block(j, &j->to_product, plane, first, rows);
      if (plane >= planes[GANN_LEFT]) continue;
      if (j->to_left.result) map_block(j, &j->to_left, plane, first, rows);
      if (sums)
        sum_weights(j, sums, j->panels + part * BLOCK_ROWS * TILE_COLUMNS, plane, first, rows);
    }
}

// Packs the weights as the map to `to` reads them, followed by the bias, into `packed`.
static gann_status prepare_map(map *m, gann_tensor *packed, const job *j, gann_table_role to) {
  const gann_form *form = j->form;
  if (!form->results[to]) return GANN_OK;
  const bool forward = to == GANN_PRODUCT;
  *m = (map){.from = forward ? GANN_LEFT : GANN_PRODUCT,
             .to = to,
             .addend = gann_data_or_null(form->addends[to]),
             .wanted = !forward && form->results[GANN_RIGHT] ? gann_data(form->operands[GANN_LEFT])
                                                             : NULL,
             .result = gann_data(form->results[to]),
             .depth = forward ? form->inputs : form->outputs,
             .width = forward ? form->outputs : form->inputs};
  m->source = gann_data(form->operands[m->from]);
  m->padded = gann_round_up(m->width, LANES);

  gann_tensor weight = gann_borrow(form->operands[GANN_RIGHT]);
  weight.shape = *GANN_SHAPE(gann_size(&weight, 0), m->depth, m->width);
  weight.strides[1] = forward ? 1 : form->inputs;
  weight.strides[2] = forward ? form->inputs : 1;
  GANN_TRY(gann_new(packed, &weight, GANN_SHAPE(j->matrix_count + 1, m->depth, m->padded)));
  m->matrices = gann_data(packed);
  const int64_t size = m->depth * m->padded, positive = gann_size(&weight, 0) * size;
  for (int64_t row = 1; row <= j->matrix_count * m->depth + 1; row++)
    vec_store(m->matrices + row * m->padded - LANES, (vec){0});
  gann_tensor corner = gann_borrow(packed);
  corner.shape = weight.shape;
  GANN_TRY(GANN_RUN(GANN_CPU, gann_copy_kernel, &corner, &weight));
  for (int64_t i = 0; i < positive && form->table->has_negative; i += LANES)
    vec_store(m->matrices + positive + i, -vec_load(m->matrices + i));
  if (form->bias)
    m->bias = memcpy(m->matrices + j->matrix_count * size, gann_data(form->bias),
                     m->width * sizeof(real));
  return GANN_OK;
}

static void collect_weights(const job *j) {
  const int64_t inputs = j->form->inputs, padded = gann_round_up(inputs, LANES);
  const int64_t rows = j->form->table->planes[GANN_RIGHT] * j->form->outputs;
  real *out = gann_data(j->form->results[GANN_RIGHT]);
  for (int64_t row = 0; row < rows; row++)
    for (int64_t c = 0; c < inputs; c += LANES) {
      vec total = {0};
      for (int part = 0; part < j->parts; part++) {
        const real *sum = j->weight_sums + part * weight_sum_size(j) + row * padded + c;
        total += vec_load(sum);
        if (j->form->table->has_negative) total -= vec_load(sum + rows * padded);
      }
      vec_store_up_to(out + row * inputs + c, total, inputs - c);
    }
}

static gann_status run(const gann_form *form) {
  const gann_table *table = form->table;
  int64_t work = table->count * form->rows * gann_max(form->inputs, form->outputs) *
                 (1 + gann_min(form->inputs, form->outputs) / LANES);
  job j = {.form = form,
           .parts =
               (int)gann_min(gann_threads_for(work), gann_ceil_div(form->rows, TILE_NARROW_ROWS)),
           .matrix_count = table->planes[GANN_RIGHT] * (table->has_negative ? 2 : 1)};
  GANN_AUTO gann_tensor transposed = {0}, padded = {0};
  GANN_AUTO_FREE real *weight_sums = NULL, *panels = NULL;
  GANN_TRY(prepare_map(&j.to_product, &transposed, &j, GANN_PRODUCT));
  GANN_TRY(prepare_map(&j.to_left, &padded, &j, GANN_LEFT));
  if (form->results[GANN_RIGHT]) {
    GANN_ALLOC(weight_sums, j.parts * weight_sum_size(&j));
    GANN_ALLOC(panels, (int64_t)j.parts * BLOCK_ROWS * TILE_COLUMNS);
  }
  j.weight_sums = weight_sums;
  j.panels = panels;
  GANN_PARALLEL_FOR(j.parts, part, j.parts, map_part(&j, part));
  if (weight_sums) collect_weights(&j);
  return GANN_OK;
}

const gann_form_variant GANN_VARIANT(gann_table_linear) = {run};
