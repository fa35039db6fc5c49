// The passes over y that no path does in registers: later steps, and the gradients of the rectifier
// and the bias.
#include "cpu/linear/output.h"

#include "core/memory.h"
#include "cpu/tensor/loops.h"

// Elements `at` to `at + count` of each tensor, through the tensor operations' own loops.
static void run_step(const gann_conv_step *step, real *input, int64_t at, int64_t count) {
  gann_run run = {
      .data = {(real *)step->result + at, input + at}, .step = {1, 1, 1}, .count = count};
  if (step->kind == GANN_STEP_ADD) {
    run.data[2] = (real *)step->operand + at;
    GANN_VARIANT(gann_binary_loops)
        .value(&run, &(gann_binary_function){.op = GANN_ADD, .alpha = 1});
  } else {
    GANN_VARIANT(gann_unary_loops).value(&run, (void *)&step->function);
  }
}

static void run_affine(const gann_convolution *conv, const gann_conv_step *step, const real *input,
                       gann_span cells) {
  int64_t filters = conv->groups * conv->outputs, plane = gann_output_cells(conv) * filters;
  int blades = conv->y_blades, sources = step->mixes_blades ? blades : 1;
  for (int64_t at = cells.first * filters; at < cells.end * filters; at += filters) {
    for (int64_t o = 0; o < filters; o += LANES) {
      vec values[GANN_MAX_BLADES];
      const real *factors = (const real *)step->operand + o;
      for (int b = 0; b < blades; b++)
        values[b] = vec_load_up_to(input + b * plane + at + o, filters - o);
      for (int b = 0; b < blades; b++, factors += (sources + 1) * filters) {
        vec sum = vec_load_up_to(factors + sources * filters, filters - o);
        for (int from = 0; from < sources; from++)
          sum += vec_load_up_to(factors + from * filters, filters - o) *
                 values[step->mixes_blades ? from : b];
        vec_store_up_to((real *)step->result + b * plane + at + o, sum, filters - o);
      }
    }
  }
}

void GANN_VARIANT(gann_finish_cells)(const gann_convolution *conv, real *y, int first,
                                     gann_span cells) {
  int64_t filters = conv->groups * conv->outputs, count = (cells.end - cells.first) * filters;
  for (int n = first; n < conv->step_count; n++) {
    const gann_conv_step *step = &conv->steps[n];
    real *input = n == first ? y : step[-1].result;
    if (step->kind == GANN_STEP_AFFINE) run_affine(conv, step, input, cells);
    for (int64_t blade = 0; step->kind != GANN_STEP_AFFINE && blade < conv->y_blades; blade++)
      run_step(step, input, (blade * gann_output_cells(conv) + cells.first) * filters, count);
  }
}

enum { BLOCK_CELLS = 128, PIECE_ELEMENTS = 4096 };

void GANN_VARIANT(gann_finish_output)(const gann_convolution *conv, real *y, int first) {
  if (first == conv->step_count) return;
  gann_span cells = {0, gann_output_cells(conv)};
  int64_t size = conv->y_blades * cells.end * conv->groups * conv->outputs;
  int64_t pieces = gann_min(cells.end, gann_ceil_div(size, PIECE_ELEMENTS));
  GANN_PARALLEL_FOR(
      gann_threads_for(size), piece, pieces,
      GANN_VARIANT(gann_finish_cells)(conv, y, first, gann_share(cells, piece, pieces)));
}

// Block n of the cells, counted through the blades.
static void undo_block(real *block_sums, real *masked_or_null, const gann_convolution *conv,
                       output_gradient from, int64_t n) {
  int64_t filters = conv->groups * conv->outputs, pitch = gann_round_up(filters, LANES);
  int64_t cells = gann_output_cells(conv), blocks = gann_ceil_div(cells, BLOCK_CELLS);
  real *sums = memset(block_sums + n * pitch, 0, pitch * sizeof(real)),
       slope = (real)gann_conv_slope(conv);
  int64_t first = n % blocks * BLOCK_CELLS;
  for (int64_t cell = first; cell < gann_min(cells, first + BLOCK_CELLS); cell++) {
    int64_t at = (n / blocks * cells + cell) * filters;
    for (int64_t o = 0; o < filters; o += LANES) {
      vec v = load_gradient(&from, at + o, (lane_map){filters - o, 0}, slope);
      if (masked_or_null) vec_store_up_to(masked_or_null + at + o, v, filters - o);
      vec_add_to(sums + o, v, LANES);
    }
  }
}

gann_status GANN_VARIANT(gann_undo_output)(const real **grad, real **owned,
                                           const gann_tensor *grad_bias_or_null,
                                           const gann_convolution *conv, const gann_tensor *grad_y,
                                           const gann_tensor *y_or_null) {
  const output_gradient from = {gann_data(grad_y), gann_data_or_null(y_or_null), NULL};
  if (y_or_null) GANN_ALLOC(*owned, gann_numel(grad_y));
  real *masked = *owned;
  *grad = masked ? masked : from.grad;
  if (!masked && !grad_bias_or_null) return GANN_OK;

  int64_t filters = conv->groups * conv->outputs, pitch = gann_round_up(filters, LANES);
  int64_t blocks = gann_ceil_div(gann_output_cells(conv), BLOCK_CELLS);
  GANN_AUTO_FREE real *block_sums = NULL;
  GANN_ALLOC(block_sums, conv->y_blades * blocks * pitch);
  GANN_PARALLEL_FOR(gann_threads_for(gann_numel(grad_y)), n, conv->y_blades * blocks,
                    undo_block(block_sums, masked, conv, from, n));

  real *grad_bias = gann_data_or_null(grad_bias_or_null);
  for (int64_t blade = 0; grad_bias && blade < conv->algebra->blades; blade++) {
    for (int64_t o = 0; o < filters; o++) {
      double total = 0;
      for (int64_t n = 0; blade < conv->y_blades && n < blocks; n++) {
        total += block_sums[(blade * blocks + n) * pitch + o];
      }
      grad_bias[blade * filters + o] = (real)total;
    }
  }
  return GANN_OK;
}
