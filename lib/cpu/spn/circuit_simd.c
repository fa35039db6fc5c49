// The tuned kernels for circuits. Threads share out blocks of rows, and each takes its block
// through the nodes in depth-first order, which finds a node's children still in the cache.
#include <omp.h>

#include "core/memory.h"
#include "cpu/spn/block_leaves.h"
#include "cpu/spn/block_products.h"
#include "cpu/spn/block_sums.h"
#include "cpu/spn/tables.h"

static void node_forward(const block *b, const spn_node *node) {
  switch (node->kind) {
  case SPN_INPUT:
    memcpy(values_of(b, node), b->columns + node->first * b->width,
           node->channels * b->width * sizeof(vec));
    fill(offset_of(b, node), b->width, 0);
    set_linear(b, node, false);
    break;
  case SPN_LEAVES: leaves_forward(b, node); break;
  case SPN_PRODUCT: product_forward(b, node); break;
  case SPN_CROSS: cross_forward(b, node); break;
  case SPN_DROPOUT: dropout_forward(b, node); break;
  case SPN_SUM: (b->peaks ? max_product_forward : sum_forward)(b, node);
  }
}

static void node_backward(const block *b, const spn_node *node) {
  const vec *flows = flows_of(b, node);
  size_t bytes = node->channels * b->width * sizeof(vec);
  switch (node->kind) {
  case SPN_INPUT:
    if (b->column_grads) memcpy(b->column_grads + node->first * b->width, flows, bytes);
    break;
  case SPN_LEAVES: leaves_backward(b, node); break;
  case SPN_CROSS:
    split_cross_flows(b, flows, spn_child(b->graph, node, 0), spn_child(b->graph, node, 1));
    break;
  case SPN_SUM: sum_backward(b, node); break;
  default:
    for (int i = 0; i < node->count; i++)
      memcpy(flows_of(b, spn_child(b->graph, node, i)), flows, bytes);
  }
}

// A root's whole logs, in `channels`.
static const vec *add_offset(const block *b, const spn_node *root) {
  const vec *values = logs_of(b, root, b->channels), *offset = offset_of(b, root);
  for (int64_t c = 0; c < root->channels; c++)
    for (int64_t v = 0; v < b->width; v++)
      b->channels[c * b->width + v] = values[c * b->width + v] + offset[v];
  return b->channels;
}

static void walk_up(const block *b, const gann_tensor *out_or_null) {
  const spn_graph *graph = b->graph;
  for (const spn_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
    node_forward(b, node);
    if (out_or_null && node->root >= 0)
      store_entries(b, add_offset(b, node), out_or_null, graph->roots * graph->channels,
                    node->root * graph->channels, graph->channels);
  }
}

static void seed_root(const block *b, const spn_node *root, const gann_tensor *grad) {
  const int64_t count = root->channels;
  vec *flows = flows_of(b, root);
  load_entries(b, flows, grad, b->graph->roots * count, root->root * count, count, 0);
  const vec *values = add_offset(b, root);
  for (int64_t i = 0; i < count * b->width; i++)
    flows[i] = masked(values[i] != -(real)INFINITY, flows[i]);
}

// One call of a kernel: its arguments, and how its rows are shared out.
typedef struct task {
  const gann_spn_pass *pass;
  void (*run)(const struct task *task, const block *b);
  const gann_tensor *out, *grad, *x_grad, *flows;
  const gann_spn_completion *completion;
  const real *peaks;
  gann_spn_layout layout;
  vec *saved;       // each block's `kept` and `linear`, if they are in a workspace
  real *statistics; // for each share

  // A share is a run of blocks. Threads take shares as they come free, so that a slow core holds up
  // no other, and the statistics still add up in one order.
  int threads;
  int64_t width, blocks, shares, statistics_stride;
} task;

static void release_task(task *t) { gann_free(t->layout.places); }
#define AUTO_TASK __attribute__((cleanup(release_task)))

