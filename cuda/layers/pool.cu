// Pooling. A window is a reduction, so one as large as the image still fills the GPU. Going
// backward, each cell gathers from the windows over it, so nothing is atomic.
#include "cuda/common/pack.cuh"
#include "cuda/common/reduce.cuh"

extern "C" {
#include "nn/layer_kernels.h"
}

namespace gann::layers {
namespace {

// The pooled image is (samples, rows, columns, channels). Channels and offsets count packs.
struct Windows {
  gann_pool_call call;
  int64_t rows, columns, channels;
  int64_t height, width; // the most of the image that a window covers

  struct Window {
    gann_pool_window rows, columns;
    int64_t row, column, origin; // the offset in x of pixel (0, 0) of its sample and channel
  };

  Windows(const gann_pool_call *call, const gann_tensor *pooled, int pack_width)
      : call(*call), rows(pooled->shape.sizes[1]), columns(pooled->shape.sizes[2]),
        channels(pooled->shape.sizes[3] / pack_width),
        height(gann_min(call->rows.size, call->rows.extent)),
        width(gann_min(call->columns.size, call->columns.extent)) {}

  GANN_DEVICE Window locate(int64_t index) const {
    int64_t channel = split_off(index, channels), column = split_off(index, columns);
    int64_t row = split_off(index, rows);
    return {gann_window_span(call.rows, row), gann_window_span(call.columns, column), row, column,
            index * call.rows.extent * call.columns.extent * channels + channel};
  }

  GANN_DEVICE int64_t offset(int64_t row, int64_t column) const {
    return (row * call.columns.extent + column) * channels;
  }

  // Finds a position of the window in the image, unless it lies past the image's edge.
  GANN_DEVICE bool find(int64_t &row, int64_t &column, const Window &w, int64_t position) const {
    column = w.columns.first + split_off(position, width);
    row = w.rows.first + position;
    return row < w.rows.end && column < w.columns.end;
  }

  // The number by which `winners` knows a pixel in a window.
  GANN_DEVICE int cell(int64_t window_row, int64_t window_column, int64_t row,
                       int64_t column) const {
    int down = int(row - gann_window_span(call.rows, window_row).start);
    int across = int(column - gann_window_span(call.columns, window_column).start);
    return down * int(call.columns.size) + across;
  }

