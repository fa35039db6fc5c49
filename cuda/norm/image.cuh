// A batch norm's data, and the table of what its passes over them need. nn/norm_math.h has the
// formulae.
#pragma once

#include "cuda/common/pack.cuh"

extern "C" {
#include "nn/norm_steps.h"
}

namespace gann::norms {

// The table is (groups, entries, channels), in the data's dtype. Its entries are the first of the
// record's: centre, shift and map for the forward map, and then drift and feedback.
GANN_FORMULA int forward_entries(int n) { return 2 * n + n * n; }
GANN_FORMULA int all_entries(int n) { return 3 * n + 2 * n * n; }

GANN_DEVICE void tabulate(void *table, gann_norm_channel c, int entries) {
  for (int e = 0; e < entries; e++)
    gann_norm_set(c, table, c.group * all_entries(c.record.n) + e, c.record.centre[e]);
}

// The data and the table, where channels and offsets count packs.
template <typename P> struct Image {
  const P *x, *table;
  int n;
  int64_t groups, pixels, channels;
  typename P::Real slope;

  // A group's channel, as the offset of its first pixel and as its column of the table.
  struct Column {
    int64_t first;
    const P *entries;
  };

  Image(const gann_norm_job &job, const P *table)
      : x(static_cast<const P *>(job.x)), table(table), n(job.n), groups(job.groups),
        pixels(job.pixels), channels(job.channels / P::WIDTH), slope(job.options.negative_slope) {}

  int64_t count() const { return groups * n * pixels * channels; }

  GANN_DEVICE Column column(int64_t group, int64_t channel) const {
    return {group * n * pixels * channels + channel,
            table + group * all_entries(n) * channels + channel};
  }
  GANN_DEVICE int64_t at(const Column &c, int blade, int64_t pixel) const {
    return c.first + (blade * pixels + pixel) * channels;
  }

  GANN_DEVICE P entry(const Column &c, int e) const { return c.entries[e * channels]; }
  GANN_DEVICE P shift(const Column &c, int i) const { return entry(c, n + i); }
  GANN_DEVICE P map(const Column &c, int i, int j) const { return entry(c, (2 + i) * n + j); }
  GANN_DEVICE P drift(const Column &c, int i) const { return entry(c, forward_entries(n) + i); }
  GANN_DEVICE P feedback(const Column &c, int i, int j) const { return drift(c, (1 + i) * n + j); }

  GANN_DEVICE P centred(const Column &c, int i, int64_t pixel) const {
    return x[at(c, i, pixel)] - entry(c, i);
  }

  // Before the rectifier.
  GANN_DEVICE P result(const Column &c, int i, int64_t pixel) const {
    P sum = shift(c, i);
#pragma unroll 2
    for (int j = 0; j < n; j++) sum = multiply_add(map(c, i, j), centred(c, j, pixel), sum);
    return sum;
  }

  // The gradient of that result. Any slope but 1 needs blades that are not coupled.
  GANN_DEVICE P gradient(const P *grad, const Column &c, int i, int64_t pixel) const {
    P g = grad[at(c, i, pixel)];
    if (slope == 1) return g;
    return rectified(g, multiply_add(map(c, 0, 0), centred(c, 0, pixel), shift(c, 0)), slope);
  }
};

} // namespace gann::norms
