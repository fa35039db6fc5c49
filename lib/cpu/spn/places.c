#include "cpu/spn/places.h"

#include "core/memory.h"

// A branch has at most one part in BRANCHES of the work, and the trunk one in LEAST_GAIN.
enum { BRANCHES = 16, LEAST_GAIN = 4 };

// About the vector operations that a node takes.
static int64_t work_of(const spn_node *node) {
  int64_t each = node->kind == SPN_SUM ? node->inputs : 2L * node->count;
  return (each + 4) * node->channels;
}

gann_status gann_spn_start_layout(gann_spn_layout *layout, const spn_graph *graph) {
  GANN_ALLOC(layout->places, graph->node_count);
  GANN_ALLOC(layout->branches, graph->node_count);
  gann_spn_place *places = layout->places;
  for (int n = 0; n < graph->node_count; n++) {
    const spn_node *node = &graph->nodes[n];
    places[n] = (gann_spn_place){
        .work = (n ? places[n - 1].work : 0) + work_of(node),
        .first = node->kind > SPN_LEAVES ? places[graph->children[node->first]].first : n};
  }
  gann_spn_join_branches(layout);
  return GANN_OK;
}

void gann_spn_release_layout(gann_spn_layout *layout) {
  gann_free(layout->places);
  gann_free(layout->branches);
}

static int64_t subtree_work(const gann_spn_place *places, int root) {
  int first = places[root].first;
  return places[root].work - (first ? places[first - 1].work : 0);
}

void gann_spn_find_branches(gann_spn_layout *layout, const spn_graph *graph) {
  if (graph->roots > 1) return; // their outputs lie side by side, and are best written together
  gann_spn_place *places = layout->places;
  const int64_t total = places[graph->node_count - 1].work;
  int64_t trunk = 0, largest = 0;
  for (int n = 0; n < graph->node_count; n++)
    if (subtree_work(places, n) > total / BRANCHES) trunk += work_of(&graph->nodes[n]);
  if (trunk > total / LEAST_GAIN) return;

  for (int n = 0; n < graph->node_count; n++) {
    places[n].in_trunk = subtree_work(places, n) > total / BRANCHES;
    if (places[n].in_trunk) continue;
    // The node's subtree swallows the branches within it.
    while (layout->branch_count &&
           layout->branches[layout->branch_count - 1].first >= places[n].first)
      layout->branch_count--;
    layout->branches[layout->branch_count++] =
        (gann_spn_branch){.first = places[n].first, .root = n};
    largest = gann_max(largest, subtree_work(places, n));
  }
  for (int i = 0; i < layout->branch_count; i++) {
    layout->branches[i].flows = layout->handed;
    layout->handed += graph->nodes[layout->branches[i].root].channels;
  }
  layout->largest_part = (double)gann_max(trunk, largest) / (double)total;
}

void gann_spn_join_branches(gann_spn_layout *layout) {
  layout->branch_count = 0;
  layout->handed = 0;
  layout->largest_part = 1;
}

void gann_spn_place_passing(gann_spn_layout *layout, const spn_graph *graph) {
  gann_spn_join_branches(layout);
  for (int n = 0; n < graph->node_count; n++)
    layout->places[n] = (gann_spn_place){.start = graph->nodes[n].transient, .first_redo = n};
  layout->kept = 0;
  layout->passing = graph->transient_count;
}

void gann_spn_place_pieces(gann_spn_layout *layout, const spn_graph *graph, int64_t piece_size) {
  gann_spn_place *places = layout->places;
  const spn_node *nodes = graph->nodes;
  layout->passing = 0;
  for (int n = graph->node_count - 1; n >= 0; n = places[n].first_redo - 1) {
    bool fits = !places[n].in_trunk && nodes[n].slot - nodes[places[n].first].slot <= piece_size;
    places[n].first_redo = fits ? places[n].first : n;
    int64_t base = nodes[places[n].first_redo].slot;
    for (int inner = places[n].first_redo; inner < n; inner++) {
      places[inner].start = nodes[inner].slot - base;
      places[inner].first_redo = inner;
      places[inner].kept = false;
    }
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
