// The middle stage of the scheme engine. One slot at a time, so that its forms stay in the nearest
// cache: mix the blades into forms, multiply those, and mix the results back into blades.
#include "cpu/linear/engine.h"

// The forms of one role in one slot, each a blocked matrix.
typedef struct forms {
  gann_role role;
  mix_rows rows;      // the weight's forms lie in order, from `rows.blades` on
  int64_t offset;     // of the first depth tap, in each row
  int64_t tap_stride; // from one depth tap to the next
} forms;

static int64_t tile_count(const block *b) { return b->y.tiles.end - b->x.tiles.first; }

static const tile_rows *rows_of(const block *b, gann_role role) {
  return role == GANN_ROLE_X ? &b->x : &b->y;
}

static int64_t vectors_of(const block *b, gann_role role) {
  return role == GANN_ROLE_X ? b->plan->x.vectors : b->plan->y.vectors;
}

GANN_INLINE mix_rows slot_rows(const block *b, gann_role role, int64_t slot) {
  const tile_rows *rows = rows_of(b, role);
  return (mix_rows){rows->data + slot * rows->slot_stride,
                    role == GANN_ROLE_X ? b->x_spare : b->y_spare, rows->blade_stride};
}

// Depth taps read x's forms from each tile on, and those of y's gradient from each tile back.
GANN_INLINE forms forms_of(const block *b, gann_role role, int64_t slot) {
  int64_t step = b->plan->conv->depth.dilation * LANES;
  bool back = role == GANN_ROLE_Y && b->plan->backward;
  return (forms){role, slot_rows(b, role, slot), back ? b->plan->halo * LANES : 0,
                 back ? -step : step};
}

static forms weights_of(const gann_plan_weights *w, real *data, int64_t slot) {
  return (forms){GANN_ROLE_W, {data, NULL, w->form_stride}, slot * w->slot_stride, w->tap_stride};
}

GANN_INLINE real *form_at(const block *b, forms f, int64_t form, int64_t tap) {
  const gann_plan_role *role = &b->plan->roles[f.role];
  real *start = f.role == GANN_ROLE_W ? f.rows.blades + form * f.rows.stride
                                      : mix_row(role, f.rows, role->rows[form]);
  return start + f.offset + tap * f.tap_stride;
}

GANN_INLINE void mix(const block *b, gann_role role, int64_t slot, bool to_forms) {
  if (!b->plan->roles[role].mixed) return;
  GANN_VARIANT(gann_mix_in_place)
  (&b->plan->roles[role], slot_rows(b, role, slot), vectors_of(b, role) * rows_of(b, role)->stride,
   to_forms);
}

// Paces the prefetch of the weights or their sums, unless an earlier block has left them in cache.
static void pace_stream(matrix_product *p, const block *b, int64_t stride) {
  int64_t cached = (p->vectors == 1 ? 384 : 128) << 10;
  if (!b->first && b->plan->weights.size * (int64_t)sizeof(real) <= cached) return;
  int64_t bytes = gann_min(PANEL, p->vectors) * stride * (int64_t)sizeof(real);
  p->stream_lead = gann_max(bytes, 8 << 10);
  p->stream_step =
      gann_min(p->transposes ? 64 : 256, gann_ceil_div(bytes, prefetches_per_panel(p)));
}

// The product that takes the rows of one role through the weights, to those of the other.
static matrix_product through_weights(const block *b, gann_role from, gann_role to) {
  const gann_plan *plan = b->plan;
  const gann_plan_side *side = from == GANN_ROLE_X ? &plan->x : &plan->y;
  bool exact = plan->factors == GANN_EXACT;
  matrix_product p = {.factors = plan->factors,
                      .rows = tile_count(b),
                      .vectors = plan->rounded.vectors,
                      .depth = plan->rounded.rows,
                      .segment_vectors = side->vectors / side->segments,
                      .last_lanes = exact ? (side->width - 1) % LANES + 1 : LANES,
                      .a_stride = rows_of(b, from)->stride,
                      .b_stride = plan->rounded.vector_stride,
                      .c_stride = rows_of(b, to)->stride,
                      .ahead = b->ahead};
  pace_stream(&p, b, p.b_stride);
  return p;
}

