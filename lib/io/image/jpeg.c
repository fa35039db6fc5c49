// JPEG, through libjpeg-turbo. It makes up what a damaged file lacks and only warns, so here a
// warning is an error unless every pixel is still the file's own.
#include "io/image/pixels.h"

#include <jerror.h>
#include <jpeglib.h>
#include <setjmp.h>

enum {
  MOST_SCANS = 500, // each takes a pass over the picture, and needs only a few bytes
  MOST_PADDING = 8, // bytes that webcams put before a restart marker
  EXIF_MARKER = JPEG_APP0 + 1,
};

typedef struct decoder {
  struct jpeg_decompress_struct jpeg; // first, since the handlers get its address
  struct jpeg_error_mgr errors;
  struct jpeg_progress_mgr progress;
  jmp_buf failure;
  const gann_image_options *options;
  bool is_unended;
  gann_status status;
} decoder;

static void fail(j_common_ptr jpeg, gann_status status, const char *cause) {
  decoder *self = (decoder *)jpeg;
  self->status = GANN_FAIL(status, "cannot decode the image: %s", cause);
  longjmp(self->failure, 1);
}

static void on_error(j_common_ptr jpeg) {
  char message[JMSG_LENGTH_MAX];
  jpeg->err->format_message(jpeg, message);
  if (jpeg->err->msg_code == JERR_OUT_OF_MEMORY) fail(jpeg, GANN_NO_MEMORY, "out of memory");
  fail(jpeg, GANN_INVALID, ((decoder *)jpeg)->is_unended ? "the file is cut short" : message);
}

static void on_message(j_common_ptr jpeg, int level) {
  if (level >= 0) return; // a trace
  const int *details = jpeg->err->msg_parm.i;
  switch (jpeg->err->msg_code) {
  case JWRN_JFIF_MAJOR:
  case JWRN_ADOBE_XFORM:
  case JWRN_NOT_SEQUENTIAL: return;
  case JWRN_JPEG_EOF: ((decoder *)jpeg)->is_unended = true; return;
  case JWRN_EXTRANEOUS_DATA: // so many bytes before such a marker
    if ((details[1] & ~7) != JPEG_RST0 || details[0] <= MOST_PADDING) return;
    break;
  default: break;
  }
  on_error(jpeg);
}

static void on_progress(j_common_ptr jpeg) {
  if (((decoder *)jpeg)->jpeg.input_scan_number > MOST_SCANS)
    fail(jpeg, GANN_INVALID, "it has more than 500 scans");
}

// A file without its end marker may have been cut between two scans, which libjpeg does not notice.
// Arithmetic coding does not notice a cut anywhere.
static bool has_every_scan(const struct jpeg_decompress_struct *jpeg) {
  for (int c = 0; c < jpeg->num_components; c++) {
    if (!jpeg->comp_info[c].quant_table) return false;
    for (int k = 0; k < DCTSIZE2 && jpeg->progressive_mode; k++)
      if (jpeg->coef_bits[c][k] != 0) return false;
  }
  return !jpeg->arith_code;
}

// CMYK is stored inverted, as Adobe does it, so a colour is the product of two samples.
static void cmyk_to_rgba(uint8_t *row, int width) {
  for (uint8_t *pixel = row; pixel < row + 4 * width; pixel += 4) {
    for (int c = 0; c < 3; c++) pixel[c] = (pixel[c] * pixel[3] + 127) / 255;
    pixel[3] = 255;
  }
}

// libjpeg shrinks by 2, 4 or 8 at little cost. The factor divides both sides, so that nothing
// shifts, and leaves twice the wanted pixels each way for the cubic filter.
static unsigned shrink_factor(const gann_pixels *stored, const gann_image_options *options) {
  int64_t wanted = gann_max(options->height, options->width), factor = 8;
  while (factor > 1 &&
         (!options->height || !options->width || (stored->height | stored->width) % factor ||
          gann_min(stored->height, stored->width) < 2 * factor * wanted))
    factor /= 2;
  return factor;
}

// libjpeg's failures jump out of this function, so it owns nothing.
static gann_status decode(gann_pixels *out, decoder *self, const uint8_t *bytes, int64_t size) {
  struct jpeg_decompress_struct *jpeg = &self->jpeg;
  jpeg_create_decompress(jpeg);
  jpeg->progress = &self->progress;
  jpeg_mem_src(jpeg, bytes, size);
  jpeg_save_markers(jpeg, EXIF_MARKER, UINT16_MAX);
  jpeg_read_header(jpeg, TRUE);
  for (jpeg_saved_marker_ptr at = jpeg->marker_list; at && !out->orientation; at = at->next)
    if (at->data_length > 4 && memcmp(at->data, "Exif", 4) == 0)
      out->orientation = gann_exif_orientation(at->data, at->data_length);
  GANN_CHECK(jpeg->out_color_space != JCS_UNKNOWN, "the image's colour space is unknown");

  out->height = (int)jpeg->image_height;
  out->width = (int)jpeg->image_width;
  GANN_TRY(gann_check_image_sizes(out->height, out->width, jpeg->num_components));
  jpeg->scale_num = 1;
  jpeg->scale_denom = shrink_factor(out, self->options);
  out->height /= (int)jpeg->scale_denom;
  out->width /= (int)jpeg->scale_denom;
  out->channels = jpeg->num_components;
  out->sample_bytes = 1;
  GANN_TRY(gann_allocate_pixels(out));
  jpeg_start_decompress(jpeg);
  for (int64_t y = 0; y < out->height; y++) {
    uint8_t *row = (uint8_t *)gann_data(&out->bytes) + y * out->width * out->channels;
    jpeg_read_scanlines(jpeg, &row, 1);
    if (jpeg->out_color_space == JCS_CMYK) cmyk_to_rgba(row, out->width);
  }
  if (self->is_unended && !has_every_scan(jpeg)) on_error((j_common_ptr)jpeg);
  return GANN_OK;
}

static void decode_or_fail(gann_pixels *out, decoder *self, const uint8_t *bytes, int64_t size) {
  if (setjmp(self->failure) == 0) self->status = decode(out, self, bytes, size);
}

gann_status gann_decode_jpeg(gann_pixels *out, const gann_tensor *file,
                             const gann_image_options *options) {
  // Zeros fill the rest of an unfinished download, and would decode as pixels.
  const uint8_t *bytes = gann_data(file);
  int64_t size = gann_numel(file);
  while (bytes[size - 1] == 0) size--;
  size += bytes[size - 1] == 0xff && size < gann_numel(file); // coded data spells FF as FF 00

  decoder self = {.progress.progress_monitor = on_progress, .options = options};
  self.jpeg.err = jpeg_std_error(&self.errors);
  self.errors.error_exit = on_error;
  self.errors.emit_message = on_message;
  decode_or_fail(out, &self, bytes, size);
  jpeg_destroy_decompress(&self.jpeg);
  return self.status;
}
