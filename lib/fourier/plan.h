// A transform of any length along one axis, and the tables that it needs.
#pragma once

#include "core/tensor.h"

// out[k] = scale * the sum over j of in[j] exp(-+2 pi i j k / length), for k below `count`. An
// input that is shorter than `length` counts as padded with zeros.
typedef struct gann_fourier {
  int axis;
  int64_t length, count;
  bool inverse; // the exponent's sign is +
  double scale;
  // Doubles the cells 0 < j < length / 2, which stand for their mirror images too.
  bool doubles_input, doubles_output;
} gann_fourier;

// Whether the axis must be the innermost in memory, when `inner` cells lie within it.
bool gann_fourier_wants_lines(int64_t length, int64_t outer, int64_t inner);

// The tensors are contiguous, and not empty. Either imaginary part may be NULL.
gann_status gann_run_fourier(const gann_fourier *transform, const gann_tensor *out_re,
                             const gann_tensor *out_im, const gann_tensor *re,
                             const gann_tensor *im);

// With w = exp(-2 pi i / n), entry j of each table is:
typedef enum gann_table_kind {
  GANN_ROOTS,           // w^j
  GANN_TWIDDLES,        // w^(row * column), in rows of `width`
  GANN_ONES,            // 1
  GANN_CHIRP,           // w^(j^2 / 2)
  GANN_CONJUGATE_CHIRP, // w^(-j^2 / 2)
  GANN_CHIRP_SPECTRUM   // the transform of w^(-j^2 / 2) for |j| < n, around a circle of `width`
} gann_table_kind;

typedef struct gann_table_key {
  gann_table_kind kind;
  int64_t n, width;
  bool doubled; // as in gann_fourier
  gann_dtype dtype;
  gann_device device;
} gann_table_key;

// (2, entries): the real parts, then the imaginary ones. Recent tables are kept.
gann_status gann_fourier_table(gann_tensor *out, const gann_table_key *key);
