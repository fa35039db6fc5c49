// The two operations that apply a table of algebra/table.h. Their callers check the shapes.
#pragma once

#include "algebra/table.h"

// Elementwise, on stacked tensors of one shape, with a weight of (paths, channels).
gann_status gann_table_product(gann_tensor *out, const gann_algebra *algebra, gann_table_kind kind,
                               const gann_tensor *left, const gann_tensor *right,
                               const gann_tensor *weight_or_null,
                               const gann_tensor *addend_or_null);

// The same without weights, for operands that it checks and broadcasts. Messages name `op`.
gann_status gann_broadcast_product(gann_tensor *out, const char *op, const gann_algebra *algebra,
                                   gann_table_kind kind, const gann_tensor *left,
                                   const gann_tensor *right);

// Over the last axis of a stacked x, with a weight of (planes, outputs, inputs).
gann_status gann_table_linear(gann_tensor *out, const gann_algebra *algebra, gann_table_kind kind,
                              const gann_tensor *x, const gann_tensor *weight,
                              const gann_tensor *bias_or_null, const gann_tensor *addend_or_null);

// Merges the first two axes: the inverse of gann_split_blades.
gann_status gann_stack_blades(gann_tensor *out, const gann_tensor *split);

// A tensor of a few numbers, on x's device.
gann_status gann_blade_constants(gann_tensor *out, const double *values, const gann_shape *shape,
                                 gann_dtype dtype, const gann_tensor *x);

// `retain` and `release` for an operation whose attributes start with an algebra.
void gann_retain_leading_algebra(const void *attributes);
void gann_release_leading_algebra(const void *attributes);
