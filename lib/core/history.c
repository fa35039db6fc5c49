// Recording: nodes, and the tensors that point at them.
#include <stdalign.h>
#include <string.h>

#include "core/memory.h"
#include "core/node.h"

static _Thread_local bool paused;

gann_node gann_flat_history;

static gann_node outdated_history = {
    .refusal = "a tensor was changed in place through another view of it, so its gradient is "
               "unknown; assign with x[...] = y, or cut the history with :detach()"};

static gann_node cut_history = {
    .refusal = "this history leads through a forward that module:backward has differentiated, and "
               "that the module has since let go of; cut it with :detach()"};

bool gann_set_recording(bool on) {
  bool was_on = !paused;
  paused = !on;
  return was_on;
}

bool gann_is_recording(void) { return !paused; }

void gann_node_retain(gann_node *node) {
  if (gann_leads_on(node)) __atomic_add_fetch(&node->references, 1, __ATOMIC_RELAXED);
}

static int tensor_count(const gann_node *node) {
  return node->input_count + node->output_count + node->workspace_count;
}

void gann_node_free_saved(gann_node *node) {
  for (int i = 0; i < tensor_count(node); i++) {
    gann_tensor *saved = &node->inputs[i];
    if (!saved->storage) continue;
    gann_tensor layout = gann_layout_of(saved);
    gann_release(saved);
    *saved = layout;
    node->spent = true;
  }
}

static bool drop_reference(gann_node *node) {
  return gann_leads_on(node) && __atomic_sub_fetch(&node->references, 1, __ATOMIC_ACQ_REL) == 0;
}

// Dead nodes queue up through `next`, so a chain of any length takes no stack.
void gann_node_release(gann_node *node) {
  if (!drop_reference(node)) return;
  node->next = NULL;
  while (node) {
    gann_node *queue = node->next;
    for (int i = 0; i < node->input_count; i++) {
      gann_node *input = node->edges[i].node;
      if (!drop_reference(input)) continue;
      input->next = queue;
      queue = input;
    }
    for (int i = 0; i < tensor_count(node); i++) gann_release(&node->inputs[i]);
    gann_release(&node->grad);
    if (node->op && node->op->release) node->op->release(node->attributes);
    gann_free(node);
    node = queue;
  }
}

// Whether a write through another handle has changed x since its history was set.
static bool is_outdated(const gann_tensor *x) {
  if (x->storage->holds_leaf) return false;
  return x->version < (gann_leads_on(x->node) ? x->storage->version : x->storage->recorded_version);
}

// The node that x's gradient goes to, or NULL.
static gann_node *history_of(const gann_tensor *x) {
  if (!x || !x->storage) return NULL;
  return is_outdated(x) ? &outdated_history : x->node;
}

// One block holds the node, its tensors, its edges and its attributes.
gann_status gann_node_new(gann_node **out, const gann_call *call, int workspace_count) {
  static uint64_t serial;
  const gann_op *op = call->op;
  size_t tensors = (size_t)call->input_count + call->output_count + workspace_count;
  size_t edges_at = sizeof(gann_node) + tensors * sizeof(gann_tensor);
  size_t attributes_at = gann_round_up((int64_t)(edges_at + call->input_count * sizeof(gann_edge)),
                                       alignof(max_align_t));
  size_t attributes_size = op ? op->attributes.size : 0;
  char *block = NULL;
  GANN_ALLOC(block, (int64_t)(attributes_at + attributes_size));
  memset(block, 0, attributes_at);
  gann_node *node = *out = (gann_node *)block;
  node->references = 1;
  node->serial = __atomic_add_fetch(&serial, 1, __ATOMIC_RELAXED);
  node->op = op;
  node->input_count = call->input_count;
  node->output_count = call->output_count;
  node->workspace_count = workspace_count;
  node->inputs = (gann_tensor *)(node + 1);
  node->outputs = node->inputs + call->input_count;
  node->workspace = node->outputs + call->output_count;
  node->edges = (gann_edge *)(block + edges_at);
  node->attributes = block + attributes_at;
  for (int i = 0; i < call->input_count; i++) {
    const gann_tensor *input = call->inputs[i];
    if (!input) continue;
    node->inputs[i] = gann_layout_of(input);
    node->edges[i] = (gann_edge){history_of(input), input->output, false};
    gann_node_retain(node->edges[i].node);
  }
  if (attributes_size > 0) memcpy(node->attributes, call->attributes, attributes_size);
  if (op && op->retain) op->retain(node->attributes);
  return GANN_OK;
}

