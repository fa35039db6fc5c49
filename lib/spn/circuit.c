#include "spn/circuit.h"

#include <string.h>

#include "core/memory.h"
#include "gann/ops.h"
#include "spn/leaves.h"

static const int64_t MAX_PARAMETERS = INT64_C(1) << 40;

gann_status gann_builder_start(gann_builder *builder, int64_t nodes, int64_t leaves,
                               int64_t tensors) {
  GANN_CHECK(nodes <= GANN_SPN_MAX_NODES, "spn: a circuit may have at most %d nodes",
             GANN_SPN_MAX_NODES);
  GANN_ALLOC(builder->nodes, nodes);
  GANN_ALLOC(builder->children, 2 * nodes); // an absorbed node's children are listed twice
  GANN_ALLOC(builder->leaves, leaves);
  GANN_ALLOC(builder->shapes, tensors);
  return GANN_OK;
}

void gann_builder_release(gann_builder *builder) {
  gann_free(builder->nodes);
  gann_free(builder->children);
  gann_free(builder->leaves);
  gann_free(builder->shapes);
}

// Sizes past a limit become 1, so that building can go on until gann_builder_finish refuses them.
static int64_t limited(gann_builder *builder, int64_t size, int64_t limit) {
  builder->too_large |= size > limit;
  return size > limit ? 1 : size;
}

// Adds `size` to a running total, and returns the total before it.
static int64_t reserve(gann_builder *builder, int64_t *total, int64_t size) {
  int64_t start = *total;
  *total = limited(builder, start + size, MAX_PARAMETERS);
  return start;
}

int64_t gann_builder_parameter(gann_builder *builder, const gann_shape *shape) {
  builder->shapes[builder->shape_count++] = *shape;
  int64_t count = 0;
  builder->too_large |= gann_count_elements(&count, shape) != GANN_OK;
  return reserve(builder, &builder->graph.parameter_count, limited(builder, count, MAX_PARAMETERS));
}

static int32_t add_node(gann_builder *builder, spn_node_kind kind, int64_t channels, int64_t first,
                        int64_t count) {
  builder->nodes[builder->graph.node_count] =
      (spn_node){.kind = kind,
                 .channels = (int32_t)limited(builder, channels, GANN_SPN_MAX_CHANNELS),
                 .first = (int32_t)first,
                 .count = (int32_t)count,
                 .root = -1};
  return builder->graph.node_count++;
}

static void add_children(gann_builder *builder, const int32_t *children, int64_t count) {
  memcpy(builder->children + builder->graph.child_count, children, count * sizeof *children);
  builder->graph.child_count += (int32_t)count;
}

static int32_t add_parent(gann_builder *builder, spn_node_kind kind, int64_t channels,
                          const int32_t *children, int64_t count) {
  add_children(builder, children, count);
  return add_node(builder, kind, channels, builder->graph.child_count - count, count);
}

int32_t gann_builder_leaf(gann_builder *builder, const spn_leaf *leaf, int64_t channels) {
  int32_t node = add_node(builder, SPN_LEAVES, channels, builder->graph.leaf_count, leaf != NULL);
  if (!leaf) return node;
  spn_leaf *added = &builder->leaves[builder->graph.leaf_count++];
  *added = *leaf;
  if (leaf->family == GANN_SPN_MULTIVARIATE_NORMAL &&
      leaf->width > builder->graph.multivariate_width)
    builder->graph.multivariate_width = leaf->width;
  added->channels = builder->nodes[node].channels;
  added->table = reserve(builder, &builder->graph.table_size, spn_table_rows(leaf) * channels);
  return node;
}

int32_t gann_builder_input(gann_builder *builder, int64_t column, int64_t channels) {
  return add_node(builder, SPN_INPUT, channels, limited(builder, column, INT32_MAX), 0);
}

int32_t gann_builder_product(gann_builder *builder, const int32_t *children, int64_t count) {
  if (count == 1) return children[0];
  const spn_node *first = &builder->nodes[children[0]];
  int64_t leaves = 0;
  for (int64_t i = 0; i < count; i++) {
    const spn_node *child = &builder->nodes[children[i]];
    if (child->kind != SPN_LEAVES || child->first != first->first + leaves)
      return add_parent(builder, SPN_PRODUCT, first->channels, children, count);
    leaves += child->count;
  }
  return add_node(builder, SPN_LEAVES, first->channels, first->first, leaves);
}

int32_t gann_builder_cross(gann_builder *builder, int32_t left, int32_t right) {
  int64_t channels = (int64_t)builder->nodes[left].channels * builder->nodes[right].channels;
  return add_parent(builder, SPN_CROSS, channels, (int32_t[]){left, right}, 2);
}

