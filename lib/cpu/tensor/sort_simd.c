// Stable sorting and selection. Elements become integer keys with the same order. A selection first
// drops the keys that cannot have a wanted rank; what is left is sorted by counting each key's rank
// if it is short, and otherwise by radix.
#include "cpu/simd/vec_shuffle.h"
#include "cpu/tensor/order.h"

#if GANN_REAL_BYTES == 4
typedef uint32_t unsigned_key;
#define LAST_KEY INT32_MAX
#else
typedef uint64_t unsigned_key;
#define LAST_KEY INT64_MAX
#endif

enum { DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS, MOST_COUNTED = 8 * LANES + 16 };

// Keys in the order of their positions in the line. Each array has room for a vector past its end.
typedef struct entries {
  real_bits *keys, *positions;
  int64_t count;
} entries;

// The wanted ranks among some entries.
typedef struct ranks {
  int64_t first, count;
} ranks;

GANN_INLINE vec_mask load_keys(const real_bits *keys) {
  return (vec_mask)vec_load((const real *)keys);
}

GANN_INLINE vec_mask lesser(vec_mask a, vec_mask b) { return ((a < b) & a) | (~(a < b) & b); }

// A float's bits order its magnitude. -0 equals 0, and every NaN is the largest.
static void make_keys(entries *e, const void *line, gann_dtype dtype, bool descending) {
  const real_bits flip = descending ? -1 : 0;
  real_bits *keys = e->keys, *positions = e->positions;
  const int64_t count = e->count;
  if (gann_is_floating(dtype)) {
    for (int64_t i = 0; i < count; i += LANES) {
      vec x = vec_load_up_to((const real *)line + i, count - i);
      vec_mask negative = x < 0, key = ((vec_mask)vec_abs(x) ^ negative) - negative;
      vec_store((real *)keys + i, (vec)((key | ((x != x) & LAST_KEY)) ^ flip));
    }
  } else {
    _Pragma("omp simd") for (int64_t i = 0; i < count; i++) {
      keys[i] = ((const paired_integer *)line)[i] ^ flip;
    }
  }
  vec_mask position;
  VEC_UNROLLED for (int lane = 0; lane < LANES; lane++) position[lane] = lane;
  for (int64_t i = 0; i < count; i += LANES, position += LANES)
    vec_store((real *)positions + i, (vec)position);
}

// Keeps the entries from `low` to `high`, in order.
static void keep_range(entries *e, real_bits low, real_bits high) {
  real_bits *keys = e->keys, *positions = e->positions;
  int64_t kept = 0;
  for (int64_t i = 0, count = e->count; i < count; i += LANES) {
    vec_mask chunk = load_keys(keys + i);
    vec_mask inside =
        (chunk >= low) & (chunk <= high) & vec_first_lanes(gann_min(count - i, LANES));
#if GANN_VECTOR_BYTES == 64 && defined(__AVX512F__)
    __mmask16 chosen = _mm512_movepi32_mask((__m512i)inside);
    vec_store((real *)keys + kept, _mm512_maskz_compress_ps(chosen, (vec)chunk));
    vec_store((real *)positions + kept,
              _mm512_maskz_compress_ps(chosen, (vec)load_keys(positions + i)));
    kept += __builtin_popcount(chosen);
#else
    if (!vec_any(inside)) continue;
    VEC_UNROLLED for (int lane = 0; lane < LANES; lane++) {
      keys[kept] = keys[i + lane];
      positions[kept] = positions[i + lane];
      kept -= inside[lane];
    }
#endif
  }
  e->count = kept;
}

// How many keys come before each of those in vector `first`: the smaller, and the earlier equal
// ones.
GANN_INLINE vec_mask count_ranks(const real_bits *keys, int64_t count, int64_t first) {
  const vec_mask own = load_keys(keys + first);
  const int64_t end = gann_min(first + LANES, count);
  vec_mask rank = {0};
  for (int64_t i = 0; i < first; i++) rank -= keys[i] <= own;
  for (int64_t i = first; i < end; i++)
    rank -= (keys[i] < own) | ((keys[i] == own) & ~vec_first_lanes(i - first + 1));
  for (int64_t i = end; i < count; i++) rank -= keys[i] < own;
  return rank;
}

static void sort_by_counting(real_bits *sorted, const real_bits *keys, const real_bits *values,
                             int64_t count) {
  for (int64_t first = 0; first < count; first += LANES) {
    const vec_mask rank = count_ranks(keys, count, first);
    for (int64_t lane = 0; lane < gann_min(LANES, count - first); lane++)
      sorted[rank[lane]] = values[first + lane];
  }
}

// For the few smallest: deals the keys into groups and keeps each group's least. The last wanted
// key is no greater than the one of that rank among these.
static void drop_above_bound(entries *e, int64_t wanted, entries spare) {
  const int64_t groups = gann_round_up(2 * wanted, LANES);
  if (groups > MOST_COUNTED || e->count < 2 * groups) return;
  for (int64_t group = 0; group < groups; group += LANES) {
    vec_mask least = load_keys(e->keys + group);
    for (int64_t i = group + groups; i + LANES <= e->count; i += groups)
      least = lesser(least, load_keys(e->keys + i));
    vec_store((real *)spare.keys + group, (vec)least);
  }
  sort_by_counting(spare.positions, spare.keys, spare.keys, groups);
  keep_range(e, -LAST_KEY - 1, spare.positions[wanted - 1]);
}

