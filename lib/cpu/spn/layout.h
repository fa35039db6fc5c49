// Where the tuned kernels store a circuit's values, and how threads divide its nodes.
//
// Checkpointing. All the values of a large circuit overflow the cache, and cost more to fetch than
// to compute again. So the nodes are cut into segments, subtrees that fit the cache. The forward
// pass stores only the segments' roots and the nodes above them; other values are temporary. The
// backward pass recomputes a segment just before it walks down it.
//
// Branches. The parameters overflow the cache too. So a bushy circuit is also cut into branches,
// larger subtrees below a small trunk. A thread takes many blocks of rows through one branch, whose
// weights and statistics then stay in its cache and need no copy for another thread.
#pragma once

#include "core/tensor.h"
#include "spn/graph.h"

typedef struct gann_spn_node_layout {
  int64_t start;         // of its values, among the stored ones or else among the temporary ones
  int64_t work;          // the cost of the nodes up to and including it
  int32_t first;         // the first node of its subtree
  int32_t segment_first; // the first node to recompute before its backward step; itself for none
  bool stored, in_trunk;
} gann_spn_node_layout;

typedef struct gann_spn_branch {
  int32_t first, root;
  int64_t flows; // where its root's flows start, among `branch_flows`
} gann_spn_branch;

typedef struct gann_spn_layout {
  gann_spn_node_layout *nodes;
  int64_t stored, temporary; // how many values a row has of each kind
  gann_spn_branch *branches; // in the nodes' order; without any, the trunk is the whole circuit
  int32_t branch_count;
  int64_t branch_flows; // the channels of all the branches' roots
  double largest_part;  // the fraction of the work in the trunk or the largest branch
} gann_spn_layout;

// Starts without branches.
gann_status gann_spn_start_layout(gann_spn_layout *layout, const spn_graph *graph);
void gann_spn_release_layout(gann_spn_layout *layout);

// Finds none if the trunk would be large. Segments that are cut afterwards lie within branches.
void gann_spn_find_branches(gann_spn_layout *layout, const spn_graph *graph);
// Makes the branches part of the trunk again, without moving any value.
void gann_spn_join_branches(gann_spn_layout *layout);

// For a forward pass with no backward pass: every value is temporary, and there are no branches.
void gann_spn_store_nothing(gann_spn_layout *layout, const spn_graph *graph);
// Segments have at most `segment_size` values. With 0, every node is stored, at its `value_index`.
void gann_spn_cut_segments(gann_spn_layout *layout, const spn_graph *graph, int64_t segment_size);
