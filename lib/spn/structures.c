// The ways to make a circuit: from a stack of layers, a random region graph, a tree, or circuits.
#include <inttypes.h>
#include <string.h>

#include "core/memory.h"
#include "gann/ops.h"
#include "spn/circuit.h"
#include "spn/leaves.h"

enum { MAX_SIZE = GANN_SPN_MAX_CHANNELS };
static const int64_t MOST_LEAF_TENSORS = 4; // three parameters and the floors

static gann_status check_size(const char *what, int64_t size, int64_t most) {
  GANN_CHECK(size >= 1 && size <= most, "spn: %s must be from 1 to %" PRId64 ", not %" PRId64, what,
             most, size);
  return GANN_OK;
}

static gann_status check_dropout(double rate) {
  GANN_CHECK(rate >= 0 && rate < 1, "spn: dropout must be at least 0 and below 1, not %g", rate);
  return GANN_OK;
}

static int64_t width_of(const gann_spn_leaves *group) {
  return group->family == GANN_SPN_MULTIVARIATE_NORMAL ? group->size : 1;
}

// Checks the groups of leaves, and counts the features that they cover.
static gann_status check_leaves(int64_t *features, const gann_spn_leaves *groups, int count) {
  *features = 0;
  for (int i = 0; i < count; i++) {
    const gann_spn_leaves *group = &groups[i];
    GANN_CHECK((unsigned)group->family < GANN_SPN_FAMILY_COUNT, "spn: unknown family of leaves");
    GANN_TRY(check_size("in_features", group->features, MAX_SIZE));
    GANN_TRY(check_size("the multiplicity", group->channels, MAX_SIZE));
    GANN_CHECK(group->channels == groups->channels, "spn: all leaves need the same multiplicity");
    if (group->family == GANN_SPN_BINOMIAL) GANN_TRY(check_size("trials", group->size, MAX_SIZE));
    if (spn_has_bins(group->family)) GANN_TRY(check_size("categories", group->size, MAX_SIZE));
    GANN_CHECK(!group->zero_inflated ||
                   spn_needs_doubles(&(spn_leaf){.family = group->family, .zero_inflated = true}),
               "spn: only leaves on counts or on positive numbers can be zero-inflated");
    GANN_CHECK(!group->has_floors || group->family != GANN_SPN_HISTOGRAM,
               "spn: a histogram has no floors");
    GANN_TRY(check_size("a multivariate leaf's cardinality", width_of(group), SPN_MAX_WIDTH));
    GANN_CHECK(group->min_scale >= 0 && group->min_scale < INFINITY,
               "spn: the floor on a scale must be finite and not negative, not %g",
               group->min_scale);
    *features += group->features;
  }
  return GANN_OK;
}

// Declares a group's parameters, and appends its leaves, with all of their channels, to `leaves`.
static void declare_group(spn_leaf *leaves, int64_t *count, gann_builder *builder,
                          const gann_spn_leaves *group) {
  int64_t width = width_of(group), leaf_count = gann_ceil_div(group->features, width);
  int64_t starts[3] = {0}, strides[3] = {0};
  for (int k = 0; k < spn_parameter_count(group->family) + group->zero_inflated; k++) {
    gann_shape shape = {2, {group->features, group->channels}};
    if (spn_has_bin_logits(group->family)) shape.sizes[shape.ndim++] = group->size;
    if (k == 2 && !group->zero_inflated)
      shape = *GANN_SHAPE(leaf_count, group->channels, width * (width - 1) / 2);
    starts[k] = gann_builder_parameter(builder, &shape);
    strides[k] =
        builder->too_large ? 0 : group->channels * (shape.ndim == 3 ? shape.sizes[2] : width);
  }
  int64_t floors =
      group->has_floors ? gann_builder_parameter(builder, GANN_SHAPE(group->features)) : 0;
  bool has_edges = group->family == GANN_SPN_HISTOGRAM;
  int64_t edges =
      has_edges ? gann_builder_parameter(builder, GANN_SHAPE(group->features * (group->size + 1)))
                : 0;
  for (int64_t i = 0; i < leaf_count; i++) {
    spn_leaf *leaf = &leaves[(*count)++];
    *leaf = (spn_leaf){.family = group->family,
                       .size = (int32_t)group->size,
                       .column = (int32_t)builder->graph.columns,
                       .width = (int32_t)gann_min(width, group->features - i * width),
                       .reading = builder->graph.reading_count++,
                       .has_floors = group->has_floors,
                       .zero_inflated = group->zero_inflated,
                       .whole = group->whole,
                       .min_scale = group->min_scale};
    if (group->has_floors) leaf->floors = floors + i * width;
    if (has_edges) leaf->edges = edges + i * (group->size + 1);
    for (int k = 0; k < 3; k++) leaf->parameters[k] = starts[k] + i * strides[k];
    builder->graph.columns += leaf->width;
  }
}

