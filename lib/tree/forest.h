// What the tree operations know of a forest.
#pragma once

#include "tree/kernels.h"

// The structure as int64 tensors on one device. kernels.h describes `starts` and `links`.
typedef struct gann_forest_tables {
  gann_tensor starts, links;
  gann_tensor padded_rows; // (nodes): each row's position among trees x length, counted from 1

  // Only where some node has more than two children. `links` then has the parents alone.
  gann_tensor parent_rows; // (nodes), counted from 1; a root has its own
  gann_tensor tap_shares;  // float64 (nodes, 2): its shares of the left and the right tap
} gann_forest_tables;

struct gann_forest {
  int64_t trees, nodes;
  int64_t length;      // of a tree when padded
  gann_tensor lineage; // as in gann/tree.h; only where some node has more than two children
  // The CPU's tables always exist; another device's are copied on first use.
  gann_forest_tables tables[GANN_DEVICE_COUNT];
};

static inline bool gann_forest_is_binary(const gann_forest *forest) {
  return !gann_is_live(&forest->lineage);
}

static inline int64_t gann_parent_of(const int64_t *links, int64_t row) {
  const int64_t *node = links + row * GANN_LINK_COUNT;
  return gann_max(node[GANN_LEFT_OF], node[GANN_RIGHT_OF]);
}

gann_status gann_forest_tables_on(const gann_forest_tables **out, const gann_forest *forest,
                                  gann_device device);

// Checks that `x` has a row for each node, and finds the tables on its device.
gann_status gann_forest_tables_for(const gann_forest_tables **out, const char *op,
                                   const gann_forest *forest, const gann_tensor *x);

// In composed.c: the convolution of trees that are not binary, and the pooling that takes roots.
gann_status gann_tree_wide_conv(gann_tensor *out, const gann_tensor *x,
                                const gann_forest_tables *tables, const gann_tensor *weight,
                                const gann_tensor *bias_or_null);
gann_status gann_tree_roots(gann_tensor *out, const gann_tensor *x, const gann_forest *forest);

// Also there: what the kernels compute, in operations that have derivatives of any order.
gann_status gann_compose_tree_conv(gann_tensor *out, const gann_tensor *x, const gann_tensor *links,
                                   const gann_tensor *weight, const gann_tensor *bias_or_null);
gann_status gann_compose_tree_norm(gann_tensor *out, const gann_tree_norm_call *call);
gann_status gann_compose_tree_pool(gann_tensor *out, const gann_tensor *x,
                                   const gann_tensor *starts, gann_tree_pool_kind kind);
