// The one description of a circuit that every kernel reads: three flat arrays, free of pointers.
//
// A node is a vector of log-probabilities over one scope, with one entry for each channel. Nodes
// form trees and are listed depth first, children before parents, so a subtree is a range. A flow
// is the gradient with respect to a log-probability: in EM, the posterior of passing through it.
#pragma once

#include "core/formula.h"
#include "gann/spn.h"

typedef enum spn_node_kind {
  SPN_INPUT,   // the input's columns, from `first` on
  SPN_LEAVES,  // the product of `count` leaves, from leaves[first] on; of none, it is log 1
  SPN_PRODUCT, // this and the rest have `count` children, listed from children[first] on
  SPN_CROSS,   // channel i R + j is left[i] + right[j]
  SPN_DROPOUT, // its child, with some channels made impossible
  SPN_SUM
} spn_node_kind;

typedef struct spn_node {
  spn_node_kind kind;
  int32_t channels, first, count;
  int32_t root; // its scope in the output, or -1 if it has a parent

  // A sum mixes `inputs` values: the channels of its children, one child after another, or, if it
  // is `paired`, the cross products of each two children. All of these terms have the same sizes.
  int32_t inputs;
  bool paired;
  bool fixed;     // EM leaves its weights alone
  int64_t logits; // (inputs, channels), in the parameters
  int64_t table;  // (inputs + 1, channels): the weights, then the log of their normalisers

  // Where the node's channels + 1 values start, in two layouts of a row's values. The first stores
  // every node. The second is a stack, whose entries are reused once a subtree has been walked.
  int64_t value_index, stack_index;
  int64_t flow; // for SPN_LEAVES: where its channels start among a row's `flow_count` flows
  double dropout;
} spn_node;

// The distributions of one variable, or of a multivariate group, for each channel of a node.
typedef struct spn_leaf {
  gann_spn_family family;
  int32_t channels, size;
  int32_t column, width; // the columns it covers
  int32_t reading;       // leaves with the same number differ in their parameters alone
  bool repeats;          // an earlier leaf has that number
  bool has_floors, zero_inflated, whole;
  int64_t parameters[3]; // where its first channel starts in each of its family's parameters
  int64_t table;         // (some rows, channels); leaves.h says which
  union {
    int64_t floors;   // with `has_floors`: where those of its columns start, in the parameters
    int64_t edges;    // a histogram's, likewise
    double min_scale; // otherwise, the floor of them all
  };
} spn_leaf;

// Parameters are one vector. So are the tables that are prepared from them, and the expected
// statistics, which have the tables' layout.
typedef struct spn_graph {
  const spn_node *nodes;
  const int32_t *children;
  const spn_leaf *leaves;
  int32_t node_count, child_count, leaf_count, reading_count;
  int64_t columns, roots,
      channels; // the input is (rows, columns), the output (rows, roots, channels)
  int64_t parameter_count, table_size, value_count, stack_size, flow_count;
  int32_t multivariate_width; // of the widest such leaf, or 0
} spn_graph;

GANN_FORMULA const spn_node *spn_child(const spn_graph *graph, const spn_node *node, int64_t i) {
  return &graph->nodes[graph->children[node->first + i]];
}

// One run of a sum's inputs: a child, or the cross product of two.
typedef struct spn_term {
  const spn_node *left, *right; // `right` may be NULL
} spn_term;

GANN_FORMULA int spn_term_count(const spn_node *sum) {
  return sum->paired ? sum->count / 2 : sum->count;
}

GANN_FORMULA spn_term spn_term_of(const spn_graph *graph, const spn_node *sum, int64_t t) {
  spn_term term = {spn_child(graph, sum, sum->paired ? 2 * t : t),
                   sum->paired ? spn_child(graph, sum, 2 * t + 1) : NULL};
  return term;
}

// Strided float32 or float64 elements, which the scalar formulas read and write as doubles.
typedef struct spn_array {
  void *data;
  int64_t stride;
  bool wide;
} spn_array;

GANN_FORMULA double spn_get(spn_array a, int64_t i) {
  return a.wide ? ((const double *)a.data)[i * a.stride] : ((const float *)a.data)[i * a.stride];
}

GANN_FORMULA void spn_set(spn_array a, int64_t i, double value) {
  if (a.wide)
    ((double *)a.data)[i * a.stride] = value;
  else
    ((float *)a.data)[i * a.stride] = (float)value;
}

GANN_FORMULA void spn_add(spn_array a, int64_t i, double value) {
  spn_set(a, i, spn_get(a, i) + value);
}

// Every `step`th element, from `first` on.
GANN_FORMULA spn_array spn_slice(spn_array a, int64_t first, int64_t step) {
  spn_array slice = {(char *)a.data + first * a.stride * (a.wide ? 8 : 4), a.stride * step, a.wide};
  return slice;
}

// A circuit with its values, all on one device.
typedef struct spn_model {
  spn_graph graph;
  spn_array parameters, tables;
  double *scratch; // the calling thread's memory for leaves wider than SPN_STACK_WIDTH
} spn_model;

// The floor on the deviation or the scale of a leaf's i-th column.
GANN_FORMULA double spn_floor(const spn_model *model, const spn_leaf *leaf, int i) {
  return leaf->has_floors ? spn_get(model->parameters, leaf->floors + i) : leaf->min_scale;
}
