// An optimizer's step: gathers the parameters, and hands them to the back end together.
#include <math.h>

#include "core/memory.h"
#include "gann/autograd.h"
#include "gann/ops.h"
#include "optim/kernels.h"

// A parameter and its gradient as the kernels need them: contiguous copies, unless they are so.
typedef struct operands {
  gann_optimizer_slot *slot;
  gann_tensor parameter, gradient;
} operands;

typedef struct step_plan {
  operands *operands;
  gann_update_item *items;
  int count;
} step_plan;

static void release_plan(step_plan *plan) {
  for (int i = 0; i < plan->count; i++) {
    gann_release(&plan->operands[i].parameter);
    gann_release(&plan->operands[i].gradient);
  }
  gann_free(plan->operands);
  gann_free(plan->items);
}

static gann_status check_range(const char *name, double value, double low, double limit) {
  GANN_CHECK(value >= low && value < limit, "optim: %s must be at least %g and below %g, not %g",
             name, low, limit, value);
  return GANN_OK;
}

gann_status gann_check_optimizer(const gann_optimizer *optimizer) {
  gann_update_rule rule = optimizer->rule;
  GANN_CHECK(rule <= GANN_RMSPROP, "optim: there is no rule %u", rule);
  GANN_TRY(check_range("the learning rate", optimizer->lr, 0, INFINITY));
  GANN_TRY(check_range(rule == GANN_ADAM ? "beta1" : "momentum", optimizer->momentum, 0, 1));
  GANN_TRY(check_range(rule == GANN_ADAM ? "beta2" : "alpha", optimizer->square_decay, 0, 1));
  if (rule != GANN_SGD) GANN_TRY(check_range("epsilon", optimizer->epsilon, 1e-30, INFINITY));
  GANN_TRY(check_range("dampening", optimizer->dampening, 0, 1));
  GANN_TRY(check_range("the weight decay", optimizer->weight_decay, 0, INFINITY));
  GANN_CHECK(optimizer->clip_norm >= 0 && optimizer->clip_value >= 0,
             "optim: a clipping limit cannot be negative");
  GANN_CHECK(!optimizer->nesterov ||
                 (rule == GANN_SGD && optimizer->momentum > 0 && optimizer->dampening == 0),
             "optim: Nesterov's method needs SGD with a momentum, and a dampening of 0");
  return GANN_OK;
}

static gann_status prepare_moment(void **data, gann_tensor *moment, const gann_tensor *parameter) {
  bool is_new = !gann_is_live(moment);
  if (!is_new) GANN_TRY(gann_check_shape("optim", "a moment", moment, &parameter->shape));
  if (is_new || moment->dtype != parameter->dtype || moment->device != parameter->device ||
      !gann_is_contiguous(moment)) {
    GANN_AUTO gann_tensor fitted = {0};
    GANN_TRY(gann_new_zeros(&fitted, parameter, &parameter->shape));
    if (!is_new) GANN_TRY(gann_copy(&fitted, moment));
    gann_release(moment);
    gann_move(moment, &fitted);
  }
  *data = gann_data(moment);
  return GANN_OK;
}

static gann_status pack_operands(operands *packed) {
  const gann_optimizer_slot *slot = packed->slot;
  GANN_AUTO gann_tensor gradient = {0};
  if (slot->gradient)
    gann_detach(&gradient, slot->gradient);
  else
    GANN_TRY(gann_grad(&gradient, slot->parameter));
  gann_tensor parameter = gann_borrow(slot->parameter);
  GANN_TRY(gann_check_floating("optim", &parameter));
  GANN_TRY(gann_check_alike("optim", &parameter, &gradient));
  GANN_TRY(gann_check_shape("optim", "the gradient", &gradient, &parameter.shape));
  GANN_TRY(gann_begin_write("optim", &parameter));
  GANN_TRY(gann_contiguous(&packed->parameter, &parameter));
  return gann_contiguous(&packed->gradient, &gradient);
}

