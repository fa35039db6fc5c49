// Max, modulus and average pooling.
#include "core/op.h"
#include "gann/ops.h"
#include "nn/image.h"

// Winners are counted in the data's dtype, and float32 counts exactly up to here.
enum { MAX_WINDOW_CELLS = 1 << 24 };

// Positions in gann_pooling's arrays.
enum { DEPTH, ROWS, COLUMNS };

static const gann_slide NO_SLIDE = {.extent = 1, .size = 1, .stride = 1};

typedef struct pool_plan {
  gann_pool_call call;
  gann_shape shape; // of the result
  int blades;
  bool channels_last;
} pool_plan;

#define POOL_PLAN                                                                                  \
  GANN_ATTRIBUTES(pool_plan, call.kind, call.rows.size, call.rows.stride, call.columns.size,       \
                  call.columns.stride, blades, channels_last)

static gann_status infer(const gann_call *call) {
  const pool_plan *plan = call->attributes;
  return gann_lay_out_image(call->outputs[0], call->inputs[0], &plan->shape, plan->channels_last);
}

static gann_status as_images(gann_tensor *result, gann_tensor *image, const gann_call *call) {
  const pool_plan *plan = call->attributes;
  GANN_TRY(gann_as_image(image, call->inputs[0], plan->channels_last));
  return gann_as_image(result, call->outputs[0], plan->channels_last);
}

// The workspace holds the winners.
static gann_status pool(const gann_call *call) {
  const pool_plan *plan = call->attributes;
  GANN_AUTO gann_tensor image = {0}, result = {0}, keys = {0};
  GANN_TRY(as_images(&result, &image, call));
  if (gann_pool_selects(plan->call.kind) && gann_needs_grad(call, 0))
    GANN_TRY(gann_new(call->workspace, &image, &result.shape));
  if (gann_numel(&image) == 0) return GANN_OK;
  if (plan->call.kind == GANN_POOL_MODULUS)
    GANN_TRY(gann_modulus(&keys, &image, plan->blades, true));
  gann_pool_call windows = plan->call;
  windows.blades = plan->blades;
  return GANN_RUN(image.device, gann_pool_kernel, &result, gann_or_null(call->workspace), &windows,
                  &image, gann_or_null(&keys));
}

// Once its winners are known, a pool is a linear map: an average, or `pick`. That map and its
// transpose, `spread`, are each other's gradients. Both take the winners, if any, as a second
// input.
static gann_status spread(const gann_call *call) {
  const pool_plan *plan = call->attributes;
  GANN_AUTO gann_tensor image = {0}, result = {0};
  GANN_TRY(as_images(&result, &image, call));
  gann_save_input(call, 1);
  if (gann_numel(&image) == 0) return GANN_OK;
  return GANN_RUN(image.device, gann_pool_backward_kernel, &result, &plan->call, &image,
                  call->inputs[1]);
}

static gann_status pick(const gann_call *call) {
  const pool_plan *plan = call->attributes;
  GANN_AUTO gann_tensor image = {0}, result = {0};
  GANN_TRY(as_images(&result, &image, call));
  gann_save_input(call, 1);
  if (gann_numel(&image) == 0) return GANN_OK;
  return GANN_RUN(image.device, gann_pool_pick_kernel, &result, &plan->call, &image,
                  call->inputs[1]);
}

static gann_status pool_backward(const gann_backward_call *call);
static gann_status spread_backward(const gann_backward_call *call);

GANN_OP(POOL) = {.name = "pool",
                 .attributes = POOL_PLAN,
                 .workspace_count = 1,
                 .infer = infer,
                 .forward = pool,
                 .backward = pool_backward,
                 .records_backward = true};
GANN_OP(PICK) = {.name = "pool_pick",
                 .attributes = POOL_PLAN,
                 .infer = infer,
                 .forward = pick,
                 .backward = pool_backward,
                 .records_backward = true};
GANN_OP(SPREAD) = {.name = "pool_backward",
                   .attributes = POOL_PLAN,
                   .infer = infer,
                   .forward = spread,
                   .backward = spread_backward,
                   .records_backward = true};

static pool_plan reversed(const gann_backward_call *call) {
  pool_plan plan = *(const pool_plan *)call->attributes;
  plan.shape = call->inputs[0].shape;
  return plan;
}

