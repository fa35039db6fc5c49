// A block's pass through a sum, as a matrix product.
//
// With the inputs scaled to p <= 1, a sum's values are s = W^T p, and the scale is its offset. Its
// flows g give q = g / s; the inputs' flows are then p (W q), and the expected counts are W (p
// q^T), both elementwise. Where s is so small that underflow may have robbed it, the entry is done
// again on logs.
#pragma once

#include "cpu/simd/tile.h"
#include "cpu/spn/block.h"
#include "spn/sums.h"

GANN_INLINE vec zero_if_impossible(vec v) { return masked(v != -(real)INFINITY, v); }

// Leaves and products, when linear, have brought their largest channel to about 1 themselves.
GANN_INLINE bool is_scaled(const block *b, const spn_node *node) {
  return is_linear(b, node) && node->kind != SPN_SUM;
}

// Finds what brings a side's largest channel to about 1. The log of its former size starts `top`,
// for a term's left side, or adds to it.
GANN_INLINE void measure_side(const block *b, const spn_node *side, int64_t index, vec *top) {
  const int64_t width = b->width, count = side->channels;
  const vec *values = values_of(b, side);
  vec *shift = b->shifts + index * width, *factor = b->factors + index * width;
  for (int64_t v = 0; v < width; v += 2) {
    vec peak[2] = {values[v], values[v + 1]};
    for (int64_t c = 1; c < count; c++)
      for (int k = 0; k < 2; k++) peak[k] = vec_max(peak[k], values[c * width + v + k]);
    for (int k = 0; k < 2; k++) {
      if (is_linear(b, side)) {
        factor[v + k] = normalizing_power(&shift[v + k], peak[k]);
        peak[k] = -shift[v + k];
      } else {
        shift[v + k] = -zero_if_impossible(peak[k]);
      }
      vec size = peak[k] + values[count * width + v + k];
      top[v + k] = index % 2 ? top[v + k] + size : size;
    }
  }
}

// Finds `top`, the log of the inputs' common scale, and each side's `shifts` and `factors`.
static void find_scales(const block *b, const spn_node *sum, vec *top) {
  const int64_t width = b->width, terms = spn_term_count(sum);
  for (int64_t t = 0; t < terms; t++) {
    spn_term term = spn_term_of(b->graph, sum, t);
    vec *term_top = b->term_tops + t * width;
    measure_side(b, term.left, 2 * t, term_top);
    if (term.right) measure_side(b, term.right, 2 * t + 1, term_top);
    for (int64_t v = 0; v < width; v++) top[v] = t ? vec_max(top[v], term_top[v]) : term_top[v];
  }
  for (int64_t t = 0; terms > 1 && t < terms; t++) {
    for (int64_t v = 0; v < width; v++) {
      vec term_top = b->term_tops[t * width + v],
          gap = masked(term_top != top[v], term_top - top[v]);
      b->shifts[2 * t * width + v] += gap;
      if (is_linear(b, spn_term_of(b->graph, sum, t).left))
        b->factors[2 * t * width + v] *= vec_exp_bounded(gap);
    }
  }
}

GANN_INLINE void scale_side(const block *b, vec *restrict out, const spn_node *side,
                            int64_t index) {
  const int64_t width = b->width, end = side->channels * width;
  const bool linear = is_linear(b, side);
  const vec *values = values_of(b, side),
            *scales = (linear ? b->factors : b->shifts) + index * width;
  for (int64_t v = 0; v < width; v += 2) {
    vec by[2] = {scales[v], scales[v + 1]};
    for (int64_t i = v; i < end; i += width)
      for (int k = 0; k < 2; k++)
        out[i + k] = linear ? values[i + k] * by[k] : values[i + k] + by[k];
  }
  for (int64_t i = 0; !linear && i < end; i++) out[i] = vec_exp_bounded(out[i]);
}

