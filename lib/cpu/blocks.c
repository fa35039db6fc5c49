#include "cpu/blocks.h"

#include <stdlib.h>
#include <string.h>

enum {
  LONG_ROW = 96,        // from this length, a call for each row costs less than packing the rows
  LONG_ROW_BYTES = 512, // the same for elements of 8 bytes
  TRANSPOSED_ROWS = 16, // so that a transposed operand is read in whole cache lines
  UNBUFFERED_BYTES = 32768,
  SMALL_TENSOR = 8192, // elements
};

// The axis along which an operand is contiguous, if it is strided along the innermost one; else 0.
static int transposed_axis(const gann_layout *layout) {
  for (int t = 0; t < layout->operands; t++)
    for (int d = 1; llabs(layout->axes[0].stride[t]) > 1 && d < layout->ndim; d++)
      if (layout->axes[d].stride[t] == 1) return d;
  return 0;
}

void gann_cut_blocks(gann_blocks *blocks, int64_t capacity, int64_t least_rows) {
  gann_walk_axis *axes = blocks->layout.axes;
  int transposed = transposed_axis(&blocks->layout);
  if (transposed) {
    gann_walk_axis second = axes[transposed];
    memmove(axes + 2, axes + 1, (transposed - 1) * sizeof *axes);
    axes[1] = second;
    least_rows = TRANSPOSED_ROWS;
  }
  int64_t room = capacity / gann_min(least_rows, axes[1].size);
  blocks->count = 1;
  for (int d = 0; d < GANN_BOX_DIMS; d++) {
    int64_t size = axes[d].size;
    blocks->extent[d] = size <= room ? size : room < 16 ? room : room / 16 * 16;
    if (size > room) blocks->count *= gann_ceil_div(size, blocks->extent[d]);
    room = capacity /= blocks->extent[d];
  }
  for (int d = GANN_BOX_DIMS; d < blocks->layout.ndim; d++) blocks->count *= axes[d].size;
}

void gann_block_at(gann_block *block, const gann_blocks *blocks, int64_t index) {
  const gann_layout *layout = &blocks->layout;
  const gann_walk_axis *axes = layout->axes;
  int64_t offset[GANN_WALK_OPERANDS] = {0};
  for (int d = 0; d < GANN_BOX_DIMS; d++) block->size[d] = blocks->extent[d];
  for (int d = 0; index > 0; d++) {
    int64_t extent = d < GANN_BOX_DIMS ? blocks->extent[d] : 1;
    if (extent == axes[d].size) continue;
    int64_t count = gann_ceil_div(axes[d].size, extent), start = index % count * extent;
    index /= count;
    if (d < GANN_BOX_DIMS) block->size[d] = gann_min(extent, axes[d].size - start);
    for (int t = 0; t < GANN_WALK_OPERANDS; t++) offset[t] += start * axes[d].stride[t];
  }
  for (int t = 0; t < layout->operands; t++)
    block->boxes[t] = (gann_box){layout->data[t] + offset[t] * layout->item_size[t],
                                 {axes[0].stride[t], axes[1].stride[t], axes[2].stride[t]},
                                 layout->item_size[t]};
}

static bool is_dense(const gann_box *box, const int64_t size[GANN_BOX_DIMS]) {
  return (size[0] == 1 || box->stride[0] == 1) && (size[1] == 1 || box->stride[1] == size[0]) &&
         (size[2] == 1 || box->stride[2] == size[0] * size[1]);
}

static bool needs_buffer(const gann_box *box, const int64_t size[GANN_BOX_DIMS]) {
  const bool is_long = size[0] >= LONG_ROW || size[0] * box->item_size >= LONG_ROW_BYTES;
  return is_long ? box->stride[0] != 1 : !is_dense(box, size);
}

void gann_pack_operand(gann_block *block, int operand, gann_buffers *buffers) {
  gann_box *box = &block->boxes[operand];
  gann_box packed = gann_dense_box(buffers->bytes[operand], block->size, box->item_size);
  if (buffers->source[operand] != box->data ||
      memcmp(buffers->size[operand], block->size, sizeof block->size) != 0) {
    gann_move_box(&packed, box, block->size);
    buffers->source[operand] = box->data;
    memcpy(buffers->size[operand], block->size, sizeof block->size);
  }
  *box = packed;
}

void gann_visit_block(gann_block *block, const gann_layout *layout, gann_buffers *buffers,
                      gann_visitor *visit, void *context) {
  const int64_t *size = block->size;
  gann_run run = {.step = {1, 1, 1, 1}};
  bool dense = true;
  for (int t = 0; t < layout->operands; t++) {
    if (t > 0 && needs_buffer(&block->boxes[t], size)) gann_pack_operand(block, t, buffers);
    dense = dense && is_dense(&block->boxes[t], size);
    run.dtype[t] = layout->dtype[t];
  }
  run.count = dense ? size[0] * size[1] * size[2] : size[0];
  for (int64_t plane = 0; plane < (dense ? 1 : size[2]); plane++) {
    for (int64_t row = 0; row < (dense ? 1 : size[1]); row++) {
      for (int t = 0; t < layout->operands; t++)
        run.data[t] = gann_box_row(&block->boxes[t], row, plane);
      visit(&run, context);
    }
  }
}

