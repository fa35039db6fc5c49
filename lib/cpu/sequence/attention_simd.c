// Attention in tiles, after FlashAttention (Dao et al., 2022); nn/attention_kernels.h has the
// formulae.
//
// A block of queries meets the keys a tile at a time. Tiles are transposed, (keys, queries), with a
// query in each lane. So the softmax never adds across lanes, and k and v are read where they lie.
// A few queries would leave most lanes idle, so they go one by one, with a key in each lane.
#include "core/memory.h"
#include "cpu/box.h"
#include "cpu/sequence/kernels.h"
#include "cpu/simd/tile.h"
#include "cpu/simd/vec_math.h"
#include "cpu/simd/vec_shuffle.h"
#include "cpu/tasks.h"
#include "gann/ops.h"

enum {
  QUERIES = 64,       // in a block
  KEYS = 60,          // in a tile: whole register tiles, and whole blocks of random bits
  DIAGONAL_KEYS = 16, // in a tile that causality cuts
  VECTORS = QUERIES / LANES,
};

typedef struct matrix {
  real *data;
  int64_t row_stride, column_stride;
} matrix;

static matrix transposed(matrix m) { return (matrix){m.data, m.column_stride, m.row_stride}; }

static matrix from_cell(matrix m, int64_t row, int64_t column) {
  m.data += row * m.row_stride + column * m.column_stride;
  return m;
}

// The last two axes of one of all the batch's heads. Axes of size 1 broadcast.
static matrix head_of(const gann_tensor *x, int64_t head, int64_t heads) {
  int64_t strides[4];
  for (int axis = 0; axis < 4; axis++)
    strides[axis] = x->shape.sizes[axis] > 1 ? x->strides[axis] : 0;
  return (matrix){(real *)gann_data(x) + head / heads * strides[0] + head % heads * strides[1],
                  strides[2], strides[3]};
}

static void copy(matrix to, matrix from, int64_t rows, int64_t columns) {
  gann_move_box(&(gann_box){(char *)to.data, {to.column_stride, to.row_stride}, sizeof(real)},
                &(gann_box){(char *)from.data, {from.column_stride, from.row_stride}, sizeof(real)},
                (int64_t[]){columns, rows, 1});
}

// c (rows, columns) = a (rows, depth) b, or c gains that. Rows of b and c are whole vectors.
static void multiply(matrix c, matrix a, matrix b, int64_t rows, int64_t columns, int64_t depth,
                     bool accumulate) {
  const tile_term whole = {0, 0};
  tile_product p = {rows,         depth,  0, a.row_stride, a.column_stride, b.row_stride,
                    c.row_stride, &whole, 1, accumulate};
  for (int64_t column = 0; column < columns; column += TILE_COLUMNS) {
    p.vectors = (int)gann_min(TILE_VECTORS, gann_ceil_div(columns - column, LANES));
    tile_multiply(&p, c.data + column, a.data, b.data + column);
  }
}

typedef struct job {
  gann_attention_call call; // whose bias has contiguous queries
  int64_t heads, all_heads, queries, keys, blocks;
  int64_t width, value_width, pitch, value_pitch; // the pitches are whole vectors
  const gann_tensor *grad, *grads;
  bool singly;          // the queries go one by one
  int64_t parts;        // among which a head's blocks are shared out in the backward pass
  int64_t scratch_size; // for each thread
} job;

// Up to QUERIES queries of one head.
typedef struct block {
  const job *job;
  int64_t head, first, count, vectors;
  int64_t keys; // that any of them sees
  matrix k, v, bias;
  real *statistics;
} block;

// The keys from `first` on, against the block's queries from vector `skipped` on.
typedef struct key_tile {
  int64_t first, count, skipped;
} key_tile;

static block block_of(const job *j, int64_t head, int64_t index) {
  const gann_attention_call *call = &j->call;
  int64_t first = index * QUERIES, count = gann_min(QUERIES, j->queries - first);
  return (block){.job = j,
                 .head = head,
                 .first = first,
                 .count = count,
                 .vectors = gann_ceil_div(count, LANES),
                 .keys = call->causal ? gann_min(j->keys, first + count) : j->keys,
                 .k = head_of(call->k, head, j->heads),
                 .v = head_of(call->v, head, j->heads),
                 .bias = call->bias ? head_of(call->bias, head, j->heads) : (matrix){0},
                 .statistics = (real *)gann_data(call->statistics) + 2 * head * j->queries + first};
}

