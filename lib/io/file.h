// What the readers and writers of all formats share.
#pragma once

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <zlib.h>

#include "core/tensor.h"

#define GANN_SYSTEM_FAILURE() GANN_FAIL(GANN_SYSTEM_ERROR, "%s", strerror(errno))

typedef struct gann_reader {
  FILE *plain; // one of these two is open
  gzFile gzip;
  bool is_regular; // or else it is a pipe or a device, which has no size and cannot seek
  int64_t size;    // of the file as it is stored
  int64_t position;
  int64_t most;            // no more bytes than this can be in the file
  unsigned char start[32]; // the first bytes that were read
} gann_reader;

typedef gann_status gann_parse_fn(void *out, gann_reader *reader);
typedef gann_status gann_print_fn(FILE *stream, const void *source);

// A reader starts as zeros, and is closed whether or not it opened.
gann_status gann_open_reader(gann_reader *reader, const char *path, bool gunzip);
void gann_close_reader(gann_reader *reader);

// Opens the file and parses it. A failure's message gains the path.
gann_status gann_parse_file(void *out, const char *path, bool gunzip, gann_parse_fn *parse);
// Prints into a temporary file beside `path`, which then takes its place. Notices the stream's
// errors, so `print` need not.
gann_status gann_print_file(const char *path, gann_print_fn *print, const void *source);

// Reads `size` bytes, or, for gann_read_some, fewer at the end of the file.
gann_status gann_read(gann_reader *reader, void *into, int64_t size);
gann_status gann_read_some(int64_t *count, gann_reader *reader, void *into, int64_t size);
// In a gzipped file, going back means unzipping from the start.
gann_status gann_seek(gann_reader *reader, int64_t position);
// How much of a regular file has been read, from 0 to 1.
double gann_read_progress(const gann_reader *reader);
// All that is left, as a uint8 vector.
gann_status gann_read_rest(gann_tensor *bytes, gann_reader *reader, int64_t limit);
// Refuses further bytes. This is also where a gzipped file's checksum is compared.
gann_status gann_read_end(gann_reader *reader);

// Fails with what the file is instead of `expected`, as far as its first bytes tell.
gann_status gann_refuse_format(gann_reader *reader, const char *expected);
// Puts "place: " before a failure's message, and returns the status.
gann_status gann_blame(const char *place, gann_status status);
