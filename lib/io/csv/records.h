// A table's records, whatever their cells hold. A reader opens the file, and calls gann_next_record
// until the row has no cells; column i of a record is gann_record_cell(csv, i).
#pragma once

#include "io/csv/cells.h"
#include "io/csv/layout.h"

// The first cell of some kind, for messages.
typedef struct gann_csv_example {
  int64_t line; // 0 if there is none
  char text[GANN_SHOWN];
} gann_csv_example;

typedef struct gann_csv {
  const gann_csv_options *options;
  gann_csv_rows rows;
  gann_csv_layout layout;
  struct {
    int64_t records, last_line;
    int64_t empty_line, blank_line; // the first of each since the last record, or 0
    int end;                        // of the cells that any record fills
    bool index_differs[3];          // from a count from 0, from one from 1, and from empty cells
    gann_csv_example summary;       // the first label such as "Total"
  } seen;
} gann_csv;

// Refuses options that make no sense, with `owner` in the message.
gann_status gann_check_csv_options(const char *owner, const gann_csv_options *options);
// `csv` starts as zeros, and is closed whether or not this succeeds.
gann_status gann_open_csv(gann_csv *csv, gann_reader *reader, const gann_csv_options *options);
void gann_close_csv(gann_csv *csv);

gann_status gann_next_record(gann_csv *csv);
gann_status gann_rewind_records(gann_csv *csv);

static inline const char *gann_record_cell(const gann_csv *csv, int column) {
  return gann_cell_at(&csv->rows.row, csv->layout.columns[column]);
}

// Rows of empty cells after the last record are passed over, since spreadsheets leave them there.
// A reader that has reason to doubt that calls this at the end.
gann_status gann_refuse_empty_rows(const gann_csv *csv);
// Keeps a cell of the current record, unless there is an example already.
void gann_note_example(gann_csv_example *example, const gann_csv *csv, const char *cell);
