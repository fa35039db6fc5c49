// The gate and the two norms. Each multiplies x by a function of its invariants, in one kernel. The
// same formulae in ordinary operations give higher derivatives, and are the kernels' plain twins.
#include "algebra/bilinear.h"
#include "core/op.h"
#include "equivariant/checks.h"
#include "equivariant/kernels.h"
#include "gann/equivariant.h"
#include "gann/sets.h"
#include "ops/expression.h"

enum { X, A, B };

typedef struct layer {
  gann_algebra *algebra;
  gann_scaling_kind kind;
  double factor;
} layer;

static const char *const NAMES[] = {"equivariant.Gate", "equivariant.GradeNorm",
                                    "equivariant.LayerNorm"};

static gann_status infer(const gann_call *call) {
  const layer *own = call->attributes;
  const gann_tensor *x = call->inputs[X];
  const char *op = NAMES[own->kind];
  int count = own->kind == GANN_MEAN_NORM ? 0 : gann_algebra_grades(own->algebra);
  GANN_TRY(gann_check_multivectors(op, own->algebra, x));
  GANN_TRY(gann_check_per_channel(op, "a", call->inputs[A], x, count));
  if (call->inputs[B]) GANN_TRY(gann_check_per_channel(op, "b", call->inputs[B], x, count));
  return gann_lay_out(call->outputs[0], x, &x->shape);
}

static gann_scaling describe(const layer *own, const gann_tensor *x, const gann_tensor *a,
                             const gann_tensor *b) {
  int64_t channels = gann_channels_of(x), rows = gann_numel(x) / own->algebra->blades / channels;
  return (gann_scaling){
      own->kind, &own->algebra->tables->grading, x, a, gann_or_null(b), own->factor, rows,
      channels};
}

static gann_status forward(const gann_call *call) {
  GANN_AUTO gann_tensor x = {0}, a = {0}, b = {0};
  gann_tensor *packed[] = {&x, &a, &b};
  for (int i = X; i <= B; i++) {
    GANN_TRY(gann_packed(packed[i], call->inputs[i]));
    gann_save_input_as(call, i, packed[i]);
  }
  gann_scaling scaling = describe(call->attributes, &x, &a, &b);
  return GANN_RUN(x.device, gann_scaling_kernel, call->outputs[0], &scaling);
}

static gann_status backward(const gann_backward_call *call) {
  const gann_tensor *in = call->inputs;
  GANN_AUTO gann_tensor grad = {0}, grad_x = {0}, grad_a = {0}, grad_b = {0};
  gann_tensor *grads[] = {&grad_x, &grad_a, &grad_b};
  GANN_TRY(gann_packed(&grad, call->grad));
  for (int i = X; i <= B; i++)
    if (in[i].storage) GANN_TRY(gann_new(grads[i], &grad, &in[i].shape));
  gann_scaling scaling = describe(call->attributes, &in[X], &in[A], &in[B]);
  GANN_TRY(GANN_RUN(grad.device, gann_scaling_backward_kernel, &grad_x, &grad_a,
                    gann_or_null(&grad_b), &grad, &scaling));
  for (int i = X; i <= B; i++)
    if (call->grads[i]) gann_move(call->grads[i], grads[i]);
  return GANN_OK;
}

// The grade of each blade, counted from 1, and the metric as (blades, 1, 1).
static gann_status grading_tensors(gann_tensor *grades, gann_tensor *metric,
                                   const gann_grading *grading, const gann_tensor *like) {
  double numbers[GANN_MAX_BLADES], signs[GANN_MAX_BLADES];
  for (int blade = 0; blade < grading->blades; blade++) {
    numbers[blade] = grading->grade_of[blade] + 1;
    signs[blade] = grading->metric[blade];
  }
  GANN_TRY(gann_blade_constants(grades, numbers, GANN_SHAPE(grading->blades), GANN_INT64, like));
  return gann_blade_constants(metric, signs, GANN_SHAPE(grading->blades, 1, 1), like->dtype, like);
}