static gann_status plan(task *t, const gann_spn_pass *pass) {
  const spn_graph *graph = pass->model->host_graph;
  int64_t rows = pass->x->shape.sizes[0];
  int threads = gann_threads_for(rows * (graph->slot_count + graph->table_size / LANES));
  // Each thread gets as few blocks as it can, and they are as narrow as that allows.
  int64_t vectors = gann_ceil_div(rows, (int64_t)threads * LANES);
  t->pass = pass;
  t->width = gann_round_up(gann_ceil_div(vectors, gann_ceil_div(vectors, MAX_WIDTH)), 2);
  t->shares = t->blocks = gann_ceil_div(rows, t->width * LANES);
  t->threads = (int)gann_min(threads, t->blocks);
  t->statistics_stride = gann_round_up(graph->table_size + LANES, 64);
  GANN_ALLOC(t->layout.places, graph->node_count);
  return GANN_OK;
}

// The largest sizes among a graph's nodes.
typedef struct extents {
  int64_t channels, inputs, terms, chunk_columns;
} extents;

static extents measure(const spn_graph *graph) {
  extents most = {0};
  for (const spn_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
    most.channels = gann_max(most.channels, node->channels);
    if (node->kind != SPN_SUM) continue;
    most.inputs = gann_max(most.inputs, node->inputs);
    most.terms = gann_max(most.terms, spn_term_count(node));
    most.chunk_columns = gann_max(most.chunk_columns, node->channels);
  }
  return most;
}

static vec *take(vec *memory, int64_t *used, int64_t vectors) {
  *used += vectors;
  return memory ? memory + *used - vectors : NULL;
}

// How many entries hold a flag for each node.
static int64_t flag_entries(const spn_graph *graph, int64_t width) {
  return gann_ceil_div(graph->node_count, width * (int64_t)sizeof(vec));
}

// Lays a thread's block out in `memory`, and returns its size in vectors. Without memory, it only
// measures.
static int64_t lay_out(block *b, vec *memory, const task *t, extents most) {
  const spn_model *model = &t->pass->model->on_device;
  const spn_graph *graph = &model->graph;
  const int64_t width = t->width;
  *b = (block){.pass = t->pass,
               .model = model,
               .graph = graph,
               .parameters = model->parameters.data,
               .tables = model->tables.data,
               .peaks = t->peaks,
               .places = t->layout.places,
               .width = width};
  int64_t used = 0;
  b->columns = take(memory, &used, graph->columns * width);
  if (t->x_grad) b->column_grads = take(memory, &used, graph->columns * width);
  if (graph->leaf_count)
    b->observations = take(memory, &used, graph->columns * OBSERVATIONS * width);
  b->passing = take(memory, &used, t->layout.passing * width);
  if (!t->saved) b->kept = take(memory, &used, t->layout.kept * width);
  if (!t->saved) b->linear = (bool *)take(memory, &used, flag_entries(graph, width) * width);
  if (t->grad) b->flows = take(memory, &used, graph->transient_count * width);
  b->shifts = take(memory, &used, 2 * most.terms * width);
  b->factors = take(memory, &used, 2 * most.terms * width);
  b->term_tops = take(memory, &used, most.terms * width);
  // Room for both sides of a term, or for lots in whole fours.
  b->channels = take(memory, &used, (2 * most.channels + 2) * width);
  b->by_row = (real *)take(memory, &used, gann_round_up(most.channels, LANES) * width);
  b->inputs = take(memory, &used, most.inputs * width);
  b->chunk = (real *)take(memory, &used, CHUNK * gann_ceil_div(most.chunk_columns, LANES));
  b->logs = take(memory, &used, most.inputs);
  if (t->completion)
    b->choices = (int32_t *)take(memory, &used, gann_ceil_div(graph->node_count, LANES));
  return gann_round_up(used, 8); // no two threads write to one cache line
}

// Results too small to be normal numbers count for nothing here, and are very slow on some CPUs.
static unsigned flush_to_zero(unsigned mode) {
#ifdef __x86_64__
  unsigned former = _MM_GET_FLUSH_ZERO_MODE();
  _MM_SET_FLUSH_ZERO_MODE(mode);
  return former;
#else
  return mode;
#endif
}

enum { FLUSH_ON = 0x8000 };

