// The tuned random numbers. They are those of ops/formulas.h, but for the last digits of float64.
#pragma once

#include "cpu/cpu.h"
#include "ops/kernels.h"

enum { GANN_DRAW_BATCH = 256 };

typedef struct gann_draw {
  gann_distribution distribution;
  double a, b;
  double most; // of a uniform number, so that rounding to the dtype cannot carry it up to b
  gann_random_key key;
} gann_draw;

// Only the float32 variants are picked, since they have the widest vectors.
typedef struct gann_random_loops {
  // Elements `first` to `first + count` of a draw. It may write the whole batch, which is aligned
  // to 64 bytes.
  void (*draw)(double out[GANN_DRAW_BATCH], const gann_draw *draw, int64_t first, int64_t count);
} gann_random_loops;

GANN_DECLARE_VARIANTS(gann_random_loops, gann_random_loops);
