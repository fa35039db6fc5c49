// The back end's kernels that look along axes. As in ops/kernels.h, callers have checked the
// arguments and allocated the outputs, and tensors may have any strides and no elements.
#pragma once

#include "ops/kernels.h"

typedef enum gann_fold {
  GANN_FOLD_SUM,
  GANN_FOLD_PRODUCT,
  GANN_FOLD_SQUARES, // their sum; this and the next take floating terms
  GANN_FOLD_MAXIMUM, // which passes over NaN, and is -inf for no terms
  GANN_FOLD_ANY,     // of uint8 terms that are 0 or 1
} gann_fold;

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
typedef gann_status gann_fold_kernel(const gann_tensor *out, gann_fold fold,
                                     const gann_terms *terms);

// Running sums or products, of any dtype but uint8. `out` may be x.
typedef gann_status gann_scan_kernel(const gann_tensor *out, gann_fold fold, const gann_tensor *x,
                                     int axis, bool reverse);

// What a stable sort would put at places `first` onwards, from 0, for as long as `indices` is on
// that axis. A back end without this kernel sorts whole lines.
typedef gann_status gann_arg_select_kernel(const gann_tensor *indices, const gann_tensor *x,
                                           int axis, bool descending, int64_t first);

// For y = softmax(x) or its logarithm along `axis`, x's gradient from y's. A back end without this
// kernel gets it from other operations.
typedef gann_status gann_softmax_backward_kernel(const gann_tensor *out, const gann_tensor *grad,
                                                 const gann_tensor *y, int axis, bool logarithm);
