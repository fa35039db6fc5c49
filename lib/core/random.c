#include "core/random.h"

#include "gann/ops.h"

static gann_random_key next_key;

gann_random_key gann_next_random_key(void) {
  return (gann_random_key){next_key.seed, __atomic_fetch_add(&next_key.draw, 1, __ATOMIC_RELAXED)};
}

void gann_set_random_state(int64_t seed, int64_t draws) {
  next_key = (gann_random_key){(uint64_t)seed, (uint64_t)draws};
}

void gann_random_state(int64_t *seed, int64_t *draws) {
  *seed = (int64_t)next_key.seed;
  *draws = (int64_t)next_key.draw;
}
