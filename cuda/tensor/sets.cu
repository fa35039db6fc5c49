// Segments' maxima, histograms and binary searches.
#include <inttypes.h>

#include "cuda/common/kernel.cuh"
#include "cuda/tensor/kernels.h"

extern "C" {
#include "ops/index_kernels.h"
}

namespace gann::tensor {
namespace {

template <typename T> GANN_DEVICE bool precedes(T a, T b) { return GANN_PRECEDES(a, b); }

// `order` sorts the indices, which brings the rows of a segment together and keeps their sequence.
// The threads of a segment's first row read all its rows.
template <typename T>
gann_status segment_argmax_as(const gann_tensor *rows, const gann_tensor *x,
                              const gann_tensor *sorted, const gann_tensor *order) {
  int64_t *results = data<int64_t>(rows);
  const T *values = data<T>(x);
  const int64_t *segment_at = data<int64_t>(sorted), *row_at = data<int64_t>(order);
  int64_t count = rows->shape.sizes[0], length = x->shape.sizes[0], columns = x->shape.sizes[1];
  Fault fault = possible_fault("index {} is out of range 1 to %" PRId64 " on axis 1 of %s", count,
                               GANN_SIZES(rows));
  GANN_TRY(clear(results, gann_numel(rows)));
  return for_each(length * columns, [=] __device__(int64_t rank) {
    int64_t column = split_off(rank, columns), segment = segment_at[rank], best = row_at[rank];
    if (rank > 0 && segment_at[rank - 1] == segment) return;
    if (segment < 1 || segment > count) return report(fault, rank, double(segment));
    auto value_in = [&](int64_t row) { return values[(row - 1) * columns + column]; };
    for (; rank < length && segment_at[rank] == segment; rank++)
      if (precedes(value_in(best), value_in(row_at[rank]))) best = row_at[rank];
    results[(segment - 1) * columns + column] = best;
  });
}

gann_status segment_argmax(const gann_tensor *rows, const gann_tensor *x,
                           const gann_tensor *indices) {
  Temporary sorted, order;
  GANN_TRY(gann_sort(&sorted, &order, indices, 0, false));
  return GANN_BY_DTYPE(x->dtype, segment_argmax_as, rows, x, &sorted, &order);
}

template <typename T>
gann_status histogram_as(const gann_tensor *counts, const gann_tensor *x, double low, double high) {
  auto *totals = data<unsigned long long>(counts);
  const T *values = data<T>(x);
  int64_t bins = gann_numel(counts);
  return for_each(gann_numel(x), [=] __device__(int64_t i) {
    int64_t bin = gann_bin_of(double(values[i]), low, high, bins);
    if (bin < bins) atomicAdd(totals + bin, 1ULL);
  });
}

gann_status histogram(const gann_tensor *counts, const gann_tensor *x, double low, double high) {
  return GANN_BY_DTYPE(x->dtype, histogram_as, counts, x, low, high);
}

template <typename T>
gann_status search_as(const gann_tensor *places, const gann_tensor *sorted,
                      const gann_tensor *values, bool right) {
  int64_t *results = data<int64_t>(places);
  const T *keys = data<T>(sorted), *sought = data<T>(values);
  int64_t length = sorted->shape.sizes[1], count = values->shape.sizes[1];
  return for_each(gann_numel(values), [=] __device__(int64_t i) {
    const T *line = keys + i / count * length;
    int64_t low = 0, high = length;
    while (low < high) {
      int64_t middle = (low + high) / 2;
      if (right ? !precedes(sought[i], line[middle]) : precedes(line[middle], sought[i]))
        low = middle + 1;
      else
        high = middle;
    }
    results[i] = low + 1;
  });
}

gann_status search_sorted(const gann_tensor *places, const gann_tensor *sorted,
                          const gann_tensor *values, bool right) {
  return GANN_BY_DTYPE(values->dtype, search_as, places, sorted, values, right);
}

} // namespace

GANN_KERNEL(GANN_CUDA, gann_segment_argmax_kernel, segment_argmax);
GANN_KERNEL(GANN_CUDA, gann_histogram_kernel, histogram);
GANN_KERNEL(GANN_CUDA, gann_search_sorted_kernel, search_sorted);

} // namespace gann::tensor
