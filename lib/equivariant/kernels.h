// The back ends' kernels for the layers that scale multivectors by functions of their invariants.
#pragma once

#include "algebra/table.h"

typedef enum gann_scaling_kind { GANN_GATE, GANN_GRADE_NORM, GANN_MEAN_NORM } gann_scaling_kind;

// |x| = (q(x)^2 + GANN_MODULUS_FLOOR)^(1/4), and a divisor has GANN_DIVISOR_FLOOR added.
#define GANN_MODULUS_FLOOR 1e-16
#define GANN_DIVISOR_FLOOR 1e-6

// gann/equivariant.h has the formulae. Tensors are contiguous and not empty.
typedef struct gann_scaling {
  gann_scaling_kind kind;
  const gann_grading *grading;
  const gann_tensor *x; // (blades, rows, channels)
  const gann_tensor *a, *b;
  double factor; // on x, for GANN_MEAN_NORM
  int64_t rows, channels;
} gann_scaling;

typedef gann_status gann_scaling_kernel(const gann_tensor *out, const gann_scaling *scaling);
// grad_b is NULL unless there is a b.
typedef gann_status gann_scaling_backward_kernel(const gann_tensor *grad_x,
                                                 const gann_tensor *grad_a,
                                                 const gann_tensor *grad_b, const gann_tensor *grad,
                                                 const gann_scaling *scaling);
