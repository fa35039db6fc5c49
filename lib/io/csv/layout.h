// Where a table lies in a file: its separator, titles, comments, header and columns.
#pragma once

#include "gann/io.h"
#include "io/csv/rows.h"

typedef struct gann_csv_layout {
  int *columns, column_count; // the positions of the cells that are read, in order
  gann_tensor names;          // theirs, each ended by a zero; no elements without a header
  gann_csv_place body;        // where the records start
  // Without their cells. A line of 0 means that there is none.
  gann_csv_row header, first_row;
  int64_t title_line;
  bool has_comments; // above the table
  bool skips_index;  // the first column has no name, so it must be empty or number the rows
} gann_csv_layout;

// Reads the top of the file, and sets the rows' separator. `layout` starts as zeros, and is
// released whether or not this succeeds.
gann_status gann_find_layout(gann_csv_layout *layout, gann_csv_rows *rows,
                             const gann_csv_options *options);
void gann_release_layout(gann_csv_layout *layout);

// Whether a row starts as a comment does: with '#' and a space or nothing, or with "##".
bool gann_starts_comment(const gann_csv_rows *rows);

// Sets the rows' separator from a sample that starts at their next row, and tells whether it splits
// them. Leaves the rows where they were.
gann_status gann_find_separator(bool *has_columns, gann_csv_rows *rows,
                                const gann_csv_options *options);
