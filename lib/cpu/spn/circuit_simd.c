// The tuned kernels for circuits. Threads share out blocks of rows and, where the circuit has them,
// its branches: see layout.h.
#include <omp.h>

#include "core/memory.h"
#include "cpu/spn/tuned.h"
#include "cpu/tasks.h"

// The largest sizes among a graph's nodes.
typedef struct extents {
  int64_t channels, inputs, terms;
  int64_t observation_entries; // for a reading
} extents;

static extents measure(const spn_graph *graph) {
  extents most = {0};
  for (const spn_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
    most.channels = gann_max(most.channels, node->channels);
    if (node->kind != SPN_SUM) continue;
    most.inputs = gann_max(most.inputs, node->inputs);
    most.terms = gann_max(most.terms, spn_term_count(node));
  }
  for (int i = 0; i < graph->leaf_count; i++) {
    const spn_leaf *leaf = &graph->leaves[i];
    int64_t each = spn_needs_doubles(leaf) ? sizeof(double) / sizeof(real) : needs_observing(leaf);
    most.observation_entries = gann_max(most.observation_entries, OBSERVATIONS * each);
  }
  return most;
}

// One call of a kernel: its arguments, and how its work is shared out.
typedef struct task {
  const gann_spn_pass *pass;
  const gann_tensor *out, *grad, *x_grad, *flows;
  const gann_spn_completion *completion;
  const real *peaks;
  extents most;
  gann_spn_layout layout;
  vec *saved;        // what each block stores, if that is in a workspace
  vec *branch_flows; // the flows that the trunk sends to the branches, for each block
  real *copies;      // of the statistics, for each shard but the first, which adds to `out`
  int threads;
  int64_t width, blocks, copy_stride;
} task;

static void release_task(task *t) { gann_spn_release_layout(&t->layout); }
#define AUTO_TASK __attribute__((cleanup(release_task)))

static gann_status plan(task *t, const gann_spn_pass *pass) {
  const spn_graph *graph = pass->model->host_graph;
  const int64_t rows = pass->x->shape.sizes[0];
  t->pass = pass;
  t->most = measure(graph);
  t->threads = gann_threads_for(gann_round_up(rows, LANES) *
                                (graph->value_count + graph->table_size / LANES));
  // Each thread gets as few blocks as it can, and they are as narrow as that allows.
  int64_t vectors = gann_ceil_div(rows, (int64_t)t->threads * LANES);
  t->width = gann_round_up(gann_ceil_div(vectors, gann_ceil_div(vectors, MAX_WIDTH)), 2);
  t->blocks = gann_ceil_div(rows, t->width * LANES);
  return gann_spn_start_layout(&t->layout, graph);
}

static vec *take(vec *memory, int64_t *used, int64_t vectors) {
  *used += vectors;
  return memory ? memory + *used - vectors : NULL;
}

// Lays out what a block stores for the backward pass, and returns its size in vectors. Without
// memory, this and lay_out only measure.
static int64_t lay_out_stored(block *b, vec *memory, const task *t) {
  const spn_graph *graph = t->pass->model->host_graph;
  int64_t used = 0;
  b->columns = take(memory, &used, graph->columns * t->width);
  b->observation_entries = t->most.observation_entries;
  b->observations = take(memory, &used, graph->reading_count * b->observation_entries * t->width);
  b->stored = take(memory, &used, t->layout.stored * t->width);
  b->finite = (bool *)take(memory, &used, gann_ceil_div(graph->columns, sizeof(vec)));
  b->linear = (bool *)take(memory, &used, gann_ceil_div(graph->node_count, sizeof(vec)));
  return gann_round_up(used, 8); // no two threads write to one cache line
}

static int64_t stored_vectors(const task *t) { return lay_out_stored(&(block){0}, NULL, t); }

