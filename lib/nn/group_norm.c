// Layer, RMS and group normalisation. A layer norm is a group norm of rows, with one group.
#include "gann/group_norm.h"

#include <inttypes.h>
#include <math.h>

#include "algebra/algebra.h"
#include "core/op.h"
#include "nn/group_norm_kernels.h"
#include "nn/image.h"
#include "nn/norm_math.h"
#include "ops/expression.h"

typedef struct grouping {
  gann_sample_norm options;
  int64_t groups;
  bool channels_last;
} grouping;

// gamma and beta are matrices, with a column for each channel.
enum { INPUT, GAMMA, BETA };

static int64_t channels_of(const gann_tensor *x, const grouping *norm) {
  return x->shape.sizes[gann_channel_axis(&x->shape, norm->channels_last)];
}

// Whether the kernels take x as a plane for each channel. Otherwise its channels go last in memory.
static bool is_planar(const gann_tensor *x, const grouping *norm) {
  return !norm->channels_last && gann_is_contiguous(x);
}

// `values`, in the order of memory that the kernels use for x.
static gann_status arrange(gann_tensor *out, const gann_tensor *values, const gann_tensor *x,
                           const grouping *norm) {
  return is_planar(x, norm) ? gann_packed(out, values)
                            : gann_as_image(out, values, norm->channels_last);
}

static gann_status lay_out(gann_tensor *out, const gann_tensor *x, const grouping *norm) {
  return is_planar(x, norm) ? gann_lay_out(out, x, &x->shape)
                            : gann_lay_out_image(out, x, &x->shape, norm->channels_last);
}

static gann_group_norm_call sizes_of(const gann_tensor *x, const grouping *norm) {
  int64_t channels = channels_of(x, norm), cells = gann_numel(x) / x->shape.sizes[0] / channels;
  return (gann_group_norm_call){.blades = norm->options.blades,
                                .batch = x->shape.sizes[0] / norm->options.blades,
                                .outer = is_planar(x, norm) ? 1 : cells,
                                .channels = channels,
                                .inner = is_planar(x, norm) ? cells : 1,
                                .groups = norm->groups,
                                .centres = norm->options.kind != GANN_ROOT_MEAN_SQUARE,
                                .whitens = norm->options.kind == GANN_WHITEN,
                                .epsilon = norm->options.epsilon};
}

static gann_status pack_or_fill(gann_tensor *out, const gann_tensor *given, double value,
                                const gann_group_norm_call *sizes) {
  if (given && given->storage) return gann_packed(out, given);
  return gann_full(out, GANN_SHAPE(sizes->blades, sizes->channels), value, sizes->x->dtype,
                   sizes->x->device);
}

static gann_status infer(const gann_call *call) {
  return lay_out(call->outputs[0], call->inputs[INPUT], call->attributes);
}

static gann_status forward(const gann_call *call) {
  const gann_tensor *x = call->inputs[INPUT];
  GANN_AUTO gann_tensor values = {0}, gamma = {0}, beta = {0};
  gann_group_norm_call norm = sizes_of(x, call->attributes);
  norm.x = &values, norm.gamma = &gamma, norm.moments = call->workspace;
  gann_save_input(call, INPUT);
  gann_save_input(call, GAMMA);
  GANN_TRY(arrange(&values, x, x, call->attributes));
  GANN_TRY(pack_or_fill(&gamma, call->inputs[GAMMA], 1, &norm));
  GANN_TRY(pack_or_fill(&beta, call->inputs[BETA], 0, &norm));
  const gann_shape *whitening =
      GANN_SHAPE(norm.batch, norm.groups, norm.blades * (norm.blades + 1));
  GANN_TRY(norm.whitens
               ? gann_empty(call->workspace, whitening, GANN_FLOAT64, x->device)
               : gann_new(call->workspace, x, GANN_SHAPE(norm.blades, norm.batch, norm.groups, 2)));
  return GANN_RUN(x->device, gann_group_norm_kernel, call->outputs[0], &norm, &beta);
}

