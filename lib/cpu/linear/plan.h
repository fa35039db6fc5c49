// How the scheme engine lays out and splits one convolution.
//
// The output is cut into tiles: single cells, or Winograd's squares. The convolution is then a
// batch of independent matrix products, one for each Winograd point. A `slot` is an index of that
// batch. In each slot, every product of the scheme (see algebra/scheme.h) is a real matrix product:
//   y form (tiles, y's row) += x form (tiles, x's row) weight form (x's row, y's row).
// A block is as many tiles as stay in cache.
//
// A `slice` is a group, or an equal part of the channels that a pass computes in one: y's going
// forward, and x's going backward. A task is a range of tiles in some slices. No two tasks write to
// the same memory, so threads never wait for one another.
//
// In a volume, the tiles at one place of every plane follow one another, in a `stack`. So depth tap
// k of tile t reads the x of tile t + k * dilation: each plane is transformed and mixed once, and
// the taps are more terms of the matrix product. A stack has tiles of zeros for the padding.
#pragma once

#include "cpu/linear/mixes.h"
#include "cpu/linear/paths.h"

// What the factors of the matrix products are rounded to. Winograd's transforms would enlarge
// bfloat16's errors too much, so their points are rounded to scaled integers.
typedef enum gann_factors { GANN_EXACT, GANN_BFLOAT16, GANN_INT16 } gann_factors;

// A tile's row of x or of y, in one blade and slice. It is `segments` runs of `width` elements,
// each padded to whole vectors. Only a window has several: one for each tap, or each row of taps.
typedef struct gann_plan_side {
  int64_t channels; // in a slice
  int64_t segments, width;
  int64_t vectors;
} gann_plan_side;

// The weight forms, as (slices, depth taps, slots, forms) blocked matrices. Their rows run over x's
// row and their columns over y's, or the other way round in the backward pass.
typedef struct gann_plan_weights {
  int64_t rows, vectors;
  int64_t vector_stride, form_stride, slot_stride, tap_stride, slice_stride, size;
} gann_plan_weights;

typedef struct gann_plan {
  // The convolution that the rows and the weight are of, and the one that the images are of. They
  // differ where blades are paired: see paired_simd.c.
  const gann_convolution *conv, *images;
  const gann_scheme *scheme;
  gann_plan_role roles[GANN_ROLES];
  void *tables; // holds the roles' arrays

  bool backward, winograd;
  bool shortcuts; // Winograd's tiles or a reduced scheme, which outliers.h must approve
  gann_factors factors;
  int64_t tile_size, tile_span[2]; // output cells a side; input cells down and across
  int64_t tile_rows, tile_columns, tiles, slots;
  int64_t stack; // tiles in each; 1 with no depth
  int64_t halo;  // extra tiles that a block reads: of x after it, or of y's gradient before it
  int64_t cuts;  // slices in a group
  gann_plan_side x, y;
  gann_plan_weights weights; // in `real`s, as the sums for their gradient are too
  gann_plan_weights rounded; // as the products read them

  int threads;
  int ranges;    // of tiles, each with its own sums for the gradients
  int shares;    // of the slices
  int64_t unit;  // a range has a multiple of this many tiles
  int64_t block; // the most tiles in a block
} gann_plan;

// The variant that will run the plan.
typedef struct gann_plan_machine {
  int64_t element_bytes, lanes;
  bool may_round; // it has products of 16-bit factors, and the user allows them
} gann_plan_machine;

// Roughly, the processor cycles that the forward pass would take on one thread.
double gann_plan_cycles(const gann_convolution *conv, gann_plan_machine machine);

// Plans the forward pass, or with `grads` the backward one. A `direct` plan takes no shortcuts.
gann_status gann_plan_new(gann_plan *plan, const gann_convolution *conv,
                          const gann_convolution *images, const gann_conv_grads *grads_or_null,
                          bool direct, gann_plan_machine machine);
void gann_plan_release(gann_plan *plan);

static inline int64_t gann_slices(const gann_plan *plan) { return plan->conv->groups * plan->cuts; }

// Where a slice starts among the channels of a cell of x or y.
static inline int64_t gann_first_channel(const gann_plan *plan, gann_role role, int64_t slice) {
  bool is_x = role == GANN_ROLE_X;
  return (is_x == plan->backward ? slice : slice / plan->cuts) *
         (is_x ? plan->x.channels : plan->y.channels);
}

// Whether each cell of x lies in exactly one window.
static inline bool gann_windows_pave(const gann_plan *plan) {
  const gann_conv_axis *axes[] = {&plan->conv->rows, &plan->conv->columns};
  for (int a = 0; a < 2; a++) {
    const gann_conv_axis *axis = axes[a];
    if (axis->taps != axis->stride || axis->dilation > 1 || axis->padding != 0 ||
        axis->input != axis->output * axis->stride)
      return false;
  }
  return !plan->winograd;
}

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