static void run_share(const task *t, block *b, int64_t share) {
  const spn_graph *graph = b->graph;
  const int64_t lanes = lanes_of(b), rows = t->pass->x->shape.sizes[0];
  if (t->statistics) {
    b->statistics = t->statistics + share * t->statistics_stride;
    memset(b->statistics, 0, t->statistics_stride * sizeof(real));
  }
  unsigned former_mode = flush_to_zero(FLUSH_ON);
  for (int64_t i = share * t->blocks / t->shares; i < (share + 1) * t->blocks / t->shares; i++) {
    b->first_row = i * lanes;
    b->rows = gann_min(lanes, rows - b->first_row);
    if (t->saved) {
      b->kept = t->saved + i * (t->layout.kept + flag_entries(graph, b->width)) * b->width;
      b->linear = (bool *)(b->kept + t->layout.kept * b->width);
    }
    load_entries(b, b->columns, t->pass->x, graph->columns, 0, graph->columns,
                 graph->leaf_count ? NAN : 0);
    observe_columns(b);
    t->run(t, b);
  }
  flush_to_zero(former_mode);
}

static gann_status run_task(const task *t) {
  extents most = measure(t->pass->model->host_graph);
  int64_t size = lay_out(&(block){0}, NULL, t, most);
  GANN_AUTO_FREE vec *memory = NULL;
  GANN_ALLOC(memory, t->threads * size);
#pragma omp parallel num_threads(t->threads)
  {
    block b;
    lay_out(&b, memory + omp_get_thread_num() * size, t, most);
#pragma omp for schedule(dynamic) nowait
    for (int64_t share = 0; share < t->shares; share++) run_share(t, &b, share);
  }
  return GANN_OK;
}

// Lays the values out for a forward pass that hands them to a backward pass, and gives the shape
// of that workspace. Returns false if it would be too large, so that memory stops growing with the
// batch; the backward pass then starts with a walk up of its own.
static bool plan_workspace(gann_shape *shape, task *t) {
  enum { PIECE_BYTES = 128 << 10, BYTES_PER_PRODUCT = 1 << 20, MOST_BYTES = 256 << 20 };
  const spn_graph *graph = t->pass->model->host_graph;
  const int64_t entry_bytes = t->width * (int64_t)sizeof(vec);
  // The more multiplications a value takes, the more of them are worth keeping.
  int64_t budget =
      gann_min(MOST_BYTES, BYTES_PER_PRODUCT * (1 + graph->table_size / graph->slot_count));
  bool keeps_all = graph->slot_count * entry_bytes <= budget / t->blocks;
  gann_spn_place_pieces(&t->layout, graph, keeps_all ? 0 : PIECE_BYTES / entry_bytes);
  *shape = *GANN_SHAPE(t->blocks, t->layout.kept + flag_entries(graph, t->width), t->width, LANES);
  return t->layout.kept * entry_bytes <= MOST_BYTES / t->blocks;
}

static void forward_block(const task *t, const block *b) { walk_up(b, t->out); }

static gann_status forward(const gann_tensor *out, gann_tensor *workspace_or_null,
                           const gann_spn_pass *pass) {
  AUTO_TASK task t = {.run = forward_block, .out = out};
  GANN_TRY(plan(&t, pass));
  gann_shape shape;
  if (workspace_or_null && plan_workspace(&shape, &t)) {
    GANN_TRY(gann_new(workspace_or_null, out, &shape));
    t.saved = gann_data(workspace_or_null);
  } else {
    gann_spn_place_passing(&t.layout, pass->model->host_graph);
  }
  return run_task(&t);
}

static void backward_block(const task *t, const block *b) {
  const spn_graph *graph = b->graph;

  if (!t->saved) walk_up(b, NULL);
  if (t->x_grad) fill(b->column_grads, graph->columns * b->width, 0);
  for (int n = graph->node_count - 1; n >= 0; n--) {
    const spn_node *node = &graph->nodes[n];

    for (int inner = b->places[n].first_redo; inner < n; inner++)
      node_forward(b, &graph->nodes[inner]);
    if (node->root >= 0) seed_root(b, node, t->grad);
    if (t->flows && node->kind == SPN_LEAVES)
      store_entries(b, flows_of(b, node), t->flows, graph->flow_count, node->flow, node->channels);
    node_backward(b, node);
  }
  if (t->x_grad) store_entries(b, b->column_grads, t->x_grad, graph->columns, 0, graph->columns);
}

