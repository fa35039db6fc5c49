// Chooses the tuned path for a convolution.
#include "core/memory.h"
#include "cpu/linear/engine.h"
#include "cpu/linear/forward.h"
#include "cpu/linear/packing.h"

// In the units of gann_plan_cycles. BLAS copies the weights too, but at a third of the cost.
static double stacked_cycles(const gann_convolution *conv) {
  int64_t taps = conv->rows.taps * conv->columns.taps;
  double rows = (double)(conv->x_blades * gann_output_cells(conv));
  double depth = (double)(conv->inputs * taps);
  double filters = (double)(conv->algebra->blades * conv->outputs);
  double windows = rows * depth * (taps > 1 ? 2.5 : 0.4), sums = rows * filters * 0.4;
  return filters * depth * (0.5 + 0.58 * rows / LANES) + windows + sums;
}

static bool has_few_cells(const gann_convolution *conv) {
  return conv->groups == 1 && gann_output_cells(conv) <= 512;
}

// The same for the halved path, which writes a new input and its weight one by one.
static double halved_cycles(const gann_convolution *conv) {
  const gann_conv_axis *rows = &conv->rows, *columns = &conv->columns;
  if (rows->taps != columns->taps || rows->taps < 4 || rows->taps > 10 ||
      gann_max(rows->stride, columns->stride) > 2 ||
      gann_max(rows->dilation, columns->dilation) > 1)
    return INFINITY;
  gann_convolution halved = gann_halved(conv);
  double runs = (double)(4 * conv->x_blades * conv->batch * conv->groups) *
                (double)(halved.rows.input * halved.columns.input);
  double weights = (double)(conv->algebra->blades * conv->groups * conv->outputs) *
                   (double)(halved.inputs * halved.rows.taps * halved.columns.taps);
  return gann_plan_cycles(&halved, MACHINE) + 2 * weights +
         runs * (double)(6 + 8 * gann_ceil_div(conv->inputs, LANES));
}

// Folding costs a pass over x and y, and the block matrix's products. It must save a quarter of the
// vectors that a pixel takes, in a layer so small that moving those outweighs the products.
static bool pays_to_fold(const gann_convolution *conv) {
  int64_t inputs = conv->x_blades * conv->inputs, outputs = conv->y_blades * conv->outputs;
  int64_t apart = conv->x_blades * gann_ceil_div(conv->inputs, LANES) +
                  conv->y_blades * gann_ceil_div(conv->outputs, LANES);
  int64_t folded = gann_ceil_div(inputs, LANES) + gann_ceil_div(outputs, LANES);
  return 4 * folded <= 3 * apart && inputs <= 4096 / outputs && !gann_is_depthwise(conv);
}

// That of the best path which neither folds nor pairs the blades.
static double least_cycles(const gann_convolution *conv) {
  double least = fmin(gann_plan_cycles(conv, MACHINE), halved_cycles(conv));
  return has_few_cells(conv) ? fmin(least, stacked_cycles(conv)) : least;
}

// The vectors that the images take, with each blade's channels apart.
static double image_vectors(const gann_convolution *conv) {
  int64_t input_cells = conv->batch * conv->rows.input * conv->columns.input;
  return (double)(conv->x_blades * input_cells * gann_ceil_div(conv->inputs, LANES)) +
         (double)(conv->y_blades * gann_output_cells(conv) * gann_ceil_div(conv->outputs, LANES));
}

static bool pays_to_pair(const gann_convolution *conv) {
  gann_convolution paired, folded = GANN_VARIANT(gann_fold_blades)(conv);
  if (!GANN_VARIANT(gann_pair_blades)(&paired, conv)) return false;
  if (image_vectors(&paired) >= image_vectors(conv)) return false;
  double weights = (double)(conv->algebra->blades * conv->outputs * conv->inputs) *
                   (double)(conv->rows.taps * conv->columns.taps);
  double cycles = gann_plan_cycles(&paired, MACHINE) + weights;
  return cycles < (pays_to_fold(conv) ? least_cycles(&folded) + 6 * image_vectors(conv)
                                      : least_cycles(conv));
}

// This variant of a path, or the AVX2 one if the channels would fill at most half a vector.
#if GANN_VECTOR_BYTES == 64
#define VARIANT_FOR(name, channels) ((channels) <= 8 ? &name##_avx2_f32 : &GANN_VARIANT(name))
#else
#define VARIANT_FOR(name, channels) (&GANN_VARIANT(name))
#endif

// What a call multiplies by. Either may be NULL.
typedef struct factors {
  const gann_tensor *x, *grad_y;
} factors;

// Some paths pad one factor with zeros, which would spread an infinity or NaN of the other.
static bool are_finite(factors f) {
  return GANN_VARIANT(gann_all_finite)(f.x) && GANN_VARIANT(gann_all_finite)(f.grad_y);
}

// Whether the product table has fewer terms than `pairs` of blades, so that a path which multiplies
// all those pairs pads with zeros.
static bool lacks_terms(const gann_convolution *conv, int pairs) {
  return gann_conv_table_scheme(conv)->product_count < pairs;
}

