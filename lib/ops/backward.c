// The backward pass: order the graph, then run each wanted node's gradient function.
#include <string.h>

#include "core/memory.h"
#include "core/node.h"
#include "ops/kernels.h"

typedef struct backward_pass {
  uint64_t number;
  bool retain;
  gann_node *order; // linked through `next`, with every node before its inputs
} backward_pass;

static backward_pass begin_pass(bool retain) {
  static uint64_t count;
  return (backward_pass){.number = __atomic_add_fetch(&count, 1, __ATOMIC_RELAXED),
                         .retain = retain};
}

static bool is_stop(const backward_pass *pass, const gann_node *node) {
  return node->stop_pass == pass->number;
}

static void enter(const backward_pass *pass, gann_node *node, gann_node *parent) {
  node->pass = pass->number;
  node->next = parent;
  node->next_input = is_stop(pass, node) ? node->input_count : 0;
  node->wanted = is_stop(pass, node) || node->collects || (node->op && node->op->refusal);
}

// Depth first, with `next` as the stack until a node is finished. A node is wanted if a wanted
// one lies below it.
static void add_to_order(backward_pass *pass, gann_node *root) {
  if (root->pass == pass->number) return;
  enter(pass, root, NULL);
  for (gann_node *node = root; node;) {
    if (node->next_input == node->input_count) {
      gann_node *parent = node->next;
      node->next = pass->order;
      pass->order = node;
      node = parent;
      continue;
    }
    gann_node *input = node->inputs[node->next_input];
    if (input && input->pass != pass->number) {
      enter(pass, input, node);
      node = input;
    } else {
      node->wanted |= input && input->wanted;
      node->next_input++;
    }
  }
}

static gann_status add_in_place(const gann_tensor *total, const gann_tensor *part) {
  GANN_TRY(gann_begin_write("backward", total));
  return GANN_RUN(total->device, gann_binary_kernel, total, GANN_ADD, total, part, 1.0);
}

// Adds a gradient to those on their way to `node`, in the shape, dtype and device that it needs.
static gann_status send(gann_node *node, const gann_tensor *grad) {
  GANN_AUTO gann_tensor summed = {0}, fitted = {0}, total = {0};
  GANN_TRY(gann_sum_to(&summed, grad, &node->shape));
  GANN_TRY(gann_convert(&fitted, &summed, node->dtype, node->device));
  if (!gann_is_live(&node->incoming)) {
    gann_detach(&node->incoming, &fitted);
    return GANN_OK;
  }
  if (gann_is_exclusive(&node->incoming)) return add_in_place(&node->incoming, &fitted);
  GANN_TRY(gann_add(&total, &node->incoming, &fitted));
  gann_release(&node->incoming);
  gann_move(&node->incoming, &total);
  return GANN_OK;
}

gann_status gann_own_grad(gann_tensor *out, const gann_tensor *grad) {
  if (!gann_is_exclusive(grad) || !gann_is_contiguous(grad)) return gann_clone(out, grad);
  gann_alias(out, grad);
  return GANN_OK;
}

static gann_status collect(gann_node *node) {
  if (gann_is_live(&node->grad)) return add_in_place(&node->grad, &node->incoming);
  GANN_AUTO gann_tensor grad = {0};
  GANN_TRY(gann_own_grad(&grad, &node->incoming));
  gann_move(&node->grad, &grad);
  return GANN_OK;
}

static gann_status check_saved(const gann_node *node) {
  GANN_CHECK(!node->spent,
             "backward: an earlier backward freed what %s saved; run the forward pass again, or "
             "give the first backward {retain_graph = true}",
             node->op->name);
  for (int i = 0; i < node->saved_count; i++) {
    const gann_tensor *saved = &node->saved[i];
    GANN_CHECK(!saved->storage || saved->version == saved->storage->version,
               "backward: a %s tensor that %s saved was changed in place after the forward pass",
               GANN_SIZES(saved), node->op->name);
  }
  return GANN_OK;
}

static bool wants_input(const gann_node *node, int i) {
  return node->inputs[i] && node->inputs[i]->wanted;
}

