// The gate and the grade norm: y^k = gain(s) x^k, where s is an invariant of x^k.
#include "cpu/algebra/combs.h"
#include "cpu/equivariant/modulus.h"
#include "cpu/equivariant/variants.h"
#include "cpu/simd/vec_functions.h"

typedef struct job {
  const gann_grading *grading;
  bool is_gate;
  combing plan;
  const real *x, *grad; // `grad` is NULL in the forward pass
  real *out;
  vec *a, *b;           // (phases, grades); the norm's `a` has been through the sigmoid
  vec *a_sums, *b_sums; // (parts, phases, grades)
} job;

// The gain, and its derivatives. That by a blade of x is by_x times the blade and its metric.
typedef struct gain {
  vec value, by_x, by_a, by_b;
} gain;

GANN_INLINE gain gate_gain(vec s, vec a, vec b) {
  vec value = vec_sigmoid(a * s + b), slope = value * (1 - value);
  return (gain){value, 2 * slope * a, slope * s, slope};
}

GANN_INLINE gain norm_gain(vec q, vec share) {
  modulus m = modulus_of(q);
  vec value = 1 / (share * (m.value - 1) + 1 + (real)GANN_DIVISOR_FLOOR);
  vec slope = -value * value * share;
  return (gain){value, slope * m.slope, slope * (1 - share) * (m.value - 1), (vec){0}};
}

GANN_INLINE void scale_comb(const job *j, int64_t part, int grade, comb c, bool backward,
                            bool whole) {
  const gann_grading *grading = j->grading;
  const int first = (int)grading->starts[grade], end = (int)grading->starts[grade + 1];
  const int64_t size = j->plan.size, parameter = c.phase * grading->grades + grade;
  const bool is_linear = j->is_gate && grade == 0; // s is the scalar itself
  const real *x = j->x, *grad = j->grad;
  real *out = j->out;

  vec s[TEETH] = {0}, dot[TEETH] = {0}; // dot is the gradient of the gain
  for (int n = first; n < end; n++) {
    const int64_t blade = (int64_t)grading->by_grade[n];
    const vec metric = vec_splat(grading->metric[blade]);
    FOR_TEETH(t) {
      vec v = tooth_fetch(x + blade * size, c, t, whole);
      s[t] += is_linear ? v : metric * v * v;
      if (backward) dot[t] += v * tooth_fetch(grad + blade * size, c, t, whole);
    }
  }

  gain gains[TEETH];
  if (j->is_gate) {
    FOR_TEETH(t) gains[t] = gate_gain(s[t], j->a[parameter], j->b[parameter]);
  } else {
    FOR_TEETH(t) gains[t] = norm_gain(s[t], j->a[parameter]);
  }
  if (backward) {
    const int64_t sum = part * j->plan.phases * grading->grades + parameter;
    vec a_sum = j->a_sums[sum], b_sum = j->b_sums[sum];
    FOR_TEETH(t) {
      a_sum += dot[t] * gains[t].by_a;
      b_sum += dot[t] * gains[t].by_b;
      dot[t] *= gains[t].by_x;
    }
    j->a_sums[sum] = a_sum;
    j->b_sums[sum] = b_sum;
  }

  for (int n = first; n < end; n++) {
    const int64_t blade = (int64_t)grading->by_grade[n];
    const vec metric = vec_splat(grading->metric[blade]);
    FOR_TEETH(t) {
      vec v = tooth_load(x + blade * size, c, t, whole);
      if (backward)
        v = gains[t].value * tooth_load(grad + blade * size, c, t, whole) +
            dot[t] * (is_linear ? vec_splat(0.5F) : metric * v);
      else
        v *= gains[t].value;
      tooth_store(out + blade * size, c, t, v, whole);
    }
  }
}

static __attribute__((noinline, cold)) void scale_last_comb(const job *j, int64_t part, int grade,
                                                            comb c) {
  scale_comb(j, part, grade, c, j->grad != NULL, false);
}

static void scale_part(const job *j, int64_t part) {
  for (int grade = 0; grade < j->grading->grades; grade++) {
    FOR_COMBS(c, &j->plan, part) {
      if (!is_whole(c))
        scale_last_comb(j, part, grade, c);
      else if (j->grad)
        scale_comb(j, part, grade, c, true, true);
      else
        scale_comb(j, part, grade, c, false, true);
    }
  }
}

// The forward pass has no gradients.
static gann_status run(const gann_tensor *out, const gann_tensor *grad_a, const gann_tensor *grad_b,
                       const gann_tensor *grad, const gann_scaling *scaling) {
  const int grades = scaling->grading->grades;
  job j = {.grading = scaling->grading,
           .is_gate = scaling->kind == GANN_GATE,
           .plan = plan_combs(scaling->rows, scaling->channels, 2L * scaling->grading->blades),
           .x = gann_data(scaling->x),
           .grad = grad ? gann_data(grad) : NULL,
           .out = gann_data(out)};
  const int64_t spread = j.plan.phases * grades, sums = grad ? j.plan.parts * spread : 0;
  GANN_AUTO_FREE vec *scratch = NULL;
  GANN_ALLOC(scratch, 2 * (spread + sums));
  j.a = scratch;
  j.b = j.a + spread;
  j.a_sums = j.b + spread;
  j.b_sums = j.a_sums + sums;
  memset(j.a_sums, 0, 2 * sums * sizeof(vec));
  spread_channels(j.a, gann_data(scaling->a), grades, &j.plan);
  if (j.is_gate) spread_channels(j.b, gann_data(scaling->b), grades, &j.plan);
  for (int64_t n = 0; n < spread && !j.is_gate; n++) j.a[n] = vec_sigmoid(j.a[n]);
  GANN_PARALLEL_FOR(j.plan.parts, part, j.plan.parts, scale_part(&j, part));
  if (grad_a) collect_channels(gann_data(grad_a), j.a_sums, grades, &j.plan);
  if (grad_b) collect_channels(gann_data(grad_b), j.b_sums, grades, &j.plan);
  return GANN_OK;
}

static gann_status forward(const gann_tensor *out, const gann_scaling *scaling) {
  return run(out, NULL, NULL, NULL, scaling);
}

const gann_scaling_variant GANN_VARIANT(gann_grade_scaling) = {forward, run};
