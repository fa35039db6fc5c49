// The steps of an LSTM or a GRU. Each is one batch of cuBLAS products, those of the algebra's
// reduced scheme, and a kernel for the gates. The weight is mixed into forms once for all steps.
#include <vector>

#include "cuda/common/blas.h"
#include "cuda/common/kernel.cuh"

extern "C" {
#include "nn/recurrent_kernels.h"
}

#define GANN_CELL_FORMULA template <typename gann_unit> GANN_DEVICE
GANN_CELL_FORMULA gann_unit gann_cell_sigmoid(gann_unit x) { return 1 / (1 + exp(-x)); }
GANN_CELL_FORMULA gann_unit gann_cell_tanh(gann_unit x) { return tanh(x); }

#include "nn/cell_formulas.h"

namespace gann::sequence {
namespace {

// Row r of `to` is, or gains, the sum over c of factors[r row_stride + c column_stride] from[c].
struct Mix {
  const float *factors;
  int64_t rows, columns, row_stride, column_stride;

  Mix transposed() const { return {factors, columns, rows, column_stride, row_stride}; }
};

template <typename T>
gann_status mix(Mix m, T *to, const T *from, int64_t from_stride, int64_t length, bool accumulate) {
  return for_each(m.rows * length, [=] __device__(int64_t i) {
    int64_t row = i, place = split_off(row, length);
    T sum = accumulate ? to[i] : 0;
    for (int64_t c = 0; c < m.columns; c++) {
      T factor = m.factors[row * m.row_stride + c * m.column_stride];
      if (factor != 0) sum += factor * from[c * from_stride + place];
    }
    to[i] = sum;
  });
}

// The product of one step: h by the weight, or going backward, the gates' gradient by its
// transpose.
template <typename T> class StepProduct {
public:
  gann_status prepare(const gann_recurrence *call, bool is_backward) {
    const gann_scheme *scheme = call->algebra->reduced_scheme;
    const int64_t units = call->units, gates = gann_gate_count(call->cell) * units;
    backward = is_backward, blades = call->algebra->blades, count = scheme->product_count;
    product = {call->weight->dtype, call->batch, backward ? units : gates,
               backward ? gates : units};
    product.b = {data<T>(call->weight), backward ? units : 1, backward ? 1 : units, gates * units};
    product.batch = count;
    if (blades == 1) return GANN_OK;

    std::vector<float> host; // (roles, products, blades): a form for each product
    for (int role = 0; role < GANN_ROLES; role++) {
      for (int64_t n = 0; n < count; n++) {
        const float *form = scheme->mixes[role] + scheme->products[n].form[role] * blades;
        host.insert(host.end(), form, form + blades);
      }
    }
    GANN_TRY(factors.allocate(host.size()));
    GANN_TRY(upload(factors.data, host.data(), factors.bytes));
    GANN_TRY(weights.allocate(count * gates * units));
    GANN_TRY(operands.allocate(count * product.m * product.k));
    GANN_TRY(results.allocate(count * product.m * product.n));
    product.b.data = weights.data;
    return mix(spread(GANN_ROLE_W), weights.data, data<T>(call->weight), gates * units,
               gates * units, false);
  }

  // Going backward, the result is added to `out`.
  gann_status run(T *out, const T *operand, int64_t blade_stride) {
    const int64_t operand_size = product.m * product.k, result_size = product.m * product.n;
    product.a = {blades == 1 ? operand : operands.data, product.k, 1, operand_size};
    product.c = {blades == 1 ? out : results.data, product.n, 1, result_size};
    product.accumulate = backward && blades == 1;
    if (blades == 1) return gemm(product);
    GANN_TRY(mix(spread(backward ? GANN_ROLE_Y : GANN_ROLE_X), operands.data, operand, blade_stride,
                 operand_size, false));
    GANN_TRY(gemm(product));
    return mix<T>(spread(backward ? GANN_ROLE_X : GANN_ROLE_Y).transposed(), out, results.data,
                  result_size, result_size, backward);
  }

private:
  Mix spread(gann_role role) const {
    return {factors.data + role * count * blades, count, blades, blades, 1};
  }

  bool backward = false;
  int64_t blades = 0, count = 0;
  Gemm product = {};
  Scratch<float> factors;
  Scratch<T> weights, operands, results;
};

// Where an element of the state is, at one step, in each other kind of array.
struct Places {
  int64_t output, saved, gate, product, bias;
  bool active;
};

template <typename T> struct Steps {
  gann_cell cell;
  int gates;
  int64_t batch, steps, units, state_size;
  const int64_t *lengths;
  T *bias, *h, *c, *values, *previous, *memory;

  explicit Steps(const gann_recurrence *call)
      : cell(call->cell), gates(gann_gate_count(cell)), batch(call->batch), steps(call->steps),
        units(call->units), state_size(gann_numel(call->h)), lengths(data<int64_t>(call->lengths)),
        bias(data<T>(call->bias)), h(data<T>(call->h)), c(data<T>(call->c)),
        values(data<T>(call->gates)), previous(data<T>(call->previous)),
        memory(data<T>(call->memory)) {}

  GANN_DEVICE Places locate(int64_t i, int64_t step) const {
    int64_t unit = split_off(i, units), stacked_row = i, row = split_off(i, batch);
    int64_t saved_row = (i * steps + step) * batch + row;
    return {(stacked_row * steps + step) * units + unit,
            saved_row * units + unit,
            saved_row * gates * units + unit,
            stacked_row * gates * units + unit,
            i * gates * units + unit,
            !lengths || step < lengths[row]};
  }
};

template <typename T> gann_status advance(Steps<T> s, int64_t step, T *y, const T *products) {
  return for_each(s.state_size, [=] __device__(int64_t i) {
    const Places at = s.locate(i, step);
    T h = s.h[i], c = s.c ? s.c[i] : 0, p[GANN_MAX_GATES] = {}, q[GANN_MAX_GATES] = {};
    if (s.previous) s.previous[at.saved] = h;
    if (!at.active) {
      y[at.output] = 0;
      return;
    }
#pragma unroll
    for (int g = 0; g < GANN_MAX_GATES; g++) {
      if (g == s.gates) break;
      p[g] = s.values[at.gate + g * s.units];
      if (products) q[g] = products[at.product + g * s.units];
      if (s.bias) q[g] += s.bias[at.bias + g * s.units];
    }
    T memory = gann_cell_step(s.cell, p, q, &h, &c);
    y[at.output] = s.h[i] = h;
    if (s.c) s.c[i] = c;
    if (!s.memory) return;
    s.memory[at.saved] = memory;
#pragma unroll
    for (int g = 0; g < GANN_MAX_GATES; g++)
      if (g < s.gates) s.values[at.gate + g * s.units] = p[g];
  });
}

template <typename T>
gann_status retreat(Steps<T> s, int64_t step, T *grad_input, T *grad_hidden, const T *grad_y) {
  return for_each(s.state_size, [=] __device__(int64_t i) {
    const Places at = s.locate(i, step);
    T dp[GANN_MAX_GATES] = {}, dq[GANN_MAX_GATES] = {}, values[GANN_MAX_GATES] = {};
    if (at.active) {
      T dh = s.h[i] + (grad_y ? grad_y[at.output] : 0), dc = s.c ? s.c[i] : 0;
#pragma unroll
      for (int g = 0; g < GANN_MAX_GATES; g++)
        if (g < s.gates) values[g] = s.values[at.gate + g * s.units];
      gann_cell_step_backward(s.cell, dp, dq, &dh, &dc, values, s.previous[at.saved],
                              s.memory[at.saved]);
      s.h[i] = dh;
      if (s.c) s.c[i] = dc;
    }
#pragma unroll
    for (int g = 0; g < GANN_MAX_GATES; g++) {
      if (g == s.gates) break;
      grad_input[at.gate + g * s.units] = dp[g];
      if (grad_hidden) grad_hidden[at.gate + g * s.units] = dq[g];
    }
  });
}

template <typename T> gann_status forward_as(const gann_tensor *y, const gann_recurrence *call) {
  const Steps<T> s(call);
  StepProduct<T> product;
  Scratch<T> products;
  GANN_TRY(product.prepare(call, false));
  GANN_TRY(products.allocate(s.state_size * s.gates));
  for (int64_t done = 0; done < s.steps; done++) {
    bool multiplies = done > 0 || !call->starts_at_zero;
    if (multiplies) GANN_TRY(product.run(products.data, s.h, s.batch * s.units));
    GANN_TRY(advance<T>(s, call->reverse ? s.steps - 1 - done : done, data<T>(y),
                        multiplies ? products.data : nullptr));
  }
  return GANN_OK;
}

template <typename T>
gann_status backward_as(const gann_gate_grads *grads, const gann_recurrence *call,
                        const gann_tensor *grad_y) {
  const Steps<T> s(call);
  const int64_t step_size = s.batch * s.gates * s.units;
  T *input = data<T>(grads->input), *hidden = data<T>(grads->hidden);
  StepProduct<T> product;
  GANN_TRY(product.prepare(call, true));
  for (int64_t left = s.steps - 1; left >= 0; left--) {
    int64_t step = call->reverse ? s.steps - 1 - left : left;
    GANN_TRY(retreat<T>(s, step, input, hidden, data<T>(grad_y)));
    if (left > 0 || !call->starts_at_zero)
      GANN_TRY(product.run(s.h, (hidden ? hidden : input) + step * step_size, s.steps * step_size));
  }
  return GANN_OK;
}

gann_status recur(const gann_tensor *y, const gann_recurrence *call) {
  return GANN_BY_REAL(y->dtype, forward_as, y, call);
}

gann_status recur_backward(const gann_gate_grads *grads, const gann_recurrence *call,
                           const gann_tensor *grad_y_or_null) {
  return GANN_BY_REAL(call->h->dtype, backward_as, grads, call, grad_y_or_null);
}

} // namespace

GANN_KERNEL(GANN_CUDA, gann_recur_kernel, recur);
GANN_KERNEL(GANN_CUDA, gann_recur_backward_kernel, recur_backward);

} // namespace gann::sequence
