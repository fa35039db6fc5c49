// Exact queries, and the two halves of EM.
#include <inttypes.h>

#include "gann/autograd.h"
#include "gann/ops.h"
#include "spn/model.h"

static gann_status check_distribution(const gann_circuit *circuit) {
  GANN_CHECK(circuit->graph.leaf_count > 0, "spn: the model does not start with leaves");
  GANN_CHECK(circuit->graph.roots == 1,
             "spn: the model ends in %" PRId64 " scopes, but a distribution needs a root of one",
             circuit->graph.roots);
  return GANN_OK;
}

// The smallest or largest element, and its position from 1. NaN wins either way.
static gann_status find_extreme(double *value, double *position, const gann_tensor *x,
                                bool largest) {
  gann_tensor values = gann_borrow(x);
  GANN_AUTO gann_tensor vector = {0}, extreme = {0}, index = {0};
  GANN_TRY(gann_reshape(&vector, &values, GANN_SHAPE(gann_numel(x))));
  GANN_TRY(gann_extreme(&extreme, &index, &vector, 0, largest));
  GANN_TRY(gann_item(position, &index));
  return gann_item(value, &extreme);
}

static gann_status check_possible(const gann_tensor *log_likelihoods) {
  if (gann_numel(log_likelihoods) == 0) return GANN_OK;
  double least, row;
  GANN_TRY(find_extreme(&least, &row, log_likelihoods, false));
  GANN_CHECK(!isnan(least), "spn: row %.0f has no probability, since a parameter is not finite",
             row);
  GANN_CHECK(least > -INFINITY,
             "spn: row %.0f has probability zero; is a value outside its leaf's support?", row);
  return GANN_OK;
}

static gann_status check_classes(const gann_tensor *classes, int64_t rows, int64_t channels) {
  GANN_CHECK(classes->dtype == GANN_INT64, "spn: classes must be int64, not %s",
             gann_dtype_name(classes->dtype));
  int64_t count = gann_numel(classes);
  GANN_CHECK(count == 1 || count == rows,
             "spn: %" PRId64 " classes were given for %" PRId64 " rows", count, rows);
  for (int largest = 0; largest < 2 && count > 0; largest++) {
    double value, row;
    GANN_TRY(find_extreme(&value, &row, classes, largest));
    GANN_CHECK(value >= 1 && value <= (double)channels,
               "spn: the class of row %.0f is %.0f, outside 1 to %" PRId64, row, value, channels);
  }
  return GANN_OK;
}

// The log-weights of the root's channels, (rows, channels), for the rows of `like`.
static gann_status make_log_prior(gann_tensor *out, const gann_tensor *like, int64_t channels,
                                  const gann_tensor *classes_or_null) {
  int64_t rows = like->shape.sizes[0];
  if (!classes_or_null)
    return gann_full(out, GANN_SHAPE(rows, channels), -log((double)channels), like->dtype,
                     like->device);
  GANN_TRY(check_classes(classes_or_null, rows, channels));
  GANN_AUTO gann_tensor moved = {0}, column = {0}, never = {0}, certain = {0};
  GANN_TRY(gann_convert(&moved, classes_or_null, GANN_INT64, like->device));
  GANN_TRY(gann_reshape(&column, &moved, GANN_SHAPE(gann_numel(&moved), 1)));
  gann_tensor indices = gann_borrow_expanded(&column, GANN_SHAPE(rows, 1));
  GANN_TRY(gann_full(&never, GANN_SHAPE(rows, channels), -INFINITY, like->dtype, like->device));
  GANN_TRY(gann_new_zeros(&certain, like, &indices.shape));
  return gann_scatter(out, &never, 1, &indices, &certain, false);
}

// From the root's channels, the joint log-probabilities of each row and channel, and their total.
static gann_status mix_root(gann_tensor *joint, gann_tensor *total, const gann_tensor *root,
                            const gann_tensor *classes_or_null) {
  GANN_AUTO gann_tensor log_prior = {0};
  GANN_TRY(make_log_prior(&log_prior, root, root->shape.sizes[1], classes_or_null));
  GANN_TRY(gann_add(joint, root, &log_prior));
  return gann_logsumexp(total, joint, 1);
}

gann_status gann_spn_log_likelihood(gann_tensor *out, const gann_circuit *circuit,
                                    const gann_tensor *const *parameters, int count,
                                    const gann_tensor *x, const gann_tensor *classes_or_null) {
  GANN_TRY(check_distribution(circuit));
  GANN_AUTO gann_tensor root = {0}, joint = {0}, total = {0};
  GANN_TRY(gann_spn_forward(&root, circuit, parameters, count, x, 0));
  GANN_TRY(mix_root(&joint, &total, &root, classes_or_null));
  return gann_select(out, &total, 1, 0);
}

