// Rewrites a large kernel, or one of stride 2, so that Winograd's tiles apply (space to depth). The
// taps along each axis are split into two halves, and the input gains channels that hold what each
// quarter of the kernel sees. That leaves a convolution of half the size, with stride 1 and no
// padding.
#include "core/memory.h"
#include "cpu/linear/output.h"
#include "cpu/linear/packing.h"

enum { QUARTERS = 4 };

// The halves are the first and the last taps or, at stride 2, the even and the odd ones.
static int64_t half_offset(const gann_conv_axis *axis, int half) {
  return half * (axis->stride == 1 ? gann_ceil_div(axis->taps, 2) : 1);
}

// The cell of x that `half` has at cell i of the new input. Tap i of the half counts likewise.
static int64_t source_of(const gann_conv_axis *axis, int half, int64_t i) {
  return i * axis->stride + half_offset(axis, half);
}

// Copies one line of an image's quarters from x, or adds it to x.
GANN_INLINE void move_line(const gann_convolution *conv, real *line, real *image, int64_t row,
                           bool to_image) {
  const gann_conv_axis *rows = &conv->rows, *columns = &conv->columns;
  int64_t inputs = conv->inputs, width = gann_halved(conv).columns.input;
  for (int64_t column = 0; column < width; column++) {
    for (int64_t n = 0; n < conv->groups * QUARTERS; n++, line += inputs) {
      int64_t i = source_of(rows, n % QUARTERS / 2, row) - rows->padding;
      int64_t j = source_of(columns, n % 2, column) - columns->padding;
      bool inside = i >= 0 && i < rows->input && j >= 0 && j < columns->input;
      int64_t cell = ((i * columns->input + j) * conv->groups + n / QUARTERS) * inputs;
      for (int64_t c = 0; c < inputs; c += LANES) {
        if (!to_image) {
          vec v = inside ? vec_load_up_to(image + cell + c, inputs - c) : (vec){0};
          vec_store_up_to(line + c, v, inputs - c);
        } else if (inside) {
          vec_add_to(image + cell + c, vec_load_up_to(line + c, inputs - c), inputs - c);
        }
      }
    }
  }
}

typedef struct images {
  int64_t count, size;      // of x, counting each blade's
  int64_t lines, line_size; // of each in quarters
} images;

static images images_of(const gann_convolution *conv) {
  gann_convolution halved = gann_halved(conv);
  return (images){conv->x_blades * conv->batch,
                  conv->rows.input * conv->columns.input * conv->groups * conv->inputs,
                  halved.rows.input, halved.columns.input * conv->groups * halved.inputs};
}

static gann_status new_quarters(gann_tensor *out, const gann_convolution *conv,
                                const gann_tensor *like) {
  images all = images_of(conv);
  return gann_new(out, like, GANN_SHAPE(all.count, all.lines, all.line_size));
}

static gann_status split_input(gann_tensor *out, const gann_convolution *conv,
                               const gann_tensor *x) {
  GANN_TRY(new_quarters(out, conv, x));
  images all = images_of(conv);
  real *lines = gann_data(out), *first = gann_data(x);
  GANN_PARALLEL_FOR(gann_threads_for(gann_numel(out)), n, all.count * all.lines,
                    move_line(conv, lines + n * all.line_size, first + n / all.lines * all.size,
                              n % all.lines, false));
  return GANN_OK;
}

static void collect_image(real *image, const gann_convolution *conv, real *lines) {
  images all = images_of(conv);
  memset(image, 0, all.size * sizeof(real));
  for (int64_t row = 0; row < all.lines; row++)
    move_line(conv, lines + row * all.line_size, image, row, true);
}

static void collect_input(const gann_tensor *x, const gann_convolution *conv,
                          const gann_tensor *quarters) {
  images all = images_of(conv);
  real *lines = gann_data(quarters), *first = gann_data(x);
  GANN_PARALLEL_FOR(
      gann_threads_for(gann_numel(quarters)), n, all.count,
      collect_image(first + n * all.size, conv, lines + n * all.lines * all.line_size));
}

enum { MAX_SPLIT_TAPS = QUARTERS * 5 * 5 };

// For each tap of each quarter, its place among the kernel's taps, or -1 past an odd kernel's end.
static void list_taps(int8_t places[MAX_SPLIT_TAPS], const gann_convolution *conv) {
  int64_t taps = conv->rows.taps, half = gann_ceil_div(taps, 2);
  for (int64_t n = 0; n < QUARTERS * half * half; n++) {
    int quarter = (int)(n / half / half);
    int64_t i = source_of(&conv->rows, quarter / 2, n / half % half),
            j = source_of(&conv->columns, quarter % 2, n % half);
    places[n] = (int8_t)(i < taps && j < taps ? i * taps + j : -1);
  }
}