typedef struct key_range {
  real_bits least;
  unsigned_key span;
} key_range;

static key_range range_of(const entries *e) {
  real_bits least = e->keys[0], most = least;
  for (int64_t i = 0; i < e->count; i++) {
    least = e->keys[i] < least ? e->keys[i] : least;
    most = e->keys[i] > most ? e->keys[i] : most;
  }
  return (key_range){least, (unsigned_key)most - (unsigned_key)least};
}

GANN_INLINE int bit_length(unsigned_key span) { return span ? 64 - __builtin_clzll(span) : 0; }

// Counts the keys by the leading digit of their place in the range, and keeps the digits that hold
// the wanted ranks. Each round narrows the range, until one drops too little.
static void drop_by_digits(entries *e, ranks *wanted) {
  for (int64_t before = INT64_MAX;
       e->count > gann_max(MOST_COUNTED / 2, 2 * wanted->count) && e->count < before;) {
    before = e->count;
    const key_range range = range_of(e);
    const int shift = (int)gann_max(0, bit_length(range.span) - DIGIT_BITS);
    int32_t counts[DIGITS] = {0};
    for (int64_t i = 0; i < before; i++)
      counts[((unsigned_key)e->keys[i] - range.least) >> shift]++;
    unsigned_key low = 0;
    for (; counts[low] <= wanted->first; low++) wanted->first -= counts[low];
    unsigned_key high = low;
    for (int64_t held = counts[low]; held < wanted->first + wanted->count;) held += counts[++high];
    const unsigned_key top = (high << shift) + (((unsigned_key)1 << shift) - 1);
    keep_range(e, (real_bits)(range.least + (low << shift)),
               (real_bits)(range.least + (top < range.span ? top : range.span)));
  }
}

// From the lowest digit up, over those in which the keys differ. Returns the sorted positions.
static const real_bits *sort_by_radix(entries from, entries to) {
  const key_range range = range_of(&from);
  const int passes = (bit_length(range.span) + DIGIT_BITS - 1) / DIGIT_BITS;
  int32_t starts[sizeof(real_bits)][DIGITS] = {0};
  for (int64_t i = 0; i < from.count; i++) {
    const unsigned_key key = (unsigned_key)from.keys[i] - range.least;
    from.keys[i] = (real_bits)key;
    VEC_UNROLLED for (int pass = 0; pass < (int)sizeof key; pass++) {
      if (pass < passes) starts[pass][key >> pass * DIGIT_BITS & (DIGITS - 1)]++;
    }
  }
  for (int pass = 0; pass < passes; pass++) {
    int32_t *start = starts[pass];
    if (start[(unsigned_key)from.keys[0] >> pass * DIGIT_BITS & (DIGITS - 1)] == from.count)
      continue;
    for (int32_t digit = 0, total = 0; digit < DIGITS; digit++) {
      const int32_t count = start[digit];
      start[digit] = total;
      total += count;
    }
    for (int64_t i = 0; i < from.count; i++) {
      const real_bits key = from.keys[i], position = from.positions[i];
      const int32_t place = start[(unsigned_key)key >> pass * DIGIT_BITS & (DIGITS - 1)]++;
      to.keys[place] = key;
      to.positions[place] = position;
    }
    const entries sorted = {to.keys, to.positions, from.count};
    to = from;
    from = sorted;
  }
  return from.positions;
}

static void select_ranks(const gann_panel *panel, const void *context) {
  const gann_selection *selection = context;
  const int64_t capacity =
      gann_select_scratch(panel->length, sizeof(real)) / 4 / (int64_t)sizeof(real);
  real_bits *memory = panel->scratch;
  const entries spare = {memory + 2 * capacity, memory + 3 * capacity, 0};
  for (int64_t line = 0; line < panel->width; line++) {
    entries e = {memory, memory + capacity, panel->length};
    ranks wanted = {selection->first, panel->out_length};
    make_keys(&e, gann_panel_at(panel, 1, line, 0), panel->dtype, selection->descending);
    drop_above_bound(&e, wanted.first + wanted.count, spare);
    drop_by_digits(&e, &wanted);
    const real_bits *sorted = spare.positions;
    if (e.count <= MOST_COUNTED)
      sort_by_counting(spare.positions, e.keys, e.positions, e.count);
    else
      sorted = sort_by_radix(e, spare);
    int64_t *out = gann_panel_at(panel, 0, line, 0);
    for (int64_t i = 0; i < wanted.count; i++) out[i] = (int64_t)sorted[wanted.first + i] + 1;
  }
}

const gann_sort_loops GANN_VARIANT(gann_sort_loops) = {select_ranks};
