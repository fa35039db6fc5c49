// A table of numbers, in one pass if it has decimal points and fits the first dtype. A cell that
// shows otherwise changes the decimal mark or widens the dtype, and the pass starts again.
#include <math.h>

#include "io/csv/records.h"

typedef struct number_table {
  gann_csv csv;
  const gann_csv_options *options;
  gann_tensor *values; // its rows are the room so far
  char decimal;
  gann_dtype dtype;
  bool starts_again;
  bool has_integer; // a number without decimals
  // Cells that show the decimal mark, that do not, and that float64 would round.
  gann_csv_example with_point, with_comma, ambiguous, long_integer;
  bool has_marks;
} number_table;

static int64_t line_of(const number_table *self) { return self->csv.rows.row.place.line; }

// Room for as many rows as the file seems to hold; pages that stay untouched cost nothing. An
// estimate from less than 1/64 of the file is not trusted, so a copy is of at most 1/8 of the
// table.
static gann_status grow(number_table *self, int64_t rows) {
  double expected = 1.05 * (double)(rows + 1) / gann_rows_progress(&self->csv.rows);
  int64_t room = expected < 64 * (double)(rows + 1) ? (int64_t)expected : 8 * (rows + 1);
  GANN_AUTO gann_tensor larger = {0};
  GANN_TRY(gann_empty(
      &larger, GANN_SHAPE(gann_max(room, rows + rows / 4 + 1), self->csv.layout.column_count),
      self->dtype, GANN_CPU));
  if (rows > 0)
    memcpy(gann_data(&larger), gann_data(self->values),
           gann_numel(self->values) * gann_dtype_size(self->dtype));
  gann_release(self->values);
  gann_move(self->values, &larger);
  return GANN_OK;
}

// For a cell that is no number with the decimal mark so far.
static gann_status try_other_mark(number_table *self, const char *cell, int column) {
  gann_csv_example *point = &self->with_point, *comma = &self->with_comma;
  GANN_CHECK_LINE(line_of(self), !self->options->decimal && gann_is_number(cell),
                  "'%.*s' in column %d is not a number; %s", GANN_SHOWN, cell,
                  self->csv.layout.columns[column] + 1,
                  self->csv.seen.records > 1
                      ? "correct it, or choose others with columns = {...}"
                      : "see the options columns, header, skip and separator");
  gann_note_example(self->decimal == '.' ? comma : point, &self->csv, cell);
  GANN_CHECK_LINE(comma->line, !point->line,
                  "'%s' has a decimal comma, but '%s' on line %lld has a decimal point",
                  comma->text, point->text, (long long)point->line);
  self->decimal = ',';
  self->starts_again = true;
  return GANN_OK;
}

// For a number with a point or a comma, while the mark is in doubt. Where semicolons separate,
// decimal commas are usual; elsewhere 1.234 is a little over one.
static void note_mark(number_table *self, const gann_number *number, const char *cell) {
  self->has_marks = true;
  if (!number->is_ambiguous)
    gann_note_example(&self->with_point, &self->csv, cell);
  else if (number->is_integer || self->csv.rows.separator == ';')
    gann_note_example(&self->ambiguous, &self->csv, cell);
}

static void widen(number_table *self, gann_dtype dtype) {
  self->dtype = dtype;
  self->starts_again = true;
}

// For a number beyond 2^24, where float32 lacks whole numbers. One that is written down to its
// units, as an id or a timestamp is, keeps them.
static gann_status fit_large_number(number_table *self, const gann_number *number,
                                    const char *cell) {
  bool single = self->dtype == GANN_FLOAT32;
  double held = single ? (float)number->value : number->value;
  if (!self->options->keeps_dtype && number->exponent <= 0 && !number->is_word) {
    bool rounds_integer =
        number->has_integer ? (long double)number->integer != number->value : number->is_integer;
    if (rounds_integer) gann_note_example(&self->long_integer, &self->csv, cell);
    if (rounds_integer || held != number->value)
      widen(self, rounds_integer ? GANN_INT64 : GANN_FLOAT64);
  }
  GANN_CHECK_LINE(line_of(self), self->starts_again || !isinf(held) || number->is_word,
                  "'%.*s' is too large for %s", GANN_SHOWN, cell, gann_dtype_name(self->dtype));
  return GANN_OK;
}

