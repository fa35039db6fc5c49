// Runs a planned backward pass: each task's backward function, and the sums of what they give.
#include "core/pass.h"

#include <string.h>

#include "core/memory.h"
#include "gann/ops.h"

gann_node gann_unrecorded_gradient = {
    .refusal =
        "this depends on a gradient whose own computation was not recorded; to differentiate "
        "it, get it from gann.grad with {create_graph = true}; to hold it constant, "
        ":detach() it"};

gann_status gann_pass_gradient(const gann_backward_call *call) {
  gann_alias(call->grads[0], call->grad);
  return GANN_OK;
}

gann_status gann_own_grad(gann_tensor *out, const gann_tensor *grad) {
  if (!gann_is_exclusive(grad) || !gann_is_contiguous(grad)) return gann_clone(out, grad);
  gann_alias(out, grad);
  return GANN_OK;
}

static gann_tensor *sum_at(gann_port port) { return &port.task->incoming[port.output]; }

static const gann_tensor *layout_at(gann_port port) {
  return &port.task->node->outputs[port.output];
}

static void replace(gann_tensor *self, gann_tensor *source) {
  gann_release(self);
  gann_move(self, source);
}

// Gives a gradient the layout's shape, dtype and device.
static gann_status fit(gann_tensor *grad, const gann_tensor *layout) {
  if (grad->dtype == layout->dtype && grad->device == layout->device &&
      gann_same_shape(&grad->shape, &layout->shape))
    return GANN_OK;
  GANN_AUTO gann_tensor summed = {0};
  GANN_TRY(gann_sum_to(&summed, grad, &layout->shape));
  gann_release(grad);
  return gann_convert(grad, &summed, layout->dtype, layout->device);
}

// Adds a gradient to the port's sum. It may take over the handle, which the caller still releases.
static gann_status send(gann_port port, gann_tensor *grad) {
  gann_tensor *sum = sum_at(port);
  GANN_TRY(fit(grad, layout_at(port)));
  if (!gann_is_recording()) gann_end_history(grad, NULL);
  if (!sum->storage) {
    gann_move(sum, grad);
    return GANN_OK;
  }
  if (!gann_is_recording() && gann_is_exclusive(sum))
    return gann_binary_in_place(sum, GANN_ADD, grad, 1);
  GANN_AUTO gann_tensor total = {0};
  GANN_TRY(gann_add(&total, sum, grad));
  replace(sum, &total);
  return GANN_OK;
}

// Makes the port's sum contiguous and safe to write to; zeros at first.
static gann_status own_sum(gann_port port) {
  gann_tensor *sum = sum_at(port);
  GANN_AUTO gann_tensor owned = {0};
  GANN_TRY(sum->storage ? gann_own_grad(&owned, sum)
                        : gann_new_zeros(&owned, layout_at(port), &layout_at(port)->shape));
  replace(sum, &owned);
  return GANN_OK;
}

gann_status gann_grad_so_far(gann_tensor *out, const gann_backward_call *call, int input) {
  gann_port port = call->task->ports[input];
  const gann_tensor *x = &call->inputs[input], *layout = layout_at(port);
  bool was_converted = x->dtype != layout->dtype || x->device != layout->device; // by gann_rebind
  GANN_TRY(was_converted ? gann_new_zeros(call->grads[input], x, &x->shape) : own_sum(port));
  gann_alias(out, was_converted ? call->grads[input] : sum_at(port));
  return GANN_OK;
}

gann_status gann_take_grad_so_far(const gann_backward_call *call, int input) {
  GANN_AUTO gann_tensor sum = {0};
  GANN_TRY(gann_grad_so_far(&sum, call, input));
  if (!call->grads[input]->storage) gann_move(call->grads[input], sum_at(call->task->ports[input]));
  return GANN_OK;
}

bool gann_has_grad_so_far(const gann_backward_call *call, int input) {
  const gann_tensor *sum = sum_at(call->task->ports[input]), *x = &call->inputs[input];
  return sum->storage && sum->dtype == x->dtype && sum->device == x->device &&
         gann_is_exclusive(sum) && gann_is_contiguous(sum);
}