static gann_status backward(const gann_backward_call *call) {
  const gann_tensor *x = &call->inputs[INPUT];
  GANN_AUTO gann_tensor values = {0}, gamma = {0}, grad = {0}, grad_x = {0}, sums = {0};
  gann_group_norm_call norm = sizes_of(x, call->attributes);
  norm.x = &values, norm.gamma = &gamma, norm.moments = call->workspace;
  GANN_TRY(arrange(&values, x, x, call->attributes));
  GANN_TRY(arrange(&grad, call->grad, x, call->attributes));
  GANN_TRY(pack_or_fill(&gamma, &call->inputs[GAMMA], 1, &norm));
  GANN_TRY(lay_out(&grad_x, x, call->attributes));
  GANN_TRY(gann_allocate(&grad_x));
  GANN_TRY(GANN_RUN(x->device, gann_group_norm_backward_kernel, &grad_x, &sums, &norm, &grad));
  if (call->grads[INPUT]) gann_move(call->grads[INPUT], &grad_x);

  GANN_EXPRESSION(e);
  for (int i = GAMMA; i <= BETA; i++) {
    if (!call->grads[i]) continue;
    gann_term total = ex_sum(e, EX(e, gann_select, &sums, 0, i - GAMMA), 1);
    if (norm.whitens && i == BETA) total = EX(e, gann_narrow, total, 0, 0, norm.blades);
    GANN_TRY(ex_result(call->grads[i], e, ex_reshape(e, total, &call->inputs[i].shape)));
  }
  return GANN_OK;
}

// The next three take and give (blades, batch, cells, groups, channels of a group).

static gann_term group_mean(gann_expression *e, gann_term x, const gann_shape *shape) {
  return ex_scale(e, ex_sum(e, ex_sum(e, x, 4), 2),
                  1 / (double)(shape->sizes[2] * shape->sizes[4]));
}

static gann_term standardize(gann_expression *e, gann_term x, const gann_shape *shape,
                             const gann_sample_norm *options) {
  if (options->kind != GANN_ROOT_MEAN_SQUARE) x = ex_sub(e, x, group_mean(e, x, shape));
  gann_term variance = ex_shift(e, group_mean(e, ex_mul(e, x, x), shape), options->epsilon);
  return ex_mul(e, x, ex_unary(e, GANN_RSQRT, variance));
}

// A batch norm whitens each channel over the samples. So each group of each sample becomes one of
// its channels, and the group's values become its samples.
static gann_term whiten(gann_expression *e, gann_term x, const gann_shape *shape,
                        const gann_sample_norm *options) {
  const int64_t *sizes = shape->sizes, blades = sizes[0], groups = sizes[1] * sizes[3];
  gann_normalization norm = {.blades = options->blades,
                             .whiten = true,
                             .training = true,
                             .epsilon = options->epsilon,
                             .negative_slope = 1};
  gann_term mean = EX(e, gann_new_zeros, x, GANN_SHAPE(blades, groups));
  gann_term spread = EX(e, gann_new_zeros, x, GANN_SHAPE(blades * (blades + 1) / 2, groups));
  gann_term rows =
      ex_reshape(e, EX(e, gann_permute, x, GANN_SHAPE(0, 2, 4, 1, 3)), GANN_SHAPE(-1, groups));
  gann_term white =
      ex_reshape(e, EX(e, gann_batch_norm, rows, NULL, NULL, mean, spread, &norm, NULL),
                 GANN_SHAPE(blades, sizes[2], sizes[4], sizes[1], sizes[3]));
  return EX(e, gann_permute, white, GANN_SHAPE(0, 3, 1, 4, 2));
}

