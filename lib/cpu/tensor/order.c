// Extremes, sorts and selections, with their plain visitors.
#include "cpu/tensor/order.h"

#include <math.h>
#include <stdlib.h>

#include "core/memory.h"

// The tuned visitors hold positions in 32 bits.
static bool runs_tuned(const gann_tensor *x, int axis) {
  return gann_kernel_level() != GANN_PLAIN && x->shape.sizes[axis] < INT32_MAX - 64;
}

// The sign of a less b, with NaN above everything.
static int compare(const void *a, const void *b, gann_dtype dtype) {
  if (dtype == GANN_INT64) {
    int64_t left = *(const int64_t *)a, right = *(const int64_t *)b;
    return (left > right) - (left < right);
  }
  double left = gann_load(a, dtype, 0), right = gann_load(b, dtype, 0);
  return isunordered(left, right) ? !!isnan(left) - !!isnan(right)
                                  : (left > right) - (left < right);
}

// Whether a later element takes the place of the best so far. The first NaN wins either way.
static bool beats(const void *later, const void *best, gann_dtype dtype, bool largest) {
  if (isnan(gann_load(best, dtype, 0))) return false;
  return isnan(gann_load(later, dtype, 0)) || compare(later, best, dtype) == (largest ? 1 : -1);
}

static void plain_extreme(const gann_panel *panel, const void *largest) {
  for (int64_t line = 0; line < panel->width; line++) {
    int64_t best = 0;
    for (int64_t i = 1; i < panel->length; i++)
      if (beats(gann_panel_at(panel, 1, line, i), gann_panel_at(panel, 1, line, best), panel->dtype,
                *(const bool *)largest))
        best = i;
    *(int64_t *)gann_panel_at(panel, 0, line, 0) = best + 1;
  }
}

static gann_status extremes_of_lines(const gann_tensor *indices, const gann_tensor *x, int axis,
                                     bool largest) {
  gann_line_job job = {indices, x, .axis = axis, plain_extreme, &largest, .cost = 1};
  if (runs_tuned(x, axis)) {
    job.visit = GANN_PICK_BY_SIZE(gann_extreme_loops, gann_dtype_size(x->dtype))->extreme;
    job.form = gann_is_floating(x->dtype) ? GANN_ALONG_OR_ACROSS : GANN_ALONG;
  }
  return gann_visit_lines(&job);
}

// A single long line is folded into many, so that threads can share it and it is never copied
// whole.
static gann_status arg_extreme(const gann_tensor *indices, const gann_tensor *x, int axis,
                               bool largest) {
  enum { PIECE = 8192 };
  const int64_t length = x->shape.sizes[axis], pieces = length / PIECE, step = x->strides[axis];
  if (gann_numel(indices) != 1 || pieces < 2) return extremes_of_lines(indices, x, axis, largest);
  GANN_AUTO gann_tensor winners = {0};
  GANN_TRY(gann_new(&winners, indices, GANN_SHAPE(pieces, 1)));
  gann_tensor folded = gann_borrow(x);
  folded.shape = *GANN_SHAPE(pieces, PIECE);
  folded.strides[0] = PIECE * step;
  folded.strides[1] = step;
  GANN_TRY(extremes_of_lines(&winners, &folded, 1, largest));
  gann_tensor rest = gann_borrow_narrowed(x, axis, length - PIECE, PIECE);
  GANN_TRY(extremes_of_lines(indices, &rest, axis, largest));

  const char *values = gann_data(x);
  const int64_t *found = gann_data(&winners), bytes = step * (int64_t)gann_dtype_size(x->dtype);
  int64_t *result = gann_data(indices), best = 0;
  for (int64_t piece = 0; piece <= pieces; piece++) {
    int64_t i = (piece < pieces ? piece * PIECE + found[piece] : length - PIECE + *result) - 1;
    if (beats(values + i * bytes, values + best * bytes, x->dtype, largest)) best = i;
  }
  *result = best + 1;
  return GANN_OK;
}

typedef struct sorted_line {
  const gann_panel *panel;
  int64_t line;
  bool descending;
} sorted_line;

static int compare_positions(const void *first, const void *second, void *context) {
  const sorted_line *of = context;
  int64_t i = *(const int64_t *)first, j = *(const int64_t *)second;
  int order = compare(gann_panel_at(of->panel, 1, of->line, i),
                      gann_panel_at(of->panel, 1, of->line, j), of->panel->dtype);
  return order ? (of->descending ? -order : order) : (i > j) - (i < j);
}

static void plain_select(const gann_panel *panel, const void *context) {
  const gann_selection *selection = context;
  int64_t *order = panel->scratch;
  for (int64_t line = 0; line < panel->width; line++) {
    for (int64_t i = 0; i < panel->length; i++) order[i] = i;
    qsort_r(order, panel->length, sizeof *order, compare_positions,
            &(sorted_line){panel, line, selection->descending});
    for (int64_t i = 0; i < panel->out_length; i++)
      *(int64_t *)gann_panel_at(panel, 0, line, i) = order[selection->first + i] + 1;
  }
}

static gann_status arg_select(const gann_tensor *indices, const gann_tensor *x, int axis,
                              bool descending, int64_t first) {
  const int64_t item_size = (int64_t)gann_dtype_size(x->dtype);
  gann_line_job job = {indices,
                       x,
                       .axis = axis,
                       plain_select,
                       &(gann_selection){descending, first},
                       .cost = 16,
                       .scratch_bytes = gann_select_scratch(x->shape.sizes[axis], item_size)};
  if (runs_tuned(x, axis)) {
    job.visit = GANN_PICK_BY_SIZE(gann_sort_loops, item_size)->select;
    job.form = GANN_ALONG;
  }
  return gann_visit_lines(&job);
}

GANN_KERNEL(GANN_CPU, gann_arg_extreme_kernel, arg_extreme);
GANN_KERNEL(GANN_CPU, gann_arg_select_kernel, arg_select);
