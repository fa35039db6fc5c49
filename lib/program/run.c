// Runs a program. Each value is freed after its last use, so the next result takes over its block
// while that is still in cache.
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "core/node.h"
#include "core/threads.h"
#include "cpu/cpu.h"
#include "gann/linear.h"
#include "gann/spn.h"
#include "gann/tree.h"
#include "program/program.h"

void gann_value_release(gann_value *value) {
  switch (value->kind) {
  case GANN_TENSOR_VALUE: gann_release(&value->tensor); return;
  case GANN_ALGEBRA_VALUE: gann_algebra_release(value->object); break;
  case GANN_CIRCUIT_VALUE: gann_circuit_release(value->object); break;
  case GANN_FOREST_VALUE: gann_forest_release(value->object); break;
  }
  value->object = NULL;
}

// All that one run changes.
typedef struct run {
  const gann_program *program;
  int64_t batch;
  gann_value *values; // from the first input on; NULL while the program loads
  char *frame;
} run;

static gann_value_plan *plan_of(const run *state, int64_t value) {
  return (gann_value_plan *)state->program->values.items + value;
}

static gann_value *value_of(const run *state, int64_t value) {
  gann_value_plan *plan = plan_of(state, value);
  return plan->is_constant ? &plan->constant : &state->values[value - state->program->first_input];
}

static double evaluate(gann_linear number, int64_t batch) {
  return number.base + number.slope * (double)batch;
}

// Frees the value of patch `index`, if no later patch needs it.
static void finish_with(const run *state, const gann_patch *patch, int64_t index) {
  const gann_value_plan *plan = plan_of(state, patch->value);
  if (!plan->is_constant && plan->last_patch == index)
    gann_value_release(value_of(state, patch->value));
}

static gann_status apply_patch(const run *state, int64_t index, gann_tensor *spent) {
  const gann_patch *patch = (const gann_patch *)state->program->patches.items + index;
  void *at = state->frame + patch->offset;
  if (patch->kind == GANN_TYPE_POINTER) {
    *(void **)at = state->frame + patch->target;
  } else if (patch->kind == GANN_TYPE_NUMBER) {
    *(double *)at = evaluate(patch->number, state->batch);
  } else if (patch->kind == GANN_TYPE_SIZE) {
    double size = evaluate(patch->number, state->batch);
    GANN_CHECK(fabs(size) <= 0x1p53, "the size %g is too large", size);
    *(int64_t *)at = (int64_t)size;
  } else {
    gann_value *value = value_of(state, patch->value);
    bool is_result = patch->kind == GANN_TYPE_RESULT, is_tensor = value->kind == GANN_TENSOR_VALUE;
    GANN_CHECK(is_result || !is_tensor || gann_is_live(&value->tensor),
               "value %" PRId64 " was never made", patch->value);
    *(void **)at = is_tensor ? &value->tensor : is_result ? &value->object : value->object;
    if (patch->kind != GANN_TYPE_SPENT) return GANN_OK;
    gann_alias(spent, &value->tensor);
    finish_with(state, patch, index);
    *(void **)at = spent;
  }
  return GANN_OK;
}

static gann_status run_instruction(const run *state, const gann_instruction *instruction) {
  const gann_program *program = state->program;
  GANN_AUTO gann_tensor spent = {0};
  memcpy(state->frame, (char *)program->frames.items + instruction->frame,
         instruction->frame_bytes);
  for (int64_t i = instruction->first_patch; i < instruction->end_patch; i++)
    GANN_TRY(apply_patch(state, i, &spent));
  GANN_TRY(instruction->function->call(state->frame));
  for (int64_t i = instruction->first_patch; i < instruction->end_patch; i++) {
    const gann_patch *patch = (const gann_patch *)program->patches.items + i;
    if (patch->kind == GANN_TYPE_VALUE || patch->kind == GANN_TYPE_RESULT)
      finish_with(state, patch, i);
  }
  return GANN_OK;
}

gann_status gann_run_constant(gann_program *program, const gann_instruction *instruction) {
  GANN_AUTO_FREE char *frame = NULL;
  GANN_ALLOC(frame, instruction->frame_bytes);
  run state = {.program = program, .frame = frame};
  plan_of(&state, program->values.count - 1)->is_constant = true;
  return run_instruction(&state, instruction);
}

static const gann_input_plan *input_of(const gann_program *program, int index) {
  return (const gann_input_plan *)program->inputs.items + index;
}

// "(4 batch) x 3 x any"
static gann_status refuse_shape(const gann_input_plan *input, int index, const gann_tensor *x,
                                int64_t batch) {
  char text[GANN_MAX_DIMS * 56] = "no axes", *end = text;
  for (int axis = 0; axis < input->ndim; axis++) {
    gann_linear size = input->sizes[axis];
    if (axis > 0) end = stpcpy(end, " x ");
    if (isnan(size.base))
      end = stpcpy(end, "any");
    else if (size.slope == 0)
      end += sprintf(end, "%.0f", size.base);
    else if (size.base == 0)
      end += size.slope == 1 ? sprintf(end, "batch") : sprintf(end, "(%.0f batch)", size.slope);
    else
      end += sprintf(end, "(%.0f + %.0f batch)", size.base, size.slope);
  }
  GANN_CHECK(index == 0 || batch < 0,
             "input %d is %s, but the program takes %s, where the batch is %" PRId64, index + 1,
             GANN_SIZES(x), text, batch);
  return GANN_FAIL(GANN_INVALID, "input %d is %s, but the program takes %s", index + 1,
                   GANN_SIZES(x), text);
}