// The product of y's gradient, transposed, with x.
static matrix_product into_weights(const block *b) {
  const gann_plan *plan = b->plan;
  bool exact = plan->factors == GANN_EXACT;
  int64_t depth = exact ? tile_count(b) : (tile_count(b) + 1) / 2;
  matrix_product p = {.factors = plan->factors,
                      .transposes = true,
                      .rows = plan->y.width,
                      .vectors = plan->x.vectors,
                      .depth = depth,
                      .a_stride = exact ? b->y.stride : (depth + 1) * LANES,
                      .b_stride = exact ? b->x.stride : (depth + 1) * LANES,
                      .c_stride = plan->weights.vector_stride,
                      .ahead = b->ahead};
  pace_stream(&p, b, p.c_stride);
  return p;
}

#if HAS_ROUNDED_PRODUCTS
// Rounds the factors of a term that are not weights, which come rounded.
static matrix_term rounded(const block *blk, const matrix_product *p, gann_role a_role,
                           matrix_term term) {
  blocked a = {(real *)term.a, rows_of(blk, a_role)->stride}, b = {(real *)term.b, blk->x.stride};
  blocked to = {a_role == GANN_ROLE_X ? blk->x_rounded : blk->y_rounded, p->a_stride};
  int64_t tiles = tile_count(blk), vectors = vectors_of(blk, a_role);
  if (!p->transposes) {
    GANN_VARIANT(gann_round_rows)(p->factors, to, a, tiles, vectors);
    return (matrix_term){to.data, term.b};
  }
  GANN_VARIANT(gann_round_columns)(p->factors, to, p->depth, a, tiles, vectors);
  GANN_VARIANT(gann_round_columns)
  (p->factors, (blocked){blk->x_rounded, p->b_stride}, p->depth, b, tiles, p->vectors);
  return (matrix_term){to.data, blk->x_rounded};
}
#endif

// c = a b, where each form of c sums its products of the scheme over some depth taps.
GANN_INLINE void multiply(const block *blk, const matrix_product *p, forms c, forms a, forms b,
                          int64_t taps, bool accumulate) {
  const gann_plan_role *role = &blk->plan->roles[c.role];
  for (int64_t form = 0; form < role->forms; form++) {
    matrix_term terms[GANN_MAX_BLADES * GANN_MAX_DEPTH_TAPS];
    real *result = form_at(blk, c, form, 0);
    int count = 0;
    for (int n = role->starts[form]; n < role->starts[form + 1]; n++) {
      const int16_t *factors = role->products[n].form;
      for (int64_t tap = 0; tap < taps; tap++) {
        terms[count++] = (matrix_term){form_at(blk, a, factors[a.role], tap),
                                       form_at(blk, b, factors[b.role], tap)};
      }
    }
#if HAS_ROUNDED_PRODUCTS
    for (int n = 0; p->factors != GANN_EXACT && n < count; n++) {
      matrix_term term = rounded(blk, p, a.role, terms[n]);
      GANN_VARIANT(gann_multiply_matrices)(p, result, &term, 1, accumulate || n > 0);
    }
    if (p->factors != GANN_EXACT) continue;
#endif
    GANN_VARIANT(gann_multiply_matrices)(p, result, terms, count, accumulate);
  }
}

// The bytes of a slot's rows, if the block is too large for them to stay in the second-level cache.
static int64_t far_bytes(const block *b, gann_role role) {
  int64_t bytes = rows_of(b, role)->slot_stride * (int64_t)sizeof(real);
  return b->plan->slots > 1 && b->plan->slots * bytes > (256 << 10) ? bytes : 0;
}

