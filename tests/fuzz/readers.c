// libFuzzer's target for the readers in C. GANN_FUZZ_TARGET names the format.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/tensor.h"
#include "gann.h"

static void read_safetensors(const char *path) {
  gann_archive *archive = NULL;
  gann_archive_load(&archive, path);
  gann_archive_release(archive);
}

// Runs the program too, since that is when its calls check their arguments.
static void read_program(const char *path) {
  enum { MOST_TENSORS = 8 };
  gann_limit_memory(1 << 26);
  gann_program *program = NULL;
  if (gann_program_load(&program, path) != GANN_OK) return;
  int input_count = gann_program_input_count(program);
  int output_count = gann_program_output_count(program);
  gann_tensor tensors[MOST_TENSORS] = {0}, *list[MOST_TENSORS];
  for (int i = 0; i < MOST_TENSORS; i++) list[i] = &tensors[i];
  for (int i = 0; i < input_count && i < MOST_TENSORS; i++)
    if (gann_program_new_input(list[i], program, i, 2) == GANN_OK) gann_fill(list[i], 1);
  if (input_count + output_count <= MOST_TENSORS)
    gann_program_run(list + input_count, output_count, program, (const gann_tensor *const *)list,
                     input_count);
  for (int i = 0; i < MOST_TENSORS; i++) gann_release(list[i]);
  gann_program_release(program);
}

// Every file is read with several sets of options.
static void read_csv(const char *path) {
  static const gann_csv_column COLUMNS[] = {{.position = 2}, {.name = "a"}};
  static const gann_csv_options OPTIONS[] = {
      {0},
      {.separator = ' ',
       .decimal = ',',
       .header = GANN_HAS_HEADER,
       .skip = 1,
       .empty_rows = GANN_KEEP_EMPTY_ROWS},
      {.dtype = GANN_FLOAT64, .columns = COLUMNS, .column_count = 1},
      {.columns = COLUMNS, .column_count = 2},
  };
  for (size_t i = 0; i < sizeof OPTIONS / sizeof *OPTIONS; i++) {
    GANN_AUTO gann_tensor values = {0}, names = {0};
    gann_load_csv(&values, &names, path, &OPTIONS[i]);
  }
}

static void read_image(const char *path) {
  static const gann_image_options OPTIONS[] = {
      {.channels = 2, .height = 3, .width = 5},
      {.channels = 1, .height = 3, .width = 5, .indices = true},
  };
  for (size_t i = 0; i < sizeof OPTIONS / sizeof *OPTIONS; i++) {
    GANN_AUTO gann_tensor image = {0};
    gann_load_image(&image, path, &OPTIONS[i]);
  }
}

static void read_as(const char *format, const char *path) {
  GANN_AUTO gann_tensor x = {0};
  if (strcmp(format, "safetensors") == 0)
    read_safetensors(path);
  else if (strcmp(format, "program") == 0)
    read_program(path);
  else if (strcmp(format, "csv") == 0)
    read_csv(path);
  else if (strcmp(format, "image") == 0)
    read_image(path);
  else if (strcmp(format, "npy") == 0)
    gann_load_npy(&x, path);
  else if (strcmp(format, "idx") == 0)
    gann_load_idx(&x, path);
  else
    abort();
}

// Most edits to a safetensors header change its length. This ends it at the last closing brace.
static void mend_header_length(int file, const uint8_t *bytes, size_t size) {
  const uint8_t *brace = memrchr(bytes, '}', size);
  int64_t length = brace ? brace + 1 - bytes - (int64_t)sizeof length : 0;
  if (pwrite(file, &length, sizeof length, 0) != sizeof length) abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
  const char *format = getenv("GANN_FUZZ_TARGET");
  int file = memfd_create("input", 0);
  if (!format || file < 0 || write(file, bytes, size) != (ssize_t)size) abort();
  char path[64];
  snprintf(path, sizeof path, "/proc/self/fd/%d", file);
  read_as(format, path);
  if (strcmp(format, "safetensors") == 0) {
    mend_header_length(file, bytes, size);
    read_as(format, path);
  }
  close(file);
  if (gann_bytes_in_use(GANN_CPU) != 0) abort();
  return 0;
}