static void map_part(const gann_blocks *blocks, int64_t part, int64_t parts, gann_visitor *visit,
                     void *context) {
  gann_buffers buffers;
  gann_reset_buffers(&buffers);
  int64_t end = blocks->count * (part + 1) / parts;
  for (int64_t index = blocks->count * part / parts; index < end; index++) {
    gann_block block;
    gann_block_at(&block, blocks, index);
    gann_box target = block.boxes[0];
    bool buffered = needs_buffer(&target, block.size);
    if (buffered) block.boxes[0] = gann_dense_box(buffers.bytes[0], block.size, target.item_size);
    gann_visit_block(&block, &blocks->layout, &buffers, visit, context);
    if (buffered) gann_move_box(&target, &block.boxes[0], block.size);
  }
}

static bool are_contiguous(const gann_tensor *const tensors[GANN_WALK_OPERANDS]) {
  for (int t = 0; t < GANN_WALK_OPERANDS && tensors[t]; t++)
    if (!gann_is_contiguous(tensors[t])) return false;
  return true;
}

// For small contiguous tensors, this takes less time than cutting blocks does.
static void visit_whole(gann_visitor *visit, void *context,
                        const gann_tensor *const tensors[GANN_WALK_OPERANDS]) {
  gann_run run = {.step = {1, 1, 1, 1}, .count = gann_numel(tensors[0])};
  for (int t = 0; t < GANN_WALK_OPERANDS && tensors[t]; t++) {
    run.data[t] = gann_data(tensors[t]);
    run.dtype[t] = tensors[t]->dtype;
  }
  visit(&run, context);
}

void gann_map_in_order(int leader, int cost, gann_visitor *visit, void *context,
                       const gann_tensor *const tensors[GANN_WALK_OPERANDS]) {
  int64_t total = gann_numel(tensors[0]), item_size = 1;
  if (total == 0 || gann_kernel_level() == GANN_PLAIN) {
    gann_walk_operands(gann_threads_for(cost * total), visit, context, tensors);
    return;
  }
  if (total <= SMALL_TENSOR && are_contiguous(tensors)) {
    visit_whole(visit, context, tensors);
    return;
  }
  gann_blocks blocks;
  const gann_layout *layout = &blocks.layout;
  gann_merge_axes(&blocks.layout, tensors, leader);
  bool buffered = layout->axes[0].size < LONG_ROW;
  for (int t = 0; t < layout->operands; t++) {
    item_size = gann_max(item_size, layout->item_size[t]);
    buffered = buffered || layout->axes[0].stride[t] != 1;
  }
  gann_cut_blocks(&blocks, (buffered ? GANN_BLOCK_BYTES : UNBUFFERED_BYTES) / item_size, 1);
  int parts = (int)gann_min(gann_threads_for(cost * total), blocks.count);
  GANN_PARALLEL_FOR(parts, part, parts, map_part(&blocks, part, parts, visit, context));
}

void gann_map(int cost, gann_visitor *visit, void *context,
              const gann_tensor *const tensors[GANN_WALK_OPERANDS]) {
  gann_map_in_order(0, cost, visit, context, tensors);
}

static bool has_constant_rows(const gann_tensor *const tensors[GANN_WALK_OPERANDS]) {
  gann_layout layout;
  gann_merge_axes(&layout, tensors, 0);
  const gann_walk_axis *row = &layout.axes[0];
  int64_t strides = 0, constants = 0;
  for (int t = 0; t < layout.operands; t++) {
    strides |= row->stride[t];
    constants += row->stride[t] == 0;
  }
  return row->stride[0] == 1 && strides == 1 && constants > 0 &&
         (row->size >= LONG_ROW || layout.ndim == 1);
}

void gann_map_with_constants(int cost, gann_visitor *visit, void *context,
                             const gann_tensor *const tensors[GANN_WALK_OPERANDS]) {
  if (!are_contiguous(tensors) && has_constant_rows(tensors))
    gann_walk_operands(gann_threads_for(cost * gann_numel(tensors[0])), visit, context, tensors);
  else
    gann_map(cost, visit, context, tensors);
}

static void move_block(const gann_blocks *blocks, int64_t index) {
  gann_block block;
  gann_block_at(&block, blocks, index);
  gann_move_box(&block.boxes[0], &block.boxes[1], block.size);
}

void gann_move_elements(const gann_tensor *to, const gann_tensor *from) {
  int64_t total = gann_numel(to);
  if (total == 0) return;
  if (total <= SMALL_TENSOR && are_contiguous(GANN_OPERANDS(to, from))) {
    memcpy(gann_data(to), gann_data(from), total * gann_dtype_size(to->dtype));
    return;
  }
  gann_blocks blocks;
  gann_merge_axes(&blocks.layout, GANN_OPERANDS(to, from), 0);
  gann_cut_blocks(&blocks, UNBUFFERED_BYTES / blocks.layout.item_size[0], 1);
  GANN_PARALLEL_FOR(gann_threads_for(total), index, blocks.count, move_block(&blocks, index));
}
