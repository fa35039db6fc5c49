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
// Sets the alarm, in device memory, if it meets a value that is unsafe for the lowering.
gann_status mix_to_forms(void *forms, const Operand &operand, const void *y_or_null,
                         int *alarm_or_null);
// For y, adds the bias and runs the steps on the way. Forms that are real already may be the blades
// themselves.
gann_status mix_to_blades(const Operand &operand, const void *forms, const void *bias_or_null);

// What a call reads; the rest are null. `y` is as for mix_to_forms.
struct Factors {
  const gann_tensor *x, *weight, *bias, *grad_y, *y;
};

// If the alarm is set, computes the `size` elements of a result again, by the definition.
gann_status repair(const Operand &result, int64_t size, const Factors &factors, const int *alarm);

// Sums y's gradient, through the rectifier if `y` is given.
gann_status sum_bias_gradient(void *grad_bias, const Operand &grad_y, const void *y_or_null);

} // namespace gann::linear
