// Convolutions and their transposes: options, shape rules and data formats.
#include <inttypes.h>

#include "gann/ops.h"
#include "nn/linear.h"

// Bounds on one axis, which keep every position well inside 64 bits.
static const int64_t MAX_STEP = 1 << 24, MAX_CELLS = 1LL << 36;

static bool within(int64_t value, int64_t least, int64_t most) {
  return value >= least && value <= most;
}

static gann_status check_options(const char *op, const gann_conv_options *options) {
  GANN_CHECK(within(options->axes, 1, 2), "%s: runs over 1 or 2 axes, not %d", op, options->axes);
  GANN_CHECK(within(options->groups, 1, MAX_STEP), "%s: groups must be from 1 to %" PRId64, op,
             MAX_STEP);
  for (int a = 0; a < options->axes; a++) {
    GANN_CHECK(within(options->strides[a], 1, MAX_STEP) &&
                   within(options->dilation[a], 1, MAX_STEP),
               "%s: strides and dilation must be from 1 to %" PRId64, op, MAX_STEP);
    GANN_CHECK(within(options->padding[a][0], 0, MAX_STEP) &&
                   within(options->padding[a][1], 0, MAX_STEP) &&
                   within(options->output_padding[a], 0, MAX_STEP),
               "%s: padding must be from 0 to %" PRId64, op, MAX_STEP);
  }
  return GANN_OK;
}

static gann_conv_axis *axis_of(gann_convolution *conv, const gann_conv_options *options, int a) {
  return a == options->axes - 1 ? &conv->columns : &conv->rows;
}

static int64_t extent_of(const gann_conv_axis *axis) {
  return (axis->taps - 1) * axis->dilation + 1;
}

// Keras's 'same' pads just enough for the last window, with the odd cell after.
static int64_t same_padding(const gann_conv_axis *axis) {
  return gann_max((axis->output - 1) * axis->stride + extent_of(axis) - axis->input, 0) / 2;
}

// Checks what both directions share, and reads the weight's and the options' part of `conv`.
// `images` is x as (N B, ..., channels).
static gann_status begin_conv(gann_convolution *conv, gann_tensor *images, const char *op,
                              const gann_tensor *x, const gann_tensor *weight,
                              const gann_conv_options *options) {
  GANN_TRY(check_options(op, options));
  int axes = options->axes;
  const int64_t *sizes;
  GANN_TRY(gann_weight_sizes(&sizes, op, weight, conv->algebra->blades, axes + 2));
  GANN_CHECK(sizes[0] % options->groups == 0,
             "%s: %" PRId64 " groups do not divide the %" PRId64 " filters of the %s weight", op,
             options->groups, sizes[0], GANN_SIZES(weight));
  GANN_CHECK(x->shape.ndim == axes + 2, "%s: the input is %s, but must be (batch, %s%s%s)", op,
             GANN_SIZES(x), options->channels_last ? "" : "channels, ",
             axes == 1 ? "length" : "height, width", options->channels_last ? ", channels" : "");
  if (options->channels_last) {
    gann_alias(images, x);
  } else {
    GANN_TRY(gann_permute(images, x, axes == 1 ? GANN_SHAPE(0, 2, 1) : GANN_SHAPE(0, 2, 3, 1)));
  }

  conv->batch = x->shape.sizes[0] / conv->x_blades;
  conv->groups = options->groups;
  conv->outputs = sizes[0] / options->groups;
  conv->inputs = sizes[1];
  for (int a = 0; a < axes; a++) {
    int64_t cells = images->shape.sizes[a + 1];
    GANN_CHECK(within(cells, 1, MAX_CELLS) && sizes[a + 2] <= MAX_STEP,
               "%s: the input is %s and the weight %s; an axis is empty or too long", op,
               GANN_SIZES(x), GANN_SIZES(weight));
    *axis_of(conv, options, a) = (gann_conv_axis){cells,
                                                  cells,
                                                  sizes[a + 2],
                                                  options->strides[a],
                                                  options->dilation[a],
                                                  options->padding[a][0]};
  }
  return GANN_OK;
}

static gann_status check_channels(const char *op, const gann_tensor *x, const gann_tensor *weight,
                                  const gann_conv_options *options, int64_t per_group) {
  int64_t channels = x->shape.sizes[options->channels_last ? options->axes + 1 : 1];
  GANN_CHECK(channels % options->groups == 0 && channels / options->groups == per_group,
             "%s: the input is %s, with %" PRId64 " channels %s, but the weight is %s and takes "
             "%.0f",
             op, GANN_SIZES(x), channels, options->channels_last ? "last" : "first",
             GANN_SIZES(weight), (double)per_group * (double)options->groups);
  return GANN_OK;
}

static gann_status restore_format(gann_tensor *out, gann_tensor *images,
                                  const gann_conv_options *options) {
  if (!options->channels_last) {
    return gann_permute(out, images,
                        options->axes == 1 ? GANN_SHAPE(0, 2, 1) : GANN_SHAPE(0, 3, 1, 2));
  }
  gann_move(out, images);
  return GANN_OK;
}