int32_t gann_builder_sum(gann_builder *builder, int32_t *children, int64_t count, int64_t channels,
                         int64_t logits, double dropout) {
  int64_t width = builder->nodes[children[0]].channels;
  for (int64_t i = 0; i < count && dropout > 0; i++) {
    children[i] = add_parent(builder, SPN_DROPOUT, width, &children[i], 1);
    builder->nodes[children[i]].dropout = dropout;
  }

  bool paired = builder->nodes[children[0]].kind == SPN_CROSS;
  int64_t first = builder->graph.child_count;
  for (int64_t i = 0; i < count; i++) {
    const int32_t *pair = &builder->children[builder->nodes[children[i]].first];
    add_children(builder, paired ? pair : &children[i], paired ? 2 : 1);
  }

  int32_t node = add_node(builder, SPN_SUM, channels, first, builder->graph.child_count - first);
  spn_node *sum = &builder->nodes[node];
  sum->paired = paired;
  sum->inputs = (int32_t)limited(builder, count * width, GANN_SPN_MAX_CHANNELS);
  sum->logits = logits;
  sum->table = reserve(builder, &builder->graph.table_size, (sum->inputs + 1L) * sum->channels);
  return node;
}

static void copy_leaves(gann_builder *builder, const spn_graph *from, int64_t parameters,
                        int64_t tables) {
  spn_graph *graph = &builder->graph;
  for (int i = 0; i < from->leaf_count; i++) {
    spn_leaf leaf = from->leaves[i];
    for (int k = 0; k < 3; k++) leaf.parameters[k] += parameters;
    if (leaf.has_floors) leaf.floors += parameters;
    if (leaf.family == GANN_SPN_HISTOGRAM) leaf.edges += parameters;
    leaf.table += tables;
    leaf.reading += graph->reading_count;
    builder->leaves[graph->leaf_count++] = leaf;
  }
  graph->reading_count += from->reading_count;
  graph->multivariate_width =
      (int32_t)gann_max(graph->multivariate_width, from->multivariate_width);
}

int32_t gann_builder_circuit(gann_builder *builder, const gann_circuit *circuit) {
  const spn_graph *from = &circuit->graph, before = builder->graph;
  spn_graph *graph = &builder->graph;
  for (int i = 0; i < circuit->shape_count; i++)
    gann_builder_parameter(builder, &circuit->shapes[i]);
  reserve(builder, &graph->table_size, from->table_size);
  copy_leaves(builder, from, before.parameter_count, before.table_size);
  for (int i = 0; i < from->child_count; i++)
    builder->children[graph->child_count++] = from->children[i] + before.node_count;
  for (int n = 0; n < from->node_count; n++) {
    spn_node node = from->nodes[n];
    node.first += node.kind == SPN_LEAVES ? before.leaf_count : before.child_count;
    node.logits += before.parameter_count;
    node.table += before.table_size;
    node.root = -1;
    node.stack_index = 0;
    builder->nodes[graph->node_count++] = node;
  }
  return graph->node_count - 1;
}

static int child_count(const spn_node *node) { return node->kind > SPN_LEAVES ? node->count : 0; }

// Gives each node under the roots its depth-first position, and a stack index above those of its
// parent and its earlier siblings. Absorbed nodes get the position -1.
static gann_status place_nodes(int32_t *positions, int32_t *placed, gann_builder *builder,
                               const int32_t *roots, int64_t root_count) {
  GANN_AUTO_FREE int32_t *sizes = NULL; // of the subtrees
  GANN_ALLOC(sizes, builder->graph.node_count);
  for (int n = 0; n < builder->graph.node_count; n++) {
    const spn_node *node = &builder->nodes[n];
    positions[n] = -1;
    sizes[n] = 1;
    for (int i = 0; i < child_count(node); i++)
      sizes[n] += sizes[builder->children[node->first + i]];
  }

  *placed = 0;
  for (int r = 0; r < root_count; r++) {
    *placed += sizes[roots[r]];
    positions[roots[r]] = *placed - 1;
    builder->nodes[roots[r]].root = r;
  }
  for (int n = builder->graph.node_count - 1; n >= 0; n--) {
    const spn_node *node = &builder->nodes[n];
    if (positions[n] < 0) continue;
    int32_t position = positions[n] - sizes[n];
    int64_t stack_index = node->stack_index + node->channels + 1;
    for (int i = 0; i < child_count(node); i++) {
      int32_t child = builder->children[node->first + i];
      positions[child] = position += sizes[child];
      builder->nodes[child].stack_index = stack_index;
      stack_index += builder->nodes[child].channels + 1;
    }
  }
  return GANN_OK;
}

// The nodes, leaves and children follow each other in one block.
static int64_t array_bytes(const spn_graph *graph) {
  return (int64_t)(graph->node_count * sizeof(spn_node) + graph->leaf_count * sizeof(spn_leaf) +
                   graph->child_count * sizeof(int32_t));
}

static void point_at(spn_graph *graph, const gann_tensor *arrays) {
  graph->nodes = gann_data(arrays);
  graph->leaves = (const spn_leaf *)(graph->nodes + graph->node_count);
  graph->children = (const int32_t *)(graph->leaves + graph->leaf_count);
}

