// The terms of the pointwise losses, for every back end.
#pragma once

#include <math.h>

#include "core/real.h"
#include "gann/loss.h"

// Added under both logarithms, as in Torch7, so that a probability of 0 or 1 has a finite loss.
#define GANN_ENTROPY_FLOOR ((gann_real)1e-12)

GANN_REAL_STRUCT(gann_point_loss) { gann_real value, slope, target_slope; };

GANN_REAL_FORMULA bool gann_point_is_refused(gann_pointwise_kind kind, gann_real x,
                                             gann_real target) {
  if (kind < GANN_BINARY_ENTROPY) return false;
  if (kind >= GANN_MARGIN) return fabs(target) != 1;
  return target < 0 || target > 1 || (kind == GANN_BINARY_ENTROPY && (x < 0 || x > 1));
}

// Each of these losses is a line in x, which is cut off at 0 unless the target pulls a pair
// together.
GANN_REAL_FORMULA GANN_OF_REAL(gann_point_loss)
    gann_margin_loss_at(gann_pointwise_kind kind, gann_real margin, gann_real x, gann_real target) {
  bool pulls = kind >= GANN_HINGE_EMBEDDING && target > 0;
  gann_real slope = kind == GANN_HINGE_EMBEDDING ? target : -target;
  gann_real value = slope * x + margin;
  if (kind == GANN_HINGE_EMBEDDING && pulls) value = x;
  if (kind == GANN_COSINE_EMBEDDING) value = pulls ? 1 - x : x - margin;
  GANN_OF_REAL(gann_point_loss) at = {value, slope, 0}, flat = {0, 0, 0};
  return value <= 0 && !pulls ? flat : at;
}

GANN_REAL_FORMULA GANN_OF_REAL(gann_point_loss)
    gann_loss_at(gann_pointwise_kind kind, gann_real margin, gann_real x, gann_real target) {
  if (kind >= GANN_MARGIN) return gann_margin_loss_at(kind, margin, x, target);
  gann_real error = x - target, size = fabs(error);
  GANN_OF_REAL(gann_point_loss) at = {error * error, 2 * error, 0};
  if (kind == GANN_ABSOLUTE_ERROR || kind == GANN_SMOOTH_L1) {
    bool rounded = kind == GANN_SMOOTH_L1;
    at.value = !rounded ? size : size < 1 ? at.value / 2 : size - 0.5F;
    at.slope = size > (rounded ? 1 : 0) ? copysign((gann_real)1, error) : error;
  }
  at.target_slope = -at.slope;
  if (kind == GANN_BINARY_ENTROPY) {
    gann_real yes = x + GANN_ENTROPY_FLOOR, no = 1 - x + GANN_ENTROPY_FLOOR;
    at.value = -target * log(yes) - (1 - target) * log(no);
    at.slope = (1 - target) / no - target / yes;
    at.target_slope = log(no) - log(yes);
  } else if (kind == GANN_BINARY_ENTROPY_OF_LOGITS) {
    gann_real odds = exp(-fabs(x)), unlikely = odds / (1 + odds), miss = (x > 0) - target;
    at.value = (miss == 0 ? 0 : x * miss) + log1p(odds);
    at.slope = miss + (x > 0 ? -unlikely : unlikely);
    at.target_slope = -x;
  }
  return at;
}
