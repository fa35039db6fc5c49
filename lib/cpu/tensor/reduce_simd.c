// Folds in lanes of 64 bits: floating terms in float64, and integers (uint8 beside float32, int64
// beside float64) in int64. Widening on the way costs less than the loads do.
#include "cpu/simd/vec_shuffle.h"
#include "cpu/simd/vec_wide.h"
#include "cpu/tensor/reduce.h"

// Constant in each copy of the loops below, but for the distance.
typedef struct method {
  gann_combiner combiner;
  bool floating;
  bool has_factors;
  intptr_t distance; // from a term to its factor, in bytes
} method;

typedef struct plane {
  int64_t *totals;
  const char *terms;
  int64_t columns, rows;
  int64_t total_step, total_stride, term_stride; // the last in bytes
} plane;

GANN_INLINE int64_t term_size(method m) {
  return m.floating ? sizeof(real) : sizeof(paired_integer);
}

GANN_INLINE wide identity(method m) {
  return wide_splat(m.combiner == GANN_COMBINE_PRODUCT   ? 1
                    : m.combiner == GANN_COMBINE_MAXIMUM ? -INFINITY
                                                         : 0);
}

GANN_INLINE wide load_bytes(const uint8_t *from, int64_t count) {
#if GANN_VECTOR_BYTES == 64 && defined(__AVX512F__)
  return (wide)_mm512_cvtepu8_epi64(_mm_maskz_loadu_epi8((1U << count) - 1, from));
#else
  uint8_t bytes[16] = {0};
  if (count == WIDE_LANES) memcpy(bytes, from, WIDE_LANES);
  uint64_t word = 0;
  memcpy(&word, bytes, sizeof word);
  for (int64_t i = 0; count < WIDE_LANES && i < count; i++) word |= (uint64_t)from[i] << 8 * i;
  wide_unsigned shifts;
  for (int lane = 0; lane < WIDE_LANES; lane++) shifts[lane] = 8 * lane;
  return (wide)(((wide_unsigned){0} + word) >> shifts & UINT8_MAX);
#endif
}

GANN_INLINE wide load_products(const real *a, const real *b, int64_t count) {
  if (count < WIDE_LANES) return vec_widen(vec_load_up_to(a, count) * vec_load_up_to(b, count), 0);
  narrow left, right;
  memcpy(&left, a, sizeof left);
  memcpy(&right, b, sizeof right);
  return widened(left * right);
}

// Up to WIDE_LANES terms, and then lanes that change no total.
GANN_INLINE wide load(method m, const char *from, int64_t count) {
  if (m.has_factors)
    return load_products((const real *)from, (const real *)(from + m.distance), count);
  if (term_size(m) == 1) return load_bytes((const uint8_t *)from, count);
  wide v = m.floating ? wide_from_reals((const real *)from, count) : wide_load_up_to(from, count);
  if (m.combiner == GANN_COMBINE_SQUARES) return v * v;
  if (m.combiner == GANN_COMBINE_SUM || count == WIDE_LANES) return v;
  return wide_select(wide_first_lanes(count), v, identity(m));
}

GANN_INLINE wide merge(method m, wide total, wide v) {
  if (m.combiner == GANN_COMBINE_ANY) return (wide)((wide_unsigned)total | (wide_unsigned)v);
  if (!m.floating) return (wide)((wide_unsigned)total + (wide_unsigned)v);
  if (m.combiner == GANN_COMBINE_MAXIMUM) return wide_max(v, total);
  return m.combiner == GANN_COMBINE_PRODUCT ? total * v : total + v;
}

// Folds `count` vectors of `lanes` terms that lie `step` bytes apart, in four chains.
GANN_INLINE wide fold_vectors(method m, const char *from, int64_t step, int64_t count,
                              int64_t lanes) {
  wide total = identity(m);
  if (count >= 4) {
    wide chains[4] = {total, total, total, total};
    for (; count >= 4; count -= 4) {
      VEC_UNROLLED for (int c = 0; c < 4; c++, from += step) {
        chains[c] = merge(m, chains[c], load(m, from, lanes));
      }
    }
    total = merge(m, merge(m, chains[0], chains[1]), merge(m, chains[2], chains[3]));
  }
  _Pragma("GCC unroll 1") for (; count > 0; count--, from += step) {
    total = merge(m, total, load(m, from, lanes));
  }
  return total;
}

// Merges `count` lanes into totals that are `step` apart.
GANN_INLINE void update(method m, int64_t *totals, int64_t step, wide v, int64_t count) {
  if (step == 1) {
    wide_store_up_to(totals, merge(m, wide_load_up_to(totals, count), v), count);
    return;
  }
  _Pragma("GCC unroll 1") for (int64_t lane = 0; lane < count; lane++) {
    wide total = (wide)(wide_mask){totals[lane * step]},
         one = (wide)(wide_mask){((wide_mask)v)[lane]};
    totals[lane * step] = ((wide_mask)merge(m, total, one))[0];
  }
}

// Lane i of the result is the fold of the lanes of rows[i].
GANN_INLINE wide fold_lanes(method m, wide rows[WIDE_LANES]) {
  VEC_UNROLLED for (int round = 0; round < __builtin_ctz(WIDE_LANES); round++) {
    const int span = 1 << round;
    VEC_UNROLLED for (int i = 0; i < WIDE_LANES; i += 2 * span) {
      rows[i] = merge(m, VEC_ZIP(wide_mask, rows[i], rows[i + span], span, 0),
                      VEC_ZIP(wide_mask, rows[i], rows[i + span], span, 1));
    }
  }
  return rows[0];
}