static matrix rows_of(const block *b, const gann_tensor *x) {
  return from_cell(head_of(x, b->head, b->job->heads), b->first, 0);
}

static key_tile tile_at(const block *b, int64_t first) {
  bool causal = b->job->call.causal;
  if (causal && first >= b->first)
    return (key_tile){first, gann_min(DIAGONAL_KEYS, b->keys - first), (first - b->first) / LANES};
  int64_t left = (causal ? gann_min(b->keys, b->first) : b->keys) - first;
  // The last two tiles share their keys evenly.
  int64_t count = left <= KEYS ? left : gann_min(KEYS, gann_round_up(left / 2, 4));
  return (key_tile){first, count, 0};
}

// Takes a matrix with contiguous rows from scratch memory.
static matrix take(real **next, int64_t rows, int64_t columns) {
  *next += rows * columns;
  return (matrix){*next - rows * columns, columns, 1};
}

// Vector `index` of a row of a matrix that has a column for each query.
GANN_INLINE vec *lanes_of(matrix m, int64_t row, int64_t index) {
  return (vec *)(m.data + row * QUERIES) + index;
}

// Copies the block's rows of x into the columns of `to`, with zeros for the spare lanes.
static void load_columns(matrix to, const block *b, const gann_tensor *x) {
  int64_t width = x->shape.sizes[3];
  for (int64_t row = 0; b->count % LANES && row < width; row++)
    *lanes_of(to, row, b->vectors - 1) = (vec){0};
  copy(transposed(to), rows_of(b, x), b->count, width);
}

static void scale_columns(matrix m, const block *b, int64_t rows, const vec *factors) {
  for (int64_t v = 0; v < b->vectors; v++) {
    const vec factor = factors ? factors[v] : vec_splat((real)b->job->call.scale);
    for (int64_t row = 0; row < rows; row++) *lanes_of(m, row, v) *= factor;
  }
}

// The same product, where b and c have a column for each query of a tile.
static void multiply_columns(const block *blk, key_tile t, matrix c, matrix a, matrix b,
                             int64_t rows, int64_t depth, bool accumulate) {
  int64_t first = t.skipped * LANES;
  multiply(from_cell(c, 0, first), a, from_cell(b, 0, first), rows, blk->count - first, depth,
           accumulate);
}

// A tile of S, from the scaled queries.
static void score(matrix scores, const block *b, key_tile t, matrix queries) {
  multiply_columns(b, t, scores, from_cell(b->k, t.first, 0), queries, t.count, b->job->width,
                   false);
  for (int64_t key = 0; b->bias.data && key < t.count; key++) {
    const real *bias = from_cell(b->bias, b->first, t.first + key).data;
    for (int64_t v = t.skipped; v < b->vectors; v++)
      *lanes_of(scores, key, v) += b->bias.row_stride == 0
                                       ? vec_splat(*bias)
                                       : vec_load_up_to(bias + v * LANES, b->count - v * LANES);
  }
  for (int64_t key = 0; b->job->call.causal && t.first >= b->first && key < t.count; key++) {
    int64_t earlier = t.first + key - b->first; // queries, which do not see this key
    for (int64_t v = t.skipped; v * LANES < earlier; v++)
      *lanes_of(scores, key, v) = vec_select(vec_first_lanes(gann_min(earlier - v * LANES, LANES)),
                                             vec_splat(-INFINITY), *lanes_of(scores, key, v));
  }
}

// A tile of dropout's factors.
static void draw_factors(matrix factors, const block *b, key_tile t) {
  const gann_attention_call call = b->job->call;
  const int64_t keys = b->job->keys, query = b->head * b->job->queries + b->first;
  const int64_t end = b->vectors * LANES;
  const real kept = (real)call.kept;
  for (int64_t key = 0; key < t.count; key += 4) {
    real *restrict rows = factors.data + key * QUERIES;
    for (int64_t i = t.skipped * LANES; i < end; i++) {
      gann_random_bits bits =
          gann_philox(call.key, gann_attention_block(query + i, t.first + key, keys));
      GANN_UNROLL for (int64_t word = 0; word < 4; word++) {
        rows[word * QUERIES + i] = bits.words[word] >= call.threshold ? kept : 0;
      }
    }
  }
}

