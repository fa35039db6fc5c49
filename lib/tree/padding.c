// Between padded vertices and packed rows. Both ways are built from differentiable operations.
#include <inttypes.h>

#include "gann/ops.h"
#include "tree/forest.h"

gann_status gann_tree_pack(gann_tensor *out, const gann_tensor *vertices,
                           const gann_forest *forest) {
  GANN_CHECK(vertices->shape.ndim == 3 && gann_size(vertices, 0) == forest->trees &&
                 gann_size(vertices, 2) == forest->length,
             "vertices must be (%" PRId64 ", channels, %" PRId64 ") to match the edges, not %s%s",
             forest->trees, forest->length, GANN_SIZES(vertices),
             vertices->shape.ndim == 3 && gann_size(vertices, 2) == forest->length + 1
                 ? "; they hold no zero node of their own"
                 : "");
  GANN_TRY(gann_check_floating("vertices", vertices));
  const gann_forest_tables *tables = NULL;
  GANN_TRY(gann_forest_tables_on(&tables, forest, vertices->device));

  GANN_AUTO gann_tensor channels_last = {0};
  GANN_AUTO gann_tensor rows = {0};
  GANN_TRY(gann_transpose(&channels_last, vertices, 1, 2));
  GANN_TRY(gann_reshape(&rows, &channels_last,
                        GANN_SHAPE(forest->trees * forest->length, gann_size(vertices, 1))));
  return gann_index(out, &rows, 0, &tables->padded_rows);
}

gann_status gann_tree_pad(gann_tensor *vertices, const gann_tensor *x, const gann_forest *forest) {
  const gann_forest_tables *tables = NULL;
  GANN_TRY(gann_forest_tables_for(&tables, "padded", forest, x));
  int64_t channels = gann_size(x, 1);

  GANN_AUTO gann_tensor column = {0};
  GANN_TRY(gann_unsqueeze(&column, &tables->padded_rows, 1));
  gann_tensor padded_rows = gann_borrow_expanded(&column, &x->shape);

  GANN_AUTO gann_tensor zeros = {0};
  GANN_AUTO gann_tensor rows = {0};
  GANN_AUTO gann_tensor channels_last = {0};
  GANN_TRY(gann_new_zeros(&zeros, x, GANN_SHAPE(forest->trees * forest->length, channels)));
  GANN_TRY(gann_scatter(&rows, &zeros, 0, &padded_rows, x, true));
  GANN_TRY(
      gann_reshape(&channels_last, &rows, GANN_SHAPE(forest->trees, forest->length, channels)));
  GANN_AUTO gann_tensor channels_first = {0};
  GANN_TRY(gann_transpose(&channels_first, &channels_last, 1, 2));
  return gann_contiguous(vertices, &channels_first);
}
