// Operations. Each has one descriptor, and every use of it goes through gann_apply.
// docs/adding-an-operation.md follows one through all its files.
#pragma once

#include "core/attributes.h"
#include "core/backend.h"
#include "gann/autograd.h"

typedef struct gann_op gann_op;

// One use of an operation.
typedef struct gann_call {
  const gann_op *op;
  const void *attributes;
  const gann_tensor *const *inputs; // NULL where an optional one is absent
  int input_count;
  gann_tensor *const *outputs;
  int output_count;
  // For `forward`: op->workspace_count empty tensors, in which to leave results for `backward`.
  gann_tensor *workspace;
  struct gann_node *node; // where the call is being recorded, if it is
} gann_call;

// What a backward function is given. It may run more than once, and writes to none of these but
// `grads`, or to `grad` through gann_own_grad.
typedef struct gann_backward_call {
  const void *attributes;
  // Each has its shape, dtype and device; its elements and history too, if `forward` saved it.
  const gann_tensor *inputs, *outputs;
  int input_count, output_count;
  const gann_tensor *workspace; // which has no history
  // The outputs' gradients, with any strides. Of several, one that is empty is zero.
  const gann_tensor *grad;
  // For each input, an empty tensor to fill, or NULL if its gradient is unwanted. One left empty is
  // zero. One with a broadcast shape is summed down, and one of another dtype is converted.
  gann_tensor *const *grads;
  struct gann_task *task;
} gann_backward_call;

// Where an operation's outputs get their elements.
typedef enum gann_op_kind {
  GANN_COMPUTES,  // in new storage, laid out by `infer`
  GANN_ALLOCATES, // `forward` makes them itself, since their shapes depend on the data
  // The output shows each element of the first input at most once, with the offset and strides that
  // `infer` gives. There is no `forward`. The gradient is added in place into the input's; an
  // optional `backward` is a shortcut for when the view shows all the elements.
  GANN_VIEWS,
  GANN_REPEATS,   // a view that shows elements more than once, and needs its `backward`
  GANN_OVERWRITES // the output is the first input, which `forward` changes
} gann_op_kind;

struct gann_op {
  const char *name; // unique and stable: traces and error messages show it
  gann_op_kind kind;
  gann_attribute_table attributes;
  int workspace_count; // at most GANN_MAX_WORKSPACE

  // Checks the call, and gives each output its layout. It reads no elements.
  gann_status (*infer)(const gann_call *call);
  // Fills the outputs, with recording off, and saves what `backward` will read.
  gann_status (*forward)(const gann_call *call);
  // NULL if the outputs are piecewise constant, as a mask or a rounded number is.
  gann_status (*backward)(const gann_backward_call *call);

  // Second derivatives come from one of the next two. With neither, they are refused by name.
  //
  // `backward` is written in operations alone, so its own work can be recorded.
  bool records_backward;
  // The same function made of other operations. It also stands in for a missing `forward`, and for
  // one that `is_fused` declines, such as on a device without the kernel.
  gann_status (*compose)(const gann_call *call);
  bool (*is_fused)(const gann_call *call);

  // For attributes that point at counted objects: called as a node copies them, and frees them.
  void (*retain)(const void *attributes);
  void (*release)(const void *attributes);
};

enum { GANN_MAX_WORKSPACE = 8 };

// Defines a descriptor, and adds it to the registry: GANN_OP(CUMSUM) = {.name = "cumsum", ...};
#define GANN_OP(symbol)                                                                            \
  static const gann_op symbol;                                                                     \
  __attribute__((constructor)) static void register_##symbol(void) { gann_register_op(&symbol); }  \
  static const gann_op symbol

void gann_register_op(const gann_op *op);

// Checks, allocates, computes and records. The caller sets all but `workspace` and `node`.
gann_status gann_apply(gann_call *call);

// gann_apply with one output: return GANN_APPLY(out, &CUMSUM, &attributes, x);
#define GANN_APPLY(out, operation, attribute_values, ...)                                          \
  gann_apply(&(gann_call){.op = (operation),                                                       \
                          .attributes = (attribute_values),                                        \
                          GANN_INPUTS(__VA_ARGS__),                                                \
                          GANN_OUTPUTS(out)})

#define GANN_LIST(...) ((const gann_tensor *const[]){__VA_ARGS__})
#define GANN_COUNT(...) ((int)(sizeof GANN_LIST(__VA_ARGS__) / sizeof(void *)))
#define GANN_INPUTS(...) .inputs = GANN_LIST(__VA_ARGS__), .input_count = GANN_COUNT(__VA_ARGS__)
#define GANN_OUTPUTS(...)                                                                          \
  .outputs = (gann_tensor *const[]){__VA_ARGS__}, .output_count = GANN_COUNT(__VA_ARGS__)

// For `forward`. Saving does nothing unless the call is recorded.

// Whether a backward pass could ask for this input's gradient.
bool gann_needs_grad(const gann_call *call, int input);
void gann_save_input(const gann_call *call, int input);
// Saves a copy in the input's place: the same shape and values, in the layout that kernels want.
void gann_save_input_as(const gann_call *call, int input, const gann_tensor *copy);
void gann_save_output(const gann_call *call, int output);

// For `backward`.

// A whole backward function: the first input's gradient is the output's.
gann_status gann_pass_gradient(const gann_backward_call *call);
// A contiguous gradient that is safe to write to: a copy only if something else can see it.
gann_status gann_own_grad(gann_tensor *out, const gann_tensor *grad);
// The contiguous sum of an input's gradients so far, to add to in place of filling `grads`. A
// sparse gradient then costs only its own elements. Not for use while gann_is_recording.
gann_status gann_grad_so_far(gann_tensor *out, const gann_backward_call *call, int input);
// Whether that sum is already there to be written to, so that it takes no zeros and no copy.
bool gann_has_grad_so_far(const gann_backward_call *call, int input);

// Whether an operation on these inputs would be recorded.
bool gann_will_record(const gann_tensor *const *inputs, int count);
#define GANN_WILL_RECORD(...) gann_will_record(GANN_LIST(__VA_ARGS__), GANN_COUNT(__VA_ARGS__))

// Sees each operation that this thread finishes, but not those that run inside another.
typedef void gann_observer(const gann_call *call);
// NULL for none. Returns the former one.
gann_observer *gann_set_observer(gann_observer *observer);
