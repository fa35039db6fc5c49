// Weights that are a softmax of logits: one channel of a sum, or of a Categorical leaf. Their
// statistics are expected counts.
#pragma once

#include "spn/fitting.h"
#include "spn/graph.h"

// The log of the sum of exp(logits).
GANN_FORMULA double spn_log_normalizer(spn_array logits, int count) {
  double top = -INFINITY, sum = 0;
  for (int i = 0; i < count; i++) // fmax here crashes GCC 12 for aarch64
    if (spn_get(logits, i) > top) top = spn_get(logits, i);
  for (int i = 0; i < count; i++) sum += exp(spn_get(logits, i) - top);
  return top + log(sum);
}

GANN_FORMULA double spn_total(spn_array counts, int count) {
  double total = 0;
  for (int i = 0; i < count; i++) total += spn_get(counts, i);
  return total;
}

// EM's update of one logit, whose weight was `old`, among `count` whose counts sum to `total`.
GANN_FORMULA double spn_fit_logit(double old, double seen, double total, int count, double step,
                                  double smoothing) {
  double mass = total + count * smoothing;
  double weight =
      mass > SPN_LEAST_PROBABILITY ? old + step * ((seen + smoothing) / mass - old) : old;
  return log(weight < SPN_LEAST_PROBABILITY ? SPN_LEAST_PROBABILITY : weight);
}

// One channel's entries, within the parameters or their gradient.
GANN_FORMULA spn_array spn_sum_logits(spn_array all, const spn_node *sum, int channel) {
  return spn_slice(all, sum->logits + channel, sum->channels);
}

// One channel's entries, within the tables or the statistics.
GANN_FORMULA spn_array spn_sum_table(spn_array all, const spn_node *sum, int channel) {
  return spn_slice(all, sum->table + channel, sum->channels);
}

// Unlike the table's weight, it cannot underflow.
GANN_FORMULA double spn_log_weight(const spn_model *model, const spn_node *sum, int input,
                                   int channel) {
  return spn_get(spn_sum_logits(model->parameters, sum, channel), input) -
         spn_get(spn_sum_table(model->tables, sum, channel), sum->inputs);
}

GANN_FORMULA void spn_prepare_sum(const spn_model *model, const spn_node *sum, int channel) {
  spn_array logits = spn_sum_logits(model->parameters, sum, channel);
  spn_array table = spn_sum_table(model->tables, sum, channel);
  double normalizer = spn_log_normalizer(logits, sum->inputs);
  for (int i = 0; i < sum->inputs; i++) spn_set(table, i, exp(spn_get(logits, i) - normalizer));
  spn_set(table, sum->inputs, normalizer);
}

GANN_FORMULA void spn_sum_gradient(spn_array out, const spn_model *model, const spn_node *sum,
                                   int channel, spn_array statistics) {
  spn_array weights = spn_sum_table(model->tables, sum, channel);
  spn_array counts = spn_sum_table(statistics, sum, channel);
  spn_array grad = spn_sum_logits(out, sum, channel);
  double total = spn_total(counts, sum->inputs);
  for (int i = 0; i < sum->inputs; i++)
    spn_set(grad, i, spn_get(counts, i) - total * spn_get(weights, i));
}

GANN_FORMULA void spn_maximize_sum(const spn_model *model, const spn_node *sum, int channel,
                                   spn_array statistics, double step, double smoothing) {
  spn_array weights = spn_sum_table(model->tables, sum, channel);
  spn_array counts = spn_sum_table(statistics, sum, channel);
  spn_array logits = spn_sum_logits(model->parameters, sum, channel);
  double total = spn_total(counts, sum->inputs);
  for (int i = 0; i < sum->inputs; i++)
    spn_set(logits, i,
            spn_fit_logit(spn_get(weights, i), spn_get(counts, i), total, sum->inputs, step,
                          smoothing));
  spn_prepare_sum(model, sum, channel);
}

// Dropout draws a uniform number in [0, 1) for each channel of a row, and drops the channels whose
// draw is below the node's rate. If that leaves no possible channel, the possible one with the
// highest draw stays. One block of random bits holds the draws of four neighbouring channels.
GANN_FORMULA gann_random_bits spn_dropout_bits(gann_random_key key, const spn_graph *graph,
                                               const spn_node *node, int64_t row, int channel) {
  return gann_philox(key, (uint64_t)(row * graph->value_count + node->value_index + channel / 4));
}

GANN_FORMULA float spn_dropout_draw(gann_random_bits bits, int channel) {
  return (float)(bits.words[channel % 4] >> 8) * 0x1p-24F;
}
