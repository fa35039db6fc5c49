// The smooth modulus of the equivariant norms.
#pragma once

#include "cpu/simd/vec.h"
#include "equivariant/kernels.h"

typedef struct modulus {
  vec value; // |x|
  vec slope; // its derivative by a blade of x, over that blade times its metric
} modulus;

// From q(x). Above 1 the floor is lost in rounding, so q is not squared there and cannot overflow.
GANN_INLINE modulus modulus_of(vec q) {
  vec size = vec_abs(q), small = vec_min(size, vec_splat(1));
  vec square = vec_max(vec_sqrt(small * small + (real)GANN_MODULUS_FLOOR), size);
  vec value = vec_sqrt(square);
  return (modulus){value, q / square / value};
}
