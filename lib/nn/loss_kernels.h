// The back end's kernels for losses. All tensors are contiguous and, but for labels,
// of one floating dtype. Shapes and weights have been checked; labels and ranges have not. A loss
// kernel gives its gradient in the same pass, and a term of weight 0 adds 0 whatever its value.
#pragma once

#include "core/backend.h"
#include "gann/loss.h"

typedef struct gann_class_problem {
  const gann_tensor *scores;         // (terms, classes), with at least one class
  const gann_tensor *labels;         // (terms), of any dtype
  const gann_tensor *class_weights;  // (classes), or NULL
  const gann_tensor *sample_weights; // (terms / terms_per_row), or NULL
  int64_t terms_per_row;
  gann_class_loss_options options;
} gann_class_problem;

typedef struct gann_pointwise_problem {
  gann_pointwise_kind kind;
  const gann_tensor *x, *target;
  const gann_tensor *weights; // one for each element, or NULL
  double scale, margin;
} gann_pointwise_problem;

// `grad` may be NULL. Fails with gann_refuse_label on the first label that names no class.
typedef gann_status gann_class_loss_kernel(const gann_tensor *loss, const gann_tensor *grad,
                                           const gann_class_problem *problem);
// loss = scale sum(weights f(x, target)), with f from nn/loss_formulas.h. Either gradient may be
// NULL. Fails with gann_refuse_point on the first element that gann_point_is_refused.
typedef gann_status gann_pointwise_loss_kernel(const gann_tensor *loss, const gann_tensor *grad,
                                               const gann_tensor *target_grad,
                                               const gann_pointwise_problem *problem);

// For messages: the criterion's name, and what its targets must be.
static inline const char *gann_pointwise_name(gann_pointwise_kind kind) {
  static const char *const NAMES[GANN_POINTWISE_KIND_COUNT] = {"MSECriterion",
                                                               "AbsCriterion",
                                                               "SmoothL1Criterion",
                                                               "BCECriterion",
                                                               "BCEWithLogitsCriterion",
                                                               "MarginCriterion",
                                                               "MarginRankingCriterion",
                                                               "HingeEmbeddingCriterion",
                                                               "CosineEmbeddingCriterion"};
  return NAMES[kind];
}

static inline const char *gann_pointwise_range(gann_pointwise_kind kind) {
  return kind >= GANN_MARGIN ? "1 or -1" : "from 0 to 1";
}

gann_status gann_refuse_label(const gann_class_problem *problem, int64_t term, double label);
gann_status gann_refuse_point(const gann_pointwise_problem *problem, int64_t element, double x,
                              double target);
