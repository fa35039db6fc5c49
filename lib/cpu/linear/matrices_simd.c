// The micro-kernel for blocked matrices. A tile of C stays in registers, while elements of A are
// broadcast against vectors of B.
#include "cpu/linear/matrices.h"

enum {
  WIDE_ROWS = GANN_VECTOR_BYTES == 64 ? 8 : 4,
  NARROW_ROWS = 2 * WIDE_ROWS, // of a tile one vector wide
  MAX_DEPTH = 256,             // keeps a panel of B in the first-level cache
};

// What the compiler knows of a tile.
typedef struct tile_kind {
  gann_factors factors;
  bool transposes;
  bool small; // the product is one panel, and its depth is one part, in whole vectors
  int rows, vectors;
} tile_kind;

// Where the prefetches have got to.
typedef struct fetches {
  const char *stream, *ahead;
  int64_t stream_step, ahead_step;
} fetches;

// A part of the depth, in one panel.
typedef struct panel {
  const matrix_product *p;
  const matrix_sum *sum;
  int64_t slot;
  bool accumulate;
  real *c;
  int64_t b_offset, first, depth;
  int64_t vectors_left; // in the segment of A that `first` lies in
} panel;

GANN_INLINE vec broadcast(gann_factors factors, const real *element) {
#if HAS_ROUNDED_PRODUCTS
  if (factors != GANN_EXACT) return _mm512_set1_ps(*element); // keeps any bits
#endif
  (void)factors;
  return vec_splat(*element);
}

// The two instructions are written out, since the rest of the variant must run without them.
GANN_INLINE vec multiply_add(gann_factors factors, vec sum, vec a, vec b) {
#if HAS_ROUNDED_PRODUCTS
  if (factors == GANN_BFLOAT16) __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  if (factors == GANN_INT16) __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#endif
  return factors == GANN_EXACT ? sum + a * b : sum;
}

GANN_INLINE void add_step(tile_kind t, vec sums[][PANEL], const real *a, const real *b,
                          int64_t b_stride) {
  vec row[PANEL];
  GANN_UNROLL for (int v = 0; v < t.vectors; v++) row[v] = vec_load(b + v * b_stride);
  GANN_UNROLL for (int64_t i = 0; i < t.rows; i++) {
    vec factor = broadcast(t.factors, a + i * (t.transposes ? 1 : LANES));
    GANN_UNROLL for (int v = 0; v < t.vectors; v++) sums[i][v] =
        multiply_add(t.factors, sums[i][v], factor, row[v]);
  }
}

GANN_INLINE void add_steps(tile_kind t, vec sums[][PANEL], const real *a, const real *b,
                           int64_t b_stride, int64_t count, fetches *f) {
  const int64_t a_step = t.transposes ? LANES : 1, lanes = LANES;
  for (const real *end = b + (count & -2) * lanes; b < end; a += 2 * a_step, b += 2 * lanes) {
    __builtin_prefetch(f->ahead, 0, 2);
    f->ahead += f->ahead_step;
    add_step(t, sums, a, b, b_stride);
    if (t.vectors > 1 || f->stream_step > 0) { // a narrow tile has few loads to spare
      __builtin_prefetch(f->stream, 0, 2);
      GANN_UNROLL for (int64_t line = 1; line < 4; line++) {
        if (!t.transposes && f->stream_step > 64 * line)
          __builtin_prefetch(f->stream + 64 * line, 0, 2);
      }
      f->stream += f->stream_step;
    }
    add_step(t, sums, a + a_step, b + lanes, b_stride);
  }
  if (count & 1) add_step(t, sums, a, b, b_stride);
}

// The offset of a row's first element in A.
GANN_INLINE int64_t row_offset(tile_kind t, const matrix_product *p, int64_t row) {
  return t.transposes ? (int64_t)((uint64_t)row / LANES) * p->a_stride + (row & (LANES - 1))
                      : row * LANES;
}

