// Max, modulus and average pooling.
#include "core/op.h"
#include "gann/ops.h"
#include "nn/image.h"

// Winners are counted in the data's dtype, and float32 counts exactly up to here.
enum { MAX_WINDOW_CELLS = 1 << 24 };

typedef struct pooling_plan {
  gann_pool_call call;
  gann_shape shape; // of the result
  int blades;
  bool channels_last;
} pooling_plan;

static gann_status infer(const gann_call *call) {
  const pooling_plan *plan = call->attributes;
  return gann_lay_out_image(call->outputs[0], call->inputs[0], &plan->shape, plan->channels_last);
}

// The workspace holds the winners.
static gann_status forward(const gann_call *call) {
  const pooling_plan *plan = call->attributes;
  const gann_tensor *x = call->inputs[0];
  GANN_AUTO gann_tensor image = {0}, result = {0}, keys = {0};
  GANN_TRY(gann_as_image(&image, x, plan->channels_last));
  GANN_TRY(gann_as_image(&result, call->outputs[0], plan->channels_last));
  if (gann_pool_selects(plan->call.kind) && gann_needs_grad(call, 0))
    GANN_TRY(gann_new(call->workspace, x, &result.shape));
  if (gann_numel(x) == 0) return GANN_OK;
  if (plan->call.kind == GANN_POOL_MODULUS)
    GANN_TRY(gann_modulus(&keys, &image, plan->blades, true));
  return GANN_RUN(x->device, gann_pool_kernel, &result, gann_or_null(call->workspace), &plan->call,
                  &image, gann_or_null(&keys));
}

static gann_status backward(const gann_backward_call *call) {
  const pooling_plan *plan = call->attributes;
  GANN_AUTO gann_tensor grad = {0}, grad_x = {0};
  GANN_TRY(gann_as_image(&grad, call->grad, plan->channels_last));
  GANN_TRY(
      gann_new_image(call->grads[0], &grad_x, &grad, &call->inputs[0].shape, plan->channels_last));
  if (gann_numel(&grad) == 0) return GANN_OK;
  return GANN_RUN(grad.device, gann_pool_backward_kernel, &grad_x, &plan->call, &grad,
                  gann_or_null(call->workspace));
}

GANN_OP(POOL) = {.name = "pool",
                 .attributes = GANN_ATTRIBUTES(pooling_plan, call.kind, call.rows.size,
                                               call.rows.stride, call.columns.size,
                                               call.columns.stride, blades, channels_last),
                 .workspace_count = 1,
                 .infer = infer,
                 .forward = forward,
                 .backward = backward};

// The axis of x along which windows slide down (0) or across (1); -1 where there is none.
static int sliding_axis(const gann_pooling *pooling, int direction) {
  if (pooling->spatial_axes == 1 && direction == 0) return -1;
  return (pooling->channels_last ? 1 : 2) + direction - (2 - pooling->spatial_axes);
}

static gann_status check_pooled(const gann_tensor *x, const gann_pooling *pooling) {
  GANN_CHECK((unsigned)pooling->kind <= GANN_POOL_PADDED_AVERAGE &&
                 (unsigned)pooling->edges <= GANN_POOL_SAME,
             "pool: unknown kind of pooling");
  GANN_CHECK(pooling->spatial_axes == 1 || pooling->spatial_axes == 2,
             "pool: windows slide along 1 or 2 axes, not %d", pooling->spatial_axes);
  return gann_check_image("pool", x, pooling->blades, pooling->spatial_axes);
}

static gann_status plan_slide(gann_slide *slide, int64_t *windows, const gann_tensor *x,
                              const gann_pooling *pooling, int direction) {
  int64_t extent = x->shape.sizes[sliding_axis(pooling, direction)];
  int64_t size = pooling->size[direction], stride = pooling->stride[direction];
  int64_t padding = pooling->padding[direction];
  GANN_CHECK(extent > 0, "pool: the input is %s, and has no pixels", GANN_SIZES(x));
  GANN_CHECK(size >= 1 && size <= INT32_MAX && stride >= 1 && stride <= INT32_MAX,
             "pool: a window of %lld with a stride of %lld is out of range", (long long)size,
             (long long)stride);
  GANN_CHECK(padding >= 0 && padding <= size / 2,
             "pool: the padding is %lld, but must be from 0 to half the window's %lld",
             (long long)padding, (long long)size);
  if (pooling->edges == GANN_POOL_SAME) {
    *windows = gann_ceil_div(extent, stride);
    int64_t total = gann_max((*windows - 1) * stride + size - extent, 0);
    *slide = (gann_slide){extent, size, stride, total / 2, total - total / 2};
    return GANN_OK;
  }
  int64_t travel = extent + 2 * padding - size;
  if (pooling->edges == GANN_POOL_CEIL) travel += stride - 1;
  GANN_CHECK(travel >= 0, "pool: the input is %s, too small for a window of %lld", GANN_SIZES(x),
             (long long)size);
  *windows = gann_min(travel / stride + 1, gann_ceil_div(extent + padding, stride));
  *slide = (gann_slide){extent, size, stride, padding, padding};
  return GANN_OK;
}

gann_status gann_plan_pool(gann_pool_call *call, gann_shape *shape, const gann_tensor *x,
                           const gann_pooling *pooling) {
  GANN_TRY(check_pooled(x, pooling));
  *shape = x->shape;
  *call = (gann_pool_call){.kind = pooling->kind, .rows = {.extent = 1, .size = 1, .stride = 1}};
  if (pooling->spatial_axes == 2)
    GANN_TRY(plan_slide(&call->rows, &shape->sizes[sliding_axis(pooling, 0)], x, pooling, 0));
  GANN_TRY(plan_slide(&call->columns, &shape->sizes[sliding_axis(pooling, 1)], x, pooling, 1));
  GANN_CHECK(!gann_pool_selects(call->kind) ||
                 call->rows.size * call->columns.size <= MAX_WINDOW_CELLS,
             "pool: cannot take the maximum of more than %d cells", MAX_WINDOW_CELLS);
  return GANN_OK;
}

// Pools into `shape`, which has the planned windows or, if there is only one, may lack their axes.
static gann_status pool_into(gann_tensor *out, const gann_tensor *x, const gann_pooling *pooling,
                             const gann_pool_call *call, const gann_shape *shape) {
  pooling_plan plan = {*call, *shape, pooling->blades, pooling->channels_last};
  return GANN_APPLY(out, &POOL, &plan, x);
}

gann_status gann_pool(gann_tensor *out, const gann_tensor *x, const gann_pooling *pooling) {
  gann_pool_call call;
  gann_shape shape;
  GANN_TRY(gann_plan_pool(&call, &shape, x, pooling));
  return pool_into(out, x, pooling, &call, &shape);
}

gann_status gann_global_pool(gann_tensor *out, const gann_tensor *x, const gann_pooling *pooling) {
  GANN_TRY(check_pooled(x, pooling));
  gann_pooling whole = *pooling;
  whole.edges = GANN_POOL_FLOOR;
  for (int direction = 2 - whole.spatial_axes; direction < 2; direction++) {
    whole.size[direction] = x->shape.sizes[sliding_axis(&whole, direction)];
    whole.stride[direction] = whole.size[direction];
    whole.padding[direction] = 0;
  }
  gann_pool_call call;
  gann_shape shape;
  GANN_TRY(gann_plan_pool(&call, &shape, x, &whole));
  int64_t channels = shape.sizes[gann_channel_axis(&shape, whole.channels_last)];
  return pool_into(out, x, &whole, &call, GANN_SHAPE(shape.sizes[0], channels));
}
