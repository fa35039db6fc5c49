#include "cpu/linear/packing.h"

#include "core/derived.h"

typedef uint32_t words __attribute__((vector_size(GANN_VECTOR_BYTES)));

enum { CHAINS = 4, WORDS = GANN_VECTOR_BYTES / 4, PIECE = 1 << 14 };

// One to one in either argument, so a change to a single element always shows.
GANN_INLINE words absorb(words state, vec v) {
  state = (state ^ (words)v) * 0x9E3779B1U;
  return state ^ state >> 15;
}

static uint64_t hash_of(const real *data, int64_t count, uint64_t seed) {
  words states[CHAINS] = {0};
  int64_t i = 0;
  for (; i + (int64_t)CHAINS * LANES <= count; i += (int64_t)CHAINS * LANES) {
    for (int64_t c = 0; c < CHAINS; c++)
      states[c] = absorb(states[c], vec_load(data + i + c * LANES));
  }
  for (; i < count; i += LANES) states[0] = absorb(states[0], vec_load_up_to(data + i, count - i));
  for (int c = 1; c < CHAINS; c++) states[0] = absorb(absorb(states[0], (vec){0}), (vec)states[c]);
  for (int lane = 0; lane < WORDS; lane++) {
    seed = (seed ^ states[0][lane]) * 0x9E3779B97F4A7C15U;
    seed ^= seed >> 29;
  }
  return seed;
}

static void add_piece(uint64_t *total, const gann_tensor *weight, int64_t piece) {
  uint64_t hash = hash_of((const real *)gann_data(weight) + piece * PIECE,
                          gann_min(PIECE, gann_numel(weight) - piece * PIECE), piece);
  __atomic_add_fetch(total, hash, __ATOMIC_RELAXED);
}

static uint64_t fingerprint(const gann_tensor *weight) {
  uint64_t total = 0;
  GANN_PARALLEL_FOR(gann_threads_for(gann_numel(weight) / 4), piece,
                    gann_ceil_div(gann_numel(weight), PIECE), add_piece(&total, weight, piece));
  return total;
}

gann_status GANN_VARIANT(gann_packed_weight)(gann_tensor *out, const gann_tensor *weight,
                                             const packing *how, const void *context) {
  const gann_convolution *conv = how->conv;
  // An algebra is known by its table, since another may come to have its address.
  const gann_algebra *algebra = conv->algebra;
  uint64_t table = hash_of((const real *)algebra->table,
                           (int64_t)(algebra->blades * sizeof *algebra->table / sizeof(real)), 0);
  gann_recipe recipe = {how->make,
                        fingerprint,
                        {(int64_t)table, algebra->blades, conv->x_blades, conv->y_blades,
                         conv->adjoint, conv->groups, conv->inputs, conv->outputs, conv->depth.taps,
                         conv->rows.taps, conv->columns.taps}};
  const size_t details = sizeof how->details / sizeof *how->details;
  memcpy(recipe.key + GANN_RECIPE_WORDS - details, how->details, sizeof how->details);
  return gann_derive(out, weight, &recipe, context);
}