GANN_INLINE void scale_sums(tile_kind t, vec sums[][PANEL], const panel *s, int64_t row) {
  const matrix_product *p = s->p;
  const real *a = matrix_at(s->sum->terms->a, s->slot), *b = matrix_at(s->sum->terms->b, s->slot);
  const real *b_scales = b + s->b_offset + p->depth * LANES;
  const real *a_scales = a + (t.transposes ? row_offset(t, p, row) + p->depth * LANES
                                           : p->depth / LANES * p->a_stride + row);
  GANN_UNROLL for (int i = 0; i < t.rows; i++) {
    GANN_UNROLL for (int v = 0; v < t.vectors; v++) {
      sums[i][v] = __builtin_convertvector((vec_mask)sums[i][v], vec) * a_scales[i] *
                   vec_load(b_scales + v * p->b_stride);
    }
  }
}

GANN_INLINE void multiply_tile(tile_kind t, const panel *s, int64_t row, fetches *f) {
  const matrix_product *p = s->p;
  const int64_t a_stride = p->a_stride, b_stride = p->b_stride, c_stride = p->c_stride;
  vec sums[NARROW_ROWS][PANEL];
  GANN_UNROLL for (int i = 0; i < t.rows; i++) {
    GANN_UNROLL for (int v = 0; v < t.vectors; v++) sums[i][v] = (vec){0};
  }
  for (const matrix_term *term = s->sum->terms, *end = term + s->sum->term_count; term < end;
       term++) {
    const real *a = matrix_at(term->a, s->slot) + row_offset(t, p, row);
    const real *b = matrix_at(term->b, s->slot) + s->b_offset + s->first * LANES;
    if (t.transposes) {
      add_steps(t, sums, a + s->first * LANES, b, b_stride, s->depth, f);
      continue;
    }
    a += s->first / LANES * a_stride;
    for (int64_t k = 0, left = s->vectors_left; k < s->depth; k += LANES, a += a_stride) {
      add_steps(t, sums, a, b + k * LANES, b_stride, !t.small && left == 1 ? p->last_lanes : LANES,
                f);
      left = left == 1 ? p->segment_vectors : left - 1;
    }
  }
  if (t.factors == GANN_INT16 && s->sum->term_count > 0) scale_sums(t, sums, s, row);
  real *c = s->c + row * LANES;
  if (s->accumulate) {
    GANN_UNROLL for (int64_t i = 0; i < t.rows; i++) {
      GANN_UNROLL for (int v = 0; v < t.vectors; v++) sums[i][v] +=
          vec_load(c + v * c_stride + i * LANES);
    }
  }
  GANN_UNROLL for (int64_t i = 0; i < t.rows; i++) {
    GANN_UNROLL for (int v = 0; v < t.vectors; v++)
        vec_store(c + v * c_stride + i * LANES, sums[i][v]);
  }
}

// Multiplies tiles of `rows` from `row` on, while they are whole. Returns where it stopped.
GANN_INLINE int64_t multiply_tiles(tile_kind t, int rows, const panel *s, int64_t row, int64_t end,
                                   fetches *f) {
  t.rows = rows;
  lookahead *ahead = s->p->ahead;
  for (; row + rows <= end; row += rows) {
    struct lookahead_run *run = &ahead->runs[gann_max(ahead->count - 1, 0)];
    f->ahead = run->next;
    f->ahead_step = ahead->count > 0 ? ahead->step : 0;
    if (t.vectors > 1 && s->p->stream_step == 0) { // both prefetches serve the lookahead
      f->stream = f->ahead + f->ahead_step / 2;
      f->stream_step = f->ahead_step;
    } else {
      f->ahead_step = gann_min(f->ahead_step, 64);
    }
    multiply_tile(t, s, row, f);
    run->next = f->ahead;
    if (ahead->count > 0 && run->next >= run->end) ahead->count--;
  }
  return row;
}

// A transposed tile lies within one vector of A's columns.
GANN_INLINE void multiply_panel(tile_kind t, int vectors, const panel *s, fetches *f) {
  const int most = t.transposes ? LANES : NARROW_ROWS, grain = (int)gann_min(ROW_GRAIN, most);
  int64_t row = 0, end = (s->p->rows + grain - 1) & -grain;
  t.vectors = vectors;
  if (vectors == 1 && NARROW_ROWS <= most) row = multiply_tiles(t, NARROW_ROWS, s, row, end, f);
  if (WIDE_ROWS > grain && WIDE_ROWS <= most) row = multiply_tiles(t, WIDE_ROWS, s, row, end, f);
  multiply_tiles(t, grain, s, row, end, f);
}