// Copies a filter (inputs, taps, taps) to (QUARTERS, inputs, half, half), or back.
static void move_filter(const gann_convolution *conv, const int8_t *places, real *split,
                        real *filter, bool to_filter) {
  int64_t inputs = conv->inputs, size = conv->rows.taps * conv->rows.taps;
  int64_t half = gann_ceil_div(conv->rows.taps, 2), split_size = half * half;
  for (int quarter = 0; quarter < QUARTERS; quarter++, split += inputs * split_size) {
    for (int64_t tap = 0; tap < split_size; tap++) {
      int64_t place = (int64_t)*places++;
      if (!to_filter) {
        for (int64_t c = 0; c < inputs; c++)
          split[c * split_size + tap] = place < 0 ? 0 : filter[c * size + place];
      } else if (place >= 0) {
        for (int64_t c = 0; c < inputs; c++) filter[c * size + place] = split[c * split_size + tap];
      }
    }
  }
}

static void move_weight(const gann_convolution *conv, const gann_tensor *split,
                        const gann_tensor *weight, bool to_weight) {
  int64_t filters = gann_size(split, 0), split_size = gann_size(split, 1);
  int64_t size = gann_numel(weight) / filters;
  real *to = gann_data(split), *from = gann_data(weight);
  int8_t places[MAX_SPLIT_TAPS];
  list_taps(places, conv);
  GANN_PARALLEL_FOR(gann_threads_for(4 * gann_numel(split)), n, filters,
                    move_filter(conv, places, to + n * split_size, from + n * size, to_weight));
}

static gann_status new_filters(gann_tensor *out, const gann_convolution *conv,
                               const gann_tensor *like) {
  gann_convolution halved = gann_halved(conv);
  return gann_new(out, like,
                  GANN_SHAPE(conv->algebra->blades * conv->groups * conv->outputs,
                             halved.inputs * halved.rows.taps * halved.columns.taps));
}

static gann_status make_filters(gann_tensor *out, const gann_tensor *weight, const void *conv) {
  GANN_TRY(new_filters(out, conv, weight));
  move_weight(conv, out, weight, false);
  return GANN_OK;
}

static gann_status split_weight(gann_tensor *out, const gann_convolution *conv,
                                const gann_tensor *weight) {
  packing how = {make_filters, conv, {conv->rows.stride, conv->columns.stride}};
  return GANN_VARIANT(gann_packed_weight)(out, weight, &how, conv);
}

static gann_status convolve(const gann_tensor *y, const gann_convolution *conv,
                            const gann_tensor *x, const gann_tensor *weight,
                            const gann_tensor *bias_or_null) {
  GANN_AUTO gann_tensor input = {0}, filters = {0};
  GANN_TRY(split_input(&input, conv, x));
  GANN_TRY(split_weight(&filters, conv, weight));
  gann_convolution halved = gann_halved(conv);
  return GANN_VARIANT(gann_scheme_linear).convolve(y, &halved, &input, &filters, bias_or_null);
}

static gann_status convolve_backward(const gann_conv_grads *grads, const gann_convolution *conv,
                                     const gann_tensor *grad_y, const gann_tensor *x,
                                     const gann_tensor *weight, const gann_tensor *y) {
  GANN_AUTO gann_tensor input = {0}, filters = {0}, grad_input = {0}, grad_filters = {0};
  if (grads->x) GANN_TRY(split_weight(&filters, conv, weight));
  if (grads->weight) GANN_TRY(split_input(&input, conv, x));
  if (grads->weight) GANN_TRY(new_filters(&grad_filters, conv, grad_y));
  if (grads->x) GANN_TRY(new_quarters(&grad_input, conv, grad_y));

  gann_convolution halved = gann_halved(conv);
  gann_conv_grads wanted = {grads->x ? &grad_input : NULL, grads->weight ? &grad_filters : NULL,
                            grads->bias};
  const gann_linear_kernels *engine = &GANN_VARIANT(gann_scheme_linear);
  GANN_TRY(engine->convolve_backward(&wanted, &halved, grad_y, gann_or_null(&input),
                                     gann_or_null(&filters), y));
  if (grads->x) collect_input(grads->x, conv, &grad_input);
  if (grads->weight) move_weight(conv, &grad_filters, grads->weight, true);
  return GANN_OK;
}

const gann_linear_kernels GANN_VARIANT(gann_halved_linear) = {convolve, convolve_backward};
