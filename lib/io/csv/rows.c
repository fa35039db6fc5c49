// Quoting follows RFC 4180. A quote that does not enclose a whole cell, as in 5'10", is text.
#include "io/csv/rows.h"

#include "core/memory.h"
#include "io/csv/cells.h"

enum {
  FIRST_WINDOW = 1 << 17,
  PADDING = 16, // text is read and copied eight bytes at a time
  ROW_LIMIT_MB = 32,
  MOST_CELLS = 1 << 20,
};

#define PIPE_LIMIT ((int64_t)4 << 30)

static bool is_line_break(char c) { return c == '\n' || c == '\r'; }

// LF, CR, CRLF, or the CRCRLF that Python's csv module writes to a text file on Windows.
static const char *after_line_break(const char *at) {
  if (at[0] == '\r' && at[1] == '\r' && at[2] == '\n') return at + 3;
  return at + 1 + (at[0] == '\r' && at[1] == '\n');
}

static gann_status resize_window(gann_csv_rows *rows, int64_t capacity) {
  char *window = NULL;
  GANN_ALLOC(window, 2 * (capacity + PADDING));
  if (rows->size > 0) memcpy(window, rows->window, rows->size);
  gann_free(rows->window);
  rows->window = window;
  rows->cell_text = window + capacity + PADDING;
  rows->capacity = capacity;
  return GANN_OK;
}

static gann_status fill_window(gann_csv_rows *rows) {
  char *into = rows->window + rows->size;
  int64_t count = 0, wanted = rows->capacity - rows->size, from = rows->offset + rows->size;
  if (rows->spooled.storage) {
    count = gann_min(wanted, gann_numel(&rows->spooled) - from);
    memcpy(into, (char *)gann_data(&rows->spooled) + from, count);
  } else {
    GANN_TRY(gann_seek(rows->reader, from));
    GANN_TRY(gann_read_some(&count, rows->reader, into, wanted));
  }
  if (from + count == 0 || memchr(into, '\0', count) || rows->reader->start[0] == 0x80)
    return gann_refuse_format(rows->reader, "UTF-8 text");
  rows->size += count;
  rows->holds_end = count < wanted;
  memset(rows->window + rows->size, 0, PADDING);
  if (rows->holds_end) {
    rows->limit = rows->size;
    if (rows->size > 0 && !is_line_break(rows->window[rows->size - 1]))
      rows->window[rows->limit++] = '\n';
  } else { // the last two bytes may start a line break
    rows->limit = rows->size - 2;
    while (rows->limit > 0 && !is_line_break(rows->window[rows->limit - 1])) rows->limit--;
  }
  return GANN_OK;
}

// Drops the text before the next row, or grows if there is none, and reads on.
static gann_status slide_window(gann_csv_rows *rows) {
  int64_t done = rows->next.offset - rows->offset;
  if (done == 0 && rows->size == rows->capacity) {
    rows->malformed = rows->capacity >= ROW_LIMIT_MB << 20;
    GANN_CHECK_LINE(rows->next.line, !rows->malformed,
                    "a row is longer than the limit of %d MB, or a quote is not closed",
                    ROW_LIMIT_MB);
    GANN_TRY(resize_window(rows, 2 * rows->capacity));
  }
  rows->size -= done;
  rows->offset += done;
  memmove(rows->window, rows->window + done, rows->size);
  return fill_window(rows);
}

gann_status gann_open_rows(gann_csv_rows *rows, gann_reader *reader) {
  rows->reader = reader;
  rows->next.line = 1;
  if (!reader->is_regular) GANN_TRY(gann_read_rest(&rows->spooled, reader, PIPE_LIMIT));
  GANN_TRY(resize_window(rows, FIRST_WINDOW));
  GANN_TRY(fill_window(rows));
  if (memcmp(rows->window, "\ufeff", 3) == 0) rows->next.offset = 3;
  return GANN_OK;
}

void gann_close_rows(gann_csv_rows *rows) {
  gann_release(&rows->spooled);
  gann_free(rows->window);
  gann_free(rows->row.cells);
}

gann_status gann_seek_row(gann_csv_rows *rows, gann_csv_place place) {
  rows->next = place;
  rows->malformed = false;
  if (place.offset >= rows->offset && place.offset - rows->offset <= rows->limit) return GANN_OK;
  rows->offset = place.offset;
  rows->size = 0;
  return fill_window(rows);
}

double gann_rows_progress(const gann_csv_rows *rows) {
  if (rows->spooled.storage) return (double)rows->next.offset / (double)gann_numel(&rows->spooled);
  const gann_reader *reader = rows->reader;
  return gann_read_progress(reader) * (double)rows->next.offset / (double)reader->position;
}

// Points row.text at the next line, which is then whole in the window.
static gann_status find_line(gann_csv_rows *rows) {
  while (rows->next.offset - rows->offset >= rows->limit && !rows->holds_end)
    GANN_TRY(slide_window(rows));
  int64_t at = rows->next.offset - rows->offset;
  rows->row.text = at < rows->limit ? rows->window + at : NULL;
  rows->row.place = rows->next;
  rows->row.count = rows->row.filled = 0;
  return GANN_OK;
}

static void move_past(gann_csv_rows *rows, const char *line_break, int64_t lines) {
  rows->next.offset = rows->offset + (after_line_break(line_break) - rows->window);
  rows->next.line += lines;
}

gann_status gann_next_line(gann_csv_rows *rows) {
  GANN_TRY(find_line(rows));
  if (rows->row.text) move_past(rows, strpbrk(rows->row.text, "\r\n"), 1);
  return GANN_OK;
}