static void set_history(gann_tensor *self, gann_node *node, int output) {
  gann_node_retain(node);
  gann_node_release(self->node);
  self->node = node;
  self->output = output;
  self->version = self->storage->version;
}

void gann_end_history(gann_tensor *self, gann_node *terminal) { set_history(self, terminal, 0); }

// Notes what the finished forward pass left: the outputs' layouts, and the versions of what it
// wrote.
static void complete(gann_node *node, const gann_call *call) {
  for (int i = 0; i < node->output_count + node->workspace_count; i++) {
    gann_tensor *kept = &node->outputs[i];
    if (kept->storage)
      gann_end_history(kept, NULL);
    else if (i < node->output_count)
      *kept = gann_layout_of(call->outputs[i]);
  }
  const gann_tensor *first = call->input_count > 0 ? call->inputs[0] : NULL;
  node->shows_leaf = first && first->storage == call->outputs[0]->storage && first->node &&
                     first->node->shows_leaf;
}

void gann_attach(gann_node *node, const gann_call *call) {
  if (gann_leads_on(node)) complete(node, call);
  for (int i = 0; i < call->output_count; i++)
    if (call->outputs[i]->storage && gann_is_floating(call->outputs[i]->dtype))
      set_history(call->outputs[i], node, i);
}

gann_status gann_join(gann_tensor *self, const gann_tensor *const *inputs, int count) {
  gann_call call = {.inputs = inputs, .input_count = count, GANN_OUTPUTS(self)};
  gann_node *junction = NULL;
  GANN_TRY(gann_node_new(&junction, &call, 0));
  gann_attach(junction, &call);
  gann_node_release(junction);
  return GANN_OK;
}

gann_tensor gann_node_saved(gann_node *node, int index, bool with_history) {
  gann_tensor saved = node->inputs[index];
  int output = index - node->input_count;
  if (!with_history || !saved.storage || !gann_is_floating(saved.dtype)) return saved;
  if (output < 0) {
    saved.node = node->edges[index].node;
    saved.output = node->edges[index].output;
  } else if (output < node->output_count) {
    saved.node = node;
    saved.output = output;
  }
  return saved;
}

bool gann_will_record(const gann_tensor *const *inputs, int count) {
  for (int i = 0; i < count && !paused; i++)
    if (gann_leads_on(history_of(inputs[i]))) return true;
  return false;
}

gann_node *gann_terminal_of(const gann_tensor *const *inputs, int count) {
  gann_node *terminal = NULL;
  for (int i = 0; i < count && !paused; i++) {
    gann_node *node = history_of(inputs[i]);
    if (!node || gann_leads_on(node)) continue;
    if (!terminal || !terminal->refusal || (terminal->rival && node->refusal)) terminal = node;
  }
  return terminal;
}

void gann_detach(gann_tensor *out, const gann_tensor *x) {
  gann_tensor view = gann_borrow(x);
  gann_alias(out, &view);
}

gann_status gann_mark(gann_tensor *out, const gann_tensor *x) {
  gann_detach(out, x);
  return paused || !gann_is_floating(x->dtype) ? GANN_OK : gann_join(out, &x, 1);
}

static bool is_leaf(const gann_node *node) { return !node->op && !node->edges[0].node; }

void gann_cut_at_mark(const gann_tensor *marked) {
  gann_node *mark = marked->node;
  gann_node *source = gann_leads_on(mark) && !mark->op ? mark->edges[0].node : NULL;
  if (!gann_leads_on(source) || is_leaf(source)) return; // no operations are held
  mark->edges[0].node = &cut_history;
  gann_node_release(source);
}

bool gann_has_history(const gann_tensor *x) { return gann_leads_on(x->node); }
