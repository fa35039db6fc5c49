// Runs the linear kernels, and what they decline in another form: a joined input as one tensor, and
// a 3-D convolution as a 2-D one.
//
// Each output plane becomes an image of the batch, whose channels hold the input planes that its
// depth taps read. Unfolding makes that input, and folding, its transpose, adds its gradient up:
//   planes    (samples, depth.input, cells and groups, inputs)
//   unfolded  (samples, depth.output, cells and groups, depth.taps, inputs)
#include "core/op.h"
#include "gann/ops.h"
#include "nn/linear.h"

static gann_tensor viewed_as(const gann_tensor *contiguous, const gann_shape *shape) {
  gann_tensor view = gann_borrow(contiguous);
  view.shape = *shape;
  gann_contiguous_strides(view.strides, shape);
  return view;
}

static gann_shape input_shape(const gann_convolution *conv, int64_t planes, int64_t taps) {
  return *GANN_SHAPE(conv->x_blades * conv->batch, planes,
                     conv->rows.input * conv->columns.input * conv->groups, taps, conv->inputs);
}

static gann_status new_unfolded(gann_tensor *out, const gann_convolution *conv,
                                const gann_tensor *like) {
  gann_shape shape = input_shape(conv, conv->depth.output, conv->depth.taps);
  return gann_new(out, like, &shape);
}

// Copies the planes that one tap reads to `unfolded`, or adds them back.
static gann_status move_tap(const gann_convolution *conv, const gann_tensor *planes,
                            const gann_tensor *unfolded, int64_t tap, bool folds) {
  // Output planes from `first` up to `end` read the input, and the others its padding.
  const gann_conv_axis *depth = &conv->depth;
  int64_t start = tap * depth->dilation - depth->padding;
  int64_t end =
      gann_min(gann_ceil_div(gann_max(depth->input - start, 0), depth->stride), depth->output);
  int64_t first = gann_min(gann_ceil_div(gann_max(-start, 0), depth->stride), end);
  gann_tensor all = gann_borrow_narrowed(unfolded, 3, tap, 1);
  if (!folds) {
    gann_tensor before = gann_borrow_narrowed(&all, 1, 0, first);
    gann_tensor after = gann_borrow_narrowed(&all, 1, end, depth->output - end);
    GANN_TRY(gann_fill(&before, 0));
    GANN_TRY(gann_fill(&after, 0));
  }
  if (first == end) return GANN_OK;
  gann_shape shape = input_shape(conv, depth->input, 1);
  gann_tensor inside = gann_borrow_narrowed(&all, 1, first, end - first),
              read = viewed_as(planes, &shape);
  read = gann_borrow_narrowed(&read, 1, start + first * depth->stride, end - first);
  read.strides[1] *= depth->stride;
  return folds ? gann_binary_in_place(&read, GANN_ADD, &inside, 1) : gann_copy(&inside, &read);
}

static gann_status unfold(gann_tensor *unfolded, const gann_convolution *conv,
                          const gann_tensor *planes) {
  GANN_TRY(new_unfolded(unfolded, conv, planes));
  for (int64_t tap = 0; tap < conv->depth.taps; tap++)
    GANN_TRY(move_tap(conv, planes, unfolded, tap, false));
  return GANN_OK;
}

static gann_status fold(const gann_tensor *planes, const gann_convolution *conv,
                        const gann_tensor *unfolded) {
  gann_tensor sums = gann_borrow(planes);
  GANN_TRY(gann_fill(&sums, 0));
  for (int64_t tap = 0; tap < conv->depth.taps; tap++)
    GANN_TRY(move_tap(conv, planes, unfolded, tap, true));
  return GANN_OK;
}

// A view of the weight with its depth taps before its inputs, as the unfolded channels have them.
static gann_tensor taps_first(const gann_convolution *conv, const gann_tensor *weight) {
  int64_t inputs = conv->inputs, taps = conv->depth.taps,
          plane = conv->rows.taps * conv->columns.taps;
  gann_tensor view = viewed_as(
      weight, GANN_SHAPE(gann_numel(weight) / inputs / taps / plane, taps, inputs, plane));
  view.strides[1] = plane;
  view.strides[2] = taps * plane;
  return view;
}

static gann_status run_joined(const gann_tensor *y, const gann_convolution *conv,
                              const gann_tensor *x, const gann_tensor *weight,
                              const gann_tensor *bias_or_null) {
  GANN_AUTO gann_tensor strided = {0}, input = {0};
  GANN_TRY(gann_cat(&strided, GANN_LIST(x, conv->joined), 2, x->shape.ndim - 1));
  GANN_TRY(gann_packed(&input, &strided));
  gann_convolution whole = *conv;
  whole.joined = NULL;
  return gann_run_convolution(y, &whole, &input, weight, bias_or_null);
}

gann_status gann_run_convolution(const gann_tensor *y, const gann_convolution *conv,
                                 const gann_tensor *x, const gann_tensor *weight,
                                 const gann_tensor *bias_or_null) {
  gann_status status = GANN_RUN(y->device, gann_convolve_kernel, y, conv, x, weight, bias_or_null);
  if (status == GANN_UNSUPPORTED && conv->joined)
    return run_joined(y, conv, x, weight, bias_or_null);
  if (status != GANN_UNSUPPORTED || !gann_has_depth(conv)) return status;
  GANN_AUTO gann_tensor input = {0}, filters = {0};
  gann_tensor reordered = taps_first(conv, weight);
  GANN_TRY(unfold(&input, conv, x));
  GANN_TRY(gann_packed(&filters, &reordered));
  gann_convolution flat = gann_unfolded(conv);
  return gann_run_convolution(y, &flat, &input, &filters, bias_or_null);
}

gann_status gann_run_convolution_backward(const gann_conv_grads *grads,
                                          const gann_convolution *conv, const gann_tensor *grad_y,
                                          const gann_tensor *x, const gann_tensor *weight,
                                          const gann_tensor *y) {
  gann_status status =
      GANN_RUN(grad_y->device, gann_convolve_backward_kernel, grads, conv, grad_y, x, weight, y);
  if (status != GANN_UNSUPPORTED || !gann_has_depth(conv)) return status;
  GANN_AUTO gann_tensor input = {0}, filters = {0}, grad_input = {0}, grad_filters = {0};
  gann_tensor grad_weight = {0};
  if (grads->x) {
    gann_tensor reordered = taps_first(conv, weight);
    GANN_TRY(gann_packed(&filters, &reordered));
    GANN_TRY(new_unfolded(&grad_input, conv, grad_y));
  }
  if (grads->weight) {
    grad_weight = taps_first(conv, grads->weight);
    GANN_TRY(unfold(&input, conv, x));
    GANN_TRY(gann_new(&grad_filters, grad_y, &grad_weight.shape));
  }
  gann_convolution flat = gann_unfolded(conv);
  gann_conv_grads wanted = {gann_or_null(&grad_input), gann_or_null(&grad_filters), grads->bias};
  GANN_TRY(gann_run_convolution_backward(&wanted, &flat, grad_y, gann_or_null(&input),
                                         gann_or_null(&filters), y));
  if (grads->x) GANN_TRY(fold(grads->x, conv, &grad_input));
  return grads->weight ? gann_copy(&grad_weight, &grad_filters) : GANN_OK;
}
