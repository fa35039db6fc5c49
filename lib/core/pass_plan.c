// Plans a backward pass: which nodes it needs, in what order, and where each gradient is summed.
#include <stdlib.h>
#include <string.h>

#include "core/memory.h"
#include "core/pass.h"

typedef struct planner {
  gann_pass *pass;
  uint64_t number;
  uint64_t oldest;       // no node that is older than this can lead to a wanted gradient
  bool found_zero;       // a flat history was met, so a gradient of zero is a true answer
  const gann_node *wary; // a terminal with a rival, if one was met
} planner;

static gann_status task_for(gann_task **out, planner *plan, gann_node *node) {
  if (node->pass != plan->number) {
    size_t inputs = node->input_count;
    size_t size = sizeof(gann_task) + (inputs + node->output_count) * sizeof(gann_tensor) +
                  inputs * (sizeof(gann_port) + sizeof(gann_tensor *));
    char *block = NULL;
    GANN_ALLOC(block, (int64_t)size);
    gann_task *task = memset(block, 0, size);
    gann_node_retain(node);
    task->node = node;
    task->earlier = plan->pass->tasks;
    task->next_input = -1;
    task->first_target = GANN_NO_TARGET;
    task->incoming = (gann_tensor *)(task + 1);
    task->input_grads = task->incoming + node->output_count;
    task->ports = (gann_port *)(task->input_grads + inputs);
    task->wanted_grads = (gann_tensor **)(task->ports + inputs);
    plan->pass->tasks = node->task = task;
    node->pass = plan->number;
  }
  *out = node->task;
  return GANN_OK;
}

static bool is_target(const gann_task *task) { return task->first_target != GANN_NO_TARGET; }

// Whether the pass keeps the gradient that arrives here.
static bool keeps_gradient(const planner *plan, const gann_task *task) {
  return is_target(task) || (task->node->collects && plan->pass->flags & GANN_PASS_COLLECTS);
}

static bool is_wanted(const planner *plan, const gann_task *task) {
  return task->sends || keeps_gradient(plan, task);
}

static bool ends_search(const planner *plan, const gann_task *task) {
  return task->node->serial <= plan->oldest ||
         (is_target(task) && plan->pass->flags & GANN_PASS_STOPS);
}

// Lays the task's view over a window on its input. That fails if the strides allow no such view.
static bool look_through(gann_task *task, gann_port base, const gann_window *window) {
  const gann_node *node = task->node;
  gann_tensor input = node->inputs[0], view;
  gann_place_window(&input, window);
  view = input;
  gann_call call = {node->op, node->attributes, GANN_INPUTS(&input), GANN_OUTPUTS(&view)};
  if (node->op && node->op->infer(&call) != GANN_OK) return false;
  task->base = base;
  task->window = gann_window_of(&view);
  return true;
}

// Joins a view to the views before it, as long as nobody wants the gradient of one between.
static void plan_window(const planner *plan, gann_task *task) {
  const gann_op *op = task->node->op;
  if (op && op->kind != GANN_VIEWS) return;
  const gann_task *input = task->ports[0].task;
  if (!input) return;
  if (input->base.task && !keeps_gradient(plan, input) &&
      look_through(task, input->base, &input->window))
    return;
  gann_window whole = gann_whole_window(&task->node->inputs[0].shape);
  look_through(task, task->ports[0], &whole);
}

static gann_status meet_terminal(planner *plan, const gann_node *terminal) {
  GANN_CHECK(!terminal->refusal || terminal->rival, "backward: %s", terminal->refusal);
  if (terminal->rival)
    plan->wary = terminal;
  else
    plan->found_zero = true;
  return GANN_OK;
}

// A depth-first search, with `next` as its stack until a task is finished.
static gann_status add_to_order(planner *plan, gann_task *task) {
  if (task->next_input >= 0) return GANN_OK;
  task->next_input = 0;
  while (task) {
    int i = task->next_input;
    if (i == task->node->input_count || ends_search(plan, task)) {
      gann_task *parent = task->next;
      plan_window(plan, task);
      task->next = plan->pass->order;
      plan->pass->order = task;
      task = parent;
      continue;
    }
    gann_edge edge = task->node->edges[i];
    gann_task *input = NULL;
    if (edge.node && !gann_leads_on(edge.node)) GANN_TRY(meet_terminal(plan, edge.node));
    if (gann_leads_on(edge.node) && edge.node->serial >= plan->oldest)
      GANN_TRY(task_for(&input, plan, edge.node));
    if (input && input->next_input < 0) {
      input->next_input = 0;
      input->next = task;
      task = input;
      continue;
    }
    if (input && is_wanted(plan, input)) {
      task->ports[i] = (gann_port){input, edge.output};
      task->wanted_grads[i] = &task->input_grads[i];
      task->sends = true;
    }
    task->next_input++;
  }
  return GANN_OK;
}

static int compare_ages(const void *a, const void *b) {
  uint64_t first = (*(gann_task *const *)a)->node->serial;
  uint64_t second = (*(gann_task *const *)b)->node->serial;
  return (first > second) - (first < second);
}

