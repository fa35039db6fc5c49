// Reading files, gzipped or not.
#include "io/file.h"

#include <inttypes.h>
#include <sys/stat.h>

#include "gann/io.h"

enum { BUFFER_BYTES = 1 << 16, BEST_DEFLATE_RATIO = 1032 };

gann_status gann_blame(const char *place, gann_status status) {
  return status == GANN_OK ? status : GANN_FAIL(status, "%s: %s", place, gann_last_error());
}

void gann_close_reader(gann_reader *reader) {
  if (reader->plain) fclose(reader->plain);
  if (reader->gzip) gzclose(reader->gzip);
}

gann_status gann_open_reader(gann_reader *reader, const char *path, bool gunzip) {
  struct stat info;
  if (stat(path, &info) != 0) return GANN_SYSTEM_FAILURE();
  GANN_CHECK(!S_ISDIR(info.st_mode), "this is a folder, not a file");
  reader->is_regular = S_ISREG(info.st_mode);
  reader->size = info.st_size;
  reader->most = reader->is_regular ? reader->size : INT64_MAX;
  if (!gunzip) return (reader->plain = fopen(path, "rbe")) ? GANN_OK : GANN_SYSTEM_FAILURE();
  reader->gzip = gzopen(path, "rbe");
  if (!reader->gzip) return GANN_SYSTEM_FAILURE();
  gzbuffer(reader->gzip, BUFFER_BYTES);
  if (!gzdirect(reader->gzip) && reader->most < INT64_MAX / BEST_DEFLATE_RATIO)
    reader->most *= BEST_DEFLATE_RATIO;
  return GANN_OK;
}

gann_status gann_parse_file(void *out, const char *path, bool gunzip, gann_parse_fn *parse) {
  __attribute__((cleanup(gann_close_reader))) gann_reader reader = {0};
  gann_status status = gann_open_reader(&reader, path, gunzip);
  return gann_blame(path, status == GANN_OK ? parse(out, &reader) : status);
}

gann_status gann_read_some(int64_t *count, gann_reader *reader, void *into, int64_t size) {
  if (reader->plain) {
    *count = (int64_t)fread(into, 1, size, reader->plain);
    if (ferror(reader->plain)) return GANN_SYSTEM_FAILURE();
  } else {
    int code = Z_OK;
    *count = (int64_t)gzfread(into, 1, size, reader->gzip);
    gzerror(reader->gzip, &code);
    if (code == Z_ERRNO) return GANN_SYSTEM_FAILURE();
    GANN_CHECK(code == Z_OK, "the gzipped data is %s",
               code == Z_BUF_ERROR ? "cut short" : "damaged");
  }
  int64_t noted = gann_min(*count, (int64_t)sizeof reader->start - reader->position);
  if (noted > 0) memcpy(reader->start + reader->position, into, noted);
  reader->position += *count;
  return GANN_OK;
}

gann_status gann_read(gann_reader *reader, void *into, int64_t size) {
  int64_t count = 0;
  GANN_TRY(gann_read_some(&count, reader, into, size));
  GANN_CHECK(count == size, "the file is cut short, after %" PRId64 " bytes", reader->position);
  return GANN_OK;
}

gann_status gann_seek(gann_reader *reader, int64_t position) {
  if (position == reader->position) return GANN_OK;
  reader->position = position;
  bool moved = reader->plain ? fseeko(reader->plain, position, SEEK_SET) == 0
                             : gzseek(reader->gzip, position, SEEK_SET) == position;
  return moved ? GANN_OK : GANN_SYSTEM_FAILURE();
}

double gann_read_progress(const gann_reader *reader) {
  bool zipped = reader->gzip && !gzdirect(reader->gzip);
  return (double)(zipped ? gzoffset(reader->gzip) : reader->position) / (double)reader->size;
}

