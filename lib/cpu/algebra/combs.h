// Walks a (rows, channels) plane as one run of whole vectors, whatever the number of channels.
//
// The channels in a vector's lanes repeat every `phases` vectors. The unit of work, a comb, is
// TEETH vectors that lie `phases` vectors apart. They hold the same channels, so they share one
// vector of each per-channel parameter, and one of its gradient.
#pragma once

#include "core/memory.h"
#include "cpu/simd/vec.h"

enum { TEETH = 4 };

#define FOR_TEETH(t) _Pragma("GCC unroll 4") for (int t = 0; t < TEETH; t++)

typedef struct combing {
  int64_t size, channels; // of a plane
  int64_t phases, combs;
  int parts; // threads take equal runs of combs
} combing;

typedef struct comb {
  int64_t phase, at, step; // tooth t starts at element at + t step
  int64_t remaining;       // elements, from `at` to the plane's end
  int64_t ahead;           // how far to prefetch
  int64_t to_go;           // combs in this part
} comb;

static inline combing plan_combs(int64_t rows, int64_t channels, int64_t work_per_element) {
  int64_t size = rows * channels, common = gann_min(channels & -channels, LANES);
  int64_t phases = gann_min(channels / common, gann_ceil_div(size, LANES));
  int64_t combs = phases * gann_ceil_div(size, TEETH * phases * LANES);
  return (combing){size, channels, phases, combs,
                   (int)gann_min(gann_threads_for(size * work_per_element), combs)};
}

GANN_INLINE comb first_comb(const combing *plan, int64_t part) {
  int64_t first = plan->combs * part / plan->parts, step = plan->phases * LANES;
  int64_t phase = first % plan->phases, at = first / plan->phases * TEETH * step + phase * LANES;
  return (comb){phase,
                at,
                step,
                plan->size - at,
                gann_round_up(1024 / sizeof(real), TEETH * step),
                plan->combs * (part + 1) / plan->parts - first};
}

GANN_INLINE void next_comb(comb *c) {
  bool wraps = ++c->phase * LANES == c->step;
  int64_t advance = LANES + (wraps ? (TEETH - 1) * c->step : 0);
  c->phase = wraps ? 0 : c->phase;
  c->at += advance;
  c->remaining -= advance;
  c->to_go--;
}

#define FOR_COMBS(c, plan, part) for (comb c = first_comb(plan, part); c.to_go > 0; next_comb(&c))

GANN_INLINE bool is_whole(comb c) { return c.remaining >= (TEETH - 1) * c.step + LANES; }

static __attribute__((noinline, cold, unused)) vec load_tail(const real *from, int64_t count) {
  return count > 0 ? vec_load_up_to(from, count) : (vec){0};
}

static __attribute__((noinline, cold, unused)) void store_tail(real *to, vec v, int64_t count) {
  if (count > 0) vec_store_up_to(to, v, count);
}

// `whole` is a constant: is_whole(c). Past the plane's end, lanes are 0.
GANN_INLINE vec tooth_load(const real *plane, comb c, int t, bool whole) {
  const real *from = plane + c.at + t * c.step;
  return whole ? vec_load(from) : load_tail(from, c.remaining - t * c.step);
}

// The same, for the first read: a layer has more planes than the hardware has streams to prefetch.
GANN_INLINE vec tooth_fetch(const real *plane, comb c, int t, bool whole) {
  __builtin_prefetch(plane + c.at + t * c.step + c.ahead, 0, 2);
  return tooth_load(plane, c, t, whole);
}

GANN_INLINE void tooth_store(real *plane, comb c, int t, vec v, bool whole) {
  real *to = plane + c.at + t * c.step;
  __builtin_prefetch(to + c.ahead, 1, 2);
  if (whole)
    vec_store(to, v);
  else
    store_tail(to, v, c.remaining - t * c.step);
}

// From parameters of (count, channels) to vectors of (phases, count).
static inline void spread_channels(vec *spread, const real *parameters, int64_t count,
                                   const combing *plan) {
  for (int64_t phase = 0; phase < plan->phases; phase++)
    for (int64_t lane = 0, c = phase * LANES % plan->channels; lane < LANES; lane++) {
      for (int64_t n = 0; n < count; n++)
        ((real *)&spread[phase * count + n])[lane] = parameters[n * plan->channels + c];
      if (++c == plan->channels) c = 0;
    }
}

// The transpose: adds up sums of (parts, phases, count), which it overwrites.
static inline void collect_channels(real *totals, vec *sums, int64_t count, const combing *plan) {
  const int64_t per_part = plan->phases * count;
  for (int part = 1; part < plan->parts; part++)
    for (int64_t n = 0; n < per_part; n++) sums[n] += sums[part * per_part + n];
  memset(totals, 0, count * plan->channels * sizeof *totals);
  for (int64_t phase = 0; phase < plan->phases; phase++)
    for (int64_t lane = 0, c = phase * LANES % plan->channels; lane < LANES; lane++) {
      for (int64_t n = 0; n < count; n++)
        totals[n * plan->channels + c] += ((real *)&sums[phase * count + n])[lane];
      if (++c == plan->channels) c = 0;
    }
}
