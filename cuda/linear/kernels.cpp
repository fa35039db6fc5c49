// The geometric convolution: mix the blades into forms, convolve those, and mix the result back.
#include "cuda/common/convolution.h"
#include "cuda/linear/mix.h"

namespace gann::linear {
namespace {

// The real convolution of a call, and the memory of its three tensors.
class Lowered {
public:
  Lowered(const gann_convolution *conv, const Lowering *lowering, const Factors &factors)
      : conv(conv), lowering(lowering),
        factors(factors), real{(factors.x ? factors.x : factors.grad_y)->dtype,
                               conv->batch,
                               lowering->parts * conv->groups,
                               lowering->x_forms * conv->inputs,
                               lowering->y_forms * conv->outputs,
                               conv->rows,
                               conv->columns} {}

  Operand operand(gann_role role, const gann_tensor *blades) const {
    return {conv, lowering, role, real.dtype, gann_data(blades)};
  }

  // Makes a tensor a factor of the results that follow.
  gann_status read(gann_role role) {
    const gann_tensor *tensors[] = {factors.x, factors.weight, factors.grad_y};
    const void *y = role == GANN_ROLE_Y ? data<void>(factors.y) : nullptr;
    Operand source = operand(role, tensors[role]);
    GANN_TRY(place(source, !y && is_real_already(source)));
    if (lowering->unsafe && !alarm.data) {
      GANN_TRY(alarm.allocate(1));
      GANN_TRY(clear(alarm.data, 1));
    }
    return forms(role) == source.blades ? GANN_OK
                                        : mix_to_forms(forms(role), source, y, alarm.data);
  }

  // Computes the tensor with this role from the other two.
  gann_status write(gann_role role, const gann_tensor *blades) {
    const Convolution::Result results[] = {Convolution::X, Convolution::WEIGHT, Convolution::Y};
    Operand target = operand(role, blades);
    GANN_TRY(place(target, is_real_already(target)));
    real.result = results[role];
    GANN_TRY(convolve(real));
    if (forms(role) != target.blades || factors.bias ||
        (role == GANN_ROLE_Y && conv->step_count > 0))
      GANN_TRY(mix_to_blades(target, forms(role), data<void>(factors.bias)));
    return alarm.data ? repair(target, gann_numel(blades), factors, alarm.data) : GANN_OK;
  }

private:
  void *&forms(gann_role role) {
    return role == GANN_ROLE_X ? real.x : role == GANN_ROLE_W ? real.weight : real.y;
  }

  // A tensor and its gradient take turns in one scratch array.
  gann_status place(const Operand &operand, bool in_place) {
    const int64_t sizes[] = {real.x_size(), real.weight_size(), real.y_size()};
    Scratch<char> &array = scratch[operand.role];
    if (!in_place && !array.data)
      GANN_TRY(array.allocate(sizes[operand.role] * gann_dtype_size(real.dtype)));
    forms(operand.role) = in_place ? operand.blades : array.data;
    return GANN_OK;
  }

  const gann_convolution *conv;
  const Lowering *lowering;
  Factors factors;
  Convolution real;
  Scratch<int> alarm; // whether a factor had a value that is unsafe for the lowering
  Scratch<char> scratch[GANN_ROLES];
};

gann_status forward(const gann_tensor *y, const gann_convolution *conv, const gann_tensor *x,
                    const gann_tensor *weight, const gann_tensor *bias_or_null) {
  if (gann_has_depth(conv)) return GANN_UNSUPPORTED;
  const Lowering *lowering = nullptr;
  GANN_TRY(lower(&lowering, conv));
  Lowered lowered(conv, lowering, {x, weight, bias_or_null, nullptr, nullptr});
  GANN_TRY(lowered.read(GANN_ROLE_W));
  GANN_TRY(lowered.read(GANN_ROLE_X));
  return lowered.write(GANN_ROLE_Y, y);
}

gann_status backward(const gann_conv_grads *grads, const gann_convolution *conv,
                     const gann_tensor *grad_y, const gann_tensor *x, const gann_tensor *weight,
                     const gann_tensor *y) {
  if (gann_has_depth(conv)) return GANN_UNSUPPORTED;
  const Lowering *lowering = nullptr;
  GANN_TRY(lower(&lowering, conv));
  Lowered lowered(conv, lowering, {grads->weight ? x : nullptr, weight, nullptr, grad_y, y});
  if (grads->bias)
    GANN_TRY(sum_bias_gradient(gann_data(grads->bias), lowered.operand(GANN_ROLE_Y, grad_y),
                               data<void>(y)));
  if (grads->x || grads->weight) GANN_TRY(lowered.read(GANN_ROLE_Y));
  if (grads->x) {
    GANN_TRY(lowered.read(GANN_ROLE_W));
    GANN_TRY(lowered.write(GANN_ROLE_X, grads->x));
  }
  if (!grads->weight) return GANN_OK;
  GANN_TRY(lowered.read(GANN_ROLE_X));
  return lowered.write(GANN_ROLE_W, grads->weight);
}

} // namespace

GANN_KERNEL(GANN_CUDA, gann_convolve_kernel, forward);
GANN_KERNEL(GANN_CUDA, gann_convolve_backward_kernel, backward);

} // namespace gann::linear
