// Bilinear maps given by a table. Each operation is one derivative of the table's multilinear form
// (see algebra/kernels.h), so its gradients are operations of the same kind.
#include "algebra/bilinear.h"

#include "algebra/kernels.h"
#include "core/op.h"
#include "gann/layers.h"
#include "gann/ops.h"

// The inputs are the operands by role, with NULL for the wanted one, and then these.
enum { ADDEND = GANN_TABLE_ROLES, BIAS, INPUT_COUNT };

typedef struct derivative {
  gann_algebra *algebra;
  gann_table_kind table;
  bool is_linear;
  gann_table_role wanted;
} derivative;

static const gann_table *table_of(const derivative *job) {
  return gann_table_of(job->algebra, job->table);
}

static bool holds_weights(const derivative *job, int role) {
  return role == (job->is_linear ? GANN_RIGHT : GANN_PATH);
}

static int64_t last_size(const gann_tensor *x) { return x->shape.sizes[x->shape.ndim - 1]; }

static gann_status infer(const gann_call *call) {
  const derivative *job = call->attributes;
  const gann_tensor *const *given = call->inputs;
  const int *planes = table_of(job)->planes;
  gann_table_role known = job->wanted == GANN_LEFT ? GANN_PRODUCT : GANN_LEFT;
  gann_shape shape = given[known]->shape;
  if (holds_weights(job, job->wanted)) {
    int64_t count = planes[job->wanted], inputs = last_size(given[GANN_LEFT]);
    shape = job->is_linear ? *GANN_SHAPE(count, last_size(given[GANN_PRODUCT]), inputs)
                           : *GANN_SHAPE(count, inputs);
  } else {
    shape.sizes[0] = shape.sizes[0] / planes[known] * planes[job->wanted];
    if (job->is_linear)
      shape.sizes[shape.ndim - 1] = gann_size(given[GANN_RIGHT], job->wanted == GANN_LEFT ? 2 : 1);
  }
  if (given[ADDEND]) {
    GANN_TRY(gann_check_alike(call->op->name, given[known], given[ADDEND]));
    GANN_TRY(gann_check_shape(call->op->name, "the addend", given[ADDEND], &shape));
  }
  return gann_lay_out(call->outputs[0], given[known], &shape);
}

// Fills the form's results from these operands, packing them first.
static gann_status run(const derivative *job, gann_form *form, const gann_tensor *const *given) {
  GANN_AUTO gann_tensor left = {0}, right = {0}, product = {0}, path = {0};
  gann_tensor *packed[] = {&left, &right, &product, &path};
  const gann_tensor *shapes[GANN_TABLE_ROLES];
  for (int role = 0; role < GANN_TABLE_ROLES; role++) {
    GANN_TRY(gann_packed(packed[role], given[role]));
    form->operands[role] = gann_or_null(packed[role]);
    shapes[role] = given[role] ? given[role] : form->results[role];
  }
  const gann_tensor *x = shapes[GANN_LEFT];
  if (gann_numel(x) == 0 || gann_numel(shapes[GANN_PRODUCT]) == 0) {
    for (int role = 0; role < GANN_TABLE_ROLES; role++)
      if (form->results[role] && !form->addends[role])
        GANN_TRY(gann_fill((gann_tensor *)form->results[role], 0));
    return GANN_OK;
  }
  form->table = table_of(job);
  form->dtype = x->dtype;
  form->inputs = job->is_linear || shapes[GANN_PATH] ? last_size(x) : 1;
  form->outputs = job->is_linear ? last_size(shapes[GANN_PRODUCT]) : form->inputs;
  form->rows = gann_numel(x) / form->table->planes[GANN_LEFT] / form->inputs;
  return job->is_linear ? GANN_RUN(x->device, gann_table_linear_kernel, form)
                        : GANN_RUN(x->device, gann_table_product_kernel, form);
}

static gann_status forward(const gann_call *call) {
  const derivative *job = call->attributes;
  for (int role = 0; role < GANN_TABLE_ROLES; role++)
    for (int other = 0; other < GANN_TABLE_ROLES; other++)
      if (other != role && call->inputs[other] && gann_needs_grad(call, other)) {
        gann_save_input(call, role);
        break;
      }
  GANN_AUTO gann_tensor addend = {0}, bias = {0};
  GANN_TRY(gann_packed(&addend, call->inputs[ADDEND]));
  GANN_TRY(gann_packed(&bias, call->inputs[BIAS]));
  gann_form form = {.bias = gann_or_null(&bias)};
  form.results[job->wanted] = call->outputs[0];
  form.addends[job->wanted] = gann_or_null(&addend);
  return run(job, &form, call->inputs);
}

static gann_status apply(gann_tensor *out, const derivative *job, const gann_tensor *const *inputs);

static gann_status bias_gradient(gann_tensor *out, const gann_tensor *grad, int planes) {
  GANN_AUTO gann_tensor scalars = {0};
  GANN_TRY(gann_narrow(&scalars, grad, 0, 0, gann_size(grad, 0) / planes));
  return gann_sum_to(out, &scalars, GANN_SHAPE(last_size(grad)));
}

