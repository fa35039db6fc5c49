// The geometric convolution: mix the blades into forms, convolve those, and mix the result back.
#include "cuda/common/convolution.h"
#include "cuda/linear/mix.h"

namespace gann::linear {
namespace {

// The real convolution of a call, and the memory of its three tensors.
class Lowered {
public:
  Lowered(const gann_convolution *conv, const Lowering *lowering, gann_dtype dtype)
      : conv(conv), lowering(lowering), real{dtype,
                                             conv->batch,
                                             lowering->parts * conv->groups,
                                             lowering->x_forms * conv->inputs,
                                             lowering->y_forms * conv->outputs,
                                             conv->rows,
                                             conv->columns} {}

  Operand operand(gann_role role, const gann_tensor *blades) const {
    return {conv, lowering, role, real.dtype, gann_data(blades)};
  }

  // Makes a tensor a factor of the results that follow. `y` is as for mix_to_forms.
  gann_status read(gann_role role, const gann_tensor *blades, const gann_tensor *y = nullptr) {
    Operand source = operand(role, blades);
    GANN_TRY(place(source, !y && is_real_already(source)));
    return forms(role) == source.blades ? GANN_OK
                                        : mix_to_forms(forms(role), source, data<void>(y));
  }

  // Computes the tensor with this role from the other two.
  gann_status write(gann_role role, const gann_tensor *blades, const gann_tensor *bias = nullptr,
                    double slope = 1) {
    const Convolution::Result results[] = {Convolution::X, Convolution::WEIGHT, Convolution::Y};
    Operand target = operand(role, blades);
    GANN_TRY(place(target, is_real_already(target)));
    real.result = results[role];
    GANN_TRY(convolve(real));
    if (forms(role) == target.blades && !bias && slope == 1) return GANN_OK;
    return mix_to_blades(target, forms(role), data<void>(bias), slope);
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
  Convolution real;
  Scratch<char> scratch[GANN_ROLES];
};

gann_status forward(const gann_tensor *y, const gann_convolution *conv, const gann_tensor *x,
                    const gann_tensor *weight, const gann_tensor *bias_or_null) {
  const Lowering *lowering = nullptr;
  GANN_TRY(lower(&lowering, conv));
  Lowered lowered(conv, lowering, y->dtype);
  GANN_TRY(lowered.read(GANN_ROLE_W, weight));
  GANN_TRY(lowered.read(GANN_ROLE_X, x));
  return lowered.write(GANN_ROLE_Y, y, bias_or_null, conv->slope);
}

gann_status backward(const gann_conv_grads *grads, const gann_convolution *conv,
                     const gann_tensor *grad_y, const gann_tensor *x, const gann_tensor *weight,
                     const gann_tensor *y) {
  const Lowering *lowering = nullptr;
  GANN_TRY(lower(&lowering, conv));
  Lowered lowered(conv, lowering, grad_y->dtype);
  if (grads->bias)
    GANN_TRY(sum_bias_gradient(gann_data(grads->bias), lowered.operand(GANN_ROLE_Y, grad_y),
                               data<void>(y)));
  if (grads->x || grads->weight) GANN_TRY(lowered.read(GANN_ROLE_Y, grad_y, y));
  if (grads->x) {
    GANN_TRY(lowered.read(GANN_ROLE_W, weight));
    GANN_TRY(lowered.write(GANN_ROLE_X, grads->x));
  }
  if (!grads->weight) return GANN_OK;
  GANN_TRY(lowered.read(GANN_ROLE_X, x));
  return lowered.write(GANN_ROLE_W, grads->weight);
}

} // namespace

GANN_KERNEL(GANN_CUDA, gann_convolve_kernel, forward);
GANN_KERNEL(GANN_CUDA, gann_convolve_backward_kernel, backward);

} // namespace gann::linear