gann_status gann_read_end(gann_reader *reader) {
  char byte = 0;
  int64_t count = 0;
  GANN_TRY(gann_read_some(&count, reader, &byte, 1));
  GANN_CHECK(count == 0, "the file goes on after the %" PRId64 " bytes that its header describes",
             reader->position - 1);
  return GANN_OK;
}

gann_status gann_read_rest(gann_tensor *bytes, gann_reader *reader, int64_t limit) {
  bool sized = reader->is_regular && (reader->plain || gzdirect(reader->gzip));
  int64_t size = 0, capacity = sized ? reader->most + 1 : BUFFER_BYTES;
  while (size <= limit && !(sized && reader->most > limit)) {
    GANN_AUTO gann_tensor larger = {0};
    capacity = gann_min(capacity - 1, limit) + 1;
    GANN_TRY(gann_empty(&larger, GANN_SHAPE(capacity), GANN_UINT8, GANN_CPU));
    if (size > 0) memcpy(gann_data(&larger), gann_data(bytes), size);
    gann_release(bytes);
    gann_move(bytes, &larger);
    int64_t count = 0;
    GANN_TRY(gann_read_some(&count, reader, (char *)gann_data(bytes) + size, capacity - size));
    size += count;
    bytes->shape.sizes[0] = size;
    if (size < capacity) return GANN_OK;
    capacity *= 4;
  }
  return GANN_FAIL(GANN_INVALID, "the content is larger than the limit of %.6g MB",
                   (double)limit / (1 << 20));
}

gann_status gann_refuse_format(gann_reader *reader, const char *expected) {
  static const struct {
    int offset;
    const char *magic, *name;
  } FORMATS[] = {
      {0, "PK\3\4", "a zip archive, such as a PyTorch checkpoint, an .npz file or a workbook"},
      {0, "\x93NUMPY", "a NumPy file"},
      {0, "\x89HDF", "an HDF5 file"},
      {0, "\x89PNG", "a PNG image"},
      {0, "\xff\xfe", "UTF-16 text"},
      {0, "\xfe\xff", "UTF-16 text"},
      {0, "\xd0\xcf\x11\xe0", "an Excel workbook"},
      {0, "GGUF", "a GGUF file"},
      {0, "version https://git-lfs", "a Git LFS pointer"},
      {8, "{\"", "a safetensors file"},
      {0, "\x1f\x8b", "gzipped"},
      {0, "\x80\2", "a Python pickle"},
      {0, "\x80\3", "a Python pickle"},
      {0, "\x80\4", "a Python pickle"},
      {0, "\x80\5", "a Python pickle"},
  };
  char more[sizeof reader->start];
  int64_t count = 0;
  GANN_TRY(gann_read_some(&count, reader, more, sizeof more));
  GANN_CHECK(reader->position > 0, "the file is empty");
  GANN_CHECK(memcmp(reader->start, "\3\0\0\0\1\0\0\0", 8) != 0 &&
                 memcmp(reader->start, "\4\0\0\0\1\0\0\0", 8) != 0,
             "this is a Torch7 file, not %s; gann.loadT7 reads it", expected);
  for (size_t i = 0; i < sizeof FORMATS / sizeof *FORMATS; i++)
    GANN_CHECK(
        memcmp(reader->start + FORMATS[i].offset, FORMATS[i].magic, strlen(FORMATS[i].magic)) != 0,
        "this is %s, not %s; gann reads safetensors (gann.loadTensors), .npy (gann.loadNpy), "
        "CSV (data.csv) and IDX (data.idx)",
        FORMATS[i].name, expected);
  return GANN_FAIL(GANN_INVALID, "this is not %s", expected);
}

typedef struct whole_file {
  gann_tensor *bytes;
  int64_t limit;
} whole_file;

static gann_status parse_whole(void *out, gann_reader *reader) {
  const whole_file *file = out;
  return gann_read_rest(file->bytes, reader, file->limit);
}

gann_status gann_read_file(gann_tensor *bytes, const char *path, int64_t limit) {
  return gann_parse_file(&(whole_file){bytes, limit}, path, true, parse_whole);
}
