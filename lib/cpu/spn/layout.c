#include "cpu/spn/layout.h"

#include "core/memory.h"

// A branch has at most 1 / BRANCHES of the work, and the trunk at most 1 / LEAST_GAIN.
enum { BRANCHES = 16, LEAST_GAIN = 4 };

// About the vector operations that a node takes.
static int64_t work_of(const spn_node *node) {
  int64_t each = node->kind == SPN_SUM ? node->inputs : 2L * node->count;
  return (each + 4) * node->channels;
}

gann_status gann_spn_start_layout(gann_spn_layout *layout, const spn_graph *graph) {
  GANN_ALLOC(layout->nodes, graph->node_count);
  GANN_ALLOC(layout->branches, graph->node_count);
  gann_spn_node_layout *layouts = layout->nodes;
  for (int n = 0; n < graph->node_count; n++) {
    const spn_node *node = &graph->nodes[n];
    layouts[n] = (gann_spn_node_layout){
        .work = (n ? layouts[n - 1].work : 0) + work_of(node),
        .first = node->kind > SPN_LEAVES ? layouts[graph->children[node->first]].first : n};
  }
  gann_spn_join_branches(layout);
  return GANN_OK;
}

void gann_spn_release_layout(gann_spn_layout *layout) {
  gann_free(layout->nodes);
  gann_free(layout->branches);
}

static int64_t subtree_work(const gann_spn_node_layout *layouts, int root) {
  int first = layouts[root].first;
  return layouts[root].work - (first ? layouts[first - 1].work : 0);
}

void gann_spn_find_branches(gann_spn_layout *layout, const spn_graph *graph) {
  if (graph->roots > 1) return; // their outputs lie side by side, and are best written together
  gann_spn_node_layout *layouts = layout->nodes;
  const int64_t total = layouts[graph->node_count - 1].work;
  int64_t trunk = 0, largest = 0;
  for (int n = 0; n < graph->node_count; n++)
    if (subtree_work(layouts, n) > total / BRANCHES) trunk += work_of(&graph->nodes[n]);
  if (trunk > total / LEAST_GAIN) return;

  for (int n = 0; n < graph->node_count; n++) {
    layouts[n].in_trunk = subtree_work(layouts, n) > total / BRANCHES;
    if (layouts[n].in_trunk) continue;
    // The node's subtree replaces the branches within it.
    while (layout->branch_count &&
           layout->branches[layout->branch_count - 1].first >= layouts[n].first)
      layout->branch_count--;
    layout->branches[layout->branch_count++] =
        (gann_spn_branch){.first = layouts[n].first, .root = n};
    largest = gann_max(largest, subtree_work(layouts, n));
  }
  for (int i = 0; i < layout->branch_count; i++) {
    layout->branches[i].flows = layout->branch_flows;
    layout->branch_flows += graph->nodes[layout->branches[i].root].channels;
  }
  layout->largest_part = (double)gann_max(trunk, largest) / (double)total;
}

void gann_spn_join_branches(gann_spn_layout *layout) {
  layout->branch_count = 0;
  layout->branch_flows = 0;
  layout->largest_part = 1;
}

void gann_spn_store_nothing(gann_spn_layout *layout, const spn_graph *graph) {
  gann_spn_join_branches(layout);
  for (int n = 0; n < graph->node_count; n++)
    layout->nodes[n] =
        (gann_spn_node_layout){.start = graph->nodes[n].stack_index, .segment_first = n};
  layout->stored = 0;
  layout->temporary = graph->stack_size;
}

void gann_spn_cut_segments(gann_spn_layout *layout, const spn_graph *graph, int64_t segment_size) {
  gann_spn_node_layout *layouts = layout->nodes;
  const spn_node *nodes = graph->nodes;
  layout->temporary = 0;
  for (int n = graph->node_count - 1; n >= 0; n = layouts[n].segment_first - 1) {
    bool fits = !layouts[n].in_trunk &&
                nodes[n].value_index - nodes[layouts[n].first].value_index <= segment_size;
    layouts[n].segment_first = fits ? layouts[n].first : n;
    int64_t base = nodes[layouts[n].segment_first].value_index;
    for (int inner = layouts[n].segment_first; inner < n; inner++) {
      layouts[inner].start = nodes[inner].value_index - base;
      layouts[inner].segment_first = inner;
      layouts[inner].stored = false;
    }
    layouts[n].stored = true;
    layout->temporary = gann_max(layout->temporary, nodes[n].value_index - base);
  }

  layout->stored = 0;
  for (int n = 0; n < graph->node_count; n++) {
    if (!layouts[n].stored) continue;
    layouts[n].start = layout->stored;
    layout->stored += nodes[n].channels + 1;
  }
}
