// What the back ends supply for Fourier transforms: forward transforms whose length has only small
// prime factors. fourier/plan.c makes every other transform from those.
#pragma once

#include "core/backend.h"

enum { GANN_MAX_RADIX = 79 };

// The input or the output of a batch of transforms. Each of `outer` blocks holds `inner` lines.
typedef struct gann_fourier_side {
  void *re, *im; // without `im`, the input is real, or only the output's real part is wanted
  // Cell j of line i of a block is at j * inner + i, or if `by_lines` at i * count + j. Cells from
  // `count` on, and past the block's `size`, are read as zeros and are not written.
  int64_t count, size;
  bool by_lines;
  // An input is scaled and then multiplied by a complex factor; an output is multiplied and then
  // scaled. A negative im_scale conjugates.
  double re_scale, im_scale;
  // Optional. Cell j of line i takes factor j, or j * inner + i if `factors_by_cell`.
  const void *factors_re, *factors_im;
  bool factors_by_cell;
} gann_fourier_side;

// out[k] = the sum over j of in[j] roots[j k mod length].
typedef struct gann_fourier_batch {
  gann_dtype dtype;
  int64_t length, outer, inner;
  const void *roots_re, *roots_im; // exp(-2 pi i j / length)
  gann_fourier_side in, out;
} gann_fourier_batch;

typedef gann_status gann_fourier_kernel(const gann_fourier_batch *batch);

// Where a cell is, or -1 if it is absent.
GANN_FORMULA int64_t gann_fourier_offset(const gann_fourier_side *side, int64_t inner,
                                         int64_t block, int64_t j, int64_t i) {
  int64_t offset = side->by_lines ? i * side->count + j : j * inner + i;
  return j < side->count && offset < side->size ? block * side->size + offset : -1;
}

// The factor of n that a pass of the FFT takes next. Two passes of 4 beat one of 8 and one of 2.
GANN_FORMULA int gann_next_radix(int64_t n) {
  if (n % 8 == 0 && (n % 32 == 0 || n % 16 != 0)) return 8;
  if (n % 2 == 0) return n % 4 == 0 ? 4 : 2;
  for (int radix = 3; radix <= GANN_MAX_RADIX; radix += 2)
    if (n % radix == 0) return radix;
  return 0;
}
