// The pass from the roots to the leaves. Each node draws its flow from its parent, so the children
// of a wide sum work side by side. Each tile of a slab keeps statistics of its own, whose every
// entry has one writer, and these are added up at the end: the result is repeatable.
#include "cuda/common/reduce.cuh"
#include "cuda/spn/walk.cuh"

namespace gann::spn {
namespace {

// All but `statistics` start at the slab's first row.
template <typename T> struct Flows {
  const T *of_roots;
  T *of_nodes;   // laid out like the values
  T *of_leaves;  // (rows, flow_count)
  T *x_grad;     // may be null
  T *statistics; // (tiles, table_size)
};

constexpr int LANES_PER_TOTAL = WARP / GROUP;

// Returns the warp's total of values[lane / LANES_PER_TOTAL]. Each exchange halves what a lane
// holds, so this takes 9 shuffles and not 40.
template <typename T> GANN_DEVICE T warp_totals(T (&values)[GROUP]) {
#pragma unroll
  for (int half = GROUP / 2; half > 0; half /= 2) {
    int distance = half * LANES_PER_TOTAL;
    bool upper = threadIdx.x & distance;
    for_group(half, [&](int k) {
      T low = values[k], high = values[(k + half) % GROUP];
      values[k] = (upper ? high : low) + __shfl_xor_sync(ALL_LANES, upper ? low : high, distance);
    });
  }
  return warp_reduce(values[0], Sum{}, LANES_PER_TOTAL);
}

// GROUP of a sum's channels. One with flow g and value s sends the share W p g / s to each input.
template <typename T> struct Senders {
  const Slab<T> &slab;
  const spn_node &sum;
  int first, count;
  Lane<T> values, flows;
  T ratios[GROUP] = {}; // g / s
  unsigned tiny = 0;    // a bit for each channel whose value is too small to divide by

  GANN_DEVICE Senders(const Slab<T> &slab, T *all_flows, const spn_node &sum, int first)
      : slab(slab), sum(sum), first(first), count(sum.channels - first),
        values(slab.lane(slab.values, sum.value_index + first)),
        flows(slab.lane(all_flows, sum.value_index + first)) {
    for_group(count, [&](int k) {
      T flow = flows[k], value = values[k];
      bool is_tiny = value < LEAST_SOUND_LOG<T>;
      if (flow == 0) return;
      ratios[k] = is_tiny ? 0 : flow * exp(-value);
      tiny |= is_tiny << k;
    });
  }

  GANN_DEVICE int64_t entry_of(int input) const { return int64_t{input} * sum.channels + first; }

  GANN_DEVICE void find_shares(T (&shares)[GROUP], int input, T log_p) const {
    const T *weights = slab.tables() + sum.table + entry_of(input);
    T p = exp(log_p);
    for_group(count, [&](int k) { shares[k] = p * ratios[k] * __ldg(weights + k); });
    for (unsigned rest = tiny; rest; rest &= rest - 1) {
      int c = __ffs(rest) - 1;
      T weight = spn_log_weight(&slab.model, &sum, input, first + c);
      T share = flows[c] * exp(log_p + weight - values[c]);
      for_group(GROUP, [&](int k) { shares[k] = k == c ? share : shares[k]; });
    }
  }
};

// The left side of each term also counts what its inputs receive.
template <typename T>
GANN_DEVICE void draw_from_sum(Lane<T> own_flows, const Slab<T> &slab, const Flows<T> &flows,
                               const spn_node &sum, int position) {
  bool is_left = !sum.paired || position % 2 == 0;
  Term<T> term(slab, sum, sum.paired ? position / 2 : position);
  Side<T> own = is_left ? term.left : term.right, partner = is_left ? term.right : term.left;
  T log_ratio = term.log_ratio_to(slab.offset_of(sum));
  int counted = threadIdx.x / LANES_PER_TOTAL;
  T *counts = flows.statistics + blockIdx.y * slab.model.graph.table_size + sum.table + counted;

  for (int first = 0; first < sum.channels; first += GROUP) {
    Senders<T> senders(slab, flows.of_nodes, sum, first);
    bool writes = threadIdx.x % LANES_PER_TOTAL == 0 && counted < senders.count;
    for_channels(own.channels, [&](int c) {
      T flow = first == 0 ? 0 : own_flows[c], log_own = own[c] + log_ratio;
      for (int other = 0; other < partner.channels; other++) {
        int input = is_left ? term.input(c, other) : term.input(other, c);
        T shares[GROUP] = {};
        senders.find_shares(shares, input, log_own + partner[other]);
        for_group(GROUP, [&](int k) { flow += shares[k]; });
        if (!is_left) continue;
        T total = warp_totals(shares);
        // No other thread writes here, but unlike += this does not wait for the old value.
        if (writes) atomicAdd(counts + senders.entry_of(input), total);
      }
      own_flows[c] = flow;
    });
  }
}

// From a product, a cross product or dropout.
template <typename T>
GANN_DEVICE void draw_from_product(Lane<T> own_flows, int channels, Lane<T> parent_flows,
                                   const spn_node &parent, int position) {
  int partners = parent.channels / channels;
  int own_stride = position == 0 ? partners : 1, partner_stride = position == 0 ? 1 : channels;
  for_channels(channels, [&](int c) {
    T flow = 0;
    for (int other = 0; other < partners; other++)
      flow += parent_flows[c * own_stride + other * partner_stride];
    own_flows[c] = flow;
  });
}

template <typename T>
GANN_DEVICE void draw_from_output(Lane<T> own_flows, const Slab<T> &slab, const T *grad,
                                  const spn_node &root) {
  int64_t first = (slab.row() * slab.model.graph.roots + root.root) * root.channels;
  for_channels(root.channels, [&](int c) {
    bool sends = slab.has_row() && slab.values_of(root)[c] != -INFINITY;
    own_flows[c] = sends ? grad[first + c] : 0;
  });
}

template <typename T>
__global__ void __launch_bounds__(MOST_THREADS<T>)
    fall_kernel(const __grid_constant__ Slab<T> slab, const __grid_constant__ Flows<T> flows,
                int first_chain) {
  const spn_graph &graph = slab.model.graph;
  Chain chain = slab.chains[first_chain + blockIdx.x];
  for (int s = chain.end - 1; s >= chain.first; s--) {
    Step step = slab.steps[s];
    const spn_node node = graph.nodes[step.node];
    Lane<T> own_flows = slab.lane(flows.of_nodes, node.value_index);
    if (step.parent < 0) {
      draw_from_output(own_flows, slab, flows.of_roots, node);
    } else if (const spn_node parent = graph.nodes[step.parent]; parent.kind == SPN_SUM) {
      draw_from_sum(own_flows, slab, flows, parent, step.position);
    } else {
      draw_from_product(own_flows, node.channels, slab.lane(flows.of_nodes, parent.value_index),
                        parent, step.position);
    }

    T *by_row = nullptr;
    if (node.kind == SPN_LEAVES)
      by_row = flows.of_leaves + slab.row() * graph.flow_count + node.flow;
    else if (node.kind == SPN_INPUT && flows.x_grad)
      by_row = flows.x_grad + slab.row() * graph.columns + node.first;
    if (by_row && slab.has_row())
      for_channels(node.channels, [&](int c) { by_row[c] = own_flows[c]; });
    __syncthreads(); // the child reads what every warp has written
  }
}

// A thread takes one channel of one leaf through a tile's rows.
template <typename T>
gann_status count_leaves(const Slab<T> &slab, const Flows<T> &flows, const Plan &plan) {
  const int64_t *leaf_flows = plan.leaf_flows.data;
  int64_t channels = plan.leaf_channels, rows = slab.rows;
  int64_t count = tiles_for(rows) * slab.model.graph.leaf_count * channels;
  const T *x = slab.x;
  return apply_formula(slab.model, count, [=] __device__(const spn_model *model, int64_t tile) {
    const spn_graph &graph = model->graph;
    int channel = split_off(tile, channels), number = split_off(tile, graph.leaf_count);
    const spn_leaf leaf = graph.leaves[number];
    if (channel >= leaf.channels) return;
    int length = min(rows - tile * WARP, int64_t{WARP});
    const T *cells = x + tile * WARP * graph.columns;
    const T *flow = flows.of_leaves + tile * WARP * graph.flow_count + leaf_flows[number] + channel;
    spn_array statistics = array_at(flows.statistics + tile * graph.table_size);

    if (leaf.family != GANN_SPN_NORMAL) {
      double unwanted = 0;
#pragma unroll 1
      for (int r = 0; r < length; r++)
        spn_accumulate_leaf(statistics, array_at(&unwanted, 0), model, &leaf, channel,
                            array_at(cells + r * graph.columns), flow[r * graph.flow_count]);
      return;
    }
    spn_triple coefficients = spn_leaf_coefficients(model, &leaf, channel);
    T mean = coefficients.at[1], scale = coefficients.at[2], sums[3] = {};
#pragma unroll 4
    for (int r = 0; r < length; r++) {
      T value = cells[r * graph.columns + leaf.column], weight = flow[r * graph.flow_count];
      bool counts = isfinite(value) && weight != 0;
      T z = counts ? (value - mean) * scale : 0;
      sums[0] += counts ? weight : 0;
      sums[1] += weight * z;
      sums[2] += weight * z * z;
    }
    for (int k = 0; k < 3; k++) spn_add(spn_leaf_table(statistics, &leaf, channel), k, sums[k]);
  });
}

// A thread takes one cell, and all the leaves that start at its column.
template <typename T>
gann_status differentiate_cells(const Slab<T> &slab, const Flows<T> &flows, const Plan &plan) {
  const int32_t *covers = plan.covers.data, *starts = plan.cover_starts.data;
  const int64_t *leaf_flows = plan.leaf_flows.data;
  const T *x = slab.x;
  int64_t columns = slab.model.graph.columns, count = slab.rows * columns;
  GANN_TRY(clear(flows.x_grad, count));
  return apply_formula(slab.model, count, [=] __device__(const spn_model *model, int64_t row) {
    int64_t column = split_off(row, columns);
    double unwanted = 0;
    for (int i = starts[column]; i < starts[column + 1]; i++) {
      const spn_leaf leaf = model->graph.leaves[covers[i]];
      const T *flow = flows.of_leaves + row * model->graph.flow_count + leaf_flows[covers[i]];
#pragma unroll 1
      for (int c = 0; leaf.column == column && c < leaf.channels; c++)
        spn_accumulate_leaf(array_at(&unwanted, 0), array_at(flows.x_grad + row * columns), model,
                            &leaf, c, array_at(x + row * columns), flow[c]);
    }
  });
}

template <typename T>
gann_status walk_down(const Slab<T> &slab, const Flows<T> &flows, const Plan &plan) {
  for (auto stage = plan.stages.rbegin(); stage != plan.stages.rend(); ++stage)
    GANN_TRY(launch(fall_kernel<T>, slab.grid_for(*stage), slab, flows, stage->first_chain));
  if (slab.model.graph.leaf_count == 0) return GANN_OK;
  GANN_TRY(count_leaves(slab, flows, plan));
  return flows.x_grad ? differentiate_cells(slab, flows, plan) : GANN_OK;
}

template <typename T>
gann_status backward_as(const gann_tensor *statistics, const gann_tensor *x_grad_or_null,
                        const gann_tensor *flows_or_null, const gann_spn_pass *pass,
                        const gann_tensor *workspace, const gann_tensor *grad) {
  T *totals = data<T>(statistics), *x_grad = data<T>(x_grad_or_null);
  T *leaf_flows = data<T>(flows_or_null), *values = data<T>(workspace);
  const Plan *plan = nullptr;
  GANN_TRY(plan_of(&plan, pass->model));
  const spn_graph &graph = *pass->model->host_graph;
  int64_t tile_size = tile_entries(graph), table_size = graph.table_size;
  int64_t tiles = slab_tiles(pass, gann_max(tile_size, table_size));
  Scratch<T> of_nodes, of_leaves, of_tiles;
  GANN_TRY(of_nodes.allocate(tiles * tile_size));
  GANN_TRY(of_leaves.allocate(leaf_flows ? 0 : tiles * WARP * graph.flow_count));
  GANN_TRY(of_tiles.allocate(tiles * table_size));
  GANN_TRY(clear(of_tiles.data, tiles * table_size));

  for (int64_t row = 0; row < gann_size(pass->x, 0); row += tiles * WARP) {
    Flows<T> flows = {.of_roots = data<T>(grad) + row * graph.roots * graph.channels,
                      .of_nodes = of_nodes.data,
                      .of_leaves =
                          leaf_flows ? leaf_flows + row * graph.flow_count : of_leaves.data,
                      .x_grad = x_grad ? x_grad + row * graph.columns : nullptr,
                      .statistics = of_tiles.data};
    Slab<T> slab(pass, *plan, row, tiles, values + row / WARP * tile_size);
    GANN_TRY(walk_down(slab, flows, *plan));
  }

  const T *parts = of_tiles.data;
  auto term = [=] __device__(int64_t i, int64_t tile) { return parts[tile * table_size + i]; };
  auto store = [=] __device__(int64_t i, T total) { totals[i] = total; };
  return sum_terms<T>(table_size, tiles, false, term, store);
}

} // namespace

gann_status backward(const gann_tensor *statistics, const gann_tensor *x_grad_or_null,
                     const gann_tensor *flows_or_null, const gann_spn_pass *pass,
                     const gann_tensor *workspace, const gann_tensor *grad) {
  return GANN_BY_REAL(grad->dtype, backward_as, statistics, x_grad_or_null, flows_or_null, pass,
                      workspace, grad);
}

GANN_KERNEL(GANN_CUDA, gann_spn_backward_kernel, backward);

} // namespace gann::spn
