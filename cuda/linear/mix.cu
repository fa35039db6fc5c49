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

// In packs of `width`.
Layout layout_of(const Operand &operand, int width) {
  const gann_convolution &conv = *operand.conv;
  const Lowering &lowering = *operand.lowering;
  if (run_of(operand) % width != 0) return {}; // and so is not being mixed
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

// A warp takes neighbouring sites and one row at a time. A block's warps take different rows of the
// same sites, and share their reads through the cache.
template <typename P> struct Mixing {
  Mix mix;
  Layout layout;
  P *out;
  const P *in, *signs = nullptr, *bias = nullptr;
  typename P::Real slope, unsafe;
  int *alarm = nullptr;
  Steps steps;
  unsigned sites_at_once = BLOCK, blocks;

  Mixing(const Operand &operand, Side to)
      : mix((to == FORMS ? operand.lowering->to_forms : operand.lowering->to_blades)[operand.role]),
        layout(layout_of(operand, P::WIDTH)),
        out(static_cast<P *>(to == FORMS ? operand.forms : operand.blades)),
        in(static_cast<const P *>(to == FORMS ? operand.blades : operand.forms)),
        slope(gann_conv_slope(operand.conv)), unsafe(operand.lowering->unsafe) {
    if (!operand.forms) mix.row_count = 0;
    while (sites_at_once > WARP && 2 * BLOCK <= mix.row_count * int(sites_at_once))
      sites_at_once /= 2;
    blocks = operand.forms ? blocks_for(layout.sites.count, sites_at_once) : 0;
  }

  GANN_DEVICE P read_blade(int64_t at) const {
    return signs ? rectified(in[at], signs[at], slope) : in[at];
  }

  template <Side TO, bool ANY_FUNCTION>
  GANN_DEVICE void write_row(const Offsets<SIDES> &site, int r) const {
    constexpr Side FROM = TO == FORMS ? BLADES : FORMS;
    Mix::Row row = mix.rows[r];
    P sum = TO == BLADES && bias ? bias[site.of[BIAS] + layout.offset(BIAS, row.slot)] : P{};
    bool safe = true;
#pragma unroll 4
    for (int t = row.first_term; t < row.end_term; t++) {
      Mix::Term term = mix.terms[t];
      int64_t at = site.of[FROM] + layout.offset(FROM, term.slot);
      P value = FROM == BLADES ? read_blade(at) : in[at];
      if (FROM == BLADES)
        for (auto lane : value.of) safe &= fabs(lane) < unsafe;
      sum = sum + value * term.factor;
    }
    if (alarm && !safe) atomicExch(alarm, 1);
    int64_t to = site.of[TO] + layout.offset(TO, row.slot);
    if (TO == BLADES)
      steps.template store<ANY_FUNCTION>(out, to, sum);
    else
      out[to] = sum;
  }

  template <Side TO, bool ANY_FUNCTION> GANN_DEVICE void run(unsigned block) const {
    int64_t site = int64_t{block} * sites_at_once + threadIdx.x % sites_at_once;
    if (site >= layout.sites.count) return;
    Offsets<SIDES> start = layout.sites.at(site);
#pragma unroll 1
    for (int r = threadIdx.x / sites_at_once; r < mix.row_count; r += BLOCK / sites_at_once)
      write_row<TO, ANY_FUNCTION>(start, r);
  }
};

template <Side TO, bool ANY_FUNCTION, typename P, typename W>
__global__ void mix_kernel(const __grid_constant__ Mixing<P> data,
                           const __grid_constant__ Mixing<W> weight) {
  if (blockIdx.x < data.blocks)
    data.template run<TO, ANY_FUNCTION>(blockIdx.x);
  else
    weight.template run<TO, false>(blockIdx.x - data.blocks);
}

bool fits_packs(const Operand &operand, const void *other) {
  return !operand.forms || packs_fit(run_of(operand), operand.forms, operand.blades, other);
}

// A weight with several taps has no wide packs, even where the data have.
template <Side TO, bool ANY_FUNCTION, typename P>
gann_status run(const Mixing<P> &data, const Operand &weight, int *alarm) {
  auto with = [&]<typename W>(Mixing<W> other) {
    other.alarm = alarm;
    return launch(mix_kernel<TO, ANY_FUNCTION, P, W>, {data.blocks + other.blocks}, data, other);
  };
  return fits_packs(weight, nullptr) ? with(Mixing<P>(weight, TO))
                                     : with(Mixing<Pack<typename P::Real, 1>>(weight, TO));
}

template <typename P> Mixing<P> reading(const Operand &data, const void *y, int *alarm) {
  Mixing<P> mixing(data, FORMS);
  mixing.signs = static_cast<const P *>(y);
  mixing.alarm = alarm;
  return mixing;
}

template <typename P>
gann_status to_forms_as(const Operand &data, const Operand &weight, const void *y, int *alarm) {
  return run<FORMS, false>(reading<P>(data, y, alarm), weight, alarm);
}

template <typename P>
gann_status to_blades_as(const Operand &data, const Operand &weight, const void *bias,
                         const Steps &steps) {
  Mixing<P> mixing(data, BLADES);
  mixing.bias = static_cast<const P *>(bias);
  mixing.steps = steps;
  return steps.need_any_function() ? run<BLADES, true>(mixing, weight, nullptr)
                                   : run<BLADES, false>(mixing, weight, nullptr);
}

// Result (r, filter) sums blade r over the cells, and writes form r of each on the way. Blades that
// y lacks get zeros.
template <typename P> struct BiasGradient {
  using Value = P;
  struct Place {
    Offsets<SIDES> first;
    int row;
  };
  Mixing<P> mixing;
  P *out;
  int y_blades, blades;
  int64_t cells, filters;

  GANN_DEVICE Place locate(int64_t row) const {
    int64_t filter = split_off(row, filters);
    return {mixing.layout.sites.at(filter), int(row)};
  }
  GANN_DEVICE P identity() const { return {}; }
  GANN_DEVICE P load(const Place &p, int64_t cell) const {
    Offsets<SIDES> site = p.first;
    site.of[BLADES] += cell * filters;
    site.of[FORMS] += cell * filters * mixing.mix.row_count;
    P value = p.row < y_blades ? mixing.read_blade(site.of[BLADES] + p.row * cells * filters) : P{};
    if (p.row < mixing.mix.row_count) mixing.template write_row<FORMS, false>(site, p.row);
    return value;
  }
  GANN_DEVICE P combine(P a, P b) const { return a + b; }
  GANN_DEVICE void store(int64_t result, P sum) const {
    if (result < blades * filters) out[result] = sum;
  }
};

template <typename P>
gann_status mix_and_sum_as(void *grad_bias, const Operand &grad_y, const void *y, int *alarm) {
  const gann_convolution &conv = *grad_y.conv;
  int64_t cells = cells_of(conv, GANN_ROLE_Y), filters = conv.groups * conv.outputs / P::WIDTH;
  BiasGradient<P> sums = {reading<P>(grad_y, y, alarm),
                          static_cast<P *>(grad_bias),
                          conv.y_blades,
                          conv.algebra->blades,
                          cells,
                          filters};
  return reduce(sums, gann_max(sums.blades, sums.mixing.mix.row_count) * filters, cells, false);
}

} // namespace

