// Softmax and losses. A row of scores gets as many lanes of a warp as it can use.
#include <algorithm>
#include <inttypes.h>

#include "cuda/common/reduce.cuh"

extern "C" {
#include "nn/loss_formulas.h"
#include "nn/loss_kernels.h"
#include "ops/kernels.h"
}

namespace gann {
namespace {

struct Rows {
  int64_t count, classes;
  int lanes = 1;

  Rows(int64_t count, int64_t classes) : count(count), classes(classes) {
    while (lanes < WARP && lanes < classes) lanes *= 2;
  }

  Grid grid() const { return {blocks_for(count * lanes)}; }
  GANN_DEVICE int64_t row() const { return thread_index() / lanes; }
  GANN_DEVICE int lane() const { return threadIdx.x % lanes; }
};

// A probability is exp(x - shift) / divisor.
template <typename T> struct Normalizer { T shift, divisor; };

// Every lane must call it; those with nothing to do pass a length of 0. A row of -inf sums to 0,
// and dividing by 1 instead leaves it impossible.
template <typename T>
GANN_DEVICE Normalizer<T> normalizer_of(const T *x, int64_t length, const Rows &rows) {
  T shift = -INFINITY, sum = 0;
  for (int64_t i = rows.lane(); i < length; i += rows.lanes) shift = Max{}(shift, x[i]);
  shift = warp_reduce(shift, Max{}, rows.lanes);
  if (shift == -INFINITY) shift = 0;
  for (int64_t i = rows.lane(); i < length; i += rows.lanes) sum += exp(x[i] - shift);
  sum = warp_reduce(sum, Sum{}, rows.lanes);
  return {shift, sum == 0 ? 1 : sum};
}

template <typename T>
__global__ void softmax_kernel(T *out, const T *x, Rows rows, bool logarithm) {
  int64_t first = rows.row() * rows.classes, length = rows.row() < rows.count ? rows.classes : 0;
  auto [shift, divisor] = normalizer_of(x + first, length, rows);
  T log_divisor = log(divisor);
  for (int64_t i = first + rows.lane(); i < first + length; i += rows.lanes)
    out[i] = logarithm ? x[i] - shift - log_divisor : exp(x[i] - shift) / divisor;
}

template <typename T>
gann_status softmax_as(const gann_tensor *out, const gann_tensor *x, bool logarithm) {
  int64_t classes = x->shape.sizes[x->shape.ndim - 1];
  Rows rows(gann_numel(x) / classes, classes);
  return launch(softmax_kernel<T>, rows.grid(), data<T>(out), data<T>(x), rows, logarithm);
}

template <typename T> struct ClassTerm {
  int64_t label; // from 0
  T weight, loss;
};

// A label that is ignored, or refused, has a weight of 0.
template <typename T>
gann_status read_labels(ClassTerm<T> *terms, T *total_weight, const gann_class_problem *problem) {
  const void *labels = gann_data(problem->labels);
  const T *of_class = data<T>(problem->class_weights), *of_row = data<T>(problem->sample_weights);
  gann_dtype dtype = problem->labels->dtype;
  int64_t classes = problem->scores->shape.sizes[1], terms_per_row = problem->terms_per_row;
  double ignored = problem->options.ignored_label;
  Fault fault = possible_fault(
      "%s: row {} has the label {}, but labels run from 1 to %" PRId64,
      problem->options.normalizes ? "CrossEntropyCriterion" : "ClassNLLCriterion", classes);
  auto weigh = [=] __device__(int64_t, int64_t i) {
    double label = gann_load(labels, dtype, i);
    int64_t row = i / terms_per_row;
    ClassTerm<T> term = {};
    if (label != ignored && label >= 1 && label <= double(classes) && label == floor(label)) {
      term.label = int64_t(label) - 1;
      term.weight = (of_class ? of_class[term.label] : 1) * (of_row ? of_row[row] : 1);
    } else if (label != ignored) {
      report(fault, i, double(row + 1), label);
    }
    terms[i] = term;
    return term.weight;
  };
  return sum_terms<T>(1, problem->scores->shape.sizes[0], true, weigh,
                      [=] __device__(int64_t, T sum) { *total_weight = sum; });
}

// With the smoothed target t, the loss is -sum(t log p). Its gradient is p - t for logits and -t
// for log-probabilities; both are scaled by the term's weight.
template <typename T>
__global__ void class_loss_kernel(ClassTerm<T> *terms, T *grad, const T *scores,
                                  const T *total_weight, Rows rows,
                                  gann_class_loss_options options) {
  bool exists = rows.row() < rows.count;
  int64_t first = rows.row() * rows.classes, label = exists ? terms[rows.row()].label : 0;
  T weight = exists ? terms[rows.row()].weight : 0;
  if (options.average && *total_weight > 0) weight /= *total_weight;
  bool normalizes = options.normalizes && weight != 0;
  auto [shift, divisor] = normalizer_of(scores + first, normalizes ? rows.classes : 0, rows);

  T peak = T(1 - options.smoothing), spread = T(options.smoothing) / T(rows.classes), loss = 0;
  for (int64_t i = rows.lane(); exists && i < rows.classes; i += rows.lanes) {
    T x = scores[first + i], target = i == label ? spread + peak : spread;
    if (target != 0) loss += target * (shift - x);
    if (grad) grad[first + i] = weight * ((normalizes ? exp(x - shift) / divisor : 0) - target);
  }
  loss = warp_reduce(loss, Sum{}, rows.lanes) + log(divisor);
  if (exists && rows.lane() == 0) terms[rows.row()].loss = weight == 0 ? 0 : weight * loss;
}

template <typename T>
gann_status class_loss_as(const gann_tensor *loss, const gann_tensor *grad,
                          const gann_class_problem *problem) {
  Rows rows(problem->scores->shape.sizes[0], problem->scores->shape.sizes[1]);
  Scratch<ClassTerm<T>> scratch;
  GANN_TRY(scratch.allocate(rows.count));
  ClassTerm<T> *terms = scratch.data;
  T *total = data<T>(loss); // holds the weights' sum until the losses' replaces it
  GANN_TRY(read_labels(terms, total, problem));
  GANN_TRY(launch(class_loss_kernel<T>, rows.grid(), terms, data<T>(grad), data<T>(problem->scores),
                  total, rows, problem->options));
  return sum_terms<T>(
      1, rows.count, true, [=] __device__(int64_t, int64_t i) { return terms[i].loss; },
      [=] __device__(int64_t, T sum) { *total = sum; });
}

Fault bad_point(gann_pointwise_kind kind, const char *role, const char *advice) {
  return possible_fault("%s: row {} has the %s {}, which is not %s%s", gann_pointwise_name(kind),
                        role, gann_pointwise_range(kind), advice);
}

template <typename T>
gann_status pointwise_loss_as(const gann_tensor *loss, const gann_tensor *grad,
                              const gann_tensor *target_grad,
                              const gann_pointwise_problem *problem) {
  const gann_tensor *input = problem->x;
  const T *xs = data<T>(input), *targets = data<T>(problem->target);
  const T *weights = data<T>(problem->weights);
  T *total = data<T>(loss), *slopes = data<T>(grad), *target_slopes = data<T>(target_grad);
  T scale = T(problem->scale), margin = T(problem->margin);
  gann_pointwise_kind kind = problem->kind;
  int64_t count = gann_numel(input);
  int64_t columns = count > 0 && input->shape.ndim > 0 ? count / input->shape.sizes[0] : 1;
  Fault bad_target = bad_point(kind, "target", "");
  Fault bad_input = bad_point(kind, "input", "; for logits, use nn.BCEWithLogitsCriterion");
  bad_input.launch_rank = bad_target.launch_rank;

  auto term = [=] __device__(int64_t, int64_t i) {
    T x = xs[i], target = targets[i], weight = weights ? weights[i] : 1;
    gann_point_loss<T> at = {};
    if (weight != 0 && !gann_point_is_refused(kind, x, target))
      at = gann_loss_at(kind, margin, x, target);
    else if (weight != 0 && gann_point_is_refused(kind, T(0), target))
      report(bad_target, i, double(i / columns + 1), target);
    else if (weight != 0)
      report(bad_input, i, double(i / columns + 1), x);
    if (slopes) slopes[i] = weight * scale * at.slope;
    if (target_slopes) target_slopes[i] = weight * scale * at.target_slope;
    return weight * scale * at.value;
  };
  return sum_terms<T>(1, count, true, term, [=] __device__(int64_t, T sum) { *total = sum; });
}

gann_tensor with_axis_last(const gann_tensor *x, int axis) {
  gann_tensor view = gann_borrow(x);
  std::rotate(view.shape.sizes + axis, view.shape.sizes + axis + 1,
              view.shape.sizes + view.shape.ndim);
  std::rotate(view.strides + axis, view.strides + axis + 1, view.strides + view.shape.ndim);
  return view;
}

// The kernel takes contiguous rows, so other layouts are copied with `axis` last.
gann_status softmax(gann_tensor *out, const gann_tensor *x, int axis, bool logarithm) {
  if (gann_numel(x) == 0) return GANN_OK;
  gann_tensor results = with_axis_last(out, axis), scores = with_axis_last(x, axis);
  Temporary rows;
  GANN_TRY(gann_packed(&rows, &scores));
  if (gann_is_contiguous(&results))
    return GANN_BY_REAL(x->dtype, softmax_as, &results, &rows, logarithm);
  Temporary packed;
  GANN_TRY(gann_new(&packed, x, &rows.shape));
  GANN_TRY(GANN_BY_REAL(x->dtype, softmax_as, &packed, &rows, logarithm));
  return GANN_RUN(GANN_CUDA, gann_copy_kernel, &results, &packed);
}

gann_status class_loss(const gann_tensor *loss, const gann_tensor *grad,
                       const gann_class_problem *problem) {
  return GANN_BY_REAL(loss->dtype, class_loss_as, loss, grad, problem);
}

gann_status pointwise_loss(const gann_tensor *loss, const gann_tensor *grad,
                           const gann_tensor *target_grad, const gann_pointwise_problem *problem) {
  return GANN_BY_REAL(loss->dtype, pointwise_loss_as, loss, grad, target_grad, problem);
}

} // namespace

GANN_KERNEL(GANN_CUDA, gann_softmax, softmax);
GANN_KERNEL(GANN_CUDA, gann_class_loss_kernel, class_loss);
GANN_KERNEL(GANN_CUDA, gann_pointwise_loss_kernel, pointwise_loss);

} // namespace gann
