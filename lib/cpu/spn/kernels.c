// The CPU's table of kernels for circuits, and those that need no tuned twin.
#include "core/memory.h"
#include "cpu/spn/variants.h"
#include "cpu/tasks.h"
#include "spn/descent.h"
#include "spn/ranges.h"

typedef struct division {
  const gann_spn_job *job;
  int64_t parts;
} division;

// The same fraction of the leaves and of the nodes, which thus go to the core that evaluates them.
static void do_part(void *context, int64_t part) {
  const gann_spn_job *job = ((const division *)context)->job;
  const spn_graph *graph = &job->model->graph;
  const int64_t parts = ((const division *)context)->parts;
  const int64_t leaves = graph->leaf_count, nodes = job->sum ? graph->node_count : 0;
  for (int64_t i = part * leaves / parts, end = (part + 1) * leaves / parts; i < end; i++)
    job->leaf(job, &graph->leaves[i]);
  for (int64_t n = part * nodes / parts, end = (part + 1) * nodes / parts; n < end; n++)
    if (graph->nodes[n].kind == SPN_SUM) job->sum(job, &graph->nodes[n]);
}

gann_status gann_spn_do(const gann_spn_job *job) {
  enum { PARTS_EACH = 32 };
  const int threads = gann_threads_for(4 * job->model->graph.table_size);
  division d = {job, threads > 1 ? (int64_t)PARTS_EACH * threads : 1};
  gann_run_tasks(threads, d.parts, do_part, &d);
  return GANN_OK;
}

void gann_spn_complete_row(const gann_spn_completion *completion, const gann_spn_pass *pass,
                           int64_t row, spn_array values, int32_t *channels) {
  const spn_model *model = &pass->model->on_device;
  spn_stream stream = spn_stream_of(pass->key, row);
  double score =
      spn_descend(gann_spn_row(completion->out, row, model->graph.columns), model, values,
                  gann_spn_row(completion->log_prior, row, model->graph.channels),
                  completion->most_probable ? NULL : &stream, channels);
  spn_set(gann_spn_array(completion->scores), row, score);
}

static void store_leaf(const gann_spn_job *job, const spn_leaf *leaf) {
  for (int c = 0; c < leaf->channels; c++) spn_store_leaf(job->model, leaf, c);
}

static gann_status store(const gann_spn_model *model) {
  return gann_spn_do(&(gann_spn_job){.leaf = store_leaf, .model = &model->on_device});
}

