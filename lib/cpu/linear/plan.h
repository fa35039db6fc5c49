// How the scheme engine lays out and splits one convolution.
//
// The output is cut into tiles: single cells, or Winograd's squares. The convolution is then a
// batch of independent matrix products, one for each group and Winograd point. A `slot` is an index
// of that batch. In each slot, every product of the scheme (see algebra/scheme.h) is a real matrix
// product:
//   y form (tiles, y.width) += x form (tiles, x.width) weight form (x.width, y.width).
// A block is as many tiles as stay in cache, and a part is a run of blocks that one thread takes.
//
// In a volume, the tiles at one place of every plane follow one another, in a `stack`. So depth tap
// k of tile t reads the x of tile t + k * dilation: each plane is transformed and mixed once, and
// the taps are more terms of the matrix product. A stack has tiles of zeros for the padding.
#pragma once

#include "cpu/linear/paths.h"

// The side of the square of x that a Winograd tile reads. Each of its cells gives one point.
static inline int gann_winograd_span(int64_t taps) { return taps == 2 ? 5 : 6; }

typedef struct gann_mix_term {
  int column;
  float factor;
} gann_mix_term;

// A sparse matrix. Row r has the terms from starts[r] to starts[r + 1].
typedef struct gann_mix {
  int rows;
  int *starts;
  gann_mix_term *terms;
} gann_mix;

// One role of the scheme, in the form that the engine runs.
typedef struct gann_plan_role {
  int blades, forms;
  bool mixed;       // whether the forms differ from the blades
  gann_mix spread;  // blades to forms
  gann_mix collect; // forms to blades
  int *starts;      // form f has the products from starts[f] to starts[f + 1]
  gann_form_product *products;
} gann_plan_role;

// The roles' arrays lie in `tables`, which is for gann_free. `adjoint` swaps the roles of x and y.
gann_status gann_read_scheme(gann_plan_role roles[GANN_ROLES], void **tables,
                             const gann_scheme *scheme, bool adjoint);

// The buffer of a block of tiles for x or for y, as (slots, blades, tiles, width). Sizes count
// elements.
typedef struct gann_plan_side {
  int64_t width, pitch; // elements in a row, and that rounded up to whole vectors
  int64_t tile_stride, blade_stride, slot_stride;
} gann_plan_side;

// The weight forms, as (depth taps, slots, forms, panels, rows, panel_width): rows run over x's
// width and columns over y's, or the other way round in the backward pass.
typedef struct gann_plan_weights {
  bool backward;
  int64_t rows, columns;
  int64_t panels, panel_width, panel_stride, slot_stride, form_stride, tap_stride, size;
  int64_t chunk;  // how many rows of a panel are packed together
  int64_t planes; // taps that Winograd's transform takes together, or 1
} gann_plan_weights;

// The level at which threads divide the work.
typedef enum gann_sharing {
  GANN_SHARE_BLOCKS, // each has blocks of its own, and they never wait for one another
  GANN_SHARE_SLOTS,  // they work on one block, and each has slots of its own
  GANN_SHARE_PANELS, // they work on one slot
} gann_sharing;

typedef struct gann_plan {
  const gann_convolution *conv;
  const gann_scheme *scheme;
  gann_plan_role roles[GANN_ROLES];
  void *tables; // holds the roles' arrays

  bool winograd;
  bool shortcuts; // Winograd's tiles or a reduced scheme, which outliers.h must approve
  int64_t tile_size, tile_span[2]; // output cells a side; input cells down and across
  int64_t tile_rows, tile_columns, tiles, slots;
  int64_t stack; // tiles in each; 1 with no depth
  int64_t halo;  // extra tiles that a block reads: of x after it, or of y's gradient before it
  gann_plan_side x, y;
  gann_plan_weights weights;

  int threads;
  gann_sharing sharing;
  int parts;     // runs of blocks that threads take in turn, each with its own sums for gradients
  int64_t unit;  // a part has a multiple of this many tiles
  int64_t block; // the most tiles in a block
} gann_plan;

// The vectors of the variant that will run the plan.
typedef struct gann_plan_machine {
  int64_t element_bytes, lanes, panel_width;
} gann_plan_machine;

// Roughly, the processor cycles that the forward pass would take on one thread.
double gann_plan_cycles(const gann_convolution *conv, gann_plan_machine machine);

// Plans the forward pass, or with `grads` the backward one. A `direct` plan takes no shortcuts.
gann_status gann_plan_new(gann_plan *plan, const gann_convolution *conv,
                          const gann_conv_grads *grads_or_null, bool direct,
                          gann_plan_machine machine);
void gann_plan_release(gann_plan *plan);

// The first output cell of a tile along an axis. A dilated Winograd tile takes every dilation-th
// cell, so `dilation` tiles interleave.
static inline int64_t gann_tile_origin(const gann_plan *plan, const gann_conv_axis *axis,
                                       int64_t tile) {
  if (plan->tile_size == 1 || axis->dilation == 1) return tile * plan->tile_size;
  return tile / axis->dilation * axis->dilation * plan->tile_size + tile % axis->dilation;
}

typedef struct gann_tile_place {
  int64_t image, row, column;
} gann_tile_place;

// The place of a tile in an image, or of stack number `tile` in a volume.
static inline gann_tile_place gann_place_of(const gann_plan *plan, int64_t tile) {
  int64_t line = tile / plan->tile_columns;
  return (gann_tile_place){line / plan->tile_rows, line % plan->tile_rows,
                           tile % plan->tile_columns};
}

static inline void gann_next_place(const gann_plan *plan, gann_tile_place *place) {
  if (++place->column < plan->tile_columns) return;
  place->column = 0;
  if (++place->row < plan->tile_rows) return;
  place->row = 0;
  place->image++;
}