// Zero where the query contradicts the evidence, and otherwise one, for each row.
static gann_status find_agreement(gann_tensor *out, const gann_tensor *query,
                                  const gann_tensor *evidence) {
  GANN_AUTO gann_tensor above = {0}, below = {0}, differs = {0}, conflicts = {0}, zero = {0};
  GANN_TRY(gann_binary(&above, GANN_GT, query, evidence, 0));
  GANN_TRY(gann_binary(&below, GANN_LT, query, evidence, 0));
  GANN_TRY(gann_add(&differs, &above, &below));
  GANN_TRY(gann_sum(&conflicts, &differs, 1));
  GANN_TRY(gann_new_zeros(&zero, &conflicts, GANN_SHAPE(1)));
  GANN_AUTO gann_tensor agrees = {0};
  GANN_TRY(gann_binary(&agrees, GANN_EQ, &conflicts, &zero, 0));
  return gann_select(out, &agrees, 1, 0);
}

gann_status gann_spn_conditional(gann_tensor *out, const gann_circuit *circuit,
                                 const gann_tensor *const *parameters, int count,
                                 const gann_tensor *query, const gann_tensor *evidence,
                                 const gann_tensor *classes_or_null) {
  GANN_AUTO gann_tensor asked = {0}, given = {0}, marginal = {0};
  GANN_TRY(gann_spn_convert_data(&asked, query, parameters, count));
  GANN_TRY(gann_spn_convert_data(&given, evidence, parameters, count));
  GANN_TRY(gann_check_shape("spn", "the query", query, &evidence->shape));
  GANN_TRY(gann_spn_log_likelihood(&marginal, circuit, parameters, count, &given, classes_or_null));
  GANN_TRY(check_possible(&marginal));

  GANN_AUTO gann_tensor both = {0}, joint = {0}, ratio = {0}, agrees = {0}, never = {0};
  GANN_TRY(gann_spn_fill_missing(&both, &asked, &given));
  GANN_TRY(gann_spn_log_likelihood(&joint, circuit, parameters, count, &both, classes_or_null));
  GANN_TRY(gann_sub(&ratio, &joint, &marginal));
  GANN_TRY(find_agreement(&agrees, &asked, &given));
  GANN_TRY(gann_full(&never, GANN_SHAPE(1), -INFINITY, ratio.dtype, ratio.device));
  return gann_where(out, &agrees, &ratio, &never);
}

static gann_status add_log_prior(gann_tensor *root, const gann_tensor *prior) {
  GANN_TRY(gann_check_shape("spn", "the prior", prior, GANN_SHAPE(root->shape.sizes[1])));
  for (int largest = 0; largest < 2; largest++) {
    double weight, position;
    GANN_TRY(find_extreme(&weight, &position, prior, largest));
    GANN_CHECK(weight >= 0 && weight < INFINITY, "spn: the prior weight of class %.0f is %g",
               position, weight);
    GANN_CHECK(!largest || weight > 0, "spn: the prior weight of every class is 0");
  }
  GANN_AUTO gann_tensor weights = {0}, logs = {0};
  GANN_TRY(gann_convert(&weights, prior, root->dtype, root->device));
  GANN_TRY(gann_unary(&logs, GANN_LOG, &weights, 0, 0));
  return gann_binary_in_place(root, GANN_ADD, &logs, 1);
}

gann_status gann_spn_classify(gann_tensor *out, const gann_circuit *circuit,
                              const gann_tensor *const *parameters, int count, const gann_tensor *x,
                              const gann_tensor *prior_or_null) {
  GANN_TRY(check_distribution(circuit));
  GANN_AUTO gann_tensor joint = {0}, total = {0};
  GANN_TRY(gann_spn_forward(&joint, circuit, parameters, count, x, 0));
  if (prior_or_null) GANN_TRY(add_log_prior(&joint, prior_or_null));
  GANN_TRY(gann_logsumexp(&total, &joint, 1));
  GANN_TRY(check_possible(&total));
  return gann_sub(out, &joint, &total);
}

