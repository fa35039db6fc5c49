// Fills, copies, elementwise functions and random numbers.
#include <type_traits>

#include "cuda/common/walk.cuh"
#include "cuda/tensor/kernels.h"

namespace gann::tensor {
namespace {

template <typename T> constexpr bool IS_REAL = std::is_floating_point_v<T>;

// Reals become integers by rounding towards zero and saturating at int64's ends; NaN becomes 0.
template <typename To, typename From> GANN_DEVICE To convert(From value) {
  if constexpr (IS_REAL<From> && !IS_REAL<To>) {
    if (value >= From(0x1p63)) return To(INT64_MAX);
    if (value <= From(-0x1p63)) return To(INT64_MIN);
    return To(value == value ? int64_t(value) : 0);
  } else {
    return To(value);
  }
}

// out = f(a, b). A function that needs fewer operands is given one twice, and loads it once.
template <typename Out, typename In, typename F>
gann_status map(const gann_tensor *out, const gann_tensor *a, const gann_tensor *b, F f) {
  Walk<3> walk({out, a, b});
  Out *results = data<Out>(out);
  const In *left = data<In>(a), *right = data<In>(b);
  return for_each(walk.count, [=] __device__(int64_t i) {
    Offsets<3> at = walk.at(i);
    results[at.of[0]] = convert<Out>(f(left[at.of[1]], right[at.of[2]]));
  });
}

// out = f(first, a, b).
template <typename T, typename First, typename F>
gann_status map_three(const gann_tensor *out, const gann_tensor *first, const gann_tensor *a,
                      const gann_tensor *b, F f) {
  Walk<4> walk({out, first, a, b});
  T *results = data<T>(out);
  const First *firsts = data<First>(first);
  const T *left = data<T>(a), *right = data<T>(b);
  return for_each(walk.count, [=] __device__(int64_t i) {
    Offsets<4> at = walk.at(i);
    results[at.of[0]] = f(firsts[at.of[1]], left[at.of[2]], right[at.of[3]]);
  });
}

// Floats that are dense and aligned, or one float for every element.
struct Quads {
  float *values;
  int64_t step;

  bool fits() const {
    return step == 0 || (step == 1 && reinterpret_cast<uintptr_t>(values) % sizeof(float4) == 0);
  }

