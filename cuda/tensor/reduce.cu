// Folds over any set of axes, and extremes.
#include <type_traits>

#include "cuda/common/reduce.cuh"
#include "cuda/common/walk.cuh"
#include "cuda/tensor/kernels.h"

namespace gann::tensor {
namespace {

// x as results, which line up with `out`, times the positions that each of them reduces.
struct Reduction {
  Walk<2> results; // over (x, out)
  Walk<1> positions;

  GANN_DEVICE int64_t locate(int64_t result) const { return results.at(result).of[0]; }
  GANN_DEVICE int64_t offset(int64_t position) const { return positions.at(position).of[0]; }
  GANN_DEVICE int64_t out_offset(int64_t result) const { return results.at(result).of[1]; }
};

Reduction reduction_of(const gann_tensor *out, const gann_tensor *x) {
  gann_tensor kept = gann_borrow(x), reduced = gann_borrow(x);
  kept.shape = out->shape;
  for (int axis = 0; axis < x->shape.ndim; axis++)
    if (out->shape.sizes[axis] != 1) reduced.shape.sizes[axis] = 1;
  return {Walk<2>({&kept, out}), Walk<1>({&reduced})};
}

template <typename Reducer> gann_status run(const Reducer &reducer) {
  const auto &[results, positions] = static_cast<const Reduction &>(reducer);
  bool runs_inward =
      results.count == 1 || positions.axes[0].strides[0] < results.axes[0].strides[0];
  return reduce(reducer, results.count, positions.count, runs_inward);
}

template <typename Total> GANN_DEVICE Total identity_of(gann_combiner combiner) {
  if constexpr (std::is_floating_point_v<Total>)
    if (combiner == GANN_COMBINE_MAXIMUM) return -INFINITY;
  return combiner == GANN_COMBINE_PRODUCT;
}

// On zeros and ones, the maximum says whether there is any one. Neither operand is NaN.
template <typename Total> GANN_DEVICE Total merge(gann_combiner combiner, Total a, Total b) {
  if (combiner == GANN_COMBINE_MAXIMUM || combiner == GANN_COMBINE_ANY) return b > a ? b : a;
  return combiner == GANN_COMBINE_PRODUCT ? a * b : a + b;
}

template <typename T, typename Total> struct Fold : Reduction {
  using Value = Total;
  const T *x;
  void *out;
  gann_dtype out_dtype;
  gann_combiner combiner;

  GANN_DEVICE Value identity() const { return identity_of<Total>(combiner); }
  GANN_DEVICE Value load(int64_t first, int64_t i) const {
    Value term = x[first + offset(i)];
    if (combiner == GANN_COMBINE_MAXIMUM && term != term) return identity();
    return combiner == GANN_COMBINE_SQUARES ? term * term : term;
  }
  GANN_DEVICE Value combine(Value a, Value b) const { return merge(combiner, a, b); }
  GANN_DEVICE void store(int64_t result, Value total) const {
    if constexpr (std::is_floating_point_v<Total>)
      gann_store(out, out_dtype, out_offset(result), total);
    else if (out_dtype == GANN_INT64)
      static_cast<Total *>(out)[out_offset(result)] = total;
    else
      gann_store(out, out_dtype, out_offset(result), double(int64_t(total)));
  }
};

template <typename T, typename Total = std::conditional_t<std::is_floating_point_v<T>, T, uint64_t>>
gann_status fold_as(const gann_tensor *out, gann_combiner combiner, const gann_tensor *x) {
  return run(
      Fold<T, Total>{reduction_of(out, x), data<T>(x), gann_data(out), out->dtype, combiner});
}

template <typename T> struct Extreme : Reduction {
  struct Value {
    T value;
    int64_t index; // from 1, and 0 for none
  };
  const T *x;
  int64_t *indices;
  bool largest;

  GANN_DEVICE bool beats(T a, T b) const { return a != a ? b == b : largest ? a > b : a < b; }

  GANN_DEVICE Value identity() const { return {0, 0}; }
  GANN_DEVICE Value load(int64_t first, int64_t i) const { return {x[first + offset(i)], i + 1}; }
  GANN_DEVICE Value combine(Value a, Value b) const {
    if (a.index == 0 || b.index == 0) return a.index == 0 ? b : a;
    return beats(a.value, b.value) || (!beats(b.value, a.value) && a.index < b.index) ? a : b;
  }
  GANN_DEVICE void store(int64_t result, Value best) const {
    indices[out_offset(result)] = best.index;
  }
};

template <typename T>
gann_status arg_extreme_as(const gann_tensor *indices, const gann_tensor *x, bool largest) {
  return run(Extreme<T>{reduction_of(indices, x), data<T>(x), data<int64_t>(indices), largest});
}

} // namespace

// The terms are stored first. A float32 product is kept in float64, since its parts may overflow
// where the whole does not, and so is a float32 sum whose result is float64.
gann_status fold_terms(const gann_tensor *out, gann_combiner combiner, const gann_terms *terms) {
  const gann_tensor *x = terms->x;
  Temporary stored;
  if (terms->other || terms->function) {
    gann_tensor like = gann_borrow(x);
    like.dtype = gann_terms_dtype(terms);
    GANN_TRY(gann_empty_like(&stored, &like));
    if (terms->other)
      GANN_TRY(GANN_RUN(GANN_CUDA, gann_binary_kernel, &stored, terms->op, x, terms->other,
                        terms->alpha));
    if (terms->function)
      GANN_TRY(GANN_RUN(GANN_CUDA, gann_unary_kernel, &stored, terms->function,
                        terms->other ? &stored : x));
    x = &stored;
  }
  if (x->dtype == GANN_FLOAT32 && (combiner == GANN_COMBINE_PRODUCT || out->dtype == GANN_FLOAT64))
    return fold_as<float, double>(out, combiner, x);
  return GANN_BY_DTYPE(x->dtype, fold_as, out, combiner, x);
}

gann_status arg_extreme(const gann_tensor *indices, const gann_tensor *x, int, bool largest) {
  return GANN_BY_DTYPE(x->dtype, arg_extreme_as, indices, x, largest);
}

GANN_KERNEL(GANN_CUDA, gann_reduce_kernel, fold_terms);
GANN_KERNEL(GANN_CUDA, gann_arg_extreme_kernel, arg_extreme);

} // namespace gann::tensor
