// Writes in place. A recorded one computes its result apart, copies it back, and hands the
// result's history to the tensor.
#include <math.h>

#include "core/node.h"
#include "ops/elementwise.h"
#include "ops/in_place.h"
#include "ops/value.h"

bool gann_is_parameter(const gann_tensor *x) {
  return x->node && x->node->shows_leaf && x->storage->holds_leaf;
}

// Whether a write can change the tensor's history. Writes to parameters, even frozen ones, do not.
static bool tracks_writes(const gann_tensor *self) {
  return gann_is_floating(self->dtype) && !gann_is_parameter(self) &&
         (self->node || !self->storage->holds_frozen);
}

bool gann_records_write(const gann_tensor *self, const gann_tensor *operand) {
  return tracks_writes(self) && GANN_WILL_RECORD(self, operand);
}

gann_status gann_begin_plain_write(const char *op, gann_tensor *self, const gann_tensor *target,
                                   const gann_tensor *first, const gann_tensor *second) {
  gann_node *terminal = gann_terminal_of(GANN_LIST(first, second), 2);
  GANN_TRY(gann_begin_write(op, target));
  if (!gann_is_recording() || !tracks_writes(self) || self->storage->holds_leaf) return GANN_OK;
  gann_end_history(self, terminal);
  if (terminal && terminal->refusal && !terminal->rival)
    self->storage->recorded_version = self->version;
  return GANN_OK;
}

static int64_t last_offset(const gann_tensor *x) {
  int64_t offset = x->offset;
  for (int axis = 0; axis < x->shape.ndim; axis++)
    offset += (x->shape.sizes[axis] - 1) * x->strides[axis];
  return offset;
}

// `operand` broadcast to the target's shape, with no history, and copied if the write could change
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

typedef struct block {
  gann_shape corner, sizes;
} block;

static gann_tensor borrow_block(const gann_tensor *x, const block *part) {
  gann_tensor view = gann_borrow(x);
  for (int axis = 0; axis < part->sizes.ndim; axis++)
    view = gann_borrow_narrowed(&view, axis, part->corner.sizes[axis], part->sizes.sizes[axis]);
  return view;
}

// A block with no axes is the whole tensor.
static const block WHOLE;

// Copies `source` over a block of `self`. `kept` is what the rest depends on: self, or NULL.
static gann_status write_block(gann_tensor *self, const block *part, const gann_tensor *kept,
                               const gann_tensor *source) {
  GANN_AUTO gann_tensor moved = {0}, operand = {0};
  gann_tensor target = borrow_block(self, part), view = gann_borrow(source);
  GANN_TRY(gann_convert(&moved, &view, source->dtype, target.device));
  GANN_TRY(prepare_operand(&operand, "copy", &target, &moved));
  GANN_TRY(gann_begin_plain_write("copy", self, &target, kept, source));
  return GANN_RUN(target.device, gann_copy_kernel, &target, &operand);
}

enum { TARGET, SOURCE };

static gann_status assign_forward(const gann_call *call) {
  return write_block(call->outputs[0], call->attributes, NULL, call->inputs[SOURCE]);
}

// The block's gradient is the source's, and the rest is the target's. The block is copied out and
// cleared in place, so that a loop of assignments costs no more than its blocks.
static gann_status assign_backward(const gann_backward_call *call) {
  const block *part = call->attributes;
  GANN_AUTO gann_tensor inside = {0}, zero = {0};
  if (call->grads[TARGET]) GANN_TRY(gann_own_grad(call->grads[TARGET], call->grad));
  gann_alias(&inside, call->grad);
  for (int axis = 0; axis < part->sizes.ndim; axis++) {
    GANN_AUTO gann_tensor wider = {0};
    gann_move(&wider, &inside);
    GANN_TRY(gann_narrow(&inside, &wider, axis, part->corner.sizes[axis], part->sizes.sizes[axis]));
  }
  if (call->grads[SOURCE] && !call->grads[TARGET]) gann_move(call->grads[SOURCE], &inside);
  if (!call->grads[TARGET]) return GANN_OK;
  if (call->grads[SOURCE]) GANN_TRY(gann_clone(call->grads[SOURCE], &inside));
  GANN_TRY(gann_new_zeros(&zero, call->grad, &(gann_shape){0}));
  return gann_assign(call->grads[TARGET], &part->corner, &part->sizes, &zero);
}

GANN_OP(ASSIGN) = {.name = "assign",
                   .kind = GANN_OVERWRITES,
                   .attributes = GANN_ATTRIBUTES(block, corner, sizes),
                   .forward = assign_forward,
                   .backward = assign_backward,
                   .records_backward = true};

