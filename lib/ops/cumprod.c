// Running products along an axis.
#include "core/op.h"
#include "ops/expression.h"
#include "ops/reduce.h"

typedef struct scan {
  int axis;
} scan;

static gann_status infer(const gann_call *call) {
  GANN_TRY(gann_check_axis("cumprod", call->inputs[0], ((const scan *)call->attributes)->axis));
  return gann_lay_out_like(call->outputs[0], call->inputs[0]);
}

static gann_status forward(const gann_call *call) {
  gann_save_input(call, 0);
  const gann_tensor *x = call->inputs[0];
  return GANN_RUN(x->device, gann_cumprod, call->outputs[0], x,
                  ((const scan *)call->attributes)->axis);
}

// x[i]'s gradient is the sum over j >= i of grad[j] times the other factors of product j. With
// zeros counted as ones, those make product j over x[i], if x[i] is the only zero so far or there
// is none.
static gann_status backward(const gann_backward_call *call) {
  int axis = ((const scan *)call->attributes)->axis;
  GANN_EXPRESSION(e);
  gann_term x = &call->inputs[0];
  bool has_no_zero = false;
  GANN_TRY(gann_holds_nowhere(&has_no_zero, x, GANN_EQ, 0));
  if (has_no_zero) {
    gann_term terms = ex_mul(e, EX(e, gann_cumprod, x, axis), call->grad);
    return ex_result(call->grads[0], e, ex_div(e, EX(e, gann_cumsum, terms, axis, true), x));
  }
  gann_term zero = ex_indicator_with(e, GANN_EQ, x, 0);
  gann_term factors = ex_add(e, x, zero), zeros_so_far = EX(e, gann_cumsum, zero, axis, false);
  gann_term terms = ex_mul(e, EX(e, gann_cumprod, factors, axis), call->grad);
  gann_term sums[2];
  for (int zeros = 0; zeros < 2; zeros++) {
    gann_term counted = ex_mask(e, terms, ex_indicator_with(e, GANN_EQ, zeros_so_far, zeros));
    sums[zeros] = EX(e, gann_cumsum, counted, axis, true);
  }
  return ex_result(call->grads[0], e,
                   ex_add(e, ex_div(e, sums[0], factors), ex_mask(e, sums[1], zero)));
}

// Each round doubles the number of factors in every product. With no division, its derivatives of
// every order are right at zeros too.
static gann_status compose(const gann_call *call) {
  int axis = ((const scan *)call->attributes)->axis;
  GANN_AUTO gann_tensor products = {0};
  gann_alias(&products, call->inputs[0]);
  for (int64_t size = products.shape.sizes[axis], reach = 1; reach < size; reach *= 2) {
    GANN_EXPRESSION(e);
    gann_term done = EX(e, gann_narrow, &products, axis, 0, reach);
    gann_term earlier = EX(e, gann_narrow, &products, axis, 0, size - reach);
    gann_term later = ex_mul(e, earlier, EX(e, gann_narrow, &products, axis, reach, size - reach));
    gann_release(&products);
    GANN_TRY(ex_result(&products, e, EX(e, gann_cat, GANN_LIST(done, later), 2, axis)));
  }
  return gann_clone(call->outputs[0], &products);
}

GANN_OP(CUMPROD) = {.name = "cumprod",
                    .attributes = GANN_ATTRIBUTES(scan, axis),
                    .infer = infer,
                    .forward = forward,
                    .backward = backward,
                    .compose = compose};

gann_status gann_cumprod(gann_tensor *out, const gann_tensor *x, int axis) {
  GANN_AUTO gann_tensor wide = {0};
  GANN_TRY(gann_convert(&wide, x, x->dtype == GANN_UINT8 ? GANN_INT64 : x->dtype, x->device));
  return GANN_APPLY(out, &CUMPROD, &(scan){axis}, &wide);
}
