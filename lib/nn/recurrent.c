// One direction of one LSTM or GRU layer, in any algebra. cell_formulas.h has the formulae.
#include <inttypes.h>
#include <stdio.h>

#include "core/memory.h"
#include "core/op.h"
#include "gann/cuda.h"
#include "nn/linear.h"
#include "nn/recurrent_kernels.h"
#include "ops/expression.h"

typedef struct recurring {
  gann_cell cell;
  const gann_algebra *algebra;
  bool reverse;
} recurring;

enum { INPUT, INPUT_WEIGHT, HIDDEN_WEIGHT, INPUT_BIAS, HIDDEN_BIAS, FIRST_H, FIRST_C, LENGTHS };
enum { OUTPUT, LAST_H, LAST_C };
enum { STEPS, GATES, PREVIOUS, MEMORY, WORKSPACE_COUNT }; // STEPS is x, step by step

static int64_t last_size(const gann_tensor *x) { return x->shape.sizes[x->shape.ndim - 1]; }

static gann_status infer(const gann_call *call) {
  const gann_tensor *x = call->inputs[INPUT];
  int64_t rows = x->shape.sizes[0], units = last_size(call->inputs[HIDDEN_WEIGHT]);
  for (int i = LAST_H; i < call->output_count; i++)
    GANN_TRY(gann_lay_out(call->outputs[i], x, GANN_SHAPE(rows, units)));
  return gann_lay_out(call->outputs[OUTPUT], x, GANN_SHAPE(rows, x->shape.sizes[1], units));
}

// A contiguous (N inner, outer, width) from (N outer, inner, width).
static gann_status swap_batch_and_steps(gann_tensor *out, const gann_tensor *x, int blades) {
  int64_t outer = x->shape.sizes[0] / blades, inner = x->shape.sizes[1], width = x->shape.sizes[2];
  GANN_EXPRESSION(e);
  gann_term split = ex_reshape(e, x, GANN_SHAPE(blades, outer, inner, width));
  gann_term swapped = EX(e, gann_transpose, split, 1, 2);
  gann_term packed = EX(e, gann_packed, swapped);
  return ex_result(out, e, ex_reshape(e, packed, GANN_SHAPE(blades * inner, outer, width)));
}

static gann_recurrence kernel_call(const recurring *r, const gann_tensor *x,
                                   const gann_tensor *weight, const gann_tensor *workspace) {
  return (gann_recurrence){.cell = r->cell,
                           .algebra = r->algebra,
                           .batch = x->shape.sizes[0] / r->algebra->blades,
                           .steps = x->shape.sizes[1],
                           .units = last_size(weight),
                           .reverse = r->reverse,
                           .weight = weight,
                           .gates = &workspace[GATES],
                           .previous = gann_or_null(&workspace[PREVIOUS]),
                           .memory = gann_or_null(&workspace[MEMORY])};
}

static gann_status copy_or_clear(gann_tensor *to, const gann_tensor *from) {
  return from && from->storage ? gann_copy(to, from) : gann_fill(to, 0);
}

static gann_status forward(const gann_call *call) {
  const recurring *r = call->attributes;
  const gann_tensor *const *inputs = call->inputs, *x = inputs[INPUT];
  gann_tensor *workspace = call->workspace;
  GANN_AUTO gann_tensor weight = {0}, bias = {0};
  GANN_TRY(gann_packed(&weight, inputs[HIDDEN_WEIGHT]));
  GANN_TRY(gann_packed(&bias, inputs[HIDDEN_BIAS]));
  GANN_TRY(swap_batch_and_steps(&workspace[STEPS], x, r->algebra->blades));
  GANN_TRY(gann_dense(&workspace[GATES], r->algebra, &workspace[STEPS], inputs[INPUT_WEIGHT],
                      inputs[INPUT_BIAS], NULL));
  for (int i = PREVIOUS; i <= MEMORY && call->node; i++)
    GANN_TRY(gann_new(&workspace[i], x, &call->outputs[OUTPUT]->shape));
  for (int i = LAST_H; i < call->output_count; i++)
    GANN_TRY(copy_or_clear(call->outputs[i], inputs[FIRST_H + i - LAST_H]));
  for (int i = INPUT; i <= HIDDEN_WEIGHT; i++) gann_save_input(call, i);
  gann_save_input(call, LENGTHS);

  gann_recurrence job = kernel_call(r, x, &weight, workspace);
  job.starts_at_zero = !inputs[FIRST_H];
  job.bias = gann_or_null(&bias), job.lengths = inputs[LENGTHS];
  job.h = call->outputs[LAST_H], job.c = r->cell == GANN_LSTM ? call->outputs[LAST_C] : NULL;
  return GANN_RUN(x->device, gann_recur_kernel, call->outputs[OUTPUT], &job);
}

