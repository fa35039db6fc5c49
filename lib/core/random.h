// Counter-based random numbers: Philox4x32-10 (Salmon et al., 2011). A block of bits is a pure
// function of a key and an index, so any thread or device can make any part of a draw.
#pragma once

#include <math.h>
#include <stdint.h>

#include "core/formula.h"

typedef struct gann_random_key {
  uint64_t seed, draw;
} gann_random_key;

typedef struct gann_random_bits {
  uint32_t words[4];
} gann_random_bits;

// The multipliers of a round, and what it adds to the two halves of the key.
#define GANN_PHILOX_ROUNDS 10
#define GANN_PHILOX_FACTOR_0 0xD2511F53U
#define GANN_PHILOX_FACTOR_1 0xCD9E8D57U
#define GANN_PHILOX_STEP_0 0x9E3779B9U
#define GANN_PHILOX_STEP_1 0xBB67AE85U

// A key that no earlier operation had. Take one for each draw.
gann_random_key gann_next_random_key(void);

GANN_FORMULA gann_random_bits gann_philox(gann_random_key key, uint64_t index) {
  uint32_t c0 = (uint32_t)index, c1 = (uint32_t)(index >> 32);
  uint32_t c2 = (uint32_t)key.draw, c3 = (uint32_t)(key.draw >> 32);
  uint32_t k0 = (uint32_t)key.seed, k1 = (uint32_t)(key.seed >> 32);
  for (int round = 0; round < GANN_PHILOX_ROUNDS; round++) {
    uint64_t low = (uint64_t)GANN_PHILOX_FACTOR_0 * c0, high = (uint64_t)GANN_PHILOX_FACTOR_1 * c2;
    c0 = (uint32_t)(high >> 32) ^ c1 ^ k0;
    c1 = (uint32_t)high;
    c2 = (uint32_t)(low >> 32) ^ c3 ^ k1;
    c3 = (uint32_t)low;
    k0 += GANN_PHILOX_STEP_0;
    k1 += GANN_PHILOX_STEP_1;
  }
  gann_random_bits bits = {{c0, c1, c2, c3}};
  return bits;
}

// Strictly between 0 and 1, from half 0 or 1 of a block.
GANN_FORMULA double gann_unit_uniform(gann_random_bits bits, int half) {
  uint64_t word = (uint64_t)bits.words[half ? 2 : 0] << 32 | bits.words[half ? 3 : 1];
  return ((double)(word >> 12) + 0.5) * 0x1p-52;
}

// Box and Muller's transform of a whole block.
GANN_FORMULA double gann_unit_normal(gann_random_bits bits) {
  return sqrt(-2 * log(gann_unit_uniform(bits, 0))) * cos(2 * M_PI * gann_unit_uniform(bits, 1));
}
