// How far the factors of float32 products may be rounded. Weights, sums and results stay float32,
// and a device may round less than it is allowed to.
#pragma once

#include "runtime.h"

typedef enum gann_precision {
  GANN_PRECISION_FLOAT32,
  GANN_PRECISION_TF32,
  GANN_PRECISION_BF16
} gann_precision;

// Sets every device's precision, from the next operation on. gann/cuda.h sets the GPU's alone.
gann_status gann_set_precision(gann_precision precision);
// The CPU's.
gann_precision gann_cpu_precision(void);
