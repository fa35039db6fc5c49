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

// A step's limits on its gradients.
typedef struct gann_clipping {
  double norm, value;      // 0 for none
  bool squares_in_float32; // a second moment is, so a finite gradient's square may overflow
} gann_clipping;

// The arguments of one gann_update_kernel.
typedef struct gann_update_group {
  gann_update update;
  const gann_update_item *items;
  int count;
  gann_dtype dtype;
} gann_update_group;

// Optional, for a device that the host should not wait for: a whole step, which finds the
// gradient's scale by itself. It reports a gradient that it refuses as bad data, and then changes
// nothing.
typedef gann_status gann_step_kernel(const gann_clipping *clipping, const gann_update_group *groups,
                                     int count);
