// Reductions over the rows that share an index.
#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "core/op.h"
#include "gann/sets.h"
#include "ops/expression.h"
#include "ops/index_kernels.h"

// The result's shape.
static gann_status check_segments(gann_shape *shape, const char *op, const gann_tensor *x,
                                  const gann_tensor *indices, int64_t count) {
  GANN_TRY(gann_check_axis(op, x, 0));
  GANN_TRY(gann_check_same_device(op, x, indices));
  GANN_CHECK(indices->dtype == GANN_INT64,
             "%s: indices must be int64, not %s; convert with :long()", op,
             gann_dtype_name(indices->dtype));
  GANN_TRY(gann_check_shape(op, "the vector of indices", indices, GANN_SHAPE(x->shape.sizes[0])));
  GANN_CHECK(count >= 0, "%s: cannot have %" PRId64 " segments", op, count);
  *shape = x->shape;
  shape->sizes[0] = count;
  return GANN_OK;
}

gann_status gann_segment_sum(gann_tensor *out, const gann_tensor *x, const gann_tensor *indices,
                             int64_t count) {
  gann_shape shape;
  GANN_TRY(check_segments(&shape, "segmentSum", x, indices, count));
  GANN_AUTO gann_tensor terms = {0}, spread = {0};
  GANN_TRY(gann_convert(&terms, x, gann_is_floating(x->dtype) ? x->dtype : GANN_INT64, x->device));
  GANN_TRY(gann_new_zeros(out, &terms, &shape));
  GANN_TRY(gann_spread_indices(&spread, x, 0, indices));
  return gann_scatter_in_place(out, 0, &spread, &terms, true);
}

static gann_term at_least(gann_expression *e, gann_term x, double least) {
  return EX(e, gann_unary, GANN_CLAMP, x, least, INFINITY);
}

gann_status gann_segment_mean(gann_tensor *out, const gann_tensor *x, const gann_tensor *indices,
                              int64_t count) {
  gann_shape column;
  GANN_TRY(check_segments(&column, "segmentMean", x, indices, count));
  for (int axis = 1; axis < column.ndim; axis++) column.sizes[axis] = 1;
  gann_dtype dtype = gann_is_floating(x->dtype) ? x->dtype : GANN_FLOAT64;
  GANN_EXPRESSION(e);
  gann_term terms = EX(e, gann_convert, x, dtype, x->device);
  gann_term sums = EX(e, gann_segment_sum, terms, indices, count);
  gann_term ones = ex_indicator(e, GANN_EQ, indices, indices);
  gann_term sizes = EX(e, gann_segment_sum, ones, indices, count);
  gann_term divisors = EX(e, gann_convert, sizes, dtype, x->device);
  return ex_result(out, e, ex_div(e, sums, ex_reshape(e, at_least(e, divisors, 1), &column)));
}

typedef struct segmentation {
  int64_t count;
} segmentation;

static int64_t count_of(const gann_call *call) {
  return ((const segmentation *)call->attributes)->count;
}

static gann_status infer_max(const gann_call *call) {
  gann_shape shape;
  GANN_TRY(check_segments(&shape, "segmentMax", call->inputs[0], call->inputs[1], count_of(call)));
  return gann_lay_out(call->outputs[0], call->inputs[0], &shape);
}

// x as a contiguous matrix. It has at least one row.
static gann_status pack_rows(gann_tensor *matrix, gann_tensor *indices, const gann_call *call) {
  const gann_tensor *x = call->inputs[0];
  GANN_TRY(gann_packed(matrix, x));
  matrix->shape = *GANN_SHAPE(x->shape.sizes[0], gann_numel(x) / x->shape.sizes[0]);
  gann_contiguous_strides(matrix->strides, &matrix->shape);
  return gann_packed(indices, call->inputs[1]);
}

