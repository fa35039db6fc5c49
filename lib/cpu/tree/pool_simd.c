// Pooling, down one vector of a tree's channels at a time.
#include "cpu/simd/vec.h"
#include "cpu/tree/sharing.h"
#include "cpu/tree/variants.h"

// `count` channels of a tree's rows, which lie `stride` elements apart from element `first` on.
typedef struct strip {
  int64_t first, end, stride, count;
} strip;

GANN_INLINE strip strip_of(const int64_t *start, int64_t channels, int64_t c) {
  return (strip){start[0] * channels + c, start[1] * channels, channels, channels - c};
}

GANN_INLINE int64_t divisor_of(const int64_t *start, gann_tree_pool_kind kind) {
  return kind == GANN_TREE_AVERAGE_POOL ? start[1] - start[0] : 1;
}

GANN_INLINE vec strip_max(const real *x, strip s) {
  vec largest = vec_splat(-INFINITY);
  vec_mask is_nan = {0};
  for (int64_t at = s.first; at < s.end; at += s.stride) {
    vec value = vec_load_up_to(x + at, s.count);
    largest = vec_max(value, largest);
    is_nan |= value != value;
  }
  return vec_select(is_nan, vec_splat(NAN), largest);
}

// Sums in double precision, for the sake of large trees.
GANN_INLINE vec strip_sum(const real *x, strip s, int64_t divisor) {
  typedef double wide_vec __attribute__((vector_size(LANES * sizeof(double))));
  wide_vec sum = {0};
  for (int64_t at = s.first; at < s.end; at += s.stride)
    sum += __builtin_convertvector(vec_load_up_to(x + at, s.count), wide_vec);
  return __builtin_convertvector(sum / (double)divisor, vec);
}

// One call of either kernel. `pooled` is the forward one's output, and the backward one's input.
typedef struct job {
  gann_tree_pool_kind kind;
  int64_t channels;
  const int64_t *starts;
  const real *x, *grad;
  real *pooled, *grad_x;
} job;

static void pool_tree(void *context, int64_t range, int64_t tree) {
  (void)range;
  const job j = *(const job *)context;
  const int64_t *start = j.starts + tree;
  for (int64_t c = 0; c < j.channels; c += LANES) {
    strip s = strip_of(start, j.channels, c);
    vec result = j.kind == GANN_TREE_MAX_POOL ? strip_max(j.x, s)
                                              : strip_sum(j.x, s, divisor_of(start, j.kind));
    vec_store_up_to(j.pooled + tree * j.channels + c, result, s.count);
  }
}

static gann_status pool(const gann_tensor *out, const gann_tensor *x, const gann_tensor *starts,
                        gann_tree_pool_kind kind) {
  job j = {kind, gann_size(out, 1), gann_data(starts), .x = gann_data(x), .pooled = gann_data(out)};
  gann_for_each_tree(gann_share_trees(starts, gann_numel(x)), pool_tree, &j);
  return GANN_OK;
}

GANN_INLINE void share_among_largest(real *grad_x, vec grad, const real *x, vec largest, strip s) {
  vec_mask ties = {0};
  for (int64_t at = s.first; at < s.end; at += s.stride)
    ties -= vec_load_up_to(x + at, s.count) == largest;
  vec share = grad / __builtin_convertvector(ties, vec);
  for (int64_t at = s.first; at < s.end; at += s.stride) {
    vec_mask is_largest = vec_load_up_to(x + at, s.count) == largest;
    vec_store_up_to(grad_x + at, vec_select(is_largest, share, (vec){0}), s.count);
  }
}

static void unpool_tree(void *context, int64_t range, int64_t tree) {
  (void)range;
  const job j = *(const job *)context;
  for (int64_t c = 0; c < j.channels; c += LANES) {
    strip s = strip_of(j.starts + tree, j.channels, c);
    vec g = vec_load_up_to(j.grad + tree * j.channels + c, s.count);
    if (j.kind == GANN_TREE_MAX_POOL) {
      vec largest = vec_load_up_to(j.pooled + tree * j.channels + c, s.count);
      share_among_largest(j.grad_x, g, j.x, largest, s);
    } else {
      vec share = g / (real)divisor_of(j.starts + tree, j.kind);
      for (int64_t at = s.first; at < s.end; at += s.stride)
        vec_store_up_to(j.grad_x + at, share, s.count);
    }
  }
}

static gann_status pool_backward(const gann_tensor *grad_x, const gann_tensor *grad,
                                 const gann_tensor *x, const gann_tensor *pooled,
                                 const gann_tensor *starts, gann_tree_pool_kind kind) {
  job j = {kind, gann_size(grad, 1), gann_data(starts), .grad = gann_data(grad),
           .grad_x = gann_data(grad_x)};
  if (kind == GANN_TREE_MAX_POOL) {
    j.x = gann_data(x);
    j.pooled = gann_data(pooled);
  }
  gann_for_each_tree(gann_share_trees(starts, gann_numel(grad_x)), unpool_tree, &j);
  return GANN_OK;
}

const gann_tree_kernels GANN_VARIANT(gann_tree_pool) = {.pool = pool,
                                                        .pool_backward = pool_backward};
