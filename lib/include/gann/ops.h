// Tensor operations. All are differentiable unless they give indices, masks or random numbers.
#pragma once

#include "tensor.h"

// Views share their input's storage. One size of a new shape may be -1.

gann_status gann_view(gann_tensor *out, const gann_tensor *x, const gann_shape *shape);
// A view when the strides allow one, and otherwise a copy.
gann_status gann_reshape(gann_tensor *out, const gann_tensor *x, const gann_shape *shape);
// The same, but such a copy refuses writes, since they would not reach x.
gann_status gann_view_or_copy(gann_tensor *out, const gann_tensor *x, const gann_shape *shape);
// An alias of a new tensor that stands in for a view, and so refuses writes from now on.
void gann_as_stand_in(gann_tensor *out, const gann_tensor *copy);
// Keeps the elements in row-major order as far as they go, and adds zeros. The storage grows under
// all its views. A tensor that cannot stay in its storage becomes a copy that refuses writes.
gann_status gann_resize(gann_tensor *self, const gann_shape *shape);
gann_status gann_narrow(gann_tensor *out, const gann_tensor *x, int axis, int64_t start,
                        int64_t length);
gann_status gann_select(gann_tensor *out, const gann_tensor *x, int axis, int64_t index);
// Axis i of the result is axis order->sizes[i] of x.
gann_status gann_permute(gann_tensor *out, const gann_tensor *x, const gann_shape *order);
gann_status gann_transpose(gann_tensor *out, const gann_tensor *x, int first, int second);
gann_status gann_expand(gann_tensor *out, const gann_tensor *x, const gann_shape *shape);
gann_status gann_unsqueeze(gann_tensor *out, const gann_tensor *x, int axis);

// Copies. gann_contiguous and gann_convert return an alias when x already qualifies.

gann_status gann_clone(gann_tensor *out, const gann_tensor *x);
gann_status gann_contiguous(gann_tensor *out, const gann_tensor *x);
gann_status gann_convert(gann_tensor *out, const gann_tensor *x, gann_dtype dtype,
                         gann_device device);
gann_status gann_cat(gann_tensor *out, const gann_tensor *const *parts, int count, int axis);

// Elementwise operations. Operands broadcast, and share a dtype and a device.

typedef enum gann_unary_op {
  GANN_NEG,
  GANN_ABS,
  GANN_SIGN,
  GANN_FLOOR,
  GANN_CEIL,
  GANN_ROUND,
  GANN_TRUNC,
  GANN_CLAMP, // to [alpha, beta]; this and the above also take integers
  GANN_POWER, // x^alpha
  GANN_SQRT,
  GANN_RSQRT,
  GANN_EXP,
  GANN_EXPM1,
  GANN_LOG,
  GANN_LOG1P,
  GANN_SIN,
  GANN_COS,
  GANN_TAN,
  GANN_ASIN,
  GANN_ACOS,
  GANN_ATAN,
  GANN_SINH,
  GANN_COSH,
  GANN_TANH,
  GANN_ERF,
  GANN_SIGMOID,
  GANN_RECTIFY,  // x above 0, else alpha x: ReLU and leaky ReLU
  GANN_ELU,      // beta (x above 0, else alpha (e^x - 1))
  GANN_SOFTPLUS, // log(1 + e^(alpha x)) / alpha
  GANN_SOFTSIGN,
  GANN_SILU,
  GANN_GELU,
  GANN_LGAMMA,    // log |gamma(x)|
  GANN_POLYGAMMA, // its derivative of order alpha + 1
  GANN_THRESHOLD, // x above alpha, else beta
  GANN_UNARY_OP_COUNT
} gann_unary_op;

typedef enum gann_binary_op {
  GANN_ADD, // a + alpha b
  GANN_MUL,
  GANN_DIV, // integers round towards zero
  GANN_MOD, // with the sign of b, as in Lua
  GANN_MAXIMUM,
  GANN_MINIMUM,
  GANN_MASK, // a where b is not 0, else 0, even for an infinite a
  GANN_POW,  // this and the next two take no integers
  GANN_ATAN2,
  GANN_LEAK, // a above 0, else a b: PReLU
  GANN_EQ,   // this and the rest give a uint8 mask
  GANN_NE,
  GANN_LT,
  GANN_LE,
  GANN_GT,
  GANN_GE,
  GANN_BINARY_OP_COUNT
} gann_binary_op;

gann_status gann_unary(gann_tensor *out, gann_unary_op op, const gann_tensor *x, double alpha,
                       double beta);
gann_status gann_binary(gann_tensor *out, gann_binary_op op, const gann_tensor *a,
                        const gann_tensor *b, double alpha);
gann_status gann_add(gann_tensor *out, const gann_tensor *a, const gann_tensor *b);
gann_status gann_sub(gann_tensor *out, const gann_tensor *a, const gann_tensor *b);
gann_status gann_mul(gann_tensor *out, const gann_tensor *a, const gann_tensor *b);
gann_status gann_div(gann_tensor *out, const gann_tensor *a, const gann_tensor *b);
gann_status gann_scale(gann_tensor *out, const gann_tensor *x, double factor);
// a where the mask is not 0, else b.
gann_status gann_where(gann_tensor *out, const gann_tensor *mask, const gann_tensor *a,
                       const gann_tensor *b);

// In place. Writes to a tensor that collects its gradient are not recorded; other writes are.

gann_status gann_fill(gann_tensor *self, double value);
// Broadcasts `source`, and converts its dtype and device.
gann_status gann_copy(gann_tensor *self, const gann_tensor *source);
// gann_copy into the block of `self` that has the given corner and sizes.
gann_status gann_assign(gann_tensor *self, const gann_shape *corner, const gann_shape *sizes,
                        const gann_tensor *source);
