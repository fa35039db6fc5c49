// Losses. Their kernels give the gradient with the value, which leaves backward one scaling to do.
#include <inttypes.h>

#include "core/autograd.h"
#include "gann/ops.h"
#include "nn/loss_formulas.h"
#include "nn/loss_kernels.h"

static gann_status loss_backward(const gann_backward_call *call) {
  for (int i = 0; i < call->input_count; i++)
    if (call->grads[i]) GANN_TRY(gann_mul(call->grads[i], &call->saved[i], call->grad));
  return GANN_OK;
}

static const gann_op LOSS = {.name = "a criterion", .backward = loss_backward};

// Room for x's gradient, if it can be asked for.
static gann_status make_gradient(gann_tensor *grad, const gann_tensor *x) {
  return GANN_WILL_RECORD(x) ? gann_new(grad, x, &x->shape) : GANN_OK;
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

// `count` weights as a vector that goes with `like`, and their sum. Passes NULL weights.
static gann_status read_weights(gann_tensor *out, double *sum, const char *op, const char *what,
                                const gann_tensor *weights, const gann_tensor *like,
                                int64_t count) {
  *sum = (double)count;
  if (!weights) return GANN_OK;
  GANN_CHECK(gann_numel(weights) == count, "%s: needs %" PRId64 " %s weights, not %s", op, count,
             what, GANN_SIZES(weights));
  GANN_AUTO gann_tensor converted = {0}, flat = {0}, total = {0}, least = {0}, where = {0};
  gann_tensor view = gann_borrow(weights);
  GANN_TRY(gann_convert(&converted, &view, like->dtype, like->device));
  GANN_TRY(gann_reshape(&flat, &converted, GANN_SHAPE(count)));
  GANN_TRY(gann_contiguous(out, &flat));
  if (count == 0) return GANN_OK;
  double smallest = 0;
  GANN_TRY(gann_sum(&total, out, GANN_ALL_AXES));
  GANN_TRY(gann_item(sum, &total));
  GANN_TRY(gann_extreme(&least, &where, out, 0, false));
  GANN_TRY(gann_item(&smallest, &least));
  GANN_CHECK(smallest >= 0 && isfinite(*sum), "%s: %s weights must be finite and not negative", op,
             what);
  return GANN_OK;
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

gann_status gann_class_loss(gann_tensor *out, const gann_tensor *scores, const gann_tensor *labels,
                            const gann_tensor *class_weights, const gann_tensor *sample_weights,
                            const gann_class_loss_options *options) {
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

  GANN_AUTO gann_tensor terms = {0}, packed = {0}, packed_labels = {0}, grad = {0};
  GANN_AUTO gann_tensor per_class = {0}, per_row = {0};
  double sum = 0;
  GANN_TRY(read_weights(&per_class, &sum, op, "class", class_weights, scores, classes));
  GANN_TRY(read_weights(&per_row, &sum, op, "sample", sample_weights, scores, rows));
  GANN_TRY(classes_last(&terms, scores, classes));
  GANN_TRY(gann_packed(&packed, &terms));
  GANN_TRY(gann_packed(&packed_labels, labels));
  GANN_TRY(make_gradient(&grad, &terms));
  GANN_TRY(gann_new(out, scores, &(gann_shape){0}));
  gann_class_problem problem = {.scores = &packed,
                                .labels = &packed_labels,
                                .class_weights = gann_or_null(&per_class),
                                .sample_weights = gann_or_null(&per_row),
                                .terms_per_row = gann_numel(labels) / gann_max(rows, 1),
                                .options = *options};
  GANN_TRY(GANN_RUN(scores->device, gann_class_loss_kernel, out, gann_or_null(&grad), &problem));
  return GANN_RECORD(out, &LOSS, GANN_INPUTS(&terms), GANN_SAVED(gann_or_null(&grad)));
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

// The weight of each element, left empty if all are 1, and the divisor of their weighted mean.
static gann_status weigh_elements(gann_tensor *out, double *divisor, const char *op,
                                  const gann_tensor *x, const gann_tensor *column_weights,
                                  const gann_tensor *sample_weights) {
  // Column weights on a vector make it one sample, as in Torch7.
  bool one_row = x->shape.ndim == 1 && column_weights && gann_numel(column_weights) > 1;
  int64_t rows = one_row ? 1 : row_count(x), columns = gann_numel(x) / gann_max(rows, 1);
  *divisor = (double)gann_numel(x);
  if (gann_numel(x) == 0 || (!column_weights && !sample_weights)) return GANN_OK;
  GANN_AUTO gann_tensor per_column = {0}, per_row = {0}, upright = {0};
  double sum = 0;
  GANN_TRY(read_weights(&per_column, &sum, op, "column", column_weights, x, columns));
  GANN_TRY(read_weights(&per_row, &sum, op, "sample", sample_weights, x, rows));
  *divisor = sum * (double)columns;
  GANN_TRY(gann_full(out, GANN_SHAPE(rows, columns), 1, x->dtype, x->device));
  if (column_weights) GANN_TRY(gann_binary_in_place(out, GANN_MUL, &per_column, 1));
  if (!sample_weights) return GANN_OK;
  GANN_TRY(gann_unsqueeze(&upright, &per_row, 1));
  return gann_binary_in_place(out, GANN_MUL, &upright, 1);
}

gann_status gann_pointwise_loss(gann_tensor *out, gann_pointwise_kind kind, const gann_tensor *x,
                                const gann_tensor *target, const gann_tensor *column_weights,
                                const gann_tensor *sample_weights, bool average) {
  GANN_CHECK(kind < GANN_POINTWISE_KIND_COUNT, "there is no pointwise loss %u", kind);
  const char *op = POINTWISE_NAMES[kind];
  GANN_TRY(gann_check_floating(op, x));
  GANN_TRY(check_target(op, x, target, &x->shape));

  GANN_AUTO gann_tensor converted = {0}, packed = {0}, packed_target = {0}, weights = {0};
  GANN_AUTO gann_tensor grad = {0}, target_grad = {0};
  double divisor = 0;
  GANN_TRY(weigh_elements(&weights, &divisor, op, x, column_weights, sample_weights));
  GANN_TRY(gann_convert(&converted, target, x->dtype, x->device));
  GANN_TRY(gann_packed(&packed, x));
  GANN_TRY(gann_packed(&packed_target, &converted));
  GANN_TRY(make_gradient(&grad, x));
  GANN_TRY(make_gradient(&target_grad, &converted));
  GANN_TRY(gann_new(out, x, &(gann_shape){0}));
  gann_pointwise_problem problem = {kind, &packed, &packed_target, gann_or_null(&weights),
                                    average && divisor > 0 ? 1 / divisor : 1};
  GANN_TRY(GANN_RUN(x->device, gann_pointwise_loss_kernel, out, gann_or_null(&grad),
                    gann_or_null(&target_grad), &problem));
  return GANN_RECORD(out, &LOSS, GANN_INPUTS(x, &converted),
                     GANN_SAVED(gann_or_null(&grad), gann_or_null(&target_grad)));
}
