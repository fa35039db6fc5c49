// Formulae of tensors, written as nested calls. It suits gradients and operations made of others:
//
//   GANN_EXPRESSION(e);
//   return ex_result(out, e, ex_div(e, ex_mul(e, grad, a), ex_shift(e, b, 1)));
//
// The expression owns each term until the end of the scope. After a failure every call gives NULL
// and does nothing, and ex_result returns that failure.
#pragma once

#include "core/tensor.h"
#include "gann/ops.h"
#include "gann/runtime.h"

enum { GANN_MAX_TERMS = 48 };

typedef struct gann_expression {
  gann_status status;
  int count;
  gann_tensor terms[GANN_MAX_TERMS];
} gann_expression;

typedef const gann_tensor *gann_term;

// NOLINTBEGIN(bugprone-macro-parentheses)
#define GANN_EXPRESSION(name)                                                                      \
  __attribute__((cleanup(ex_release))) gann_expression name##_terms;                               \
  gann_expression *name = ex_start(&name##_terms)
// NOLINTEND(bugprone-macro-parentheses)

// Any operation with one output, as a term: EX(e, gann_sum, x, axis). Its arguments must be terms
// that were made in earlier statements, since they are not checked for failure.
#define EX(e, function, ...)                                                                       \
  (ex_begin_term(e) ? ex_end_term(e, function(ex_last(e), __VA_ARGS__)) : NULL)

gann_status ex_result(gann_tensor *out, gann_expression *e, gann_term x);

gann_term ex_unary(gann_expression *e, gann_unary_op op, gann_term x);
gann_term ex_binary(gann_expression *e, gann_binary_op op, gann_term a, gann_term b);
gann_term ex_add(gann_expression *e, gann_term a, gann_term b);
gann_term ex_sub(gann_expression *e, gann_term a, gann_term b);
gann_term ex_mul(gann_expression *e, gann_term a, gann_term b);
gann_term ex_div(gann_expression *e, gann_term a, gann_term b);
// x where `mask` is not 0, and 0 elsewhere, whatever x is there.
gann_term ex_mask(gann_expression *e, gann_term x, gann_term mask);

gann_term ex_scale(gann_expression *e, gann_term x, double factor);
gann_term ex_shift(gann_expression *e, gann_term x, double offset);
gann_term ex_power(gann_expression *e, gann_term x, double exponent);
// 1 - x.
gann_term ex_complement(gann_expression *e, gann_term x);
// 1 where the comparison holds and 0 elsewhere, in a's dtype.
gann_term ex_indicator(gann_expression *e, gann_binary_op comparison, gann_term a, gann_term b);
gann_term ex_indicator_with(gann_expression *e, gann_binary_op comparison, gann_term a, double b);
// x with ones in place of zeros, to divide by.
gann_term ex_nonzero(gann_expression *e, gann_term x);
// x without its history.
gann_term ex_constant(gann_expression *e, gann_term x);
gann_term ex_sum(gann_expression *e, gann_term x, int axis);
gann_term ex_reshape(gann_expression *e, gann_term x, const gann_shape *shape);
gann_term ex_transpose(gann_expression *e, gann_term x); // of its last two axes
gann_term ex_matmul(gann_expression *e, gann_term a, gann_term b);

// For the `is_fused` of an operation whose composition is the plain twin of its CPU kernels.
static inline bool gann_runs_tuned(const gann_tensor *x) {
  return x->device != GANN_CPU || gann_kernel_level() != GANN_PLAIN;
}

// What the macros call.
gann_expression *ex_start(gann_expression *e);
void ex_release(gann_expression *e);
bool ex_begin_term(gann_expression *e);
gann_term ex_end_term(gann_expression *e, gann_status status);
static inline gann_tensor *ex_last(gann_expression *e) { return &e->terms[e->count - 1]; }
