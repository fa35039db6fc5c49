// Scaled dot-product attention.
#include <math.h>

#include "core/op.h"
#include "gann/loss.h"
#include "gann/sequence.h"
#include "nn/attention_kernels.h"
#include "nn/layer_kernels.h"
#include "ops/expression.h"

static const char *const NAME = "attention";

typedef struct attending {
  gann_attention_options options;
  int64_t seed, draw; // dropout's key
} attending;

// Each has four axes.
enum { QUERY, KEY, VALUE, BIAS };
enum { BATCH, HEADS, TIME, WIDTH };

// Heads that were split from a vector of features lie within a step. The result and the gradients
// keep that order, so that joining the heads again copies nothing.
static gann_status lay_out_heads(gann_tensor *out, const gann_tensor *like, int64_t width) {
  const int64_t *sizes = like->shape.sizes;
  GANN_TRY(gann_lay_out(out, like, GANN_SHAPE(sizes[BATCH], sizes[HEADS], sizes[TIME], width)));
  if (like->strides[HEADS] < like->strides[TIME]) {
    out->strides[HEADS] = width;
    out->strides[TIME] = sizes[HEADS] * width;
  }
  return GANN_OK;
}

static gann_status infer(const gann_call *call) {
  return lay_out_heads(call->outputs[0], call->inputs[QUERY],
                       call->inputs[VALUE]->shape.sizes[WIDTH]);
}

static gann_status with_contiguous_rows(gann_tensor *out, const gann_tensor *x) {
  if (x->strides[WIDTH] != 1) return gann_packed(out, x);
  gann_detach(out, x);
  return GANN_OK;
}

// All but the tensors.
static gann_attention_call kernel_call(const attending *a) {
  double rate = a->options.dropout;
  return (gann_attention_call){.causal = a->options.causal,
                               .scale = a->options.scale,
                               .threshold = (uint32_t)fmin(rate * 0x1p32, UINT32_MAX),
                               .kept = rate < 1 ? 1 / (1 - rate) : 0,
                               .key = {(uint64_t)a->seed, (uint64_t)a->draw}};
}

static gann_status forward(const gann_call *call) {
  GANN_AUTO gann_tensor q = {0}, k = {0}, v = {0};
  GANN_TRY(with_contiguous_rows(&q, call->inputs[QUERY]));
  GANN_TRY(with_contiguous_rows(&k, call->inputs[KEY]));
  GANN_TRY(with_contiguous_rows(&v, call->inputs[VALUE]));
  const int64_t *sizes = q.shape.sizes;
  GANN_TRY(gann_new(call->workspace, &q, GANN_SHAPE(sizes[BATCH], sizes[HEADS], 2, sizes[TIME])));
  for (int i = QUERY; i <= BIAS; i++) gann_save_input(call, i);
  gann_save_output(call, 0);
  gann_attention_call job = kernel_call(call->attributes);
  job.q = &q, job.k = &k, job.v = &v, job.bias = call->inputs[BIAS];
  job.out = call->outputs[0], job.statistics = call->workspace;
  return GANN_RUN(q.device, gann_attention_kernel, &job);
}

static gann_status backward(const gann_backward_call *call) {
  GANN_AUTO gann_tensor q = {0}, k = {0}, v = {0}, grad = {0};
  GANN_TRY(with_contiguous_rows(&q, &call->inputs[QUERY]));
  GANN_TRY(with_contiguous_rows(&k, &call->inputs[KEY]));
  GANN_TRY(with_contiguous_rows(&v, &call->inputs[VALUE]));
  GANN_TRY(with_contiguous_rows(&grad, call->grad));
  gann_attention_call job = kernel_call(call->attributes);
  job.q = &q, job.k = &k, job.v = &v, job.bias = gann_or_null(&call->inputs[BIAS]);
  job.out = call->outputs, job.statistics = call->workspace;

  gann_tensor grads[3] = {0};
  gann_status status = GANN_OK;
  for (int i = QUERY; i <= VALUE && status == GANN_OK; i++) {
    status = lay_out_heads(&grads[i], &call->inputs[i], call->inputs[i].shape.sizes[WIDTH]);
    if (status == GANN_OK) status = gann_allocate(&grads[i]);
  }
  if (status == GANN_OK)
    status = GANN_RUN(q.device, gann_attention_backward_kernel, grads, &job, &grad);
  for (int i = QUERY; i <= VALUE; i++) {
    if (call->grads[i]) gann_move(call->grads[i], &grads[i]);
    gann_release(&grads[i]);
  }
  return status;
}