static void write_arrays(gann_circuit *circuit, const gann_builder *builder,
                         const int32_t *positions) {
  spn_graph *graph = &circuit->graph;
  spn_node *nodes = (spn_node *)graph->nodes;
  for (int n = 0; n < builder->graph.node_count; n++)
    if (positions[n] >= 0) nodes[positions[n]] = builder->nodes[n];
  for (int i = 0; i < graph->child_count; i++)
    ((int32_t *)graph->children)[i] = (int32_t)gann_max(positions[builder->children[i]], 0);
  memcpy((spn_leaf *)graph->leaves, builder->leaves, graph->leaf_count * sizeof(spn_leaf));

  for (spn_node *node = nodes; node < nodes + graph->node_count; node++) {
    node->value_index = graph->value_count;
    graph->value_count += node->channels + 1;
    graph->stack_size = gann_max(graph->stack_size, node->stack_index + node->channels + 1);
    node->flow = graph->flow_count;
    if (node->kind == SPN_LEAVES) graph->flow_count += node->channels;
    circuit->has_dropout |= node->kind == SPN_DROPOUT;
  }
}

gann_status gann_builder_finish(gann_circuit **out, gann_builder *builder, const int32_t *roots,
                                int64_t count, const gann_tensor *structure_or_null) {
  GANN_CHECK(!builder->too_large,
             "spn: a circuit may have at most %d channels in a scope, and 2^40 parameters",
             GANN_SPN_MAX_CHANNELS);
  spn_graph graph = builder->graph;
  graph.roots = count;
  graph.channels = builder->nodes[roots[0]].channels;
  GANN_AUTO_FREE int32_t *positions = NULL;
  GANN_ALLOC(positions, graph.node_count);
  GANN_TRY(place_nodes(positions, &graph.node_count, builder, roots, count));
  GANN_AUTO gann_tensor arrays = {0};
  GANN_TRY(gann_empty(&arrays, GANN_SHAPE(array_bytes(&graph)), GANN_UINT8, GANN_CPU));
  point_at(&graph, &arrays);

  gann_circuit *circuit = NULL;
  GANN_ALLOC(circuit, 1);
  *circuit = (gann_circuit){.references = 1,
                            .graph = graph,
                            .shapes = builder->shapes,
                            .shape_count = builder->shape_count};
  builder->shapes = NULL;
  gann_move(&circuit->arrays[GANN_CPU], &arrays);
  write_arrays(circuit, builder, positions);
  if (structure_or_null) {
    gann_alias(&circuit->structure, structure_or_null);
    circuit->structure_version = structure_or_null->storage->version;
  }
  *out = circuit;
  return GANN_OK;
}

void gann_circuit_retain(gann_circuit *circuit) { circuit->references++; }

// NOLINTNEXTLINE(misc-no-recursion): one level deep
void gann_circuit_release(gann_circuit *circuit) {
  if (!circuit || --circuit->references > 0) return;
  for (int device = 0; device < GANN_DEVICE_COUNT; device++) gann_release(&circuit->arrays[device]);
  for (gann_spn_plan *plan = circuit->plans; plan < circuit->plans + GANN_DEVICE_COUNT; plan++)
    if (plan->data) plan->release(plan->data);
  gann_release(&circuit->structure);
  gann_release(&circuit->kept_packed);
  gann_free(circuit->kept_parameters);
  gann_circuit_release(circuit->above_leaves);
  gann_free(circuit->shapes);
  gann_free(circuit);
}

bool gann_circuit_matches(const gann_circuit *circuit, const gann_tensor *structure) {
  return gann_is_same_view(&circuit->structure, structure) &&
         structure->storage->version == circuit->structure_version;
}

gann_status gann_circuit_graph(spn_graph *out, gann_circuit *circuit, gann_device device) {
  if (!gann_is_live(&circuit->arrays[device])) {
    GANN_AUTO gann_tensor uploaded = {0};
    GANN_TRY(gann_convert(&uploaded, &circuit->arrays[GANN_CPU], GANN_UINT8, device));
    gann_move(&circuit->arrays[device], &uploaded);
  }
  *out = circuit->graph;
  point_at(out, &circuit->arrays[device]);
  return GANN_OK;
}

gann_status gann_circuit_above_leaves(const gann_circuit **out, gann_circuit *circuit) {
  const spn_graph *from = &circuit->graph;
  if (!circuit->above_leaves) {
    GANN_AUTO_BUILDER gann_builder builder = {0};
    GANN_TRY(gann_builder_start(&builder, gann_max(from->node_count, from->child_count),
                                from->leaf_count, circuit->shape_count));
    int32_t root = gann_builder_circuit(&builder, circuit);
    for (spn_node *node = builder.nodes; node <= builder.nodes + root; node++) {
      if (node->kind != SPN_LEAVES) continue;
      node->kind = SPN_INPUT;
      node->first = (int32_t)limited(&builder, node->flow, INT32_MAX);
      node->count = 0;
    }
    builder.graph.leaf_count = builder.graph.reading_count = 0;
    builder.graph.columns = from->flow_count;
    GANN_TRY(gann_builder_finish(&circuit->above_leaves, &builder, &root, 1, NULL));
  }
  *out = circuit->above_leaves;
  return GANN_OK;
}
