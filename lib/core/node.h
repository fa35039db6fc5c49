// The graph's nodes. Private to the core, and to the writes in place that replace a history.
#pragma once

#include "core/autograd.h"

typedef struct gann_node {
  int references;
  const gann_op *op; // NULL for a junction, which hands its gradient on to its input, if it has one
  gann_shape shape;  // of the tensor that it describes, as are the next two
  gann_dtype dtype;
  gann_device device;

  int input_count, saved_count;
  struct gann_node **inputs; // NULL where an input has no history
  gann_tensor *saved;        // each with the storage's version when it was saved
  void *context;
  bool spent; // a backward pass freed `saved`

  bool collects;
  bool shows_leaf;  // the tensor is a leaf, or a view taken from one
  gann_tensor grad; // empty stands for zeros

  // The state of the backward pass numbered `pass`.
  uint64_t pass, stop_pass;
  bool wanted;
  int next_input;
  struct gann_node *next;
  gann_tensor incoming;
} gann_node;

void gann_node_retain(gann_node *node);
void gann_node_release(gann_node *node);
void gann_node_free_saved(gann_node *node);

// Whether nothing else can see x's elements, and each has memory of its own.
bool gann_is_exclusive(const gann_tensor *x);
