// Tables of numbers as people save them. A sample gives the separator; one pass then surveys the
// titles, the header, the shape and the decimal mark; and a second reads the cells. What could be
// read in two ways is refused.
#include <ctype.h>
#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "core/memory.h"
#include "gann/io.h"
#include "io/cells.h"
#include "io/file.h"

#define TEXT_LIMIT ((int64_t)4 << 30)

enum { SAMPLE_ROWS = 100, SHOWN = 48 };

// The first cell of some kind, for messages.
typedef struct example {
  int64_t line; // 0 if there is none
  char text[SHOWN];
} example;

typedef struct table {
  gann_csv_options options; // with what the survey finds filled in
  gann_tensor *values, *names;
  bool has_columns, found_separator;
  int *columns, column_count; // the cells that are read, in order

  gann_csv_row header, first_row; // without their cells; the line is 0 if there is none
  int64_t title_line, rows;
  int first, end; // the range of cells that any row fills
  example with_point, with_comma, with_either;
  example summary; // the first label such as 'Total'
  int64_t last_line;
  bool numbers_columns; // the first row is 0, 1, 2, ...
  bool numbers_rows[2]; // the first column counts from 0, or from 1

  int64_t next_element;
} table;

static bool is_number(const char *cell) {
  return gann_read_number(NULL, cell, '.') || gann_read_number(NULL, cell, ',');
}

typedef struct sample {
  int rows, split, split_with_number;
} sample;

static gann_status sample_row(void *context, const gann_csv_row *row) {
  sample *counts = context;
  bool has_number = false;
  for (int i = 0; i < row->count && !has_number; i++) has_number = is_number(row->cells[i]);
  counts->split += row->count > 1;
  counts->split_with_number += row->count > 1 && has_number;
  GANN_CHECK(++counts->rows < SAMPLE_ROWS, "the sample is complete");
  return GANN_OK;
}

// The separator that splits the most rows with numbers. A comma may also be a decimal mark, so any
// other wins that splits more than half as many.
static gann_status find_separator(table *self, const gann_csv_text *text) {
  const char given[] = {self->options.separator, '\0'};
  const char *candidates = *given ? given : self->options.decimal == ',' ? ";\t|" : ",;\t|";
  int best = -1;
  self->found_separator = !*given;
  for (const char *next = candidates; *next; next++) {
    sample counts = {0};
    if (gann_each_row(text, *next, sample_row, &counts) == GANN_NO_MEMORY) return GANN_NO_MEMORY;
    int score = counts.split_with_number * (*next == ',' ? 1 : 2) * SAMPLE_ROWS +
                counts.split * (*next == ',' ? 2 : 1) / 2;
    if (score <= best) continue;
    best = score;
    self->options.separator = *next;
    self->has_columns = counts.split_with_number > 0 || 2 * counts.split > counts.rows;
  }
  return GANN_OK;
}

// How many cells of the row are read, and where the i-th of them is.
static int chosen_count(const table *self, const gann_csv_row *row) {
  return self->column_count ? self->column_count : row->count;
}

static int chosen(const table *self, int i) { return self->column_count ? self->columns[i] : i; }

static const char *cell_at(const gann_csv_row *row, int position) {
  return position < row->count ? row->cells[position] : "";
}

static bool is_all_text(const table *self, const gann_csv_row *row) {
  bool has_text = false;
  for (int i = 0; i < chosen_count(self, row); i++) {
    const char *cell = cell_at(row, chosen(self, i));
    if (is_number(cell)) return false;
    has_text |= !gann_is_missing(cell);
  }
  return has_text;
}

static const char *first_named_column(const table *self) {
  for (int i = 0; i < self->options.column_count; i++)
    if (self->options.columns[i].name) return self->options.columns[i].name;
  return NULL;
}

// How many cells have the name, and the last of them. Case is ignored if none has it exactly.
static int find_name(int *position, const gann_csv_row *row, const char *name) {
  int count = 0;
  for (int loose = 0; loose < 2 && count == 0; loose++)
    for (int i = 0; i < row->count; i++) {
      if ((loose ? strcasecmp : strcmp)(row->cells[i], name) != 0) continue;
      *position = i;
      count++;
    }
  return count;
}

