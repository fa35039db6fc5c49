// Convolutions and their transposes: options, shape rules and data formats.
#include <inttypes.h>

#include "core/op.h"
#include "gann/ops.h"
#include "nn/image.h"
#include "nn/linear.h"

// Bounds on one axis, which keep every position well inside 64 bits.
static const int64_t MAX_STEP = 1 << 24, MAX_CELLS = 1LL << 36;

// A call on its way to the kernels, which pad by zeros alone. For a transposed
// convolution, `conv` and `axes` describe the convolution that takes the result back to x.
typedef struct conv_call {
  gann_linear_call linear;
  gann_tensor images, joined; // x, and any input joined to it, as (N B, ..., channels)
  const gann_conv_options *options;
  gann_conv_axis axes[GANN_MAX_SPATIAL_AXES];
} conv_call;

static void end_call(conv_call *call) {
  gann_release(&call->images);
  gann_release(&call->joined);
}

static bool within(int64_t value, int64_t least, int64_t most) {
  return value >= least && value <= most;
}

static gann_status check_options(const char *op, const gann_conv_options *options) {
  GANN_CHECK(within(options->axes, 1, GANN_MAX_SPATIAL_AXES), "%s: runs over 1 to 3 axes, not %d",
             op, options->axes);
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

static int64_t extent_of(const gann_conv_axis *axis) {
  return (axis->taps - 1) * axis->dilation + 1;
}

// The cells from the start of the first window to the end of the last.
static int64_t reach_of(const gann_conv_axis *axis) {
  return (axis->output - 1) * axis->stride + extent_of(axis);
}

// Keras's 'same' pads just enough for the last window, with the odd cell after.
static int64_t same_padding(const gann_conv_axis *axis) {
  return gann_max(reach_of(axis) - axis->input, 0) / 2;
}

// Checks what both directions share, and reads the weight's and the options' part of the call.
static gann_status begin_conv(conv_call *call) {
  const char *op = call->linear.op;
  const gann_tensor *x = call->linear.x, *weight = call->linear.weight;
  const gann_conv_options *options = call->options;
  gann_convolution *conv = &call->linear.conv;
  GANN_TRY(check_options(op, options));
  int axes = options->axes;
  const int64_t *sizes;
  GANN_TRY(gann_weight_sizes(&sizes, &call->linear, axes + 2));
  GANN_CHECK(sizes[0] % options->groups == 0,
             "%s: %" PRId64 " groups do not divide the %" PRId64 " filters of the %s weight", op,
             options->groups, sizes[0], GANN_SIZES(weight));
  GANN_CHECK(x->shape.ndim == axes + 2, "%s: the input is %s, but must be (batch, %s%s%s)", op,
             GANN_SIZES(x), options->channels_last ? "" : "channels, ",
             gann_spatial_axis_names(axes), options->channels_last ? ", channels" : "");
  GANN_TRY(gann_to_channels_last(&call->images, x, options->channels_last));

  conv->batch = x->shape.sizes[0] / conv->x_blades;
  conv->groups = options->groups;
  conv->outputs = sizes[0] / options->groups;
  conv->inputs = sizes[1];
  for (int a = 0; a < axes; a++) {
    int64_t cells = call->images.shape.sizes[a + 1];
    GANN_CHECK(within(cells, 1, MAX_CELLS) && sizes[a + 2] <= MAX_STEP,
               "%s: the input is %s and the weight %s; an axis is empty or too long", op,
               GANN_SIZES(x), GANN_SIZES(weight));
    call->axes[a] = (gann_conv_axis){cells,
                                     cells,
                                     sizes[a + 2],
                                     options->strides[a],
                                     options->dilation[a],
                                     options->padding[a][0]};
  }

  int64_t channels = call->images.shape.sizes[axes + 1];
  if (call->linear.joined) channels += call->joined.shape.sizes[axes + 1];
  int64_t per_group = conv->adjoint ? conv->outputs : conv->inputs;
  GANN_CHECK(channels % options->groups == 0 && channels / options->groups == per_group,
             "%s: the input is %s, with %" PRId64 " channels %s, but the weight is %s and takes "
             "%.0f",
             op, GANN_SIZES(x), channels, options->channels_last ? "last" : "first",
             GANN_SIZES(weight), (double)per_group * (double)options->groups);
  GANN_CHECK(conv->inputs <= MAX_CELLS, "%s: the weight, %s, is too large", op, GANN_SIZES(weight));
  int64_t results = conv->groups * (conv->adjoint ? conv->inputs : conv->outputs);
  call->linear.shape = call->images.shape;
  call->linear.shape.sizes[0] = conv->batch * conv->y_blades;
  call->linear.shape.sizes[axes + 1] = results;
  call->linear.channels_first = !options->channels_last;
  return gann_check_bias(&call->linear, results);
}

static gann_status size_output(conv_call *call, int a) {
  gann_conv_axis *axis = &call->axes[a];
  if (call->options->same) {
    axis->output = gann_ceil_div(axis->input, axis->stride);
    axis->padding = same_padding(axis);
  } else {
    int64_t padded = axis->input + axis->padding + call->options->padding[a][1];
    GANN_CHECK(padded >= extent_of(axis),
               "%s: the input is %s, and its %" PRId64 " cells, padding included, are fewer "
               "than the %" PRId64 " that the kernel spans",
               call->linear.op, GANN_SIZES(call->linear.x), padded, extent_of(axis));
    axis->output = (padded - extent_of(axis)) / axis->stride + 1;
  }
  call->linear.shape.sizes[a + 1] = axis->output;
  return GANN_OK;
}

static gann_status size_transposed_output(conv_call *call, int a) {
  gann_conv_axis *axis = &call->axes[a];
  if (call->options->same) {
    axis->input = axis->output * axis->stride;
    axis->padding = same_padding(axis);
  } else {
    axis->input = reach_of(axis) + call->options->output_padding[a] - axis->padding -
                  call->options->padding[a][1];
    GANN_CHECK(axis->input > 0, "%s: the padding crops away all the output of a %s input",
               call->linear.op, GANN_SIZES(call->linear.x));
  }
  call->linear.shape.sizes[a + 1] = axis->input;
  return GANN_OK;
}

// Stores in x the cells beyond its ends that reach the result, unless those are zeros.
static gann_status extend_input(conv_call *call) {
  if (call->options->padding_mode == GANN_PAD_ZEROS) return GANN_OK;
  gann_shape before = {.ndim = call->images.shape.ndim}, after = before;
  for (int a = 0; a < call->options->axes; a++) {
    gann_conv_axis *axis = &call->axes[a];
    int64_t *lead = &before.sizes[a + 1], *trail = &after.sizes[a + 1];
    if (call->linear.conv.adjoint) {
      *lead = gann_max(extent_of(axis) - 1 - axis->padding, 0) / axis->stride;
      *trail = gann_max((axis->input - 1 + axis->padding) / axis->stride + 1 - axis->output, 0);
      axis->output += *lead + *trail;
      axis->padding += *lead * axis->stride;
    } else {
      *lead = axis->padding;
      *trail = gann_max(reach_of(axis) - axis->padding - axis->input, 0);
      axis->input += *lead + *trail;
      axis->padding = 0;
    }
  }
  GANN_AUTO gann_tensor packed = {0};
  GANN_TRY(gann_contiguous(&packed, &call->images)); // so that the margins are whole pixels
  gann_release(&call->images);
  return gann_pad(&call->images, &packed, &before, &after, call->options->padding_mode);
}

static void pass_axes(conv_call *call) {
  gann_convolution *conv = &call->linear.conv;
  int axes = call->options->axes;
  call->linear.x = &call->images;
  conv->columns = call->axes[axes - 1];
  if (axes > 1) conv->rows = call->axes[axes - 2];
  if (axes > 2) conv->depth = call->axes[0];
  if (gann_is_pointwise(&conv->depth)) *conv = gann_unfolded(conv); // the planes are a batch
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

// Whether the kernels can read x and the joined input where they lie.
static bool reads_apart(const conv_call *call, int axis) {
  const gann_tensor *x = call->linear.x, *joined = call->linear.joined;
  const gann_conv_options *options = call->options;
  if (options->axes > 2 || options->groups != 1 || options->padding_mode != GANN_PAD_ZEROS ||
      x->shape.ndim != options->axes + 2 || gann_numel(x) == 0 || gann_numel(joined) == 0)
    return false;
  gann_shape expected = x->shape;
  expected.sizes[axis] = joined->shape.sizes[axis];
  return gann_same_shape(&joined->shape, &expected) && joined->dtype == x->dtype &&
         joined->device == x->device && gann_infers_on_cpu(&call->linear);
}

// Leaves the joined input to the kernels, or else makes x the `whole` of the two.
static gann_status join(gann_tensor *whole, conv_call *call) {
  const gann_tensor *joined = call->linear.joined;
  const gann_conv_options *options = call->options;
  GANN_TRY(check_options(call->linear.op, options));
  GANN_CHECK(joined->storage, "%s: the joined input is not a tensor", call->linear.op);
  int axis = options->channels_last ? options->axes + 1 : 1;
  if (reads_apart(call, axis)) {
    call->linear.joined = &call->joined;
    return gann_to_channels_last(&call->joined, joined, options->channels_last);
  }
  GANN_TRY(gann_cat(whole, GANN_LIST(call->linear.x, joined), 2, axis));
  call->linear.x = whole;
  call->linear.joined = NULL;
  return GANN_OK;
}

gann_status gann_conv(gann_tensor *out, const gann_algebra *algebra, const gann_tensor *x,
                      const gann_tensor *weight, const gann_tensor *bias_or_null,
                      const gann_conv_options *options, const gann_linear_fusion *fusion_or_null) {
  __attribute__((cleanup(end_call))) conv_call call = {.options = options};
  GANN_AUTO gann_tensor whole = {0};
  GANN_TRY(gann_begin_linear(&call.linear, "convolution", algebra, x, weight, bias_or_null,
                             fusion_or_null));
  if (call.linear.joined) GANN_TRY(join(&whole, &call));
  GANN_TRY(begin_conv(&call));
  for (int a = 0; a < options->axes; a++) GANN_TRY(size_output(&call, a));
  GANN_TRY(extend_input(&call));
  pass_axes(&call);
  GANN_TRY(repeat_channels(&call.images, &call.linear.conv));
  return gann_convolve(out, &call.linear);
}

// Adds the call's bias (N, channels) to its product (N B, ..., channels).
static gann_status add_bias(gann_tensor *images, const gann_linear_call *call) {
  gann_shape shape = images->shape;
  int blades = call->conv.algebra->blades;
  int64_t channels = shape.sizes[shape.ndim - 1], cells = gann_numel(images) / blades / channels;
  GANN_AUTO gann_tensor stacked = {0}, offsets = {0}, sum = {0};
  GANN_TRY(gann_reshape(&stacked, images, GANN_SHAPE(blades, cells, channels)));
  GANN_TRY(gann_reshape(&offsets, call->bias, GANN_SHAPE(blades, 1, channels)));
  if (gann_infers_on_cpu(call)) { // a blade at a time, so each thread keeps the cells that it wrote
    for (int blade = 0; blade < blades; blade++) {
      gann_tensor plane = gann_borrow_narrowed(&stacked, 0, blade, 1);
      gann_tensor offset = gann_borrow_narrowed(&offsets, 0, blade, 1);
      GANN_TRY(gann_binary_in_place(&plane, GANN_ADD, &offset, 1));
    }
    return GANN_OK;
  }
  GANN_TRY(gann_add(&sum, &stacked, &offsets));
  gann_release(images);
  return gann_reshape(images, &sum, &shape);
}

gann_status gann_conv_transpose(gann_tensor *out, const gann_algebra *algebra, const gann_tensor *x,
                                const gann_tensor *weight, const gann_tensor *bias_or_null,
                                const gann_conv_options *options,
                                const gann_linear_fusion *fusion_or_null) {
  const char *op = "transposed convolution";
  GANN_CHECK(!fusion_or_null || !(fusion_or_null->real_input || fusion_or_null->real_output),
             "%s: takes and gives all the blades", op);
  __attribute__((cleanup(end_call))) conv_call call = {.options = options};
  gann_convolution *conv = &call.linear.conv;
  GANN_TRY(gann_begin_linear(&call.linear, op, algebra, x, weight, bias_or_null, fusion_or_null));
  GANN_CHECK(!call.linear.joined, "%s: cannot take a joined input", op);
  conv->adjoint = true;
  GANN_TRY(begin_conv(&call));
  for (int a = 0; a < options->axes; a++) GANN_TRY(size_transposed_output(&call, a));
  GANN_TRY(extend_input(&call));
  pass_axes(&call);
  GANN_AUTO gann_tensor result = {0};
  GANN_TRY(gann_contract(&result, &call.linear.shape, conv, GANN_ROLE_X,
                         GANN_LIST(NULL, weight, &call.images)));
  if (bias_or_null) GANN_TRY(add_bias(&result, &call.linear));
  return gann_finish_linear(out, &call.linear, &result, 0);
}
