// The circuit object, and the steps from which its structures are built.
#pragma once

#include "core/tensor.h"
#include "spn/kernels.h"

struct gann_circuit {
  int references;
  spn_graph graph;
  gann_tensor arrays[GANN_DEVICE_COUNT]; // the graph's three arrays as bytes, uploaded on first use
  gann_shape *shapes;                    // of the parameter tensors
  int shape_count;
  gann_spn_plan plans[GANN_DEVICE_COUNT];
  bool has_dropout;
  gann_tensor structure; // the `order` or `parents` that it was made from, if any
  uint64_t structure_version;
  // After gann_spn_keep_packed: those parameters, which their owner keeps alive, and their packing.
  gann_tensor *kept_parameters, kept_packed;
  gann_circuit *above_leaves; // made on first use
};

// Whether a parameter tensor is learned. Floors, edges and fixed logits, the only vectors, are not.
static inline bool gann_circuit_learns(const gann_circuit *circuit, int index) {
  return circuit->shapes[index].ndim > 1;
}

void gann_circuit_retain(gann_circuit *circuit);
// The graph, with its arrays on a device.
gann_status gann_circuit_graph(spn_graph *out, gann_circuit *circuit, gann_device device);
// The same circuit with an input of (rows, flow_count) in place of its SPN_LEAVES nodes. It reads
// the same parameters and tables, and lasts as long as the circuit does.
gann_status gann_circuit_above_leaves(const gann_circuit **out, gann_circuit *circuit);

// Nodes are added children first, and each becomes the child of at most one other. The steps
// return the new node's number, and cannot fail: gann_builder_start allocates for all of them.
typedef struct gann_builder {
  spn_graph graph; // its counts so far
  spn_node *nodes;
  int32_t *children;
  spn_leaf *leaves;
  gann_shape *shapes;
  int shape_count;
  bool too_large;
} gann_builder;

enum { GANN_SPN_MAX_NODES = 1 << 25, GANN_SPN_MAX_CHANNELS = 1 << 24 };

gann_status gann_builder_start(gann_builder *builder, int64_t nodes, int64_t leaves,
                               int64_t tensors);
void gann_builder_release(gann_builder *builder);
#define GANN_AUTO_BUILDER __attribute__((cleanup(gann_builder_release)))

// Declares the next parameter tensor, and returns where it starts among the parameters.
int64_t gann_builder_parameter(gann_builder *builder, const gann_shape *shape);
// A node of one leaf, or of none if it is NULL.
int32_t gann_builder_leaf(gann_builder *builder, const spn_leaf *leaf, int64_t channels);
int32_t gann_builder_input(gann_builder *builder, int64_t column, int64_t channels);
// Products of neighbouring leaves become one node, so that no leaf's own values are stored.
int32_t gann_builder_product(gann_builder *builder, const int32_t *children, int64_t count);
int32_t gann_builder_cross(gann_builder *builder, int32_t left, int32_t right);
// A sum of cross products absorbs them, unless dropout comes between. Overwrites `children`.
int32_t gann_builder_sum(gann_builder *builder, int32_t *children, int64_t count, int64_t channels,
                         int64_t logits, double dropout);
// A copy of a whole circuit of one root, with parameters of its own.
int32_t gann_builder_circuit(gann_builder *builder, const gann_circuit *circuit);

// Orders the nodes under `roots` and lays out their values.
gann_status gann_builder_finish(gann_circuit **out, gann_builder *builder, const int32_t *roots,
                                int64_t count, const gann_tensor *structure_or_null);
