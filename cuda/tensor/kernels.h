// The entries of ops/kernels.h, which the other groups may call too.
#pragma once

#include "cuda/common/runtime.h"

extern "C" {
#include "ops/formulas.h"
}

namespace gann::tensor {

gann_status fill(const gann_tensor *out, double value);
gann_status copy(const gann_tensor *out, const gann_tensor *x);
gann_status unary(const gann_tensor *out, const gann_unary_function *f, const gann_tensor *x);
gann_status unary_backward(const gann_tensor *out, const gann_unary_function *f,
                           const gann_tensor *grad, const gann_tensor *point);
gann_status binary(const gann_tensor *out, gann_binary_op op, const gann_tensor *a,
                   const gann_tensor *b, double alpha);
gann_status random(const gann_tensor *out, gann_distribution distribution, double a, double b,
                   gann_random_key key);

gann_status accumulate(const gann_tensor *out, gann_reduction reduction, const gann_tensor *x);
gann_status arg_extreme(const gann_tensor *indices, const gann_tensor *x, int axis, bool largest);
gann_status cumsum(const gann_tensor *out, const gann_tensor *x, int axis, bool reverse);

gann_status arg_sort(const gann_tensor *indices, const gann_tensor *x, int axis, bool descending);
gann_status gather(const gann_tensor *out, const gann_tensor *x, int axis,
                   const gann_tensor *indices);
gann_status scatter(const gann_tensor *out, const gann_tensor *source, int axis,
                    const gann_tensor *indices, bool add);

// Integer arithmetic wraps, so it is done without a sign.
template <typename T> struct Arithmetic { using Type = T; };
template <> struct Arithmetic<int64_t> { using Type = uint64_t; };

} // namespace gann::tensor
