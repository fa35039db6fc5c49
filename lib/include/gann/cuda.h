// Settings of the CUDA back end. They need no GPU, and hold from the next operation on.
#pragma once

#include "runtime.h"

// What a GPU may round the factors of float32 matrix products and convolutions to. Weights, sums
// and results stay float32.
typedef enum gann_precision {
  GANN_PRECISION_FLOAT32,
  GANN_PRECISION_TF32,
  GANN_PRECISION_BF16
} gann_precision;

gann_status gann_set_product_precision(gann_precision precision);
gann_precision gann_product_precision(void);
