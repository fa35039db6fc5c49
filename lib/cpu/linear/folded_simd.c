// For layers so narrow that a blade's channels leave most of a vector idle. Folds the blades into
// the channels, and runs one real convolution whose weight is the algebra's block matrix.
#include "core/memory.h"
#include "cpu/linear/engine.h"
#include "cpu/linear/packing.h"

enum { PIECE = 256 }; // cells that a thread folds at a time

static float ONE[] = {1};
static gann_scheme REAL_SCHEME = {
    {1, 1, 1}, {1, 1, 1}, {ONE, ONE, ONE}, 1, (gann_form_product[]){{{0, 0, 0}}}};
static const gann_algebra REALS = {
    .blades = 1,
    .table = {{{0, 1}}},
    .reduced_scheme = &REAL_SCHEME,
    .table_schemes = {{&REAL_SCHEME, &REAL_SCHEME}, {&REAL_SCHEME, &REAL_SCHEME}}};

gann_convolution GANN_VARIANT(gann_fold_blades)(const gann_convolution *conv) {
  gann_convolution folded = *conv;
  folded.algebra = &REALS;
  folded.x_blades = folded.y_blades = 1;
  folded.inputs *= conv->x_blades;
  folded.outputs *= conv->y_blades;
  return folded;
}

// A tensor that is (blades, cells, channels) apart, and (cells, blades, channels) folded. Each
// group of a pixel counts as a cell.
typedef struct folding {
  int64_t blades, cells, channels;
} folding;

static folding folding_of(const gann_convolution *conv, gann_role role) {
  int64_t input_cells = conv->batch * conv->rows.input * conv->columns.input;
  return role == GANN_ROLE_X
             ? (folding){conv->x_blades, input_cells * conv->groups, conv->inputs}
             : (folding){conv->y_blades, gann_output_cells(conv) * conv->groups, conv->outputs};
}

// With `spill`, moves whole vectors, which may run past the cell. The next cells overwrite the
// excess.
GANN_INLINE void move_cells(folding f, real *to, output_gradient from, real slope, gann_span cells,
                            bool to_folded, bool spill) {
  for (int64_t cell = cells.first; cell < cells.end; cell++) {
    for (int64_t blade = 0; blade < f.blades; blade++) {
      int64_t apart = (blade * f.cells + cell) * f.channels;
      int64_t folded = (cell * f.blades + blade) * f.channels;
      for (int64_t c = 0; c < f.channels; c += LANES) {
        int64_t count = spill ? LANES : f.channels - c;
        vec v = load_gradient(&from, (to_folded ? apart : folded) + c, (lane_map){count, 0}, slope);
        vec_store_up_to(to + (to_folded ? folded : apart) + c, v, count);
      }
    }
  }
}

GANN_INLINE void move_piece(folding f, real *to, output_gradient from, real slope, int64_t first,
                            bool to_folded) {
  int64_t end = gann_min(first + PIECE, f.cells);
  int64_t safe = gann_max(first, end - gann_ceil_div(LANES, f.channels));
  move_cells(f, to, from, slope, (gann_span){first, safe}, to_folded, true);
  move_cells(f, to, from, slope, (gann_span){safe, end}, to_folded, false);
}

GANN_INLINE void move(folding f, real *to, output_gradient from, real slope, bool to_folded) {
  GANN_PARALLEL_FOR(gann_threads_for(f.blades * f.cells * LANES), piece,
                    gann_ceil_div(f.cells, PIECE),
                    move_piece(f, to, from, slope, piece * PIECE, to_folded));
}

// A tensor for the folded form of `apart`: `apart` itself, if it has one blade.
static gann_status new_folded(gann_tensor *out, folding f, const gann_tensor *apart) {
  if (f.blades > 1) return gann_new(out, apart, &apart->shape);
  gann_alias(out, apart);
  return GANN_OK;
}

// Given the output `y`, it also takes a gradient back through the activation.
static gann_status fold(gann_tensor *out, folding f, const gann_tensor *apart,
                        const gann_tensor *y_or_null, double slope) {
  if (f.blades == 1 && !y_or_null) return new_folded(out, f, apart);
  GANN_TRY(gann_new(out, apart, &apart->shape));
  move(f, gann_data(out), (output_gradient){gann_data(apart), gann_data_or_null(y_or_null), NULL},
       (real)slope, true);
  return GANN_OK;
}

static void unfold(const gann_tensor *apart, folding f, const gann_tensor *folded) {
  if (f.blades == 1) return;
  move(f, gann_data(apart), (output_gradient){.grad = gann_data(folded)}, 1, false);
}

// The block matrix is (groups, y_blades, outputs, x_blades, inputs, taps). Adds each term's blade
// of the weight to its block, or the other way round.
static void add_blocks(const gann_convolution *conv, real *blocks, real *weight, bool to_weight) {
  gann_blade_term terms[GANN_MAX_BLADE_TERMS];
  int count = gann_conv_terms(terms, conv);
  int64_t size = conv->inputs * conv->rows.taps * conv->columns.taps;
  int64_t filters = conv->groups * conv->outputs;
  for (const gann_blade_term *term = terms; term < terms + count; term++) {
    for (int64_t filter = 0; filter < filters; filter++) {
      int64_t group = filter / conv->outputs, output = filter % conv->outputs;
      int64_t row = (group * conv->y_blades + term->blade[GANN_ROLE_Y]) * conv->outputs + output;
      real *part = blocks + (row * conv->x_blades + term->blade[GANN_ROLE_X]) * size;
      real *blade = weight + (term->blade[GANN_ROLE_W] * filters + filter) * size;
      real *to = to_weight ? blade : part, *from = to_weight ? part : blade, sign = term->sign;
      for (int64_t i = 0; i < size; i++) to[i] += sign * from[i];
    }
  }
}

