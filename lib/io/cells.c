#include "io/cells.h"

#include <csv.h>
#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "core/memory.h"

enum { ROW_LIMIT_MB = 32, ROW_LIMIT = ROW_LIMIT_MB << 20, LONGEST_NUMBER = 400 };

#define NO_BREAK_SPACE "\xc2\xa0"

typedef struct row_builder {
  gann_csv_row row;
  char *buffer; // for the cells' text
  int64_t used;
  bool drops_empty_cells;
  gann_row_fn *visit;
  void *context;
  gann_status status;
} row_builder;

// The length of the space that starts `text`, or ends it; 0 if there is none.
static size_t space_at(const char *text, size_t size, bool at_end) {
  if (size >= 1 && strchr(" \t", text[at_end ? size - 1 : 0])) return 1;
  return size >= 2 && memcmp(text + (at_end ? size - 2 : 0), NO_BREAK_SPACE, 2) == 0 ? 2 : 0;
}

static void add_cell(void *bytes, size_t size, void *context) {
  row_builder *builder = context;
  gann_csv_row *row = &builder->row;
  const char *text = bytes;
  for (size_t space = 0; (space = space_at(text, size, false)); size -= space) text += space;
  while (space_at(text, size, true)) size -= space_at(text, size, true);
  if (builder->status != GANN_OK || (size == 0 && builder->drops_empty_cells)) return;
  if (row->count == GANN_MOST_COLUMNS) {
    builder->status = GANN_FAIL(GANN_INVALID, "a row has at most %d cells", GANN_MOST_COLUMNS);
    return;
  }
  char *cell = memcpy(builder->buffer + builder->used, text, size);
  cell[size] = '\0';
  builder->used += (int64_t)size + 1;
  if (size > 0 && row->filled++ == 0) row->first = row->count;
  row->cells[row->count++] = cell;
  if (size > 0) row->end = row->count;
}

static void end_row(int terminator, void *context) {
  (void)terminator;
  row_builder *builder = context;
  if (builder->status != GANN_OK) return;
  if (builder->row.filled > 0 || builder->row.count == 1)
    builder->status = builder->visit(builder->context, &builder->row);
  if (builder->status != GANN_OK) return;
  builder->row = (gann_csv_row){.cells = builder->row.cells};
  builder->used = 0;
}

// The length of the first line, with its LF, CRLF or CR.
static int64_t line_length(const char *text, int64_t size) {
  for (int64_t i = 0; i < size; i++)
    if (text[i] == '\n' || (text[i] == '\r' && (i + 1 == size || text[i + 1] != '\n')))
      return i + 1;
  return size;
}

static gann_status parse_lines(struct csv_parser *parser, row_builder *builder,
                               const gann_csv_text *text) {
  int64_t row_start = 0, length = 0;
  for (int64_t at = 0, line = 1; at < text->size; at += length, line++) {
    length = line_length(text->bytes + at, text->size - at);
    if (line <= text->skip) continue;
    if (builder->row.line == 0) { // or else a quoted cell goes on
      builder->row.line = line;
      row_start = at;
    }
    GANN_CHECK(at + length - row_start < ROW_LIMIT,
               "a row is longer than the limit of %d MB, or a quote is not closed", ROW_LIMIT_MB);
    size_t parsed = csv_parse(parser, text->bytes + at, length, add_cell, end_row, builder);
    GANN_TRY(builder->status);
    if (csv_error(parser) == CSV_ENOMEM) return GANN_FAIL(GANN_NO_MEMORY, "out of memory");
    GANN_CHECK(parsed == (size_t)length,
               "a stray quote; put the cell in quotes, and double those within it");
  }
  GANN_CHECK(csv_fini(parser, add_cell, end_row, builder) == 0, "a quote is not closed");
  return builder->status;
}

