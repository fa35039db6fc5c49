// The reference kernels for circuits: a row at a time, on logs, in double precision.
#include <string.h>

#include "core/memory.h"
#include "cpu/spn/variants.h"
#include "spn/descent.h"

void gann_spn_prepare_leaf(const gann_spn_job *job, const spn_leaf *leaf) {
  for (int c = 0; c < leaf->channels; c++) spn_prepare_leaf(job->model, leaf, c);
}

static void prepare_sum(const gann_spn_job *job, const spn_node *sum) {
  for (int c = 0; c < sum->channels; c++) spn_prepare_sum(job->model, sum, c);
}

static gann_status prepare(const gann_spn_model *model) {
  return gann_spn_do(&(gann_spn_job){
      .leaf = gann_spn_prepare_leaf, .sum = prepare_sum, .model = &model->on_device});
}

void gann_spn_leaf_gradient(const gann_spn_job *job, const spn_leaf *leaf) {
  for (int c = 0; c < leaf->channels; c++)
    spn_leaf_gradient(job->out, job->model, leaf, c, job->statistics);
}

static void sum_gradient(const gann_spn_job *job, const spn_node *sum) {
  for (int c = 0; c < sum->channels; c++)
    spn_sum_gradient(job->out, job->model, sum, c, job->statistics);
}

static gann_status gradient(const gann_tensor *out, const gann_spn_model *model,
                            const gann_tensor *statistics) {
  return gann_spn_do(&(gann_spn_job){.leaf = gann_spn_leaf_gradient,
                                     .sum = sum_gradient,
                                     .model = &model->on_device,
                                     .out = gann_spn_array(out),
                                     .statistics = gann_spn_array(statistics)});
}

// One row's values and flows, both by `value_index`.
typedef struct walk {
  const gann_spn_pass *pass;
  const spn_model *model;
  const spn_graph *graph;
  bool most_probable;
  int64_t row;
  spn_array x;
  double *values, *flows, *x_grad;
} walk;

static void release_walk(walk *w) { gann_free(w->values); }
#define AUTO_WALK __attribute__((cleanup(release_walk)))

static gann_status start_walk(walk *w, const gann_spn_pass *pass) {
  w->pass = pass;
  w->model = &pass->model->on_device;
  w->graph = &w->model->graph;
  GANN_ALLOC(w->values, 2 * w->graph->value_count + w->graph->columns);
  w->flows = w->values + w->graph->value_count;
  w->x_grad = w->flows + w->graph->value_count;
  return GANN_OK;
}

// The log of a sum's weighted input.
static double weighted_input(const walk *w, const spn_node *sum, int input, int channel) {
  spn_source from = spn_source_of(w->graph, sum, input);
  return spn_log_weight(w->model, sum, input, channel) +
         w->values[from.term.left->value_index + from.left] +
         (from.term.right ? w->values[from.term.right->value_index + from.right] : 0);
}

static double sum_value(const walk *w, const spn_node *sum, int channel) {
  double top = -INFINITY, total = 0;
  for (int i = 0; i < sum->inputs; i++) {
    double input = weighted_input(w, sum, i, channel);
    if (input > top || isnan(input)) top = input;
  }
  if (w->most_probable || top == -INFINITY) return top;
  for (int i = 0; i < sum->inputs; i++) total += exp(weighted_input(w, sum, i, channel) - top);
  return top + log(total);
}

// The index of the value that child i of a product, a cross product or dropout gives to a channel.
static int64_t factor_index(const spn_graph *graph, const spn_node *node, int i, int channel) {
  if (node->kind == SPN_CROSS) {
    int width = spn_child(graph, node, 1)->channels;
    channel = i == 0 ? channel / width : channel % width;
  }
  return spn_child(graph, node, i)->value_index + channel;
}

static double node_value(const walk *w, const spn_node *node, int channel) {
  if (node->kind == SPN_INPUT) return spn_get(w->x, node->first + channel);
  if (node->kind == SPN_SUM) return sum_value(w, node, channel);
  double total = 0;
  for (int i = 0; i < node->count; i++)
    total += node->kind == SPN_LEAVES ? spn_leaf_value(w->model, &w->graph->leaves[node->first + i],
                                                       channel, w->x, w->most_probable)
                                      : w->values[factor_index(w->graph, node, i, channel)];
  return total;
}

static float draw_of(const walk *w, const spn_node *node, int channel) {
  return spn_dropout_draw(spn_dropout_bits(w->pass->key, w->graph, node, w->row, channel), channel);
}

static void drop_channels(const walk *w, const spn_node *node) {
  double *values = w->values + node->value_index;
  float highest = 0;
  for (int c = 0; c < node->channels; c++)
    if (values[c] > -INFINITY) highest = fmaxf(highest, draw_of(w, node, c));
  for (int c = 0; c < node->channels; c++)
    if (draw_of(w, node, c) < fminf((float)node->dropout, highest)) values[c] = -INFINITY;
}

static void walk_up(walk *w, int64_t row) {
  w->row = row;
  w->x = gann_spn_row(w->pass->x, row, w->graph->columns);
  for (int n = 0; n < w->graph->node_count; n++) {
    const spn_node *node = &w->graph->nodes[n];
    for (int c = 0; c < node->channels; c++)
      w->values[node->value_index + c] = node_value(w, node, c);
    w->values[node->value_index + node->channels] = 0; // no offset
    if (node->kind == SPN_DROPOUT) drop_channels(w, node);
  }
}