// If the graph has writes in place, runs its nodes from the newest to the oldest. A write then
// passes its gradient tensor on before the earlier reads of the same tensor run, and they add into
// it. In another order, each read would allocate a tensor of zeros for its own share.
static gann_status order_writes_first(gann_pass *pass) {
  int64_t count = 0;
  bool has_writes = false;
  for (const gann_task *task = pass->order; task; task = task->next, count++)
    has_writes |= task->node->op && task->node->op->kind == GANN_OVERWRITES;
  if (!has_writes) return GANN_OK;
  GANN_AUTO_FREE gann_task **tasks = NULL;
  GANN_ALLOC(tasks, count);
  for (int64_t i = 0; i < count; i++, pass->order = pass->order->next) tasks[i] = pass->order;
  qsort((void *)tasks, count, sizeof *tasks, compare_ages);
  for (int64_t i = 0; i < count; pass->order = tasks[i++]) tasks[i]->next = pass->order;
  return GANN_OK;
}

gann_status gann_check_saved(const gann_pass *pass, const gann_node *node) {
  GANN_CHECK(!node->spent,
             "backward: an earlier backward freed what %s saved; run the forward pass again, or "
             "give the first backward {retain_graph = true}",
             node->op->name);
  bool composes = pass->flags & GANN_PASS_RECORDS || !node->op->backward;
  for (int i = 0; i < node->input_count + node->output_count + node->workspace_count; i++) {
    const gann_tensor *saved = &node->inputs[i];
    if (i < node->input_count && node->edges[i].saved_for_compose && !composes) continue;
    GANN_CHECK(!saved->storage || saved->version == saved->storage->version,
               "backward: a %s tensor that %s saved was changed in place after the forward pass",
               GANN_SIZES(saved), node->op->name);
  }
  return GANN_OK;
}

static gann_status check_task(const gann_pass *pass, const gann_task *task) {
  const gann_op *op = task->node->op;
  if (!op || !task->sends) return GANN_OK;
  GANN_CHECK(!(pass->flags & GANN_PASS_RECORDS) || op->records_backward || op->compose ||
                 op->kind == GANN_VIEWS,
             "backward: %s has no second derivative, so create_graph cannot pass through it",
             op->name);
  return gann_check_saved(pass, task->node);
}

static gann_status add_targets(planner *plan, const gann_tensor *const *targets) {
  gann_pass *pass = plan->pass;
  uint64_t oldest = UINT64_MAX;
  for (int i = 0; i < pass->target_count; i++) {
    const gann_tensor *x = targets[i];
    GANN_CHECK(x, "backward: input %d is not a tensor", i + 1);
    pass->targets[i] = (gann_target){.layout = gann_layout_of(x), .output = x->output};
    GANN_CHECK(gann_leads_on(x->node) || pass->flags & GANN_PASS_STOPS,
               "grad: input %d has no history; call :requiresGrad() on it before it is used",
               i + 1);
    if (!gann_leads_on(x->node)) continue;
    gann_task *task = NULL;
    GANN_TRY(task_for(&task, plan, x->node));
    pass->targets[i].next = task->first_target;
    task->first_target = i;
    if (x->node->serial < oldest) oldest = x->node->serial;
  }
  plan->oldest = pass->flags & GANN_PASS_COLLECTS ? 0 : oldest;
  return GANN_OK;
}

static gann_status add_root(gann_port *root, planner *plan, const gann_tensor *y) {
  *root = (gann_port){0};
  if (!y->node) {
    gann_node *terminal = gann_terminal_of(&y, 1);
    return terminal ? meet_terminal(plan, terminal) : GANN_OK;
  }
  if (!gann_leads_on(y->node)) return meet_terminal(plan, y->node);
  GANN_CHECK(y->storage->holds_leaf || y->version == y->storage->version,
             "backward: the output was changed in place after the forward pass");
  gann_task *task = NULL;
  GANN_TRY(task_for(&task, plan, y->node));
  GANN_TRY(add_to_order(plan, task));
  if (is_wanted(plan, task)) *root = (gann_port){task, y->output};
  return GANN_OK;
}

gann_status gann_plan_pass(gann_pass *pass, gann_port *roots, const gann_tensor *const *outputs,
                           int output_count, const gann_tensor *const *targets) {
  static uint64_t pass_count;
  planner plan = {pass, __atomic_add_fetch(&pass_count, 1, __ATOMIC_RELAXED), 0, false, NULL};
  GANN_TRY(add_targets(&plan, targets));
  bool reaches_any = false;
  for (int i = 0; i < output_count; i++) {
    GANN_TRY(add_root(&roots[i], &plan, outputs[i]));
    reaches_any |= roots[i].task != NULL;
  }
  for (const gann_task *task = pass->order; task && plan.wary; task = task->next)
    GANN_CHECK(task->node->op != plan.wary->rival || !task->sends, "backward: %s",
               plan.wary->refusal);
  GANN_CHECK(reaches_any || !plan.wary || pass->flags & GANN_PASS_STOPS, "backward: %s",
             plan.wary->refusal);
  GANN_CHECK(reaches_any || plan.found_zero || pass->flags & GANN_PASS_STOPS,
             pass->target_count > 0
                 ? "grad: the output was not computed from the input, or was under gann.noGrad"
                 : "backward: this tensor depends on none that requires a gradient, or was "
                   "computed under gann.noGrad");
  for (const gann_task *task = pass->order; task; task = task->next)
    GANN_TRY(check_task(pass, task));
  return order_writes_first(pass);
}
