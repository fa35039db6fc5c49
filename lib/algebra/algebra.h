// What operations and back ends know of an algebra.
#pragma once

#include "core/tensor.h"
#include "gann/linear.h"

// The product of two blades is sign * blade. Where the sign is 0, the blade is 0 too.
typedef struct gann_unit_product {
  int8_t blade, sign;
} gann_unit_product;

struct gann_algebra {
  int references;
  int blades;
  char names[GANN_MAX_BLADES][GANN_MAX_VECTORS + 1];
  gann_unit_product table[GANN_MAX_BLADES][GANN_MAX_BLADES]; // [left][right]
  struct gann_scheme *reduced_scheme;
  struct gann_scheme *table_schemes[2][2]; // [x is real][y is real]
  struct gann_tables *tables;
  // NULL, or a subalgebra with half the blades, in which each multivector is a + b e for one
  // invertible blade e. Its blade n is blade pairs[n][0], and that times e is blade pairs[n][1].
  // It has schemes, but no `tables`.
  gann_algebra *half;
  int8_t pairs[GANN_MAX_BLADES / 2][2];
};

// One more reference, for a recorded operation; gann_algebra_release drops it.
gann_algebra *gann_algebra_retain(const gann_algebra *algebra);

// Refuses a tensor whose first axis is not a whole number of samples of `blades` blades.
gann_status gann_check_stacked(const char *op, const gann_tensor *x, int blades);
