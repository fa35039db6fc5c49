// Operations on whole multivectors: the modulus, modReLU and the geometric product of two tensors.
#include "algebra/algebra.h"
#include "core/op.h"
#include "nn/image.h"
#include "ops/expression.h"
#include "ops/value.h"

gann_status gann_split_blades(gann_tensor *out, const gann_tensor *x, int blades, const char *op) {
  GANN_CHECK(blades >= 1, "%s: cannot work on %d blades", op, blades);
  GANN_TRY(gann_check_stacked(op, x, blades));
  GANN_CHECK(x->shape.ndim < GANN_MAX_DIMS, "%s: the input may have at most %d axes", op,
             GANN_MAX_DIMS - 1);
  gann_shape shape = {x->shape.ndim + 1, {blades, x->shape.sizes[0] / blades}};
  for (int axis = 1; axis < x->shape.ndim; axis++) shape.sizes[axis + 1] = x->shape.sizes[axis];
  return gann_reshape(out, x, &shape);
}

static gann_status stack_blades(gann_tensor *out, const gann_tensor *split) {
  gann_shape shape = {split->shape.ndim - 1, {split->shape.sizes[0] * split->shape.sizes[1]}};
  for (int axis = 1; axis < shape.ndim; axis++) shape.sizes[axis] = split->shape.sizes[axis + 1];
  return gann_reshape(out, split, &shape);
}

typedef struct stacking {
  int blades;
  bool channels_last;
} stacking;

static gann_status infer_modulus(const gann_call *call) {
  const stacking *stack = call->attributes;
  const gann_tensor *x = call->inputs[0];
  GANN_TRY(gann_check_image("modulus", x, stack->blades, -1));
  gann_shape shape = x->shape;
  shape.sizes[0] /= stack->blades;
  return gann_lay_out_image(call->outputs[0], x, &shape, stack->channels_last);
}

static gann_status modulus_forward(const gann_call *call) {
  const stacking *stack = call->attributes;
  GANN_AUTO gann_tensor image = {0}, result = {0};
  GANN_TRY(gann_as_image(&image, call->inputs[0], stack->channels_last));
  GANN_TRY(gann_as_image(&result, call->outputs[0], stack->channels_last));
  gann_save_input(call, 0);
  gann_save_output(call, 0);
  if (gann_numel(&image) == 0) return GANN_OK;
  return GANN_RUN(image.device, gann_modulus_kernel, &result, &image);
}

// x / |x|, and 0 at 0.
static gann_status modulus_backward(const gann_backward_call *call) {
  const stacking *stack = call->attributes;
  GANN_EXPRESSION(e);
  gann_term modulus = &call->outputs[0];
  gann_term ratio = ex_mask(e, ex_div(e, call->grad, ex_nonzero(e, modulus)), modulus);
  gann_term split = EX(e, gann_split_blades, &call->inputs[0], stack->blades, "modulus");
  gann_term product = ex_mul(e, split, ratio);
  return ex_result(call->grads[0], e, EX(e, stack_blades, product));
}

GANN_OP(MODULUS) = {.name = "modulus",
                    .attributes = GANN_ATTRIBUTES(stacking, blades, channels_last),
                    .infer = infer_modulus,
                    .forward = modulus_forward,
                    .backward = modulus_backward,
                    .records_backward = true};

gann_status gann_modulus(gann_tensor *out, const gann_tensor *x, int blades, bool channels_last) {
  stacking stack = {blades, channels_last};
  return GANN_APPLY(out, &MODULUS, &stack, x);
}

// max(0, |x| + bias) / |x|, with 1 in place of a divisor of 0.
static gann_status mod_relu_gain(gann_tensor *gain, const gann_tensor *modulus,
                                 const gann_tensor *bias) {
  GANN_AUTO gann_tensor moved = {0}, rectified = {0}, vanishes = {0}, divisor = {0};
  GANN_TRY(gann_add(&moved, modulus, bias));
  GANN_TRY(gann_unary(&rectified, GANN_RECTIFY, &moved, 0, 0));
  GANN_TRY(gann_indicator_with(&vanishes, GANN_EQ, modulus, 0));
  GANN_TRY(gann_add(&divisor, modulus, &vanishes));
  return gann_div(gain, &rectified, &divisor);
}

