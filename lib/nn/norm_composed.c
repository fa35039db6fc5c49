// A batch norm made of other operations, which gives it derivatives of any order. As in
// norm_math.h, y = gamma W (x - u) + beta. Data are (groups, n, pixels, channels), where a group is
// n coupled blades. Matrices are (groups, channels, n, n), in float64.
#include "distributed/world.h"
#include "gann/linalg.h"
#include "nn/image.h"
#include "nn/norm.h"
#include "nn/norm_math.h"
#include "ops/expression.h"

static gann_status over_ranks(gann_tensor *out, const gann_tensor *x);

static bool stands_in(void) { return gann_batch_role_now() == GANN_BATCH_STAND_IN; }

static gann_status infer_total(const gann_call *call) {
  return gann_lay_out(call->outputs[0], call->inputs[0], &call->inputs[0]->shape);
}

static gann_status total(const gann_call *call) {
  gann_tensor *out = call->outputs[0];
  GANN_TRY(stands_in() ? gann_fill(out, 0) : gann_copy(out, call->inputs[0]));
  return gann_sum_over_ranks(GANN_LIST(out), 1);
}

// Each rank's term gets the gradients of all the ranks' totals.
static gann_status total_backward(const gann_backward_call *call) {
  GANN_EXPRESSION(e);
  return ex_result(call->grads[0], e, ex_scale(e, EX(e, over_ranks, call->grad), !stands_in()));
}

static const gann_op SUM_OVER_RANKS = {.name = "sum_over_ranks",
                                       .infer = infer_total,
                                       .forward = total,
                                       .backward = total_backward,
                                       .records_backward = true};

// The sum of x over the ranks that share the batch.
static gann_status over_ranks(gann_tensor *out, const gann_tensor *x) {
  if (gann_ranks_of_batch()) return GANN_APPLY(out, &SUM_OVER_RANKS, NULL, x);
  gann_alias(out, x);
  return GANN_OK;
}

// The batch's mean, from the sum over this rank's pixels.
static gann_status batch_mean(gann_tensor *out, const gann_tensor *sum, int64_t pixels) {
  GANN_EXPRESSION(e);
  gann_term count = ex_shift(e, EX(e, gann_new_zeros, sum, GANN_SHAPE(1)), (double)pixels);
  count = EX(e, over_ranks, count);
  return ex_result(out, e, ex_div(e, EX(e, over_ranks, sum), count));
}

static gann_status identity(gann_tensor *out, int64_t n, gann_device device) {
  double entries[GANN_MAX_BLADES * GANN_MAX_BLADES] = {0};
  for (int64_t i = 0; i < n; i++) entries[i * n + i] = 1;
  GANN_EXPRESSION(e);
  gann_term eye = EX(e, gann_from_doubles, entries, GANN_SHAPE(n, n), GANN_FLOAT64);
  return ex_result(out, e, EX(e, gann_convert, eye, GANN_FLOAT64, device));
}

// W, from x's covariance without epsilon: as gann_inverse_root for two blades, and else L^-1.
static gann_status whitener(gann_tensor *out, const gann_tensor *covariance, const gann_tensor *x,
                            double epsilon) {
  const int64_t *sizes = x->shape.sizes, n = sizes[1];
  GANN_EXPRESSION(e);
  gann_term eye = EX(e, identity, n, x->device);
  gann_term v = ex_add(e, covariance, ex_scale(e, eye, epsilon));
  if (n == 1) return ex_result(out, e, ex_unary(e, GANN_RSQRT, v));
  if (n > 2) {
    gann_term lower = EX(e, gann_cholesky, v);
    return ex_result(out, e, EX(e, gann_inverse, lower));
  }
  gann_term det = ex_reshape(e, EX(e, gann_det, v), GANN_SHAPE(sizes[0], sizes[3], 1, 1));
  gann_term s = ex_unary(e, GANN_SQRT, det);
  gann_term trace = ex_sum(e, ex_sum(e, ex_mul(e, v, eye), 3), 2);
  gann_term t = ex_unary(e, GANN_SQRT, ex_add(e, trace, ex_scale(e, s, 2)));
  gann_term numerator = ex_sub(e, ex_mul(e, ex_add(e, trace, s), eye), v); // adj V = trace I - V
  return ex_result(out, e, ex_div(e, numerator, ex_mul(e, s, t)));
}

// Data as (groups, channels, n, pixels), and back.
static gann_term by_channel(gann_expression *e, gann_term x) {
  return EX(e, gann_permute, x, GANN_SHAPE(0, 3, 1, 2));
}

static gann_term by_blade(gann_expression *e, gann_term x) {
  return EX(e, gann_permute, x, GANN_SHAPE(0, 2, 3, 1));
}

// x - u, and W, from the batch.
static gann_status measure(gann_tensor *centred, gann_tensor *w, const gann_tensor *x,
                           double epsilon) {
  const int64_t n = x->shape.sizes[1], pixels = x->shape.sizes[2];
  GANN_EXPRESSION(e);
  gann_term sum = ex_sum(e, x, 2);
  gann_term rest = ex_sub(e, x, EX(e, batch_mean, sum, pixels));
  gann_term outer;
  if (n == 1) {
    outer = by_channel(e, ex_sum(e, ex_mul(e, rest, rest), 2));
    outer = EX(e, gann_convert, outer, GANN_FLOAT64, x->device);
  } else { // float32 products could leave proportional blades with no Cholesky factor
    gann_term rows = by_channel(e, EX(e, gann_convert, rest, GANN_FLOAT64, x->device));
    outer = ex_matmul(e, rows, ex_transpose(e, rows));
  }
  gann_term covariance = EX(e, batch_mean, outer, pixels);
  GANN_TRY(ex_result(w, e, EX(e, whitener, covariance, x, epsilon)));
  return ex_result(centred, e, rest);
}

