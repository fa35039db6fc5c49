// Gathers and scatters. Indices are checked first, so a failed scatter has written nothing.
#include <inttypes.h>

#include "cpu/box.h"
#include "cpu/tensor/index.h"
#include "cpu/walk.h"
#include "ops/index_kernels.h"

typedef struct index_range {
  int64_t size;
  bool failed;
  int64_t bad_index; // the least
} index_range;

static void check_run(const gann_run *run, void *context) {
  index_range *range = context;
  const int64_t *indices = run->data[0], step = run->step[0], size = range->size;
  if (GANN_PICK(gann_index_loops, GANN_FLOAT32)->in_range(indices, run->count, step, size)) return;
#pragma omp critical(gann_bad_index)
  for (int64_t i = 0; i < run->count; i++) {
    int64_t index = indices[i * step];
    if (index >= 1 && index <= size) continue;
    range->bad_index = range->failed ? gann_min(range->bad_index, index) : index;
    range->failed = true;
  }
}

gann_status gann_cpu_check_indices(const gann_tensor *indices, const gann_tensor *indexed,
                                   int axis) {
  gann_tensor distinct = gann_borrow(indices);
  for (int i = 0; i < distinct.shape.ndim; i++)
    if (distinct.strides[i] == 0) distinct.shape.sizes[i] = gann_min(distinct.shape.sizes[i], 1);
  index_range range = {.size = indexed->shape.sizes[axis]};
  gann_walk(gann_threads_for(gann_numel(&distinct)), check_run, &range, &distinct, NULL, NULL);
  GANN_CHECK(!range.failed, "index %" PRId64 " is out of range 1 to %" PRId64 " on axis %d of %s",
             range.bad_index, range.size, axis + 1, GANN_SIZES(indexed));
  return GANN_OK;
}

#define MOVER(action, dtype)                                                                       \
  GANN_PICK_BY_SIZE(gann_index_loops, gann_dtype_size(dtype))->action[gann_is_floating(dtype)]

// A walk over (values, indices, indexed), where the last stands still along the indexed axis.
typedef struct indexed_walk {
  gann_tensor values, indices, indexed;
  gann_slice_mover *move;
  gann_slices shared; // the width, the stride and the range of indices
} indexed_walk;

static void move_run(const gann_run *run, void *context) {
  const indexed_walk *walk = context;
  gann_slices job = walk->shared;
  job.values = run->data[0];
  job.indices = run->data[1];
  job.indexed = run->data[2];
  job.count = run->count;
  job.values_step = run->step[0];
  job.indices_step = run->step[1];
  job.indexed_step = run->step[2];
  walk->move(&job);
}

static void run_walk(indexed_walk *walk, int parts) {
  gann_walk(parts, move_run, walk, &walk->values, &walk->indices, &walk->indexed);
}

static void narrow_walk(indexed_walk *walk, int axis, int64_t start, int64_t length) {
  walk->values = gann_borrow_narrowed(&walk->values, axis, start, length);
  walk->indices = gann_borrow_narrowed(&walk->indices, axis, start, length);
  walk->indexed = gann_borrow_narrowed(&walk->indexed, axis, start, length);
}

// Takes out of the walk the innermost axes that are contiguous in both tensors and along which the
// index is constant. Each index then moves a whole slice at once.
static void widen_slices(indexed_walk *walk, int indexed_axis) {
  int order[GANN_MAX_DIMS];
  gann_memory_order(order, &walk->values);
  for (int i = walk->values.shape.ndim - 1; i >= 0; i--) {
    int axis = order[i];
    int64_t size = walk->values.shape.sizes[axis], *width = &walk->shared.width;
    if (size == 1) continue;
    if (axis == indexed_axis || walk->indices.strides[axis] != 0 ||
        walk->values.strides[axis] != *width || walk->indexed.strides[axis] != *width)
      return;
    *width *= size;
    narrow_walk(walk, axis, 0, 1);
  }
}

