// Losses. Their kernels give the gradient with the value, which leaves backward one scaling to do.
#include <inttypes.h>
#include <stdio.h>

#include "core/op.h"
#include "gann/cuda.h"
#include "nn/loss_formulas.h"
#include "nn/loss_kernels.h"
#include "ops/expression.h"

static gann_status infer_loss(const gann_call *call) {
  return gann_lay_out(call->outputs[0], call->inputs[0], &(gann_shape){0});
}

// Workspace i is for the gradient of input i, if that can be asked for.
static gann_status prepare_gradient(const gann_call *call, int input) {
  const gann_tensor *x = call->inputs[input];
  return gann_needs_grad(call, input) ? gann_new(&call->workspace[input], x, &x->shape) : GANN_OK;
}

static gann_status loss_backward(const gann_backward_call *call) {
  for (int i = 0; i < call->input_count; i++)
    if (call->grads[i]) GANN_TRY(gann_mul(call->grads[i], &call->workspace[i], call->grad));
  return GANN_OK;
}

static gann_shape squeezed(const gann_shape *shape) {
  gann_shape out = {0};
  for (int axis = 0; axis < shape->ndim; axis++)
    if (shape->sizes[axis] != 1) out.sizes[out.ndim++] = shape->sizes[axis];
  return out;
}

static gann_status check_target(const char *op, const gann_tensor *x, const gann_tensor *target,
                                const gann_shape *expected) {
  GANN_TRY(gann_check_same_device(op, x, target));
  gann_shape wanted = squeezed(expected), given = squeezed(&target->shape);
  GANN_CHECK(gann_same_shape(&wanted, &given),
             "%s: the input is %s, so the target must be %s, not %s", op, GANN_SIZES(x),
             gann_describe_shape(expected).text, GANN_SIZES(target));
  return GANN_OK;
}

// On the GPU, it is the next read that fails.
static gann_status check_weights(const char *op, const char *what, const gann_tensor *weights) {
  char message[128];
  snprintf(message, sizeof message, "%s: %s weights must be finite and not negative", op, what);
  GANN_EXPRESSION(e);
  // The root of a negative weight is NaN.
  gann_term total = ex_sum(e, ex_add(e, weights, ex_unary(e, GANN_SQRT, weights)), GANN_ALL_AXES);
  GANN_AUTO gann_tensor result = {0};
  GANN_TRY(ex_result(&result, e, total));
  if (result.device == GANN_CUDA) return gann_cuda_expect(&result, NULL, message);
  double value = 0;
  GANN_TRY(gann_item(&value, &result));
  GANN_CHECK(isfinite(value), "%s", message);
  return GANN_OK;
}

// `count` weights as a vector that goes with `like`. Passes NULL weights.
static gann_status read_weights(gann_tensor *out, const char *op, const char *what,
                                const gann_tensor *weights, const gann_tensor *like,
                                int64_t count) {
  if (!weights) return GANN_OK;
  GANN_CHECK(gann_numel(weights) == count, "%s: needs %" PRId64 " %s weights, not %s", op, count,
             what, GANN_SIZES(weights));
  GANN_AUTO gann_tensor converted = {0}, flat = {0};
  gann_tensor view = gann_borrow(weights);
  GANN_TRY(gann_convert(&converted, &view, like->dtype, like->device));
  GANN_TRY(gann_reshape(&flat, &converted, GANN_SHAPE(count)));
  GANN_TRY(gann_contiguous(out, &flat));
  return check_weights(op, what, out);
}

static const char *class_loss_name(const gann_class_loss_options *options) {
  return options->normalizes ? "CrossEntropyCriterion" : "ClassNLLCriterion";
}

gann_status gann_refuse_label(const gann_class_problem *problem, int64_t term, double label) {
  return GANN_FAIL(GANN_INVALID,
                   "%s: row %" PRId64 " has the label %.15g, but labels run from 1 to %" PRId64,
                   class_loss_name(&problem->options), term / problem->terms_per_row + 1, label,
                   problem->scores->shape.sizes[1]);
}

