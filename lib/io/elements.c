#include "io/elements.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "gann/ops.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
               "files are written as memory is laid out");

gann_dtype gann_decoded_dtype(gann_encoding encoding) {
  if (encoding.kind == GANN_UNSIGNED && encoding.bytes == 1) return GANN_UINT8;
  if (encoding.kind == GANN_UNSIGNED || encoding.kind == GANN_SIGNED) return GANN_INT64;
  return encoding.bytes == 8 ? GANN_FLOAT64 : GANN_FLOAT32;
}

// A float of one or two bytes: a sign, an exponent and a fraction.
static float small_float(unsigned bits, gann_encoding encoding) {
  if (encoding.kind == GANN_POWER_OF_TWO) return bits == 0xff ? NAN : ldexpf(1, (int)bits - 127);
  bool fnuz = encoding.kind == GANN_E4M3_FNUZ || encoding.kind == GANN_E5M2_FNUZ;
  bool finite = encoding.kind == GANN_FINITE_FLOAT || encoding.kind == GANN_E4M3_FNUZ;
  int exponent_bits = encoding.kind == GANN_BRAIN_FLOAT ? 8 : finite ? 4 : 5;
  int fraction_bits = 8 * encoding.bytes - 1 - exponent_bits;
  int top = (1 << exponent_bits) - 1, one = 1 << fraction_bits;
  int exponent = (int)(bits >> fraction_bits) & top, fraction = (int)bits & (one - 1);
  float magnitude = ldexpf((float)(exponent ? one + fraction : fraction),
                           (exponent ? exponent : 1) - top / 2 - fnuz - fraction_bits);
  if (fnuz) return bits == 0x80 ? NAN : bits > 0x80 ? -magnitude : magnitude;
  if (exponent == top && !finite) magnitude = fraction ? NAN : INFINITY;
  if (exponent == top && fraction == one - 1) magnitude = NAN;
  return bits >> (exponent_bits + fraction_bits) ? -magnitude : magnitude;
}

// The encoded elements lie at the start of x. From the last to the first, each moves to its place.
static gann_status decode_in_place(const gann_tensor *x, gann_encoding encoding) {
  unsigned char *data = gann_data(x);
  int unused_bits = 64 - 8 * encoding.bytes;
  int64_t width = (int64_t)gann_dtype_size(x->dtype);
  for (int64_t i = gann_numel(x) - 1; i >= 0; i--) {
    uint64_t bits = 0;
    memcpy(&bits, data + i * encoding.bytes, encoding.bytes);
    if (encoding.big_endian) bits = __builtin_bswap64(bits) >> unused_bits;
    if (encoding.kind == GANN_SIGNED) bits = (int64_t)(bits << unused_bits) >> unused_bits;
    GANN_CHECK(encoding.kind != GANN_UNSIGNED || bits <= INT64_MAX,
               "element %" PRId64 " is %" PRIu64 ", which is too large for int64", i + 1, bits);
    if (x->dtype == GANN_FLOAT32 && encoding.bytes < width)
      ((float *)data)[i] = small_float(bits, encoding);
    else
      memcpy(data + i * width, &bits, width);
  }
  return GANN_OK;
}

gann_status gann_encoded_size(int64_t *bytes, const gann_shape *shape, gann_encoding encoding) {
  if (gann_count_elements(bytes, shape) != GANN_OK)
    return GANN_FAIL(GANN_INVALID, "no file can hold the shape %s",
                     gann_describe_shape(shape).text);
  *bytes *= encoding.bytes;
  return GANN_OK;
}

gann_status gann_read_elements(gann_tensor *out, gann_reader *reader, const gann_shape *shape,
                               gann_encoding encoding) {
  int64_t bytes = 0;
  GANN_TRY(gann_encoded_size(&bytes, shape, encoding));
  GANN_CHECK(bytes <= reader->most - reader->position,
             "the file is cut short: it lacks the %" PRId64 " bytes of a %s tensor", bytes,
             gann_describe_shape(shape).text);
  GANN_TRY(gann_empty(out, shape, gann_decoded_dtype(encoding), GANN_CPU));
  GANN_TRY(gann_read(reader, gann_data(out), bytes));
  bool native = !encoding.big_endian && encoding.kind != GANN_UNSIGNED &&
                (size_t)encoding.bytes == gann_dtype_size(out->dtype);
  return native || out->dtype == GANN_UINT8 ? GANN_OK : decode_in_place(out, encoding);
}

// A view in which one axis has moved to another place, and the others keep their order.
static gann_status move_axis(gann_tensor *out, const gann_tensor *x, int from, int to) {
  gann_shape order = {.ndim = x->shape.ndim};
  for (int axis = 0; axis < order.ndim; axis++) {
    int other = axis - (axis > to);
    order.sizes[axis] = axis == to ? from : other + (other >= from);
  }
  return gann_permute(out, x, &order);
}

static int blade_axis(const gann_tensor *x) { return x->shape.ndim > 1; }

gann_status gann_parts_to_blades(gann_tensor *out, const gann_tensor *parts) {
  GANN_AUTO gann_tensor blades = {0};
  GANN_TRY(move_axis(&blades, parts, parts->shape.ndim - 1, blade_axis(parts)));
  return gann_contiguous(out, &blades);
}

gann_status gann_blades_to_parts(gann_tensor *out, const gann_tensor *blades) {
  GANN_CHECK(blades->shape.ndim > 0 && blades->shape.sizes[blade_axis(blades)] == 2,
             "complex numbers are two blades on axis 2, but the tensor is %s", GANN_SIZES(blades));
  return move_axis(out, blades, blade_axis(blades), blades->shape.ndim - 1);
}

gann_status gann_pack(gann_tensor *out, const gann_tensor *x) {
  gann_tensor values = gann_borrow(x);
  GANN_AUTO gann_tensor on_cpu = {0};
  GANN_TRY(gann_convert(&on_cpu, &values, x->dtype, GANN_CPU));
  return gann_contiguous(out, &on_cpu);
}

gann_status gann_print_elements(FILE *stream, const gann_tensor *x) {
  GANN_AUTO gann_tensor packed = {0};
  GANN_TRY(gann_pack(&packed, x));
  fwrite(gann_data(&packed), gann_dtype_size(x->dtype), gann_numel(x), stream);
  return GANN_OK;
}
