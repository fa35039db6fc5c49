#include "cpu/spn/places.h"

#include "core/tensor.h"

void gann_spn_place_passing(gann_spn_layout *layout, const spn_graph *graph) {
  for (int n = 0; n < graph->node_count; n++)
    layout->places[n] = (gann_spn_place){.start = graph->nodes[n].transient, .first_redo = n};
  layout->kept = 0;
  layout->passing = graph->transient_count;
}

void gann_spn_place_pieces(gann_spn_layout *layout, const spn_graph *graph, int64_t piece_size) {
  gann_spn_place *places = layout->places;
  const spn_node *nodes = graph->nodes;
  // To begin with, every subtree is a piece.
  for (int n = 0; n < graph->node_count; n++)
    places[n].first_redo =
        nodes[n].kind > SPN_LEAVES ? places[graph->children[nodes[n].first]].first_redo : n;

  layout->passing = 0;
  for (int n = graph->node_count - 1; n >= 0; n = places[n].first_redo - 1) {
    if (nodes[n].slot - nodes[places[n].first_redo].slot > piece_size) places[n].first_redo = n;
    int64_t base = nodes[places[n].first_redo].slot;
    for (int inner = places[n].first_redo; inner < n; inner++)
      places[inner] = (gann_spn_place){.start = nodes[inner].slot - base, .first_redo = inner};
    places[n].kept = true;
    layout->passing = gann_max(layout->passing, nodes[n].slot - base);
  }

  layout->kept = 0;
  for (int n = 0; n < graph->node_count; n++) {
    if (!places[n].kept) continue;
    places[n].start = layout->kept;
    layout->kept += nodes[n].channels + 1;
  }
}