// Declares all groups. The caller frees `leaves`.
static gann_status declare_leaves(spn_leaf **leaves, int64_t *count, gann_builder *builder,
                                  const gann_spn_leaves *groups, int group_count,
                                  int64_t features) {
  GANN_ALLOC(*leaves, features);
  *count = 0;
  for (int g = 0; g < group_count; g++) declare_group(*leaves, count, builder, &groups[g]);
  return GANN_OK;
}

// The same for a structure that places each feature on its own.
static gann_status declare_univariate_leaves(spn_leaf **leaves, gann_builder *builder,
                                             const gann_spn_leaves *groups, int group_count,
                                             int64_t features) {
  for (int g = 0; g < group_count; g++)
    GANN_CHECK(groups[g].family != GANN_SPN_MULTIVARIATE_NORMAL,
               "spn: multivariate leaves work in a stack of layers only");
  int64_t count;
  return declare_leaves(leaves, &count, builder, groups, group_count, features);
}

// Stacks.

static const char *const LAYER_NAMES[] = {"Product", "CrossProduct", "Sum"};

static gann_status check_layer(const gann_spn_layer *layer) {
  GANN_CHECK((unsigned)layer->kind <= GANN_SPN_SUM, "spn: unknown kind of layer");
  GANN_TRY(check_size("in_features", layer->scopes, MAX_SIZE));
  if (layer->kind == GANN_SPN_PRODUCT)
    return check_size("cardinality", layer->cardinality, MAX_SIZE);
  if (layer->kind == GANN_SPN_SUM)
    GANN_TRY(check_size("out_channels", layer->out_channels, MAX_SIZE));
  return check_dropout(layer->dropout);
}

// Replaces the nodes in `scopes` by those of the next layer.
static void add_layer(int32_t *scopes, int64_t *count, gann_builder *builder,
                      const gann_spn_layer *layer) {
  int64_t channels = builder->nodes[scopes[0]].channels, inputs = *count, logits = 0;
  int64_t group = layer->kind == GANN_SPN_PRODUCT ? layer->cardinality
                  : layer->kind == GANN_SPN_SUM   ? 1
                                                  : 2;
  if (layer->kind == GANN_SPN_SUM)
    logits = gann_builder_parameter(builder, GANN_SHAPE(inputs, channels, layer->out_channels));
  *count = gann_ceil_div(inputs, group);

  for (int64_t s = 0; s < *count && !builder->too_large; s++) {
    int32_t *children = &scopes[s * group];
    int64_t size = gann_min(group, inputs - s * group);
    if (layer->kind == GANN_SPN_PRODUCT) {
      scopes[s] = gann_builder_product(builder, children, size);
    } else if (layer->kind == GANN_SPN_SUM) {
      scopes[s] = gann_builder_sum(builder, children, 1, layer->out_channels,
                                   logits + s * channels * layer->out_channels, layer->dropout);
    } else {
      int32_t right = size == 2 ? children[1] : gann_builder_leaf(builder, NULL, channels);
      scopes[s] = gann_builder_cross(builder, children[0], right);
    }
  }
}

