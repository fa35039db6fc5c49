// The tuned elementwise visitors. Functions with no vector form go through the plain formulas.
#include <string.h>

#include "cpu/simd/vec_math.h"
#include "cpu/tensor/kernels.h"
#include "ops/formulas.h"

// Elements i and onwards of an operand, as many as fit or remain.
GANN_INLINE vec load_lanes(const gann_run *run, int operand, int64_t i) {
  int64_t step = run->step[operand], left = run->count - i;
  const real *from = (const real *)run->data[operand] + i * step;
  if (step == 1) return vec_load_up_to(from, left);
  vec v = vec_splat(*from);
  for (int lane = 1; step != 0 && lane < gann_min(LANES, left); lane++) v[lane] = from[lane * step];
  return v;
}

GANN_INLINE void store_lanes(const gann_run *run, int64_t i, vec v) {
  int64_t step = run->step[0], left = run->count - i;
  real *to = (real *)run->data[0] + i * step;
  if (step == 1)
    vec_store_up_to(to, v, left);
  else
    for (int lane = 0; lane < gann_min(LANES, left); lane++) to[lane * step] = v[lane];
}

static vec unary_by_lane(gann_unary_function f, vec x) {
  for (int lane = 0; lane < LANES; lane++) x[lane] = (real)gann_unary_value(f, x[lane]);
  return x;
}

GANN_INLINE vec vec_sigmoid(vec x) { return 1 / (1 + vec_exp(-x)); }

#if GANN_REAL_BYTES == 4
// e^x - 1 cancels near 0, where Taylor's series takes over. Positive x pass through.
GANN_INLINE vec vec_elu(vec x, real alpha) {
  vec series = ((x * (1.0F / 5040) + 1.0F / 720) * x + 1.0F / 120) * x + 1.0F / 24;
  series = x + x * x * ((series * x + 1.0F / 6) * x + 0.5F);
  return vec_select(x > 0, x, alpha * vec_select(x > -0.35F, series, vec_exp_bounded(x) - 1));
}

// max(x, 0) + log(1 + e), for e = e^-|x|. The factor e / (sum - 1) undoes the rounding of the sum.
GANN_INLINE vec vec_softplus(vec x) {
  vec e = vec_exp_bounded(-vec_abs(x)), sum = 1 + e;
  return vec_rectify(x, x, 0) + vec_select(sum == 1, e, vec_log_normal(sum) * (e / (sum - 1)));
}

// 1 - 2 / (e^2x + 1) cancels near 0, where Taylor's series takes over.
GANN_INLINE vec vec_tanh(vec x) {
  vec square = x * x, series = square * (-1382.0F / 155925) + 62.0F / 2835;
  series = ((series * square - 17.0F / 315) * square + 2.0F / 15) * square - 1.0F / 3;
  vec magnitude = vec_abs(x), e = vec_exp_bounded(-2 * magnitude), far = (1 - e) / (1 + e);
  return vec_select(magnitude >= 0.35F, vec_select(x < 0, -far, far), x + x * square * series);
}
#endif

GANN_INLINE vec unary_value(gann_unary_function f, vec x) {
  switch (f.op) {
  case GANN_NEG: return -x;
  case GANN_ABS: return vec_abs(x);
  case GANN_CLAMP: return vec_min(vec_splat((real)f.beta), vec_max(vec_splat((real)f.alpha), x));
  case GANN_POWER: return f.alpha == 2 ? x * x : unary_by_lane(f, x);
  case GANN_SQRT: return vec_sqrt(x);
  case GANN_RSQRT: return 1 / vec_sqrt(x);
  case GANN_EXP: return vec_exp(x);
  case GANN_LOG: return vec_log(x);
  case GANN_SIGMOID: return vec_sigmoid(x);
  case GANN_SILU: return vec_select(x == -INFINITY, vec_splat(0), x * vec_sigmoid(x));
  case GANN_RECTIFY: return vec_rectify(x, x, (real)f.alpha);
#if GANN_REAL_BYTES == 4
  case GANN_TANH: return vec_tanh(x);
  case GANN_ELU: return (real)f.beta * vec_elu(x, (real)f.alpha);
  case GANN_SOFTPLUS: return vec_softplus((real)f.alpha * x) / (real)f.alpha;
#endif
  default: return unary_by_lane(f, x);
  }
}

static vec gradient_by_lane(gann_unary_function f, vec grad, vec p) {
  for (int lane = 0; lane < LANES; lane++)
    grad[lane] = (real)gann_unary_gradient(f, grad[lane], p[lane]);
  return grad;
}

