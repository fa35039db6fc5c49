// Upsampling.
#include "core/memory.h"
#include "core/op.h"
#include "gann/ops.h"
#include "nn/image.h"
#include "ops/expression.h"

// Each cell of the axis moved by `step`, with the edges repeated.
static gann_status neighbours(gann_tensor *out, const gann_tensor *x, int axis, int step) {
  int64_t size = x->shape.sizes[axis];
  GANN_AUTO gann_tensor edge = {0}, rest = {0};
  GANN_TRY(gann_narrow(&edge, x, axis, step < 0 ? 0 : size - 1, 1));
  GANN_TRY(gann_narrow(&rest, x, axis, step < 0 ? 0 : 1, size - 1));
  return gann_cat(out, step < 0 ? GANN_LIST(&edge, &rest) : GANN_LIST(&rest, &edge), 2, axis);
}

// A cell splits into `factor` parts along the axis after `axis`, which has size 1. These are the
// half that lie towards the neighbour at `step`. Each mixes the cell with that neighbour alone, so
// a value that is not finite reaches no further than its weight does.
static gann_status interpolate_towards(gann_tensor *out, const gann_tensor *cells, int axis,
                                       int64_t factor, int step) {
  int64_t count = factor / 2, first = step < 0 ? 0 : factor - count;
  gann_shape shape = {.ndim = cells->shape.ndim};
  for (int i = 0; i < shape.ndim; i++) shape.sizes[i] = i == axis + 1 ? count : 1;
  GANN_AUTO_FREE double *distances = NULL; // from the cell's centre
  GANN_ALLOC(distances, count);
  for (int64_t part = 0; part < count; part++)
    distances[part] = fabs(((double)(first + part) + 0.5) / (double)factor - 0.5);

  GANN_AUTO gann_tensor on_host = {0}, weights = {0}, next = {0};
  GANN_TRY(gann_from_doubles(&on_host, distances, &shape, cells->dtype));
  GANN_TRY(gann_convert(&weights, &on_host, cells->dtype, cells->device));
  GANN_TRY(neighbours(&next, cells, axis, step));
  GANN_EXPRESSION(e);
  gann_term own = ex_mul(e, cells, ex_complement(e, &weights));
  return ex_result(out, e, ex_add(e, own, ex_mul(e, &next, &weights)));
}

static gann_status interpolate(gann_tensor *out, const gann_tensor *cells, int axis,
                               int64_t factor) {
  GANN_AUTO gann_tensor before = {0}, after = {0};
  GANN_TRY(interpolate_towards(&before, cells, axis, factor, -1));
  GANN_TRY(interpolate_towards(&after, cells, axis, factor, 1));
  if (factor % 2 == 0) return gann_cat(out, GANN_LIST(&before, &after), 2, axis + 1);
  return gann_cat(out, GANN_LIST(&before, cells, &after), 3, axis + 1);
}

static gann_status stretch(gann_tensor *out, const gann_tensor *x, int axis, int64_t factor,
                           bool bilinear) {
  GANN_AUTO gann_tensor cells = {0}, parts = {0}, packed = {0};
  GANN_TRY(gann_unsqueeze(&cells, x, axis + 1));
  gann_shape split = cells.shape, joined = x->shape;
  split.sizes[axis + 1] = factor;
  joined.sizes[axis] *= factor;
  bool mixes = bilinear && factor > 1 && gann_numel(x) > 0;
  GANN_TRY(mixes ? interpolate(&parts, &cells, axis, factor) : gann_expand(&parts, &cells, &split));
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
