// The tree norms, one tree at a time, so that its rows stay in cache between the passes. Sums run
// in double precision: a constant channel then centres to zero however large it is, and a tree of
// 100,000 nodes is as exact as a small one.
#include <omp.h>

#include "core/memory.h"
#include "cpu/simd/vec.h"
#include "cpu/tree/variants.h"

// One tree's part of a call.
typedef struct tree_view {
  gann_tree_norm_options options;
  int64_t first, rows, channels; // `first` counts elements
  const real *x, *gamma, *beta;
  real *mean, *deviation;
  // The thread's scratch space, each for one value a channel.
  double *sum, *second_sum;
  real *scale, *offset, *tilt;
} tree_view;

enum { SCRATCH_ARRAYS = 5, LINE = 64 / sizeof(double) };

static int64_t scratch_size(int64_t channels) {
  return SCRATCH_ARRAYS * gann_round_up(channels, LINE);
}

static tree_view view_tree(const gann_tree_norm_call *call, int64_t tree, double *scratch) {
  const int64_t *start = (const int64_t *)gann_data(call->starts) + tree;
  int64_t channels = gann_size(call->x, 1), step = scratch_size(channels) / SCRATCH_ARRAYS;
  real *moments = (real *)gann_data(call->moments) + 2 * tree * channels;
  scratch += omp_get_thread_num() * scratch_size(channels);
  memset(scratch, 0, 2 * step * sizeof(double));
  return (tree_view){.options = call->options,
                     .first = start[0] * channels,
                     .rows = start[1] - start[0],
                     .channels = channels,
                     .x = (const real *)gann_data(call->x) + start[0] * channels,
                     .gamma = gann_data(call->gamma),
                     .beta = gann_data(call->beta),
                     .mean = moments,
                     .deviation = moments + channels,
                     .sum = scratch,
                     .second_sum = scratch + step,
                     .scale = (real *)(scratch + 2 * step),
                     .offset = (real *)(scratch + 3 * step),
                     .tilt = (real *)(scratch + 4 * step)};
}

// Turns each channel's sum into the mean of the channel or, for a layer norm, of the tree.
GANN_INLINE void take_means(double *sums, tree_view t) {
  if (t.options.kind == GANN_TREE_LAYER_NORM) {
    double total = 0;
#pragma omp simd reduction(+ : total)
    for (int64_t c = 0; c < t.channels; c++) total += sums[c];
    for (int64_t c = 0; c < t.channels; c++) sums[c] = total / (double)(t.rows * t.channels);
  } else {
#pragma omp simd
    for (int64_t c = 0; c < t.channels; c++) sums[c] /= (double)t.rows;
  }
}

GANN_INLINE void find_moments(tree_view t) {
  for (int64_t row = 0; row < t.rows; row++)
#pragma omp simd
    for (int64_t c = 0; c < t.channels; c++) t.sum[c] += t.x[row * t.channels + c];
  take_means(t.sum, t);

  for (int64_t row = 0; row < t.rows; row++)
#pragma omp simd
    for (int64_t c = 0; c < t.channels; c++) {
      double centred = t.x[row * t.channels + c] - t.sum[c];
      t.second_sum[c] += centred * centred;
    }
  take_means(t.second_sum, t);

#pragma omp simd
  for (int64_t c = 0; c < t.channels; c++) {
    t.mean[c] = (real)t.sum[c];
    t.deviation[c] = (real)sqrt(t.second_sum[c]);
  }
}

// gann_inverse_or_zero(deviation + eps), for the channels from c on.
GANN_INLINE vec inverse_deviation(tree_view t, int64_t c, double eps) {
  vec divisor = vec_load_up_to(t.deviation + c, t.channels - c) + (real)eps;
  return vec_select(divisor == 0, (vec){0}, 1 / divisor);
}

GANN_INLINE void find_scales(tree_view t) {
  for (int64_t c = 0; c < t.channels; c += LANES) {
    vec gamma = vec_load_up_to(t.gamma + c, t.channels - c);
    vec_store_up_to(t.scale + c, gamma * inverse_deviation(t, c, t.options.eps), t.channels - c);
  }
}

// Writes `count` channels of a row: the rectified output or, given `grad`, the gradient before the
// rectifier.
GANN_INLINE void rectify_lanes(real *out, const real *grad, tree_view t, int64_t row, int64_t c,
                               int64_t count) {
  int64_t at = row * t.channels + c;
  vec centred = vec_load_up_to(t.x + at, count) - vec_load_up_to(t.mean + c, count);
  vec affine = centred * vec_load_up_to(t.scale + c, count) + vec_load_up_to(t.beta + c, count);
  vec value = grad ? vec_load_up_to(grad + at, count) : affine;
  vec_store_up_to(out + at, vec_rectify(affine, value, (real)t.options.negative_slope), count);
}

