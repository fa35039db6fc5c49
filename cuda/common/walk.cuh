// Finds the elements of N same-shaped tensors, whatever their strides.
#pragma once

#include <initializer_list>

#include "cuda/common/kernel.cuh"

namespace gann {

template <int N> struct Offsets { int64_t of[N]; };

// Numbers the elements in the first tensor's order in memory, so neighbouring threads coalesce.
template <int N> struct Walk {
  struct Axis {
    int64_t size, strides[N];
  };

  int64_t count = 1;
  int ndim = 1;
  Axis axes[GANN_MAX_DIMS] = {{1, {}}}; // innermost first

  Walk() = default;

  explicit Walk(const gann_tensor *const (&tensors)[N]) {
    int order[GANN_MAX_DIMS];
    gann_memory_order(order, tensors[0]);
    for (int i = tensors[0]->shape.ndim - 1; i >= 0; i--) {
      Axis axis = {tensors[0]->shape.sizes[order[i]], {}};
      for (int t = 0; t < N; t++) axis.strides[t] = tensors[t]->strides[order[i]];
      append(axis);
    }
  }

  // The innermost axis comes first.
  static Walk along(std::initializer_list<Axis> all) {
    Walk walk;
    for (const Axis &axis : all) walk.append(axis);
    return walk;
  }

  // Drops an axis of size 1, and merges one that continues the last in every tensor.
  void append(const Axis &axis) {
    if (axis.size == 1) return;
    count *= axis.size;
    Axis &last = axes[ndim - 1];
    if (last.size == 1)
      last = axis;
    else if (continues(last, axis))
      last.size *= axis.size;
    else
      axes[ndim++] = axis;
  }

  GANN_DEVICE Offsets<N> at(int64_t index) const {
    Offsets<N> offsets = {};
#pragma unroll 1
    for (int d = 0; d < ndim; d++) {
      int64_t digit = d + 1 < ndim ? split_off(index, axes[d].size) : index;
      for (int t = 0; t < N; t++) offsets.of[t] += digit * axes[d].strides[t];
    }
    return offsets;
  }

  static bool continues(const Axis &inner, const Axis &outer) {
    for (int t = 0; t < N; t++)
      if (outer.strides[t] != inner.strides[t] * inner.size) return false;
    return true;
  }
};

// The same tensors as lines along one axis, on which they may differ in size. The first tensor
// gives the length.
template <int N> struct Lines {
  // An element: where its line starts in each tensor, and how far along it lies.
  struct Place {
    Offsets<N> start;
    int64_t position;
  };

  Walk<N> starts;
  int64_t length, steps[N];
  bool runs_inward; // whether a line's elements lie closer together than the lines

  Lines(const gann_tensor *const (&tensors)[N], int axis)
      : starts(starts_of(tensors, axis)), length(tensors[0]->shape.sizes[axis]) {
    for (int t = 0; t < N; t++) steps[t] = tensors[t]->strides[axis];
    runs_inward = starts.count == 1 || steps[0] < starts.axes[0].strides[0];
  }

  int64_t elements() const { return starts.count * length; }

  GANN_DEVICE Place at(int64_t index) const {
    int64_t inner = split_off(index, runs_inward ? length : starts.count);
    return {starts.at(runs_inward ? index : inner), runs_inward ? inner : index};
  }

  // The offset of `position` in tensor t's line through `place`.
  GANN_DEVICE int64_t offset(const Place &place, int t, int64_t position) const {
    return place.start.of[t] + position * steps[t];
  }

  static Walk<N> starts_of(const gann_tensor *const (&tensors)[N], int axis) {
    gann_tensor first = gann_borrow_narrowed(tensors[0], axis, 0, 1);
    const gann_tensor *walked[N] = {&first};
    for (int t = 1; t < N; t++) walked[t] = tensors[t];
    return Walk<N>(walked);
  }
};

} // namespace gann