// cuDNN's kernels may assume arrays that start on a wide pack.
bool is_real_already(const Operand &operand) {
  const gann_convolution &conv = *operand.conv;
  return operand.lowering->to_forms[operand.role].is_identity && packs_fit(0, operand.blades) &&
         (operand.role != GANN_ROLE_W || taps_of(conv) == 1 || conv.inputs == 1);
}

gann_status mix_to_forms(const Operand &data, const Operand &weight, const void *y, int *alarm) {
  return GANN_BY_PACK(data.dtype, fits_packs(data, y), to_forms_as, data, weight, y, alarm);
}

gann_status mix_and_sum(void *grad_bias, const Operand &grad_y, const void *y, int *alarm) {
  bool wide = packs_fit(run_of(grad_y), grad_bias, grad_y.blades, grad_y.forms, y);
  return GANN_BY_PACK(grad_y.dtype, wide, mix_and_sum_as, grad_bias, grad_y, y, alarm);
}

gann_status mix_to_blades(const Operand &data, const Operand &weight, const void *bias) {
  Steps steps(*data.conv, data.role);
  bool wide = fits_packs(data, bias) && steps.fit_packs();
  return GANN_BY_PACK(data.dtype, wide, to_blades_as, data, weight, bias, steps);
}

} // namespace gann::linear