gann_status gann_unary_in_place(gann_tensor *self, gann_unary_op op, double alpha, double beta);
gann_status gann_binary_in_place(gann_tensor *self, gann_binary_op op, const gann_tensor *b,
                                 double alpha);
// What to compute from when the result will be copied back over x: x itself, or a clone where the
// graph would otherwise save elements that are about to change.
gann_status gann_before_overwrite(gann_tensor *out, const gann_tensor *x);
// Whether x is, or is a view of, a tensor with no history that collects its gradient.
bool gann_is_parameter(const gann_tensor *x);
// A parameter as the result of arithmetic in place: a gradient that reaches it is an error, since
// the arithmetic was not recorded.
gann_status gann_after_overwrite(gann_tensor *out, const gann_tensor *parameter);

// Reductions keep their axis with size 1; over GANN_ALL_AXES the result has no axes.

enum { GANN_ALL_AXES = -1 };

typedef enum gann_reduction {
  GANN_REDUCE_SUM,
  GANN_REDUCE_PROD,
  GANN_REDUCE_MEAN,
  GANN_REDUCE_VAR,  // over the count less the parameter
  GANN_REDUCE_NORM, // the parameter is p
  GANN_REDUCE_LOGSUMEXP,
  GANN_REDUCE_MAX,
  GANN_REDUCE_MIN,
  GANN_REDUCE_ANY, // this and the next give a uint8 mask
  GANN_REDUCE_ALL
} gann_reduction;

// Over a list of axes, or with NULL over all. The functions below are this over one axis.
gann_status gann_reduce(gann_tensor *out, gann_reduction reduction, const gann_tensor *x,
                        const gann_shape *axes_or_null, double parameter);
// A uint8 with no axes: whether any element of a differs from b's, which broadcasts to it.
gann_status gann_differ(gann_tensor *out, const gann_tensor *a, const gann_tensor *b);
// Integers sum to int64.
gann_status gann_sum(gann_tensor *out, const gann_tensor *x, int axis);
// Sums over the axes along which `shape` broadcasts to x.
gann_status gann_sum_to(gann_tensor *out, const gann_tensor *x, const gann_shape *shape);
gann_status gann_prod(gann_tensor *out, const gann_tensor *x, int axis);
gann_status gann_mean(gann_tensor *out, const gann_tensor *x, int axis);
gann_status gann_var(gann_tensor *out, const gann_tensor *x, int axis, bool biased);
gann_status gann_norm(gann_tensor *out, const gann_tensor *x, double p, int axis);
gann_status gann_logsumexp(gann_tensor *out, const gann_tensor *x, int axis);
// The first largest or smallest element and its position. NaN wins either way.
gann_status gann_extreme(gann_tensor *values, gann_tensor *indices, const gann_tensor *x, int axis,
                         bool largest);
gann_status gann_cumsum(gann_tensor *out, const gann_tensor *x, int axis, bool reverse);
gann_status gann_cumprod(gann_tensor *out, const gann_tensor *x, int axis);
// Stable, with NaN as the largest value.
gann_status gann_sort(gann_tensor *values, gann_tensor *indices, const gann_tensor *x, int axis,
                      bool descending);
// The `count` elements that gann_sort would put from place `first` on, found without a whole sort.
gann_status gann_ranked(gann_tensor *values, gann_tensor *indices, const gann_tensor *x, int axis,
                        bool descending, int64_t first, int64_t count);

// Indexing, by int64 tensors that count from 1.

// out[i][j] = x[indices[i][j]][j], for axis 0.
gann_status gann_gather(gann_tensor *out, const gann_tensor *x, int axis,
                        const gann_tensor *indices);
// x with source[i][j] written, or added, at [indices[i][j]][j], for axis 0.
gann_status gann_scatter(gann_tensor *out, const gann_tensor *x, int axis,
                         const gann_tensor *indices, const gann_tensor *source, bool add);
// The same in place.
gann_status gann_scatter_in_place(gann_tensor *self, int axis, const gann_tensor *indices,
                                  const gann_tensor *source, bool add);
// The slices along `axis` that a vector of indices names.
gann_status gann_index(gann_tensor *out, const gann_tensor *x, int axis,
                       const gann_tensor *indices);
// Such a vector, stretched over x's other axes as gann_gather and gann_scatter take it.
gann_status gann_spread_indices(gann_tensor *out, const gann_tensor *x, int axis,
                                const gann_tensor *indices);

// Products. Solving and factorising are in gann/linalg.h.

// Of the matrices in the last two axes, or of a vector. The leading axes broadcast.
gann_status gann_matmul(gann_tensor *out, const gann_tensor *a, const gann_tensor *b);
// Along an axis of size 3 in both; the other axes broadcast.
gann_status gann_cross(gann_tensor *out, const gann_tensor *a, const gann_tensor *b, int axis);

// Sequences and random numbers. Draws depend on the seed and on the number of earlier draws, and
// not on threads, strides or the device.

typedef enum gann_distribution {
  GANN_UNIFORM,          // on [a, b)
  GANN_NORMAL,           // mean a, deviation b
  GANN_TRUNCATED_NORMAL, // the same, within two deviations
  GANN_BERNOULLI,        // 1 with probability a
  GANN_INTEGERS          // a to b, both included
} gann_distribution;

gann_status gann_range(gann_tensor *out, double first, double last, double step, gann_dtype dtype);
gann_status gann_randomize(gann_tensor *self, gann_distribution distribution, double a, double b);
gann_status gann_randperm(gann_tensor *out, int64_t count);

// The generator's whole state. Seeding is setting it with no draws.
void gann_set_random_state(int64_t seed, int64_t draws);
void gann_random_state(int64_t *seed, int64_t *draws);
