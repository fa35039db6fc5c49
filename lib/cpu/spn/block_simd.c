// Moving a block between the rows of a tensor and the lanes of vectors.
#include "cpu/spn/block.h"

// to (columns, rows) = from (rows, columns). Rows of `to` are `length` long, padded if need be.
typedef struct transposition {
  int64_t rows, columns, length, to_stride, from_stride;
  real padding;
} transposition;

// One square, with its own sizes in `t`.
GANN_INLINE void transpose_square(real *to, const real *from, transposition t) {
  vec square[LANES];
  GANN_UNROLL for (int64_t k = 0; k < LANES; k++) {
    square[k] =
        k < t.rows ? vec_load_up_to(from + k * t.from_stride, t.columns) : vec_splat(t.padding);
  }
  vec_transpose(square);
  GANN_UNROLL for (int64_t k = 0; k < LANES; k++) {
    if (k < t.columns) vec_store_up_to(to + k * t.to_stride, square[k], t.length);
  }
}

static void transpose(real *to, const real *from, transposition t) {
  const transposition whole = {LANES, LANES, LANES, t.to_stride, t.from_stride, 0};
  for (int64_t i = 0; i < t.length; i += LANES) {
    for (int64_t j = 0; j < t.columns; j += LANES) {
      real *target = to + j * t.to_stride + i;
      const real *source = i < t.rows ? from + i * t.from_stride + j : from;
      if (i + LANES <= t.rows && j + LANES <= t.columns)
        transpose_square(target, source, whole);
      else
        transpose_square(target, source,
                         (transposition){t.rows - i, t.columns - j, t.length - i, t.to_stride,
                                         t.from_stride, t.padding});
    }
  }
}

void GANN_VARIANT(gann_spn_read_rows)(const block *b, vec *entries, const real *from,
                                      int64_t stride, int64_t count, real padding) {
  transpose((real *)entries, from,
            (transposition){.rows = b->rows,
                            .columns = count,
                            .length = lanes_of(b),
                            .to_stride = lanes_of(b),
                            .from_stride = stride,
                            .padding = padding});
}

void GANN_VARIANT(gann_spn_write_rows)(const block *b, real *to, int64_t stride, const vec *entries,
                                       int64_t count) {
  transpose(to, (const real *)entries,
            (transposition){.rows = count,
                            .columns = b->rows,
                            .length = count,
                            .to_stride = stride,
                            .from_stride = lanes_of(b)});
}

void GANN_VARIANT(gann_spn_arrange_by_row)(const block *b, const vec *entries, int64_t count) {
  const int64_t stride = gann_round_up(count, LANES);
  transpose(b->by_row, (const real *)entries,
            (transposition){.rows = count,
                            .columns = b->rows,
                            .length = stride,
                            .to_stride = stride,
                            .from_stride = lanes_of(b)});
}
