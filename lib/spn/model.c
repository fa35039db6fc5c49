// Evaluating a circuit, and its gradient.
#include "spn/model.h"

#include <inttypes.h>

#include "core/memory.h"
#include "core/op.h"
#include "core/pass.h"
#include "gann/ops.h"

void gann_spn_run_release(gann_spn_run *run) {
  gann_release(&run->packed);
  gann_release(&run->x);
  gann_release(&run->workspace);
}

gann_status gann_spn_next_parameter(gann_tensor *out, const gann_tensor *vector,
                                    const gann_circuit *circuit, int index, int64_t *offset) {
  int64_t size;
  GANN_TRY(gann_count_elements(&size, &circuit->shapes[index]));
  gann_tensor part = gann_borrow_narrowed(vector, 0, *offset, size);
  *offset += size;
  return gann_view(out, &part, &circuit->shapes[index]);
}

// Where the tables start in `packed`: on a line of the cache.
static int64_t tables_start(const spn_graph *graph) {
  return gann_round_up(graph->parameter_count, 16);
}

static int64_t packed_size(const spn_graph *graph) {
  return tables_start(graph) + graph->table_size;
}

static gann_status gather_parameters(gann_tensor *out, const gann_circuit *circuit,
                                     const gann_tensor *const *parameters, int count,
                                     const gann_tensor *like) {
  for (int i = 0; i < count; i++) {
    GANN_TRY(gann_check_alike("spn", like, parameters[i]));
    GANN_TRY(gann_check_shape("spn", "a parameter", parameters[i], &circuit->shapes[i]));
  }
  GANN_TRY(gann_new(out, like, GANN_SHAPE(packed_size(&circuit->graph))));
  int64_t offset = 0;
  for (int i = 0; i < count; i++) {
    GANN_AUTO gann_tensor part = {0};
    GANN_TRY(gann_spn_next_parameter(&part, out, circuit, i, &offset));
    gann_tensor values = gann_borrow(parameters[i]);
    GANN_TRY(gann_copy(&part, &values));
  }
  return GANN_OK;
}

gann_status gann_spn_convert_data(gann_tensor *out, const gann_tensor *x,
                                  const gann_tensor *const *parameters, int count) {
  const gann_tensor *like = count > 0 && parameters[0] ? parameters[0] : x;
  GANN_TRY(gann_check_floating("spn", like));
  GANN_TRY(gann_convert(out, x, gann_is_floating(x->dtype) ? x->dtype : like->dtype, x->device));
  return gann_check_alike("spn", out, like);
}

static gann_status check_data(const spn_graph *graph, const gann_tensor *x) {
  const gann_shape *shape = &x->shape;
  if (graph->leaf_count > 0) {
    GANN_CHECK(shape->ndim == 2 && shape->sizes[1] == graph->columns,
               "spn: expected rows of %" PRId64 " features, got a tensor of %s", graph->columns,
               GANN_SIZES(x));
    return GANN_OK;
  }
  int64_t channels = graph->nodes[0].channels, scopes = graph->columns / channels;
  bool fits = shape->ndim == 3 ? shape->sizes[1] == scopes : shape->ndim == 2 && scopes == 1;
  GANN_CHECK(fits && shape->sizes[shape->ndim - 1] == channels,
             "spn: expected rows of %" PRId64 " scopes and %" PRId64
             " channels, got a tensor of %s",
             scopes, channels, GANN_SIZES(x));
  return GANN_OK;
}

static gann_status flatten_data(gann_tensor *out, const gann_circuit *circuit,
                                const gann_tensor *const *parameters, int count,
                                const gann_tensor *x) {
  GANN_TRY(check_data(&circuit->graph, x));
  gann_tensor values = gann_borrow(x);
  GANN_AUTO gann_tensor converted = {0}, dense = {0};
  GANN_TRY(gann_spn_convert_data(&converted, &values, parameters, count));
  GANN_TRY(gann_contiguous(&dense, &converted));
  return gann_view(out, &dense, GANN_SHAPE(x->shape.sizes[0], circuit->graph.columns));
}

gann_status gann_spn_connect(gann_spn_run *run, const gann_circuit *circuit) {
  // The uploaded arrays and the plan are caches, and no part of the circuit's meaning.
  gann_circuit *caches = (gann_circuit *)circuit;
  spn_array packed = gann_spn_array(&run->packed);
  run->model =
      (gann_spn_model){.on_device = {.parameters = packed,
                                     .tables = spn_slice(packed, tables_start(&circuit->graph), 1)},
                       .host_graph = &circuit->graph,
                       .plan = &caches->plans[run->packed.device],
                       .dtype = run->packed.dtype};
  run->pass = (gann_spn_pass){.model = &run->model, .x = &run->x};
  return gann_circuit_graph(&run->model.on_device.graph, caches, run->packed.device);
}

