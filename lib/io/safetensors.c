// safetensors: the header's length in 8 bytes; a JSON header with each tensor's dtype, shape and
// range of bytes; then the elements, little-endian and row-major, with no gaps.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "core/memory.h"
#include "io/archive.h"
#include "io/elements.h"

enum { HEADER_LIMIT_MB = 16, HEADER_LIMIT = HEADER_LIMIT_MB << 20, ALIGNMENT = 8 };

// gann's own dtypes come first, in their order.
static const struct {
  const char *name;
  gann_encoding encoding;
} DTYPES[] = {
    {"F32", {.kind = GANN_IEEE_FLOAT, .bytes = 4}},
    {"F64", {.kind = GANN_IEEE_FLOAT, .bytes = 8}},
    {"I64", {.kind = GANN_SIGNED, .bytes = 8}},
    {"U8", {.kind = GANN_UNSIGNED, .bytes = 1}},
    {"F16", {.kind = GANN_IEEE_FLOAT, .bytes = 2}},
    {"BF16", {.kind = GANN_BRAIN_FLOAT, .bytes = 2}},
    {"F8_E5M2", {.kind = GANN_IEEE_FLOAT, .bytes = 1}},
    {"F8_E4M3", {.kind = GANN_FINITE_FLOAT, .bytes = 1}},
    {"F8_E8M0", {.kind = GANN_POWER_OF_TWO, .bytes = 1}},
    {"F8_E4M3FNUZ", {.kind = GANN_E4M3_FNUZ, .bytes = 1}},
    {"F8_E5M2FNUZ", {.kind = GANN_E5M2_FNUZ, .bytes = 1}},
    {"I8", {.kind = GANN_SIGNED, .bytes = 1}},
    {"I16", {.kind = GANN_SIGNED, .bytes = 2}},
    {"I32", {.kind = GANN_SIGNED, .bytes = 4}},
    {"U16", {.kind = GANN_UNSIGNED, .bytes = 2}},
    {"U32", {.kind = GANN_UNSIGNED, .bytes = 4}},
    {"U64", {.kind = GANN_UNSIGNED, .bytes = 8}},
    {"BOOL", {.kind = GANN_UNSIGNED, .bytes = 1}},
    {"C64", {.kind = GANN_IEEE_FLOAT, .bytes = 4, .is_complex = true}},
};

typedef struct entry {
  const char *name;
  gann_encoding encoding;
  gann_shape shape;
  json_int_t begin, end;
} entry;

static gann_status find_encoding(gann_encoding *out, const char *dtype) {
  for (size_t i = 0; i < sizeof DTYPES / sizeof *DTYPES; i++) {
    if (strcmp(dtype, DTYPES[i].name) != 0) continue;
    *out = DTYPES[i].encoding;
    return GANN_OK;
  }
  return GANN_FAIL(GANN_INVALID, "gann cannot read the dtype %s", dtype);
}

static gann_status parse_entry(entry *out, json_t *fields) {
  const char *dtype = NULL;
  json_t *sizes = NULL;
  json_error_t error;
  GANN_CHECK(json_unpack_ex(fields, &error, 0, "{s:s, s:o, s:[II!]}", "dtype", &dtype, "shape",
                            &sizes, "data_offsets", &out->begin, &out->end) == 0,
             "%s", error.text);
  GANN_TRY(find_encoding(&out->encoding, dtype));
  int most_axes = GANN_MAX_DIMS - out->encoding.is_complex;
  GANN_CHECK(json_is_array(sizes) && json_array_size(sizes) <= (size_t)most_axes,
             "the shape must be a list of at most %d sizes", most_axes);
  out->shape.ndim = (int)json_array_size(sizes);
  for (int axis = 0; axis < out->shape.ndim; axis++) {
    GANN_CHECK(json_is_integer(json_array_get(sizes, axis)), "sizes must be whole numbers");
    out->shape.sizes[axis] = json_integer_value(json_array_get(sizes, axis));
  }
  if (out->encoding.is_complex) out->shape.sizes[out->shape.ndim++] = 2;
  int64_t bytes = 0;
  GANN_TRY(gann_encoded_size(&bytes, &out->shape, out->encoding));
  GANN_CHECK(out->begin >= 0 && out->end >= out->begin && out->end - out->begin == bytes,
             "%s %s takes %" PRId64 " bytes, but its offsets are %lld and %lld",
             gann_describe_shape(&out->shape).text, dtype, bytes, out->begin, out->end);
  return GANN_OK;
}

static int compare_ranges(const void *left, const void *right) {
  const entry *a = left, *b = right;
  if (a->begin != b->begin) return a->begin < b->begin ? -1 : 1;
  return (a->end > b->end) - (a->end < b->end);
}

static gann_status parse_header(json_t **header, gann_reader *reader) {
  unsigned char start[sizeof(uint64_t) + 1] = {0};
  uint64_t length = 0;
  int64_t count = 0;
  GANN_TRY(gann_read_some(&count, reader, start, sizeof start));
  memcpy(&length, start, sizeof length);
  if (start[sizeof length] != '{' || length == 0 || length > UINT32_MAX)
    return gann_refuse_format(reader, "a safetensors file");
  GANN_CHECK(length <= HEADER_LIMIT, "the header is larger than the limit of %d MB",
             HEADER_LIMIT_MB);

  GANN_AUTO_FREE char *text = NULL;
  GANN_ALLOC(text, length);
  text[0] = '{';
  GANN_TRY(gann_read(reader, text + 1, (int64_t)length - 1));
  json_error_t error;
  *header = json_loadb(text, length, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &error);
  if (!*header && error.text[0] == '\0') return GANN_FAIL(GANN_NO_MEMORY, "out of memory");
  GANN_CHECK(*header, "the header is damaged: %s", error.text);
  return GANN_OK;
}

