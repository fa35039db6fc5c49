// What the reductions share.
#pragma once

#include "core/op.h"
#include "ops/reduce_kernels.h"

// The attributes of every reduction.
typedef struct gann_reducing {
  gann_shape axes;  // distinct; each is left with size 1
  int dropped;      // how many of them, which are the first axes, the result then goes without
  double parameter; // as gann_reduce takes it
} gann_reducing;

#define GANN_REDUCING_ATTRIBUTES GANN_ATTRIBUTES(gann_reducing, axes, dropped, parameter)

// An `infer` function. Floating results have x's dtype, and integer ones are int64.
gann_status gann_infer_reduction(const gann_call *call);
// How many elements go into each result.
double gann_reduced_count(const gann_reducing *over, const gann_shape *shape);

// Unrecorded: folds terms into `out`, over the axes along which it broadcasts to them. The terms'
// other operand need only broadcast too.
gann_status gann_accumulate_into(const gann_tensor *out, gann_combiner combiner, gann_terms terms);
// The same into a new tensor on x's device.
gann_status gann_accumulate(gann_tensor *out, const gann_shape *shape, gann_dtype dtype,
                            gann_combiner combiner, gann_terms terms);

// Whether `x op number` is known to hold for no element, which allows a shortcut. Only the CPU can
// tell without waiting for the device.
gann_status gann_holds_nowhere(bool *out, const gann_tensor *x, gann_binary_op op, double number);

gann_status gann_sum_over(gann_tensor *out, const gann_tensor *x, const gann_reducing *over);
gann_status gann_mean_over(gann_tensor *out, const gann_tensor *x, const gann_reducing *over);
gann_status gann_var_over(gann_tensor *out, const gann_tensor *x, const gann_reducing *over);
gann_status gann_norm_over(gann_tensor *out, const gann_tensor *x, const gann_reducing *over);
gann_status gann_logsumexp_over(gann_tensor *out, const gann_tensor *x, const gann_reducing *over);
// The largest or smallest elements, one axis after another.
gann_status gann_extreme_over(gann_tensor *out, const gann_tensor *x, const gann_reducing *over,
                              bool largest);
