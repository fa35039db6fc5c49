// Finds the inputs on which the shortcuts of the tuned paths would change the answer.
//
// Winograd's transforms and the reduced schemes add values up and later take them apart again, so a
// value far larger than its neighbours, such as a no-data marker, leaves its rounding error in
// results that do not depend on it. Paths that pad a weight with zeros spread an infinity or NaN.
#pragma once

#include "cpu/linear/paths.h"
#include "cpu/simd/vec_shuffle.h"

// The bits of a magnitude, which order as magnitudes do, with NaN above infinity.
typedef real_bits magnitude;

// The largest magnitude so far in each lane.
GANN_INLINE vec_mask raise_peaks(vec_mask peaks, vec v) {
  vec_mask bits = (vec_mask)vec_abs(v);
#if GANN_VECTOR_BYTES == 64 && defined(__AVX512F__) // a copy would wait on the longer chain below
  return (vec_mask)_mm512_max_epi32((__m512i)bits, (__m512i)peaks);
#elif GANN_VECTOR_BYTES == 32 && GANN_REAL_BYTES == 4
  return (vec_mask)_mm256_max_epi32((__m256i)bits, (__m256i)peaks);
#else
  return (vec_mask)vec_select(bits > peaks, (vec)bits, (vec)peaks);
#endif
}

GANN_INLINE magnitude highest_peak(vec_mask peaks) {
  VEC_UNROLLED for (int round = 0; round < __builtin_ctz(LANES); round++) {
    peaks = raise_peaks(peaks, vec_exchange((vec)peaks, 1 << round));
  }
  return peaks[0];
}

// The largest magnitude in `count` rows of `length` elements, `stride` apart.
magnitude GANN_VARIANT(gann_peak)(const real *rows, int64_t count, int64_t stride, int64_t length);

// True for NULL.
bool GANN_VARIANT(gann_all_finite)(const gann_tensor *x_or_null);

// Whether some sample of x, or of y's gradient, has values that dwarf its others. `peak` is the
// tensor's largest magnitude, to within a factor of about 16. With that, ordinary data is passed
// after a look at a few of its elements.
bool GANN_VARIANT(gann_has_outlier)(const gann_convolution *conv, gann_role role, const real *data,
                                    magnitude peak);

// Computes a tuned path's `grad_weight` again, if an infinity or NaN of y's gradient met the
// padding.
gann_status GANN_VARIANT(gann_mend_padded_taps)(const gann_tensor *grad_weight,
                                                const gann_convolution *conv,
                                                const gann_tensor *grad_y, const gann_tensor *x,
                                                const gann_tensor *y_or_null);
