// The gate and the two norms. A backward pass leaves each element's share of the parameters'
// gradients in scratch memory, and then sums those over the rows.
#include "cuda/common/reduce.cuh"

extern "C" {
#include "equivariant/kernels.h"
}

namespace gann::equivariant {
namespace {

template <typename T> struct Layer {
  gann_grading grading;
  gann_scaling_kind kind;
  const T *x, *a, *b, *grad; // `grad` is null in the forward pass
  T *out;
  T *a_terms, *b_terms; // (grades or 1, rows, channels)
  T factor;
  int64_t rows, channels, size;

  struct Sums {
    T q, dot; // dot is grad . x
  };

  // Over the blades from `first` to before `end`, in the order of their grades.
  GANN_DEVICE Sums sum(int first, int end, int64_t element) const {
    Sums sums = {0, 0};
    for (int n = first; n < end; n++) {
      int blade = grading.by_grade[n];
      T value = x[blade * size + element];
      sums.q += grading.metric[blade] * value * value;
      if (grad) sums.dot += value * grad[blade * size + element];
    }
    return sums;
  }

  // Stores gain x, or in the backward pass, gain grad + pull metric x.
  GANN_DEVICE void store(int first, int end, int64_t element, T gain, T pull) const {
    for (int n = first; n < end; n++) {
      int blade = grading.by_grade[n];
      int64_t at = blade * size + element;
      out[at] = grad ? gain * grad[at] + pull * grading.metric[blade] * x[at] : gain * x[at];
    }
  }
};

// |x| from q(x), and its derivative by a blade over that blade times its metric.
template <typename T> struct Modulus {
  T value, slope;

  GANN_DEVICE explicit Modulus(T q) {
    T square = fabs(q) > 1 ? T(fabs(q)) : T(sqrt(q * q + T(GANN_MODULUS_FLOOR)));
    value = sqrt(square);
    slope = q / square / value;
  }
};

template <typename T> GANN_DEVICE T sigmoid(T x) { return 1 / (1 + exp(-x)); }

template <typename T> GANN_DEVICE void scale_grade(const Layer<T> &layer, int64_t i) {
  int64_t grade = i, element = split_off(grade, layer.size), row = element;
  int64_t parameter = grade * layer.channels + split_off(row, layer.channels);
  int first = layer.grading.starts[grade], end = layer.grading.starts[grade + 1];
  auto [q, dot] = layer.sum(first, end, element);
  T a = layer.a[parameter];
  if (layer.kind == GANN_GRADE_NORM) {
    Modulus<T> m(q);
    T share = sigmoid(a), gain = 1 / (share * (m.value - 1) + 1 + T(GANN_DIVISOR_FLOOR));
    T slope = -dot * gain * gain * share;
    layer.store(first, end, element, gain, slope * m.slope);
    if (layer.grad) layer.a_terms[i] = slope * (1 - share) * (m.value - 1);
    return;
  }
  T s = grade == 0 ? layer.x[element] : q;
  T gain = sigmoid(a * s + layer.b[parameter]), slope = dot * gain * (1 - gain);
  if (layer.grad && grade == 0)
    layer.out[element] = gain * layer.grad[element] + slope * a;
  else
    layer.store(first, end, element, gain, 2 * slope * a);
  if (!layer.grad) return;
  layer.a_terms[i] = slope * s;
  layer.b_terms[i] = slope;
}

// A warp takes a row.
template <typename T> __global__ void layer_norm_kernel(const __grid_constant__ Layer<T> layer) {
  const int blades = layer.grading.blades, lane = threadIdx.x % WARP;
  const T factor = layer.factor;
  for (int64_t row = thread_index() / WARP; row < layer.rows; row += thread_count() / WARP) {
    T total = 0, pull = 0;
    for (int64_t c = lane; c < layer.channels; c += WARP) {
      auto [q, dot] = layer.sum(0, blades, row * layer.channels + c);
      total += Modulus<T>(q * factor * factor).value;
      pull += dot * layer.a[c];
    }
    T gain = factor / (warp_reduce(total) / layer.channels + T(GANN_DIVISOR_FLOOR));
    pull = -warp_reduce(pull) * gain * gain * factor / layer.channels;
    for (int64_t c = lane; c < layer.channels; c += WARP) {
      int64_t element = row * layer.channels + c;
      T slope = 0;
      if (layer.grad) {
        auto [q, dot] = layer.sum(0, blades, element);
        slope = Modulus<T>(q * factor * factor).slope;
        layer.a_terms[element] = gain * dot;
      }
      layer.store(0, blades, element, gain * layer.a[c], pull * slope);
    }
  }
}

template <typename T>
gann_status sum_rows(const gann_tensor *out, const T *terms, int64_t rows, int64_t channels) {
  T *sums = data<T>(out);
  return sum_terms<T>(
      gann_numel(out), rows, false,
      [=] __device__(int64_t grade, int64_t row) {
        int64_t channel = split_off(grade, channels);
        return terms[(grade * rows + row) * channels + channel];
      },
      [=] __device__(int64_t i, T sum) { sums[i] = sum; });
}

template <typename T>
gann_status run(const gann_tensor *out, const gann_tensor *grad_a, const gann_tensor *grad_b,
                const gann_tensor *grad, const gann_scaling *scaling) {
  const int64_t rows = scaling->rows, channels = scaling->channels;
  const int64_t count = rows * gann_numel(scaling->a);
  Scratch<T> a_terms, b_terms;
  if (grad_a) GANN_TRY(a_terms.allocate(count));
  if (grad_b) GANN_TRY(b_terms.allocate(count));
  const Layer<T> layer = {*scaling->grading,
                          scaling->kind,
                          data<T>(scaling->x),
                          data<T>(scaling->a),
                          data<T>(scaling->b),
                          data<T>(grad),
                          data<T>(out),
                          a_terms.data,
                          b_terms.data,
                          T(scaling->factor),
                          rows,
                          channels,
                          rows * channels};
  if (scaling->kind == GANN_MEAN_NORM)
    GANN_TRY(launch(layer_norm_kernel<T>, {blocks_for(rows, BLOCK / WARP)}, layer));
  else
    GANN_TRY(for_each(count, [=] __device__(int64_t i) { scale_grade(layer, i); }));
  if (grad_a) GANN_TRY(sum_rows(grad_a, a_terms.data, rows, channels));
  return grad_b ? sum_rows(grad_b, b_terms.data, rows, channels) : GANN_OK;
}

} // namespace

gann_status backward(const gann_tensor *grad_x, const gann_tensor *grad_a,
                     const gann_tensor *grad_b, const gann_tensor *grad,
                     const gann_scaling *scaling) {
  return GANN_BY_REAL(grad_x->dtype, run, grad_x, grad_a, grad_b, grad, scaling);
}

gann_status forward(const gann_tensor *out, const gann_scaling *scaling) {
  return backward(out, nullptr, nullptr, nullptr, scaling);
}

GANN_KERNEL(GANN_CUDA, gann_scaling_kernel, forward);
GANN_KERNEL(GANN_CUDA, gann_scaling_backward_kernel, backward);

} // namespace gann::equivariant