static gann_status take_texts(gann_archive *archive, json_t *header) {
  const char *key = NULL;
  json_t *texts = json_object_get(header, GANN_TEXTS_NAME), *text = NULL;
  json_object_foreach(texts, key, text) {
    GANN_CHECK(json_is_string(text), "the metadata '%s' is not a string", key);
    GANN_TRY(
        gann_archive_put_text(archive, key, json_string_value(text), json_string_length(text)));
  }
  json_object_del(header, GANN_TEXTS_NAME);
  return GANN_OK;
}

static gann_status parse_archive(void *archive, gann_reader *reader) {
  json_auto_t *header = NULL;
  GANN_TRY(parse_header(&header, reader));
  GANN_TRY(take_texts(archive, header));

  GANN_AUTO_FREE entry *entries = NULL;
  GANN_ALLOC(entries, json_object_size(header));
  size_t count = 0;
  const char *name = NULL;
  json_t *fields = NULL;
  json_object_foreach(header, name, fields) {
    entries[count] = (entry){.name = name};
    GANN_TRY(gann_blame(name, parse_entry(&entries[count++], fields)));
  }
  qsort(entries, count, sizeof *entries, compare_ranges);

  int64_t data_start = reader->position;
  for (const entry *next = entries; next < entries + count; next++) {
    GANN_CHECK(next->begin == reader->position - data_start,
               "%s: its bytes overlap another tensor's, or follow a gap", next->name);
    GANN_AUTO gann_tensor x = {0}, blades = {0};
    GANN_TRY(gann_blame(next->name, gann_read_elements(&x, reader, &next->shape, next->encoding)));
    if (next->encoding.is_complex) GANN_TRY(gann_parts_to_blades(&blades, &x));
    GANN_TRY(gann_archive_put(archive, next->name, next->encoding.is_complex ? &blades : &x));
  }
  return gann_read_end(reader);
}

gann_status gann_archive_load(gann_archive **out, const char *path) {
  GANN_TRY(gann_archive_new(out));
  gann_status status = gann_parse_file(*out, path, false, parse_archive);
  if (status != GANN_OK) {
    gann_archive_release(*out);
    *out = NULL;
  }
  return status;
}

// Adds x to the header at `offset`, and moves that past it.
static gann_status add_entry(json_t *header, json_int_t *offset, const char *name,
                             const gann_tensor *x) {
  json_int_t begin = *offset;
  GANN_CHECK(!__builtin_add_overflow(begin, gann_numel(x) * gann_dtype_size(x->dtype), offset),
             "the tensors are too large");
  json_t *sizes = json_array();
  int failed = 0;
  for (int axis = 0; axis < x->shape.ndim; axis++)
    failed |= json_array_append_new(sizes, json_integer(x->shape.sizes[axis]));
  failed |= json_object_set_new(header, name,
                                json_pack("{s:s, s:o, s:[II]}", "dtype", DTYPES[x->dtype].name,
                                          "shape", sizes, "data_offsets", begin, *offset));
  return failed ? GANN_FAIL(GANN_NO_MEMORY, "out of memory") : GANN_OK;
}

static gann_status print_header(FILE *stream, const json_t *header) {
  uint64_t length = json_dumpb(header, NULL, 0, JSON_COMPACT);
  uint64_t padded = gann_round_up((int64_t)length, ALIGNMENT);
  GANN_CHECK(padded <= HEADER_LIMIT, "the names and metadata are larger than the limit of %d MB",
             HEADER_LIMIT_MB);
  fwrite(&padded, sizeof padded, 1, stream);
  if (length == 0 || (json_dumpf(header, stream, JSON_COMPACT) != 0 && !ferror(stream)))
    return GANN_FAIL(GANN_NO_MEMORY, "out of memory");
  fprintf(stream, "%*s", (int)(padded - length), "");
  return GANN_OK;
}

static const gann_tensor *tensor_named(const gann_archive *archive, const char *name) {
  return &archive->tensors[json_integer_value(json_object_get(archive->positions, name))];
}

static gann_status print_archive(FILE *stream, const void *source) {
  const gann_archive *archive = source;
  json_auto_t *header = json_object();
  if (json_object_size(archive->texts) && json_object_set(header, GANN_TEXTS_NAME, archive->texts))
    return GANN_FAIL(GANN_NO_MEMORY, "out of memory");
  const char *name = NULL;
  json_t *value = NULL;
  json_int_t offset = 0;
  // The widest elements go first, so that every tensor is aligned for readers that map the file.
  for (size_t width = ALIGNMENT; width > 0; width /= 2) {
    json_object_foreach(archive->positions, name, value) {
      const gann_tensor *x = tensor_named(archive, name);
      if (gann_dtype_size(x->dtype) == width) GANN_TRY(add_entry(header, &offset, name, x));
    }
  }
  GANN_TRY(print_header(stream, header));
  json_object_del(header, GANN_TEXTS_NAME);
  json_object_foreach(header, name, value) {
    GANN_TRY(gann_print_elements(stream, tensor_named(archive, name)));
  }
  return GANN_OK;
}

gann_status gann_archive_save(const gann_archive *archive, const char *path) {
  return gann_print_file(path, print_archive, archive);
}
