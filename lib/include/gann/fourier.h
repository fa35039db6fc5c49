// Discrete Fourier transforms of any length, differentiable to any order. A complex tensor is a
// pair of real ones. As in NumPy, the inverse transforms divide by the length.
#pragma once

#include "tensor.h"

// Along each of the listed axes. Without an imaginary part, the input is real.
gann_status gann_fft(gann_tensor *out_re, gann_tensor *out_im, const gann_tensor *re,
                     const gann_tensor *im_or_null, const gann_shape *axes, bool inverse);
// Of real values. The last listed axis, of n cells, keeps the frequencies 0 to n / 2.
gann_status gann_rfft(gann_tensor *re, gann_tensor *im, const gann_tensor *x,
                      const gann_shape *axes);
// The inverse of gann_rfft, with the given sizes along the axes. The spectrum is first cut, or
// padded with zeros, at its end.
gann_status gann_irfft(gann_tensor *x, const gann_tensor *re, const gann_tensor *im,
                       const gann_shape *sizes, const gann_shape *axes);
