// Losses on the CPU, and the plain twins of their inner loops. Partial sums are added
// in a fixed order, so the thread count changes no result.
#include <string.h>

#include "core/memory.h"
#include "cpu/loss/runs.h"
#include "nn/loss_formulas.h"

static gann_normalizer exponentiate(void *out, const void *x, int64_t count, gann_dtype dtype) {
  gann_normalizer row = {-INFINITY, 0};
  for (int64_t i = 0; i < count; i++) { // gcc 12 for aarch64 crashes on this loop with fmax
    double value = gann_load(x, dtype, i);
    if (value > row.shift) row.shift = value;
  }
  if (row.shift == -INFINITY) row.shift = 0;
  for (int64_t i = 0; i < count; i++) {
    double power = exp(gann_load(x, dtype, i) - row.shift);
    if (out) gann_store(out, dtype, i, power);
    row.sum += power;
  }
  return row;
}

static void rescale(void *out, const void *x, int64_t count, gann_dtype dtype, double shift,
                    double scale, double offset) {
  for (int64_t i = 0; i < count; i++)
    gann_store(out, dtype, i, (gann_load(x, dtype, i) - shift) * scale + offset);
}

static double element(const gann_tensor *x, int64_t index) {
  return gann_load(gann_data(x), x->dtype, index);
}

static double weight_at(const gann_tensor *weights, int64_t index) {
  return weights ? element(weights, index) : 1;
}

static double pointwise(const gann_pointwise_run *run) {
  const gann_pointwise_problem *problem = run->problem;
  gann_dtype dtype = problem->x->dtype;
  const void *xs = gann_data(problem->x), *targets = gann_data(problem->target);
  double sum = 0;
  for (int64_t i = run->first; i < run->last; i++) {
    double x = gann_load(xs, dtype, i), target = gann_load(targets, dtype, i);
    double weight = weight_at(problem->weights, i), scale = weight * problem->scale;
    gann_point_loss at = {0};
    if (weight != 0) {
      if (gann_point_is_refused(problem->kind, x, target)) return NAN;
      at = gann_loss_at(problem->kind, problem->margin, x, target);
    }
    sum += weight * at.value;
    if (run->grad) gann_store(run->grad, dtype, i, scale * at.slope);
    if (run->target_grad) gann_store(run->target_grad, dtype, i, scale * at.target_slope);
  }
  return sum;
}

static const gann_loss_runs PLAIN = {exponentiate, rescale, pointwise};

static const gann_loss_runs *runs_for(gann_dtype dtype) {
  return gann_kernel_level() == GANN_PLAIN ? &PLAIN : GANN_PICK(gann_loss_runs, dtype);
}

static void *address(const gann_tensor *x, int64_t index) {
  return x ? (char *)gann_data(x) + index * gann_dtype_size(x->dtype) : NULL;
}

// A row of -inf sums to 0, and dividing by 1 instead leaves it impossible.
static double divisor_of(gann_normalizer row) { return row.sum == 0 ? 1 : row.sum; }

typedef struct class_term {
  int64_t label; // from 0
  double weight, loss;
} class_term;

static gann_status read_labels(class_term *terms, double *total_weight,
                               const gann_class_problem *problem) {
  const int64_t *sizes = problem->scores->shape.sizes;
  const void *labels = gann_data(problem->labels);
  double total = 0;
  for (int64_t i = 0; i < sizes[0]; i++) {
    double label = gann_load(labels, problem->labels->dtype, i);
    terms[i] = (class_term){0};
    if (label == problem->options.ignored_label) continue;
    if (!(label >= 1 && label <= (double)sizes[1]) || label != (double)(int64_t)label)
      return gann_refuse_label(problem, i, label);
    terms[i].label = (int64_t)label - 1;
    terms[i].weight = weight_at(problem->class_weights, terms[i].label);
    if (problem->sample_weights)
      terms[i].weight *= element(problem->sample_weights, i / problem->terms_per_row);
    total += terms[i].weight;
  }
  *total_weight = total;
  return GANN_OK;
}

