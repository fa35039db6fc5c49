// One element's update, for every back end.
#pragma once

#include <math.h>

#include "core/formula.h"
#include "optim/kernels.h"

// A moment that the item lacks comes in as 0.
typedef struct gann_update_point {
  double parameter, first_moment, second_moment;
} gann_update_point;

GANN_FORMULA gann_update_point gann_updated(const gann_update *update, const gann_update_item *item,
                                            gann_update_point at, double gradient) {
  gradient *= update->gradient_scale;
  if (fabs(gradient) > update->gradient_limit)
    gradient = copysign(update->gradient_limit, gradient);
  if (update->coupled_decay != 0) gradient += update->coupled_decay * at.parameter;

  double deviation = 1;
  if (update->rule != GANN_SGD) {
    at.second_moment = update->square_decay * at.second_moment +
                       (1 - update->square_decay) * gradient * gradient;
    deviation = sqrt(at.second_moment) + item->epsilon;
  }
  if (update->rule == GANN_RMSPROP) gradient /= deviation;
  at.first_moment = update->momentum * at.first_moment + item->gradient_share * gradient;

  double direction = at.first_moment;
  if (update->nesterov) direction = gradient + update->momentum * direction;
  if (update->rule == GANN_ADAM) direction /= deviation;
  at.parameter -= item->step_size * direction + update->shrinkage * at.parameter;
  return at;
}