static gann_status run_operation(gann_node *node) {
  int count = node->input_count;
  GANN_AUTO_FREE gann_tensor *results = NULL;
  GANN_AUTO_FREE gann_tensor **grads = NULL;
  GANN_ALLOC(results, count);
  GANN_ALLOC(grads, count);
  memset(results, 0, count * sizeof *results);
  for (int i = 0; i < count; i++) grads[i] = wants_input(node, i) ? &results[i] : NULL;
  gann_status status = node->op->backward(
      &(gann_backward_call){&node->incoming, node->saved, node->context, grads, count});
  for (int i = 0; i < count; i++) {
    if (status == GANN_OK && gann_is_live(&results[i])) status = send(node->inputs[i], &results[i]);
    gann_release(&results[i]);
  }
  return status;
}

static gann_status run_node(const backward_pass *pass, gann_node *node) {
  if (node->op) {
    GANN_TRY(run_operation(node));
    if (!pass->retain) gann_node_free_saved(node);
  } else {
    if (wants_input(node, 0)) GANN_TRY(send(node->inputs[0], &node->incoming));
    if (node->collects) GANN_TRY(collect(node));
  }
  gann_release(&node->incoming);
  return GANN_OK;
}

// Leaves each stop's gradient in its `incoming`. Saved tensors are checked before any gradient is
// collected, so a refused pass changes nothing.
static gann_status run_pass(backward_pass *pass, const gann_tensor *const *outputs,
                            const gann_tensor *const *seeds, int count) {
  for (int i = 0; i < count; i++) {
    if (!outputs[i] || !seeds[i] || !outputs[i]->node) continue;
    GANN_TRY(gann_check_shape("backward", "the gradient", seeds[i], &outputs[i]->shape));
    GANN_TRY(gann_check_alike("backward", outputs[i], seeds[i]));
    GANN_CHECK(outputs[i]->storage->holds_leaf ||
                   outputs[i]->version == outputs[i]->storage->version,
               "backward: the output was changed in place after the forward pass");
    add_to_order(pass, outputs[i]->node);
    if (outputs[i]->node->wanted) GANN_TRY(send(outputs[i]->node, seeds[i]));
  }
  for (gann_node *node = pass->order; node; node = node->next) {
    if (node->op) GANN_CHECK(!node->op->refusal, "backward: %s", node->op->refusal);
    if (node->wanted && node->op) GANN_TRY(check_saved(node));
  }
  for (gann_node *node = pass->order; node; node = node->next)
    if (gann_is_live(&node->incoming) && !is_stop(pass, node)) GANN_TRY(run_node(pass, node));
  return GANN_OK;
}

static void end_pass(const backward_pass *pass) {
  for (gann_node *node = pass->order; node; node = node->next) gann_release(&node->incoming);
}

gann_status gann_backward(const gann_tensor *y, const gann_tensor *seed, bool retain) {
  GANN_AUTO gann_tensor one = {0};
  if (!seed) {
    GANN_CHECK(gann_numel(y) == 1, "backward: a %s tensor needs a gradient to start from",
               GANN_SIZES(y));
    GANN_TRY(gann_full(&one, &y->shape, 1, y->dtype, y->device));
    seed = &one;
  }
  backward_pass pass = begin_pass(retain);
  bool was_recording = gann_set_recording(false);
  gann_status status = run_pass(&pass, &y, &seed, 1);
  end_pass(&pass);
  gann_set_recording(was_recording);
  GANN_TRY(status);
  GANN_CHECK(y->node && y->node->wanted,
             "backward: this tensor depends on none that requires a gradient, or was computed "
             "under gann.noGrad");
  return GANN_OK;
}

gann_status gann_backward_between(gann_tensor *const *input_grads,
                                  const gann_tensor *const *marked_inputs, int input_count,
                                  const gann_tensor *const *outputs,
                                  const gann_tensor *const *seeds, int output_count) {
  backward_pass pass = begin_pass(true);
  for (int i = 0; i < input_count; i++)
    if (marked_inputs[i]->node) marked_inputs[i]->node->stop_pass = pass.number;
  bool was_recording = gann_set_recording(false);
  gann_status status = run_pass(&pass, outputs, seeds, output_count);
  for (int i = 0; i < input_count && status == GANN_OK; i++) {
    const gann_tensor *input = marked_inputs[i];
    const gann_tensor *grad = input->node ? &input->node->incoming : NULL;
    if (!grad || !gann_is_live(grad))
      status = gann_new_zeros(input_grads[i], input, &input->shape);
    else if (gann_is_exclusive(grad))
      gann_alias(input_grads[i], grad);
    else
      status = gann_clone(input_grads[i], grad);
  }
  end_pass(&pass);
  gann_set_recording(was_recording);
  return status;
}
