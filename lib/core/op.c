// The registry of operations, and the steps that every use of one takes.
#include <assert.h>

#include "core/node.h"

enum { MAX_OPS = 1024 };

static const gann_op *registry[MAX_OPS];
static int op_count;

static _Thread_local gann_observer *observer;

void gann_register_op(const gann_op *op) {
  assert(op_count < MAX_OPS && op->workspace_count <= GANN_MAX_WORKSPACE);
  registry[op_count++] = op;
}

const char *gann_op_name(int index) {
  return index >= 0 && index < op_count ? registry[index]->name : NULL;
}

gann_observer *gann_set_observer(gann_observer *new_observer) {
  gann_observer *former = observer;
  observer = new_observer;
  return former;
}

bool gann_needs_grad(const gann_call *call, int input) {
  return call->node && gann_leads_on(call->node->edges[input].node);
}

void gann_save_input_as(const gann_call *call, int input, const gann_tensor *copy) {
  if (call->node && copy && copy->storage) gann_detach(&call->node->inputs[input], copy);
}

void gann_save_input(const gann_call *call, int input) {
  gann_save_input_as(call, input, call->inputs[input]);
}

void gann_save_output(const gann_call *call, int output) {
  if (call->node) gann_detach(&call->node->outputs[output], call->outputs[output]);
}

static gann_status give_storage(const gann_call *call) {
  switch (call->op->kind) {
  case GANN_COMPUTES:
    for (int i = 0; i < call->output_count; i++) GANN_TRY(gann_allocate(call->outputs[i]));
    break;
  case GANN_ALLOCATES: break;
  case GANN_VIEWS:
  case GANN_REPEATS: {
    gann_tensor view = *call->outputs[0];
    view.storage = call->inputs[0]->storage;
    gann_detach(call->outputs[0], &view);
    break;
  }
  case GANN_OVERWRITES: gann_detach(call->outputs[0], call->inputs[0]); break;
  }
  return GANN_OK;
}

static gann_status run_forward(gann_call *call) {
  const gann_op *op = call->op;
  GANN_TRY(give_storage(call));
  if (!op->forward) return GANN_OK;
  gann_tensor scratch[GANN_MAX_WORKSPACE];
  int scratch_count = call->node ? 0 : op->workspace_count;
  for (int i = 0; i < scratch_count; i++) scratch[i] = (gann_tensor){0};
  call->workspace = call->node ? call->node->workspace : scratch;
  bool was_recording = gann_set_recording(false);
  gann_status status = op->forward(call);
  gann_set_recording(was_recording);
  for (int i = 0; i < scratch_count; i++) gann_release(&scratch[i]);
  call->workspace = NULL;
  return status;
}

static bool has_floating_output(const gann_call *call) {
  for (int i = 0; i < call->output_count; i++)
    if (gann_is_floating(call->outputs[i]->dtype)) return true;
  return call->op->kind == GANN_ALLOCATES;
}

// `compose` will need every input, should a second derivative be asked for.
static void save_for_compose(const gann_call *call) {
  for (int i = 0; i < call->input_count; i++) {
    if (call->node->inputs[i].storage) continue;
    gann_save_input(call, i);
    call->node->edges[i].saved_for_compose = true;
  }
}

// The node comes first, so that nothing can fail once `forward` has changed any state.
static gann_status run_and_record(gann_call *call) {
  const gann_op *op = call->op;
  bool is_flat = !op->backward && !op->compose && op->kind != GANN_VIEWS;
  bool has_history = gann_will_record(call->inputs, call->input_count);
  gann_node *history = NULL;
  if (has_history && !is_flat && has_floating_output(call)) {
    GANN_TRY(gann_node_new(&history, call, op->workspace_count));
    call->node = history;
  } else {
    history = gann_terminal_of(call->inputs, call->input_count);
    if (is_flat && (history || has_history)) history = &gann_flat_history;
  }
  gann_status status = run_forward(call);
  if (status == GANN_OK && call->node && op->compose) save_for_compose(call);
  if (status == GANN_OK && history) gann_attach(history, call);
  gann_node_release(history);
  call->node = NULL;
  return status;
}

gann_status gann_apply(gann_call *call) {
  const gann_op *op = call->op;
  gann_observer *watching = observer;
  if (op->infer) GANN_TRY(op->infer(call));
  bool composes = op->compose && (!op->forward || (op->is_fused && !op->is_fused(call)));
  observer = NULL;
  gann_status status = composes ? op->compose(call) : run_and_record(call);
  observer = watching;
  if (watching && status == GANN_OK) watching(call);
  return status;
}