static gann_status add_to_base(const gann_task *task) {
  const gann_tensor *layout = layout_at(task->base);
  GANN_AUTO gann_tensor part = {0};
  GANN_TRY(gann_convert(&part, &task->incoming[0], layout->dtype, layout->device));
  GANN_TRY(own_sum(task->base));
  return gann_add_to_window(sum_at(task->base), &task->window, &part);
}

static gann_status collect(gann_node *node, const gann_tensor *grad) {
  if (node->grad.storage) return gann_binary_in_place(&node->grad, GANN_ADD, grad, 1);
  // A part of a larger block is copied, or it would keep the whole block alive.
  GANN_AUTO gann_tensor owned = {0};
  bool is_part = gann_numel(grad) * (int64_t)gann_dtype_size(grad->dtype) < grad->storage->bytes;
  GANN_TRY(is_part ? gann_clone(&owned, grad) : gann_own_grad(&owned, grad));
  gann_move(&node->grad, &owned);
  return GANN_OK;
}

// Tensors in a list of their own, with pointers to them for the functions that take such lists.
typedef struct tensor_list {
  int count;
  gann_tensor *items, **pointers;
} tensor_list;

static void release_list(tensor_list *list) {
  for (int i = 0; i < list->count; i++) gann_release(&list->items[i]);
  gann_free(list->items);
  gann_free(list->pointers);
}

#define AUTO_LIST __attribute__((cleanup(release_list)))

static gann_status new_list(tensor_list *list, int count) {
  GANN_ALLOC(list->items, count);
  GANN_ALLOC(list->pointers, count);
  for (; list->count < count; list->count++) {
    list->items[list->count] = (gann_tensor){0};
    list->pointers[list->count] = &list->items[list->count];
  }
  return GANN_OK;
}

// Runs the operation again as the others that it is made of, and differentiates those.
static gann_status differentiate_composition(const gann_pass *pass, gann_task *task) {
  gann_node *node = task->node;
  AUTO_LIST tensor_list inputs = {0}, outputs = {0};
  GANN_AUTO_FREE const gann_tensor **lists = NULL;
  GANN_TRY(new_list(&inputs, node->input_count));
  GANN_TRY(new_list(&outputs, node->output_count));
  GANN_ALLOC(lists, node->input_count + 2 * node->output_count);
  const gann_tensor **targets = lists, **roots = targets + node->input_count;
  const gann_tensor **seeds = roots + node->output_count;
  int target_count = 0, root_count = 0;

  gann_set_recording(true);
  for (int i = 0; i < node->input_count; i++) {
    gann_tensor saved = gann_node_saved(node, i, true);
    if (!saved.storage)
      inputs.pointers[i] = NULL;
    else if (task->wanted_grads[i])
      GANN_TRY(gann_mark(&inputs.items[i], &saved));
    else
      gann_alias(&inputs.items[i], &saved);
    if (task->wanted_grads[i]) targets[target_count++] = &inputs.items[i];
  }
  gann_call call = {node->op,
                    node->attributes,
                    (const gann_tensor *const *)inputs.pointers,
                    node->input_count,
                    outputs.pointers,
                    node->output_count,
                    NULL,
                    NULL};
  if (node->op->infer) GANN_TRY(node->op->infer(&call));
  GANN_TRY(node->op->compose(&call));
  for (int i = 0; i < node->output_count; i++) {
    if (!task->incoming[i].storage) continue;
    roots[root_count] = &outputs.items[i];
    seeds[root_count++] = &task->incoming[i];
  }

  int flags = GANN_PASS_STOPS | GANN_PASS_RETAINS | (pass->flags & GANN_PASS_RECORDS);
  gann_pass *inner = NULL;
  int64_t waiting = 0;
  gann_status status =
      gann_pass_new(&inner, roots, seeds, root_count, targets, target_count, flags);
  if (status == GANN_OK) status = gann_pass_run(&waiting, inner);
  for (int i = 0, target = 0; i < node->input_count && status == GANN_OK; i++)
    if (task->wanted_grads[i]) gann_move(task->wanted_grads[i], &inner->targets[target++].grad);
  gann_pass_release(inner);
  gann_set_recording(pass->flags & GANN_PASS_RECORDS);
  return status;
}

