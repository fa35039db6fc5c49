// The separator, from how each candidate splits the first rows.
#include "io/csv/cells.h"
#include "io/csv/layout.h"

enum { SAMPLE_ROWS = 100 };

// Counts of rows.
typedef struct sample {
  int rows, split, with_number, with_numbers; // the last two count rows that are split
  int lone, spaced; // one number, and one whose spaces could be separators, as in 1 200
  int64_t spaced_line;
} sample;

static void add_row(sample *counts, const gann_csv_row *row) {
  int numbers = 0;
  for (int i = 0; i < row->count && numbers < 2; i++) numbers += gann_is_number(row->cells[i]);
  counts->rows++;
  if (row->count > 1) {
    counts->split++;
    counts->with_number += numbers > 0;
    counts->with_numbers += numbers > 1;
  } else if (numbers > 0 && strchr(row->cells[0], ' ') && *row->text != '"') {
    if (counts->spaced++ == 0) counts->spaced_line = row->place.line;
  } else {
    counts->lone += numbers;
  }
}

static gann_status take_sample(sample *counts, gann_csv_rows *rows, char separator) {
  gann_csv_place top = rows->next;
  rows->separator = separator;
  while (counts->rows < SAMPLE_ROWS) {
    gann_status status = gann_next_row(rows);
    if (status != GANN_OK && !rows->malformed) return status;
    if (rows->row.count == 0) break;
    if (rows->row.filled > 0 && !gann_starts_comment(rows)) add_row(counts, &rows->row);
  }
  return gann_seek_row(rows, top);
}

// A comma may also be a decimal mark, so any other wins that splits more than half as many rows
// with numbers. Among rows of words, the comma wins a tie.
static int score(const sample *counts, char separator) {
  if (separator == ',') return counts->with_number * SAMPLE_ROWS + counts->split;
  return 2 * counts->with_number * SAMPLE_ROWS + counts->split / 2;
}

gann_status gann_find_separator(bool *has_columns, gann_csv_rows *rows,
                                const gann_csv_options *options) {
  const char given[] = {options->separator, '\0'};
  const char *candidates = *given ? given : options->decimal == ',' ? ";\t|" : ",;\t|";
  char separator = *candidates;
  sample best = {0};
  for (const char *next = candidates; *next; next++) {
    sample counts = {0};
    GANN_TRY(take_sample(&counts, rows, *next));
    if (next > candidates && score(&counts, *next) <= score(&best, separator)) continue;
    best = counts;
    separator = *next;
  }
  *has_columns = best.with_number > 0 || 2 * best.split > best.rows;
  if (!*given && !*has_columns && best.lone == 0) {
    sample by_spaces = {0};
    GANN_TRY(take_sample(&by_spaces, rows, ' '));
    *has_columns = by_spaces.with_numbers > best.spaced;
    if (*has_columns) separator = ' ';
    GANN_CHECK_LINE(best.spaced_line, *has_columns || best.spaced == 0,
                    "a space may separate columns or thousands; give separator = ' ' for columns, "
                    "or ';' for one number");
  }
  rows->separator = separator;
  return GANN_OK;
}