static gann_status take_header(table *self, const gann_csv_row *row) {
  self->header = *row;
  for (int i = 0; i < self->options.column_count; i++) {
    const char *name = self->options.columns[i].name;
    int count = name ? find_name(&self->columns[i], row, name) : 1;
    GANN_CHECK(count == 1, "the header has %d columns named '%s'", count, name);
  }
  return GANN_OK;
}

typedef enum row_role { TITLE, HEADER, DATA } row_role;

// For a row above the first row of data.
static row_role role_of(const table *self, const gann_csv_row *row) {
  gann_csv_header rule = self->options.header;
  const char *name = first_named_column(self);
  if (self->header.line && (name || rule == GANN_HAS_HEADER)) return DATA;
  if (name)
    return find_name(&(int){0}, row, name) && row->filled >= self->column_count ? HEADER : TITLE;
  const char *lone = row->filled == 1 && row->first == 0 ? row->cells[0] : "";
  if (self->has_columns && !self->header.line && !gann_is_missing(lone) && !is_number(lone))
    return TITLE;
  if (rule == GANN_HAS_HEADER) return HEADER;
  if (rule == GANN_NO_HEADER || !is_all_text(self, row)) return DATA;
  // What looked like the header was a title, if it was narrower or stood apart.
  bool replaces = row->filled > self->header.filled || row->line > self->header.line + 1;
  return replaces ? HEADER : DATA;
}

static void note(example *first, const gann_csv_row *row, const char *cell) {
  if (first->line) return;
  first->line = row->line;
  snprintf(first->text, sizeof first->text, "%s", cell);
}

static gann_status survey_cell(table *self, const gann_csv_row *row, int position) {
  const char *cell = cell_at(row, position);
  char decimal = self->options.decimal;
  if (gann_is_missing(cell)) return GANN_OK;
  bool marked = strpbrk(cell, ".,") != NULL;
  bool by_point = (decimal != ',' || !marked) && gann_read_number(NULL, cell, '.');
  bool by_comma = decimal != '.' && marked && gann_read_number(NULL, cell, ',');
  GANN_CHECK(by_point || by_comma, "'%.*s' in column %d is not a number; %s", SHOWN, cell,
             position + 1,
             self->rows > 1 ? "correct it, or choose others with columns = {...}"
                            : "see the options columns, header, skip and separator");
  if (marked)
    note(!by_comma   ? &self->with_point
         : !by_point ? &self->with_comma
                     : &self->with_either,
         row, cell);
  return GANN_OK;
}

static bool is_summary_label(const char *cell) {
  static const char *const WORDS[] = {"total",       "total:", "totals",  "subtotal",
                                      "grand total", "sum",    "average", "mean"};
  for (size_t i = 0; i < sizeof WORDS / sizeof *WORDS && isalpha((unsigned char)*cell); i++)
    if (strcasecmp(cell, WORDS[i]) == 0) return true;
  return false;
}

// Spreadsheets end tables with a row of totals. A label that other rows have too is data.
static gann_status refuse_summary(const table *self) {
  GANN_CHECK(self->summary.line != self->last_line,
             "line %" PRId64
             ": the last row, '%s', seems to sum up the others; delete or rename it",
             self->last_line, self->summary.text);
  return GANN_OK;
}

static bool spells(const char *cell, int64_t number) {
  char digits[24];
  snprintf(digits, sizeof digits, "%" PRId64, number);
  return strcmp(cell, digits) == 0;
}

static bool counts_columns(const gann_csv_row *row) {
  for (int i = row->first; i < row->count; i++)
    if (!spells(row->cells[i], i - row->first)) return false;
  return row->count > 1;
}

// Columns without names get 0, 1, 2, ... from pandas. Such a row stands out above decimals, or
// above an index.
static gann_status refuse_column_numbers(const table *self) {
  bool stands_out = self->with_point.line || self->with_comma.line || self->with_either.line ||
                    self->first < self->first_row.first;
  GANN_CHECK(!(self->numbers_columns && stands_out && !self->header.line &&
               self->options.header == GANN_FIND_HEADER),
             "line %" PRId64 ": this row may number the columns; give header = true or false",
             self->first_row.line);
  return GANN_OK;
}

// A row of "" alone is how pandas writes a missing value in a table of one column.
static bool is_blank(const table *self, const gann_csv_row *row) {
  return row->filled == 0 && self->header.count != 1;
}

