// A backward pass. pass_plan.c orders the nodes that it needs, as tasks; pass.c runs them.
//
// All of a pass's state is in its tasks, so one pass may run while another waits, over the same
// nodes.
#pragma once

#include "core/node.h"
#include "core/window.h"

typedef struct gann_task gann_task;

// Where the gradient of a node's output is summed.
typedef struct gann_port {
  gann_task *task; // NULL if the pass has no use for that gradient
  int output;
} gann_port;

enum { GANN_NO_TARGET = -1 };

struct gann_task {
  gann_node *node;
  gann_task *next;    // in the pass's order; while it is planned, the task that led to it
  gann_task *earlier; // in the list of all the pass's tasks
  int next_input;     // to plan; -1 before the search reaches it
  int first_target;   // among the pass's targets, of those that this node made
  bool sends;         // some input's gradient is wanted
  bool is_final;      // the node's workspace is freed after this backward call

  gann_port *ports;      // for each input
  gann_tensor *incoming; // for each output, the sum so far
  // What the backward function fills.
  gann_tensor *input_grads;
  gann_tensor **wanted_grads;

  // For a view, or a chain of them: its gradient is added in place to this window of `base`'s.
  gann_port base;
  gann_window window;
};

// A tensor whose gradient the caller wants back.
typedef struct gann_target {
  gann_tensor layout, grad;
  int output, next; // `next` is the next target of the same task
} gann_target;

struct gann_pass {
  int flags;
  gann_task *tasks; // all of them, through `earlier`
  gann_task *order; // those yet to run, with every node before its inputs
  gann_target *targets;
  int target_count;
};

// Orders the tasks, and refuses a pass that could not finish. `roots` receives each output's port.
gann_status gann_plan_pass(gann_pass *pass, gann_port *roots, const gann_tensor *const *outputs,
                           int output_count, const gann_tensor *const *targets);
// Refuses a node whose saved tensors are gone or have changed.
gann_status gann_check_saved(const gann_pass *pass, const gann_node *node);
// Sends on the gradients in the first task's `input_grads`, and moves to the next task.
gann_status gann_finish_task(gann_pass *pass);

// gann_grad_so_far for a pass that records. It moves the sum into the input's entry of `grads`,
// where a recorded write in place can give it a new history.
gann_status gann_take_grad_so_far(const gann_backward_call *call, int input);

// The operation of gann_record_function, whose backward function is the caller's.
bool gann_is_function(const gann_node *node);
int64_t gann_function_id(const gann_node *node);

// The history of a gradient whose own computation was not recorded.
extern gann_node gann_unrecorded_gradient;