gann_status gann_circuit_of_stack(gann_circuit **out, const gann_spn_leaves *leaves_or_null,
                                  int leaf_count, const gann_spn_layer *layers_or_null,
                                  int layer_count) {
  const gann_spn_layer *layers = layers_or_null;
  if (!leaves_or_null || leaf_count < 0) leaf_count = 0;
  if (!layers || layer_count < 0) layer_count = 0;
  GANN_CHECK(leaf_count > 0 || layer_count > 0, "spn: a stack needs leaves or a layer");
  int64_t count = 0, nodes = 0;
  GANN_TRY(check_leaves(&count, leaves_or_null, leaf_count));
  for (int i = 0; i < layer_count; i++) {
    GANN_TRY(check_layer(&layers[i]));
    nodes += 2 * layers[i].scopes;
  }
  if (leaf_count == 0) {
    GANN_TRY(check_size("in_channels", layers->in_channels, MAX_SIZE));
    count = layers->scopes;
  }

  GANN_AUTO_BUILDER gann_builder builder = {0};
  GANN_TRY(gann_builder_start(&builder, nodes + count, count,
                              MOST_LEAF_TENSORS * leaf_count + layer_count));
  GANN_AUTO_FREE int32_t *scopes = NULL;
  GANN_ALLOC(scopes, count);
  GANN_AUTO_FREE spn_leaf *leaves = NULL;
  if (leaf_count > 0)
    GANN_TRY(declare_leaves(&leaves, &count, &builder, leaves_or_null, leaf_count, count));
  else
    builder.graph.columns = count * layers->in_channels;
  for (int64_t s = 0; s < count; s++)
    scopes[s] = leaves ? gann_builder_leaf(&builder, &leaves[s], leaves_or_null->channels)
                       : gann_builder_input(&builder, s * layers->in_channels, layers->in_channels);

  for (int i = 0; i < layer_count && !builder.too_large; i++) {
    const gann_spn_layer *layer = &layers[i];
    int64_t channels = builder.nodes[scopes[0]].channels;
    int64_t wanted = layer->in_channels ? layer->in_channels : channels;
    GANN_CHECK(layer->scopes == count && wanted == channels,
               "spn: layer %d (%s) takes %" PRId64 " scopes of %" PRId64
               " channels, but the layer before it gives %" PRId64 " of %" PRId64,
               i + 1 + (leaf_count > 0), LAYER_NAMES[layer->kind], layer->scopes, wanted, count,
               channels);
    add_layer(scopes, &count, &builder, layer);
  }
  return gann_builder_finish(out, &builder, scopes, count, NULL);
}

// The elements of an `order` or `parents` tensor, on the host.
static gann_status read_structure(gann_tensor *out, const char *what, const gann_tensor *structure,
                                  const gann_shape *shape) {
  GANN_CHECK(structure->dtype == GANN_INT64, "spn: %s must be int64, not %s", what,
             gann_dtype_name(structure->dtype));
  GANN_TRY(gann_check_shape("spn", what, structure, shape));
  GANN_AUTO gann_tensor on_host = {0};
  GANN_TRY(gann_convert(&on_host, structure, GANN_INT64, GANN_CPU));
  return gann_contiguous(out, &on_host);
}

// Region graphs.

typedef struct region_graph {
  gann_builder *builder;
  const gann_spn_regions *options;
  const spn_leaf *leaves;
  int64_t channels;   // of the leaves, in one repetition
  int64_t logits[32]; // the next unused ones at each height
  int64_t repetition;
  int32_t *scratch;
} region_graph;

static int32_t add_partition(region_graph *graph, const int64_t *features, int64_t count,
                             int64_t height);

