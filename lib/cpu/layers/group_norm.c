// Chooses the variant of the group norm's kernels. Their plain twin is the operation's `compose`.
#include "cpu/layers/group_norm.h"

static const gann_group_norm_kernels *kernels_for(const gann_group_norm_call *call) {
  return call->whitens ? GANN_PICK(gann_group_whitening_kernels, call->x->dtype)
                       : GANN_PICK(gann_group_norm_kernels, call->x->dtype);
}

static gann_status forward(const gann_tensor *out, const gann_group_norm_call *call,
                           const gann_tensor *beta) {
  return kernels_for(call)->forward(out, call, beta);
}

static gann_status backward(const gann_tensor *grad_x, gann_tensor *sums,
                            const gann_group_norm_call *call, const gann_tensor *grad) {
  return kernels_for(call)->backward(grad_x, sums, call, grad);
}

GANN_KERNEL(GANN_CPU, gann_group_norm_kernel, forward);
GANN_KERNEL(GANN_CPU, gann_group_norm_backward_kernel, backward);
