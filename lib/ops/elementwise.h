// The checks that elementwise operations share with their in-place forms.
#pragma once

#include "ops/kernels.h"

const char *gann_unary_name(gann_unary_op op);
const char *gann_binary_name(gann_binary_op op);
gann_status gann_check_unary(gann_unary_function f, const gann_tensor *x);
gann_status gann_check_binary(gann_binary_op op, const gann_tensor *a, const gann_tensor *b,
                              double alpha);

// grad f'(x), as an operation. `point` is f(x) if gann_slope_uses_output(f), and x otherwise.
gann_status gann_unary_backward(gann_tensor *out, gann_unary_function f, const gann_tensor *grad,
                                const gann_tensor *point);

// Unrecorded: grad times a slope at (a, b), all of which broadcast.
gann_status gann_times_slope(gann_tensor *out, gann_slope slope, const gann_tensor *grad,
                             const gann_tensor *a, const gann_tensor *b);
