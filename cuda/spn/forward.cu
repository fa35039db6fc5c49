// The pass from the leaves to the roots.
#include "cuda/common/lanes.cuh"
#include "cuda/spn/walk.cuh"

namespace gann::spn {
namespace {

// Stores one node's values as its warps find them.
template <typename T> struct Writer {
  const Slab<T> &slab;
  const spn_node &node;
  T *out, *shared; // the latter is shared memory: GROUP entries for each thread
  T offset = 0, peak = -INFINITY;

  // Set `offset` first.
  GANN_DEVICE void put(int c, T value) {
    slab.values_of(node)[c] = value;
    peak = Max{}(peak, value);
    if (out && node.root >= 0 && slab.has_row())
      out[(slab.row() * slab.model.graph.roots + node.root) * node.channels + c] = value + offset;
  }

  // Every thread must call it.
  GANN_DEVICE void finish(int number) {
    peak = across_warps(shared, peak, Max{});
    if (threadIdx.y > 0) return;
    slab.offset_of(node) = offset;
    slab.peak_of(number) = peak;
  }
};

// Adds a leaf's log-densities for `count` channels, from `first` on.
template <typename T>
GANN_DEVICE void add_leaf(T (&totals)[GROUP], const spn_model *model, const spn_leaf &leaf,
                          int first, int count, const T *cells, bool most_probable) {
  T x = cells[leaf.column];
  const T *table = static_cast<const T *>(model->tables.data) + leaf.table + first;
  int64_t stride = leaf.channels;
  if (leaf.family == GANN_SPN_NORMAL && isfinite(x)) {
    for_group(count, [&](int k) {
      T z = (x - __ldg(table + stride + k)) * __ldg(table + 2 * stride + k);
      totals[k] += __ldg(table + k) - z * z;
    });
    return;
  }
  if (leaf.family == GANN_SPN_CATEGORICAL && spn_supports(leaf.family, leaf.size, x)) {
    for_group(count, [&](int k) { totals[k] += __ldg(table + int(x) * stride + k); });
    return;
  }

  bool is_multivariate = spn_is_multivariate(model, &leaf);
  if (isnan(x) && !is_multivariate && !most_probable) return;
  bool shares_observation = !isnan(x) && !is_multivariate && !spn_has_bins(leaf.family) &&
                            !(leaf.zero_inflated && x == 0);
  spn_observation seen = spn_observe(leaf.family, leaf.size, x);
#pragma unroll 1
  for (int c = first; c < first + count; c++) {
    T value = shares_observation
                  ? spn_log_density(leaf.family, spn_leaf_coefficients(model, &leaf, c), seen)
                  : spn_leaf_value(model, &leaf, c, array_at(cells), most_probable);
    // An index that varies would move the totals out of registers.
    for_group(GROUP, [&](int k) { totals[k] += first + k == c ? value : 0; });
  }
}

template <typename T>
GANN_DEVICE void evaluate_leaves(Writer<T> &writer, const spn_model *model, bool most_probable) {
  const spn_node &node = writer.node;
  const T *cells = writer.slab.cells();
  for (int first = threadIdx.y * GROUP; first < node.channels; first += blockDim.y * GROUP) {
    int count = min(node.channels - first, GROUP);
    T totals[GROUP] = {};
    if (node.kind == SPN_INPUT)
      for_group(count, [&](int k) { totals[k] = cells[node.first + first + k]; });
    for (int i = 0; i < node.count; i++) {
      const spn_leaf leaf = model->graph.leaves[node.first + i];
      add_leaf(totals, model, leaf, first, count, cells, most_probable);
    }
    for_group(count, [&](int k) { writer.put(first + k, totals[k]); });
  }
}

// Stage 0, where each chain is one node.
template <typename T, bool MULTIVARIATE>
__global__ void leaves_kernel(spn_model shared_model, T *out, const __grid_constant__ Slab<T> slab,
                              int64_t chains, bool most_probable) {
  __shared__ T shared[BLOCK];
  spn_model model = own_model<MULTIVARIATE>(shared_model);
  for (int64_t chain = blockIdx.x; chain < chains; chain += gridDim.x) {
    int number = slab.steps[chain].node;
    const spn_node node = model.graph.nodes[number];
    Writer<T> writer{slab, node, out, shared};
    evaluate_leaves(writer, &model, most_probable);
    writer.finish(number);
  }
}

template <typename T> GANN_DEVICE void multiply(Writer<T> &writer) {
  const Slab<T> &slab = writer.slab;
  const spn_node &node = writer.node;
  auto child = [&](int i) { return spn_child(&slab.model.graph, &node, i); };
  for (int i = 0; i < node.count; i++) writer.offset += slab.offset_of(*child(i));
  Lane<T> left = slab.values_of(*child(0)), right = slab.values_of(*child(1));
  int width = child(1)->channels;
  for_channels(node.channels, [&](int c) {
    T value = node.kind == SPN_CROSS ? left[c / width] + right[c % width] : left[c] + right[c];
    for (int i = 2; i < node.count; i++) value += slab.values_of(*child(i))[c];
    writer.put(c, value);
  });
}

template <typename T> GANN_DEVICE void drop(Writer<T> &writer) {
  const Slab<T> &slab = writer.slab;
  const spn_node &node = writer.node, &child = *spn_child(&slab.model.graph, &node, 0);
  Lane<T> values = slab.values_of(child);
  auto draw = [&](int c) -> T {
    return spn_dropout_draw(
        spn_dropout_bits(slab.key, &slab.model.graph, &node, slab.first_row + slab.row(), c), c);
  };
  T highest = 0;
  for_channels(node.channels, [&](int c) {
    if (values[c] > -INFINITY) highest = max(highest, draw(c));
  });
  T least_kept = min(T(float(node.dropout)), across_warps(writer.shared, highest, Max{}));
  writer.offset = slab.offset_of(child);
  for_channels(node.channels,
               [&](int c) { writer.put(c, draw(c) < least_kept ? T(-INFINITY) : values[c]); });
}

// One channel of a sum, or its largest weighted input, on logs throughout.
template <typename T>
GANN_DEVICE T mix_exactly(const Slab<T> &slab, const spn_node &sum, int c, T top,
                          bool most_probable) {
  const T *logits = static_cast<const T *>(slab.model.parameters.data) + sum.logits + c;
  T normalizer = slab.tables()[sum.table + int64_t{sum.inputs} * sum.channels + c];
  T largest = -INFINITY, total = 0; // in units of the largest so far
  for (int t = 0; t < spn_term_count(&sum); t++) {
    Term<T> term(slab, sum, t);
    for (int i = 0; i < term.left.channels; i++) {
      T left = term.left[i] + term.log_ratio_to(top);
      for (int j = 0; j < term.right.channels; j++) {
        T weight = logits[int64_t{term.input(i, j)} * sum.channels] - normalizer;
        T input = left + term.right[j] + weight;
        if (!most_probable && input > -INFINITY) {
          T ratio = exp(-fabs(input - largest));
          total = input > largest ? total * ratio + 1 : total + ratio;
        }
        largest = Max{}(largest, input);
      }
    }
  }
  return most_probable ? largest : largest + log(total);
}

template <typename T> GANN_DEVICE T largest_term(const Slab<T> &slab, const spn_node &sum) {
  T top = -INFINITY;
  for (int t = 0; t < spn_term_count(&sum); t++) top = Max{}(top, Term<T>(slab, sum, t).size());
  return top;
}

// Adds the calling warp's part of term t of W^T p, for the channels from `first` on.
template <typename T>
GANN_DEVICE void weigh_term(T (&totals)[GROUP], const Slab<T> &slab, const spn_node &sum, int t,
                            int first, T top) {
  Term<T> term(slab, sum, t);
  for_channels(term.left.channels, [&](int i) {
    T left = term.left[i] + term.log_ratio_to(top);
    const T *weights = slab.tables() + sum.table + int64_t{term.input(i, 0)} * sum.channels + first;
#pragma unroll 2
    for (int j = 0; j < term.right.channels; j++, weights += sum.channels) {
      T p = exp(left + term.right[j]);
      for_group(sum.channels - first, [&](int k) { totals[k] += p * __ldg(weights + k); });
    }
  });
}

// Calls use(k, the sum of every warp's totals[k]) for k below `count`. Every thread must call it.
template <typename T, typename Use>
GANN_DEVICE void add_up_warps(T *shared, const T (&totals)[GROUP], int count, Use use) {
  Lane<T> parts = {shared + threadIdx.x}; // (warps, GROUP)
  __syncthreads();                        // the previous totals have been read
  for_group(GROUP, [&](int k) { parts[threadIdx.y * GROUP + k] = totals[k]; });
  __syncthreads();
  for_channels(min(count, GROUP), [&](int k) {
    T total = 0;
    for (unsigned warp = 0; warp < blockDim.y; warp++) total += parts[warp * GROUP + k];
    use(k, total);
  });
}

// One row's share of term t, in an array of (tiles, terms, channels, WARP).
template <typename T> GANN_DEVICE Lane<T> weighed_term(T *weighed, const spn_node &sum, int t) {
  int64_t term = int64_t{blockIdx.y} * spn_term_count(&sum) + t;
  return {weighed + term * sum.channels * WARP + threadIdx.x};
}

// A block takes one term of a sum, for a tile.
template <typename T>
__global__ void __launch_bounds__(MOST_THREADS<T>, 1)
    weigh_kernel(T *weighed, const __grid_constant__ Slab<T> slab, const spn_node sum) {
  GANN_DYNAMIC_SHARED(T, shared);
  T top = largest_term(slab, sum);
  Lane<T> out = weighed_term(weighed, sum, blockIdx.x);
  for (int first = 0; first < sum.channels; first += GROUP) {
    T totals[GROUP] = {};
    weigh_term(totals, slab, sum, blockIdx.x, first, top);
    add_up_warps(shared, totals, sum.channels - first,
                 [&](int k, T total) { out[first + k] = total; });
  }
}

// `weighed` is what weigh_kernel has made of the sum, or null.
template <typename T> GANN_DEVICE void mix(Writer<T> &writer, T *weighed, bool most_probable) {
  const Slab<T> &slab = writer.slab;
  const spn_node &sum = writer.node;
  T top = writer.offset = largest_term(slab, sum);
  for (int first = 0; first < sum.channels; first += GROUP) {
    T totals[GROUP] = {};
    if (weighed) {
      for_channels(spn_term_count(&sum), [&](int t) {
        Lane<T> term = weighed_term(weighed, sum, t);
        for_group(sum.channels - first, [&](int k) { totals[k] += term[first + k]; });
      });
    } else if (!most_probable) {
      for (int t = 0; t < spn_term_count(&sum); t++) weigh_term(totals, slab, sum, t, first, top);
    }
    add_up_warps(writer.shared, totals, sum.channels - first, [&](int k, T total) {
      T value = log(total);
      if (value < LEAST_SOUND_LOG<T> && top != -INFINITY)
        value = mix_exactly(slab, sum, first + k, top, most_probable);
      writer.put(first + k, value);
    });
  }
}

template <typename T>
__global__ void __launch_bounds__(MOST_THREADS<T>, 1)
    rise_kernel(T *out, const __grid_constant__ Slab<T> slab, int first_chain, T *weighed,
                bool most_probable) {
  GANN_DYNAMIC_SHARED(T, shared);
  Chain chain = slab.chains[first_chain + blockIdx.x];
  for (int step = chain.first; step < chain.end; step++) {
    int number = slab.steps[step].node;
    const spn_node node = slab.model.graph.nodes[number];
    Writer<T> writer{slab, node, out, shared};
    if (node.kind == SPN_SUM)
      mix(writer, step == chain.first ? weighed : nullptr, most_probable);
    else if (node.kind == SPN_DROPOUT)
      drop(writer);
    else
      multiply(writer);
    writer.finish(number);
    __syncthreads(); // the parent reads what every warp has written
  }
}

// A stage of one chain has only a block for each tile. If it starts with a sum of several terms, as
// at the root of a RatSpn, those are weighed side by side first.
template <typename T>
gann_status rise(T *out, const Slab<T> &slab, const Stage &stage, bool most_probable) {
  Grid grid = slab.grid_for(stage);
  grid.shared_bytes = grid.threads.y * sizeof(T[GROUP][WARP]);
  const spn_node &sum = stage.bottom;
  int64_t terms = stage.chains == 1 && sum.kind == SPN_SUM ? spn_term_count(&sum) : 1;
  int64_t entries = grid.blocks.y * terms * sum.channels * WARP;
  Scratch<T> weighed;
  if (terms > 1 && entries <= SLAB_ENTRIES && !most_probable) {
    Grid by_term = grid;
    by_term.blocks.x = terms;
    GANN_TRY(weighed.allocate(entries));
    GANN_TRY(launch(weigh_kernel<T>, by_term, weighed.data, slab, sum));
  }
  return launch(rise_kernel<T>, grid, out, slab, stage.first_chain, weighed.data, most_probable);
}

template <typename T>
gann_status forward_as(const gann_tensor *out, gann_tensor *workspace, const gann_spn_pass *pass) {
  const Plan *plan = nullptr;
  GANN_TRY(plan_of(&plan, pass->model));
  const spn_graph &graph = *pass->model->host_graph;
  int64_t rows = gann_size(pass->x, 0), tile_size = tile_entries(graph), tiles = MOST_TILES;
  Scratch<T> passing;
  if (workspace) {
    gann_shape shape = {2, {tiles_for(rows), tile_size}};
    GANN_TRY(gann_new(workspace, out, &shape));
  } else {
    tiles = slab_tiles(pass, tile_size);
    GANN_TRY(passing.allocate(tiles * tile_size));
  }
  for (int64_t row = 0; row < rows; row += tiles * WARP) {
    T *values = workspace ? data<T>(workspace) + row / WARP * tile_size : passing.data;
    GANN_TRY(walk_up(data<T>(out) + row * graph.roots * graph.channels,
                     Slab<T>(pass, *plan, row, tiles, values), *plan, false));
  }
  return GANN_OK;
}

} // namespace

template <typename T>
gann_status walk_up(T *out, const Slab<T> &slab, const Plan &plan, bool most_probable) {
  Grid grid = slab.grid_for(plan.stages[0], GROUP);
  grid.threads.y = gann_min(grid.threads.y, BLOCK / WARP);
  GANN_TRY(launch_formulas(leaves_kernel<T, false>, leaves_kernel<T, true>, grid, slab.model, out,
                           slab, plan.stages[0].chains, most_probable));
  for (size_t s = 1; s < plan.stages.size(); s++)
    GANN_TRY(rise(out, slab, plan.stages[s], most_probable));
  return GANN_OK;
}

template gann_status walk_up(float *, const Slab<float> &, const Plan &, bool);
template gann_status walk_up(double *, const Slab<double> &, const Plan &, bool);

gann_status forward(const gann_tensor *out, gann_tensor *workspace_or_null,
                    const gann_spn_pass *pass) {
  return GANN_BY_REAL(out->dtype, forward_as, out, workspace_or_null, pass);
}

GANN_KERNEL(GANN_CUDA, gann_spn_forward_kernel, forward);

} // namespace gann::spn