// Returns p, and sets `top` as find_scales does. A cross product scales each side's channels, and
// not each pair.
static const vec *scale_inputs(const block *b, const spn_node *sum, vec *top) {
  const int64_t width = b->width;
  const spn_node *first = spn_child(b->graph, sum, 0);
  if (sum->count == 1 && is_scaled(b, first)) {
    for (int64_t v = 0; v < width; v++) {
      top[v] = offset_of(b, first)[v];
      b->shifts[v] = (vec){0};
    }
    return values_of(b, first);
  }
  find_scales(b, sum, top);
  vec *inputs = b->inputs;
  for (int64_t t = 0; t < spn_term_count(sum); t++) {
    spn_term term = spn_term_of(b->graph, sum, t);
    if (!term.right) {
      scale_side(b, inputs, term.left, 2 * t);
      inputs += term.left->channels * width;
      continue;
    }
    vec *left = b->channels, *right = left + term.left->channels * width;
    const int64_t run = term.right->channels * width;
    scale_side(b, left, term.left, 2 * t);
    scale_side(b, right, term.right, 2 * t + 1);
    for (; left < right; left += width, inputs += run) {
      for (int64_t v = 0; v < width; v += 2) {
        vec factor[2] = {left[v], left[v + 1]};
        for (int64_t j = v; j < run; j += width)
          for (int k = 0; k < 2; k++) inputs[j + k] = factor[k] * right[j + k];
      }
    }
  }
  return b->inputs;
}

// Fills `logs` with the logs of vector v of the scaled inputs.
static void gather_logs(const block *b, const spn_node *sum, int64_t v) {
  const int64_t width = b->width;
  vec *logs = b->logs;
  for (int64_t t = 0; t < spn_term_count(sum); t++) {
    spn_term term = spn_term_of(b->graph, sum, t);
    const vec *shifts = b->shifts + 2 * t * width + v, *left = logs_of(b, term.left, b->channels);
    const vec *right =
        term.right ? logs_of(b, term.right, b->channels + term.left->channels * width) : NULL;
    for (int64_t i = 0; i < term.left->channels; i++) {
      vec first = left[i * width + v] + shifts[0];
      if (!right) *logs++ = first;
      for (int64_t j = 0; right && j < term.right->channels; j++)
        *logs++ = first + (right[j * width + v] + shifts[width]);
    }
  }
}

// The log of weighted input i of channel c, after gather_logs.
GANN_INLINE vec weighted_log(const block *b, const spn_node *sum, int64_t i, int64_t c) {
  real normalizer = b->tables[sum->table + (int64_t)sum->inputs * sum->channels + c];
  return b->logs[i] + (b->parameters[sum->logits + i * sum->channels + c] - normalizer);
}

static vec largest_weighted_log(const block *b, const spn_node *sum, int64_t c) {
  vec top = vec_splat(-INFINITY);
  for (int64_t i = 0; i < sum->inputs; i++) top = vec_max(top, weighted_log(b, sum, i, c));
  return top;
}

static vec exact_value(const block *b, const spn_node *sum, int64_t c) {
  vec top = zero_if_impossible(largest_weighted_log(b, sum, c)), total = {0};
  for (int64_t i = 0; i < sum->inputs; i++)
    total += vec_exp_bounded(weighted_log(b, sum, i, c) - top);
  return top + vec_log(total);
}

static void max_product_forward(const block *b, const spn_node *sum) {
  set_linear(b, sum, false);
  find_scales(b, sum, offset_of(b, sum));
  for (int64_t v = 0; v < b->width; v++) {
    gather_logs(b, sum, v);
    for (int64_t c = 0; c < sum->channels; c++)
      values_of(b, sum)[c * b->width + v] = largest_weighted_log(b, sum, c);
  }
}

// out (rows) = weights (rows, depth) in (depth), on entries of `width` vectors. The result is added
// to `out` if it is to `accumulate`, and multiplied by `factors` (rows) if there are any.
typedef struct weighing {
  vec *out;
  const vec *in, *factors;
  const real *weights;
  int64_t rows, depth, row_stride, depth_stride, width;
  bool accumulate;
} weighing;

GANN_INLINE void weigh_rows(weighing w, int64_t first, int rows) {
  const int64_t lanes = w.width * LANES;
  for (int64_t v = 0; v < w.width; v += 2) {
    const int64_t at = first * w.width + v;
    tile t;
    tile_clear(&t, rows, 2);
    tile_add_product(&t, rows, 2, w.depth, w.weights + first * w.row_stride, w.row_stride,
                     w.depth_stride, (const real *)(w.in + v), lanes);
    if (w.accumulate) tile_add(&t, rows, 2, (const real *)(w.out + at), lanes);
    GANN_UNROLL for (int i = 0; i < rows; i++) {
      for (int k = 0; w.factors && k < 2; k++) t.sums[i][k] *= w.factors[at + i * w.width + k];
    }
    tile_store(&t, rows, 2, (real *)(w.out + at), lanes);
  }
}

