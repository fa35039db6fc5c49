// Vectors of float64 in every variant, for sums and for steps that need more digits than float32's.
#pragma once

#include "cpu/simd/vec.h"

enum { WIDE_LANES = GANN_VECTOR_BYTES / 8, WIDE_PARTS = LANES / WIDE_LANES };

typedef double wide __attribute__((vector_size(GANN_VECTOR_BYTES)));
typedef int64_t wide_mask __attribute__((vector_size(GANN_VECTOR_BYTES)));
typedef uint64_t wide_unsigned __attribute__((vector_size(GANN_VECTOR_BYTES)));
// As many `real`s as a wide vector has lanes.
typedef real narrow __attribute__((vector_size(WIDE_LANES * GANN_REAL_BYTES)));

typedef union vec_parts {
  vec whole;
  narrow parts[WIDE_PARTS];
} vec_parts;

#if GANN_VECTOR_BYTES == 64 && defined(__AVX512F__)
#define WIDE_NATIVE(op) _mm512_##op
#elif GANN_VECTOR_BYTES == 32
#define WIDE_NATIVE(op) _mm256_##op
#endif

GANN_INLINE wide wide_splat(double value) { return value - (wide){0}; }

GANN_INLINE wide wide_select(wide_mask mask, wide yes, wide no) {
  return (wide)((mask & (wide_mask)yes) | (~mask & (wide_mask)no));
}

// All ones in the first `count` lanes.
GANN_INLINE wide_mask wide_first_lanes(int64_t count) {
  wide_mask lanes;
  for (int i = 0; i < WIDE_LANES; i++) lanes[i] = i;
  return (lanes - count) >> 63; // gcc 12 crashes on lanes < count where vectors are emulated
}

GANN_INLINE wide widened(narrow v) {
#if GANN_REAL_BYTES == 4 && defined(WIDE_NATIVE)
  return WIDE_NATIVE(cvtps_pd)(v);
#else
  return __builtin_convertvector(v, wide);
#endif
}

// Part `part` of a vector's lanes, in float64.
GANN_INLINE wide vec_widen(vec v, int part) {
#if GANN_REAL_BYTES == 4 && GANN_VECTOR_BYTES == 64 && defined(__AVX512F__)
  return widened(part ? _mm512_extractf32x8_ps(v, 1) : _mm512_castps512_ps256(v));
#elif GANN_REAL_BYTES == 4 && GANN_VECTOR_BYTES == 32
  return widened(part ? _mm256_extractf128_ps(v, 1) : _mm256_castps256_ps128(v));
#else
  return widened((vec_parts){v}.parts[part]);
#endif
}

GANN_INLINE vec vec_narrow(const wide parts[WIDE_PARTS]) {
#if GANN_REAL_BYTES == 4 && GANN_VECTOR_BYTES == 64 && defined(__AVX512F__)
  return _mm512_insertf32x8(_mm512_castps256_ps512(_mm512_cvtpd_ps(parts[0])),
                            _mm512_cvtpd_ps(parts[1]), 1);
#elif GANN_REAL_BYTES == 4 && GANN_VECTOR_BYTES == 32
  return _mm256_set_m128(_mm256_cvtpd_ps(parts[1]), _mm256_cvtpd_ps(parts[0]));
#else
  vec_parts v;
  for (int i = 0; i < WIDE_PARTS; i++) v.parts[i] = __builtin_convertvector(parts[i], narrow);
  return v.whole;
#endif
}

// The first min(count, WIDE_LANES) `real`s in float64, then zeros.
GANN_INLINE wide wide_from_reals(const real *from, int64_t count) {
  if (count < WIDE_LANES) return vec_widen(vec_load_up_to(from, count), 0);
  narrow v;
  memcpy(&v, from, sizeof v);
  return widened(v);
}

// The first min(count, WIDE_LANES) words of 8 bytes, then zeros.
GANN_INLINE wide wide_load_up_to(const void *from, int64_t count) {
  wide v = {0};
  if (count < WIDE_LANES) return (wide)vec_load_up_to(from, count * WIDE_PARTS);
  memcpy(&v, from, sizeof v);
  return v;
}

GANN_INLINE void wide_store_up_to(void *to, wide v, int64_t count) {
  vec_store_up_to(to, (vec)v, count * WIDE_PARTS);
}

GANN_INLINE wide wide_sqrt(wide v) {
#ifdef WIDE_NATIVE
  return WIDE_NATIVE(sqrt_pd)(v);
#else
  for (int i = 0; i < WIDE_LANES; i++) v[i] = sqrt(v[i]);
  return v;
#endif
}

// b where either lane is NaN.
GANN_INLINE wide wide_max(wide a, wide b) {
#ifdef WIDE_NATIVE
  return WIDE_NATIVE(max_pd)(a, b);
#else
  return wide_select(a > b, a, b);
#endif
}
