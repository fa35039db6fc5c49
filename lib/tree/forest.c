// Making forests: checking the user's links, and choosing trees for a batch.
#include "tree/forest.h"

#include <inttypes.h>

#include "core/memory.h"
#include "gann/ops.h"

static void release_tables(gann_forest_tables *tables) {
  gann_release(&tables->starts);
  gann_release(&tables->links);
  gann_release(&tables->padded_rows);
  gann_release(&tables->parent_rows);
  gann_release(&tables->tap_shares);
}

void gann_forest_release(gann_forest *self) {
  if (!self) return;
  for (int device = 0; device < GANN_DEVICE_COUNT; device++) release_tables(&self->tables[device]);
  gann_release(&self->lineage);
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
    CHECK_NODE(gann_parent_of(links, child) == GANN_NO_NODE, forest, row,
               "its %s child, %" PRId64 ", is already a child of node %" PRId64
               "; a tree has no cycle and no shared node",
               name, number, node_number(forest, gann_parent_of(links, child)));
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
    for (; row != GANN_NO_NODE && climber[row] == GANN_NO_NODE; row = gann_parent_of(links, row))
      climber[row] = first;
    CHECK_NODE(row == GANN_NO_NODE || climber[row] != first, forest, row,
               "it is its own descendant, in a cycle");
  }
  return GANN_OK;
}

// A forest without links, from its trees' sizes. `table` has `width` numbers for each node, and
// comes back on the host.
static gann_status start_forest(gann_forest **out, gann_tensor *host_table,
                                const gann_tensor *sizes, const char *what,
                                const gann_tensor *table, int width) {
  GANN_CHECK(sizes->shape.ndim == 1 && table->shape.ndim == 2 && gann_size(table, 1) == width,
             "a forest takes sizes (trees) and %s (nodes, %d), not %s and %s", what, width,
             GANN_SIZES(sizes), GANN_SIZES(table));
  GANN_AUTO gann_tensor host_sizes = {0};
  GANN_TRY(read_integers(&host_sizes, "sizes", sizes));
  GANN_TRY(read_integers(host_table, what, table));
  const int64_t *size = gann_data(&host_sizes);

  int64_t trees = gann_size(sizes, 0), nodes = gann_size(table, 0), left = nodes, length = 0;
  for (int64_t tree = 0; tree < trees; tree++) {
    GANN_CHECK(size[tree] > 0 && size[tree] <= left,
               "tree %" PRId64 " has size %" PRId64 ", outside 1 to the %" PRId64 " nodes left",
               tree + 1, size[tree], left);
    left -= size[tree];
    length = gann_max(length, size[tree]);
  }
  GANN_CHECK(left == 0, "the sizes add up to %" PRId64 " of %" PRId64 " nodes", nodes - left,
             nodes);
  GANN_TRY(new_forest(out, trees, nodes, length));
  for (int64_t tree = 0; tree < trees; tree++) lay_out_tree(*out, tree, size[tree]);
  return GANN_OK;
}

gann_status gann_forest_from_children(gann_forest **out, const gann_tensor *sizes,
                                      const gann_tensor *children) {
  AUTO_FOREST gann_forest *forest = NULL;
  GANN_AUTO gann_tensor host = {0};
  GANN_TRY(start_forest(&forest, &host, sizes, "children", children, 2));
  const int64_t *starts = starts_of(forest), *pairs = gann_data(&host);
  for (int64_t tree = 0; tree < forest->trees; tree++)
    for (int64_t row = starts[tree]; row < starts[tree + 1]; row++)
      GANN_TRY(link_children(forest, row, pairs + 2 * row, NULL, starts[tree + 1] - starts[tree]));
  GANN_TRY(check_acyclic(forest));
  return hand_over(out, &forest);
}

// The columns of a lineage.
enum { PARENT, POSITION, SIBLINGS, LINEAGE_WIDTH };

// Links `row` to its parent, in the tree of `size` rows from `start` on.
static gann_status link_parent(gann_forest *forest, int64_t row, const int64_t *own, int64_t start,
                               int64_t size) {
  if (own[PARENT] == 0) return GANN_OK;
  CHECK_NODE(own[PARENT] > 0 && own[PARENT] <= size && own[POSITION] > 0 &&
                 own[POSITION] <= own[SIBLINGS],
             forest, row, "it cannot be child %" PRId64 " of the %" PRId64 " of node %" PRId64,
             own[POSITION], own[SIBLINGS], own[PARENT]);
  int64_t *links = links_of(forest), parent = start + own[PARENT] - 1;
  const bool binary = gann_forest_is_binary(forest), right = binary && own[POSITION] == 2;
  links[row * GANN_LINK_COUNT + GANN_LEFT_OF + right] = parent;
  if (!binary) return GANN_OK;
  int64_t *child = &links[parent * GANN_LINK_COUNT + GANN_LEFT_CHILD + right];
  CHECK_NODE(*child == GANN_NO_NODE, forest, parent, "it has two %s children",
             right ? "right" : "left");
  *child = row;
  return GANN_OK;
}

