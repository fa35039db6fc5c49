// How an operation puts itself on the tape.
#pragma once

#include "core/tensor.h"
#include "gann/autograd.h"

// What a gradient function is given. It runs with recording off, possibly more than once, and
// must not write to `saved`, nor to `grad` but through gann_own_grad.
typedef struct gann_backward_call {
  const gann_tensor *grad;   // of the output, with its shape and any strides
  const gann_tensor *saved;  // as listed when recording; a NULL became an empty tensor
  const void *context;       // the recorded copy
  gann_tensor *const *grads; // an empty tensor to fill for each input, or NULL if unwanted
  int input_count;
} gann_backward_call;

// A contiguous gradient that is safe to write to: a copy only if something else can see it.
gann_status gann_own_grad(gann_tensor *out, const gann_tensor *grad);

typedef struct gann_op {
  const char *name;
  // A gradient left empty is zero. One with a broadcast shape is summed down to its input's.
  gann_status (*backward)(const gann_backward_call *call);
  // Optional, for contexts that point at counted objects: called when the copy is made and freed.
  void (*retain_context)(void *context);
  void (*release_context)(void *context);
  const char *refusal; // in place of `backward`, for a history that was lost: why a pass fails
} gann_op;

typedef struct gann_recording {
  const gann_op *op;
  const gann_tensor *const *inputs; // NULL entries are allowed, here and in `saved`
  int input_count;
  const gann_tensor *const *saved; // inputs, the output, or a back end's workspace
  int saved_count;
  const void *context;
  size_t context_size;
} gann_recording;

// Whether gann_record would record an operation on these inputs.
bool gann_will_record(const gann_tensor *const *inputs, int count);
// Makes the operation `out`'s history, if it is to be recorded at all.
gann_status gann_record(gann_tensor *out, const gann_recording *recording);

// Hands the output's gradient to the one input: for copies, conversions and broadcasts.
extern const gann_op gann_identity_op;

// return GANN_RECORD(out, &MUL, GANN_INPUTS(a, b), GANN_SAVED(a, b), GANN_CONTEXT(options));
#define GANN_RECORD(out, operation, ...)                                                           \
  gann_record(out, &(const gann_recording){.op = (operation), __VA_ARGS__})
#define GANN_WILL_RECORD(...) gann_will_record(GANN_LIST(__VA_ARGS__), GANN_COUNT(__VA_ARGS__))

#define GANN_LIST(...) ((const gann_tensor *const[]){__VA_ARGS__})
#define GANN_COUNT(...) ((int)(sizeof GANN_LIST(__VA_ARGS__) / sizeof(void *)))
#define GANN_INPUTS(...) .inputs = GANN_LIST(__VA_ARGS__), .input_count = GANN_COUNT(__VA_ARGS__)
#define GANN_SAVED(...) .saved = GANN_LIST(__VA_ARGS__), .saved_count = GANN_COUNT(__VA_ARGS__)
#define GANN_CONTEXT(value) .context = &(value), .context_size = sizeof(value)
