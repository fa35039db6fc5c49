// What the losses share. Their kernels give the gradient with the value, in workspace i for input
// i, which leaves backward one scaling to do.
#pragma once

#include "core/op.h"
#include "nn/loss_kernels.h"

gann_status gann_infer_loss(const gann_call *call);
// Allocates an input's workspace, if its gradient can be asked for.
gann_status gann_prepare_loss_gradient(const gann_call *call, int input);
gann_status gann_loss_backward(const gann_backward_call *call);

// Axes of size 1 do not count.
gann_status gann_check_loss_target(const char *op, const gann_tensor *x, const gann_tensor *target,
                                   const gann_shape *expected);
// `count` weights as a vector that goes with `like`. Passes NULL weights.
gann_status gann_read_loss_weights(gann_tensor *out, const char *op, const char *what,
                                   const gann_tensor *weights, const gann_tensor *like,
                                   int64_t count);
// Only the kernels refuse a bad label or target, so this runs one for that alone.
gann_status gann_check_loss_values(gann_call call);