// The wanted gradients of the dense product of x and one of the weights, over all steps.
static gann_status dense_backward(const gann_backward_call *call, int weight_index,
                                  const gann_tensor *grad_x, const gann_tensor *grad,
                                  const gann_tensor *x) {
  const gann_algebra *algebra = ((const recurring *)call->attributes)->algebra;
  const int bias_index = weight_index - INPUT_WEIGHT + INPUT_BIAS;
  gann_conv_grads grads = {grad_x, call->grads[weight_index], call->grads[bias_index]};
  if (!grads.x && !grads.weight && !grads.bias) return GANN_OK;
  for (int i = weight_index; i <= bias_index; i += bias_index - weight_index)
    if (call->grads[i]) GANN_TRY(gann_new(call->grads[i], x, &call->inputs[i].shape));
  GANN_AUTO gann_tensor weight = {0};
  GANN_TRY(gann_packed(&weight, &call->inputs[weight_index]));
  gann_convolution product = {.algebra = algebra,
                              .x_blades = algebra->blades,
                              .y_blades = algebra->blades,
                              .batch = gann_numel(x) / last_size(x) / algebra->blades,
                              .groups = 1,
                              .inputs = last_size(x),
                              .outputs = last_size(grad)};
  product.depth = product.rows = product.columns = gann_single_cell();
  return gann_run_convolution_backward(&grads, &product, grad, x, &weight, NULL);
}

static gann_status backward(const gann_backward_call *call) {
  const recurring *r = call->attributes;
  const gann_tensor *x = &call->inputs[INPUT], *workspace = call->workspace;
  GANN_AUTO gann_tensor weight = {0}, grad_y = {0}, h = {0}, c = {0}, input = {0}, hidden = {0};
  GANN_TRY(gann_packed(&weight, &call->inputs[HIDDEN_WEIGHT]));
  GANN_TRY(gann_packed(&grad_y, gann_or_null(&call->grad[OUTPUT])));
  for (int i = LAST_H; i < call->output_count; i++) {
    GANN_TRY(gann_new(i == LAST_H ? &h : &c, x, &call->outputs[i].shape));
    GANN_TRY(copy_or_clear(i == LAST_H ? &h : &c, &call->grad[i]));
  }
  GANN_TRY(gann_new(&input, x, &workspace[GATES].shape));
  if (r->cell == GANN_GRU) GANN_TRY(gann_new(&hidden, x, &input.shape));

  gann_recurrence job = kernel_call(r, x, &weight, workspace);
  job.starts_at_zero = !call->grads[FIRST_H];
  job.lengths = gann_or_null(&call->inputs[LENGTHS]), job.h = &h, job.c = gann_or_null(&c);
  gann_gate_grads grads = {&input, gann_or_null(&hidden)};
  GANN_TRY(GANN_RUN(x->device, gann_recur_backward_kernel, &grads, &job, gann_or_null(&grad_y)));
  if (call->grads[FIRST_H]) gann_move(call->grads[FIRST_H], &h);
  if (call->grads[FIRST_C]) gann_move(call->grads[FIRST_C], &c);

  GANN_AUTO gann_tensor grad_steps = {0};
  if (call->grads[INPUT]) GANN_TRY(gann_new(&grad_steps, x, &workspace[STEPS].shape));
  GANN_TRY(
      dense_backward(call, HIDDEN_WEIGHT, NULL, grads.hidden ? &hidden : &input, job.previous));
  GANN_TRY(
      dense_backward(call, INPUT_WEIGHT, gann_or_null(&grad_steps), &input, &workspace[STEPS]));
  if (!call->grads[INPUT]) return GANN_OK;
  return swap_batch_and_steps(call->grads[INPUT], &grad_steps, r->algebra->blades);
}

