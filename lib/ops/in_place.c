// Writes in place. A recorded one computes its result apart, copies it back, and hands the
// result's history to the tensor.
#include <math.h>

#include "core/node.h"
#include "ops/elementwise.h"
#include "ops/value.h"

bool gann_is_parameter(const gann_tensor *x) { return x->node && x->node->shows_leaf; }

static bool records_write(const gann_tensor *self, const gann_tensor *operand) {
  if (!self->node && self->storage->holds_frozen) return false;
  return gann_is_floating(self->dtype) && !gann_is_parameter(self) &&
         GANN_WILL_RECORD(self, operand);
}

static int64_t last_offset(const gann_tensor *x) {
  int64_t offset = x->offset;
  for (int axis = 0; axis < x->shape.ndim; axis++)
    offset += (x->shape.sizes[axis] - 1) * x->strides[axis];
  return offset;
}

// `operand` stretched to the target's shape, with no history, and copied if the write could change
// it before it is read.
static gann_status prepare_operand(gann_tensor *out, const char *op, const gann_tensor *target,
                                   const gann_tensor *operand) {
  GANN_CHECK(gann_broadcasts_to(&operand->shape, &target->shape), "%s: %s does not fit into %s", op,
             GANN_SIZES(operand), GANN_SIZES(target));
  gann_tensor view = gann_borrow(operand);
  bool overlaps = target->storage == operand->storage && !gann_is_same_view(target, operand) &&
                  target->offset <= last_offset(operand) && operand->offset <= last_offset(target);
  GANN_AUTO gann_tensor copy = {0};
  if (overlaps) GANN_TRY(gann_clone(&copy, &view));
  view = gann_borrow_expanded(overlaps ? &copy : operand, &target->shape);
  gann_alias(out, &view);
  return GANN_OK;
}

static gann_status write_elements(const gann_tensor *target, const gann_tensor *source) {
  GANN_AUTO gann_tensor moved = {0}, operand = {0};
  gann_tensor view = gann_borrow(source);
  GANN_TRY(gann_convert(&moved, &view, source->dtype, target->device));
  GANN_TRY(prepare_operand(&operand, "copy", target, &moved));
  GANN_TRY(gann_begin_write("copy", target));
  return GANN_RUN(target->device, gann_copy_kernel, target, &operand);
}

// Copies `source` over `target`, a part of `self`, whose history becomes `recording`.
static gann_status overwrite(gann_tensor *self, const gann_tensor *target,
                             const gann_tensor *source, const gann_recording *recording) {
  if (!records_write(self, source)) return write_elements(target, source);
  GANN_CHECK(!self->storage->holds_leaf,
             "cannot record a write to the elements of a parameter; :detach() what is written, or "
             "write to a clone");
  GANN_AUTO gann_tensor result = {0};
  gann_detach(&result, self);
  GANN_TRY(gann_record(&result, recording)); // before the write outdates its inputs
  GANN_TRY(write_elements(target, source));
  result.version = self->storage->version;
  if (result.node) self->storage->recorded_version = result.version;
  gann_release(self);
  gann_move(self, &result);
  return GANN_OK;
}

gann_status gann_copy(gann_tensor *self, const gann_tensor *source) {
  return overwrite(self, self, source,
                   &(gann_recording){.op = &gann_identity_op, GANN_INPUTS(source)});
}

typedef struct block {
  gann_shape corner, sizes;
} block;

static gann_tensor borrow_block(const gann_tensor *x, const block *part) {
  gann_tensor view = gann_borrow(x);
  for (int axis = 0; axis < x->shape.ndim; axis++)
    view = gann_borrow_narrowed(&view, axis, part->corner.sizes[axis], part->sizes.sizes[axis]);
  return view;
}

static gann_status assign_backward(const gann_backward_call *call) {
  if (call->grads[1]) {
    gann_tensor part = borrow_block(call->grad, call->context);
    gann_alias(call->grads[1], &part);
  }
  if (!call->grads[0]) return GANN_OK;
  GANN_TRY(gann_clone(call->grads[0], call->grad));
  gann_tensor part = borrow_block(call->grads[0], call->context);
  return GANN_RUN(part.device, gann_fill_kernel, &part, 0.0);
}

static const gann_op ASSIGN = {.name = "an assignment", .backward = assign_backward};

gann_status gann_assign(gann_tensor *self, const gann_shape *corner, const gann_shape *sizes,
                        const gann_tensor *source) {
  bool fits = corner->ndim == self->shape.ndim && sizes->ndim == self->shape.ndim;
  for (int axis = 0; fits && axis < self->shape.ndim; axis++)
    fits = corner->sizes[axis] >= 0 && sizes->sizes[axis] >= 0 &&
           sizes->sizes[axis] <= self->shape.sizes[axis] - corner->sizes[axis];
  GANN_CHECK(fits, "assign: the block is out of range in %s", GANN_SIZES(self));
  block part = {*corner, *sizes};
  gann_tensor target = borrow_block(self, &part);
  return overwrite(self, &target, source,
                   &(gann_recording){.op = &ASSIGN, GANN_INPUTS(self, source), GANN_CONTEXT(part)});
}

