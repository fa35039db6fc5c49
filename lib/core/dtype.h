// What is known of each dtype, and choosing code by dtype.
//
// Every choice is a switch with no default, and the build makes a missing case an error. So a new
// dtype does not compile until each place that handles elements says what to do with it.
#pragma once

#include "core/formula.h"
#include "gann/tensor.h"

typedef struct gann_dtype_traits {
  const char *name;
  size_t size;
  bool floating;
  double lowest, highest; // the range of an integer dtype, as far as doubles can say it
} gann_dtype_traits;

// A NULL name marks a number that is no dtype.
GANN_FORMULA gann_dtype_traits gann_traits_of(gann_dtype dtype) {
  switch (dtype) {
  case GANN_FLOAT32: return (gann_dtype_traits){"float32", sizeof(float), true, 0, 0};
  case GANN_FLOAT64: return (gann_dtype_traits){"float64", sizeof(double), true, 0, 0};
  case GANN_INT64:
    return (gann_dtype_traits){"int64", sizeof(int64_t), false, 1024 - 0x1p63, 0x1p63 - 1024};
  case GANN_UINT8: return (gann_dtype_traits){"uint8", sizeof(uint8_t), false, 0, UINT8_MAX};
  }
  return (gann_dtype_traits){NULL, 0, false, 0, 0};
}

GANN_FORMULA bool gann_is_floating(gann_dtype dtype) { return gann_traits_of(dtype).floating; }
GANN_FORMULA size_t gann_dtype_size(gann_dtype dtype) { return gann_traits_of(dtype).size; }
GANN_FORMULA const char *gann_dtype_name(gann_dtype dtype) { return gann_traits_of(dtype).name; }

// The expression for a dtype; only that one is evaluated.
#define GANN_FOR_DTYPE(dtype, float32, float64, int64, uint8)                                      \
  (gann_dtype_place(dtype) == 0   ? (float32)                                                      \
   : gann_dtype_place(dtype) == 1 ? (float64)                                                      \
   : gann_dtype_place(dtype) == 2 ? (int64)                                                        \
                                  : (uint8))

// The same for a dtype that is known to be floating.
#define GANN_FOR_REAL(dtype, float32, float64)                                                     \
  (gann_dtype_place(dtype) == 0 ? (float32) : (float64))

// Which argument of those two macros a dtype takes. A new case here needs a new argument there.
GANN_FORMULA int gann_dtype_place(gann_dtype dtype) {
  switch (dtype) {
  case GANN_FLOAT32: return 0;
  case GANN_FLOAT64: return 1;
  case GANN_INT64: return 2;
  case GANN_UINT8: return 3;
  }
  __builtin_unreachable();
}

// Element `index` of an array, as a double: for plain kernels and code off the hot path.
GANN_FORMULA double gann_load(const void *data, gann_dtype dtype, int64_t index) {
  return GANN_FOR_DTYPE(dtype, ((const float *)data)[index], ((const double *)data)[index],
                        (double)((const int64_t *)data)[index], ((const uint8_t *)data)[index]);
}

// Rounds towards zero and saturates; NaN becomes 0.
GANN_FORMULA int64_t gann_truncate(double value) {
  if (value >= 0x1p63) return INT64_MAX;
  if (value <= -0x1p63) return INT64_MIN;
  return value == value ? (int64_t)value : 0;
}

GANN_FORMULA void gann_store(void *data, gann_dtype dtype, int64_t index, double value) {
  switch (dtype) {
  case GANN_FLOAT32: ((float *)data)[index] = (float)value; break;
  case GANN_FLOAT64: ((double *)data)[index] = value; break;
  case GANN_INT64: ((int64_t *)data)[index] = gann_truncate(value); break;
  case GANN_UINT8: ((uint8_t *)data)[index] = (uint8_t)gann_truncate(value); break;
  }
}
