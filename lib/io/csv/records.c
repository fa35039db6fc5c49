#include "io/csv/records.h"

gann_status gann_check_csv_options(const char *owner, const gann_csv_options *options) {
  GANN_CHECK(strchr(".,", options->decimal), "%s: the decimal mark must be '.' or ','", owner);
  GANN_CHECK(!options->separator || !strchr("\"\r\n", options->separator),
             "%s: the separator cannot be a quote or a line break", owner);
  for (int i = 0; i < options->column_count; i++) {
    const gann_csv_column *column = &options->columns[i];
    GANN_CHECK(column->name ? options->header != GANN_NO_HEADER : column->position >= 0,
               "%s: a column needs a position, or a name and a header", owner);
  }
  return GANN_OK;
}

gann_status gann_open_csv(gann_csv *csv, gann_reader *reader, const gann_csv_options *options) {
  csv->options = options;
  GANN_TRY(gann_open_rows(&csv->rows, reader));
  GANN_TRY(gann_find_layout(&csv->layout, &csv->rows, options));
  return gann_rewind_records(csv);
}

void gann_close_csv(gann_csv *csv) {
  gann_close_rows(&csv->rows);
  gann_release_layout(&csv->layout);
}

gann_status gann_rewind_records(gann_csv *csv) {
  memset(&csv->seen, 0, sizeof csv->seen);
  return gann_seek_row(&csv->rows, csv->layout.body);
}

void gann_note_example(gann_csv_example *example, const gann_csv *csv, const char *cell) {
  if (example->line) return;
  example->line = csv->rows.row.place.line;
  snprintf(example->text, sizeof example->text, "%s", cell);
}

// The row that sets the table's width.
static const gann_csv_row *model_row(const gann_csv *csv) {
  return csv->layout.header.place.line ? &csv->layout.header : &csv->layout.first_row;
}

// Rows may differ in empty cells beyond the last column, and in nothing else.
static bool has_width(const gann_csv *csv) {
  const gann_csv_row *row = &csv->rows.row, *model = model_row(csv);
  return row->end <= model->count &&
         row->count >= (model == &csv->layout.header ? model->end : model->count);
}

// Among the records, a row that starts with '#' may have a label such as #ff0000 or "# 1".
static bool is_comment(const gann_csv *csv) {
  if (!gann_starts_comment(&csv->rows))
    return csv->rows.row.count == 1 && !has_width(csv) && !gann_is_missing(csv->rows.row.cells[0]);
  if (csv->layout.has_comments || !has_width(csv)) return true;
  for (int i = 0; i < csv->layout.column_count; i++)
    if (csv->layout.columns[i] == 0)
      return csv->rows.row.text[1] != '#'; // Excel's #### is an error
  return false;
}

static gann_status refuse_empty_row(int64_t line) {
  GANN_CHECK_LINE(line, line == 0,
                  "this empty row may be a gap, or a row of missing values; give empty_rows = "
                  "'skip' or 'keep'");
  return GANN_OK;
}

gann_status gann_refuse_empty_rows(const gann_csv *csv) {
  return refuse_empty_row(csv->seen.empty_line);
}

// Whether a row with no filled cell is a record. Spreadsheets write "," for a gap, and pandas and
// databases for missing values. In a table of one column, pandas writes "" and the others nothing.
static bool keeps_empty_row(gann_csv *csv) {
  const gann_csv_row *row = &csv->rows.row;
  gann_csv_empty_rows rule = csv->options->empty_rows;
  if (rule == GANN_SKIP_EMPTY_ROWS || !has_width(csv)) return false;
  if (rule == GANN_KEEP_EMPTY_ROWS || (row->count == 1 && *row->text == '"')) return true;
  if (row->count > 1 && !csv->seen.empty_line) csv->seen.empty_line = row->place.line;
  if (csv->seen.records > 0 && !csv->seen.blank_line) csv->seen.blank_line = row->place.line;
  return false;
}

static gann_status check_index(gann_csv *csv) {
  const char *cell = csv->rows.row.cells[0];
  bool *differs = csv->seen.index_differs;
  gann_number number;
  bool is_integer = gann_read_number(&number, cell, '.') && number.has_integer;
  for (int start = 0; start < 2; start++)
    differs[start] |= !is_integer || number.integer != start + csv->seen.records;
  differs[2] |= *cell != '\0';
  GANN_CHECK_LINE(csv->layout.header.place.line, !(differs[0] && differs[1] && differs[2]),
                  "column 1 has no name, and may be an index of the rows; name it, or give "
                  "columns = {...}");
  return GANN_OK;
}

static gann_status accept_record(gann_csv *csv) {
  static const char *const SUMMARIES[] = {"total", "total:",  "totals", "subtotal", "grand total",
                                          "sum",   "average", "mean",   NULL};
  const gann_csv_row *row = &csv->rows.row;
  const char *label = row->cells[row->first];
  GANN_CHECK_LINE(row->place.line, has_width(csv),
                  "%d cell%s, but line %lld has %d; the row starts with '%.*s'", row->count,
                  row->count == 1 ? "" : "s", (long long)model_row(csv)->place.line,
                  model_row(csv)->count, GANN_SHOWN, label);
  GANN_TRY(refuse_empty_row(csv->seen.empty_line ? csv->seen.empty_line : csv->seen.blank_line));
  if (csv->layout.skips_index) GANN_TRY(check_index(csv));
  if (*label > '9' && gann_is_among(label, SUMMARIES))
    gann_note_example(&csv->seen.summary, csv, label);
  csv->seen.end = (int)gann_max(csv->seen.end, row->end);
  csv->seen.last_line = row->place.line;
  csv->seen.records++;
  return GANN_OK;
}

static gann_status check_end(const gann_csv *csv) {
  const gann_csv_row *model = model_row(csv);
  GANN_CHECK(csv->seen.records > 0, "there are no rows below the header");
  // Spreadsheets end tables with a row of totals. A label that other rows have too is data.
  GANN_CHECK_LINE(csv->seen.last_line, csv->seen.summary.line != csv->seen.last_line,
                  "the last row, '%s', seems to sum up the others; delete or rename it",
                  csv->seen.summary.text);
  GANN_CHECK_LINE(model->place.line,
                  model == &csv->layout.header || csv->options->column_count ||
                      csv->seen.end == model->count,
                  "every row ends in a separator, which may or may not start a column; write NA in "
                  "it, or give columns = {...}");
  return GANN_OK;
}

gann_status gann_next_record(gann_csv *csv) {
  const gann_csv_row *row = &csv->rows.row;
  for (;;) {
    GANN_TRY(gann_next_row(&csv->rows));
    if (row->count == 0) return check_end(csv);
    if (row->filled == 0 ? keeps_empty_row(csv) : *row->text != '#' || !is_comment(csv))
      return accept_record(csv);
  }
}