static gann_status backward(const gann_tensor *statistics, const gann_tensor *x_grad_or_null,
                            const gann_tensor *flows_or_null, const gann_spn_pass *pass,
                            const gann_tensor *workspace, const gann_tensor *grad) {
  AUTO_TASK task t = {
      .run = backward_block, .grad = grad, .x_grad = x_grad_or_null, .flows = flows_or_null};
  GANN_TRY(plan(&t, pass));
  // The blocks differ if the level or the thread count has changed since the forward pass.
  gann_shape shape;
  if (gann_is_live(workspace) && plan_workspace(&shape, &t) &&
      gann_same_shape(&workspace->shape, &shape))
    t.saved = gann_data(workspace);
  else
    gann_spn_place_pieces(&t.layout, pass->model->host_graph, 0);

  // A share costs a copy of the statistics, so a thread has several only if those are small.
  int64_t shares_each =
      gann_min(4, (INT64_C(2) << 20) / (t.statistics_stride * (int64_t)sizeof(real)));
  t.shares = gann_min(t.blocks, t.threads > 1 ? t.threads * gann_max(shares_each, 1) : 1);
  GANN_AUTO_FREE real *shares = NULL;
  GANN_ALLOC(shares, t.shares * t.statistics_stride);
  t.statistics = shares;
  GANN_TRY(run_task(&t));

  real *out = gann_data(statistics);
  const int64_t size = gann_numel(statistics);
#pragma omp parallel for num_threads(gann_threads_for(t.shares *size))
  for (int64_t i = 0; i < size; i += LANES) {
    vec total = {0};
    for (int64_t k = 0; k < t.shares; k++) total += vec_load(shares + k * t.statistics_stride + i);
    vec_store_up_to(out + i, total, size - i);
  }
  return GANN_OK;
}

static void complete_block(const task *t, const block *b) {
  walk_up(b, NULL);
  for (int n = 0; n < b->graph->node_count; n++) // the descent reads logs
    logs_of(b, &b->graph->nodes[n], values_of(b, &b->graph->nodes[n]));
  for (int64_t r = 0; r < b->rows; r++)
    gann_spn_complete_row(t->completion, t->pass, b->first_row + r, lane_of(b, b->kept, r),
                          b->choices);
}

static void find_peaks(real *peaks, const spn_model *model) {
  for (int i = 0; i < model->graph.leaf_count; i++) {
    const spn_leaf *leaf = &model->graph.leaves[i];
    for (int c = 0; leaf->family != GANN_SPN_MULTIVARIATE_NORMAL && c < leaf->channels; c++)
      peaks[leaf->table + c] =
          (real)spn_log_density_at(model, leaf, c, spn_leaf_mode(model, leaf, c));
  }
}

static gann_status complete(const gann_tensor *out, const gann_tensor *scores,
                            const gann_spn_pass *pass, const gann_tensor *log_prior,
                            bool most_probable) {
  GANN_AUTO_FREE real *peaks = NULL;
  if (most_probable) {
    GANN_ALLOC(peaks, pass->model->host_graph->table_size);
    find_peaks(peaks, &pass->model->on_device);
  }
  gann_spn_completion completion = {out, scores, log_prior, most_probable};
  AUTO_TASK task t = {.run = complete_block, .completion = &completion, .peaks = peaks};
  GANN_TRY(plan(&t, pass));
  gann_spn_place_pieces(&t.layout, pass->model->host_graph, 0);
  return run_task(&t);
}

const gann_spn_kernels GANN_VARIANT(gann_spn_tuned) = {.prepare = prepare,
                                                       .forward = forward,
                                                       .backward = backward,
                                                       .gradient = gradient,
                                                       .complete = complete};