static int64_t block_matrix_size(const gann_convolution *conv, const gann_tensor *weight) {
  return gann_numel(weight) / conv->algebra->blades * conv->x_blades * conv->y_blades;
}

static gann_status make_blocks(gann_tensor *blocks, const gann_tensor *weight, const void *conv) {
  GANN_TRY(gann_new_zeros(blocks, weight, GANN_SHAPE(block_matrix_size(conv, weight))));
  add_blocks(conv, gann_data(blocks), gann_data(weight), false);
  return GANN_OK;
}

static gann_status expand(gann_tensor *blocks, const gann_convolution *conv,
                          const gann_tensor *weight) {
  return GANN_VARIANT(gann_packed_weight)(blocks, weight, &(packing){make_blocks, conv, {0}}, conv);
}

static folding bias_folding(const gann_convolution *conv) {
  return (folding){conv->y_blades, conv->groups, conv->outputs};
}

static gann_status convolve(const gann_tensor *y, const gann_convolution *conv,
                            const gann_tensor *x, const gann_tensor *weight,
                            const gann_tensor *bias_or_null) {
  GANN_AUTO gann_tensor input = {0}, blocks = {0}, bias = {0}, output = {0};
  GANN_TRY(fold(&input, folding_of(conv, GANN_ROLE_X), x, NULL, 1));
  GANN_TRY(expand(&blocks, conv, weight));
  if (bias_or_null) GANN_TRY(fold(&bias, bias_folding(conv), bias_or_null, NULL, 1));
  GANN_TRY(new_folded(&output, folding_of(conv, GANN_ROLE_Y), y));
  gann_convolution folded = GANN_VARIANT(gann_fold_blades)(conv);
  // Steps have their operands in y's own layout, so all but a leading rectifier wait for it.
  gann_conv_step rectifier = gann_leading_rectifiers(conv) ? *conv->steps : (gann_conv_step){0};
  rectifier.result = gann_data(&output);
  if (conv->y_blades > 1) {
    folded.steps = &rectifier;
    folded.step_count = gann_leading_rectifiers(conv);
  }
  GANN_TRY(GANN_RUN(GANN_CPU, gann_convolve_kernel, &output, &folded, &input, &blocks,
                    bias_or_null ? &bias : NULL));
  unfold(y, folding_of(conv, GANN_ROLE_Y), &output);
  GANN_VARIANT(gann_finish_output)(conv, gann_data(y), folded.step_count);
  return GANN_OK;
}

static real *cleared(const gann_tensor *t) {
  return memset(gann_data(t), 0, gann_numel(t) * sizeof(real));
}

static gann_status convolve_backward(const gann_conv_grads *grads, const gann_convolution *conv,
                                     const gann_tensor *grad_y, const gann_tensor *x,
                                     const gann_tensor *weight, const gann_tensor *y) {
  GANN_AUTO gann_tensor grad = {0}, input = {0}, blocks = {0};
  GANN_AUTO gann_tensor grad_input = {0}, grad_blocks = {0}, grad_bias = {0};
  folding of_x = folding_of(conv, GANN_ROLE_X);
  GANN_TRY(fold(&grad, folding_of(conv, GANN_ROLE_Y), grad_y, y, gann_conv_slope(conv)));
  if (grads->x) GANN_TRY(expand(&blocks, conv, weight));
  if (grads->weight) GANN_TRY(fold(&input, of_x, x, NULL, 1));
  if (grads->weight)
    GANN_TRY(gann_new(&grad_blocks, grad_y, GANN_SHAPE(block_matrix_size(conv, grads->weight))));
  if (grads->x) GANN_TRY(new_folded(&grad_input, of_x, grads->x));
  if (grads->bias) cleared(grads->bias); // of blades that y lacks
  if (grads->bias) GANN_TRY(new_folded(&grad_bias, bias_folding(conv), grads->bias));

  gann_convolution folded = GANN_VARIANT(gann_fold_blades)(conv);
  folded.step_count = 0;
  gann_conv_grads wanted = {grads->x ? &grad_input : NULL, grads->weight ? &grad_blocks : NULL,
                            grads->bias ? &grad_bias : NULL};
  GANN_TRY(GANN_RUN(GANN_CPU, gann_convolve_backward_kernel, &wanted, &folded, &grad,
                    gann_or_null(&input), gann_or_null(&blocks), NULL));
  if (grads->x) unfold(grads->x, of_x, &grad_input);
  if (grads->weight) add_blocks(conv, gann_data(&grad_blocks), cleared(grads->weight), true);
  if (grads->bias) unfold(grads->bias, bias_folding(conv), &grad_bias);
  return GANN_OK;
}

const gann_linear_kernels GANN_VARIANT(gann_folded_linear) = {convolve, convolve_backward};