// (rows, classes, ...) as (terms, classes).
static gann_status classes_last(gann_tensor *out, const gann_tensor *scores, int64_t classes) {
  int ndim = scores->shape.ndim;
  if (ndim == 2) {
    gann_alias(out, scores);
    return GANN_OK;
  }
  gann_shape order = {ndim, {0}};
  for (int axis = 1; axis < ndim; axis++) order.sizes[axis] = axis + 1 < ndim ? axis + 1 : 1;
  GANN_AUTO gann_tensor moved = {0};
  GANN_TRY(gann_permute(&moved, scores, &order));
  return gann_reshape(out, &moved, GANN_SHAPE(gann_numel(scores) / classes, classes));
}

typedef struct class_loss {
  gann_class_loss_options options;
  int64_t terms_per_row;
} class_loss;

enum { SCORES, LABELS, CLASS_WEIGHTS, SAMPLE_WEIGHTS };

static gann_status class_loss_forward(const gann_call *call) {
  const class_loss *loss = call->attributes;
  GANN_AUTO gann_tensor scores = {0}, labels = {0};
  GANN_TRY(gann_packed(&scores, call->inputs[SCORES]));
  GANN_TRY(gann_packed(&labels, call->inputs[LABELS]));
  GANN_TRY(prepare_gradient(call, SCORES));
  gann_class_problem problem = {.scores = &scores,
                                .labels = &labels,
                                .class_weights = call->inputs[CLASS_WEIGHTS],
                                .sample_weights = call->inputs[SAMPLE_WEIGHTS],
                                .terms_per_row = loss->terms_per_row,
                                .options = loss->options};
  return GANN_RUN(scores.device, gann_class_loss_kernel, call->outputs[0],
                  gann_or_null(&call->workspace[SCORES]), &problem);
}

// The weight of each term, (terms, 1), and in `classes` its label, with 1 for an ignored one.
static gann_term weigh_terms(gann_expression *e, gann_term *classes, const gann_call *call) {
  const class_loss *loss = call->attributes;
  const gann_tensor *scores = call->inputs[SCORES], *per_class = call->inputs[CLASS_WEIGHTS];
  const gann_tensor *per_row = call->inputs[SAMPLE_WEIGHTS];
  const gann_shape *column = GANN_SHAPE(scores->shape.sizes[0], 1);
  gann_term given = ex_reshape(e, call->inputs[LABELS], column);
  gann_term labels = EX(e, gann_convert, given, GANN_FLOAT64, scores->device);
  gann_term counted = ex_indicator_with(e, GANN_NE, labels, loss->options.ignored_label);
  gann_term valid = ex_shift(e, ex_mask(e, ex_shift(e, labels, -1), counted), 1);
  *classes = EX(e, gann_convert, valid, GANN_INT64, scores->device);
  gann_term weights = EX(e, gann_convert, counted, scores->dtype, scores->device);
  if (per_class) {
    gann_term upright = EX(e, gann_unsqueeze, per_class, 1);
    weights = ex_mul(e, weights, EX(e, gann_gather, upright, 0, *classes));
  }
  if (!per_row) return weights;
  gann_term rows = ex_reshape(e, weights, GANN_SHAPE(gann_numel(per_row), loss->terms_per_row));
  return ex_reshape(e, ex_mul(e, rows, EX(e, gann_unsqueeze, per_row, 1)), column);
}

// -sum(t log p) for each term, where the target t is the label, smoothed; times its weight.
static gann_term class_terms(gann_expression *e, gann_term *weights, const gann_call *call) {
  const gann_class_loss_options *options = &((const class_loss *)call->attributes)->options;
  double spread = options->smoothing / (double)call->inputs[SCORES]->shape.sizes[1];
  gann_term classes = NULL, log_p = call->inputs[SCORES];
  *weights = weigh_terms(e, &classes, call);
  if (call->inputs[CLASS_WEIGHTS] || call->inputs[SAMPLE_WEIGHTS] || !isnan(options->ignored_label))
    log_p = ex_mask(e, log_p, *weights); // a term of weight 0 may hold anything
  if (options->normalizes) log_p = EX(e, gann_softmax, log_p, 1, true);
  gann_term terms = ex_scale(e, EX(e, gann_gather, log_p, 1, classes), options->smoothing - 1);
  if (spread > 0) terms = ex_sub(e, terms, ex_scale(e, ex_sum(e, log_p, 1), spread));
  return ex_mul(e, terms, *weights);
}

