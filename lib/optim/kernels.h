// The back end's kernels for optimizers. Each takes many parameters at once. The tensors of one
// call are contiguous, and share a floating dtype.
#pragma once

#include "core/backend.h"
#include "gann/optim.h"

// One step of every rule, as optim/formulas.h applies it to an element.
typedef struct gann_update {
  gann_update_rule rule;
  bool nesterov;
  double gradient_scale, gradient_limit;
  double coupled_decay, shrinkage;
  double momentum, square_decay;
} gann_update;

typedef struct gann_update_item {
  void *parameter;
  const void *gradient;
  void *first_moment;  // NULL for SGD and RMSprop without momentum
  void *second_moment; // NULL for SGD
  int64_t count;
  // These depend on how many steps the parameter has taken.
  double step_size, epsilon, gradient_share;
} gann_update_item;

// Subnormal numbers may count as 0.
typedef gann_status gann_update_kernel(const gann_update *update, const gann_update_item *items,
                                       int count, gann_dtype dtype);
// Adds the squares of the gradients' elements to `sum`. They overflow only where float64 does.
typedef gann_status gann_add_squares_kernel(double *sum, const gann_update_item *items, int count,
                                            gann_dtype dtype);