// Each row has one total. Rows go in groups, which share the work of folding their lanes.
GANN_INLINE void fold_rows(method m, plane p) {
  const int64_t bytes = WIDE_LANES * term_size(m), whole = (p.columns - 1) / WIDE_LANES;
  const int64_t rest = p.columns - whole * WIDE_LANES;
  for (int64_t first = 0; first < p.rows; first += WIDE_LANES) {
    const int64_t count = gann_min(p.rows - first, WIDE_LANES);
    wide rows[WIDE_LANES];
    VEC_UNROLLED for (int i = 0; i < WIDE_LANES; i++) rows[i] = identity(m);
    _Pragma("GCC unroll 1") for (int64_t i = 0; i < count; i++, p.terms += p.term_stride) {
      wide head = fold_vectors(m, p.terms, bytes, whole, WIDE_LANES);
      rows[i] = merge(m, head, load(m, p.terms + whole * bytes, rest));
    }
    update(m, p.totals + first * p.total_stride, p.total_stride, fold_lanes(m, rows), count);
  }
}

// As many vectors of columns as keep their totals in registers.
enum { STRIPE = 8 };
// As many long rows as the prefetcher follows at once.
enum { BAND = 8 };

// Folds a stripe down `depth` rows, reading whole cache lines of each.
GANN_INLINE void fold_stripe(method m, int64_t *totals, const char *from, int64_t step,
                             int64_t depth) {
  wide sums[STRIPE];
  VEC_UNROLLED for (int64_t v = 0; v < STRIPE; v++) {
    sums[v] = wide_load_up_to(totals + v * WIDE_LANES, WIDE_LANES);
  }
  _Pragma("GCC unroll 1") for (; depth > 0; depth--, from += step) {
    VEC_UNROLLED for (int64_t v = 0; v < STRIPE; v++) {
      sums[v] = merge(m, sums[v], load(m, from + v * WIDE_LANES * term_size(m), WIDE_LANES));
    }
  }
  VEC_UNROLLED for (int64_t v = 0; v < STRIPE; v++) {
    wide_store_up_to(totals + v * WIDE_LANES, sums[v], WIDE_LANES);
  }
}

// Each column has one total, or one for each row.
GANN_INLINE void fold_columns(method m, plane p) {
  const int64_t band = p.total_stride != 0 ? 1 : p.columns > STRIPE * WIDE_LANES ? BAND : p.rows;
  for (int64_t row = 0; row < p.rows; row += band) {
    const int64_t depth = gann_min(band, p.rows - row);
    const char *terms = p.terms + row * p.term_stride;
    int64_t *totals = p.totals + row * p.total_stride, i = 0;
    const int64_t stripe = (int64_t)STRIPE * WIDE_LANES;
    for (; p.total_step == 1 && i + stripe <= p.columns; i += stripe)
      fold_stripe(m, totals + i, terms + i * term_size(m), p.term_stride, depth);
    for (; p.total_step == 1 && i + WIDE_LANES <= p.columns; i += WIDE_LANES)
      update(m, totals + i, 1,
             fold_vectors(m, terms + i * term_size(m), p.term_stride, depth, WIDE_LANES),
             WIDE_LANES);
    for (; i < p.columns; i += WIDE_LANES) {
      const int64_t lanes = gann_min(p.columns - i, WIDE_LANES);
      update(m, totals + i * p.total_step, p.total_step,
             fold_vectors(m, terms + i * term_size(m), p.term_stride, depth, lanes), lanes);
    }
  }
}

GANN_INLINE void fold_box(method m, const gann_box *totals, const gann_box *terms,
                          const int64_t size[GANN_BOX_DIMS]) {
  for (int64_t i = 0; i < size[2]; i++) {
    plane p = {(int64_t *)gann_box_row(totals, 0, i),
               gann_box_row(terms, 0, i),
               size[0],
               size[1],
               totals->stride[0],
               totals->stride[1],
               terms->stride[1] * term_size(m)};
    if (p.total_step == 0)
      fold_rows(m, p);
    else
      fold_columns(m, p);
  }
}

static void fold(gann_combiner kind, const gann_box *totals, const gann_box *terms, bool floating,
                 const int64_t size[GANN_BOX_DIMS]) {
#define FOLD(constant, is_floating)                                                                \
  fold_box((method){constant, .floating = (is_floating)}, totals, terms, size)
  switch (kind) {
  case GANN_COMBINE_SUM:
    floating ? FOLD(GANN_COMBINE_SUM, true) : FOLD(GANN_COMBINE_SUM, false);
    break;
  case GANN_COMBINE_PRODUCT: FOLD(GANN_COMBINE_PRODUCT, true); break;
  case GANN_COMBINE_SQUARES: FOLD(GANN_COMBINE_SQUARES, true); break;
  case GANN_COMBINE_MAXIMUM: FOLD(GANN_COMBINE_MAXIMUM, true); break;
  case GANN_COMBINE_ANY:
    if (sizeof(real) == 4) FOLD(GANN_COMBINE_ANY, false);
    break;
  }
}

static void fold_products(const gann_box *totals, const gann_box *terms, const gann_box *factors,
                          const int64_t size[GANN_BOX_DIMS]) {
  const intptr_t distance = (intptr_t)factors->data - (intptr_t)terms->data;
  fold_box((method){GANN_COMBINE_SUM, true, true, distance}, totals, terms, size);
}

const gann_reduce_loops GANN_VARIANT(gann_reduce_loops) = {fold, fold_products};
