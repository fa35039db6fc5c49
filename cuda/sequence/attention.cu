// Attention in tiles of queries; nn/attention_kernels.h has the formulae. cuBLAS makes a tile's
// scores for all heads, and a warp turns each row of them into weights.
#include "cuda/common/blas.h"
#include "cuda/common/kernel.cuh"

extern "C" {
#include "gann/autograd.h"
#include "gann/ops.h"
#include "nn/attention_kernels.h"
}

namespace gann::sequence {
namespace {

// A tile has about this many scores, but never fewer or more queries than this.
enum { TILE_SCORES = 1 << 24, LEAST_QUERIES = 64, MOST_QUERIES = 512 };

// `count` queries from `first` on, against the `keys` that they may see. Scores are
// (all heads, count, keys).
template <typename T> struct Tile {
  int64_t heads, all_heads, queries, all_keys, first, count, keys;
  const T *bias;
  int64_t bias_strides[4];
  T *statistics, scale, kept;
  bool causal;
  uint32_t threshold;
  gann_random_key key;

  explicit Tile(const gann_attention_call *call)
      : heads(gann_size(call->q, 1)), all_heads(gann_size(call->q, 0) * heads),
        queries(gann_size(call->q, 2)), all_keys(gann_size(call->k, 2)), first(0), count(0),
        keys(0), bias(data<T>(call->bias)), statistics(data<T>(call->statistics)),
        scale(call->scale), kept(call->kept), causal(call->causal), threshold(call->threshold),
        key(call->key) {
    for (int axis = 0; axis < 4; axis++)
      bias_strides[axis] = bias && gann_size(call->bias, axis) > 1 ? call->bias->strides[axis] : 0;
  }

  int64_t most_queries() const {
    int64_t fitting = gann_max(LEAST_QUERIES, TILE_SCORES / (all_heads * all_keys));
    return gann_min(queries, gann_min(fitting, MOST_QUERIES));
  }

  // Moves to the next tile, if there is one.
  bool advance() {
    first += count;
    count = gann_min(most_queries(), queries - first);
    keys = causal ? gann_min(all_keys, first + count) : all_keys;
    return count > 0;
  }

  Grid grid() const { return {blocks_for(all_heads * count * WARP)}; }
  Matrices scores(const T *data) const { return {data, keys, 1, count * keys}; }
};

// A warp's row of a tile. A warp past the last row has no keys, but still joins the shuffles.
template <typename T> struct Row {
  const Tile<T> &tile;
  int64_t start, head, query, keys, lane;

  GANN_DEVICE explicit Row(const Tile<T> &of) : tile(of) {
    head = thread_index() / WARP, lane = threadIdx.x % WARP, start = head * tile.keys;
    query = tile.first + split_off(head, tile.count);
    keys = head < tile.all_heads ? tile.keys : 0;
  }

  GANN_DEVICE T score(const T *products, int64_t key) const {
    if (tile.causal && key > query) return -INFINITY;
    T scaled = tile.scale * products[start + key];
    if (!tile.bias) return scaled;
    int64_t sample = head, own_head = split_off(sample, tile.heads);
    const int64_t *strides = tile.bias_strides;
    return scaled + tile.bias[sample * strides[0] + own_head * strides[1] + query * strides[2] +
                              key * strides[3]];
  }

  GANN_DEVICE T dropout(int64_t key) const {
    if (tile.threshold == 0) return 1;
    uint64_t block = gann_attention_block(head * tile.queries + query, key, tile.all_keys);
    return gann_philox(tile.key, block).words[key % 4] >= tile.threshold ? tile.kept : 0;
  }

  GANN_DEVICE T &statistic(int which) const {
    return tile.statistics[(2 * head + which) * tile.queries + query];
  }
};

// Turns q k^T into D * P.
template <typename T> __global__ void weigh(T *scores, const __grid_constant__ Tile<T> tile) {
  const Row<T> row(tile);
  T shift = -INFINITY, total = 0;
  for (int64_t key = row.lane; key < row.keys; key += WARP)
    shift = Max{}(shift, row.score(scores, key));
  shift = warp_reduce(shift, Max{});
  if (shift == -INFINITY) shift = 0;
  for (int64_t key = row.lane; key < row.keys; key += WARP)
    total += scores[row.start + key] = exp(row.score(scores, key) - shift);
  total = warp_reduce(total);
  const T inverse = total == 0 ? 1 : 1 / total;
  for (int64_t key = row.lane; key < row.keys; key += WARP)
    scores[row.start + key] *= inverse * row.dropout(key);
  if (row.keys > 0 && row.lane == 0) row.statistic(0) = shift, row.statistic(1) = inverse;
}

// Turns q k^T into D * P, and g v^T into scale dS.
template <typename T>
__global__ void weigh_backward(T *scores, T *slopes, const __grid_constant__ Tile<T> tile) {
  const Row<T> row(tile);
  T delta = 0;
  for (int64_t key = row.lane; key < row.keys; key += WARP) {
    T weight = exp(row.score(scores, key) - row.statistic(0)) * row.statistic(1);
    scores[row.start + key] = weight;
    delta += weight * row.dropout(key) * slopes[row.start + key];
  }
  delta = warp_reduce(delta);
  for (int64_t key = row.lane; key < row.keys; key += WARP) {
    T weight = scores[row.start + key], dropped = weight * row.dropout(key);
    scores[row.start + key] = dropped;
    slopes[row.start + key] = tile.scale * (dropped * slopes[row.start + key] - weight * delta);
  }
}

// A tensor as contiguous heads, since a batch of cuBLAS products has one stride.
struct Heads {
  Temporary packed;
  const gann_tensor *target = nullptr;

