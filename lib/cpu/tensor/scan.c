// Running sums and products on the CPU. gann_visit_lines shares out the lines among threads, and
// calls a visitor on a few at a time. The plain visitor here is the reference for the tuned one.
#include "cpu/tensor/scan.h"

#include "gann/ops.h"

static void plain_scan(const gann_panel *panel, const void *context) {
  const gann_scan *scan = context;
  const bool multiplies = scan->multiplies;
  for (int64_t line = 0; line < panel->width; line++) {
    double total = multiplies;
    for (int64_t n = 0; n < panel->length; n++) {
      int64_t i = scan->reverse ? panel->length - 1 - n : n;
      double value = gann_panel_load(panel, 1, line, i);
      gann_panel_store(panel, line, i, total = multiplies ? total * value : total + value);
    }
  }
}

static void integer_scan(const gann_panel *shared, const void *context) {
  const gann_panel panel = *shared;
  const gann_scan scan = *(const gann_scan *)context;
  const int64_t first = scan.reverse ? panel.length - 1 : 0, sign = scan.reverse ? -1 : 1;
  const int64_t step = sign * panel.boxes[1].stride[0], out_step = sign * panel.boxes[0].stride[0];
  for (int64_t line = 0; line < panel.width; line++) {
    uint64_t total = scan.multiplies;
    const uint64_t *x = gann_panel_at(&panel, 1, line, first);
    uint64_t *out = gann_panel_at(&panel, 0, line, first);
    _Pragma("GCC unroll 4") for (int64_t n = 0; n < panel.length; n++) {
      total = scan.multiplies ? total * x[n * step] : total + x[n * step];
      out[n * out_step] = total;
    }
  }
}

static gann_status scan_lines(const gann_tensor *out, const gann_tensor *x, int axis,
                              gann_scan scan) {
  gann_line_job job = {out, x, .axis = axis, .context = &scan, .cost = 4};
  job.visit = gann_is_floating(x->dtype) ? plain_scan : integer_scan;
  if (gann_is_floating(x->dtype) && gann_kernel_level() != GANN_PLAIN) {
    job.visit = GANN_PICK(gann_scan_loops, x->dtype)->scan;
    job.form = GANN_ALONG_OR_ACROSS;
  }
  return gann_visit_lines(&job);
}

static gann_status cumsum(gann_tensor *out, const gann_tensor *x, int axis, bool reverse) {
  return scan_lines(out, x, axis, (gann_scan){.reverse = reverse});
}

static gann_status cumprod(gann_tensor *out, const gann_tensor *x, int axis) {
  return scan_lines(out, x, axis, (gann_scan){.multiplies = true});
}

GANN_KERNEL(GANN_CPU, gann_cumsum, cumsum);
GANN_KERNEL(GANN_CPU, gann_cumprod, cumprod);
