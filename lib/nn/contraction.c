// The geometric convolution with its steps, and its two gradients: three operations that are each
// other's gradients, to any order.
//
// A step overwrites the value before it, unless a gradient will read that. Such a value is a
// further output of the operation, and so has the history that second derivatives need.
#include "core/op.h"
#include "gann/ops.h"
#include "nn/linear.h"
#include "ops/elementwise.h"
#include "ops/formulas.h"

// The inputs are x, the weight and y's gradient, by role, with none for the role of the result. A
// convolution has its bias in y's place, then its joined input, and an operand or none for each
// step.
enum { BIAS = GANN_ROLE_Y, JOINED = GANN_ROLES, OPERANDS };

typedef struct contraction {
  gann_convolution conv; // `conv.steps` is NULL: see with_steps
  gann_shape shape;
  gann_role role;
  gann_conv_step steps[GANN_MAX_CONV_STEPS]; // with no arrays
  // The output that holds each value: the product, and then each step's result. The last is in 0.
  int outputs[GANN_MAX_CONV_STEPS + 1];
} contraction;

static gann_convolution with_steps(const contraction *c, const gann_conv_step *steps, int count) {
  gann_convolution conv = c->conv;
  conv.steps = steps;
  conv.step_count = count;
  return conv;
}

// Whether a step's gradient reads value n.
static bool is_saved(const contraction *c, int n) {
  const gann_conv_step *next = c->steps + n;
  return (n < c->conv.step_count && next->kind == GANN_STEP_ACTIVATE &&
          !gann_slope_uses_output(next->function)) ||
         (n > 0 && next[-1].kind == GANN_STEP_ACTIVATE &&
          gann_slope_uses_output(next[-1].function));
}

static gann_status infer(const gann_call *call) {
  const contraction *c = call->attributes;
  const gann_tensor *like = call->inputs[c->role == GANN_ROLE_W ? GANN_ROLE_X : GANN_ROLE_W];
  for (int i = 0; i < call->output_count; i++)
    GANN_TRY(gann_lay_out(call->outputs[i], like, &c->shape));
  return GANN_OK;
}

static gann_status convolve(const gann_call *call) {
  const contraction *c = call->attributes;
  const gann_tensor *const *inputs = call->inputs;
  int count = c->conv.step_count;
  gann_save_input(call, GANN_ROLE_X);
  gann_save_input(call, GANN_ROLE_W);
  for (int n = 0; n <= count; n++)
    if (is_saved(c, n) && (n == count || c->outputs[n] != c->outputs[n + 1]))
      gann_save_output(call, c->outputs[n]);
  if (c->conv.batch == 0) return GANN_OK;

  gann_conv_step steps[GANN_MAX_CONV_STEPS];
  for (int n = 0; n < count; n++) {
    steps[n] = c->steps[n];
    steps[n].operand = inputs[OPERANDS + n] ? gann_data(inputs[OPERANDS + n]) : NULL;
    steps[n].result = gann_data(call->outputs[c->outputs[n + 1]]);
  }
  gann_convolution conv = with_steps(c, steps, count);
  conv.joined = inputs[JOINED];
  conv.kept = call->node ? call->workspace : NULL;
  GANN_TRY(gann_run_convolution(call->outputs[c->outputs[0]], &conv, inputs[GANN_ROLE_X],
                                inputs[GANN_ROLE_W], inputs[BIAS]));
  if (conv.kept && !gann_needs_grad(call, GANN_ROLE_W)) gann_release(&conv.kept[GANN_ROLE_X]);
  if (conv.kept && !gann_needs_grad(call, GANN_ROLE_X)) gann_release(&conv.kept[GANN_ROLE_W]);
  return GANN_OK;
}

static gann_status differentiate(const gann_call *call) {
  const contraction *c = call->attributes;
  const gann_tensor *x = call->inputs[GANN_ROLE_X], *weight = call->inputs[GANN_ROLE_W];
  gann_tensor *out = call->outputs[0];
  for (int role = 0; role < GANN_ROLES; role++) gann_save_input(call, role);
  if (c->conv.batch == 0) return gann_fill(out, 0);
  gann_conv_grads grads = {.x = x ? NULL : out, .weight = weight ? NULL : out};
  return gann_run_convolution_backward(&grads, &c->conv, call->inputs[GANN_ROLE_Y], x, weight,
                                       NULL);
}