gann_status gann_spn_resume(gann_spn_run *run, const gann_circuit *circuit,
                            const gann_tensor *packed, const gann_tensor *x_or_null) {
  GANN_TRY(gann_check_floating("spn", packed));
  GANN_TRY(gann_check_shape("spn", "the packed parameters", packed,
                            GANN_SHAPE(packed_size(&circuit->graph))));
  GANN_CHECK(gann_is_contiguous(packed), "spn: the packed parameters must be contiguous");
  if (x_or_null) GANN_TRY(flatten_data(&run->x, circuit, &packed, 1, x_or_null));
  gann_alias(&run->packed, packed);
  return gann_spn_connect(run, circuit);
}

gann_status gann_spn_keep_packed(gann_circuit *circuit, const gann_tensor *const *parameters,
                                 int count) {
  if (count == 0 || circuit->kept_parameters) return GANN_OK;
  GANN_TRY(gann_spn_pack(&circuit->kept_packed, circuit, parameters, count));
  GANN_ALLOC(circuit->kept_parameters, count);
  for (int i = 0; i < count; i++) circuit->kept_parameters[i] = gann_borrow(parameters[i]);
  return GANN_OK;
}

static bool is_kept(const gann_circuit *circuit, const gann_tensor *const *parameters) {
  for (int i = 0; circuit->kept_parameters && i < circuit->shape_count; i++)
    if (!gann_is_same_view(parameters[i], &circuit->kept_parameters[i])) return false;
  return circuit->kept_parameters != NULL;
}

gann_status gann_spn_start(gann_spn_run *run, const gann_circuit *circuit,
                           const gann_tensor *const *parameters, int count,
                           const gann_tensor *x_or_null) {
  GANN_CHECK(count == circuit->shape_count, "spn: the circuit has %d parameter tensors, not %d",
             circuit->shape_count, count);
  for (int i = 0; i < count; i++) GANN_CHECK(parameters[i], "spn: parameter %d is missing", i + 1);
  GANN_CHECK(count > 0 || x_or_null, "spn: the circuit has no parameters");
  if (is_kept(circuit, parameters))
    return gann_spn_resume(run, circuit, &circuit->kept_packed, x_or_null);
  if (x_or_null) GANN_TRY(flatten_data(&run->x, circuit, parameters, count, x_or_null));
  const gann_tensor *like = x_or_null ? &run->x : parameters[0];
  GANN_TRY(gann_check_floating("spn", like));
  GANN_TRY(gather_parameters(&run->packed, circuit, parameters, count, like));
  GANN_TRY(gann_spn_connect(run, circuit));
  return GANN_RUN(like->device, gann_spn_prepare_kernel, &run->model);
}

gann_status gann_spn_run_forward(gann_tensor *out, gann_spn_run *run, bool for_backward) {
  const spn_graph *graph = run->model.host_graph;
  int64_t rows = run->x.shape.sizes[0];
  GANN_TRY(gann_new(out, &run->x,
                    graph->roots > 1 ? GANN_SHAPE(rows, graph->roots, graph->channels)
                                     : GANN_SHAPE(rows, graph->channels)));
  if (rows == 0) return GANN_OK;
  return GANN_RUN(out->device, gann_spn_forward_kernel, out, for_backward ? &run->workspace : NULL,
                  &run->pass);
}

gann_status gann_spn_run_backward(gann_tensor *statistics, gann_tensor *x_grad_or_null,
                                  gann_tensor *flows_or_null, const gann_spn_run *run,
                                  const gann_tensor *grad) {
  int64_t rows = run->x.shape.sizes[0];
  GANN_TRY(gann_new(statistics, &run->x, GANN_SHAPE(run->model.host_graph->table_size)));
  if (x_grad_or_null) GANN_TRY(gann_new(x_grad_or_null, &run->x, &run->x.shape));
  if (flows_or_null)
    GANN_TRY(gann_new(flows_or_null, &run->x, GANN_SHAPE(rows, run->model.host_graph->flow_count)));
  if (rows == 0) return gann_fill(statistics, 0);
  GANN_AUTO gann_tensor dense = {0};
  GANN_TRY(gann_contiguous(&dense, grad));
  return GANN_RUN(grad->device, gann_spn_backward_kernel, statistics, x_grad_or_null, flows_or_null,
                  &run->pass, &run->workspace, &dense);
}

typedef struct evaluation {
  gann_circuit *circuit;
  gann_random_key key; // for dropout
} evaluation;

// The inputs are x and then the parameters.
enum { PACKED, ROWS, KERNEL_WORKSPACE, WORKSPACE_COUNT };

static gann_status forward(const gann_call *call) {
  const evaluation *job = call->attributes;
  GANN_AUTO_RUN gann_spn_run run = {0};
  GANN_TRY(
      gann_spn_start(&run, job->circuit, call->inputs + 1, call->input_count - 1, call->inputs[0]));
  run.pass.key = job->key;
  GANN_TRY(gann_spn_run_forward(call->outputs[0], &run, call->node != NULL));
  gann_move(&call->workspace[PACKED], &run.packed);
  gann_move(&call->workspace[ROWS], &run.x);
  gann_move(&call->workspace[KERNEL_WORKSPACE], &run.workspace);
  return GANN_OK;
}

