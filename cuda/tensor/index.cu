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

// As on the CPU, the message names the smallest.
GANN_DEVICE void report_index(const Fault &fault, int64_t index) {
  constexpr int64_t HALF = int64_t{1} << (FAULT_POSITION_BITS - 1);
  report(fault, HALF + min(max(index, -HALF), HALF - 1), double(index));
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
    if (!in_range) report_index(fault, index);
    results[at.of[0]] = in_range ? values[at.of[2] + (index - 1) * step] : T(0);
  });
}

// A scatter's writes in the order of their indices, which brings those to one place together and
// keeps their sequence. A write's rank is its position in that order.
template <typename Number> struct SortedWrites {
  enum { SOURCE, INDICES, ORDER, OUT };
  using Place = Lines<4>::Place;
  Lines<4> lines;
  const Number *values;
  const int64_t *indices, *order;

  GANN_DEVICE int64_t position(const Place &line, int64_t rank) const {
    return order[lines.offset(line, ORDER, rank)] - 1;
  }
  GANN_DEVICE int64_t index(const Place &line, int64_t rank) const {
    return indices[lines.offset(line, INDICES, position(line, rank))];
  }
  GANN_DEVICE Number value(const Place &line, int64_t rank) const {
    return values[lines.offset(line, SOURCE, position(line, rank))];
  }
  // Whether `count` writes from `rank` on go to one place.
  GANN_DEVICE bool agree(const Place &line, int64_t rank, int64_t count) const {
    return rank + count <= lines.length && index(line, rank) == index(line, rank + count - 1);
  }
};

// One thread does all the writes to a place, so nothing is atomic or left to chance. Lest it add a
// very common index's values one by one, chunks of about sqrt(length) that agree are summed first.
template <typename T>
gann_status scatter_as(const gann_tensor *out, const gann_tensor *source, int axis,
                       const gann_tensor *indices, const gann_tensor *order, bool add) {
  using Number = typename Arithmetic<T>::Type;
  using Writes = SortedWrites<Number>;
  Writes writes = {Lines<4>({source, indices, order, out}, axis), data<Number>(source),
                   data<int64_t>(indices), data<int64_t>(order)};
  int64_t length = writes.lines.length, line_count = writes.lines.starts.count, chunk = WARP;
  while (chunk * chunk < length) chunk *= 2;
  Scratch<Number> scratch;
  GANN_TRY(scratch.allocate(add && length > 2 * chunk ? length / chunk * line_count : 0));
  Number *chunk_sums = scratch.data; // (chunks, lines)
  GANN_TRY(for_each(scratch.bytes / sizeof(Number), [=] __device__(int64_t i) {
    Lines<4>::Place line = {writes.lines.starts.at(i % line_count), 0};
    int64_t first = i / line_count * chunk;
    if (!writes.agree(line, first, chunk)) return;
    Number sum = 0;
    for (int64_t rank = first; rank < first + chunk; rank++) sum += writes.value(line, rank);
    chunk_sums[i] = sum;
  }));

  Number *results = data<Number>(out);
  int64_t size = out->shape.sizes[axis];
  Fault fault = bad_index(out, axis);
  return for_each(writes.lines.elements(), [=] __device__(int64_t i) {
    Lines<4>::Place line = writes.lines.at(i);
    int64_t rank = line.position, index = writes.index(line, rank);
    bool is_first = rank == 0 || !writes.agree(line, rank - 1, 2);
    if (index < 1 || index > size) return report_index(fault, index);
    Number *result = results + writes.lines.offset(line, Writes::OUT, index - 1);
    if (!add && !writes.agree(line, rank, 2)) *result = writes.value(line, rank);
    if (!add || !is_first) return;
    int64_t line_number = writes.lines.runs_inward ? i / length : i % line_count;
    Number total = *result;
    while (rank < length && writes.index(line, rank) == index) {
      bool whole = chunk_sums && (rank & (chunk - 1)) == 0 && writes.agree(line, rank, chunk);
      total +=
          whole ? chunk_sums[rank / chunk * line_count + line_number] : writes.value(line, rank);
      rank += whole ? chunk : 1;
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