// A mask (N batch, steps, 1) of the steps within each row's length.
static gann_term steps_within(gann_expression *e, gann_term lengths, const gann_tensor *x,
                              int blades) {
  int64_t batch = x->shape.sizes[0] / blades, steps = x->shape.sizes[1];
  gann_term counts = EX(e, gann_range, 1, (double)steps, 1, GANN_INT64);
  counts = ex_reshape(e, EX(e, gann_convert, counts, GANN_INT64, x->device), GANN_SHAPE(steps, 1));
  gann_term within = ex_binary(e, GANN_LE, counts, ex_reshape(e, lengths, GANN_SHAPE(batch, 1, 1)));
  within = EX(e, gann_expand, within, GANN_SHAPE(blades, batch, steps, 1));
  return ex_reshape(e, within, GANN_SHAPE(blades * batch, steps, 1));
}

// Gives step t's output, and replaces the state in the call's outputs.
static gann_status compose_step(gann_tensor *out, const gann_call *call,
                                const gann_tensor *products, const gann_tensor *within, int64_t t) {
  const recurring *r = call->attributes;
  const int64_t units = last_size(call->inputs[HIDDEN_WEIGHT]);
  GANN_EXPRESSION(e);
  gann_term h = call->outputs[LAST_H], gates[GANN_MAX_GATES] = {0}, state[2] = {0};
  gann_term p = EX(e, gann_select, products, 1, t);
  gann_term q = EX(e, gann_dense, r->algebra, h, call->inputs[HIDDEN_WEIGHT],
                   call->inputs[HIDDEN_BIAS], NULL);
  for (int g = 0; g < gann_gate_count(r->cell); g++) {
    gann_term hidden = EX(e, gann_narrow, q, 1, g * units, units);
    if (r->cell == GANN_GRU && g == 2) hidden = ex_mul(e, gates[0], hidden);
    gann_term sum = ex_add(e, EX(e, gann_narrow, p, 1, g * units, units), hidden);
    gates[g] = ex_unary(e, g == 2 ? GANN_TANH : GANN_SIGMOID, sum);
  }
  if (r->cell == GANN_GRU) {
    state[0] = ex_add(e, gates[2], ex_mul(e, gates[1], ex_sub(e, h, gates[2])));
  } else {
    state[1] = ex_add(e, ex_mul(e, gates[1], call->outputs[LAST_C]), ex_mul(e, gates[0], gates[2]));
    state[0] = ex_mul(e, gates[3], ex_unary(e, GANN_TANH, state[1]));
  }
  GANN_TRY(ex_result(out, e, EX(e, gann_unsqueeze, state[0], 1)));
  gann_term active = within ? EX(e, gann_select, within, 1, t) : NULL;
  for (int i = LAST_H; i < call->output_count; i++) {
    gann_term next = state[i - LAST_H];
    if (within) next = EX(e, gann_where, active, next, call->outputs[i]);
    gann_release(call->outputs[i]);
    GANN_TRY(ex_result(call->outputs[i], e, next));
  }
  return GANN_OK;
}

// x where a step is within its row's length, and 0 after, whatever x is there.
static gann_term clear_padding(gann_expression *e, gann_term x, gann_term within) {
  gann_term zero = EX(e, gann_new_zeros, x, &(gann_shape){0});
  return EX(e, gann_where, within, x, zero);
}

