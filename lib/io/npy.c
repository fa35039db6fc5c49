// NumPy's .npy: a magic string, a version, the header's length, a Python dictionary such as
// {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }, and the elements.
#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>

#include "core/memory.h"
#include "gann/io.h"
#include "gann/ops.h"
#include "io/elements.h"

#define MAGIC "\x93NUMPY"

enum { MAGIC_BYTES = sizeof MAGIC - 1, HEADER_LIMIT = 1 << 16, ALIGNMENT = 64 };

typedef struct npy_header {
  gann_encoding encoding;
  gann_shape shape;
  bool column_major;
} npy_header;

static const char *after_spaces(const char *text) { return text + strspn(text, " "); }

// The text of a key's value onwards, or "" if there is no such key.
static const char *value_of(const char *dictionary, const char *key) {
  const char *found = strstr(dictionary, key), *colon = found ? strchr(found, ':') : NULL;
  return colon ? after_spaces(colon + 1) : "";
}

static gann_status parse_dtype(npy_header *header, const char *text) {
  GANN_CHECK(*text != '[', "this is an array of records; save each field as a plain array");
  GANN_CHECK((*text == '\'' || *text == '"') && text[1] && strchr("<>|=", text[1]) && text[2],
             "the header has no dtype");
  char kind = text[2], *end = NULL;
  GANN_CHECK(kind != 'O', "this is an array of pickled Python objects; save numbers instead");
  long bytes = strtol(text + 3, &end, 10);
  bool is_complex = kind == 'c';
  if (is_complex && bytes % 4 == 0) {
    kind = 'f';
    bytes /= 2;
  }
  bool wide = bytes == 2 || bytes == 4 || bytes == 8;
  bool known = kind == 'f' ? wide : strchr("biu", kind) && (wide || bytes == 1);
  GANN_CHECK(known && *end == *text, "gann cannot read the dtype %.*s",
             (int)strcspn(text + 1, "'\""), text + 1);
  gann_number_kind number = kind == 'f'   ? GANN_IEEE_FLOAT
                            : kind == 'i' ? GANN_SIGNED
                                          : GANN_UNSIGNED;
  header->encoding = (gann_encoding){number, (int)bytes, text[1] == '>', is_complex};
  return GANN_OK;
}

static gann_status parse_shape(gann_shape *shape, const char *text, int most_axes) {
  GANN_CHECK(*text == '(', "the header has no shape");
  for (text = after_spaces(text + 1); *text != ')'; text = after_spaces(text + (*text == ','))) {
    char *end = NULL;
    GANN_CHECK(isdigit((unsigned char)*text), "the header's shape is damaged");
    GANN_CHECK(shape->ndim < most_axes, "a tensor has at most %d axes", GANN_MAX_DIMS);
    shape->sizes[shape->ndim++] = strtoll(text, &end, 10);
    text = end + (*end == 'L'); // as Python 2 wrote them
  }
  return GANN_OK;
}

static gann_status parse_header(npy_header *header, gann_reader *reader) {
  char start[MAGIC_BYTES + 2] = {0};
  int64_t count = 0;
  GANN_TRY(gann_read_some(&count, reader, start, sizeof start));
  if (memcmp(start, MAGIC, MAGIC_BYTES) != 0) return gann_refuse_format(reader, "an .npy file");
  int version = (unsigned char)start[MAGIC_BYTES];
  GANN_CHECK(version >= 1 && version <= 3, "gann reads .npy versions 1 to 3, not %d", version);
  uint32_t length = 0;
  GANN_TRY(gann_read(reader, &length, version == 1 ? 2 : 4));
  GANN_CHECK(length <= HEADER_LIMIT, "the header is larger than the limit of 64 KB");

  GANN_AUTO_FREE char *text = NULL;
  GANN_ALLOC(text, length + 1);
  GANN_TRY(gann_read(reader, text, length));
  text[length] = '\0';
  GANN_TRY(parse_dtype(header, value_of(text, "descr")));
  const char *order = value_of(text, "fortran_order");
  header->column_major = strncmp(order, "True", 4) == 0;
  GANN_CHECK(header->column_major || strncmp(order, "False", 5) == 0, "the header has no order");
  return parse_shape(&header->shape, value_of(text, "shape"),
                     GANN_MAX_DIMS - header->encoding.is_complex);
}

static gann_status parse_npy(void *out, gann_reader *reader) {
  npy_header header = {0};
  GANN_TRY(parse_header(&header, reader));
  int axes = header.shape.ndim;
  gann_shape stored = {.ndim = axes + header.encoding.is_complex}, order = stored;
  for (int axis = 0; axis < stored.ndim; axis++) {
    order.sizes[axis] = header.column_major && axis < axes ? axes - 1 - axis : axis;
    stored.sizes[axis] = axis < axes ? header.shape.sizes[order.sizes[axis]] : 2;
  }
  GANN_AUTO gann_tensor elements = {0}, ordered = {0};
  GANN_TRY(gann_read_elements(&elements, reader, &stored, header.encoding));
  GANN_TRY(gann_read_end(reader));
  GANN_TRY(gann_permute(&ordered, &elements, &order));
  if (header.encoding.is_complex) return gann_parts_to_blades(out, &ordered);
  return gann_contiguous(out, &ordered);
}

gann_status gann_load_npy(gann_tensor *out, const char *path) {
  return gann_parse_file(out, path, true, parse_npy);
}

// A complex array has its parts on the last axis.
static gann_status print_array(FILE *stream, const gann_tensor *x, bool is_complex) {
  static const char *const REAL[] = {"<f4", "<f8", "<i8", "|u1"}, *const COMPLEX[] = {"<c8",
                                                                                      "<c16"};
  char text[6 * ALIGNMENT];
  int length = snprintf(text, sizeof text, "{'descr': '%s', 'fortran_order': False, 'shape': (",
                        (is_complex ? COMPLEX : REAL)[x->dtype]);
  for (int axis = 0; axis < x->shape.ndim - is_complex; axis++)
    length += snprintf(text + length, sizeof text - length, "%" PRId64 ", ", x->shape.sizes[axis]);
  length += snprintf(text + length, sizeof text - length, "), }");
  int start = MAGIC_BYTES + 4, padded = (int)gann_round_up(start + length + 1, ALIGNMENT) - start;
  fprintf(stream, MAGIC "%c%c%c%c%-*s\n", 1, 0, padded & 0xff, padded >> 8, padded - 1, text);
  return gann_print_elements(stream, x);
}

static gann_status print_real(FILE *stream, const void *x) { return print_array(stream, x, false); }

static gann_status print_complex(FILE *stream, const void *x) {
  return print_array(stream, x, true);
}

gann_status gann_save_npy(const char *path, const gann_tensor *x, bool as_complex) {
  if (!as_complex) return gann_print_file(path, print_real, x);
  GANN_TRY(gann_check_floating("saveNpy", x));
  gann_tensor values = gann_borrow(x);
  GANN_AUTO gann_tensor parts = {0};
  GANN_TRY(gann_blame("saveNpy", gann_blades_to_parts(&parts, &values)));
  return gann_print_file(path, print_complex, &parts);
}