static gann_status add_item(step_plan *plan, const gann_optimizer *optimizer,
                            gann_optimizer_slot *slot) {
  operands *packed = &plan->operands[plan->count];
  gann_update_item *item = &plan->items[plan->count++];
  *packed = (operands){.slot = slot};
  GANN_TRY(pack_operands(packed));
  *item = (gann_update_item){.parameter = gann_data(&packed->parameter),
                             .gradient = gann_data(&packed->gradient),
                             .count = gann_numel(slot->parameter),
                             .step_size = optimizer->lr,
                             .epsilon = optimizer->epsilon,
                             .gradient_share = 1};
  if (optimizer->rule == GANN_ADAM) { // both bias corrections, moved out of the loop
    double steps = (double)slot->steps + 1, root = sqrt(1 - pow(optimizer->square_decay, steps));
    item->step_size *= root / (1 - pow(optimizer->momentum, steps));
    item->epsilon *= root;
    item->gradient_share = 1 - optimizer->momentum;
  } else if (optimizer->momentum > 0 && slot->steps > 0) { // the first is never dampened
    item->gradient_share = 1 - optimizer->dampening;
  }
  if (optimizer->momentum > 0 || optimizer->rule == GANN_ADAM)
    GANN_TRY(prepare_moment(&item->first_moment, slot->first_moment, slot->parameter));
  if (optimizer->rule == GANN_SGD) return GANN_OK;
  return prepare_moment(&item->second_moment, slot->second_moment, slot->parameter);
}

// Runs a kernel on each stretch of items that share a dtype and a device: `update` if it is given,
// and otherwise the sum of squares.
static gann_status run_kernel(const step_plan *plan, const gann_update *update, double *squares) {
  for (int first = 0, last = 0; first < plan->count; first = last) {
    const gann_tensor *like = &plan->operands[first].parameter;
    while (last < plan->count && plan->operands[last].parameter.dtype == like->dtype &&
           plan->operands[last].parameter.device == like->device)
      last++;
    const gann_update_item *items = plan->items + first;
    if (update)
      GANN_TRY(
          GANN_RUN(like->device, gann_update_kernel, update, items, last - first, like->dtype));
    else
      GANN_TRY(GANN_RUN(like->device, gann_add_squares_kernel, squares, items, last - first,
                        like->dtype));
  }
  return GANN_OK;
}

static gann_status plan_update(gann_update *update, const gann_optimizer *optimizer,
                               const step_plan *plan) {
  *update =
      (gann_update){.rule = optimizer->rule,
                    .nesterov = optimizer->nesterov,
                    .gradient_scale = 1,
                    .gradient_limit = optimizer->clip_value > 0 ? optimizer->clip_value : INFINITY,
                    .coupled_decay = optimizer->decoupled ? 0 : optimizer->weight_decay,
                    .shrinkage = optimizer->decoupled ? optimizer->lr * optimizer->weight_decay : 0,
                    .momentum = optimizer->momentum,
                    .square_decay = optimizer->square_decay};
  if (optimizer->clip_norm == 0) return GANN_OK;
  double squares = 0;
  GANN_TRY(run_kernel(plan, NULL, &squares));
  GANN_CHECK(isfinite(squares), "optim: the gradient's norm is not finite, so no step was taken");
  update->gradient_scale = fmin(1, optimizer->clip_norm / sqrt(squares));
  return GANN_OK;
}

gann_status gann_optimizer_step(const gann_optimizer *optimizer, gann_optimizer_slot *slots,
                                int count) {
  GANN_TRY(gann_check_optimizer(optimizer));
  __attribute__((cleanup(release_plan))) step_plan plan = {0};
  GANN_ALLOC(plan.operands, count);
  GANN_ALLOC(plan.items, count);
  for (int i = 0; i < count; i++) {
    GANN_CHECK(gann_is_live(slots[i].parameter), "optim: parameter %d was released", i + 1);
    if (slots[i].gradient || gann_requires_grad(slots[i].parameter))
      GANN_TRY(add_item(&plan, optimizer, &slots[i]));
  }
  gann_update update;
  GANN_TRY(plan_update(&update, optimizer, &plan));
  GANN_TRY(run_kernel(&plan, &update, NULL));
  for (int i = 0; i < plan.count; i++) {
    const operands *packed = &plan.operands[i];
    gann_tensor parameter = gann_borrow(packed->slot->parameter);
    if (parameter.storage != packed->parameter.storage)
      GANN_TRY(gann_copy(&parameter, &packed->parameter));
    packed->slot->steps++;
  }
  return GANN_OK;
}

gann_status gann_optimizer_zero_grad(const gann_optimizer_slot *slots, int count) {
  for (int i = 0; i < count; i++) GANN_TRY(gann_zero_grad(slots[i].parameter));
  return GANN_OK;
}
