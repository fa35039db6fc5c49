// The Fourier transform along one axis, and the public transforms that are made of it.
#include "core/op.h"
#include "fourier/plan.h"
#include "gann/fourier.h"
#include "gann/ops.h"

// Squares of positions must fit an int64.
enum { MAX_LENGTH = 1 << 30 };

static gann_status transform(gann_tensor *out_re, gann_tensor *out_im, const gann_tensor *re,
                             const gann_tensor *im, const gann_fourier *t);

// The axes from outermost to innermost as the kernels will see them: as in x, where that suits
// them.
static void working_order(int order[GANN_MAX_DIMS], const gann_tensor *x, const gann_fourier *t) {
  gann_memory_order(order, x);
  int place = 0;
  int64_t outer = 1, inner = 1;
  for (; order[place] != t->axis; place++) outer *= x->shape.sizes[order[place]];
  for (int i = place + 1; i < x->shape.ndim; i++) inner *= x->shape.sizes[order[i]];
  if (!gann_fourier_wants_lines(t->length, outer, inner)) return;
  for (; place + 1 < x->shape.ndim; place++) order[place] = order[place + 1];
  order[place] = t->axis;
}

static gann_tensor in_order(const gann_tensor *x, const int *order) {
  gann_tensor view = gann_borrow(x);
  for (int i = 0; i < x->shape.ndim; i++) {
    view.shape.sizes[i] = x->shape.sizes[order[i]];
    view.strides[i] = x->strides[order[i]];
  }
  return view;
}

// The inputs are the real part and perhaps the imaginary one, and so are the outputs.
static gann_status infer(const gann_call *call) {
  const gann_fourier *t = call->attributes;
  const gann_tensor *x = call->inputs[0];
  gann_shape shape = x->shape;
  shape.sizes[t->axis] = t->count;
  int order[GANN_MAX_DIMS];
  working_order(order, x, t);
  for (int part = 0; part < call->output_count; part++) {
    GANN_TRY(gann_lay_out(call->outputs[part], x, &shape));
    int64_t stride = 1;
    for (int i = shape.ndim - 1; i >= 0; i--) {
      call->outputs[part]->strides[order[i]] = stride;
      stride *= shape.sizes[order[i]];
    }
  }
  return GANN_OK;
}

static gann_status forward(const gann_call *call) {
  gann_fourier t = *(const gann_fourier *)call->attributes;
  if (gann_numel(call->outputs[0]) == 0) return GANN_OK;
  int order[GANN_MAX_DIMS];
  working_order(order, call->inputs[0], &t);
  GANN_AUTO gann_tensor re = {0}, im = {0};
  gann_tensor out[2] = {0};
  for (int part = 0; part < call->input_count; part++) {
    gann_tensor view = in_order(call->inputs[part], order);
    GANN_TRY(gann_packed(part ? &im : &re, &view));
  }
  for (int part = 0; part < call->output_count; part++)
    out[part] = in_order(call->outputs[part], order);
  int place = 0;
  while (order[place] != t.axis) place++;
  t.axis = place;
  return gann_run_fourier(&t, &out[0], gann_or_null(&out[1]), &re, gann_or_null(&im));
}

// The map is linear, and its transpose is the transform the other way, with its sides exchanged.
static gann_status backward(const gann_backward_call *call) {
  const gann_fourier *t = call->attributes;
  gann_fourier back = *t;
  back.count = call->inputs[0].shape.sizes[t->axis];
  back.inverse = !t->inverse;
  back.doubles_input = t->doubles_output;
  back.doubles_output = t->doubles_input;
  const gann_tensor *re = gann_or_null(&call->grad[0]);
  const gann_tensor *im = call->output_count > 1 ? gann_or_null(&call->grad[1]) : NULL;
  GANN_AUTO gann_tensor zeros = {0}, unwanted = {0};
  if (!re) GANN_TRY(gann_new_zeros(&zeros, &call->outputs[0], &call->outputs[0].shape));
  return transform(call->grads[0] ? call->grads[0] : &unwanted,
                   call->input_count > 1 ? call->grads[1] : NULL, re ? re : &zeros, im, &back);
}

GANN_OP(FOURIER) = {.name = "fourier",
                    .attributes = GANN_ATTRIBUTES(gann_fourier, axis, length, count, inverse, scale,
                                                  doubles_input, doubles_output),
                    .infer = infer,
                    .forward = forward,
                    .backward = backward,
                    .records_backward = true};

static gann_status transform(gann_tensor *out_re, gann_tensor *out_im, const gann_tensor *re,
                             const gann_tensor *im, const gann_fourier *t) {
  return gann_apply(&(gann_call){.op = &FOURIER,
                                 .attributes = t,
                                 .inputs = GANN_LIST(re, im),
                                 .input_count = im ? 2 : 1,
                                 .outputs = (gann_tensor *const[]){out_re, out_im},
                                 .output_count = out_im ? 2 : 1});
}