// A row on its way from the window into cell_text.
typedef struct scan {
  const char *from;
  char *to;
  int64_t lines;
} scan;

typedef enum outcome { SPLIT, NEEDS_TEXT, NEEDS_CELLS, STRAY_QUOTE } outcome;

// Copies up to `stop`, or to a control character no greater than CR. In a word, (x - n) & ~x has
// the top bit set in the first byte that is less than n.
static inline void copy_until(scan *at, char stop) {
  for (;; at->from += 8, at->to += 8) {
    uint64_t word = 0;
    memcpy(&word, at->from, 8);
    memcpy(at->to, &word, 8);
    uint64_t others = word ^ GANN_EACH_BYTE(stop);
    uint64_t found =
        ((word - GANN_EACH_BYTE('\r' + 1)) & ~word) | ((others - GANN_EACH_BYTE(1)) & ~others);
    if (!(found &= GANN_EACH_BYTE(0x80))) continue;
    at->from += __builtin_ctzll(found) / 8;
    at->to += __builtin_ctzll(found) / 8;
    return;
  }
}

static inline bool ends_cell(char c, char separator) {
  return (c == separator) | is_line_break(c) | ((c == '\t') & (separator == ' '));
}

static inline const char *after_spaces(const char *at, char separator) {
  while (*at == ' ' || (*at == '\t' && separator != '\t')) at++;
  return at;
}

static inline void copy_plain(scan *at, char separator) {
  for (copy_until(at, separator); !ends_cell(*at->from, separator); copy_until(at, separator))
    *at->to++ = *at->from++;
}

static inline outcome copy_quoted(scan *at, char separator, const char *limit) {
  scan start = *at;
  for (at->from++;; *at->to++ = *at->from++) {
    copy_until(at, '"');
    if (*at->from == '"' && *++at->from != '"') break;
    if (at->from + 1 >= limit) return NEEDS_TEXT;
    at->lines += at->from[0] == '\n' || (at->from[0] == '\r' && at->from[1] != '\n');
  }
  if (separator != ' ') at->from = after_spaces(at->from, separator);
  if (ends_cell(*at->from, separator)) return SPLIT;
  if (at->lines > start.lines) return STRAY_QUOTE;
  *at = start;
  copy_plain(at, separator);
  return SPLIT;
}

// The length of the space, tab or no-break space at one end of a text; 0 if there is none.
static int space_at(const char *start, const char *end, bool at_end) {
  if (end - start >= 1 && strchr(" \t", at_end ? end[-1] : *start)) return 1;
  return end - start >= 2 && memcmp(at_end ? end - 2 : start, "\u00a0", 2) == 0 ? 2 : 0;
}

// Ends a cell's text, and returns its start.
static inline char *trim(char *start, char *end) {
  if (end > start && ((int8_t)*start <= ' ' || (int8_t)end[-1] <= ' ')) { // or beyond ASCII
    while (space_at(start, end, false)) start += space_at(start, end, false);
    while (space_at(start, end, true)) end -= space_at(start, end, true);
  }
  *end = '\0';
  return start;
}

static outcome split_row(gann_csv_rows *rows) {
  const char separator = rows->separator, *limit = rows->window + rows->limit;
  const char **cells = rows->row.cells;
  scan at = {rows->row.text, rows->cell_text, 1};
  int count = 0, filled = 0, capacity = rows->cell_capacity;
  for (;; at.from++) {
    at.from = after_spaces(at.from, separator);
    if (separator == ' ' && count > 0 && is_line_break(*at.from)) break;
    if (count == capacity) return NEEDS_CELLS;
    char *cell = at.to;
    if (*at.from == '"') {
      outcome result = copy_quoted(&at, separator, limit);
      if (result != SPLIT) return result;
    } else {
      copy_plain(&at, separator);
    }
    cells[count++] = cell = trim(cell, at.to++);
    filled += *cell != '\0';
    if (is_line_break(*at.from)) break;
  }
  gann_csv_row *row = &rows->row;
  row->count = count;
  row->filled = filled;
  row->first = 0;
  row->end = filled ? count : 0;
  while (filled && !*cells[row->first]) row->first++;
  while (filled && !*cells[row->end - 1]) row->end--;
  move_past(rows, at.from, at.lines);
  return SPLIT;
}

static gann_status grow_cells(gann_csv_rows *rows) {
  int capacity = (int)gann_min(8 * rows->cell_capacity + 256, MOST_CELLS);
  gann_free(rows->row.cells);
  GANN_ALLOC(rows->row.cells, capacity);
  rows->cell_capacity = capacity;
  return GANN_OK;
}

gann_status gann_next_row(gann_csv_rows *rows) {
  for (;;) {
    GANN_TRY(find_line(rows));
    outcome result = rows->row.text ? split_row(rows) : SPLIT;
    if (result == SPLIT) return GANN_OK;
    int64_t line = rows->next.line;
    rows->malformed = true;
    GANN_CHECK_LINE(line, result != STRAY_QUOTE,
                    "a stray quote; put the cell in quotes, and double those within it");
    GANN_CHECK_LINE(line, result != NEEDS_TEXT || !rows->holds_end, "a quote is not closed");
    GANN_CHECK_LINE(line, result != NEEDS_CELLS || rows->cell_capacity < MOST_CELLS,
                    "a row has at most %d cells", MOST_CELLS);
    rows->malformed = false;
    GANN_TRY(result == NEEDS_TEXT ? slide_window(rows) : grow_cells(rows));
  }
}
