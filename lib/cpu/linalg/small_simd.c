// Batches of small matrices, with a lane for each matrix.
#include <float.h>

#include "core/memory.h"
#include "cpu/linalg/paths.h"
#include "cpu/simd/lanes.h"

typedef vec number;
typedef vec_mask flag;

// NOLINTBEGIN(bugprone-macro-parentheses)
#define ROUTINE static inline
#define EACH(i, first, end) for (int64_t i = (first); i < (end); i++)
#define EACH_CELL(i, i_first, i_end, j, j_first, j_end)                                            \
  EACH(i, i_first, i_end) EACH(j, j_first, j_end)
// NOLINTEND(bugprone-macro-parentheses)

GANN_INLINE vec splat(double value) { return vec_splat((real)value); }
GANN_INLINE vec choose(flag condition, vec yes, vec no) { return vec_select(condition, yes, no); }
GANN_INLINE vec magnitude(vec x) { return vec_abs(x); }
GANN_INLINE vec root(vec x) { return vec_sqrt(x); }
GANN_INLINE vec epsilon(void) { return splat(GANN_REAL_BYTES == 4 ? FLT_EPSILON : DBL_EPSILON); }
GANN_INLINE vec binade(vec x) { return (vec)((flag)x & (flag)splat(INFINITY)); }
GANN_INLINE bool any(flag condition) { return vec_any(condition); }
GANN_INLINE void barrier(void) {}
GANN_INLINE bool team_any(bool condition) { return condition; }

#include "linalg/routines.h"

typedef void group_function(const void *job, int64_t first, int64_t items, vec *room);

static void run_share(group_function *function, const void *job, int64_t count, int64_t share,
                      int64_t shares, vec *room) {
  const int64_t groups = gann_ceil_div(count, LANES);
  for (int64_t group = groups * share / shares; group < groups * (share + 1) / shares; group++)
    function(job, group * LANES, gann_min(LANES, count - group * LANES), room);
}

// Calls `function` on each LANES matrices, with `room_size` vectors to work in.
static gann_status each_group(group_function *function, const void *job, int64_t count,
                              int64_t room_size, int64_t work_of_group) {
  const int64_t groups = gann_ceil_div(count, LANES);
  const int threads = (int)gann_min(groups, gann_threads_for(groups * work_of_group));
  GANN_AUTO_FREE vec *room = NULL;
  GANN_ALLOC(room, threads * room_size);
  GANN_PARALLEL_FOR(threads, i, threads,
                    run_share(function, job, count, i, threads, room + i * room_size));
  return GANN_OK;
}

static void run_group(const void *job, int64_t first, int64_t items, vec *room) {
  const gann_routine_batch *batch = job;
  const bool reads_all = batch->routine == GANN_SUBSTITUTE;
  vec *arrays[GANN_ROUTINE_ARRAYS] = {room};
  for (int i = 0; i < GANN_ROUTINE_ARRAYS && batch->arrays[i]; i++) {
    const int64_t size = batch->sizes[i];
    arrays[i] = room;
    room += size;
    if (i == 0 || reads_all)
      lanes_load(arrays[i], (real *)batch->arrays[i] + first * size, size, items, size);
  }
  run_routine(batch, arrays, room);
  for (int i = 0; i < (reads_all ? 1 : GANN_ROUTINE_ARRAYS) && batch->arrays[i]; i++) {
    const int64_t size = batch->sizes[i];
    lanes_store((real *)batch->arrays[i] + first * size, arrays[i], size, items, size);
  }
}

static gann_status routine(const gann_routine_batch *batch) {
  int64_t room_size = gann_routine_scratch(batch);
  for (int i = 0; i < GANN_ROUTINE_ARRAYS; i++) room_size += batch->sizes[i];
  const int64_t passes = batch->routine >= GANN_EIGH ? 32 : 1;
  return each_group(run_group, batch, batch->count, room_size,
                    batch->sizes[0] * (passes * batch->n + LANES));
}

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
    lanes_load(room + line * length, from + line * x->strides[outer], x->strides[0], items,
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

static void multiply_group(const void *job, int64_t first, int64_t items, vec *room) {
  const gann_tensor *const *tensors = job;
  const int64_t m = tensors[0]->shape.sizes[1], n = tensors[0]->shape.sizes[2];
  const int64_t depth = tensors[1]->shape.sizes[2];
  const operand a = load_operand(room + m * n, tensors[1], first, items);
  const operand b = load_operand(room + m * n + m * depth, tensors[2], first, items);
  for (int64_t i = 0; i + 2 <= m; i += 2) multiply_rows(room, a, b, i, 2, n, depth);
  if (m % 2) multiply_rows(room, a, b, m - 1, 1, n, depth);
  lanes_store((real *)gann_data(tensors[0]) + first * m * n, room, m * n, items, m * n);
}

static gann_status multiply(const gann_tensor *out, const gann_tensor *a, const gann_tensor *b) {
  const int64_t m = out->shape.sizes[1], n = out->shape.sizes[2], depth = a->shape.sizes[2];
  const int64_t cells = m * n + (m + n) * depth;
  return each_group(multiply_group, (const gann_tensor *[]){out, a, b}, out->shape.sizes[0], cells,
                    m * n * depth + cells * LANES / 2);
}

const gann_small_matrices GANN_VARIANT(gann_small_matrices) = {LANES, routine, multiply};
