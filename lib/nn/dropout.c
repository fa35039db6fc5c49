// Dropout, as the product with a mask that broadcasts over whatever is dropped together.
#include "gann/ops.h"
#include "nn/image.h"

// The mask is drawn in channels-last order, which is how images lie in memory.
static gann_status draw_mask(gann_tensor *mask, const gann_tensor *x,
                             const gann_dropping *dropping) {
  gann_shape shape = x->shape;
  GANN_AUTO gann_tensor packed = {0};
  if (shape.ndim > 0) shape.sizes[0] /= dropping->blades;
  if (shape.ndim < 3) {
    GANN_TRY(gann_new(mask, x, &shape));
    gann_alias(&packed, mask);
  } else {
    for (int axis = 1; axis < shape.ndim && dropping->whole_channels; axis++)
      if (axis != gann_channel_axis(&shape, dropping->channels_last)) shape.sizes[axis] = 1;
    GANN_TRY(gann_new_image(mask, &packed, x, &shape, dropping->channels_last));
  }
  if (dropping->rate == 1 || gann_numel(mask) == 0) return gann_fill(mask, 0);
  double kept = dropping->rescale ? 1 / (1 - dropping->rate) : 1;
  return GANN_RUN(x->device, gann_dropout_mask_kernel, &packed, (uint32_t)(dropping->rate * 0x1p32),
                  kept, gann_next_random_key());
}

gann_status gann_dropout(gann_tensor *out, const gann_tensor *x, const gann_dropping *dropping) {
  GANN_TRY(gann_check_floating("dropout", x));
  GANN_CHECK(dropping->rate >= 0 && dropping->rate <= 1,
             "dropout: the rate is %g, but must be from 0 to 1", dropping->rate);
  GANN_AUTO gann_tensor blades = {0}, mask = {0}, product = {0};
  if (dropping->blades != 1) GANN_TRY(gann_split_blades(&blades, x, dropping->blades, "dropout"));
  GANN_TRY(draw_mask(&mask, x, dropping));
  GANN_TRY(gann_mul(&product, blades.storage ? &blades : x, &mask));
  return gann_reshape(out, &product, &x->shape);
}