// Sets `batch`, if it is still negative and the input tells it.
static gann_status check_input(int64_t *batch, const gann_program *program, int index,
                               const gann_tensor *x) {
  const gann_input_plan *input = input_of(program, index);
  GANN_CHECK(x && gann_is_live(x), "input %d is not a tensor", index + 1);
  GANN_CHECK(x->dtype == input->dtype, "input %d is %s, but the program takes %s", index + 1,
             gann_dtype_name(x->dtype), gann_dtype_name(input->dtype));
  bool fits = x->shape.ndim == input->ndim;
  for (int axis = 0; fits && axis < input->ndim; axis++) {
    gann_linear size = input->sizes[axis];
    if (*batch < 0 && size.slope != 0)
      *batch = gann_max((x->shape.sizes[axis] - (int64_t)size.base) / (int64_t)size.slope, 0);
    fits = isnan(size.base) || evaluate(size, *batch) == (double)x->shape.sizes[axis];
  }
  return fits ? GANN_OK : refuse_shape(input, index, x, *batch);
}

// Leaves aliases of the results in `outputs`.
static gann_status run_all(gann_tensor *const *outputs, const run *state,
                           const gann_tensor *const *inputs) {
  const gann_program *program = state->program;
  for (int i = 0; i < program->inputs.count; i++) gann_detach(&state->values[i].tensor, inputs[i]);
  for (int64_t i = 0; i < program->instructions.count; i++)
    GANN_TRY(run_instruction(state, (const gann_instruction *)program->instructions.items + i));
  for (int i = 0; i < program->outputs.count; i++) {
    const gann_tensor *result = &value_of(state, ((int64_t *)program->outputs.items)[i])->tensor;
    GANN_CHECK(gann_is_live(result), "output %d was never made", i + 1);
    gann_alias(outputs[i], result);
  }
  return GANN_OK;
}

static gann_status own_output(gann_tensor *output) {
  if (gann_is_exclusive(output) && gann_is_contiguous(output)) return GANN_OK;
  GANN_AUTO gann_tensor shared = {0};
  gann_move(&shared, output);
  return gann_clone(output, &shared);
}

static gann_status run_batch(gann_tensor *const *outputs, const gann_program *program,
                             const gann_tensor *const *inputs, int64_t batch) {
  int64_t count = program->values.count - program->first_input;
  GANN_AUTO_FREE gann_value *values = NULL;
  GANN_AUTO_FREE char *frame = NULL;
  GANN_ALLOC(values, count);
  GANN_ALLOC(frame, program->largest_frame);
  run state = {program, batch, values, frame};
  for (int64_t i = 0; i < count; i++)
    values[i] = (gann_value){.kind = plan_of(&state, program->first_input + i)->constant.kind};

  bool was_recording = gann_set_recording(false);
  gann_status status = run_all(outputs, &state, inputs);
  for (int64_t i = 0; i < count; i++) gann_value_release(&values[i]);
  for (int i = 0; i < program->outputs.count && status == GANN_OK; i++)
    status = own_output(outputs[i]);
  gann_set_recording(was_recording);
  for (int i = 0; i < program->outputs.count && status != GANN_OK; i++) gann_release(outputs[i]);
  return status;
}

// Samples `start` to `end`. `tensors` receives the outputs, and then holds the inputs.
static gann_status run_piece(gann_tensor **tensors, const gann_program *program,
                             const gann_tensor *const *inputs, int64_t start, int64_t end) {
  gann_tensor **rows = tensors + program->outputs.count;
  for (int i = 0; i < program->inputs.count; i++) {
    gann_tensor view = gann_borrow_narrowed(inputs[i], 0, start, end - start);
    gann_alias(rows[i], &view);
  }
  return run_batch(tensors, program, (const gann_tensor *const *)rows, end - start);
}

// A batch that runs in pieces. `tensors` has `width` for each.
typedef struct cut_batch {
  const gann_program *program;
  const gann_tensor *const *inputs;
  gann_tensor **tensors;
  int64_t pieces, width, samples;
  uint64_t work; // see gann_begin_repeated_work
  bool failed;
} cut_batch;

static void run_piece_alone(cut_batch *cut, int64_t piece) {
  int64_t size = cut->samples / cut->pieces, longer = cut->samples % cut->pieces;
  int64_t start = piece * size + gann_min(piece, longer), end = start + size + (piece < longer);
  gann_begin_repeated_work(cut->work);
  gann_work_alone(true);
  if (run_piece(cut->tensors + piece * cut->width, cut->program, cut->inputs, start, end) !=
      GANN_OK)
    __atomic_store_n(&cut->failed, true, __ATOMIC_RELAXED);
  gann_work_alone(false);
  gann_end_repeated_work();
}