  GANN_DEVICE int64_t divisor(int64_t row, int64_t column) const {
    return gann_window_cells(call.kind, call.rows, row) *
           gann_window_cells(call.kind, call.columns, column);
  }
};

template <typename P> struct Average : Windows {
  using Value = P;
  const P *x;
  P *out;

  GANN_DEVICE P identity() const { return {}; }
  GANN_DEVICE P load(const Window &w, int64_t position) const {
    int64_t row, column;
    return find(row, column, w, position) ? x[w.origin + offset(row, column)] : P{};
  }
  GANN_DEVICE P combine(P a, P b) const { return a + b; }
  GANN_DEVICE void store(int64_t index, P sum) const {
    Window w = locate(index);
    out[index] = sum / typename P::Real(divisor(w.row, w.column));
  }
};

// The first of the largest keys wins, or else the last NaN.
template <typename P> struct Selection : Windows {
  struct Value {
    P key, value;
    int cell[P::WIDTH]; // -1 for none
  };
  struct Place : Window {
    int64_t key_origin;
  };
  const P *x, *keys;
  int64_t key_count;
  P *out, *winners;

  GANN_DEVICE Place locate(int64_t index) const {
    Window w = Windows::locate(index);
    int64_t blade = w.origin;
    return {w, split_off(blade, key_count)};
  }
  GANN_DEVICE Value candidate(P key, P value, int cell) const {
    Value made = {key, value, {}};
    for (int &each : made.cell) each = cell;
    return made;
  }
  GANN_DEVICE Value identity() const { return candidate({}, {}, -1); }
  GANN_DEVICE Value load(const Place &w, int64_t position) const {
    int64_t row, column;
    if (!find(row, column, w, position)) return identity();
    P value = x[w.origin + offset(row, column)];
    return candidate(keys ? keys[w.key_origin + offset(row, column)] : value, value,
                     cell(w.row, w.column, row, column));
  }
  GANN_DEVICE Value combine(Value a, const Value &b) const {
#pragma unroll
    for (int k = 0; k < P::WIDTH; k++) {
      auto mine = a.key.of[k], theirs = b.key.of[k];
      bool b_wins = b.cell[k] > a.cell[k] ? theirs > mine || theirs != theirs
                                          : !(mine > theirs || mine != mine);
      if (b.cell[k] < 0 || (a.cell[k] >= 0 && !b_wins)) continue;
      a.key.of[k] = theirs;
      a.value.of[k] = b.value.of[k];
      a.cell[k] = b.cell[k];
    }
    return a;
  }
  GANN_DEVICE void store(int64_t index, const Value &best) const {
    out[index] = best.value;
    if (winners) winners[index] = P::by_lane([&](int k) { return best.cell[k]; });
  }
};

template <typename P>
gann_status pool_as(const gann_tensor *out, const gann_tensor *winners, const gann_pool_call *call,
                    const gann_tensor *x, const gann_tensor *keys) {
  Windows windows(call, out, P::WIDTH);
  int64_t count = gann_numel(out) / P::WIDTH, length = windows.height * windows.width;
  if (!gann_pool_selects(call->kind))
    return reduce(Average<P>{windows, data<P>(x), data<P>(out)}, count, length, false);
  int64_t key_count = gann_numel(keys ? keys : x) / P::WIDTH;
  return reduce(
      Selection<P>{windows, data<P>(x), data<P>(keys), key_count, data<P>(out), data<P>(winners)},
      count, length, false);
}

template <typename P>
gann_status pool_backward_as(const gann_tensor *grad_x, const gann_pool_call *call,
                             const gann_tensor *grad, const gann_tensor *winners) {
  using T = typename P::Real;
  Windows windows(call, grad, P::WIDTH);
  P *sums = data<P>(grad_x);
  const P *shares = data<P>(grad), *cells = data<P>(winners);
  return for_each(gann_numel(grad_x) / P::WIDTH, [=] __device__(int64_t i) {
    int64_t sample = i, channel = split_off(sample, windows.channels);
    int64_t column = split_off(sample, windows.call.columns.extent);
    int64_t row = split_off(sample, windows.call.rows.extent);
    gann_pool_window down = gann_windows_over(windows.call.rows, windows.rows, row);
    gann_pool_window across = gann_windows_over(windows.call.columns, windows.columns, column);
    P sum = {};
#pragma unroll 1
    for (int64_t r = down.first; r < down.end; r++)
#pragma unroll 1
      for (int64_t c = across.first; c < across.end; c++) {
        int64_t at = ((sample * windows.rows + r) * windows.columns + c) * windows.channels;
        P share = shares[at + channel];
        if (cells) {
          P winner = cells[at + channel];
          T own = T(windows.cell(r, c, row, column));
          sum = sum + P::by_lane([&](int k) { return winner.of[k] == own ? share.of[k] : 0; });
        } else {
          sum = sum + share / T(windows.divisor(r, c));
        }
      }
    sums[i] = sum;
  });
}

template <typename T>
gann_status pick_as(const gann_tensor *out, const gann_pool_call *call, const gann_tensor *x,
                    const gann_tensor *winners) {
  Windows windows(call, out, 1);
  T *picked = data<T>(out);
  const T *values = data<T>(x), *cells = data<T>(winners);
  return for_each(gann_numel(out), [=] __device__(int64_t i) {
    Windows::Window w = windows.locate(i);
    int64_t down = int64_t(cells[i]), across = split_off(down, windows.call.columns.size);
    picked[i] = values[w.origin + windows.offset(w.rows.start + down, w.columns.start + across)];
  });
}

gann_status pick(const gann_tensor *out, const gann_pool_call *call, const gann_tensor *x,
                 const gann_tensor *winners) {
  return GANN_BY_REAL(x->dtype, pick_as, out, call, x, winners);
}

gann_status pool(const gann_tensor *out, const gann_tensor *winners, const gann_pool_call *call,
                 const gann_tensor *x, const gann_tensor *keys) {
  bool wide = packs_fit(x->shape.sizes[3], data<void>(x), data<void>(keys), data<void>(out));
  return GANN_BY_PACK(x->dtype, wide, pool_as, out, winners, call, x, keys);
}

gann_status pool_backward(const gann_tensor *grad_x, const gann_pool_call *call,
                          const gann_tensor *grad, const gann_tensor *winners) {
  bool wide = packs_fit(grad->shape.sizes[3], data<void>(grad), data<void>(grad_x));
  return GANN_BY_PACK(grad->dtype, wide, pool_backward_as, grad_x, call, grad, winners);
}

} // namespace

GANN_KERNEL(GANN_CUDA, gann_pool_pick_kernel, pick);
GANN_KERNEL(GANN_CUDA, gann_pool_kernel, pool);
GANN_KERNEL(GANN_CUDA, gann_pool_backward_kernel, pool_backward);

} // namespace gann::layers
