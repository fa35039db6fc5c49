// The geometric convolution as it is defined: the reference for the tuned paths.
#include <string.h>

#include "core/memory.h"
#include "cpu/linear/paths.h"
#include "ops/formulas.h"

// The convolution is a sum of terms sign x[a] w[b] y[c]. Leaving one role out of each term, and
// adding the rest to that role's element, gives the output or a gradient.
typedef struct contraction {
  const gann_convolution *conv;
  gann_role target;
  double *values[GANN_ROLES];
} contraction;

// Adds the terms that join one input cell to one output cell through one tap.
static void join_cells(const contraction *c, gann_blade_term term, int64_t x_cell, int64_t y_cell,
                       int64_t tap) {
  const gann_convolution *conv = c->conv;
  int64_t filters = conv->groups * conv->outputs, taps = conv->rows.taps * conv->columns.taps;
  gann_role first = (c->target + 1) % GANN_ROLES, second = (c->target + 2) % GANN_ROLES;
  for (int64_t filter = 0; filter < filters; filter++) {
    int64_t group = filter / conv->outputs;
    for (int64_t i = 0; i < conv->inputs; i++) {
      int64_t at[GANN_ROLES] = {
          (x_cell * conv->groups + group) * conv->inputs + i,
          ((term.blade[GANN_ROLE_W] * filters + filter) * conv->inputs + i) * taps + tap,
          y_cell * filters + filter};
      c->values[c->target][at[c->target]] +=
          term.sign * c->values[first][at[first]] * c->values[second][at[second]];
    }
  }
}

static void join_images(const contraction *c, gann_blade_term term, int64_t sample) {
  const gann_conv_axis *rows = &c->conv->rows, *columns = &c->conv->columns;
  int64_t x_image = term.blade[GANN_ROLE_X] * c->conv->batch + sample;
  int64_t y_image = term.blade[GANN_ROLE_Y] * c->conv->batch + sample;
  for (int64_t cell = 0; cell < rows->output * columns->output; cell++) {
    for (int64_t tap = 0; tap < rows->taps * columns->taps; tap++) {
      int64_t row = cell / columns->output * rows->stride - rows->padding +
                    tap / columns->taps * rows->dilation;
      int64_t column = cell % columns->output * columns->stride - columns->padding +
                       tap % columns->taps * columns->dilation;
      if (row < 0 || row >= rows->input || column < 0 || column >= columns->input) continue;
      join_cells(c, term, (x_image * rows->input + row) * columns->input + column,
                 y_image * rows->output * columns->output + cell, tap);
    }
  }
}

static void contract(const contraction *c) {
  gann_blade_term terms[GANN_MAX_BLADE_TERMS];
  int count = gann_conv_terms(terms, c->conv);
  for (int n = 0; n < count; n++) {
    for (int64_t sample = 0; sample < c->conv->batch; sample++) join_images(c, terms[n], sample);
  }
}

static gann_status zeros_like(double **out, const gann_tensor *x) {
  GANN_ALLOC(*out, gann_numel(x));
  memset(*out, 0, gann_numel(x) * sizeof(double));
  return GANN_OK;
}

static gann_status widen(double **out, const gann_tensor *x_or_null) {
  if (!x_or_null) return GANN_OK;
  GANN_ALLOC(*out, gann_numel(x_or_null));
  return gann_to_doubles(x_or_null, *out);
}

static void store_all(const gann_tensor *out, const double *values) {
  void *data = gann_data(out);
  for (int64_t i = 0, count = gann_numel(out); i < count; i++) {
    gann_store(data, out->dtype, i, values[i]);
  }
}

// The bias that element `index` of y takes.
static int64_t bias_index(const gann_convolution *conv, int64_t index) {
  int64_t filters = conv->groups * conv->outputs;
  return index / (gann_output_cells(conv) * filters) * filters + index % filters;
}