static gann_status survey_row(void *context, const gann_csv_row *row) {
  table *self = context;
  if (is_blank(self, row)) return GANN_OK;
  if (!self->first_row.line) {
    row_role role = role_of(self, row);
    if (role == HEADER) return take_header(self, row);
    if (role == TITLE) {
      self->title_line = row->line;
      return GANN_OK;
    }
    self->first_row = *row;
    self->first = row->first;
    self->numbers_columns = counts_columns(row);
    self->numbers_rows[0] = self->numbers_rows[1] = true;
  }
  for (int start = 0; start < 2; start++)
    if (self->numbers_rows[start])
      self->numbers_rows[start] = spells(row->cells[0], start + self->rows);
  // Rows may differ in empty cells beyond the last column, and in nothing else.
  const gann_csv_row *model = self->header.line ? &self->header : &self->first_row;
  GANN_CHECK(row->end <= model->count &&
                 row->count >= (self->header.line ? model->end : model->count),
             "%d cell%s, but line %" PRId64 " has %d; the row starts with '%.*s'", row->count,
             row->count == 1 ? "" : "s", model->line, model->count, SHOWN, row->cells[row->first]);
  self->first = (int)gann_min(self->first, row->first);
  self->end = (int)gann_max(self->end, row->end);
  self->rows++;
  self->last_line = row->line;
  if (is_summary_label(row->cells[row->first])) note(&self->summary, row, row->cells[row->first]);
  for (int i = 0; i < chosen_count(self, row); i++)
    GANN_TRY(survey_cell(self, row, chosen(self, i)));
  return GANN_OK;
}

static gann_status choose_decimal(table *self) {
  const example *point = &self->with_point, *comma = &self->with_comma,
                *either = &self->with_either;
  if (self->options.decimal) return GANN_OK;
  GANN_CHECK(!point->line || !comma->line,
             "line %" PRId64 ": '%s' has a decimal comma, but '%s' on line %" PRId64
             " has a decimal point",
             comma->line, comma->text, point->text, point->line);
  bool usual = strchr(either->text, '.') && self->options.separator != ';';
  GANN_CHECK(point->line || comma->line || !either->line || usual,
             "line %" PRId64 ": '%s' may have decimals or thousands; give decimal = ',' or '.'",
             either->line, either->text);
  GANN_CHECK(
      !(self->title_line && !self->header.line && self->first_row.count == 2 &&
        self->found_separator && self->options.separator == ',' && !point->line && !either->line),
      "line %" PRId64 ": this may be the title of two columns, or the name of one with decimal "
      "commas; give separator = ',' or decimal = ','",
      self->title_line);
  self->options.decimal = comma->line ? ',' : '.';
  return GANN_OK;
}

// Without a choice, all columns; under a header, less those at the edges with no name and no value,
// and less the row numbers that pandas and R put first.
static gann_status choose_columns(table *self) {
  const gann_csv_row *header = &self->header;
  int width = header->line ? header->count : self->first_row.count;
  for (int i = 0; i < self->column_count; i++)
    GANN_CHECK(self->columns[i] < width, "there is no column %d among %d", self->columns[i] + 1,
               width);
  if (self->column_count) return GANN_OK;
  GANN_CHECK(header->line || self->end == width,
             "line %" PRId64
             ": every row ends in a separator, which may or may not start a column; "
             "write NA in it, or give columns = {...}",
             self->first_row.line);
  int first = header->line ? (int)gann_min(header->first, self->first) : 0;
  if (first == 0 && header->first > 0) {
    GANN_CHECK(self->numbers_rows[0] || self->numbers_rows[1],
               "line %" PRId64 ": column 1 has no name, and may be an index of the rows; "
               "name it, or give columns = {...}",
               header->line);
    first = 1;
  }
  int end = header->line ? (int)gann_max(header->end, self->end) : width;
  GANN_ALLOC(self->columns, end - first);
  for (int position = first; position < end; position++)
    self->columns[self->column_count++] = position;
  return GANN_OK;
}

static gann_status read_names(table *self, const gann_csv_row *row) {
  int64_t size = 0;
  for (int i = 0; i < self->column_count; i++)
    size += (int64_t)strlen(cell_at(row, self->columns[i])) + 1;
  GANN_TRY(gann_empty(self->names, GANN_SHAPE(size), GANN_UINT8, GANN_CPU));
  char *next = gann_data(self->names);
  for (int i = 0; i < self->column_count; i++)
    next = stpcpy(next, cell_at(row, self->columns[i])) + 1;
  return GANN_OK;
}