// x - u, and W, from the running statistics as the forward pass read them.
static gann_status recall(gann_tensor *centred, gann_tensor *w, const gann_tensor *x,
                          const gann_tensor *records) {
  const int64_t *sizes = x->shape.sizes, n = sizes[1];
  gann_norm_record r = gann_norm_record_at(gann_data(records), (int)n, 0);
  GANN_EXPRESSION(e);
  gann_term constants = ex_constant(e, records);
  gann_term mean = EX(e, gann_narrow, constants, 2, 0, n);
  mean = by_blade(e, ex_reshape(e, mean, GANN_SHAPE(sizes[0], sizes[3], n, 1)));
  GANN_TRY(ex_result(centred, e, ex_sub(e, x, EX(e, gann_convert, mean, x->dtype, x->device))));
  gann_term entries = EX(e, gann_narrow, constants, 2, r.whitener - r.centre, n * n);
  return ex_result(w, e, ex_reshape(e, entries, GANN_SHAPE(sizes[0], sizes[3], n, n)));
}

// gamma W, where gamma has the upper triangles of symmetric matrices.
static gann_status times_gamma(gann_tensor *out, const gann_tensor *gamma, const gann_tensor *w) {
  const int64_t groups = w->shape.sizes[0], channels = w->shape.sizes[1], n = w->shape.sizes[2];
  double rows[GANN_MAX_BLADES * GANN_MAX_BLADES];
  for (int i = 0; i < n; i++)
    for (int j = 0; j < n; j++) rows[i * n + j] = 1 + gann_triangle_index((int)n, i, j);
  GANN_EXPRESSION(e);
  gann_term indices = EX(e, gann_from_doubles, rows, GANN_SHAPE(n * n), GANN_INT64);
  indices = EX(e, gann_convert, indices, GANN_INT64, w->device);
  gann_term triangles = ex_reshape(e, EX(e, gann_convert, gamma, w->dtype, w->device),
                                   GANN_SHAPE(groups, -1, channels));
  gann_term matrices =
      ex_reshape(e, EX(e, gann_index, triangles, 1, indices), GANN_SHAPE(groups, n, n, channels));
  return ex_result(out, e, ex_matmul(e, by_channel(e, matrices), w));
}

// The norm alone, in the shape of x, whose channels are last.
static gann_status normalize(gann_tensor *out, const gann_tensor *x, const gann_call *call) {
  const gann_normalization *options = &((const normalizing *)call->attributes)->options;
  const gann_tensor *gamma = call->inputs[GAMMA], *beta = call->inputs[BETA];
  const int n = gann_coupled_blades(options), groups = options->blades / n;
  const int64_t channels = x->shape.sizes[x->shape.ndim - 1];
  GANN_AUTO gann_tensor data = {0}, centred = {0}, w = {0};
  GANN_TRY(gann_reshape(&data, x, GANN_SHAPE(groups, n, -1, channels)));
  GANN_TRY(options->training ? measure(&centred, &w, &data, options->epsilon)
                             : recall(&centred, &w, &data, call->inputs[RUNNING_MEAN]));
  GANN_EXPRESSION(e);
  gann_term map = gamma ? EX(e, times_gamma, gamma, &w) : &w;
  map = EX(e, gann_convert, map, x->dtype, x->device);
  gann_term y = n == 1 ? ex_mul(e, &centred, by_blade(e, map))
                       : by_blade(e, ex_matmul(e, map, by_channel(e, &centred)));
  if (beta) y = ex_add(e, y, ex_reshape(e, beta, GANN_SHAPE(groups, n, 1, channels)));
  return ex_result(out, e, ex_reshape(e, y, &x->shape));
}

gann_status gann_compose_batch_norm(const gann_call *call) {
  const normalizing *norm = call->attributes;
  const gann_normalization *options = &norm->options;
  const gann_tensor *x = call->inputs[INPUT];
  GANN_EXPRESSION(e);
  if (gann_numel(x) == 0)
    return ex_result(call->outputs[0], e, ex_reshape(e, x, &call->outputs[0]->shape));

  gann_term y = EX(e, gann_to_channels_last, x, options->channels_last);
  y = EX(e, normalize, y, call);
  y = EX(e, gann_from_channels_last, y, options->channels_last);
  if (options->negative_slope != 1)
    y = EX(e, gann_unary, GANN_RECTIFY, y, options->negative_slope, 0);
  gann_pooling pooling = {.kind = GANN_POOL_MAX,
                          .edges = GANN_POOL_FLOOR,
                          .size = {1, norm->pool_height, norm->pool_width},
                          .stride = {1, norm->pool_height, norm->pool_width},
                          .blades = options->blades,
                          .spatial_axes = x->shape.ndim - 2,
                          .channels_last = options->channels_last};
  if (norm->pools) y = EX(e, gann_pool, y, &pooling);
  if (call->inputs[RESIDUAL]) y = ex_add(e, y, call->inputs[RESIDUAL]);
  gann_unary_function f = norm->function;
  if (norm->activates) y = EX(e, gann_unary, f.op, y, f.alpha, f.beta);
  return ex_result(call->outputs[0], e, y);
}
