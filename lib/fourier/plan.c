// Makes a transform of any length from the kernel's, on any device. The kernel works across lines,
// so a long line is first cut into many short ones; and a length with a large prime factor becomes
// a convolution of a better length.
#include "fourier/plan.h"

#include <math.h>

#include "fourier/kernels.h"

enum {
  FEW_LINES = 8,        // leave most of a vector's lanes idle
  SHORTEST_SPLIT = 256, // fills them with its pieces
  LONGEST_WHOLE = 4096  // stays in the second-level cache, with a line in each lane
};

static bool has_small_factors(int64_t n) {
  while (n > 1 && gann_next_radix(n)) n /= gann_next_radix(n);
  return n == 1;
}

static bool should_split(int64_t length, int64_t lines) {
  return length > LONGEST_WHOLE || (lines < FEW_LINES && length >= SHORTEST_SPLIT);
}

bool gann_fourier_wants_lines(int64_t length, int64_t outer, int64_t inner) {
  return inner < FEW_LINES || should_split(length, outer * inner) || !has_small_factors(length);
}

static gann_status table_for(gann_tensor *out, const gann_tensor *like, gann_table_kind kind,
                             int64_t n, int64_t width, bool doubled) {
  return gann_fourier_table(out,
                            &(gann_table_key){kind, n, width, doubled, like->dtype, like->device});
}

static void *second_half(const gann_tensor *pair) {
  return (char *)gann_data(pair) + pair->strides[0] * (int64_t)gann_dtype_size(pair->dtype);
}

static void set_factors(gann_fourier_side *side, const gann_tensor *table) {
  side->factors_re = gann_data(table);
  side->factors_im = second_half(table);
}

// Here and below, `like` gives the dtype and the device.
static gann_status run_kernel(gann_fourier_batch batch, const gann_tensor *like) {
  GANN_AUTO gann_tensor roots = {0};
  GANN_TRY(table_for(&roots, like, GANN_ROOTS, batch.length, 0, false));
  batch.dtype = like->dtype;
  batch.roots_re = gann_data(&roots);
  batch.roots_im = second_half(&roots);
  return GANN_RUN(like->device, gann_fourier_kernel, &batch);
}

// A side whose lines lie one after another, in one block.
static gann_fourier_side as_lines(gann_fourier_side side, int64_t lines) {
  side.size = side.count * lines;
  side.by_lines = true;
  return side;
}

// A side with a block for each of its lines, which is read as a matrix of `width` columns.
static gann_fourier_side as_columns(gann_fourier_side side, int64_t width) {
  side.size = side.count;
  side.count = gann_ceil_div(side.count, width);
  side.factors_by_cell = true;
  return side;
}

static gann_status new_lines(gann_tensor *pair, gann_fourier_side *side, const gann_tensor *like,
                             int64_t lines, int64_t length) {
  GANN_TRY(gann_new(pair, like, GANN_SHAPE(2, lines, length)));
  *side = (gann_fourier_side){gann_data(pair), second_half(pair), length,
                              length,          .re_scale = 1,     .im_scale = 1};
  return GANN_OK;
}

// Bailey's four steps, for n = rows * columns: transform the columns, transpose, multiply by the
// twiddles, and transform the columns again. `in` and `out` hold contiguous lines.
static gann_status split(gann_fourier_side out, gann_fourier_side in, int64_t n, int64_t lines,
                         const gann_tensor *like) {
  int64_t rows = (int64_t)sqrt((double)n);
  while (n % rows != 0) rows--;
  const int64_t columns = n / rows;
  GANN_AUTO gann_tensor pair = {0}, twiddles = {0};
  gann_fourier_side middle;
  GANN_TRY(new_lines(&pair, &middle, like, lines, n));
  GANN_TRY(table_for(&twiddles, like, GANN_TWIDDLES, n, rows, false));

  gann_fourier_batch first = {.length = rows, .outer = lines, .inner = columns};
  first.in = as_columns(in, columns);
  first.out = middle;
  first.out.count = rows;
  first.out.by_lines = true;
  GANN_TRY(run_kernel(first, like));

  gann_fourier_batch second = {.length = columns, .outer = lines, .inner = rows};
  second.in = as_columns(middle, rows);
  set_factors(&second.in, &twiddles);
  second.out = as_columns(out, rows);
  return run_kernel(second, like);
}

