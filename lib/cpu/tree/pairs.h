// What the tuned convolution and its weight's gradient share.
#pragma once

#include "cpu/simd/tile.h"
#include "cpu/tree/variants.h"

enum {
  BLOCK = 192, // nodes that are worked on together, in cache
  HEIGHT = GANN_VECTOR_BYTES == 64 ? TILE_NARROW_ROWS : TILE_ROWS,
  VECTORS = 2,
  PANEL = VECTORS * LANES, // a tile's columns
};

_Static_assert(BLOCK % HEIGHT == 0, "a list of pairs has room for whole tiles");

// The first min(count, PANEL) elements, and zeros after them.
GANN_INLINE void load_panel_row(vec *row, const real *from, int64_t count) {
  for (int64_t v = 0; v < VECTORS; v++)
    row[v] = count > v * LANES ? vec_load_up_to(from + v * LANES, count - v * LANES) : (vec){0};
}

// The nodes that have a neighbour at one tap.
typedef struct pairs {
  int64_t count;
  int64_t nodes[BLOCK], neighbours[BLOCK];
} pairs;

// Lists the pairs among the nodes from `first` to `end`, which are at most BLOCK.
static inline void list_pairs(pairs *list, const int64_t *links, int64_t first, int64_t end,
                              int tap, bool transposed) {
  int64_t count = 0;
  for (int64_t node = first; node < end; node++) {
    list->nodes[count] = node;
    list->neighbours[count] = gann_tree_neighbour(links, node, tap, transposed);
    count += list->neighbours[count] != GANN_NO_NODE;
  }
  list->count = count;
}

// A node is multiplied once as itself and, unless it is a root, once as a child.
static inline int convolution_threads(int64_t nodes, int64_t inputs, int64_t outputs) {
  return gann_threads_for(2 * nodes * inputs * gann_ceil_div(outputs, LANES));
}