gann_status gann_spn_log_probability(gann_tensor *out, const gann_circuit *circuit,
                                     const gann_tensor *const *parameters, int count,
                                     const gann_tensor *x, const gann_tensor *classes_or_null,
                                     const gann_tensor *intervals) {
  GANN_TRY(check_distribution(circuit));
  GANN_AUTO_RUN gann_spn_run run = {0}, above = {0};
  GANN_TRY(gann_spn_start(&run, circuit, parameters, count, x));
  const int64_t rows = x->shape.sizes[0],
                each = intervals->shape.ndim == 4 ? intervals->shape.sizes[2] : 1;
  GANN_TRY(gann_check_shape("spn", "the intervals", intervals,
                            GANN_SHAPE(rows, x->shape.sizes[1], each, 3)));
  gann_tensor values = gann_borrow(intervals);
  GANN_AUTO gann_tensor moved = {0}, dense = {0};
  GANN_TRY(gann_convert(&moved, &values, GANN_FLOAT64, x->device));
  GANN_TRY(gann_contiguous(&dense, &moved));
  GANN_TRY(gann_new_zeros(&above.x, &run.x, GANN_SHAPE(rows, circuit->graph.flow_count)));
  if (rows > 0) GANN_TRY(GANN_RUN(x->device, gann_spn_events_kernel, &above.x, &run.pass, &dense));
  double least = 0, position;
  if (rows > 0 && circuit->graph.multivariate_width > 0)
    GANN_TRY(find_extreme(&least, &position, &above.x, false));
  GANN_CHECK(
      !isnan(least),
      "spn: a multivariate leaf has no distribution function, so its features take no range");

  const gann_circuit *rest = NULL;
  GANN_TRY(gann_circuit_above_leaves(&rest, (gann_circuit *)circuit));
  gann_alias(&above.packed, &run.packed);
  GANN_TRY(gann_spn_connect(&above, rest));
  GANN_AUTO gann_tensor root = {0}, joint = {0}, total = {0};
  GANN_TRY(gann_spn_run_forward(&root, &above, false));
  gann_spn_mark_constant(&root, parameters, count);
  GANN_TRY(mix_root(&joint, &total, &root, classes_or_null));
  return gann_select(out, &total, 1, 0);
}

gann_status gann_spn_complete(gann_tensor *out, const gann_circuit *circuit,
                              const gann_tensor *const *parameters, int count, const gann_tensor *x,
                              const gann_tensor *classes_or_null, bool most_probable) {
  GANN_TRY(check_distribution(circuit));
  GANN_AUTO_RUN gann_spn_run run = {0};
  GANN_TRY(gann_spn_start(&run, circuit, parameters, count, x));
  GANN_AUTO gann_tensor log_prior = {0}, scores = {0};
  GANN_TRY(make_log_prior(&log_prior, &run.x, circuit->graph.channels, classes_or_null));
  GANN_TRY(gann_new(&scores, &run.x, GANN_SHAPE(x->shape.sizes[0])));
  GANN_TRY(gann_clone(out, &run.x));
  if (gann_numel(x) == 0) return GANN_OK;
  if (!most_probable) run.pass.key = gann_next_random_key();
  GANN_TRY(GANN_RUN(x->device, gann_spn_complete_kernel, out, &scores, &run.pass, &log_prior,
                    most_probable));
  if (most_probable) gann_spn_mark_constant(out, parameters, count);
  return check_possible(&scores);
}

// The upward pass. `seeds`, (rows, channels), makes each flow of a downward pass the posterior
// probability of passing through its value, if `competition` is 1.
static gann_status find_seeds(gann_tensor *seeds, gann_tensor *log_likelihoods, gann_spn_run *run,
                              const gann_tensor *classes_or_null, double competition) {
  GANN_AUTO gann_tensor root = {0}, joint = {0}, total = {0};
  GANN_TRY(gann_spn_run_forward(&root, run, true));
  if (root.shape.sizes[1] == 1 && !classes_or_null) {
    GANN_TRY(check_possible(&root));
    GANN_TRY(gann_select(log_likelihoods, &root, 1, 0));
    return gann_full(seeds, &root.shape, 1, root.dtype, root.device);
  }
  GANN_TRY(mix_root(&joint, &total, &root, classes_or_null));
  GANN_TRY(check_possible(&total));
  GANN_TRY(gann_select(log_likelihoods, &total, 1, 0));

  // Dividing by the sum also undoes the rounding of a large total.
  GANN_AUTO gann_tensor sum = {0};
  GANN_TRY(gann_sub(seeds, &joint, &total));
  if (competition != 1) {
    GANN_AUTO gann_tensor tempered = {0}; // an impossible channel still gets nothing
    GANN_TRY(gann_scale(&tempered, seeds, fmax(competition, 1e-30)));
    gann_release(seeds);
    gann_move(seeds, &tempered);
  }
  GANN_TRY(gann_unary_in_place(seeds, GANN_EXP, 0, 0));
  GANN_TRY(gann_sum(&sum, seeds, 1));
  return gann_binary_in_place(seeds, GANN_DIV, &sum, 0);
}