static gann_status run_backward(const gann_pass *pass, gann_task *task) {
  gann_node *node = task->node;
  bool records = pass->flags & GANN_PASS_RECORDS;
  if (!node->op->backward || (records && node->op->compose && !node->op->records_backward))
    return differentiate_composition(pass, task);
  task->is_final = !(pass->flags & GANN_PASS_RETAINS);
  int count = node->input_count + node->output_count;
  GANN_AUTO_FREE gann_tensor *with_history = NULL;
  if (records) GANN_ALLOC(with_history, count);
  for (int i = 0; records && i < count; i++) with_history[i] = gann_node_saved(node, i, true);
  const gann_tensor *saved = records ? with_history : node->inputs;
  return node->op->backward(&(gann_backward_call){.attributes = node->attributes,
                                                  .inputs = saved,
                                                  .outputs = saved + node->input_count,
                                                  .input_count = node->input_count,
                                                  .output_count = node->output_count,
                                                  .workspace = node->workspace,
                                                  .grad = task->incoming,
                                                  .grads = task->wanted_grads,
                                                  .task = task});
}

static gann_status run_task(const gann_pass *pass, gann_task *task) {
  const gann_op *op = task->node->op;
  if (!op) {
    if (task->wanted_grads[0]) gann_alias(task->wanted_grads[0], &task->incoming[0]);
    return GANN_OK;
  }
  if (op->kind != GANN_VIEWS) return run_backward(pass, task);
  bool shows_all = gann_numel(&task->incoming[0]) == gann_numel(layout_at(task->base));
  return shows_all && op->backward ? run_backward(pass, task) : add_to_base(task);
}

static bool has_gradient(const gann_task *task) {
  for (int i = 0; i < task->node->output_count; i++)
    if (task->incoming[i].storage) return true;
  return false;
}

gann_status gann_finish_task(gann_pass *pass) {
  gann_task *task = pass->order;
  gann_node *node = task->node;
  pass->order = task->next;
  for (int i = 0; i < node->input_count; i++) {
    if (task->input_grads[i].storage) GANN_TRY(send(task->ports[i], &task->input_grads[i]));
    gann_release(&task->input_grads[i]);
  }
  if (node->collects && pass->flags & GANN_PASS_COLLECTS && task->incoming[0].storage &&
      !(pass->flags & GANN_PASS_STOPS && task->first_target != GANN_NO_TARGET))
    GANN_TRY(collect(node, &task->incoming[0]));
  if (task->sends && has_gradient(task) && !(pass->flags & GANN_PASS_RETAINS))
    gann_node_free_saved(node);
  for (int i = 0; i < node->output_count; i++) gann_release(&task->incoming[i]);
  return GANN_OK;
}

static gann_status run_tasks(int64_t *function, gann_pass *pass) {
  while (pass->order) {
    gann_task *task = pass->order;
    for (int i = task->first_target; i != GANN_NO_TARGET; i = pass->targets[i].next) {
      gann_release(&pass->targets[i].grad);
      gann_alias(&pass->targets[i].grad, &task->incoming[pass->targets[i].output]);
    }
    if (task->sends && has_gradient(task)) {
      // Checked again, since a caller's backward function may have run since the plan was made.
      if (task->node->op) GANN_TRY(gann_check_saved(pass, task->node));
      if (gann_is_function(task->node)) {
        *function = gann_function_id(task->node);
        return GANN_OK;
      }
      GANN_TRY(run_task(pass, task));
    }
    GANN_TRY(gann_finish_task(pass));
  }
  return GANN_OK;
}

gann_status gann_pass_run(int64_t *function, gann_pass *pass) {
  *function = 0;
  bool was_recording = gann_set_recording(pass->flags & GANN_PASS_RECORDS);
  gann_status status = run_tasks(function, pass);
  gann_set_recording(was_recording);
  return status;
}

static gann_status check_seed(const gann_tensor *y, const gann_tensor *seed) {
  GANN_CHECK(y, "backward: an output is not a tensor");
  GANN_CHECK(seed || gann_numel(y) == 1, "backward: a %s tensor needs a gradient to start from",
             GANN_SIZES(y));
  if (!seed || !y->node) return GANN_OK;
  GANN_TRY(gann_check_shape("backward", "the gradient", seed, &y->shape));
  return gann_check_alike("backward", y, seed);
}