static gann_term modulus(gann_expression *e, gann_term square) {
  return ex_power(e, ex_shift(e, ex_mul(e, square, square), GANN_MODULUS_FLOOR), 0.25);
}

static gann_status compose(const gann_call *call) {
  const layer *own = call->attributes;
  const gann_grading *grading = &own->algebra->tables->grading;
  const gann_tensor *input = call->inputs[X];
  int64_t channels = gann_channels_of(input);
  if (gann_numel(input) == 0) return gann_clone(call->outputs[0], input);
  GANN_AUTO gann_tensor grades = {0}, metric = {0};
  GANN_TRY(grading_tensors(&grades, &metric, grading, input));

  GANN_EXPRESSION(e);
  gann_term x = ex_reshape(e, input, GANN_SHAPE(grading->blades, -1, channels));
  if (own->factor != 1) x = ex_scale(e, x, own->factor);
  gann_term a = ex_reshape(e, call->inputs[A], GANN_SHAPE(-1, 1, channels));
  gann_term terms = ex_mul(e, ex_mul(e, x, &metric), x), gain = NULL;
  if (own->kind == GANN_MEAN_NORM) {
    gann_term moduli = modulus(e, ex_sum(e, terms, 0));
    gain = ex_div(e, a, ex_shift(e, EX(e, gann_mean, moduli, 2), GANN_DIVISOR_FLOOR));
  } else {
    gann_term s = EX(e, gann_segment_sum, terms, &grades, grading->grades);
    if (own->kind == GANN_GATE) {
      gann_term parts[] = {EX(e, gann_narrow, x, 0, 0, 1),
                           EX(e, gann_narrow, s, 0, 1, grading->grades - 1)};
      gann_term b = ex_reshape(e, call->inputs[B], GANN_SHAPE(-1, 1, channels));
      s = EX(e, gann_cat, parts, 2, 0);
      gain = ex_unary(e, GANN_SIGMOID, ex_add(e, ex_mul(e, a, s), b));
    } else {
      gann_term excess = ex_mul(e, ex_unary(e, GANN_SIGMOID, a), ex_shift(e, modulus(e, s), -1));
      gain = ex_power(e, ex_shift(e, excess, 1 + GANN_DIVISOR_FLOOR), -1);
    }
    gain = EX(e, gann_index, gain, 0, &grades);
  }
  return ex_result(call->outputs[0], e, ex_reshape(e, ex_mul(e, x, gain), &input->shape));
}

static bool is_fused(const gann_call *call) {
  const gann_tensor *x = call->inputs[X];
  return gann_numel(x) > 0 && gann_runs_tuned(x);
}

GANN_OP(SCALING) = {.name = "equivariant_scaling",
                    .attributes = GANN_ATTRIBUTES(layer, algebra, kind, factor),
                    .infer = infer,
                    .forward = forward,
                    .backward = backward,
                    .compose = compose,
                    .is_fused = is_fused,
                    .retain = gann_retain_leading_algebra,
                    .release = gann_release_leading_algebra};

gann_status gann_equivariant_gate(gann_tensor *out, const gann_algebra *algebra,
                                  const gann_tensor *x, const gann_tensor *a,
                                  const gann_tensor *b) {
  layer gate = {(gann_algebra *)algebra, GANN_GATE, 1};
  return GANN_APPLY(out, &SCALING, &gate, x, a, b);
}

gann_status gann_equivariant_grade_norm(gann_tensor *out, const gann_algebra *algebra,
                                        const gann_tensor *x, const gann_tensor *a) {
  layer norm = {(gann_algebra *)algebra, GANN_GRADE_NORM, 1};
  return GANN_APPLY(out, &SCALING, &norm, x, a, NULL);
}

gann_status gann_equivariant_layer_norm(gann_tensor *out, const gann_algebra *algebra,
                                        const gann_tensor *x, const gann_tensor *a, double factor) {
  layer norm = {(gann_algebra *)algebra, GANN_MEAN_NORM, factor};
  return GANN_APPLY(out, &SCALING, &norm, x, a, NULL);
}