  gann_status read(const gann_tensor *x) { return gann_contiguous(&packed, x); }

  // For a result, which `finish` completes.
  gann_status write(const gann_tensor *x) {
    if (gann_is_contiguous(x)) return read(x);
    target = x;
    return gann_empty(&packed, &x->shape, x->dtype, x->device);
  }

  gann_status finish() {
    return target ? gann_copy(const_cast<gann_tensor *>(target), &packed) : GANN_OK;
  }
  int64_t width() const { return gann_size(&packed, 3); }

  Matrices from(int64_t row = 0) const {
    return {data<char>(&packed) + row * width() * gann_dtype_size(packed.dtype), width(), 1,
            gann_size(&packed, 2) * width()};
  }
};

Matrices transposed(Matrices m) { return {m.data, m.column_stride, m.row_stride, m.batch_stride}; }

// A tile of a b^T, where a has a row for each query and b for each key.
template <typename T>
gann_status compare(T *out, const Tile<T> &t, const Heads &a, const Heads &b) {
  return gemm({a.packed.dtype, t.count, t.keys, a.width(), a.from(t.first), transposed(b.from()),
               t.scores(out), t.all_heads});
}

// The tile's rows of `out` are the tile times b.
template <typename T>
gann_status over_keys(const Heads &out, const Tile<T> &t, const T *tile, const Heads &b) {
  return gemm({b.packed.dtype, t.count, b.width(), t.keys, t.scores(tile), b.from(),
               out.from(t.first), t.all_heads});
}

// `out` gains the transposed tile times its rows of b.
template <typename T>
gann_status over_queries(const Heads &out, const Tile<T> &t, const T *tile, const Heads &b) {
  return gemm({b.packed.dtype, t.keys, b.width(), t.count, transposed(t.scores(tile)),
               b.from(t.first), out.from(), t.all_heads, true});
}

template <typename T> gann_status forward_as(const gann_attention_call *call) {
  Heads q, k, v, out;
  GANN_TRY(q.read(call->q));
  GANN_TRY(k.read(call->k));
  GANN_TRY(v.read(call->v));
  GANN_TRY(out.write(call->out));
  Tile<T> tile(call);
  Scratch<T> scores;
  GANN_TRY(scores.allocate(tile.all_heads * tile.most_queries() * tile.all_keys));
  while (tile.advance()) {
    GANN_TRY(compare(scores.data, tile, q, k));
    GANN_TRY(launch(weigh<T>, tile.grid(), scores.data, tile));
    GANN_TRY(over_keys(out, tile, scores.data, v));
  }
  return out.finish();
}

template <typename T>
gann_status backward_as(const gann_tensor grads[3], const gann_attention_call *call,
                        const gann_tensor *grad) {
  Heads q, k, v, g, results[3];
  GANN_TRY(q.read(call->q));
  GANN_TRY(k.read(call->k));
  GANN_TRY(v.read(call->v));
  GANN_TRY(g.read(grad));
  for (int i = 0; i < 3; i++) GANN_TRY(results[i].write(&grads[i]));
  for (int i = 1; i < 3; i++) GANN_TRY(clear(data<T>(&results[i].packed), gann_numel(&grads[i])));
  Tile<T> tile(call);
  Scratch<T> scores, slopes;
  GANN_TRY(scores.allocate(tile.all_heads * tile.most_queries() * tile.all_keys));
  GANN_TRY(slopes.allocate(tile.all_heads * tile.most_queries() * tile.all_keys));
  while (tile.advance()) {
    GANN_TRY(compare(scores.data, tile, q, k));
    GANN_TRY(compare(slopes.data, tile, g, v));
    GANN_TRY(launch(weigh_backward<T>, tile.grid(), scores.data, slopes.data, tile));
    GANN_TRY(over_keys(results[0], tile, slopes.data, k));
    GANN_TRY(over_queries(results[1], tile, slopes.data, q));
    GANN_TRY(over_queries(results[2], tile, scores.data, g));
  }
  for (Heads &result : results) GANN_TRY(result.finish());
  return GANN_OK;
}

gann_status attend(const gann_attention_call *call) {
  return GANN_BY_REAL(call->q->dtype, forward_as, call);
}

gann_status attend_backward(const gann_tensor grads[3], const gann_attention_call *call,
                            const gann_tensor *grad) {
  return GANN_BY_REAL(grad->dtype, backward_as, grads, call, grad);
}

} // namespace

GANN_KERNEL(GANN_CUDA, gann_attention_kernel, attend);
GANN_KERNEL(GANN_CUDA, gann_attention_backward_kernel, attend_backward);

} // namespace gann::sequence
