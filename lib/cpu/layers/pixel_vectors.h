// How tuned kernels cover one pixel's channels with whole vectors, since partial stores are slow.
//
// With a vector's worth of channels or more, the last vector steps back to overlap the one before.
// With fewer, the one vector runs on into the next pixels, which are written later and so repair
// it; only where a row ends must it be cut short.
#pragma once

#include "cpu/simd/vec.h"

GANN_INLINE int64_t vectors_per_pixel(int64_t channels) { return gann_ceil_div(channels, LANES); }

GANN_INLINE int64_t first_channel_of(int64_t vector, int64_t channels) {
  return gann_min(vector * LANES, gann_max(channels - LANES, 0));
}

// Whether a whole vector fits at a pixel with `pixels_left` to go, itself included.
GANN_INLINE bool whole_vector_fits(int64_t pixels_left, int64_t channels) {
  return pixels_left * channels >= LANES;
}

// How many of a row's pixels that leaves.
GANN_INLINE int64_t pixels_with_room(int64_t pixels, int64_t channels) {
  return gann_max(pixels - (LANES - 1) / channels, 0);
}

// Windows take turns among rows, which the processor's prefetcher does not follow. This is how far
// ahead to ask for data instead: some whole steps of `step` elements.
GANN_INLINE int64_t prefetch_distance(int64_t step) {
  return gann_round_up(4096 / sizeof(real), step);
}

GANN_INLINE vec_mask vec_is_nan(vec v) { return v != v; } // NOLINT(misc-redundant-expression)
