// The inner loops of gathers, scatters and segments' maxima.
#include "cpu/simd/vec.h"
#include "cpu/tensor/index.h"
#include "ops/index_kernels.h"

enum { PREFETCH_AHEAD = 8, CHUNK = 256 };

typedef enum action { READ, WRITE, ADD } action;

GANN_INLINE void move_vector(action act, real *value, real *place) {
  if (act == READ)
    vec_store(value, vec_load(place));
  else
    vec_store(place, act == ADD ? vec_load(place) + vec_load(value) : vec_load(value));
}

// Integer sums wrap.
GANN_INLINE void move_slice(action act, bool is_real, void *value, void *place, int64_t width) {
  int64_t j = 0;
  if (is_real) {
    real *restrict values = value, *restrict places = place;
    for (; j + LANES <= width; j += LANES) move_vector(act, values + j, places + j);
    for (; j < width; j++)
      *(act == READ ? values + j : places + j) = act == READ  ? places[j]
                                                 : act == ADD ? places[j] + values[j]
                                                              : values[j];
    return;
  }
  paired_integer *restrict values = value, *restrict places = place;
  for (; j < width; j++)
    *(act == READ ? values + j : places + j) =
        act == READ ? places[j]
                    : (paired_integer)((uint64_t)values[j] + (act == ADD ? places[j] : 0));
}

GANN_INLINE char *place_of(const gann_slices *job, int64_t i, int64_t item_size) {
  int64_t index = job->indices[i * job->indices_step];
  return job->indexed + (i * job->indexed_step + (index - 1) * job->stride) * item_size;
}

GANN_INLINE void move_narrow(action act, bool is_real, gann_slices job, int64_t width) {
  int64_t item_size = is_real ? sizeof(real) : sizeof(paired_integer);
  for (int64_t i = 0; i < job.count; i++)
    move_slice(act, is_real, job.values + i * job.values_step * item_size,
               place_of(&job, i, item_size), width);
}

// Takes `lines` lines in turn, so that two writes to one place are seldom close in time.
GANN_INLINE void move_line_group(action act, bool is_real, gann_slices job, int64_t first,
                                 int lines) {
  int64_t item_size = is_real ? sizeof(real) : sizeof(paired_integer);
  char *values = job.values + first * job.values_step * item_size;
  char *indexed = job.indexed + first * job.indexed_step * item_size;
  const int64_t *indices = job.indices + first * job.indices_step;
  for (int64_t j = 0; j < job.line; j++) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < lines; i++)
      move_slice(
          act, is_real, values + (i * job.values_step + j) * item_size,
          indexed + (i * job.indexed_step + indices[i * job.indices_step + j] - 1) * item_size, 1);
  }
}

GANN_INLINE void move_lines(action act, bool is_real, gann_slices job) {
  int64_t i = 0;
  for (; i + 4 <= job.count; i += 4) move_line_group(act, is_real, job, i, 4);
  for (; i < job.count; i++) move_line_group(act, is_real, job, i, 1);
}

// Lists this thread's slices first, without a branch, so that it can fetch them ahead.
GANN_INLINE void move_wide(action act, bool is_real, gann_slices job) {
  int64_t item_size = is_real ? sizeof(real) : sizeof(paired_integer), own[CHUNK];
  int64_t fetched = gann_min(job.width * item_size, 512);
  for (int64_t start = 0; start < job.count; start += CHUNK) {
    int count = 0;
    for (int64_t i = start; i < gann_min(start + CHUNK, job.count); i++) {
      int64_t index = job.indices[i * job.indices_step];
      own[count] = i;
      count += (index >= job.first_index) & (index <= job.last_index);
    }
    for (int k = 0; k < count; k++) {
      int64_t next = own[gann_min(k + PREFETCH_AHEAD, count - 1)];
      for (int64_t byte = 0; byte < fetched; byte += 64) {
        __builtin_prefetch(place_of(&job, next, item_size) + byte);
        if (act != READ) __builtin_prefetch(job.values + next * job.values_step * item_size + byte);
      }
      move_slice(act, is_real, job.values + own[k] * job.values_step * item_size,
                 place_of(&job, own[k], item_size), job.width);
    }
  }
}