// Lays out a thread's own memory, and returns its size in vectors.
static int64_t lay_out(block *b, vec *memory, const task *t) {
  const spn_model *model = &t->pass->model->on_device;
  const spn_graph *graph = &model->graph;
  const extents most = t->most;
  const int64_t width = t->width;
  *b = (block){.pass = t->pass,
               .model = model,
               .graph = graph,
               .parameters = model->parameters.data,
               .tables = model->tables.data,
               .peaks = t->peaks,
               .layouts = t->layout.nodes,
               .width = width};
  int64_t used = t->saved ? 0 : lay_out_stored(b, memory, t);
  if (t->x_grad) b->column_grads = take(memory, &used, graph->columns * width);
  b->temporary = take(memory, &used, t->layout.temporary * width);
  if (t->grad) b->flows = take(memory, &used, graph->stack_size * width);
  b->shifts = take(memory, &used, 2 * most.terms * width);
  b->factors = take(memory, &used, 2 * most.terms * width);
  b->term_tops = take(memory, &used, most.terms * width);
  // Enough for both sides of a term, or for dropout's draws, which come in fours.
  b->channels = take(memory, &used, (2 * most.channels + 2) * width);
  b->sides = take(memory, &used, 2 * most.channels * width);
  b->pairs = take(memory, &used, most.channels * width);
  b->by_row =
      (real *)take(memory, &used, gann_ceil_div(most.channels, LANES) * (width * LANES + 1));
  b->logs = take(memory, &used, most.inputs);
  if (t->completion)
    b->choices = (int32_t *)take(memory, &used, gann_ceil_div(graph->node_count, LANES));
  return gann_round_up(used, 8);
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

// A stage has a job for each part of the circuit and each shard, a range of blocks. A thread starts
// on the same parts in each stage, and then helps the others; the shards' statistics are added in
// a fixed order, so that the result does not depend on it.
typedef struct stage {
  void (*run)(const task *t, const block *b, int64_t part);
  int64_t parts, shards;
} stage;

static void run_job(const task *t, const stage *s, block *b, int64_t part, int64_t shard) {
  const int64_t lanes = lanes_of(b), rows = t->pass->x->shape.sizes[0];
  const int64_t first = shard * t->blocks / s->shards, end = (shard + 1) * t->blocks / s->shards;
  if (t->grad) b->statistics = shard ? t->copies + (shard - 1) * t->copy_stride : gann_data(t->out);
  for (b->index = first; b->index < end; b->index++) {
    b->first_row = b->index * lanes;
    b->rows = gann_min(lanes, rows - b->first_row);
    b->clears_statistics = b->index == first;
    if (t->saved) lay_out_stored(b, t->saved + b->index * stored_vectors(t), t);
    s->run(t, b, part);
  }
}

typedef struct staging {
  const task *task;
  const stage *stage;
  vec *memory; // (threads, size)
  int64_t size;
  int level; // of OpenMP's nesting, outside the stage's own team
} staging;

static void start_job(void *context, int64_t job) {
  const staging *s = context;
  const int member = omp_get_level() > s->level ? omp_get_thread_num() : 0;
  block b;
  lay_out(&b, s->memory + member * s->size, s->task);
  unsigned former_mode = flush_to_zero(FLUSH_ON);
  run_job(s->task, s->stage, &b, job / s->stage->shards, job % s->stage->shards);
  flush_to_zero(former_mode);
}

static gann_status run_stages(const task *t, const stage *stages, int count) {
  int64_t size = lay_out(&(block){0}, NULL, t), most_jobs = 1;
  for (int i = 0; i < count; i++)
    most_jobs = gann_max(most_jobs, stages[i].parts * stages[i].shards);
  const int threads = (int)gann_min(t->threads, most_jobs);
  GANN_AUTO_FREE vec *memory = NULL;
  GANN_ALLOC(memory, threads * size);
  for (const stage *s = stages; s < stages + count; s++)
    gann_run_tasks(threads, s->parts * s->shards, start_job,
                   &(staging){t, s, memory, size, omp_get_level()});
  return GANN_OK;
}

// Enough shards that the largest job is a quarter of one thread's work; at most one for each block.
static int64_t count_shards(const task *t) {
  if (t->threads == 1) return 1;
  return gann_min(t->blocks, (int64_t)ceil(4 * t->threads * t->layout.largest_part));
}

// Lays the values out for a workspace, and gives its shape. Returns false if it would be too large,
// so that memory stops growing with the batch; a backward pass then starts with its own walk up.
static bool plan_workspace(gann_shape *shape, task *t) {
  enum { SEGMENT_BYTES = 256 << 10, BYTES_PER_PRODUCT = 1 << 20, MOST_BYTES = 256 << 20 };
  const spn_graph *graph = t->pass->model->host_graph;
  const int64_t entry_bytes = t->width * (int64_t)sizeof(vec);
  // The more multiplications a value takes, the more of them are worth keeping.
  int64_t budget =
      gann_min(MOST_BYTES, BYTES_PER_PRODUCT * (1 + graph->table_size / graph->value_count));
  bool stores_all = graph->value_count * entry_bytes <= budget / t->blocks;
  gann_spn_find_branches(&t->layout, graph);
  gann_spn_cut_segments(&t->layout, graph, stores_all ? 0 : SEGMENT_BYTES / entry_bytes);
  *shape = *GANN_SHAPE(t->blocks, t->width, stored_vectors(t) / t->width + 1, LANES);
  return stored_vectors(t) * (int64_t)sizeof(vec) <= MOST_BYTES / t->blocks;
}

static void load(const task *t, const block *b, int64_t part) {
  (void)t, (void)part;
  GANN_VARIANT(gann_spn_load_block)(b);
}

static void ascend_branch(const task *t, const block *b, int64_t part) {
  GANN_VARIANT(gann_spn_walk_up)
  (b, t->layout.branches[part].first, t->layout.branches[part].root + 1, NULL);
}

static void ascend_trunk(const task *t, const block *b, int64_t part) {
  (void)part;
  if (t->layout.branch_count == 0) GANN_VARIANT(gann_spn_load_block)(b);
  int first = 0;
  for (int i = 0; i < t->layout.branch_count; i++) {
    GANN_VARIANT(gann_spn_walk_up)(b, first, t->layout.branches[i].first, NULL);
    first = t->layout.branches[i].root + 1;
  }
  GANN_VARIANT(gann_spn_walk_up)(b, first, b->graph->node_count, t->out);
}

static gann_status forward(const gann_tensor *out, gann_tensor *workspace_or_null,
                           const gann_spn_pass *pass) {
  AUTO_TASK task t = {.out = out};
  GANN_TRY(plan(&t, pass));
  // Branches need a workspace, which is worth making if the blocks alone leave threads idle.
  GANN_AUTO gann_tensor own = {0};
  gann_tensor *workspace = workspace_or_null || t.blocks >= t.threads ? workspace_or_null : &own;
  gann_shape shape;
  if (workspace && plan_workspace(&shape, &t)) {
    GANN_TRY(gann_new(workspace, out, &shape));
    t.saved = gann_data(workspace);
  } else {
    gann_spn_store_nothing(&t.layout, pass->model->host_graph);
  }
  const stage stages[] = {{load, 1, t.blocks},
                          {ascend_branch, t.layout.branch_count, count_shards(&t)},
                          {ascend_trunk, 1, t.blocks}};
  return t.layout.branch_count ? run_stages(&t, stages, 3) : run_stages(&t, &stages[2], 1);
}

// Copies the flows of a branch's root to `branch_flows`, for the branch's job, or back from there.
static void copy_branch_flows(const task *t, const block *b, const gann_spn_branch *branch,
                              bool back) {
  const spn_node *root = &b->graph->nodes[branch->root];
  vec *waiting = t->branch_flows + (b->index * t->layout.branch_flows + branch->flows) * b->width;
  memcpy(back ? flows_of(b, root) : waiting, back ? waiting : flows_of(b, root),
         root->channels * b->width * sizeof(vec));
}

static void descend_trunk(const task *t, const block *b, int64_t part) {
  (void)part;
  const int64_t columns = b->graph->columns;
  int end = b->graph->node_count;
  if (!t->saved) {
    GANN_VARIANT(gann_spn_load_block)(b);
    GANN_VARIANT(gann_spn_walk_up)(b, 0, end, NULL);
  }
  if (t->x_grad) fill(b->column_grads, columns * b->width, 0);
  for (int i = t->layout.branch_count - 1; i >= 0; i--) {
    GANN_VARIANT(gann_spn_walk_down)(b, t->layout.branches[i].root + 1, end, t->grad, t->flows);
    copy_branch_flows(t, b, &t->layout.branches[i], false);
    end = t->layout.branches[i].first;
  }
  GANN_VARIANT(gann_spn_walk_down)(b, 0, end, t->grad, t->flows);
  if (t->x_grad) GANN_VARIANT(gann_spn_write_rows)
  (b, rows_of(b, t->x_grad, columns), columns, b->column_grads, columns);
}

static void descend_branch(const task *t, const block *b, int64_t part) {
  const gann_spn_branch *branch = &t->layout.branches[part];
  copy_branch_flows(t, b, branch, true);
  GANN_VARIANT(gann_spn_walk_down)(b, branch->first, branch->root + 1, t->grad, t->flows);
}

static void add_copies(const task *t, int64_t count) {
  real *out = gann_data(t->out);
  const int64_t size = gann_numel(t->out);
#pragma omp parallel for num_threads(gann_team_for(count *size))
  for (int64_t i = 0; i < size; i += LANES) {
    vec total = vec_load_up_to(out + i, size - i);
    for (int64_t k = 0; k < count; k++)
      total += vec_load_up_to(t->copies + k * t->copy_stride + i, size - i);
    vec_store_up_to(out + i, total, size - i);
  }
}

static gann_status backward(const gann_tensor *statistics, const gann_tensor *x_grad_or_null,
                            const gann_tensor *flows_or_null, const gann_spn_pass *pass,
                            const gann_tensor *workspace, const gann_tensor *grad) {
  AUTO_TASK task t = {
      .out = statistics, .grad = grad, .x_grad = x_grad_or_null, .flows = flows_or_null};
  GANN_TRY(plan(&t, pass));
  // The blocks differ if the level or the thread count has changed since the forward pass.
  gann_shape shape;
  if (gann_is_live(workspace) && plan_workspace(&shape, &t) &&
      gann_same_shape(&workspace->shape, &shape))
    t.saved = gann_data(workspace);
  else
    gann_spn_cut_segments(&t.layout, pass->model->host_graph, 0);
  // Branches may read the same column, and so would race for its gradient.
  if (!t.saved || t.x_grad) gann_spn_join_branches(&t.layout);

  // A shard costs a copy of the statistics, so a thread has several only if those are small.
  t.copy_stride = gann_round_up(gann_numel(statistics), 64);
  int64_t shards_each = (INT64_C(2) << 20) / ((t.copy_stride + 1) * (int64_t)sizeof(real));
  int64_t shards = gann_min(count_shards(&t), t.threads * gann_max(shards_each, 1));
  GANN_AUTO_FREE real *copies = NULL;
  GANN_AUTO_FREE vec *branch_flows = NULL;
  GANN_ALLOC(copies, (shards - 1) * t.copy_stride);
  GANN_ALLOC(branch_flows, t.blocks * t.layout.branch_flows * t.width);
  t.copies = copies;
  t.branch_flows = branch_flows;
  const stage stages[] = {{descend_trunk, 1, shards},
                          {descend_branch, t.layout.branch_count, shards}};
  GANN_TRY(run_stages(&t, stages, t.layout.branch_count ? 2 : 1));
  if (shards > 1) add_copies(&t, shards - 1);
  return GANN_OK;
}

static void complete_block(const task *t, const block *b, int64_t part) {
  ascend_trunk(t, b, part);
  for (int n = 0; n < b->graph->node_count; n++) // the descent reads logs
    logs_of(b, &b->graph->nodes[n], values_of(b, &b->graph->nodes[n]));
  for (int64_t r = 0; r < b->rows; r++)
    gann_spn_complete_row(t->completion, t->pass, b->first_row + r, lane_of(b, b->stored, r),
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
  AUTO_TASK task t = {.completion = &completion, .peaks = peaks};
  GANN_TRY(plan(&t, pass));
  gann_spn_cut_segments(&t.layout, pass->model->host_graph, 0);
  return run_stages(&t, &(stage){complete_block, 1, t.blocks}, 1);
}

const gann_spn_kernels GANN_VARIANT(gann_spn_tuned) = {.prepare = GANN_VARIANT(gann_spn_prepare),
                                                       .forward = forward,
                                                       .backward = backward,
                                                       .gradient = GANN_VARIANT(gann_spn_gradient),
                                                       .maximize = GANN_VARIANT(gann_spn_fit),
                                                       .complete = complete};
