// The matrix product.
#include <limits.h>

#include "core/op.h"
#include "ops/expression.h"
#include "ops/kernels.h"

// Whether BLAS can take x's matrices with `inner` as their contiguous axis.
static bool runs_along(const gann_tensor *x, int inner, int outer) {
  return x->strides[inner] == 1 && x->strides[outer] >= x->shape.sizes[inner] &&
         x->strides[outer] <= INT_MAX;
}

// (batch, rows, columns) with no history, copied if BLAS cannot follow its strides.
static gann_status as_matrices(gann_tensor *out, const gann_tensor *x) {
  gann_tensor view = gann_borrow(x);
  if (x->shape.ndim == 2)
    view = gann_borrow_expanded(x, GANN_SHAPE(1, x->shape.sizes[0], x->shape.sizes[1]));
  if (!runs_along(&view, 2, 1) && !runs_along(&view, 1, 2)) return gann_clone(out, &view);
  gann_alias(out, &view);
  return GANN_OK;
}

// Two matrices, or two batches of them, whose sizes agree.
static gann_status infer(const gann_call *call) {
  const gann_tensor *a = call->inputs[0], *b = call->inputs[1];
  int last = a->shape.ndim - 1;
  gann_shape shape = a->shape;
  shape.sizes[last] = b->shape.sizes[last];
  int64_t longest =
      gann_max(a->shape.sizes[last], gann_max(shape.sizes[last - 1], shape.sizes[last]));
  GANN_CHECK(longest <= INT_MAX || gann_numel(a) == 0 || gann_numel(b) == 0,
             "matrix product: a side of %s or %s is over %d", GANN_SIZES(a), GANN_SIZES(b),
             INT_MAX);
  return gann_lay_out(call->outputs[0], a, &shape);
}

static gann_status forward(const gann_call *call) {
  const gann_tensor *a = call->inputs[0], *b = call->inputs[1];
  for (int i = 0; i < 2; i++)
    if (gann_needs_grad(call, 1 - i)) gann_save_input(call, i);
  if (gann_numel(a) == 0 || gann_numel(b) == 0) return gann_fill(call->outputs[0], 0);
  GANN_AUTO gann_tensor left = {0}, right = {0}, product = {0};
  GANN_TRY(as_matrices(&left, a));
  GANN_TRY(as_matrices(&right, b));
  GANN_TRY(as_matrices(&product, call->outputs[0]));
  return GANN_RUN(a->device, gann_matmul_kernel, &product, &left, &right);
}

// grad b^T, and a^T grad.
static gann_status backward(const gann_backward_call *call) {
  const gann_tensor *a = &call->inputs[0], *b = &call->inputs[1];
  GANN_EXPRESSION(e);
  if (call->grads[0])
    GANN_TRY(ex_result(call->grads[0], e, ex_matmul(e, call->grad, ex_transpose(e, b))));
  if (call->grads[1])
    GANN_TRY(ex_result(call->grads[1], e, ex_matmul(e, ex_transpose(e, a), call->grad)));
  return GANN_OK;
}

GANN_OP(MATMUL) = {.name = "matmul",
                   .infer = infer,
                   .forward = forward,
                   .backward = backward,
                   .records_backward = true};

static gann_status multiply(gann_tensor *out, const gann_tensor *a, const gann_tensor *b) {
  return GANN_APPLY(out, &MATMUL, NULL, a, b);
}

static bool can_multiply(const gann_shape *a, const gann_shape *b) {
  if (a->ndim == 3 && b->ndim == 3) return a->sizes[0] == b->sizes[0] && a->sizes[2] == b->sizes[1];
  bool flat = a->ndim >= 1 && a->ndim <= 2 && b->ndim >= 1 && b->ndim <= 2;
  return flat && a->sizes[a->ndim - 1] == b->sizes[0];
}

gann_status gann_matmul(gann_tensor *out, const gann_tensor *a, const gann_tensor *b) {
  GANN_TRY(gann_check_floating("matrix product", a));
  GANN_TRY(gann_check_alike("matrix product", a, b));
  GANN_CHECK(can_multiply(&a->shape, &b->shape), "matrix product: cannot multiply %s by %s",
             GANN_SIZES(a), GANN_SIZES(b));
  if (a->shape.ndim > 1 && b->shape.ndim > 1) return multiply(out, a, b);

  // A vector is a row on the left and a column on the right, and the result drops that axis.
  GANN_AUTO gann_tensor row = {0}, column = {0}, product = {0};
  gann_shape shape = {0};
  if (a->shape.ndim == 1)
    GANN_TRY(gann_unsqueeze(&row, a, 0));
  else
    shape = *GANN_SHAPE(a->shape.sizes[0]);
  if (b->shape.ndim == 1)
    GANN_TRY(gann_unsqueeze(&column, b, 1));
  else
    shape = *GANN_SHAPE(b->shape.sizes[1]);
  GANN_TRY(multiply(&product, gann_is_live(&row) ? &row : a, gann_is_live(&column) ? &column : b));
  return gann_view(out, &product, &shape);
}