// gamma x + beta on (blades, rows, channels), where gamma has each channel's symmetric matrix. That
// is what a batch norm computes if its mean is 0, and its covariance and epsilon add up to I.
static gann_term mix_blades(gann_expression *e, gann_term x, const gann_group_norm_call *sizes,
                            const gann_tensor *gamma, const gann_tensor *beta) {
  const int blades = (int)sizes->blades, entries = blades * (blades + 1) / 2;
  gann_normalization norm = {.blades = blades, .whiten = true, .epsilon = 0.5, .negative_slope = 1};
  double halves[GANN_MAX_BLADES * (GANN_MAX_BLADES + 1) / 2] = {0};
  for (int i = 0; i < blades; i++) halves[gann_triangle_index(blades, i, i)] = 0.5;
  gann_term spread = EX(e, gann_from_doubles, halves, GANN_SHAPE(entries, 1), gamma->dtype);
  spread = EX(e, gann_convert, spread, gamma->dtype, gamma->device);
  spread = EX(e, gann_expand, spread, &gamma->shape);
  spread = EX(e, gann_packed, spread);
  gann_term mean = EX(e, gann_new_zeros, gamma, GANN_SHAPE(blades, sizes->channels));
  gann_term rows = ex_reshape(e, x, GANN_SHAPE(-1, sizes->channels));
  return EX(e, gann_batch_norm, rows, gamma, beta, mean, spread, &norm, NULL);
}

static gann_status compose(const gann_call *call) {
  const grouping *norm = call->attributes;
  const gann_sample_norm *options = &norm->options;
  const gann_tensor *gamma = call->inputs[GAMMA], *beta = call->inputs[BETA];
  GANN_AUTO gann_tensor x = {0};
  GANN_TRY(gann_to_channels_last(&x, call->inputs[INPUT], norm->channels_last));
  gann_group_norm_call sizes = sizes_of(call->inputs[INPUT], norm);
  const gann_shape *grouped = GANN_SHAPE(sizes.blades, sizes.batch, sizes.outer * sizes.inner,
                                         sizes.groups, sizes.channels / sizes.groups);
  const gann_shape *by_channel = GANN_SHAPE(sizes.blades, -1, sizes.channels);
  bool whitens = options->kind == GANN_WHITEN;

  GANN_EXPRESSION(e);
  gann_term y = (whitens ? whiten : standardize)(e, ex_reshape(e, &x, grouped), grouped, options);
  y = ex_reshape(e, y, by_channel);
  if (whitens && gamma) {
    y = mix_blades(e, y, &sizes, gamma, beta);
  } else {
    if (gamma) y = ex_mul(e, y, ex_reshape(e, gamma, by_channel));
    if (beta) y = ex_add(e, y, ex_reshape(e, beta, by_channel));
  }
  y = ex_reshape(e, y, &x.shape);
  return ex_result(call->outputs[0], e, EX(e, gann_from_channels_last, y, norm->channels_last));
}

static bool is_fused(const gann_call *call) {
  const grouping *norm = call->attributes;
  const int blades = norm->options.blades;
  const bool can_whiten = call->inputs[INPUT]->device == GANN_CPU && call->inputs[GAMMA] &&
                          (blades == 2 || blades == 4 || blades == GANN_MOST_WHITENED_BLADES);
  return (norm->options.kind != GANN_WHITEN || can_whiten) && gann_runs_tuned(call->inputs[INPUT]);
}

GANN_OP(GROUP_NORM) = {.name = "group_norm",
                       .attributes = GANN_ATTRIBUTES(grouping, options.kind, options.blades,
                                                     options.epsilon, groups, channels_last),
                       .workspace_count = 1,
                       .infer = infer,
                       .forward = forward,
                       .backward = backward,
                       .compose = compose,
                       .is_fused = is_fused};

// Checks that gamma or beta has `rows` rows of the given sizes, and views it as a matrix.
static gann_status as_matrix(gann_tensor *out, const char *op, const char *what,
                             const gann_tensor *given, int64_t rows, const gann_shape *sizes,
                             const gann_tensor *x) {
  if (!given) return GANN_OK;
  GANN_TRY(gann_check_alike(op, x, given));
  gann_shape expected = *sizes;
  if ((rows > 1 || given->shape.ndim > sizes->ndim) && sizes->ndim < GANN_MAX_DIMS) {
    expected = (gann_shape){sizes->ndim + 1, {rows}};
    for (int axis = 0; axis < sizes->ndim; axis++) expected.sizes[axis + 1] = sizes->sizes[axis];
  }
  GANN_CHECK(gann_same_shape(&given->shape, &expected),
             "%s: the input has %s channels, so %s must be %s, not %s", op,
             gann_describe_shape(sizes).text, what, gann_describe_shape(&expected).text,
             GANN_SIZES(given));
  return gann_reshape(out, given, GANN_SHAPE(rows, gann_numel(given) / rows));
}

