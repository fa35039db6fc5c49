// The position of the first largest or smallest element of each line.
#include "cpu/simd/strip.h"
#include "cpu/tensor/order.h"

GANN_INLINE vec_mask choose(vec_mask mask, vec_mask yes, vec_mask no) {
  return (mask & yes) | (~mask & no);
}

GANN_INLINE vec_mask lane_numbers(void) {
  vec_mask lanes;
  VEC_UNROLLED for (int lane = 0; lane < LANES; lane++) lanes[lane] = lane;
  return lanes;
}

// The least position among the winning lanes.
GANN_INLINE int64_t first_of(vec_mask wins, vec_mask found) {
  found = choose(wins, found, (vec_mask){0} + INT32_MAX);
  VEC_UNROLLED for (int round = 0; round < __builtin_ctz(LANES); round++) {
    vec_mask other = (vec_mask)vec_exchange((vec)found, 1 << round);
    for (int lane = 0; lane < LANES; lane++)
      found[lane] = other[lane] < found[lane] ? other[lane] : found[lane];
  }
  return found[0];
}

// In vectors: a long line is first searched a group at a time, with one position for each group.
enum { GROUP = 4, LONG_LINE = 4 * GROUP };

// The position of the first largest of sign x, from 1; or 0 if the line may have NaN. The last
// group may overlap the one before.
GANN_INLINE int64_t search_by_groups(const real *x, int64_t length, real sign) {
  const int64_t size = (int64_t)GROUP * LANES;
  vec best = vec_splat(-INFINITY), sum = {0};
  vec_mask found = {0};
  for (int64_t next = 0; next < length; next += size) {
    const int64_t start = gann_min(next, length - size);
    vec v[GROUP];
    VEC_UNROLLED for (int64_t i = 0; i < GROUP; i++) v[i] = sign * vec_load(x + start + i * LANES);
    const vec largest = vec_max(vec_max(v[0], v[1]), vec_max(v[2], v[3]));
    found = choose(largest > best, (vec_mask){0} + (real_bits)start, found);
    best = vec_max(largest, best);
    sum += (v[0] + v[1]) + (v[2] + v[3]);
  }
  if (vec_any(sum != sum)) return 0;
  const vec peak = vec_spread_max(best);
  const int64_t start = first_of(best == peak, found);
  vec_mask place = (vec_mask){0} + (real_bits)size;
  VEC_UNROLLED for (int i = GROUP - 1; i >= 0; i--) {
    const vec v = sign * vec_load(x + start + (int64_t)i * LANES);
    place = choose(v == peak, lane_numbers() + i * LANES, place);
  }
  return start + first_of(place < (real_bits)size, place) + 1;
}

// Finds the largest of sign x. Each lane keeps its best, and the position of the vector that had
// it.
GANN_INLINE void extreme_of_strip(strip s, real sign) {
  int64_t *out = (int64_t *)s.data[0];
  if (!s.across && s.count >= LONG_LINE) {
    *out = search_by_groups((const real *)s.data[1], (s.count - 1) * LANES + s.lanes, sign);
    if (*out > 0) return;
  }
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
  if (s.across) {
    for (int64_t lane = 0; lane < s.lanes; lane++) out[lane] = (int64_t)found[lane] + 1;
    return;
  }
  *out = first_of(wins, found + lane_numbers()) + 1;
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
