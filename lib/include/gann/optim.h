// Optimizers: one call updates all of a model's parameters.
#pragma once

#include "tensor.h"

typedef enum gann_update_rule { GANN_SGD, GANN_ADAM, GANN_RMSPROP } gann_update_rule;

typedef struct gann_optimizer {
  gann_update_rule rule;
  double lr;
  double momentum;     // the decay of the first moment: Adam's beta1
  double square_decay; // of the second: Adam's beta2, and RMSprop's alpha
  double epsilon;
  double dampening; // SGD's alone, as is the next
  bool nesterov;
  double weight_decay;
  bool decoupled;    // the decay shrinks the weights, and does not join their gradient
  double clip_norm;  // the limit on the norm of all the gradients together, or 0 for none
  double clip_value; // on each element after that, or 0
} gann_optimizer;

// A parameter and its optimizer's state. The moments start empty; a step makes those that it
// needs, and converts them when the parameter's dtype or device has changed.
typedef struct gann_optimizer_slot {
  const gann_tensor *parameter;
  const gann_tensor *gradient; // NULL for the one that the parameter collects
  gann_tensor *first_moment, *second_moment;
  int64_t steps;
  // NULL for the step's own, which alone decide the clipping. Neighbours that share these are
  // updated together.
  const gann_optimizer *settings;
} gann_optimizer_slot;

gann_status gann_check_optimizer(const gann_optimizer *optimizer);
// Skips parameters that have no gradient to go by, and leaves the gradients as they are. Fails, and
// changes nothing, if a gradient would make a parameter or a moment infinite or NaN. On the GPU it
// is the next read that fails, and the slots' counts of steps move all the same.
gann_status gann_optimizer_step(const gann_optimizer *optimizer, gann_optimizer_slot *slots,
                                int count);
gann_status gann_optimizer_zero_grad(const gann_optimizer_slot *slots, int count);

// Keeps in each slot's first moment the mean of its parameter over the calls so far, in which a
// call counts `decay` times as much as the next.
gann_status gann_update_averages(gann_optimizer_slot *slots, int count, double decay);

// Over all the elements of floating tensors. It overflows only where float64 does.
gann_status gann_sum_of_squares(double *sum, const gann_tensor *const *tensors, int count);
