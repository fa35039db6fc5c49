#include "io/image/pixels.h"

#include <libexif/exif-data.h>

enum { MOST_MEGAPIXELS = 128, MOST_PIXELS = MOST_MEGAPIXELS * 1000000 };

gann_status gann_check_image_sizes(int64_t height, int64_t width, int64_t channels) {
  GANN_CHECK(channels >= 1 && channels <= 4, "an image has 1 to 4 channels");
  GANN_CHECK(height > 0 && width > 0 && height <= MOST_PIXELS / width,
             "an image has from 1 pixel to %d million", MOST_MEGAPIXELS);
  return GANN_OK;
}

gann_status gann_allocate_pixels(gann_pixels *pixels) {
  GANN_TRY(gann_check_image_sizes(pixels->height, pixels->width, pixels->channels));
  int pixel_bytes = pixels->channels * pixels->sample_bytes;
  return gann_empty(&pixels->bytes, GANN_SHAPE(pixels->height, pixels->width, pixel_bytes),
                    GANN_UINT8, GANN_CPU);
}

int gann_exif_orientation(const void *exif, size_t size) {
  ExifData *data = exif_data_new();
  if (!data) return 0;
  exif_data_load_data(data, exif, size);
  const ExifEntry *entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  ExifByteOrder order = exif_data_get_byte_order(data);
  unsigned orientation = 0;
  if (entry && entry->format == EXIF_FORMAT_SHORT && entry->size >= sizeof(ExifShort))
    orientation = exif_get_short(entry->data, order);
  if (entry && entry->format == EXIF_FORMAT_LONG && entry->size >= sizeof(ExifLong))
    orientation = exif_get_long(entry->data, order);
  exif_data_unref(data);
  return orientation <= 8 ? (int)orientation : 0;
}
