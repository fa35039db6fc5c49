#include "cuda/spn/plan.h"

#include <algorithm>
#include <memory>
#include <new>
#include <numeric>

namespace gann::spn {
namespace {

using std::vector;

template <typename T> gann_status send(Scratch<T> &to, const vector<T> &from) {
  GANN_TRY(to.allocate(from.size()));
  return upload(to.data, from.data(), to.bytes);
}

struct NodeInfo {
  int32_t parent = -1, position = 0;
  int32_t stage = 0, widest = 0;
  bool extends = false, is_extended = false; // whether its chain goes on below it, and above it
};

vector<NodeInfo> assign_stages(const spn_graph &graph) {
  vector<NodeInfo> infos(graph.node_count);
  for (int n = 0; n < graph.node_count; n++) {
    const spn_node &node = graph.nodes[n];
    NodeInfo &info = infos[n], *latest = nullptr;
    info.widest = node.channels;
    if (node.kind <= SPN_LEAVES) continue;
    for (int i = 0; i < node.count; i++) {
      NodeInfo &child = infos[graph.children[node.first + i]];
      child.parent = n;
      child.position = i;
      info.widest = std::max(info.widest, spn_child(&graph, &node, i)->channels);
      if (latest && child.stage < latest->stage) continue;
      info.extends = child.stage > (latest ? latest->stage : 0);
      latest = &child;
    }
    latest->is_extended = info.extends;
    info.stage = latest->stage + !info.extends;
  }
  return infos;
}

gann_status plan_stages(Plan &plan, const spn_graph &graph) {
  vector<NodeInfo> infos = assign_stages(graph);
  vector<Step> steps;
  vector<Chain> chains;
  for (int number = 0; steps.size() < infos.size(); number++) {
    Stage stage = {static_cast<int32_t>(chains.size()), 0, 0, {}};
    for (int bottom = 0; bottom < graph.node_count; bottom++) {
      if (infos[bottom].stage != number || infos[bottom].extends) continue;
      int32_t first = steps.size();
      for (int n = bottom; n >= 0; n = infos[n].is_extended ? infos[n].parent : -1) {
        steps.push_back({n, infos[n].parent, infos[n].position});
        stage.widest = std::max(stage.widest, infos[n].widest);
      }
      chains.push_back({first, static_cast<int32_t>(steps.size())});
      stage.bottom = graph.nodes[bottom];
      stage.chains++;
    }
    plan.stages.push_back(stage);
  }
  GANN_TRY(send(plan.steps, steps));
  return send(plan.chains, chains);
}

gann_status list_sums(Plan &plan, const spn_graph &graph) {
  vector<int32_t> sums;
  for (int n = graph.node_count - 1; n >= 0; n--) { // those near the root tend to take longest
    if (graph.nodes[n].kind != SPN_SUM) continue;
    sums.push_back(n);
    plan.widest_sum = std::max(plan.widest_sum, graph.nodes[n].channels);
  }
  plan.sum_count = sums.size();
  return send(plan.sums, sums);
}

gann_status index_leaves(Plan &plan, const spn_graph &graph) {
  if (graph.leaf_count == 0) return GANN_OK;
  for (int l = 0; l < graph.leaf_count; l++)
    plan.leaf_channels = std::max(plan.leaf_channels, graph.leaves[l].channels);
  vector<int64_t> flows(graph.leaf_count);
  for (const spn_node *node = graph.nodes; node < graph.nodes + graph.node_count; node++)
    if (node->kind == SPN_LEAVES) std::fill_n(flows.begin() + node->first, node->count, node->flow);

  vector<int32_t> starts(graph.columns + 1);
  for (int l = 0; l < graph.leaf_count; l++)
    for (int k = 0; k < graph.leaves[l].width; k++) starts[graph.leaves[l].column + k]++;
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  vector<int32_t> covers(starts.back());
  for (int l = graph.leaf_count - 1; l >= 0; l--)
    for (int k = 0; k < graph.leaves[l].width; k++)
      covers[--starts[graph.leaves[l].column + k]] = l;

  GANN_TRY(send(plan.leaf_flows, flows));
  GANN_TRY(send(plan.covers, covers));
  return send(plan.cover_starts, starts);
}

gann_status make_plan(gann_spn_plan *kept, const spn_graph &graph) try {
  auto plan = std::make_unique<Plan>();
  GANN_TRY(plan_stages(*plan, graph));
  GANN_TRY(list_sums(*plan, graph));
  GANN_TRY(index_leaves(*plan, graph));
  *kept = {plan.release(), [](void *data) { delete static_cast<Plan *>(data); }};
  return GANN_OK;
} catch (const std::bad_alloc &) {
  return GANN_FAIL(GANN_NO_MEMORY, "spn: out of memory while planning the circuit");
}

} // namespace

gann_status plan_of(const Plan **out, const gann_spn_model *model) {
  if (!model->plan->data) GANN_TRY(make_plan(model->plan, *model->host_graph));
  *out = static_cast<const Plan *>(model->plan->data);
  return GANN_OK;
}

} // namespace gann::spn
