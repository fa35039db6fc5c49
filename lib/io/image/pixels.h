// An image as its file stores it, between the decoders and the reader.
#pragma once

#include "gann/io.h"
#include "io/file.h"

typedef struct gann_pixels {
  gann_tensor bytes; // samples in the order (height, width, channels), with no gaps
  int height, width;
  int channels;     // grey, grey with alpha, RGB or RGBA
  int sample_bytes; // 1 or 2
  int orientation;  // EXIF's, or 0
} gann_pixels;

gann_status gann_check_image_sizes(int64_t height, int64_t width, int64_t channels);
// Allocates `bytes`, once the other fields are set.
gann_status gann_allocate_pixels(gann_pixels *pixels);
// From EXIF data that starts with "Exif"; 0 if it gives none.
int gann_exif_orientation(const void *exif, size_t size);

// The picture may come out smaller, if the options ask for a size far below its own.
gann_status gann_decode_jpeg(gann_pixels *out, const gann_tensor *file,
                             const gann_image_options *options);
// Alpha may be left out unless the options ask for it.
gann_status gann_decode_png(gann_pixels *out, const gann_tensor *file,
                            const gann_image_options *options);
