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
// The same elements, marked as a place where a backward pass can stop. A mark that no pass
// stops at costs no gradient.
gann_status gann_mark(gann_tensor *out, const gann_tensor *x);
// Lets go of the operations that came before a mark. A gradient that reaches it later is an error.
void gann_cut_at_mark(const gann_tensor *marked);

// Adds y's gradient to every tensor that collects one. The seed may be NULL for one element.
// Unless `retain` is set, saved tensors are freed along the way.
gann_status gann_backward(const gann_tensor *y, const gann_tensor *seed_or_null, bool retain);

// A backward pass in steps, for all that gann_backward does not do.
typedef struct gann_pass gann_pass;

enum {
  GANN_PASS_COLLECTS = 1, // adds to the gradients that tensors collect
  GANN_PASS_STOPS = 2,    // goes no further than the targets, which need not lead to the outputs
  GANN_PASS_RETAINS = 4,  // leaves what the graph saved, for another pass
  GANN_PASS_RECORDS = 8   // records its own work, so that its results can be differentiated
};

// Plans a pass from the outputs, each with its seed, for the gradients of the targets. A pass that
// could not finish is refused here, before it changes anything.
gann_status gann_pass_new(gann_pass **out, const gann_tensor *const *outputs,
                          const gann_tensor *const *seeds, int output_count,
                          const gann_tensor *const *targets, int target_count, int flags);
// Runs to the end, and gives 0; or stops at a caller's function, and gives its id.
gann_status gann_pass_run(int64_t *function, gann_pass *pass);
// A target's gradient, once the pass has ended.
gann_status gann_pass_result(gann_tensor *out, const gann_pass *pass, int target);
void gann_pass_release(gann_pass *pass);

// Records a function whose gradient the caller computes. `results` receive the outputs, with that
// history. `saved` has an entry for each input, then for each output, then for any other tensors
// that the gradient needs; NULL where it needs none.
gann_status gann_record_function(bool *recorded, gann_tensor *const *results,
                                 const gann_tensor *const *outputs, int output_count,
                                 const gann_tensor *const *inputs, int input_count,
                                 const gann_tensor *const *saved, int saved_count, int64_t id);
// While a pass waits at such a function: what it saved, and its outputs' gradients.
gann_status gann_function_saved(gann_tensor *out, const gann_pass *pass, int index);
gann_status gann_function_grad(gann_tensor *out, const gann_pass *pass, int output);
// Hands over the inputs' gradients, NULL for zeros. gann_pass_run then goes on.
gann_status gann_function_return(gann_pass *pass, const gann_tensor *const *grads, int count);
// The id of a recorded function that no history leads to any more, once each; or else 0.
int64_t gann_released_function(void);

// The names of all operations, counted from 0; NULL after the last.
const char *gann_op_name(int index);
// Lists the operations that this thread runs between the two calls, as bytes of text.
gann_status gann_start_trace(void);
gann_status gann_finish_trace(gann_tensor *text);
