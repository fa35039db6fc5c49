// Attention and recurrence.
#pragma once

#include "linear.h"
#include "tensor.h"

typedef struct gann_attention_options {
  bool causal;    // query i sees the keys up to i
  double dropout; // the share of the weights that are zeroed; the rest are scaled up
  double scale;   // of the scores; 0 stands for 1 / sqrt(width)
} gann_attention_options;

// softmax(scale q k^T + mask) v, in memory that is linear in the lengths.
//
// q is (batch, heads, queries, width), k is (batch, heads, keys, width), and v is
// (batch, heads, keys, any width); all may leave out leading axes. If k and v have fewer heads,
// each serves a run of q's. The mask broadcasts to (batch, heads, queries, keys). A floating one is
// added to the scores, and any other hides the keys where it is 0. A query with no key gives zeros.
gann_status gann_attention(gann_tensor *out, const gann_tensor *q, const gann_tensor *k,
                           const gann_tensor *v, const gann_tensor *mask_or_null,
                           const gann_attention_options *options);

// The gates are in PyTorch's order: input, forget, cell and output; or reset, update and new.
typedef enum gann_cell { GANN_LSTM, GANN_GRU } gann_cell;

// Over N blades, with G gates of H units. With one blade, all may leave out the axis of blades.
typedef struct gann_cell_weights {
  const gann_tensor *input, *hidden;           // (N, G H, inputs) and (N, G H, H)
  const gann_tensor *input_bias, *hidden_bias; // (N, G H), or NULL
} gann_cell_weights;

// One layer in one direction. The products are geometric, and the gates act on each blade.
//
// x is (N batch, steps, inputs), and y is (N batch, steps, H). The first state, which is zero by
// default, and the last one are (N batch, H). Only an LSTM has c: for a GRU, `last_c` stays empty.
// A row with one of the integer `lengths`, (batch), skips its later steps and gives zeros there.
gann_status gann_recur(gann_tensor *y, gann_tensor *last_h, gann_tensor *last_c, gann_cell cell,
                       const gann_algebra *algebra, const gann_tensor *x,
                       const gann_cell_weights *weights, const gann_tensor *h_or_null,
                       const gann_tensor *c_or_null, const gann_tensor *lengths_or_null,
                       bool reverse);
