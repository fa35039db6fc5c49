// Lists of texts, as gann/io.h has them: a uint8 vector in which a zero ends each text.
#pragma once

#include "core/tensor.h"

// Bytes that are appended to. Starts as zeros.
typedef struct gann_buffer {
  char *bytes;
  int64_t size, capacity;
} gann_buffer;

// Makes the buffer `size` bytes longer, and points at those. Earlier pointers into it are lost.
gann_status gann_extend_buffer(void **added, gann_buffer *buffer, int64_t size);
gann_status gann_append_text(gann_buffer *buffer, const char *text);
void gann_release_buffer(gann_buffer *buffer);
#define GANN_AUTO_BUFFER __attribute__((cleanup(gann_release_buffer)))

// Fills `starts` with a pointer to each text of a list, and counts them.
gann_status gann_index_texts(gann_buffer *starts, int64_t *count, const gann_tensor *texts);

// Whether a spreadsheet would take a cell for a formula. Apostrophes ahead of it do not count.
bool gann_looks_like_formula(const char *cell);
