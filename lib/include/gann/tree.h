// Tree convolution. A batch of trees is a (nodes, channels) tensor of packed rows, tree
// after tree, and a forest that says how the rows are linked.
#pragma once

#include "tensor.h"

// Checked when it is made, and constant from then on. It follows its rows to any device.
typedef struct gann_forest gann_forest;

// From int64 `sizes` (trees) and `children` (nodes, 2): each node's left and right child, counted
// from 1 within its tree, or 0 for none.
gann_status gann_forest_from_children(gann_forest **out, const gann_tensor *sizes,
                                      const gann_tensor *children);
// From int64 `sizes` (trees) and `lineage` (nodes, 3), for any number of children. A node's row is
// {p, i, n} if it is child i of the n of node p, all counted from 1 within its tree; a root's is
// {0, 0, 0}. A left or a right child is child 1 or 2 of 2.
gann_status gann_forest_from_lineage(gann_forest **out, const gann_tensor *sizes,
                                     const gann_tensor *lineage);
// The way back, on the CPU.
gann_status gann_forest_lineage(gann_tensor *sizes, gann_tensor *lineage,
                                const gann_forest *forest);
// From int64 `edges` (trees, 1, length, 3), where row i of a tree is {i, left, right}, or
// {0, 0, 0} for padding.
gann_status gann_forest_from_edges(gann_forest **out, const gann_tensor *edges);
// The trees that an int64 vector names, and their rows of `x`, (nodes, ...).
gann_status gann_forest_select(gann_forest **out, const gann_forest *forest,
                               const gann_tensor *trees);
gann_status gann_tree_select(gann_tensor *out, const gann_tensor *x, const gann_forest *forest,
                             const gann_tensor *trees);
void gann_forest_release(gann_forest *self);

int64_t gann_forest_tree_count(const gann_forest *forest);
int64_t gann_forest_node_count(const gann_forest *forest);

// A row of `x`, (trees, ...), for each node of its tree.
gann_status gann_tree_broadcast(gann_tensor *out, const gann_tensor *x, const gann_forest *forest);

// Between packed rows and padded `vertices` (trees, channels, length). Padding comes out as zero.
// Only binary trees have edges.
gann_status gann_tree_pack(gann_tensor *out, const gann_tensor *vertices,
                           const gann_forest *forest);
gann_status gann_tree_pad(gann_tensor *vertices, const gann_tensor *x, const gann_forest *forest);
gann_status gann_forest_edges(gann_tensor *edges, const gann_forest *forest, gann_device device);

// out[n] = bias + W0 x[n] + W1 x[left(n)] + W2 x[right(n)], for `weight` (out, in, 3).
// Child i of n > 2 takes (1 - t) W1 + t W2, with t = (i - 1) / (n - 1).
gann_status gann_tree_conv(gann_tensor *out, const gann_tensor *x, const gann_forest *forest,
                           const gann_tensor *weight, const gann_tensor *bias_or_null);

typedef enum gann_tree_norm_kind {
  GANN_TREE_INSTANCE_NORM, // statistics of each channel of each tree
  GANN_TREE_LAYER_NORM     // statistics of each tree
} gann_tree_norm_kind;

// gamma (x - mean) / (deviation + eps) + beta, then times `negative_slope` where that is not above
// 0. A slope of 1 is the norm alone.
gann_status gann_tree_norm(gann_tensor *out, const gann_tensor *x, const gann_forest *forest,
                           const gann_tensor *gamma, const gann_tensor *beta,
                           gann_tree_norm_kind kind, double eps, double negative_slope);

typedef enum gann_tree_pool_kind {
  GANN_TREE_MAX_POOL,
  GANN_TREE_AVERAGE_POOL,
  GANN_TREE_SUM_POOL,
  GANN_TREE_ROOT_POOL // the row of the root
} gann_tree_pool_kind;

// (trees, channels). Nodes that tie for a maximum share its gradient equally.
gann_status gann_tree_pool(gann_tensor *out, const gann_tensor *x, const gann_forest *forest,
                           gann_tree_pool_kind kind);
