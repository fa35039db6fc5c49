// Random numbers. Every element has its own block of bits, so threads may share them out freely.
#include "cpu/tensor/random.h"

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
  gann_run run = {.data = {(char *)gann_data(out) + first * gann_dtype_size(out->dtype), values},
                  .dtype = {out->dtype, GANN_FLOAT64},
                  .count = count};
  gann_typed_loops_for(GANN_FLOAT64)->convert(&run, NULL);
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

GANN_KERNEL(GANN_CPU, gann_random_kernel, draw_numbers);
