// The recorded graph. Private to the core, and to the writes in place that replace a history.
//
// A tensor's history is one output of a node. There are three sorts of node:
//   an operation   has a descriptor, and an edge for each input;
//   a junction     hands its gradient on unchanged; a leaf is a junction that leads nowhere;
//   a terminal     is a shared constant that ends a history: nothing is recorded behind it, and
//                  what is computed from terminals alone shares one. It may refuse gradients.
#pragma once

#include "core/op.h"

typedef struct gann_node gann_node;

typedef struct gann_edge {
  gann_node *node; // NULL where an input has no history
  int output;
  bool saved_for_compose; // the input was saved only in case of a second derivative
} gann_edge;

struct gann_node {
  int references;
  uint64_t serial;     // grows with each new node, so edges lead to smaller ones; 0 for a terminal
  const gann_op *op;   // NULL unless it is an operation
  const char *refusal; // why a terminal cannot take a gradient
  // If set, the terminal is data to any other pass, and refuses only one that runs this operation.
  const gann_op *rival;

  int input_count, output_count, workspace_count;
  gann_edge *edges;
  // One array, in this order. Each is a layout, which also has storage if the tensor was saved.
  // None has a history: the edges and the node itself supply those, so there are no cycles.
  gann_tensor *inputs, *outputs, *workspace;
  void *attributes;
  bool spent; // a backward pass freed what was saved

  bool collects;
  bool shows_leaf;  // the tensor is a leaf, or a view taken from one
  gann_tensor grad; // what was collected; empty stands for zeros

  gann_node *next; // while it is being freed
  // While the backward pass numbered `pass` is being planned, the node's task in it.
  uint64_t pass;
  struct gann_task *task;
};

// The gradient is zero: a piecewise constant function came between.
extern gann_node gann_flat_history;

// Whether gradients flow on through a node, which may be NULL.
static inline bool gann_leads_on(const gann_node *node) { return node && node->serial > 0; }

// A node with the call's attributes, its edges and its inputs' layouts. A NULL op makes a junction.
gann_status gann_node_new(gann_node **out, const gann_call *call, int workspace_count);
// Makes the node, or a terminal, the history of the call's floating outputs.
void gann_attach(gann_node *node, const gann_call *call);
// Puts a junction with these inputs in front of `self`.
gann_status gann_join(gann_tensor *self, const gann_tensor *const *inputs, int count);
// The terminal among the inputs' histories, preferring a refusal; NULL while recording is off.
gann_node *gann_terminal_of(const gann_tensor *const *inputs, int count);
// Replaces a history by a terminal, or by NULL for none.
void gann_end_history(gann_tensor *self, gann_node *terminal);

void gann_node_retain(gann_node *node);
void gann_node_release(gann_node *node);
void gann_node_free_saved(gann_node *node);
// Borrows tensor `index` of the node's array, with the history that it had if `with_history`.
gann_tensor gann_node_saved(gann_node *node, int index, bool with_history);

// Whether nothing else can see x's elements, and each has memory of its own.
bool gann_is_exclusive(const gann_tensor *x);