// x where `seen` is not 0, and -inf elsewhere.
static gann_term hide(gann_expression *e, gann_term x, gann_term seen, const gann_tensor *like) {
  gann_term never = EX(e, gann_full, &(gann_shape){0}, -INFINITY, like->dtype, like->device);
  return EX(e, gann_where, seen, x, never);
}

static gann_term positions(gann_expression *e, int64_t count, gann_device device) {
  gann_term range = EX(e, gann_range, 1, (double)count, 1, GANN_INT64);
  return EX(e, gann_convert, range, GANN_INT64, device);
}

static gann_status draw_dropout(gann_tensor *out, const gann_tensor *weights,
                                const gann_attention_call *job) {
  GANN_AUTO gann_tensor padded = {0};
  gann_shape shape = weights->shape;
  shape.sizes[3] = gann_round_up(shape.sizes[3], 4);
  GANN_TRY(gann_new(&padded, weights, &shape));
  GANN_TRY(GANN_RUN(weights->device, gann_dropout_mask_kernel, &padded, job->threshold, job->kept,
                    job->key));
  return gann_narrow(out, &padded, 3, 0, weights->shape.sizes[3]);
}

// (queries, keys): whether the key is not after the query.
static gann_term causal_mask(gann_expression *e, const gann_tensor *q, const gann_tensor *k) {
  gann_term queries =
      ex_reshape(e, positions(e, q->shape.sizes[TIME], q->device), GANN_SHAPE(-1, 1));
  return ex_binary(e, GANN_LE, positions(e, k->shape.sizes[TIME], q->device), queries);
}

static gann_status compose(const gann_call *call) {
  const gann_tensor *q = call->inputs[QUERY], *k = call->inputs[KEY];
  gann_attention_call job = kernel_call(call->attributes);
  GANN_EXPRESSION(e);
  gann_term scores = ex_matmul(e, ex_scale(e, q, job.scale), ex_transpose(e, k));
  if (call->inputs[BIAS]) scores = ex_add(e, scores, call->inputs[BIAS]);
  if (job.causal) scores = hide(e, scores, causal_mask(e, q, k), q);
  gann_term weights = EX(e, gann_softmax, scores, 3, false);
  if (job.threshold > 0) weights = ex_mul(e, weights, EX(e, draw_dropout, weights, &job));
  return ex_result(call->outputs[0], e, ex_matmul(e, weights, call->inputs[VALUE]));
}

// A bias that learns needs the composition, since its gradient takes every score.
static bool is_fused(const gann_call *call) {
  const gann_tensor *bias = call->inputs[BIAS];
  return !(bias && GANN_WILL_RECORD(bias)) && gann_runs_tuned(call->inputs[QUERY]);
}

GANN_OP(ATTENTION) = {.name = "attention",
                      .attributes = GANN_ATTRIBUTES(attending, options.causal, options.dropout,
                                                    options.scale, seed, draw),
                      .workspace_count = 1,
                      .infer = infer,
                      .forward = forward,
                      .backward = backward,
                      .compose = compose,
                      .is_fused = is_fused};

static gann_shape with_four_axes(const gann_shape *shape) {
  gann_shape padded = {4, {1, 1, 1, 1}};
  for (int axis = 0; axis < shape->ndim; axis++)
    padded.sizes[4 - shape->ndim + axis] = shape->sizes[axis];
  return padded;
}

