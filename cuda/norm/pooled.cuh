// A batch norm's last pass each way, with max pooling fused in. A thread takes a window, whose
// winner is its first largest x, or its first smallest where the map is negative.
#pragma once

#include "cuda/norm/image.cuh"

namespace gann::norms {

// Those at an image's far edges may be cut short, and then have no output.
template <typename P> struct Windows {
  Image<P> image;
  int64_t samples, rows, columns; // of one blade
  int64_t height, width, down, across;

  struct Window {
    typename Image<P>::Column column;
    int64_t first_pixel, height, width;
    int64_t output; // an offset, or -1
  };

  Windows(const Image<P> &image, const gann_norm_call *call)
      : image(image), samples(call->x->shape.sizes[0] / image.groups),
        rows(call->x->shape.sizes[1]), columns(call->x->shape.sizes[2]), height(call->pool_height),
        width(call->pool_width), down(rows / height), across(columns / width) {}

  int64_t count() const {
    return image.groups * samples * gann_ceil_div(rows, height) * gann_ceil_div(columns, width) *
           image.channels;
  }

  GANN_DEVICE Window at(int64_t index) const {
    int64_t channel = split_off(index, image.channels);
    int64_t column = split_off(index, across + (across * width < columns));
    int64_t row = split_off(index, down + (down * height < rows));
    int64_t output = ((index * down + row) * across + column) * image.channels + channel;
    int64_t sample = split_off(index, samples), top = row * height, left = column * width;
    return {image.column(index, channel), (sample * rows + top) * columns + left,
            min(height, rows - top), min(width, columns - left),
            row < down && column < across ? output : -1};
  }

  // Calls visit(offset) on a window's cells, row by row.
  template <typename Visit> GANN_DEVICE void each_cell(const Window &w, Visit visit) const {
#pragma unroll 1
    for (int64_t row = 0; row < w.height; row++)
#pragma unroll 2
      for (int64_t column = 0; column < w.width; column++)
        visit(image.at(w.column, 0, w.first_pixel + row * columns + column));
  }

  // Before the rectifier.
  GANN_DEVICE P result(const Window &w, P x) const {
    return multiply_add(image.map(w.column, 0, 0), x - image.entry(w.column, 0),
                        image.shift(w.column, 0));
  }
};

template <typename P>
gann_status write_pooled(P *out, const Image<P> &image, const gann_norm_call *call) {
  Windows<P> windows(image, call);
  P *picked = data<P>(call->picked);
  return for_each(windows.count(), [=] __device__(int64_t index) {
    auto w = windows.at(index);
    if (w.output < 0) return;
    const Image<P> &own = windows.image;
    P map = own.map(w.column, 0, 0), best = own.x[own.at(w.column, 0, w.first_pixel)];
    windows.each_cell(w, [&](int64_t at) {
      P x = own.x[at];
      best = P::by_lane([&](int k) {
        bool wins = map.of[k] > 0 ? x.of[k] > best.of[k] : map.of[k] < 0 && x.of[k] < best.of[k];
        return wins || x.of[k] != x.of[k] ? x.of[k] : best.of[k];
      });
    });
    P y = windows.result(w, best);
    picked[w.output] = best;
    out[w.output] = rectified(y, y, own.slope);
  });
}

template <typename P>
gann_status write_unpooled(P *grad_x, const Image<P> &image, const gann_norm_call *call,
                           const P *grad) {
  Windows<P> windows(image, call);
  const P *picked = data<P>(call->picked);
  return for_each(windows.count(), [=] __device__(int64_t index) {
    auto w = windows.at(index);
    const Image<P> &own = windows.image;
    P winner = {}, unclaimed = {};
    if (w.output >= 0) {
      winner = picked[w.output];
      unclaimed = rectified(grad[w.output], windows.result(w, winner), own.slope);
    }
    P centre = own.entry(w.column, 0), map = own.map(w.column, 0, 0);
    P drift = own.drift(w.column, 0), feedback = own.feedback(w.column, 0, 0);
    windows.each_cell(w, [&](int64_t at) {
      P x = own.x[at], g = {};
#pragma unroll
      for (int k = 0; k < P::WIDTH; k++) {
        if (x.of[k] != winner.of[k] && x.of[k] == x.of[k]) continue;
        g.of[k] = unclaimed.of[k];
        unclaimed.of[k] = 0;
      }
      grad_x[at] = multiply_add(feedback, x - centre, multiply_add(map, g, drift));
    });
  });
}

} // namespace gann::norms