// The cheapest path with a forward kernel alone, if the call is one and that takes fewer `cycles`.
static const gann_linear_kernels *forward_path_within(double cycles, const gann_convolution *conv,
                                                      factors f) {
  const forward_path *const paths[] = {
      &GANN_VARIANT(gann_stencil_path), &GANN_VARIANT(gann_direct_path),
      &GANN_VARIANT(gann_dots_path), &GANN_VARIANT(gann_sparse_path)};
  const gann_linear_kernels *best = NULL;
  for (size_t n = 0; !f.grad_y && n < sizeof paths / sizeof(void *); n++) {
    double own = paths[n]->cycles(conv, gann_data(f.x));
    if (own >= cycles) continue;
    cycles = own;
    best = &paths[n]->kernels;
  }
  return best;
}

// Writes a pointwise convolution as a dense layer, whose cells are all alike.
static void flatten_pointwise(gann_convolution *conv) {
  if (gann_is_depthwise(conv) || !gann_is_pointwise(&conv->rows) ||
      !gann_is_pointwise(&conv->columns))
    return;
  conv->batch = gann_output_cells(conv);
  conv->rows = conv->columns = gann_single_cell();
}

static const gann_linear_kernels *choose(gann_convolution *conv, factors f) {
  int64_t width = gann_max(conv->inputs, conv->outputs);
  flatten_pointwise(conv);
  if (pays_to_pair(conv)) return &GANN_VARIANT(gann_paired_linear);
  if (pays_to_fold(conv) &&
      (!lacks_terms(conv, conv->x_blades * conv->y_blades) || are_finite(f))) {
    bool tiny = sizeof(real) == 4 && width <= 4;
    return tiny ? &gann_folded_linear_portable_f32 : VARIANT_FOR(gann_folded_linear, width);
  }
  const gann_linear_kernels *narrower = VARIANT_FOR(gann_tuned_linear, conv->groups * width);
  if (narrower != &GANN_VARIANT(gann_tuned_linear)) return narrower;
  if (gann_is_depthwise(conv)) {
    const gann_linear_kernels *stencil = forward_path_within(INFINITY, conv, f);
    return stencil ? stencil : &GANN_VARIANT(gann_depthwise_linear);
  }
  double direct = gann_plan_cycles(conv, MACHINE), halved = halved_cycles(conv);
  double stacked = has_few_cells(conv) ? stacked_cycles(conv) : INFINITY;
  const gann_linear_kernels *forward =
      forward_path_within(fmin(stacked, fmin(direct, halved)), conv, f);
  if (forward) return forward;
  if (stacked < fmin(direct, halved)) {
    bool pads = f.grad_y && lacks_terms(conv, conv->x_blades * conv->algebra->blades);
    if (!pads || are_finite(f)) return &GANN_VARIANT(gann_stacked_linear);
  }
  if (halved < direct && (conv->rows.taps % 2 == 0 || are_finite(f)))
    return &GANN_VARIANT(gann_halved_linear);
  return &GANN_VARIANT(gann_scheme_linear);
}

static gann_convolution merged_by(gann_convolution conv, int64_t count) {
  conv.groups /= count;
  conv.inputs *= count;
  conv.outputs *= count;
  return conv;
}

// Groups narrower than a vector leave lanes idle. Merging some into one, whose weight is zero
// between them, costs no more products and fills the lanes of everything else. Returns how many.
static int64_t groups_to_merge(const gann_convolution *conv) {
  if (pays_to_fold(conv)) return 1;
  if (gann_is_depthwise(conv)) { // it fills its lanes with groups, unless those are very few
    gann_convolution whole = merged_by(*conv, conv->groups);
    int64_t most_products = gann_suits_winograd(conv) ? 4 * LANES : LANES;
    return conv->groups <= most_products / conv->groups && pays_to_fold(&whole) ? conv->groups : 1;
  }
  int64_t count = gann_max(1, gann_min(conv->groups, LANES / conv->outputs));
  while (count > 1 && (conv->groups % count != 0 || count * conv->inputs > 2L * LANES)) count--;
  return count;
}

// Whether the engine should take a volume as it is, rather than with its depth taps unfolded.
static bool takes_volume(const gann_convolution *conv) {
  gann_convolution flat = gann_unfolded(conv);
  if (!gann_suits_volume_tiles(conv) || pays_to_fold(&flat) || groups_to_merge(&flat) > 1)
    return false;
  double runs = (double)(flat.x_blades * flat.batch * flat.groups * conv->depth.taps) *
                (double)(flat.rows.input * flat.columns.input);
  double copies = runs * (double)(4 + 4 * gann_ceil_div(conv->inputs, LANES));
  return gann_plan_cycles(conv, MACHINE) < gann_plan_cycles(&flat, MACHINE) + copies;
}

