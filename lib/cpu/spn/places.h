// How a circuit is cut up for the cache and for the threads.
//
// All the values of a large circuit overflow the cache, and cost more to fetch than to compute
// again. So the nodes are cut into pieces, subtrees that fit the cache. Only their roots and the
// nodes above them are kept, and the backward pass redoes a piece just before it walks down it.
//
// Its parameters overflow the cache too. So a bushy circuit is also cut into branches, larger
// subtrees below a small trunk. A thread takes many blocks through one branch, whose weights and
// statistics then stay in its cache and need no copy for another thread.
#pragma once

#include "core/tensor.h"
#include "spn/graph.h"

typedef struct gann_spn_place {
  int64_t start;      // among the kept values, or else among the passing ones
  int64_t work;       // of the nodes up to and including it
  int32_t first;      // of its subtree
  int32_t first_redo; // the nodes from this one up to it are its piece; itself if it has none
  bool kept, in_trunk;
} gann_spn_place;

typedef struct gann_spn_branch {
  int32_t first, root;
  int64_t flows; // where its root's go, among `handed`
} gann_spn_branch;

typedef struct gann_spn_layout {
  gann_spn_place *places;
  int64_t kept, passing;     // how many values there are of each kind
  gann_spn_branch *branches; // in the nodes' order; without any, the trunk is the whole circuit
  int32_t branch_count;
  int64_t handed;      // the channels of the branches' roots
  double largest_part; // the share of the work in the trunk or the largest branch
} gann_spn_layout;

// Starts without branches.
gann_status gann_spn_start_layout(gann_spn_layout *layout, const spn_graph *graph);
void gann_spn_release_layout(gann_spn_layout *layout);

// Finds none if the trunk would be large. Pieces that are placed afterwards lie within branches.
void gann_spn_find_branches(gann_spn_layout *layout, const spn_graph *graph);
// Makes the branches part of the trunk again. The values stay in their places.
void gann_spn_join_branches(gann_spn_layout *layout);

// For a walk up that nothing follows: no value is kept, and there are no branches.
void gann_spn_place_passing(gann_spn_layout *layout, const spn_graph *graph);
// With pieces of at most `piece_size` values. If that is 0, every node is kept, at its `slot`.
void gann_spn_place_pieces(gann_spn_layout *layout, const spn_graph *graph, int64_t piece_size);
