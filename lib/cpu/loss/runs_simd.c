// The tuned inner loops of the loss kernels.
#include "cpu/loss/runs.h"
#include "cpu/simd/vec_math.h"
#include "nn/loss_formulas.h"

// Lanes past the end hold -inf, which wins no maximum and adds nothing to a sum of exponentials.
GANN_INLINE vec load_scores(const real *from, int64_t left) {
  if (left >= LANES) return vec_load(from);
  return vec_select(vec_first_lanes(left), vec_load_up_to(from, left), vec_splat(-INFINITY));
}

static gann_normalizer exponentiate(void *out, const void *scores, int64_t count,
                                    gann_dtype dtype) {
  (void)dtype;
  enum { BLOCK = 32 * LANES }; // bounds the rounding error of the sum, whatever the count
  const real *x = scores;
  vec largest = vec_splat(-INFINITY);
  for (int64_t i = 0; i < count; i += LANES)
    largest = vec_max(load_scores(x + i, count - i), largest);
  real shift = largest[0];
  for (int lane = 1; lane < LANES; lane++) shift = largest[lane] > shift ? largest[lane] : shift;
  if (shift == -INFINITY) shift = 0;

  double sum = 0;
  for (int64_t first = 0; first < count; first += BLOCK) {
    vec part = {0};
    for (int64_t i = first; i < gann_min(first + BLOCK, count); i += LANES) {
      vec power = vec_exp_bounded(load_scores(x + i, count - i) - shift);
      if (out) vec_store_up_to((real *)out + i, power, count - i);
      part += power;
    }
    sum += vec_sum(part);
  }
  return (gann_normalizer){shift, sum};
}

static void rescale(void *out, const void *x, int64_t count, gann_dtype dtype, double shift,
                    double scale, double offset) {
  (void)dtype;
  for (int64_t i = 0; i < count; i += LANES) {
    vec shifted = vec_load_up_to((const real *)x + i, count - i) - (real)shift;
    vec_store_up_to((real *)out + i, shifted * (real)scale + (real)offset, count - i);
  }
}

typedef struct vec_loss {
  vec value, slope, target_slope;
} vec_loss;

// NaN in the lanes where p is no probability.
GANN_INLINE vec unless_refused(vec p, vec value) {
  return vec_select((p < 0) | (p > 1), vec_splat(NAN), value);
}

GANN_INLINE vec_loss entropy(vec x, vec target) {
  vec yes = x + (real)GANN_ENTROPY_FLOOR, no = (1 - x) + (real)GANN_ENTROPY_FLOOR;
  vec log_yes = vec_log(yes), log_no = vec_log(no);
  vec value = -target * log_yes - (1 - target) * log_no;
  return (vec_loss){unless_refused(x, unless_refused(target, value)),
                    (1 - target) / no - target / yes, log_no - log_yes};
}

GANN_INLINE vec_loss entropy_of_logits(vec x, vec target) {
  const vec zero = {0};
  vec odds = vec_exp_bounded(-vec_abs(x)), total = 1 + odds, unlikely = odds / total;
  vec miss = vec_select(x > 0, vec_splat(1), zero) - target;
  // log1p(odds): the second term puts back what rounding `total` lost.
  vec value = vec_log_normal(total) + (odds - (total - 1)) / total;
  value += vec_select(miss == 0, zero, x * miss);
  return (vec_loss){unless_refused(target, value), miss + vec_select(x > 0, -unlikely, unlikely),
                    -x};
}

GANN_INLINE vec_loss margin_loss_at(gann_pointwise_kind kind, real margin, vec x, vec target) {
  const vec zero = {0};
  const vec_mask pulls = kind >= GANN_HINGE_EMBEDDING ? target > 0 : (vec_mask){0};
  const vec slope = kind == GANN_HINGE_EMBEDDING ? target : -target;
  vec value = slope * x + margin;
  if (kind == GANN_HINGE_EMBEDDING) value = vec_select(pulls, x, value);
  if (kind == GANN_COSINE_EMBEDDING) value = vec_select(pulls, 1 - x, x - margin);
  const vec_mask flat = (value <= 0) & ~pulls;
  value = vec_select(vec_abs(target) == 1, vec_select(flat, zero, value), vec_splat(NAN));
  return (vec_loss){value, vec_select(flat, zero, slope), zero};
}

GANN_INLINE vec_loss loss_at(gann_pointwise_kind kind, real margin, vec x, vec target) {
  vec error = x - target, size = vec_abs(error);
  vec sign = vec_select(error < 0, vec_splat(-1), vec_splat(1));
  vec slope = vec_select(size > (real)(kind == GANN_SMOOTH_L1), sign, error);
  switch (kind) {
  case GANN_SQUARED_ERROR: return (vec_loss){error * error, 2 * error, -2 * error};
  case GANN_ABSOLUTE_ERROR: return (vec_loss){size, slope, -slope};
  case GANN_SMOOTH_L1:
    return (vec_loss){vec_select(size < 1, error * error / 2, size - (real)0.5), slope, -slope};
  case GANN_BINARY_ENTROPY: return entropy(x, target);
  case GANN_BINARY_ENTROPY_OF_LOGITS: return entropy_of_logits(x, target);
  default: return margin_loss_at(kind, margin, x, target);
  }
}

static double pointwise(const gann_pointwise_run *run) {
  const gann_pointwise_problem *problem = run->problem;
  const real *x = gann_data(problem->x), *target = gann_data(problem->target);
  const real *weights = problem->weights ? gann_data(problem->weights) : NULL;
  const real scale = (real)problem->scale, margin = (real)problem->margin;
  const vec zero = {0};
  vec sum = zero;
  for (int64_t i = run->first; i < run->last; i += LANES) {
    int64_t left = gann_min(run->last - i, LANES);
    vec weight = weights ? vec_load_up_to(weights + i, left)
                         : vec_select(vec_first_lanes(left), vec_splat(1), zero);
    vec_loss at = loss_at(problem->kind, margin, vec_load_up_to(x + i, left),
                          vec_load_up_to(target + i, left));
    sum += vec_select(weight == 0, zero, weight * at.value);
    vec slope = vec_select(weight == 0, zero, weight * scale * at.slope);
    if (run->grad) vec_store_up_to((real *)run->grad + i, slope, left);
    if (run->target_grad)
      vec_store_up_to((real *)run->target_grad + i,
                      vec_select(weight == 0, zero, weight * scale * at.target_slope), left);
  }
  return vec_sum(sum);
}

const gann_loss_runs GANN_VARIANT(gann_loss_runs) = {exponentiate, rescale, pointwise};