// The distributions over `count` features, `height` halvings above the leaves.
// NOLINTNEXTLINE(misc-no-recursion): no deeper than the log of the feature count
static int32_t add_region(region_graph *graph, const int64_t *features, int64_t count,
                          int64_t height) {
  gann_builder *builder = graph->builder;
  if (height > 0) {
    int32_t partition = add_partition(graph, features, count, height);
    int64_t logits = graph->logits[height], sums = graph->options->sums;
    if (!builder->too_large) graph->logits[height] += builder->nodes[partition].channels * sums;
    return gann_builder_sum(builder, &partition, 1, sums, logits, graph->options->dropout);
  }
  for (int64_t i = 0; i < count; i++) {
    spn_leaf leaf = graph->leaves[features[i] - 1];
    int64_t per_channel = spn_has_bin_logits(leaf.family) ? leaf.size : 1;
    for (int k = 0; k < 3; k++)
      leaf.parameters[k] += graph->repetition * graph->channels * per_channel;
    leaf.repeats = graph->repetition > 0;
    graph->scratch[i] = gann_builder_leaf(builder, &leaf, graph->channels);
  }
  return gann_builder_product(builder, graph->scratch, count);
}

// NOLINTNEXTLINE(misc-no-recursion)
static int32_t add_partition(region_graph *graph, const int64_t *features, int64_t count,
                             int64_t height) {
  int64_t half = (count + 1) / 2;
  int32_t left = add_region(graph, features, half, height - 1);
  int32_t right = add_region(graph, features + half, count - half, height - 1);
  return gann_builder_cross(graph->builder, left, right);
}

static gann_status check_permutation(const int64_t *order, int64_t count, int32_t *seen) {
  memset(seen, 0, count * sizeof *seen);
  for (int64_t i = 0; i < count; i++)
    GANN_CHECK(order[i] >= 1 && order[i] <= count && !seen[order[i] - 1]++,
               "spn: each row of order must be a permutation of 1 to %" PRId64, count);
  return GANN_OK;
}

static void declare_region_logits(region_graph *graph, int64_t repetitions) {
  int64_t depth = graph->options->depth, sums = graph->options->sums;
  for (int64_t height = 1; height <= depth; height++) {
    int64_t below = height == 1 ? graph->channels : sums;
    int64_t inputs = gann_min(below * below, MAX_SIZE + 1L); // the builder refuses more
    graph->logits[height] = gann_builder_parameter(
        graph->builder, height < depth
                            ? GANN_SHAPE(repetitions << (depth - height), inputs, sums)
                            : GANN_SHAPE(1, repetitions * inputs, graph->options->classes));
  }
}

gann_status gann_circuit_of_regions(gann_circuit **out, const gann_spn_leaves *leaves,
                                    int leaf_count, const gann_spn_regions *regions,
                                    const gann_tensor *order) {
  int64_t features, repetitions = order->shape.ndim == 2 ? order->shape.sizes[0] : 1;
  GANN_TRY(check_leaves(&features, leaves, leaf_count));
  GANN_TRY(check_size("in_features", features, MAX_SIZE));
  GANN_TRY(check_size("repetitions", repetitions, MAX_SIZE));
  GANN_TRY(check_size("sums", regions->sums, MAX_SIZE));
  GANN_TRY(check_size("classes", regions->classes, MAX_SIZE));
  GANN_TRY(check_size("depth", regions->depth, 24));
  GANN_TRY(check_dropout(regions->dropout));
  GANN_CHECK(features >> regions->depth > 0,
             "spn: a depth of %" PRId64 " needs at least %" PRId64 " features, not %" PRId64,
             regions->depth, INT64_C(1) << regions->depth, features);
  GANN_CHECK(leaves->channels % repetitions == 0,
             "spn: the repetitions must share the leaves' channels equally");

  GANN_AUTO_BUILDER gann_builder builder = {0};
  GANN_TRY(gann_builder_start(&builder, repetitions * (features + (INT64_C(4) << regions->depth)),
                              repetitions * features,
                              MOST_LEAF_TENSORS * leaf_count + regions->depth));
  GANN_AUTO gann_tensor permutations = {0};
  GANN_TRY(read_structure(&permutations, "order", order, GANN_SHAPE(repetitions, features)));
  GANN_AUTO_FREE spn_leaf *declared = NULL;
  GANN_TRY(declare_univariate_leaves(&declared, &builder, leaves, leaf_count, features));
  GANN_AUTO_FREE int32_t *partitions = NULL;
  GANN_ALLOC(partitions, repetitions + features);
  region_graph graph = {.builder = &builder,
                        .options = regions,
                        .leaves = declared,
                        .channels = leaves->channels / repetitions,
                        .scratch = partitions + repetitions};
  declare_region_logits(&graph, repetitions);

  for (; graph.repetition < repetitions; graph.repetition++) {
    const int64_t *row = (const int64_t *)gann_data(&permutations) + graph.repetition * features;
    GANN_TRY(check_permutation(row, features, graph.scratch));
    partitions[graph.repetition] = add_partition(&graph, row, features, regions->depth);
  }
  int32_t root = gann_builder_sum(&builder, partitions, repetitions, regions->classes,
                                  graph.logits[regions->depth], regions->dropout);
  return gann_builder_finish(out, &builder, &root, 1, order);
}

