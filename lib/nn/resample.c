// Upsampling.
#include "core/memory.h"
#include "core/op.h"
#include "gann/ops.h"
#include "nn/image.h"

// Each cell of the axis moved by `step`, with the edges repeated.
static gann_status neighbours(gann_tensor *out, const gann_tensor *x, int axis, int step) {
  int64_t size = x->shape.sizes[axis];
  GANN_AUTO gann_tensor edge = {0}, rest = {0};
  GANN_TRY(gann_narrow(&edge, x, axis, step < 0 ? 0 : size - 1, 1));
  GANN_TRY(gann_narrow(&rest, x, axis, step < 0 ? 0 : 1, size - 1));
  return gann_cat(out, step < 0 ? GANN_LIST(&edge, &rest) : GANN_LIST(&rest, &edge), 2, axis);
}

// One side of linear interpolation. A cell splits into `factor` parts along the axis after `axis`,
// which has size 1. Each part that lies towards the neighbour at `step` gains (neighbour - cell)
// times its distance from the cell's centre.
static gann_status interpolate_towards(gann_tensor *sum, const gann_tensor *cells, int axis,
                                       int64_t factor, int step) {
  gann_shape shape = {.ndim = cells->shape.ndim};
  for (int i = 0; i < shape.ndim; i++) shape.sizes[i] = i == axis + 1 ? factor : 1;
  GANN_AUTO_FREE double *distances = NULL;
  GANN_ALLOC(distances, factor);
  for (int64_t part = 0; part < factor; part++)
    distances[part] = fmax(0, step * (((double)part + 0.5) / (double)factor - 0.5));

  GANN_AUTO gann_tensor on_host = {0}, weights = {0}, next = {0}, slope = {0}, change = {0};
  GANN_AUTO gann_tensor before = {0};
  GANN_TRY(gann_from_doubles(&on_host, distances, &shape, cells->dtype));
  GANN_TRY(gann_convert(&weights, &on_host, cells->dtype, cells->device));
  GANN_TRY(neighbours(&next, cells, axis, step));
  GANN_TRY(gann_sub(&slope, &next, cells));
  GANN_TRY(gann_mul(&change, &slope, &weights));
  gann_move(&before, sum);
  return gann_add(sum, &before, &change);
}

static gann_status stretch(gann_tensor *out, const gann_tensor *x, int axis, int64_t factor,
                           bool bilinear) {
  GANN_AUTO gann_tensor cells = {0}, parts = {0};
  GANN_TRY(gann_unsqueeze(&cells, x, axis + 1));
  gann_shape split = cells.shape, joined = x->shape;
  split.sizes[axis + 1] = factor;
  GANN_TRY(gann_expand(&parts, &cells, &split));
  joined.sizes[axis] *= factor;
  for (int step = -1; step <= 1 && bilinear && gann_numel(x) > 0; step += 2)
    GANN_TRY(interpolate_towards(&parts, &cells, axis, factor, step));
  GANN_AUTO gann_tensor packed = {0};
  GANN_TRY(gann_contiguous(&packed, &parts));
  return gann_view(out, &packed, &joined);
}

gann_status gann_upsample(gann_tensor *out, const gann_tensor *x, int64_t height_factor,
                          int64_t width_factor, bool bilinear, bool channels_last) {
  enum { MAX_FACTOR = 1 << 16 };
  GANN_TRY(gann_check_image("upsample", x, 1, 2));
  GANN_CHECK(gann_min(height_factor, width_factor) >= 1 &&
                 gann_max(height_factor, width_factor) <= MAX_FACTOR,
             "upsample: the factors are %lld and %lld, but must be from 1 to %d",
             (long long)height_factor, (long long)width_factor, MAX_FACTOR);
  GANN_AUTO gann_tensor image = {0}, wider = {0}, larger = {0};
  const gann_shape *unchanged = GANN_SHAPE(0, 1, 2, 3);
  GANN_TRY(gann_permute(&image, x, channels_last ? unchanged : GANN_SHAPE(0, 2, 3, 1)));
  GANN_TRY(stretch(&wider, &image, 2, width_factor, bilinear));
  GANN_TRY(stretch(&larger, &wider, 1, height_factor, bilinear));
  return gann_permute(out, &larger, channels_last ? unchanged : GANN_SHAPE(0, 3, 1, 2));
}
