// The geometric convolution by its definition, a thread for each result. It repairs a call whose
// mixes met a no-data value, which only the GPU knows: so it is always queued, and mostly returns
// at once.
#include "cuda/linear/mix.h"
#include "cuda/linear/steps.cuh"

namespace gann::linear {
namespace {

template <typename T> struct Definition {
  gann_convolution conv;
  const gann_blade_term *terms;
  int term_count;
  const T *x, *weight, *grad, *signs, *bias; // the last two may be null
  T slope;

  GANN_DEVICE int64_t taps() const { return conv.rows.taps * conv.columns.taps; }
  GANN_DEVICE int64_t filters() const { return conv.groups * conv.outputs; }
  GANN_DEVICE int64_t x_cells() const { return conv.batch * conv.rows.input * conv.columns.input; }
  GANN_DEVICE int64_t y_cells() const {
    return conv.batch * conv.rows.output * conv.columns.output;
  }

  // The cell of x that a tap joins to a cell of y, or -1.
  GANN_DEVICE int64_t x_cell(int64_t cell, int64_t tap) const {
    const gann_conv_axis &r = conv.rows, &c = conv.columns;
    int64_t column =
        split_off(cell, c.output) * c.stride - c.padding + split_off(tap, c.taps) * c.dilation;
    int64_t row = split_off(cell, r.output) * r.stride - r.padding + tap * r.dilation;
    bool inside = row >= 0 && row < r.input && column >= 0 && column < c.input;
    return inside ? (cell * r.input + row) * c.input + column : -1;
  }

  // The same the other way round.
  GANN_DEVICE int64_t y_cell(int64_t cell, int64_t tap) const {
    const gann_conv_axis &r = conv.rows, &c = conv.columns;
    int64_t column = split_off(cell, c.input) + c.padding - split_off(tap, c.taps) * c.dilation;
    int64_t row = split_off(cell, r.input) + r.padding - tap * r.dilation;
    if (row < 0 || column < 0 || split_off(row, r.stride) || split_off(column, c.stride)) return -1;
    return row < r.output && column < c.output ? (cell * r.output + row) * c.output + column : -1;
  }

  GANN_DEVICE T x_at(gann_blade_term term, int64_t cell, int64_t filter, int64_t input) const {
    int64_t group = filter / conv.outputs;
    return x[((term.blade[GANN_ROLE_X] * x_cells() + cell) * conv.groups + group) * conv.inputs +
             input];
  }
  GANN_DEVICE T weight_at(gann_blade_term term, int64_t filter, int64_t input, int64_t tap) const {
    return weight[((term.blade[GANN_ROLE_W] * filters() + filter) * conv.inputs + input) * taps() +
                  tap];
  }
  GANN_DEVICE T grad_at(gann_blade_term term, int64_t cell, int64_t filter) const {
    int64_t at = (term.blade[GANN_ROLE_Y] * y_cells() + cell) * filters() + filter;
    return signs ? rectified(Pack<T, 1>{grad[at]}, {signs[at]}, slope).of[0] : grad[at];
  }

  // One term's share of element `i` of a blade of the result.
  GANN_DEVICE double share(gann_role role, gann_blade_term term, int64_t i) const {
    double sum = 0;
    if (role == GANN_ROLE_Y) {
      int64_t filter = split_off(i, filters());
      for (int64_t tap = 0; tap < taps(); tap++)
        for (int64_t cell = x_cell(i, tap), input = 0; cell >= 0 && input < conv.inputs; input++)
          sum += double(x_at(term, cell, filter, input)) * weight_at(term, filter, input, tap);
    } else if (role == GANN_ROLE_X) {
      int64_t input = split_off(i, conv.inputs), first = split_off(i, conv.groups) * conv.outputs;
      for (int64_t tap = 0; tap < taps(); tap++)
        for (int64_t cell = y_cell(i, tap), filter = first;
             cell >= 0 && filter < first + conv.outputs; filter++)
          sum += double(grad_at(term, cell, filter)) * weight_at(term, filter, input, tap);
    } else {
      int64_t tap = split_off(i, taps()), input = split_off(i, conv.inputs);
      for (int64_t cell = 0; cell < y_cells(); cell++)
        if (int64_t source = x_cell(cell, tap); source >= 0)
          sum += double(grad_at(term, cell, i)) * x_at(term, source, i, input);
    }
    return term.sign * sum;
  }
};

template <typename T>
__global__ void repair_kernel(const int *alarm, Pack<T, 1> *out, gann_role role, int blades,
                              int64_t blade_size, const __grid_constant__ Definition<T> definition,
                              const __grid_constant__ Steps steps) {
  if (!*alarm) return;
  for (int64_t at = thread_index(); at < blades * blade_size; at += thread_count()) {
    int64_t blade = at, i = split_off(blade, blade_size), filters = definition.filters();
    double sum = definition.bias ? definition.bias[blade * filters + i % filters] : 0;
    for (int n = 0; n < definition.term_count; n++)
      if (definition.terms[n].blade[role] == blade)
        sum += definition.share(role, definition.terms[n], i);
    steps.store<true>(out, at, Pack<T, 1>{T(sum)});
  }
}

template <typename T>
gann_status repair_as(const Operand &result, int64_t size, const Factors &factors,
                      const int *alarm) {
  const gann_convolution &conv = *result.conv;
  const int blades[] = {conv.x_blades, conv.algebra->blades, conv.y_blades};
  Definition<T> definition = {conv,
                              result.lowering->terms,
                              result.lowering->term_count,
                              data<T>(factors.x),
                              data<T>(factors.weight),
                              data<T>(factors.grad_y),
                              data<T>(factors.y),
                              data<T>(factors.bias),
                              T(gann_conv_slope(&conv))};
  return launch(repair_kernel<T>, {unsigned(gann_min(blocks_for(size), BUSY_BLOCKS))}, alarm,
                static_cast<Pack<T, 1> *>(result.blades), result.role, blades[result.role],
                size / blades[result.role], definition, Steps(conv, result.role));
}

} // namespace

gann_status repair(const Operand &result, int64_t size, const Factors &factors, const int *alarm) {
  return GANN_BY_REAL(result.dtype, repair_as, result, size, factors, alarm);
}

} // namespace gann::linear