// Trees of regions. A hidden tree is one in which region i holds feature i.

typedef struct region_tree {
  int64_t regions, features, classes;
  const int64_t *parents, *homes; // of each region, and of each feature; NULL in a hidden tree
} region_tree;

// Threads `count` items into a list for each of their owners, which count from 1. `heads` has the
// first item of each owner and `links` the next of each item, or -1.
static gann_status link_items(int32_t *heads, int32_t *links, const char *what,
                              const int64_t *owners, int64_t first, int64_t count,
                              int64_t owner_count) {
  for (int64_t i = 0; i < owner_count; i++) heads[i] = -1;
  for (int64_t i = count - 1; i >= first; i--) {
    int64_t owner = owners ? owners[i] : i + 1;
    GANN_CHECK(owner >= 1 && owner <= owner_count,
               "spn: the parent of %s %" PRId64 " is %" PRId64 ", outside 1 to %" PRId64, what,
               i + 1, owner, owner_count);
    links[i] = heads[owner - 1];
    heads[owner - 1] = (int32_t)i;
  }
  return GANN_OK;
}

static gann_status add_tree(int32_t *root, gann_builder *builder, const region_tree *tree,
                            const spn_leaf *leaves, int64_t states) {
  const int64_t regions = tree->regions;
  const char *what = tree->homes ? "region" : "feature";
  GANN_AUTO_FREE int32_t *queue = NULL;
  GANN_ALLOC(queue, 6 * regions + 2 * tree->features);
  int32_t *first_child = queue + regions, *next_child = first_child + regions;
  int32_t *messages = next_child + regions, *first_feature = messages + regions;
  int32_t *next_feature = first_feature + regions, *factors = next_feature + tree->features;
  GANN_CHECK(tree->parents[0] == 0, "spn: the first %s is the root, so its parent must be 0", what);
  GANN_TRY(link_items(first_child, next_child, what, tree->parents, 1, regions, regions));
  GANN_TRY(
      link_items(first_feature, next_feature, "feature", tree->homes, 0, tree->features, regions));

  int64_t listed = 1; // breadth first
  queue[0] = 0;
  for (int64_t i = 0; i < listed; i++)
    for (int32_t r = first_child[queue[i]]; r >= 0; r = next_child[r]) queue[listed++] = r;
  GANN_CHECK(listed == regions, "spn: the parents form a cycle");

  // A region's message is the probability of its features, given each state of its parent.
  int64_t transitions = gann_builder_parameter(builder, GANN_SHAPE(regions - 1, states, states));
  int64_t prior = gann_builder_parameter(builder, GANN_SHAPE(1, states, tree->classes));
  for (int64_t i = regions - 1; i >= 0; i--) {
    int64_t count = 0, region = queue[i];
    for (int32_t r = first_child[region]; r >= 0; r = next_child[r]) factors[count++] = messages[r];
    for (int32_t v = first_feature[region]; v >= 0; v = next_feature[v])
      factors[count++] = gann_builder_leaf(builder, &leaves[v], states);
    GANN_CHECK(count > 0, "spn: region %" PRId64 " is empty", region + 1);
    int32_t product = gann_builder_product(builder, factors, count);
    int64_t logits =
        i && !builder->too_large ? transitions + (region - 1) * states * states : prior;
    *root = messages[region] =
        gann_builder_sum(builder, &product, 1, i ? states : tree->classes, logits, 0);
  }
  return GANN_OK;
}

