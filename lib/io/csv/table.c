// A table of any cells, read and written as texts. Each column lists its distinct texts once.
#include "core/memory.h"
#include "io/csv/records.h"
#include "io/csv/texts.h"

typedef struct entry {
  int64_t start; // among the texts
  int32_t column, code;
} entry;

// A place in the hash table. Entries count from 1, and 0 is free.
typedef struct slot {
  uint32_t hash, entry;
} slot;

typedef struct text_table {
  gann_csv csv;
  const gann_csv_options *options;
  gann_buffer texts, entries, codes; // the last is int32 (rows, columns)
  slot *slots;
  int64_t slot_count, entry_count;
  int64_t *counts, *sizes; // for each column: of its texts, and of their bytes
} text_table;

// Eight bytes at a time, as cells.h allows. The seed keeps a file from choosing its collisions.
static uint32_t hash_cell(const char *cell, size_t length, uint64_t seed) {
  uint64_t hash = seed * 0x9E3779B97F4A7C15U;
  for (size_t at = 0; at < length; at += 8) {
    uint64_t word = 0;
    memcpy(&word, cell + at, 8);
    if (length - at < 8) word <<= 8 * (8 - (length - at));
    unsigned __int128 product = (unsigned __int128)(hash ^ word) * 0xD6E8FEB86659FD93U;
    hash = (uint64_t)product ^ (uint64_t)(product >> 64);
  }
  return (uint32_t)(hash * 0x9E3779B97F4A7C15U >> 32);
}

static gann_status grow_slots(text_table *self) {
  GANN_CHECK(self->slot_count < INT32_MAX, "a table has at most 2^30 different cells");
  const int64_t count = gann_max(2 * self->slot_count, 1024);
  slot *slots = NULL;
  GANN_ALLOC(slots, count);
  memset(slots, 0, count * sizeof *slots);
  for (int64_t i = 0; i < self->slot_count; i++) {
    if (!self->slots[i].entry) continue;
    int64_t at = self->slots[i].hash & (count - 1);
    while (slots[at].entry) at = (at + 1) & (count - 1);
    slots[at] = self->slots[i];
  }
  gann_free(self->slots);
  self->slots = slots;
  self->slot_count = count;
  return GANN_OK;
}

static gann_status find_code(int32_t *code, text_table *self, const char *cell, int column,
                             uint32_t hash) {
  if (2 * self->entry_count >= self->slot_count) GANN_TRY(grow_slots(self));
  int64_t at = hash & (self->slot_count - 1);
  for (; self->slots[at].entry; at = (at + 1) & (self->slot_count - 1)) {
    if (self->slots[at].hash != hash) continue;
    const entry *known = (const entry *)self->entries.bytes + self->slots[at].entry - 1;
    *code = known->code;
    if (known->column == column && strcmp(self->texts.bytes + known->start, cell) == 0)
      return GANN_OK;
  }
  void *added = NULL;
  GANN_TRY(gann_extend_buffer(&added, &self->entries, sizeof(entry)));
  *code = (int32_t)++self->counts[column];
  *(entry *)added = (entry){self->texts.size, column, *code};
  self->slots[at] = (slot){hash, (uint32_t)++self->entry_count};
  self->sizes[column] += (int64_t)strlen(cell) + 1;
  return gann_append_text(&self->texts, cell);
}

static const char *text_at(text_table *self, int column) {
  const char *cell = gann_record_cell(&self->csv, column);
  return cell + (*cell == '\'' && gann_looks_like_formula(cell));
}

// The row's hashes come first, so that its places in a large table are fetched together.
static gann_status encode_row(int32_t *codes, text_table *self, int columns) {
  for (int i = 0; i < columns; i++) {
    const char *cell = text_at(self, i);
    const uint32_t hash = hash_cell(cell, strlen(cell), (uintptr_t)self + i);
    __builtin_prefetch(&self->slots[hash & (self->slot_count - 1)]);
    codes[i] = (int32_t)hash;
  }
  for (int i = 0; i < columns; i++) {
    const char *cell = text_at(self, i);
    const uint32_t hash = (uint32_t)codes[i];
    codes[i] = 0;
    if (*cell) GANN_TRY(find_code(&codes[i], self, cell, i, hash));
  }
  return GANN_OK;
}

static gann_status parse_texts(void *context, gann_reader *reader) {
  text_table *self = context;
  GANN_TRY(gann_open_csv(&self->csv, reader, self->options));
  const gann_csv_layout *layout = &self->csv.layout;
  GANN_CHECK_LINE(layout->title_line,
                  !layout->title_line || layout->header.place.line ||
                      layout->first_row.count != 2 || self->options->separator ||
                      self->csv.rows.separator != ',',
                  "this may be the title of two columns, or the name of one with decimal commas; "
                  "give separator = ',' or decimal = ','");
  const int columns = layout->column_count;
  GANN_ALLOC(self->counts, 2L * columns);
  memset(self->counts, 0, 2L * columns * sizeof *self->counts);
  self->sizes = self->counts + columns;
  GANN_TRY(grow_slots(self));
  for (;;) {
    GANN_TRY(gann_next_record(&self->csv));
    if (self->csv.rows.row.count == 0) return GANN_OK;
    void *added = NULL;
    GANN_TRY(gann_extend_buffer(&added, &self->codes, columns * (int64_t)sizeof(int32_t)));
    GANN_TRY(encode_row(added, self, columns));
  }
}