static gann_status compose_class_loss(const gann_call *call) {
  const gann_class_loss_options *options = &((const class_loss *)call->attributes)->options;
  GANN_EXPRESSION(e);
  gann_term weights = NULL, loss = ex_sum(e, class_terms(e, &weights, call), GANN_ALL_AXES);
  if (options->average) loss = ex_div(e, loss, ex_nonzero(e, ex_sum(e, weights, GANN_ALL_AXES)));
  return ex_result(call->outputs[0], e, loss);
}

GANN_OP(CLASS_LOSS) = {.name = "class_loss",
                       .attributes = GANN_ATTRIBUTES(class_loss, options.normalizes,
                                                     options.average, options.smoothing,
                                                     options.ignored_label, terms_per_row),
                       .workspace_count = 1,
                       .infer = infer_loss,
                       .forward = class_loss_forward,
                       .backward = loss_backward,
                       .compose = compose_class_loss};

// Only the kernels refuse a bad label or probability, so this runs one for that alone.
static gann_status check_values(gann_call call) {
  GANN_AUTO gann_tensor loss = {0};
  call.outputs = (gann_tensor *const[]){&loss};
  bool was_recording = gann_set_recording(false);
  gann_status status = gann_apply(&call);
  gann_set_recording(was_recording);
  return status;
}

static gann_status apply_class_loss(gann_tensor *out, const gann_tensor *scores,
                                    const gann_tensor *labels, const gann_tensor *class_weights,
                                    const gann_tensor *sample_weights,
                                    const gann_class_loss_options *options, bool each_term) {
  const char *op = class_loss_name(options);
  GANN_TRY(gann_check_floating(op, scores));
  int axis = scores->shape.ndim > 1;
  int64_t rows = axis ? scores->shape.sizes[0] : 1;
  int64_t classes = scores->shape.ndim > 0 ? scores->shape.sizes[axis] : 0;
  GANN_CHECK(classes > 0, "%s: needs scores of (rows, classes), not %s", op, GANN_SIZES(scores));
  GANN_CHECK(options->smoothing >= 0 && options->smoothing <= 1,
             "%s: label smoothing runs from 0 to 1, not %g", op, options->smoothing);
  gann_shape expected = {0};
  for (int i = 0; i < scores->shape.ndim; i++)
    if (i != axis) expected.sizes[expected.ndim++] = scores->shape.sizes[i];
  GANN_TRY(check_target(op, scores, labels, &expected));

  GANN_AUTO gann_tensor terms = {0}, per_class = {0}, per_row = {0};
  GANN_TRY(read_weights(&per_class, op, "class", class_weights, scores, classes));
  GANN_TRY(read_weights(&per_row, op, "sample", sample_weights, scores, rows));
  GANN_TRY(classes_last(&terms, scores, classes));
  gann_tensor constant_labels = gann_borrow(labels);
  class_loss loss = {*options, gann_numel(labels) / gann_max(rows, 1)};
  gann_call call = {
      .op = &CLASS_LOSS,
      .attributes = &loss,
      GANN_INPUTS(&terms, &constant_labels, gann_or_null(&per_class), gann_or_null(&per_row)),
      GANN_OUTPUTS(out)};
  if (!each_term) return gann_apply(&call);
  if (gann_is_floating(labels->dtype)) GANN_TRY(check_values(call)); // else the gather does
  GANN_EXPRESSION(e);
  gann_term weights = NULL;
  return ex_result(out, e, ex_reshape(e, class_terms(e, &weights, &call), &expected));
}

gann_status gann_class_loss(gann_tensor *out, const gann_tensor *scores, const gann_tensor *labels,
                            const gann_tensor *class_weights, const gann_tensor *sample_weights,
                            const gann_class_loss_options *options) {
  return apply_class_loss(out, scores, labels, class_weights, sample_weights, options, false);
}

gann_status gann_class_loss_terms(gann_tensor *out, const gann_tensor *scores,
                                  const gann_tensor *labels, const gann_tensor *class_weights,
                                  const gann_tensor *sample_weights,
                                  const gann_class_loss_options *options) {
  return apply_class_loss(out, scores, labels, class_weights, sample_weights, options, true);
}

