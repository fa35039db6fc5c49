// The CPU's two ways through a batch of matrices: LAPACK on each in turn, which is also the plain
// twin, and vectors with a lane for each of several small ones.
#pragma once

#include "cpu/cpu.h"
#include "linalg/kernels.h"

gann_status gann_lapack_routine(const gann_routine_batch *batch);

typedef struct gann_small_matrices {
  int lanes;
  gann_routine_kernel *routine;
  // As gann_matmul_kernel.
  gann_status (*multiply)(const gann_tensor *out, const gann_tensor *a, const gann_tensor *b);
} gann_small_matrices;

GANN_DECLARE_VARIANTS(gann_small_matrices, gann_small_matrices);
