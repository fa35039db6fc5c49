// Files. Readers give CPU tensors and widen the dtypes that gann lacks; their messages start with
// the path. Writers take tensors on any device, and replace a file whole or not at all.
#pragma once

#include "tensor.h"

// A file's bytes as a uint8 vector, gunzipped if need be. More than `limit` of them are refused.
gann_status gann_read_file(gann_tensor *bytes, const char *path, int64_t limit);
gann_status gann_write_file(const char *path, const void *bytes, size_t size);
// A folder's entries in byte order, as a uint8 vector in which a zero ends each name. Names of
// folders end in a slash, and hidden ones are left out.
gann_status gann_list_folder(gann_tensor *names, const char *path);

// The content of a safetensors file: tensors by name, and text by key. A saved model's tensors
// have the names of its state, such as "1.weight". Complex numbers are read as in gann_load_npy.

typedef struct gann_archive gann_archive;

gann_status gann_archive_new(gann_archive **out);
gann_status gann_archive_load(gann_archive **out, const char *path);
gann_status gann_archive_save(const gann_archive *archive, const char *path);
void gann_archive_release(gann_archive *archive);

// The archive shares the tensor's elements.
gann_status gann_archive_put(gann_archive *archive, const char *name, const gann_tensor *x);
gann_status gann_archive_get(gann_tensor *out, const gann_archive *archive, const char *name);
gann_status gann_archive_put_text(gann_archive *archive, const char *key, const void *text,
                                  size_t size);
// NULL if there is no such key. A zero ends the text, which may hold others.
const char *gann_archive_text(const gann_archive *archive, const char *key);
// The same as a uint8 vector.
gann_status gann_archive_text_bytes(gann_tensor *out, const gann_archive *archive, const char *key);
// The tensor's name, or the text's key, after the given one; NULL starts and ends the walk.
const char *gann_archive_next_name(const gann_archive *archive, const char *name_or_null);
const char *gann_archive_next_key(const gann_archive *archive, const char *key_or_null);

// The format of MNIST, gzipped or not.
gann_status gann_load_idx(gann_tensor *out, const char *path);

// NumPy's format. Complex numbers are two blades on the second axis, or on the only one.
gann_status gann_load_npy(gann_tensor *out, const char *path);
gann_status gann_save_npy(const char *path, const gann_tensor *x, bool as_complex);

typedef struct gann_image_options {
  int channels;      // one to four are grey, grey with alpha, RGB and RGBA
  int height, width; // 0 for the image's own
  bool indices;      // a PNG's palette indices or grey levels, never scaled or blended
  bool as_stored;    // ignores the EXIF orientation
  bool keeps_dtype;  // or else 8 bits give uint8, and 16 give int64
  gann_dtype dtype;  // uint8, which takes the upper 8 of 16 bits, or int64
} gann_image_options;

// A PNG or JPEG image as (channels, height, width).
gann_status gann_load_image(gann_tensor *out, const char *path, const gann_image_options *options);
// From uint8 (height, width, channels).
gann_status gann_save_png(const char *path, const gann_tensor *image);
gann_status gann_save_jpeg(const char *path, const gann_tensor *image); // at a quality of 90
// Resizes the last two axes, on the CPU and without a gradient. New row i is the sum over t of
// row_weights[i][t] times the old row rows[i][t], from 0, and likewise for columns. The weights are
// float64 if x is, and otherwise float32. Bytes are rounded.
gann_status gann_scale_image(gann_tensor *out, const gann_tensor *x, const gann_tensor *rows,
                             const gann_tensor *row_weights, const gann_tensor *columns,
                             const gann_tensor *column_weights);

typedef enum gann_csv_header { GANN_FIND_HEADER, GANN_HAS_HEADER, GANN_NO_HEADER } gann_csv_header;

typedef enum gann_csv_empty_rows {
  GANN_DOUBT_EMPTY_ROWS, // refuses those that may be missing values
  GANN_SKIP_EMPTY_ROWS,
  GANN_KEEP_EMPTY_ROWS
} gann_csv_empty_rows;