gann_status gann_record_write(gann_tensor *self, gann_call call) {
  GANN_CHECK(!self->storage->holds_leaf,
             "cannot record a write to the elements of a parameter; :detach() what is written, or "
             "write to a clone");
  GANN_AUTO gann_tensor result = {0};
  call.outputs = (gann_tensor *const[]){&result};
  call.output_count = 1;
  GANN_TRY(gann_apply(&call));
  result.version = self->storage->version;
  if (result.node) self->storage->recorded_version = result.version;
  gann_release(self);
  gann_move(self, &result);
  return GANN_OK;
}

static gann_status assign(gann_tensor *self, const block *part, const gann_tensor *source) {
  bool keeps_some = part != &WHOLE;
  if (!gann_records_write(self, source))
    return write_block(self, part, keeps_some ? self : NULL, source);
  gann_tensor target = keeps_some ? *self : gann_borrow(self);
  return gann_record_write(
      self, (gann_call){.op = &ASSIGN, .attributes = part, GANN_INPUTS(&target, source)});
}

gann_status gann_copy(gann_tensor *self, const gann_tensor *source) {
  return assign(self, &WHOLE, source);
}

gann_status gann_assign(gann_tensor *self, const gann_shape *corner, const gann_shape *sizes,
                        const gann_tensor *source) {
  bool fits = corner->ndim == self->shape.ndim && sizes->ndim == self->shape.ndim;
  for (int axis = 0; fits && axis < self->shape.ndim; axis++)
    fits = corner->sizes[axis] >= 0 && sizes->sizes[axis] >= 0 &&
           sizes->sizes[axis] <= self->shape.sizes[axis] - corner->sizes[axis];
  GANN_CHECK(fits, "assign: the block is out of range in %s", GANN_SIZES(self));
  return assign(self, &(block){*corner, *sizes}, source);
}

gann_status gann_fill(gann_tensor *self, double value) {
  GANN_AUTO gann_tensor number = {0};
  if (gann_records_write(self, NULL)) {
    GANN_TRY(gann_full(&number, &(gann_shape){0}, value, self->dtype, self->device));
    return gann_copy(self, &number);
  }
  GANN_TRY(gann_check_value(self->dtype, value));
  GANN_TRY(gann_begin_plain_write("fill", self, self, NULL, NULL));
  return GANN_RUN(self->device, gann_fill_kernel, self, value);
}

gann_status gann_before_overwrite(gann_tensor *out, const gann_tensor *x) {
  if (gann_is_recording() && gann_is_floating(x->dtype)) return gann_clone(out, x);
  gann_alias(out, x);
  return GANN_OK;
}

static gann_node overwritten_history = {
    .shows_leaf = true,
    .refusal = "a method such as x:pow(2) changed a tensor that requires a gradient in place; "
               "compute with gann.pow(x, 2) and the like"};

gann_status gann_after_overwrite(gann_tensor *out, const gann_tensor *parameter) {
  gann_alias(out, parameter);
  if (gann_is_recording()) gann_end_history(out, &overwritten_history);
  return GANN_OK;
}

gann_status gann_unary_in_place(gann_tensor *self, gann_unary_op op, double alpha, double beta) {
  gann_unary_function f = {op, alpha, beta};
  GANN_TRY(gann_check_unary(f, self));
  if (gann_records_write(self, NULL)) {
    GANN_AUTO gann_tensor before = {0}, result = {0};
    GANN_TRY(gann_before_overwrite(&before, self));
    GANN_TRY(gann_unary(&result, op, &before, alpha, beta));
    return gann_copy(self, &result);
  }
  GANN_TRY(gann_begin_plain_write(gann_unary_name(op), self, self, self, NULL));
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
  if (gann_records_write(self, b)) return recorded_binary(self, op, b, alpha);
  GANN_TRY(gann_begin_plain_write(gann_binary_name(op), self, self, self, b));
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
  bool direct = gann_is_contiguous(self) && !gann_records_write(self, NULL);
  GANN_AUTO gann_tensor draws = {0};
  GANN_TRY(direct ? gann_begin_plain_write("random", self, self, NULL, NULL)
                  : gann_new(&draws, self, &self->shape));
  GANN_TRY(GANN_RUN(self->device, gann_random_kernel, direct ? self : &draws, distribution, a, b,
                    gann_next_random_key()));
  return direct ? GANN_OK : gann_copy(self, &draws);
}
