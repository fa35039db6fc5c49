// Above the first record, a file may have titles, comments and a header, which may itself be a
// comment, as numpy.savetxt writes it. What could be read in two ways is refused.
#include "io/csv/layout.h"

#include "core/memory.h"
#include "io/csv/cells.h"

typedef struct survey {
  gann_csv_layout *layout;
  gann_csv_rows *rows;
  const gann_csv_row *row; // the rows' current one
  gann_csv_options options;
  const char *first_name; // of a column that is asked for by name, or NULL
  gann_csv_place top;
  bool has_columns;
  bool in_comment, comment_has_name;
  gann_csv_row titles; // the first of the latest run of titles that are equally wide
} survey;

bool gann_starts_comment(const gann_csv_rows *rows) {
  const char *text = rows->row.text;
  return text[0] == '#' && strchr(rows->separator == '\t' ? " #\r\n" : " #\r\n\t", text[1]);
}

// Passes over the lines to skip, and over the line "sep=;" that Excel understands.
static gann_status read_preamble(survey *self) {
  gann_csv_rows *rows = self->rows;
  gann_csv_place start = rows->next;
  GANN_TRY(gann_next_line(rows));
  const char *text = rows->row.text;
  if (text && strncmp(text, "sep=", 4) == 0 && strcspn(text, "\r\n") == 5 && text[4] != '"') {
    if (!self->options.separator) self->options.separator = text[4];
  } else if (self->options.skip == 0) {
    GANN_TRY(gann_seek_row(rows, start));
  }
  while (rows->next.line <= self->options.skip && rows->row.text) GANN_TRY(gann_next_line(rows));
  self->top = rows->next;
  return GANN_OK;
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

// Whether a leading '#' belongs to the first column's name, as in "#" and "# of rooms".
static bool hash_is_name(const survey *self) {
  const char *cell = self->row->cells[0];
  for (int i = 0; i < self->options.column_count; i++) {
    const char *name = self->options.columns[i].name;
    if (name && strcasecmp(name, cell) == 0) return true;
  }
  if (self->rows->separator == ' ') return false;
  return strcmp(cell, "#") == 0 || strncasecmp(cell, "# of ", 5) == 0;
}

// Reads the next row that is not empty, without a '#' that comments it out.
static gann_status next_head_row(survey *self) {
  gann_csv_rows *rows = self->rows;
  do GANN_TRY(gann_next_row(rows));
  while (rows->row.count > 0 && rows->row.filled == 0);
  self->in_comment = rows->row.count > 0 && gann_starts_comment(rows);
  if (rows->row.count == 0 || *rows->row.text != '#' || hash_is_name(self)) return GANN_OK;
  gann_csv_place place = rows->row.place;
  int64_t hashes = (int64_t)strspn(rows->row.text, "#");
  GANN_TRY(gann_seek_row(rows, (gann_csv_place){place.offset + hashes, place.line}));
  GANN_TRY(gann_next_row(rows));
  rows->row.place = place;
  return GANN_OK;
}

// Whether the cells that are read have words, and no number.
static bool is_all_text(const survey *self) {
  const gann_csv_layout *layout = self->layout;
  bool has_text = false;
  for (int i = 0; i < (layout->column_count ? layout->column_count : self->row->count); i++) {
    const char *cell = gann_cell_at(self->row, layout->column_count ? layout->columns[i] : i);
    if (gann_is_number(cell)) return false;
    has_text |= !gann_is_missing(cell);
  }
  return has_text;
}

static bool has_names(const survey *self) {
  return find_name(&(int){0}, self->row, self->first_name) &&
         self->row->filled >= self->layout->column_count;
}

static bool is_word(const char *cell) { return !gann_is_missing(cell) && !gann_is_number(cell); }

typedef enum row_role { COMMENT, TITLE, HEADER, RECORD } row_role;

// For a row above the first record.
static row_role role_of(const survey *self) {
  const gann_csv_row *row = self->row, *header = &self->layout->header;
  gann_csv_header rule = self->options.header;
  if (header->place.line && (self->first_name || rule == GANN_HAS_HEADER)) return RECORD;
  if (self->in_comment) return COMMENT;
  if (self->first_name && has_names(self)) return HEADER;
  if (self->first_name)
    return self->comment_has_name && (row->count > 1 || !self->has_columns) ? RECORD : TITLE;
  if (self->has_columns && !header->place.line && row->filled == 1 && is_word(row->cells[0]))
    return TITLE;
  if (rule == GANN_NO_HEADER || !is_all_text(self)) return RECORD;
  // What looked like the header was a title, if it was narrower or stood apart. Above records of
  // words, it must also lack more than the name of a first column.
  bool replaces = row->filled > header->filled || row->place.line > header->place.line + 1;
  if (self->options.has_words && header->place.line)
    replaces = row->end > header->end || row->filled > header->filled + 1;
  return replaces ? HEADER : RECORD;
}

static void note_title(survey *self) {
  const gann_csv_row *row = self->row;
  if (row->place.line != self->layout->title_line + 1 || row->count != self->titles.count)
    self->titles = *row;
  self->layout->title_line = row->place.line;
}

static gann_status find_first_row(survey *self) {
  gann_csv_layout *layout = self->layout;
  layout->body = self->top;
  for (;;) {
    GANN_TRY(next_head_row(self));
    if (self->row->count == 0) return GANN_OK;
    row_role role = role_of(self);
    if (role == RECORD) break;
    if (role == TITLE) note_title(self);
    if (role == COMMENT && layout->header.place.line) continue;
    if (role == HEADER) layout->header = *self->row;
    layout->has_comments |= role == COMMENT;
    self->comment_has_name |= role == COMMENT && self->first_name && has_names(self);
    layout->body = self->rows->next;
  }
  layout->first_row = *self->row;
  if (layout->title_line && !layout->header.place.line) layout->body = self->row->place;
  return GANN_OK;
}

// The last comment that could name the first record's cells.
static gann_status find_commented_header(survey *self) {
  gann_csv_layout *layout = self->layout;
  const gann_csv_row *row = self->row;
  GANN_TRY(gann_seek_row(self->rows, self->top));
  for (;;) {
    GANN_TRY(next_head_row(self));
    if (row->count == 0 || row->place.line >= layout->first_row.place.line) return GANN_OK;
    if (!self->in_comment || row->count != layout->first_row.count || row->filled == 0) continue;
    if (self->first_name ? has_names(self)
                         : self->options.header == GANN_HAS_HEADER || is_all_text(self))
      layout->header = *row;
  }
}

// Columns without names get 0, 1, 2, ... from pandas.
static bool counts_columns(const gann_csv_row *row) {
  for (int i = row->first; i < row->count; i++) {
    char digits[16];
    snprintf(digits, sizeof digits, "%d", i - row->first);
    if (strcmp(row->cells[i], digits) != 0) return false;
  }
  return true;
}

static gann_status return_to(survey *self, const gann_csv_row *row) {
  GANN_TRY(gann_seek_row(self->rows, row->place));
  return next_head_row(self);
}

// For a first row with no row of words above it.
static gann_status settle_header(survey *self) {
  gann_csv_layout *layout = self->layout;
  gann_csv_header rule = self->options.header;
  const gann_csv_row *first = &layout->first_row;
  // A spreadsheet pads a title to the table's width, so "ann,," above "bob,1,2" may be either.
  bool titles_fit = layout->title_line == first->place.line - 1 &&
                    self->titles.count == first->count && is_word(self->row->cells[0]);
  if (layout->has_comments && rule != GANN_NO_HEADER) GANN_TRY(find_commented_header(self));
  if (layout->header.place.line || rule == GANN_NO_HEADER) {
    if (titles_fit) layout->body = self->titles.place;
    return GANN_OK;
  }
  GANN_TRY(return_to(self, first));
  if (rule == GANN_HAS_HEADER && !self->first_name) {
    layout->header = *first;
    layout->body = self->rows->next;
    return GANN_OK;
  }
  bool numbers_columns = counts_columns(self->row);
  GANN_TRY(next_head_row(self));
  GANN_CHECK_LINE(first->place.line, !numbers_columns || self->row->count == 0,
                  "this row may number the columns, as pandas does; give header = true or false");
  GANN_CHECK_LINE(self->titles.place.line, !titles_fit || self->first_name,
                  "this may be a title, or a row without values; give skip = %lld for a title, or "
                  "header = false for a row",
                  (long long)layout->title_line);
  return GANN_OK;
}

// Widens a range of positions to every cell that a record fills.
static gann_status find_extent(int *first, int *end, survey *self) {
  const gann_csv_row *row = self->row;
  GANN_TRY(gann_seek_row(self->rows, self->layout->body));
  do {
    GANN_TRY(gann_next_row(self->rows));
    if (row->filled == 0 || gann_starts_comment(self->rows)) continue;
    *first = (int)gann_min(*first, row->first);
    *end = (int)gann_max(*end, row->end);
  } while (row->count > 0);
  return GANN_OK;
}

// Without a choice, all columns; under a header, less those at the edges with no name and no value,
// and less the row numbers that pandas and R put first.
static gann_status choose_columns(survey *self) {
  gann_csv_layout *layout = self->layout;
  const gann_csv_row *header = &layout->header;
  int width = header->place.line ? header->count : layout->first_row.count, first = 0, end = width;
  if (layout->column_count) {
    for (int i = 0; i < layout->column_count; i++)
      GANN_CHECK(layout->columns[i] < width, "there is no column %d among %d",
                 layout->columns[i] + 1, width);
    return GANN_OK;
  }
  if (header->place.line) {
    first = header->first;
    end = header->end;
    if (first > 1 || end < width) GANN_TRY(find_extent(&first, &end, self));
    layout->skips_index = header->first > 0 && !self->options.has_words;
    first = first == 1 && self->options.has_words ? 0 : (int)gann_max(first, layout->skips_index);
    end = (int)gann_min(end, width);
  }
  GANN_ALLOC(layout->columns, end - first);
  for (int position = first; position < end; position++)
    layout->columns[layout->column_count++] = position;
  return GANN_OK;
}

static gann_status find_named_columns(survey *self) {
  gann_csv_layout *layout = self->layout;
  GANN_CHECK(layout->header.place.line, "no header has the column '%s'", self->first_name);
  GANN_TRY(return_to(self, &layout->header));
  for (int i = 0; i < layout->column_count; i++) {
    const char *name = self->options.columns[i].name;
    int count = name ? find_name(&layout->columns[i], self->row, name) : 1;
    GANN_CHECK_LINE(self->row->place.line, count == 1, "the header has %d columns named '%s'",
                    count, name);
  }
  return GANN_OK;
}

static gann_status read_names(survey *self) {
  gann_csv_layout *layout = self->layout;
  int count = layout->header.place.line ? layout->column_count : 0;
  if (count > 0) GANN_TRY(return_to(self, &layout->header));
  int64_t size = 0;
  for (int i = 0; i < count; i++)
    size += (int64_t)strlen(gann_cell_at(self->row, layout->columns[i])) + 1;
  GANN_TRY(gann_empty(&layout->names, GANN_SHAPE(size), GANN_UINT8, GANN_CPU));
  char *next = gann_data(&layout->names);
  for (int i = 0; i < count; i++)
    next = stpcpy(next, gann_cell_at(self->row, layout->columns[i])) + 1;
  return GANN_OK;
}

static gann_status take_columns(survey *self) {
  gann_csv_layout *layout = self->layout;
  if (self->options.column_count) GANN_ALLOC(layout->columns, self->options.column_count);
  for (int i = 0; i < self->options.column_count; i++) {
    const gann_csv_column *column = &self->options.columns[i];
    if (!self->first_name) self->first_name = column->name;
    layout->columns[layout->column_count++] = column->name ? 0 : column->position;
  }
  return GANN_OK;
}

gann_status gann_find_layout(gann_csv_layout *layout, gann_csv_rows *rows,
                             const gann_csv_options *options) {
  survey self = {.layout = layout, .rows = rows, .row = &rows->row, .options = *options};
  GANN_TRY(take_columns(&self));
  GANN_TRY(read_preamble(&self));
  GANN_TRY(gann_find_separator(&self.has_columns, rows, &self.options));
  GANN_TRY(find_first_row(&self));
  if (layout->first_row.place.line && !layout->header.place.line) GANN_TRY(settle_header(&self));
  if (self.first_name) GANN_TRY(find_named_columns(&self));
  GANN_CHECK(layout->first_row.place.line || layout->header.place.line, "there are no rows");
  GANN_TRY(choose_columns(&self));
  return read_names(&self);
}

void gann_release_layout(gann_csv_layout *layout) {
  gann_free(layout->columns);
  gann_release(&layout->names);
}
