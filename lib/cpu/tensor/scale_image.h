// The tuned kernel of gann_scale_image.
#pragma once

#include "cpu/cpu.h"

// New cell i is the sum over t < taps of weights[i][t] times the old cell cells[i][t].
typedef struct gann_axis_filter {
  const int64_t *cells;
  const void *weights;       // of the variant's precision
  int64_t size, count, taps; // the old cells, the new ones, and the terms of each
} gann_axis_filter;

typedef struct gann_image_scaling {
  const void *from; // (planes, rows.size, columns.size)
  void *to;         // (planes, rows.count, columns.count)
  int64_t planes;
  bool has_bytes;
  gann_axis_filter rows, columns;
} gann_image_scaling;

typedef struct gann_scaling_loops {
  gann_status (*scale)(const gann_image_scaling *scaling);
} gann_scaling_loops;

GANN_DECLARE_VARIANTS(gann_scaling_loops, gann_scaling_loops);