static int64_t prefetches_of(const block *b, const matrix_product *p) {
  return b->plan->slots * b->plan->scheme->product_count * b->plan->conv->depth.taps *
         gann_ceil_div(p->vectors, PANEL) * prefetches_per_panel(p);
}

// Spreads the prefetches of the images and of far rows over most of the products.
static void pace_lookahead(const block *b, int64_t slot_bytes, int64_t prefetches) {
  int64_t bytes = b->ahead_bytes + b->plan->slots * slot_bytes;
  b->ahead->step = gann_min(128, gann_ceil_div(bytes + bytes / 8, gann_max(prefetches, 1)));
}

// Queues the next slot's rows above the `images` runs, in place of any that are left from the last.
GANN_INLINE void fetch_slot(const block *b, gann_role role, int64_t slot, int64_t bytes) {
  if (bytes == 0 || slot == b->plan->slots) return;
  const char *rows = (const char *)(rows_of(b, role)->data + slot * rows_of(b, role)->slot_stride);
  b->ahead->runs[b->ahead->count++] = (struct lookahead_run){rows, rows + bytes};
}

void GANN_VARIANT(gann_multiply_forward)(const block *b) {
  const gann_plan *plan = b->plan;
  const matrix_product product = through_weights(b, GANN_ROLE_X, GANN_ROLE_Y);
  int64_t x_bytes = far_bytes(b, GANN_ROLE_X);
  pace_lookahead(b, x_bytes, prefetches_of(b, &product));
  for (int64_t slot = 0; slot < plan->slots; slot++) {
    int images = b->ahead->count;
    fetch_slot(b, GANN_ROLE_X, slot + 1, x_bytes);
    mix(b, GANN_ROLE_X, slot, true);
    multiply(b, &product, forms_of(b, GANN_ROLE_Y, slot), forms_of(b, GANN_ROLE_X, slot),
             weights_of(&plan->rounded, b->weight_forms, slot), plan->conv->depth.taps, false);
    mix(b, GANN_ROLE_Y, slot, false);
    b->ahead->count = (int)gann_min(b->ahead->count, images);
  }
}

void GANN_VARIANT(gann_multiply_backward)(const block *b) {
  const gann_plan *plan = b->plan;
  const matrix_product to_x = through_weights(b, GANN_ROLE_Y, GANN_ROLE_X);
  const matrix_product to_sums = into_weights(b);
  int64_t x_bytes = far_bytes(b, GANN_ROLE_X), y_bytes = far_bytes(b, GANN_ROLE_Y);
  pace_lookahead(b, x_bytes + y_bytes,
                 (b->weight_forms ? prefetches_of(b, &to_x) : 0) +
                     (b->weight_sums ? prefetches_of(b, &to_sums) : 0));
  for (int64_t slot = 0; slot < plan->slots; slot++) {
    int images = b->ahead->count;
    fetch_slot(b, GANN_ROLE_X, slot + 1, x_bytes);
    fetch_slot(b, GANN_ROLE_Y, slot + 1, y_bytes);
    const forms x = forms_of(b, GANN_ROLE_X, slot), y = forms_of(b, GANN_ROLE_Y, slot);
    mix(b, GANN_ROLE_Y, slot, true);
    if (b->weight_sums) mix(b, GANN_ROLE_X, slot, true);
    for (int64_t tap = 0; b->weight_sums && tap < plan->conv->depth.taps; tap++) {
      forms sums = weights_of(&plan->weights, b->weight_sums, slot), shifted = y;
      sums.offset += tap * sums.tap_stride;
      shifted.offset += tap * y.tap_stride;
      multiply(b, &to_sums, sums, shifted, x, 1, !b->first);
    }
    if (b->weight_forms) {
      multiply(b, &to_x, x, y, weights_of(&plan->rounded, b->weight_forms, slot),
               plan->conv->depth.taps, false);
      mix(b, GANN_ROLE_X, slot, false);
    }
    b->ahead->count = (int)gann_min(b->ahead->count, images);
  }
}