// Each thread takes an equal share of the samples, in one piece or several, and then all the
// threads work on the samples that are left over.
static bool run_pieces(cut_batch cut, int64_t batch) {
  int threads = gann_thread_count();
  cut.samples = batch - batch % threads;
  GANN_PARALLEL_FOR(threads, piece, cut.pieces, run_piece_alone(&cut, piece));
  return !cut.failed &&
         (cut.samples == batch || run_piece(cut.tensors + cut.pieces * cut.width, cut.program,
                                            cut.inputs, cut.samples, batch) == GANN_OK);
}

// 0 if the batch is to run whole.
static int64_t count_pieces(const gann_program *program, const gann_tensor *const *inputs,
                            int64_t batch) {
  int64_t threads = gann_thread_count(), share = batch / threads;
  if (program->piece_sizes[0] == 0 || share < program->piece_sizes[0]) return 0;
  for (int i = 0; i < program->inputs.count; i++)
    if (inputs[i]->device != GANN_CPU || gann_ndim(inputs[i]) == 0 ||
        gann_size(inputs[i], 0) != batch)
      return 0;
  int64_t pieces = threads * gann_ceil_div(share, program->piece_sizes[1]);
  return pieces > 1 && pieces < INT_MAX ? pieces : 0;
}

static gann_status run_in_pieces(gann_tensor *const *outputs, const gann_program *program,
                                 const gann_tensor *const *inputs, int64_t batch, uint64_t work) {
  int64_t pieces = count_pieces(program, inputs, batch);
  if (pieces == 0) return run_batch(outputs, program, inputs, batch);
  int64_t width = program->outputs.count + program->inputs.count;
  int parts = (int)pieces + (batch % gann_thread_count() > 0);
  GANN_AUTO_FREE gann_tensor *tensors = NULL;
  GANN_AUTO_FREE gann_tensor **pointers = NULL;
  GANN_ALLOC(tensors, parts * width);
  GANN_ALLOC(pointers, parts * width);
  for (int64_t i = 0; i < parts * width; i++)
    tensors[i] = (gann_tensor){0}, pointers[i] = &tensors[i];

  bool succeeded =
      run_pieces((cut_batch){program, inputs, pointers, pieces, width, .work = work}, batch);
  for (int i = 0; i < program->outputs.count && succeeded; i++) {
    for (int p = 0; p < parts; p++) pointers[p] = &tensors[p * width + i];
    succeeded = gann_cat(outputs[i], (const gann_tensor *const *)pointers, parts, 0) == GANN_OK &&
                own_output(outputs[i]) == GANN_OK;
  }
  for (int64_t i = 0; i < parts * width; i++) gann_release(&tensors[i]);
  if (succeeded) return GANN_OK;
  // The whole batch gives the failure's message to this thread, with the caller's shapes.
  for (int i = 0; i < program->outputs.count; i++) gann_release(outputs[i]);
  return run_batch(outputs, program, inputs, batch);
}

gann_status gann_program_run(gann_tensor *const *outputs, int output_count,
                             const gann_program *program, const gann_tensor *const *inputs,
                             int input_count) {
  GANN_CHECK(input_count == program->inputs.count && output_count == program->outputs.count,
             "the program has %" PRId64 " inputs and %" PRId64 " outputs, not %d and %d",
             program->inputs.count, program->outputs.count, input_count, output_count);
  int64_t batch = -1;
  for (int i = 0; i < input_count; i++) GANN_TRY(check_input(&batch, program, i, inputs[i]));
  GANN_CHECK(program->max_batch == 0 || (batch != 0 && batch <= program->max_batch),
             "the batch is %" PRId64 ", but the program was checked only from 1 to %" PRId64
             ", which the option max_batch sets",
             batch, program->max_batch);
  uint64_t work = gann_begin_repeated_work(0);
  gann_status status = run_in_pieces(outputs, program, inputs, batch < 0 ? 1 : batch, work);
  gann_end_repeated_work();
  return status;
}

int gann_program_input_count(const gann_program *program) { return (int)program->inputs.count; }
int gann_program_output_count(const gann_program *program) { return (int)program->outputs.count; }

gann_status gann_program_new_input(gann_tensor *out, const gann_program *program, int index,
                                   int64_t batch) {
  GANN_CHECK(index >= 0 && index < program->inputs.count, "the program has no input %" PRId64,
             (int64_t)index + 1);
  GANN_CHECK(batch >= 0, "the batch size cannot be %" PRId64, batch);
  const gann_input_plan *input = input_of(program, index);
  gann_shape shape = {.ndim = input->ndim};
  for (int axis = 0; axis < input->ndim; axis++)
    shape.sizes[axis] =
        isnan(input->sizes[axis].base) ? 1 : gann_truncate(evaluate(input->sizes[axis], batch));
  return gann_full(out, &shape, 0, input->dtype, GANN_CPU);
}
