// The ways to move one plane of a box. Elements are as large as `real`, or are bytes.
#include "cpu/box.h"
#include "cpu/simd/vec_shuffle.h"

typedef uint64_t vec_words __attribute__((vector_size(GANN_VECTOR_BYTES)));

// Strides are in bytes.
typedef struct plane {
  char *to;
  const char *from;
  int64_t columns, rows, item_size;
  int64_t to_step, from_step, to_stride, from_stride; // between columns, and between rows
} plane;

// The row's first element, repeated over a vector.
GANN_INLINE vec_words repeated(const char *from, int64_t item_size) {
  if (item_size == 1) return (vec_words){0} + (uint8_t)*from * 0x0101010101010101U;
  real_bits item;
  memcpy(&item, from, sizeof item);
  return (vec_words)((vec_mask){0} + item);
}

// Writes each row in chunks, the last of which may overlap the one before. That needs no masks, and
// a short row takes two stores.
GANN_INLINE void write_rows_by(plane p, int64_t chunk, bool broadcasts) {
  const int64_t last = p.columns * p.item_size - chunk;
  for (int64_t row = 0; row < p.rows; row++, p.to += p.to_stride, p.from += p.from_stride) {
    vec_words pattern = broadcasts ? repeated(p.from, p.item_size) : (vec_words){0};
    for (int64_t at = 0; at < last; at += chunk) {
      memcpy(p.to + at, broadcasts ? (const char *)&pattern : p.from + at, chunk);
      if (chunk < GANN_VECTOR_BYTES) break;
    }
    memcpy(p.to + last, broadcasts ? (const char *)&pattern : p.from + last, chunk);
  }
}

// Between these sizes in bytes, the C library's copy is the faster. Beyond, it bypasses the cache.
enum { LONG_ROW = 8 << 10, VAST_ROW = 2 << 20 };

GANN_INLINE void write_rows(plane p, bool broadcasts) {
  const int64_t bytes = p.columns * p.item_size;
  if (!broadcasts && bytes >= LONG_ROW && bytes <= VAST_ROW) {
    for (int64_t row = 0; row < p.rows; row++)
      memmove(p.to + row * p.to_stride, p.from + row * p.from_stride, bytes);
    return;
  }
  switch (63 - __builtin_clzll(gann_min(bytes, GANN_VECTOR_BYTES))) {
  case 0: write_rows_by(p, 1, broadcasts); break;
  case 1: write_rows_by(p, 2, broadcasts); break;
  case 2: write_rows_by(p, 4, broadcasts); break;
  case 3: write_rows_by(p, 8, broadcasts); break;
  case 4: write_rows_by(p, 16, broadcasts); break;
  case 5: write_rows_by(p, GANN_VECTOR_BYTES < 32 ? 16 : 32, broadcasts); break;
  default: write_rows_by(p, GANN_VECTOR_BYTES, broadcasts);
  }
}

GANN_INLINE void transpose_tile(plane p, int64_t row, int64_t column, int64_t rows,
                                int64_t columns) {
  const char *from = p.from + column * p.from_step + row * sizeof(real);
  char *to = p.to + row * p.to_stride + column * sizeof(real);
  vec square[LANES];
  VEC_UNROLLED for (int64_t i = 0; i < LANES; i++, from += p.from_step) {
    square[i] = i < columns ? vec_load_up_to((const real *)from, rows) : (vec){0};
  }
  vec_transpose(square);
  VEC_UNROLLED for (int64_t i = 0; i < LANES; i++, to += p.to_stride) {
    if (i < rows) vec_store_up_to((real *)to, square[i], columns);
  }
}

// Transposes whole vectors of rows into a dense target of 3 or 4 `columns`, such as an image's
// colours. Returns the number of rows done.
GANN_INLINE int64_t interleave(plane p, int columns) {
  const int64_t done = p.rows / LANES * LANES;
  for (int64_t row = 0; row < done; row += LANES) {
    vec v[4] = {0};
    VEC_UNROLLED for (int64_t i = 0; i < columns; i++) v[i] =
        vec_load((const real *)(p.from + i * p.from_step) + row);
    VEC_UNROLLED for (int k = 0; k < columns; k++) {
#define PLACE (k * LANES + lane)
      vec front = VEC_SHUFFLE(vec_mask, v[0], v[1], PLACE / columns + PLACE % columns % 2 * LANES);
      vec back = VEC_SHUFFLE(vec_mask, v[2], v[3], PLACE / columns + PLACE % columns % 2 * LANES);
      vec_store((real *)p.to + row * columns + (int64_t)k * LANES,
                VEC_SHUFFLE(vec_mask, front, back, lane + PLACE % columns / 2 * LANES));
#undef PLACE
    }
  }
  return done;
}

