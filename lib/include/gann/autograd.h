// Reverse-mode differentiation. Operations record themselves while recording is on and an input
// has a history.
#pragma once

#include "tensor.h"

// Sets this thread's switch and returns its former state.
bool gann_set_recording(bool on);
bool gann_is_recording(void);

// Makes `self` collect its gradient, or stop collecting and forget it.
gann_status gann_set_requires_grad(gann_tensor *self, bool on);
bool gann_requires_grad(const gann_tensor *x);
bool gann_has_history(const gann_tensor *x);
// The collected gradient itself, not a copy; zeros until a backward pass reaches it.
gann_status gann_grad(gann_tensor *out, const gann_tensor *x);
// Collects x's gradient in `grad`'s elements from now on.
gann_status gann_set_grad(const gann_tensor *x, const gann_tensor *grad);
gann_status gann_zero_grad(const gann_tensor *x);
// Points `self` at `source`'s elements. A collected gradient follows, converted to match.
gann_status gann_rebind(gann_tensor *self, const gann_tensor *source);

// The same elements without their history.
void gann_detach(gann_tensor *out, const gann_tensor *x);
// The same elements, marked as a place where gann_backward_between can stop. A mark that no pass
// stops at costs no gradient.
gann_status gann_mark(gann_tensor *out, const gann_tensor *x);
// Lets go of the operations that came before a mark. A gradient that reaches it later is an error.
void gann_cut_at_mark(const gann_tensor *marked);

// Adds y's gradient to every tensor that collects one. The seed may be NULL for one element.
// Unless `retain` is set, saved tensors are freed along the way.
gann_status gann_backward(const gann_tensor *y, const gann_tensor *seed_or_null, bool retain);
// The same from several outputs, stopping at the marked inputs and retaining the graph.
// `input_grads` receives one gradient for each.
gann_status gann_backward_between(gann_tensor *const *input_grads,
                                  const gann_tensor *const *marked_inputs, int input_count,
                                  const gann_tensor *const *outputs,
                                  const gann_tensor *const *seeds, int output_count);
