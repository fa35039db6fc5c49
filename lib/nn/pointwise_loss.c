// Losses that compare each element with its own target.
#include <inttypes.h>

#include "nn/loss.h"
#include "nn/loss_formulas.h"
#include "ops/expression.h"

static int64_t row_count(const gann_tensor *x) { return x->shape.ndim ? x->shape.sizes[0] : 1; }

gann_status gann_refuse_point(const gann_pointwise_problem *problem, int64_t element, double x,
                              double target) {
  bool is_target = gann_point_is_refused(problem->kind, 0, target);
  return GANN_FAIL(GANN_INVALID, "%s: row %" PRId64 " has the %s %g, which is not %s%s",
                   gann_pointwise_name(problem->kind),
                   element / (gann_numel(problem->x) / row_count(problem->x)) + 1,
                   is_target ? "target" : "input", is_target ? target : x,
                   gann_pointwise_range(problem->kind),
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
  GANN_TRY(gann_read_loss_weights(&per_column, op, "column", column_weights, x, columns));
  GANN_TRY(gann_read_loss_weights(&per_row, op, "sample", sample_weights, x, rows));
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
  double margin, scale;
} pointwise_loss;

enum { INPUT, TARGET, WEIGHTS };

static gann_status pointwise_forward(const gann_call *call) {
  const pointwise_loss *loss = call->attributes;
  GANN_AUTO gann_tensor x = {0}, target = {0};
  GANN_TRY(gann_packed(&x, call->inputs[INPUT]));
  GANN_TRY(gann_packed(&target, call->inputs[TARGET]));
  GANN_TRY(gann_prepare_loss_gradient(call, INPUT));
  GANN_TRY(gann_prepare_loss_gradient(call, TARGET));
  gann_pointwise_problem problem = {loss->kind,  &x,          &target, call->inputs[WEIGHTS],
                                    loss->scale, loss->margin};
  return GANN_RUN(x.device, gann_pointwise_loss_kernel, call->outputs[0],
                  gann_or_null(&call->workspace[INPUT]), gann_or_null(&call->workspace[TARGET]),
                  &problem);
}

static gann_term floored_log(gann_expression *e, gann_term p) {
  return ex_unary(e, GANN_LOG, ex_shift(e, p, GANN_ENTROPY_FLOOR));
}

// gann_margin_loss_at, on tensors.
static gann_term margin_terms(gann_expression *e, const pointwise_loss *loss, gann_term x,
                              gann_term target) {
  bool is_cosine = loss->kind == GANN_COSINE_EMBEDDING, embeds = loss->kind >= GANN_HINGE_EMBEDDING;
  gann_term score = embeds ? x : ex_mul(e, x, target);
  gann_term excess = is_cosine ? ex_shift(e, x, -loss->margin)
                               : ex_shift(e, ex_unary(e, GANN_NEG, score), loss->margin);
  gann_term hinge = ex_unary(e, GANN_RECTIFY, excess);
  if (!embeds) return hinge;
  gann_term pulls = ex_indicator_with(e, GANN_GT, target, 0),
            pulled = is_cosine ? ex_complement(e, x) : x;
  return EX(e, gann_where, pulls, pulled, hinge);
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
  gann_term terms = loss->kind >= GANN_MARGIN ? margin_terms(e, loss, x, target)
                                              : pointwise_terms(e, loss->kind, x, target);
  return weights ? ex_mul(e, terms, weights) : terms;
}

static gann_status compose_pointwise(const gann_call *call) {
  GANN_EXPRESSION(e);
  gann_term total = ex_sum(e, weighted_terms(e, call), GANN_ALL_AXES);
  double scale = ((const pointwise_loss *)call->attributes)->scale;
  return ex_result(call->outputs[0], e, ex_scale(e, total, scale));
}

GANN_OP(POINTWISE_LOSS) = {.name = "pointwise_loss",
                           .attributes = GANN_ATTRIBUTES(pointwise_loss, kind, margin, scale),
                           .workspace_count = 2,
                           .infer = gann_infer_loss,
                           .forward = pointwise_forward,
                           .backward = gann_loss_backward,
                           .compose = compose_pointwise};

// The kernels take contiguous tensors, so both go in the order in which x's axes lie in memory. The
// first axis must stay first if a row has a weight, or may be named in an error.
static gann_status in_order_of_input(gann_tensor *x, gann_tensor *target, bool keeps_rows) {
  if (gann_is_contiguous(x)) return GANN_OK;
  int order[GANN_MAX_DIMS];
  gann_memory_order(order, x);
  if (keeps_rows && order[0] != 0) return GANN_OK;
  gann_shape axes = {.ndim = x->shape.ndim};
  for (int i = 0; i < axes.ndim; i++) axes.sizes[i] = order[i];
  GANN_AUTO gann_tensor given = {0}, alike = {0};
  gann_move(&given, x);
  GANN_TRY(gann_permute(x, &given, &axes));
  GANN_TRY(gann_reshape(&alike, target, &given.shape));
  gann_release(target);
  return gann_permute(target, &alike, &axes);
}

// `loss` has its kind and margin.
static gann_status apply_pointwise(gann_tensor *out, pointwise_loss loss, const gann_tensor *x,
                                   const gann_tensor *target, const gann_tensor *column_weights,
                                   const gann_tensor *sample_weights, bool average,
                                   bool each_term) {
  const char *op = gann_pointwise_name(loss.kind);
  GANN_TRY(gann_check_floating(op, x));
  GANN_TRY(gann_check_loss_target(op, x, target, &x->shape));

  GANN_AUTO gann_tensor input = {0}, converted = {0}, weights = {0};
  double divisor = 0;
  GANN_TRY(weigh_elements(&weights, &divisor, op, x, column_weights, sample_weights, average));
  GANN_TRY(gann_convert(&converted, target, x->dtype, x->device));
  gann_alias(&input, x);
  if (!each_term && !column_weights)
    GANN_TRY(
        in_order_of_input(&input, &converted, sample_weights || loss.kind >= GANN_BINARY_ENTROPY));
  loss.scale = average && divisor > 0 ? 1 / divisor : 1;
  gann_call call = {.op = &POINTWISE_LOSS,
                    .attributes = &loss,
                    GANN_INPUTS(&input, &converted, gann_or_null(&weights)),
                    GANN_OUTPUTS(out)};
  if (!each_term) return gann_apply(&call);
  if (loss.kind >= GANN_BINARY_ENTROPY) GANN_TRY(gann_check_loss_values(call));
  GANN_EXPRESSION(e);
  return ex_result(out, e, ex_reshape(e, weighted_terms(e, &call), &x->shape));
}

gann_status gann_pointwise_loss(gann_tensor *out, gann_pointwise_kind kind, const gann_tensor *x,
                                const gann_tensor *target, const gann_tensor *column_weights,
                                const gann_tensor *sample_weights, bool average) {
  GANN_CHECK(kind < GANN_MARGIN, "there is no pointwise loss %u", kind);
  return apply_pointwise(out, (pointwise_loss){.kind = kind}, x, target, column_weights,
                         sample_weights, average, false);
}

gann_status gann_pointwise_loss_terms(gann_tensor *out, gann_pointwise_kind kind,
                                      const gann_tensor *x, const gann_tensor *target,
                                      const gann_tensor *column_weights,
                                      const gann_tensor *sample_weights) {
  GANN_CHECK(kind < GANN_MARGIN, "there is no pointwise loss %u", kind);
  return apply_pointwise(out, (pointwise_loss){.kind = kind}, x, target, column_weights,
                         sample_weights, false, true);
}

static gann_status apply_margin(gann_tensor *out, pointwise_loss loss, const gann_tensor *x,
                                const gann_tensor *target, const gann_tensor *sample_weights,
                                bool average, bool each_term) {
  GANN_CHECK(loss.kind >= GANN_MARGIN && loss.kind < GANN_POINTWISE_KIND_COUNT,
             "there is no loss %u with a margin", loss.kind);
  gann_tensor signs = gann_borrow(target);
  return apply_pointwise(out, loss, x, &signs, NULL, sample_weights, average, each_term);
}

gann_status gann_margin_loss(gann_tensor *out, gann_pointwise_kind kind, double margin,
                             const gann_tensor *x, const gann_tensor *target,
                             const gann_tensor *sample_weights, bool average) {
  return apply_margin(out, (pointwise_loss){kind, .margin = margin}, x, target, sample_weights,
                      average, false);
}

gann_status gann_margin_loss_terms(gann_tensor *out, gann_pointwise_kind kind, double margin,
                                   const gann_tensor *x, const gann_tensor *target,
                                   const gann_tensor *sample_weights) {
  return apply_margin(out, (pointwise_loss){kind, .margin = margin}, x, target, sample_weights,
                      false, true);
}
