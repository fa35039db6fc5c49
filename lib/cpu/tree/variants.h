// The CPU's tree kernels, plain and tuned. Each table fills the entries of its own subject.
#pragma once

#include "cpu/cpu.h"
#include "tree/kernels.h"

extern const gann_tree_kernels gann_tree_plain;

GANN_DECLARE_VARIANTS(gann_tree_kernels, gann_tree_conv);
GANN_DECLARE_VARIANTS(gann_tree_kernels, gann_tree_conv_weight);
GANN_DECLARE_VARIANTS(gann_tree_kernels, gann_tree_norm);
GANN_DECLARE_VARIANTS(gann_tree_kernels, gann_tree_pool);
