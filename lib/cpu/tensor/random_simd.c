// Philox on vectors, with one block in each lane of 64 bits.
#include "cpu/simd/vec_functions.h"
#include "cpu/simd/vec_shuffle.h"
#include "cpu/tensor/random.h"
#include "ops/formulas.h"

enum { CHAINS = GANN_VECTOR_BYTES == 64 ? 4 : 2 };

// A word is the low half of its lane; the high half holds anything.
typedef struct philox_blocks {
  wide_unsigned words[4];
} philox_blocks;

GANN_INLINE wide_unsigned multiply_words(wide_unsigned words, uint32_t factor) {
#ifdef WIDE_NATIVE
  typedef long long native __attribute__((vector_size(GANN_VECTOR_BYTES)));
  return (wide_unsigned)WIDE_NATIVE(mul_epu32)((native)words, (native){0} + factor);
#else
  return (words & UINT32_MAX) * factor;
#endif
}

// gann_philox for blocks `first` onwards. The rounds of one vector wait for each other, so several
// vectors take turns.
GANN_INLINE void philox(philox_blocks out[CHAINS], gann_random_key key, uint64_t first) {
  wide_unsigned index, draw = (wide_unsigned){0} + key.draw;
  for (int lane = 0; lane < WIDE_LANES; lane++) index[lane] = lane;
  index += first;
  VEC_UNROLLED for (int c = 0; c < CHAINS; c++, index += WIDE_LANES) {
    out[c] = (philox_blocks){{index, index >> 32, draw, draw >> 32}};
  }
  uint64_t k0 = key.seed, k1 = key.seed >> 32;
  _Pragma("GCC unroll 2") for (int round = 0; round < GANN_PHILOX_ROUNDS; round++) {
    VEC_UNROLLED for (int c = 0; c < CHAINS; c++) {
      const wide_unsigned *words = out[c].words;
      wide_unsigned low = multiply_words(words[0], GANN_PHILOX_FACTOR_0);
      wide_unsigned high = multiply_words(words[2], GANN_PHILOX_FACTOR_1);
      out[c] = (philox_blocks){{high >> 32 ^ words[1] ^ k0, high, low >> 32 ^ words[3] ^ k1, low}};
    }
    k0 += GANN_PHILOX_STEP_0;
    k1 += GANN_PHILOX_STEP_1;
  }
}

// gann_unit_uniform: the 52 bits become the mantissa of a number in [1, 2).
GANN_INLINE wide unit_uniform(wide_unsigned high, wide_unsigned low) {
  wide_unsigned mantissa = (high << 32 | (low & UINT32_MAX)) >> 12;
  return (wide)(mantissa | (wide_unsigned)wide_splat(1)) - (1 - 0x1p-53);
}

// For x >= 0.
GANN_INLINE wide round_down(wide x) {
  wide nearest = wide_select(x < 0x1p52, x + 0x1p52 - 0x1p52, x);
  return wide_select(nearest > x, nearest - 1, nearest);
}

// The two uniform numbers of each of `vectors` vectors of blocks.
static void draw_units(wide *first_halves, wide *second_halves, gann_random_key key, int64_t first,
                       int64_t vectors) {
  for (int64_t i = 0; i < vectors; i += CHAINS) {
    philox_blocks bits[CHAINS];
    philox(bits, key, first + i * WIDE_LANES);
    VEC_UNROLLED for (int c = 0; c < CHAINS; c++) {
      first_halves[i + c] = unit_uniform(bits[c].words[0], bits[c].words[1]);
      second_halves[i + c] = unit_uniform(bits[c].words[2], bits[c].words[3]);
    }
  }
}

static void draw_batch(double out[GANN_DRAW_BATCH], const gann_draw *shared, int64_t first,
                       int64_t count) {
  const gann_draw draw = *shared;
  const int64_t vectors = gann_ceil_div(count, WIDE_LANES);
  wide *values = (wide *)out, turns[GANN_DRAW_BATCH / WIDE_LANES];
  draw_units(values, turns, draw.key, first, vectors);
#define UPDATE_EACH(expression)                                                                    \
  for (int64_t i = 0; i < vectors; i++) values[i] = (expression)
  switch (draw.distribution) {
  case GANN_UNIFORM:
    UPDATE_EACH(-wide_max(-(draw.a + (draw.b - draw.a) * values[i]), wide_splat(-draw.most)));
    return;
  case GANN_BERNOULLI:
    UPDATE_EACH(wide_select(values[i] < draw.a, wide_splat(1), wide_splat(0)));
    return;
  case GANN_INTEGERS: UPDATE_EACH(draw.a + round_down((draw.b - draw.a + 1) * values[i])); return;
  case GANN_NORMAL:
  case GANN_TRUNCATED_NORMAL: break;
  }
  UPDATE_EACH(WIDE_LIBM(log, u35, values[i]));
  UPDATE_EACH(wide_sqrt(-2 * values[i]) * WIDE_LIBM(cos, u35, 2 * M_PI * turns[i]));
  for (int64_t i = 0; draw.distribution == GANN_TRUNCATED_NORMAL && i < count; i++)
    if (fabs(out[i]) > 2) out[i] = gann_redraw_normal(draw.key, first + i);
  UPDATE_EACH(draw.a + draw.b * values[i]);
}

const gann_random_loops GANN_VARIANT(gann_random_loops) = {draw_batch};