gann_status gann_each_row(const gann_csv_text *text, char separator, gann_row_fn *visit,
                          void *context) {
  GANN_AUTO_FREE char *buffer = NULL;
  GANN_AUTO_FREE const char **cells = NULL;
  GANN_ALLOC(buffer, gann_min(text->size + 1, ROW_LIMIT));
  GANN_ALLOC(cells, gann_min(text->size + 1, GANN_MOST_COLUMNS));
  row_builder builder = {.row.cells = cells,
                         .buffer = buffer,
                         .drops_empty_cells = separator == ' ',
                         .visit = visit,
                         .context = context};
  __attribute__((cleanup(csv_free))) struct csv_parser parser;
  csv_init(&parser, CSV_STRICT | CSV_STRICT_FINI | CSV_REPALL_NL);
  csv_set_delim(&parser, separator);
  csv_set_blk_size(&parser, 1 << 16);
  gann_status status = parse_lines(&parser, &builder, text);
  if (status == GANN_OK) return GANN_OK;
  return GANN_FAIL(status, "line %" PRId64 ": %s", builder.row.line, gann_last_error());
}

static bool is_digit(char c) { return c >= '0' && c <= '9'; }

bool gann_is_missing(const char *cell) {
  static const char *const WORDS[] = {"",     "na",   "n/a",  "#n/a", "<na>", "nan",
                                      "-nan", "null", "none", "?",    "\\n"};
  for (size_t i = 0; i < sizeof WORDS / sizeof *WORDS && !is_digit(*cell); i++)
    if (strcasecmp(cell, WORDS[i]) == 0) return true;
  return false;
}

static bool read_word(double *value, const char *cell) {
  static const struct {
    const char *text;
    double value;
  } WORDS[] = {
      {"true", 1},         {"false", 0},           {"inf", INFINITY},       {"+inf", INFINITY},
      {"-inf", -INFINITY}, {"infinity", INFINITY}, {"-infinity", -INFINITY}};
  for (size_t i = 0; i < sizeof WORDS / sizeof *WORDS; i++) {
    if (strcasecmp(cell, WORDS[i].text) != 0) continue;
    if (value) *value = WORDS[i].value;
    return true;
  }
  return false;
}

// A number being copied from a cell into the form that C reads.
typedef struct number_scan {
  const char *from;
  char *to;
} number_scan;

static bool skip(number_scan *scan, const char *text) {
  if (*scan->from != *text || strncmp(scan->from, text, strlen(text)) != 0) return false;
  scan->from += strlen(text);
  return true;
}

static int copy_digits(number_scan *scan) {
  int count = 0;
  for (; is_digit(*scan->from); count++) *scan->to++ = *scan->from++;
  return count;
}

static void copy_sign(number_scan *scan) {
  if (skip(scan, "-") || skip(scan, "\u2212"))
    *scan->to++ = '-';
  else
    skip(scan, "+");
}

static bool skip_group_mark(number_scan *scan, char decimal) {
  return skip(scan, decimal == '.' ? "," : ".") || skip(scan, " ") || skip(scan, "'") ||
         skip(scan, NO_BREAK_SPACE) || skip(scan, "\u202f");
}

static bool copy_number(number_scan *scan, char decimal) {
  copy_sign(scan);
  bool leading_zero = *scan->from == '0', grouped = false;
  int digits = copy_digits(scan);
  while (digits >= 1 && digits <= 3 && !leading_zero && skip_group_mark(scan, decimal)) {
    if (copy_digits(scan) != 3) return false;
    grouped = true;
  }
  if (skip(scan, decimal == '.' ? "." : ",")) {
    *scan->to++ = '.';
    digits += copy_digits(scan);
  }
  if (!grouped && (skip(scan, "e") || skip(scan, "E"))) {
    *scan->to++ = 'e';
    copy_sign(scan);
    if (copy_digits(scan) == 0) return false;
  }
  *scan->to = '\0';
  return digits > 0 && *scan->from == '\0';
}

bool gann_read_number(double *value, const char *cell, char decimal) {
  static _Thread_local locale_t c_locale; // the program's own may have a decimal comma
  char plain[LONGEST_NUMBER];
  if (strlen(cell) >= sizeof plain) return false;
  if (!copy_number(&(number_scan){cell, plain}, decimal)) return read_word(value, cell);
  if (!c_locale) c_locale = newlocale(LC_ALL_MASK, "C", NULL);
  if (value) *value = strtod_l(plain, NULL, c_locale);
  return true;
}
