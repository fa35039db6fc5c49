// What the passes up and down a circuit share.
//
// A block walks one chain for a tile of 32 rows. Each lane has a row, so every access to a value is
// coalesced and every weight is a broadcast. The block's warps divide a node's channels.
//
// Values are logs, less an offset that a node's channels share. With a sum's inputs scaled to
// p <= 1, its values are log(W^T p), and the scale is its offset. A value so small that its terms
// may have underflowed is computed again by log-sum-exp.
#pragma once

#include "cuda/spn/formulas.cuh"

namespace gann::spn {

constexpr int GROUP = 8;              // channels that a thread holds in registers
constexpr int MOST_TILES = 1024;      // in a slab
constexpr int SLAB_ENTRIES = 1 << 26; // in any scratch array, unless one tile needs more

// The most threads in a block that leave each the registers that it needs.
template <typename T> constexpr int MOST_THREADS = sizeof(T) == sizeof(float) ? 512 : 256;

// Above this log, a sum has lost nothing that matters to underflow, and its inverse is finite.
template <typename T> constexpr T LEAST_SOUND_LOG = sizeof(T) == sizeof(float) ? -55 : -644;

// A tile holds each node's channels and offset, by `value_index`, and then each node's largest
// channel.
inline int64_t tile_entries(const spn_graph &graph) {
  return (graph.value_count + graph.node_count) * WARP;
}

inline int64_t tiles_for(int64_t rows) { return gann_ceil_div(rows, WARP); }

// A large batch goes through in slabs of this many tiles, which bounds the scratch memory.
inline int64_t slab_tiles(const gann_spn_pass *pass, int64_t entries_per_tile) {
  int64_t most = gann_min(MOST_TILES, gann_max(SLAB_ENTRIES / entries_per_tile, 1));
  return gann_min(tiles_for(gann_size(pass->x, 0)), most);
}

// One row's entries, from some index on.
template <typename T> struct Lane {
  T *first;
  GANN_DEVICE T &operator[](int64_t i) const { return first[i * WARP]; }
};

// Some rows on their way through the circuit. The last tile's spare lanes repeat the last row.
template <typename T> struct Slab {
  spn_model model;
  const Step *steps;
  const Chain *chains;
  gann_random_key key;
  int64_t first_row, rows, tile_size;
  const T *x; // this and `values` start at the first row
  T *values;

  Slab(const gann_spn_pass *pass, const Plan &plan, int64_t first_row, int64_t tiles, T *values)
      : model(pass->model->on_device), steps(plan.steps.data), chains(plan.chains.data),
        key(pass->key), first_row(first_row),
        rows(gann_min(gann_size(pass->x, 0) - first_row, tiles * WARP)),
        tile_size(tile_entries(model.graph)), x(data<T>(pass->x) + first_row * model.graph.columns),
        values(values) {}

  // A chain gets more warps, as far as it can use them, while the GPU has idle ones.
  Grid grid_for(const Stage &stage, int channels_per_warp = 1) const {
    int64_t tiles = tiles_for(rows), idle = BUSY_BLOCKS * (BLOCK / WARP) / (stage.chains * tiles);
    int64_t useful =
        gann_min(gann_ceil_div(stage.widest, channels_per_warp), MOST_THREADS<T> / WARP);
    return {dim3(stage.chains, tiles), dim3(WARP, gann_max(gann_min(idle, useful), 1))};
  }

  GANN_DEVICE int64_t row() const { return blockIdx.y * WARP + threadIdx.x; }
  GANN_DEVICE bool has_row() const { return row() < rows; }
  GANN_DEVICE const T *cells() const { return x + min(row(), rows - 1) * model.graph.columns; }
  GANN_DEVICE const T *tables() const { return static_cast<const T *>(model.tables.data); }

  // Within any array that is laid out like the values.
  GANN_DEVICE Lane<T> lane(T *tiles, int64_t index) const {
    return {tiles + blockIdx.y * tile_size + index * WARP + threadIdx.x};
  }
  GANN_DEVICE Lane<T> values_of(const spn_node &node) const {
    return lane(values, node.value_index);
  }
  GANN_DEVICE T &offset_of(const spn_node &node) const { return values_of(node)[node.channels]; }
  GANN_DEVICE T &peak_of(int64_t node) const { return lane(values, model.graph.value_count)[node]; }
};

// Calls visit(c) for the calling warp's share of `count` channels.
template <typename Visit> GANN_DEVICE void for_channels(int count, Visit visit) {
  for (int c = threadIdx.y; c < count; c += blockDim.y) visit(c);
}

// Calls visit(k) for k below `count`, at most GROUP, with each k a constant.
template <typename Visit> GANN_DEVICE void for_group(int count, Visit visit) {
#pragma unroll
  for (int k = 0; k < GROUP; k++)
    if (k < count) visit(k);
}

// One side of a sum's term, as logs whose largest is 0. An absent side is one certain channel.
template <typename T> struct Side {
  Lane<T> values = {nullptr};
  int channels = 1;
  T shift = 0, size = 0; // `size` is the log of what the largest was

  Side() = default;
  GANN_DEVICE Side(const Slab<T> &slab, const spn_node *node)
      : values(slab.values_of(*node)), channels(node->channels) {
    T peak = slab.peak_of(node - slab.model.graph.nodes);
    shift = peak == -INFINITY ? 0 : peak;
    size = peak + slab.offset_of(*node);
  }
  GANN_DEVICE T operator[](int c) const { return values.first ? values[c] - shift : 0; }
};

template <typename T> struct Term {
  Side<T> left, right;
  int first_input;

  GANN_DEVICE Term(const Slab<T> &slab, const spn_node &sum, int t) {
    spn_term nodes = spn_term_of(&slab.model.graph, &sum, t);
    left = Side<T>(slab, nodes.left);
    if (nodes.right) right = Side<T>(slab, nodes.right);
    first_input = t * left.channels * right.channels;
  }
  GANN_DEVICE T size() const { return left.size + right.size; }
  // log(this term's largest input / the sum's largest input), where the latter's log is `top`.
  GANN_DEVICE T log_ratio_to(T top) const { return size() == top ? 0 : size() - top; }
  GANN_DEVICE int input(int i, int j) const { return first_input + i * right.channels + j; }
};

// Fills the slab's values, and `out`, (slab's rows, roots, channels), if there is one.
template <typename T>
gann_status walk_up(T *out_or_null, const Slab<T> &slab, const Plan &plan, bool most_probable);

} // namespace gann::spn
