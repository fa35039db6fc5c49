// A block's passes through the nodes without parameters: products, cross products and dropout.
#include "cpu/spn/tuned.h"
#include "spn/sums.h"

static void add_offsets(const block *b, const spn_node *node) {
  vec *out = offset_of(b, node);
  const vec *total = offset_of(b, spn_child(b->graph, node, 0));
  for (int n = 1; n < node->count; n++, total = out) {
    const vec *offset = offset_of(b, spn_child(b->graph, node, n));
    for (int64_t v = 0, width = b->width; v < width; v++) out[v] = total[v] + offset[v];
  }
}

// Scales a product's largest channel to about 1. Returns false if any channel is too small.
static bool scale_product(const block *b, const spn_node *node) {
  const int64_t width = b->width, end = node->channels * width;
  vec *values = values_of(b, node);
  for (int64_t v = 0; v < width; v += 2) {
    vec least[2] = {values[v], values[v + 1]}, most[2] = {least[0], least[1]}, factor[2], shift;
    for (int64_t i = v + width; i < end; i += width) {
      for (int k = 0; k < 2; k++) {
        least[k] = vec_min(least[k], values[i + k]);
        most[k] = vec_max(most[k], values[i + k]);
      }
    }
    if (vec_any(vec_min(least[0], least[1]) < LEAST_LINEAR)) return false;
    for (int k = 0; k < 2; k++) {
      factor[k] = normalizing_power(&shift, most[k]);
      values[end + v + k] -= shift;
    }
    for (int64_t i = v; i < end; i += width)
      for (int k = 0; k < 2; k++) values[i + k] *= factor[k];
  }
  return true;
}

// Multiplies the children if all are linear, and returns whether the product may stay so.
static bool multiply_children(const block *b, const spn_node *node) {
  for (int n = 0; n < node->count; n++)
    if (!is_linear(b, spn_child(b->graph, node, n))) return false;
  const int64_t count = node->channels * b->width;
  vec *out = values_of(b, node);
  const vec *total = values_of(b, spn_child(b->graph, node, 0));
  for (int n = 1; n < node->count; n++, total = out) {
    const vec *factor = values_of(b, spn_child(b->graph, node, n));
    for (int64_t i = 0; i < count; i++) out[i] = total[i] * factor[i];
  }
  add_offsets(b, node);
  return scale_product(b, node);
}

void GANN_VARIANT(gann_spn_product_forward)(const block *b, const spn_node *node) {
  set_linear(b, node, multiply_children(b, node));
  if (is_linear(b, node)) return;
  const int64_t count = node->channels * b->width;
  vec *out = values_of(b, node);
  const vec *total = logs_of(b, spn_child(b->graph, node, 0), out);
  for (int n = 1; n < node->count; n++, total = out) {
    const vec *factor = logs_of(b, spn_child(b->graph, node, n), b->channels);
    for (int64_t i = 0; i < count; i++) out[i] = total[i] + factor[i];
  }
  add_offsets(b, node);
}

void GANN_VARIANT(gann_spn_cross_forward)(const block *b, const spn_node *node) {
  const int64_t width = b->width;
  const spn_node *left = spn_child(b->graph, node, 0), *right = spn_child(b->graph, node, 1);
  const vec *left_logs = logs_of(b, left, b->channels);
  const vec *right_logs = logs_of(b, right, b->channels + left->channels * width);
  vec *out = values_of(b, node);
  for (int64_t i = 0; i < left->channels; i++)
    for (int64_t j = 0; j < right->channels; j++)
      for (int64_t v = 0; v < width; v++)
        *out++ = left_logs[i * width + v] + right_logs[j * width + v];
  add_offsets(b, node);
  set_linear(b, node, false);
}

// Each channel of a side gets the flows of all the pairs that it is in.
void GANN_VARIANT(gann_spn_cross_backward)(const block *b, const spn_node *node) {
  const spn_term sides = {spn_child(b->graph, node, 0), spn_child(b->graph, node, 1)};
  const vec *restrict flows = flows_of(b, node);
  const int64_t width = b->width, run = sides.right->channels * width;
  vec *restrict left_flows = flows_of(b, sides.left), *restrict right_flows =
                                                          flows_of(b, sides.right);
  for (int64_t i = 0; i < sides.left->channels; i++, flows += run) {
    for (int64_t v = 0; v < width; v += 2) {
      vec total[2] = {0};
      for (int64_t j = v; j < run; j += width) {
        for (int k = 0; k < 2; k++) {
          total[k] += flows[j + k];
          right_flows[j + k] = i ? right_flows[j + k] + flows[j + k] : flows[j + k];
        }
      }
      for (int k = 0; k < 2; k++) left_flows[i * width + v + k] = total[k];
    }
  }
}

void GANN_VARIANT(gann_spn_dropout_forward)(const block *b, const spn_node *node) {
  const int64_t width = b->width, count = node->channels;
  const spn_node *child = spn_child(b->graph, node, 0);
  const vec *draws = b->channels;
  for (int c = 0; c < count; c += 4) {
    for (int64_t r = 0; r < lanes_of(b); r++) {
      gann_random_bits bits = spn_dropout_bits(b->pass->key, b->graph, node, b->first_row + r, c);
      for (int k = 0; k < 4; k++)
        ((real *)draws)[(c + k) * lanes_of(b) + r] = spn_dropout_draw(bits, k);
    }
  }
  vec *out = values_of(b, node);
  const vec *in = logs_of(b, child, out);
  set_linear(b, node, false);
  for (int64_t v = 0; v < width; v++) {
    vec highest = {0};
    for (int64_t i = v; i < count * width; i += width)
      highest = vec_max(highest, masked(in[i] > -(real)INFINITY, draws[i]));
    vec least_kept = vec_min(highest, vec_splat((float)node->dropout));
    for (int64_t i = v; i < count * width; i += width)
      out[i] = vec_select(draws[i] < least_kept, vec_splat(-INFINITY), in[i]);
    out[count * width + v] = offset_of(b, child)[v];
  }
}
