// Elementwise kernels, and the plain visitors that are the reference for the tuned ones.
#include <string.h>

#include "cpu/tensor/loops.h"
#include "ops/formulas.h"

static void plain_unary(const gann_run *run, void *context) {
  gann_unary_function f = *(const gann_unary_function *)context;
  for (int64_t i = 0; i < run->count; i++) {
    if (gann_is_floating(run->dtype[0]))
      gann_run_store(run, 0, i, gann_unary_value(f, gann_run_load(run, 1, i)));
    else
      gann_run_store_integer(run, 0, i, gann_unary_integer(f, gann_run_load_integer(run, 1, i)));
  }
}

static void plain_unary_backward(const gann_run *run, void *context) {
  gann_unary_function f = *(const gann_unary_function *)context;
  for (int64_t i = 0; i < run->count; i++)
    gann_run_store(run, 0, i,
                   gann_unary_gradient(f, gann_run_load(run, 1, i), gann_run_load(run, 2, i)));
}

static void plain_binary(const gann_run *run, void *context) {
  const gann_binary_function *f = context;
  for (int64_t i = 0; i < run->count; i++) {
    double a = gann_run_load(run, 1, i), b = gann_run_load(run, 2, i);
    gann_run_store(run, 0, i, gann_binary_value(f->op, a, b, f->alpha));
  }
}

void gann_plain_integer_binary(const gann_run *run, void *context) {
  gann_binary_function *f = context;
  for (int64_t i = 0; i < run->count; i++) {
    int64_t a = gann_run_load_integer(run, 1, i), b = gann_run_load_integer(run, 2, i);
    if (b == 0 && (f->op == GANN_DIV || f->op == GANN_MOD))
      __atomic_store_n(&f->divided_by_zero, true, __ATOMIC_RELAXED);
    else
      gann_run_store_integer(run, 0, i, gann_binary_integer(f->op, a, b, (int64_t)f->alpha));
  }
}

// A clamp's bounds or a threshold as float32 sees them, so that an element may equal one.
static gann_unary_function rounded_for(gann_dtype dtype, gann_unary_function f) {
  if (dtype != GANN_FLOAT32 || (f.op != GANN_CLAMP && f.op != GANN_THRESHOLD)) return f;
  return (gann_unary_function){f.op, (float)f.alpha, (float)f.beta};
}

static bool is_plain(void) { return gann_kernel_level() == GANN_PLAIN; }

gann_visitor *gann_unary_visitor(gann_dtype dtype) {
  if (is_plain()) return plain_unary;
  return gann_is_floating(dtype) ? GANN_PICK_LOOPS(gann_unary_loops, dtype)->value
                                 : gann_typed_loops_for(dtype)->integer_unary;
}

gann_visitor *gann_binary_visitor(gann_binary_op op, gann_dtype dtype) {
  bool floating = gann_is_floating(dtype);
  if (is_plain()) return floating ? plain_binary : gann_plain_integer_binary;
  if (op >= GANN_EQ) return gann_typed_loops_for(dtype)->compare;
  if (floating) return GANN_PICK_LOOPS(gann_binary_loops, dtype)->value;
  return gann_typed_loops_for(dtype)->integer_binary;
}

// The work for an element of a function that is a polynomial or more, over that of a sum.
enum { TRANSCENDENTAL = 4 };

static int unary_cost(gann_unary_op op) {
  return op <= GANN_CLAMP || op == GANN_RECTIFY || op == GANN_THRESHOLD ? 1 : TRANSCENDENTAL;
}

static gann_status unary(const gann_tensor *out, const gann_unary_function *f,
                         const gann_tensor *x) {
  gann_unary_function function = rounded_for(out->dtype, *f);
  gann_map(unary_cost(f->op), gann_unary_visitor(x->dtype), &function, GANN_OPERANDS(out, x));
  return GANN_OK;
}

static gann_status unary_backward(const gann_tensor *out, const gann_unary_function *f,
                                  const gann_tensor *grad, const gann_tensor *point) {
  gann_unary_function function = rounded_for(out->dtype, *f);
  gann_map(unary_cost(f->op),
           is_plain() ? plain_unary_backward
                      : GANN_PICK_LOOPS(gann_unary_loops, out->dtype)->gradient,
           &function, GANN_OPERANDS(out, grad, point));
  return GANN_OK;
}

static gann_status binary(const gann_tensor *out, gann_binary_op op, const gann_tensor *a,
                          const gann_tensor *b, double alpha) {
  gann_binary_function f = {.op = op, .alpha = alpha};
  int cost = op == GANN_MOD || op == GANN_POW || op == GANN_ATAN2 ? TRANSCENDENTAL : 1;
  bool takes_constants = gann_is_floating(out->dtype);
  (takes_constants ? gann_map_with_constants : gann_map)(cost, gann_binary_visitor(op, a->dtype),
                                                         &f, GANN_OPERANDS(out, a, b));
  GANN_CHECK(!f.divided_by_zero, "integer division by zero");
  return GANN_OK;
}

static void plain_binary_backward(const gann_run *run, void *context) {
  for (int64_t i = 0; i < run->count; i++)
    gann_run_store(run, 0, i,
                   gann_binary_gradient(*(const gann_slope *)context, gann_run_load(run, 1, i),
                                        gann_run_load(run, 2, i), gann_run_load(run, 3, i)));
}

static gann_status binary_backward(const gann_tensor *out, gann_slope slope,
                                   const gann_tensor *grad, const gann_tensor *a,
                                   const gann_tensor *b) {
  gann_map(TRANSCENDENTAL,
           is_plain() ? plain_binary_backward
                      : GANN_PICK_LOOPS(gann_binary_loops, out->dtype)->gradient,
           &slope, GANN_OPERANDS(out, grad, a, b));
  return GANN_OK;
}

static void plain_where(const gann_run *run, void *context) {
  (void)context;
  int64_t size = (int64_t)gann_dtype_size(run->dtype[0]);
  for (int64_t i = 0; i < run->count; i++) {
    int chosen = gann_run_load_integer(run, 1, i) ? 2 : 3;
    memmove((char *)run->data[0] + i * run->step[0] * size,
            (const char *)run->data[chosen] + i * run->step[chosen] * size, size);
  }
}

static gann_status where(const gann_tensor *out, const gann_tensor *mask, const gann_tensor *a,
                         const gann_tensor *b) {
  gann_map(1, is_plain() ? plain_where : gann_typed_loops_for(out->dtype)->where, NULL,
           GANN_OPERANDS(out, mask, a, b));
  return GANN_OK;
}

GANN_KERNEL(GANN_CPU, gann_unary_kernel, unary);
GANN_KERNEL(GANN_CPU, gann_unary_backward_kernel, unary_backward);
GANN_KERNEL(GANN_CPU, gann_binary_kernel, binary);
GANN_KERNEL(GANN_CPU, gann_binary_backward_kernel, binary_backward);
GANN_KERNEL(GANN_CPU, gann_where_kernel, where);