GANN_INLINE void rectify_row(real *out, const real *grad, tree_view t, int64_t row) {
  int64_t c = 0;
  for (; c + LANES <= t.channels; c += LANES) rectify_lanes(out, grad, t, row, c, LANES);
  if (c < t.channels) rectify_lanes(out, grad, t, row, c, t.channels - c);
}

static void normalise_tree(real *out, const tree_view *view) {
  const tree_view t = *view;
  find_moments(t);
  find_scales(t);
  for (int64_t row = 0; row < t.rows; row++) rectify_row(out + t.first, NULL, t, row);
}

// From the sums of g and of g (x - mean): reports those of g and g u, and finds the terms of
// grad_x = scale g - offset - tilt (x - mean).
GANN_INLINE void find_gradient_terms(real *sums, tree_view t) {
  real *inverse = t.tilt;
  for (int64_t c = 0; c < t.channels; c += LANES)
    vec_store_up_to(inverse + c, inverse_deviation(t, c, t.options.eps), t.channels - c);
#pragma omp simd
  for (int64_t c = 0; c < t.channels; c++) {
    sums[c] = (real)t.sum[c];
    sums[t.channels + c] = (real)(t.second_sum[c] * inverse[c]);
    t.sum[c] *= t.scale[c];
    t.second_sum[c] *= (double)t.scale[c] * inverse[c];
  }
  take_means(t.sum, t);
  take_means(t.second_sum, t);
  for (int64_t c = 0; c < t.channels; c++) {
    t.offset[c] = (real)t.sum[c];
    t.tilt[c] = (real)(t.second_sum[c] * gann_inverse_or_zero(t.deviation[c]));
  }
}

static void differentiate_tree(real *grad_x, real *sums, const real *grad, const tree_view *view) {
  const tree_view t = *view;
  real *g = grad_x + t.first;
  find_scales(t);
  for (int64_t row = 0; row < t.rows; row++) {
    rectify_row(g, grad + t.first, t, row);
#pragma omp simd
    for (int64_t c = 0; c < t.channels; c++) {
      int64_t at = row * t.channels + c;
      t.sum[c] += g[at];
      t.second_sum[c] += g[at] * (t.x[at] - t.mean[c]);
      g[at] *= t.scale[c]; // rounded here, so that a lone node cancels its offset exactly
    }
  }
  find_gradient_terms(sums, t);
  for (int64_t row = 0; row < t.rows; row++)
#pragma omp simd
    for (int64_t c = 0; c < t.channels; c++) {
      int64_t at = row * t.channels + c;
      g[at] = g[at] - t.offset[c] - t.tilt[c] * (t.x[at] - t.mean[c]);
    }
}

static int threads_for(const gann_tensor *x) { return gann_threads_for(3 * gann_numel(x)); }

// Trees are handed out in runs, about 16 to a thread.
static int64_t run_length(int64_t trees, int64_t threads) {
  return gann_ceil_div(trees, 16 * threads);
}

static gann_status norm(const gann_tensor *out, const gann_tree_norm_call *call) {
  int64_t trees = gann_size(call->moments, 0);
  int threads = threads_for(out);
  GANN_AUTO_FREE double *scratch = NULL;
  GANN_ALLOC(scratch, threads * scratch_size(gann_size(out, 1)));
#pragma omp parallel for num_threads(threads) schedule(dynamic, run_length(trees, threads))
  for (int64_t tree = 0; tree < trees; tree++) {
    tree_view view = view_tree(call, tree, scratch);
    normalise_tree(gann_data(out), &view);
  }
  return GANN_OK;
}

static gann_status norm_backward(const gann_tensor *grad_x, const gann_tensor *sums,
                                 const gann_tensor *grad, const gann_tree_norm_call *call) {
  int64_t trees = gann_size(sums, 0), channels = gann_size(grad, 1);
  int threads = threads_for(grad);
  GANN_AUTO_FREE double *scratch = NULL;
  GANN_ALLOC(scratch, threads * scratch_size(channels));
#pragma omp parallel for num_threads(threads) schedule(dynamic, run_length(trees, threads))
  for (int64_t tree = 0; tree < trees; tree++) {
    tree_view view = view_tree(call, tree, scratch);
    real *tree_sums = (real *)gann_data(sums) + 2 * tree * channels;
    differentiate_tree(gann_data(grad_x), tree_sums, gann_data(grad), &view);
  }
  return GANN_OK;
}

const gann_tree_kernels GANN_VARIANT(gann_tree_norm) = {.norm = norm,
                                                        .norm_backward = norm_backward};