// The softmax is online: each query keeps its largest score so far, and its sums shrink when that
// grows.
static void attend(const job *j, real *next, int64_t head, int64_t index) {
  const block b = block_of(j, head, index);
  const bool drops = j->call.threshold > 0;
  matrix queries = take(&next, j->width, QUERIES), sums = take(&next, j->value_width, QUERIES);
  matrix scores = take(&next, KEYS, QUERIES), factors = take(&next, KEYS, QUERIES);
  vec largest[VECTORS], shifts[VECTORS], totals[VECTORS];
  for (int v = 0; v < VECTORS; v++)
    largest[v] = vec_splat(-INFINITY), shifts[v] = totals[v] = (vec){0};
  load_columns(queries, &b, j->call.q);
  scale_columns(queries, &b, j->width, NULL);

  for (key_tile t = tile_at(&b, 0); t.count > 0; t = tile_at(&b, t.first + t.count)) {
    score(scores, &b, t, queries);
    if (drops) draw_factors(factors, &b, t);
    for (int64_t v = t.skipped; v < b.vectors; v++) {
      vec even = largest[v], odd = *lanes_of(scores, t.count - 1, v), total = {0};
      for (int64_t key = 0; key + 1 < t.count; key += 2) {
        even = vec_max(*lanes_of(scores, key, v), even);
        odd = vec_max(*lanes_of(scores, key + 1, v), odd);
      }
      const vec peak = vec_max(odd, even), shift = vec_keep(peak != -INFINITY, peak);
      const vec decay = vec_exp_bounded(largest[v] - shift);
      for (int64_t key = 0; key < t.count; key++) {
        vec weight = vec_exp_bounded(*lanes_of(scores, key, v) - shift);
        total += weight;
        *lanes_of(scores, key, v) = drops ? weight * *lanes_of(factors, key, v) : weight;
      }
      if (t.first > 0 && vec_any(peak != largest[v]))
        for (int64_t row = 0; row < j->value_width; row++) *lanes_of(sums, row, v) *= decay;
      largest[v] = peak, shifts[v] = shift, totals[v] = totals[v] * decay + total;
    }
    multiply_columns(&b, t, sums, transposed(from_cell(b.v, t.first, 0)), scores, j->value_width,
                     t.count, t.first > 0);
  }

  for (int64_t v = 0; v < b.vectors; v++) {
    totals[v] = 1 / vec_select(totals[v] == 0, vec_splat(1), totals[v]);
    vec_store_up_to(b.statistics + v * LANES, shifts[v], b.count - v * LANES);
    vec_store_up_to(b.statistics + j->queries + v * LANES, totals[v], b.count - v * LANES);
  }
  scale_columns(sums, &b, j->value_width, totals);
  copy(rows_of(&b, j->call.out), transposed(sums), b.count, j->value_width);
}

// Copies the block's rows of x into whole vectors, each times its factor or else the scale.
static void load_rows(matrix to, const block *b, const gann_tensor *x, const real *factors) {
  const matrix from = rows_of(b, x);
  const int64_t width = x->shape.sizes[3];
  for (int64_t row = 0; row < b->count; row++) {
    const real factor = factors ? factors[row] : (real)b->job->call.scale;
    for (int64_t i = 0; i < width; i += LANES)
      vec_store(to.data + row * to.row_stride + i,
                factor * vec_load_up_to(from.data + row * from.row_stride + i, width - i));
  }
}