static gann_status backward(const gann_backward_call *call) {
  const evaluation *job = call->attributes;
  gann_spn_run run = {.packed = gann_borrow(&call->workspace[PACKED]),
                      .x = gann_borrow(&call->workspace[ROWS]),
                      .workspace = gann_borrow(&call->workspace[KERNEL_WORKSPACE])};
  GANN_TRY(gann_spn_connect(&run, job->circuit));
  run.pass.key = job->key;

  GANN_AUTO gann_tensor statistics = {0}, x_grad = {0}, grads = {0};
  GANN_TRY(
      gann_spn_run_backward(&statistics, call->grads[0] ? &x_grad : NULL, NULL, &run, call->grad));
  if (call->grads[0]) GANN_TRY(gann_view(call->grads[0], &x_grad, &call->inputs[0].shape));

  // The gradient may take the place of the parameters' copy, if no later pass will read that.
  if (call->task->is_final)
    gann_alias(&grads, &run.packed);
  else
    GANN_TRY(gann_new(&grads, &run.packed, GANN_SHAPE(job->circuit->graph.parameter_count)));
  GANN_TRY(GANN_RUN(grads.device, gann_spn_gradient_kernel, &grads, &run.model, &statistics));
  int64_t offset = 0;
  for (int i = 1; i < call->input_count; i++) {
    GANN_AUTO gann_tensor grad = {0};
    GANN_TRY(gann_spn_next_parameter(&grad, &grads, job->circuit, i - 1, &offset));
    if (call->grads[i]) gann_move(call->grads[i], &grad);
  }
  return GANN_OK;
}

static void retain_circuit(const void *attributes) {
  gann_circuit_retain(((const evaluation *)attributes)->circuit);
}

static void release_circuit(const void *attributes) {
  gann_circuit_release(((const evaluation *)attributes)->circuit);
}

GANN_OP(CIRCUIT) = {.name = "circuit",
                    .kind = GANN_ALLOCATES,
                    .attributes = GANN_ATTRIBUTES(evaluation, circuit, key),
                    .workspace_count = WORKSPACE_COUNT,
                    .forward = forward,
                    .backward = backward,
                    .retain = retain_circuit,
                    .release = release_circuit};

static gann_node query_history = {
    .rival = &CIRCUIT,
    .refusal = "spn.moments, posterior, mpe and between have no gradient; use spn.logLikelihood or "
               "spn.conditional, or :detach() the result"};

void gann_spn_mark_constant(gann_tensor *result, const gann_tensor *const *parameters, int count) {
  if (gann_will_record(parameters, count)) gann_end_history(result, &query_history);
}

gann_status gann_spn_fill_missing(gann_tensor *out, const gann_tensor *x,
                                  const gann_tensor *replacement) {
  GANN_AUTO gann_tensor observed = {0};
  GANN_TRY(gann_binary(&observed, GANN_EQ, x, x, 0));
  return gann_where(out, &observed, x, replacement);
}

// Makes each cell missing with probability `rate`.
static gann_status hide_cells(gann_tensor *out, const gann_tensor *x, double rate) {
  GANN_AUTO gann_tensor hidden = {0}, missing = {0};
  GANN_TRY(gann_new(&hidden, x, &x->shape));
  GANN_TRY(gann_randomize(&hidden, GANN_BERNOULLI, rate, 0));
  GANN_TRY(gann_full(&missing, GANN_SHAPE(1), NAN, x->dtype, x->device));
  return gann_where(out, &hidden, &missing, x);
}

gann_status gann_spn_forward(gann_tensor *out, const gann_circuit *circuit,
                             const gann_tensor *const *parameters, int count, const gann_tensor *x,
                             double leaf_dropout) {
  GANN_CHECK(leaf_dropout >= 0 && leaf_dropout < 1,
             "spn: dropout must be at least 0 and below 1, not %g", leaf_dropout);
  GANN_AUTO gann_tensor converted = {0}, thinned = {0};
  if (leaf_dropout > 0 && circuit->graph.leaf_count > 0) {
    GANN_TRY(gann_spn_convert_data(&converted, x, parameters, count));
    GANN_TRY(hide_cells(&thinned, &converted, leaf_dropout));
    x = &thinned;
  }

  GANN_CHECK(count == circuit->shape_count, "spn: the circuit has %d parameter tensors, not %d",
             circuit->shape_count, count);
  GANN_AUTO_FREE const gann_tensor **inputs = NULL;
  GANN_AUTO_FREE gann_tensor *constants = NULL;
  GANN_ALLOC(inputs, count + 1);
  GANN_ALLOC(constants, count);
  inputs[0] = x;
  for (int i = 0; i < count; i++) {
    bool is_constant = parameters[i] && !gann_circuit_learns(circuit, i);
    if (is_constant) constants[i] = gann_borrow(parameters[i]);
    inputs[i + 1] = is_constant ? &constants[i] : parameters[i];
  }
  evaluation job = {.circuit = (gann_circuit *)circuit};
  if (circuit->has_dropout) job.key = gann_next_random_key();
  return gann_apply(&(gann_call){.op = &CIRCUIT,
                                 .attributes = &job,
                                 .inputs = inputs,
                                 .input_count = count + 1,
                                 GANN_OUTPUTS(out)});
}