static const char *const POINTWISE_NAMES[GANN_POINTWISE_KIND_COUNT] = {
    "MSECriterion", "AbsCriterion", "SmoothL1Criterion", "BCECriterion", "BCEWithLogitsCriterion"};

static int64_t row_count(const gann_tensor *x) { return x->shape.ndim ? x->shape.sizes[0] : 1; }

gann_status gann_refuse_point(const gann_pointwise_problem *problem, int64_t element, double x,
                              double target) {
  bool is_target = gann_point_is_refused(problem->kind, 0, target);
  return GANN_FAIL(GANN_INVALID, "%s: row %" PRId64 " has the %s %g, which is not from 0 to 1%s",
                   POINTWISE_NAMES[problem->kind],
                   element / (gann_numel(problem->x) / row_count(problem->x)) + 1,
                   is_target ? "target" : "input", is_target ? target : x,
                   is_target ? "" : "; for logits, use nn.BCEWithLogitsCriterion");
}

// The weight of each element, left empty if all are 1, and the divisor of their weighted mean. For
// an average, the rows' weights are scaled to a sum of 1, which the host then need not read.
static gann_status weigh_elements(gann_tensor *out, double *divisor, const char *op,
                                  const gann_tensor *x, const gann_tensor *column_weights,
                                  const gann_tensor *sample_weights, bool average) {
  // Column weights on a vector make it one sample, as in Torch7.
  bool one_row = x->shape.ndim == 1 && column_weights && gann_numel(column_weights) > 1;
  int64_t rows = one_row ? 1 : row_count(x), columns = gann_numel(x) / gann_max(rows, 1);
  *divisor = (double)gann_numel(x);
  if (gann_numel(x) == 0 || (!column_weights && !sample_weights)) return GANN_OK;
  GANN_AUTO gann_tensor per_column = {0}, per_row = {0}, upright = {0};
  GANN_TRY(read_weights(&per_column, op, "column", column_weights, x, columns));
  GANN_TRY(read_weights(&per_row, op, "sample", sample_weights, x, rows));
  GANN_TRY(gann_full(out, GANN_SHAPE(rows, columns), 1, x->dtype, x->device));
  if (column_weights) GANN_TRY(gann_binary_in_place(out, GANN_MUL, &per_column, 1));
  if (!sample_weights) return GANN_OK;
  GANN_EXPRESSION(e);
  gann_term shares = &per_row;
  if (average) shares = ex_div(e, shares, ex_nonzero(e, ex_sum(e, shares, GANN_ALL_AXES)));
  *divisor = (double)columns;
  GANN_TRY(ex_result(&upright, e, EX(e, gann_unsqueeze, shares, 1)));
  return gann_binary_in_place(out, GANN_MUL, &upright, 1);
}

typedef struct pointwise_loss {
  gann_pointwise_kind kind;
  double scale;
} pointwise_loss;

enum { INPUT, TARGET, WEIGHTS };

static gann_status pointwise_forward(const gann_call *call) {
  const pointwise_loss *loss = call->attributes;
  GANN_AUTO gann_tensor x = {0}, target = {0};
  GANN_TRY(gann_packed(&x, call->inputs[INPUT]));
  GANN_TRY(gann_packed(&target, call->inputs[TARGET]));
  GANN_TRY(prepare_gradient(call, INPUT));
  GANN_TRY(prepare_gradient(call, TARGET));
  gann_pointwise_problem problem = {loss->kind, &x, &target, call->inputs[WEIGHTS], loss->scale};
  return GANN_RUN(x.device, gann_pointwise_loss_kernel, call->outputs[0],
                  gann_or_null(&call->workspace[INPUT]), gann_or_null(&call->workspace[TARGET]),
                  &problem);
}

static gann_term floored_log(gann_expression *e, gann_term p) {
  return ex_unary(e, GANN_LOG, ex_shift(e, p, GANN_ENTROPY_FLOOR));
}

