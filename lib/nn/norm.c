// Batch normalisation and whitening, with a rectifier fused in, and then max pooling, or a
// residual sum and an activation. norm_math.h has the formulae.
#include "nn/norm.h"

#include "core/node.h"
#include "gann/ops.h"
#include "nn/image.h"
#include "nn/norm_math.h"
#include "ops/elementwise.h"
#include "ops/formulas.h"

static const char *const NAME = "batch norm";

enum { IMAGE, RECORDS, PICKED, ADDEND, OUTPUT, WORKSPACE_COUNT };

static gann_norm_call kernel_call(const normalizing *norm, const gann_tensor *workspace) {
  return (gann_norm_call){.options = norm->options,
                          .x = &workspace[IMAGE],
                          .records = &workspace[RECORDS],
                          .picked = gann_or_null(&workspace[PICKED]),
                          .pool_height = norm->pool_height,
                          .pool_width = norm->pool_width,
                          .ranks = norm->options.training ? gann_ranks_of_batch() : NULL,
                          .residual = gann_or_null(&workspace[ADDEND]),
                          .function = norm->activates ? &norm->function : NULL,
                          .output = gann_or_null(&workspace[OUTPUT])};
}

static gann_status infer(const gann_call *call) {
  const normalizing *norm = call->attributes;
  const gann_tensor *x = call->inputs[INPUT];
  gann_shape shape = x->shape;
  int last = shape.ndim - (norm->options.channels_last ? 2 : 1);
  if (norm->pools) shape.sizes[last] /= norm->pool_width;
  if (norm->pools && shape.ndim == 4) shape.sizes[last - 1] /= norm->pool_height;
  return gann_lay_out_image(call->outputs[0], x, &shape, norm->options.channels_last);
}

static gann_status forward(const gann_call *call) {
  const normalizing *norm = call->attributes;
  const gann_normalization *options = &norm->options;
  const gann_tensor *x = call->inputs[INPUT], *running_mean = call->inputs[RUNNING_MEAN];
  const gann_tensor *running_spread = call->inputs[RUNNING_SPREAD];
  gann_tensor *workspace = call->workspace;
  GANN_AUTO gann_tensor result = {0}, gamma = {0}, beta = {0};
  GANN_TRY(gann_as_image(&workspace[IMAGE], x, options->channels_last));
  GANN_TRY(gann_as_image(&result, call->outputs[0], options->channels_last));
  if (norm->pools) GANN_TRY(gann_new(&workspace[PICKED], x, &result.shape));
  if (call->inputs[RESIDUAL])
    GANN_TRY(gann_as_image(&workspace[ADDEND], call->inputs[RESIDUAL], options->channels_last));
  GANN_TRY(gann_packed(&gamma, call->inputs[GAMMA]));
  GANN_TRY(gann_packed(&beta, call->inputs[BETA]));
  int n = gann_coupled_blades(options);
  GANN_TRY(
      gann_empty(&workspace[RECORDS],
                 GANN_SHAPE(options->blades / n, result.shape.sizes[3], gann_norm_record_size(n)),
                 GANN_FLOAT64, x->device));

  // The running statistics move last, so that a call which fails can be repeated.
  if (options->training) {
    GANN_TRY(gann_begin_write(NAME, running_mean));
    GANN_TRY(gann_begin_write(NAME, running_spread));
  }
  gann_norm_call shared = kernel_call(norm, workspace);
  gann_norm_affine affine = {gann_or_null(&gamma), gann_or_null(&beta)};
  if (gann_numel(x) > 0)
    GANN_TRY(GANN_RUN(x->device, gann_norm_kernel, &result, &shared, affine, running_mean,
                      running_spread));
  // Later calls move the running statistics, so the composed form gets the records instead.
  gann_save_input_as(call, RUNNING_MEAN, &workspace[RECORDS]);
  gann_save_input_as(call, RUNNING_SPREAD, &workspace[RECORDS]);
  bool uses_output = norm->activates && gann_slope_uses_output(norm->function);
  if (uses_output) gann_move(&workspace[OUTPUT], &result);
  if (uses_output || !norm->activates) gann_release(&workspace[ADDEND]);
  return GANN_OK;
}

