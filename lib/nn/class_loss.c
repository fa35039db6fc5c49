// Losses of scores against labels.
#include <inttypes.h>
#include <math.h>

#include "nn/loss.h"
#include "ops/expression.h"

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
  GANN_TRY(gann_prepare_loss_gradient(call, SCORES));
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
                       .infer = gann_infer_loss,
                       .forward = class_loss_forward,
                       .backward = gann_loss_backward,
                       .compose = compose_class_loss};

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
  GANN_TRY(gann_check_loss_target(op, scores, labels, &expected));

  GANN_AUTO gann_tensor terms = {0}, per_class = {0}, per_row = {0};
  GANN_TRY(gann_read_loss_weights(&per_class, op, "class", class_weights, scores, classes));
  GANN_TRY(gann_read_loss_weights(&per_row, op, "sample", sample_weights, scores, rows));
  GANN_TRY(classes_last(&terms, scores, classes));
  gann_tensor constant_labels = gann_borrow(labels);
  class_loss loss = {*options, gann_numel(labels) / gann_max(rows, 1)};
  gann_call call = {
      .op = &CLASS_LOSS,
      .attributes = &loss,
      GANN_INPUTS(&terms, &constant_labels, gann_or_null(&per_class), gann_or_null(&per_row)),
      GANN_OUTPUTS(out)};
  if (!each_term) return gann_apply(&call);
  if (gann_is_floating(labels->dtype))
    GANN_TRY(gann_check_loss_values(call)); // else the gather does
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