// `sizes` are those of one blade of gamma and beta.
static gann_status normalize(gann_tensor *out, const char *op, const gann_tensor *x,
                             gann_norm_affine affine, const gann_shape *sizes, grouping norm) {
  gann_sample_norm *options = &norm.options;
  GANN_CHECK((unsigned)options->kind <= GANN_WHITEN, "%s: there is no kind %d", op, options->kind);
  GANN_CHECK(options->epsilon > 0 && isfinite(options->epsilon),
             "%s: epsilon is %g, but must be above 0", op, options->epsilon);
  int64_t blades = options->blades;
  if (options->kind == GANN_WHITEN && blades == 1) options->kind = GANN_STANDARDIZE;
  int64_t gamma_rows = options->kind == GANN_WHITEN ? blades * (blades + 1) / 2 : blades;
  GANN_AUTO gann_tensor gamma = {0}, beta = {0};
  GANN_TRY(as_matrix(&gamma, op, "the scale", affine.gamma, gamma_rows, sizes, x));
  GANN_TRY(as_matrix(&beta, op, "the shift", affine.beta, blades, sizes, x));
  if (gann_numel(x) == 0) return gann_clone(out, x);
  return GANN_APPLY(out, &GROUP_NORM, &norm, x, gann_or_null(&gamma), gann_or_null(&beta));
}

gann_status gann_group_norm(gann_tensor *out, const gann_tensor *x,
                            const gann_tensor *gamma_or_null, const gann_tensor *beta_or_null,
                            int64_t groups, bool channels_last, const gann_sample_norm *options) {
  const char *op = "group norm";
  GANN_TRY(gann_check_image(op, x, options->blades, -1));
  grouping norm = {*options, groups, channels_last};
  int64_t channels = channels_of(x, &norm);
  GANN_CHECK(groups > 0 && channels % groups == 0,
             "%s: the input is %s, whose %" PRId64 " channels do not make %" PRId64 " groups", op,
             GANN_SIZES(x), channels, groups);
  return normalize(out, op, x, (gann_norm_affine){gamma_or_null, beta_or_null},
                   GANN_SHAPE(channels), norm);
}

gann_status gann_layer_norm(gann_tensor *out, const gann_tensor *x,
                            const gann_tensor *gamma_or_null, const gann_tensor *beta_or_null,
                            const gann_shape *sizes, const gann_sample_norm *options) {
  const char *op = "layer norm";
  int leading = x->shape.ndim - sizes->ndim;
  bool fits = sizes->ndim > 0 && leading >= (options->blades > 1);
  int64_t rows = 1, width = 1;
  for (int axis = 0; axis < x->shape.ndim && fits; axis++) {
    *(axis < leading ? &rows : &width) *= x->shape.sizes[axis];
    fits = axis < leading || x->shape.sizes[axis] == sizes->sizes[axis - leading];
  }
  GANN_CHECK(fits, "%s: the input is %s, but must be samples of %s", op, GANN_SIZES(x),
             gann_describe_shape(sizes).text);
  GANN_AUTO gann_tensor matrix = {0}, result = {0};
  GANN_TRY(gann_reshape(&matrix, x, GANN_SHAPE(rows, width)));
  GANN_TRY(gann_check_image(op, options->blades > 1 ? x : &matrix, options->blades, -1));
  GANN_TRY(normalize(&result, op, &matrix, (gann_norm_affine){gamma_or_null, beta_or_null}, sizes,
                     (grouping){*options, 1, true}));
  return gann_reshape(out, &result, &x->shape);
}
