// What the files of the tuned kernels offer each other. circuit_simd.c shares out blocks of rows
// among the threads, walk_simd.c takes a block through a range of nodes, and each kind of node has
// its own file.
#pragma once

#include "cpu/spn/block.h"
#include "spn/leaves.h"

// walk_simd.c

// Reads the block's rows of the data.
void GANN_VARIANT(gann_spn_load_block)(const block *b);
// Evaluates nodes `first` to `end` - 1, and writes those that are roots to `out`.
void GANN_VARIANT(gann_spn_walk_up)(const block *b, int first, int end,
                                    const gann_tensor *out_or_null);
// Sends flows down the same nodes. Roots take theirs from `grad`, and leaves write theirs to
// `flows`.
void GANN_VARIANT(gann_spn_walk_down)(const block *b, int first, int end, const gann_tensor *grad,
                                      const gann_tensor *flows_or_null);

// A forward function fills a node's values from its children's. A backward function fills the
// children's flows from the node's, and adds to the statistics.

// leaves_simd.c

GANN_INLINE bool is_located(const spn_leaf *leaf) {
  return leaf->family == GANN_SPN_NORMAL || leaf->family == GANN_SPN_CAUCHY;
}

GANN_INLINE bool needs_observing(const spn_leaf *leaf) {
  return !is_located(leaf) && leaf->family != GANN_SPN_MULTIVARIATE_NORMAL;
}

GANN_INLINE vec *observations_of(const block *b, const spn_leaf *leaf, int which) {
  return b->observations + ((int64_t)leaf->reading * b->observation_entries + which) * b->width;
}

// The columns and tables of a node's leaves lie too scattered for the hardware's prefetcher.
GANN_INLINE void prefetch_leaves(const block *b, int64_t first, int64_t count) {
  enum { MOST = 64 };
  const int64_t end = gann_min(first + gann_min(count, MOST), b->graph->leaf_count);
  for (int64_t i = gann_max(first, 0); i < end; i++) {
    const spn_leaf *leaf = &b->graph->leaves[i];
    prefetch_run((const real *)(b->columns + leaf->column * b->width), lanes_of(b));
    prefetch_run(b->tables + leaf->table, 3L * leaf->channels);
  }
}

// Fills `observations` from `columns`.
void GANN_VARIANT(gann_spn_observe_columns)(const block *b);
void GANN_VARIANT(gann_spn_leaves_forward)(const block *b, const spn_node *node);
void GANN_VARIANT(gann_spn_leaves_backward)(const block *b, const spn_node *node);

// located_leaves_simd.c: the same for the leaves for which is_located holds.

// Adds a run of leaves to `out`, (channels), or `starts` it with them.
void GANN_VARIANT(gann_spn_add_normal_leaves)(const block *b, const spn_leaf *first,
                                              const spn_leaf *end, bool starts, vec *out);
void GANN_VARIANT(gann_spn_add_cauchy_leaf)(const block *b, const spn_leaf *leaf, vec *out);
void GANN_VARIANT(gann_spn_located_leaves_backward)(const block *b, const spn_node *node);

// double_leaves_simd.c: the same for one leaf for which spn_needs_doubles holds.

void GANN_VARIANT(gann_spn_observe_doubles)(const block *b, const spn_leaf *leaf);
// Adds its log-densities to `out`, (channels).
void GANN_VARIANT(gann_spn_add_double_leaf)(const block *b, const spn_leaf *leaf, vec *out);
void GANN_VARIANT(gann_spn_double_leaf_backward)(const block *b, const spn_leaf *leaf,
                                                 const vec *flows);

// products_simd.c

void GANN_VARIANT(gann_spn_product_forward)(const block *b, const spn_node *node);
void GANN_VARIANT(gann_spn_cross_forward)(const block *b, const spn_node *node);
void GANN_VARIANT(gann_spn_cross_backward)(const block *b, const spn_node *node);
void GANN_VARIANT(gann_spn_dropout_forward)(const block *b, const spn_node *node);

// sums_simd.c

// With `peaks`, this takes the largest weighted input in place of the sum.
void GANN_VARIANT(gann_spn_sum_forward)(const block *b, const spn_node *sum);
void GANN_VARIANT(gann_spn_sum_backward)(const block *b, const spn_node *sum);

// paired_sums_simd.c: a sum's term that is a cross product, whose pairs are never written out.

// One term's part of a sum's scaled inputs: `left`, or its cross product with `right`.
typedef struct scaled_term {
  const vec *left, *right;
  int64_t lefts, rights; // without `right`, there is one
  const real *weights;   // (lefts, rights, channels)
  int64_t channels;
} scaled_term;

// Adds the term's weighted inputs to `out`, or `starts` it with them.
void GANN_VARIANT(gann_spn_weigh_pairs)(const block *b, const scaled_term *term, bool starts,
                                        vec *out);
// From the sum's flows over its values, in `ratios`: adds to the term's expected counts, and fills
// the flows of its two sides.
void GANN_VARIANT(gann_spn_pairs_backward)(const block *b, const scaled_term *term, spn_term sides,
                                           const vec *ratios, real *counts);

// parameters_simd.c: the kernels `prepare`, `gradient` and `maximize` of spn/kernels.h.

gann_status GANN_VARIANT(gann_spn_prepare)(const gann_spn_model *model);
gann_status GANN_VARIANT(gann_spn_gradient)(const gann_tensor *out, const gann_spn_model *model,
                                            const gann_tensor *statistics);
gann_status GANN_VARIANT(gann_spn_fit)(const gann_spn_model *model, const gann_tensor *statistics,
                                       double step, double smoothing);
