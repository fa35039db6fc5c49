// The plain and the tuned kernels for circuits, and what they share.
#pragma once

#include "cpu/cpu.h"
#include "spn/kernels.h"

typedef struct gann_spn_kernels {
  gann_spn_prepare_kernel *prepare;
  gann_spn_forward_kernel *forward;
  gann_spn_backward_kernel *backward;
  gann_spn_gradient_kernel *gradient;
  gann_spn_maximize_kernel *maximize;
  gann_spn_complete_kernel *complete;
} gann_spn_kernels;

// Both leave out `store`, `events` and `summarize`, which kernels.c has in one version.
extern const gann_spn_kernels gann_spn_plain;
GANN_DECLARE_VARIANTS(gann_spn_kernels, gann_spn_tuned);

// Work on the parameters of each leaf and each sum. The fields that a job has no use for are zero.
typedef struct gann_spn_job {
  void (*leaf)(const struct gann_spn_job *job, const spn_leaf *leaf);
  void (*sum)(const struct gann_spn_job *job, const spn_node *sum);
  const spn_model *model;
  spn_array out, statistics;
  double step, smoothing;
} gann_spn_job;

// Runs a job on as many threads as pay off.
gann_status gann_spn_do(const gann_spn_job *job);

// The plain `leaf` functions of `prepare`, `gradient` and `maximize`.
void gann_spn_prepare_leaf(const gann_spn_job *job, const spn_leaf *leaf);
void gann_spn_leaf_gradient(const gann_spn_job *job, const spn_leaf *leaf);
void gann_spn_maximize_leaf(const gann_spn_job *job, const spn_leaf *leaf);

// Row `row` of a contiguous tensor with `width` elements in each.
static inline spn_array gann_spn_row(const gann_tensor *x, int64_t row, int64_t width) {
  return spn_slice(gann_spn_array(x), row * width, 1);
}

// The outputs and options of the `complete` kernel.
typedef struct gann_spn_completion {
  const gann_tensor *out, *scores, *log_prior;
  bool most_probable;
} gann_spn_completion;

// Completes one row from the values of its upward pass. `channels` is scratch for spn_descend.
void gann_spn_complete_row(const gann_spn_completion *completion, const gann_spn_pass *pass,
                           int64_t row, spn_array values, int32_t *channels);
