// A tap gains no gradient from a window in which it lies on the padding. The tuned paths store the
// padding as zeros, which comes to the same unless y's gradient has an infinity or NaN.
#include "core/memory.h"
#include "cpu/linear/outliers.h"
#include "cpu/linear/output.h"

static gann_conv_axis one_tap(gann_conv_axis axis, int64_t tap) {
  axis.padding -= tap * axis.dilation;
  axis.taps = 1;
  return axis;
}

// The output cells at which a single tap reads the input, rather than its padding.
static gann_span cells_inside(const gann_conv_axis *axis) {
  return gann_clip(-axis->padding, axis->stride, axis->output, (gann_span){0, axis->input});
}

static bool is_padded(const gann_conv_axis *axis) {
  gann_conv_axis last = one_tap(*axis, axis->taps - 1);
  return axis->padding > 0 || cells_inside(&last).end < axis->output;
}

// Copies y's gradient where the single tap of `conv` reads the input, and clears the rest.
static void keep_inside(const gann_tensor *out, const gann_convolution *conv, const real *grad) {
  gann_span rows = cells_inside(&conv->rows), columns = cells_inside(&conv->columns);
  int64_t cell = conv->groups * conv->outputs;
  real *kept = memset(gann_data(out), 0, gann_numel(out) * sizeof(real));
  for (int64_t image = 0; image < conv->y_blades * conv->batch; image++) {
    for (int64_t row = rows.first; row < rows.end; row++) {
      int64_t at =
          ((image * conv->rows.output + row) * conv->columns.output + columns.first) * cell;
      memcpy(kept + at, grad + at, (columns.end - columns.first) * cell * sizeof(real));
    }
  }
}

// The weight's gradient, one tap at a time, so that no gradient is multiplied by the padding.
static gann_status differentiate_taps(const gann_tensor *grad_weight, const gann_convolution *conv,
                                      const gann_tensor *grad_y, const gann_tensor *x,
                                      const gann_tensor *y_or_null) {
  int64_t taps = conv->rows.taps * conv->columns.taps, size = gann_numel(grad_weight) / taps;
  GANN_AUTO gann_tensor kept = {0}, slice = {0};
  GANN_AUTO_FREE real *masked = NULL;
  const real *grad;
  GANN_TRY(GANN_VARIANT(gann_undo_output)(&grad, &masked, NULL, conv, grad_y, y_or_null));
  GANN_TRY(gann_new(&kept, grad_y, &grad_y->shape));
  GANN_TRY(gann_new(&slice, grad_y, GANN_SHAPE(size)));
  for (int64_t tap = 0; tap < taps; tap++) {
    gann_convolution single = *conv;
    single.rows = one_tap(conv->rows, tap / conv->columns.taps);
    single.columns = one_tap(conv->columns, tap % conv->columns.taps);
    keep_inside(&kept, &single, grad);
    GANN_TRY(GANN_VARIANT(gann_scheme_linear)
                 .convolve_backward(&(gann_conv_grads){.weight = &slice}, &single, &kept, x, NULL,
                                    NULL));
    const real *from = gann_data(&slice);
    real *to = gann_data(grad_weight);
    for (int64_t i = 0; i < size; i++) to[i * taps + tap] = from[i];
  }
  return GANN_OK;
}

gann_status GANN_VARIANT(gann_mend_padded_taps)(const gann_tensor *grad_weight,
                                                const gann_convolution *conv,
                                                const gann_tensor *grad_y, const gann_tensor *x,
                                                const gann_tensor *y_or_null) {
  if (!is_padded(&conv->rows) && !is_padded(&conv->columns)) return GANN_OK;
  // Such a value shows in the weight's gradient too, which is often the smaller tensor.
  if (gann_numel(grad_weight) < gann_numel(grad_y) && GANN_VARIANT(gann_all_finite)(grad_weight))
    return GANN_OK;
  if (GANN_VARIANT(gann_all_finite)(grad_y)) return GANN_OK;
  return differentiate_taps(grad_weight, conv, grad_y, x, y_or_null);
}
