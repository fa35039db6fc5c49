// PNG, through libspng, which compares the checksums.
#include <spng.h>

#include "core/memory.h"
#include "io/elements.h"
#include "io/image/pixels.h"

// Of texts and colour profiles, once unzipped.
enum { MOST_CHUNK_BYTES = 64 << 20 };

// By the count of channels.
static const uint8_t COLOUR_TYPES[] = {[1] = SPNG_COLOR_TYPE_GRAYSCALE,
                                       [2] = SPNG_COLOR_TYPE_GRAYSCALE_ALPHA,
                                       [3] = SPNG_COLOR_TYPE_TRUECOLOR,
                                       [4] = SPNG_COLOR_TYPE_TRUECOLOR_ALPHA};

static void free_context(spng_ctx **png) { spng_ctx_free(*png); }

#define AUTO_CONTEXT __attribute__((cleanup(free_context)))

static gann_status decoded(int code) {
  if (code == SPNG_EMEM) return GANN_FAIL(GANN_NO_MEMORY, "out of memory");
  GANN_CHECK(code == SPNG_OK, "cannot decode the image: %s",
             code == SPNG_IO_EOF ? "the file is cut short" : spng_strerror(code));
  return GANN_OK;
}

// A palette's indices count as one channel.
static int stored_channels(const struct spng_ihdr *header) {
  int channels = 4;
  while (channels > 1 && COLOUR_TYPES[channels] != header->color_type) channels--;
  return channels;
}

// Samples of 1, 2 or 4 bits lie at the start of the bytes, the first in the highest bits and each
// row from a new byte. From the last to the first, each moves to a byte of its own.
static void unpack_samples(const gann_pixels *pixels, int bits) {
  uint8_t *data = gann_data(&pixels->bytes);
  int64_t row_bytes = gann_ceil_div((int64_t)pixels->width * bits, 8);
  for (int64_t y = pixels->height - 1; y >= 0; y--)
    for (int64_t x = pixels->width - 1; x >= 0; x--) {
      int byte = data[y * row_bytes + x * bits / 8];
      data[y * pixels->width + x] = byte >> (8 - bits - x * bits % 8) & ((1 << bits) - 1);
    }
}

static gann_status read_orientation(gann_pixels *out, spng_ctx *png) {
  static const char PREFIX[] = "Exif\0"; // with its own zero, what JPEG puts before the same data
  struct spng_exif exif;
  if (spng_get_exif(png, &exif) != SPNG_OK) return GANN_OK;
  GANN_AUTO_FREE char *data = NULL;
  GANN_ALLOC(data, sizeof PREFIX + exif.length);
  memcpy(mempcpy(data, PREFIX, sizeof PREFIX), exif.data, exif.length);
  out->orientation = gann_exif_orientation(data, sizeof PREFIX + exif.length);
  return GANN_OK;
}

gann_status gann_decode_png(gann_pixels *out, const gann_tensor *file,
                            const gann_image_options *options) {
  AUTO_CONTEXT spng_ctx *png = spng_ctx_new(0);
  GANN_TRY(decoded(png ? spng_set_png_buffer(png, gann_data(file), gann_numel(file)) : SPNG_EMEM));
  GANN_TRY(decoded(spng_set_chunk_limits(png, MOST_CHUNK_BYTES, 2 * (size_t)MOST_CHUNK_BYTES)));
  struct spng_ihdr header;
  GANN_TRY(decoded(spng_get_ihdr(png, &header)));
  GANN_TRY(decoded(spng_decode_chunks(png)));
  GANN_CHECK(!options->indices || stored_channels(&header) == 1,
             "this PNG has colours or alpha, not the indices of a palette or of grey levels");

  bool adds_alpha = options->channels % 2 == 0 && spng_get_trns(png, &(struct spng_trns){0}) == 0;
  bool is_plain = header.color_type != SPNG_COLOR_TYPE_INDEXED && header.bit_depth >= 8;
  bool as_stored = options->indices || (is_plain && !adds_alpha);
  int format = as_stored ? SPNG_FMT_PNG : header.bit_depth == 16 ? SPNG_FMT_RGBA16 : SPNG_FMT_RGBA8;
  out->height = (int)header.height;
  out->width = (int)header.width;
  out->channels = as_stored ? stored_channels(&header) : 4;
  out->sample_bytes = header.bit_depth == 16 ? 2 : 1;
  GANN_TRY(gann_allocate_pixels(out));
  size_t size = gann_numel(&out->bytes);
  bool is_packed = as_stored && header.bit_depth < 8;
  if (is_packed) memset(gann_data(&out->bytes), 0, size); // interlaced passes are ORed in
  GANN_TRY(decoded(spng_decode_image(png, gann_data(&out->bytes), size, format,
                                     as_stored ? 0 : SPNG_DECODE_TRNS)));
  if (is_packed) unpack_samples(out, header.bit_depth);
  int code = spng_decode_chunks(png); // EXIF data may follow the pixels
  if (code != SPNG_IO_EOF && code != SPNG_ECHUNK_LIMITS) GANN_TRY(decoded(code));
  return read_orientation(out, png);
}

static gann_status print_png(FILE *stream, const void *source) {
  GANN_AUTO gann_tensor image = {0};
  GANN_TRY(gann_pack(&image, source));
  const int64_t *sizes = image.shape.sizes;
  struct spng_ihdr header = {
      .height = sizes[0], .width = sizes[1], .bit_depth = 8, .color_type = COLOUR_TYPES[sizes[2]]};
  AUTO_CONTEXT spng_ctx *png = spng_ctx_new(SPNG_CTX_ENCODER);
  bool printed = png && spng_set_png_file(png, stream) == SPNG_OK &&
                 spng_set_ihdr(png, &header) == SPNG_OK &&
                 spng_encode_image(png, gann_data(&image), gann_numel(&image), SPNG_FMT_PNG,
                                   SPNG_ENCODE_FINALIZE) == SPNG_OK;
  return printed || ferror(stream) ? GANN_OK : GANN_FAIL(GANN_NO_MEMORY, "out of memory");
}

gann_status gann_save_png(const char *path, const gann_tensor *image) {
  GANN_CHECK(image->dtype == GANN_UINT8 && image->shape.ndim == 3,
             "an image is uint8 (height, width, channels), not %s %s",
             gann_dtype_name(image->dtype), GANN_SIZES(image));
  const int64_t *sizes = image->shape.sizes;
  GANN_TRY(gann_check_image_sizes(sizes[0], sizes[1], sizes[2]));
  return gann_print_file(path, print_png, image);
}
