// Gathers and scatters.
#include <inttypes.h>
#include <string.h>

#include "cpu/tensor/kernels.h"

static void copy_run(const gann_run *run) {
  int64_t item_size = (int64_t)gann_dtype_size(run->dtype[0]);
  bool dense = run->step[0] == 1 && run->step[1] == 1;
  for (int64_t i = 0; i < (dense ? 1 : run->count); i++)
    memcpy((char *)run->data[0] + i * run->step[0] * item_size,
           (char *)run->data[1] + i * run->step[1] * item_size,
           (dense ? run->count : 1) * item_size);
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
      copy_run(&move);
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

GANN_KERNEL(GANN_CPU, gann_gather_kernel, gann_cpu_gather);
GANN_KERNEL(GANN_CPU, gann_scatter_kernel, gann_cpu_scatter);
