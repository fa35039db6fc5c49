// Between a layer's logical tensors and the contiguous, channels-last images that kernels take.
#pragma once

#include "nn/layer_kernels.h"

static inline int gann_channel_axis(const gann_shape *shape, bool channels_last) {
  return channels_last ? shape->ndim - 1 : 1;
}

// Refuses anything but a floating tensor of stacked blades with a channel axis and, unless that is
// negative, `spatial_axes` more.
gann_status gann_check_image(const char *op, const gann_tensor *x, int blades, int spatial_axes);

// For messages: "height, width" for 2 axes, and so on.
const char *gann_spatial_axis_names(int spatial_axes);

// Recorded views between a layer's order of axes and (batch, ..., channels).
gann_status gann_to_channels_last(gann_tensor *out, const gann_tensor *x, bool channels_last);
gann_status gann_from_channels_last(gann_tensor *out, const gann_tensor *x, bool channels_last);

// gann_packed as an image, whose width is x's last spatial axis and whose height is all the others.
gann_status gann_as_image(gann_tensor *image, const gann_tensor *x, bool channels_last);
// A layout that is channels-last in memory.
gann_status gann_lay_out_image(gann_tensor *out, const gann_tensor *like, const gann_shape *shape,
                               bool channels_last);
// A new tensor that is channels-last in memory, and a second handle on it as an image.
gann_status gann_new_image(gann_tensor *out, gann_tensor *image, const gann_tensor *like,
                           const gann_shape *shape, bool channels_last);

// Checks a pooling of x, and works out its windows over the last two spatial axes and the shape of
// its result.
gann_status gann_plan_pool(gann_pool_call *call, gann_shape *shape, const gann_tensor *x,
                           const gann_pooling *pooling);
