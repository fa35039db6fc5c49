// Fourier transforms of LANES lines at a time. A real line of even length is transformed as a
// complex one of half the length. No line is paired with another, which would share its NaNs and
// its rounding errors.
#include "cpu/fourier/butterflies.h"
#include "cpu/fourier/variants.h"
#include "cpu/simd/lanes.h"

// Some neighbouring lines of one block.
typedef struct group {
  int64_t block, first, lines, inner;
} group;

// How many of the group's lines have cell j.
GANN_INLINE int64_t lines_with(const gann_fourier_side *side, group g, int64_t j) {
  return gann_max(0, gann_min(g.lines, side->size - j * g.inner - g.first));
}

// One part of each cell, to every `step`th vector. Zeros follow, up to `count` cells.
static void load_part(vec *to, int step, const gann_fourier_side *side, const real *part, group g,
                      int64_t count) {
  const int64_t given = part ? side->count : 0;
  for (int64_t j = given; j < count; j++) to[j * step] = (vec){0};
  if (!part) return;
  part += g.block * side->size;
  if (side->by_lines) {
    lanes_load(to, step, part + g.first * given, given, g.lines, given);
    return;
  }
  for (int64_t j = 0; j < given; j++)
    to[j * step] = vec_load_up_to(part + j * g.inner + g.first, lines_with(side, g, j));
}

static void store_part(real *part, const gann_fourier_side *side, const vec *from, int step,
                       group g) {
  part += g.block * side->size;
  if (side->by_lines) {
    lanes_store(part + g.first * side->count, from, step, side->count, g.lines, side->count);
    return;
  }
  for (int64_t j = 0; j < side->count; j++)
    vec_store_up_to(part + j * g.inner + g.first, from[j * step], lines_with(side, g, j));
}

static void apply_factors(point *x, const gann_fourier_side *side, group g) {
  const real *re = side->factors_re, *im = side->factors_im;
  for (int64_t j = 0; re && j < side->count; j++) {
    const int64_t at = j * g.inner + g.first, lines = lines_with(side, g, j);
    x[j] = times(x[j], side->factors_by_cell
                           ? (point){vec_load_up_to(re + at, lines), vec_load_up_to(im + at, lines)}
                           : (point){vec_splat(re[j]), vec_splat(im[j])});
  }
}

static void apply_scales(point *x, int64_t count, double re_scale, double im_scale) {
  if (re_scale == 1 && im_scale == 1) return;
  for (int64_t j = 0; j < count; j++)
    x[j] = (point){x[j].re * (real)re_scale, x[j].im * (real)im_scale};
}

static void load(point *x, const gann_fourier_side *side, group g, int64_t count) {
  load_part((vec *)x, 2, side, side->re, g, count);
  load_part((vec *)x + 1, 2, side, side->im, g, count);
  apply_scales(x, side->count, side->re_scale, side->im_scale);
  apply_factors(x, side, g);
}

static void store(const gann_fourier_side *side, point *x, group g) {
  apply_factors(x, side, g);
  apply_scales(x, side->count, side->re_scale, side->im_scale);
  store_part(side->re, side, (vec *)x, 2, g);
  if (side->im) store_part(side->im, side, (vec *)x + 1, 2, g);
}

// With h = n / 2, z is the transform of x[2j] + i x[2j + 1]. It becomes x's first `count`
// frequencies:
//   X[k] = (z[k] + z[h - k]*) / 2 + w^k (z[k] - z[h - k]*) / 2i,  and X[n - k] = X[k]*.
static void separate(point *z, int64_t count, roots w) {
  const int64_t half = w.length / 2;
  z[half] = z[0];
  for (int64_t k = 0; 2 * k <= half; k++) {
    point a = stretched(z[k], (real)0.5), b = stretched(conjugate(z[half - k]), (real)0.5);
    point even = plus(a, b), odd = times(over_i(minus(a, b)), root(w, k));
    z[half - k] = conjugate(minus(even, odd));
    z[k] = plus(even, odd);
  }
  for (int64_t k = half + 1; k < count; k++) z[k] = conjugate(z[w.length - k]);
}

// The reverse. The real part of y's transform is the transform x of H[k] = (y[k] + y[n - k]*) / 2.
// y becomes the h points whose transform is x[2j] + i x[2j + 1]:
//   H[k] + H[h - k]* + i w^k (H[k] - H[h - k]*).
static void combine(point *y, int64_t count, real scale, roots w) {
  const int64_t half = w.length / 2;
  for (int64_t k = half + 1; k < count; k++)
    y[w.length - k] = plus(y[w.length - k], conjugate(y[k]));
  y[0] = plus(y[0], conjugate(y[0]));
  y[half] = plus(y[half], conjugate(y[half]));
  for (int64_t k = 0; 2 * k <= half; k++) {
    point a = stretched(y[k], scale / 2), b = stretched(conjugate(y[half - k]), scale / 2);
    point even = plus(a, b), odd = times(over_i(minus(a, b)), root(w, k));
    y[half - k] = conjugate(plus(even, odd));
    y[k] = minus(even, odd);
  }
}

static bool is_halved(const gann_fourier_batch *batch, const gann_fourier_side *side) {
  return batch->length % 2 == 0 && !side->im && !side->factors_re;
}

// The points of each of the two buffers.
static int64_t buffer_size(const gann_fourier_batch *batch) {
  if (is_halved(batch, &batch->in)) return gann_max(batch->length / 2 + 1, batch->out.count);
  if (is_halved(batch, &batch->out)) return gann_max(batch->length / 2 + 1, batch->in.count);
  return batch->length;
}

static void transform_group(const void *job, int64_t index, vec *scratch) {
  const gann_fourier_batch *batch = job;
  const gann_fourier_side *in = &batch->in, *out = &batch->out;
  const int64_t n = batch->length, groups = gann_ceil_div(batch->inner, LANES);
  const int64_t first = index % groups * LANES, size = buffer_size(batch);
  const group g = {index / groups, first, gann_min(LANES, batch->inner - first), batch->inner};
  const roots w = {batch->roots_re, batch->roots_im, n};
  point *x = (point *)scratch, *spare = x + size;
  if (is_halved(batch, in)) {
    load_part((vec *)x, 1, in, in->re, g, n);
    apply_scales(x, n / 2, in->re_scale, in->re_scale);
    fft(&x, &spare, n / 2, w);
    separate(x, out->count, w);
    store(out, x, g);
  } else if (is_halved(batch, out)) {
    load(x, in, g, size);
    combine(x, in->count, (real)out->re_scale, w);
    fft(&x, &spare, n / 2, w);
    store_part(out->re, out, (vec *)x, 1, g);
  } else {
    load(x, in, g, n);
    fft(&x, &spare, n, w);
    store(out, x, g);
  }
}

static gann_status run(const gann_fourier_batch *batch) {
  return lanes_for_each(transform_group, batch, batch->outer * gann_ceil_div(batch->inner, LANES),
                        4 * buffer_size(batch), batch->length * (2 * LANES + 16));
}

const gann_tuned_fourier GANN_VARIANT(gann_tuned_fourier) = {run};
