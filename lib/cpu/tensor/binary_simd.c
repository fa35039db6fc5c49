// The functions of two operands and their gradients, on vectors. ops/formulas.h defines them.
#include "cpu/simd/each.h"
#include "cpu/simd/vec_functions.h"
#include "cpu/tensor/loops.h"
#include "ops/formulas.h"

GANN_INLINE vec modulo(vec a, vec b) {
  vec_mask rare;
  vec rest = vec_modulo(a, b, &rare);
  return VEC_PATCHED(rest, rare, gann_binary_value(GANN_MOD, a[lane], b[lane], 1));
}

// x^(y + offset). Out of line, since it is long and three loops use it.
static __attribute__((noinline)) vec power(vec x, vec y, double offset) {
  return vec_pow(x, y, offset);
}

// An input's vectors. One with a step of 0 stays on a vector that repeats its element.
typedef struct source {
  const real *data;
  int64_t moves; // all ones, or 0
} source;

GANN_INLINE source source_of(const gann_run *run, int operand, vec *repeated) {
  if (run->step[operand] != 0) return (source){run->data[operand], -1};
  *repeated = vec_splat(*(const real *)run->data[operand]);
  return (source){(const real *)repeated, 0};
}

static void value(const gann_run *run, void *context) {
  const gann_binary_function *f = context;
  const real alpha = (real)f->alpha;
  vec repeated[2];
  const source a = source_of(run, 1, &repeated[0]), b = source_of(run, 2, &repeated[1]);
#define A vec_load_up_to(a.data + (at & a.moves), own.count - at)
#define B vec_load_up_to(b.data + (at & b.moves), own.count - at)
  switch (f->op) {
  case GANN_ADD: STORE_EACH(run, A + alpha * B); break;
  case GANN_MUL: STORE_EACH(run, A * B); break;
  case GANN_DIV: STORE_EACH(run, A / B); break;
  case GANN_MOD: STORE_EACH(run, modulo(A, B)); break;
  case GANN_MAXIMUM: STORE_EACH(run, vec_select(A == A, vec_max(A, B), A)); break;
  case GANN_MINIMUM: STORE_EACH(run, vec_select(A == A, vec_min(A, B), A)); break;
  case GANN_MASK: STORE_EACH(run, vec_keep(B != 0, A)); break;
  case GANN_POW: STORE_EACH(run, power(A, B, 0)); break;
  case GANN_LEAK: STORE_EACH(run, vec_select(A > 0, A, A * B)); break;
  default: STORE_EACH(run, VEC_LIBM2(atan2, u35, A, B));
  }
#undef A
#undef B
}

GANN_INLINE vec exponent_slope(vec a, vec b) {
  vec y = power(a, b, 0);
  return vec_keep((y != 0) & ((a != 0) | (b != 0)), y * vec_log(a));
}

GANN_INLINE vec angle_slope(vec a, vec b) {
  vec unit = vec_max(vec_abs(a), vec_abs(b)), y = a / unit, x = b / unit;
  return vec_keep((a != 0) | (b != 0), x / (y * y + x * x) / unit);
}

static void gradient(const gann_run *run, void *context) {
#define GRAD INPUT(1)
#define A INPUT(2)
#define B INPUT(3)
  switch (*(const gann_slope *)context) {
  case GANN_SLOPE_DIVISOR: STORE_EACH(run, -(GRAD / B) * (A / B)); break;
  case GANN_SLOPE_MODULUS: STORE_EACH(run, -GRAD * vec_floor(A / B)); break;
  case GANN_SLOPE_NOT_LESS: STORE_EACH(run, vec_keep(A >= B, GRAD)); break;
  case GANN_SLOPE_LESS: STORE_EACH(run, vec_keep(A < B, GRAD)); break;
  case GANN_SLOPE_BASE: STORE_EACH(run, GRAD * vec_keep(B != 0, B * power(A, B, -1))); break;
  case GANN_SLOPE_EXPONENT: STORE_EACH(run, GRAD * exponent_slope(A, B)); break;
  case GANN_SLOPE_ORDINATE: STORE_EACH(run, GRAD * angle_slope(A, B)); break;
  case GANN_SLOPE_ABSCISSA: STORE_EACH(run, -GRAD * angle_slope(B, A)); break;
  case GANN_SLOPE_LEAK: STORE_EACH(run, vec_select(A > 0, GRAD, GRAD * B)); break;
  case GANN_SLOPE_QUOTIENT: STORE_EACH(run, GRAD * (A / B)); break;
  }
}

const gann_binary_loops GANN_VARIANT(gann_binary_loops) = {value, gradient};
