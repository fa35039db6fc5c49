// Sorting, gathers and scatters.
#include <inttypes.h>

#include "cuda/common/walk.cuh"
#include "cuda/tensor/kernels.h"

namespace gann::tensor {
namespace {

// Whether a sorts strictly before b, with NaN as the largest value.
template <typename T> GANN_DEVICE bool precedes(T a, T b, bool descending) {
  T low = descending ? b : a, high = descending ? a : b;
  return low < high || (low == low && high != high);
}

// One pass of a stable merge sort: joins pairs of ordered runs of `run` indices. Each element finds
// its place by counting, with a binary search, the other run's elements that go before it.
template <typename T>
gann_status merge_runs(const gann_tensor *merged, const gann_tensor *runs, const gann_tensor *x,
                       int axis, int64_t run, bool descending) {
  Lines<3> lines({merged, runs, x}, axis);
  int64_t *to = data<int64_t>(merged);
  const int64_t *from = run > 1 ? data<int64_t>(runs) : nullptr;
  const T *values = data<T>(x);
  return for_each(lines.elements(), [=] __device__(int64_t i) {
    Lines<3>::Place place = lines.at(i);
    auto index_at = [&](int64_t at) { return from ? from[lines.offset(place, 1, at)] : at + 1; };
    int64_t index = index_at(place.position), own_start = place.position & -run;
    int64_t other_start = own_start ^ run;
    T value = values[lines.offset(place, 2, index - 1)];
    int64_t low = other_start, high = min(other_start + run, lines.length);
    while (low < high) {
      int64_t middle = (low + high) / 2;
      T other = values[lines.offset(place, 2, index_at(middle) - 1)];
      if (other_start < own_start ? !precedes(value, other, descending)
                                  : precedes(other, value, descending))
        low = middle + 1;
      else
        high = middle;
    }
    int64_t position = (place.position & ~run) + (low - other_start);
    to[lines.offset(place, 0, position)] = index;
  });
}

Fault bad_index(const gann_tensor *indexed, int axis) {
  return possible_fault("index {} is out of range 1 to %" PRId64 " on axis %d of %s",
                        indexed->shape.sizes[axis], axis + 1, GANN_SIZES(indexed));
}

template <typename T>
gann_status gather_as(const gann_tensor *out, const gann_tensor *x, int axis,
                      const gann_tensor *indices) {
  gann_tensor line_starts = gann_borrow(x);
  line_starts.strides[axis] = 0;
  Walk<3> walk({out, indices, &line_starts});
  T *results = data<T>(out);
  const T *values = data<T>(x);
  const int64_t *chosen = data<int64_t>(indices);
  int64_t size = x->shape.sizes[axis], step = x->strides[axis];
  Fault fault = bad_index(x, axis);
  return for_each(walk.count, [=] __device__(int64_t i) {
    Offsets<3> at = walk.at(i);
    int64_t index = chosen[at.of[1]];
    bool in_range = index >= 1 && index <= size;
    if (!in_range) report(fault, i, double(index));
    results[at.of[0]] = in_range ? values[at.of[2] + (index - 1) * step] : T(0);
  });
}

// `order` sorts each line of indices, which brings the writes to one place together and keeps
// their sequence. The first of them does the work of all, so nothing is atomic or left to chance.
template <typename T>
gann_status scatter_as(const gann_tensor *out, const gann_tensor *source, int axis,
                       const gann_tensor *indices, const gann_tensor *order, bool add) {
  enum { SOURCE, INDICES, ORDER, OUT };
  using Number = typename Arithmetic<T>::Type;
  Lines<4> lines({source, indices, order, out}, axis);
  Number *results = data<Number>(out);
  const Number *values = data<Number>(source);
  const int64_t *chosen = data<int64_t>(indices), *sorted = data<int64_t>(order);
  int64_t size = out->shape.sizes[axis];
  Fault fault = bad_index(out, axis);
  return for_each(lines.elements(), [=] __device__(int64_t i) {
    Lines<4>::Place place = lines.at(i);
    auto write_at = [&](int64_t rank) { return sorted[lines.offset(place, ORDER, rank)] - 1; };
    auto index_at = [&](int64_t rank) {
      return chosen[lines.offset(place, INDICES, write_at(rank))];
    };
    int64_t rank = place.position, index = index_at(rank);
    if (rank > 0 && index_at(rank - 1) == index) return;
    if (index < 1 || index > size) return report(fault, write_at(rank), double(index));
    Number *result = results + lines.offset(place, OUT, index - 1), total = add ? *result : 0;
    for (; rank < lines.length && index_at(rank) == index; rank++) {
      Number value = values[lines.offset(place, SOURCE, write_at(rank))];
      total = add ? total + value : value;
    }
    *result = total;
  });
}

} // namespace

gann_status arg_sort(const gann_tensor *indices, const gann_tensor *x, int axis, bool descending) {
  int passes = 1;
  while (int64_t{1} << passes < x->shape.sizes[axis]) passes++;
  Temporary spare;
  GANN_TRY(gann_empty_like(&spare, indices));
  const gann_tensor *buffers[] = {&spare, indices}; // the last pass writes to `indices`
  for (int pass = 0; pass < passes; pass++) {
    int to = (passes - pass) % 2;
    GANN_TRY(GANN_BY_DTYPE(x->dtype, merge_runs, buffers[to], buffers[1 - to], x, axis,
                           int64_t{1} << pass, descending));
  }
  return GANN_OK;
}

gann_status gather(const gann_tensor *out, const gann_tensor *x, int axis,
                   const gann_tensor *indices) {
  return GANN_BY_DTYPE(x->dtype, gather_as, out, x, axis, indices);
}

gann_status scatter(const gann_tensor *out, const gann_tensor *source, int axis,
                    const gann_tensor *indices, bool add) {
  if (gann_numel(indices) == 0) return GANN_OK;
  gann_tensor distinct = gann_borrow(indices); // lines that are expanded from one sort as one
  for (int other = 0; other < distinct.shape.ndim; other++)
    if (other != axis && distinct.strides[other] == 0) distinct.shape.sizes[other] = 1;
  Temporary order;
  GANN_TRY(gann_new(&order, indices, &distinct.shape));
  GANN_TRY(arg_sort(&order, &distinct, axis, false));
  gann_tensor spread = gann_borrow_expanded(&order, &indices->shape);
  return GANN_BY_DTYPE(out->dtype, scatter_as, out, source, axis, indices, &spread, add);
}

GANN_KERNEL(GANN_CUDA, gann_arg_sort_kernel, arg_sort);
GANN_KERNEL(GANN_CUDA, gann_gather_kernel, gather);
GANN_KERNEL(GANN_CUDA, gann_scatter_kernel, scatter);

} // namespace gann::tensor
