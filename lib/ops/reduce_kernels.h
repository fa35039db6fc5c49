// The back end's kernels that look along axes. As in ops/kernels.h, callers have checked the
// arguments and allocated the outputs, and tensors may have any strides and no elements.
#pragma once

#include "ops/kernels.h"

typedef enum gann_combiner {
  GANN_COMBINE_SUM,
  GANN_COMBINE_PRODUCT,
  GANN_COMBINE_SQUARES, // their sum; this and the next take floating terms
  GANN_COMBINE_MAXIMUM, // which passes over NaN, and is -inf for no terms
  GANN_COMBINE_ANY,     // of uint8 terms that are 0 or 1
} gann_combiner;

// What a reduction folds: function(op(x, other)), so that it need not be stored first.
typedef struct gann_terms {
  const gann_tensor *x;
  const gann_tensor *other; // with x's shape, or NULL for no binary step
  gann_binary_op op;        // which does not divide integers
  double alpha;
  const gann_unary_function *function; // or NULL
} gann_terms;

static inline gann_dtype gann_terms_dtype(const gann_terms *terms) {
  return terms->other && terms->op >= GANN_EQ ? GANN_UINT8 : terms->x->dtype;
}

// `out` has any dtype and x's axes, of size 1 where they are reduced. Integer terms are folded in
// int64, and floating ones in at least their own precision.
typedef gann_status gann_reduce_kernel(const gann_tensor *out, gann_combiner combiner,
                                       const gann_terms *terms);

// These three write positions along `axis`, as int64 from 1. A sort is stable and takes NaN as the
// largest value; the first NaN is both the largest and the smallest extreme.
typedef gann_status gann_arg_extreme_kernel(const gann_tensor *indices, const gann_tensor *x,
                                            int axis, bool largest);
typedef gann_status gann_arg_sort_kernel(const gann_tensor *indices, const gann_tensor *x, int axis,
                                         bool descending);
// What a stable sort would put at places `first` onwards, from 0, for as long as `indices` is on
// that axis. A back end without this kernel sorts whole lines.
typedef gann_status gann_arg_select_kernel(const gann_tensor *indices, const gann_tensor *x,
                                           int axis, bool descending, int64_t first);

// For y = softmax(x) or its logarithm along `axis`, x's gradient from y's. A back end without this
// kernel gets it from other operations.
typedef gann_status gann_softmax_backward_kernel(const gann_tensor *out, const gann_tensor *grad,
                                                 const gann_tensor *y, int axis, bool logarithm);