static gann_status fused_backward(const gann_backward_call *call,
                                  const gann_tensor *const *operands) {
  GANN_AUTO gann_tensor left = {0}, right = {0}, product = {0};
  gann_tensor *sums[] = {&left, &right, &product};
  gann_form form = {0};
  for (int role = 0; role < GANN_TABLE_ROLES; role++) {
    if (!call->grads[role]) continue;
    if (role != GANN_PATH && !holds_weights(call->attributes, role) &&
        gann_has_grad_so_far(call, role)) {
      GANN_TRY(gann_grad_so_far(sums[role], call, role));
      form.results[role] = form.addends[role] = sums[role];
    } else {
      GANN_TRY(gann_new(call->grads[role], call->grad, &call->inputs[role].shape));
      form.results[role] = call->grads[role];
    }
  }
  return run(call->attributes, &form, operands);
}

// The gradient takes the place of the result, and each operand in turn becomes the wanted tensor.
static gann_status backward(const gann_backward_call *call) {
  derivative job = *(const derivative *)call->attributes;
  if (call->grads[ADDEND]) gann_alias(call->grads[ADDEND], call->grad);
  if (call->grads[BIAS])
    GANN_TRY(bias_gradient(call->grads[BIAS], call->grad, table_of(&job)->planes[GANN_PRODUCT]));

  const gann_tensor *operands[INPUT_COUNT] = {0};
  bool any = false;
  for (int role = 0; role < GANN_TABLE_ROLES; role++) {
    operands[role] = role == (int)job.wanted ? call->grad : gann_or_null(&call->inputs[role]);
    any |= call->grads[role] != NULL;
  }
  if (any && !gann_is_recording()) return fused_backward(call, operands);
  for (int role = 0; role < GANN_TABLE_ROLES; role++) {
    if (!call->grads[role]) continue;
    const gann_tensor *own = operands[role];
    job.wanted = role;
    operands[role] = NULL;
    GANN_TRY(apply(call->grads[role], &job, operands));
    operands[role] = own;
  }
  return GANN_OK;
}

void gann_retain_leading_algebra(const void *attributes) {
  gann_algebra_retain(*(gann_algebra *const *)attributes);
}

void gann_release_leading_algebra(const void *attributes) {
  gann_algebra_release(*(gann_algebra *const *)attributes);
}

#define DESCRIPTOR(op_name)                                                                        \
  {                                                                                                \
    .name = (op_name),                                                                             \
    .attributes = GANN_ATTRIBUTES(derivative, algebra, table, is_linear, wanted), .infer = infer,  \
    .forward = forward, .backward = backward, .records_backward = true,                            \
    .retain = gann_retain_leading_algebra, .release = gann_release_leading_algebra                 \
  }

GANN_OP(PRODUCT) = DESCRIPTOR("multivector_product");
GANN_OP(LINEAR) = DESCRIPTOR("multivector_linear");

static gann_status apply(gann_tensor *out, const derivative *job,
                         const gann_tensor *const *inputs) {
  return gann_apply(&(gann_call){.op = job->is_linear ? &LINEAR : &PRODUCT,
                                 .attributes = job,
                                 .inputs = inputs,
                                 .input_count = INPUT_COUNT,
                                 GANN_OUTPUTS(out)});
}

gann_status gann_table_product(gann_tensor *out, const gann_algebra *algebra, gann_table_kind kind,
                               const gann_tensor *left, const gann_tensor *right,
                               const gann_tensor *weight_or_null,
                               const gann_tensor *addend_or_null) {
  derivative job = {(gann_algebra *)algebra, kind, false, GANN_PRODUCT};
  return apply(out, &job, GANN_LIST(left, right, NULL, weight_or_null, addend_or_null, NULL));
}

gann_status gann_table_linear(gann_tensor *out, const gann_algebra *algebra, gann_table_kind kind,
                              const gann_tensor *x, const gann_tensor *weight,
                              const gann_tensor *bias_or_null, const gann_tensor *addend_or_null) {
  derivative job = {(gann_algebra *)algebra, kind, true, GANN_PRODUCT};
  return apply(out, &job, GANN_LIST(x, weight, NULL, NULL, addend_or_null, bias_or_null));
}

static gann_status stretch(gann_tensor *out, const gann_tensor *split, const gann_shape *shape) {
  GANN_AUTO gann_tensor expanded = {0}, packed = {0};
  GANN_TRY(gann_expand(&expanded, split, shape));
  GANN_TRY(gann_contiguous(&packed, &expanded));
  return gann_stack_blades(out, &packed);
}

gann_status gann_broadcast_product(gann_tensor *out, const char *op, const gann_algebra *algebra,
                                   gann_table_kind kind, const gann_tensor *left,
                                   const gann_tensor *right) {
  GANN_TRY(gann_check_floating(op, left));
  GANN_TRY(gann_check_alike(op, left, right));
  GANN_CHECK(left->shape.ndim == right->shape.ndim, "%s: cannot multiply %s by %s", op,
             GANN_SIZES(left), GANN_SIZES(right));
  GANN_TRY(gann_check_stacked(op, left, algebra->blades));
  if (gann_same_shape(&left->shape, &right->shape))
    return gann_table_product(out, algebra, kind, left, right, NULL, NULL);

  GANN_AUTO gann_tensor split_left = {0}, split_right = {0}, a = {0}, b = {0};
  gann_shape shape;
  GANN_TRY(gann_split_blades(&split_left, left, algebra->blades, op));
  GANN_TRY(gann_split_blades(&split_right, right, algebra->blades, op));
  GANN_TRY(gann_broadcast_shapes(&shape, op, &split_left.shape, &split_right.shape));
  GANN_TRY(stretch(&a, &split_left, &shape));
  GANN_TRY(stretch(&b, &split_right, &shape));
  return gann_table_product(out, algebra, kind, &a, &b, NULL, NULL);
}