// Sorts what was read by column.
static gann_status gather_columns(gann_tensor *codes, gann_tensor *texts, gann_tensor *sizes,
                                  text_table *self) {
  const int64_t columns = self->csv.layout.column_count, rows = self->csv.seen.records;
  GANN_TRY(gann_empty(codes, GANN_SHAPE(columns, rows), GANN_INT64, GANN_CPU));
  GANN_TRY(gann_empty(texts, GANN_SHAPE(self->texts.size), GANN_UINT8, GANN_CPU));
  GANN_TRY(gann_empty(sizes, GANN_SHAPE(columns), GANN_INT64, GANN_CPU));
  int64_t *all_codes = gann_data(codes), *next = self->counts;
  for (int64_t r = 0; r < rows; r++)
    for (int64_t c = 0; c < columns; c++)
      all_codes[c * rows + r] = ((const int32_t *)self->codes.bytes)[r * columns + c];
  for (int64_t c = 0; c < columns; c++) {
    ((int64_t *)gann_data(sizes))[c] = self->sizes[c];
    next[c] = c ? next[c - 1] + self->sizes[c - 1] : 0;
  }
  char *all_texts = gann_data(texts);
  for (int64_t i = 0; i < self->entry_count; i++) {
    const entry *each = (const entry *)self->entries.bytes + i;
    next[each->column] =
        stpcpy(all_texts + next[each->column], self->texts.bytes + each->start) + 1 - all_texts;
  }
  return GANN_OK;
}

gann_status gann_load_table(gann_tensor *codes, gann_tensor *texts, gann_tensor *sizes,
                            gann_tensor *names, int *separator, const char *path,
                            const gann_csv_options *options) {
  GANN_TRY(gann_check_csv_options("table", options));
  gann_csv_options with_words = *options;
  with_words.has_words = true;
  text_table self = {.options = &with_words};
  gann_status status = gann_parse_file(&self, path, true, parse_texts);
  gann_free(self.slots);
  if (status == GANN_OK) status = gather_columns(codes, texts, sizes, &self);
  if (status == GANN_OK) gann_move(names, &self.csv.layout.names);
  *separator = (unsigned char)self.csv.rows.separator;
  gann_close_csv(&self.csv);
  gann_release_buffer(&self.texts);
  gann_release_buffer(&self.entries);
  gann_release_buffer(&self.codes);
  gann_free(self.counts);
  return status;
}

typedef struct printout {
  const int64_t *codes, *firsts; // the latter: where each column's texts start among `starts`
  const char *const *starts, *const *names;
  int64_t columns, rows;
  char separator;
} printout;

// Quotes whatever a reader could take for another separator, a comment or a blank line.
static void print_cell(FILE *stream, const printout *table, int64_t column, const char *cell) {
  if (column > 0) putc_unlocked(table->separator, stream);
  const bool is_formula = gann_looks_like_formula(cell);
  const bool has_comma = table->separator != ';' && strchr(cell, ',');
  const bool quotes = has_comma || strpbrk(cell, "\";|\t\r\n") || strchr(cell, table->separator) ||
                      (column == 0 && *cell == '#') || (table->columns == 1 && !*cell);
  if (quotes) putc_unlocked('"', stream);
  if (is_formula) putc_unlocked('\'', stream);
  for (; *cell; cell++) {
    if (*cell == '"') putc_unlocked('"', stream);
    putc_unlocked(*cell, stream);
  }
  if (quotes) putc_unlocked('"', stream);
  if (column == table->columns - 1) putc_unlocked('\n', stream);
}

static gann_status print_table(FILE *stream, const void *source) {
  const printout *table = source;
  for (int64_t c = 0; table->names && c < table->columns; c++)
    print_cell(stream, table, c, table->names[c]);
  for (int64_t r = 0; r < table->rows; r++) {
    for (int64_t c = 0; c < table->columns; c++) {
      const int64_t code = table->codes[c * table->rows + r];
      GANN_CHECK(code >= 0 && code <= table->firsts[c + 1] - table->firsts[c],
                 "column %lld has no text %lld", (long long)c + 1, (long long)code);
      print_cell(stream, table, c, code ? table->starts[table->firsts[c] + code - 1] : "");
    }
  }
  return GANN_OK;
}

gann_status gann_save_table(const char *path, const gann_tensor *codes,
                            const gann_tensor *const *texts, int count,
                            const gann_tensor *names_or_null, int separator) {
  GANN_CHECK(codes->dtype == GANN_INT64 && codes->device == GANN_CPU && codes->shape.ndim == 2 &&
                 codes->shape.sizes[0] == count && gann_is_contiguous(codes),
             "table: the codes must be contiguous int64 (columns, rows) on the CPU");
  GANN_CHECK(separator > 0 && separator < 128 && !strchr("\"\r\n ", separator),
             "table: the separator cannot be a quote, a space or a line break");
  GANN_AUTO_BUFFER gann_buffer starts = {0}, names = {0};
  GANN_AUTO_FREE int64_t *firsts = NULL;
  GANN_ALLOC(firsts, count + 1L);
  firsts[0] = 0;
  for (int c = 0; c < count; c++) {
    GANN_CHECK(texts[c], "table: column %d has no texts", c + 1);
    GANN_TRY(gann_index_texts(&starts, &firsts[c + 1], texts[c]));
    firsts[c + 1] += firsts[c];
  }
  int64_t name_count = count;
  if (names_or_null) GANN_TRY(gann_index_texts(&names, &name_count, names_or_null));
  GANN_CHECK(name_count == count, "table: each column needs a name");
  return gann_print_file(path, print_table,
                         &(printout){.codes = gann_data(codes),
                                     .firsts = firsts,
                                     .starts = (const char *const *)starts.bytes,
                                     .names = (const char *const *)names.bytes,
                                     .columns = count,
                                     .rows = codes->shape.sizes[1],
                                     .separator = (char)separator});
}