// With the smoothed target t, the loss is -sum(t log p). Its gradient is p - t for logits and -t
// for log-probabilities; both are scaled by the term's weight.
static double term_loss(const gann_loss_runs *runs, const gann_class_problem *problem, void *grad,
                        const void *x, class_term term) {
  gann_dtype dtype = problem->scores->dtype;
  int64_t classes = problem->scores->shape.sizes[1];
  bool normalizes = problem->options.normalizes && term.weight != 0;
  if (grad && !normalizes) memset(grad, 0, classes * gann_dtype_size(dtype));
  if (term.weight == 0) return 0;
  gann_normalizer row = {0, 1};
  if (normalizes) row = runs->exponentiate(grad, x, classes, dtype);

  double peak = 1 - problem->options.smoothing;
  double spread = problem->options.smoothing / (double)classes;
  double loss = peak * (row.shift - gann_load(x, dtype, term.label));
  if (normalizes) loss += log(divisor_of(row));
  for (int64_t i = 0; spread > 0 && i < classes; i++)
    loss += spread * (row.shift - gann_load(x, dtype, i));
  if (grad) {
    double at_label = gann_load(grad, dtype, term.label) / divisor_of(row) - spread - peak;
    runs->rescale(grad, grad, classes, dtype, 0, term.weight / divisor_of(row),
                  -term.weight * spread);
    gann_store(grad, dtype, term.label, term.weight * at_label);
  }
  return term.weight * loss;
}

static gann_status class_loss(const gann_tensor *loss, const gann_tensor *grad,
                              const gann_class_problem *problem) {
  const gann_tensor *scores = problem->scores;
  const gann_loss_runs *runs = runs_for(scores->dtype);
  int64_t count = scores->shape.sizes[0], classes = scores->shape.sizes[1];
  GANN_AUTO_FREE class_term *terms = NULL;
  GANN_ALLOC(terms, count);
  double total_weight = 0, sum = 0;
  GANN_TRY(read_labels(terms, &total_weight, problem));
  double scale = problem->options.average && total_weight > 0 ? 1 / total_weight : 1;
  for (int64_t i = 0; i < count; i++) terms[i].weight *= scale;
  const char *rows = gann_data(scores);
  const int64_t row_bytes = classes * (int64_t)gann_dtype_size(scores->dtype);
  const bool reads_rows = grad || problem->options.normalizes || problem->options.smoothing > 0;
  if (reads_rows) {
    GANN_PARALLEL_FOR(gann_threads_for(4 * count * (classes + 32)), i, count,
                      terms[i].loss = term_loss(runs, problem, address(grad, i * classes),
                                                rows + i * row_bytes, terms[i]));
    for (int64_t i = 0; i < count; i++) sum += terms[i].loss;
  } else { // a loop this short lets the cache misses overlap
    for (int64_t i = 0; i < count; i++)
      if (terms[i].weight != 0)
        sum -= terms[i].weight * gann_load(rows + i * row_bytes, scores->dtype, terms[i].label);
  }
  gann_store(gann_data(loss), loss->dtype, 0, sum);
  return GANN_OK;
}

static gann_status check_points(const gann_pointwise_problem *problem) {
  for (int64_t i = 0, count = gann_numel(problem->x); i < count; i++) {
    double x = element(problem->x, i), target = element(problem->target, i);
    if (weight_at(problem->weights, i) != 0 && gann_point_is_refused(problem->kind, x, target))
      return gann_refuse_point(problem, i, x, target);
  }
  return GANN_OK;
}

static gann_status pointwise_loss(const gann_tensor *loss, const gann_tensor *grad,
                                  const gann_tensor *target_grad,
                                  const gann_pointwise_problem *problem) {
  enum { BLOCK = 512 };
  const gann_loss_runs *runs = runs_for(loss->dtype);
  int64_t count = gann_numel(problem->x), blocks = gann_ceil_div(count, BLOCK);
  GANN_AUTO_FREE double *sums = NULL;
  GANN_ALLOC(sums, blocks);
  GANN_PARALLEL_FOR(gann_threads_for(count * 4), i, blocks,
                    sums[i] = runs->pointwise(
                        &(gann_pointwise_run){problem, address(grad, 0), address(target_grad, 0),
                                              i * BLOCK, gann_min((i + 1) * BLOCK, count)}));
  double sum = 0;
  for (int64_t i = 0; i < blocks; i++) sum += sums[i];
  gann_store(gann_data(loss), loss->dtype, 0, sum * problem->scale);
  return isnan(sum) ? check_points(problem) : GANN_OK;
}

GANN_KERNEL(GANN_CPU, gann_class_loss_kernel, class_loss);
GANN_KERNEL(GANN_CPU, gann_pointwise_loss_kernel, pointwise_loss);