static gann_status read_row(void *context, const gann_csv_row *row) {
  table *self = context;
  if (row->line == self->header.line) return read_names(self, row);
  if (row->line < self->first_row.line || is_blank(self, row)) return GANN_OK;
  void *elements = gann_data(self->values);
  for (int i = 0; i < self->column_count; i++) {
    const char *cell = cell_at(row, self->columns[i]);
    double value = NAN;
    gann_read_number(&value, cell, self->options.decimal);
    bool single = self->options.dtype == GANN_FLOAT32;
    GANN_CHECK(!isinf(single ? (float)value : value) || strpbrk(cell, "iI"),
               "'%.*s' is too large for %s", SHOWN, cell, gann_dtype_name(self->options.dtype));
    if (single)
      ((float *)elements)[self->next_element++] = (float)value;
    else
      ((double *)elements)[self->next_element++] = value;
  }
  return GANN_OK;
}

// Passes over a byte-order mark, and over the line "sep=;" that Excel understands.
static void read_preamble(table *self, gann_csv_text *text) {
  if (text->size >= 3 && memcmp(text->bytes, "\ufeff", 3) == 0) {
    text->bytes += 3;
    text->size -= 3;
  }
  if (text->size < 6 || memcmp(text->bytes, "sep=", 4) != 0 || !strchr("\r\n", text->bytes[5]))
    return;
  if (!self->options.separator) self->options.separator = text->bytes[4];
  text->skip = gann_max(text->skip, 1);
}

static gann_status parse_table(void *context, gann_reader *reader) {
  table *self = context;
  GANN_AUTO gann_tensor bytes = {0};
  GANN_TRY(gann_read_rest(&bytes, reader, TEXT_LIMIT));
  gann_csv_text text = {gann_data(&bytes), gann_numel(&bytes), self->options.skip};
  if (text.size == 0 || memchr(text.bytes, '\0', text.size) || reader->start[0] == 0x80)
    return gann_refuse_format(reader, "UTF-8 text");
  read_preamble(self, &text);
  GANN_TRY(find_separator(self, &text));
  GANN_TRY(gann_each_row(&text, self->options.separator, survey_row, self));
  GANN_CHECK(self->header.line || !first_named_column(self), "no header has the column '%s'",
             first_named_column(self));
  GANN_CHECK(self->rows > 0, "there are no rows of numbers");
  GANN_TRY(refuse_summary(self));
  GANN_TRY(refuse_column_numbers(self));
  GANN_TRY(choose_decimal(self));
  GANN_TRY(choose_columns(self));

  GANN_TRY(gann_empty(self->values, GANN_SHAPE(self->rows, self->column_count), self->options.dtype,
                      GANN_CPU));
  if (!self->header.line) GANN_TRY(gann_empty(self->names, GANN_SHAPE(0), GANN_UINT8, GANN_CPU));
  return gann_each_row(&text, self->options.separator, read_row, self);
}

static void free_table(table *self) { gann_free(self->columns); }

gann_status gann_load_csv(gann_tensor *values, gann_tensor *names, const char *path,
                          const gann_csv_options *options) {
  GANN_CHECK(gann_is_floating(options->dtype), "csv: the dtype must be float32 or float64");
  GANN_CHECK(strchr(".,", options->decimal), "csv: the decimal mark must be '.' or ','");
  GANN_CHECK(!options->separator || !strchr("\"\r\n", options->separator),
             "csv: the separator cannot be a quote or a line break");
  __attribute__((cleanup(free_table))) table self = {
      .options = *options, .values = values, .names = names, .column_count = options->column_count};
  if (self.column_count) GANN_ALLOC(self.columns, self.column_count);
  for (int i = 0; i < self.column_count; i++) {
    const gann_csv_column *column = &options->columns[i];
    GANN_CHECK(column->name ? options->header != GANN_NO_HEADER : column->position >= 0,
               "csv: a column needs a position, or a name and a header");
    self.columns[i] = column->position;
  }
  return gann_parse_file(&self, path, true, parse_table);
}
