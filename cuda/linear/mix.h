// Moves a convolution's tensors between their blades and the real layout of lowering.h.
#pragma once

#include "cuda/linear/lowering.h"

namespace gann::linear {

struct Operand {
  const gann_convolution *conv;
  const Lowering *lowering;
  gann_role role;
  gann_dtype dtype;
  void *blades;
};

// Whether the blades can serve as the real tensor where they lie.
bool is_real_already(const Operand &operand);

// If `y` is given, the blades are its gradient, and pass back through the rectifier on the way.
gann_status mix_to_forms(void *forms, const Operand &operand, const void *y_or_null);
// Adds the bias and rectifies on the way. Forms that are real already may be the blades themselves.
gann_status mix_to_blades(const Operand &operand, const void *forms, const void *bias_or_null,
                          double slope);

// Sums y's gradient, through the rectifier if `y` is given.
gann_status sum_bias_gradient(void *grad_bias, const Operand &grad_y, const void *y_or_null);

} // namespace gann::linear
