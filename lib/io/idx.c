// IDX: two zero bytes, a type code, the number of axes, their sizes, and the elements; big-endian.
#include <endian.h>

#include "gann/io.h"
#include "io/elements.h"

static gann_status parse_idx(void *out, gann_reader *reader) {
  static const gann_encoding ENCODINGS[256] = {[0x08] = {.kind = GANN_UNSIGNED, .bytes = 1},
                                               [0x09] = {.kind = GANN_SIGNED, .bytes = 1},
                                               [0x0b] = {.kind = GANN_SIGNED, .bytes = 2},
                                               [0x0c] = {.kind = GANN_SIGNED, .bytes = 4},
                                               [0x0d] = {.kind = GANN_IEEE_FLOAT, .bytes = 4},
                                               [0x0e] = {.kind = GANN_IEEE_FLOAT, .bytes = 8}};
  unsigned char magic[4] = {0};
  int64_t count = 0;
  GANN_TRY(gann_read_some(&count, reader, magic, sizeof magic));
  gann_encoding encoding = ENCODINGS[magic[2]];
  encoding.big_endian = true;
  if (count < 4 || magic[0] || magic[1] || !encoding.bytes)
    return gann_refuse_format(reader, "an IDX file");

  gann_shape shape = {.ndim = magic[3]};
  GANN_CHECK(shape.ndim <= GANN_MAX_DIMS, "a tensor has at most %d axes, not %d", GANN_MAX_DIMS,
             shape.ndim);
  for (int axis = 0; axis < shape.ndim; axis++) {
    uint32_t size = 0;
    GANN_TRY(gann_read(reader, &size, sizeof size));
    shape.sizes[axis] = be32toh(size);
  }
  GANN_TRY(gann_read_elements(out, reader, &shape, encoding));
  return gann_read_end(reader);
}

gann_status gann_load_idx(gann_tensor *out, const char *path) {
  return gann_parse_file(out, path, true, parse_idx);
}
