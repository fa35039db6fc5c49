// Kernels that move elements: copies, fills, gathers and scatters.
#include <inttypes.h>
#include <string.h>

#include "cpu/tensor/kernels.h"

#define COPY_RUN(to_type, from_type)                                                               \
  do {                                                                                             \
    __typeof__(to_type) *to = run->data[0];                                                        \
    const __typeof__(from_type) *from = run->data[1];                                              \
    for (int64_t i = 0; i < count; i++) to[i * to_step] = (to_type)from[i * from_step];            \
  } while (0)

static void copy_run(const gann_run *run, void *context) {
  (void)context;
  gann_dtype to_dtype = run->dtype[0], from_dtype = run->dtype[1];
  int64_t count = run->count, to_step = run->step[0], from_step = run->step[1];
  if (to_dtype == from_dtype && to_step == 1 && from_step == 1)
    memmove(run->data[0], run->data[1], count * gann_dtype_size(to_dtype));
  else if (to_dtype == GANN_FLOAT32 && from_dtype == GANN_FLOAT32)
    COPY_RUN(float, float);
  else if (to_dtype == GANN_FLOAT32 && from_dtype == GANN_UINT8)
    COPY_RUN(float, uint8_t);
  else if (to_dtype == GANN_INT64 && from_dtype == GANN_INT64)
    COPY_RUN(int64_t, int64_t);
  else if (to_dtype == GANN_UINT8 && from_dtype == GANN_INT64)
    COPY_RUN(uint8_t, int64_t);
  else
    for (int64_t i = 0; i < count; i++) gann_run_store(run, 0, i, gann_run_load(run, 1, i));
}

gann_status gann_cpu_copy(const gann_tensor *out, const gann_tensor *x) {
  gann_walk(gann_threads_for(gann_numel(out)), copy_run, NULL, out, x, NULL);
  return GANN_OK;
}

static void fill_run(const gann_run *run, void *context) {
  double value = *(const double *)context;
  if (value == 0 && !signbit(value) && run->step[0] == 1)
    memset(run->data[0], 0, run->count * gann_dtype_size(run->dtype[0]));
  else
    for (int64_t i = 0; i < run->count; i++) gann_run_store(run, 0, i, value);
}

gann_status gann_cpu_fill(const gann_tensor *out, double value) {
  gann_walk(gann_threads_for(gann_numel(out)), fill_run, &value, out, NULL, NULL);
  return GANN_OK;
}

// A walk over (values, indices, indexed), where the last stands still along the indexed axis.
typedef struct indexed_walk {
  int64_t size, stride; // of the indexed axis
  bool gathers, adds;
  bool failed;
  int64_t bad_index;
} indexed_walk;

static void add_run(const gann_run *run) {
  for (int64_t i = 0; i < run->count; i++) {
    if (gann_is_floating(run->dtype[0]))
      gann_run_store(run, 0, i, gann_run_load(run, 0, i) + gann_run_load(run, 1, i));
    else
      gann_run_store_integer(
          run, 0, i,
          (int64_t)((uint64_t)gann_run_load_integer(run, 0, i) + gann_run_load_integer(run, 1, i)));
  }
}

// A run under one index moves at once; otherwise its elements go one by one.
static void indexed_run(const gann_run *run, void *context) {
  indexed_walk *walk = context;
  int64_t item_size = (int64_t)gann_dtype_size(run->dtype[0]);
  int values = walk->gathers ? 0 : 1, indexed = 1 - values;
  gann_run move = {.dtype = {run->dtype[0], run->dtype[0]}, .count = run->step[1] ? 1 : run->count};
  move.step[values] = run->step[0];
  move.step[indexed] = run->step[2];
  for (int64_t i = 0; i < run->count; i += move.count) {
    int64_t index = gann_run_load_integer(run, 1, i);
    if (index < 1 || index > walk->size) {
#pragma omp critical(gann_bad_index)
      {
        walk->bad_index = walk->failed ? gann_min(walk->bad_index, index) : index;
        walk->failed = true;
      }
      return;
    }
    move.data[values] = (char *)run->data[0] + i * run->step[0] * item_size;
    move.data[indexed] =
        (char *)run->data[2] + (i * run->step[2] + (index - 1) * walk->stride) * item_size;
    if (walk->adds)
      add_run(&move);
    else
      copy_run(&move, NULL);
  }
}

static gann_status walk_indexed(indexed_walk walk, const gann_tensor *values,
                                const gann_tensor *indices, const gann_tensor *indexed, int axis) {
  gann_tensor base = gann_borrow(indexed);
  base.shape = indices->shape;
  base.strides[axis] = 0;
  walk.size = indexed->shape.sizes[axis];
  walk.stride = indexed->strides[axis];
  // Writes may collide, so a scatter stays on one thread.
  gann_walk(walk.gathers ? gann_threads_for(gann_numel(values)) : 1, indexed_run, &walk, values,
            indices, &base);
  GANN_CHECK(!walk.failed, "index %" PRId64 " is out of range 1 to %" PRId64 " on axis %d of %s",
             walk.bad_index, walk.size, axis + 1, GANN_SIZES(indexed));
  return GANN_OK;
}

gann_status gann_cpu_gather(const gann_tensor *out, const gann_tensor *x, int axis,
                            const gann_tensor *indices) {
  return walk_indexed((indexed_walk){.gathers = true}, out, indices, x, axis);
}

gann_status gann_cpu_scatter(const gann_tensor *out, const gann_tensor *source, int axis,
                             const gann_tensor *indices, bool add) {
  return walk_indexed((indexed_walk){.adds = add}, source, indices, out, axis);
}