// The `summarize` kernel's result, and the same columns of the data as (rows, features, 1). Both
// are float64.
static gann_status summarize(gann_tensor *out, gann_tensor *cells, const gann_circuit *circuit,
                             const gann_tensor *const *parameters, int count, const gann_tensor *x,
                             const gann_tensor *classes_or_null, const gann_tensor *points_or_null,
                             const gann_tensor *columns_or_null) {
  GANN_TRY(check_distribution(circuit));
  GANN_AUTO_RUN gann_spn_run run = {0};
  GANN_TRY(gann_spn_start(&run, circuit, parameters, count, x));
  GANN_AUTO gann_tensor moved = {0}, columns = {0}, chosen = {0}, wide = {0};
  if (columns_or_null) {
    GANN_TRY(gann_convert(&moved, columns_or_null, columns_or_null->dtype, x->device));
    GANN_TRY(gann_contiguous(&columns, &moved));
    GANN_TRY(gann_index(&chosen, &run.x, 1, &columns));
  }
  GANN_TRY(gann_convert(&wide, columns_or_null ? &chosen : &run.x, GANN_FLOAT64, x->device));
  GANN_TRY(gann_unsqueeze(cells, &wide, 2));

  GANN_AUTO gann_tensor seeds = {0}, log_likelihoods = {0}, statistics = {0}, flows = {0};
  GANN_TRY(find_seeds(&seeds, &log_likelihoods, &run, classes_or_null, 1));
  GANN_TRY(gann_spn_run_backward(&statistics, NULL, &flows, &run, &seeds));
  int64_t width = points_or_null ? gann_numel(points_or_null) : 3;
  GANN_TRY(gann_new_zeros(out, &wide, GANN_SHAPE(wide.shape.sizes[0], wide.shape.sizes[1], width)));
  gann_spn_mark_constant(out, parameters, count);
  if (gann_numel(out) == 0) return GANN_OK;
  return GANN_RUN(x->device, gann_spn_summarize_kernel, out, &run.pass, &flows, points_or_null,
                  columns_or_null ? &columns : NULL);
}

gann_status gann_spn_posterior(gann_tensor *out, const gann_circuit *circuit,
                               const gann_tensor *const *parameters, int count,
                               const gann_tensor *x, const gann_tensor *classes_or_null,
                               const gann_tensor *points, const gann_tensor *columns_or_null) {
  GANN_CHECK(points->shape.ndim == 1, "spn: the values must be a vector, not %s",
             GANN_SIZES(points));
  GANN_CHECK(count > 0 && parameters[0], "spn: the model does not start with leaves");
  gann_dtype dtype = parameters[0]->dtype;
  gann_tensor values = gann_borrow(points);
  GANN_AUTO gann_tensor moved = {0}, dense = {0}, summary = {0}, cells = {0};
  GANN_TRY(gann_convert(&moved, &values, dtype, x->device));
  GANN_TRY(gann_contiguous(&dense, &moved));
  GANN_TRY(summarize(&summary, &cells, circuit, parameters, count, x, classes_or_null, &dense,
                     columns_or_null));

  GANN_AUTO gann_tensor wide = {0}, matches = {0}, certain = {0};
  GANN_TRY(gann_convert(&wide, &dense, GANN_FLOAT64, x->device));
  GANN_TRY(gann_binary(&matches, GANN_EQ, &cells, &wide, 0));
  GANN_TRY(gann_convert(&certain, &matches, dtype, x->device));
  GANN_TRY(gann_convert(out, &summary, dtype, x->device));
  return gann_binary_in_place(out, GANN_ADD, &certain, 1);
}

gann_status gann_spn_moments(gann_tensor *mean, gann_tensor *variance, const gann_circuit *circuit,
                             const gann_tensor *const *parameters, int count, const gann_tensor *x,
                             const gann_tensor *classes_or_null) {
  GANN_AUTO gann_tensor summary = {0}, cells = {0}, first = {0}, second = {0};
  GANN_TRY(summarize(&summary, &cells, circuit, parameters, count, x, classes_or_null, NULL, NULL));
  GANN_TRY(gann_select(&first, &summary, 2, 1));
  GANN_TRY(gann_select(&second, &summary, 2, 2));

  GANN_AUTO gann_tensor observed = {0}, filled = {0}, converted = {0};
  GANN_TRY(gann_select(&observed, &cells, 2, 0));
  GANN_TRY(gann_spn_fill_missing(&filled, &observed, &first));
  GANN_TRY(gann_convert(mean, &filled, parameters[0]->dtype, x->device));
  GANN_TRY(gann_convert(&converted, &second, parameters[0]->dtype, x->device));
  return gann_contiguous(variance, &converted);
}

