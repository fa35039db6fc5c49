// A block's pass through a sum, as a matrix product.
//
// With the inputs scaled to p <= 1, a sum's values are s = W^T p, and the scale is its offset. Its
// flows g give q = g / s; the inputs' flows are then p * (W q), and the expected counts are
// W * (p q^T), with * elementwise. Where s is below LEAST_LINEAR ("tiny"), its terms may have
// underflowed, and it is computed again by log-sum-exp.
#include "cpu/spn/matrices.h"
#include "cpu/spn/tuned.h"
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
  const bool scaled = is_scaled(b, side);
  vec *shift = b->shifts + index * width, *factor = b->factors + index * width;
  for (int64_t v = 0; v < width; v += 2) {
    vec peak[2] = {values[v], values[v + 1]};
    if (scaled) peak[0] = peak[1] = vec_splat((real)0.5); // gives a factor of 1
    for (int64_t c = 1; !scaled && c < count; c++)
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
          log_ratio = masked(term_top != top[v], term_top - top[v]);
      b->shifts[2 * t * width + v] += log_ratio;
      if (is_linear(b, spn_term_of(b->graph, sum, t).left))
        b->factors[2 * t * width + v] *= vec_exp_bounded(log_ratio);
    }
  }
}

// Returns `out`, or the side's own values if they need no scaling.
static const vec *scale_side(const block *b, vec *restrict out, const spn_node *sum,
                             const spn_node *side, int64_t index) {
  if (is_scaled(b, side) && (index % 2 || spn_term_count(sum) == 1)) return values_of(b, side);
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
  return out;
}

// Sets `top` as find_scales does if t is 0. A cross product scales each side, and not each pair.
GANN_INLINE scaled_term scale_term(const block *b, const spn_node *sum, int64_t t, vec *top) {
  spn_term term = spn_term_of(b->graph, sum, t);
  scaled_term scaled = {.lefts = term.left->channels,
                        .rights = 1,
                        .weights = b->tables + sum->table +
                                   t * (sum->inputs / spn_term_count(sum)) * sum->channels,
                        .channels = sum->channels};
  if (sum->count == 1 && is_scaled(b, term.left)) {
    const vec *offset = offset_of(b, term.left);
    for (int64_t v = 0, width = b->width; v < width; v += 2) {
      for (int k = 0; k < 2; k++) {
        top[v + k] = offset[v + k];
        b->shifts[v + k] = (vec){0};
      }
    }
    scaled.left = values_of(b, term.left);
    return scaled;
  }
  if (t == 0) find_scales(b, sum, top);
  scaled.left = scale_side(b, b->sides, sum, term.left, 2 * t);
  if (!term.right) return scaled;
  scaled.right = scale_side(b, b->sides + scaled.lefts * b->width, sum, term.right, 2 * t + 1);
  scaled.rights = term.right->channels;
  return scaled;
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

// Turns the sums into logs, and recomputes the tiny ones, but for rows whose offset is -inf.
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

GANN_INLINE void weigh_child(const block *b, scaled_term term, bool starts, vec *out) {
  for (int64_t i = 0; i < term.lefts; i += CHUNK)
    weigh((weighing){.out = out,
                     .in = term.left + i * b->width,
                     .weights = term.weights + i * term.channels,
                     .rows = term.channels,
                     .depth = gann_min(CHUNK, term.lefts - i),
                     .row_stride = 1,
                     .depth_stride = term.channels,
                     .width = b->width,
                     .accumulate = !starts || i > 0});
}

void GANN_VARIANT(gann_spn_sum_forward)(const block *b, const spn_node *sum) {
  if (b->peaks) {
    max_product_forward(b, sum);
    return;
  }
  const int64_t count = sum->channels * b->width;
  vec *out = values_of(b, sum);
  for (int64_t t = 0; t < spn_term_count(sum); t++) {
    scaled_term term = scale_term(b, sum, t, offset_of(b, sum));
    if (term.right)
      GANN_VARIANT(gann_spn_weigh_pairs)(b, &term, t == 0, out);
    else
      weigh_child(b, term, t == 0, out);
  }

  vec least = out[0], total = {0}; // the total shows a NaN
  for (int64_t i = 0; i < count; i += 2) {
    least = vec_min(least, vec_min(out[i], out[i + 1]));
    total += out[i] + out[i + 1];
  }
  set_linear(b, sum, !vec_any((least < LEAST_LINEAR) | (total != total)));
  if (!is_linear(b, sum)) take_logs_with_care(b, sum);
}

// Adds vector v of a flow to the children that make input i.
static void send_to_input(const block *b, const spn_node *sum, int64_t i, int64_t v, vec flow) {
  const int64_t each = sum->inputs / spn_term_count(sum);
  spn_term term = spn_term_of(b->graph, sum, i / each);
  const int64_t rights = term.right ? term.right->channels : 1;
  flows_of(b, term.left)[i % each / rights * b->width + v] += flow;
  if (term.right) flows_of(b, term.right)[i % rights * b->width + v] += flow;
}

// Sends the flows of the channels with tiny values, in log space.
static void send_exactly(const block *b, const spn_node *sum) {
  for (int64_t v = 0; v < b->width; v++) {
    bool gathered = false;
    for (int64_t c = 0; c < sum->channels; c++) {
      vec value = values_of(b, sum)[c * b->width + v], flow = flows_of(b, sum)[c * b->width + v];
      vec_mask tiny = (value < LOG_LEAST_LINEAR) & (flow != 0);
      if (!vec_any(tiny)) continue;
      if (!gathered) gather_logs(b, sum, v);
      gathered = true;
      for (int64_t i = 0; i < sum->inputs; i++) {
        vec share = masked(tiny, flow * vec_exp_bounded(weighted_log(b, sum, i, c) - value));
        if (!vec_any(share != 0)) continue;
        send_to_input(b, sum, i, v, share);
        b->statistics[sum->table + i * sum->channels + c] += vec_sum(share);
      }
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

GANN_INLINE void child_backward(const block *b, scaled_term term, vec *flows, const vec *ratios,
                                real *counts) {
  const int64_t width = b->width, channels = term.channels;
  for (int64_t i = 0; i < term.lefts; i += CHUNK) {
    const int64_t count = gann_min(CHUNK, term.lefts - i);
    const vec *inputs = term.left + i * width;
    const real *weights = term.weights + i * channels;
    count_pairs((counting){.counts = counts + i * channels,
                           .weights = weights,
                           .left = inputs,
                           .right = ratios,
                           .lefts = count,
                           .rights = channels,
                           .width = width});
    weigh((weighing){.out = flows + i * width,
                     .in = ratios,
                     .factors = inputs,
                     .factor_stride = width,
                     .weights = weights,
                     .rows = count,
                     .depth = channels,
                     .row_stride = channels,
                     .depth_stride = 1,
                     .width = width});
  }
}

void GANN_VARIANT(gann_spn_sum_backward)(const block *b, const spn_node *sum) {
  vec top[MAX_WIDTH];
  const bool any_tiny = find_ratios(b, sum);
  real *counts = open_statistics(b, sum->table, (sum->inputs + 1L) * sum->channels);
  for (int64_t t = 0; t < spn_term_count(sum); t++) {
    spn_term sides = spn_term_of(b->graph, sum, t);
    scaled_term term = scale_term(b, sum, t, top);
    if (term.right)
      GANN_VARIANT(gann_spn_pairs_backward)(b, &term, sides, b->channels, counts);
    else
      child_backward(b, term, flows_of(b, sides.left), b->channels, counts);
    counts += term.lefts * term.rights * term.channels;
  }
  if (any_tiny) send_exactly(b, sum);
}
