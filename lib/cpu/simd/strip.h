// Lets a kernel along an axis be written once for both forms of panel. A strip is a sequence of
// vectors: one contiguous line, or up to LANES neighbouring lines with one in each lane.
#pragma once

#include "cpu/lines.h"
#include "cpu/simd/vec_shuffle.h"

typedef struct strip {
  bool across;   // a constant
  int64_t count; // of vectors, of which the last may not be full
  int64_t lanes; // in use in the last vector, and if `across` in all
  char *data[GANN_LINE_OPERANDS];
  int64_t step[GANN_LINE_OPERANDS]; // from vector to vector, in `real`s
} strip;

GANN_INLINE strip strip_at(const gann_panel *panel, bool across, int64_t line) {
  const int64_t vectors = (panel->length + LANES - 1) / LANES;
  strip s = {.across = across,
             .count = across ? panel->length : vectors,
             .lanes = across ? gann_min(panel->width - line, LANES)
                             : panel->length - (vectors - 1) * LANES};
  for (int t = 0; t < GANN_LINE_OPERANDS; t++) {
    const gann_box *box = &panel->boxes[t > 0 && panel->boxes[t].data ? t : 0]; // if t is absent
    s.data[t] = gann_box_row(box, line, 0);
    s.step[t] = across ? box->stride[0] : LANES;
  }
  return s;
}

// Calls function(&strip, ...) for each strip of a panel.
#define FOR_EACH_STRIP(panel, function, ...)                                                       \
  do {                                                                                             \
    for (int64_t line = 0; (panel)->across && line < (panel)->width; line += LANES)                \
      function(strip_at(panel, true, line), __VA_ARGS__);                                          \
    for (int64_t line = 0; !(panel)->across && line < (panel)->width; line++)                      \
      function(strip_at(panel, false, line), __VA_ARGS__);                                         \
  } while (0)

GANN_INLINE int64_t strip_lanes(strip s, int64_t i) {
  return s.across || i == s.count - 1 ? s.lanes : LANES;
}

// Vector i of an input. Lanes past the end of a contiguous line hold `padding`.
GANN_INLINE vec strip_load(strip s, int operand, int64_t i, real padding) {
  const real *from = (const real *)s.data[operand] + i * s.step[operand];
  if (strip_lanes(s, i) == LANES) return vec_load(from);
  vec v = vec_load_up_to(from, s.lanes);
  return s.across ? v : vec_select(vec_first_lanes(s.lanes), v, vec_splat(padding));
}

// The same, in a first pass: the hardware does not foresee that the next strips lie beside this
// one.
GANN_INLINE vec strip_fetch(strip s, int operand, int64_t i, real padding) {
  if (s.across)
    __builtin_prefetch((const real *)s.data[operand] + i * s.step[operand] + 128 / sizeof(real), 0,
                       2);
  return strip_load(s, operand, i, padding);
}

GANN_INLINE void strip_store(strip s, int64_t i, vec v) {
  vec_store_up_to((real *)s.data[0] + i * s.step[0], v, strip_lanes(s, i));
}

// From what each lane has gathered, the result for its line.
GANN_INLINE vec strip_sum(strip s, vec v) { return s.across ? v : vec_spread_sum(v); }
GANN_INLINE vec strip_max(strip s, vec v) { return s.across ? v : vec_spread_max(v); }
