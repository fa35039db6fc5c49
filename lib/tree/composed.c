// The tree operations that are made of tensor operations, and so need no kernel and no gradient.
#include <inttypes.h>

#include "core/op.h"
#include "gann/ops.h"
#include "gann/sets.h"
#include "ops/expression.h"
#include "tree/forest.h"

// rows (nodes, in) times one tap of weight (out, in, 3).
static gann_status apply_tap(gann_tensor *out, const gann_tensor *rows, const gann_tensor *weight,
                             int tap) {
  GANN_AUTO gann_tensor matrix = {0}, transposed = {0}, dense = {0};
  GANN_TRY(gann_select(&matrix, weight, 2, tap));
  GANN_TRY(gann_transpose(&transposed, &matrix, 0, 1));
  GANN_TRY(gann_contiguous(&dense, &transposed));
  return gann_matmul(out, rows, &dense);
}

// The "continuous binary tree" of Mou et al. (2016): each node sends its parent a mix of the left
// and the right tap, by its position among its siblings.
gann_status gann_tree_wide_conv(gann_tensor *out, const gann_tensor *x,
                                const gann_forest_tables *tables, const gann_tensor *weight,
                                const gann_tensor *bias_or_null) {
  GANN_AUTO gann_tensor shares = {0}, own = {0}, biased = {0}, sent = {0}, parents = {0};
  GANN_TRY(gann_convert(&shares, &tables->tap_shares, x->dtype, x->device));
  for (int side = 0; side < 2; side++) {
    GANN_AUTO gann_tensor weighted = {0}, part = {0};
    gann_tensor share = gann_borrow_narrowed(&shares, 1, side, 1);
    GANN_TRY(gann_mul(&weighted, x, &share));
    GANN_TRY(apply_tap(side ? &part : &sent, &weighted, weight, 1 + side));
    if (side) GANN_TRY(gann_binary_in_place(&sent, GANN_ADD, &part, 1));
  }
  GANN_TRY(apply_tap(&own, x, weight, 0));
  if (bias_or_null) GANN_TRY(gann_add(&biased, &own, bias_or_null));
  GANN_TRY(gann_spread_indices(&parents, &sent, 0, &tables->parent_rows));
  return gann_scatter(out, bias_or_null ? &biased : &own, 0, &parents, &sent, true);
}

// The rows of x that an int64 vector on the host names.
static gann_status take_rows(gann_tensor *out, const gann_tensor *x, const gann_tensor *rows) {
  GANN_AUTO gann_tensor placed = {0};
  GANN_TRY(gann_convert(&placed, rows, GANN_INT64, x->device));
  return gann_index(out, x, 0, &placed);
}

gann_status gann_tree_roots(gann_tensor *out, const gann_tensor *x, const gann_forest *forest) {
  const int64_t *starts = gann_data(&forest->tables[GANN_CPU].starts);
  const int64_t *links = gann_data(&forest->tables[GANN_CPU].links);
  GANN_AUTO gann_tensor rows = {0};
  GANN_TRY(gann_full(&rows, GANN_SHAPE(forest->trees), 0, GANN_INT64, GANN_CPU));
  int64_t *roots = gann_data(&rows);
  for (int64_t tree = 0; tree < forest->trees; tree++) {
    for (int64_t row = starts[tree]; row < starts[tree + 1]; row++) {
      if (gann_parent_of(links, row) != GANN_NO_NODE) continue;
      GANN_CHECK(!roots[tree],
                 "tree %" PRId64 " has no one root: several of its nodes have no parent", tree + 1);
      roots[tree] = row + 1;
    }
  }
  return take_rows(out, x, &rows);
}

gann_status gann_tree_broadcast(gann_tensor *out, const gann_tensor *x, const gann_forest *forest) {
  GANN_CHECK(x->shape.ndim > 0 && gann_size(x, 0) == forest->trees,
             "expected a row for each of %" PRId64 " trees, got a tensor of %s", forest->trees,
             GANN_SIZES(x));
  const int64_t *starts = gann_data(&forest->tables[GANN_CPU].starts);
  GANN_AUTO gann_tensor rows = {0};
  GANN_TRY(gann_empty(&rows, GANN_SHAPE(forest->nodes), GANN_INT64, GANN_CPU));
  int64_t *trees = gann_data(&rows);
  for (int64_t tree = 0; tree < forest->trees; tree++)
    for (int64_t row = starts[tree]; row < starts[tree + 1]; row++) trees[row] = tree + 1;
  return take_rows(out, x, &rows);
}

