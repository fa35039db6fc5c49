// Sends each tree kernel to the variant for the current level and dtype.
#include "cpu/tree/variants.h"

#define PICK(subject, like)                                                                        \
  (gann_kernel_level() == GANN_PLAIN ? &gann_tree_plain : GANN_PICK(subject, (like)->dtype))

static gann_status conv(const gann_tensor *out, const gann_tensor *x, const gann_tensor *links,
                        const gann_tensor *weight, const gann_tensor *bias, bool transposed) {
  return PICK(gann_tree_conv, x)->conv(out, x, links, weight, bias, transposed);
}

static gann_status conv_weight_backward(const gann_tensor *grad_weight,
                                        const gann_tensor *grad_bias, const gann_tensor *grad,
                                        const gann_tensor *x, const gann_tensor *links) {
  return PICK(gann_tree_conv_weight, x)
      ->conv_weight_backward(grad_weight, grad_bias, grad, x, links);
}

static gann_status norm(const gann_tensor *out, const gann_tree_norm_call *call) {
  return PICK(gann_tree_norm, out)->norm(out, call);
}

static gann_status norm_backward(const gann_tensor *grad, const gann_tensor *sums,
                                 const gann_tree_norm_call *call) {
  return PICK(gann_tree_norm, grad)->norm_backward(grad, sums, call);
}

static gann_status pool(const gann_tensor *out, const gann_tensor *x, const gann_tensor *starts,
                        gann_tree_pool_kind kind) {
  return PICK(gann_tree_pool, x)->pool(out, x, starts, kind);
}

static gann_status pool_backward(const gann_tensor *grad_x, const gann_tensor *grad,
                                 const gann_tensor *x, const gann_tensor *pooled,
                                 const gann_tensor *starts, gann_tree_pool_kind kind) {
  return PICK(gann_tree_pool, grad)->pool_backward(grad_x, grad, x, pooled, starts, kind);
}

GANN_KERNEL(GANN_CPU, gann_tree_conv_kernel, conv);
GANN_KERNEL(GANN_CPU, gann_tree_conv_weight_backward_kernel, conv_weight_backward);
GANN_KERNEL(GANN_CPU, gann_tree_norm_kernel, norm);
GANN_KERNEL(GANN_CPU, gann_tree_norm_backward_kernel, norm_backward);
GANN_KERNEL(GANN_CPU, gann_tree_pool_kernel, pool);
GANN_KERNEL(GANN_CPU, gann_tree_pool_backward_kernel, pool_backward);
