// The terms of the pointwise losses, for every back end.
#pragma once

#include <math.h>

#include "core/formula.h"
#include "gann/loss.h"

// Added under both logarithms, as in Torch7, so that a probability of 0 or 1 has a finite loss.
#define GANN_ENTROPY_FLOOR 1e-12

typedef struct gann_point_loss {
  double value, slope, target_slope;
} gann_point_loss;

GANN_FORMULA bool gann_point_is_refused(gann_pointwise_kind kind, double x, double target) {
  if (kind < GANN_BINARY_ENTROPY) return false;
  return target < 0 || target > 1 || (kind == GANN_BINARY_ENTROPY && (x < 0 || x > 1));
}

GANN_FORMULA gann_point_loss gann_loss_at(gann_pointwise_kind kind, double x, double target) {
  double error = x - target, size = fabs(error);
  gann_point_loss at = {error * error, 2 * error, 0};
  if (kind == GANN_ABSOLUTE_ERROR || kind == GANN_SMOOTH_L1) {
    bool rounded = kind == GANN_SMOOTH_L1;
    at.value = !rounded ? size : size < 1 ? at.value / 2 : size - 0.5;
    at.slope = size > (rounded ? 1 : 0) ? copysign(1.0, error) : error;
  }
  at.target_slope = -at.slope;
  if (kind == GANN_BINARY_ENTROPY) {
    double yes = x + GANN_ENTROPY_FLOOR, no = 1 - x + GANN_ENTROPY_FLOOR;
    at.value = -target * log(yes) - (1 - target) * log(no);
    at.slope = (1 - target) / no - target / yes;
    at.target_slope = log(no) - log(yes);
  } else if (kind == GANN_BINARY_ENTROPY_OF_LOGITS) {
    double odds = exp(-fabs(x)), unlikely = odds / (1 + odds), miss = (x > 0) - target;
    at.value = (miss == 0 ? 0 : x * miss) + log1p(odds);
    at.slope = miss + (x > 0 ? -unlikely : unlikely);
    at.target_slope = -x;
  }
  return at;
}