// Copies a weight to the diagonal blocks of one for `count` merged groups, or back.
static void copy_diagonal(const gann_convolution *merged, int64_t count, const gann_tensor *wide,
                          const gann_tensor *weight, bool to_weight) {
  int64_t size = merged->inputs / count * merged->rows.taps * merged->columns.taps;
  for (int64_t filter = 0; filter < gann_numel(weight) / size; filter++) {
    int64_t group = filter / (merged->outputs / count) % count;
    real *narrow = (real *)gann_data(weight) + filter * size;
    real *diagonal = (real *)gann_data(wide) + (filter * count + group) * size;
    memcpy(to_weight ? narrow : diagonal, to_weight ? diagonal : narrow, size * sizeof(real));
  }
}

static gann_status make_wide(gann_tensor *wide, const gann_tensor *weight, const void *context) {
  const packing *how = context;
  int64_t count = how->details[0];
  GANN_TRY(gann_new_zeros(wide, weight, GANN_SHAPE(count * gann_numel(weight))));
  copy_diagonal(how->conv, count, wide, weight, false);
  return GANN_OK;
}

static gann_status widen(gann_tensor *wide, const gann_convolution *merged, int64_t count,
                         const gann_tensor *weight) {
  packing how = {make_wide, merged, {count}};
  return GANN_VARIANT(gann_packed_weight)(wide, weight, &how, &how);
}

// The engine alone reads a joined input, in whole vectors.
static gann_status convolve_joined(const gann_tensor *y, gann_convolution conv,
                                   const gann_tensor *x, const gann_tensor *weight,
                                   const gann_tensor *bias_or_null) {
  flatten_pointwise(&conv);
  if (conv.inputs % LANES != 0 || gann_joined_inputs(&conv) % LANES != 0 || pays_to_pair(&conv) ||
      pays_to_fold(&conv) || least_cycles(&conv) < gann_plan_cycles(&conv, MACHINE))
    return GANN_UNSUPPORTED;
  return GANN_VARIANT(gann_scheme_linear).convolve(y, &conv, x, weight, bias_or_null);
}

static gann_status convolve(const gann_tensor *y, const gann_convolution *conv,
                            const gann_tensor *x, const gann_tensor *weight,
                            const gann_tensor *bias_or_null) {
  if (conv->joined) return convolve_joined(y, *conv, x, weight, bias_or_null);
  if (gann_has_depth(conv)) {
    if (!takes_volume(conv)) return GANN_UNSUPPORTED;
    return VARIANT_FOR(gann_scheme_linear, gann_max(conv->inputs, conv->outputs))
        ->convolve(y, conv, x, weight, bias_or_null);
  }
  int64_t merged = groups_to_merge(conv);
  if (merged > 1 && !are_finite((factors){.x = x})) merged = 1;
  gann_convolution chosen = merged_by(*conv, merged);
  GANN_AUTO gann_tensor wide = {0};
  if (merged > 1) GANN_TRY(widen(&wide, &chosen, merged, weight));
  return choose(&chosen, (factors){.x = x})
      ->convolve(y, &chosen, x, merged > 1 ? &wide : weight, bias_or_null);
}

static gann_status differentiate(const gann_conv_grads *grads, const gann_convolution *conv,
                                 const gann_tensor *grad_y, const gann_tensor *x,
                                 const gann_tensor *weight, const gann_tensor *y) {
  int64_t merged = groups_to_merge(conv);
  if (merged > 1 && grads->x && !are_finite((factors){.grad_y = grad_y})) merged = 1;
  gann_convolution chosen = merged_by(*conv, merged);
  const gann_linear_kernels *path = choose(&chosen, (factors){grads->weight ? x : NULL, grad_y});
  if (merged == 1) return path->convolve_backward(grads, &chosen, grad_y, x, weight, y);

  GANN_AUTO gann_tensor wide = {0}, wide_grad = {0};
  if (grads->x) GANN_TRY(widen(&wide, &chosen, merged, weight));
  if (grads->weight)
    GANN_TRY(gann_new(&wide_grad, grad_y, GANN_SHAPE(merged * gann_numel(grads->weight))));
  gann_conv_grads wide_grads = {grads->x, grads->weight ? &wide_grad : NULL, grads->bias};
  GANN_TRY(path->convolve_backward(&wide_grads, &chosen, grad_y, x, gann_or_null(&wide), y));
  if (grads->weight) copy_diagonal(&chosen, merged, &wide_grad, grads->weight, true);
  return GANN_OK;
}

static gann_status convolve_backward(const gann_conv_grads *grads, const gann_convolution *conv,
                                     const gann_tensor *grad_y, const gann_tensor *x,
                                     const gann_tensor *weight, const gann_tensor *y) {
  if (gann_has_depth(conv)) {
    if (!takes_volume(conv)) return GANN_UNSUPPORTED;
    return VARIANT_FOR(gann_scheme_linear, gann_max(conv->inputs, conv->outputs))
        ->convolve_backward(grads, conv, grad_y, x, weight, y);
  }
  GANN_TRY(differentiate(grads, conv, grad_y, x, weight, y));
  return grads->weight ? GANN_VARIANT(gann_mend_padded_taps)(grads->weight, conv, grad_y, x, y)
                       : GANN_OK;
}

const gann_linear_kernels GANN_VARIANT(gann_tuned_linear) = {convolve, convolve_backward};
