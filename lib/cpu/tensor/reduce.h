// The tuned inner loop of reductions.
#pragma once

#include "cpu/box.h"
#include "ops/reduce_kernels.h"

// Pick by the size of the terms.
typedef struct gann_reduce_loops {
  // Folds terms with contiguous rows into totals, which are float64 for floating terms and int64
  // for integers, and have strides of 0 on the reduced axes. Integers are not multiplied here.
  void (*fold)(gann_combiner combiner, const gann_box *totals, const gann_box *terms, bool floating,
               const int64_t size[GANN_BOX_DIMS]);
  // The same for the sums of products of two floating boxes that have the same strides.
  void (*fold_products)(const gann_box *totals, const gann_box *terms, const gann_box *factors,
                        const int64_t size[GANN_BOX_DIMS]);
} gann_reduce_loops;

GANN_DECLARE_VARIANTS(gann_reduce_loops, gann_reduce_loops);