// With few channels a call of tile_multiply would cost as much as its arithmetic.
GANN_INLINE void weigh(weighing w) {
  int64_t row = 0;
  for (; w.rows - row >= 6 && w.rows - row != 8; row += 6) weigh_rows(w, row, 6);
  for (; w.rows - row >= 4; row += 4) weigh_rows(w, row, 4);
  for (; w.rows - row >= 2; row += 2) weigh_rows(w, row, 2);
  if (row < w.rows) weigh_rows(w, row, 1);
}

// Turns the sums into logs, since some are too small. An impossible row's offset says it all.
static void take_logs_with_care(const block *b, const spn_node *sum) {
  for (int64_t v = 0; v < b->width; v++) {
    vec_mask possible = offset_of(b, sum)[v] != -(real)INFINITY;
    bool gathered = false;
    for (int64_t c = 0; c < sum->channels; c++) {
      vec *value = &values_of(b, sum)[c * b->width + v];
      vec_mask sound = *value >= LEAST_LINEAR;
      *value = masked(sound, vec_log_normal(*value));
      if (!vec_any(possible & ~sound)) continue;
      if (!gathered) gather_logs(b, sum, v);
      gathered = true;
      *value = vec_select(possible & ~sound, exact_value(b, sum, c), *value);
    }
  }
}

static void sum_forward(const block *b, const spn_node *sum) {
  const int64_t count = sum->channels * b->width;
  vec *out = values_of(b, sum);
  const vec *inputs = scale_inputs(b, sum, offset_of(b, sum));
  for (int64_t i = 0; i < sum->inputs; i += CHUNK)
    weigh((weighing){.out = out,
                     .in = inputs + i * b->width,
                     .weights = b->tables + sum->table + i * sum->channels,
                     .rows = sum->channels,
                     .depth = gann_min(CHUNK, sum->inputs - i),
                     .row_stride = 1,
                     .depth_stride = sum->channels,
                     .width = b->width,
                     .accumulate = i > 0});

  vec_mask sound = ~(vec_mask){0};
  for (int64_t i = 0; i < count; i += 2)
    sound &= (out[i] >= LEAST_LINEAR) & (out[i + 1] >= LEAST_LINEAR);
  set_linear(b, sum, !vec_any(~sound));
  if (!is_linear(b, sum)) take_logs_with_care(b, sum);
}

// Adds the counts of `rows` inputs, from `first` on. The ratios q are `by_row`.
static void count_inputs(const block *b, const spn_node *sum, const vec *inputs, int64_t first,
                         int64_t rows, int64_t stride) {
  static const tile_term only = {0, 0};
  tile_product product = {.rows = rows,
                          .depth = lanes_of(b),
                          .a_row_stride = lanes_of(b),
                          .a_depth_stride = 1,
                          .b_stride = stride,
                          .c_stride = stride,
                          .terms = &only,
                          .term_count = 1};
  for (int64_t c = 0; c < stride; c += TILE_COLUMNS) {
    product.vectors = (int)gann_min(TILE_VECTORS, (stride - c) / LANES);
    tile_multiply(&product, b->chunk + c, (const real *)(inputs + first * b->width), b->by_row + c);
  }

  const int64_t count = sum->channels;
  const real *weights = b->tables + sum->table + first * count, *chunk = b->chunk;
  real *counts = b->statistics + sum->table + first * count;
  for (int64_t i = 0; stride == count && i < rows * count; i += LANES)
    add_statistics(counts + i, vec_load(chunk + i) * vec_load(weights + i), LANES);
  for (int64_t i = 0; stride > count && i < rows; i++)
    for (int64_t c = 0; c < count; c += LANES)
      add_statistics(counts + i * count + c,
                     vec_load(chunk + i * stride + c) *
                         vec_load_up_to(weights + i * count + c, count - c),
                     count - c);
}

// Adds what the channels with tiny values send.
static void send_exactly(const block *b, const spn_node *sum, vec *flows) {
  for (int64_t v = 0; v < b->width; v++) {
    gather_logs(b, sum, v);
    for (int64_t c = 0; c < sum->channels; c++) {
      vec value = values_of(b, sum)[c * b->width + v], flow = flows_of(b, sum)[c * b->width + v];
      vec_mask tiny = (value < LOG_LEAST_LINEAR) & (flow != 0);
      if (!vec_any(tiny)) continue;
      for (int64_t i = 0; i < sum->inputs; i++) {
        vec share = masked(tiny, flow * vec_exp_bounded(weighted_log(b, sum, i, c) - value));
        flows[i * b->width + v] += share;
        b->statistics[sum->table + i * sum->channels + c] += vec_sum(share);
      }
    }
  }
}

