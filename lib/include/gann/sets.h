// Operations on groups of rows, and on the set of a tensor's values. Indices count from 1.
#pragma once

#include "tensor.h"

// Row s of the result combines the rows of x whose index is s, for s up to `count`. A segment with
// no rows has a sum and a mean of 0, and a maximum of -inf, or the least integer. The gradient of a
// maximum goes to the first row that has it.
gann_status gann_segment_sum(gann_tensor *out, const gann_tensor *x, const gann_tensor *indices,
                             int64_t count);
gann_status gann_segment_mean(gann_tensor *out, const gann_tensor *x, const gann_tensor *indices,
                              int64_t count);
gann_status gann_segment_max(gann_tensor *out, const gann_tensor *x, const gann_tensor *indices,
                             int64_t count);
// With x's shape: a softmax over the rows of each segment.
gann_status gann_segment_softmax(gann_tensor *out, const gann_tensor *x, const gann_tensor *indices,
                                 int64_t count);

// (count, ndim) positions of the elements that are not 0. Reads x on the host.
gann_status gann_nonzero(gann_tensor *out, const gann_tensor *x);

// The int64 counts of `bins` equal intervals from `low` to `high`, which is in the last.
gann_status gann_histogram(gann_tensor *out, const gann_tensor *x, int64_t bins, double low,
                           double high);

// The place at which each value would keep `sorted` in order: before its equals, or with `right`
// after them. NaN is largest. `sorted` is a vector, or has a line for each line of `values`.
gann_status gann_search_sorted(gann_tensor *out, const gann_tensor *sorted,
                               const gann_tensor *values, bool right);
