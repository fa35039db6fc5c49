// Running sums and products, with totals in float64.
#include "cpu/simd/strip.h"
#include "cpu/simd/vec_wide.h"
#include "cpu/tensor/scan.h"

// A scan keeps the order of its steps, so a running sum of positive numbers never falls. Speed
// comes from taking several lines at once: here `lines` contiguous ones, as independent chains.
GANN_INLINE void scan_along(const gann_panel *panel, gann_scan scan, int64_t first, int lines) {
  const int64_t out_stride = panel->boxes[0].stride[1], stride = panel->boxes[1].stride[1];
  real *out = gann_panel_at(panel, 0, first, 0);
  const real *x = gann_panel_at(panel, 1, first, 0);
  const bool multiplies = scan.multiplies;
  double totals[] = {multiplies, multiplies, multiplies, multiplies};
  const int64_t step = scan.reverse ? -1 : 1, length = panel->length;
  for (int64_t n = 0, i = scan.reverse ? length - 1 : 0; n < length; n++, i += step) {
    real values[4];
    VEC_UNROLLED for (int line = 0; line < lines; line++) values[line] = x[line * stride + i];
    VEC_UNROLLED for (int line = 0; line < lines; line++) {
      totals[line] = multiplies ? totals[line] * values[line] : totals[line] + values[line];
      out[line * out_stride + i] = (real)totals[line];
    }
  }
}

GANN_INLINE void scan_across(strip s, gann_scan scan) {
  const bool multiplies = scan.multiplies;
  wide totals[WIDE_PARTS];
  for (int part = 0; part < WIDE_PARTS; part++) totals[part] = wide_splat(multiplies);
  for (int64_t n = 0; n < s.count; n++) {
    const int64_t i = scan.reverse ? s.count - 1 - n : n;
    vec v = strip_fetch(s, 1, i, 0);
    VEC_UNROLLED for (int part = 0; part < WIDE_PARTS; part++) {
      wide term = vec_widen(v, part);
      totals[part] = multiplies ? totals[part] * term : totals[part] + term;
    }
    strip_store(s, i, vec_narrow(totals));
  }
}

GANN_INLINE void scan_panel(const gann_panel *panel, gann_scan scan) {
  int64_t line = 0;
  for (; panel->across && line < panel->width; line += LANES)
    scan_across(strip_at(panel, true, line), scan);
  for (; line + 4 <= panel->width; line += 4) scan_along(panel, scan, line, 4);
  for (; line < panel->width; line++) scan_along(panel, scan, line, 1);
}

static void scan_lines(const gann_panel *panel, const void *context) {
  const gann_scan *scan = context;
  if (scan->multiplies)
    scan_panel(panel, (gann_scan){true, scan->reverse});
  else
    scan_panel(panel, (gann_scan){false, scan->reverse});
}

const gann_scan_loops GANN_VARIANT(gann_scan_loops) = {scan_lines};