GANN_INLINE vec unary_gradient(gann_unary_function f, vec grad, vec p) {
  switch (f.op) {
  case GANN_NEG: return -grad;
  case GANN_POWER: return f.alpha == 2 ? 2 * grad * p : gradient_by_lane(f, grad, p);
  case GANN_SQRT: return grad / (2 * p);
  case GANN_EXP: return grad * p;
  case GANN_LOG: return grad / p;
  case GANN_TANH: return grad * (1 - p * p);
  case GANN_SIGMOID: return grad * p * (1 - p);
  case GANN_RECTIFY: return vec_rectify(p, grad, (real)f.alpha);
  case GANN_ELU:
    return grad * (real)f.beta * vec_select(p > 0, vec_splat(1), (real)f.alpha * vec_exp(p));
  case GANN_SOFTPLUS: return grad * vec_sigmoid((real)f.alpha * p);
  case GANN_SILU: return grad * vec_sigmoid(p) * (1 + p * vec_sigmoid(-p));
  default: return gradient_by_lane(f, grad, p);
  }
}

static vec binary_by_lane(gann_binary_op op, vec a, vec b) {
  for (int lane = 0; lane < LANES; lane++)
    a[lane] = (real)gann_binary_value(op, a[lane], b[lane], 1);
  return a;
}

GANN_INLINE vec binary_value(gann_binary_op op, vec a, vec b, real alpha) {
  switch (op) {
  case GANN_ADD: return a + alpha * b;
  case GANN_MUL: return a * b;
  case GANN_DIV: return a / b;
  case GANN_MAXIMUM: return vec_select(a == a, vec_max(a, b), a);
  case GANN_MINIMUM: return vec_select(a == a, vec_min(a, b), a);
  case GANN_MASK: return (vec)((b != 0) & (vec_mask)a);
  default: return binary_by_lane(op, a, b);
  }
}

GANN_INLINE vec_mask comparison(gann_binary_op op, vec a, vec b) {
  switch (op) {
  case GANN_EQ: return a == b;
  case GANN_NE: return a != b;
  case GANN_LT: return a < b;
  case GANN_LE: return a <= b;
  case GANN_GT: return a > b;
  default: return a >= b;
  }
}

// Each visitor copies its run, so that the compiler knows that stores cannot change it.
static void unary(const gann_run *shared, void *context) {
  gann_run run = *shared;
  gann_unary_function f = *(const gann_unary_function *)context;
  for (int64_t i = 0; i < run.count; i += LANES)
    store_lanes(&run, i, unary_value(f, load_lanes(&run, 1, i)));
}

static void unary_backward(const gann_run *shared, void *context) {
  gann_run run = *shared;
  gann_unary_function f = *(const gann_unary_function *)context;
  for (int64_t i = 0; i < run.count; i += LANES)
    store_lanes(&run, i, unary_gradient(f, load_lanes(&run, 1, i), load_lanes(&run, 2, i)));
}

static void binary(const gann_run *shared, void *context) {
  gann_run run = *shared;
  gann_binary_function f = *(const gann_binary_function *)context;
  for (int64_t i = 0; i < run.count; i += LANES)
    store_lanes(&run, i,
                binary_value(f.op, load_lanes(&run, 1, i), load_lanes(&run, 2, i), (real)f.alpha));
}

static void compare(const gann_run *shared, void *context) {
  typedef uint8_t vec_bytes __attribute__((vector_size(LANES)));
  gann_run run = *shared;
  gann_binary_op op = ((const gann_binary_function *)context)->op;
  for (int64_t i = 0; i < run.count; i += LANES) {
    vec_mask holds = comparison(op, load_lanes(&run, 1, i), load_lanes(&run, 2, i));
    vec_bytes bytes = __builtin_convertvector(holds & 1, vec_bytes);
    uint8_t *to = (uint8_t *)run.data[0] + i * run.step[0];
    if (run.step[0] == 1 && run.count - i >= LANES)
      memcpy(to, &bytes, sizeof bytes);
    else
      for (int lane = 0; lane < gann_min(LANES, run.count - i); lane++)
        to[lane * run.step[0]] = bytes[lane];
  }
}

static int64_t extreme(const void *data, int64_t count, int64_t step, bool largest) {
  const real *values = data, sign = largest ? 1 : -1;
  real top = sign * values[0];
  int64_t best = 0;
  for (int64_t i = 1; i < count && !isnan(top); i++) {
    if (sign * values[i * step] <= top) continue;
    top = sign * values[i * step];
    best = i;
  }
  return best;
}

static void sum(double *totals, int64_t step, const gann_run *x) {
  enum { CHAINS = 16 }; // independent sums, which the compiler turns into vectors
  const real *values = x->data[0];
  int64_t count = x->count, i = 0;
  if (x->step[0] == 1 && step == 1)
    for (; i < count; i++) totals[i] += values[i];
  if (x->step[0] == 1 && step == 0 && count >= CHAINS) {
    double chains[CHAINS] = {0};
    for (; i + CHAINS <= count; i += CHAINS)
      for (int c = 0; c < CHAINS; c++) chains[c] += values[i + c];
    for (int c = 0; c < CHAINS; c++) *totals += chains[c];
  }
  for (; i < count; i++) totals[i * step] += values[i * x->step[0]];
}

const gann_tensor_visitors GANN_VARIANT(gann_tensor_visitors) = {
    unary, unary_backward, binary, compare, sum, extreme};