static gann_status share_taps(gann_forest *forest) {
  gann_forest_tables *tables = &forest->tables[GANN_CPU];
  GANN_TRY(gann_empty(&tables->parent_rows, GANN_SHAPE(forest->nodes), GANN_INT64, GANN_CPU));
  GANN_TRY(gann_empty(&tables->tap_shares, GANN_SHAPE(forest->nodes, 2), GANN_FLOAT64, GANN_CPU));
  int64_t *parent_rows = gann_data(&tables->parent_rows);
  double *shares = gann_data(&tables->tap_shares);
  const int64_t *own = gann_data(&forest->lineage);
  for (int64_t row = 0; row < forest->nodes; row++, own += LINEAGE_WIDTH) {
    const bool is_root = own[PARENT] == 0;
    double t = is_root ? 0 : (double)(own[POSITION] - 1) / (double)gann_max(own[SIBLINGS] - 1, 1);
    parent_rows[row] = (is_root ? row : gann_parent_of(links_of(forest), row)) + 1;
    shares[2 * row] = is_root ? 0 : 1 - t;
    shares[2 * row + 1] = t;
  }
  return GANN_OK;
}

gann_status gann_forest_from_lineage(gann_forest **out, const gann_tensor *sizes,
                                     const gann_tensor *lineage) {
  AUTO_FOREST gann_forest *forest = NULL;
  GANN_AUTO gann_tensor host = {0};
  GANN_TRY(start_forest(&forest, &host, sizes, "lineage", lineage, LINEAGE_WIDTH));
  const int64_t *starts = starts_of(forest), *rows = gann_data(&host);
  bool binary = true;
  for (int64_t row = 0; row < forest->nodes; row++)
    binary &= rows[row * LINEAGE_WIDTH + SIBLINGS] <= 2;
  if (!binary) GANN_TRY(gann_clone(&forest->lineage, &host));
  for (int64_t tree = 0; tree < forest->trees; tree++)
    for (int64_t row = starts[tree]; row < starts[tree + 1]; row++)
      GANN_TRY(link_parent(forest, row, rows + row * LINEAGE_WIDTH, starts[tree],
                           starts[tree + 1] - starts[tree]));
  GANN_TRY(check_acyclic(forest));
  if (!binary) GANN_TRY(share_taps(forest));
  return hand_over(out, &forest);
}

gann_status gann_forest_lineage(gann_tensor *sizes, gann_tensor *lineage,
                                const gann_forest *forest) {
  const int64_t *starts = starts_of(forest), *links = links_of(forest);
  GANN_TRY(gann_empty(sizes, GANN_SHAPE(forest->trees), GANN_INT64, GANN_CPU));
  for (int64_t tree = 0; tree < forest->trees; tree++)
    ((int64_t *)gann_data(sizes))[tree] = starts[tree + 1] - starts[tree];
  if (!gann_forest_is_binary(forest)) return gann_clone(lineage, &forest->lineage);

  GANN_TRY(gann_full(lineage, GANN_SHAPE(forest->nodes, LINEAGE_WIDTH), 0, GANN_INT64, GANN_CPU));
  int64_t *own = gann_data(lineage);
  for (int64_t tree = 0; tree < forest->trees; tree++) {
    for (int64_t row = starts[tree]; row < starts[tree + 1]; row++, own += LINEAGE_WIDTH) {
      const int64_t parent = gann_parent_of(links, row);
      if (parent == GANN_NO_NODE) continue;
      own[PARENT] = parent - starts[tree] + 1;
      own[POSITION] = links[row * GANN_LINK_COUNT + GANN_RIGHT_OF] == parent ? 2 : 1;
      own[SIBLINGS] = 2;
    }
  }
  return GANN_OK;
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
  GANN_CHECK(gann_forest_is_binary(forest),
             "padded: only trees of at most two children a node have a padded form");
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

static gann_status select_by_lineage(gann_forest **out, const gann_forest *forest,
                                     const selection *chosen) {
  GANN_AUTO gann_tensor ends = {0}, firsts = {0}, sizes = {0}, lineage = {0};
  const gann_tensor *starts = &forest->tables[GANN_CPU].starts;
  gann_tensor all_ends = gann_borrow_narrowed(starts, 0, 1, forest->trees);
  GANN_TRY(gann_index(&ends, &all_ends, 0, &chosen->trees));
  GANN_TRY(gann_index(&firsts, starts, 0, &chosen->trees));
  GANN_TRY(gann_sub(&sizes, &ends, &firsts));
  GANN_TRY(gann_tree_select(&lineage, &forest->lineage, forest, &chosen->trees));
  return gann_forest_from_lineage(out, &sizes, &lineage);
}

gann_status gann_forest_select(gann_forest **out, const gann_forest *forest,
                               const gann_tensor *trees) {
  AUTO_SELECTION selection chosen = {0};
  AUTO_FOREST gann_forest *part = NULL;
  GANN_TRY(read_selection(&chosen, forest, trees));
  if (!gann_forest_is_binary(forest)) return select_by_lineage(out, forest, &chosen);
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
  GANN_CHECK(x->shape.ndim > 0 && gann_size(x, 0) == forest->nodes,
             "index: the features of %" PRId64 " nodes must have a row for each, not %s",
             forest->nodes, GANN_SIZES(x));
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
    if (!gann_forest_is_binary(forest)) {
      GANN_TRY(gann_convert(&tables->parent_rows, &host->parent_rows, GANN_INT64, device));
      GANN_TRY(gann_convert(&tables->tap_shares, &host->tap_shares, GANN_FLOAT64, device));
    }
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
