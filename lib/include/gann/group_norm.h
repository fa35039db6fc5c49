// Norms that take their statistics from each sample: layer, RMS and group normalisation.
//
// Blades are stacked on the first axis. `gamma` and `beta` are (blades, channels), or (channels)
// with one blade. For whitening, `gamma` holds symmetric matrices, as in gann_batch_norm.
#pragma once

#include "tensor.h"

typedef enum gann_sample_norm_kind {
  GANN_STANDARDIZE,      // each blade gets mean 0 and variance 1
  GANN_ROOT_MEAN_SQUARE, // each blade gets mean square 1, and keeps its mean
  GANN_WHITEN            // the blades get mean 0 and identity covariance
} gann_sample_norm_kind;

typedef struct gann_sample_norm {
  gann_sample_norm_kind kind;
  int blades;
  double epsilon;
} gann_sample_norm;

// Normalises each of a sample's `groups` runs of channels, over all its positions. x is
// (blades * batch, channels, ...), or (blades * batch, ..., channels) with `channels_last`.
gann_status gann_group_norm(gann_tensor *out, const gann_tensor *x,
                            const gann_tensor *gamma_or_null, const gann_tensor *beta_or_null,
                            int64_t groups, bool channels_last, const gann_sample_norm *options);

// Normalises over the last axes, which have the given sizes. In `gamma` and `beta`, those axes take
// the place of the channels.
gann_status gann_layer_norm(gann_tensor *out, const gann_tensor *x,
                            const gann_tensor *gamma_or_null, const gann_tensor *beta_or_null,
                            const gann_shape *sizes, const gann_sample_norm *options);
