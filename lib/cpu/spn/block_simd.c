// Moving a block between the rows of a tensor and the lanes of vectors.
#include "cpu/spn/block.h"

// to (columns, rows) = from (rows, columns). Rows of `to` are `length` long, padded if need be.
typedef struct transposition {
  int64_t rows, columns, length, to_stride, from_stride;
  real padding;
} transposition;

static void transpose(real *to, const real *from, transposition t) {
  for (int64_t i = 0; i < t.length; i += LANES) {
    for (int64_t j = 0; j < t.columns; j += LANES) {
      vec square[LANES];
      GANN_UNROLL for (int64_t k = 0; k < LANES; k++) {
        square[k] = i + k < t.rows
                        ? vec_load_up_to(from + (i + k) * t.from_stride + j, t.columns - j)
                        : vec_splat(t.padding);
      }
      vec_transpose(square);
      GANN_UNROLL for (int64_t k = 0; k < LANES; k++) {
        if (j + k < t.columns)
          vec_store_up_to(to + (j + k) * t.to_stride + i, square[k], t.length - i);
      }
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
