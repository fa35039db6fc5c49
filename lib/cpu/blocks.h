// The iterator of the tuned elementwise kernels and reductions. It cuts same-shaped tensors into
// blocks of their three innermost merged axes, and copies an operand's block into a buffer in the
// first-level cache unless it is contiguous already. So an inner loop is written for contiguous
// arrays alone, and still fills its vectors on short, strided, transposed and broadcast axes.
#pragma once

#include "cpu/box.h"
#include "cpu/walk.h"

// Calls `visit` on contiguous runs that cover the tensors, the first of which it writes. `cost` is
// the work for one element, as gann_threads_for counts it. At GANN_PLAIN this is gann_walk, whose
// runs have any steps.
void gann_map(int cost, gann_visitor *visit, void *context,
              const gann_tensor *const tensors[GANN_WALK_OPERANDS]);
// The same in the memory order of tensors[leader], not of the output: the others are then
// transposed.
void gann_map_in_order(int leader, int cost, gann_visitor *visit, void *context,
                       const gann_tensor *const tensors[GANN_WALK_OPERANDS]);

// gann_map for a visitor that also takes inputs with a step of 0, which then need no buffer.
void gann_map_with_constants(int cost, gann_visitor *visit, void *context,
                             const gann_tensor *const tensors[GANN_WALK_OPERANDS]);

// Copies between tensors of one dtype that do not overlap.
void gann_move_elements(const gann_tensor *to, const gann_tensor *from);

// The steps of gann_map, for kernels that do something else with a block's results.

enum { GANN_BLOCK_BYTES = 8192 };

typedef struct gann_blocks {
  gann_layout layout;
  int64_t extent[GANN_BOX_DIMS]; // of a whole block
  int64_t count;
} gann_blocks;

typedef struct gann_block {
  int64_t size[GANN_BOX_DIMS];
  gann_box boxes[GANN_WALK_OPERANDS];
} gann_block;

// One thread's buffers. Start with gann_reset_buffers.
typedef struct gann_buffers {
  // The padding keeps the buffers out of each other's cache sets.
  _Alignas(64) char bytes[GANN_WALK_OPERANDS][GANN_BLOCK_BYTES + 320];
  // What each holds, so that a broadcast operand is copied once.
  const char *source[GANN_WALK_OPERANDS];
  int64_t size[GANN_WALK_OPERANDS][GANN_BOX_DIMS];
} gann_buffers;

static inline void gann_reset_buffers(gann_buffers *buffers) {
  for (int t = 0; t < GANN_WALK_OPERANDS; t++) buffers->source[t] = NULL;
}

// Given the layout of tensors that have elements, chooses blocks of at most `capacity` elements,
// which have `least_rows` rows where there are that many.
void gann_cut_blocks(gann_blocks *blocks, int64_t capacity, int64_t least_rows);
void gann_block_at(gann_block *block, const gann_blocks *blocks, int64_t index);
// Replaces an operand's box with a dense copy in its buffer.
void gann_pack_operand(gann_block *block, int operand, gann_buffers *buffers);
// Packs the inputs that need it, and calls `visit`. The first box is dense, or has long rows.
void gann_visit_block(gann_block *block, const gann_layout *layout, gann_buffers *buffers,
                      gann_visitor *visit, void *context);
