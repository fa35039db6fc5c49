// A tensor's elements as files store them.
#pragma once

#include "io/file.h"

typedef enum gann_number_kind {
  GANN_UNSIGNED,
  GANN_SIGNED,
  GANN_IEEE_FLOAT,   // of 1 (E5M2), 2, 4 or 8 bytes
  GANN_BRAIN_FLOAT,  // the upper half of a float32
  GANN_FINITE_FLOAT, // E4M3, which has no infinity
  GANN_E4M3_FNUZ, // these two have no infinity, a bias that is one higher, and NaN in place of -0
  GANN_E5M2_FNUZ,
  GANN_POWER_OF_TWO // E8M0
} gann_number_kind;

typedef struct gann_encoding {
  gann_number_kind kind;
  int bytes;
  bool big_endian;
  bool is_complex; // the rest describes its parts, which the shape has as a last axis of 2
} gann_encoding;

// The bytes that a tensor of this shape takes in a file.
gann_status gann_encoded_size(int64_t *bytes, const gann_shape *shape, gann_encoding encoding);
// The narrowest dtype that holds such elements.
gann_dtype gann_decoded_dtype(gann_encoding encoding);
// Reads row-major elements into that dtype. Allocates nothing if the file
// is too small for them.
gann_status gann_read_elements(gann_tensor *out, gann_reader *reader, const gann_shape *shape,
                               gann_encoding encoding);

// Complex numbers: between their parts on the last axis, and two blades on the second axis or on
// the only one. The blades are contiguous, and the parts are a view.
gann_status gann_parts_to_blades(gann_tensor *out, const gann_tensor *parts);
gann_status gann_blades_to_parts(gann_tensor *out, const gann_tensor *blades);

// x's elements on the CPU in row-major order, without its history.
gann_status gann_pack(gann_tensor *out, const gann_tensor *x);
gann_status gann_print_elements(FILE *stream, const gann_tensor *x);
