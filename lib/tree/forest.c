// Making forests: checking the user's links, and choosing trees for a batch.
#include "tree/forest.h"

#include <inttypes.h>

#include "core/memory.h"
#include "gann/ops.h"

static void release_tables(gann_forest_tables *tables) {
  gann_release(&tables->starts);
  gann_release(&tables->links);
  gann_release(&tables->padded_rows);
}

void gann_forest_release(gann_forest *self) {
  if (!self) return;
  for (int device = 0; device < GANN_DEVICE_COUNT; device++) release_tables(&self->tables[device]);
  gann_free(self);
}

static void release_variable(gann_forest **variable) { gann_forest_release(*variable); }
#define AUTO_FOREST __attribute__((cleanup(release_variable)))

static gann_status hand_over(gann_forest **out, gann_forest **forest) {
  *out = *forest;
  *forest = NULL;
  return GANN_OK;
}

int64_t gann_forest_tree_count(const gann_forest *forest) { return forest->trees; }
int64_t gann_forest_node_count(const gann_forest *forest) { return forest->nodes; }

static int64_t *starts_of(const gann_forest *f) { return gann_data(&f->tables[GANN_CPU].starts); }
static int64_t *links_of(const gann_forest *f) { return gann_data(&f->tables[GANN_CPU].links); }
static int64_t *padded_rows_of(const gann_forest *f) {
  return gann_data(&f->tables[GANN_CPU].padded_rows);
}

// A forest with no links yet, whose starts and padded_rows are left to fill.
static gann_status new_forest(gann_forest **out, int64_t trees, int64_t nodes, int64_t length) {
  GANN_ALLOC(*out, 1);
  **out = (gann_forest){.trees = trees, .nodes = nodes, .length = length};
  gann_forest_tables *tables = &(*out)->tables[GANN_CPU];
  GANN_TRY(gann_full(&tables->starts, GANN_SHAPE(trees + 1), 0, GANN_INT64, GANN_CPU));
  GANN_TRY(gann_empty(&tables->padded_rows, GANN_SHAPE(nodes), GANN_INT64, GANN_CPU));
  return gann_full(&tables->links, GANN_SHAPE(nodes, GANN_LINK_COUNT), GANN_NO_NODE, GANN_INT64,
                   GANN_CPU);
}

// Gives `tree` the next `size` rows, which come first in its padded form.
static void lay_out_tree(gann_forest *forest, int64_t tree, int64_t size) {
  int64_t *starts = starts_of(forest), *padded_rows = padded_rows_of(forest) + starts[tree];
  starts[tree + 1] = starts[tree] + size;
  for (int64_t i = 0; i < size; i++) padded_rows[i] = tree * forest->length + i + 1;
}

static gann_status read_integers(gann_tensor *out, const char *what, const gann_tensor *x) {
  GANN_CHECK(x->dtype == GANN_INT64, "%s must be int64, not %s", what, gann_dtype_name(x->dtype));
  GANN_AUTO gann_tensor host = {0};
  GANN_TRY(gann_convert(&host, x, GANN_INT64, GANN_CPU));
  return gann_contiguous(out, &host);
}

