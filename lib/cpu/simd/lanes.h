// Working across a batch: each lane of a vector belongs to another item, such as a small matrix.
#pragma once

#include "cpu/simd/vec_shuffle.h"

// to[i] gets element i of each of `items` runs that start `stride` apart. Other lanes get zeros.
static inline void lanes_load(vec *to, const real *from, int64_t stride, int64_t items,
                              int64_t length) {
  for (int64_t i = 0; i < length; i += LANES) {
    const int64_t width = gann_min(LANES, length - i);
    vec square[LANES];
    if (items == LANES && width == LANES) {
      VEC_UNROLLED for (int k = 0; k < LANES; k++) square[k] = vec_load(from + k * stride + i);
    } else {
      VEC_UNROLLED for (int k = 0; k < LANES; k++) {
        square[k] = k < items ? vec_load_up_to(from + k * stride + i, width) : (vec){0};
      }
    }
    vec_transpose(square);
    VEC_UNROLLED for (int k = 0; k < LANES; k++) {
      if (k < width) to[i + k] = square[k];
    }
  }
}

// The reverse of lanes_load.
static inline void lanes_store(real *to, const vec *from, int64_t stride, int64_t items,
                               int64_t length) {
  for (int64_t i = 0; i < length; i += LANES) {
    const int64_t width = gann_min(LANES, length - i);
    vec square[LANES];
    VEC_UNROLLED for (int k = 0; k < LANES; k++) square[k] = k < width ? from[i + k] : (vec){0};
    vec_transpose(square);
    if (items == LANES && width == LANES) {
      VEC_UNROLLED for (int k = 0; k < LANES; k++) vec_store(to + k * stride + i, square[k]);
    } else {
      VEC_UNROLLED for (int k = 0; k < LANES; k++) {
        if (k < items) vec_store_up_to(to + k * stride + i, square[k], width);
      }
    }
  }
}