static gann_status check(const gann_tensor *q, const gann_tensor *k, const gann_tensor *v,
                         const gann_tensor *mask, const gann_attention_options *options) {
  GANN_TRY(gann_check_floating(NAME, q));
  GANN_TRY(gann_check_alike(NAME, q, k));
  GANN_TRY(gann_check_alike(NAME, q, v));
  GANN_CHECK(options->dropout >= 0 && options->dropout <= 1,
             "%s: the dropout is %g, but must be from 0 to 1", NAME, options->dropout);
  GANN_CHECK(isfinite(options->scale), "%s: the scale is %g", NAME, options->scale);
  int ndim = q->shape.ndim;
  GANN_CHECK(ndim >= 2 && ndim <= 4 && k->shape.ndim == ndim && v->shape.ndim == ndim,
             "%s: q, k and v are %s, %s and %s, but must each be (batch, heads, time, width)", NAME,
             GANN_SIZES(q), GANN_SIZES(k), GANN_SIZES(v));
  gann_shape queries = with_four_axes(&q->shape), keys = with_four_axes(&k->shape);
  gann_shape values = with_four_axes(&v->shape);
  values.sizes[WIDTH] = keys.sizes[WIDTH];
  GANN_CHECK(gann_same_shape(&keys, &values),
             "%s: k is %s and v is %s, but only their widths may differ", NAME, GANN_SIZES(k),
             GANN_SIZES(v));
  int64_t heads = queries.sizes[HEADS], shared = keys.sizes[HEADS];
  GANN_CHECK(queries.sizes[BATCH] == keys.sizes[BATCH] &&
                 queries.sizes[WIDTH] == keys.sizes[WIDTH] && keys.sizes[WIDTH] > 0 &&
                 (heads == shared || (ndim == 4 && shared > 0 && heads % shared == 0)),
             "%s: q is %s and k is %s, but they must agree in batch, heads and a width above 0",
             NAME, GANN_SIZES(q), GANN_SIZES(k));
  if (!mask) return GANN_OK;
  GANN_TRY(gann_check_same_device(NAME, q, mask));
  gann_shape scores = q->shape;
  scores.sizes[ndim - 1] = keys.sizes[TIME];
  GANN_CHECK(gann_broadcasts_to(&mask->shape, &scores),
             "%s: the mask is %s, but must broadcast to the scores, %s", NAME, GANN_SIZES(mask),
             gann_describe_shape(&scores).text);
  return GANN_OK;
}

// x with four axes, and each of its heads repeated to make `heads`.
static gann_term as_heads(gann_expression *e, const gann_tensor *x, int64_t heads) {
  gann_shape shape = with_four_axes(&x->shape);
  const int64_t *sizes = shape.sizes;
  if (sizes[HEADS] == heads) return x->shape.ndim == 4 ? x : ex_reshape(e, x, &shape);
  gann_term single = EX(e, gann_unsqueeze, x, TIME);
  gann_term repeated =
      EX(e, gann_expand, single,
         GANN_SHAPE(sizes[BATCH], sizes[HEADS], heads / sizes[HEADS], sizes[TIME], sizes[WIDTH]));
  return ex_reshape(e, repeated, GANN_SHAPE(sizes[BATCH], heads, sizes[TIME], sizes[WIDTH]));
}

// What the mask adds to the scores. An axis along which it is merely expanded shrinks to 1.
static gann_term as_bias(gann_expression *e, const gann_tensor *mask, const gann_tensor *q) {
  gann_shape shape = with_four_axes(&mask->shape);
  gann_term bias = ex_reshape(e, mask, &shape);
  for (int axis = 0; axis < 4 && bias && !GANN_WILL_RECORD(mask); axis++)
    if (bias->strides[axis] == 0 && shape.sizes[axis] > 1)
      bias = EX(e, gann_narrow, bias, axis, 0, 1);
  if (gann_is_floating(mask->dtype)) return EX(e, gann_convert, bias, q->dtype, q->device);
  gann_term none = EX(e, gann_full, &(gann_shape){0}, 0, mask->dtype, mask->device);
  return hide(e, EX(e, gann_new_zeros, q, &(gann_shape){0}), ex_binary(e, GANN_NE, bias, none), q);
}

// (batch, heads, keys, 1): 1 for the rows of x that are finite, and 0 for the others.
static gann_term finite_rows(gann_expression *e, gann_term x) {
  gann_term zeros_or_nan = ex_sum(e, ex_scale(e, ex_constant(e, x), 0), WIDTH);
  return ex_indicator_with(e, GANN_EQ, zeros_or_nan, 0);
}

// (batch, heads, queries or 1, 1): how many keys with a flag of 1 each query sees. The flags are
// (batch, heads, keys, 1). It takes no more memory than the bias does.
static gann_status count_seen(gann_tensor *out, gann_term flags, const gann_tensor *q,
                              const gann_tensor *bias, bool causal) {
  GANN_EXPRESSION(e);
  gann_term seen = bias ? ex_indicator_with(e, GANN_NE, ex_constant(e, bias), -INFINITY) : NULL;
  const int64_t queries = q->shape.sizes[TIME], keys = flags->shape.sizes[TIME];
  if (bias && bias->shape.sizes[TIME] > 1) {
    const int64_t *sizes = bias->shape.sizes;
    seen = EX(e, gann_expand, seen, GANN_SHAPE(sizes[BATCH], sizes[HEADS], queries, keys));
    gann_term earlier = causal ? causal_mask(e, q, flags) : NULL;
    if (causal) seen = ex_mul(e, seen, EX(e, gann_convert, earlier, q->dtype, q->device));
    return ex_result(out, e, ex_matmul(e, seen, flags));
  }
  if (bias) flags = ex_mul(e, flags, ex_transpose(e, seen));
  if (!causal) return ex_result(out, e, ex_sum(e, flags, TIME));
  gann_term running = EX(e, gann_cumsum, flags, TIME, false);
  gann_term limit = EX(e, gann_full, &(gann_shape){0}, (double)keys, GANN_INT64, q->device);
  gann_term last = ex_binary(e, GANN_MINIMUM, positions(e, queries, q->device), limit);
  return ex_result(out, e, EX(e, gann_index, running, TIME, last));
}

