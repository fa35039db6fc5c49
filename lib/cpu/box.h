// Moves small three-axis arrays between any two sets of strides. This is how the tuned kernels
// turn short, strided, transposed and broadcast operands into contiguous ones.
#pragma once

#include "cpu/cpu.h"

enum { GANN_BOX_DIMS = 3 };

typedef struct gann_box {
  char *data;
  int64_t stride[GANN_BOX_DIMS]; // in elements, innermost axis first
  int64_t item_size;
} gann_box;

static inline gann_box gann_dense_box(void *data, const int64_t size[GANN_BOX_DIMS],
                                      int64_t item_size) {
  return (gann_box){data, {1, size[0], size[0] * size[1]}, item_size};
}

// The address of row `row` of plane `plane`.
static inline char *gann_box_row(const gann_box *box, int64_t row, int64_t plane) {
  return box->data + (row * box->stride[1] + plane * box->stride[2]) * box->item_size;
}

typedef struct gann_box_mover {
  void (*move)(const gann_box *to, const gann_box *from, const int64_t size[GANN_BOX_DIMS]);
} gann_box_mover;

GANN_DECLARE_VARIANTS(gann_box_mover, gann_box_mover);

// GANN_PICK for code that serves integers too: elements of 8 bytes go to the float64 variants, and
// smaller ones to the float32 variants.
#define GANN_PICK_BY_SIZE(name, item_size)                                                         \
  GANN_PICK(name, (item_size) == 8 ? GANN_FLOAT64 : GANN_FLOAT32)

// Copies between boxes of one item size that do not overlap.
static inline void gann_move_box(const gann_box *to, const gann_box *from,
                                 const int64_t size[GANN_BOX_DIMS]) {
  GANN_PICK_BY_SIZE(gann_box_mover, to->item_size)->move(to, from, size);
}
