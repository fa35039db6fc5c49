#include "nn/image.h"

#include "algebra/algebra.h"
#include "gann/autograd.h"
#include "gann/ops.h"

const char *gann_spatial_axis_names(int spatial_axes) {
  return spatial_axes == 1   ? "length"
         : spatial_axes == 2 ? "height, width"
                             : "depth, height, width";
}

gann_status gann_check_image(const char *op, const gann_tensor *x, int blades, int spatial_axes) {
  GANN_CHECK(blades >= 1 && blades <= GANN_MAX_BLADES, "%s: cannot work on %d blades", op, blades);
  GANN_TRY(gann_check_floating(op, x));
  GANN_CHECK(spatial_axes < 0 || x->shape.ndim == spatial_axes + 2,
             "%s: the input is %s, but must have %d axes: batch, channels, %s", op, GANN_SIZES(x),
             spatial_axes + 2, gann_spatial_axis_names(spatial_axes));
  GANN_CHECK(x->shape.ndim >= 2, "%s: the input is %s, but needs a batch axis and a channel axis",
             op, GANN_SIZES(x));
  return gann_check_stacked(op, x, blades);
}

// The order of axes that moves axis `from` to place `to`.
static gann_shape moving(int ndim, int from, int to) {
  gann_shape order = {.ndim = ndim};
  for (int place = 0, other = 0; place < ndim; place++) {
    if (other == from) other++;
    order.sizes[place] = place == to ? from : other++;
  }
  return order;
}

static gann_status move_axis(gann_tensor *out, const gann_tensor *x, int from, int to) {
  if (from == to) {
    gann_alias(out, x);
    return GANN_OK;
  }
  gann_shape order = moving(x->shape.ndim, from, to);
  return gann_permute(out, x, &order);
}

gann_status gann_to_channels_last(gann_tensor *out, const gann_tensor *x, bool channels_last) {
  return move_axis(out, x, gann_channel_axis(&x->shape, channels_last), x->shape.ndim - 1);
}

gann_status gann_from_channels_last(gann_tensor *out, const gann_tensor *x, bool channels_last) {
  return move_axis(out, x, x->shape.ndim - 1, gann_channel_axis(&x->shape, channels_last));
}

gann_status gann_as_image(gann_tensor *image, const gann_tensor *x, bool channels_last) {
  int last = x->shape.ndim - 1;
  gann_tensor view = gann_borrow(x);
  GANN_AUTO gann_tensor moved = {0}, packed = {0};
  GANN_TRY(gann_to_channels_last(&moved, &view, channels_last));
  GANN_TRY(gann_contiguous(&packed, &moved));
  const int64_t *sizes = moved.shape.sizes;
  int64_t height = 1, width = last > 1 ? sizes[last - 1] : 1;
  for (int axis = 1; axis < last - 1; axis++) height *= sizes[axis];
  return gann_view(image, &packed, GANN_SHAPE(sizes[0], height, width, sizes[last]));
}

gann_status gann_lay_out_image(gann_tensor *out, const gann_tensor *like, const gann_shape *shape,
                               bool channels_last) {
  int last = shape->ndim - 1;
  gann_shape order = moving(last + 1, gann_channel_axis(shape, channels_last), last);
  GANN_TRY(gann_lay_out(out, like, shape));
  int64_t stride = 1;
  for (int place = last; place >= 0; place--) {
    out->strides[order.sizes[place]] = stride;
    stride *= gann_max(shape->sizes[order.sizes[place]], 1);
  }
  return GANN_OK;
}

gann_status gann_new_image(gann_tensor *out, gann_tensor *image, const gann_tensor *like,
                           const gann_shape *shape, bool channels_last) {
  GANN_TRY(gann_lay_out_image(out, like, shape, channels_last));
  GANN_TRY(gann_allocate(out));
  return gann_as_image(image, out, channels_last);
}