// A weight of 0 does not hide NaN or inf. So such keys and values become zeros, and then the
// queries that see one get NaN.
static gann_status attend_to_finite(gann_tensor *out, const gann_tensor *q, const gann_tensor *k,
                                    const gann_tensor *v, const gann_tensor *bias,
                                    const attending *a) {
  GANN_EXPRESSION(e);
  gann_term finite = ex_mul(e, finite_rows(e, k), finite_rows(e, v));
  gann_term flags = ex_complement(e, finite);
  gann_term count = EX(e, count_seen, flags, q, bias, a->options.causal);
  gann_term nan = EX(e, gann_full, &(gann_shape){0}, NAN, q->dtype, q->device);
  gann_term keys = ex_mask(e, k, finite), values = ex_mask(e, v, finite);
  GANN_TRY(e->status);
  GANN_AUTO gann_tensor clean = {0};
  GANN_TRY(GANN_APPLY(&clean, &ATTENTION, a, q, keys, values, bias));
  return ex_result(out, e, ex_add(e, &clean, ex_mask(e, nan, count)));
}

// False may also mean that the sum overflows.
static gann_status is_finite(bool *out, const gann_tensor *x) {
  GANN_AUTO gann_tensor total = {0};
  gann_tensor elements = gann_borrow(x);
  double value = 0;
  GANN_TRY(gann_sum_to(&total, &elements, &(gann_shape){0}));
  GANN_TRY(gann_item(&value, &total));
  *out = isfinite(value);
  return GANN_OK;
}

// The CPU first tries the keys as they are. The GPU does not wait to learn whether that will do.
static gann_status attend(gann_tensor *out, const gann_tensor *q, const gann_tensor *k,
                          const gann_tensor *v, const gann_tensor *bias,
                          const gann_attention_options *options) {
  attending a = {.options = *options};
  if (options->scale == 0) a.options.scale = 1 / sqrt((double)q->shape.sizes[WIDTH]);
  if (options->dropout > 0) {
    gann_random_key key = gann_next_random_key();
    a.seed = (int64_t)key.seed, a.draw = (int64_t)key.draw;
  }
  if (!bias && !options->causal) return GANN_APPLY(out, &ATTENTION, &a, q, k, v, bias);
  bool is_done = false;
  if (q->device == GANN_CPU) {
    GANN_TRY(GANN_APPLY(out, &ATTENTION, &a, q, k, v, bias));
    GANN_TRY(is_finite(&is_done, out));
  }
  // An infinite key can leave the result finite, and spoil only the gradient of q.
  if (is_done && GANN_WILL_RECORD(q)) GANN_TRY(is_finite(&is_done, k));
  if (is_done) return GANN_OK;
  gann_release(out);
  return attend_to_finite(out, q, k, v, bias, &a);
}

gann_status gann_attention(gann_tensor *out, const gann_tensor *q, const gann_tensor *k,
                           const gann_tensor *v, const gann_tensor *mask_or_null,
                           const gann_attention_options *options) {
  GANN_TRY(check(q, k, v, mask_or_null, options));
  int64_t heads = with_four_axes(&q->shape).sizes[HEADS];
  gann_shape shape = q->shape;
  shape.sizes[shape.ndim - 1] = v->shape.sizes[shape.ndim - 1];
  GANN_EXPRESSION(e);
  gann_term queries = as_heads(e, q, heads), keys = as_heads(e, k, heads);
  gann_term values = as_heads(e, v, heads), result;
  if (gann_numel(q) == 0 || gann_numel(v) == 0) {
    result = ex_matmul(e, ex_matmul(e, queries, ex_transpose(e, keys)), values);
  } else {
    gann_term bias = mask_or_null ? as_bias(e, mask_or_null, q) : NULL;
    result = EX(e, attend, queries, keys, values, bias, options);
  }
  return ex_result(out, e, shape.ndim == 4 ? result : ex_reshape(e, result, &shape));
}
