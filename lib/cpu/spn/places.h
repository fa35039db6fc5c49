// Where a block of rows keeps the values of each node.
//
// All the values of a large circuit overflow the cache, and cost more to fetch than to compute
// again. So the nodes are cut into pieces, subtrees that fit the cache. Only their roots and the
// nodes above them are kept, and the backward pass redoes a piece just before it walks down it.
#pragma once

#include "spn/graph.h"

typedef struct gann_spn_place {
  int64_t start;      // among the kept values, or else among the passing ones
  int32_t first_redo; // the nodes from this one up to it are its piece; itself if it has none
  bool kept;
} gann_spn_place;

typedef struct gann_spn_layout {
  gann_spn_place *places;
  int64_t kept, passing; // how many values there are of each kind
} gann_spn_layout;

// For a walk up that nothing follows: no value is kept.
void gann_spn_place_passing(gann_spn_layout *layout, const spn_graph *graph);
// With pieces of at most `piece_size` values. If that is 0, every node is kept, at its `slot`.
void gann_spn_place_pieces(gann_spn_layout *layout, const spn_graph *graph, int64_t piece_size);
