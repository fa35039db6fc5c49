// Softmax, and losses. A loss has no axes, and never broadcasts its target.
//
// Sample weights hold one number for each row, and a weight of 2 counts as that row twice. With
// `average`, a loss is divided by the total weight of its terms, and is 0 if there is none.
#pragma once

#include "tensor.h"

gann_status gann_softmax(gann_tensor *out, const gann_tensor *x, int axis, bool logarithm);

typedef struct gann_class_loss_options {
  bool normalizes; // the scores are logits (cross-entropy), and not log-probabilities (NLL)
  bool average;
  double smoothing;     // the share of the target that is spread over all classes
  double ignored_label; // NaN for none
} gann_class_loss_options;

// Scores of (rows, classes, ...) against labels of (rows, ...), which count from 1 and have any
// dtype. A vector of scores is one row.
gann_status gann_class_loss(gann_tensor *out, const gann_tensor *scores, const gann_tensor *labels,
                            const gann_tensor *class_weights_or_null,
                            const gann_tensor *sample_weights_or_null,
                            const gann_class_loss_options *options);
// The weighted terms of its sum, as (rows, ...).
gann_status gann_class_loss_terms(gann_tensor *out, const gann_tensor *scores,
                                  const gann_tensor *labels,
                                  const gann_tensor *class_weights_or_null,
                                  const gann_tensor *sample_weights_or_null,
                                  const gann_class_loss_options *options);

typedef enum gann_pointwise_kind {
  GANN_SQUARED_ERROR,
  GANN_ABSOLUTE_ERROR,
  GANN_SMOOTH_L1,
  GANN_BINARY_ENTROPY,           // of probabilities
  GANN_BINARY_ENTROPY_OF_LOGITS, // of their logits
  // The rest have a margin m, and targets t of 1 and -1.
  GANN_MARGIN,           // max(0, m - t x)
  GANN_MARGIN_RANKING,   // the same, of differences
  GANN_HINGE_EMBEDDING,  // x where t is 1, else max(0, m - x)
  GANN_COSINE_EMBEDDING, // 1 - x where t is 1, else max(0, x - m)
  GANN_POINTWISE_KIND_COUNT
} gann_pointwise_kind;

// x against a target of its shape, but for axes of size 1; differentiable in both. Column weights
// have the size of one row. As in Torch7, they scale the terms and not the divisor.
gann_status gann_pointwise_loss(gann_tensor *out, gann_pointwise_kind kind, const gann_tensor *x,
                                const gann_tensor *target,
                                const gann_tensor *column_weights_or_null,
                                const gann_tensor *sample_weights_or_null, bool average);
// The weighted terms of its sum, with x's shape.
gann_status gann_pointwise_loss_terms(gann_tensor *out, gann_pointwise_kind kind,
                                      const gann_tensor *x, const gann_tensor *target,
                                      const gann_tensor *column_weights_or_null,
                                      const gann_tensor *sample_weights_or_null);

// The same two for the kinds with a margin. The target gets no gradient.
gann_status gann_margin_loss(gann_tensor *out, gann_pointwise_kind kind, double margin,
                             const gann_tensor *x, const gann_tensor *target,
                             const gann_tensor *sample_weights_or_null, bool average);
gann_status gann_margin_loss_terms(gann_tensor *out, gann_pointwise_kind kind, double margin,
                                   const gann_tensor *x, const gann_tensor *target,
                                   const gann_tensor *sample_weights_or_null);
