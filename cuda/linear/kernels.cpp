// The geometric convolution: mix the blades into forms, convolve those, and mix the result back.
// The forward pass keeps the forms of x and the weight for the backward one, with its alarm in y's
// place.
#include "cuda/common/convolution.h"
#include "cuda/linear/mix.h"

namespace gann::linear {
namespace {

// The real convolution of a call, and the memory of its tensors.
class Lowered {
public:
  Lowered(const gann_convolution *conv, const Lowering *lowering, const gann_tensor *like)
      : conv(conv), lowering(lowering), like(like), real{like->dtype,
                                                         conv->batch,
                                                         lowering->parts * conv->groups,
                                                         lowering->x_forms * conv->inputs,
                                                         lowering->y_forms * conv->outputs,
                                                         conv->rows,
                                                         conv->columns} {}

  Operand operand(gann_role role, const gann_tensor *blades_or_null = nullptr) const {
    return {conv, lowering, role, real.dtype, data<void>(blades_or_null), nullptr};
  }

  // It tells whether a factor had a value that is unsafe for the lowering, if any can be.
  gann_status make_alarm(gann_tensor *alarm) const {
    if (!lowering->unsafe) return GANN_OK;
    gann_shape shape = {1, {1}};
    GANN_TRY(gann_new(alarm, like, &shape));
    return clear(data<int>(alarm), 1);
  }

  // Makes a tensor a factor of the results. Its forms are in `store` if that is not empty;
  // otherwise they are put there, for the caller to mix, unless the blades will do.
  gann_status read(Operand &factor, gann_tensor *store, bool must_mix = false) {
    if (!store->storage && (must_mix || !is_real_already(factor)))
      GANN_TRY(allocate_forms(factor, store));
    forms_in(real, factor.role) = store->storage ? gann_data(store) : factor.blades;
    return GANN_OK;
  }

  // Computes a tensor from the other two, into `store` unless the blades will do.
  gann_status write(Operand &result, gann_tensor *store) const {
    const Convolution::Result results[] = {Convolution::X, Convolution::WEIGHT, Convolution::Y};
    if (!result.blades) return GANN_OK;
    if (!is_real_already(result)) GANN_TRY(allocate_forms(result, store));
    Convolution call = real;
    call.result = results[result.role];
    forms_in(call, result.role) = result.forms ? result.forms : result.blades;
    return convolve(call);
  }

private:
  static void *&forms_in(Convolution &call, gann_role role) {
    return role == GANN_ROLE_X ? call.x : role == GANN_ROLE_W ? call.weight : call.y;
  }

  gann_status allocate_forms(Operand &operand, gann_tensor *store) const {
    const int64_t sizes[] = {real.x_size(), real.weight_size(), real.y_size()};
    gann_shape shape = {1, {sizes[operand.role]}};
    GANN_TRY(gann_new(store, like, &shape));
    operand.forms = gann_data(store);
    return GANN_OK;
  }

  const gann_convolution *conv;
  const Lowering *lowering;
  const gann_tensor *like;
  Convolution real;
};

int *alarm_in(const gann_tensor *alarm) { return data<int>(gann_or_null(alarm)); }

gann_status forward(const gann_tensor *y, const gann_convolution *conv, const gann_tensor *x,
                    const gann_tensor *weight, const gann_tensor *bias_or_null) {
  if (gann_has_depth(conv)) return GANN_UNSUPPORTED;
  const Lowering *lowering = nullptr;
  GANN_TRY(lower(&lowering, conv));
  Lowered lowered(conv, lowering, y);
  Temporary own[GANN_ROLES], y_forms;
  auto kept = [&](gann_role role) { return conv->kept ? conv->kept + role : &own[role]; };
  GANN_TRY(lowered.make_alarm(kept(GANN_ROLE_Y)));
  int *alarm = alarm_in(kept(GANN_ROLE_Y));

  Operand input = lowered.operand(GANN_ROLE_X, x), filters = lowered.operand(GANN_ROLE_W, weight);
  GANN_TRY(lowered.read(input, kept(GANN_ROLE_X)));
  GANN_TRY(lowered.read(filters, kept(GANN_ROLE_W)));
  GANN_TRY(mix_to_forms(input, filters, nullptr, alarm));

  Operand output = lowered.operand(GANN_ROLE_Y, y), none = lowered.operand(GANN_ROLE_W);
  GANN_TRY(lowered.write(output, &y_forms));
  if (!output.forms && (bias_or_null || conv->step_count > 0)) output.forms = output.blades;
  GANN_TRY(mix_to_blades(output, none, data<void>(bias_or_null)));
  if (!alarm) return GANN_OK;
  return repair(output, none, {x, weight, bias_or_null, nullptr, nullptr}, {alarm, nullptr});
}

gann_status backward(const gann_conv_grads *grads, const gann_convolution *conv,
                     const gann_tensor *grad_y, const gann_tensor *x, const gann_tensor *weight,
                     const gann_tensor *y) {
  if (gann_has_depth(conv)) return GANN_UNSUPPORTED;
  const Lowering *lowering = nullptr;
  GANN_TRY(lower(&lowering, conv));
  Lowered lowered(conv, lowering, grad_y);
  Temporary own[GANN_ROLES], own_alarm, grad_x_forms, grad_weight_forms;
  auto kept = [&](gann_role role) {
    return conv->kept && conv->kept[role].storage ? conv->kept + role : &own[role];
  };
  GANN_TRY(lowered.make_alarm(&own_alarm));
  int *alarm = alarm_in(&own_alarm);

  Operand grad = lowered.operand(GANN_ROLE_Y, grad_y), none = lowered.operand(GANN_ROLE_W);
  if (grads->x || grads->weight) GANN_TRY(lowered.read(grad, &own[GANN_ROLE_Y], y != nullptr));
  GANN_TRY(grads->bias ? mix_and_sum(gann_data(grads->bias), grad, data<void>(y), alarm)
                       : mix_to_forms(grad, none, data<void>(y), alarm));

  Factors factors = {grads->weight ? x : nullptr, grads->x ? weight : nullptr, nullptr, grad_y, y};
  Operand input = lowered.operand(GANN_ROLE_X, factors.x);
  Operand filters = lowered.operand(GANN_ROLE_W, factors.weight);
  if (factors.x) GANN_TRY(lowered.read(input, kept(GANN_ROLE_X)));
  if (factors.weight) GANN_TRY(lowered.read(filters, kept(GANN_ROLE_W)));
  GANN_TRY(mix_to_forms(input, filters, nullptr, alarm));

  Operand grad_x = lowered.operand(GANN_ROLE_X, grads->x);
  Operand grad_weight = lowered.operand(GANN_ROLE_W, grads->weight);
  GANN_TRY(lowered.write(grad_x, &grad_x_forms));
  GANN_TRY(lowered.write(grad_weight, &grad_weight_forms));
  GANN_TRY(mix_to_blades(grad_x, grad_weight, nullptr));
  if (!alarm) return GANN_OK;
  const int *of_forward = conv->kept ? alarm_in(conv->kept + GANN_ROLE_Y) : nullptr;
  return repair(grad_x, grad_weight, factors, {alarm, of_forward});
}

} // namespace

GANN_KERNEL(GANN_CUDA, gann_convolve_kernel, forward);
GANN_KERNEL(GANN_CUDA, gann_convolve_backward_kernel, backward);

} // namespace gann::linear
