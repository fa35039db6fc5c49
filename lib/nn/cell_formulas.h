// One step of an LSTM or a GRU, for one blade of one unit. With the products p of x and q of h,
//
//   LSTM: i, f, o = sigmoid(p + q),  g = tanh(p + q),  c' = f c + i g,  h' = o tanh(c')
//   GRU:  r, z = sigmoid(p + q),  n = tanh(p + r q),  h' = n + z (h - n)
//
// The CPU compiles these for vectors, and the GPU for scalars. So the file that includes them first
// defines GANN_CELL_FORMULA, the type gann_unit, gann_cell_sigmoid and gann_cell_tanh.
#pragma once

#include "nn/recurrent_kernels.h"

// Turns p into the gates' values, and advances a GRU's h or an LSTM's c. Returns the `memory` that
// the gradient needs beside them: an LSTM's c before the step, or the q of a GRU's n.
GANN_CELL_FORMULA gann_unit gann_cell_update(gann_cell cell, gann_unit *p, const gann_unit *q,
                                             gann_unit *h, gann_unit *c) {
  p[0] = gann_cell_sigmoid(p[0] + q[0]);
  p[1] = gann_cell_sigmoid(p[1] + q[1]);
  if (cell == GANN_GRU) {
    p[2] = gann_cell_tanh(p[2] + p[0] * q[2]);
    *h = p[2] + p[1] * (*h - p[2]);
    return q[2];
  }
  gann_unit before = *c;
  p[2] = gann_cell_tanh(p[2] + q[2]);
  p[3] = gann_cell_sigmoid(p[3] + q[3]);
  *c = p[1] * before + p[0] * p[2];
  return before;
}

GANN_CELL_FORMULA gann_unit gann_lstm_output(gann_unit o, gann_unit c) {
  return o * gann_cell_tanh(c);
}

// gann_cell_update, and then an LSTM's h.
GANN_CELL_FORMULA gann_unit gann_cell_step(gann_cell cell, gann_unit *p, const gann_unit *q,
                                           gann_unit *h, gann_unit *c) {
  gann_unit memory = gann_cell_update(cell, p, q, h, c);
  if (cell == GANN_LSTM) *h = gann_lstm_output(p[3], *c);
  return memory;
}

// Gives the gradients of p and q, and moves those of the state back over the step. What remains in
// `dh` still lacks the part that passes through q.
GANN_CELL_FORMULA void gann_cell_step_backward(gann_cell cell, gann_unit *dp, gann_unit *dq,
                                               gann_unit *dh, gann_unit *dc, const gann_unit *gates,
                                               gann_unit previous, gann_unit memory) {
  if (cell == GANN_GRU) {
    gann_unit r = gates[0], z = gates[1], n = gates[2];
    dp[2] = *dh * (1 - z) * (1 - n * n);
    dq[2] = dp[2] * r;
    dq[1] = dp[1] = *dh * (previous - n) * z * (1 - z);
    dq[0] = dp[0] = dp[2] * memory * r * (1 - r);
    *dh *= z;
    return;
  }
  gann_unit i = gates[0], f = gates[1], g = gates[2], o = gates[3], none = {0};
  gann_unit squashed = gann_cell_tanh(f * memory + i * g);
  *dc += *dh * o * (1 - squashed * squashed);
  dq[0] = dp[0] = *dc * g * i * (1 - i);
  dq[1] = dp[1] = *dc * memory * f * (1 - f);
  dq[2] = dp[2] = *dc * i * (1 - g * g);
  dq[3] = dp[3] = *dh * squashed * o * (1 - o);
  *dc *= f;
  *dh = none;
}