static gann_status pool_backward(const gann_backward_call *call) {
  pool_plan plan = reversed(call);
  const gann_tensor *winners = call->input_count > 1 ? &call->inputs[1] : call->workspace;
  return GANN_APPLY(call->grads[0], &SPREAD, &plan, call->grad, gann_or_null(winners));
}

static gann_status spread_backward(const gann_backward_call *call) {
  pool_plan plan = reversed(call);
  if (!gann_pool_selects(plan.call.kind))
    return GANN_APPLY(call->grads[0], &POOL, &plan, call->grad);
  return GANN_APPLY(call->grads[0], &PICK, &plan, call->grad, &call->inputs[1]);
}

// The axis of x along which windows slide in a direction that the pooling has.
static int sliding_axis(const gann_pooling *pooling, int direction) {
  return (pooling->channels_last ? 1 : 2) + direction -
         (GANN_MAX_SPATIAL_AXES - pooling->spatial_axes);
}

static gann_status plan_adaptive(gann_slide *slide, int64_t extent, int64_t windows) {
  GANN_CHECK(windows >= 1 && windows <= INT32_MAX && extent <= INT32_MAX,
             "pool: cannot divide %lld cells among %lld windows", (long long)extent,
             (long long)windows);
  int64_t size = gann_ceil_div(extent, windows);
  *slide = extent % windows == 0
               ? (gann_slide){.extent = extent, .size = size, .stride = size}
               : (gann_slide){.extent = extent, .size = size + 1, .adaptive_windows = windows};
  return GANN_OK;
}

// Replaces the size in `shape` of the direction's axis by its number of windows.
static gann_status plan_slide(gann_slide *slide, gann_shape *shape, const gann_tensor *x,
                              const gann_pooling *pooling, int direction) {
  *slide = NO_SLIDE;
  if (direction < GANN_MAX_SPATIAL_AXES - pooling->spatial_axes) return GANN_OK;
  int64_t *windows = &shape->sizes[sliding_axis(pooling, direction)], extent = *windows;
  int64_t size = pooling->size[direction], stride = pooling->stride[direction];
  int64_t padding = pooling->padding[direction];
  GANN_CHECK(extent > 0, "pool: the input is %s, and has no pixels", GANN_SIZES(x));
  if (pooling->edges == GANN_POOL_ADAPTIVE) {
    *windows = size;
    return plan_adaptive(slide, extent, size);
  }
  GANN_CHECK(size >= 1 && size <= INT32_MAX && stride >= 1 && stride <= INT32_MAX,
             "pool: a window of %lld with a stride of %lld is out of range", (long long)size,
             (long long)stride);
  GANN_CHECK(padding >= 0 && padding <= size / 2,
             "pool: the padding is %lld, but must be from 0 to half the window's %lld",
             (long long)padding, (long long)size);
  if (pooling->edges == GANN_POOL_SAME) {
    *windows = gann_ceil_div(extent, stride);
    int64_t total = gann_max((*windows - 1) * stride + size - extent, 0);
    *slide = (gann_slide){extent, size, stride, total / 2, total - total / 2, 0};
    return GANN_OK;
  }
  int64_t travel = extent + 2 * padding - size;
  if (pooling->edges == GANN_POOL_CEIL) travel += stride - 1;
  GANN_CHECK(travel >= 0, "pool: the input is %s, too small for a window of %lld", GANN_SIZES(x),
             (long long)size);
  *windows = gann_min(travel / stride + 1, gann_ceil_div(extent + padding, stride));
  *slide = (gann_slide){extent, size, stride, padding, padding, 0};
  return GANN_OK;
}

