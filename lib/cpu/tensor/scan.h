// The tuned visitor of running sums and products.
#pragma once

#include "cpu/lines.h"

typedef struct gann_scan {
  bool multiplies, reverse;
} gann_scan;

typedef struct gann_scan_loops {
  gann_panel_visitor *scan; // of floats, in either form of panel; the context is a gann_scan
} gann_scan_loops;

GANN_DECLARE_VARIANTS(gann_scan_loops, gann_scan_loops);