gann_status gann_mod_relu(gann_tensor *out, const gann_tensor *x, const gann_tensor *bias,
                          int blades, bool channels_last) {
  GANN_TRY(gann_check_image("modReLU", x, blades, -1));
  GANN_TRY(gann_check_alike("modReLU", x, bias));
  int channel_axis = gann_channel_axis(&x->shape, channels_last);
  GANN_TRY(gann_check_shape("modReLU", "the bias", bias, GANN_SHAPE(x->shape.sizes[channel_axis])));
  gann_shape along_channels = x->shape;
  for (int axis = 0; axis < x->shape.ndim; axis++)
    if (axis != channel_axis) along_channels.sizes[axis] = 1;

  GANN_AUTO gann_tensor biases = {0}, modulus = {0}, gain = {0}, split = {0}, product = {0};
  GANN_TRY(gann_reshape(&biases, bias, &along_channels));
  GANN_TRY(gann_modulus(&modulus, x, blades, channels_last));
  GANN_TRY(mod_relu_gain(&gain, &modulus, &biases));
  GANN_TRY(gann_split_blades(&split, x, blades, "modReLU"));
  GANN_TRY(gann_mul(&product, &split, &gain));
  return stack_blades(out, &product);
}

// Each entry of the algebra's table ties a blade of the left factor, one of the right and one of
// the product. Given two of the three tensors, the same sum over entries yields the third: the
// product itself, or from its gradient a factor's gradient.
typedef enum role { LEFT, RIGHT, PRODUCT } role;

typedef struct contraction {
  gann_algebra *algebra;
  bool matrices;
  role wanted;
} contraction;

// The real product that one entry adds to the wanted tensor's blade.
static gann_status real_term(gann_tensor *term, bool matrices, role wanted,
                             const gann_tensor *const *tensors, const int *blades) {
  role first = wanted == PRODUCT || wanted == RIGHT ? LEFT : PRODUCT;
  role second = wanted == RIGHT ? PRODUCT : RIGHT;
  gann_tensor first_view = gann_borrow(tensors[first]), second_view = gann_borrow(tensors[second]);
  GANN_AUTO gann_tensor a = {0}, b = {0}, transposed = {0};
  GANN_TRY(gann_select(&a, &first_view, 0, blades[first]));
  GANN_TRY(gann_select(&b, &second_view, 0, blades[second]));
  if (!matrices) return gann_mul(term, &a, &b);
  if (wanted == PRODUCT) return gann_matmul(term, &a, &b);
  int last = a.shape.ndim - 1;
  GANN_TRY(gann_transpose(&transposed, wanted == LEFT ? &b : &a, last - 1, last));
  return wanted == LEFT ? gann_matmul(term, &a, &transposed) : gann_matmul(term, &transposed, &b);
}

static gann_status add_to_blade(gann_tensor *sum, int blades, int blade, int sign,
                                const gann_tensor *term) {
  if (!sum->storage) {
    gann_shape shape = {term->shape.ndim + 1, {blades}};
    for (int axis = 1; axis < shape.ndim; axis++) shape.sizes[axis] = term->shape.sizes[axis - 1];
    GANN_TRY(gann_new_zeros(sum, term, &shape));
  }
  GANN_AUTO gann_tensor part = {0};
  GANN_TRY(gann_select(&part, sum, 0, blade));
  return gann_binary_in_place(&part, GANN_ADD, term, sign);
}

