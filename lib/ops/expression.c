#include "ops/expression.h"

#include "gann/autograd.h"
#include "ops/value.h"

gann_expression *ex_start(gann_expression *e) {
  e->status = GANN_OK;
  e->count = 0;
  return e;
}

void ex_release(gann_expression *e) {
  while (e->count > 0) gann_release(&e->terms[--e->count]);
}

bool ex_begin_term(gann_expression *e) {
  if (e->status == GANN_OK && e->count == GANN_MAX_TERMS)
    e->status = GANN_FAIL(GANN_INVALID, "an expression has at most %d terms", GANN_MAX_TERMS);
  if (e->status == GANN_OK) e->terms[e->count++] = (gann_tensor){0};
  return e->status == GANN_OK;
}

gann_term ex_end_term(gann_expression *e, gann_status status) {
  e->status = status;
  return status == GANN_OK ? ex_last(e) : NULL;
}

gann_status ex_result(gann_tensor *out, gann_expression *e, gann_term x) {
  if (e->status == GANN_OK) gann_alias(out, x);
  return e->status;
}

gann_term ex_unary(gann_expression *e, gann_unary_op op, gann_term x) {
  return EX(e, gann_unary, op, x, 0, 0);
}

gann_term ex_binary(gann_expression *e, gann_binary_op op, gann_term a, gann_term b) {
  return EX(e, gann_binary, op, a, b, 1);
}

gann_term ex_add(gann_expression *e, gann_term a, gann_term b) { return EX(e, gann_add, a, b); }
gann_term ex_sub(gann_expression *e, gann_term a, gann_term b) { return EX(e, gann_sub, a, b); }
gann_term ex_mul(gann_expression *e, gann_term a, gann_term b) { return EX(e, gann_mul, a, b); }
gann_term ex_div(gann_expression *e, gann_term a, gann_term b) { return EX(e, gann_div, a, b); }

gann_term ex_mask(gann_expression *e, gann_term x, gann_term mask) {
  return ex_binary(e, GANN_MASK, x, mask);
}

gann_term ex_scale(gann_expression *e, gann_term x, double factor) {
  return EX(e, gann_scale, x, factor);
}

gann_term ex_shift(gann_expression *e, gann_term x, double offset) {
  return EX(e, gann_binary_with, GANN_ADD, x, offset);
}

gann_term ex_power(gann_expression *e, gann_term x, double exponent) {
  return EX(e, gann_unary, GANN_POWER, x, exponent, 0);
}

gann_term ex_complement(gann_expression *e, gann_term x) {
  return ex_shift(e, ex_unary(e, GANN_NEG, x), 1);
}

gann_term ex_indicator(gann_expression *e, gann_binary_op comparison, gann_term a, gann_term b) {
  return EX(e, gann_indicator, comparison, a, b);
}

gann_term ex_indicator_with(gann_expression *e, gann_binary_op comparison, gann_term a, double b) {
  return EX(e, gann_indicator_with, comparison, a, b);
}

gann_term ex_nonzero(gann_expression *e, gann_term x) {
  return ex_add(e, x, ex_indicator_with(e, GANN_EQ, x, 0));
}

gann_term ex_constant(gann_expression *e, gann_term x) {
  if (!ex_begin_term(e)) return NULL;
  gann_detach(ex_last(e), x);
  return ex_last(e);
}

gann_term ex_sum(gann_expression *e, gann_term x, int axis) { return EX(e, gann_sum, x, axis); }

gann_term ex_reshape(gann_expression *e, gann_term x, const gann_shape *shape) {
  return EX(e, gann_reshape, x, shape);
}

gann_term ex_transpose(gann_expression *e, gann_term x) {
  return EX(e, gann_transpose, x, x->shape.ndim - 2, x->shape.ndim - 1);
}

gann_term ex_matmul(gann_expression *e, gann_term a, gann_term b) {
  return EX(e, gann_matmul, a, b);
}