// Longer lines are left to the walk, which can share one between threads.
enum { LONGEST_LINE = 1024 };

// Takes the indexed axis out of the walk too, if it is contiguous in all three tensors.
static void take_lines(indexed_walk *walk, int axis) {
  int64_t length = walk->values.shape.sizes[axis];
  if (walk->shared.width > 1 || walk->shared.stride != 1 || walk->values.strides[axis] != 1 ||
      walk->indices.strides[axis] != 1 || length > LONGEST_LINE)
    return;
  walk->shared.line = length;
  narrow_walk(walk, axis, 0, 1);
}

static indexed_walk plan_walk(gann_slice_mover *move, const gann_tensor *values,
                              const gann_tensor *indices, const gann_tensor *indexed, int axis) {
  indexed_walk walk = {gann_borrow(values), gann_borrow(indices), gann_borrow(indexed), move,
                       .shared = {.width = 1,
                                  .stride = indexed->strides[axis],
                                  .first_index = 1,
                                  .last_index = indexed->shape.sizes[axis]}};
  walk.indexed.shape = indices->shape;
  walk.indexed.strides[axis] = 0;
  if (gann_kernel_level() == GANN_PLAIN) return walk;
  widen_slices(&walk, axis);
  take_lines(&walk, axis);
  return walk;
}

static int threads_for(const gann_tensor *values) {
  return gann_kernel_level() == GANN_PLAIN ? 1 : gann_threads_for(gann_numel(values));
}

static gann_status gather(const gann_tensor *out, const gann_tensor *x, int axis,
                          const gann_tensor *indices) {
  if (gann_numel(out) == 0) return GANN_OK;
  GANN_TRY(gann_cpu_check_indices(indices, x, axis));
  indexed_walk walk = plan_walk(MOVER(read, x->dtype), out, indices, x, axis);
  run_walk(&walk, threads_for(out));
  return GANN_OK;
}

// Writes to one place keep their order, since no two parts share a place: each takes a range of
// another axis, or, if that is -1, a range of the indices.
static void scatter_part(indexed_walk walk, int other, int64_t part, int parts) {
  int64_t size = other < 0 ? walk.shared.last_index : walk.values.shape.sizes[other];
  int64_t first = size * part / parts, end = size * (part + 1) / parts;
  if (other >= 0) {
    narrow_walk(&walk, other, first, end - first);
  } else {
    walk.shared.first_index = first + 1;
    walk.shared.last_index = end;
  }
  run_walk(&walk, 1);
}

// In elements: parts that write closer together than this would contend for cache lines.
enum { LEAST_DISTANCE = 32 };

static gann_status scatter(const gann_tensor *out, const gann_tensor *source, int axis,
                           const gann_tensor *indices, bool add) {
  if (gann_numel(source) == 0) return GANN_OK;
  GANN_TRY(gann_cpu_check_indices(indices, out, axis));
  gann_slice_mover *move = add ? MOVER(add, out->dtype) : MOVER(write, out->dtype);
  indexed_walk walk = plan_walk(move, source, indices, out, axis);
  const int64_t *sizes = walk.values.shape.sizes;
  int parts = threads_for(source), other = -1;
  for (int i = 0; i < source->shape.ndim; i++) {
    bool apart = out->strides[i] * (sizes[i] / parts) >= LEAST_DISTANCE;
    if (i != axis && apart && (other < 0 || out->strides[i] > out->strides[other])) other = i;
  }
  if (other < 0 && walk.shared.width < 2 * GANN_WIDE_SLICE) parts = 1;
  GANN_PARALLEL_FOR(parts, part, parts, scatter_part(walk, other, part, parts));
  return GANN_OK;
}

GANN_KERNEL(GANN_CPU, gann_gather_kernel, gather);
GANN_KERNEL(GANN_CPU, gann_scatter_kernel, scatter);