gann_status gann_fill(gann_tensor *self, double value) {
  GANN_AUTO gann_tensor number = {0};
  if (records_write(self, NULL)) {
    GANN_TRY(gann_full(&number, &(gann_shape){0}, value, self->dtype, self->device));
    return gann_copy(self, &number);
  }
  GANN_TRY(gann_check_value(self->dtype, value));
  GANN_TRY(gann_begin_write("fill", self));
  return GANN_RUN(self->device, gann_fill_kernel, self, value);
}

gann_status gann_before_overwrite(gann_tensor *out, const gann_tensor *x) {
  if (gann_is_recording() && gann_is_floating(x->dtype)) return gann_clone(out, x);
  gann_alias(out, x);
  return GANN_OK;
}

static const gann_op OVERWRITTEN = {
    .name = "a write",
    .refusal = "a method such as x:pow(2) changed a tensor that requires a gradient in place; "
               "compute with gann.pow(x, 2) and the like"};

gann_status gann_after_overwrite(gann_tensor *out, const gann_tensor *parameter) {
  gann_alias(out, parameter);
  return GANN_RECORD(out, &OVERWRITTEN, GANN_INPUTS(parameter));
}

gann_status gann_unary_in_place(gann_tensor *self, gann_unary_op op, double alpha, double beta) {
  gann_unary_function f = {op, alpha, beta};
  GANN_TRY(gann_check_unary(f, self));
  if (records_write(self, NULL)) {
    GANN_AUTO gann_tensor before = {0}, result = {0};
    GANN_TRY(gann_before_overwrite(&before, self));
    GANN_TRY(gann_unary(&result, op, &before, alpha, beta));
    return gann_copy(self, &result);
  }
  GANN_TRY(gann_begin_write(gann_unary_name(op), self));
  return GANN_RUN(self->device, gann_unary_kernel, self, &f, self);
}

static gann_status recorded_binary(gann_tensor *self, gann_binary_op op, const gann_tensor *b,
                                   double alpha) {
  GANN_AUTO gann_tensor before = {0}, b_before = {0}, result = {0};
  bool saves = op != GANN_ADD, shares = b->storage == self->storage;
  if (saves) GANN_TRY(gann_before_overwrite(&before, self));
  if (saves && shares) GANN_TRY(gann_before_overwrite(&b_before, b));
  GANN_TRY(
      gann_binary(&result, op, saves ? &before : self, saves && shares ? &b_before : b, alpha));
  return gann_copy(self, &result);
}

gann_status gann_binary_in_place(gann_tensor *self, gann_binary_op op, const gann_tensor *b,
                                 double alpha) {
  GANN_TRY(gann_check_binary(op, self, b, alpha));
  GANN_CHECK(op < GANN_EQ, "%s: a comparison cannot be made in place", gann_binary_name(op));
  GANN_AUTO gann_tensor operand = {0};
  GANN_TRY(prepare_operand(&operand, gann_binary_name(op), self, b));
  if (records_write(self, b)) return recorded_binary(self, op, b, alpha);
  GANN_TRY(gann_begin_write(gann_binary_name(op), self));
  return GANN_RUN(self->device, gann_binary_kernel, self, op, self, &operand, alpha);
}

static gann_status check_distribution(const gann_tensor *x, gann_distribution distribution,
                                      double a, double b) {
  GANN_CHECK(isfinite(a) && isfinite(b), "random numbers need finite parameters, not %g and %g", a,
             b);
  switch (distribution) {
  case GANN_UNIFORM:
    GANN_CHECK(a <= b, "uniform: %g to %g is not a range", a, b);
    return gann_check_floating("uniform", x);
  case GANN_NORMAL:
  case GANN_TRUNCATED_NORMAL:
    GANN_CHECK(b >= 0, "normal: the deviation %g is negative", b);
    return gann_check_floating("normal", x);
  case GANN_BERNOULLI:
    GANN_CHECK(a >= 0 && a <= 1, "bernoulli: %g is not a probability", a);
    return GANN_OK;
  case GANN_INTEGERS:
    GANN_CHECK(a <= b && a == floor(a) && b == floor(b),
               "random: %g to %g is not a range of integers", a, b);
    GANN_TRY(gann_check_value(x->dtype, a));
    return gann_check_value(x->dtype, b);
  default: return GANN_FAIL(GANN_INVALID, "there is no distribution %u", distribution);
  }
}

gann_status gann_randomize(gann_tensor *self, gann_distribution distribution, double a, double b) {
  GANN_TRY(check_distribution(self, distribution, a, b));
  bool direct = gann_is_contiguous(self) && !records_write(self, NULL);
  GANN_AUTO gann_tensor draws = {0};
  GANN_TRY(direct ? gann_begin_write("random", self) : gann_new(&draws, self, &self->shape));
  GANN_TRY(GANN_RUN(self->device, gann_random_kernel, direct ? self : &draws, distribution, a, b,
                    gann_next_random_key()));
  return direct ? GANN_OK : gann_copy(self, &draws);
}
