// The middle stage of the scheme engine. One slot at a time, so that its forms stay in the nearest
// cache: mix the blades into forms, multiply those, and mix the results back into blades.
#include "cpu/linear/engine.h"

// The forms of one role, each a blocked matrix in every slot.
typedef struct forms {
  gann_role role;
  mix_rows rows; // of the first slot; the weight's forms lie in order, from `rows.blades` on
  int64_t slot_stride;
  int64_t offset;     // of the first depth tap, in each row
  int64_t tap_stride; // from one depth tap to the next
} forms;

// A matrix product for each of the scheme's, listed once for all the slots of a block.
typedef struct products {
  matrix_product shape;
  matrix_kernel *kernel;
  gann_role from; // the role of A
  matrix_sum *sums;
  matrix_term *terms;
  int sum_count, term_count;
} products;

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
static forms forms_of(const block *b, gann_role role) {
  int64_t step = b->plan->conv->depth.dilation * LANES;
  bool back = role == GANN_ROLE_Y && b->plan->backward;
  return (forms){role, slot_rows(b, role, 0), rows_of(b, role)->slot_stride,
                 back ? b->plan->halo * LANES : 0, back ? -step : step};
}

static forms weights_of(const gann_plan_weights *w, real *data) {
  return (forms){GANN_ROLE_W, {data, NULL, w->form_stride}, w->slot_stride, 0, w->tap_stride};
}

