// Copies, conversions and fills.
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

GANN_KERNEL(GANN_CPU, gann_fill_kernel, gann_cpu_fill);
GANN_KERNEL(GANN_CPU, gann_copy_kernel, gann_cpu_copy);