// gann_loss_at, on tensors.
static gann_term pointwise_terms(gann_expression *e, gann_pointwise_kind kind, gann_term x,
                                 gann_term target) {
  if (kind == GANN_BINARY_ENTROPY_OF_LOGITS)
    return ex_sub(e, EX(e, gann_unary, GANN_SOFTPLUS, x, 1, 0), ex_mul(e, x, target));
  if (kind == GANN_BINARY_ENTROPY) {
    gann_term yes = ex_mul(e, target, floored_log(e, x));
    gann_term no = ex_mul(e, ex_complement(e, target), floored_log(e, ex_complement(e, x)));
    return ex_unary(e, GANN_NEG, ex_add(e, yes, no));
  }
  gann_term error = ex_sub(e, x, target);
  if (kind == GANN_SQUARED_ERROR) return ex_mul(e, error, error);
  if (kind == GANN_ABSOLUTE_ERROR) return ex_unary(e, GANN_ABS, error);
  gann_term slope = EX(e, gann_unary, GANN_CLAMP, error, -1, 1);
  return ex_mul(e, slope, ex_sub(e, error, ex_scale(e, slope, 0.5)));
}

static gann_term weighted_terms(gann_expression *e, const gann_call *call) {
  const pointwise_loss *loss = call->attributes;
  gann_term x = call->inputs[INPUT], weights = call->inputs[WEIGHTS];
  const gann_shape *shape = weights ? &weights->shape : &x->shape;
  gann_term target = ex_reshape(e, call->inputs[TARGET], shape);
  if (weights) { // a term of weight 0 may hold anything
    x = ex_mask(e, ex_reshape(e, x, shape), weights);
    target = ex_mask(e, target, weights);
  }
  gann_term terms = pointwise_terms(e, loss->kind, x, target);
  return weights ? ex_mul(e, terms, weights) : terms;
}

static gann_status compose_pointwise(const gann_call *call) {
  GANN_EXPRESSION(e);
  gann_term total = ex_sum(e, weighted_terms(e, call), GANN_ALL_AXES);
  double scale = ((const pointwise_loss *)call->attributes)->scale;
  return ex_result(call->outputs[0], e, ex_scale(e, total, scale));
}

GANN_OP(POINTWISE_LOSS) = {.name = "pointwise_loss",
                           .attributes = GANN_ATTRIBUTES(pointwise_loss, kind, scale),
                           .workspace_count = 2,
                           .infer = infer_loss,
                           .forward = pointwise_forward,
                           .backward = loss_backward,
                           .compose = compose_pointwise};

static gann_status apply_pointwise(gann_tensor *out, gann_pointwise_kind kind, const gann_tensor *x,
                                   const gann_tensor *target, const gann_tensor *column_weights,
                                   const gann_tensor *sample_weights, bool average,
                                   bool each_term) {
  GANN_CHECK(kind < GANN_POINTWISE_KIND_COUNT, "there is no pointwise loss %u", kind);
  const char *op = POINTWISE_NAMES[kind];
  GANN_TRY(gann_check_floating(op, x));
  GANN_TRY(check_target(op, x, target, &x->shape));

  GANN_AUTO gann_tensor converted = {0}, weights = {0};
  double divisor = 0;
  GANN_TRY(weigh_elements(&weights, &divisor, op, x, column_weights, sample_weights, average));
  GANN_TRY(gann_convert(&converted, target, x->dtype, x->device));
  pointwise_loss loss = {kind, average && divisor > 0 ? 1 / divisor : 1};
  gann_call call = {.op = &POINTWISE_LOSS,
                    .attributes = &loss,
                    GANN_INPUTS(x, &converted, gann_or_null(&weights)),
                    GANN_OUTPUTS(out)};
  if (!each_term) return gann_apply(&call);
  if (kind >= GANN_BINARY_ENTROPY) GANN_TRY(check_values(call));
  GANN_EXPRESSION(e);
  return ex_result(out, e, ex_reshape(e, weighted_terms(e, &call), &x->shape));
}

gann_status gann_pointwise_loss(gann_tensor *out, gann_pointwise_kind kind, const gann_tensor *x,
                                const gann_tensor *target, const gann_tensor *column_weights,
                                const gann_tensor *sample_weights, bool average) {
  return apply_pointwise(out, kind, x, target, column_weights, sample_weights, average, false);
}

gann_status gann_pointwise_loss_terms(gann_tensor *out, gann_pointwise_kind kind,
                                      const gann_tensor *x, const gann_tensor *target,
                                      const gann_tensor *column_weights,
                                      const gann_tensor *sample_weights) {
  return apply_pointwise(out, kind, x, target, column_weights, sample_weights, false, true);
}
