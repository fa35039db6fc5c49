// Resizing images in main memory, by a filter for each of the last two axes.
#include "cpu/tensor/scale_image.h"

#include "gann/io.h"

static gann_status read_filter(gann_axis_filter *filter, const gann_tensor *cells,
                               const gann_tensor *weights, int64_t size, gann_dtype dtype) {
  GANN_CHECK(cells->dtype == GANN_INT64 && weights->dtype == dtype && cells->device == GANN_CPU &&
                 weights->device == GANN_CPU && cells->shape.ndim == 2 && gann_numel(cells) > 0 &&
                 gann_same_shape(&cells->shape, &weights->shape) && gann_is_contiguous(cells) &&
                 gann_is_contiguous(weights),
             "scale_image: a filter is int64 cells and their weights, both (count, taps) and "
             "contiguous on the CPU");
  *filter = (gann_axis_filter){gann_data(cells), gann_data(weights), size, cells->shape.sizes[0],
                               cells->shape.sizes[1]};
  for (int64_t i = 0; i < filter->count * filter->taps; i++)
    GANN_CHECK(filter->cells[i] >= 0 && filter->cells[i] < size,
               "scale_image: a filter reads a cell outside the image");
  return GANN_OK;
}

gann_status gann_scale_image(gann_tensor *out, const gann_tensor *x, const gann_tensor *rows,
                             const gann_tensor *row_weights, const gann_tensor *columns,
                             const gann_tensor *column_weights) {
  GANN_CHECK(x->device == GANN_CPU && x->dtype != GANN_INT64 && x->shape.ndim >= 2 &&
                 gann_numel(x) > 0 && gann_is_contiguous(x),
             "scale_image: needs a contiguous image of bytes or floats on the CPU");
  const gann_dtype dtype = x->dtype == GANN_FLOAT64 ? GANN_FLOAT64 : GANN_FLOAT32;
  gann_shape shape = x->shape;
  int64_t *sides = &shape.sizes[shape.ndim - 2];
  gann_image_scaling scaling = {.from = gann_data(x),
                                .planes = gann_numel(x) / (sides[0] * sides[1]),
                                .has_bytes = x->dtype == GANN_UINT8};
  GANN_TRY(read_filter(&scaling.rows, rows, row_weights, sides[0], dtype));
  GANN_TRY(read_filter(&scaling.columns, columns, column_weights, sides[1], dtype));
  sides[0] = scaling.rows.count;
  sides[1] = scaling.columns.count;
  GANN_TRY(gann_empty(out, &shape, x->dtype, GANN_CPU));
  scaling.to = gann_data(out);
  return GANN_PICK(gann_scaling_loops, dtype)->scale(&scaling);
}