// For a target with contiguous rows and a source with contiguous columns.
static void transpose(plane p) {
  int64_t row = 0;
  if (p.columns == 3 && p.to_stride == 3 * p.item_size) row = interleave(p, 3);
  if (p.columns == 4 && p.to_stride == 4 * p.item_size) row = interleave(p, 4);
  for (; row < p.rows; row += LANES) {
    int64_t column = 0;
    for (; row + LANES <= p.rows && column + LANES <= p.columns; column += LANES)
      transpose_tile(p, row, column, LANES, LANES);
    for (; column < p.columns; column += LANES)
      transpose_tile(p, row, column, gann_min(p.rows - row, LANES),
                     gann_min(p.columns - column, LANES));
  }
}

// For a contiguous target, from every `step`th element: a constant, so that two loads and a
// shuffle can fill a vector. Returns the number of columns done.
GANN_INLINE int64_t pick_columns(plane p, int step) {
  const int64_t done = p.columns / LANES * LANES;
  for (int64_t row = 0; row < p.rows; row++, p.to += p.to_stride, p.from += p.from_stride) {
    for (int64_t i = 0; i < done; i += LANES) {
      const real *from = (const real *)p.from + i * step;
      vec a = vec_load(step < 0 ? from - (LANES - 1) : from);
      vec b = step < 0 ? a : vec_load(from + LANES - 1);
      vec_store((real *)p.to + i,
                VEC_SHUFFLE(vec_mask, a, b,
                            step < 0 ? LANES - 1 - lane : 2 * lane + (2 * lane >= LANES)));
    }
  }
  return done;
}

GANN_INLINE void move_items(plane p, int64_t first, size_t item_size) {
  for (int64_t row = 0; row < p.rows; row++, p.to += p.to_stride, p.from += p.from_stride) {
    _Pragma("GCC unroll 4") for (int64_t i = first; i < p.columns; i++) {
      memcpy(p.to + i * p.to_step, p.from + i * p.from_step, item_size);
    }
  }
}

GANN_INLINE plane turned(plane p) {
  return (plane){p.to,        p.from,        p.rows,    p.columns,  p.item_size,
                 p.to_stride, p.from_stride, p.to_step, p.from_step};
}

GANN_INLINE void move_plane(plane p) {
  const int64_t item = p.item_size;
  if (p.to_step != item && p.to_stride == item) p = turned(p);
  const bool dense = p.to_step == item, shuffles = dense && item == sizeof(real);
  int64_t done = p.columns;
  if (dense && p.from_step == item)
    write_rows(p, false);
  else if (dense && p.from_step == 0)
    write_rows(p, true);
  else if (shuffles && p.from_stride == item && gann_min(p.rows, p.columns) > LANES / 8)
    transpose(p);
  else if (shuffles && p.from_step == -item)
    done = pick_columns(p, -1);
  else if (shuffles && p.from_step == 2 * item)
    done = pick_columns(p, 2);
  else
    done = 0;
  if (done == p.columns) return;
  if (done == 0 && p.columns < 8 && p.rows > p.columns) p = turned(p);
  if (item == 1)
    move_items(p, done, 1);
  else
    move_items(p, done, sizeof(real));
}

static void move(const gann_box *to, const gann_box *from, const int64_t size[GANN_BOX_DIMS]) {
  const int64_t item = to->item_size;
  for (int64_t i = 0; i < size[2]; i++)
    move_plane((plane){gann_box_row(to, 0, i), gann_box_row(from, 0, i), size[0], size[1], item,
                       to->stride[0] * item, from->stride[0] * item, to->stride[1] * item,
                       from->stride[1] * item});
}

const gann_box_mover GANN_VARIANT(gann_box_mover) = {move};