static void map_affinely(const gann_convolution *conv, const gann_conv_step *step, gann_dtype dtype,
                         double *y) {
  int64_t filters = conv->groups * conv->outputs, plane = gann_output_cells(conv) * filters;
  int64_t blades = conv->y_blades, sources = step->mixes_blades ? blades : 1;
  for (int64_t i = 0; i < plane; i++) {
    double values[GANN_MAX_BLADES];
    for (int64_t b = 0; b < blades; b++) values[b] = y[b * plane + i];
    for (int64_t b = 0; b < blades; b++) {
      int64_t row = b * (sources + 1) * filters + i % filters;
      y[b * plane + i] = gann_load(step->operand, dtype, row + sources * filters);
      for (int64_t from = 0; from < sources; from++)
        y[b * plane + i] += gann_load(step->operand, dtype, row + from * filters) *
                            values[step->mixes_blades ? from : b];
    }
  }
}

static gann_status convolve(const gann_tensor *y, const gann_convolution *conv,
                            const gann_tensor *x, const gann_tensor *weight,
                            const gann_tensor *bias_or_null) {
  if (gann_has_depth(conv)) return GANN_UNSUPPORTED;
  GANN_AUTO_FREE double *inputs = NULL, *weights = NULL, *biases = NULL, *sums = NULL;
  GANN_TRY(widen(&inputs, x));
  GANN_TRY(widen(&weights, weight));
  GANN_TRY(widen(&biases, bias_or_null));
  GANN_TRY(zeros_like(&sums, y));
  contract(&(contraction){conv, GANN_ROLE_Y, {inputs, weights, sums}});
  for (int64_t i = 0, count = gann_numel(y); i < count; i++) {
    if (biases) sums[i] += biases[bias_index(conv, i)];
  }
  store_all(y, sums);
  for (const gann_conv_step *step = conv->steps; step < conv->steps + conv->step_count; step++) {
    if (step->kind == GANN_STEP_AFFINE) map_affinely(conv, step, y->dtype, sums);
    for (int64_t i = 0, count = gann_numel(y); i < count; i++) {
      if (step->kind == GANN_STEP_ADD) sums[i] += gann_load(step->operand, y->dtype, i);
      if (step->kind == GANN_STEP_ACTIVATE) sums[i] = gann_unary_value(step->function, sums[i]);
      gann_store(step->result, y->dtype, i, sums[i]);
    }
  }
  return GANN_OK;
}

static gann_status differentiate(const gann_tensor *grad_or_null, contraction c) {
  if (!grad_or_null) return GANN_OK;
  GANN_AUTO_FREE double *sums = NULL;
  GANN_TRY(zeros_like(&sums, grad_or_null));
  c.values[c.target] = sums;
  contract(&c);
  store_all(grad_or_null, sums);
  return GANN_OK;
}

static gann_status convolve_backward(const gann_conv_grads *grads, const gann_convolution *conv,
                                     const gann_tensor *grad_y, const gann_tensor *x,
                                     const gann_tensor *weight, const gann_tensor *y) {
  if (gann_has_depth(conv)) return GANN_UNSUPPORTED;
  GANN_AUTO_FREE double *inputs = NULL, *weights = NULL, *outputs = NULL, *seeds = NULL;
  GANN_AUTO_FREE double *bias_sums = NULL;
  GANN_TRY(widen(&inputs, x));
  GANN_TRY(widen(&weights, weight));
  GANN_TRY(widen(&outputs, y));
  GANN_ALLOC(seeds, gann_numel(grad_y));
  GANN_TRY(gann_to_doubles(grad_y, seeds));
  if (grads->bias) GANN_TRY(zeros_like(&bias_sums, grads->bias));
  for (int64_t i = 0, count = gann_numel(grad_y); i < count; i++) {
    if (outputs) seeds[i] = gann_unary_gradient(conv->steps->function, seeds[i], outputs[i]);
    if (bias_sums) bias_sums[bias_index(conv, i)] += seeds[i];
  }
  if (bias_sums) store_all(grads->bias, bias_sums);
  GANN_TRY(differentiate(grads->x, (contraction){conv, GANN_ROLE_X, {NULL, weights, seeds}}));
  return differentiate(grads->weight, (contraction){conv, GANN_ROLE_W, {inputs, NULL, seeds}});
}

const gann_linear_kernels gann_plain_linear = {convolve, convolve_backward};
