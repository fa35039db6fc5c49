// Leaves whose table holds the log-probability of each of `size` bins, and whose statistics are the
// bins' expected counts.
//
//   Categorical       Bin k is the value k. The log-probabilities are a softmax of logits.
//   Histogram         The same, but bin k is [edges[k], edges[k + 1]), and is filled evenly.
//   DiscreteLogistic  Bin k is the value k, and takes a logistic's mass between k - 1/2 and
//                     k + 1/2. The first and the last also take the tails.
#pragma once

#include "spn/sums.h"

// A bin with a lower log-probability is ruled out: it is never drawn, and gets no smoothing.
#define SPN_RULED_OUT (-50.0)

GANN_FORMULA bool spn_has_bin_logits(gann_spn_family family) {
  return family == GANN_SPN_CATEGORICAL || family == GANN_SPN_HISTOGRAM;
}

GANN_FORMULA bool spn_has_bins(gann_spn_family family) {
  return spn_has_bin_logits(family) || family == GANN_SPN_DISCRETE_LOGISTIC;
}

// Whether the bins hold whole numbers alone.
GANN_FORMULA bool spn_has_whole_bins(const spn_leaf *leaf) {
  return leaf->family != GANN_SPN_HISTOGRAM || leaf->whole;
}

// Where bin k starts, and bin k - 1 ends.
GANN_FORMULA double spn_edge(const spn_model *model, const spn_leaf *leaf, int k) {
  return leaf->family == GANN_SPN_HISTOGRAM ? spn_get(model->parameters, leaf->edges + k) : k;
}

GANN_FORMULA double spn_bin_width(const spn_model *model, const spn_leaf *leaf, int k) {
  return spn_edge(model, leaf, k + 1) - spn_edge(model, leaf, k);
}

// The bin of a value, or -1. Among real numbers, the last bin includes its upper edge.
GANN_FORMULA int spn_find_bin(const spn_model *model, const spn_leaf *leaf, double x) {
  double last = spn_edge(model, leaf, leaf->size) - spn_has_whole_bins(leaf);
  if (!(x >= spn_edge(model, leaf, 0) && x <= last)) return -1;
  if (spn_has_whole_bins(leaf) && x != floor(x)) return -1;
  if (leaf->family != GANN_SPN_HISTOGRAM) return (int)x;
  int bin = 0;
  for (int count = leaf->size; count > 1; count -= count / 2)
    bin += x >= spn_edge(model, leaf, bin + count / 2) ? count / 2 : 0;
  return bin;
}

// The value a share of the way through a bin.
GANN_FORMULA double spn_within_bin(const spn_model *model, const spn_leaf *leaf, int k,
                                   double share) {
  double x = spn_edge(model, leaf, k) + share * spn_bin_width(model, leaf, k);
  return spn_has_whole_bins(leaf) ? fmin(floor(x), spn_edge(model, leaf, k + 1) - 1) : x;
}

// One channel's logits, within the parameters or their gradient.
GANN_FORMULA spn_array spn_bin_logits(spn_array all, const spn_leaf *leaf, int channel) {
  return spn_slice(all, leaf->parameters[0] + (int64_t)channel * leaf->size, 1);
}

GANN_FORMULA double spn_bins_mode(const spn_model *model, const spn_leaf *leaf, spn_array table) {
  int best = 0;
  double highest = -INFINITY;
  for (int k = 0; k < leaf->size; k++) {
    double height = spn_get(table, k) - log(spn_bin_width(model, leaf, k));
    best = height > highest ? k : best;
    highest = height > highest ? height : highest;
  }
  return spn_within_bin(model, leaf, best, 0.5);
}

GANN_FORMULA double spn_draw_from_bins(const spn_model *model, const spn_leaf *leaf,
                                       spn_array table, spn_stream *stream) {
  double left = spn_draw_uniform(stream);
  int drawn = 0;
  for (int k = 0; k < leaf->size && left > 0; k++) {
    if (spn_get(table, k) >= SPN_RULED_OUT) drawn = k;
    left -= exp(spn_get(table, k));
  }
  if (leaf->family != GANN_SPN_HISTOGRAM) return drawn;
  return spn_within_bin(model, leaf, drawn, spn_draw_uniform(stream));
}

GANN_FORMULA spn_triple spn_bins_moments(const spn_model *model, const spn_leaf *leaf,
                                         spn_array table) {
  spn_triple moments = spn_triple_of(0, 0, 0);
  double whole = spn_has_whole_bins(leaf);
  for (int k = 0; k < leaf->size; k++) {
    double width = spn_bin_width(model, leaf, k);
    spn_mix_moments(moments.at, exp(spn_get(table, k)),
                    spn_edge(model, leaf, k) + (width - whole) / 2, (width * width - whole) / 12);
  }
  return moments;
}

// The probability of low <= x <= high.
GANN_FORMULA double spn_bins_between(const spn_model *model, const spn_leaf *leaf, spn_array table,
                                     double low, double high) {
  if (spn_has_whole_bins(leaf)) {
    low = ceil(low);
    high = floor(high) + 1;
  }
  double total = 0;
  for (int k = 0; k < leaf->size; k++) {
    double first = spn_edge(model, leaf, k), end = spn_edge(model, leaf, k + 1);
    double overlap = (high < end ? high : end) - (low > first ? low : first);
    if (overlap > 0) total += exp(spn_get(table, k)) * overlap / (end - first);
  }
  return total;
}

// EM's update of the table of a leaf with logits.
GANN_FORMULA void spn_maximize_bins(spn_array table, spn_array counts, int size, double step,
                                    double smoothing) {
  double total = spn_total(counts, size);
  int possible = 0;
  for (int k = 0; k < size; k++)
    possible += spn_get(table, k) >= SPN_RULED_OUT || spn_get(counts, k) > 0;
  for (int k = 0; k < size; k++) {
    double logit = spn_get(table, k), count = spn_get(counts, k);
    if (logit >= SPN_RULED_OUT || count > 0)
      spn_set(table, k, spn_fit_logit(exp(logit), count, total, possible, step, smoothing));
  }
}
