// Numbers on their way into tensors.
#pragma once

#include "core/tensor.h"
#include "gann/ops.h"

// Integer dtypes hold the whole numbers in their range; floating ones round anything.
gann_status gann_check_value(gann_dtype dtype, double value);

// gann_binary with a number as the second operand.
gann_status gann_binary_with(gann_tensor *out, gann_binary_op op, const gann_tensor *a, double b);
// The comparison of a and b as ones and zeros of a's dtype, to compute with.
gann_status gann_indicator(gann_tensor *out, gann_binary_op comparison, const gann_tensor *a,
                           const gann_tensor *b);
gann_status gann_indicator_with(gann_tensor *out, gann_binary_op comparison, const gann_tensor *a,
                                double b);
