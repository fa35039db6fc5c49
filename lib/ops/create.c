// Making tensors from numbers, and reading numbers back.
#include <math.h>

#include "ops/kernels.h"
#include "ops/value.h"

gann_status gann_check_value(gann_dtype dtype, double value) {
  gann_dtype_traits traits = gann_traits_of(dtype);
  bool fits = value >= traits.lowest && value <= traits.highest && value == floor(value);
  GANN_CHECK(traits.floating || fits, "%s cannot hold %.15g", gann_dtype_name(dtype), value);
  return GANN_OK;
}

gann_status gann_full(gann_tensor *out, const gann_shape *shape, double value, gann_dtype dtype,
                      gann_device device) {
  GANN_TRY(gann_empty(out, shape, dtype, device));
  GANN_TRY(gann_check_value(dtype, value));
  return GANN_RUN(device, gann_fill_kernel, out, value);
}

gann_status gann_new_zeros(gann_tensor *out, const gann_tensor *like, const gann_shape *shape) {
  return gann_full(out, shape, 0, like->dtype, like->device);
}

gann_status gann_from_doubles(gann_tensor *out, const double *values, const gann_shape *shape,
                              gann_dtype dtype) {
  GANN_TRY(gann_empty(out, shape, dtype, GANN_CPU));
  void *data = gann_data(out);
  for (int64_t i = 0, count = gann_numel(out); i < count; i++) {
    GANN_TRY(gann_check_value(dtype, values[i]));
    gann_store(data, dtype, i, values[i]);
  }
  return GANN_OK;
}

// x's elements in a contiguous host tensor, with no history.
static gann_status on_host(gann_tensor *out, const gann_tensor *x) {
  GANN_AUTO gann_tensor moved = {0};
  gann_tensor view = gann_borrow(x);
  GANN_TRY(gann_convert(&moved, &view, x->dtype, GANN_CPU));
  return gann_contiguous(out, &moved);
}

gann_status gann_to_doubles(const gann_tensor *x, double *values) {
  GANN_AUTO gann_tensor host = {0};
  GANN_TRY(on_host(&host, x));
  const void *data = gann_data(&host);
  for (int64_t i = 0, count = gann_numel(x); i < count; i++) {
    double value = gann_load(data, x->dtype, i);
    values[i] = isnan(value) ? NAN : value; // LuaJIT would read a NaN's payload as an object
  }
  return GANN_OK;
}

gann_status gann_item(double *out, const gann_tensor *x) {
  GANN_CHECK(gann_numel(x) == 1, "a %s tensor is not one number", GANN_SIZES(x));
  return gann_to_doubles(x, out);
}

gann_status gann_range(gann_tensor *out, double first, double last, double step, gann_dtype dtype) {
  GANN_CHECK(isfinite(first) && isfinite(last) && isfinite(step) && step != 0,
             "range: cannot go from %g to %g in steps of %g", first, last, step);
  // The slack keeps the end of a range such as 0, 0.3, 0.1, whose quotient rounds down.
  double count = fmax(floor((last - first) / step * (1 + 0x1p-50)) + 1, 0);
  GANN_TRY(gann_empty(out, GANN_SHAPE(gann_truncate(count)), dtype, GANN_CPU));
  // The first two and the last say whether an integer dtype holds them all.
  const double checked[] = {0, 1, count - 1};
  for (int i = 0; i < 3 && i < count; i++)
    GANN_TRY(gann_check_value(dtype, first + checked[i] * step));
  return GANN_RUN(GANN_CPU, gann_range, out, first, last, step, dtype);
}

gann_status gann_randperm(gann_tensor *out, int64_t count) {
  GANN_TRY(gann_empty(out, GANN_SHAPE(count), GANN_INT64, GANN_CPU));
  return GANN_RUN(GANN_CPU, gann_randperm, out, count);
}
