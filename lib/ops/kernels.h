// The back end's kernels for tensor operations. Callers have checked the arguments and allocated
// the outputs. Tensors may have any strides and no elements; writes here are not versioned.
#pragma once

#include "core/backend.h"
#include "core/random.h"
#include "gann/ops.h"

typedef struct gann_unary_function {
  gann_unary_op op;
  double alpha, beta;
} gann_unary_function;

// The derivatives that depend on two tensors, a and b.
typedef enum gann_slope {
  GANN_SLOPE_DIVISOR,  // of a / b in b
  GANN_SLOPE_MODULUS,  // of a mod b in b
  GANN_SLOPE_NOT_LESS, // 1 where a >= b: of a maximum in a, which takes a tie
  GANN_SLOPE_LESS,     // 1 where a < b: of a maximum in b
  GANN_SLOPE_BASE,     // of a^b in a
  GANN_SLOPE_EXPONENT, // of a^b in b
  GANN_SLOPE_ORDINATE, // of atan2(a, b) in a
  GANN_SLOPE_ABSCISSA, // of atan2(a, b) in b
  GANN_SLOPE_LEAK,     // 1 where a > 0, else b
  GANN_SLOPE_QUOTIENT, // a / b: of a 2-norm b in its element a
} gann_slope;

// Elementwise: all tensors have one shape, and `out` may be one of the inputs.
typedef gann_status gann_fill_kernel(const gann_tensor *out, double value);
typedef gann_status gann_copy_kernel(const gann_tensor *out,
                                     const gann_tensor *x); // converts the dtype
typedef gann_status gann_unary_kernel(const gann_tensor *out, const gann_unary_function *f,
                                      const gann_tensor *x);
// out = grad f'(x), where `point` is f(x) if gann_slope_uses_output(f), and x otherwise.
typedef gann_status gann_unary_backward_kernel(const gann_tensor *out, const gann_unary_function *f,
                                               const gann_tensor *grad, const gann_tensor *point);
typedef gann_status gann_binary_kernel(const gann_tensor *out, gann_binary_op op,
                                       const gann_tensor *a, const gann_tensor *b, double alpha);
// out = grad times a slope at (a, b).
typedef gann_status gann_binary_backward_kernel(const gann_tensor *out, gann_slope slope,
                                                const gann_tensor *grad, const gann_tensor *a,
                                                const gann_tensor *b);
// The mask is uint8.
typedef gann_status gann_where_kernel(const gann_tensor *out, const gann_tensor *mask,
                                      const gann_tensor *a, const gann_tensor *b);
// `out` is contiguous, and element i comes from block i of the key.
typedef gann_status gann_random_kernel(const gann_tensor *out, gann_distribution distribution,
                                       double a, double b, gann_random_key key);

// `indices` has the shape of gather's `out` and of scatter's `source`. Both check its values.
// Of several writes to one place, the last wins.
typedef gann_status gann_gather_kernel(const gann_tensor *out, const gann_tensor *x, int axis,
                                       const gann_tensor *indices);
typedef gann_status gann_scatter_kernel(const gann_tensor *out, const gann_tensor *source, int axis,
                                        const gann_tensor *indices, bool add);

// (batch, m, n) = (batch, m, k) (batch, k, n). `out` is contiguous, each matrix of a and b has
// contiguous rows or columns that do not overlap, and no size is 0.
typedef gann_status gann_matmul_kernel(const gann_tensor *out, const gann_tensor *a,
                                       const gann_tensor *b);