static gann_status check_length(const char *op, int64_t length) {
  GANN_CHECK(length >= 1 && length <= MAX_LENGTH, "%s: a length must be from 1 to %d, not %lld", op,
             MAX_LENGTH, (long long)length);
  return GANN_OK;
}

static gann_status check_arguments(const char *op, const gann_tensor *re, const gann_tensor *im,
                                   const gann_shape *axes) {
  GANN_TRY(gann_check_floating(op, re));
  GANN_TRY(gann_check_alike(op, re, im));
  if (im) GANN_TRY(gann_check_shape(op, "the imaginary part", im, &re->shape));
  GANN_CHECK(axes->ndim > 0, "%s: needs at least one axis", op);
  for (int i = 0; i < axes->ndim; i++) {
    GANN_CHECK(axes->sizes[i] >= 0 && axes->sizes[i] < re->shape.ndim,
               "%s: a tensor of size %s has no axis %lld", op, GANN_SIZES(re),
               (long long)axes->sizes[i] + 1);
    GANN_TRY(check_length(op, re->shape.sizes[axes->sizes[i]]));
    for (int j = 0; j < i; j++)
      GANN_CHECK(axes->sizes[j] != axes->sizes[i], "%s: axis %lld is listed twice", op,
                 (long long)axes->sizes[i] + 1);
  }
  return GANN_OK;
}

// A complex tensor on its way through the axes. An empty `im` is zero.
typedef struct pair {
  gann_tensor re, im;
} pair;

static void release_pair(pair *z) {
  gann_release(&z->re);
  gann_release(&z->im);
}

#define AUTO_PAIR __attribute__((cleanup(release_pair))) pair

static pair pair_of(const gann_tensor *re, const gann_tensor *im) {
  pair z = {0};
  gann_alias(&z.re, re);
  if (im) gann_alias(&z.im, im);
  return z;
}

static gann_fourier along(int64_t axis, int64_t length, bool inverse) {
  return (gann_fourier){(int)axis, length, length, inverse,
                        .scale = inverse ? 1 / (double)length : 1};
}

// Replaces z by the transform of its first `most` cells along the axis.
static gann_status advance(pair *z, const gann_fourier *t, int64_t most, bool keeps_imaginary) {
  AUTO_PAIR given = {0};
  if (z->re.shape.sizes[t->axis] > most) {
    GANN_TRY(gann_narrow(&given.re, &z->re, t->axis, 0, most));
    if (gann_is_live(&z->im)) GANN_TRY(gann_narrow(&given.im, &z->im, t->axis, 0, most));
  } else {
    given = pair_of(&z->re, gann_or_null(&z->im));
  }
  release_pair(z);
  return transform(&z->re, keeps_imaginary ? &z->im : NULL, &given.re, gann_or_null(&given.im), t);
}

// From the last listed axis to the first. If `halves`, the last keeps half its frequencies.
static gann_status transform_axes(gann_tensor *out_re, gann_tensor *out_im, const gann_tensor *re,
                                  const gann_tensor *im, const gann_shape *axes, bool inverse,
                                  bool halves) {
  AUTO_PAIR z = pair_of(re, im);
  for (int i = axes->ndim - 1; i >= 0; i--) {
    gann_fourier t = along(axes->sizes[i], re->shape.sizes[axes->sizes[i]], inverse);
    if (halves && i == axes->ndim - 1) t.count = t.length / 2 + 1;
    GANN_TRY(advance(&z, &t, t.length, true));
  }
  gann_move(out_re, &z.re);
  gann_move(out_im, &z.im);
  return GANN_OK;
}

gann_status gann_fft(gann_tensor *out_re, gann_tensor *out_im, const gann_tensor *re,
                     const gann_tensor *im_or_null, const gann_shape *axes, bool inverse) {
  GANN_TRY(check_arguments(inverse ? "ifft" : "fft", re, im_or_null, axes));
  return transform_axes(out_re, out_im, re, im_or_null, axes, inverse, false);
}

gann_status gann_rfft(gann_tensor *re, gann_tensor *im, const gann_tensor *x,
                      const gann_shape *axes) {
  GANN_TRY(check_arguments("rfft", x, NULL, axes));
  return transform_axes(re, im, x, NULL, axes, false, true);
}

gann_status gann_irfft(gann_tensor *x, const gann_tensor *re, const gann_tensor *im,
                       const gann_shape *sizes, const gann_shape *axes) {
  GANN_TRY(check_arguments("irfft", re, im, axes));
  GANN_CHECK(sizes->ndim == axes->ndim, "irfft: has %d sizes for %d axes", sizes->ndim, axes->ndim);
  AUTO_PAIR z = pair_of(re, im);
  for (int i = 0; i < axes->ndim; i++) {
    GANN_TRY(check_length("irfft", sizes->sizes[i]));
    const bool is_last = i == axes->ndim - 1;
    gann_fourier t = along(axes->sizes[i], sizes->sizes[i], true);
    t.doubles_input = is_last;
    GANN_TRY(advance(&z, &t, is_last ? t.length / 2 + 1 : t.length, !is_last));
  }
  gann_move(x, &z.re);
  return GANN_OK;
}