static gann_status read_integer(int64_t *out, const number_table *self, const gann_number *number,
                                const char *cell) {
  const gann_csv_example *reason = &self->long_integer;
  bool is_whole = number->has_integer ||
                  (fabs(number->value) < 0x1p53 && number->value == trunc(number->value));
  GANN_CHECK_LINE(line_of(self), is_whole || reason->line, "int64 cannot hold '%.*s'", GANN_SHOWN,
                  cell);
  GANN_CHECK_LINE(
      reason->line, is_whole,
      "'%s' has more digits than float64 holds, and int64 cannot hold '%.*s' on line "
      "%lld; read such columns apart with columns = {...}, or give dtype = 'float64' to "
      "round them",
      reason->text, GANN_SHOWN, cell, (long long)line_of(self));
  *out = number->has_integer ? number->integer : (int64_t)number->value;
  return GANN_OK;
}

static gann_status read_record(number_table *self, void *values, int64_t start) {
  bool doubts_mark = !self->options->decimal && !self->with_point.line && !self->with_comma.line;
  for (int i = 0; i < self->csv.layout.column_count && !self->starts_again; i++) {
    const char *cell = gann_record_cell(&self->csv, i);
    gann_number number;
    if (!*cell || !gann_read_number(&number, cell, self->decimal)) {
      if (!gann_is_missing(cell)) return try_other_mark(self, cell, i);
      number = (gann_number){.value = NAN};
    }
    if (doubts_mark && number.has_mark) note_mark(self, &number, cell);
    self->has_integer |= number.is_integer;
    if (self->dtype == GANN_INT64) {
      GANN_TRY(read_integer((int64_t *)values + start + i, self, &number, cell));
      continue;
    }
    if (self->dtype == GANN_FLOAT32)
      ((float *)values)[start + i] = (float)number.value;
    else
      ((double *)values)[start + i] = number.value;
    if (fabs(number.value) > 0x1p24) GANN_TRY(fit_large_number(self, &number, cell));
  }
  return GANN_OK;
}

static gann_status read_records(number_table *self) {
  gann_csv *csv = &self->csv;
  void *values = NULL;
  self->starts_again = false;
  GANN_TRY(gann_rewind_records(csv));
  for (int64_t rows = 0, room = 0; !self->starts_again; rows++) {
    GANN_TRY(gann_next_record(csv));
    if (csv->rows.row.count == 0) break;
    if (rows == room) {
      GANN_TRY(grow(self, rows));
      room = self->values->shape.sizes[0];
      values = gann_data(self->values);
    }
    GANN_TRY(read_record(self, values, rows * csv->layout.column_count));
  }
  return GANN_OK;
}

static gann_status refuse_doubts(const number_table *self) {
  const gann_csv_layout *layout = &self->csv.layout;
  // In a table with holes, pandas gives every number decimals.
  if (!self->has_integer) GANN_TRY(gann_refuse_empty_rows(&self->csv));
  if (self->options->decimal || self->with_point.line || self->with_comma.line) return GANN_OK;
  GANN_CHECK_LINE(self->ambiguous.line, !self->ambiguous.line,
                  "'%s' may have decimals or thousands; give decimal = ',' or '.'",
                  self->ambiguous.text);
  GANN_CHECK_LINE(layout->title_line,
                  !layout->title_line || layout->header.place.line || self->has_marks ||
                      layout->first_row.count != 2 || self->options->separator ||
                      self->csv.rows.separator != ',',
                  "this may be the title of two columns, or the name of one with decimal commas; "
                  "give separator = ',' or decimal = ','");
  return GANN_OK;
}

static gann_status parse_numbers(void *context, gann_reader *reader) {
  number_table *self = context;
  GANN_TRY(gann_open_csv(&self->csv, reader, self->options));
  do GANN_TRY(read_records(self));
  while (self->starts_again);
  self->values->shape.sizes[0] = self->csv.seen.records;
  return refuse_doubts(self);
}

gann_status gann_load_csv(gann_tensor *values, gann_tensor *names, const char *path,
                          const gann_csv_options *options) {
  GANN_CHECK(options->dtype == GANN_FLOAT32 || options->dtype == GANN_FLOAT64 ||
                 options->dtype == GANN_INT64,
             "csv: the dtype must be float32, float64 or int64");
  GANN_TRY(gann_check_csv_options("csv", options));
  number_table self = {.options = options, .values = values, .dtype = options->dtype};
  self.decimal = options->decimal == ',' ? ',' : '.';
  gann_status status = gann_parse_file(&self, path, true, parse_numbers);
  if (status == GANN_OK) gann_move(names, &self.csv.layout.names);
  gann_close_csv(&self.csv);
  return status;
}
