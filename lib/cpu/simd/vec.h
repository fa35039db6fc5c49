// The vector type of a *_simd.c file. The build sets GANN_VECTOR_BYTES, GANN_REAL_BYTES and
// GANN_SUFFIX for each variant.
#pragma once

#include <math.h>
#include <string.h>

#include "cpu/cpu.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

#define GANN_JOIN_EXPANDED(name, suffix) name##_##suffix
#define GANN_JOIN(name, suffix) GANN_JOIN_EXPANDED(name, suffix)
#define GANN_VARIANT(name) GANN_JOIN(name, GANN_SUFFIX)

// For helpers whose loop bounds become constants at the call.
#define GANN_INLINE static inline __attribute__((always_inline))

#if GANN_REAL_BYTES == 4
typedef float real;
typedef int32_t real_bits;
typedef uint8_t paired_integer; // the integer dtype that GANN_PICK_BY_SIZE sends to this variant
#else
typedef double real;
typedef int64_t real_bits;
typedef int64_t paired_integer;
#endif

enum { LANES = GANN_VECTOR_BYTES / GANN_REAL_BYTES };

typedef real vec __attribute__((vector_size(GANN_VECTOR_BYTES)));
// The result of comparing vectors: each lane is all ones or zero.
typedef real_bits vec_mask __attribute__((vector_size(GANN_VECTOR_BYTES)));
typedef vec unaligned_vec __attribute__((aligned(GANN_REAL_BYTES), may_alias));

#define VEC_SUFFIX_4 ps
#define VEC_SUFFIX_8 pd
#define VEC_TYPED(name) GANN_JOIN(name, GANN_JOIN(VEC_SUFFIX, GANN_REAL_BYTES))

// Names the x86 instruction for what vector extensions cannot say in one step.
#if GANN_VECTOR_BYTES == 64 && defined(__AVX512F__)
#define VEC_NATIVE(op) VEC_TYPED(_mm512_##op)
#elif GANN_VECTOR_BYTES == 32
#define VEC_NATIVE(op) VEC_TYPED(_mm256_##op)
#elif GANN_VECTOR_BYTES == 16 && defined(__x86_64__)
#define VEC_NATIVE(op) VEC_TYPED(_mm_##op)
#endif

GANN_INLINE vec vec_splat(real value) { return value - (vec){0}; }
GANN_INLINE vec vec_load(const real *from) { return *(const unaligned_vec *)from; }
GANN_INLINE void vec_store(real *to, vec v) { *(unaligned_vec *)to = v; }

// Starts to bring `count` elements into the second-level cache. Any address will do.
GANN_INLINE void prefetch_run(const real *start, int64_t count) {
  for (int64_t i = 0; i < count; i += 64 / sizeof(real)) __builtin_prefetch(start + i, 0, 2);
}

// All ones in the first `count` lanes, for a count from 0 to LANES.
GANN_INLINE vec_mask vec_first_lanes(int64_t count) {
  vec_mask lanes;
  for (int i = 0; i < LANES; i++) lanes[i] = i;
  return lanes < (real_bits)count;
}

// The first min(count, LANES) elements, then zeros. Touches no memory past them.
GANN_INLINE vec vec_load_up_to(const real *from, int64_t count) {
  if (count >= LANES) return vec_load(from);
#if GANN_VECTOR_BYTES == 64 && defined(__AVX512F__)
  return VEC_NATIVE(maskz_loadu)((__mmask16)((1U << count) - 1), from);
#elif GANN_VECTOR_BYTES == 32
  return VEC_NATIVE(maskload)(from, (__m256i)vec_first_lanes(count));
#else
  vec v = {0};
  for (int i = 0; i < count; i++) v[i] = from[i];
  return v;
#endif
}

GANN_INLINE void vec_store_up_to(real *to, vec v, int64_t count) {
  if (count >= LANES) {
    vec_store(to, v);
    return;
  }
#if GANN_VECTOR_BYTES == 64 && defined(__AVX512F__)
  VEC_NATIVE(mask_storeu)(to, (__mmask16)((1U << count) - 1), v);
#elif GANN_VECTOR_BYTES == 32
  VEC_NATIVE(maskstore)(to, (__m256i)vec_first_lanes(count), v);
#else
  for (int i = 0; i < count; i++) to[i] = v[i];
#endif
}

GANN_INLINE vec vec_select(vec_mask mask, vec yes, vec no) {
  return (vec)((mask & (vec_mask)yes) | (~mask & (vec_mask)no));
}

GANN_INLINE vec vec_abs(vec v) { return (vec)((vec_mask)v & ~(vec_mask)vec_splat(-0.0F)); }

// vec_max and vec_min give b where either lane is NaN.
#ifdef VEC_NATIVE
GANN_INLINE vec vec_max(vec a, vec b) { return VEC_NATIVE(max)(a, b); }
GANN_INLINE vec vec_min(vec a, vec b) { return VEC_NATIVE(min)(a, b); }
GANN_INLINE vec vec_sqrt(vec v) { return VEC_NATIVE(sqrt)(v); }
#else
GANN_INLINE vec vec_max(vec a, vec b) { return vec_select(a > b, a, b); }
GANN_INLINE vec vec_min(vec a, vec b) { return vec_select(a < b, a, b); }
GANN_INLINE vec vec_sqrt(vec v) {
  for (int i = 0; i < LANES; i++) v[i] = (real)sqrt(v[i]);
  return v;
}
#endif

// v where `sign` is above 0, else slope v. Slope 0 is ReLU and 1 is the identity; pass the output
// and its gradient for the backward step.
GANN_INLINE vec vec_rectify(vec sign, vec v, real slope) {
  return vec_select(sign <= 0, slope == 0 ? (vec){0} : slope * v, v);
}

GANN_INLINE real vec_sum(vec v) {
  real total = 0;
  for (int i = 0; i < LANES; i++) total += v[i];
  return total;
}

GANN_INLINE bool vec_any(vec_mask mask) {
#if GANN_VECTOR_BYTES == 64 && defined(__AVX512F__)
  return _mm512_test_epi32_mask((__m512i)mask, (__m512i)mask) != 0;
#elif GANN_VECTOR_BYTES == 32
  return !_mm256_testz_si256((__m256i)mask, (__m256i)mask);
#else
  real_bits any = 0;
  for (int i = 0; i < LANES; i++) any |= mask[i];
  return any != 0;
#endif
}
