// Softmax and its logarithm along any axis, with their plain visitors.
#include "cpu/loss/softmax.h"

#include <math.h>

#include "gann/loss.h"
#include "ops/reduce_kernels.h"

// A line of -inf is shifted by 0 and divided by 1, which leaves it impossible.
static void plain_forward(const gann_panel *panel, const void *logarithm) {
  for (int64_t line = 0; line < panel->width; line++) {
    double shift = -INFINITY, sum = 0;
    for (int64_t i = 0; i < panel->length; i++) { // gcc 12 for aarch64 crashes on it with fmax
      double x = gann_panel_load(panel, 1, line, i);
      if (x > shift) shift = x;
    }
    if (shift == -INFINITY) shift = 0;
    for (int64_t i = 0; i < panel->length; i++)
      sum += exp(gann_panel_load(panel, 1, line, i) - shift);
    if (sum == 0) sum = 1;
    for (int64_t i = 0; i < panel->length; i++) {
      double x = gann_panel_load(panel, 1, line, i) - shift;
      gann_panel_store(panel, line, i, *(const bool *)logarithm ? x - log(sum) : exp(x) / sum);
    }
  }
}

// With probabilities p: p (g - sum(g p)), or g - p sum(g) for the logarithm.
static void plain_backward(const gann_panel *panel, const void *context) {
  const bool logarithm = *(const bool *)context;
  for (int64_t line = 0; line < panel->width; line++) {
    double sum = 0;
    for (int64_t i = 0; i < panel->length; i++)
      sum +=
          gann_panel_load(panel, 2, line, i) * (logarithm ? 1 : gann_panel_load(panel, 1, line, i));
    for (int64_t i = 0; i < panel->length; i++) {
      double y = gann_panel_load(panel, 1, line, i), grad = gann_panel_load(panel, 2, line, i);
      gann_panel_store(panel, line, i, logarithm ? grad - exp(y) * sum : y * (grad - sum));
    }
  }
}

static gann_status visit_lines(gann_line_job job, bool logarithm) {
  static const gann_softmax_loops plain = {plain_forward, plain_backward};
  const bool is_plain = gann_kernel_level() == GANN_PLAIN;
  const gann_softmax_loops *loops = is_plain ? &plain : GANN_PICK(gann_softmax_loops, job.x->dtype);
  job.visit = job.other ? loops->backward : loops->forward;
  job.context = &logarithm;
  job.form = is_plain ? GANN_ANY_STRIDES : GANN_ALONG_OR_ACROSS;
  job.cost = 4;
  return gann_visit_lines(&job);
}

static gann_status softmax(gann_tensor *out, const gann_tensor *x, int axis, bool logarithm) {
  return visit_lines((gann_line_job){out, x, .axis = axis}, logarithm);
}

static gann_status softmax_backward(const gann_tensor *out, const gann_tensor *grad,
                                    const gann_tensor *y, int axis, bool logarithm) {
  return visit_lines((gann_line_job){out, y, grad, .axis = axis}, logarithm);
}

GANN_KERNEL(GANN_CPU, gann_softmax, softmax);
GANN_KERNEL(GANN_CPU, gann_softmax_backward_kernel, softmax_backward);