typedef struct gann_csv_column {
  const char *name; // or NULL, and then
  int position;     // counted from 0
} gann_csv_column;

// All zeros mean: find out from the file, and read every column, as float32 if that will do.
typedef struct gann_csv_options {
  char separator, decimal;
  gann_csv_header header;
  int64_t skip; // lines at the top
  gann_csv_empty_rows empty_rows;
  gann_dtype dtype;
  bool keeps_dtype; // or else it widens to float64 or int64 if whole numbers would lose digits
  int column_count;
  const gann_csv_column *columns;
  bool has_words; // a record may have no number; gann_load_table sets it
} gann_csv_options;

// A table of numbers, gzipped or not, with NaN for missing cells. In the uint8 vector `names`, a
// zero ends each column's name; without a header it has no elements.
gann_status gann_load_csv(gann_tensor *values, gann_tensor *names, const char *path,
                          const gann_csv_options *options);

// A table of any cells, as lists of texts like `names`. `texts` has each column's distinct ones in
// turn, and the int64 `sizes` their bytes. `codes` is int64 (columns, rows): the place of each cell
// among its column's texts, from 1, or 0 if it is empty.
gann_status gann_load_table(gann_tensor *codes, gann_tensor *texts, gann_tensor *sizes,
                            gann_tensor *names, int *separator, const char *path,
                            const gann_csv_options *options);
// From a list of texts for each column. One that a spreadsheet would run as a formula gets an
// apostrophe ahead of it, which gann_load_table takes off.
gann_status gann_save_table(const char *path, const gann_tensor *codes,
                            const gann_tensor *const *texts, int count,
                            const gann_tensor *names_or_null, int separator);

// How a column writes its numbers or its dates. A date is the seconds since 1970 in UTC.
typedef struct gann_spelling {
  char decimal;
  const char *prefix, *suffix;       // such as "$" and "%"; a text may lack them
  int least_decimals, most_decimals; // to write; above 15, as many as the value needs
  // Formats of strftime for the day and the time; NULL for numbers. Any usual time is read.
  const char *date, *clock;
} gann_spelling;

typedef enum gann_text_form {
  GANN_TEXT_MISSING, // NA, a dash or the like
  GANN_TEXT_UNREAD,
  GANN_TEXT_PLAIN,
  GANN_TEXT_MARKED,         // a number that shows which the decimal mark is, or a date with a time
  GANN_TEXT_MAYBE_DECIMALS, // read as 1.234, where the other mark would give 1234
  GANN_TEXT_MAYBE_THOUSANDS // and the reverse
} gann_text_form;

// For each text: its float64 value or NaN, and as uint8, its form and its digits after the mark.
gann_status gann_read_texts(gann_tensor *values, gann_tensor *forms, gann_tensor *decimals,
                            const gann_tensor *texts, const gann_spelling *spelling);
// A text for each value, which is empty for NaN.
gann_status gann_spell_values(gann_tensor *texts, const gann_tensor *values,
                              const gann_spelling *spelling);

// JSON as a flat list of tokens, which is what a binding can walk quickly. An array's token is
// followed by its items, and an object's by its keys and values in turn.

typedef enum gann_json_kind {
  GANN_JSON_NULL,
  GANN_JSON_BOOLEAN,
  GANN_JSON_NUMBER,
  GANN_JSON_STRING,
  GANN_JSON_ARRAY,
  GANN_JSON_OBJECT
} gann_json_kind;

typedef struct gann_json_token {
  int kind;
  int size; // a string's bytes, an array's items or an object's keys
  union {
    double number; // 0 or 1 for a boolean
    const char *text;
  };
} gann_json_token;

typedef struct gann_json gann_json;

// Parses the value at `start`, and tells where it ends. Messages count lines from `text`.
gann_status gann_json_parse(gann_json **out, int64_t *end, const void *text, size_t size,
                            size_t start);
const gann_json_token *gann_json_tokens(const gann_json *json);
void gann_json_release(gann_json *json);
// The compact text of one value's tokens, as a uint8 vector.
gann_status gann_json_print(gann_tensor *text, const gann_json_token *tokens);
