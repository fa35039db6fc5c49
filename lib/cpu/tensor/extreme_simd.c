// The position of the first largest or smallest element of each line.
#include "cpu/simd/strip.h"
#include "cpu/tensor/order.h"

GANN_INLINE vec_mask choose(vec_mask mask, vec_mask yes, vec_mask no) {
  return (mask & yes) | (~mask & no);
}

// Finds the largest of sign x. Each lane keeps its best, and the position of the vector that had
// it.
GANN_INLINE void extreme_of_strip(strip s, real sign) {
  const real_bits step = s.across ? 1 : LANES;
  vec best = vec_splat(-INFINITY);
  vec_mask found = {0}, has_nan = {0}, position = {0};
  for (int64_t i = 0; i < s.count; i++, position += step) {
    vec v = sign * strip_fetch(s, 1, i, -sign * INFINITY);
    found = choose(v > best, position, found);
    best = vec_max(v, best);
    has_nan |= v != v;
  }
  vec_mask wins = best == strip_max(s, best);
  if (vec_any(has_nan)) { // then the first NaN wins
    for (int64_t i = s.count - 1; i >= 0; i--) {
      vec v = strip_load(s, 1, i, 0);
      found = choose(v != v, position -= step, found);
    }
    wins = has_nan;
  }
  int64_t *out = (int64_t *)s.data[0];
  if (s.across) {
    for (int64_t lane = 0; lane < s.lanes; lane++) out[lane] = (int64_t)found[lane] + 1;
    return;
  }
  vec_mask lanes;
  VEC_UNROLLED for (int lane = 0; lane < LANES; lane++) lanes[lane] = lane;
  found = choose(wins, found + lanes, (vec_mask){0} + INT32_MAX);
  VEC_UNROLLED for (int round = 0; round < __builtin_ctz(LANES); round++) {
    vec_mask other = (vec_mask)vec_exchange((vec)found, 1 << round);
    found = choose(other < found, other, found);
  }
  *out = (int64_t)found[0] + 1;
}

// Two passes that the compiler vectorises: the value, and then its place.
static int64_t extreme_of_integers(const paired_integer *x, int64_t length, bool largest) {
  paired_integer least = x[0], most = x[0];
  for (int64_t i = 0; i < length; i++) {
    least = x[i] < least ? x[i] : least;
    most = x[i] > most ? x[i] : most;
  }
  const paired_integer wanted = largest ? most : least;
  if (sizeof wanted == 1) return (const paired_integer *)memchr(x, (int)wanted, length) - x;
  int64_t i = 0;
  while (x[i] != wanted) i++;
  return i;
}

static void extreme(const gann_panel *panel, const void *context) {
  const bool largest = *(const bool *)context;
  if (gann_is_floating(panel->dtype)) {
    FOR_EACH_STRIP(panel, extreme_of_strip, largest ? 1 : -1);
    return;
  }
  for (int64_t line = 0; line < panel->width; line++)
    *(int64_t *)gann_panel_at(panel, 0, line, 0) =
        extreme_of_integers(gann_panel_at(panel, 1, line, 0), panel->length, largest) + 1;
}

const gann_extreme_loops GANN_VARIANT(gann_extreme_loops) = {extreme};