// The inputs have their blades split off, and are listed by role, with NULL for the wanted one.
static gann_status contraction_forward(const gann_call *call) {
  const contraction *job = call->attributes;
  const gann_algebra *algebra = job->algebra;
  for (int left = 0; left < algebra->blades; left++)
    for (int right = 0; right < algebra->blades; right++) {
      gann_unit_product unit = algebra->table[left][right];
      if (unit.sign == 0) continue;
      int blades[] = {left, right, unit.blade};
      GANN_AUTO gann_tensor term = {0};
      GANN_TRY(real_term(&term, job->matrices, job->wanted, call->inputs, blades));
      GANN_TRY(
          add_to_blade(call->outputs[0], algebra->blades, blades[job->wanted], unit.sign, &term));
    }
  for (role input = LEFT; input <= PRODUCT; input++) gann_save_input(call, input);
  return GANN_OK;
}

static gann_status contract(gann_tensor *out, contraction job, const gann_tensor *const *tensors);

// The gradient takes the place of the result, and each input in turn becomes the wanted tensor.
static gann_status contraction_backward(const gann_backward_call *call) {
  contraction job = *(const contraction *)call->attributes;
  const gann_tensor *tensors[] = {&call->inputs[LEFT], &call->inputs[RIGHT],
                                  &call->inputs[PRODUCT]};
  tensors[job.wanted] = call->grad;
  for (job.wanted = LEFT; job.wanted <= PRODUCT; job.wanted++)
    if (call->grads[job.wanted]) GANN_TRY(contract(call->grads[job.wanted], job, tensors));
  return GANN_OK;
}

static void retain_algebra(const void *attributes) {
  gann_algebra_retain(((const contraction *)attributes)->algebra);
}

static void release_algebra(const void *attributes) {
  gann_algebra_release(((const contraction *)attributes)->algebra);
}

GANN_OP(GEOMETRIC_PRODUCT) = {.name = "geometric_product",
                              .kind = GANN_ALLOCATES,
                              .attributes = GANN_ATTRIBUTES(contraction, algebra, matrices, wanted),
                              .forward = contraction_forward,
                              .backward = contraction_backward,
                              .records_backward = true,
                              .retain = retain_algebra,
                              .release = release_algebra};

static gann_status contract(gann_tensor *out, contraction job, const gann_tensor *const *tensors) {
  const gann_tensor *given[] = {tensors[LEFT], tensors[RIGHT], tensors[PRODUCT]};
  given[job.wanted] = NULL;
  return GANN_APPLY(out, &GEOMETRIC_PRODUCT, &job, given[LEFT], given[RIGHT], given[PRODUCT]);
}

static gann_status multiply(gann_tensor *out, contraction job, const gann_tensor *a,
                            const gann_tensor *b) {
  const char *op = "geometric product";
  GANN_TRY(gann_check_floating(op, a));
  GANN_TRY(gann_check_alike(op, a, b));
  GANN_CHECK(a->shape.ndim == b->shape.ndim && (!job.matrices || a->shape.ndim >= 2),
             "%s: cannot multiply %s by %s", op, GANN_SIZES(a), GANN_SIZES(b));
  GANN_AUTO gann_tensor left = {0}, right = {0}, product = {0};
  GANN_TRY(gann_split_blades(&left, a, job.algebra->blades, op));
  GANN_TRY(gann_split_blades(&right, b, job.algebra->blades, op));
  GANN_TRY(contract(&product, job, GANN_LIST(&left, &right, NULL)));
  return stack_blades(out, &product);
}

gann_status gann_geometric_mul(gann_tensor *out, const gann_algebra *algebra, const gann_tensor *a,
                               const gann_tensor *b) {
  return multiply(out, (contraction){(gann_algebra *)algebra, false, PRODUCT}, a, b);
}

gann_status gann_geometric_matmul(gann_tensor *out, const gann_algebra *algebra,
                                  const gann_tensor *a, const gann_tensor *b) {
  return multiply(out, (contraction){(gann_algebra *)algebra, true, PRODUCT}, a, b);
}
