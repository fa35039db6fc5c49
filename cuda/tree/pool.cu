// Pooling each tree into one vector.
#include "cuda/tree/band.cuh"

namespace gann::tree {
namespace {

template <typename T>
__global__ void pool_kernel(T *out, const T *x, Bands bands, gann_tree_pool_kind kind) {
  Band band(bands);
  int64_t c = band.channel;
  T pooled;
  if (kind == GANN_TREE_MAX_POOL) {
    T largest = -INFINITY;
    band.for_rows(c, [&](int64_t i) { largest = Max{}(largest, x[i]); });
    pooled = over_rows(largest, Max{});
  } else {
    double sum = 0;
    band.for_rows(c, [&](int64_t i) { sum += x[i]; });
    pooled = over_rows(sum) / (kind == GANN_TREE_AVERAGE_POOL ? band.rows : 1);
  }
  if (band.leads(c)) out[band.tree * band.channels + c] = pooled;
}

// The nodes that tie for a maximum share its gradient.
template <typename T>
__global__ void pool_backward_kernel(T *grad_x, const T *grad, const T *x, const T *pooled,
                                     Bands bands, gann_tree_pool_kind kind) {
  Band band(bands);
  int64_t c = band.channel, result = band.tree * band.channels + c;
  int64_t sharers = kind == GANN_TREE_AVERAGE_POOL ? band.rows : 1;
  bool everyone = kind != GANN_TREE_MAX_POOL;
  if (!everyone) {
    int64_t ties = 0;
    band.for_rows(c, [&](int64_t i) { ties += x[i] == pooled[result]; });
    sharers = over_rows(ties);
  }
  if (c >= band.channels) return;
  T share = grad[result] / sharers;
  band.for_rows(c, [&](int64_t i) { grad_x[i] = everyone || x[i] == pooled[result] ? share : 0; });
}

template <typename T>
gann_status pool_as(const gann_tensor *out, const gann_tensor *x, const Bands &bands,
                    gann_tree_pool_kind kind) {
  return launch(pool_kernel<T>, bands.grid(), data<T>(out), data<T>(x), bands, kind);
}

template <typename T>
gann_status pool_backward_as(const gann_tensor *grad_x, const gann_tensor *grad,
                             const gann_tensor *x, const gann_tensor *pooled, const Bands &bands,
                             gann_tree_pool_kind kind) {
  bool reads = kind == GANN_TREE_MAX_POOL;
  return launch(pool_backward_kernel<T>, bands.grid(), data<T>(grad_x), data<T>(grad),
                data<T>(reads ? x : nullptr), data<T>(reads ? pooled : nullptr), bands, kind);
}

} // namespace

gann_status pool(const gann_tensor *out, const gann_tensor *x, const gann_tensor *starts,
                 gann_tree_pool_kind kind) {
  return GANN_BY_REAL(x->dtype, pool_as, out, x, Bands(starts, gann_size(x, 1)), kind);
}

gann_status pool_backward(const gann_tensor *grad_x, const gann_tensor *grad, const gann_tensor *x,
                          const gann_tensor *pooled, const gann_tensor *starts,
                          gann_tree_pool_kind kind) {
  Bands bands(starts, gann_size(grad, 1));
  return GANN_BY_REAL(grad->dtype, pool_backward_as, grad_x, grad, x, pooled, bands, kind);
}

GANN_KERNEL(GANN_CUDA, gann_tree_pool_kernel, pool);
GANN_KERNEL(GANN_CUDA, gann_tree_pool_backward_kernel, pool_backward);

} // namespace gann::tree
