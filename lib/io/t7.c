// Torch7's files. Binary ones are little-endian. In ASCII ones a space or a newline ends each
// number, and bytes and chars stay as they are.
#include "gann/t7.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>

#include "core/memory.h"
#include "io/elements.h"

enum { LAST_TAG = 8, LONGEST_WORD = 63 };

struct gann_t7 {
  gann_reader reader;
  bool is_ascii;
};

static const gann_encoding ENCODINGS[] = {
    [GANN_T7_BYTE] = {.kind = GANN_UNSIGNED, .bytes = 1},
    [GANN_T7_CHAR] = {.kind = GANN_SIGNED, .bytes = 1},
    [GANN_T7_SHORT] = {.kind = GANN_SIGNED, .bytes = 2},
    [GANN_T7_INT] = {.kind = GANN_SIGNED, .bytes = 4},
    [GANN_T7_LONG] = {.kind = GANN_SIGNED, .bytes = 8},
    [GANN_T7_HALF] = {.kind = GANN_IEEE_FLOAT, .bytes = 2},
    [GANN_T7_FLOAT] = {.kind = GANN_IEEE_FLOAT, .bytes = 4},
    [GANN_T7_DOUBLE] = {.kind = GANN_IEEE_FLOAT, .bytes = 8},
};

// There is no magic number, but a file starts with a tag.
static gann_status read_mode(gann_t7 *file) {
  unsigned char start[4] = {0};
  int64_t count = 0;
  GANN_TRY(gann_read_some(&count, &file->reader, start, sizeof start));
  const bool has_digit = start[0] >= '0' && start[0] <= '0' + LAST_TAG;
  GANN_CHECK(!has_digit || start[1] != '\r',
             "the line ends of this ASCII file have become CR LF, also within its strings and "
             "bytes; copy it again as a binary file");
  file->is_ascii = has_digit && start[1] == '\n';
  if (!file->is_ascii && (count < 4 || start[0] > LAST_TAG || start[1] || start[2] || start[3]))
    return gann_refuse_format(&file->reader, "a Torch7 file");
  while (file->reader.position > 0) gzungetc(start[--file->reader.position], file->reader.gzip);
  return GANN_OK;
}

gann_status gann_t7_open(gann_t7 **out, const char *path) {
  GANN_ALLOC(*out, 1);
  **out = (gann_t7){0};
  gann_status status = gann_open_reader(&(*out)->reader, path, true);
  if (status == GANN_OK) status = read_mode(*out);
  if (status != GANN_OK) {
    gann_t7_release(*out);
    *out = NULL;
  }
  return status;
}

void gann_t7_release(gann_t7 *file) {
  if (file) gann_close_reader(&file->reader);
  gann_free(file);
}

static gann_status read_character(int *out, gann_reader *reader) {
  *out = gzgetc(reader->gzip);
  if (*out < 0) return gann_read(reader, out, 1); // which says why it fails
  reader->position++;
  return GANN_OK;
}

// Reads an ASCII number into an element of the dtype, and takes the character that ends it.
static gann_status parse_number(void *element, gann_dtype dtype, gann_reader *reader) {
  char word[LONGEST_WORD + 1], *end = NULL;
  int length = 0, character = ' ';
  while (isspace(character)) GANN_TRY(read_character(&character, reader));
  while (!isspace(character) && length < LONGEST_WORD) {
    word[length++] = (char)character;
    GANN_TRY(read_character(&character, reader));
  }
  word[length] = 0;
  errno = 0;
  if (dtype == GANN_INT64) *(int64_t *)element = strtoll(word, &end, 10);
  if (dtype == GANN_FLOAT32) *(float *)element = strtof(word, &end);
  if (dtype == GANN_FLOAT64) *(double *)element = strtod(word, &end);
  GANN_CHECK(end == word + length && isspace(character) && (dtype != GANN_INT64 || errno == 0),
             "the file is damaged: a number should end at byte %" PRId64, reader->position);
  return GANN_OK;
}

gann_status gann_t7_number(double *out, gann_t7 *file, gann_t7_type type) {
  GANN_CHECK(type == GANN_T7_INT || type == GANN_T7_LONG || type == GANN_T7_DOUBLE,
             "a single number is an int, a long or a double");
  int64_t whole = 0;
  void *into = type == GANN_T7_DOUBLE ? (void *)out : &whole;
  GANN_TRY(file->is_ascii
               ? parse_number(into, into == out ? GANN_FLOAT64 : GANN_INT64, &file->reader)
               : gann_read(&file->reader, into, ENCODINGS[type].bytes));
  if (type == GANN_T7_INT && !file->is_ascii) whole = (int32_t)whole;
  if (type != GANN_T7_DOUBLE) *out = (double)whole;
  return GANN_OK;
}

gann_status gann_t7_elements(gann_tensor *out, gann_t7 *file, gann_t7_type type, int64_t count) {
  GANN_CHECK((unsigned)type <= GANN_T7_DOUBLE, "there is no such type");
  gann_reader *reader = &file->reader;
  if (!file->is_ascii || ENCODINGS[type].bytes == 1)
    return gann_read_elements(out, reader, GANN_SHAPE(count), ENCODINGS[type]);
  GANN_CHECK(count <= (reader->most - reader->position) / 2,
             "the file is cut short: it lacks %" PRId64 " numbers", count);
  const gann_dtype dtype = gann_decoded_dtype(ENCODINGS[type]);
  GANN_TRY(gann_empty(out, GANN_SHAPE(count), dtype, GANN_CPU));
  char *element = gann_data(out);
  for (int64_t i = 0; i < count; i++, element += gann_dtype_size(dtype))
    GANN_TRY(parse_number(element, dtype, reader));
  return GANN_OK;
}

gann_status gann_t7_end(gann_t7 *file) {
  for (int64_t count = 1; count == 1;) {
    unsigned char character = 0;
    GANN_TRY(gann_read_some(&count, &file->reader, &character, 1));
    GANN_CHECK(count == 0 || (file->is_ascii && isspace(character)),
               "the file goes on after its value, which ends at byte %" PRId64,
               file->reader.position - 1);
  }
  return GANN_OK;
}

gann_status gann_t7_view(gann_tensor *out, const gann_tensor *elements, int64_t offset,
                         const gann_shape *sizes, const gann_shape *strides) {
  GANN_CHECK(gann_is_contiguous(elements) && sizes->ndim == strides->ndim,
             "a view needs contiguous elements, and a stride for each size");
  int64_t count = 0, left = gann_numel(elements) - 1 - gann_max(offset, 0);
  GANN_TRY(gann_count_elements(&count, sizes));
  bool fits = count > 0 && offset >= 0 && left >= 0;
  for (int axis = 0; fits && axis < sizes->ndim; axis++) {
    const int64_t steps = sizes->sizes[axis] - 1, stride = strides->sizes[axis];
    fits = steps == 0 || (stride >= 0 && stride <= left / steps);
    if (fits) left -= steps * stride;
  }
  GANN_CHECK(fits,
             "the file is damaged: a %s tensor does not fit its storage of %" PRId64 " elements",
             gann_describe_shape(sizes).text, gann_numel(elements));
  gann_tensor view = gann_layout_of(elements);
  view.storage = elements->storage;
  view.offset += offset;
  view.shape = *sizes;
  gann_contiguous_strides(view.strides, sizes);
  for (int axis = 0; axis < sizes->ndim; axis++)
    if (sizes->sizes[axis] > 1) view.strides[axis] = strides->sizes[axis];
  gann_alias(out, &view);
  return GANN_OK;
}
