// The back end's kernels for recurrent layers. They run the steps, which must follow one another.
// The products with x, and the weights' gradients, are single dense products over all steps.
#pragma once

#include "algebra/algebra.h"
#include "algebra/scheme.h"
#include "core/backend.h"
#include "gann/sequence.h"

enum { GANN_MAX_GATES = 4 };

GANN_FORMULA int gann_gate_count(gann_cell cell) { return cell == GANN_LSTM ? 4 : 3; }

// Over N blades, with G gates of H units. Tensors are contiguous and have elements.
typedef struct gann_recurrence {
  gann_cell cell;
  const gann_algebra *algebra;
  int64_t batch, steps, units;
  bool reverse;
  bool starts_at_zero;       // so the first step has no product, and h's first gradient is unwanted
  const gann_tensor *weight; // (N, G H, H)
  const gann_tensor *bias;   // (N, G H), or NULL
  const gann_tensor *lengths; // (batch) int64, or NULL
  // (N, batch, H): the state, which changes in place; going backward, its gradient. c may be NULL.
  const gann_tensor *h, *c;
  // (N, steps, batch, G H): the products with x. If the next two are not NULL, the forward kernel
  // replaces them by the gates' values.
  const gann_tensor *gates;
  // (N, steps, batch, H): the h before each step, and the `memory` of cell_formulas.h.
  const gann_tensor *previous, *memory;
} gann_recurrence;

// The gradients of the products with x and with h, laid out like the gates. In an LSTM they are
// equal, and `hidden` is NULL.
typedef struct gann_gate_grads {
  const gann_tensor *input, *hidden;
} gann_gate_grads;

// y is (N, batch, steps, H).
typedef gann_status gann_recur_kernel(const gann_tensor *y, const gann_recurrence *call);
typedef gann_status gann_recur_backward_kernel(const gann_gate_grads *grads,
                                               const gann_recurrence *call,
                                               const gann_tensor *grad_y_or_null);