// Writes the block's rows of dq, and adds to dk and dv. The softmax's divisor is moved from P to g.
static void differentiate(const block *b, real *next, matrix grad_k, matrix grad_v) {
  const job *j = b->job;
  const bool drops = j->call.threshold > 0;
  matrix queries = take(&next, j->width, QUERIES), query_rows = take(&next, QUERIES, j->pitch);
  matrix grad = take(&next, j->value_width, QUERIES), grad_q = take(&next, j->width, QUERIES);
  matrix grad_rows = take(&next, QUERIES, j->value_pitch), weights = take(&next, KEYS, QUERIES);
  matrix slopes = take(&next, KEYS, QUERIES), factors = take(&next, KEYS, QUERIES);
  vec shifts[VECTORS], inverses[VECTORS], deltas[VECTORS];
  for (int64_t v = 0; v < b->vectors; v++) {
    shifts[v] = vec_load_up_to(b->statistics + v * LANES, b->count - v * LANES);
    inverses[v] = vec_load_up_to(b->statistics + j->queries + v * LANES, b->count - v * LANES);
  }
  load_columns(queries, b, j->call.q);
  scale_columns(queries, b, j->width, NULL);
  load_rows(query_rows, b, j->call.q, NULL);
  load_columns(grad, b, j->grad);
  scale_columns(grad, b, j->value_width, inverses);
  const matrix out = {grad_rows.data, QUERIES, 1}; // until that memory is needed
  load_columns(out, b, j->call.out);
  for (int64_t v = 0; v < b->vectors; v++) {
    vec delta = {0};
    for (int64_t row = 0; row < j->value_width; row++)
      delta += *lanes_of(grad, row, v) * *lanes_of(out, row, v);
    deltas[v] = delta;
  }
  load_rows(grad_rows, b, j->grad, b->statistics + j->queries);

  for (key_tile t = tile_at(b, 0); t.count > 0; t = tile_at(b, t.first + t.count)) {
    score(weights, b, t, queries);
    multiply_columns(b, t, slopes, from_cell(b->v, t.first, 0), grad, t.count, j->value_width,
                     false);
    if (drops) draw_factors(factors, b, t);
    for (int64_t v = t.skipped; v < b->vectors; v++) {
      const vec shift = shifts[v], delta = deltas[v];
      for (int64_t key = 0; key < t.count; key++) {
        vec weight = vec_exp_bounded(*lanes_of(weights, key, v) - shift);
        vec dropped = drops ? weight * *lanes_of(factors, key, v) : weight;
        *lanes_of(weights, key, v) = dropped;
        *lanes_of(slopes, key, v) = dropped * *lanes_of(slopes, key, v) - weight * delta;
      }
    }
    const int64_t first = t.skipped * LANES;
    multiply(from_cell(grad_v, t.first, 0), from_cell(weights, 0, first),
             from_cell(grad_rows, first, 0), t.count, j->value_width, b->count - first, true);
    multiply(from_cell(grad_k, t.first, 0), from_cell(slopes, 0, first),
             from_cell(query_rows, first, 0), t.count, j->width, b->count - first, true);
    multiply_columns(b, t, grad_q, transposed(from_cell(b->k, t.first, 0)), slopes, j->width,
                     t.count, t.first > 0);
  }
  scale_columns(grad_q, b, j->width, NULL);
  copy(rows_of(b, &j->grads[0]), transposed(grad_q), b->count, j->width);
}

// Each part of a head has its own dk and dv, which are stacked on the batch axis.
static void differentiate_part(const job *j, real *next, int64_t head, int64_t part) {
  memset(next, 0, j->keys * (j->pitch + j->value_pitch) * sizeof(real));
  matrix grad_k = take(&next, j->keys, j->pitch), grad_v = take(&next, j->keys, j->value_pitch);
  for (int64_t index = part; index < j->blocks; index += j->parts) {
    const block b = block_of(j, head, index);
    differentiate(&b, next, grad_k, grad_v);
  }
  head += part * j->all_heads;
  copy(head_of(&j->grads[1], head, j->heads), grad_k, j->keys, j->width);
  copy(head_of(&j->grads[2], head, j->heads), grad_v, j->keys, j->value_width);
}

// out[row] = the dot product of x and that row of m, in whole vectors.
static void dot_rows(real *out, matrix m, const real *x, int64_t rows, int64_t width) {
  for (int64_t first = 0; first < rows; first += LANES) {
    vec sums[LANES];
    GANN_UNROLL for (int lane = 0; lane < LANES; lane++) sums[lane] = (vec){0};
    for (int64_t i = 0; i < width; i += LANES) {
      const vec factor = vec_load_up_to(x + i, width - i);
      const real *row = from_cell(m, first, i).data;
      GANN_UNROLL for (int lane = 0; lane < LANES; lane++) {
        sums[lane] += factor * vec_load_up_to(row, width - i);
        if (first + lane + 1 < rows) row += m.row_stride;
      }
    }
    GANN_UNROLL for (int round = 0; round < __builtin_ctz(LANES); round++) {
      const int span = 1 << round;
      GANN_UNROLL for (int i = 0; i < LANES; i += 2 * span) {
        vec a = sums[i], b = sums[i + span];
        sums[i] = VEC_ZIP(vec_mask, a, b, span, 0) + VEC_ZIP(vec_mask, a, b, span, 1);
      }
    }
    vec_store(out + first, sums[0]);
  }
}

