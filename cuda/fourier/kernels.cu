// Stockham's FFT, with a launch for each pass and a thread for each point.
#include <utility>

#include "cuda/common/kernel.cuh"

extern "C" {
#include "fourier/kernels.h"
}

namespace gann::fourier {
namespace {

template <typename T> struct alignas(2 * sizeof(T)) Complex {
  T re, im;

  GANN_DEVICE static Complex load(const void *re, const void *im, int64_t index) {
    return {static_cast<const T *>(re)[index], im ? static_cast<const T *>(im)[index] : T(0)};
  }
  GANN_DEVICE Complex operator+(Complex z) const { return {re + z.re, im + z.im}; }
  GANN_DEVICE Complex operator*(Complex z) const {
    return {re * z.re - im * z.im, re * z.im + im * z.re};
  }
};

// A point of the buffers, which are (outer, length, inner), or by lines if the input is.
struct Place {
  int64_t block, j, i;

  GANN_DEVICE Place(const gann_fourier_batch &batch, int64_t index) {
    if (batch.in.by_lines) j = split_off(index, batch.length);
    i = split_off(index, batch.inner);
    if (!batch.in.by_lines) j = split_off(index, batch.length);
    block = index;
  }
};

template <typename T> GANN_DEVICE Complex<T> scaled(Complex<T> z, const gann_fourier_side &side) {
  return {z.re * T(side.re_scale), z.im * T(side.im_scale)};
}

template <typename T>
GANN_DEVICE Complex<T> with_factor(Complex<T> z, const gann_fourier_side &side, int64_t inner,
                                   Place at) {
  if (!side.factors_re) return z;
  return z * Complex<T>::load(side.factors_re, side.factors_im,
                              side.factors_by_cell ? at.j * inner + at.i : at.j);
}

// x interleaves `count` transforms, and each becomes `radix` shorter ones in y.
template <typename T>
gann_status pass(Complex<T> *y, const Complex<T> *x, gann_fourier_batch batch, int64_t count,
                 int radix) {
  return for_each(batch.outer * batch.length * batch.inner, [=] __device__(int64_t index) {
    const int64_t j = Place(batch, index).j, stride = batch.in.by_lines ? 1 : batch.inner;
    int64_t p = j;
    const int64_t q = split_off(p, count), k = split_off(p, radix), part = batch.length / radix;
    const Complex<T> *from = x + index + (p * count + q - j) * stride;
    Complex<T> sum = from[0];
    for (int t = 1; t < radix; t++)
      sum = sum + from[t * part * stride] *
                      Complex<T>::load(batch.roots_re, batch.roots_im, t * int(k) % radix * part);
    y[index] = sum * Complex<T>::load(batch.roots_re, batch.roots_im, p * k * count);
  });
}

template <typename T> gann_status run_as(gann_fourier_batch batch) {
  const int64_t points = batch.outer * batch.length * batch.inner;
  Scratch<Complex<T>> buffers;
  GANN_TRY(buffers.allocate(2 * points));
  Complex<T> *x = buffers.data, *spare = x + points;
  GANN_TRY(for_each(points, [=] __device__(int64_t index) {
    const gann_fourier_side &in = batch.in;
    const Place at(batch, index);
    const int64_t offset = gann_fourier_offset(&in, batch.inner, at.block, at.j, at.i);
    x[index] = offset < 0 ? Complex<T>{}
                          : with_factor(scaled(Complex<T>::load(in.re, in.im, offset), in), in,
                                        batch.inner, at);
  }));
  for (int64_t count = 1; count < batch.length; std::swap(x, spare)) {
    const int radix = gann_next_radix(batch.length / count);
    GANN_TRY(pass(spare, x, batch, count, radix));
    count *= radix;
  }
  return for_each(points, [=] __device__(int64_t index) {
    const gann_fourier_side &out = batch.out;
    const Place at(batch, index);
    const int64_t offset = gann_fourier_offset(&out, batch.inner, at.block, at.j, at.i);
    if (offset < 0) return;
    const Complex<T> z = scaled(with_factor(x[index], out, batch.inner, at), out);
    static_cast<T *>(out.re)[offset] = z.re;
    if (out.im) static_cast<T *>(out.im)[offset] = z.im;
  });
}

gann_status run(const gann_fourier_batch *batch) {
  return GANN_BY_REAL(batch->dtype, run_as, *batch);
}

} // namespace

GANN_KERNEL(GANN_CUDA, gann_fourier_kernel, run);

} // namespace gann::fourier