static gann_status start(gann_pass *pass, const gann_tensor *const *outputs,
                         const gann_tensor *const *seeds, int count,
                         const gann_tensor *const *targets) {
  GANN_AUTO_FREE gann_port *roots = NULL;
  GANN_ALLOC(roots, count);
  for (int i = 0; i < count; i++) GANN_TRY(check_seed(outputs[i], seeds[i]));
  GANN_TRY(gann_plan_pass(pass, roots, outputs, count, targets));
  gann_set_recording(pass->flags & GANN_PASS_RECORDS);
  for (int i = 0; i < count; i++) {
    if (!roots[i].task) continue;
    const gann_tensor *y = outputs[i];
    GANN_AUTO gann_tensor seed = {0};
    if (seeds[i])
      gann_alias(&seed, seeds[i]);
    else
      GANN_TRY(gann_full(&seed, &y->shape, 1, y->dtype, y->device));
    GANN_TRY(send(roots[i], &seed));
  }
  return GANN_OK;
}

gann_status gann_pass_new(gann_pass **out, const gann_tensor *const *outputs,
                          const gann_tensor *const *seeds, int output_count,
                          const gann_tensor *const *targets, int target_count, int flags) {
  GANN_CHECK(!(flags & GANN_PASS_COLLECTS && flags & GANN_PASS_RECORDS),
             "backward: a collected gradient cannot be recorded");
  size_t size = sizeof(gann_pass) + (size_t)gann_max(target_count, 0) * sizeof(gann_target);
  char *block = NULL;
  GANN_ALLOC(block, (int64_t)size);
  gann_pass *pass = memset(block, 0, size);
  *pass = (gann_pass){
      .flags = flags, .targets = (gann_target *)(pass + 1), .target_count = target_count};
  bool was_recording = gann_is_recording();
  gann_status status = start(pass, outputs, seeds, output_count, targets);
  gann_set_recording(was_recording);
  if (status != GANN_OK) gann_pass_release(pass);
  *out = status == GANN_OK ? pass : NULL;
  return status;
}

void gann_pass_release(gann_pass *pass) {
  if (!pass) return;
  for (gann_task *task = pass->tasks, *earlier; task; task = earlier) {
    earlier = task->earlier;
    int count = task->node->output_count + task->node->input_count;
    for (int i = 0; i < count; i++) gann_release(&task->incoming[i]); // `input_grads` follows it
    gann_node_release(task->node);
    gann_free(task);
  }
  for (int i = 0; i < pass->target_count; i++) gann_release(&pass->targets[i].grad);
  gann_free(pass);
}

static gann_status take_result(gann_tensor *out, const gann_target *target) {
  if (!target->grad.storage) return gann_new_zeros(out, &target->layout, &target->layout.shape);
  if (!gann_is_exclusive(&target->grad)) return gann_clone(out, &target->grad);
  gann_alias(out, &target->grad);
  return GANN_OK;
}

gann_status gann_pass_result(gann_tensor *out, const gann_pass *pass, int target) {
  GANN_CHECK(!pass->order && target >= 0 && target < pass->target_count,
             "backward: the pass has no result %d", target + 1);
  bool records = pass->flags & GANN_PASS_RECORDS, was_recording = gann_set_recording(records);
  gann_status status = take_result(out, &pass->targets[target]);
  gann_set_recording(was_recording);
  if (status != GANN_OK || !gann_is_floating(out->dtype)) return status;
  if (!records) {
    gann_end_history(out, was_recording ? &gann_unrecorded_gradient : NULL);
    return GANN_OK;
  }
  // The gradient of a linear function is a constant. This edge gives it a history all the same, so
  // that its own gradient is zero and not an error.
  gann_tensor flat = gann_borrow(out);
  flat.node = &gann_flat_history;
  return gann_join(out, GANN_LIST(out, &flat), 2);
}

gann_status gann_backward(const gann_tensor *y, const gann_tensor *seed, bool retain) {
  int flags = GANN_PASS_COLLECTS | (retain ? GANN_PASS_RETAINS : 0);
  gann_pass *pass = NULL;
  int64_t function = 0;
  GANN_TRY(gann_pass_new(&pass, &y, &seed, 1, NULL, 0, flags));
  gann_status status = gann_pass_run(&function, pass);
  gann_pass_release(pass);
  GANN_CHECK(!function, "backward: only gann_pass_run can pass through gann_record_function");
  return status;
}
