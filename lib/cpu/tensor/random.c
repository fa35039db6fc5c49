// Random numbers. Every element has its own block of bits, so threads may share them out freely.
#include "cpu/tensor/random.h"

#include <string.h>

#include "cpu/tensor/loops.h"
#include "ops/formulas.h"

static void plain_batch(const gann_tensor *out, const gann_draw *draw, int64_t first,
                        int64_t count) {
  void *data = gann_data(out);
  for (int64_t i = first; i < first + count; i++)
    gann_store(data, out->dtype, i,
               out->dtype == GANN_FLOAT32
                   ? gann_random_float(draw->distribution, draw->a, draw->b, draw->key, i)
                   : gann_random_value(draw->distribution, draw->a, draw->b, draw->key, i));
}

static void tuned_batch(const gann_tensor *out, const gann_draw *draw, int64_t first,
                        int64_t count) {
  _Alignas(64) double values[GANN_DRAW_BATCH];
  GANN_PICK(gann_random_loops, GANN_FLOAT32)->draw(values, draw, first, count);
  gann_convert_doubles(out, first, values, count);
}

static gann_status draw_numbers(const gann_tensor *out, gann_distribution distribution, double a,
                                double b, gann_random_key key) {
  double most = out->dtype == GANN_FLOAT32 ? gann_float_below(b, a, b) : INFINITY;
  gann_draw draw = {distribution, a, b, most, key};
  int64_t count = gann_numel(out);
  __typeof__(plain_batch) *fill = gann_kernel_level() == GANN_PLAIN ? plain_batch : tuned_batch;
  GANN_PARALLEL_FOR(gann_threads_for(8 * count), batch, gann_ceil_div(count, GANN_DRAW_BATCH),
                    fill(out, &draw, batch * GANN_DRAW_BATCH,
                         gann_min(GANN_DRAW_BATCH, count - batch * GANN_DRAW_BATCH)));
  return GANN_OK;
}

// Fisher and Yates's shuffle, inside out. Place i holds its uniform number until its turn.
static gann_status randperm(gann_tensor *out, int64_t count) {
  gann_tensor units = gann_borrow(out);
  units.dtype = GANN_FLOAT64;
  GANN_TRY(draw_numbers(&units, GANN_UNIFORM, 0, 1, gann_next_random_key()));
  int64_t *order = gann_data(out);
  for (int64_t i = 0; i < count; i++) {
    double unit = 0;
    memcpy(&unit, order + i, sizeof unit);
    int64_t j = (int64_t)(unit * (double)(i + 1));
    order[i] = order[j];
    order[j] = i + 1;
  }
  return GANN_OK;
}

GANN_KERNEL(GANN_CPU, gann_random_kernel, draw_numbers);
GANN_KERNEL(GANN_CPU, gann_randperm, randperm);
