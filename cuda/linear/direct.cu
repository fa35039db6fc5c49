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

struct Result {
  void *data;
  gann_role role;
  int64_t blade_size, size;
  Steps steps;

  explicit Result(const Operand &operand)
      : data(operand.blades), role(operand.role), steps(*operand.conv, operand.role) {
    const gann_convolution &c = *operand.conv;
    const int blades[] = {c.x_blades, c.algebra->blades, c.y_blades};
    const int64_t of_group[] = {c.batch * c.rows.input * c.columns.input * c.inputs,
                                c.outputs * c.inputs * c.rows.taps * c.columns.taps,
                                c.batch * c.rows.output * c.columns.output * c.outputs};
    blade_size = c.groups * of_group[role];
    size = data ? blades[role] * blade_size : 0;
  }
};

template <typename T>
__global__ void repair_kernel(Alarms alarms, const __grid_constant__ Result first,
                              const __grid_constant__ Result second,
                              const __grid_constant__ Definition<T> definition) {
  if (!*alarms.own && !(alarms.of_forward && *alarms.of_forward)) return;
  const Result &result = blockIdx.y == 0 ? first : second;
  for (int64_t at = thread_index(); at < result.size; at += thread_count()) {
    int64_t blade = at, i = split_off(blade, result.blade_size), filters = definition.filters();
    double sum = definition.bias ? definition.bias[blade * filters + i % filters] : 0;
    for (int n = 0; n < definition.term_count; n++)
      if (definition.terms[n].blade[result.role] == blade)
        sum += definition.share(result.role, definition.terms[n], i);
    result.steps.store<true>(static_cast<Pack<T, 1> *>(result.data), at, Pack<T, 1>{T(sum)});
  }
}

template <typename T>
gann_status repair_as(const Operand &one, const Operand &other, const Factors &factors,
                      Alarms alarms) {
  Definition<T> definition = {
      *one.conv,          one.lowering->terms,     one.lowering->term_count,
      data<T>(factors.x), data<T>(factors.weight), data<T>(factors.grad_y),
      data<T>(factors.y), data<T>(factors.bias),   T(gann_conv_slope(one.conv))};
  Result first(one), second(other);
  unsigned blocks = gann_min(blocks_for(gann_max(first.size, second.size)), BUSY_BLOCKS);
  return launch(repair_kernel<T>, {dim3(blocks, second.data ? 2 : 1)}, alarms, first, second,
                definition);
}

} // namespace

gann_status repair(const Operand &data, const Operand &weight, const Factors &factors,
                   Alarms alarms) {
  return GANN_BY_REAL(data.dtype, repair_as, data, weight, factors, alarms);
}

} // namespace gann::linear
