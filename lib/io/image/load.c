// An image file is decoded, resized, and then turned upright and split into channels in one pass.
#include <stb_image_resize.h>

#include "core/memory.h"
#include "io/image/pixels.h"

enum { MOST_BYTES = 1 << 29, ALPHA = -1, GREY = -2 };

// What brings a stored picture upright, by EXIF's orientation: first the flips, then the transpose.
static const struct turn {
  bool flips_rows, flips_columns, transposes;
} TURNS[] = {[2] = {0, 1, 0}, [3] = {1, 1, 0}, [4] = {1, 0, 0}, [5] = {0, 0, 1},
             [6] = {1, 0, 1}, [7] = {1, 1, 1}, [8] = {0, 1, 1}};

static void release_pixels(gann_pixels *pixels) { gann_release(&pixels->bytes); }

// With a cubic filter, as wide as it needs to be against aliasing.
static gann_status resize(gann_pixels *pixels, int height, int width) {
  __attribute__((cleanup(release_pixels))) gann_pixels source = *pixels;
  pixels->bytes = (gann_tensor){0};
  pixels->height = height;
  pixels->width = width;
  GANN_TRY(gann_allocate_pixels(pixels));
  bool resized = stbir_resize(
      gann_data(&source.bytes), source.width, source.height, 0, gann_data(&pixels->bytes), width,
      height, 0, source.sample_bytes == 1 ? STBIR_TYPE_UINT8 : STBIR_TYPE_UINT16, source.channels,
      STBIR_ALPHA_CHANNEL_NONE, 0, STBIR_EDGE_CLAMP, STBIR_EDGE_CLAMP, STBIR_FILTER_DEFAULT,
      STBIR_FILTER_DEFAULT, STBIR_COLORSPACE_LINEAR, NULL);
  return resized ? GANN_OK : GANN_FAIL(GANN_NO_MEMORY, "out of memory");
}

// For each of `count` places along an axis, the offset of the nearest of `stored` pixels.
static void find_offsets(int *offsets, int count, int stored, int stride, bool flips) {
  for (int64_t i = 0; i < count; i++) {
    int nearest = (int)((2 * i + 1) * stored / (2 * (int64_t)count));
    offsets[i] = (flips ? stored - 1 - nearest : nearest) * stride;
  }
}

// Where a channel of the result comes from: a stored channel, full ALPHA, or the GREY of RGB.
static int source_of(int channel, int channels, int stored) {
  if (channels % 2 == 0 && channel == channels - 1) return stored % 2 == 0 ? stored - 1 : ALPHA;
  return stored <= 2 ? 0 : channels <= 2 ? GREY : channel;
}

static inline uint32_t sample_at(const void *row, int offset, bool wide) {
  return wide ? ((const uint16_t *)row)[offset] : ((const uint8_t *)row)[offset];
}

// Grey has the weights of ITU-R BT.601, in 65,536ths.
static inline void copy_row(void *out, bool to_bytes, const void *row, bool wide,
                            const int *offsets, int count, int source) {
  for (int x = 0; x < count; x++) {
    uint32_t value = wide ? UINT16_MAX : UINT8_MAX;
    if (source >= 0) value = sample_at(row, offsets[x] + source, wide);
    if (source == GREY)
      value =
          (19595 * sample_at(row, offsets[x], wide) + 38470 * sample_at(row, offsets[x] + 1, wide) +
           7471 * sample_at(row, offsets[x] + 2, wide) + 32768) >>
          16;
    if (to_bytes)
      ((uint8_t *)out)[x] = wide ? value >> 8 : value;
    else
      ((int64_t *)out)[x] = value;
  }
}

// Fills out (channels, height, width).
static gann_status arrange(const gann_tensor *out, const gann_pixels *pixels, struct turn turn) {
  int channels = (int)out->shape.sizes[0];
  int height = (int)out->shape.sizes[1], width = (int)out->shape.sizes[2];
  GANN_AUTO_FREE int *rows = NULL;
  GANN_ALLOC(rows, height + width);
  int *columns = rows + height;
  find_offsets(turn.transposes ? columns : rows, turn.transposes ? width : height, pixels->height,
               pixels->width * pixels->channels, turn.flips_rows);
  find_offsets(turn.transposes ? rows : columns, turn.transposes ? height : width, pixels->width,
               pixels->channels, turn.flips_columns);
  bool to_bytes = out->dtype == GANN_UINT8, wide = pixels->sample_bytes == 2;
  int64_t row_bytes = width * (int64_t)gann_dtype_size(out->dtype);
  for (int64_t y = 0; y < height; y++)
    for (int c = 0; c < channels; c++) {
      char *into = (char *)gann_data(out) + ((int64_t)c * height + y) * row_bytes;
      const char *row = (char *)gann_data(&pixels->bytes) + (int64_t)rows[y] * pixels->sample_bytes;
      int source = source_of(c, channels, pixels->channels);
      if (to_bytes && !wide) // the usual case, for the compiler to specialise
        copy_row(into, true, row, false, columns, width, source);
      else
        copy_row(into, to_bytes, row, wide, columns, width, source);
    }
  return GANN_OK;
}

static gann_status decode(gann_pixels *pixels, gann_reader *reader,
                          const gann_image_options *options) {
  GANN_AUTO gann_tensor file = {0};
  GANN_TRY(gann_read_rest(&file, reader, MOST_BYTES));
  if (memcmp(reader->start, "\x89PNG", 4) == 0) return gann_decode_png(pixels, &file, options);
  if (memcmp(reader->start, "\xff\xd8", 2) != 0)
    return gann_refuse_format(reader, "a PNG or JPEG image");
  GANN_CHECK(!options->indices, "a JPEG has no indices, and does not keep exact values");
  return gann_decode_jpeg(pixels, &file, options);
}

typedef struct image_request {
  gann_tensor *out;
  const gann_image_options *options;
} image_request;

static gann_status parse_image(void *context, gann_reader *reader) {
  const image_request *request = context;
  const gann_image_options *options = request->options;
  __attribute__((cleanup(release_pixels))) gann_pixels pixels = {0};
  GANN_TRY(decode(&pixels, reader, options));
  bool wide = pixels.sample_bytes == 2;
  gann_dtype dtype = options->keeps_dtype ? options->dtype : wide ? GANN_INT64 : GANN_UINT8;
  GANN_CHECK(!(options->indices && wide && dtype == GANN_UINT8),
             "uint8 cannot hold this image's 16-bit indices");

  struct turn turn = TURNS[options->as_stored ? 0 : pixels.orientation];
  int upright_height = turn.transposes ? pixels.width : pixels.height;
  int upright_width = turn.transposes ? pixels.height : pixels.width;
  int height = options->height ? options->height : upright_height;
  int width = options->width ? options->width : upright_width;
  GANN_TRY(gann_check_image_sizes(height, width, options->channels));
  if (!options->indices && (height != upright_height || width != upright_width))
    GANN_TRY(resize(&pixels, turn.transposes ? width : height, turn.transposes ? height : width));
  GANN_TRY(gann_empty(request->out, GANN_SHAPE(options->channels, height, width), dtype, GANN_CPU));
  return arrange(request->out, &pixels, turn);
}

gann_status gann_load_image(gann_tensor *out, const char *path, const gann_image_options *options) {
  GANN_CHECK(!options->keeps_dtype || options->dtype == GANN_UINT8 || options->dtype == GANN_INT64,
             "an image's dtype must be uint8 or int64");
  GANN_CHECK(!options->indices || options->channels == 1, "an image's indices are one channel");
  return gann_parse_file(&(image_request){out, options}, path, false, parse_image);
}