// The row of each maximum; 0 in a segment with no rows.
static gann_status find_rows(gann_tensor *rows, const gann_call *call) {
  const gann_tensor *x = call->inputs[0];
  GANN_CHECK(x->shape.sizes[0] < INT32_MAX, "segmentMax: %s has too many rows", GANN_SIZES(x));
  GANN_AUTO gann_tensor matrix = {0}, indices = {0};
  GANN_TRY(pack_rows(&matrix, &indices, call));
  GANN_TRY(gann_empty(rows, &call->outputs[0]->shape, GANN_INT64, x->device));
  gann_tensor flat = gann_borrow_flat(rows, count_of(call), matrix.shape.sizes[1]);
  return GANN_RUN(x->device, gann_segment_argmax_kernel, &flat, &matrix, &indices);
}

// Gathers the maxima from their rows, to which the gradient then goes.
static gann_status compose_max(const gann_call *call) {
  const gann_tensor *x = call->inputs[0];
  gann_shape shape = call->outputs[0]->shape;
  double least = gann_is_floating(x->dtype) ? -INFINITY : gann_traits_of(x->dtype).lowest;
  if (x->shape.sizes[0] == 0)
    return gann_full(call->outputs[0], &shape, least, x->dtype, x->device);
  GANN_AUTO gann_tensor rows = {0};
  GANN_TRY(find_rows(&rows, call));
  GANN_EXPRESSION(e);
  gann_term one = EX(e, gann_full, &(gann_shape){0}, 1, GANN_INT64, x->device);
  gann_term filler = EX(e, gann_full, &(gann_shape){0}, least, x->dtype, x->device);
  gann_term found = ex_binary(e, GANN_GE, &rows, one);
  gann_term valid_rows = ex_binary(e, GANN_MAXIMUM, &rows, one);
  gann_term maxima = EX(e, gann_gather, x, 0, valid_rows);
  return ex_result(call->outputs[0], e, EX(e, gann_where, found, maxima, filler));
}

static gann_status max_forward(const gann_call *call) {
  GANN_AUTO gann_tensor matrix = {0}, indices = {0};
  GANN_TRY(pack_rows(&matrix, &indices, call));
  gann_tensor maxima = gann_borrow_flat(call->outputs[0], count_of(call), matrix.shape.sizes[1]);
  return GANN_RUN(matrix.device, gann_segment_max_kernel, &maxima, &matrix, &indices);
}

// With no gradient to come, the rows need not be found.
static bool max_is_fused(const gann_call *call) {
  const gann_tensor *x = call->inputs[0];
  return GANN_FIND_KERNEL(x->device, gann_segment_max_kernel) && gann_runs_tuned(x) &&
         gann_is_floating(x->dtype) && gann_numel(x) > 0 && !GANN_WILL_RECORD(x);
}

GANN_OP(SEGMENT_MAX) = {.name = "segment_max",
                        .attributes = GANN_ATTRIBUTES(segmentation, count),
                        .infer = infer_max,
                        .forward = max_forward,
                        .compose = compose_max,
                        .is_fused = max_is_fused};

gann_status gann_segment_max(gann_tensor *out, const gann_tensor *x, const gann_tensor *indices,
                             int64_t count) {
  return GANN_APPLY(out, &SEGMENT_MAX, &(segmentation){count}, x, indices);
}

// As in gann_softmax, a segment of -inf has probabilities of 0.
gann_status gann_segment_softmax(gann_tensor *out, const gann_tensor *x, const gann_tensor *indices,
                                 int64_t count) {
  gann_shape shape;
  GANN_TRY(check_segments(&shape, "segmentSoftmax", x, indices, count));
  GANN_TRY(gann_check_floating("segmentSoftmax", x));
  GANN_EXPRESSION(e);
  gann_term constant = ex_constant(e, x);
  gann_term maxima = at_least(e, EX(e, gann_segment_max, constant, indices, count),
                              GANN_FOR_REAL(x->dtype, -FLT_MAX, -DBL_MAX));
  gann_term powers = ex_unary(e, GANN_EXP, ex_sub(e, x, EX(e, gann_index, maxima, 0, indices)));
  // The sum of any other segment is at least 1.
  gann_term sums = at_least(e, EX(e, gann_segment_sum, powers, indices, count), 0.5);
  return ex_result(out, e, ex_div(e, powers, EX(e, gann_index, sums, 0, indices)));
}