// The commonest short widths get loops of constant length, which unroll.
GANN_INLINE void move(action act, bool is_real, const gann_slices *job) {
  if (job->width >= GANN_WIDE_SLICE) return move_wide(act, is_real, *job);
  if (job->line > 0) return move_lines(act, is_real, *job);
  switch (job->width) {
  case 1: return move_narrow(act, is_real, *job, 1);
  case 2: return move_narrow(act, is_real, *job, 2);
  case 3: return move_narrow(act, is_real, *job, 3);
  case 4: return move_narrow(act, is_real, *job, 4);
  case 8: return move_narrow(act, is_real, *job, 8);
  default: return move_narrow(act, is_real, *job, job->width);
  }
}

static void read_reals(const gann_slices *job) { move(READ, true, job); }
static void write_reals(const gann_slices *job) { move(WRITE, true, job); }
static void add_reals(const gann_slices *job) { move(ADD, true, job); }
static void read_integers(const gann_slices *job) { move(READ, false, job); }
static void write_integers(const gann_slices *job) { move(WRITE, false, job); }
static void add_integers(const gann_slices *job) { move(ADD, false, job); }

static bool in_range(const int64_t *indices, int64_t count, int64_t step, int64_t size) {
  uint64_t signs = 0; // the top bit is set by an index below 1 or above `size`
  for (int64_t i = 0; i < count; i++)
    signs |= ((uint64_t)indices[i * step] - 1) | ((uint64_t)size - (uint64_t)indices[i * step]);
  return signs >> 63 == 0;
}

// NOLINTBEGIN(bugprone-macro-parentheses, misc-redundant-expression)
#define DEFINE_RAISE_MAXIMA(type)                                                                  \
  GANN_INLINE void raise_maxima_##type(type *restrict best, int32_t *restrict rows,                \
                                       const type *restrict values, int32_t row, int64_t count) {  \
    const bool is_first = rows[0] == 0;                                                            \
    if (is_first) memcpy(best, values, count * sizeof *best);                                      \
    for (int64_t j = 0; is_first && j < count; j++) rows[j] = row;                                 \
    for (int64_t j = 0; j < count; j++) {                                                          \
      const type value = values[j], former = best[j];                                              \
      const int32_t wins = -(int32_t)GANN_PRECEDES(former, value);                                 \
      best[j] = wins ? value : former;                                                             \
      rows[j] ^= (rows[j] ^ row) & wins;                                                           \
    }                                                                                              \
  }
DEFINE_RAISE_MAXIMA(real)
DEFINE_RAISE_MAXIMA(paired_integer)
// NOLINTEND(bugprone-macro-parentheses, misc-redundant-expression)

GANN_INLINE void raise_values(real *best, const real *values, int64_t count) {
  for (int64_t j = 0; j < count; j += LANES) {
    const vec value = vec_load_up_to(values + j, count - j);
    const vec larger = vec_max(value, vec_load_up_to(best + j, count - j));
    vec_store_up_to(best + j, vec_select(value != value, value, larger), count - j);
  }
}

static void find_maxima(const gann_segments *job, int64_t first, int64_t end) {
  const int64_t columns = job->x->shape.sizes[1];
  const void *x = gann_data(job->x);
  for (int64_t row = 0; row < job->x->shape.sizes[0]; row++) {
    const int64_t segment = job->indices[row] - 1, to = segment * columns, from = row * columns;
    if (segment < first || segment >= end) continue;
    if (!job->rows)
      raise_values((real *)job->best + to, (const real *)x + from, columns);
    else if (gann_is_floating(job->x->dtype))
      raise_maxima_real((real *)job->best + to, job->rows + to, (const real *)x + from,
                        (int32_t)row + 1, columns);
    else
      raise_maxima_paired_integer((paired_integer *)job->best + to, job->rows + to,
                                  (const paired_integer *)x + from, (int32_t)row + 1, columns);
  }
}

const gann_index_loops GANN_VARIANT(gann_index_loops) = {{read_integers, read_reals},
                                                         {write_integers, write_reals},
                                                         {add_integers, add_reals},
                                                         in_range,
                                                         find_maxima};
