// Programs: a model's forward pass as a list of calls, with its weights. gann.export writes one,
// and docs/deployment.md describes the file.
#pragma once

#include "io.h"
#include "ops.h"

// It never changes, so several threads may run one program at once on the CPU.
typedef struct gann_program gann_program;

gann_status gann_program_load(gann_program **out, const char *path);
// The same from a file's content, whose tensors may be on any device. It shares them, and they must
// not change.
gann_status gann_program_from_archive(gann_program **out, const gann_archive *archive);
void gann_program_release(gann_program *program);

int gann_program_input_count(const gann_program *program);
int gann_program_output_count(const gann_program *program);
// Zeros on the CPU, with the dtype and shape that an input has at a batch size. An axis that takes
// any size gets the size 1.
gann_status gann_program_new_input(gann_tensor *out, const gann_program *program, int index,
                                   int64_t batch);

// The batch size follows from the inputs' shapes. The outputs are contiguous, have no history, and
// share their elements with nothing.
gann_status gann_program_run(gann_tensor *const *outputs, int output_count,
                             const gann_program *program, const gann_tensor *const *inputs,
                             int input_count);

// The rest is for writers of programs.

// Whether a program can call the function gann_NAME.
bool gann_program_can_call(const char *name);
// What programs call a gann_binary_op, or else a gann_unary_op; NULL after the last.
const char *gann_program_elementwise_name(bool binary, int op);
// A copy of x with gann_assign done to it.
gann_status gann_with_block(gann_tensor *out, const gann_tensor *x, const gann_shape *corner,
                            const gann_shape *sizes, const gann_tensor *source);
