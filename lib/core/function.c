// Operations whose backward function is the caller's. A pass stops at one and returns, so C never
// calls back, and the caller is free to fail, to yield, or to run a pass of its own.
#include <pthread.h>

#include "core/memory.h"
#include "core/pass.h"

// It outlives its node, in the list of those that gann_released_function has yet to report.
typedef struct ticket {
  int64_t id;
  struct ticket *next;
} ticket;

static ticket *released;
static pthread_mutex_t released_lock = PTHREAD_MUTEX_INITIALIZER;

typedef struct function_attributes {
  ticket *ticket;
} function_attributes;

static gann_node forward_only_history = {
    .refusal = "gann.Function has no second derivative here: its backward reads a tensor that "
               "forward worked out; keep inputs and outputs alone in the context, or :detach() a "
               "constant"};

static void release_ticket(const void *attributes) {
  ticket *spent = ((const function_attributes *)attributes)->ticket;
  pthread_mutex_lock(&released_lock);
  spent->next = released;
  released = spent;
  pthread_mutex_unlock(&released_lock);
}

int64_t gann_released_function(void) {
  pthread_mutex_lock(&released_lock);
  GANN_AUTO_FREE ticket *spent = released;
  if (spent) released = spent->next;
  pthread_mutex_unlock(&released_lock);
  return spent ? spent->id : 0;
}

static const gann_op FUNCTION = {.name = "gann.Function",
                                 .attributes = GANN_ATTRIBUTES(function_attributes, ticket),
                                 .records_backward = true,
                                 .release = release_ticket};

bool gann_is_function(const gann_node *node) { return node->op == &FUNCTION; }

int64_t gann_function_id(const gann_node *node) {
  return ((const function_attributes *)node->attributes)->ticket->id;
}

gann_status gann_record_function(bool *recorded, gann_tensor *const *results,
                                 const gann_tensor *const *outputs, int output_count,
                                 const gann_tensor *const *inputs, int input_count,
                                 const gann_tensor *const *saved, int saved_count, int64_t id) {
  GANN_CHECK(id > 0 && output_count > 0 && saved_count >= input_count + output_count,
             "gann.Function: needs an id above 0, an output, and a place for each saved tensor");
  for (int i = 0; i < output_count; i++) gann_detach(results[i], outputs[i]);
  GANN_AUTO_FREE ticket *unused = NULL;
  function_attributes attributes = {0};
  gann_call call = {&FUNCTION, &attributes, inputs, input_count, results, output_count, NULL, NULL};
  gann_node *history = gann_terminal_of(inputs, input_count);
  *recorded = gann_will_record(inputs, input_count);
  if (*recorded) {
    GANN_ALLOC(unused, 1);
    *unused = (ticket){.id = id};
    attributes.ticket = unused;
    GANN_TRY(gann_node_new(&history, &call, saved_count - input_count - output_count));
    unused = NULL;
    for (int i = 0; i < saved_count; i++)
      if (saved[i]) gann_detach(&history->inputs[i], saved[i]);
  }
  if (history) gann_attach(history, &call);
  gann_node_release(history);
  return GANN_OK;
}

static gann_status waiting_task(gann_task **out, const gann_pass *pass) {
  GANN_CHECK(pass->order && gann_is_function(pass->order->node),
             "gann.Function: the pass is not waiting for one");
  *out = pass->order;
  return GANN_OK;
}

gann_status gann_function_saved(gann_tensor *out, const gann_pass *pass, int index) {
  gann_task *task = NULL;
  GANN_TRY(waiting_task(&task, pass));
  gann_node *node = task->node;
  int first_other = node->input_count + node->output_count;
  GANN_CHECK(index >= 0 && index < first_other + node->workspace_count &&
                 node->inputs[index].storage,
             "gann.Function: tensor %d was not saved", index + 1);
  bool records = pass->flags & GANN_PASS_RECORDS;
  gann_tensor saved = gann_node_saved(node, index, records);
  if (records && index >= first_other && gann_is_floating(saved.dtype))
    saved.node = &forward_only_history;
  gann_alias(out, &saved);
  return GANN_OK;
}

gann_status gann_function_grad(gann_tensor *out, const gann_pass *pass, int output) {
  gann_task *task = NULL;
  GANN_TRY(waiting_task(&task, pass));
  GANN_CHECK(output >= 0 && output < task->node->output_count,
             "gann.Function: there is no output %d", output + 1);
  const gann_tensor *layout = &task->node->outputs[output], *grad = &task->incoming[output];
  if (!grad->storage) return gann_new_zeros(out, layout, &layout->shape);
  bool was_recording = gann_set_recording(pass->flags & GANN_PASS_RECORDS);
  gann_status status = gann_own_grad(out, grad);
  gann_set_recording(was_recording);
  return status;
}

gann_status gann_function_return(gann_pass *pass, const gann_tensor *const *grads, int count) {
  gann_task *task = NULL;
  GANN_TRY(waiting_task(&task, pass));
  for (int i = 0; i < count && i < task->node->input_count; i++) {
    const gann_tensor *input = &task->node->inputs[i];
    if (!grads[i]) continue;
    GANN_CHECK(gann_broadcasts_to(&input->shape, &grads[i]->shape),
               "gann.Function: backward gave a gradient of %s for an input of %s",
               GANN_SIZES(grads[i]), GANN_SIZES(input));
    if (task->wanted_grads[i]) gann_alias(task->wanted_grads[i], grads[i]);
  }
  bool was_recording = gann_set_recording(pass->flags & GANN_PASS_RECORDS);
  gann_status status = gann_finish_task(pass);
  gann_set_recording(was_recording);
  return status;
}
