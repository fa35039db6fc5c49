// Weights in the forms that the tuned paths read, which are cached until the weight changes.
#pragma once

#include "cpu/linear/paths.h"
#include "cpu/simd/vec.h"

// `make` may read the algebra, the blades, the channels and the taps of `conv`, and `details`.
typedef struct packing {
  gann_status (*make)(gann_tensor *out, const gann_tensor *weight, const void *context);
  const gann_convolution *conv;
  int64_t details[5];
} packing;

gann_status GANN_VARIANT(gann_packed_weight)(gann_tensor *out, const gann_tensor *weight,
                                             const packing *how, const void *context);