// Takes the outputs' gradients back through the steps, to value `last`. An empty `grad` is zero.
static gann_status undo_steps(gann_tensor *grad, const gann_backward_call *call, int last) {
  const contraction *c = call->attributes;
  for (int n = c->conv.step_count;; n--) {
    const gann_tensor *own = &call->grad[c->outputs[n]];
    if (own->storage && (n == c->conv.step_count || c->outputs[n] != c->outputs[n + 1])) {
      GANN_AUTO gann_tensor later = {0};
      gann_move(&later, grad);
      if (later.storage)
        GANN_TRY(gann_add(grad, &later, own));
      else
        gann_alias(grad, own);
    }
    if (n == last) return GANN_OK;
    if (!grad->storage) continue;
    const gann_conv_step *step = &c->steps[n - 1];
    if (step->kind == GANN_STEP_ADD) {
      if (call->grads[OPERANDS + n - 1]) gann_alias(call->grads[OPERANDS + n - 1], grad);
      continue;
    }
    GANN_AUTO gann_tensor after = {0};
    gann_move(&after, grad);
    const gann_tensor *point =
        &call->outputs[c->outputs[gann_slope_uses_output(step->function) ? n : n - 1]];
    GANN_TRY(gann_unary_backward(grad, step->function, &after, point));
  }
}

// A convolution's three gradients from one kernel, which reads and transforms y's gradient once.
static gann_status fused_backward(const gann_backward_call *call, const gann_convolution *conv,
                                  const gann_tensor *grad) {
  const contraction *c = call->attributes;
  for (int i = 0; i < GANN_ROLES; i++)
    if (call->grads[i]) GANN_TRY(gann_new(call->grads[i], grad, &call->inputs[i].shape));
  gann_conv_grads grads = {call->grads[GANN_ROLE_X], call->grads[GANN_ROLE_W], call->grads[BIAS]};
  if (!grads.x && !grads.weight && !grads.bias) return GANN_OK;
  return gann_run_convolution_backward(&grads, conv, grad, &call->inputs[GANN_ROLE_X],
                                       &call->inputs[GANN_ROLE_W],
                                       conv->step_count ? &call->outputs[c->outputs[0]] : NULL);
}

// The sum over the cells, and zeros for the blades that y lacks.
static gann_status bias_gradient(gann_tensor *out, const gann_shape *shape,
                                 const gann_convolution *conv, const gann_tensor *grad) {
  int64_t filters = conv->groups * conv->outputs,
          cells = gann_numel(grad) / filters / conv->y_blades;
  GANN_AUTO gann_tensor stacked = {0}, sums = {0}, zeros = {0}, all = {0};
  GANN_TRY(gann_reshape(&stacked, grad, GANN_SHAPE(conv->y_blades, cells, filters)));
  GANN_TRY(gann_sum_to(&sums, &stacked, GANN_SHAPE(conv->y_blades, 1, filters)));
  if (conv->y_blades == conv->algebra->blades) return gann_reshape(out, &sums, shape);
  GANN_TRY(
      gann_new_zeros(&zeros, grad, GANN_SHAPE(conv->algebra->blades - conv->y_blades, 1, filters)));
  GANN_TRY(gann_cat(&all, GANN_LIST(&sums, &zeros), 2, 0));
  return gann_reshape(out, &all, shape);
}

static gann_status backward(const gann_backward_call *call) {
  const contraction *c = call->attributes;
  bool is_fused = c->role == GANN_ROLE_Y && c->conv.batch > 0 && !gann_is_recording();
  gann_convolution conv = with_steps(c, c->steps, c->conv.step_count);
  conv.step_count = is_fused ? gann_leading_rectifiers(&conv) : 0; // left to the kernel
  conv.kept = is_fused ? (gann_tensor *)call->workspace : NULL;
  GANN_AUTO gann_tensor strided = {0}, grad = {0};
  GANN_TRY(undo_steps(&strided, call, conv.step_count));
  if (!strided.storage) return GANN_OK;
  GANN_TRY(gann_contiguous(&grad, &strided));
  if (is_fused) return fused_backward(call, &conv, &grad);

  const gann_tensor *factors[] = {&call->inputs[0], &call->inputs[1], &call->inputs[2]};
  factors[c->role] = &grad;
  for (gann_role role = 0; role < GANN_ROLES; role++) {
    const gann_shape *shape = &call->inputs[role].shape;
    if (!call->grads[role]) continue;
    GANN_TRY(role == c->role ? bias_gradient(call->grads[role], shape, &conv, &grad)
                             : gann_contract(call->grads[role], shape, &conv, role, factors));
  }
  return GANN_OK;
}

