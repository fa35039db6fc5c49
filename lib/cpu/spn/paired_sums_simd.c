// A sum over the cross product of two sides l and r, one channel i of the left side at a time. With
// W_i the weights (rights, channels) of its pairs, and q as in sums_simd.c:
//
//   values = the sum over i of l_i (W_i^T r)        counts_i = W_i * (r (l_i q)^T)
//   flows of l_i = l_i (r . W_i q)                  flows of r = r * the sum over i of l_i (W_i q)
#include "cpu/spn/matrices.h"
#include "cpu/spn/tuned.h"

void GANN_VARIANT(gann_spn_weigh_pairs)(const block *b, const scaled_term *term, bool starts,
                                        vec *out) {
  if (starts) fill(out, term->channels * b->width, 0);
  for (int64_t i = 0; i < term->lefts; i++)
    weigh((weighing){.out = out,
                     .in = term->right,
                     .factors = term->left + i * b->width,
                     .weights = term->weights + i * term->rights * term->channels,
                     .rows = term->channels,
                     .depth = term->rights,
                     .row_stride = 1,
                     .depth_stride = term->channels,
                     .width = b->width,
                     .accumulate = true});
}

// The pairs of one channel of the left side, and the flows that they add to.
typedef struct splitting {
  const vec *left, *right, *ratios;
  const real *weights;
  vec *left_flow, *right_flows; // both still lack their own side as a factor
  int64_t rights, channels, width;
} splitting;

GANN_INLINE void split_flows(splitting s, int64_t first, int rows) {
  prefetch_run(s.weights + (s.rights + first) * s.channels, rows * s.channels); // for the next call
  for (int64_t v = 0; v < s.width; v += 2) {
    tile t;
    tile_clear(&t, rows, 2);
    tile_add_product(&t, rows, 2, s.channels, s.weights + first * s.channels, s.channels, 1,
                     (const real *)(s.ratios + v), s.width * LANES);
    const vec left[2] = {s.left[v], s.left[v + 1]};
    vec total[2] = {s.left_flow[v], s.left_flow[v + 1]};
    GANN_UNROLL for (int j = 0; j < rows; j++) {
      const int64_t at = (first + j) * s.width + v;
      GANN_UNROLL for (int k = 0; k < 2; k++) {
        total[k] += s.right[at + k] * t.sums[j][k];
        s.right_flows[at + k] += left[k] * t.sums[j][k];
      }
    }
    for (int k = 0; k < 2; k++) s.left_flow[v + k] = total[k];
  }
}

// Prefetches one of `parts` parts of the values that a side's own backward step will read.
GANN_INLINE void prefetch_children(const block *b, const spn_node *side, int64_t part,
                                   int64_t parts) {
  for (int n = 0; side->kind > SPN_LEAVES && n < gann_min(side->count, 2); n++) {
    const spn_node *child = spn_child(b->graph, side, n);
    const int64_t size = gann_ceil_div(child->channels + 1, parts) * lanes_of(b);
    if (part * size > child->channels * lanes_of(b)) return;
    prefetch_run((const real *)values_of(b, child) + part * size, size);
  }
}

static void send_flows(const block *b, const scaled_term *term, spn_term sides, const vec *ratios) {
  const int64_t width = b->width;
  vec *left_flows = flows_of(b, sides.left), *right_flows = flows_of(b, sides.right);
  fill(left_flows, term->lefts * width, 0);
  fill(right_flows, term->rights * width, 0);
  for (int64_t i = 0; i < term->lefts; i++) {
    const splitting s = {.left = term->left + i * width,
                         .right = term->right,
                         .ratios = ratios,
                         .weights = term->weights + i * term->rights * term->channels,
                         .left_flow = left_flows + i * width,
                         .right_flows = right_flows,
                         .rights = term->rights,
                         .channels = term->channels,
                         .width = width};
    FOR_EACH_TILE(s.rights, split_flows, s);
    prefetch_children(b, sides.left, i, term->lefts);
    prefetch_children(b, sides.right, i, term->lefts);
  }
  for (int64_t i = 0; i < term->lefts * width; i++) left_flows[i] *= term->left[i];
  for (int64_t j = 0; j < term->rights * width; j++) right_flows[j] *= term->right[j];
}

// The counts of left channels i and i + 1, for a vector of the sum's channels from c on. The ratios
// are `by_row` and the channels lie in the lanes, so no sum crosses a vector.
GANN_INLINE void count_by_row(const block *b, const scaled_term *term, real *counts, int64_t i,
                              int64_t c, int64_t first, int rows) {
  const int64_t lanes = lanes_of(b), channels = term->channels;
  const int64_t stride = gann_round_up(channels, LANES), lefts = gann_min(2, term->lefts - i);
  const real *left = (const real *)term->left + i * lanes, *next = left + (lefts - 1) * lanes;
  const real *right = (const real *)term->right + first * lanes, *ratios = b->by_row + c;
  tile t;
  tile_clear(&t, rows, 2);
  for (int64_t r = 0; r < b->rows; r++) {
    const vec ratio = vec_load(ratios + r * stride), scaled[2] = {left[r] * ratio, next[r] * ratio};
    GANN_UNROLL for (int j = 0; j < rows; j++) {
      GANN_UNROLL for (int k = 0; k < 2; k++) t.sums[j][k] += right[j * lanes + r] * scaled[k];
    }
  }
  GANN_UNROLL for (int k = 0; k < 2; k++) {
    if (k >= lefts) continue;
    GANN_UNROLL for (int j = 0; j < rows; j++) {
      const int64_t at = ((i + k) * term->rights + first + j) * channels + c;
      add_up_to(counts + at, t.sums[j][k] * vec_load_up_to(term->weights + at, channels - c),
                channels - c);
    }
  }
}

static void count_many_channels(const block *b, const scaled_term *term, const vec *ratios,
                                real *counts) {
  GANN_VARIANT(gann_spn_arrange_by_row)(b, ratios, term->channels);
  for (int64_t i = 0; i < term->lefts; i += 2)
    for (int64_t c = 0; c < term->channels; c += LANES)
      FOR_EACH_TILE(term->rights, count_by_row, b, term, counts, i, c);
}

// For channels that would leave many lanes empty.
static void count_few_channels(const block *b, const scaled_term *term, const vec *ratios,
                               real *counts) {
  const int64_t width = b->width, size = term->rights * term->channels;
  vec *restrict scaled = b->pairs;
  for (int64_t i = 0; i < term->lefts; i++) {
    for (int64_t at = 0; at < term->channels * width; at += width)
      for (int64_t v = 0; v < width; v++)
        scaled[at + v] = term->left[i * width + v] * ratios[at + v];
    count_pairs((counting){.counts = counts + i * size,
                           .weights = term->weights + i * size,
                           .left = term->right,
                           .right = scaled,
                           .lefts = term->rights,
                           .rights = term->channels,
                           .width = width});
  }
}

void GANN_VARIANT(gann_spn_pairs_backward)(const block *b, const scaled_term *term, spn_term sides,
                                           const vec *ratios, real *counts) {
  send_flows(b, term, sides, ratios);
  if (fills_lanes(term->channels))
    count_many_channels(b, term, ratios, counts);
  else
    count_few_channels(b, term, ratios, counts);
}
