// Pooling, down one vector of a tree's channels at a time.
#include "cpu/simd/vec.h"
#include "cpu/tasks.h"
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

static void pool_tree(real *pooled, const real *rows, const int64_t *start, int64_t channels,
                      gann_tree_pool_kind kind) {
  for (int64_t c = 0; c < channels; c += LANES) {
    strip s = strip_of(start, channels, c);
    vec result = kind == GANN_TREE_MAX_POOL ? strip_max(rows, s)
                                            : strip_sum(rows, s, divisor_of(start, kind));
    vec_store_up_to(pooled + c, result, s.count);
  }
}

static gann_status pool(const gann_tensor *out, const gann_tensor *x, const gann_tensor *starts,
                        gann_tree_pool_kind kind) {
  int64_t trees = gann_size(out, 0), channels = gann_size(out, 1);
  const int64_t *start = gann_data(starts);
  const real *rows = gann_data(x);
  real *pooled = gann_data(out);
  int threads = gann_threads_for(gann_numel(x));
  GANN_DEAL_OUT(threads, member, trees / (8L * threads), tree, trees,
                pool_tree(pooled + tree * channels, rows, start + tree, channels, kind));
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

static gann_status pool_backward(const gann_tensor *grad_x, const gann_tensor *grad,
                                 const gann_tensor *x, const gann_tensor *pooled,
                                 const gann_tensor *starts, gann_tree_pool_kind kind) {
  int64_t trees = gann_size(grad, 0), channels = gann_size(grad, 1);
  const int64_t *start = gann_data(starts);
  const real *grads = gann_data(grad);
  real *out = gann_data(grad_x);
#pragma omp parallel for num_threads(gann_team_for(gann_numel(grad_x))) schedule(guided)
  for (int64_t tree = 0; tree < trees; tree++)
    for (int64_t c = 0; c < channels; c += LANES) {
      strip s = strip_of(start + tree, channels, c);
      vec g = vec_load_up_to(grads + tree * channels + c, s.count);
      if (kind == GANN_TREE_MAX_POOL) {
        const real *largest = (const real *)gann_data(pooled) + tree * channels + c;
        share_among_largest(out, g, gann_data(x), vec_load_up_to(largest, s.count), s);
      } else {
        vec share = g / (real)divisor_of(start + tree, kind);
        for (int64_t at = s.first; at < s.end; at += s.stride)
          vec_store_up_to(out + at, share, s.count);
      }
    }
  return GANN_OK;
}

const gann_tree_kernels GANN_VARIANT(gann_tree_pool) = {.pool = pool,
                                                        .pool_backward = pool_backward};
