// The back end's kernels for segments, searches and counts. Callers have checked the shapes and
// allocated the outputs. All tensors are contiguous.
#pragma once

#include "core/backend.h"
#include "ops/kernels.h"

// For x of (rows, columns), the (segments, columns) int64 rows that hold the first maximum, or the
// first NaN; 0 for a segment with no rows. There are under 2^31 rows. Checks the indices' values.
typedef gann_status gann_segment_argmax_kernel(const gann_tensor *rows, const gann_tensor *x,
                                               const gann_tensor *indices);
// The maxima themselves, of a floating x; -inf for a segment with no rows. A back end may lack it.
typedef gann_status gann_segment_max_kernel(const gann_tensor *maxima, const gann_tensor *x,
                                            const gann_tensor *indices);
// Allocates `out`. The mask is uint8.
typedef gann_status gann_nonzero_kernel(gann_tensor *out, const gann_tensor *mask);
// Adds to `counts`.
typedef gann_status gann_histogram_kernel(const gann_tensor *counts, const gann_tensor *x,
                                          double low, double high);
// `sorted` is (lines, length), and the others are (lines, count).
typedef gann_status gann_search_sorted_kernel(const gann_tensor *places, const gann_tensor *sorted,
                                              const gann_tensor *values, bool right);

// gann_lay_out for int64.
static inline gann_status gann_lay_out_indices(gann_tensor *out, const gann_tensor *like,
                                               const gann_shape *shape) {
  gann_tensor integers = gann_layout_of(like);
  integers.dtype = GANN_INT64;
  return gann_lay_out(out, &integers, shape);
}

// A contiguous tensor as a matrix, with no history and no references.
static inline gann_tensor gann_borrow_flat(const gann_tensor *x, int64_t rows, int64_t columns) {
  gann_tensor view = gann_borrow(x);
  view.shape.ndim = 2;
  view.shape.sizes[0] = rows;
  view.shape.sizes[1] = columns;
  gann_contiguous_strides(view.strides, &view.shape);
  return view;
}

// Counts from 0; `bins` for a value that is in none.
GANN_FORMULA int64_t gann_bin_of(double value, double low, double high, int64_t bins) {
  if (!(value >= low && value <= high)) return bins;
  int64_t bin = (int64_t)((value - low) * (double)bins / (high - low));
  return bin >= 0 && bin < bins ? bin : bins - 1;
}

// Whether a sorts strictly before b, with NaN as the largest value. It has no branches.
#define GANN_PRECEDES(a, b) (((a) < (b)) | (((a) == (a)) & ((b) != (b))))
