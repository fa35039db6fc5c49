// A circuit joined to its parameters and its data, checked and ready for the kernels.
#pragma once

#include "spn/circuit.h"
#include "spn/kernels.h"

typedef struct gann_spn_run {
  gann_tensor packed; // a vector of the parameters, and then of their tables
  gann_tensor x;      // (rows, columns), contiguous
  gann_tensor workspace;
  gann_spn_model model;
  gann_spn_pass pass;
} gann_spn_run;

void gann_spn_run_release(gann_spn_run *run);
#define GANN_AUTO_RUN __attribute__((cleanup(gann_spn_run_release)))

// Gathers the parameters and prepares their tables. With data, also sets `x` and `pass`.
gann_status gann_spn_start(gann_spn_run *run, const gann_circuit *circuit,
                           const gann_tensor *const *parameters, int count,
                           const gann_tensor *x_or_null);
// The same from the `packed` of an earlier run.
gann_status gann_spn_resume(gann_spn_run *run, const gann_circuit *circuit,
                            const gann_tensor *packed, const gann_tensor *x_or_null);
// Packs parameters that will never change, and that last as long as the circuit, for all later runs
// with them. A circuit keeps only the first that it is given.
gann_status gann_spn_keep_packed(gann_circuit *circuit, const gann_tensor *const *parameters,
                                 int count);
// Points the model and the pass at the run's tensors.
gann_status gann_spn_connect(gann_spn_run *run, const gann_circuit *circuit);

// The kernels of the same names, which here allocate their outputs and take empty batches.
gann_status gann_spn_run_forward(gann_tensor *out, gann_spn_run *run, bool for_backward);
gann_status gann_spn_run_backward(gann_tensor *statistics, gann_tensor *x_grad_or_null,
                                  gann_tensor *flows_or_null, const gann_spn_run *run,
                                  const gann_tensor *grad);

// The part of a vector that is laid out like parameter `index`, which starts at `*offset`. Moves
// the offset on to the next.
gann_status gann_spn_next_parameter(gann_tensor *out, const gann_tensor *vector,
                                    const gann_circuit *circuit, int index, int64_t *offset);

// Marks a result that has no gradient. It can be another model's data, but a pass that trains a
// circuit, or finds nothing else to train, is refused.
void gann_spn_mark_constant(gann_tensor *result, const gann_tensor *const *parameters, int count);

// Data in the dtype of the parameters. Integers are converted, and the other precision is refused.
gann_status gann_spn_convert_data(gann_tensor *out, const gann_tensor *x,
                                  const gann_tensor *const *parameters, int count);
// `x`, with `replacement` where it is NaN.
gann_status gann_spn_fill_missing(gann_tensor *out, const gann_tensor *x,
                                  const gann_tensor *replacement);
