// Margins around a tensor.
#include <inttypes.h>

#include "core/op.h"
#include "gann/rearrange.h"
#include "ops/rearrange.h"

typedef struct margins {
  gann_shape before, after;
  gann_pad_mode mode;
} margins;

// A stretch of a margin: cell `to` + i of the padded axis repeats cell `from` + i * step of the
// unpadded one.
typedef struct stretch {
  int64_t to, from, length, step;
} stretch;

// The longest stretch that starts at `to` and stays short of `end`.
static stretch stretch_at(int64_t to, int64_t end, int64_t before, int64_t size,
                          gann_pad_mode mode) {
  if (mode == GANN_PAD_REPLICATE || size == 1)
    return (stretch){to, to < before ? 0 : size - 1, end - to, 0};
  int64_t period = mode == GANN_PAD_CIRCULAR ? size : 2 * (size - 1);
  int64_t phase = ((to - before) % period + period) % period;
  if (mode == GANN_PAD_CIRCULAR || phase < size - 1)
    return (stretch){to, phase, gann_min(size - phase, end - to), 1};
  return (stretch){to, period - phase, gann_min(period - phase + 1, end - to), -1};
}

typedef gann_status stretch_action(const gann_tensor *padded, const gann_tensor *inner, int axis,
                                   stretch part);

static gann_status fill_stretch(const gann_tensor *padded, const gann_tensor *inner, int axis,
                                stretch part) {
  gann_tensor target = gann_borrow_narrowed(padded, axis, part.to, part.length);
  gann_tensor source = gann_borrow_stepped(inner, axis, part.from, part.length, part.step);
  return GANN_RUN(padded->device, gann_copy_kernel, &target, &source);
}

static gann_status fold_stretch(const gann_tensor *padded, const gann_tensor *inner, int axis,
                                stretch part) {
  int64_t back = part.step < 0 ? part.length - 1 : 0;
  gann_tensor target =
      gann_borrow_narrowed(inner, axis, part.from - back, part.step ? part.length : 1);
  gann_tensor source =
      gann_borrow_stepped(padded, axis, part.to + back, part.length, back ? -1 : 1);
  GANN_AUTO gann_tensor total = {0};
  GANN_TRY(gann_sum_to(&total, &source, &target.shape));
  return gann_add_into(&target, &total);
}

// `padded` without the margins of its first `count` axes.
static gann_tensor borrow_inner(const gann_tensor *padded, const margins *m, int count) {
  gann_tensor view = gann_borrow(padded);
  for (int axis = 0; axis < count; axis++) {
    int64_t lead = gann_max(m->before.sizes[axis], 0), trail = gann_max(m->after.sizes[axis], 0);
    view = gann_borrow_narrowed(&view, axis, lead, view.shape.sizes[axis] - lead - trail);
  }
  return view;
}

// Both margins of one axis. They span the margins of the later axes, and not of the earlier ones.
static gann_status over_margins(stretch_action *act, const gann_tensor *whole, const margins *m,
                                int axis) {
  gann_tensor padded = borrow_inner(whole, m, axis), inner = borrow_inner(whole, m, axis + 1);
  int64_t before = gann_max(m->before.sizes[axis], 0), size = inner.shape.sizes[axis];
  int64_t starts[] = {0, before + size}, ends[] = {before, padded.shape.sizes[axis]};
  for (int side = 0; side < 2 && gann_numel(&padded) > 0; side++) {
    for (int64_t to = starts[side]; to < ends[side];) {
      stretch part = m->mode == GANN_PAD_ZEROS ? (stretch){to, 0, ends[side] - to, 0}
                                               : stretch_at(to, ends[side], before, size, m->mode);
      GANN_TRY(act(&padded, &inner, axis, part));
      to += part.length;
    }
  }
  return GANN_OK;
}

static gann_status zero_stretch(const gann_tensor *padded, const gann_tensor *inner, int axis,
                                stretch part) {
  (void)inner;
  gann_tensor target = gann_borrow_narrowed(padded, axis, part.to, part.length);
  return GANN_RUN(padded->device, gann_fill_kernel, &target, 0.0);
}

static margins negated(margins m) {
  for (int axis = 0; axis < m.before.ndim; axis++) {
    m.before.sizes[axis] *= -1;
    m.after.sizes[axis] *= -1;
  }
  return m;
}

static gann_status check_margins(const gann_tensor *x, const margins *m) {
  GANN_CHECK(m->mode <= GANN_PAD_CIRCULAR, "pad: there is no mode %u", m->mode);
  GANN_CHECK(m->before.ndim == x->shape.ndim && m->after.ndim == x->shape.ndim,
             "pad: the input is %s, but must have %d axes", GANN_SIZES(x), m->before.ndim);
  for (int axis = 0; axis < x->shape.ndim; axis++) {
    int64_t first = m->before.sizes[axis], second = m->after.sizes[axis];
    int64_t size = x->shape.sizes[axis], widest = gann_max(first, second);
    GANN_CHECK(widest <= INT32_MAX && gann_min(first, second) >= -INT32_MAX &&
                   size + gann_min(first, 0) + gann_min(second, 0) >= 0 &&
                   (size > 0 || widest <= 0 || m->mode == GANN_PAD_ZEROS),
               "pad: cannot add %" PRId64 " and %" PRId64 " cells to axis %d of %s", first, second,
               axis + 1, GANN_SIZES(x));
  }
  return GANN_OK;
}

