// A block's walks up and down a range of nodes. Depth-first order finds a node's children, or its
// parent's flows, still in the cache.
#include "cpu/spn/tuned.h"

static void node_forward(const block *b, const spn_node *node) {
  switch (node->kind) {
  case SPN_INPUT:
    memcpy(values_of(b, node), b->columns + node->first * b->width,
           node->channels * b->width * sizeof(vec));
    fill(offset_of(b, node), b->width, 0);
    set_linear(b, node, false);
    break;
  case SPN_LEAVES: GANN_VARIANT(gann_spn_leaves_forward)(b, node); break;
  case SPN_PRODUCT: GANN_VARIANT(gann_spn_product_forward)(b, node); break;
  case SPN_CROSS: GANN_VARIANT(gann_spn_cross_forward)(b, node); break;
  case SPN_DROPOUT: GANN_VARIANT(gann_spn_dropout_forward)(b, node); break;
  case SPN_SUM: GANN_VARIANT(gann_spn_sum_forward)(b, node);
  }
}

static void node_backward(const block *b, const spn_node *node) {
  const vec *flows = flows_of(b, node);
  size_t bytes = node->channels * b->width * sizeof(vec);
  switch (node->kind) {
  case SPN_INPUT:
    if (b->column_grads) memcpy(b->column_grads + node->first * b->width, flows, bytes);
    break;
  case SPN_LEAVES: GANN_VARIANT(gann_spn_leaves_backward)(b, node); break;
  case SPN_CROSS: GANN_VARIANT(gann_spn_cross_backward)(b, node); break;
  case SPN_SUM: GANN_VARIANT(gann_spn_sum_backward)(b, node); break;
  default:
    for (int i = 0; i < node->count; i++)
      memcpy(flows_of(b, spn_child(b->graph, node, i)), flows, bytes);
  }
}

// A root's log-probabilities, with its offset added, in `channels`.
static const vec *add_offset(const block *b, const spn_node *root) {
  const vec *values = logs_of(b, root, b->channels), *offset = offset_of(b, root);
  for (int64_t c = 0; c < root->channels; c++)
    for (int64_t v = 0; v < b->width; v++)
      b->channels[c * b->width + v] = values[c * b->width + v] + offset[v];
  return b->channels;
}

GANN_INLINE bool is_finite(const real *x, int64_t count) {
  vec_mask holes = {0};
  for (int64_t r = 0; r < count; r += LANES)
    holes |= ~(vec_abs(vec_load_up_to(x + r, count - r)) < (real)INFINITY);
  return !vec_any(holes);
}

void GANN_VARIANT(gann_spn_load_block)(const block *b) {
  const int64_t count = b->graph->columns;
  GANN_VARIANT(gann_spn_read_rows)
  (b, b->columns, rows_of(b, b->pass->x, count), count, count, b->graph->leaf_count ? NAN : 0);
  for (int64_t c = 0; b->graph->leaf_count && c < count; c++)
    b->finite[c] = is_finite((const real *)(b->columns + c * b->width), b->rows);
  if (b->observation_entries) GANN_VARIANT(gann_spn_observe_columns)(b);
}

void GANN_VARIANT(gann_spn_walk_up)(const block *b, int first, int end,
                                    const gann_tensor *out_or_null) {
  const int64_t count = b->graph->channels, stride = b->graph->roots * count;
  for (const spn_node *node = b->graph->nodes + first; node < b->graph->nodes + end; node++) {
    node_forward(b, node);
    if (out_or_null && node->root >= 0) GANN_VARIANT(gann_spn_write_rows)
    (b, rows_of(b, out_or_null, stride) + node->root * count, stride, add_offset(b, node), count);
  }
}

static void seed_root(const block *b, const spn_node *root, const gann_tensor *grad) {
  const int64_t count = root->channels, stride = b->graph->roots * count;
  vec *flows = flows_of(b, root);
  GANN_VARIANT(gann_spn_read_rows)
  (b, flows, rows_of(b, grad, stride) + root->root * count, stride, count, 0);
  const vec *values = add_offset(b, root);
  for (int64_t i = 0; i < count * b->width; i++)
    flows[i] = masked(values[i] != -(real)INFINITY, flows[i]);
}

void GANN_VARIANT(gann_spn_walk_down)(const block *b, int first, int end, const gann_tensor *grad,
                                      const gann_tensor *flows_or_null) {
  const int64_t stride = b->graph->flow_count;
  for (int n = end - 1; n >= first; n--) {
    const spn_node *node = &b->graph->nodes[n];
    GANN_VARIANT(gann_spn_walk_up)(b, b->layouts[n].segment_first, n, NULL);
    if (node->root >= 0) seed_root(b, node, grad);
    if (flows_or_null && node->kind == SPN_LEAVES) GANN_VARIANT(gann_spn_write_rows)
    (b, rows_of(b, flows_or_null, stride) + node->flow, stride, flows_of(b, node), node->channels);
    node_backward(b, node);
  }
}
