// The CPU's tree kernels, plain and tuned. Each table fills the entries of its own subject.
#pragma once

#include "cpu/cpu.h"
#include "tree/kernels.h"

typedef struct gann_tree_kernels {
  gann_tree_conv_kernel *conv;
  gann_tree_conv_weight_backward_kernel *conv_weight_backward;
  gann_tree_norm_kernel *norm;
  gann_tree_norm_backward_kernel *norm_backward;
  gann_tree_pool_kernel *pool;
  gann_tree_pool_backward_kernel *pool_backward;
} gann_tree_kernels;

extern const gann_tree_kernels gann_tree_plain;

GANN_DECLARE_VARIANTS(gann_tree_kernels, gann_tree_conv);
GANN_DECLARE_VARIANTS(gann_tree_kernels, gann_tree_conv_weight);
GANN_DECLARE_VARIANTS(gann_tree_kernels, gann_tree_norm);
GANN_DECLARE_VARIANTS(gann_tree_kernels, gann_tree_pool);
