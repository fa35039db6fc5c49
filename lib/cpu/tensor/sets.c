// Segments' maxima, positions in masks, histograms and binary searches.
#include <math.h>
#include <string.h>

#include "core/memory.h"
#include "cpu/box.h"
#include "cpu/tensor/index.h"
#include "cpu/tensor/kernels.h"
#include "ops/index_kernels.h"

#define FOR_EACH_TYPE(define) define(float) define(double) define(int64_t) define(uint8_t)
#define BY_DTYPE(name, dtype)                                                                      \
  GANN_FOR_DTYPE(dtype, name##_float, name##_double, name##_int64_t, name##_uint8_t)

// Threads share out the segments.
static void find_maxima(const gann_segments *job, int64_t count) {
  const gann_tensor *x = job->x;
  int parts = x->shape.sizes[1] >= 16 ? gann_threads_for(gann_numel(x)) : 1;
  const gann_index_loops *loops = GANN_PICK_BY_SIZE(gann_index_loops, gann_dtype_size(x->dtype));
  GANN_PARALLEL_FOR(parts, part, parts,
                    loops->find_maxima(job, count * part / parts, count * (part + 1) / parts));
}

static gann_status segment_max(const gann_tensor *maxima, const gann_tensor *x,
                               const gann_tensor *indices) {
  GANN_TRY(gann_cpu_check_indices(indices, maxima, 0));
  GANN_TRY(gann_cpu_fill(maxima, -INFINITY));
  find_maxima(&(gann_segments){x, gann_data(indices), gann_data(maxima), NULL},
              maxima->shape.sizes[0]);
  return GANN_OK;
}

static gann_status segment_argmax(const gann_tensor *rows, const gann_tensor *x,
                                  const gann_tensor *indices) {
  GANN_TRY(gann_cpu_check_indices(indices, rows, 0));
  int64_t cells = gann_numel(rows), *results = gann_data(rows);
  if (cells == 0) return GANN_OK;
  GANN_AUTO gann_tensor best = {0};
  GANN_AUTO_FREE int32_t *found = NULL;
  GANN_TRY(gann_new(&best, x, &rows->shape));
  GANN_ALLOC(found, cells);
  memset(found, 0, cells * sizeof *found);
  find_maxima(&(gann_segments){x, gann_data(indices), gann_data(&best), found},
              rows->shape.sizes[0]);
  for (int64_t i = 0; i < cells; i++) results[i] = found[i];
  return GANN_OK;
}

enum { MASK_PIECE = 16384 };

static int64_t count_piece(const gann_tensor *mask, int64_t piece) {
  const uint8_t *flags = (const uint8_t *)gann_data(mask) + piece * MASK_PIECE;
  int length = (int)gann_min(MASK_PIECE, gann_numel(mask) - piece * MASK_PIECE);
  uint16_t count = 0;
  for (int i = 0; i < length; i++) count += flags[i] != 0;
  return count;
}

// Along a line, every position is written, and the next overwrites it unless the element is set.
static void list_piece(const gann_tensor *out, const gann_tensor *mask, const int64_t *starts,
                       int64_t piece) {
  int ndim = mask->shape.ndim, last = ndim - 1;
  const int64_t *sizes = mask->shape.sizes;
  const uint8_t *flag = (const uint8_t *)gann_data(mask) + piece * MASK_PIECE;
  int64_t *row = (int64_t *)gann_data(out) + starts[piece] * ndim;
  int64_t *const end = row + (starts[piece + 1] - starts[piece]) * ndim;
  int64_t position[GANN_MAX_DIMS];
  for (int64_t axis = last, rest = piece * MASK_PIECE; axis >= 0; rest /= sizes[axis--])
    position[axis] = rest % sizes[axis] + 1;
  while (row < end) {
    int64_t *first = row, line_end = sizes[last];
    for (int64_t at = position[last]; at <= line_end && row < end; at++) {
      row[last] = at;
      row += ndim & -(*flag++ != 0);
    }
    for (int axis = 0; axis < last; axis++)
      for (int64_t *set = first, at = position[axis]; set < row; set += ndim) set[axis] = at;
    position[last] = 1;
    for (int axis = last - 1; axis >= 0 && position[axis]++ == sizes[axis]; axis--)
      position[axis] = 1;
  }
}

static gann_status nonzero(gann_tensor *out, const gann_tensor *mask) {
  int64_t pieces = gann_ceil_div(gann_numel(mask), MASK_PIECE);
  int threads = gann_threads_for(gann_numel(mask));
  GANN_AUTO_FREE int64_t *starts = NULL;
  GANN_ALLOC(starts, pieces + 1);
  starts[0] = 0;
  GANN_PARALLEL_FOR(threads, piece, pieces, starts[piece + 1] = count_piece(mask, piece));
  for (int64_t piece = 0; piece < pieces; piece++) starts[piece + 1] += starts[piece];
  GANN_TRY(gann_empty(out, GANN_SHAPE(starts[pieces], mask->shape.ndim), GANN_INT64, GANN_CPU));
  GANN_PARALLEL_FOR(threads, piece, pieces, list_piece(out, mask, starts, piece));
  return GANN_OK;
}

// NOLINTBEGIN(bugprone-macro-parentheses, misc-redundant-expression)

typedef struct binning {
  const gann_tensor *x;
  int64_t *counts; // (parts, pitch), with the values that are in no bin after the bins
  int64_t bins, pitch;
  double low, high;
  int parts;
} binning;

#define DEFINE_COUNT_BINS(type)                                                                    \
  static void count_bins_##type(binning job, int64_t part) {                                       \
    const type *values = gann_data(job.x);                                                         \
    int64_t total = gann_numel(job.x), *counts = job.counts + part * job.pitch;                    \
    int64_t end = total * (part + 1) / job.parts;                                                  \
    for (int64_t i = total * part / job.parts; i < end; i++)                                       \
      counts[gann_bin_of((double)values[i], job.low, job.high, job.bins)]++;                       \
  }