static gann_status plan_volume(gann_pool_call *call, gann_slide *depth, gann_shape *shape,
                               const gann_tensor *x, const gann_pooling *pooling) {
  GANN_CHECK((unsigned)pooling->kind <= GANN_POOL_PADDED_AVERAGE &&
                 (unsigned)pooling->edges <= GANN_POOL_ADAPTIVE,
             "pool: unknown kind of pooling");
  GANN_CHECK(pooling->spatial_axes >= 1 && pooling->spatial_axes <= GANN_MAX_SPATIAL_AXES,
             "pool: windows slide along 1 to 3 axes, not %d", pooling->spatial_axes);
  GANN_TRY(gann_check_image("pool", x, pooling->blades, pooling->spatial_axes));
  *shape = x->shape;
  call->kind = pooling->kind;
  GANN_TRY(plan_slide(depth, shape, x, pooling, DEPTH));
  GANN_TRY(plan_slide(&call->rows, shape, x, pooling, ROWS));
  GANN_TRY(plan_slide(&call->columns, shape, x, pooling, COLUMNS));
  GANN_CHECK(!gann_pool_selects(call->kind) ||
                 gann_max(depth->size, call->rows.size * call->columns.size) <= MAX_WINDOW_CELLS,
             "pool: cannot take the maximum of more than %d cells", MAX_WINDOW_CELLS);
  int64_t count;
  return gann_count_elements(&count, shape);
}

gann_status gann_plan_pool(gann_pool_call *call, gann_shape *shape, const gann_tensor *x,
                           const gann_pooling *pooling) {
  gann_slide depth;
  return plan_volume(call, &depth, shape, x, pooling);
}

// Pools a channels-last tensor as one of shape `sizes`, to `rows` by `columns` windows.
static gann_status pool_as(gann_tensor *out, const gann_tensor *x, const gann_shape *sizes,
                           gann_pool_call call, int64_t rows, int64_t columns, int blades) {
  GANN_AUTO gann_tensor image = {0};
  GANN_TRY(gann_reshape(&image, x, sizes));
  pool_plan plan = {call, *GANN_SHAPE(sizes->sizes[0], rows, columns, sizes->sizes[3]), blades,
                    true};
  return GANN_APPLY(out, &POOL, &plan, &image);
}

// Every kind of pool is separable: this one pools each plane, and then across the planes.
static gann_status pool_volume(gann_tensor *out, const gann_tensor *x, const gann_pooling *pooling,
                               const pool_plan *plan, gann_slide depth) {
  GANN_AUTO gann_tensor volume = {0}, planes = {0}, result = {0}, shaped = {0};
  GANN_TRY(gann_to_channels_last(&volume, x, pooling->channels_last));
  const int64_t *in = volume.shape.sizes,
                *windows = plan->shape.sizes + sliding_axis(pooling, DEPTH);
  int64_t samples = in[0], channels = in[4], cells = windows[ROWS] * windows[COLUMNS];
  gann_pool_call across = {plan->call.kind, depth,
                           .columns = {.extent = cells, .size = 1, .stride = 1}};
  GANN_TRY(pool_as(&planes, &volume, GANN_SHAPE(samples * in[1], in[2], in[3], channels),
                   plan->call, windows[ROWS], windows[COLUMNS], plan->blades));
  GANN_TRY(pool_as(&result, &planes, GANN_SHAPE(samples, in[1], cells, channels), across,
                   windows[DEPTH], cells, plan->blades));
  GANN_TRY(
      gann_reshape(&shaped, &result,
                   GANN_SHAPE(samples, windows[DEPTH], windows[ROWS], windows[COLUMNS], channels)));
  return gann_from_channels_last(out, &shaped, pooling->channels_last);
}

gann_status gann_pool(gann_tensor *out, const gann_tensor *x, const gann_pooling *pooling) {
  pool_plan plan = {.blades = pooling->blades, .channels_last = pooling->channels_last};
  gann_slide depth;
  GANN_TRY(plan_volume(&plan.call, &depth, &plan.shape, x, pooling));
  if (pooling->spatial_axes == 3) return pool_volume(out, x, pooling, &plan, depth);
  return GANN_APPLY(out, &POOL, &plan, x);
}

gann_status gann_global_pool(gann_tensor *out, const gann_tensor *x, const gann_pooling *pooling) {
  gann_pooling whole = *pooling;
  whole.edges = GANN_POOL_ADAPTIVE;
  whole.size[DEPTH] = whole.size[ROWS] = whole.size[COLUMNS] = 1;
  GANN_AUTO gann_tensor pooled = {0};
  GANN_TRY(gann_pool(&pooled, x, &whole));
  int64_t channels = x->shape.sizes[gann_channel_axis(&x->shape, whole.channels_last)];
  return gann_reshape(out, &pooled, GANN_SHAPE(x->shape.sizes[0], channels));
}
