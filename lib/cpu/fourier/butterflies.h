// Stockham's FFT, with a line in each lane. Each pass goes from one buffer to the other, and the
// last leaves the frequencies in order.
#pragma once

#include "cpu/simd/vec_shuffle.h"
#include "fourier/kernels.h"

typedef struct point {
  vec re, im;
} point;

// exp(-2 pi i j / length)
typedef struct roots {
  const real *re, *im;
  int64_t length;
} roots;

GANN_INLINE point plus(point a, point b) { return (point){a.re + b.re, a.im + b.im}; }
GANN_INLINE point minus(point a, point b) { return (point){a.re - b.re, a.im - b.im}; }
GANN_INLINE point times(point a, point b) {
  return (point){a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}
GANN_INLINE point conjugate(point a) { return (point){a.re, -a.im}; }
GANN_INLINE point over_i(point a) { return (point){a.im, -a.re}; }
GANN_INLINE point stretched(point a, real factor) { return (point){a.re * factor, a.im * factor}; }
GANN_INLINE point root(roots w, int64_t j) {
  return (point){vec_splat(w.re[j]), vec_splat(w.im[j])};
}

// These transform `radix` points of x, which are `stride` apart, into y.

GANN_INLINE void butterfly_4(point *y, const point *x, int64_t stride) {
  point even_sum = plus(x[0], x[2 * stride]), even_difference = minus(x[0], x[2 * stride]);
  point odd_sum = plus(x[stride], x[3 * stride]);
  point odd_difference = over_i(minus(x[stride], x[3 * stride]));
  y[0] = plus(even_sum, odd_sum);
  y[1] = plus(even_difference, odd_difference);
  y[2] = minus(even_sum, odd_sum);
  y[3] = minus(even_difference, odd_difference);
}

GANN_INLINE void butterfly_8(point *y, const point *x, int64_t stride) {
  point even[4], odd[4];
  butterfly_4(even, x, 2 * stride);
  butterfly_4(odd, x + stride, 2 * stride);
  odd[1] = stretched(plus(odd[1], over_i(odd[1])), (real)M_SQRT1_2);
  odd[2] = over_i(odd[2]);
  odd[3] = stretched(minus(over_i(odd[3]), odd[3]), (real)M_SQRT1_2);
  VEC_UNROLLED for (int k = 0; k < 4; k++) {
    y[k] = plus(even[k], odd[k]);
    y[k + 4] = minus(even[k], odd[k]);
  }
}

// Points j and radix - j share their cosines, and so do frequencies k and radix - k. `sums` and
// `differences` have space for radix / 2 + 1 points each.
GANN_INLINE void butterfly_odd(point *y, const point *x, int64_t stride, int radix, roots w,
                               point *sums, point *differences) {
  const int64_t step = w.length / radix;
  y[0] = x[0];
  _Pragma("GCC unroll 3") for (int j = 1; j <= radix / 2; j++) {
    sums[j] = plus(x[j * stride], x[(radix - j) * stride]);
    differences[j] = minus(x[j * stride], x[(radix - j) * stride]);
    y[0] = plus(y[0], sums[j]);
  }
  _Pragma("GCC unroll 3") for (int k = 1; k <= radix / 2; k++) {
    point cosines = x[0], sines = {0};
    int turn = 0;
    _Pragma("GCC unroll 3") for (int j = 1; j <= radix / 2; j++) {
      turn += turn + k < radix ? k : k - radix;
      cosines = plus(cosines, stretched(sums[j], w.re[turn * step]));
      sines = plus(sines, stretched(differences[j], w.im[turn * step]));
    }
    y[k] = minus(cosines, over_i(sines));
    y[radix - k] = plus(cosines, over_i(sines));
  }
}

// x interleaves `count` transforms of `length` points. Each becomes `radix` shorter ones in y.
// `scratch` has 2 * radix + 1 points.
GANN_INLINE void pass(point *restrict y, const point *restrict x, int64_t length, int64_t count,
                      int radix, roots w, point *scratch) {
  const int64_t shorter = length / radix, stride = shorter * count, step = w.length / length;
  for (int64_t p = 0; p < shorter; p++) {
    for (int64_t q = 0; q < count; q++) {
      const point *from = x + p * count + q;
      point *to = y + p * radix * count + q;
      if (radix == 2)
        scratch[0] = plus(from[0], from[stride]), scratch[1] = minus(from[0], from[stride]);
      if (radix == 4) butterfly_4(scratch, from, stride);
      if (radix == 8) butterfly_8(scratch, from, stride);
      if (radix != 2 && radix != 4 && radix != 8)
        butterfly_odd(scratch, from, stride, radix, w, scratch + radix - 1,
                      scratch + radix - 1 + radix / 2);
      to[0] = scratch[0];
      if (p == 0) {
        _Pragma("GCC unroll 8") for (int k = 1; k < radix; k++) to[k * count] = scratch[k];
      } else {
        _Pragma("GCC unroll 8") for (int k = 1; k < radix; k++) {
          to[k * count] = times(scratch[k], root(w, p * k * step));
        }
      }
    }
  }
}

// Transforms the n points of *x, where n divides w.length. It may exchange the two buffers.
static inline void fft(point **x, point **spare, int64_t n, roots w) {
  for (int64_t length = n, count = 1; length > 1;) {
    const int radix = gann_next_radix(length);
    point *from = *x, *to = *spare, few[17], many[2 * GANN_MAX_RADIX + 1];
    switch (radix) {
    case 2: pass(to, from, length, count, 2, w, few); break;
    case 3: pass(to, from, length, count, 3, w, few); break;
    case 4: pass(to, from, length, count, 4, w, few); break;
    case 5: pass(to, from, length, count, 5, w, few); break;
    case 8: pass(to, from, length, count, 8, w, few); break;
    default: pass(to, from, length, count, radix, w, many);
    }
    *x = to, *spare = from;
    length /= radix, count *= radix;
  }
}