// out = the sum of m's rows, each times its weight.
static void weigh_rows(real *out, matrix m, const real *weights, int64_t rows, int64_t width) {
  enum { RUN = 16 }; // rows, whose sums are short enough to overlap
  for (int64_t first = 0; first < rows; first += RUN) {
    for (int64_t i = 0; i < width; i += LANES) {
      vec sum = first > 0 ? vec_load_up_to(out + i, width - i) : (vec){0};
      for (int64_t row = first; row < gann_min(first + RUN, rows); row++)
        sum += weights[row] * vec_load_up_to(m.data + row * m.row_stride + i, width - i);
      vec_store_up_to(out + i, sum, width - i);
    }
  }
}

// Each row of m becomes x times its weight, or gains that.
static void spread_rows(matrix m, const real *x, const real *weights, int64_t rows, int64_t width,
                        bool accumulate) {
  for (int64_t row = 0; row < rows; row++, m.data += m.row_stride) {
    for (int64_t i = 0; i < width; i += LANES) {
      const vec former = accumulate ? vec_load_up_to(m.data + i, width - i) : (vec){0};
      vec_store_up_to(m.data + i, former + weights[row] * vec_load_up_to(x + i, width - i),
                      width - i);
    }
  }
}

static real *row_of(const block *b, const gann_tensor *x, int64_t query) {
  return from_cell(rows_of(b, x), query, 0).data;
}

// One query's row of P, in whole vectors.
static void weigh_keys(real *weights, const block *b, int64_t query) {
  const int64_t keys = b->keys, vectors = gann_ceil_div(keys, LANES);
  const real scale = (real)b->job->call.scale;
  vec *lanes = (vec *)weights, peak = vec_splat(-INFINITY), total = {0};
  dot_rows(weights, b->k, row_of(b, b->job->call.q, query), keys, b->job->width);
  for (int64_t v = 0; v < vectors; v++) lanes[v] *= scale;
  for (int64_t key = 0; b->bias.data && key < keys; key++)
    weights[key] += *from_cell(b->bias, query, key).data;
  for (int64_t key = keys; key < vectors * LANES; key++) weights[key] = -INFINITY;
  for (int64_t v = 0; v < vectors; v++) peak = vec_max(lanes[v], peak);
  peak = vec_spread_max(peak);
  const vec shift = vec_keep(peak != -INFINITY, peak);
  for (int64_t v = 0; v < vectors; v++) total += lanes[v] = vec_exp_bounded(lanes[v] - shift);
  total = vec_spread_sum(total);
  const vec inverse = 1 / vec_select(total == 0, vec_splat(1), total);
  for (int64_t v = 0; v < vectors; v++) lanes[v] *= inverse;
}

// The next two serve a head with few queries, and use no statistics.
static void attend_singly(const job *j, real *weights, int64_t head, int64_t index) {
  const block b = block_of(j, head, index);
  for (int64_t query = 0; query < b.count; query++) {
    weigh_keys(weights, &b, query);
    weigh_rows(row_of(&b, j->call.out, query), b.v, weights, j->keys, j->value_width);
  }
}

static void differentiate_singly(const job *j, real *weights, int64_t head, int64_t index) {
  const block b = block_of(j, head, index);
  const int64_t keys = j->keys, vectors = gann_ceil_div(keys, LANES);
  real *slopes = weights + vectors * LANES;
  vec *weight_lanes = (vec *)weights, *slope_lanes = (vec *)slopes;
  for (int64_t query = 0; query < b.count; query++) {
    const real *grad = row_of(&b, j->grad, query);
    weigh_keys(weights, &b, query);
    dot_rows(slopes, b.v, grad, keys, j->value_width);
    vec delta = {0};
    for (int64_t v = 0; v < vectors; v++) delta += weight_lanes[v] * slope_lanes[v];
    delta = vec_spread_sum(delta);
    for (int64_t v = 0; v < vectors; v++)
      slope_lanes[v] = (real)j->call.scale * weight_lanes[v] * (slope_lanes[v] - delta);
    weigh_rows(row_of(&b, &j->grads[0], query), b.k, slopes, keys, j->width);
    spread_rows(head_of(&j->grads[1], head, j->heads), row_of(&b, j->call.q, query), slopes, keys,
                j->width, query > 0);
    spread_rows(head_of(&j->grads[2], head, j->heads), grad, weights, keys, j->value_width,
                query > 0);
  }
}

