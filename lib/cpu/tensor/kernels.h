// The CPU's tensor kernels; ops/kernels.h has their contracts.
#pragma once

#include "cpu/walk.h"
#include "ops/kernels.h"

gann_status gann_cpu_fill(const gann_tensor *out, double value);
gann_status gann_cpu_copy(const gann_tensor *out, const gann_tensor *x);
gann_status gann_cpu_unary(const gann_tensor *out, const gann_unary_function *f,
                           const gann_tensor *x);
gann_status gann_cpu_unary_backward(const gann_tensor *out, const gann_unary_function *f,
                                    const gann_tensor *grad, const gann_tensor *point);
gann_status gann_cpu_binary(const gann_tensor *out, gann_binary_op op, const gann_tensor *a,
                            const gann_tensor *b, double alpha);
gann_status gann_cpu_random(const gann_tensor *out, gann_distribution distribution, double a,
                            double b, gann_random_key key);
gann_status gann_cpu_reduce(const gann_tensor *out, gann_reduction reduction, const gann_tensor *x);
gann_status gann_cpu_arg_extreme(const gann_tensor *indices, const gann_tensor *x, int axis,
                                 bool largest);
gann_status gann_cpu_arg_sort(const gann_tensor *indices, const gann_tensor *x, int axis,
                              bool descending);
gann_status gann_cpu_cumsum(const gann_tensor *out, const gann_tensor *x, int axis, bool reverse);
gann_status gann_cpu_gather(const gann_tensor *out, const gann_tensor *x, int axis,
                            const gann_tensor *indices);
gann_status gann_cpu_scatter(const gann_tensor *out, const gann_tensor *source, int axis,
                             const gann_tensor *indices, bool add);

typedef struct gann_binary_function {
  gann_binary_op op;
  double alpha;
  bool divided_by_zero; // set by the integer visitor
} gann_binary_function;

// The tuned visitors, for runs of one floating dtype.
typedef struct gann_tensor_visitors {
  gann_visitor *unary;          // out, x; the context is a gann_unary_function
  gann_visitor *unary_backward; // out, grad, point; the same
  gann_visitor *binary;         // out, a, b; a gann_binary_function that is no comparison
  gann_visitor *compare;        // the same for a comparison, whose `out` is uint8
  // Adds x[i] to totals[i * step], in float64.
  void (*sum)(double *totals, int64_t step, const gann_run *x);
  // The position, from 0, of the first NaN, or else of the first largest or smallest element.
  int64_t (*extreme)(const void *data, int64_t count, int64_t step, bool largest);
} gann_tensor_visitors;

GANN_DECLARE_VARIANTS(gann_tensor_visitors, gann_tensor_visitors);

// NULL where the plain visitors are to run.
static inline const gann_tensor_visitors *gann_tuned_visitors(gann_dtype dtype) {
  if (!gann_is_floating(dtype) || gann_kernel_level() == GANN_PLAIN) return NULL;
  return GANN_PICK(gann_tensor_visitors, dtype);
}
