// Copies, conversions, fills and ranges.
#include "cpu/tensor/kernels.h"
#include "cpu/tensor/loops.h"

static void plain_copy(const gann_run *run, void *context) {
  (void)context;
  bool exact = !gann_is_floating(run->dtype[0]) && !gann_is_floating(run->dtype[1]);
  for (int64_t i = 0; i < run->count; i++) {
    if (exact)
      gann_run_store_integer(run, 0, i, gann_run_load_integer(run, 1, i));
    else
      gann_run_store(run, 0, i, gann_run_load(run, 1, i));
  }
}

gann_status gann_cpu_copy(const gann_tensor *out, const gann_tensor *x) {
  if (gann_is_same_view(out, x)) return GANN_OK;
  if (gann_kernel_level() == GANN_PLAIN)
    gann_walk(gann_threads_for(gann_numel(out)), plain_copy, NULL, out, x, NULL);
  else if (out->dtype == x->dtype)
    gann_move_elements(out, x);
  else // where the two lie differently, float32 is the quickest to transpose
    gann_map_in_order(out->dtype == GANN_FLOAT32, 1, gann_typed_loops_for(x->dtype)->convert, NULL,
                      GANN_OPERANDS(out, x));
  return GANN_OK;
}

// A copy from one element that stands for all.
gann_status gann_cpu_fill(const gann_tensor *out, double value) {
  if (gann_numel(out) == 1) {
    gann_store(gann_data(out), out->dtype, 0, value);
    return GANN_OK;
  }
  union {
    float single;
    double number;
    int64_t integer;
  } element;
  gann_store(&element, out->dtype, 0, value);
  gann_storage storage = {.data = &element};
  return gann_cpu_copy(
      out, &(gann_tensor){.storage = &storage, .shape = out->shape, .dtype = out->dtype});
}

enum { RANGE_BATCH = 1024 };

static void fill_range(const gann_tensor *out, int64_t start, double first, double step) {
  _Alignas(64) double values[RANGE_BATCH];
  const int count = (int)gann_min(RANGE_BATCH, out->shape.sizes[0] - start);
  for (int i = 0; i < count; i++) values[i] = first + ((double)start + i) * step;
  gann_convert_doubles(out, start, values, count);
}

static gann_status range(gann_tensor *out, double first, double last, double step,
                         gann_dtype dtype) {
  (void)last, (void)dtype; // which the size and dtype of `out` already say
  const int64_t count = out->shape.sizes[0];
  GANN_PARALLEL_FOR(gann_threads_for(count), batch, gann_ceil_div(count, RANGE_BATCH),
                    fill_range(out, batch * RANGE_BATCH, first, step));
  return GANN_OK;
}

GANN_KERNEL(GANN_CPU, gann_range, range);
GANN_KERNEL(GANN_CPU, gann_fill_kernel, gann_cpu_fill);
GANN_KERNEL(GANN_CPU, gann_copy_kernel, gann_cpu_copy);
