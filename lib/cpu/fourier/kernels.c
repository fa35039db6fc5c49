// The Fourier kernel, and its plain twin: the defining sums, in float64.
#include <complex.h>

#include "core/memory.h"
#include "cpu/fourier/variants.h"

static double complex load_pair(const void *re, const void *im, gann_dtype dtype, int64_t index) {
  return gann_load(re, dtype, index) + I * (im ? gann_load(im, dtype, index) : 0);
}

static double complex scaled(const gann_fourier_side *side, double complex z) {
  return creal(z) * side->re_scale + I * cimag(z) * side->im_scale;
}

static double complex factor(const gann_fourier_batch *batch, const gann_fourier_side *side,
                             int64_t j, int64_t i) {
  if (!side->factors_re) return 1;
  return load_pair(side->factors_re, side->factors_im, batch->dtype,
                   side->factors_by_cell ? j * batch->inner + i : j);
}

static void transform_line(const gann_fourier_batch *batch, int64_t block, int64_t i,
                           double complex *line) {
  const gann_fourier_side *in = &batch->in, *out = &batch->out;
  for (int64_t j = 0; j < batch->length; j++) {
    int64_t at = gann_fourier_offset(in, batch->inner, block, j, i);
    line[j] = 0;
    if (at >= 0)
      line[j] = scaled(in, load_pair(in->re, in->im, batch->dtype, at)) * factor(batch, in, j, i);
  }
  for (int64_t k = 0; k < out->count; k++) {
    int64_t at = gann_fourier_offset(out, batch->inner, block, k, i);
    if (at < 0) continue;
    double complex sum = 0;
    for (int64_t j = 0; j < in->count; j++)
      sum += line[j] *
             load_pair(batch->roots_re, batch->roots_im, batch->dtype, j * k % batch->length);
    sum = scaled(out, sum * factor(batch, out, k, i));
    gann_store(out->re, batch->dtype, at, creal(sum));
    if (out->im) gann_store(out->im, batch->dtype, at, cimag(sum));
  }
}

static gann_status run(const gann_fourier_batch *batch) {
  if (gann_kernel_level() != GANN_PLAIN)
    return GANN_PICK(gann_tuned_fourier, batch->dtype)->run(batch);
  GANN_AUTO_FREE double complex *line = NULL;
  GANN_ALLOC(line, batch->length);
  for (int64_t block = 0; block < batch->outer; block++)
    for (int64_t i = 0; i < batch->inner; i++) transform_line(batch, block, i, line);
  return GANN_OK;
}

GANN_KERNEL(GANN_CPU, gann_fourier_kernel, run);
