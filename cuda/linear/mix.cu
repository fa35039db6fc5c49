#include "cuda/linear/mix.h"

#include "cuda/common/reduce.cuh"
#include "cuda/common/walk.cuh"
#include "cuda/linear/steps.cuh"

namespace gann::linear {
namespace {

enum Side { BLADES, FORMS, BIAS, SIDES };

// Where a site, which is one multivector, lies on each side, and how far off each of its slots.
struct Layout {
  struct SlotStrides {
    int64_t part, y_form, x_form;
  };
  Walk<SIDES> sites;
  SlotStrides slots[SIDES];

  GANN_DEVICE int64_t offset(Side side, Slot slot) const {
    const SlotStrides &strides = slots[side];
    return slot.part * strides.part + slot.y_form * strides.y_form + slot.x_form * strides.x_form;
  }
};

int64_t cells_of(const gann_convolution &conv, gann_role role) {
  return conv.batch * (role == GANN_ROLE_X ? conv.rows.input * conv.columns.input
                                           : conv.rows.output * conv.columns.output);
}

int64_t taps_of(const gann_convolution &conv) { return conv.rows.taps * conv.columns.taps; }

// The channels that lie side by side as blades and as forms.
int64_t run_of(const Operand &operand) {
  const gann_convolution &conv = *operand.conv;
  if (operand.role == GANN_ROLE_W) return taps_of(conv) == 1 ? conv.inputs : 1;
  bool is_x = operand.role == GANN_ROLE_X;
  int forms = is_x ? operand.lowering->x_forms : operand.lowering->y_forms;
  return (is_x ? conv.inputs : conv.outputs) * (forms == 1 ? conv.groups : 1);
}

// In packs of `width`, which divides the run.
Layout layout_of(const Operand &operand, int width) {
  const gann_convolution &conv = *operand.conv;
  const Lowering &lowering = *operand.lowering;
  if (operand.role == GANN_ROLE_W) {
    int64_t inputs = conv.inputs / width, taps = taps_of(conv), tap = lowering.x_forms * inputs;
    int64_t form = conv.outputs * taps * tap, group = lowering.y_forms * form;
    int64_t blade_group = conv.outputs * inputs * taps;
    return {Walk<SIDES>::along({{inputs, {taps, 1}},
                                {taps, {1, tap}},
                                {conv.outputs, {inputs * taps, taps * tap}},
                                {conv.groups, {blade_group, group}}}),
            {{conv.groups * blade_group}, {conv.groups * group, form, inputs}}};
  }
  bool is_x = operand.role == GANN_ROLE_X;
  int64_t run = run_of(operand) / width, cells = cells_of(conv, operand.role);
  int64_t channels = conv.groups * (is_x ? conv.inputs : conv.outputs) / width;
  int forms = is_x ? lowering.x_forms : lowering.y_forms;
  return {Walk<SIDES>::along({{run, {1, 1, 1}},
                              {channels / run, {run, forms * run, run}},
                              {cells, {channels, lowering.parts * forms * channels, 0}}}),
          {{cells * channels}, {forms * channels, run, run}, {channels}}};
}

template <typename P> struct Mixing {
  Mix mix;
  Layout layout;
  P *out;
  const P *in, *signs, *bias; // the last two may be null
  typename P::Real slope, unsafe;
  int *alarm; // may be null
  Steps steps;
};

// A warp takes neighbouring sites and one row at a time. A block's warps take different rows of the
// same sites, and share their reads through the cache.
template <typename P, Side FROM, Side TO, bool ANY_FUNCTION>
__global__ void mix_kernel(const __grid_constant__ Mixing<P> mixing) {
  const auto &[mix, layout, out, in, signs, bias, slope, unsafe, alarm, steps] = mixing;
  bool safe = true;
  for (int64_t site = thread_index(); site < layout.sites.count; site += thread_count()) {
    Offsets<SIDES> start = layout.sites.at(site);
    for (int r = threadIdx.y; r < mix.row_count; r += blockDim.y) {
      Mix::Row row = mix.rows[r];
      P sum = bias ? bias[start.of[BIAS] + layout.offset(BIAS, row.slot)] : P{};
#pragma unroll 4
      for (int t = row.first_term; t < row.end_term; t++) {
        Mix::Term term = mix.terms[t];
        int64_t at = start.of[FROM] + layout.offset(FROM, term.slot);
        P value = in[at];
        if (FROM == BLADES && signs) value = rectified(value, signs[at], slope);
        if (FROM == BLADES)
          for (auto lane : value.of) safe &= fabs(lane) < unsafe;
        sum = sum + value * term.factor;
      }
      int64_t to = start.of[TO] + layout.offset(TO, row.slot);
      if (TO == BLADES)
        steps.template store<ANY_FUNCTION>(out, to, sum);
      else
        out[to] = sum;
    }
  }
  if (alarm && !safe) atomicExch(alarm, 1);
}

template <Side FROM, Side TO, bool ANY_FUNCTION = false, typename P>
gann_status run(const Mixing<P> &mixing) {
  unsigned rows_at_once = 1;
  while (rows_at_once < BLOCK / WARP && 2 * int(rows_at_once) <= mixing.mix.row_count)
    rows_at_once *= 2;
  dim3 threads(BLOCK / rows_at_once, rows_at_once);
  return launch(mix_kernel<P, FROM, TO, ANY_FUNCTION>,
                {blocks_for(mixing.layout.sites.count, threads.x), threads}, mixing);
}

template <typename P>
gann_status to_forms_as(void *forms, const Operand &operand, const void *y, int *alarm) {
  return run<BLADES, FORMS>(Mixing<P>{operand.lowering->to_forms[operand.role],
                                      layout_of(operand, P::WIDTH),
                                      static_cast<P *>(forms),
                                      static_cast<const P *>(operand.blades),
                                      static_cast<const P *>(y),
                                      nullptr,
                                      typename P::Real(gann_conv_slope(operand.conv)),
                                      operand.lowering->unsafe,
                                      alarm,
                                      {}});
}

template <typename P>
gann_status to_blades_as(const Operand &operand, const void *forms, const void *bias,
                         const Steps &steps) {
  Mixing<P> mixing = {operand.lowering->to_blades[operand.role],
                      layout_of(operand, P::WIDTH),
                      static_cast<P *>(operand.blades),
                      static_cast<const P *>(forms),
                      nullptr,
                      static_cast<const P *>(bias),
                      1,
                      0,
                      nullptr,
                      steps};
  return steps.need_any_function() ? run<FORMS, BLADES, true>(mixing) : run<FORMS, BLADES>(mixing);
}

// A result for each blade and filter of the bias. Blades that y lacks get zeros.
template <typename P> struct BiasGradient {
  using Value = P;
  P *out;
  const P *grad, *signs;
  int64_t y_blades, cells, filters;
  typename P::Real slope;

  GANN_DEVICE int64_t locate(int64_t blade) const {
    int64_t filter = split_off(blade, filters);
    return blade < y_blades ? blade * cells * filters + filter : -1;
  }
  GANN_DEVICE P identity() const { return {}; }
  GANN_DEVICE P load(int64_t first, int64_t cell) const {
    if (first < 0) return {};
    int64_t at = first + cell * filters;
    return signs ? rectified(grad[at], signs[at], slope) : grad[at];
  }
  GANN_DEVICE P combine(P a, P b) const { return a + b; }
  GANN_DEVICE void store(int64_t result, P sum) const { out[result] = sum; }
};

template <typename P>
gann_status bias_gradient_as(void *grad_bias, const Operand &grad_y, const void *y) {
  const gann_convolution &conv = *grad_y.conv;
  int64_t cells = cells_of(conv, GANN_ROLE_Y), filters = conv.groups * conv.outputs / P::WIDTH;
  return reduce(BiasGradient<P>{static_cast<P *>(grad_bias), static_cast<const P *>(grad_y.blades),
                                static_cast<const P *>(y), conv.y_blades, cells, filters,
                                typename P::Real(gann_conv_slope(&conv))},
                conv.algebra->blades * filters, cells, false);
}

} // namespace

// cuDNN's kernels may assume arrays that start on a wide pack.
bool is_real_already(const Operand &operand) {
  const gann_convolution &conv = *operand.conv;
  return operand.lowering->to_forms[operand.role].is_identity && packs_fit(0, operand.blades) &&
         (operand.role != GANN_ROLE_W || taps_of(conv) == 1 || conv.inputs == 1);
}

gann_status mix_to_forms(void *forms, const Operand &operand, const void *y, int *alarm) {
  bool wide = packs_fit(run_of(operand), forms, operand.blades, y);
  return GANN_BY_PACK(operand.dtype, wide, to_forms_as, forms, operand, y, alarm);
}

gann_status mix_to_blades(const Operand &operand, const void *forms, const void *bias) {
  Steps steps(*operand.conv, operand.role);
  bool wide = packs_fit(run_of(operand), forms, operand.blades, bias) && steps.fit_packs();
  return GANN_BY_PACK(operand.dtype, wide, to_blades_as, operand, forms, bias, steps);
}

gann_status sum_bias_gradient(void *grad_bias, const Operand &grad_y, const void *y) {
  bool wide = packs_fit(grad_y.conv->groups * grad_y.conv->outputs, grad_bias, grad_y.blades, y);
  return GANN_BY_PACK(grad_y.dtype, wide, bias_gradient_as, grad_bias, grad_y, y);
}

} // namespace gann::linear