static gann_status circuit_of_tree(gann_circuit **out, const gann_spn_leaves *leaves,
                                   int leaf_count, const gann_tensor *parents, int64_t classes,
                                   bool is_hidden) {
  region_tree tree = {.classes = classes};
  GANN_TRY(check_leaves(&tree.features, leaves, leaf_count));
  GANN_TRY(check_size("in_features", tree.features, MAX_SIZE));
  GANN_TRY(check_size("classes", classes, MAX_SIZE));
  tree.regions = is_hidden ? tree.features : gann_numel(parents) - tree.features;
  GANN_TRY(check_size("the number of regions", tree.regions, MAX_SIZE));
  GANN_AUTO_BUILDER gann_builder builder = {0};
  GANN_TRY(gann_builder_start(&builder, 2 * tree.regions + tree.features, tree.features,
                              MOST_LEAF_TENSORS * leaf_count + 2));
  GANN_AUTO gann_tensor links = {0};
  GANN_TRY(read_structure(&links, "parents", parents,
                          GANN_SHAPE(tree.regions + (is_hidden ? 0 : tree.features))));
  tree.parents = gann_data(&links);
  tree.homes = is_hidden ? NULL : tree.parents + tree.regions;
  GANN_AUTO_FREE spn_leaf *declared = NULL;
  GANN_TRY(declare_univariate_leaves(&declared, &builder, leaves, leaf_count, tree.features));
  int32_t root = 0;
  GANN_TRY(add_tree(&root, &builder, &tree, declared, leaves->channels));
  return gann_builder_finish(out, &builder, &root, 1, parents);
}

gann_status gann_circuit_of_tree(gann_circuit **out, const gann_spn_leaves *leaves, int leaf_count,
                                 const gann_tensor *parents) {
  return circuit_of_tree(out, leaves, leaf_count, parents, 1, true);
}

gann_status gann_circuit_of_region_tree(gann_circuit **out, const gann_spn_leaves *leaves,
                                        int leaf_count, const gann_tensor *parents,
                                        int64_t classes) {
  return circuit_of_tree(out, leaves, leaf_count, parents, classes, false);
}

// Circuits side by side.

gann_status gann_circuit_of_members(gann_circuit **out, const gann_circuit *const *members,
                                    int member_count, int64_t channels) {
  GANN_TRY(check_size("the number of circuits", member_count, MAX_SIZE));
  GANN_TRY(check_size("classes", channels, MAX_SIZE));
  int64_t nodes = member_count + 1L, leaves = 0, tensors = 1;
  for (int i = 0; i < member_count; i++) {
    const spn_graph *graph = &members[i]->graph;
    GANN_CHECK(
        graph->leaf_count > 0 && graph->roots == 1 && graph->channels == 1 &&
            graph->nodes[graph->node_count - 1].kind != SPN_CROSS,
        "spn: circuit %d must go from leaves to a sum or a product of one scope and one channel",
        i + 1);
    GANN_CHECK(graph->columns == members[0]->graph.columns,
               "spn: circuit %d has %" PRId64 " features, but the first has %" PRId64, i + 1,
               graph->columns, members[0]->graph.columns);
    nodes += gann_max(graph->node_count, graph->child_count);
    leaves += graph->leaf_count;
    tensors += members[i]->shape_count;
  }
  GANN_AUTO_BUILDER gann_builder builder = {0};
  GANN_TRY(gann_builder_start(&builder, nodes, leaves, tensors));
  GANN_AUTO_FREE int32_t *roots = NULL;
  GANN_ALLOC(roots, member_count);
  for (int i = 0; i < member_count; i++) roots[i] = gann_builder_circuit(&builder, members[i]);
  builder.graph.columns = members[0]->graph.columns;
  int64_t logits = gann_builder_parameter(&builder, GANN_SHAPE(member_count * channels));
  int32_t root = gann_builder_sum(&builder, roots, member_count, channels, logits, 0);
  builder.nodes[root].fixed = true;
  return gann_builder_finish(out, &builder, &root, 1, NULL);
}
