// The gradients that tensors collect.
#include "core/node.h"
#include "gann/ops.h"

bool gann_requires_grad(const gann_tensor *x) { return x->node && x->node->collects; }

gann_status gann_set_requires_grad(gann_tensor *self, bool on) {
  if (on == gann_requires_grad(self)) return GANN_OK;
  if (!on) {
    self->storage->holds_frozen |= self->node->shows_leaf;
    self->node->collects = false;
    gann_end_history(self, NULL);
    return GANN_OK;
  }
  GANN_TRY(gann_check_floating("requiresGrad", self));
  bool is_leaf = !gann_has_history(self);
  GANN_TRY(gann_join(self, GANN_LIST(is_leaf ? NULL : self), 1));
  self->node->collects = true;
  self->node->shows_leaf |= is_leaf;
  self->storage->holds_leaf |= is_leaf;
  return GANN_OK;
}

static gann_status check_collects(const gann_tensor *x) {
  GANN_CHECK(gann_requires_grad(x), "this tensor collects no gradient; call :requiresGrad() on it");
  return GANN_OK;
}

static gann_node collected_history = {
    .refusal = "this depends on a :grad(), whose own computation was not recorded; to "
               "differentiate a gradient, get it from gann.grad with {create_graph = true}; to "
               "hold it constant, :detach() it"};

gann_status gann_grad(gann_tensor *out, const gann_tensor *x) {
  GANN_TRY(check_collects(x));
  if (!gann_is_live(&x->node->grad)) {
    GANN_AUTO gann_tensor zeros = {0};
    GANN_TRY(gann_new_zeros(&zeros, x, &x->shape));
    gann_move(&x->node->grad, &zeros);
  }
  gann_detach(out, &x->node->grad);
  if (gann_is_recording()) gann_end_history(out, &collected_history);
  return GANN_OK;
}

gann_status gann_set_grad(const gann_tensor *x, const gann_tensor *grad) {
  GANN_TRY(check_collects(x));
  GANN_TRY(gann_check_alike("grad", x, grad));
  GANN_TRY(gann_check_shape("grad", "the gradient", grad, &x->shape));
  gann_release(&x->node->grad);
  gann_detach(&x->node->grad, grad);
  return GANN_OK;
}

// A gradient that nobody else holds is dropped, which saves zeroing it and adding to it.
gann_status gann_zero_grad(const gann_tensor *x) {
  if (!gann_requires_grad(x) || !gann_is_live(&x->node->grad)) return GANN_OK;
  gann_tensor *grad = &x->node->grad;
  if (gann_is_exclusive(grad)) {
    gann_release(grad);
    return GANN_OK;
  }
  return gann_fill(grad, 0);
}

// The node stays, so that graphs recorded earlier still reach the gradient.
static gann_status hand_over_node(gann_tensor *heir, gann_node *node) {
  GANN_TRY(gann_check_floating("requiresGrad", heir));
  GANN_TRY(gann_check_shape("grad", "what replaces a parameter", heir, &node->outputs[0].shape));
  GANN_AUTO gann_tensor grad = {0};
  if (gann_is_live(&node->grad))
    GANN_TRY(gann_convert(&grad, &node->grad, heir->dtype, heir->device));
  gann_release(&node->grad);
  gann_move(&node->grad, &grad);
  node->outputs[0] = gann_layout_of(heir);
  node->shows_leaf = true;
  gann_node_retain(node);
  heir->node = node;
  heir->output = 0;
  heir->storage->holds_leaf = true;
  return GANN_OK;
}

gann_status gann_rebind(gann_tensor *self, const gann_tensor *source) {
  if (gann_is_same_view(self, source)) return GANN_OK;
  GANN_AUTO gann_tensor result = {0};
  gann_detach(&result, source);
  if (gann_requires_grad(self)) GANN_TRY(hand_over_node(&result, self->node));
  gann_release(self);
  gann_move(self, &result);
  return GANN_OK;
}