static void find_row_events(const gann_tensor *out, const gann_spn_pass *pass,
                            const gann_tensor *intervals, int64_t row) {
  const spn_model *model = &pass->model->on_device;
  const spn_graph *graph = &model->graph;
  const int64_t count = intervals->shape.sizes[2];
  const double *own = (const double *)gann_data(intervals) + row * graph->columns * count * 3;
  for (const spn_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
    for (int c = 0; node->kind == SPN_LEAVES && c < node->channels; c++)
      spn_set(
          gann_spn_row(out, row, graph->flow_count), node->flow + c,
          spn_node_event(model, node, c, gann_spn_row(pass->x, row, graph->columns), own, count));
}

static gann_status events(const gann_tensor *out, const gann_spn_pass *pass,
                          const gann_tensor *intervals) {
  GANN_PARALLEL_FOR(gann_threads_for(32 * gann_numel(out)), row, out->shape.sizes[0],
                    find_row_events(out, pass, intervals, row));
  return GANN_OK;
}

// One thread's share of the `summarize` kernel.
typedef struct summary_task {
  const spn_model *model;
  spn_array x, flows, points;
  double *out, *summaries; // the latter has `width` values for each channel
  const int64_t *columns;  // those of `out`, from 1, or NULL for all
  int64_t column_count, width, first_row, end_row;
} summary_task;

static void summarize_column(const summary_task *task, const spn_node *node, const spn_leaf *leaf,
                             int64_t column, int64_t position) {
  const spn_graph *graph = &task->model->graph;
  const int64_t width = task->width;
  bool known = false;
  for (int64_t r = task->first_row; r < task->end_row; r++) {
    spn_array row = spn_slice(task->x, r * graph->columns, 1);
    if (!isnan(spn_get(row, column))) continue;
    for (int c = 0; !known && c < leaf->channels; c++)
      spn_leaf_summary(task->summaries + c * width, task->model, leaf, c, row, column, task->points,
                       width);
    known = leaf->width == 1;

    spn_array flows = spn_slice(task->flows, r * graph->flow_count + node->flow, 1);
    double *restrict cell = task->out + (r * task->column_count + position) * width;
    for (int c = 0; c < leaf->channels; c++) {
      double flow = spn_get(flows, c);
      const double *summary = task->summaries + c * width;
      if (!task->points.data)
        spn_mix_moments(cell, flow, summary[1], summary[2]);
      else
        for (int64_t k = 0; flow != 0 && k < width; k++) cell[k] += flow * summary[k];
    }
  }
}

static void summarize_rows(const summary_task *task) {
  const spn_graph *graph = &task->model->graph;
  for (const spn_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
    for (int i = 0; node->kind == SPN_LEAVES && i < node->count; i++) {
      const spn_leaf *leaf = &graph->leaves[node->first + i];
      for (int64_t column = leaf->column; column < leaf->column + leaf->width; column++) {
        if (!task->columns) summarize_column(task, node, leaf, column, column);
        for (int64_t k = 0; task->columns && k < task->column_count; k++)
          if (task->columns[k] == column + 1) summarize_column(task, node, leaf, column, k);
      }
    }
  }
}

static gann_status summarize(const gann_tensor *out, const gann_spn_pass *pass,
                             const gann_tensor *flows, const gann_tensor *points_or_null,
                             const gann_tensor *columns_or_null) {
  enum { MOST_ROWS = 256 }; // enough to repay a summary, and few enough to stay in the cache
  const spn_graph *graph = pass->model->host_graph;
  const int64_t rows = out->shape.sizes[0], width = out->shape.sizes[2];
  const int threads = gann_threads_for(rows * graph->table_size * width);
  const int64_t step = gann_min(MOST_ROWS, gann_ceil_div(rows, threads));
  int64_t stride = 0;
  for (int i = 0; i < graph->leaf_count; i++)
    stride = gann_max(stride, gann_round_up(graph->leaves[i].channels * width, 8));
  GANN_AUTO_FREE double *summaries = NULL;
  GANN_ALLOC(summaries, threads * stride);
#pragma omp parallel for num_threads(gann_team(threads))
  for (int64_t thread = 0; thread < threads; thread++) {
    for (int64_t first = thread * step; first < rows; first += threads * step)
      summarize_rows(&(summary_task){.model = &pass->model->on_device,
                                     .x = gann_spn_array(pass->x),
                                     .flows = gann_spn_array(flows),
                                     .points = points_or_null ? gann_spn_array(points_or_null)
                                                              : (spn_array){0},
                                     .out = gann_data(out),
                                     .summaries = summaries + thread * stride,
                                     .columns = columns_or_null ? gann_data(columns_or_null) : NULL,
                                     .column_count = out->shape.sizes[1],
                                     .width = width,
                                     .first_row = first,
                                     .end_row = gann_min(first + step, rows)});
  }
  return GANN_OK;
}

static const gann_spn_kernels *variant(const gann_spn_model *model) {
  return gann_kernel_level() == GANN_PLAIN ? &gann_spn_plain
                                           : GANN_PICK(gann_spn_tuned, model->dtype);
}

static gann_status prepare(const gann_spn_model *model) { return variant(model)->prepare(model); }

static gann_status forward(const gann_tensor *out, gann_tensor *workspace_or_null,
                           const gann_spn_pass *pass) {
  return variant(pass->model)->forward(out, workspace_or_null, pass);
}

static gann_status backward(const gann_tensor *statistics, const gann_tensor *x_grad_or_null,
                            const gann_tensor *flows_or_null, const gann_spn_pass *pass,
                            const gann_tensor *workspace, const gann_tensor *grad) {
  return variant(pass->model)
      ->backward(statistics, x_grad_or_null, flows_or_null, pass, workspace, grad);
}

static gann_status gradient(const gann_tensor *out, const gann_spn_model *model,
                            const gann_tensor *statistics) {
  return variant(model)->gradient(out, model, statistics);
}

static gann_status maximize(const gann_spn_model *model, const gann_tensor *statistics, double step,
                            double smoothing) {
  return variant(model)->maximize(model, statistics, step, smoothing);
}

static gann_status complete(const gann_tensor *out, const gann_tensor *scores,
                            const gann_spn_pass *pass, const gann_tensor *log_prior,
                            bool most_probable) {
  return variant(pass->model)->complete(out, scores, pass, log_prior, most_probable);
}

GANN_KERNEL(GANN_CPU, gann_spn_prepare_kernel, prepare);
GANN_KERNEL(GANN_CPU, gann_spn_forward_kernel, forward);
GANN_KERNEL(GANN_CPU, gann_spn_backward_kernel, backward);
GANN_KERNEL(GANN_CPU, gann_spn_gradient_kernel, gradient);
GANN_KERNEL(GANN_CPU, gann_spn_maximize_kernel, maximize);
GANN_KERNEL(GANN_CPU, gann_spn_store_kernel, store);
GANN_KERNEL(GANN_CPU, gann_spn_events_kernel, events);
GANN_KERNEL(GANN_CPU, gann_spn_complete_kernel, complete);
GANN_KERNEL(GANN_CPU, gann_spn_summarize_kernel, summarize);
