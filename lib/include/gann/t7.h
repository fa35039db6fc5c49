// The numbers, strings and storages of a Torch7 file, one after another. A binding assembles them
// into tables and objects. The file may be binary or ASCII, and gzipped.
#pragma once

#include "tensor.h"

typedef struct gann_t7 gann_t7;

typedef enum gann_t7_type {
  GANN_T7_BYTE,
  GANN_T7_CHAR,
  GANN_T7_SHORT,
  GANN_T7_INT,
  GANN_T7_LONG,
  GANN_T7_HALF,
  GANN_T7_FLOAT,
  GANN_T7_DOUBLE
} gann_t7_type;

gann_status gann_t7_open(gann_t7 **out, const char *path);
void gann_t7_release(gann_t7 *file);

// An int, a long or a double.
gann_status gann_t7_number(double *out, gann_t7 *file, gann_t7_type type);
// A vector, in the narrowest dtype that holds the type.
gann_status gann_t7_elements(gann_tensor *out, gann_t7 *file, gann_t7_type type, int64_t count);
// Refuses anything that follows.
gann_status gann_t7_end(gann_t7 *file);

// A view of such a vector, whose strides may be 0.
gann_status gann_t7_view(gann_tensor *out, const gann_tensor *elements, int64_t offset,
                         const gann_shape *sizes, const gann_shape *strides);
