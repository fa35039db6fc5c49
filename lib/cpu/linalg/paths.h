// The CPU's two ways through a batch of matrices: LAPACK on each in turn, which is also the plain
// twin, and vectors with a lane for each of several small ones.
#pragma once

#include "cpu/cpu.h"
#include "linalg/kernels.h"

gann_status gann_lapack_routine(const gann_routine_batch *batch);

typedef struct gann_small_routines {
  int lanes;
  gann_routine_kernel *run;
} gann_small_routines;

GANN_DECLARE_VARIANTS(gann_small_routines, gann_small_routines);

// As gann_matmul_kernel: with a lane for each matrix, or on the micro-kernel, a matrix at a time.
typedef struct gann_small_products {
  int lanes;
  gann_status (*by_lanes)(const gann_tensor *out, const gann_tensor *a, const gann_tensor *b);
  gann_status (*by_tiles)(const gann_tensor *out, const gann_tensor *a, const gann_tensor *b);
} gann_small_products;

GANN_DECLARE_VARIANTS(gann_small_products, gann_small_products);
