// Named tensors and texts in memory.
#include "io/archive.h"

#include <string.h>

#include "core/memory.h"

gann_status gann_archive_new(gann_archive **out) {
  GANN_ALLOC(*out, 1);
  **out = (gann_archive){.positions = json_object(), .texts = json_object()};
  if ((*out)->positions && (*out)->texts) return GANN_OK;
  gann_archive_release(*out);
  *out = NULL;
  return GANN_FAIL(GANN_NO_MEMORY, "out of memory");
}

void gann_archive_release(gann_archive *archive) {
  if (!archive) return;
  for (int64_t i = 0; i < archive->count; i++) gann_release(&archive->tensors[i]);
  json_decref(archive->positions);
  json_decref(archive->texts);
  gann_free(archive->tensors);
  gann_free(archive);
}

static gann_status grow(gann_archive *archive) {
  gann_tensor *tensors = NULL;
  GANN_ALLOC(tensors, 2 * archive->count + 16);
  if (archive->tensors) memcpy(tensors, archive->tensors, archive->count * sizeof *tensors);
  gann_free(archive->tensors);
  archive->tensors = tensors;
  archive->capacity = 2 * archive->count + 16;
  return GANN_OK;
}

gann_status gann_archive_put(gann_archive *archive, const char *name, const gann_tensor *x) {
  GANN_CHECK(strcmp(name, GANN_TEXTS_NAME) != 0 && !json_object_get(archive->positions, name),
             "the name '%s' is taken", name);
  if (archive->count == archive->capacity) GANN_TRY(grow(archive));
  GANN_CHECK(json_object_set_new(archive->positions, name, json_integer(archive->count)) == 0,
             "the name '%s' is not UTF-8", name);
  gann_tensor values = gann_borrow(x);
  gann_alias(&archive->tensors[archive->count++], &values);
  return GANN_OK;
}

gann_status gann_archive_get(gann_tensor *out, const gann_archive *archive, const char *name) {
  const json_t *position = json_object_get(archive->positions, name);
  GANN_CHECK(position, "there is no tensor named '%s'", name);
  gann_tensor values = gann_borrow(&archive->tensors[json_integer_value(position)]);
  gann_alias(out, &values);
  return GANN_OK;
}

gann_status gann_archive_put_text(gann_archive *archive, const char *key, const void *text,
                                  size_t size) {
  GANN_CHECK(json_object_set_new(archive->texts, key, json_stringn(text, size)) == 0,
             "the metadata '%s' is not UTF-8", key);
  return GANN_OK;
}

const char *gann_archive_text(const gann_archive *archive, const char *key) {
  return json_string_value(json_object_get(archive->texts, key));
}

gann_status gann_archive_text_bytes(gann_tensor *out, const gann_archive *archive,
                                    const char *key) {
  const json_t *text = json_object_get(archive->texts, key);
  GANN_CHECK(text, "there is no metadata '%s'", key);
  GANN_TRY(gann_empty(out, GANN_SHAPE(json_string_length(text)), GANN_UINT8, GANN_CPU));
  if (gann_numel(out) > 0) memcpy(gann_data(out), json_string_value(text), gann_numel(out));
  return GANN_OK;
}

static const char *next_key(json_t *object, const char *key) {
  return json_object_iter_key(key ? json_object_iter_next(object, json_object_iter_at(object, key))
                                  : json_object_iter(object));
}

const char *gann_archive_next_name(const gann_archive *archive, const char *name_or_null) {
  return next_key(archive->positions, name_or_null);
}

const char *gann_archive_next_key(const gann_archive *archive, const char *key_or_null) {
  return next_key(archive->texts, key_or_null);
}