static gann_status backward(const gann_backward_call *call) {
  const normalizing *norm = call->attributes;
  const gann_tensor *x = &call->inputs[INPUT];
  if (gann_numel(x) == 0) return GANN_OK;

  bool channels_last = norm->options.channels_last;
  bool is_private = gann_is_exclusive(call->grad);
  GANN_AUTO gann_tensor grad = {0}, grad_x = {0}, sum = {0}, grad_sum = {0};
  GANN_TRY(gann_as_image(&grad, call->grad, channels_last));
  if (norm->activates) GANN_TRY(gann_new_image(&sum, &grad_sum, x, &x->shape, channels_last));
  const gann_tensor *before = norm->activates ? &sum : call->grad; // the function
  if (call->grads[RESIDUAL]) gann_alias(call->grads[RESIDUAL], before);

  // Writing over a gradient that nothing else will read spares the cache a tensor.
  is_private = norm->activates || (is_private && grad.storage == call->grad->storage);
  if (call->grads[INPUT] && is_private && !call->grads[RESIDUAL] && !norm->pools &&
      x->device == GANN_CPU) {
    gann_alias(call->grads[INPUT], before);
    gann_alias(&grad_x, norm->activates ? &grad_sum : &grad);
  } else if (call->grads[INPUT]) {
    GANN_TRY(gann_new_image(call->grads[INPUT], &grad_x, x, &x->shape, channels_last));
  }
  for (int i = GAMMA; i <= BETA; i++)
    if (call->grads[i]) GANN_TRY(gann_new(call->grads[i], x, &call->inputs[i].shape));
  gann_norm_call shared = kernel_call(norm, call->workspace);
  shared.grad_sum = gann_or_null(&grad_sum);
  gann_norm_affine grad_affine = {call->grads[GAMMA], call->grads[BETA]};
  return GANN_RUN(x->device, gann_norm_backward_kernel, gann_or_null(&grad_x), grad_affine, &shared,
                  &grad);
}

GANN_OP(BATCH_NORM) = {
    .name = "batch_norm",
    .attributes = GANN_ATTRIBUTES(normalizing, options.blades, options.whiten, options.training,
                                  options.channels_last, options.momentum, options.epsilon,
                                  options.negative_slope, pools, pool_height, pool_width, activates,
                                  function.op, function.alpha, function.beta),
    .workspace_count = WORKSPACE_COUNT,
    .infer = infer,
    .forward = forward,
    .backward = backward,
    .compose = gann_compose_batch_norm};

static gann_status check_options(const gann_normalization *options) {
  GANN_CHECK(options->momentum >= 0 && options->momentum <= 1,
             "%s: the momentum is %g, but must be from 0 to 1", NAME, options->momentum);
  GANN_CHECK(options->epsilon > 0 && isfinite(options->epsilon),
             "%s: epsilon is %g, but must be above 0", NAME, options->epsilon);
  GANN_CHECK(isfinite(options->negative_slope), "%s: the negative slope is %g", NAME,
             options->negative_slope);
  return GANN_OK;
}

static gann_status check_state(const char *what, const gann_tensor *state, int64_t rows,
                               const gann_tensor *x, const gann_normalization *options) {
  if (!state) return GANN_OK;
  GANN_TRY(gann_check_alike(NAME, x, state));
  int64_t channels = x->shape.sizes[gann_channel_axis(&x->shape, options->channels_last)];
  GANN_CHECK(gann_same_shape(&state->shape, GANN_SHAPE(rows, channels)) ||
                 (rows == 1 && gann_same_shape(&state->shape, GANN_SHAPE(channels))),
             "%s: the input is %s, with %lld channels, but %s is %s", NAME, GANN_SIZES(x),
             (long long)channels, what, GANN_SIZES(state));
  return GANN_OK;
}

static gann_status check_norm(const gann_tensor *x, gann_norm_affine affine,
                              const gann_tensor *running_mean, const gann_tensor *running_spread,
                              const gann_normalization *options) {
  GANN_TRY(gann_check_image(NAME, x, options->blades, -1));
  GANN_TRY(check_options(options));
  int64_t blades = options->blades, pairs = blades * (gann_coupled_blades(options) + 1) / 2;
  GANN_TRY(check_state("the running mean", running_mean, blades, x, options));
  GANN_TRY(check_state("the running variance", running_spread, pairs, x, options));
  GANN_TRY(check_state("gamma", affine.gamma, pairs, x, options));
  GANN_TRY(check_state("beta", affine.beta, blades, x, options));
  GANN_CHECK(gann_is_contiguous(running_mean) && gann_is_contiguous(running_spread),
             "%s: the running statistics must be contiguous", NAME);
  return GANN_OK;
}

static bool lies_side_by_side(gann_slide slide, int64_t windows) {
  return slide.size == slide.stride && slide.before == 0 && windows == slide.extent / slide.size;
}

// Whether the winner of each window is known before the statistics are, from gamma's sign.
static bool can_fuse(const gann_tensor *x, const gann_normalization *options,
                     const gann_pool_call *pool, const gann_shape *pooled) {
  int last = pooled->ndim - (options->channels_last ? 2 : 1);
  gann_norm_fuses_pooling_kernel *fuses =
      GANN_FIND_KERNEL(x->device, gann_norm_fuses_pooling_kernel);
  return fuses && fuses() && pool->kind == GANN_POOL_MAX && pooled->ndim <= 4 &&
         gann_coupled_blades(options) == 1 && options->negative_slope >= 0 &&
         lies_side_by_side(pool->rows, pooled->ndim == 4 ? pooled->sizes[last - 1] : 1) &&
         lies_side_by_side(pool->columns, pooled->sizes[last]);
}

