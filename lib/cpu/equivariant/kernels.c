// Sends the gate and the norms to the variant for the current level and dtype.
#include "cpu/equivariant/variants.h"

static const gann_scaling_variant *pick(const gann_scaling *scaling) {
  return scaling->kind == GANN_MEAN_NORM ? GANN_PICK(gann_mean_scaling, scaling->x->dtype)
                                         : GANN_PICK(gann_grade_scaling, scaling->x->dtype);
}

static gann_status forward(const gann_tensor *out, const gann_scaling *scaling) {
  return pick(scaling)->forward(out, scaling);
}

static gann_status backward(const gann_tensor *grad_x, const gann_tensor *grad_a,
                            const gann_tensor *grad_b, const gann_tensor *grad,
                            const gann_scaling *scaling) {
  return pick(scaling)->backward(grad_x, grad_a, grad_b, grad, scaling);
}

GANN_KERNEL(GANN_CPU, gann_scaling_kernel, forward);
GANN_KERNEL(GANN_CPU, gann_scaling_backward_kernel, backward);
