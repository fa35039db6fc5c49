// The back end's kernels for attention. For one head, with dropout's factors D,
//
//   S = scale q k^T + bias,  P = softmax(S),  out = (D * P) v
//
// and for the gradient g of out, with delta = the sum of each row of g * out,
//
//   dv = (D * P)^T g,  dS = P * (D * (g v^T) - delta),  dq = scale dS k,  dk = scale dS^T q
//
// Kernels hold a tile of S at a time. The backward one computes P again, from two numbers a query.
#pragma once

#include "core/backend.h"
#include "core/random.h"

// Tensors have elements, and four axes of which the last is contiguous.
typedef struct gann_attention_call {
  const gann_tensor *q, *k, *v, *out;
  const gann_tensor *bias; // NULL, or any strides: it broadcasts to (batch, heads, queries, keys)
  // (batch, heads, 2, queries), contiguous: P = exp(S - the first) * the second.
  const gann_tensor *statistics;
  bool causal;
  double scale;
  // D is what gann_dropout_mask_kernel would draw for (batch, heads, queries, keys), with the keys
  // rounded up to a multiple of 4. It is 1 if the threshold is 0.
  uint32_t threshold;
  double kept;
  gann_random_key key;
} gann_attention_call;

// Fills `out` and the statistics.
typedef gann_status gann_attention_kernel(const gann_attention_call *call);
// Fills the gradients of q, k and v.
typedef gann_status gann_attention_backward_kernel(const gann_tensor grads[3],
                                                   const gann_attention_call *call,
                                                   const gann_tensor *grad);

// The random block whose words decide keys 4 (key / 4) onwards, for one of all heads' queries.
GANN_FORMULA uint64_t gann_attention_block(int64_t query, int64_t key, int64_t keys) {
  return (uint64_t)(query * ((keys + 3) / 4) + key / 4);
}
