// The product of two matrices of multivectors, as real matrix products.
#include "algebra/bilinear.h"
#include "core/op.h"
#include "gann/layers.h"
#include "gann/ops.h"

// Each entry of the algebra's table ties a blade of the left factor, one of the right and one of
// the product. Given two of the three tensors, the same sum over entries yields the third: the
// product itself, or from its gradient a factor's gradient.
typedef enum role { LEFT, RIGHT, PRODUCT } role;

typedef struct contraction {
  gann_algebra *algebra;
  role wanted;
} contraction;

// The real product that one entry adds to the wanted tensor's blade.
static gann_status real_term(gann_tensor *term, role wanted, const gann_tensor *const *tensors,
                             const int *blades) {
  role first = wanted == PRODUCT || wanted == RIGHT ? LEFT : PRODUCT;
  role second = wanted == RIGHT ? PRODUCT : RIGHT;
  gann_tensor first_view = gann_borrow(tensors[first]), second_view = gann_borrow(tensors[second]);
  GANN_AUTO gann_tensor a = {0}, b = {0}, transposed = {0};
  GANN_TRY(gann_select(&a, &first_view, 0, blades[first]));
  GANN_TRY(gann_select(&b, &second_view, 0, blades[second]));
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
      GANN_TRY(real_term(&term, job->wanted, call->inputs, blades));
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

GANN_OP(GEOMETRIC_MATMUL) = {.name = "geometric_matmul",
                             .kind = GANN_ALLOCATES,
                             .attributes = GANN_ATTRIBUTES(contraction, algebra, wanted),
                             .forward = contraction_forward,
                             .backward = contraction_backward,
                             .records_backward = true,
                             .retain = gann_retain_leading_algebra,
                             .release = gann_release_leading_algebra};

static gann_status contract(gann_tensor *out, contraction job, const gann_tensor *const *tensors) {
  const gann_tensor *given[] = {tensors[LEFT], tensors[RIGHT], tensors[PRODUCT]};
  given[job.wanted] = NULL;
  return GANN_APPLY(out, &GEOMETRIC_MATMUL, &job, given[LEFT], given[RIGHT], given[PRODUCT]);
}

gann_status gann_geometric_matmul(gann_tensor *out, const gann_algebra *algebra,
                                  const gann_tensor *a, const gann_tensor *b) {
  const char *op = "geometric product";
  contraction job = {(gann_algebra *)algebra, PRODUCT};
  GANN_TRY(gann_check_floating(op, a));
  GANN_TRY(gann_check_alike(op, a, b));
  GANN_CHECK(a->shape.ndim == b->shape.ndim && a->shape.ndim >= 2, "%s: cannot multiply %s by %s",
             op, GANN_SIZES(a), GANN_SIZES(b));
  GANN_AUTO gann_tensor left = {0}, right = {0}, product = {0};
  GANN_TRY(gann_split_blades(&left, a, job.algebra->blades, op));
  GANN_TRY(gann_split_blades(&right, b, job.algebra->blades, op));
  GANN_TRY(contract(&product, job, GANN_LIST(&left, &right, NULL)));
  return gann_stack_blades(out, &product);
}
