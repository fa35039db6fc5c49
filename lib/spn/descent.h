// The walk from the root to the leaves that samples a row, or finds its most probable completion.
#pragma once

#include "spn/leaves.h"

// A row's values after an upward pass, by `value_index`. The entry after a node's channels holds a
// log-scale offset that they share, which keeps the differences between them precise.
GANN_FORMULA double spn_value(spn_array values, const spn_node *node, int64_t channel) {
  return spn_get(values, node->value_index + channel) +
         spn_get(values, node->value_index + node->channels);
}

// Where a sum's input comes from: a channel of `term.left` and, if it is paired, of `term.right`.
typedef struct spn_source {
  spn_term term;
  int left, right;
} spn_source;

GANN_FORMULA spn_source spn_source_of(const spn_graph *graph, const spn_node *sum, int input) {
  int size = sum->inputs / spn_term_count(sum);
  spn_term term = spn_term_of(graph, sum, input / size);
  int width = term.right ? term.right->channels : 1;
  spn_source source = {term, input % size / width, input % width};
  return source;
}

// Chooses among options that arrive one by one with log-scores: the best, or, with a stream, each
// in proportion to its score. This is weighted reservoir sampling with jumps: `jump` is how much
// more mass may arrive before the choice changes, so only a change takes a random number.
typedef struct spn_chooser {
  spn_stream *stream;
  int choice;
  double top, mass, jump; // the last two in units of exp(top)
} spn_chooser;

GANN_FORMULA spn_chooser spn_start_choosing(spn_stream *stream) {
  spn_chooser chooser = {stream, 0, -INFINITY, 0, 0};
  return chooser;
}

GANN_FORMULA void spn_offer(spn_chooser *chooser, int option, double score) {
  if (score > chooser->top) {
    double shrink = exp(chooser->top - score);
    chooser->mass *= shrink;
    chooser->jump *= shrink;
    chooser->top = score;
    if (!chooser->stream) chooser->choice = option;
  }
  if (!chooser->stream || !(score - chooser->top > -50)) return;
  double mass = exp(score - chooser->top);
  chooser->mass += mass;
  chooser->jump -= mass;
  if (chooser->jump >= 0) return;
  // The choice outlasts a total mass M with probability mass / M.
  chooser->choice = option;
  chooser->jump = chooser->mass / spn_draw_uniform(chooser->stream) - chooser->mass;
}

GANN_FORMULA spn_source spn_choose_input(const spn_model *model, const spn_node *sum, int channel,
                                         spn_array values, spn_stream *stream) {
  spn_array logits = spn_sum_logits(model->parameters, sum, channel);
  spn_chooser chooser = spn_start_choosing(stream);
  int input = 0;
  for (int t = 0; t < spn_term_count(sum); t++) {
    spn_term term = spn_term_of(&model->graph, sum, t);
    for (int i = 0; i < term.left->channels; i++) {
      double left = spn_value(values, term.left, i);
      for (int j = 0; j < (term.right ? term.right->channels : 1); j++, input++) {
        double right = term.right ? spn_value(values, term.right, j) : 0;
        spn_offer(&chooser, input, spn_get(logits, input) + left + right);
      }
    }
  }
  return spn_source_of(&model->graph, sum, chooser.choice);
}

// Picks one channel of each node on the way down, and fills the missing cells of `row` from the
// leaves that it reaches. Without a stream, it picks the best. `channels` is scratch memory, one
// entry for each node. Returns the root's best score, and fills nothing if that is -inf.
GANN_FORMULA double spn_descend(spn_array row, const spn_model *model, spn_array values,
                                spn_array log_prior, spn_stream *stream, int32_t *channels) {
  const spn_graph *graph = &model->graph;
  const spn_node *root = &graph->nodes[graph->node_count - 1];
  spn_chooser chooser = spn_start_choosing(stream);
  for (int c = 0; c < root->channels; c++)
    spn_offer(&chooser, c, spn_get(log_prior, c) + spn_value(values, root, c));
  if (chooser.top == -INFINITY) return -INFINITY;
  for (int n = 0; n < graph->node_count; n++) channels[n] = -1;
  channels[graph->node_count - 1] = chooser.choice;

  for (int n = graph->node_count - 1; n >= 0; n--) {
    const spn_node *node = &graph->nodes[n];
    int channel = channels[n];
    if (channel < 0) continue;
    if (node->kind == SPN_LEAVES) {
      for (int i = 0; i < node->count; i++)
        spn_complete_leaf(row, model, &graph->leaves[node->first + i], channel, stream);
    } else if (node->kind == SPN_SUM) {
      spn_source source = spn_choose_input(model, node, channel, values, stream);
      channels[source.term.left - graph->nodes] = source.left;
      if (source.term.right) channels[source.term.right - graph->nodes] = source.right;
    } else if (node->kind == SPN_CROSS) {
      int width = spn_child(graph, node, 1)->channels;
      channels[graph->children[node->first]] = channel / width;
      channels[graph->children[node->first + 1]] = channel % width;
    } else {
      for (int i = 0; i < node->count; i++) channels[graph->children[node->first + i]] = channel;
    }
  }
  return chooser.top;
}
