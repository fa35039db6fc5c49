// Writing a JPEG image, through libjpeg-turbo.
#include "io/elements.h"
#include "io/image/pixels.h"

#include <jpeglib.h>
#include <setjmp.h>

enum { QUALITY = 90 };

typedef struct encoder {
  struct jpeg_compress_struct jpeg; // first, since the handler gets its address
  struct jpeg_error_mgr errors;
  jmp_buf failure;
  gann_status status;
} encoder;

static void on_error(j_common_ptr jpeg) {
  char message[JMSG_LENGTH_MAX];
  jpeg->err->format_message(jpeg, message);
  ((encoder *)jpeg)->status = GANN_FAIL(GANN_INVALID, "cannot write the image: %s", message);
  longjmp(((encoder *)jpeg)->failure, 1);
}

static void encode(encoder *self, FILE *stream, const gann_tensor *image) {
  if (setjmp(self->failure) != 0) return;
  struct jpeg_compress_struct *jpeg = &self->jpeg;
  jpeg_create_compress(jpeg);
  jpeg_stdio_dest(jpeg, stream);
  jpeg->image_height = image->shape.sizes[0];
  jpeg->image_width = image->shape.sizes[1];
  jpeg->input_components = (int)image->shape.sizes[2];
  jpeg->in_color_space = jpeg->input_components == 1 ? JCS_GRAYSCALE : JCS_RGB;
  jpeg_set_defaults(jpeg);
  jpeg_set_quality(jpeg, QUALITY, TRUE);
  jpeg_start_compress(jpeg, TRUE);
  for (int64_t y = 0; y < jpeg->image_height; y++) {
    JSAMPROW row = (JSAMPROW)gann_data(image) + y * jpeg->image_width * jpeg->input_components;
    jpeg_write_scanlines(jpeg, &row, 1);
  }
  jpeg_finish_compress(jpeg);
}

static gann_status print_jpeg(FILE *stream, const void *source) {
  GANN_AUTO gann_tensor image = {0};
  GANN_TRY(gann_pack(&image, source));
  encoder self = {0};
  self.jpeg.err = jpeg_std_error(&self.errors);
  self.errors.error_exit = on_error;
  encode(&self, stream, &image);
  jpeg_destroy_compress(&self.jpeg);
  return ferror(stream) ? GANN_OK : self.status; // the caller reports the stream's errors
}

gann_status gann_save_jpeg(const char *path, const gann_tensor *image) {
  const int64_t *sizes = image->shape.sizes;
  GANN_CHECK(image->dtype == GANN_UINT8 && image->shape.ndim == 3,
             "an image is uint8 (height, width, channels), not %s %s",
             gann_dtype_name(image->dtype), GANN_SIZES(image));
  GANN_TRY(gann_check_image_sizes(sizes[0], sizes[1], sizes[2]));
  GANN_CHECK(sizes[2] % 2 == 1, "a JPEG has no alpha channel; save a PNG");
  return gann_print_file(path, print_jpeg, image);
}
