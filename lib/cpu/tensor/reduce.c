// Kernels that look along axes: sums, products, running sums and orderings.
#include <stdlib.h>

#include "core/memory.h"
#include "cpu/tensor/kernels.h"

// With more results than this, a copy of them for each thread would cost more than it saves.
enum { MOST_SHARED_TOTALS = 1 << 16 };

// A walk over (x, totals). Each part has totals of its own, `part_stride` apart.
typedef struct reduction_walk {
  gann_reduction reduction;
  int64_t part_stride;
} reduction_walk;

static void reduce_run(const gann_run *run, void *context) {
  const reduction_walk *walk = context;
  bool sums = walk->reduction == GANN_REDUCE_SUM;
  int64_t step = run->step[1], first = run->part * walk->part_stride;
  const gann_tensor_visitors *tuned = gann_tuned_visitors(run->dtype[0]);
  if (tuned && sums) {
    tuned->sum((double *)run->data[1] + first, step, run);
    return;
  }
  for (int64_t i = 0; i < run->count; i++) {
    if (gann_is_floating(run->dtype[0])) {
      double *total = (double *)run->data[1] + first + i * step, value = gann_run_load(run, 0, i);
      *total = sums ? *total + value : *total * value;
    } else {
      uint64_t *total = (uint64_t *)run->data[1] + first + i * step;
      uint64_t value = gann_run_load_integer(run, 0, i);
      *total = sums ? *total + value : *total * value;
    }
  }
}

// Accumulates in float64 or int64, then folds the parts in order.
gann_status gann_cpu_reduce(const gann_tensor *out, gann_reduction reduction,
                            const gann_tensor *x) {
  int64_t count = gann_numel(out);
  int parts = count <= MOST_SHARED_TOTALS ? gann_threads_for(gann_numel(x)) : 1;
  GANN_AUTO gann_tensor totals = {0};
  GANN_TRY(gann_full(&totals, GANN_SHAPE(parts, count), reduction == GANN_REDUCE_PRODUCT,
                     gann_is_floating(x->dtype) ? GANN_FLOAT64 : GANN_INT64, GANN_CPU));
  gann_tensor result = gann_borrow(&totals);
  result.shape = out->shape;
  gann_contiguous_strides(result.strides, &out->shape);
  gann_tensor spread = gann_borrow_expanded(&result, &x->shape);
  reduction_walk walk = {reduction, count};
  gann_walk(parts, reduce_run, &walk, x, &spread, NULL);
  for (int part = 1; part < parts; part++) {
    gann_tensor other = result;
    other.offset = part * count;
    gann_walk(1, reduce_run, &walk, &other, &result, NULL);
  }
  return gann_cpu_copy(out, &result);
}

// One line of elements along an axis, and the line of results for it.
typedef struct line {
  const void *values;
  void *results;
  gann_dtype dtype;
  int64_t length, value_step, result_step;
  bool flag;        // largest, descending or reverse
  int64_t *scratch; // `length` entries, for sorting
} line;

typedef struct line_walk {
  line first;
  void (*visit)(const line *);
} line_walk;

static void line_run(const gann_run *run, void *context) {
  const line_walk *walk = context;
  line current = walk->first;
  if (current.scratch) current.scratch += run->part * current.length;
  for (int64_t i = 0; i < run->count; i++) {
    current.results = (char *)run->data[0] + i * run->step[0] * gann_dtype_size(run->dtype[0]);
    current.values = (char *)run->data[1] + i * run->step[1] * gann_dtype_size(run->dtype[1]);
    walk->visit(&current);
  }
}

