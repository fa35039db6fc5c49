// The steps after a product, run on each value of y as it is written.
#pragma once

#include "cuda/common/pack.cuh"

extern "C" {
#include "nn/linear_kernels.h"
#include "ops/formulas.h"
}

namespace gann::linear {

struct Steps {
  gann_conv_step list[GANN_MAX_CONV_STEPS] = {};
  int count = 0;

  Steps() = default;
  Steps(const gann_convolution &conv, gann_role role)
      : count(role == GANN_ROLE_Y ? conv.step_count : 0) {
    for (int n = 0; n < count; n++) list[n] = conv.steps[n];
  }

  bool fit_packs() const {
    for (int n = 0; n < count; n++)
      if (!packs_fit(0, list[n].operand, list[n].result)) return false;
    return true;
  }

  // Sums and rectifiers need few registers, so kernels have a version without the other functions.
  bool need_any_function() const {
    for (int n = 0; n < count; n++)
      if (list[n].kind == GANN_STEP_ACTIVATE && list[n].function.op != GANN_RECTIFY) return true;
    return false;
  }

  // Writes pack `at` of y and of each step's result. Of several writes to one array, only the last
  // is made.
  template <bool ANY_FUNCTION, typename P>
  GANN_DEVICE void store(P *out, int64_t at, P value) const {
#pragma unroll 1
    for (int n = 0; n < count; n++) {
      const gann_conv_step &step = list[n];
      if (step.result != out) out[at] = value;
      out = static_cast<P *>(step.result);
      if (step.kind == GANN_STEP_ADD)
        value = value + static_cast<const P *>(step.operand)[at];
      else if constexpr (ANY_FUNCTION)
        value = P::by_lane([&](int k) { return gann_unary_value(step.function, value.of[k]); });
      else
        value = rectified(value, value, typename P::Real(step.function.alpha));
    }
    out[at] = value;
  }
};

} // namespace gann::linear