// Fails with the tree and the node of a row, numbered as the user gave them.
#define CHECK_NODE(condition, forest, row, format, ...)                                            \
  GANN_CHECK(condition, "tree %" PRId64 ", node %" PRId64 ": " format,                             \
             (padded_rows_of(forest)[row] - 1) / (forest)->length + 1, node_number(forest, row),   \
             ##__VA_ARGS__)

static int64_t node_number(const gann_forest *forest, int64_t row) {
  return (padded_rows_of(forest)[row] - 1) % forest->length + 1;
}

static int64_t parent_of(const int64_t *links, int64_t row) {
  const int64_t *node = links + row * GANN_LINK_COUNT;
  return gann_max(node[GANN_LEFT_OF], node[GANN_RIGHT_OF]);
}

// Links `row` to the children that its tree, of `length` positions, numbers `children`. `rows` maps
// positions to rows where padding may lie between them.
static gann_status link_children(gann_forest *forest, int64_t row, const int64_t children[2],
                                 const int64_t *rows, int64_t length) {
  int64_t *links = links_of(forest);
  for (int side = 0; side < 2; side++) {
    int64_t number = children[side];
    if (number == 0) continue;
    const char *name = side == 0 ? "left" : "right";
    CHECK_NODE(number > 0 && number <= length, forest, row,
               "its %s child is %" PRId64 ", outside 0 to %" PRId64, name, number, length);
    int64_t child = rows ? rows[number - 1] : row + number - node_number(forest, row);
    CHECK_NODE(child != GANN_NO_NODE, forest, row, "its %s child, %" PRId64 ", is padding", name,
               number);
    CHECK_NODE(parent_of(links, child) == GANN_NO_NODE, forest, row,
               "its %s child, %" PRId64 ", is already a child of node %" PRId64
               "; a tree has no cycle and no shared node",
               name, number, node_number(forest, parent_of(links, child)));
    links[row * GANN_LINK_COUNT + GANN_LEFT_CHILD + side] = child;
    links[child * GANN_LINK_COUNT + GANN_LEFT_OF + side] = row;
  }
  return GANN_OK;
}

// Follows the parents from each row, marking them, up to a root or a marked row. A row that the
// same walk has marked closes a cycle.
static gann_status check_acyclic(const gann_forest *forest) {
  const int64_t *links = links_of(forest);
  GANN_AUTO_FREE int64_t *climber = NULL;
  GANN_ALLOC(climber, forest->nodes);
  for (int64_t row = 0; row < forest->nodes; row++) climber[row] = GANN_NO_NODE;
  for (int64_t first = 0; first < forest->nodes; first++) {
    int64_t row = first;
    for (; row != GANN_NO_NODE && climber[row] == GANN_NO_NODE; row = parent_of(links, row))
      climber[row] = first;
    CHECK_NODE(row == GANN_NO_NODE || climber[row] != first, forest, row,
               "it is its own descendant, in a cycle");
  }
  return GANN_OK;
}

gann_status gann_forest_from_children(gann_forest **out, const gann_tensor *sizes,
                                      const gann_tensor *children) {
  GANN_CHECK(sizes->shape.ndim == 1 && children->shape.ndim == 2 && gann_size(children, 1) == 2,
             "a forest takes sizes (trees) and children (nodes, 2), not %s and %s",
             GANN_SIZES(sizes), GANN_SIZES(children));
  GANN_AUTO gann_tensor host_sizes = {0};
  GANN_AUTO gann_tensor host_children = {0};
  GANN_TRY(read_integers(&host_sizes, "sizes", sizes));
  GANN_TRY(read_integers(&host_children, "children", children));
  const int64_t *size = gann_data(&host_sizes), *pairs = gann_data(&host_children);

  int64_t trees = gann_size(sizes, 0), nodes = gann_size(children, 0), left = nodes, length = 0;
  for (int64_t tree = 0; tree < trees; tree++) {
    GANN_CHECK(size[tree] > 0 && size[tree] <= left,
               "tree %" PRId64 " has size %" PRId64 ", outside 1 to the %" PRId64 " nodes left",
               tree + 1, size[tree], left);
    left -= size[tree];
    length = gann_max(length, size[tree]);
  }
  GANN_CHECK(left == 0, "the sizes add up to %" PRId64 " of %" PRId64 " nodes", nodes - left,
             nodes);

  AUTO_FOREST gann_forest *forest = NULL;
  GANN_TRY(new_forest(&forest, trees, nodes, length));
  const int64_t *starts = starts_of(forest);
  for (int64_t tree = 0; tree < trees; tree++) {
    lay_out_tree(forest, tree, size[tree]);
    for (int64_t row = starts[tree]; row < starts[tree + 1]; row++)
      GANN_TRY(link_children(forest, row, pairs + 2 * row, NULL, size[tree]));
  }
  GANN_TRY(check_acyclic(forest));
  return hand_over(out, &forest);
}

// Adds a tree from its (length, 3) edges. `rows` is scratch space for `length` numbers.
static gann_status add_padded_tree(gann_forest *forest, int64_t tree, const int64_t *edges,
                                   int64_t *rows) {
  int64_t *starts = starts_of(forest), *padded_rows = padded_rows_of(forest), next = starts[tree];
  for (int64_t i = 0; i < forest->length; i++) {
    const int64_t *edge = edges + 3 * i;
    bool padding = edge[0] == 0 && edge[1] == 0 && edge[2] == 0;
    GANN_CHECK(padding || edge[0] == i + 1,
               "tree %" PRId64 ", node %" PRId64 ": its edges are {%" PRId64 ", %" PRId64
               ", %" PRId64 "}, not {%" PRId64 ", left, right} or the padding {0, 0, 0}",
               tree + 1, i + 1, edge[0], edge[1], edge[2], i + 1);
    rows[i] = padding ? GANN_NO_NODE : next;
    if (!padding) padded_rows[next++] = tree * forest->length + i + 1;
  }
  GANN_CHECK(next > starts[tree], "tree %" PRId64 " has no nodes", tree + 1);
  starts[tree + 1] = next;
  for (int64_t i = 0; i < forest->length; i++)
    if (rows[i] != GANN_NO_NODE)
      GANN_TRY(link_children(forest, rows[i], edges + 3 * i + 1, rows, forest->length));
  return GANN_OK;
}

gann_status gann_forest_from_edges(gann_forest **out, const gann_tensor *edges) {
  GANN_CHECK(edges->shape.ndim == 4 && gann_size(edges, 1) == 1 && gann_size(edges, 3) == 3,
             "edges must be (trees, 1, length, 3), not %s", GANN_SIZES(edges));
  int64_t trees = gann_size(edges, 0), length = gann_size(edges, 2), nodes = 0;
  GANN_CHECK(trees == 0 || length > 0, "tree 1 has no nodes");
  GANN_AUTO gann_tensor host = {0};
  GANN_TRY(read_integers(&host, "edges", edges));
  const int64_t *values = gann_data(&host);
  for (int64_t i = 0; i < trees * length; i++) nodes += values[3 * i] != 0;

  AUTO_FOREST gann_forest *forest = NULL;
  GANN_AUTO_FREE int64_t *rows = NULL;
  GANN_TRY(new_forest(&forest, trees, nodes, length));
  GANN_ALLOC(rows, length);
  for (int64_t tree = 0; tree < trees; tree++)
    GANN_TRY(add_padded_tree(forest, tree, values + tree * length * 3, rows));
  GANN_TRY(check_acyclic(forest));
  return hand_over(out, &forest);
}

gann_status gann_forest_edges(gann_tensor *edges, const gann_forest *forest, gann_device device) {
  GANN_AUTO gann_tensor host = {0};
  GANN_TRY(
      gann_full(&host, GANN_SHAPE(forest->trees, 1, forest->length, 3), 0, GANN_INT64, GANN_CPU));
  int64_t *values = gann_data(&host);
  const int64_t *links = links_of(forest), *padded_rows = padded_rows_of(forest);
  for (int64_t row = 0; row < forest->nodes; row++)
    for (int tap = 0; tap < GANN_TREE_TAPS; tap++) {
      int64_t node = gann_tree_neighbour(links, row, tap, false);
      if (node != GANN_NO_NODE)
        values[3 * (padded_rows[row] - 1) + tap] = node_number(forest, node);
    }
  return gann_convert(edges, &host, GANN_INT64, device);
}

// A checked list of trees, counted from 1, with their total and their largest number of nodes.
typedef struct selection {
  gann_tensor trees;
  int64_t nodes, length;
} selection;

static void release_selection(selection *chosen) { gann_release(&chosen->trees); }
#define AUTO_SELECTION __attribute__((cleanup(release_selection)))

static gann_status read_selection(selection *out, const gann_forest *forest,
                                  const gann_tensor *trees) {
  GANN_CHECK(trees->shape.ndim == 1, "index: the trees must be a vector, not %s",
             GANN_SIZES(trees));
  GANN_TRY(read_integers(&out->trees, "index: the trees", trees));
  const int64_t *numbers = gann_data(&out->trees), *starts = starts_of(forest);
  for (int64_t i = 0; i < gann_size(trees, 0); i++) {
    GANN_CHECK(numbers[i] >= 1 && numbers[i] <= forest->trees,
               "index: tree %" PRId64 " is outside 1 to %" PRId64, numbers[i], forest->trees);
    int64_t size = starts[numbers[i]] - starts[numbers[i] - 1];
    out->nodes += size;
    out->length = gann_max(out->length, size);
  }
  return GANN_OK;
}

gann_status gann_forest_select(gann_forest **out, const gann_forest *forest,
                               const gann_tensor *trees) {
  AUTO_SELECTION selection chosen = {0};
  AUTO_FOREST gann_forest *part = NULL;
  GANN_TRY(read_selection(&chosen, forest, trees));
  GANN_TRY(new_forest(&part, gann_size(trees, 0), chosen.nodes, chosen.length));
  const int64_t *numbers = gann_data(&chosen.trees), *starts = starts_of(forest);
  for (int64_t tree = 0; tree < part->trees; tree++) {
    int64_t source = starts[numbers[tree] - 1], size = starts[numbers[tree]] - source;
    int64_t target = starts_of(part)[tree];
    lay_out_tree(part, tree, size);
    const int64_t *from = links_of(forest) + source * GANN_LINK_COUNT;
    int64_t *to = links_of(part) + target * GANN_LINK_COUNT;
    for (int64_t i = 0; i < size * GANN_LINK_COUNT; i++)
      if (from[i] != GANN_NO_NODE) to[i] = from[i] - source + target;
  }
  return hand_over(out, &part);
}

static gann_status check_rows(const char *op, const gann_forest *forest, const gann_tensor *x) {
  GANN_CHECK(x->shape.ndim == 2 && gann_size(x, 0) == forest->nodes,
             "%s: the features of %" PRId64 " nodes must be (%" PRId64 ", channels), not %s", op,
             forest->nodes, forest->nodes, GANN_SIZES(x));
  return GANN_OK;
}

gann_status gann_tree_select(gann_tensor *out, const gann_tensor *x, const gann_forest *forest,
                             const gann_tensor *trees) {
  AUTO_SELECTION selection chosen = {0};
  GANN_AUTO gann_tensor rows = {0};
  GANN_AUTO gann_tensor placed_rows = {0};
  GANN_TRY(check_rows("index", forest, x));
  GANN_TRY(read_selection(&chosen, forest, trees));
  GANN_TRY(gann_empty(&rows, GANN_SHAPE(chosen.nodes), GANN_INT64, GANN_CPU));
  const int64_t *numbers = gann_data(&chosen.trees), *starts = starts_of(forest);
  int64_t *next = gann_data(&rows);
  for (int64_t i = 0; i < gann_size(trees, 0); i++)
    for (int64_t row = starts[numbers[i] - 1]; row < starts[numbers[i]]; row++) *next++ = row + 1;
  GANN_TRY(gann_convert(&placed_rows, &rows, GANN_INT64, x->device));
  return gann_index(out, x, 0, &placed_rows);
}

gann_status gann_forest_tables_on(const gann_forest_tables **out, const gann_forest *forest,
                                  gann_device device) {
  const gann_forest_tables *host = &forest->tables[GANN_CPU];
  // A cache: filling it leaves the forest's value as it was.
  gann_forest_tables *tables = (gann_forest_tables *)&forest->tables[device];
  if (!gann_is_live(&tables->padded_rows)) {
    release_tables(tables); // of a copy that failed part way
    GANN_TRY(gann_convert(&tables->starts, &host->starts, GANN_INT64, device));
    GANN_TRY(gann_convert(&tables->links, &host->links, GANN_INT64, device));
    GANN_AUTO gann_tensor padded_rows = {0};
    GANN_TRY(gann_convert(&padded_rows, &host->padded_rows, GANN_INT64, device));
    gann_move(&tables->padded_rows, &padded_rows);
  }
  *out = tables;
  return GANN_OK;
}

gann_status gann_forest_tables_for(const gann_forest_tables **out, const char *op,
                                   const gann_forest *forest, const gann_tensor *x) {
  GANN_TRY(gann_check_floating(op, x));
  GANN_TRY(check_rows(op, forest, x));
  return gann_forest_tables_on(out, forest, x->device);
}
