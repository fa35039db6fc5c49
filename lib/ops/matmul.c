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

static gann_shape leading_axes(const gann_tensor *x) {
  gann_shape shape = x->shape;
  shape.ndim -= 2;
  return shape;
}

static int64_t product_of(const gann_shape *shape, int first, int end) {
  int64_t product = 1;
  for (int axis = first; axis < end; axis++) product *= shape->sizes[axis];
  return product;
}

static int64_t size_from_end(const gann_tensor *x, int place) {
  return place <= x->shape.ndim ? x->shape.sizes[x->shape.ndim - place] : 1;
}

static gann_shape with_matrix(gann_shape batch, int64_t rows, int64_t columns) {
  batch.sizes[batch.ndim++] = rows;
  batch.sizes[batch.ndim++] = columns;
  return batch;
}

// x broadcast to `batch`, as a matrix for each entry of the first `kept` axes. The others join its
// rows.
static gann_status stack_matrices(gann_tensor *out, const gann_tensor *x, const gann_shape *batch,
                                  int kept) {
  int64_t rows = size_from_end(x, 2), columns = size_from_end(x, 1);
  gann_shape whole = with_matrix(*batch, rows, columns);
  gann_shape stack = {kept > 0, {product_of(batch, 0, kept)}};
  stack = with_matrix(stack, product_of(batch, kept, batch->ndim) * rows, columns);
  if (gann_same_shape(&x->shape, &whole)) return gann_reshape(out, x, &stack);
  GANN_AUTO gann_tensor stretched = {0};
  GANN_TRY(gann_expand(&stretched, x, &whole));
  return gann_reshape(out, &stretched, &stack);
}

// The last leading axes, as far as b is the same along them, make one taller matrix of a.
static gann_status multiply_stacks(gann_tensor *out, const gann_tensor *a, const gann_tensor *b,
                                   const gann_shape *batch) {
  gann_shape own = *batch;
  int kept = batch->ndim;
  while (kept > 0 && size_from_end(b, 3 + batch->ndim - kept) == 1) own.sizes[--kept] = 1;
  GANN_AUTO gann_tensor left = {0}, right = {0}, product = {0};
  GANN_TRY(stack_matrices(&left, a, batch, kept));
  GANN_TRY(stack_matrices(&right, b, &own, kept));
  GANN_TRY(multiply(&product, &left, &right));
  gann_shape shape = with_matrix(*batch, size_from_end(a, 2), size_from_end(b, 1));
  return gann_view(out, &product, &shape);
}

static gann_status transposed(gann_tensor *out, const gann_tensor *x) {
  return gann_transpose(out, x, x->shape.ndim - 2, x->shape.ndim - 1);
}

// Both have at least two axes.
static gann_status multiply_broadcast(gann_tensor *out, const gann_tensor *a, const gann_tensor *b,
                                      const gann_shape *batch) {
  gann_shape of_a = leading_axes(a), of_b = leading_axes(b);
  if (batch->ndim <= 1 && gann_same_shape(&of_a, &of_b)) return multiply(out, a, b);
  double m = (double)size_from_end(a, 2), k = (double)size_from_end(a, 1);
  bool repeats_a = product_of(&of_a, 0, of_a.ndim) == 1 && product_of(&of_b, 0, of_b.ndim) > 1;
  if (!repeats_a || (double)size_from_end(b, 1) * (m + k) > m * k)
    return multiply_stacks(out, a, b, batch);

  // Transposing b and the result costs less than reading a for each matrix of b.
  GANN_AUTO gann_tensor a_t = {0}, b_t = {0}, product_t = {0}, product = {0};
  GANN_TRY(transposed(&a_t, a));
  GANN_TRY(transposed(&b_t, b));
  GANN_TRY(multiply_stacks(&product_t, &b_t, &a_t, batch));
  GANN_TRY(transposed(&product, &product_t));
  return gann_contiguous(out, &product);
}

static bool can_multiply(const gann_tensor *a, const gann_tensor *b) {
  for (int place = 3; place <= gann_min(a->shape.ndim, b->shape.ndim); place++) {
    int64_t first = size_from_end(a, place), second = size_from_end(b, place);
    if (first != second && first != 1 && second != 1) return false;
  }
  return a->shape.ndim > 0 && b->shape.ndim > 0 &&
         size_from_end(a, 1) == size_from_end(b, b->shape.ndim > 1 ? 2 : 1);
}

gann_status gann_matmul(gann_tensor *out, const gann_tensor *a, const gann_tensor *b) {
  GANN_TRY(gann_check_floating("matrix product", a));
  GANN_TRY(gann_check_alike("matrix product", a, b));
  GANN_CHECK(can_multiply(a, b), "matrix product: cannot multiply %s by %s", GANN_SIZES(a),
             GANN_SIZES(b));

  // A vector is a row on the left and a column on the right, and the result drops that axis.
  GANN_AUTO gann_tensor row = {0}, column = {0}, product = {0};
  if (a->shape.ndim == 1) GANN_TRY(gann_unsqueeze(&row, a, 0));
  if (b->shape.ndim == 1) GANN_TRY(gann_unsqueeze(&column, b, 1));
  const gann_tensor *left = gann_is_live(&row) ? &row : a;
  const gann_tensor *right = gann_is_live(&column) ? &column : b;
  gann_shape of_a = leading_axes(left), of_b = leading_axes(right), shape;
  GANN_TRY(gann_broadcast_shapes(&shape, "matrix product", &of_a, &of_b));
  if (left == a && right == b) return multiply_broadcast(out, a, b, &shape);
  GANN_TRY(multiply_broadcast(&product, left, right, &shape));
  if (left == a) shape.sizes[shape.ndim++] = size_from_end(a, 2);
  if (right == b) shape.sizes[shape.ndim++] = size_from_end(b, 1);
  return gann_view(out, &product, &shape);
}