gann_status gann_spn_pack(gann_tensor *packed, const gann_circuit *circuit,
                          const gann_tensor *const *parameters, int count) {
  GANN_AUTO_RUN gann_spn_run run = {0};
  GANN_TRY(gann_spn_start(&run, circuit, parameters, count, NULL));
  gann_move(packed, &run.packed);
  return GANN_OK;
}

static gann_status scatter_parameters(const gann_tensor *const *parameters, int count,
                                      const gann_circuit *circuit, const gann_tensor *vector) {
  int64_t offset = 0;
  for (int i = 0; i < count; i++) {
    GANN_AUTO gann_tensor part = {0};
    GANN_TRY(gann_spn_next_parameter(&part, vector, circuit, i, &offset));
    if (!parameters[i] || !gann_circuit_learns(circuit, i)) continue;
    gann_tensor values = gann_borrow(parameters[i]);
    GANN_TRY(gann_copy(&values, &part));
  }
  return GANN_OK;
}

gann_status gann_spn_unpack(const gann_circuit *circuit, const gann_tensor *packed,
                            const gann_tensor *const *parameters, int count) {
  GANN_CHECK(count == circuit->shape_count, "spn: the circuit has %d parameter tensors, not %d",
             circuit->shape_count, count);
  GANN_AUTO_RUN gann_spn_run run = {0};
  GANN_TRY(gann_spn_resume(&run, circuit, packed, NULL));
  GANN_TRY(GANN_RUN(packed->device, gann_spn_store_kernel, &run.model));
  bool was_recording = gann_set_recording(false);
  gann_status status = scatter_parameters(parameters, count, circuit, packed);
  gann_set_recording(was_recording);
  return status;
}

gann_status gann_spn_expect(gann_tensor *statistics, gann_tensor *log_likelihoods,
                            const gann_circuit *circuit, const gann_tensor *packed,
                            const gann_tensor *x, const gann_tensor *classes_or_null,
                            const gann_tensor *weights_or_null, double competition) {
  GANN_TRY(check_distribution(circuit));
  GANN_CHECK(competition >= 0 && competition <= 1, "spn: competition must be from 0 to 1, not %g",
             competition);
  GANN_AUTO_RUN gann_spn_run run = {0};
  GANN_TRY(gann_spn_resume(&run, circuit, packed, x));
  GANN_AUTO gann_tensor seeds = {0}, converted = {0}, column = {0};
  GANN_TRY(find_seeds(&seeds, log_likelihoods, &run, classes_or_null, competition));
  if (weights_or_null) {
    gann_tensor weights = gann_borrow(weights_or_null);
    GANN_TRY(gann_check_shape("spn", "the weights", &weights, &log_likelihoods->shape));
    GANN_TRY(gann_convert(&converted, &weights, seeds.dtype, seeds.device));
    GANN_TRY(gann_unsqueeze(&column, &converted, 1));
    GANN_TRY(gann_binary_in_place(&seeds, GANN_MUL, &column, 0));
  }
  return gann_spn_run_backward(statistics, NULL, NULL, &run, &seeds);
}

gann_status gann_spn_maximize(const gann_circuit *circuit, const gann_tensor *packed,
                              const gann_tensor *statistics, double step, double smoothing) {
  GANN_CHECK(step > 0 && step <= 1, "spn: EM's step must be above 0 and at most 1, not %g", step);
  GANN_CHECK(smoothing >= 0 && smoothing < INFINITY,
             "spn: smoothing must be finite and not negative, not %g", smoothing);
  GANN_AUTO_RUN gann_spn_run run = {0};
  GANN_TRY(gann_spn_resume(&run, circuit, packed, NULL));
  GANN_TRY(gann_check_alike("spn", packed, statistics));
  GANN_TRY(
      gann_check_shape("spn", "the statistics", statistics, GANN_SHAPE(circuit->graph.table_size)));
  gann_tensor values = gann_borrow(statistics);
  GANN_AUTO gann_tensor dense = {0};
  GANN_TRY(gann_contiguous(&dense, &values));
  return GANN_RUN(dense.device, gann_spn_maximize_kernel, &run.model, &dense, step, smoothing);
}