// Sums the flows of a cross product's channels over each side's partners.
static void split_cross_flows(const block *b, const vec *restrict flows, const spn_node *left,
                              const spn_node *right) {
  const int64_t width = b->width, run = right->channels * width;
  vec *restrict left_flows = flows_of(b, left), *restrict right_flows = flows_of(b, right);
  fill(right_flows, run, 0);
  for (int64_t i = 0; i < left->channels; i++, flows += run) {
    for (int64_t v = 0; v < width; v += 2) {
      vec total[2] = {0};
      for (int64_t j = v; j < run; j += width) {
        for (int k = 0; k < 2; k++) {
          total[k] += flows[j + k];
          right_flows[j + k] += flows[j + k];
        }
      }
      for (int k = 0; k < 2; k++) left_flows[i * width + v + k] = total[k];
    }
  }
}

// Puts q in `channels`, but for the tiny values. Returns whether there are any.
static bool find_ratios(const block *b, const spn_node *sum) {
  const int64_t end = sum->channels * b->width;
  const vec *values = values_of(b, sum), *flows = flows_of(b, sum);
  vec *restrict ratios = b->channels;
  if (is_linear(b, sum)) {
    for (int64_t i = 0; i < end; i++) ratios[i] = flows[i] / values[i];
    return false;
  }
  vec_mask any_tiny = {0};
  for (int64_t i = 0; i < end; i++) {
    vec_mask tiny = values[i] < LOG_LEAST_LINEAR;
    ratios[i] = masked(~tiny, flows[i] * vec_exp_bounded(-values[i]));
    any_tiny |= tiny;
  }
  return vec_any(any_tiny);
}

static void sum_backward(const block *b, const spn_node *sum) {
  vec top[MAX_WIDTH];
  const vec *inputs = scale_inputs(b, sum, top);
  bool any_tiny = find_ratios(b, sum);
  int64_t stride = arrange_by_row(b, b->channels, sum->channels);
  // The flows of several children replace the inputs, and are handed out below.
  vec *flows = sum->count == 1 ? flows_of(b, spn_child(b->graph, sum, 0)) : b->inputs;
  for (int64_t first = 0; first < sum->inputs; first += CHUNK) {
    int64_t rows = gann_min(CHUNK, sum->inputs - first);
    count_inputs(b, sum, inputs, first, rows, stride);
    weigh((weighing){.out = flows + first * b->width,
                     .in = b->channels,
                     .factors = inputs + first * b->width,
                     .weights = b->tables + sum->table + first * sum->channels,
                     .rows = rows,
                     .depth = sum->channels,
                     .row_stride = sum->channels,
                     .depth_stride = 1,
                     .width = b->width});
  }
  if (any_tiny) send_exactly(b, sum, flows);
  if (sum->count == 1) return;

  const int64_t terms = spn_term_count(sum), size = sum->inputs / terms * b->width;
  for (int64_t t = 0; t < terms; t++) {
    spn_term term = spn_term_of(b->graph, sum, t);
    if (term.right)
      split_cross_flows(b, b->inputs + t * size, term.left, term.right);
    else
      memcpy(flows_of(b, term.left), b->inputs + t * size, size * sizeof(vec));
  }
}

static void dropout_forward(const block *b, const spn_node *node) {
  const int64_t width = b->width, count = node->channels;
  const spn_node *child = spn_child(b->graph, node, 0);
  const vec *lots = b->channels;
  for (int c = 0; c < count; c += 4) {
    for (int64_t r = 0; r < lanes_of(b); r++) {
      gann_random_bits bits = spn_lots(b->pass->key, b->graph, node, b->first_row + r, c);
      for (int k = 0; k < 4; k++) ((real *)lots)[(c + k) * lanes_of(b) + r] = spn_lot(bits, k);
    }
  }
  vec *out = values_of(b, node);
  const vec *in = logs_of(b, child, out);
  set_linear(b, node, false);
  for (int64_t v = 0; v < width; v++) {
    vec highest = {0};
    for (int64_t i = v; i < count * width; i += width)
      highest = vec_max(highest, masked(in[i] > -(real)INFINITY, lots[i]));
    vec least_kept = vec_min(highest, vec_splat((float)node->dropout));
    for (int64_t i = v; i < count * width; i += width)
      out[i] = vec_select(lots[i] < least_kept, vec_splat(-INFINITY), in[i]);
    out[count * width + v] = offset_of(b, child)[v];
  }
}
