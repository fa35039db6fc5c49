// Moves a convolution's tensors between their blades and the real layout of lowering.h. One launch
// mixes the weight along with x or y.
#pragma once

#include "cuda/linear/lowering.h"

namespace gann::linear {

struct Operand {
  const gann_convolution *conv;
  const Lowering *lowering;
  gann_role role;
  gann_dtype dtype;
  void *blades;
  void *forms; // null if there is nothing to mix
};

// Whether the blades can serve as the real tensor where they lie.
bool is_real_already(const Operand &operand);

// If `y` is given, the data are its gradient, and pass back through the rectifier on the way. Sets
// the alarm, in device memory, if it meets a value that is unsafe for the lowering.
gann_status mix_to_forms(const Operand &data, const Operand &weight, const void *y_or_null,
                         int *alarm_or_null);
// The same for y's gradient alone, which it also sums into the bias's.
gann_status mix_and_sum(void *grad_bias, const Operand &grad_y, const void *y_or_null,
                        int *alarm_or_null);
// For y, adds the bias and runs the steps on the way. Forms that are real already may be the blades
// themselves.
gann_status mix_to_blades(const Operand &data, const Operand &weight, const void *bias_or_null);

// What a call reads; the rest are null. `y` is as for mix_to_forms.
struct Factors {
  const gann_tensor *x, *weight, *bias, *grad_y, *y;
};

struct Alarms {
  const int *own, *of_forward; // the second may be null
};

// If an alarm is set, computes the results again, by the definition. Either may have no blades.
gann_status repair(const Operand &data, const Operand &weight, const Factors &factors,
                   Alarms alarms);

} // namespace gann::linear
