// The rows of a CSV text, and the numbers in its cells.
#pragma once

#include "core/tensor.h"

enum { GANN_MOST_COLUMNS = 1 << 20 };

typedef struct gann_csv_text {
  const char *bytes;
  int64_t size;
  int64_t skip; // lines at the top
} gann_csv_text;

typedef struct gann_csv_row {
  const char **cells; // unquoted and trimmed
  int count;
  int filled, first, end; // how many are not empty, and the range that those span
  int64_t line;           // where it starts, from 1
} gann_csv_row;

typedef gann_status gann_row_fn(void *context, const gann_csv_row *row);

// Visits the rows that are not blank, and those of "" alone. A failure's message gains the line.
// With a space as the separator, several count as one.
gann_status gann_each_row(const gann_csv_text *text, char separator, gann_row_fn *visit,
                          void *context);

// Whether a cell is empty, or says NA or the like.
bool gann_is_missing(const char *cell);
// Whether a cell is a number with this decimal mark, and which, unless `value` is NULL. The other
// of '.' and ',' may group thousands.
bool gann_read_number(double *value, const char *cell, char decimal);
