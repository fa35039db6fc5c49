// Recording: nodes, and the tensors that point at them.
#include <stdalign.h>
#include <string.h>

#include "core/memory.h"
#include "core/node.h"

static _Thread_local bool paused;

bool gann_set_recording(bool on) {
  bool was_on = !paused;
  paused = !on;
  return was_on;
}

bool gann_is_recording(void) { return !paused; }

void gann_node_retain(gann_node *node) {
  if (node) __atomic_add_fetch(&node->references, 1, __ATOMIC_RELAXED);
}

void gann_node_free_saved(gann_node *node) {
  for (int i = 0; i < node->saved_count; i++) gann_release(&node->saved[i]);
  node->spent = node->saved_count > 0;
}

static bool drop_reference(gann_node *node) {
  return node && __atomic_sub_fetch(&node->references, 1, __ATOMIC_ACQ_REL) == 0;
}

// Dead nodes queue up through `next`, so a chain of any length takes no stack.
void gann_node_release(gann_node *node) {
  if (!drop_reference(node)) return;
  node->next = NULL;
  while (node) {
    gann_node *queue = node->next;
    for (int i = 0; i < node->input_count; i++) {
      if (!drop_reference(node->inputs[i])) continue;
      node->inputs[i]->next = queue;
      queue = node->inputs[i];
    }
    gann_node_free_saved(node);
    gann_release(&node->grad);
    if (node->op && node->op->release_context) node->op->release_context(node->context);
    gann_free(node);
    node = queue;
  }
}

// One block holds the node, its saved tensors, its edges and its context. The edges start NULL.
static gann_status new_node(gann_node **out, const gann_tensor *x,
                            const gann_recording *recording) {
  size_t edges_at = sizeof(gann_node) + recording->saved_count * sizeof(gann_tensor);
  size_t context_at = gann_round_up((int64_t)(edges_at + recording->input_count * sizeof(void *)),
                                    alignof(max_align_t));
  char *block = NULL;
  GANN_ALLOC(block, (int64_t)(context_at + recording->context_size));
  memset(block, 0, context_at);
  gann_node *node = *out = (gann_node *)block;
  node->references = 1;
  node->op = recording->op;
  node->shape = x->shape;
  node->dtype = x->dtype;
  node->device = x->device;
  node->input_count = recording->input_count;
  node->saved_count = recording->saved_count;
  node->saved = (gann_tensor *)(node + 1);
  node->inputs = (gann_node **)(block + edges_at);
  node->context = block + context_at;
  for (int i = 0; i < node->saved_count; i++)
    if (recording->saved[i]) gann_detach(&node->saved[i], recording->saved[i]);
  if (recording->context) memcpy(node->context, recording->context, recording->context_size);
  if (node->op && node->op->retain_context) node->op->retain_context(node->context);
  return GANN_OK;
}

// Stands in for a history that a write through another handle has outdated. It is an error only
// if a gradient reaches it.
static const gann_op OUTDATED = {
    .name = "a write",
    .refusal = "a tensor was changed in place through another view of it, so its gradient is "
               "unknown; assign with x[...] = y, or cut the history with :detach()"};

static gann_status pass_gradient(const gann_backward_call *call) {
  gann_alias(call->grads[0], call->grad);
  return GANN_OK;
}

const gann_op gann_identity_op = {.name = "copy", .backward = pass_gradient};

static bool is_outdated(const gann_tensor *x) {
  if (x->storage->holds_leaf) return false;
  return x->version < (x->node ? x->storage->version : x->storage->recorded_version);
}

// A counted reference to the node that x's gradient goes to, or NULL.
static gann_status edge_to(gann_node **edge, const gann_tensor *x) {
  if (!x || !x->storage) return GANN_OK;
  if (is_outdated(x)) return new_node(edge, x, &(gann_recording){.op = &OUTDATED});
  gann_node_retain(x->node);
  *edge = x->node;
  return GANN_OK;
}

static gann_status attach(gann_tensor *out, const gann_recording *recording) {
  gann_node *node = NULL;
  GANN_TRY(new_node(&node, out, recording));
  gann_status status = GANN_OK;
  for (int i = 0; i < node->input_count && status == GANN_OK; i++)
    status = edge_to(&node->inputs[i], recording->inputs[i]);
  if (status != GANN_OK) {
    gann_node_release(node);
    return status;
  }
  out->version = out->storage->version;
  const gann_tensor *first = node->input_count > 0 ? recording->inputs[0] : NULL;
  node->shows_leaf =
      first && first->storage == out->storage && first->node && first->node->shows_leaf;
  gann_node_release(out->node);
  out->node = node;
  return GANN_OK;
}

bool gann_will_record(const gann_tensor *const *inputs, int count) {
  for (int i = 0; i < count && !paused; i++)
    if (inputs[i] && inputs[i]->storage && (inputs[i]->node || is_outdated(inputs[i]))) return true;
  return false;
}

gann_status gann_record(gann_tensor *out, const gann_recording *recording) {
  bool recorded =
      gann_is_floating(out->dtype) && gann_will_record(recording->inputs, recording->input_count);
  return recorded ? attach(out, recording) : GANN_OK;
}

void gann_detach(gann_tensor *out, const gann_tensor *x) {
  gann_tensor view = gann_borrow(x);
  gann_alias(out, &view);
}

gann_status gann_mark(gann_tensor *out, const gann_tensor *x) {
  gann_detach(out, x);
  if (paused || !gann_is_floating(x->dtype)) return GANN_OK;
  return attach(out, &(gann_recording){GANN_INPUTS(x)});
}

static const gann_op CUT = {
    .name = "a module's input",
    .refusal = "this history leads through a forward that module:backward has differentiated, and "
               "that the module has since let go of; cut it with :detach()"};

void gann_cut_at_mark(const gann_tensor *marked) {
  gann_node *mark = marked->node;
  gann_node *source = mark && !mark->op ? mark->inputs[0] : NULL;
  if (!source || (!source->op && !source->inputs[0])) return; // a leaf holds no operations
  mark->op = &CUT;
  mark->inputs[0] = NULL;
  gann_node_release(source);
}

bool gann_requires_grad(const gann_tensor *x) { return x->node && x->node->collects; }
bool gann_has_history(const gann_tensor *x) { return x->node != NULL; }

gann_status gann_set_requires_grad(gann_tensor *self, bool on) {
  if (on == gann_requires_grad(self)) return GANN_OK;
  if (!on) {
    self->storage->holds_frozen |= self->node->shows_leaf;
    self->node->collects = false;
    gann_node_release(self->node);
    self->node = NULL;
    return GANN_OK;
  }
  GANN_TRY(gann_check_floating("requiresGrad", self));
  bool is_leaf = !self->node;
  GANN_TRY(attach(self, &(gann_recording){GANN_INPUTS(is_leaf ? NULL : self)}));
  self->node->collects = true;
  self->node->shows_leaf |= is_leaf;
  self->storage->holds_leaf |= is_leaf;
  return GANN_OK;
}
