// Sampling, most probable completions, the posteriors of missing cells, and ranges.
#include "cuda/spn/walk.cuh"

namespace gann::spn {
namespace {

// What the descent needs besides a slab's values. The arrays cover the whole batch.
struct Completion {
  spn_array out, scores, log_prior;
  gann_random_key key;
  bool most_probable;
};

// A thread takes a row, with the random numbers that the CPU would give it.
gann_status descend(const Completion &completion, const spn_model &circuit, spn_array values,
                    int64_t first_row, int64_t rows) {
  Scratch<int32_t> scratch;
  GANN_TRY(scratch.allocate(rows * circuit.graph.node_count));
  int32_t *choices = scratch.data;
  int64_t tile_size = tile_entries(circuit.graph);
  return apply_formula(circuit, rows, [=] __device__(const spn_model *model, int64_t r) {
    const spn_graph &graph = model->graph;
    int64_t row = first_row + r;
    spn_stream stream = spn_stream_of(completion.key, row);
    double score =
        spn_descend(row_of(completion.out, row, graph.columns), model,
                    spn_slice(values, r / WARP * tile_size + r % WARP, WARP),
                    row_of(completion.log_prior, row, graph.channels),
                    completion.most_probable ? nullptr : &stream, choices + r * graph.node_count);
    spn_set(completion.scores, row, score);
  });
}

template <typename T>
gann_status complete_as(const Completion &completion, const gann_spn_pass *pass) {
  const Plan *plan = nullptr;
  GANN_TRY(plan_of(&plan, pass->model));
  int64_t tile_size = tile_entries(*pass->model->host_graph), tiles = slab_tiles(pass, tile_size);
  Scratch<T> values;
  GANN_TRY(values.allocate(tiles * tile_size));
  for (int64_t row = 0; row < gann_size(pass->x, 0); row += tiles * WARP) {
    Slab<T> slab(pass, *plan, row, tiles, values.data);
    GANN_TRY(walk_up<T>(nullptr, slab, *plan, completion.most_probable));
    GANN_TRY(descend(completion, slab.model, array_at(values.data), row, slab.rows));
  }
  return GANN_OK;
}

} // namespace

gann_status complete(const gann_tensor *out, const gann_tensor *scores, const gann_spn_pass *pass,
                     const gann_tensor *log_prior, bool most_probable) {
  Completion completion = {gann_spn_array(out), gann_spn_array(scores), gann_spn_array(log_prior),
                           pass->key, most_probable};
  return GANN_BY_REAL(out->dtype, complete_as, completion, pass);
}

// A thread takes one cell at one point, or the moments of one cell.
gann_status summarize(const gann_tensor *out, const gann_spn_pass *pass, const gann_tensor *flows,
                      const gann_tensor *points_or_null, const gann_tensor *columns_or_null) {
  const Plan *plan = nullptr;
  GANN_TRY(plan_of(&plan, pass->model));
  const int32_t *covers = plan->covers.data, *starts = plan->cover_starts.data;
  const int64_t *leaf_flows = plan->leaf_flows.data;
  spn_array x = gann_spn_array(pass->x), all_flows = gann_spn_array(flows);
  spn_array points = points_or_null ? gann_spn_array(points_or_null) : spn_array{};
  int64_t width = points_or_null ? 1 : 3, per_cell = gann_size(out, 2) / width;
  double *results = data<double>(out);
  const int64_t *columns = data<int64_t>(columns_or_null);
  int64_t column_count = gann_size(out, 1);

  auto body = [=] __device__(const spn_model *model, int64_t item) {
    const spn_graph &graph = model->graph;
    int64_t row = item, point = split_off(row, per_cell), column = split_off(row, column_count);
    if (columns) column = columns[column] - 1;
    spn_array cells = row_of(x, row, graph.columns);
    if (!isnan(spn_get(cells, column))) return;
    double totals[3] = {}, summary[3] = {};
    for (int i = starts[column]; i < starts[column + 1]; i++) {
      const spn_leaf leaf = graph.leaves[covers[i]];
#pragma unroll 1
      for (int c = 0; c < leaf.channels; c++) {
        double flow = spn_get(all_flows, row * graph.flow_count + leaf_flows[covers[i]] + c);
        if (flow == 0) continue;
        spn_leaf_summary(summary, model, &leaf, c, cells, column, spn_slice(points, point, 1), 1);
        if (points.data)
          totals[0] += flow * summary[0];
        else
          spn_mix_moments(totals, flow, summary[1], summary[2]);
      }
    }
    for (int k = 0; k < 3; k++)
      if (k < width) results[item * width + k] = totals[k];
  };
  return apply_formula(pass->model->on_device, gann_numel(out) / width, body);
}

// A thread takes one channel of one node, for one row.
gann_status events(const gann_tensor *out, const gann_spn_pass *pass,
                   const gann_tensor *intervals) {
  const Plan *plan = nullptr;
  GANN_TRY(plan_of(&plan, pass->model));
  spn_array x = gann_spn_array(pass->x), values = gann_spn_array(out);
  const double *all_intervals = data<double>(intervals);
  int64_t count = gann_size(intervals, 2), channels = plan->leaf_channels;
  int64_t nodes = pass->model->host_graph->node_count;
  auto body = [=] __device__(const spn_model *model, int64_t row) {
    const spn_graph &graph = model->graph;
    int channel = split_off(row, channels);
    const spn_node node = graph.nodes[split_off(row, nodes)];
    if (node.kind != SPN_LEAVES || channel >= node.channels) return;
    spn_set(row_of(values, row, graph.flow_count), node.flow + channel,
            spn_node_event(model, &node, channel, row_of(x, row, graph.columns),
                           all_intervals + row * graph.columns * count * 3, count));
  };
  return apply_formula(pass->model->on_device, gann_size(out, 0) * nodes * channels, body);
}

GANN_KERNEL(GANN_CUDA, gann_spn_events_kernel, events);
GANN_KERNEL(GANN_CUDA, gann_spn_complete_kernel, complete);
GANN_KERNEL(GANN_CUDA, gann_spn_summarize_kernel, summarize);

} // namespace gann::spn
