// The back end's kernels for trees. Callers have checked the arguments and allocated the outputs,
// which a kernel overwrites. Every tensor is contiguous and has elements.
//
// `x` holds packed rows, (nodes, channels). Two int64 tensors give their structure:
//   starts (trees + 1)  tree t has rows starts[t] to starts[t + 1] - 1, and at least one
//   links (nodes, 4)    rows counted from 0, or GANN_NO_NODE, in the columns named below
#pragma once

#include <math.h>

#include "core/backend.h"
#include "core/formula.h"
#include "gann/tree.h"

enum { GANN_NO_NODE = -1 };

// A node has at most one parent, so the convolution's transpose is a gather like the convolution.
enum { GANN_LEFT_CHILD, GANN_RIGHT_CHILD, GANN_LEFT_OF, GANN_RIGHT_OF, GANN_LINK_COUNT };

// A filter's taps: the node itself, its left child and its right child.
enum { GANN_TREE_TAPS = 3 };

// The row that a tap brings to `node`, or, when `transposed`, the row that it brings `node` to.
GANN_FORMULA int64_t gann_tree_neighbour(const int64_t *links, int64_t node, int tap,
                                         bool transposed) {
  if (tap == 0) return node;
  return links[node * GANN_LINK_COUNT + (transposed ? GANN_LEFT_OF : GANN_LEFT_CHILD) + tap - 1];
}

// 1 / value, and 0 for 0: a constant channel has no deviation to divide by or to differentiate.
GANN_FORMULA double gann_inverse_or_zero(double value) { return value == 0 ? 0 : 1 / value; }

// `value`, times `slope` where `sign` is not positive. A slope of 0 also removes an infinity.
GANN_FORMULA double gann_tree_rectify(double sign, double value, double slope) {
  if (sign > 0 || isnan(sign)) return value;
  return slope == 0 ? 0 : slope * value;
}

typedef struct gann_tree_norm_options {
  gann_tree_norm_kind kind;
  double eps, negative_slope;
} gann_tree_norm_options;

// What the norm and its gradient share.
typedef struct gann_tree_norm_call {
  gann_tree_norm_options options;
  const gann_tensor *x, *starts;
  const gann_tensor *gamma, *beta; // (channels)
  // (trees, 2, channels): means, then deviations, which a layer norm repeats for every channel.
  // `norm` writes them and `norm_backward` reads them.
  const gann_tensor *moments;
} gann_tree_norm_call;

// out[n][o] = bias[o] + the sum over i and taps of weight[o][i][tap] x[neighbour(n, tap)][i].
// When `transposed`, it reads weight[i][o][tap] and gives the input's gradient.
typedef gann_status gann_tree_conv_kernel(const gann_tensor *out, const gann_tensor *x,
                                          const gann_tensor *links, const gann_tensor *weight,
                                          const gann_tensor *bias_or_null, bool transposed);
// grad_weight[o][i][tap] = the sum over n of grad[n][o] x[neighbour(n, tap)][i], and
// grad_bias[o] = the sum over n of grad[n][o].
typedef gann_status gann_tree_conv_weight_backward_kernel(const gann_tensor *grad_weight,
                                                          const gann_tensor *grad_bias,
                                                          const gann_tensor *grad,
                                                          const gann_tensor *x,
                                                          const gann_tensor *links);

// With u = (x - mean) / (deviation + eps), out = rectify(gamma u + beta).
typedef gann_status gann_tree_norm_kernel(const gann_tensor *out, const gann_tree_norm_call *call);
// With g the gradient before the rectifier, h = gamma g, and means taken as for the moments,
//   grad_x = (h - mean(h)) / (deviation + eps) - u mean(h u) / deviation.
// It overwrites `grad`, since memory bounds its speed. `sums` (trees, 2, channels) receives each
// tree's sums of g, then of g u.
typedef gann_status gann_tree_norm_backward_kernel(const gann_tensor *grad, const gann_tensor *sums,
                                                   const gann_tree_norm_call *call);

// `out`, `grad` and `pooled` are (trees, channels). NaN wins a maximum and passes no gradient.
typedef gann_status gann_tree_pool_kernel(const gann_tensor *out, const gann_tensor *x,
                                          const gann_tensor *starts, gann_tree_pool_kind kind);
// `x` and `pooled`, the forward pass's input and output, are read for a maximum alone.
typedef gann_status gann_tree_pool_backward_kernel(const gann_tensor *grad_x,
                                                   const gann_tensor *grad, const gann_tensor *x,
                                                   const gann_tensor *pooled,
                                                   const gann_tensor *starts,
                                                   gann_tree_pool_kind kind);
