// The back end's kernels for layer, RMS and group normalisation. Over the m values of one group,
//
//   u = (x - mean) / deviation,  y = gamma u + beta
//
// and for the gradient g of y, with h = gamma g,
//
//   dx = (h - sum(h) / m - u sum(h u) / m) / deviation,  d gamma = sum g u,  d beta = sum g
//
// An RMS norm takes the mean to be 0, and drops the term in sum(h).
#pragma once

#include "core/backend.h"

enum { GANN_MOST_WHITENED_BLADES = 8 };

// x, its result and their gradients have elements, and lie in memory as
// (blades, batch, outer, channels, inner), where `outer` or `inner` is 1.
typedef struct gann_group_norm_call {
  int64_t blades, batch, outer, channels, inner, groups;
  bool centres; // false for an RMS norm
  // On the CPU alone, for 2, 4 or 8 blades. gamma and the sums then have a row for each entry of a
  // triangle, and the moments are (batch, groups, the mean and the covariance), in float64.
  bool whitens;
  double epsilon;
  const gann_tensor *x;
  const gann_tensor *gamma;   // (blades, channels)
  const gann_tensor *moments; // (blades, batch, groups, 2): the mean, and 1 / deviation
} gann_group_norm_call;

// Fills the moments too.
typedef gann_status gann_group_norm_kernel(const gann_tensor *out, const gann_group_norm_call *call,
                                           const gann_tensor *beta);
// Makes `sums`, (2, blades, any number of parts, channels), whose parts add up to the gradients of
// gamma and beta.
typedef gann_status gann_group_norm_backward_kernel(const gann_tensor *grad_x, gann_tensor *sums,
                                                    const gann_group_norm_call *call,
                                                    const gann_tensor *grad);