GANN_INLINE fetches first_fetches(tile_kind t, const panel *s) {
  const real *stream = t.transposes || s->sum->term_count == 0
                           ? s->c
                           : matrix_at(s->sum->terms->b, s->slot) + s->b_offset;
  return (fetches){.stream = (const char *)stream + s->p->stream_lead,
                   .stream_step = s->p->stream_step};
}

GANN_INLINE void multiply_sum(tile_kind t, const matrix_product *p, const matrix_sum *sum,
                              int64_t slot) {
  for (int64_t v = 0; v < p->vectors; v += PANEL) {
    int64_t vectors = gann_min(PANEL, p->vectors - v);
    panel s = {p, sum, slot, .c = matrix_at(sum->c, slot) + v * p->c_stride,
               .b_offset = v * p->b_stride};
    fetches f = first_fetches(t, &s);
    for (; s.first < p->depth; s.first += MAX_DEPTH) {
      s.depth = gann_min(MAX_DEPTH, p->depth - s.first);
      s.accumulate = sum->accumulates || s.first > 0;
      s.vectors_left = p->segment_vectors;
      if (!t.transposes && s.first > 0) s.vectors_left -= s.first / LANES % p->segment_vectors;
      if (vectors == PANEL)
        multiply_panel(t, PANEL, &s, &f);
      else if (PANEL > 2 && vectors == 2)
        multiply_panel(t, 2, &s, &f);
      else
        multiply_panel(t, 1, &s, &f);
    }
  }
}

// A narrow layer's products take about a hundred cycles each, so they skip the outer loops.
GANN_INLINE void multiply_small(gann_factors factors, int vectors, const matrix_product *product,
                                const matrix_sum *sums, int count, int64_t slot) {
  const matrix_product p = *product; // which the stores cannot change
  const tile_kind t = {factors, .small = true};
  for (const matrix_sum *sum = sums; sum < sums + count; sum++) {
    panel s = {&p, sum, slot, sum->accumulates, .c = matrix_at(sum->c, slot), .depth = p.depth};
    fetches f = first_fetches(t, &s);
    multiply_panel(t, vectors, &s, &f);
  }
}

#define DEFINE_PRODUCT(name, factors, transposes)                                                  \
  static void name(const matrix_product *p, const matrix_sum *sums, int count, int64_t slot) {     \
    for (int n = 0; n < count; n++)                                                                \
      multiply_sum((tile_kind){factors, transposes, .small = false}, p, sums + n, slot);           \
  }

#define DEFINE_SMALL_PRODUCT(name, factors, vectors)                                               \
  static void name(const matrix_product *p, const matrix_sum *sums, int count, int64_t slot) {     \
    multiply_small(factors, vectors, p, sums, count, slot);                                        \
  }

DEFINE_PRODUCT(exact, GANN_EXACT, false)
DEFINE_PRODUCT(exact_transposed, GANN_EXACT, true)
DEFINE_SMALL_PRODUCT(exact_vector, GANN_EXACT, 1)
DEFINE_SMALL_PRODUCT(exact_panel, GANN_EXACT, PANEL)
#if HAS_ROUNDED_PRODUCTS
DEFINE_PRODUCT(bfloat16, GANN_BFLOAT16, false)
DEFINE_PRODUCT(bfloat16_transposed, GANN_BFLOAT16, true)
DEFINE_PRODUCT(int16, GANN_INT16, false)
DEFINE_PRODUCT(int16_transposed, GANN_INT16, true)
DEFINE_SMALL_PRODUCT(int16_panel, GANN_INT16, PANEL)
#endif

matrix_kernel *GANN_VARIANT(gann_matrix_kernel)(const matrix_product *p) {
  bool small = !p->transposes && p->depth <= MAX_DEPTH && p->last_lanes == LANES;
#if HAS_ROUNDED_PRODUCTS
  if (p->factors == GANN_BFLOAT16) return p->transposes ? bfloat16_transposed : bfloat16;
  if (p->factors == GANN_INT16 && small && p->vectors == PANEL) return int16_panel;
  if (p->factors == GANN_INT16) return p->transposes ? int16_transposed : int16;
#endif
  if (small && p->vectors == 1) return exact_vector;
  if (small && p->vectors == PANEL) return exact_panel;
  return p->transposes ? exact_transposed : exact;
}
