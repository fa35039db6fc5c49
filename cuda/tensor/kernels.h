// What the kernels of tensor operations share.
#pragma once

#include "cuda/common/runtime.h"

extern "C" {
#include "ops/formulas.h"
#include "ops/reduce_kernels.h"
}

namespace gann::tensor {

// Integer arithmetic wraps, so it is done without a sign.
template <typename T> struct Arithmetic { using Type = T; };
template <> struct Arithmetic<int64_t> { using Type = uint64_t; };

} // namespace gann::tensor
