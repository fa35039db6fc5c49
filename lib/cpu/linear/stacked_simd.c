// A dense layer as one BLAS product, which reads the weights where they lie:
//   pairs (x_blades cells, blades outputs) = x (x_blades cells, inputs) weight^T.
// The table then adds the pairs of blades up. With one blade, the pairs are y itself.
#include "core/memory.h"
#include "cpu/blas.h"
#include "cpu/linear/output.h"

// Adds each term's pairs to y, or y's gradient to each term's pairs.
static void apply_table(const gann_convolution *conv, real *pairs, real *y, bool to_pairs) {
  gann_blade_term terms[GANN_MAX_BLADE_TERMS];
  int count = gann_conv_terms(terms, conv);
  int64_t cells = gann_output_cells(conv), outputs = conv->outputs, blades = conv->algebra->blades;
  memset(to_pairs ? pairs : y, 0,
         (to_pairs ? conv->x_blades * blades : conv->y_blades) * cells * outputs * sizeof(real));
  for (int64_t cell = 0; cell < cells; cell++) {
    for (int n = 0; n < count; n++) {
      const int8_t *blade = terms[n].blade;
      real *pair =
          pairs + ((blade[GANN_ROLE_X] * cells + cell) * blades + blade[GANN_ROLE_W]) * outputs;
      real *row = y + (blade[GANN_ROLE_Y] * cells + cell) * outputs;
      real *to = to_pairs ? pair : row, *from = to_pairs ? row : pair, sign = terms[n].sign;
      for (int64_t o = 0; o < outputs; o += LANES) {
        vec_add_to(to + o, sign * vec_load_up_to(from + o, outputs - o), outputs - o);
      }
    }
  }
}

static void finish_output(const gann_convolution *conv, real *y, const real *bias_or_null) {
  int64_t cells = gann_output_cells(conv), outputs = conv->outputs;
  real slope = (real)conv->slope;
  if (!bias_or_null && slope == 1) return;
#pragma omp parallel for num_threads(gann_threads_for(conv->y_blades *cells *outputs))
  for (int64_t n = 0; n < conv->y_blades * cells; n++) {
    real *row = y + n * outputs;
    const real *bias = bias_or_null ? bias_or_null + n / cells * outputs : NULL;
    for (int64_t o = 0; o < outputs; o += LANES) {
      vec v = vec_load_up_to(row + o, outputs - o);
      if (bias) v += vec_load_up_to(bias + o, outputs - o);
      vec_store_up_to(row + o, activate(v, slope), outputs - o);
    }
  }
}

static gann_matrix by_rows(void *data, int64_t columns) { return (gann_matrix){data, columns, 1}; }
static gann_matrix transpose_of(void *data, int64_t columns) {
  return (gann_matrix){data, 1, columns};
}

static gann_status convolve(const gann_tensor *y, const gann_convolution *conv,
                            const gann_tensor *x, const gann_tensor *weight,
                            const gann_tensor *bias_or_null) {
  int64_t rows = conv->x_blades * gann_output_cells(conv), inputs = conv->inputs;
  int64_t filters = conv->algebra->blades * conv->outputs;
  GANN_AUTO_FREE real *pairs = NULL;
  if (conv->algebra->blades > 1) GANN_ALLOC(pairs, rows * filters);
  gann_threaded_gemm(&(gann_gemm){y->dtype, rows, filters, inputs, by_rows(gann_data(x), inputs),
                                  transpose_of(gann_data(weight), inputs),
                                  by_rows(pairs ? pairs : gann_data(y), filters), false});
  if (pairs) apply_table(conv, pairs, gann_data(y), false);
  finish_output(conv, gann_data(y), gann_data_or_null(bias_or_null));
  return GANN_OK;
}

static gann_status convolve_backward(const gann_conv_grads *grads, const gann_convolution *conv,
                                     const gann_tensor *grad_y, const gann_tensor *x,
                                     const gann_tensor *weight, const gann_tensor *y) {
  int64_t rows = conv->x_blades * gann_output_cells(conv), inputs = conv->inputs;
  int64_t filters = conv->algebra->blades * conv->outputs;
  GANN_AUTO_FREE real *masked = NULL, *pairs = NULL;
  const real *grad;
  GANN_TRY(GANN_VARIANT(gann_undo_output)(&grad, &masked, grads->bias, conv, grad_y, y));
  if (conv->algebra->blades > 1) {
    GANN_ALLOC(pairs, rows * filters);
    apply_table(conv, pairs, (real *)grad, true);
    grad = pairs;
  }
  if (grads->x) {
    gann_threaded_gemm(&(gann_gemm){
        weight->dtype, rows, inputs, filters, by_rows((real *)grad, filters),
        by_rows(gann_data(weight), inputs), by_rows(gann_data(grads->x), inputs), false});
  }
  if (grads->weight) {
    gann_threaded_gemm(&(gann_gemm){
        weight->dtype, filters, inputs, rows, transpose_of((real *)grad, filters),
        by_rows(gann_data(x), inputs), by_rows(gann_data(grads->weight), inputs), false});
  }
  return GANN_OK;
}

const gann_linear_kernels GANN_VARIANT(gann_stacked_linear) = {convolve, convolve_backward};
