// The tree norms, one tree at a time, so that its rows stay in cache between the passes. Sums run
// in registers over a few rows and in double precision beyond, so a tree of 100,000 nodes is as
// exact as a small one. The mean is summed about the first row, so a constant channel centres to
// zero however large it is.
#include "core/memory.h"
#include "cpu/simd/tile.h"
#include "cpu/tree/sharing.h"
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

enum { SCRATCH_ARRAYS = 5, PATCH_ROWS = 32, PATCH_VECTORS = GANN_VECTOR_BYTES == 64 ? 4 : 2 };

static int64_t scratch_size(int64_t channels) {
  return SCRATCH_ARRAYS * gann_round_up(channels, 16);
}

static tree_view view_tree(const gann_tree_norm_call *call, int64_t tree, double *scratch) {
  const int64_t *start = (const int64_t *)gann_data(call->starts) + tree;
  int64_t channels = gann_size(call->x, 1), step = scratch_size(channels) / SCRATCH_ARRAYS;
  real *moments = (real *)gann_data(call->moments) + 2 * tree * channels;
  memset(scratch, 0, scratch_size(channels) * sizeof(double));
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

typedef enum pass { SUM, SQUARE, NORMALISE, CORRELATE, PROPAGATE } pass;

GANN_INLINE void add_wide(double *total, vec v) {
  typedef double wide __attribute__((vector_size(LANES * sizeof(double)), aligned(8), may_alias));
  *(wide *)total += __builtin_convertvector(v, wide);
}

// What a pass holds in registers for one vector of channels.
typedef struct channel_terms {
  vec centre, scale, beta, offset, tilt, sum, second_sum;
} channel_terms;

// Runs a pass over `count` elements from `at` on. `out` is the tree's output, or its gradient.
// Passes that work in cache prefetch what a later one needs: the output, or the next tree.
GANN_INLINE void visit(pass kind, tree_view t, channel_terms *terms, real *out, int64_t at,
                       int64_t count) {
  const real slope = (real)t.options.negative_slope;
  const int64_t size = t.rows * t.channels;
  vec centred = vec_load_up_to(t.x + at, count) - terms->centre;
  vec affine = centred * terms->scale + terms->beta;
  if (kind == SUM) terms->sum += centred;
  if (kind == SQUARE) {
    terms->second_sum += centred * centred;
    prefetch_run(out + at, 1);
  }
  if (kind == NORMALISE) vec_store_up_to(out + at, vec_rectify(affine, affine, slope), count);
  if (kind == CORRELATE) {
    vec g = vec_rectify(affine, vec_load_up_to(out + at, count), slope);
    terms->sum += g;
    terms->second_sum += g * centred;
    // Rounded here, so that a tree of one node cancels its offset exactly.
    vec_store_up_to(out + at, g * terms->scale, count);
  }
  if (kind == PROPAGATE) {
    vec g = vec_load_up_to(out + at, count) - terms->offset;
    vec_store_up_to(out + at, g - terms->tilt * centred, count);
    prefetch_run(out + size + at, 1);
  }
  if (kind == NORMALISE || kind == PROPAGATE) prefetch_run(t.x + size + at, 1);
}

// A few rows of `vectors` vectors from channel `first` on, each with `count` channels.
GANN_INLINE void visit_patch(pass kind, tree_view t, real *out, int64_t row, int64_t first,
                             int vectors, int64_t count) {
  channel_terms terms[PATCH_VECTORS];
  GANN_UNROLL for (int64_t v = 0; v < vectors; v++) {
    const int64_t c = first + v * LANES;
    terms[v] = (channel_terms){.centre = vec_load_up_to((kind == SUM ? t.x : t.mean) + c, count),
                               .scale = vec_load(t.scale + c),
                               .beta = vec_load_up_to(t.beta + c, count),
                               .offset = vec_load(t.offset + c),
                               .tilt = vec_load(t.tilt + c)};
  }
  const int64_t end = gann_min(t.rows, row + PATCH_ROWS) * t.channels;
  for (int64_t at = row * t.channels + first; at < end; at += t.channels) {
    GANN_UNROLL for (int64_t v = 0; v < vectors; v++)
        visit(kind, t, &terms[v], out, at + v * LANES, count);
  }
  GANN_UNROLL for (int64_t v = 0; v < vectors; v++) {
    const int64_t c = first + v * LANES;
    if (kind == SUM || kind == CORRELATE) add_wide(t.sum + c, terms[v].sum);
    if (kind == SQUARE || kind == CORRELATE) add_wide(t.second_sum + c, terms[v].second_sum);
  }
}

GANN_INLINE void run_pass(pass kind, tree_view t, real *out) {
  enum { WIDE = PATCH_VECTORS * LANES };
  for (int64_t row = 0; row < t.rows; row += PATCH_ROWS) {
    int64_t c = 0;
    for (; c + WIDE <= t.channels; c += WIDE)
      visit_patch(kind, t, out, row, c, PATCH_VECTORS, LANES);
    for (; c + LANES <= t.channels; c += LANES) visit_patch(kind, t, out, row, c, 1, LANES);
    if (c < t.channels) visit_patch(kind, t, out, row, c, 1, t.channels - c);
  }
}

GANN_INLINE void find_moments(tree_view t, real *out) {
  run_pass(SUM, t, out);
#pragma omp simd
  for (int64_t c = 0; c < t.channels; c++) t.sum[c] += (double)t.rows * t.x[c];
  take_means(t.sum, t);
#pragma omp simd
  for (int64_t c = 0; c < t.channels; c++) t.mean[c] = (real)t.sum[c];

  run_pass(SQUARE, t, out);
  take_means(t.second_sum, t);
#pragma omp simd
  for (int64_t c = 0; c < t.channels; c++) t.deviation[c] = (real)sqrt(t.second_sum[c]);
}

// gann_inverse_or_zero(deviation + eps), for the channels from c on.
GANN_INLINE vec inverse_deviation(tree_view t, int64_t c, double eps) {
  vec divisor = vec_load_up_to(t.deviation + c, t.channels - c) + (real)eps;
  return vec_select(divisor == 0, (vec){0}, 1 / divisor);
}

GANN_INLINE void find_scales(tree_view t) {
  for (int64_t c = 0; c < t.channels; c += LANES) {
    vec gamma = vec_load_up_to(t.gamma + c, t.channels - c);
    vec_store(t.scale + c, gamma * inverse_deviation(t, c, t.options.eps));
  }
}

static void normalise_tree(real *out, const tree_view *view) {
  const tree_view t = *view;
  find_moments(t, out);
  find_scales(t);
  run_pass(NORMALISE, t, out);
}

// From the sums of g and of g (x - mean): reports those of g and g u, and finds the terms of
// grad_x = scale g - offset - tilt (x - mean).
GANN_INLINE void find_gradient_terms(real *sums, tree_view t) {
  real *inverse = t.tilt;
  for (int64_t c = 0; c < t.channels; c += LANES)
    vec_store(inverse + c, inverse_deviation(t, c, t.options.eps));
#pragma omp simd
  for (int64_t c = 0; c < t.channels; c++) {
    sums[c] = (real)t.sum[c];
    sums[t.channels + c] = (real)(t.second_sum[c] * inverse[c]);
    t.sum[c] *= t.scale[c];
    t.second_sum[c] *= (double)t.scale[c] * inverse[c];
  }
  take_means(t.sum, t);
  take_means(t.second_sum, t);
#pragma omp simd
  for (int64_t c = 0; c < t.channels; c++) {
    t.offset[c] = (real)t.sum[c];
    t.tilt[c] = (real)t.second_sum[c];
  }
  for (int64_t c = 0; c < t.channels; c += LANES)
    vec_store(t.tilt + c, vec_load(t.tilt + c) * inverse_deviation(t, c, 0));
}

static void differentiate_tree(real *grad, real *sums, const tree_view *view) {
  const tree_view t = *view;
  find_scales(t);
  run_pass(CORRELATE, t, grad);
  find_gradient_terms(sums, t);
  run_pass(PROPAGATE, t, grad);
}

// One call of either kernel. Only the backward one has `sums`.
typedef struct job {
  const gann_tree_norm_call *call;
  const gann_tensor *out, *sums;
  double *scratch; // for each range of trees
} job;

static void run_tree(void *context, int64_t range, int64_t tree) {
  const job *j = context;
  const int64_t channels = gann_size(j->out, 1);
  double *scratch = j->scratch + range * scratch_size(channels);
  const tree_view view = view_tree(j->call, tree, scratch);
  real *out = (real *)gann_data(j->out) + view.first;
  if (j->sums)
    differentiate_tree(out, (real *)gann_data(j->sums) + 2 * tree * channels, &view);
  else
    normalise_tree(out, &view);
}

static gann_status run(job j) {
  const gann_tree_shares shares = gann_share_trees(j.call->starts, 8 * gann_numel(j.out));
  GANN_AUTO_FREE double *scratch = NULL;
  GANN_ALLOC(scratch, shares.ranges * scratch_size(gann_size(j.out, 1)));
  j.scratch = scratch;
  gann_for_each_tree(shares, run_tree, &j);
  return GANN_OK;
}

static gann_status norm_backward(const gann_tensor *grad, const gann_tensor *sums,
                                 const gann_tree_norm_call *call) {
  return run((job){.call = call, .out = grad, .sums = sums});
}

static gann_status norm(const gann_tensor *out, const gann_tree_norm_call *call) {
  return run((job){.call = call, .out = out});
}

const gann_tree_kernels GANN_VARIANT(gann_tree_norm) = {.norm = norm,
                                                        .norm_backward = norm_backward};
