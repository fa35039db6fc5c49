// Working across a batch: each lane of a vector belongs to another item, such as a small matrix.
#pragma once

#include "core/memory.h"
#include "cpu/simd/vec_shuffle.h"

// to[i * step] gets element i of each of `items` runs that start `stride` apart. Other lanes get
// zeros.
static inline void lanes_load(vec *to, int64_t step, const real *from, int64_t stride,
                              int64_t items, int64_t length) {
  for (int64_t i = 0; i < length; i += LANES) {
    const int64_t width = gann_min(LANES, length - i);
    vec square[LANES];
    if (items == LANES && width == LANES) {
      VEC_UNROLLED for (int k = 0; k < LANES; k++) square[k] = vec_load(from + k * stride + i);
    } else {
      VEC_UNROLLED for (int k = 0; k < LANES; k++) {
        square[k] = k < items ? vec_load_up_to(from + k * stride + i, width) : (vec){0};
      }
    }
    vec_transpose(square);
    VEC_UNROLLED for (int k = 0; k < LANES; k++) {
      if (k < width) to[(i + k) * step] = square[k];
    }
  }
}

// The reverse of lanes_load.
static inline void lanes_store(real *to, const vec *from, int64_t step, int64_t stride,
                               int64_t items, int64_t length) {
  for (int64_t i = 0; i < length; i += LANES) {
    const int64_t width = gann_min(LANES, length - i);
    vec square[LANES];
    VEC_UNROLLED for (int k = 0; k < LANES; k++) square[k] =
        k < width ? from[(i + k) * step] : (vec){0};
    vec_transpose(square);
    if (items == LANES && width == LANES) {
      VEC_UNROLLED for (int k = 0; k < LANES; k++) vec_store(to + k * stride + i, square[k]);
    } else {
      VEC_UNROLLED for (int k = 0; k < LANES; k++) {
        if (k < items) vec_store_up_to(to + k * stride + i, square[k], width);
      }
    }
  }
}

typedef void lanes_task(const void *job, int64_t index, vec *scratch);

static inline void lanes_run_share(lanes_task *task, const void *job, int64_t first, int64_t end,
                                   vec *scratch) {
  for (int64_t index = first; index < end; index++) task(job, index, scratch);
}

// Runs `count` tasks, each with `scratch_size` vectors to work in. `work` is one task's, as
// gann_threads_for counts it.
static inline gann_status lanes_for_each(lanes_task *task, const void *job, int64_t count,
                                         int64_t scratch_size, int64_t work) {
  const int threads = (int)gann_min(count, gann_threads_for(count * work));
  GANN_AUTO_FREE vec *scratch = NULL;
  GANN_ALLOC(scratch, threads * scratch_size);
  GANN_PARALLEL_FOR(threads, i, threads,
                    lanes_run_share(task, job, count * i / threads, count * (i + 1) / threads,
                                    scratch + i * scratch_size));
  return GANN_OK;
}
