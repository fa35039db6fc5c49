// An optimizer's step: gathers the parameters, and hands them to the back end together.
#include <math.h>

#include "core/memory.h"
#include "gann/autograd.h"
#include "gann/ops.h"
#include "optim/formulas.h"

// A parameter and its gradient as the kernels need them: contiguous copies, unless they are so.
typedef struct operands {
  gann_optimizer_slot *slot;
  const gann_optimizer *settings;
  gann_tensor parameter, gradient;
} operands;

typedef struct step_plan {
  operands *operands;
  gann_update_item *items;
  gann_update_group *groups;
  int count, group_count;
} step_plan;

static void release_plan(step_plan *plan) {
  for (int i = 0; i < plan->count; i++) {
    gann_release(&plan->operands[i].parameter);
    gann_release(&plan->operands[i].gradient);
  }
  gann_free(plan->operands);
  gann_free(plan->items);
  gann_free(plan->groups);
}

static gann_status allocate_plan(step_plan *plan, int count) {
  GANN_ALLOC(plan->operands, count);
  GANN_ALLOC(plan->items, count);
  GANN_ALLOC(plan->groups, count);
  return GANN_OK;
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
  *packed = (operands){.slot = slot, .settings = optimizer};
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

// Adds an item whose gradient is `x`, and which has no parameter yet.
static gann_status add_reading(step_plan *plan, const char *name, const gann_tensor *x) {
  operands *packed = &plan->operands[plan->count];
  gann_update_item *item = &plan->items[plan->count++];
  *packed = (operands){0};
  GANN_CHECK(x && gann_is_live(x), "%s: tensor %d is missing", name, plan->count);
  gann_tensor values = gann_borrow(x);
  GANN_TRY(gann_check_floating(name, &values));
  GANN_TRY(gann_contiguous(&packed->gradient, &values));
  *item = (gann_update_item){.gradient = gann_data(&packed->gradient), .count = gann_numel(x)};
  return GANN_OK;
}

// How many items from `first` on can go to one call of a kernel.
static int stretch_length(const step_plan *plan, int first) {
  const operands *start = &plan->operands[first], *end = start;
  while (end < plan->operands + plan->count && end->settings == start->settings &&
         end->gradient.dtype == start->gradient.dtype &&
         end->gradient.device == start->gradient.device)
    end++;
  return (int)(end - start);
}

static gann_status sum_squares(double *sum, const step_plan *plan) {
  *sum = 0;
  for (int first = 0, length = 0; first < plan->count; first += length) {
    const gann_tensor *like = &plan->operands[first].gradient;
    length = stretch_length(plan, first);
    GANN_TRY(GANN_RUN(like->device, gann_add_squares_kernel, sum, plan->items + first, length,
                      like->dtype));
  }
  return GANN_OK;
}

// `shared` has the gradient's scale and limit, and the whole rule for items without settings.
static void form_groups(step_plan *plan, gann_update shared) {
  for (int first = 0, length = 0; first < plan->count; first += length) {
    const gann_optimizer *own = plan->operands[first].settings;
    gann_update update = shared;
    if (own) {
      update.rule = own->rule;
      update.nesterov = own->nesterov;
      update.coupled_decay = own->decoupled ? 0 : own->weight_decay;
      update.shrinkage = own->decoupled ? own->lr * own->weight_decay : 0;
      update.momentum = own->momentum;
      update.square_decay = own->square_decay;
    }
    length = stretch_length(plan, first);
    plan->groups[plan->group_count++] = (gann_update_group){update, plan->items + first, length,
                                                            plan->operands[first].gradient.dtype};
  }
}

static gann_status run_updates(step_plan *plan, gann_update shared) {
  form_groups(plan, shared);
  for (int i = 0; i < plan->group_count; i++) {
    const gann_update_group *group = &plan->groups[i];
    GANN_TRY(GANN_RUN(plan->operands[group->items - plan->items].gradient.device,
                      gann_update_kernel, &group->update, group->items, group->count,
                      group->dtype));
  }
  return GANN_OK;
}

// Whether a second moment is kept in float32, where a finite gradient's square may overflow.
static bool squares_in_float32(const step_plan *plan) {
  for (int i = 0; i < plan->count; i++)
    if (plan->items[i].second_moment && plan->operands[i].gradient.dtype == GANN_FLOAT32)
      return true;
  return false;
}

// NULL unless one device holds all the parameters, and takes whole steps.
static gann_step_kernel *find_step_kernel(const step_plan *plan) {
  for (int i = 1; i < plan->count; i++)
    if (plan->operands[i].gradient.device != plan->operands->gradient.device) return NULL;
  return plan->count > 0 ? GANN_FIND_KERNEL(plan->operands->gradient.device, gann_step_kernel)
                         : NULL;
}

static gann_status clip_and_update(step_plan *plan, const gann_optimizer *optimizer) {
  gann_clipping clipping = {optimizer->clip_norm, optimizer->clip_value, squares_in_float32(plan)};
  gann_update shared = {.gradient_limit = clipping.value > 0 ? clipping.value : INFINITY};
  gann_step_kernel *whole_step = find_step_kernel(plan);
  if (whole_step) {
    form_groups(plan, shared);
    return whole_step(&clipping, plan->groups, plan->group_count);
  }
  double squares = 0;
  GANN_TRY(sum_squares(&squares, plan));
  GANN_CHECK(gann_is_finite_once_clipped(clipping, squares), GANN_GRADIENT_NOT_FINITE);
  GANN_CHECK(!gann_squares_overflow(clipping, squares), GANN_GRADIENT_OVERFLOWS("%g"),
             sqrt(squares));
  shared.gradient_scale = gann_gradient_scale(clipping, squares);
  return run_updates(plan, shared);
}

gann_status gann_optimizer_step(const gann_optimizer *optimizer, gann_optimizer_slot *slots,
                                int count) {
  GANN_TRY(gann_check_optimizer(optimizer));
  __attribute__((cleanup(release_plan))) step_plan plan = {0};
  GANN_TRY(allocate_plan(&plan, count));
  const gann_optimizer *checked = optimizer;
  for (int i = 0; i < count; i++) {
    const gann_optimizer *settings = slots[i].settings ? slots[i].settings : optimizer;
    if (settings != checked) GANN_TRY(gann_check_optimizer(checked = settings));
    GANN_CHECK(gann_is_live(slots[i].parameter), "optim: parameter %d was released", i + 1);
    if (slots[i].gradient || gann_requires_grad(slots[i].parameter))
      GANN_TRY(add_item(&plan, settings, &slots[i]));
  }
  GANN_TRY(clip_and_update(&plan, optimizer));
  for (int i = 0; i < plan.count; i++) {
    const operands *packed = &plan.operands[i];
    gann_tensor parameter = gann_borrow(packed->slot->parameter);
    if (parameter.storage != packed->parameter.storage)
      GANN_TRY(gann_copy(&parameter, &packed->parameter));
    packed->slot->steps++;
  }
  return GANN_OK;
}

// mean += share (x - mean), which is SGD with the gradient x, a decay of -1 and a step of -share.
gann_status gann_update_averages(gann_optimizer_slot *slots, int count, double decay) {
  GANN_CHECK(decay >= 0 && decay <= 1, "an average's decay must be from 0 to 1, not %g", decay);
  __attribute__((cleanup(release_plan))) step_plan plan = {0};
  GANN_TRY(allocate_plan(&plan, count));
  for (int i = 0; i < count; i++) {
    GANN_TRY(add_reading(&plan, "an average", slots[i].parameter));
    gann_update_item *item = &plan.items[i];
    GANN_TRY(prepare_moment(&item->parameter, slots[i].first_moment, slots[i].parameter));
    double calls = (double)slots[i].steps + 1;
    item->step_size = decay < 1 ? (decay - 1) / (1 - pow(decay, calls)) : -1 / calls;
    item->gradient_share = 1;
  }
  GANN_TRY(run_updates(&plan, (gann_update){.rule = GANN_SGD,
                                            .gradient_scale = 1,
                                            .gradient_limit = INFINITY,
                                            .coupled_decay = -1}));
  for (int i = 0; i < count; i++) slots[i].steps++;
  return GANN_OK;
}

gann_status gann_sum_of_squares(double *sum, const gann_tensor *const *tensors, int count) {
  __attribute__((cleanup(release_plan))) step_plan plan = {0};
  GANN_TRY(allocate_plan(&plan, count));
  for (int i = 0; i < count; i++) GANN_TRY(add_reading(&plan, "a sum of squares", tensors[i]));
  return sum_squares(sum, &plan);
}

gann_status gann_optimizer_zero_grad(const gann_optimizer_slot *slots, int count) {
  for (int i = 0; i < count; i++) GANN_TRY(gann_zero_grad(slots[i].parameter));
  return GANN_OK;
}
