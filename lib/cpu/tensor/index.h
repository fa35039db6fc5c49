// What the CPU's kernels with index tensors share.
#pragma once

#include "cpu/cpu.h"

// Fails with the least of the indices that are out of range on that axis of `indexed`.
gann_status gann_cpu_check_indices(const gann_tensor *indices, const gann_tensor *indexed,
                                   int axis);

// `count` slices of `width` neighbouring elements each. Slice i of the values pairs with the slice
// of the indexed tensor that starts at i * indexed_step + (index - 1) * stride.
typedef struct gann_slices {
  char *values, *indexed;
  const int64_t *indices;
  int64_t count, width;
  int64_t line; // unless it is 0, each slice is that many elements, with neighbouring indices
  int64_t values_step, indices_step, indexed_step, stride;
  int64_t first_index, last_index; // wide slices with other indices are left to other threads
} gann_slices;

// A narrower slice costs less to move than to skip.
enum { GANN_WIDE_SLICE = 16 };

typedef void gann_slice_mover(const gann_slices *job);

typedef struct gann_segments {
  const gann_tensor *x; // (rows, columns), contiguous
  const int64_t *indices;
  void *best; // (segments, columns)
  // The same, starting as 0: which row holds each maximum, from 1. If it is NULL, x is floating and
  // `best` starts as -inf.
  int32_t *rows;
} gann_segments;

typedef struct gann_index_loops {
  gann_slice_mover *read[2], *write[2], *add[2]; // for the variant's integers, and for its reals
  bool (*in_range)(const int64_t *indices, int64_t count, int64_t step, int64_t size);
  // Reads all the indices, and the rows of the segments from `first`, from 0, up to `end`.
  void (*find_maxima)(const gann_segments *job, int64_t first, int64_t end);
} gann_index_loops;

GANN_DECLARE_VARIANTS(gann_index_loops, gann_index_loops);
