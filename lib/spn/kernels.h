// The back end's kernels for circuits. Callers have checked the arguments and allocated the
// outputs. Tensors are contiguous, have the model's dtype unless noted, and have at least one row.
//
// leaves.h, sums.h and descent.h hold what each kernel does for one leaf, sum or row, as formulas
// that any back end can call. cpu/spn/plain.c is the reference for the two passes.
#pragma once

#include "core/backend.h"
#include "core/random.h"
#include "spn/graph.h"

// Whatever a back end wants to work out once for a circuit. It starts empty.
typedef struct gann_spn_plan {
  void *data;
  void (*release)(void *data);
} gann_spn_plan;

typedef struct gann_spn_model {
  spn_model on_device;
  const spn_graph *host_graph; // the same arrays, for planning
  gann_spn_plan *plan;
  gann_dtype dtype;
} gann_spn_model;

typedef struct gann_spn_pass {
  const gann_spn_model *model;
  const gann_tensor *x; // (rows, columns)
  gann_random_key key;  // for dropout and sampling
} gann_spn_pass;

// Fills the model's tables from its parameters.
typedef gann_status gann_spn_prepare_kernel(const gann_spn_model *model);

// `out` is (rows, roots, channels). An empty `workspace`, if given, is the back end's to fill
// with whatever helps its backward pass.
typedef gann_status gann_spn_forward_kernel(const gann_tensor *out, gann_tensor *workspace_or_null,
                                            const gann_spn_pass *pass);
// Sends `grad`, the gradient of `out`, down the circuit; an impossible root sends nothing. What
// reaches a value is its flow. Writes the expected statistics, which weigh every row by its
// flows, the gradient of x, and the flows of the SPN_LEAVES nodes, (rows, flow_count).
typedef gann_status gann_spn_backward_kernel(const gann_tensor *statistics,
                                             const gann_tensor *x_grad_or_null,
                                             const gann_tensor *flows_or_null,
                                             const gann_spn_pass *pass,
                                             const gann_tensor *workspace, const gann_tensor *grad);

// Two uses of the statistics: the parameters' gradient, which may overwrite them, and EM's update.
// That keeps the tables up to date, and the parameters too, but for the logits of bins, which wait
// for `store`.
typedef gann_status gann_spn_gradient_kernel(const gann_tensor *out, const gann_spn_model *model,
                                             const gann_tensor *statistics);
typedef gann_status gann_spn_maximize_kernel(const gann_spn_model *model,
                                             const gann_tensor *statistics, double step,
                                             double smoothing);
typedef gann_status gann_spn_store_kernel(const gann_spn_model *model);

// Fills `out`, zeros of (rows, flow_count), with spn_node_event of each SPN_LEAVES node.
// `intervals` is float64 (rows, columns, count, 3).
typedef gann_status gann_spn_events_kernel(const gann_tensor *out, const gann_spn_pass *pass,
                                           const gann_tensor *intervals);

// Fills the missing cells of `out`, a copy of x: an upward pass, by max-product if
// `most_probable`, and spn_descend. `log_prior`, (rows, channels), weighs the root's channels.
// `scores`, (rows), gets the results of spn_descend.
typedef gann_status gann_spn_complete_kernel(const gann_tensor *out, const gann_tensor *scores,
                                             const gann_spn_pass *pass,
                                             const gann_tensor *log_prior, bool most_probable);
// For each missing cell, mixes spn_leaf_summary over its leaves and channels by their flows.
// `out` is float64 zeros: (rows, columns, points), or (rows, columns, 3) without points. It has
// only the `columns`, int64 from 1, if those are given.
typedef gann_status gann_spn_summarize_kernel(const gann_tensor *out, const gann_spn_pass *pass,
                                              const gann_tensor *flows,
                                              const gann_tensor *points_or_null,
                                              const gann_tensor *columns_or_null);

static inline spn_array gann_spn_array(const gann_tensor *x) {
  spn_array array = {gann_data(x), 1, GANN_FOR_REAL(x->dtype, false, true)};
  return array;
}