// A checked call, by input. The running statistics have no history.
typedef struct norm_inputs {
  const gann_tensor *x, *gamma, *beta;
  gann_tensor mean, spread;
} norm_inputs;

static gann_status normalize(gann_tensor *out, const norm_inputs *in, normalizing norm,
                             const gann_tensor *residual) {
  return GANN_APPLY(out, &BATCH_NORM, &norm, in->x, in->gamma, in->beta, &in->mean, &in->spread,
                    residual);
}

static normalizing unfused(const gann_normalization *options) {
  return (normalizing){.options = *options, .pool_height = 1, .pool_width = 1};
}

// The norm, and then each of the others that is not NULL, as operations of their own. Those may
// yet fail, so the statistics move in copies.
static gann_status run_apart(gann_tensor *out, norm_inputs in, const gann_normalization *options,
                             const gann_pooling *pooling, const gann_tensor *residual,
                             const gann_unary_function *f) {
  GANN_AUTO gann_tensor normal = {0}, sum = {0}, mean = {0}, spread = {0};
  GANN_TRY(gann_clone(&mean, &in.mean));
  GANN_TRY(gann_clone(&spread, &in.spread));
  GANN_TRY(normalize(&normal, &(norm_inputs){in.x, in.gamma, in.beta, mean, spread},
                     unfused(options), NULL));
  if (pooling) GANN_TRY(gann_pool(out, &normal, pooling));
  if (residual) GANN_TRY(gann_add(f ? &sum : out, &normal, residual));
  if (f) GANN_TRY(gann_unary(out, f->op, residual ? &sum : &normal, f->alpha, f->beta));
  if (!options->training) return GANN_OK;
  GANN_TRY(gann_copy(&in.mean, &mean));
  return gann_copy(&in.spread, &spread);
}

gann_status gann_batch_norm(gann_tensor *out, const gann_tensor *x,
                            const gann_tensor *gamma_or_null, const gann_tensor *beta_or_null,
                            const gann_tensor *running_mean, const gann_tensor *running_spread,
                            const gann_normalization *options,
                            const gann_pooling *pooling_or_null) {
  gann_norm_affine affine = {gamma_or_null, beta_or_null};
  GANN_TRY(check_norm(x, affine, running_mean, running_spread, options));
  norm_inputs in = {x, affine.gamma, affine.beta, gann_borrow(running_mean),
                    gann_borrow(running_spread)};
  if (!pooling_or_null) return normalize(out, &in, unfused(options), NULL);

  gann_pool_call pool;
  gann_shape pooled;
  GANN_TRY(gann_plan_pool(&pool, &pooled, x, pooling_or_null));
  if (pooling_or_null->channels_last != options->channels_last ||
      !can_fuse(x, options, &pool, &pooled))
    return run_apart(out, in, options, pooling_or_null, NULL, NULL);
  normalizing norm = {*options, .pools = true, pool.rows.size, pool.columns.size};
  return normalize(out, &in, norm, NULL);
}

gann_status gann_batch_norm_then(gann_tensor *out, const gann_tensor *x,
                                 const gann_tensor *gamma_or_null, const gann_tensor *beta_or_null,
                                 const gann_tensor *running_mean, const gann_tensor *running_spread,
                                 const gann_normalization *options,
                                 const gann_tensor *residual_or_null, gann_unary_op op,
                                 double alpha, double beta) {
  gann_norm_affine affine = {gamma_or_null, beta_or_null};
  normalizing norm = unfused(options);
  norm.function = (gann_unary_function){op, alpha, beta};
  norm.activates = op != GANN_RECTIFY || alpha != 1;
  GANN_TRY(check_norm(x, affine, running_mean, running_spread, options));
  GANN_TRY(gann_check_unary(norm.function, x));
  GANN_TRY(gann_check_alike(NAME, x, residual_or_null));
  if (residual_or_null)
    GANN_TRY(gann_check_shape(NAME, "the residual", residual_or_null, &x->shape));
  norm_inputs in = {x, affine.gamma, affine.beta, gann_borrow(running_mean),
                    gann_borrow(running_spread)};
  gann_norm_fuses_steps_kernel *fuses = GANN_FIND_KERNEL(x->device, gann_norm_fuses_steps_kernel);
  if ((fuses && fuses()) || (!residual_or_null && !norm.activates))
    return normalize(out, &in, norm, residual_or_null);
  return run_apart(out, in, options, NULL, residual_or_null,
                   norm.activates ? &norm.function : NULL);
}
