// PNG and JPEG images, through stb.
#include <stb_image.h>
#include <stb_image_resize.h>
#include <stb_image_write.h>

#include "gann/io.h"
#include "io/elements.h"

enum { MOST_MEGAPIXELS = 128, MOST_PIXELS = MOST_MEGAPIXELS * 1000000, MOST_BYTES = 1 << 29 };

typedef struct image_request {
  gann_tensor *out;
  int channels, height, width;
} image_request;

static gann_status check_sizes(int64_t height, int64_t width, int64_t channels) {
  GANN_CHECK(channels >= 1 && channels <= 4, "an image has 1 to 4 channels");
  GANN_CHECK(height > 0 && width > 0 && height <= MOST_PIXELS / width,
             "an image has from 1 pixel to %d million", MOST_MEGAPIXELS);
  return GANN_OK;
}

static void free_pixels(stbi_uc **pixels) { stbi_image_free(*pixels); }

static gann_status parse_image(void *context, gann_reader *reader) {
  const image_request *request = context;
  GANN_AUTO gann_tensor file = {0};
  GANN_TRY(gann_read_rest(&file, reader, MOST_BYTES));
  if (memcmp(reader->start, "\x89PNG", 4) != 0 && memcmp(reader->start, "\xff\xd8", 2) != 0)
    return gann_refuse_format(reader, "a PNG or JPEG image");

  int size = (int)gann_numel(&file), channels = request->channels, height = 0, width = 0;
  GANN_CHECK(stbi_info_from_memory(gann_data(&file), size, &width, &height, NULL),
             "the image's header is damaged");
  GANN_TRY(check_sizes(height, width, channels));
  __attribute__((cleanup(free_pixels))) stbi_uc *pixels =
      stbi_load_from_memory(gann_data(&file), size, &width, &height, &(int){0}, channels);
  GANN_CHECK(pixels, "cannot decode the image: %s", stbi_failure_reason());

  int rows = request->height ? request->height : height;
  int columns = request->width ? request->width : width;
  GANN_TRY(check_sizes(rows, columns, channels));
  GANN_TRY(gann_empty(request->out, GANN_SHAPE(rows, columns, channels), GANN_UINT8, GANN_CPU));
  stbi_uc *result = gann_data(request->out);
  if (rows == height && columns == width)
    memcpy(result, pixels, gann_numel(request->out));
  else if (!stbir_resize_uint8(pixels, width, height, 0, result, columns, rows, 0, channels))
    return GANN_FAIL(GANN_NO_MEMORY, "out of memory");
  return GANN_OK;
}

gann_status gann_load_image(gann_tensor *out, const char *path, int channels, int height,
                            int width) {
  return gann_parse_file(&(image_request){out, channels, height, width}, path, false, parse_image);
}

static void print_bytes(void *stream, void *bytes, int size) { fwrite(bytes, 1, size, stream); }

static gann_status print_png(FILE *stream, const void *source) {
  GANN_AUTO gann_tensor image = {0};
  GANN_TRY(gann_pack(&image, source));
  const int64_t *sizes = image.shape.sizes;
  bool printed = stbi_write_png_to_func(print_bytes, stream, (int)sizes[1], (int)sizes[0],
                                        (int)sizes[2], gann_data(&image), 0);
  return printed ? GANN_OK : GANN_FAIL(GANN_NO_MEMORY, "out of memory");
}

gann_status gann_save_png(const char *path, const gann_tensor *image) {
  GANN_CHECK(image->dtype == GANN_UINT8 && image->shape.ndim == 3,
             "an image is uint8 (height, width, channels), not %s %s",
             gann_dtype_name(image->dtype), GANN_SIZES(image));
  GANN_TRY(check_sizes(image->shape.sizes[0], image->shape.sizes[1], image->shape.sizes[2]));
  return gann_print_file(path, print_png, image);
}
