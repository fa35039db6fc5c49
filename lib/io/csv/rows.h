// The tokeniser: a file as rows of cells, read through a small window.
#pragma once

#include "io/file.h"

typedef struct gann_csv_place {
  int64_t offset, line; // lines count from 1
} gann_csv_place;

// Its pointers last until the next row is read.
typedef struct gann_csv_row {
  const char **cells;     // unquoted and trimmed
  int count;              // 1 for a blank line, and 0 after the last row
  int filled, first, end; // how many cells are not empty, and the range that those span
  const char *text;       // the row as it is written, up to a line break
  gann_csv_place place;
} gann_csv_row;

typedef struct gann_csv_rows {
  char separator; // a space stands for any run of spaces and tabs
  gann_csv_row row;
  gann_csv_place next;
  bool malformed; // the last failure was a row's fault, and another separator may do better

  gann_reader *reader;
  gann_tensor spooled; // all that a pipe held, since it cannot be read twice
  // The window has `size` bytes of the text from `offset` on, and whole lines up to `limit`.
  char *window, *cell_text;
  int64_t offset, size, limit, capacity;
  bool holds_end;
  int cell_capacity;
} gann_csv_rows;

// `rows` starts as zeros, and is closed whether or not this succeeds.
gann_status gann_open_rows(gann_csv_rows *rows, gann_reader *reader);
void gann_close_rows(gann_csv_rows *rows);

gann_status gann_next_row(gann_csv_rows *rows);
// Passes over a line, whatever quotes it has. Only the row's `text` is set, to NULL at the end.
gann_status gann_next_line(gann_csv_rows *rows);
gann_status gann_seek_row(gann_csv_rows *rows, gann_csv_place place);
// About how much of the text lies before the next row, from 0 to 1.
double gann_rows_progress(const gann_csv_rows *rows);

static inline const char *gann_cell_at(const gann_csv_row *row, int position) {
  static const char EMPTY[8] = "";
  return position < row->count ? row->cells[position] : EMPTY;
}

// GANN_CHECK, with "line N: " before the message.
#define GANN_CHECK_LINE(line, condition, format, ...)                                              \
  GANN_CHECK(condition, "line %lld: " format, (long long)(line), ##__VA_ARGS__)