static job plan(const gann_attention_call *call) {
  const int64_t *sizes = call->q->shape.sizes, value_width = call->v->shape.sizes[3];
  job j = {.call = *call,
           .heads = sizes[1],
           .all_heads = sizes[0] * sizes[1],
           .queries = sizes[2],
           .keys = call->k->shape.sizes[2],
           .blocks = gann_ceil_div(sizes[2], QUERIES),
           .width = sizes[3],
           .value_width = value_width,
           .pitch = gann_round_up(sizes[3], LANES),
           .value_pitch = gann_round_up(value_width, LANES)};
  j.singly = j.queries <= LANES / 4 && j.keys >= 4 * j.queries && !call->causal && !call->threshold;
  j.scratch_size =
      j.singly ? 2 * gann_round_up(j.keys, LANES) : 3 * (j.pitch + j.value_pitch + KEYS) * QUERIES;
  return j;
}

static int threads_for(const job *j) {
  return gann_threads_for(j->all_heads * gann_ceil_div(j->queries, LANES) * j->keys *
                          (j->width + j->value_width));
}

typedef void task(const job *j, real *scratch, int64_t head, int64_t index);

// Runs `count` tasks for each head, the last first since causality makes it the longest.
static gann_status run(job j, task *function, int64_t count) {
  GANN_AUTO gann_tensor by_key = {0}, bias = {0};
  if (j.call.bias) {
    GANN_AUTO gann_tensor view = {0};
    GANN_TRY(gann_transpose(&view, j.call.bias, 2, 3));
    GANN_TRY(gann_packed(&by_key, &view));
    GANN_TRY(gann_transpose(&bias, &by_key, 2, 3));
    j.call.bias = &bias;
  }
  const int64_t tasks = j.all_heads * count;
  const int threads = (int)gann_min(threads_for(&j), tasks);
  GANN_AUTO_FREE real *scratch = NULL;
  GANN_ALLOC(scratch, threads * j.scratch_size);
  GANN_DEAL_OUT(threads, member, gann_ceil_div(tasks, 16L * threads), i, tasks,
                function(&j, scratch + member * j.scratch_size, i / count, count - 1 - i % count));
  return GANN_OK;
}

static gann_status forward(const gann_attention_call *call) {
  job j = plan(call);
  return run(j, j.singly ? attend_singly : attend, j.blocks);
}

static gann_status backward(const gann_tensor grads[3], const gann_attention_call *call,
                            const gann_tensor *grad) {
  job j = plan(call);
  j.grad = grad, j.grads = grads;
  if (j.singly) return run(j, differentiate_singly, 1);
  j.scratch_size += j.keys * (j.pitch + j.value_pitch);
  // Few heads are cut into parts, until every thread gets as many.
  const int threads = threads_for(&j);
  for (j.parts = 1; j.parts < j.blocks; j.parts++)
    if (j.parts * j.all_heads % threads == 0 || j.parts * j.all_heads >= 4L * threads) break;
  if (j.parts == 1) return run(j, differentiate_part, 1);

  const int64_t batch = j.all_heads / j.heads;
  GANN_AUTO gann_tensor grad_k = {0}, grad_v = {0};
  GANN_TRY(gann_new(&grad_k, grad, GANN_SHAPE(j.parts * batch, j.heads, j.keys, j.width)));
  GANN_TRY(gann_new(&grad_v, grad, GANN_SHAPE(j.parts * batch, j.heads, j.keys, j.value_width)));
  j.grads = (gann_tensor[]){grads[0], grad_k, grad_v};
  GANN_TRY(run(j, differentiate_part, j.parts));
  for (int i = 1; i < 3; i++) {
    gann_tensor total = gann_borrow(&grads[i]);
    for (int64_t part = 0; part < j.parts; part++) {
      gann_tensor term = gann_borrow_narrowed(&j.grads[i], 0, part * batch, batch);
      GANN_TRY(part == 0 ? gann_copy(&total, &term)
                         : gann_binary_in_place(&total, GANN_ADD, &term, 1));
    }
  }
  return GANN_OK;
}

const gann_attention_kernels GANN_VARIANT(gann_attention_kernels) = {forward, backward};