  GANN_DEVICE float4 load(int64_t i) const {
    if (step == 0) return {*values, *values, *values, *values};
    return reinterpret_cast<const float4 *>(values)[i];
  }
};

// `map` for the float32 functions that memory bounds: 16 bytes a thread where the layout allows.
template <typename F>
gann_status map_floats(const gann_tensor *out, const gann_tensor *a, const gann_tensor *b, F f) {
  Walk<3> walk({out, a, b});
  const int64_t *steps = walk.axes[0].strides;
  Quads results = {data<float>(out), steps[0]};
  Quads left = {data<float>(a), steps[1]}, right = {data<float>(b), steps[2]};
  if (walk.ndim > 1 || walk.count % 4 != 0 || !results.fits() || !left.fits() || !right.fits())
    return map<float, float>(out, a, b, f);
  return for_each(walk.count / 4, [=] __device__(int64_t i) {
    float4 x = left.load(i), y = right.load(i);
    reinterpret_cast<float4 *>(results.values)[i] = {f(x.x, y.x), f(x.y, y.y), f(x.z, y.z),
                                                     f(x.w, y.w)};
  });
}

template <typename T> struct Constant {
  T value;
  GANN_DEVICE T operator()(T, T) const { return value; }
};

struct First {
  template <typename T> GANN_DEVICE T operator()(T x, T) const { return x; }
};

// The functions below take their op from the call, unless OP fixes it: the few that a training
// step runs then skip the switch, and need few registers.
constexpr int ANY = -1;

template <int OP> GANN_DEVICE gann_unary_function fixed(gann_unary_function f) {
  if (OP != ANY) f.op = gann_unary_op(OP);
  return f;
}

template <int OP = ANY> struct Unary {
  gann_unary_function f;
  template <typename T> GANN_DEVICE T operator()(T x, T) const {
    if constexpr (IS_REAL<T>)
      return gann_unary_value(fixed<OP>(f), x);
    else
      return T(gann_unary_integer(f, x));
  }
};

template <int OP = ANY> struct UnaryGradient {
  gann_unary_function f;
  template <typename T> GANN_DEVICE T operator()(T grad, T point) const {
    return gann_unary_gradient(fixed<OP>(f), grad, point);
  }
};

template <typename T, int OP = ANY> struct RealBinary {
  gann_binary_op op;
  T alpha;
  GANN_DEVICE T operator()(T a, T b) const {
    return gann_binary_value(OP == ANY ? op : gann_binary_op(OP), a, b, alpha);
  }
};

struct BinaryGradient {
  gann_slope slope;
  template <typename T> GANN_DEVICE T operator()(T grad, T a, T b) const {
    return gann_binary_gradient(slope, grad, a, b);
  }
};

struct Choice {
  template <typename T> GANN_DEVICE T operator()(uint8_t mask, T a, T b) const {
    return mask ? a : b;
  }
};

struct IntegerBinary {
  gann_binary_op op;
  int64_t alpha;
  Fault division_by_zero;
  GANN_DEVICE int64_t operator()(int64_t a, int64_t b) const {
    if (b != 0 || (op != GANN_DIV && op != GANN_MOD)) return gann_binary_integer(op, a, b, alpha);
    report(division_by_zero, 0);
    return a;
  }
};

struct Comparison {
  gann_binary_op op;
  template <typename T> GANN_DEVICE bool operator()(T a, T b) const {
    if (op < GANN_EQ) return false; // never, but it spares compiling the arithmetic
    if constexpr (IS_REAL<T>)
      return gann_binary_value(op, a, b, T(0)) != 0;
    else
      return gann_binary_integer(op, a, b, 0) != 0;
  }
};

template <typename T> gann_status fill_as(const gann_tensor *out, double value) {
  return map<T, T>(out, out, out, Constant<T>{T(value)});
}

template <typename To> struct CopyTo {
  template <typename From> static gann_status from(const gann_tensor *out, const gann_tensor *x) {
    return map<To, From>(out, x, x, First{});
  }
};

template <typename To> gann_status copy_to(const gann_tensor *out, const gann_tensor *x) {
  return GANN_BY_DTYPE(x->dtype, CopyTo<To>::template from, out, x);
}

template <typename T, typename F>
gann_status map_as(const gann_tensor *out, const gann_tensor *a, const gann_tensor *b, F f) {
  return map<T, T>(out, a, b, f);
}

template <typename T>
gann_status compare_as(const gann_tensor *out, gann_binary_op op, const gann_tensor *a,
                       const gann_tensor *b) {
  return map<uint8_t, T>(out, a, b, Comparison{op});
}

template <typename T>
gann_status binary_as(const gann_tensor *out, gann_binary_op op, const gann_tensor *a,
                      const gann_tensor *b, double alpha) {
  if constexpr (IS_REAL<T>) {
    return map<T, T>(out, a, b, RealBinary<T>{op, T(alpha)});
  } else {
    Fault fault = possible_fault("integer division by zero");
    return map<T, T>(out, a, b, IntegerBinary{op, int64_t(alpha), fault});
  }
}

template <typename T>
gann_status binary_backward_as(const gann_tensor *out, gann_slope slope, const gann_tensor *grad,
                               const gann_tensor *a, const gann_tensor *b) {
  return map_three<T, T>(out, grad, a, b, BinaryGradient{slope});
}

template <typename T>
gann_status where_as(const gann_tensor *out, const gann_tensor *mask, const gann_tensor *a,
                     const gann_tensor *b) {
  return map_three<T, uint8_t>(out, mask, a, b, Choice{});
}

// Draws are made in float64 for every dtype, which keeps them the same as the CPU's.
template <typename T>
gann_status random_as(const gann_tensor *out, gann_distribution distribution, double a, double b,
                      gann_random_key key) {
  T *draws = data<T>(out);
  return for_each(gann_numel(out), [=] __device__(int64_t i) {
    draws[i] = sizeof(T) == sizeof(float)
                   ? T(gann_random_float(distribution, a, b, key, i))
                   : convert<T>(gann_random_value(distribution, a, b, key, i));
  });
}

} // namespace

gann_status fill(const gann_tensor *out, double value) {
  if (out->dtype == GANN_FLOAT32) return map_floats(out, out, out, Constant<float>{float(value)});
  return GANN_BY_DTYPE(out->dtype, fill_as, out, value);
}

gann_status copy(const gann_tensor *out, const gann_tensor *x) {
  if (out->dtype == GANN_FLOAT32 && x->dtype == GANN_FLOAT32) return map_floats(out, x, x, First{});
  return GANN_BY_DTYPE(out->dtype, copy_to, out, x);
}

gann_status unary(const gann_tensor *out, const gann_unary_function *f, const gann_tensor *x) {
  if (out->dtype == GANN_FLOAT32 && f->op == GANN_RECTIFY)
    return map_floats(out, x, x, Unary<GANN_RECTIFY>{*f});
  return GANN_BY_DTYPE(out->dtype, map_as, out, x, x, Unary<>{*f});
}

gann_status unary_backward(const gann_tensor *out, const gann_unary_function *f,
                           const gann_tensor *grad, const gann_tensor *point) {
  if (out->dtype == GANN_FLOAT32 && f->op == GANN_RECTIFY)
    return map_floats(out, grad, point, UnaryGradient<GANN_RECTIFY>{*f});
  return GANN_BY_REAL(out->dtype, map_as, out, grad, point, UnaryGradient<>{*f});
}

gann_status binary(const gann_tensor *out, gann_binary_op op, const gann_tensor *a,
                   const gann_tensor *b, double alpha) {
  if (op >= GANN_EQ) return GANN_BY_DTYPE(a->dtype, compare_as, out, op, a, b);
  if (out->dtype == GANN_FLOAT32 && op == GANN_ADD)
    return map_floats(out, a, b, RealBinary<float, GANN_ADD>{op, float(alpha)});
  if (out->dtype == GANN_FLOAT32 && op == GANN_MUL)
    return map_floats(out, a, b, RealBinary<float, GANN_MUL>{op, 1});
  return GANN_BY_DTYPE(out->dtype, binary_as, out, op, a, b, alpha);
}

gann_status binary_backward(const gann_tensor *out, gann_slope slope, const gann_tensor *grad,
                            const gann_tensor *a, const gann_tensor *b) {
  return GANN_BY_REAL(out->dtype, binary_backward_as, out, slope, grad, a, b);
}

gann_status where(const gann_tensor *out, const gann_tensor *mask, const gann_tensor *a,
                  const gann_tensor *b) {
  return GANN_BY_DTYPE(out->dtype, where_as, out, mask, a, b);
}

gann_status random(const gann_tensor *out, gann_distribution distribution, double a, double b,
                   gann_random_key key) {
  return GANN_BY_DTYPE(out->dtype, random_as, out, distribution, a, b, key);
}

GANN_KERNEL(GANN_CUDA, gann_fill_kernel, fill);
GANN_KERNEL(GANN_CUDA, gann_copy_kernel, copy);
GANN_KERNEL(GANN_CUDA, gann_unary_kernel, unary);
GANN_KERNEL(GANN_CUDA, gann_unary_backward_kernel, unary_backward);
GANN_KERNEL(GANN_CUDA, gann_binary_kernel, binary);
GANN_KERNEL(GANN_CUDA, gann_binary_backward_kernel, binary_backward);
GANN_KERNEL(GANN_CUDA, gann_where_kernel, where);
GANN_KERNEL(GANN_CUDA, gann_random_kernel, random);

} // namespace gann::tensor
