// Philox on vectors, with one block in each lane of 64 bits.
#include "cpu/simd/vec_functions.h"
#include "cpu/tensor/random.h"
#include "ops/formulas.h"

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

// gann_philox for blocks `first` onwards.
GANN_INLINE philox_blocks philox(gann_random_key key, uint64_t first) {
  wide_unsigned c0, zero = {0};
  for (int lane = 0; lane < WIDE_LANES; lane++) c0[lane] = lane;
  c0 += first;
  wide_unsigned c1 = c0 >> 32, c2 = zero + key.draw, c3 = c2 >> 32;
  _Pragma("GCC unroll 10") for (uint64_t round = 0; round < GANN_PHILOX_ROUNDS; round++) {
    wide_unsigned low = multiply_words(c0, GANN_PHILOX_FACTOR_0);
    wide_unsigned high = multiply_words(c2, GANN_PHILOX_FACTOR_1);
    c0 = high >> 32 ^ c1 ^ (key.seed + round * GANN_PHILOX_STEP_0);
    c1 = high;
    c2 = low >> 32 ^ c3 ^ ((key.seed >> 32) + round * GANN_PHILOX_STEP_1);
    c3 = low;
  }
  return (philox_blocks){{c0, c1, c2, c3}};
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

static void draw_normal(double *out, gann_draw draw, int64_t first, int64_t count) {
  for (int64_t i = 0; i < count; i += WIDE_LANES) {
    philox_blocks bits = philox(draw.key, first + i);
    wide radius = wide_sqrt(-2 * WIDE_LIBM(log, u35, unit_uniform(bits.words[0], bits.words[1])));
    wide z = radius * WIDE_LIBM(cos, u35, 2 * M_PI * unit_uniform(bits.words[2], bits.words[3]));
    wide_store_up_to(out + i, draw.a + draw.b * z, WIDE_LANES);
    if (draw.distribution != GANN_TRUNCATED_NORMAL) continue;
    for (int lane = 0; lane < WIDE_LANES; lane++)
      if (fabs(z[lane]) > 2)
        out[i + lane] = draw.a + draw.b * gann_redraw_normal(draw.key, first + i + lane);
  }
}

static void draw_batch(double out[GANN_DRAW_BATCH], const gann_draw *shared, int64_t first,
                       int64_t count) {
  const gann_draw draw = *shared;
  if (draw.distribution == GANN_NORMAL || draw.distribution == GANN_TRUNCATED_NORMAL) {
    draw_normal(out, draw, first, count);
    return;
  }
  for (int64_t i = 0; i < count; i += WIDE_LANES) {
    philox_blocks bits = philox(draw.key, first + i);
    wide unit = unit_uniform(bits.words[0], bits.words[1]), value;
    if (draw.distribution == GANN_UNIFORM) {
      value = draw.a + (draw.b - draw.a) * unit;
      value = wide_select(value > draw.most, wide_splat(draw.most), value);
    } else if (draw.distribution == GANN_BERNOULLI) {
      value = wide_select(unit < draw.a, wide_splat(1), wide_splat(0));
    } else {
      value = draw.a + round_down((draw.b - draw.a + 1) * unit);
    }
    wide_store_up_to(out + i, value, WIDE_LANES);
  }
}

const gann_random_loops GANN_VARIANT(gann_random_loops) = {draw_batch};
