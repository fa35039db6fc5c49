#include "cpu/sequence/kernels.h"

static gann_status attend(const gann_attention_call *call) {
  return GANN_PICK(gann_attention_kernels, call->q->dtype)->forward(call);
}

static gann_status attend_backward(const gann_tensor grads[3], const gann_attention_call *call,
                                   const gann_tensor *grad) {
  return GANN_PICK(gann_attention_kernels, grad->dtype)->backward(grads, call, grad);
}

static gann_status recur(const gann_tensor *y, const gann_recurrence *call) {
  return GANN_PICK(gann_recurrent_kernels, y->dtype)->forward(y, call);
}

static gann_status recur_backward(const gann_gate_grads *grads, const gann_recurrence *call,
                                  const gann_tensor *grad_y_or_null) {
  return GANN_PICK(gann_recurrent_kernels, call->h->dtype)->backward(grads, call, grad_y_or_null);
}

GANN_KERNEL(GANN_CPU, gann_attention_kernel, attend);
GANN_KERNEL(GANN_CPU, gann_attention_backward_kernel, attend_backward);
GANN_KERNEL(GANN_CPU, gann_recur_kernel, recur);
GANN_KERNEL(GANN_CPU, gann_recur_backward_kernel, recur_backward);
