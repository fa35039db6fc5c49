// Visits the elements of same-shaped tensors together, whatever their strides.
#pragma once

#include "cpu/cpu.h"

enum { GANN_WALK_OPERANDS = 4 };

// A list of tensors of one shape, which ends at the first NULL.
#define GANN_OPERANDS(...) ((const gann_tensor *const[GANN_WALK_OPERANDS]){__VA_ARGS__})

typedef struct gann_walk_axis {
  int64_t size, stride[GANN_WALK_OPERANDS];
} gann_walk_axis;

// Tensors of one shape, seen through as few axes as their strides allow.
typedef struct gann_layout {
  int operands, ndim;
  char *data[GANN_WALK_OPERANDS];
  gann_dtype dtype[GANN_WALK_OPERANDS];
  int64_t item_size[GANN_WALK_OPERANDS];
  gann_walk_axis axes[GANN_MAX_DIMS]; // innermost first; those past ndim have size 1
} gann_layout;

// Orders the axes as they lie in the memory of tensors[leader], drops those of size 1, and merges
// those that continue each other in every tensor.
void gann_merge_axes(gann_layout *layout, const gann_tensor *const tensors[GANN_WALK_OPERANDS],
                     int leader);
// Exchanges the two innermost axes if the first is too short to be worth a loop of its own.
void gann_lengthen_inner_axis(gann_layout *layout);

// A stretch of elements that is evenly spaced in every operand.
typedef struct gann_run {
  void *data[GANN_WALK_OPERANDS];
  int64_t step[GANN_WALK_OPERANDS]; // in elements
  gann_dtype dtype[GANN_WALK_OPERANDS];
  int64_t count;
  int part; // which of the walk's parts it lies in
} gann_run;

typedef void gann_visitor(const gann_run *run, void *context);

// Follows the first tensor's order in memory, ascending on every axis, in `parts` stretches that
// may run at once.
void gann_walk_operands(int parts, gann_visitor *visit, void *context,
                        const gann_tensor *const tensors[GANN_WALK_OPERANDS]);

// The same for up to three tensors: `b` and `c` may be NULL.
static inline void gann_walk(int parts, gann_visitor *visit, void *context, const gann_tensor *a,
                             const gann_tensor *b, const gann_tensor *c) {
  gann_walk_operands(parts, visit, context, GANN_OPERANDS(a, b, c));
}

static inline double gann_run_load(const gann_run *run, int operand, int64_t i) {
  return gann_load(run->data[operand], run->dtype[operand], i * run->step[operand]);
}

static inline void gann_run_store(const gann_run *run, int operand, int64_t i, double value) {
  gann_store(run->data[operand], run->dtype[operand], i * run->step[operand], value);
}

// Exact access to the two integer dtypes.
static inline int64_t gann_load_integer(const void *data, gann_dtype dtype, int64_t index) {
  return dtype == GANN_INT64 ? ((const int64_t *)data)[index] : ((const uint8_t *)data)[index];
}

static inline void gann_store_integer(void *data, gann_dtype dtype, int64_t index, int64_t value) {
  if (dtype == GANN_INT64)
    ((int64_t *)data)[index] = value;
  else
    ((uint8_t *)data)[index] = (uint8_t)value;
}

static inline int64_t gann_run_load_integer(const gann_run *run, int operand, int64_t i) {
  return gann_load_integer(run->data[operand], run->dtype[operand], i * run->step[operand]);
}

static inline void gann_run_store_integer(const gann_run *run, int operand, int64_t i,
                                          int64_t value) {
  gann_store_integer(run->data[operand], run->dtype[operand], i * run->step[operand], value);
}