static void retain_algebra(const void *attributes) {
  gann_algebra_retain(((const contraction *)attributes)->conv.algebra);
}

static void release_algebra(const void *attributes) {
  gann_algebra_release((gann_algebra *)((const contraction *)attributes)->conv.algebra);
}

#define CONTRACTION(op_name, op_forward)                                                           \
  {                                                                                                \
    .name = (op_name),                                                                             \
    .attributes =                                                                                  \
        GANN_ATTRIBUTES(contraction, conv.algebra, conv.x_blades, conv.y_blades, conv.adjoint,     \
                        conv.groups, conv.depth, conv.rows, conv.columns, conv.step_count, steps), \
    .workspace_count = GANN_ROLES, .infer = infer, .forward = (op_forward), .backward = backward,  \
    .records_backward = true, .retain = retain_algebra, .release = release_algebra                 \
  }

GANN_OP(CONVOLVE) = CONTRACTION("convolve", convolve);
GANN_OP(TRANSPOSED) = CONTRACTION("convolve_transposed", differentiate);
GANN_OP(WEIGHT_GRADIENT) = CONTRACTION("convolve_weight_gradient", differentiate);

// The most inputs or outputs, to be released together.
typedef struct tensors {
  gann_tensor items[OPERANDS + GANN_MAX_CONV_STEPS];
  int count;
} tensors;

static void release_tensors(tensors *all) {
  for (int i = 0; i < all->count; i++) gann_release(&all->items[i]);
}

static gann_status apply(gann_tensor *out, contraction *c, const gann_tensor *const *given) {
  static const gann_op *const OPS[] = {&TRANSPOSED, &WEIGHT_GRADIENT, &CONVOLVE};
  int count = c->conv.step_count;
  __attribute__((cleanup(release_tensors))) tensors packed, saved;
  packed.count = saved.count = 0;
  const gann_tensor *inputs[OPERANDS + GANN_MAX_CONV_STEPS] = {0};
  for (int i = 0; i < OPERANDS + count; i++) {
    inputs[i] = given[i];
    if (!inputs[i] || gann_is_contiguous(inputs[i])) continue;
    gann_tensor *copy = &packed.items[packed.count++];
    *copy = (gann_tensor){0};
    GANN_TRY(gann_contiguous(copy, inputs[i]));
    inputs[i] = copy;
  }
  bool records = gann_will_record(inputs, OPERANDS + count);
  gann_tensor *outputs[GANN_MAX_CONV_STEPS + 1] = {out};
  for (int n = count - 1; n >= 0; n--) {
    if (records && is_saved(c, n)) {
      saved.items[saved.count] = (gann_tensor){0};
      outputs[saved.count + 1] = &saved.items[saved.count];
      saved.count++;
    }
    c->outputs[n] = saved.count;
  }
  return gann_apply(&(gann_call){.op = OPS[c->role],
                                 .attributes = c,
                                 .inputs = inputs,
                                 .input_count = OPERANDS + count,
                                 .outputs = outputs,
                                 .output_count = saved.count + 1});
}

gann_status gann_contract(gann_tensor *out, const gann_shape *shape, const gann_convolution *conv,
                          gann_role role, const gann_tensor *const factors[GANN_ROLES]) {
  contraction c = {.conv = *conv, .shape = *shape, .role = role};
  c.conv.steps = NULL;
  const gann_tensor *inputs[] = {factors[0], factors[1], factors[2], NULL};
  inputs[role] = NULL;
  return apply(out, &c, inputs);
}

gann_status gann_convolve_with_steps(gann_tensor *out, const gann_linear_call *call,
                                     const gann_step *steps, int step_count) {
  contraction c = {.conv = call->conv, .shape = call->shape, .role = GANN_ROLE_Y};
  c.conv.step_count = step_count;
  const gann_tensor *inputs[OPERANDS + GANN_MAX_CONV_STEPS] = {call->x, call->weight, call->bias,
                                                               call->joined};
  for (int n = 0; n < step_count; n++) {
    c.steps[n] = (gann_conv_step){.kind = steps[n].kind,
                                  .function = {steps[n].op, steps[n].alpha, steps[n].beta}};
    if (steps[n].kind != GANN_STEP_ACTIVATE) inputs[OPERANDS + n] = steps[n].operand;
    c.steps[n].mixes_blades =
        steps[n].kind == GANN_STEP_AFFINE && gann_size(steps[n].operand, 1) > 2;
  }
  return apply(out, &c, inputs);
}
