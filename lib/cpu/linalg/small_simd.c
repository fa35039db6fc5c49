// Batches of small matrices, with a lane for each matrix.
#include <float.h>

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

static void run_group(const void *job, int64_t group, vec *scratch) {
  const gann_routine_batch *batch = job;
  const int64_t first = group * LANES, items = gann_min(LANES, batch->count - first);
  const bool reads_all = batch->routine == GANN_SUBSTITUTE;
  vec *arrays[GANN_ROUTINE_ARRAYS] = {scratch};
  for (int i = 0; i < GANN_ROUTINE_ARRAYS && batch->arrays[i]; i++) {
    const int64_t size = batch->sizes[i];
    arrays[i] = scratch;
    scratch += size;
    if (i == 0 || reads_all)
      lanes_load(arrays[i], 1, (real *)batch->arrays[i] + first * size, size, items, size);
  }
  run_routine(batch, arrays, scratch);
  for (int i = 0; i < (reads_all ? 1 : GANN_ROUTINE_ARRAYS) && batch->arrays[i]; i++) {
    const int64_t size = batch->sizes[i];
    lanes_store((real *)batch->arrays[i] + first * size, arrays[i], 1, size, items, size);
  }
}

static gann_status routine(const gann_routine_batch *batch) {
  int64_t scratch_size = gann_routine_scratch(batch);
  for (int i = 0; i < GANN_ROUTINE_ARRAYS; i++) scratch_size += batch->sizes[i];
  const int64_t passes = batch->routine >= GANN_EIGH ? 32 : 1;
  return lanes_for_each(run_group, batch, gann_ceil_div(batch->count, LANES), scratch_size,
                        batch->sizes[0] * (passes * batch->n + LANES));
}

const gann_small_routines GANN_VARIANT(gann_small_routines) = {LANES, routine};
