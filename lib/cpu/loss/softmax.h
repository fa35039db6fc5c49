// The visitors of softmax, for either form of panel. The context is a bool: take the logarithm.
#pragma once

#include "cpu/lines.h"

typedef struct gann_softmax_loops {
  gann_panel_visitor *forward;  // out, x
  gann_panel_visitor *backward; // out, y, grad
} gann_softmax_loops;

GANN_DECLARE_VARIANTS(gann_softmax_loops, gann_softmax_loops);
