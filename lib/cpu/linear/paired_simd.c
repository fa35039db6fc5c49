// For layers whose channels leave half a vector idle. Each multivector is a + b e, with a and b in
// half the algebra (see algebra.h), and
//   (a + b e) w = (a p + b r) + (a q + b s) e,  where w = p + q e and e w = r + s e.
// So the layer is one over that half, with twice the channels and the weight [p q; r s]. The engine
// reads a and b into the halves of its vectors, and no image is copied.
#include "cpu/linear/engine.h"
#include "cpu/linear/packing.h"

static int64_t paired_width(int blades, int64_t channels) {
  return blades > 1 ? gann_ceil_div(channels, HALF) * LANES : channels;
}

bool GANN_VARIANT(gann_pair_blades)(gann_convolution *out, const gann_convolution *conv) {
  if (!MAY_PAIR || !conv->algebra->half || conv->groups > 1 || conv->x_blades * conv->y_blades == 1)
    return false;
  *out = *conv;
  out->algebra = conv->algebra->half;
  out->x_blades = (conv->x_blades + 1) / 2;
  out->y_blades = (conv->y_blades + 1) / 2;
  out->inputs = paired_width(conv->x_blades, conv->inputs);
  out->outputs = paired_width(conv->y_blades, conv->outputs);
  return true;
}

// One of the four parts of the paired weight, in one of its blades: a blade of w, with a sign.
typedef struct part {
  real *paired, *blade; // each (outputs, inputs, taps)
  int x_second, y_second;
  real sign;
} part;

static void add_part(const gann_convolution *conv, part p, bool to_weight) {
  const int64_t taps = conv->rows.taps * conv->columns.taps, inputs = conv->inputs;
  for (int64_t o = 0; o < conv->outputs; o++) {
    int64_t row = conv->y_blades > 1 ? paired_channel(o, p.y_second) : o;
    for (int64_t i = 0; i < inputs; i += HALF) {
      int64_t column = conv->x_blades > 1 ? paired_channel(i, p.x_second) : i;
      real *paired = p.paired + (row * paired_width(conv->x_blades, inputs) + column) * taps;
      real *blade = p.blade + (o * inputs + i) * taps;
      real *to = to_weight ? blade : paired, *from = to_weight ? paired : blade;
      for (int64_t n = 0; n < gann_min(HALF, inputs - i) * taps; n++) to[n] += p.sign * from[n];
    }
  }
}

// Adds each blade of the weight to its parts of the paired one, or the other way round.
static void add_parts(const gann_convolution *conv, const gann_tensor *paired,
                      const gann_tensor *weight, bool to_weight) {
  const gann_algebra *algebra = conv->algebra;
  const int8_t *places = &algebra->pairs[0][0];
  int64_t size = gann_numel(weight) / algebra->blades;
  int64_t paired_size = gann_numel(paired) / algebra->half->blades;
  for (int left = 0; left < 2; left++) { // w, and then e w
    for (int blade = 0; blade < algebra->blades; blade++) {
      gann_unit_product entry = algebra->table[algebra->pairs[0][left]][blade];
      int64_t place = (const int8_t *)memchr(places, entry.blade, algebra->blades) - places;
      int right = (int)(place % 2);
      part p = {(real *)gann_data(paired) + place / 2 * paired_size,
                (real *)gann_data(weight) + blade * size, conv->adjoint ? right : left,
                conv->adjoint ? left : right, entry.sign};
      if (p.x_second < conv->x_blades && p.y_second < conv->y_blades) add_part(conv, p, to_weight);
    }
  }
}

static gann_convolution paired_of(const gann_convolution *conv) {
  gann_convolution paired = *conv;
  GANN_VARIANT(gann_pair_blades)(&paired, conv);
  return paired;
}

static int64_t weight_size(gann_convolution conv) {
  return conv.algebra->blades * conv.outputs * conv.inputs * conv.rows.taps * conv.columns.taps;
}

static gann_status make_paired(gann_tensor *out, const gann_tensor *weight, const void *conv) {
  GANN_TRY(gann_new_zeros(out, weight, GANN_SHAPE(weight_size(paired_of(conv)))));
  add_parts(conv, out, weight, false);
  return GANN_OK;
}

static gann_status pair_weight(gann_tensor *out, const gann_convolution *conv,
                               const gann_tensor *weight) {
  return GANN_VARIANT(gann_packed_weight)(out, weight, &(packing){make_paired, conv, {0}}, conv);
}

static gann_status convolve(const gann_tensor *y, const gann_convolution *conv,
                            const gann_tensor *x, const gann_tensor *weight,
                            const gann_tensor *bias_or_null) {
  GANN_AUTO gann_tensor paired_weight = {0};
  const gann_convolution paired = paired_of(conv);
  GANN_TRY(pair_weight(&paired_weight, conv, weight));
  return GANN_VARIANT(gann_run_engine)(y, &paired, conv, x, &paired_weight, bias_or_null);
}

static gann_status convolve_backward(const gann_conv_grads *grads, const gann_convolution *conv,
                                     const gann_tensor *grad_y, const gann_tensor *x,
                                     const gann_tensor *weight, const gann_tensor *y) {
  GANN_AUTO gann_tensor paired_weight = {0}, grad_paired = {0};
  const gann_convolution paired = paired_of(conv);
  if (grads->x) GANN_TRY(pair_weight(&paired_weight, conv, weight));
  if (grads->weight) GANN_TRY(gann_new(&grad_paired, grad_y, GANN_SHAPE(weight_size(paired))));
  gann_conv_grads wanted = {grads->x, gann_or_null(&grad_paired), grads->bias};
  GANN_TRY(GANN_VARIANT(gann_run_engine_backward)(&wanted, &paired, conv, grad_y, x,
                                                  gann_or_null(&paired_weight), y));
  if (!grads->weight) return GANN_OK;
  memset(gann_data(grads->weight), 0, gann_numel(grads->weight) * sizeof(real));
  add_parts(conv, &grad_paired, grads->weight, true);
  return GANN_OK;
}

const gann_linear_kernels GANN_VARIANT(gann_paired_linear) = {convolve, convolve_backward};