// All the slots share the spare rows.
GANN_INLINE matrix_series form_at(const block *b, const forms *f, int64_t form, int64_t tap) {
  const gann_plan_role *role = &b->plan->roles[f->role];
  int64_t offset = f->offset + tap * f->tap_stride;
  if (f->role == GANN_ROLE_W)
    return (matrix_series){f->rows.blades + form * f->rows.stride + offset, f->slot_stride};
  int row = role->rows[form];
  return (matrix_series){mix_row(role, f->rows, row) + offset,
                         row < role->blades ? f->slot_stride : 0};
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

static matrix_product shape_through_weights(const block *b, gann_role from, gann_role to) {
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

static matrix_product shape_into_weights(const block *b) {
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

// Lists c = a b, where each form of c sums its products of the scheme over some depth taps. With
// 16-bit factors, each term is a sum of its own.
static void list_sums(products *list, const block *blk, forms c, forms a, forms b, int64_t taps) {
  const gann_plan_role *role = &blk->plan->roles[c.role];
  for (int64_t form = 0; form < role->forms; form++) {
    matrix_sum *sum = &list->sums[list->sum_count++];
    *sum = (matrix_sum){form_at(blk, &c, form, 0), list->terms + list->term_count, 0,
                        .accumulates = c.role == GANN_ROLE_W && !blk->first};
    for (int n = role->starts[form]; n < role->starts[form + 1]; n++) {
      const int16_t *factors = role->products[n].form;
      for (int64_t tap = 0; tap < taps; tap++, sum->term_count++) {
        if (blk->plan->factors != GANN_EXACT && sum->term_count > 0) {
          list->sums[list->sum_count++] = (matrix_sum){sum->c, sum->terms + 1, 0, true};
          sum++;
        }
        list->terms[list->term_count++] = (matrix_term){form_at(blk, &a, factors[a.role], tap),
                                                        form_at(blk, &b, factors[b.role], tap)};
      }
    }
  }
}

// Those that take the rows of one role through the weights, to those of the other.
static products through_weights(const block *b, gann_role from, gann_role to) {
  products list = {shape_through_weights(b, from, to), .from = from, b->sums, b->terms};
  list.kernel = GANN_VARIANT(gann_matrix_kernel)(&list.shape);
  if (b->weight_forms)
    list_sums(&list, b, forms_of(b, to), forms_of(b, from),
              weights_of(&b->plan->rounded, b->weight_forms), b->plan->conv->depth.taps);
  return list;
}

// Those of y's gradient, transposed, with x. They are listed after `before`.
static products into_weights(const block *b, const products *before) {
  products list = {shape_into_weights(b), .from = GANN_ROLE_Y, before->sums + before->sum_count,
                   before->terms + before->term_count};
  list.kernel = GANN_VARIANT(gann_matrix_kernel)(&list.shape);
  forms sums = weights_of(&b->plan->weights, b->weight_sums), y = forms_of(b, GANN_ROLE_Y);
  for (int64_t tap = 0; b->weight_sums && tap < b->plan->conv->depth.taps; tap++) {
    list_sums(&list, b, sums, y, forms_of(b, GANN_ROLE_X), 1);
    sums.offset += sums.tap_stride;
    y.offset += y.tap_stride;
  }
  return list;
}

#if HAS_ROUNDED_PRODUCTS
// Rounds the factors of a term in one slot, but for weights, which come rounded. `place` counts
// the terms that are kept rounded at once.
static matrix_term rounded(const block *blk, const products *list, matrix_term term, int64_t slot,
                           int64_t place) {
  const matrix_product *p = &list->shape;
  real *x = blk->x_rounded + place * rounded_size(&blk->x),
       *y = blk->y_rounded + place * rounded_size(&blk->y);
  blocked a = {matrix_at(term.a, slot), rows_of(blk, list->from)->stride};
  blocked to = {list->from == GANN_ROLE_X ? x : y, p->a_stride};
  int64_t tiles = tile_count(blk), vectors = vectors_of(blk, list->from);
  if (!p->transposes) {
    GANN_VARIANT(gann_round_rows)(p->factors, to, a, tiles, vectors);
    return (matrix_term){{to.data, 0}, term.b};
  }
  blocked b = {matrix_at(term.b, slot), blk->x.stride};
  GANN_VARIANT(gann_round_columns)(p->factors, to, p->depth, a, tiles, vectors);
  GANN_VARIANT(gann_round_columns)
  (p->factors, (blocked){x, p->b_stride}, p->depth, b, tiles, p->vectors);
  return (matrix_term){{y, 0}, {x, 0}};
}

static void multiply_rounded(const block *b, const products *list, int64_t slot) {
  for (int first = 0; first < list->sum_count; first += b->rounded_at_once) {
    matrix_sum sums[MOST_ROUNDED_AT_ONCE];
    matrix_term terms[MOST_ROUNDED_AT_ONCE];
    int count = (int)gann_min(b->rounded_at_once, list->sum_count - first);
    for (int n = 0; n < count; n++) {
      sums[n] = list->sums[first + n];
      if (sums[n].term_count > 0) terms[n] = rounded(b, list, *sums[n].terms, slot, n);
      sums[n].terms = &terms[n];
    }
    list->kernel(&list->shape, sums, count, slot);
  }
}
#endif

GANN_INLINE void multiply(const block *b, const products *list, int64_t slot) {
#if HAS_ROUNDED_PRODUCTS
  if (b->plan->factors != GANN_EXACT) {
    multiply_rounded(b, list, slot);
    return;
  }
#endif
  (void)b;
  list->kernel(&list->shape, list->sums, list->sum_count, slot);
}

// The bytes of a slot's rows, if the block is too large for them to stay in the second-level cache.
static int64_t far_bytes(const block *b, gann_role role) {
  int64_t bytes = rows_of(b, role)->slot_stride * (int64_t)sizeof(real);
  return b->plan->slots > 1 && b->plan->slots * bytes > (256 << 10) ? bytes : 0;
}

static int64_t prefetches_of(const block *b, const products *list) {
  return b->plan->slots * list->term_count * gann_ceil_div(list->shape.vectors, PANEL) *
         prefetches_per_panel(&list->shape);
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
  const products to_y = through_weights(b, GANN_ROLE_X, GANN_ROLE_Y);
  int64_t x_bytes = far_bytes(b, GANN_ROLE_X);
  pace_lookahead(b, x_bytes, prefetches_of(b, &to_y));
  for (int64_t slot = 0; slot < plan->slots; slot++) {
    int images = b->ahead->count;
    fetch_slot(b, GANN_ROLE_X, slot + 1, x_bytes);
    mix(b, GANN_ROLE_X, slot, true);
    multiply(b, &to_y, slot);
    mix(b, GANN_ROLE_Y, slot, false);
    b->ahead->count = (int)gann_min(b->ahead->count, images);
  }
}

void GANN_VARIANT(gann_multiply_backward)(const block *b) {
  const gann_plan *plan = b->plan;
  const products to_x = through_weights(b, GANN_ROLE_Y, GANN_ROLE_X);
  const products to_sums = into_weights(b, &to_x);
  int64_t x_bytes = far_bytes(b, GANN_ROLE_X), y_bytes = far_bytes(b, GANN_ROLE_Y);
  pace_lookahead(b, x_bytes + y_bytes, prefetches_of(b, &to_x) + prefetches_of(b, &to_sums));
  for (int64_t slot = 0; slot < plan->slots; slot++) {
    int images = b->ahead->count;
    fetch_slot(b, GANN_ROLE_X, slot + 1, x_bytes);
    fetch_slot(b, GANN_ROLE_Y, slot + 1, y_bytes);
    mix(b, GANN_ROLE_Y, slot, true);
    if (b->weight_sums) {
      mix(b, GANN_ROLE_X, slot, true);
      multiply(b, &to_sums, slot);
    }
    if (b->weight_forms) {
      multiply(b, &to_x, slot);
      mix(b, GANN_ROLE_X, slot, false);
    }
    b->ahead->count = (int)gann_min(b->ahead->count, images);
  }
}
