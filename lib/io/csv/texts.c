#include "io/csv/texts.h"

#include <string.h>

#include "core/memory.h"

gann_status gann_extend_buffer(void **added, gann_buffer *buffer, int64_t size) {
  if (!buffer->bytes || buffer->size + size > buffer->capacity) {
    const int64_t capacity = 2 * buffer->capacity + size + 256;
    char *larger = NULL;
    GANN_ALLOC(larger, capacity);
    if (buffer->bytes) memcpy(larger, buffer->bytes, buffer->size);
    gann_free(buffer->bytes);
    *buffer = (gann_buffer){larger, buffer->size, capacity};
  }
  *added = buffer->bytes + buffer->size;
  buffer->size += size;
  return GANN_OK;
}

gann_status gann_append_text(gann_buffer *buffer, const char *text) {
  const size_t size = strlen(text) + 1;
  void *added = NULL;
  GANN_TRY(gann_extend_buffer(&added, buffer, (int64_t)size));
  memcpy(added, text, size);
  return GANN_OK;
}

void gann_release_buffer(gann_buffer *buffer) { gann_free(buffer->bytes); }

gann_status gann_index_texts(gann_buffer *starts, int64_t *count, const gann_tensor *texts) {
  GANN_CHECK(texts->dtype == GANN_UINT8 && texts->device == GANN_CPU && gann_is_contiguous(texts),
             "a list of texts must be contiguous uint8 on the CPU");
  const char *text = gann_data(texts);
  const int64_t size = gann_numel(texts);
  GANN_CHECK(size == 0 || text[size - 1] == '\0', "a list of texts must end in a zero");
  *count = 0;
  for (int64_t at = 0; at < size; at += (int64_t)strlen(text + at) + 1, ++*count) {
    void *added = NULL;
    GANN_TRY(gann_extend_buffer(&added, starts, sizeof text));
    *(const char **)added = text + at;
  }
  return GANN_OK;
}

// A sign or an @ also starts numbers and harmless words, but those call nothing.
bool gann_looks_like_formula(const char *cell) {
  cell += strspn(cell, "'");
  if (*cell == '=') return cell[1] != '\0';
  return *cell && strchr("+-@", *cell) && strpbrk(cell, "(|!=");
}
