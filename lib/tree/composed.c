// The tree operations that are made of tensor operations, and so need no kernel and no gradient.
#include <inttypes.h>

#include "gann/ops.h"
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
