// Elementwise kernels. The plain visitors here serve integers, and are the reference
// for the tuned ones.
#include "cpu/tensor/kernels.h"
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

static void integer_binary(const gann_run *run, void *context) {
  gann_binary_function *f = context;
  for (int64_t i = 0; i < run->count; i++) {
    int64_t a = gann_run_load_integer(run, 1, i), b = gann_run_load_integer(run, 2, i);
    if (b == 0 && (f->op == GANN_DIV || f->op == GANN_MOD))
      __atomic_store_n(&f->divided_by_zero, true, __ATOMIC_RELAXED);
    else
      gann_run_store_integer(run, 0, i, gann_binary_integer(f->op, a, b, (int64_t)f->alpha));
  }
}

// A clamp's bounds as float32 sees them, so that an element on a bound counts as inside.
static gann_unary_function rounded_for(gann_dtype dtype, gann_unary_function f) {
  if (dtype != GANN_FLOAT32 || f.op != GANN_CLAMP) return f;
  return (gann_unary_function){f.op, (float)f.alpha, (float)f.beta};
}

gann_status gann_cpu_unary(const gann_tensor *out, const gann_unary_function *f,
                           const gann_tensor *x) {
  const gann_tensor_visitors *tuned = gann_tuned_visitors(out->dtype);
  gann_unary_function function = rounded_for(out->dtype, *f);
  gann_walk(gann_threads_for(gann_numel(out)), tuned ? tuned->unary : plain_unary, &function, out,
            x, NULL);
  return GANN_OK;
}

gann_status gann_cpu_unary_backward(const gann_tensor *out, const gann_unary_function *f,
                                    const gann_tensor *grad, const gann_tensor *point) {
  const gann_tensor_visitors *tuned = gann_tuned_visitors(out->dtype);
  gann_unary_function function = rounded_for(out->dtype, *f);
  gann_walk(gann_threads_for(gann_numel(out)), tuned ? tuned->unary_backward : plain_unary_backward,
            &function, out, grad, point);
  return GANN_OK;
}

gann_status gann_cpu_binary(const gann_tensor *out, gann_binary_op op, const gann_tensor *a,
                            const gann_tensor *b, double alpha) {
  const gann_tensor_visitors *tuned = gann_tuned_visitors(a->dtype);
  gann_visitor *visit = gann_is_floating(a->dtype) ? plain_binary : integer_binary;
  if (tuned) visit = op >= GANN_EQ ? tuned->compare : tuned->binary;
  gann_binary_function f = {.op = op, .alpha = alpha};
  gann_walk(gann_threads_for(gann_numel(out)), visit, &f, out, a, b);
  GANN_CHECK(!f.divided_by_zero, "integer division by zero");
  return GANN_OK;
}

gann_status gann_cpu_random(const gann_tensor *out, gann_distribution distribution, double a,
                            double b, gann_random_key key) {
  void *data = gann_data(out);
  int64_t count = gann_numel(out);
#pragma omp parallel for num_threads(gann_team_for(16 * count))
  for (int64_t i = 0; i < count; i++)
    gann_store(data, out->dtype, i,
               out->dtype == GANN_FLOAT32 ? gann_random_float(distribution, a, b, key, i)
                                          : gann_random_value(distribution, a, b, key, i));
  return GANN_OK;
}

GANN_KERNEL(GANN_CPU, gann_unary_kernel, gann_cpu_unary);
GANN_KERNEL(GANN_CPU, gann_unary_backward_kernel, gann_cpu_unary_backward);
GANN_KERNEL(GANN_CPU, gann_binary_kernel, gann_cpu_binary);
GANN_KERNEL(GANN_CPU, gann_random_kernel, gann_cpu_random);