static gann_status compose(const gann_call *call) {
  const recurring *r = call->attributes;
  const gann_tensor *const *inputs = call->inputs, *x = inputs[INPUT];
  const gann_shape shape = call->outputs[OUTPUT]->shape;
  for (int i = LAST_H; i < call->output_count; i++) {
    const gann_tensor *first = inputs[FIRST_H + i - LAST_H];
    GANN_TRY(first
                 ? gann_clone(call->outputs[i], first)
                 : gann_new_zeros(call->outputs[i], x, GANN_SHAPE(shape.sizes[0], shape.sizes[2])));
  }
  GANN_EXPRESSION(e);
  gann_term products =
      EX(e, gann_dense, r->algebra, x, inputs[INPUT_WEIGHT], inputs[INPUT_BIAS], NULL);
  if (gann_numel(x) == 0)
    return ex_result(call->outputs[OUTPUT], e, EX(e, gann_narrow, products, 2, 0, shape.sizes[2]));
  gann_term within =
      inputs[LENGTHS] ? steps_within(e, inputs[LENGTHS], x, r->algebra->blades) : NULL;

  const int64_t steps = shape.sizes[1];
  GANN_AUTO_FREE gann_tensor *outputs = NULL;
  GANN_AUTO_FREE const gann_tensor **list = NULL;
  GANN_ALLOC(outputs, steps);
  GANN_ALLOC(list, steps);
  for (int64_t t = 0; t < steps; t++) outputs[t] = (gann_tensor){0}, list[t] = &outputs[t];
  for (int64_t done = 0; done < steps && e->status == GANN_OK; done++) {
    int64_t t = r->reverse ? steps - 1 - done : done;
    e->status = compose_step(&outputs[t], call, products, within, t);
  }
  gann_term y = EX(e, gann_cat, list, (int)steps, 1);
  for (int64_t t = 0; t < steps; t++) gann_release(&outputs[t]);
  return ex_result(call->outputs[OUTPUT], e, within ? clear_padding(e, y, within) : y);
}

static bool is_fused(const gann_call *call) {
  const gann_tensor *x = call->inputs[INPUT];
  return gann_numel(x) > 0 && gann_runs_tuned(x);
}

static void retain(const void *attributes) {
  gann_algebra_retain(((const recurring *)attributes)->algebra);
}

static void release(const void *attributes) {
  gann_algebra_release((gann_algebra *)((const recurring *)attributes)->algebra);
}

GANN_OP(RECUR) = {.name = "recur",
                  .attributes = GANN_ATTRIBUTES(recurring, cell, algebra, reverse),
                  .workspace_count = WORKSPACE_COUNT,
                  .infer = infer,
                  .forward = forward,
                  .backward = backward,
                  .compose = compose,
                  .is_fused = is_fused,
                  .retain = retain,
                  .release = release};

// With one blade, a weight or a bias may leave out the first of its sizes.
static gann_status check_part(const char *op, const char *what, const gann_tensor *part,
                              const gann_tensor *x, const gann_shape *shape) {
  if (!part) return GANN_OK;
  GANN_TRY(gann_check_alike(op, x, part));
  gann_shape flat = {shape->ndim - 1, {shape->sizes[1], shape->sizes[2]}};
  return gann_check_shape(op, what, part,
                          shape->sizes[0] == 1 && part->shape.ndim == flat.ndim ? &flat : shape);
}

static gann_status check(const char *op, const recurring *r, const gann_tensor *x,
                         const gann_cell_weights *w, const gann_tensor *h, const gann_tensor *c) {
  GANN_CHECK(r->cell == GANN_LSTM || r->cell == GANN_GRU, "there is no cell %d", r->cell);
  GANN_CHECK(w->input && w->hidden && w->input->shape.ndim > 0 && w->hidden->shape.ndim > 0 &&
                 gann_numel(w->hidden) > 0,
             "%s: the weights must be matrices with elements", op);
  const int64_t blades = r->algebra->blades, inputs = last_size(w->input);
  const int64_t units = last_size(w->hidden), gates = gann_gate_count(r->cell) * units;
  GANN_TRY(gann_check_floating(op, x));
  GANN_CHECK(x->shape.ndim == 3 && last_size(x) == inputs,
             "%s: the input is %s, but must be (batch, time, %" PRId64 ")", op, GANN_SIZES(x),
             inputs);
  GANN_TRY(gann_check_stacked(op, x, r->algebra->blades));
  GANN_TRY(check_part(op, "the input's weight", w->input, x, GANN_SHAPE(blades, gates, inputs)));
  GANN_TRY(check_part(op, "the state's weight", w->hidden, x, GANN_SHAPE(blades, gates, units)));
  GANN_TRY(check_part(op, "the input's bias", w->input_bias, x, GANN_SHAPE(blades, gates)));
  GANN_TRY(check_part(op, "the state's bias", w->hidden_bias, x, GANN_SHAPE(blades, gates)));
  GANN_CHECK(!c || r->cell == GANN_LSTM, "%s: its state is h alone", op);
  GANN_TRY(gann_check_alike(op, x, h));
  GANN_TRY(gann_check_alike(op, x, c));
  if (h) GANN_TRY(gann_check_shape(op, "the state h", h, GANN_SHAPE(x->shape.sizes[0], units)));
  return c ? gann_check_shape(op, "the state c", c, GANN_SHAPE(x->shape.sizes[0], units)) : GANN_OK;
}