static gann_status forward(const gann_tensor *out, gann_tensor *workspace_or_null,
                           const gann_spn_pass *pass) {
  (void)workspace_or_null;
  AUTO_WALK walk w = {0};
  GANN_TRY(start_walk(&w, pass));
  for (int64_t row = 0; row < pass->x->shape.sizes[0]; row++) {
    walk_up(&w, row);
    for (int n = 0; n < w.graph->node_count; n++) {
      const spn_node *node = &w.graph->nodes[n];
      for (int c = 0; node->root >= 0 && c < node->channels; c++)
        spn_set(gann_spn_row(out, row * w.graph->roots + node->root, node->channels), c,
                w.values[node->value_index + c]);
    }
  }
  return GANN_OK;
}

// A sum shares its flow among its inputs, in proportion to their weighted probabilities.
static void send_sum_flow(const walk *w, const spn_node *sum, int channel, spn_array statistics) {
  double flow = w->flows[sum->value_index + channel], value = w->values[sum->value_index + channel];
  for (int i = 0; i < sum->inputs; i++) {
    double share = flow * exp(weighted_input(w, sum, i, channel) - value);
    spn_source from = spn_source_of(w->graph, sum, i);
    spn_add(spn_sum_table(statistics, sum, channel), i, share);
    w->flows[from.term.left->value_index + from.left] += share;
    if (from.term.right) w->flows[from.term.right->value_index + from.right] += share;
  }
}

static void send_flow(const walk *w, const spn_node *node, int channel, spn_array statistics) {
  double flow = w->flows[node->value_index + channel];
  if (flow == 0) return;
  if (node->kind == SPN_INPUT) {
    w->x_grad[node->first + channel] = flow;
  } else if (node->kind == SPN_LEAVES) {
    for (int i = 0; i < node->count; i++)
      spn_accumulate_leaf(statistics, (spn_array){w->x_grad, 1, true}, w->model,
                          &w->graph->leaves[node->first + i], channel, w->x, flow);
  } else if (node->kind == SPN_SUM) {
    send_sum_flow(w, node, channel, statistics);
  } else {
    for (int i = 0; i < node->count; i++)
      w->flows[factor_index(w->graph, node, i, channel)] += flow;
  }
}

static void walk_down(const walk *w, spn_array statistics, const gann_tensor *flows_or_null,
                      const gann_tensor *grad) {
  const spn_graph *graph = w->graph;
  memset(w->flows, 0, (graph->value_count + graph->columns) * sizeof *w->flows);
  for (int n = graph->node_count - 1; n >= 0; n--) {
    const spn_node *node = &graph->nodes[n];
    for (int c = 0; c < node->channels; c++) {
      double *flow = &w->flows[node->value_index + c];
      if (node->root >= 0 && w->values[node->value_index + c] != -INFINITY)
        *flow = spn_get(gann_spn_row(grad, w->row * graph->roots + node->root, node->channels), c);
      if (flows_or_null && node->kind == SPN_LEAVES)
        spn_set(gann_spn_row(flows_or_null, w->row, graph->flow_count), node->flow + c, *flow);
      send_flow(w, node, c, statistics);
    }
  }
}

static gann_status backward(const gann_tensor *statistics, const gann_tensor *x_grad_or_null,
                            const gann_tensor *flows_or_null, const gann_spn_pass *pass,
                            const gann_tensor *workspace, const gann_tensor *grad) {
  (void)workspace;
  AUTO_WALK walk w = {0};
  GANN_TRY(start_walk(&w, pass));
  memset(gann_data(statistics), 0, gann_numel(statistics) * gann_dtype_size(statistics->dtype));
  for (int64_t row = 0; row < pass->x->shape.sizes[0]; row++) {
    walk_up(&w, row);
    walk_down(&w, gann_spn_array(statistics), flows_or_null, grad);
    for (int64_t c = 0; x_grad_or_null && c < w.graph->columns; c++)
      spn_set(gann_spn_row(x_grad_or_null, row, w.graph->columns), c, w.x_grad[c]);
  }
  return GANN_OK;
}

static gann_status complete(const gann_tensor *out, const gann_tensor *scores,
                            const gann_spn_pass *pass, const gann_tensor *log_prior,
                            bool most_probable) {
  AUTO_WALK walk w = {.most_probable = most_probable};
  GANN_TRY(start_walk(&w, pass));
  GANN_AUTO_FREE int32_t *channels = NULL;
  GANN_ALLOC(channels, w.graph->node_count);
  gann_spn_completion completion = {out, scores, log_prior, most_probable};
  for (int64_t row = 0; row < pass->x->shape.sizes[0]; row++) {
    walk_up(&w, row);
    gann_spn_complete_row(&completion, pass, row, (spn_array){w.values, 1, true}, channels);
  }
  return GANN_OK;
}

void gann_spn_maximize_leaf(const gann_spn_job *job, const spn_leaf *leaf) {
  for (int c = 0; c < leaf->channels; c++)
    spn_maximize_leaf(job->model, leaf, c, job->statistics, job->step, job->smoothing);
}

static void maximize_sum(const gann_spn_job *job, const spn_node *sum) {
  for (int c = 0; !sum->fixed && c < sum->channels; c++)
    spn_maximize_sum(job->model, sum, c, job->statistics, job->step, job->smoothing);
}

static gann_status maximize(const gann_spn_model *model, const gann_tensor *statistics, double step,
                            double smoothing) {
  return gann_spn_do(&(gann_spn_job){.leaf = gann_spn_maximize_leaf,
                                     .sum = maximize_sum,
                                     .model = &model->on_device,
                                     .statistics = gann_spn_array(statistics),
                                     .step = step,
                                     .smoothing = smoothing});
}

const gann_spn_kernels gann_spn_plain = {.prepare = prepare,
                                         .forward = forward,
                                         .backward = backward,
                                         .gradient = gradient,
                                         .maximize = maximize,
                                         .complete = complete};