FOR_EACH_TYPE(DEFINE_COUNT_BINS)

static gann_status histogram(const gann_tensor *counts, const gann_tensor *x, double low,
                             double high) {
  int64_t bins = gann_numel(counts), pitch = gann_round_up(bins + 1, 8);
  int parts = (int)gann_min(gann_threads_for(4 * gann_numel(x)), 1 + gann_numel(x) / pitch);
  GANN_AUTO_FREE int64_t *partial = NULL;
  GANN_ALLOC(partial, parts * pitch);
  memset(partial, 0, parts * pitch * sizeof *partial);
  binning job = {x, partial, bins, pitch, low, high, parts};
  GANN_PARALLEL_FOR(parts, part, parts, BY_DTYPE(count_bins, x->dtype)(job, part));
  int64_t *totals = gann_data(counts);
  for (int part = 0; part < parts; part++)
    for (int64_t bin = 0; bin < bins; bin++) totals[bin] += partial[part * pitch + bin];
  return GANN_OK;
}

// Searches take their steps together, so that their reads from memory overlap.
enum { SEARCH_GROUP = 16 };

#define DEFINE_SEARCH_GROUP(type)                                                                  \
  static void search_group_##type(const gann_tensor *places, const gann_tensor *sorted,            \
                                  const gann_tensor *values, bool right, int64_t group) {          \
    int64_t length = sorted->shape.sizes[1], count = values->shape.sizes[1];                       \
    int64_t groups = gann_ceil_div(count, SEARCH_GROUP), line = group / groups;                    \
    int64_t first = group % groups * SEARCH_GROUP, size = gann_min(SEARCH_GROUP, count - first);   \
    const type *keys = (const type *)gann_data(sorted) + line * length;                            \
    const type *sought = (const type *)gann_data(values) + line * count + first;                   \
    int64_t passed[SEARCH_GROUP] = {0};                                                            \
    for (int64_t left = length, step; left > 0; left -= step) {                                    \
      step = gann_max(left / 2, 1);                                                                \
      for (int i = 0; i < size; i++) {                                                             \
        type key = keys[passed[i] + step - 1];                                                     \
        passed[i] +=                                                                               \
            step * (right ? !GANN_PRECEDES(sought[i], key) : GANN_PRECEDES(key, sought[i]));       \
      }                                                                                            \
    }                                                                                              \
    int64_t *results = (int64_t *)gann_data(places) + line * count + first;                        \
    for (int i = 0; i < size; i++) results[i] = passed[i] + 1;                                     \
  }
FOR_EACH_TYPE(DEFINE_SEARCH_GROUP)

// NOLINTEND(bugprone-macro-parentheses, misc-redundant-expression)

static gann_status search_sorted(const gann_tensor *places, const gann_tensor *sorted,
                                 const gann_tensor *values, bool right) {
  int64_t groups = values->shape.sizes[0] * gann_ceil_div(values->shape.sizes[1], SEARCH_GROUP);
  GANN_PARALLEL_FOR(gann_threads_for(16 * gann_numel(values)), group, groups,
                    BY_DTYPE(search_group, values->dtype)(places, sorted, values, right, group));
  return GANN_OK;
}

GANN_KERNEL(GANN_CPU, gann_segment_max_kernel, segment_max);
GANN_KERNEL(GANN_CPU, gann_segment_argmax_kernel, segment_argmax);
GANN_KERNEL(GANN_CPU, gann_nonzero_kernel, nonzero);
GANN_KERNEL(GANN_CPU, gann_histogram_kernel, histogram);
GANN_KERNEL(GANN_CPU, gann_search_sorted_kernel, search_sorted);