gann_status gann_compose_tree_conv(gann_tensor *out, const gann_tensor *x, const gann_tensor *links,
                                   const gann_tensor *weight, const gann_tensor *bias_or_null) {
  // A row of zeros comes first, where GANN_NO_NODE + 2 finds it.
  GANN_AUTO gann_tensor zeros = {0}, padded = {0}, two = {0};
  GANN_TRY(gann_full(&zeros, GANN_SHAPE(1, gann_size(x, 1)), 0, x->dtype, x->device));
  GANN_TRY(gann_cat(&padded, GANN_LIST(&zeros, x), 2, 0));
  GANN_TRY(gann_full(&two, GANN_SHAPE(1), 2, GANN_INT64, x->device));
  GANN_EXPRESSION(e);
  gann_term sum = EX(e, apply_tap, x, weight, 0);
  for (int side = 0; side < 2; side++) {
    gann_term rows = ex_add(e, EX(e, gann_select, links, 1, GANN_LEFT_CHILD + side), &two);
    gann_term children = EX(e, gann_index, &padded, 0, rows);
    sum = ex_add(e, sum, EX(e, apply_tap, children, weight, 1 + side));
  }
  return ex_result(out, e, bias_or_null ? ex_add(e, sum, bias_or_null) : sum);
}

// The tree of each row, counted from 1: its place among the trees' ends.
static gann_status owners_of(gann_tensor *out, const gann_tensor *x, const gann_tensor *starts) {
  GANN_AUTO gann_tensor rows = {0}, placed = {0};
  GANN_TRY(gann_range(&rows, 0, (double)gann_size(x, 0), 1, GANN_INT64));
  gann_tensor own = gann_borrow_narrowed(&rows, 0, 0, gann_size(x, 0));
  GANN_TRY(gann_convert(&placed, &own, GANN_INT64, x->device));
  gann_tensor ends = gann_borrow_narrowed(starts, 0, 1, gann_numel(starts) - 1);
  return gann_search_sorted(out, &ends, &placed, true);
}

// At each node, the mean over its tree: of each channel, or of all of them for a layer norm.
static gann_term mean_at_nodes(gann_expression *e, gann_term x, const gann_tensor *owners,
                               const gann_tree_norm_call *call) {
  gann_term means = EX(e, gann_segment_mean, x, owners, gann_numel(call->starts) - 1);
  if (call->options.kind == GANN_TREE_LAYER_NORM) means = EX(e, gann_mean, means, 1);
  return EX(e, gann_index, means, 0, owners);
}

gann_status gann_compose_tree_norm(gann_tensor *out, const gann_tree_norm_call *call) {
  GANN_AUTO gann_tensor owners = {0};
  GANN_TRY(owners_of(&owners, call->x, call->starts));
  GANN_EXPRESSION(e);
  gann_term centred = ex_sub(e, call->x, mean_at_nodes(e, call->x, &owners, call));
  gann_term variance = mean_at_nodes(e, ex_mul(e, centred, centred), &owners, call);
  gann_term root = ex_unary(e, GANN_SQRT, ex_nonzero(e, variance));
  gann_term divisor = ex_shift(e, ex_mask(e, root, ex_constant(e, variance)), call->options.eps);
  gann_term u = ex_mask(e, ex_div(e, centred, ex_nonzero(e, divisor)), ex_constant(e, divisor));
  gann_term affine = ex_add(e, ex_mul(e, u, call->gamma), call->beta);
  return ex_result(out, e,
                   EX(e, gann_unary, GANN_RECTIFY, affine, call->options.negative_slope, 0));
}

gann_status gann_compose_tree_pool(gann_tensor *out, const gann_tensor *x,
                                   const gann_tensor *starts, gann_tree_pool_kind kind) {
  int64_t trees = gann_numel(starts) - 1;
  GANN_AUTO gann_tensor owners = {0};
  GANN_TRY(owners_of(&owners, x, starts));
  if (kind == GANN_TREE_SUM_POOL) return gann_segment_sum(out, x, &owners, trees);
  if (kind == GANN_TREE_AVERAGE_POOL) return gann_segment_mean(out, x, &owners, trees);
  // The mean of the largest values, so that ties share the gradient.
  GANN_EXPRESSION(e);
  gann_term values = ex_constant(e, x);
  gann_term largest = EX(e, gann_segment_max, values, &owners, trees);
  gann_term wins = ex_indicator(e, GANN_EQ, values, EX(e, gann_index, largest, 0, &owners));
  gann_term winners = ex_mask(e, x, wins);
  gann_term sums = EX(e, gann_segment_sum, winners, &owners, trees);
  return ex_result(out, e, ex_div(e, sums, EX(e, gann_segment_sum, wins, &owners, trees)));
}
