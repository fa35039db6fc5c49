// The layers that stand between linear ones: norms, pools, dropout and resampling, and arithmetic
// on whole multivectors.
//
// Inputs are (blades * batch, channels, ...), or (blades * batch, ..., channels) with
// `channels_last`, and may have any strides. Images come out channels-last in memory either way.
// A real layer is the case of one blade.
#pragma once

#include "linear.h"
#include "tensor.h"

typedef enum gann_pool_kind {
  GANN_POOL_MAX,           // of equal values the first wins, and NaN beats any number
  GANN_POOL_MODULUS,       // the whole multivector whose modulus is largest
  GANN_POOL_AVERAGE,       // over the cells inside the image
  GANN_POOL_PADDED_AVERAGE // with the padding counted as zeros
} gann_pool_kind;

typedef enum gann_pool_edges {
  GANN_POOL_FLOOR,   // only windows that fit the padded image
  GANN_POOL_CEIL,    // also a last one that overhangs it
  GANN_POOL_SAME,    // ceil(extent / stride) windows; the padding follows, with its odd cell after
  GANN_POOL_ADAPTIVE // `size` windows that cover the axis as evenly as they can, with no padding
} gann_pool_edges;

// Arrays are (depth, height, width), of which the last `spatial_axes` count.
typedef struct gann_pooling {
  gann_pool_kind kind;
  gann_pool_edges edges;
  int64_t size[GANN_MAX_SPATIAL_AXES], stride[GANN_MAX_SPATIAL_AXES],
      padding[GANN_MAX_SPATIAL_AXES];
  int blades;
  int spatial_axes; // 1 for a sequence, 2 for an image, 3 for a volume
  bool channels_last;
} gann_pooling;

gann_status gann_pool(gann_tensor *out, const gann_tensor *x, const gann_pooling *pooling);
// One window over the whole image, whatever the sizes in `pooling`: (blades * batch, channels).
gann_status gann_global_pool(gann_tensor *out, const gann_tensor *x, const gann_pooling *pooling);

typedef struct gann_normalization {
  int blades;
  bool whiten;   // decorrelate the blades of each channel, instead of scaling each alone
  bool training; // use the batch's statistics and update the running ones
  bool channels_last;
  double momentum; // the share of the running statistics that an update keeps
  double epsilon;
  double negative_slope; // of a leaky ReLU on the result: 0 is ReLU, and 1 is none
} gann_normalization;

// Batch normalisation, then the rectifier, then the pooling if there is one. `beta` and
// `running_mean` are (blades, channels), as are `gamma` and `running_spread`, the variance. For
// whitening those two are symmetric matrices: (blades (blades + 1) / 2, channels), upper triangles
// row by row. With one blade, all may be (channels). The running statistics change in place.
gann_status gann_batch_norm(gann_tensor *out, const gann_tensor *x,
                            const gann_tensor *gamma_or_null, const gann_tensor *beta_or_null,
                            const gann_tensor *running_mean, const gann_tensor *running_spread,
                            const gann_normalization *options, const gann_pooling *pooling_or_null);

// The same with no pooling, and then any of a sum with a `residual` of x's shape, and an
// elementwise function: (GANN_RECTIFY, 1, 0) is none.
gann_status gann_batch_norm_then(gann_tensor *out, const gann_tensor *x,
                                 const gann_tensor *gamma_or_null, const gann_tensor *beta_or_null,
                                 const gann_tensor *running_mean, const gann_tensor *running_spread,
                                 const gann_normalization *options,
                                 const gann_tensor *residual_or_null, gann_unary_op op,
                                 double alpha, double beta);

typedef struct gann_dropping {
  double rate;
  bool rescale;        // divide what is kept by 1 - rate
  int blades;          // that are dropped together
  bool whole_channels; // drop a sample's channel at every position
  bool channels_last;
} gann_dropping;

gann_status gann_dropout(gann_tensor *out, const gann_tensor *x, const gann_dropping *dropping);

// Enlarges images by whole factors: repeats pixels, or interpolates between their centres.
gann_status gann_upsample(gann_tensor *out, const gann_tensor *x, int64_t height_factor,
                          int64_t width_factor, bool bilinear, bool channels_last);

// The view (blades, batch, ...) of x. A refusal names `op`.
gann_status gann_split_blades(gann_tensor *out, const gann_tensor *x, int blades, const char *op);
// The root of the sum of the blades' squares, as (batch, ...). Its gradient at 0 is 0.
gann_status gann_modulus(gann_tensor *out, const gann_tensor *x, int blades, bool channels_last);
// x max(0, |x| + bias) / |x|, with one bias for each channel.
gann_status gann_mod_relu(gann_tensor *out, const gann_tensor *x, const gann_tensor *bias,
                          int blades, bool channels_last);
// Zero for each multivector that has a negative blade, and x for the others.
gann_status gann_zrelu(gann_tensor *out, const gann_tensor *x, int blades);
// The geometric product a b of each pair of elements. Both have as many axes, and their samples
// broadcast.
gann_status gann_geometric_mul(gann_tensor *out, const gann_algebra *algebra, const gann_tensor *a,
                               const gann_tensor *b);
// The same for matrices of multivectors: (blades * m, k) times (blades * k, n), or
// (blades * batch, m, k) times (blades * batch, k, n).
gann_status gann_geometric_matmul(gann_tensor *out, const gann_algebra *algebra,
                                  const gann_tensor *a, const gann_tensor *b);
