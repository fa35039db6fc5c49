// One element's update, for every back end.
#pragma once

#include <float.h>
#include <math.h>

#include "core/real.h"
#include "optim/kernels.h"

#define GANN_GRADIENT_NOT_FINITE "optim: a gradient is not finite, so no step was taken"
#define GANN_GRADIENT_OVERFLOWS(norm)                                                              \
  "optim: the gradient's norm is " norm ", whose square overflows, so no step was taken"

// These three take the sum of the gradients' squares. Clipping by value makes an infinite gradient
// finite. Nothing mends NaN.
GANN_FORMULA bool gann_is_finite_once_clipped(gann_clipping clipping, double squares) {
  return squares <= DBL_MAX || (squares == squares && clipping.value > 0 && clipping.norm == 0);
}

GANN_FORMULA bool gann_squares_overflow(gann_clipping clipping, double squares) {
  return squares > FLT_MAX && clipping.value == 0 && clipping.norm == 0 &&
         clipping.squares_in_float32;
}

GANN_FORMULA double gann_gradient_scale(gann_clipping clipping, double squares) {
  return clipping.norm > 0 ? fmin(1.0, clipping.norm / sqrt(squares)) : 1;
}

// A moment that the item lacks comes in as 0.
GANN_REAL_STRUCT(gann_update_point) { gann_real parameter, first_moment, second_moment; };

GANN_REAL_FORMULA GANN_OF_REAL(gann_update_point)
    gann_updated(const gann_update *update, const gann_update_item *item,
                 GANN_OF_REAL(gann_update_point) at, gann_real gradient) {
  gann_real limit = (gann_real)update->gradient_limit, momentum = (gann_real)update->momentum;
  gradient *= (gann_real)update->gradient_scale;
  if (fabs(gradient) > limit) gradient = copysign(limit, gradient);
  if (update->coupled_decay != 0) gradient += (gann_real)update->coupled_decay * at.parameter;

  gann_real deviation = 1;
  if (update->rule != GANN_SGD) {
    at.second_moment = (gann_real)update->square_decay * at.second_moment +
                       (gann_real)(1 - update->square_decay) * gradient * gradient;
    deviation = sqrt(at.second_moment) + (gann_real)item->epsilon;
  }
  if (update->rule == GANN_RMSPROP) gradient /= deviation;
  at.first_moment = momentum * at.first_moment + (gann_real)item->gradient_share * gradient;

  gann_real direction = at.first_moment;
  if (update->nesterov) direction = gradient + momentum * direction;
  if (update->rule == GANN_ADAM) direction /= deviation;
  at.parameter -=
      (gann_real)item->step_size * direction + (gann_real)update->shrinkage * at.parameter;
  return at;
}
