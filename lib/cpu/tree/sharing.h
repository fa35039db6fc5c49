// Shares trees out among threads. Each starts on an equal share of the rows, as it does in the
// convolution, so that a row stays on one core from layer to layer.
#pragma once

#include "core/tensor.h"

// The trees are cut into ranges, each of which goes to one thread.
typedef struct gann_tree_shares {
  const int64_t *starts;
  int64_t trees, ranges;
  int threads;
} gann_tree_shares;

// `work` is as for gann_threads_for.
gann_tree_shares gann_share_trees(const gann_tensor *starts, int64_t work);

typedef void gann_tree_work(void *context, int64_t range, int64_t tree);
void gann_for_each_tree(gann_tree_shares shares, gann_tree_work *work, void *context);