// For lengths on the GPU, which the host does not wait for: a bad one becomes 0, and fails the next
// read.
static gann_status check_lengths_later(gann_tensor *out, const char *op, const gann_tensor *lengths,
                                       int64_t steps) {
  char message[128];
  snprintf(message, sizeof message,
           "%s: a length is {}, but must be a whole number from 0 to %" PRId64, op, steps);
  GANN_EXPRESSION(e);
  gann_term given = EX(e, gann_convert, lengths, GANN_FLOAT64, GANN_CUDA);
  gann_term whole =
      ex_indicator(e, GANN_EQ, given, ex_unary(e, GANN_FLOOR, ex_unary(e, GANN_ABS, given)));
  gann_term valid = ex_mul(e, whole, ex_indicator_with(e, GANN_LE, given, (double)steps));
  gann_term usable = ex_mask(e, given, valid);
  GANN_AUTO gann_tensor mask = {0};
  GANN_TRY(ex_result(&mask, e, EX(e, gann_convert, valid, GANN_UINT8, GANN_CUDA)));
  GANN_TRY(gann_cuda_expect(lengths, &mask, message));
  return gann_convert(out, usable, GANN_INT64, GANN_CUDA);
}

// Checks the lengths, and gives them as the kernels take them.
static gann_status read_lengths(gann_tensor *out, const char *op, const gann_tensor *lengths,
                                const gann_tensor *x, int blades) {
  const int64_t batch = x->shape.sizes[0] / blades, steps = x->shape.sizes[1];
  GANN_TRY(gann_check_shape(op, "the list of lengths", lengths, GANN_SHAPE(batch)));
  if (lengths->device == GANN_CUDA && x->device == GANN_CUDA)
    return check_lengths_later(out, op, lengths, steps);
  GANN_AUTO_FREE double *values = NULL;
  GANN_ALLOC(values, batch);
  GANN_TRY(gann_to_doubles(lengths, values));
  for (int64_t i = 0; i < batch; i++)
    GANN_CHECK(values[i] >= 0 && values[i] <= (double)steps &&
                   values[i] == (double)(int64_t)values[i],
               "%s: length %" PRId64 " is %g, but must be a whole number from 0 to %" PRId64, op,
               i + 1, values[i], steps);
  GANN_AUTO gann_tensor converted = {0};
  GANN_TRY(gann_convert(&converted, lengths, GANN_INT64, x->device));
  return gann_packed(out, &converted);
}

gann_status gann_recur(gann_tensor *y, gann_tensor *last_h, gann_tensor *last_c, gann_cell cell,
                       const gann_algebra *algebra, const gann_tensor *x,
                       const gann_cell_weights *weights, const gann_tensor *h_or_null,
                       const gann_tensor *c_or_null, const gann_tensor *lengths_or_null,
                       bool reverse) {
  const char *op = cell == GANN_LSTM ? "LSTM" : "GRU";
  recurring r = {cell, algebra, reverse};
  GANN_TRY(check(op, &r, x, weights, h_or_null, c_or_null));
  GANN_EXPRESSION(e);
  gann_term lengths = NULL;
  if (lengths_or_null) lengths = EX(e, read_lengths, op, lengths_or_null, x, algebra->blades);
  // A NaN in the padding would otherwise reach the weight's gradient.
  if (lengths && gann_numel(x) > 0)
    x = clear_padding(e, x, steps_within(e, lengths, x, algebra->blades));
  GANN_TRY(e->status);
  return gann_apply(
      &(gann_call){.op = &RECUR,
                   .attributes = &r,
                   GANN_INPUTS(x, weights->input, weights->hidden, weights->input_bias,
                               weights->hidden_bias, h_or_null, c_or_null, lengths),
                   .outputs = (gann_tensor *const[]){y, last_h, last_c},
                   .output_count = cell == GANN_LSTM ? 3 : 2});
}
