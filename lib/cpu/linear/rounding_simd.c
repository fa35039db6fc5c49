// Rounds the factors of a matrix product to 16 bits.
//
// For integers, each row of A and column of B is scaled to a length of just under 2^15. Its
// elements then fit 16 bits and, by the Cauchy-Schwarz inequality, every sum of products fits 32.
#include "cpu/linear/matrices.h"
#include "cpu/simd/vec_shuffle.h"

#if HAS_ROUNDED_PRODUCTS

typedef int16_t halves __attribute__((vector_size(GANN_VECTOR_BYTES)));

static const real LENGTH = 32000, LEAST_SQUARE = 0x1p-120F;
static const real ROUNDER = 0x1.8p23F; // a sum with this holds an integer in its low bits

// What lengths are multiplied by, from their squares. Its inverse goes to `scales`.
GANN_INLINE vec gain_for(real *scales, vec squares) {
  vec gain = LENGTH * (vec)_mm512_rsqrt14_ps(vec_max(vec_splat(LEAST_SQUARE), squares));
  vec_store(scales, 1 / gain);
  return gain;
}

// All of a and then all of b, or with `zips` their elements in turn.
GANN_INLINE vec round_pair(gann_factors factors, vec a, vec b, vec gain, bool zips) {
  halves order;
  _Pragma("GCC unroll 32") for (int i = 0; i < 2 * LANES; i++) {
    int element = zips ? i / 2 + i % 2 * LANES : i;
    order[i] = (int16_t)(factors == GANN_INT16 ? 2 * element : element);
  }
  if (factors == GANN_INT16)
    return (vec)_mm512_permutex2var_epi16((__m512i)(a * gain + ROUNDER), (__m512i)order,
                                          (__m512i)(b * gain + ROUNDER));
  vec both;
  __asm__("vcvtne2ps2bf16 %1, %2, %0" : "=v"(both) : "v"(a), "v"(b));
  return zips ? (vec)_mm512_permutexvar_epi16((__m512i)order, (__m512i)both) : both;
}

// Lane i has the sum of the squares of row i, for the `rows` that there are.
GANN_INLINE vec row_squares(const real *from, int64_t stride, int64_t rows, int64_t vectors) {
  vec sums[LANES] = {0};
  for (int64_t v = 0; v < vectors; v++, from += stride) {
    GANN_UNROLL for (int64_t i = 0; i < LANES; i++) {
      vec value = (i & -ROW_GRAIN) < rows ? vec_load(from + i * LANES) : (vec){0};
      sums[i] += value * value;
    }
  }
  GANN_UNROLL for (int round = 0; round < __builtin_ctz(LANES); round++) {
    const int span = 1 << round;
    GANN_UNROLL for (int i = 0; i < LANES; i += 2 * span) {
      sums[i] = VEC_ZIP(vec_mask, sums[i], sums[i + span], span, 0) +
                VEC_ZIP(vec_mask, sums[i], sums[i + span], span, 1);
    }
  }
  return sums[0];
}

GANN_INLINE void round_rows(gann_factors factors, blocked to, blocked from, int64_t rows,
                            int64_t vectors) {
  for (int64_t first = 0; first < rows; first += LANES) {
    int64_t count = gann_min(LANES, gann_round_up(rows - first, ROW_GRAIN));
    real gains[LANES], *out = to.data + first * LANES;
    const real *in = from.data + first * LANES;
    if (factors == GANN_INT16)
      vec_store(gains, gain_for(to.data + (vectors + 1) / 2 * to.stride + first,
                                row_squares(in, from.stride, count, vectors)));
    for (int64_t v = 0; v < vectors; v += 2, in += 2 * from.stride, out += to.stride) {
      for (int64_t i = 0; i < count; i++) {
        vec second = v + 1 < vectors ? vec_load(in + from.stride + i * LANES) : (vec){0};
        vec gain = factors == GANN_INT16 ? vec_splat(gains[i]) : (vec){0};
        vec_store(out + i * LANES,
                  round_pair(factors, vec_load(in + i * LANES), second, gain, false));
      }
    }
  }
}

GANN_INLINE vec column_squares(const real *from, int64_t rows) {
  vec sums[4] = {0};
  for (int64_t first = 0; first < rows; first += 4) {
    GANN_UNROLL for (int i = 0; i < 4; i++) {
      vec value = first + i < rows ? vec_load(from + (first + i) * LANES) : (vec){0};
      sums[i] += value * value;
    }
  }
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

GANN_INLINE void round_columns(gann_factors factors, real *to, int64_t depth, const real *from,
                               int64_t rows) {
  vec gain = {0};
  if (factors == GANN_INT16) gain = gain_for(to + depth * LANES, column_squares(from, rows));
  int64_t pair = 0;
  for (; pair < rows / 2; pair++, from += 2L * LANES)
    vec_store(to + pair * LANES,
              round_pair(factors, vec_load(from), vec_load(from + LANES), gain, true));
  if (rows % 2)
    vec_store(to + pair++ * LANES, round_pair(factors, vec_load(from), (vec){0}, gain, true));
  for (; pair < depth; pair++) vec_store(to + pair * LANES, (vec){0});
}

void GANN_VARIANT(gann_round_rows)(gann_factors factors, blocked to, blocked from, int64_t rows,
                                   int64_t vectors) {
  if (factors == GANN_INT16)
    round_rows(GANN_INT16, to, from, rows, vectors);
  else
    round_rows(GANN_BFLOAT16, to, from, rows, vectors);
}

void GANN_VARIANT(gann_round_columns)(gann_factors factors, blocked to, int64_t depth, blocked from,
                                      int64_t rows, int64_t vectors) {
  for (int64_t v = 0; v < vectors; v++, to.data += to.stride, from.data += from.stride) {
    if (factors == GANN_INT16)
      round_columns(GANN_INT16, to.data, depth, from.data, rows);
    else
      round_columns(GANN_BFLOAT16, to.data, depth, from.data, rows);
  }
}

#endif
