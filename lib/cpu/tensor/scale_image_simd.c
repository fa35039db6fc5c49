// Resizes images in bands of LANES new rows. The filter of the rows runs along them. The band is
// then transposed, so that the filter of the columns has a row in each lane and needs no gathers.
#include "core/memory.h"
#include "cpu/simd/vec_functions.h"
#include "cpu/simd/vec_shuffle.h"
#include "cpu/tasks.h"
#include "cpu/tensor/scale_image.h"

// The rows of all planes are numbered together.
GANN_INLINE void filter_row(real *restrict line, const gann_image_scaling *scaling, int64_t row) {
  const gann_axis_filter *filter = &scaling->rows;
  const int64_t width = scaling->columns.size, first = row % filter->count * filter->taps;
  memset(line, 0, gann_round_up(width, LANES) * sizeof(real));
  for (int64_t tap = first; tap < first + filter->taps; tap++) {
    const int64_t start = (row / filter->count * filter->size + filter->cells[tap]) * width;
    const real weight = ((const real *)filter->weights)[tap];
    if (scaling->has_bytes) {
      const uint8_t *from = (const uint8_t *)scaling->from + start;
      for (int64_t i = 0; i < width; i++) line[i] += weight * (real)from[i];
    } else {
      const real *from = (const real *)scaling->from + start;
      for (int64_t i = 0; i < width; i++) line[i] += weight * from[i];
    }
  }
}

// Transposes each square of a band in place: column i is then at LANES (i / LANES) in line
// i % LANES.
GANN_INLINE void transpose_squares(real *band, int64_t pitch, int64_t width) {
  for (int64_t first = 0; first < width; first += LANES) {
    vec square[LANES];
    VEC_UNROLLED for (int i = 0; i < LANES; i++) square[i] = vec_load(band + i * pitch + first);
    vec_transpose(square);
    VEC_UNROLLED for (int i = 0; i < LANES; i++) vec_store(band + i * pitch + first, square[i]);
  }
}

GANN_INLINE vec filter_column(const real *band, int64_t pitch, const gann_axis_filter *filter,
                              int64_t column) {
  vec sum = {0};
  for (int64_t tap = column * filter->taps; tap < (column + 1) * filter->taps; tap++) {
    const uint64_t cell = filter->cells[tap];
    const real weight = ((const real *)filter->weights)[tap];
    sum += weight * vec_load(band + cell % LANES * pitch + cell / LANES * LANES);
  }
  return sum;
}

GANN_INLINE void store_bytes(uint8_t *to, vec values, int64_t count) {
  typedef uint8_t bytes __attribute__((vector_size(LANES)));
  const vec wholes = vec_round(vec_min(vec_max(values, vec_splat(0)), vec_splat(UINT8_MAX)));
  const bytes narrowed = __builtin_convertvector(__builtin_convertvector(wholes, vec_mask), bytes);
  if (count >= LANES)
    memcpy(to, &narrowed, LANES);
  else
    memcpy(to, &narrowed, count);
}

// `band` is LANES lines of `pitch` elements.
static void scale_band(real *band, int64_t pitch, const gann_image_scaling *scaling, int64_t top) {
  const int64_t rows = gann_min(LANES, scaling->planes * scaling->rows.count - top);
  const int64_t width = scaling->columns.count;
  for (int i = 0; i < LANES; i++)
    filter_row(band + i * pitch, scaling, top + gann_min(i, rows - 1));
  transpose_squares(band, pitch, scaling->columns.size);
  for (int64_t first = 0; first < width; first += LANES) {
    vec square[LANES];
    for (int i = 0; i < LANES; i++)
      square[i] = filter_column(band, pitch, &scaling->columns, gann_min(first + i, width - 1));
    vec_transpose(square);
    for (int64_t i = 0, at = top * width + first; i < rows; i++, at += width) {
      if (scaling->has_bytes)
        store_bytes((uint8_t *)scaling->to + at, square[i], width - first);
      else
        vec_store_up_to((real *)scaling->to + at, square[i], width - first);
    }
  }
}

static gann_status scale(const gann_image_scaling *scaling) {
  const gann_axis_filter *columns = &scaling->columns;
  const int64_t rows = scaling->planes * scaling->rows.count;
  // An odd number of vectors keeps the lines in different sets of the cache.
  const int64_t pitch = (gann_ceil_div(columns->size, LANES) | 1) * LANES;
  const int threads = gann_threads_for(
      rows * (columns->size * scaling->rows.taps + columns->count * columns->taps) / 4);
  GANN_AUTO_FREE real *bands = NULL;
  GANN_ALLOC(bands, pitch * LANES * threads);
  GANN_DEAL_OUT(threads, member, 2, i, gann_ceil_div(rows, LANES),
                scale_band(bands + pitch * LANES * member, pitch, scaling, i * LANES));
  return GANN_OK;
}

const gann_scaling_loops GANN_VARIANT(gann_scaling_loops) = {scale};
