// Solving and factorising. The matrices are in the last two axes, and the others are a batch.
// All are differentiable to any order; a gradient that does not exist is an error.
#pragma once

#include "tensor.h"

// x such that a x = b. The batch axes broadcast. b is a vector if it has one axis, and a batch of
// vectors if it has a's shape without the last axis.
gann_status gann_solve(gann_tensor *x, const gann_tensor *a, const gann_tensor *b);
gann_status gann_inverse(gann_tensor *out, const gann_tensor *a);
gann_status gann_det(gann_tensor *out, const gann_tensor *a);
// det(a) = sign exp(log_size). A singular matrix gives 0 and -inf.
gann_status gann_slogdet(gann_tensor *sign, gann_tensor *log_size, const gann_tensor *a);

// These two take the symmetric part, (a + a^T) / 2.
// a = l l^T, with l lower triangular.
gann_status gann_cholesky(gann_tensor *l, const gann_tensor *a);
// a = v diag(w) v^T, with w ascending. The largest entry of each column of v is positive.
gann_status gann_eigh(gann_tensor *w, gann_tensor *v, const gann_tensor *a);

// Thin: a = q r, and a = u diag(s) v^T with s descending.
gann_status gann_qr(gann_tensor *q, gann_tensor *r, const gann_tensor *a);
gann_status gann_svd(gann_tensor *u, gann_tensor *s, gann_tensor *v, const gann_tensor *a);
