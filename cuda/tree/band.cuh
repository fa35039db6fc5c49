// How norms and pooling share out packed rows. A block takes a band of one tree's channels: its
// lanes take channels, and its warps take rows.
#pragma once

#include "cuda/common/lanes.cuh"

extern "C" {
#include "tree/kernels.h"
}

namespace gann::tree {

enum { BAND_WARPS = BLOCK / WARP };

struct Bands {
  const int64_t *starts;
  int64_t trees, channels;
  int64_t width, per_tree;

  // A band is as wide as a warp, or else as the `whole` tree.
  Bands(const gann_tensor *starts, int64_t channels, bool whole = false)
      : starts(data<int64_t>(starts)), trees(gann_size(starts, 0) - 1), channels(channels),
        width(whole ? gann_round_up(channels, WARP) : int64_t{WARP}),
        per_tree(gann_ceil_div(channels, width)) {}

  Grid grid() const { return {blocks_for(trees * per_tree, 1), dim3(WARP, BAND_WARPS)}; }
};

// The calling thread's part of its block's band.
struct Band {
  int64_t tree, channels, first_row, rows;
  int64_t channel, end_channel; // its first, and the band's end: either may be past the last

  GANN_DEVICE explicit Band(const Bands &bands) : tree(blockIdx.x), channels(bands.channels) {
    int64_t first_channel = split_off(tree, bands.per_tree) * bands.width;
    channel = first_channel + threadIdx.x;
    end_channel = first_channel + bands.width;
    first_row = bands.starts[tree];
    rows = bands.starts[tree + 1] - first_row;
  }

  // Calls visit(index) for the thread's elements in channel c, if there is such a channel.
  template <typename Visit> GANN_DEVICE void for_rows(int64_t c, Visit visit) const {
    for (int64_t row = threadIdx.y; c < channels && row < rows; row += BAND_WARPS)
      visit((first_row + row) * channels + c);
  }

  // Whether this thread is the one to write a result for channel c.
  GANN_DEVICE bool leads(int64_t c) const { return threadIdx.y == 0 && c < channels; }
};

// Combines the values of the threads that share a channel. Every thread must call it.
template <typename T, typename Combine = Sum>
GANN_DEVICE T over_rows(T value, Combine combine = {}) {
  __shared__ T shared[BLOCK];
  return across_warps(shared, value, combine);
}

} // namespace gann::tree