static gann_status for_each_line(void (*visit)(const line *), const gann_tensor *out,
                                 const gann_tensor *x, int axis, bool flag, bool needs_scratch) {
  if (gann_numel(x) == 0) return GANN_OK;
  gann_tensor results = gann_borrow_narrowed(out, axis, 0, 1),
              values = gann_borrow_narrowed(x, axis, 0, 1);
  int parts = (int)gann_min(gann_threads_for(4 * gann_numel(x)), gann_numel(&values));
  GANN_AUTO_FREE int64_t *scratch = NULL;
  if (needs_scratch) GANN_ALLOC(scratch, parts * x->shape.sizes[axis]);
  line_walk walk = {.visit = visit,
                    .first = {.dtype = x->dtype,
                              .length = x->shape.sizes[axis],
                              .value_step = x->strides[axis],
                              .result_step = out->strides[axis],
                              .flag = flag,
                              .scratch = scratch}};
  gann_walk(parts, line_run, &walk, &results, &values, NULL);
  return GANN_OK;
}

static bool is_nan(const line *along, int64_t i) {
  return isnan(gann_load(along->values, along->dtype, i * along->value_step));
}

// The sign of element i less element j, with NaN above everything.
static int compare(const line *along, int64_t i, int64_t j) {
  if (along->dtype == GANN_INT64) {
    const int64_t *values = along->values;
    int64_t a = values[i * along->value_step], b = values[j * along->value_step];
    return (a > b) - (a < b);
  }
  double a = gann_load(along->values, along->dtype, i * along->value_step);
  double b = gann_load(along->values, along->dtype, j * along->value_step);
  return isunordered(a, b) ? is_nan(along, i) - is_nan(along, j) : (a > b) - (a < b);
}

static void extreme_of_line(const line *along) {
  const gann_tensor_visitors *tuned = gann_tuned_visitors(along->dtype);
  int64_t best = 0;
  if (tuned)
    best = tuned->extreme(along->values, along->length, along->value_step, along->flag);
  else
    for (int64_t i = 1; i < along->length && !is_nan(along, best); i++)
      if (is_nan(along, i) || compare(along, i, best) == (along->flag ? 1 : -1)) best = i;
  *(int64_t *)along->results = best + 1;
}

static int compare_positions(const void *first, const void *second, void *context) {
  const line *along = context;
  int64_t i = *(const int64_t *)first, j = *(const int64_t *)second;
  int order = along->flag ? compare(along, j, i) : compare(along, i, j);
  return order ? order : (i > j) - (i < j);
}

static void sort_line(const line *along) {
  int64_t *order = along->scratch, *results = along->results;
  for (int64_t i = 0; i < along->length; i++) order[i] = i;
  qsort_r(order, along->length, sizeof *order, compare_positions, (void *)along);
  for (int64_t i = 0; i < along->length; i++) results[i * along->result_step] = order[i] + 1;
}

static void cumsum_of_line(const line *along) {
  double total = 0;
  uint64_t exact_total = 0;
  for (int64_t n = 0; n < along->length; n++) {
    int64_t i = along->flag ? along->length - 1 - n : n;
    if (along->dtype == GANN_INT64) {
      exact_total += ((const uint64_t *)along->values)[i * along->value_step];
      ((uint64_t *)along->results)[i * along->result_step] = exact_total;
    } else {
      total += gann_load(along->values, along->dtype, i * along->value_step);
      gann_store(along->results, along->dtype, i * along->result_step, total);
    }
  }
}

gann_status gann_cpu_arg_extreme(const gann_tensor *indices, const gann_tensor *x, int axis,
                                 bool largest) {
  return for_each_line(extreme_of_line, indices, x, axis, largest, false);
}

gann_status gann_cpu_arg_sort(const gann_tensor *indices, const gann_tensor *x, int axis,
                              bool descending) {
  return for_each_line(sort_line, indices, x, axis, descending, true);
}

gann_status gann_cpu_cumsum(const gann_tensor *out, const gann_tensor *x, int axis, bool reverse) {
  return for_each_line(cumsum_of_line, out, x, axis, reverse, false);
}

GANN_KERNEL(GANN_CPU, gann_reduce_kernel, gann_cpu_reduce);
GANN_KERNEL(GANN_CPU, gann_arg_extreme_kernel, gann_cpu_arg_extreme);
GANN_KERNEL(GANN_CPU, gann_arg_sort_kernel, gann_cpu_arg_sort);
GANN_KERNEL(GANN_CPU, gann_cumsum_kernel, gann_cpu_cumsum);