// x's layout with the margins added. Only with zeros may a count be negative.
static gann_status lay_out_padded(gann_tensor *out, const gann_tensor *x, const margins *m) {
  gann_tensor like = gann_layout_of(x);
  for (int axis = 0; axis < x->shape.ndim; axis++) {
    like.shape.sizes[axis] += m->before.sizes[axis] + m->after.sizes[axis];
    if (x->shape.sizes[axis] <= 1) like.strides[axis] = 0; // it says nothing of the order
  }
  return gann_lay_out_like(out, &like);
}

// The outermost axis if it has no margins, and otherwise -1.
static int free_axis(const gann_call *call) {
  const margins *m = call->attributes;
  if (call->outputs[0]->shape.ndim == 0) return -1;
  int axis = gann_outermost_axis(call->outputs[0]);
  return m->before.sizes[axis] == 0 && m->after.sizes[axis] == 0 ? axis : -1;
}

static gann_status infer_fold_margins(const gann_call *call) {
  margins undo = negated(*(const margins *)call->attributes);
  return lay_out_padded(call->outputs[0], call->inputs[0], &undo);
}

// The transpose of padding with repeated cells: adds each cell of a margin to the one it repeats.
static gann_status fold_margins(const gann_tensor *out, const gann_tensor *padded,
                                const void *attributes) {
  GANN_AUTO gann_tensor sums = {0};
  GANN_TRY(gann_empty_like(&sums, padded));
  GANN_TRY(GANN_RUN(sums.device, gann_copy_kernel, &sums, padded));
  for (int axis = 0; axis < sums.shape.ndim; axis++)
    GANN_TRY(over_margins(fold_stretch, &sums, attributes, axis));
  gann_tensor inner = borrow_inner(&sums, attributes, sums.shape.ndim);
  return GANN_RUN(sums.device, gann_copy_kernel, out, &inner);
}

static gann_status fold_margins_forward(const gann_call *call) {
  return gann_run_passes(fold_margins, call, free_axis(call));
}

static gann_status fold_margins_backward(const gann_backward_call *call) {
  const margins *m = call->attributes;
  return gann_pad(call->grads[0], call->grad, &m->before, &m->after, m->mode);
}

GANN_OP(FOLD_MARGINS) = {.name = "fold_margins",
                         .attributes = GANN_ATTRIBUTES(margins, before, after, mode),
                         .infer = infer_fold_margins,
                         .forward = fold_margins_forward,
                         .backward = fold_margins_backward,
                         .records_backward = true};

static gann_status infer_pad(const gann_call *call) {
  GANN_TRY(check_margins(call->inputs[0], call->attributes));
  return lay_out_padded(call->outputs[0], call->inputs[0], call->attributes);
}

static gann_status pad(const gann_tensor *out, const gann_tensor *x, const void *attributes) {
  const margins *m = attributes, crops = negated(*m);
  gann_tensor inner = borrow_inner(out, m, x->shape.ndim);
  gann_tensor kept = borrow_inner(x, &crops, x->shape.ndim);
  GANN_TRY(GANN_RUN(x->device, gann_copy_kernel, &inner, &kept));
  for (int axis = x->shape.ndim - 1; axis >= 0; axis--)
    GANN_TRY(over_margins(m->mode == GANN_PAD_ZEROS ? zero_stretch : fill_stretch, out, m, axis));
  return GANN_OK;
}

static gann_status pad_forward(const gann_call *call) {
  return gann_run_passes(pad, call, free_axis(call));
}

static gann_status pad_backward(const gann_backward_call *call) {
  const margins *m = call->attributes, undo = negated(*m);
  if (m->mode != GANN_PAD_ZEROS) return GANN_APPLY(call->grads[0], &FOLD_MARGINS, m, call->grad);
  return gann_pad(call->grads[0], call->grad, &undo.before, &undo.after, GANN_PAD_ZEROS);
}

GANN_OP(PAD) = {.name = "pad",
                .attributes = GANN_ATTRIBUTES(margins, before, after, mode),
                .infer = infer_pad,
                .forward = pad_forward,
                .backward = pad_backward,
                .records_backward = true};

gann_status gann_pad(gann_tensor *out, const gann_tensor *x, const gann_shape *before,
                     const gann_shape *after, gann_pad_mode mode) {
  margins grown = {*before, *after, mode}, cropped = {*before, *after, GANN_PAD_ZEROS};
  GANN_TRY(check_margins(x, &grown));
  if (mode == GANN_PAD_ZEROS) return GANN_APPLY(out, &PAD, &grown, x);
  bool crops = false;
  for (int axis = 0; axis < x->shape.ndim; axis++) {
    grown.before.sizes[axis] -= cropped.before.sizes[axis] = gann_min(before->sizes[axis], 0);
    grown.after.sizes[axis] -= cropped.after.sizes[axis] = gann_min(after->sizes[axis], 0);
    crops |= before->sizes[axis] < 0 || after->sizes[axis] < 0;
  }
  if (!crops) return GANN_APPLY(out, &PAD, &grown, x);
  GANN_AUTO gann_tensor whole = {0}; // a margin may repeat cells that the other end loses
  GANN_TRY(GANN_APPLY(&whole, &PAD, &grown, x));
  return GANN_APPLY(out, &PAD, &cropped, &whole);
}
