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

// The lanes in which a new key takes a maximum from the best so far: NaN always does.
GANN_INLINE vec_mask vec_beats(vec key, vec best) {
  return (key > best) | (key != key); // NOLINT(misc-redundant-expression)
}