// A few filters on each channel alone are too narrow for a matrix product. With each channel
// repeated, they are a depthwise convolution.
static gann_status repeat_channels(gann_tensor *images, gann_convolution *conv) {
  if (conv->groups == 1 || conv->inputs > 1 || !within(conv->outputs, 2, 4)) return GANN_OK;
  GANN_AUTO gann_tensor single = {0}, repeated = {0};
  gann_shape shape = images->shape;
  GANN_TRY(gann_unsqueeze(&single, images, shape.ndim));
  gann_shape wide = single.shape;
  wide.sizes[shape.ndim] = conv->outputs;
  GANN_TRY(gann_expand(&repeated, &single, &wide));
  conv->groups *= conv->outputs;
  conv->outputs = 1;
  shape.sizes[shape.ndim - 1] = conv->groups;
  gann_release(images);
  return gann_reshape(images, &repeated, &shape);
}

gann_status gann_conv(gann_tensor *out, const gann_algebra *algebra, const gann_tensor *x,
                      const gann_tensor *weight, const gann_tensor *bias_or_null,
                      const gann_conv_options *options, const gann_linear_fusion *fusion_or_null) {
  const char *op = "convolution";
  gann_convolution conv;
  GANN_AUTO gann_tensor images = {0}, result = {0};
  GANN_TRY(gann_begin_linear(&conv, op, algebra, x, weight, fusion_or_null));
  GANN_TRY(begin_conv(&conv, &images, op, x, weight, options));
  GANN_TRY(check_channels(op, x, weight, options, conv.inputs));
  GANN_TRY(gann_check_bias(op, bias_or_null, x, algebra->blades, conv.groups * conv.outputs));

  gann_shape shape = images.shape;
  shape.sizes[0] = conv.batch * conv.y_blades;
  shape.sizes[options->axes + 1] = conv.groups * conv.outputs;
  for (int a = 0; a < options->axes; a++) {
    gann_conv_axis *axis = axis_of(&conv, options, a);
    if (options->same) {
      axis->output = gann_ceil_div(axis->input, axis->stride);
      axis->padding = same_padding(axis);
    } else {
      int64_t padded = axis->input + options->padding[a][0] + options->padding[a][1];
      GANN_CHECK(padded >= extent_of(axis),
                 "%s: the input is %s, and its %" PRId64 " cells, padding included, are fewer "
                 "than the %" PRId64 " that the kernel spans",
                 op, GANN_SIZES(x), padded, extent_of(axis));
      axis->output = (padded - extent_of(axis)) / axis->stride + 1;
    }
    shape.sizes[a + 1] = axis->output;
  }
  GANN_TRY(repeat_channels(&images, &conv));
  GANN_TRY(gann_convolve(&result, &shape, &conv, &images, weight, bias_or_null));
  return restore_format(out, &result, options);
}

// images (N B, ..., channels) + bias (N, channels).
static gann_status add_bias(gann_tensor *out, const gann_tensor *images, const gann_tensor *bias,
                            int blades) {
  int64_t channels = images->shape.sizes[images->shape.ndim - 1];
  int64_t cells = gann_numel(images) / blades / channels;
  GANN_AUTO gann_tensor stacked = {0}, offsets = {0}, sum = {0};
  GANN_TRY(gann_reshape(&stacked, images, GANN_SHAPE(blades, cells, channels)));
  GANN_TRY(gann_reshape(&offsets, bias, GANN_SHAPE(blades, 1, channels)));
  GANN_TRY(gann_add(&sum, &stacked, &offsets));
  return gann_reshape(out, &sum, &images->shape);
}

// `conv` describes the convolution that takes the result back to x, so its sides are swapped.
gann_status gann_conv_transpose(gann_tensor *out, const gann_algebra *algebra, const gann_tensor *x,
                                const gann_tensor *weight, const gann_tensor *bias_or_null,
                                const gann_conv_options *options) {
  const char *op = "transposed convolution";
  gann_convolution conv;
  GANN_AUTO gann_tensor images = {0}, result = {0}, biased = {0};
  GANN_TRY(gann_begin_linear(&conv, op, algebra, x, weight, NULL));
  GANN_TRY(begin_conv(&conv, &images, op, x, weight, options));
  GANN_TRY(check_channels(op, x, weight, options, conv.outputs));
  GANN_CHECK(conv.inputs <= MAX_CELLS, "%s: the weight, %s, is too large", op, GANN_SIZES(weight));
  GANN_TRY(gann_check_bias(op, bias_or_null, x, algebra->blades, conv.groups * conv.inputs));
  conv.adjoint = true;

  gann_shape shape = images.shape;
  shape.sizes[options->axes + 1] = conv.groups * conv.inputs;
  for (int a = 0; a < options->axes; a++) {
    gann_conv_axis *axis = axis_of(&conv, options, a);
    if (options->same) {
      axis->input = axis->output * axis->stride;
      axis->padding = same_padding(axis);
    } else {
      axis->input = (axis->output - 1) * axis->stride + extent_of(axis) +
                    options->output_padding[a] - options->padding[a][0] - options->padding[a][1];
      GANN_CHECK(axis->input > 0, "%s: the padding crops away all the output of a %s input", op,
                 GANN_SIZES(x));
    }
    shape.sizes[a + 1] = axis->input;
  }
  GANN_TRY(gann_convolve_transposed(&result, &shape, &conv, &images, weight));
  if (bias_or_null) GANN_TRY(add_bias(&biased, &result, bias_or_null, algebra->blades));
  return restore_format(out, bias_or_null ? &biased : &result, options);
}
