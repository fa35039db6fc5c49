// Neighbouring reals that one thread moves together. A kernel that memory bounds needs 16 bytes a
// load to keep a GPU's memory busy.
#pragma once

#include "cuda/common/kernel.cuh"

// Calls function<P>(...) with the widest pack of a floating dtype: four floats if `wide`.
#define GANN_BY_PACK(dtype, wide, function, ...)                                                   \
  GANN_FOR_REAL(                                                                                   \
      dtype,                                                                                       \
      ((wide) ? function<Pack<float, WIDE>>(__VA_ARGS__) : function<Pack<float, 1>>(__VA_ARGS__)), \
      (function<Pack<double, 1>>(__VA_ARGS__)))

namespace gann {

constexpr int WIDE = 4;

template <typename T, int W> struct alignas(W * sizeof(T)) Pack {
  using Real = T;
  static constexpr int WIDTH = W;
  T of[W];

  // The pack of f(0), f(1) and so on.
  template <typename F> static GANN_DEVICE Pack by_lane(F f) {
    Pack pack;
#pragma unroll
    for (int k = 0; k < W; k++) pack.of[k] = f(k);
    return pack;
  }

  GANN_DEVICE Pack operator+(Pack b) const {
    return by_lane([&](int k) { return of[k] + b.of[k]; });
  }
  GANN_DEVICE Pack operator-(Pack b) const {
    return by_lane([&](int k) { return of[k] - b.of[k]; });
  }
  GANN_DEVICE Pack operator*(T factor) const {
    return by_lane([&](int k) { return of[k] * factor; });
  }
  GANN_DEVICE Pack operator/(T divisor) const {
    return by_lane([&](int k) { return of[k] / divisor; });
  }
};

// a b + c, rounded once, so that two kernels which compute it agree on its sign.
template <typename P> GANN_DEVICE P multiply_add(P a, P b, P c) {
  return P::by_lane([&](int k) { return fma(a.of[k], b.of[k], c.of[k]); });
}

// `value`, scaled by the slope where `sign` is not positive.
template <typename P> GANN_DEVICE P rectified(P value, P sign, typename P::Real slope) {
  return P::by_lane([&](int k) {
    return sign.of[k] <= 0 ? (slope == 0 ? 0 : slope * value.of[k]) : value.of[k];
  });
}

// Whether rows of `length` floats divide into wide packs in each of the arrays, some perhaps null.
template <typename... Arrays> bool packs_fit(int64_t length, const Arrays *...arrays) {
  return length % WIDE == 0 &&
         (reinterpret_cast<uintptr_t>(arrays) | ...) % sizeof(Pack<float, WIDE>) == 0;
}

} // namespace gann