static gann_status transform_lines(gann_fourier_side out, gann_fourier_side in, int64_t n,
                                   int64_t lines, const gann_tensor *like) {
  if (should_split(n, lines)) return split(out, in, n, lines, like);
  gann_fourier_batch batch = {.length = n, .outer = 1, .inner = lines};
  batch.in = as_lines(in, lines);
  batch.out = as_lines(out, lines);
  return run_kernel(batch, like);
}

// The least number from `least` on that is a power of two times 1, 3, 5, 9 or 15.
static int64_t quick_length(int64_t least) {
  static const int64_t odd_parts[] = {1, 3, 5, 9, 15};
  int64_t best = INT64_MAX;
  for (int i = 0; i < 5; i++) {
    int64_t length = odd_parts[i];
    while (length < least) length *= 2;
    best = gann_min(best, length);
  }
  return best;
}

// Bluestein's method. Since jk = (j^2 + k^2 - (k - j)^2) / 2, the transform is a convolution with a
// conjugate chirp, between two products with a chirp. Its inverse FFT is a forward one, conjugated.
static gann_status convolve(gann_fourier_side out, gann_fourier_side in, const gann_fourier *t,
                            int64_t lines, const gann_tensor *like) {
  const int64_t n = t->length, circle = quick_length(2 * n - 1);
  GANN_AUTO gann_tensor pair = {0}, before = {0}, filter = {0}, after = {0};
  GANN_TRY(table_for(&before, like, GANN_CHIRP, n, 0, t->doubles_input));
  GANN_TRY(table_for(&filter, like, GANN_CHIRP_SPECTRUM, n, circle, false));
  GANN_TRY(table_for(&after, like, GANN_CONJUGATE_CHIRP, n, 0, t->doubles_output));
  gann_fourier_side spectrum;
  GANN_TRY(new_lines(&pair, &spectrum, like, lines, circle));

  gann_fourier_side filtered = spectrum;
  set_factors(&in, &before);
  set_factors(&filtered, &filter);
  filtered.re_scale = 1 / (double)circle;
  filtered.im_scale = -filtered.re_scale;
  GANN_TRY(transform_lines(filtered, in, circle, lines, like));

  set_factors(&out, &after);
  out.im_scale = -out.im_scale;
  return transform_lines(out, spectrum, circle, lines, like);
}

static gann_fourier_side side_of(const gann_tensor *re, const gann_tensor *im,
                                 const gann_fourier *t, int64_t inner, double scale) {
  const int64_t count = re->shape.sizes[t->axis];
  return (gann_fourier_side){
      gann_data(re), im ? gann_data(im) : NULL, count,
      count * inner, .re_scale = scale,         .im_scale = t->inverse ? -scale : scale};
}

gann_status gann_run_fourier(const gann_fourier *t, const gann_tensor *out_re,
                             const gann_tensor *out_im, const gann_tensor *re,
                             const gann_tensor *im) {
  gann_fourier_batch batch = {.length = t->length, .outer = 1, .inner = 1};
  for (int axis = 0; axis < re->shape.ndim; axis++)
    if (axis != t->axis) *(axis < t->axis ? &batch.outer : &batch.inner) *= re->shape.sizes[axis];
  batch.in = side_of(re, im, t, batch.inner, 1);
  batch.out = side_of(out_re, out_im, t, batch.inner, t->scale);
  if (!has_small_factors(t->length)) return convolve(batch.out, batch.in, t, batch.outer, re);

  GANN_AUTO gann_tensor weights = {0};
  if (t->doubles_input || t->doubles_output)
    GANN_TRY(table_for(&weights, re, GANN_ONES, t->length, 0, true));
  if (t->doubles_input) set_factors(&batch.in, &weights);
  if (t->doubles_output) set_factors(&batch.out, &weights);
  if (batch.inner > 1) return run_kernel(batch, re);
  return transform_lines(batch.out, batch.in, t->length, batch.outer, re);
}
