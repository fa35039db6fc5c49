// The tuned visitors of extremes and sorts. Pick them by the size of x's elements.
#pragma once

#include "cpu/lines.h"
#include "ops/reduce_kernels.h"

typedef struct gann_selection {
  bool descending;
  int64_t first;
} gann_selection;

// The bytes of scratch that `select` needs: two arrays each of keys and positions, which are at
// least 4 bytes wide, with room for a vector after each.
static inline int64_t gann_select_scratch(int64_t length, int64_t item_size) {
  return 4 * (gann_round_up(length, 16) + 16) * gann_max(item_size, 4);
}

typedef struct gann_extreme_loops {
  gann_panel_visitor *extreme; // of floats in either form, or integers along; a bool for "largest"
} gann_extreme_loops;

typedef struct gann_sort_loops {
  gann_panel_visitor *select; // along; the context is a gann_selection
} gann_sort_loops;

GANN_DECLARE_VARIANTS(gann_extreme_loops, gann_extreme_loops);
GANN_DECLARE_VARIANTS(gann_sort_loops, gann_sort_loops);
