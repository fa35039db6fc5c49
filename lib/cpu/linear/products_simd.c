// The middle stage of the scheme engine. One slot at a time, so that its forms stay in the nearest
// cache: mix the blades into forms, multiply those, and mix the results back into blades.
#include "cpu/linear/engine.h"

enum {
  MAX_DEPTH = 4096 / TILE_COLUMNS, // keeps a panel of B in the first-level cache
  MAX_FETCH = 24,                  // more lines at once than this would stall the processor
};

// The forms of one role in one slot, each a matrix.
typedef struct matrices {
  gann_role role;
  real *data;
  int64_t form_stride, row_stride, column_stride, panel_stride;
  int64_t tap_stride; // from one depth tap to the next
} matrices;

// The x or the y of a slot. Where the forms are the blades, both point at the same rows.
typedef struct slot_side {
  real *blades;
  matrices forms;
  int64_t rows;
} slot_side;

static slot_side side_of(const block *b, gann_role role, int64_t slot) {
  bool is_x = role == GANN_ROLE_X;
  const gann_plan_side *side = is_x ? &b->plan->x : &b->plan->y;
  real *blades = (is_x ? b->x : b->y) + slot * side->slot_stride;
  real *forms = is_x ? b->x_forms : b->y_forms;
  return (slot_side){blades,
                     {role, b->plan->roles[role].mixed ? forms : blades, side->blade_stride,
                      side->tile_stride, 1, TILE_COLUMNS, 0},
                     b->tiles};
}

// The forms as the depth taps read them: x's from each tile on, and y's from each tile back.
static matrices shifted(const block *b, const slot_side *side) {
  matrices m = side->forms;
  m.tap_stride = b->plan->conv->depth.dilation * m.row_stride;
  if (m.role == GANN_ROLE_X) return m;
  m.data += b->plan->halo * m.row_stride;
  m.tap_stride *= -1;
  return m;
}

static matrices at_tap(matrices m, int64_t tap) {
  m.data += tap * m.tap_stride;
  return m;
}

static matrices weights_of(const block *b, real *data, int64_t slot) {
  const gann_plan_weights *w = &b->plan->weights;
  return (matrices){GANN_ROLE_W,
                    data + slot * w->slot_stride,
                    w->form_stride,
                    w->panel_width,
                    1,
                    w->panel_stride,
                    w->tap_stride};
}

static matrices transposed(matrices m) {
  m.column_stride = m.row_stride;
  m.row_stride = 1;
  return m;
}

static void mix(const block *b, const slot_side *side, bool to_forms) {
  const gann_plan_role *role = &b->plan->roles[side->forms.role];
  if (!role->mixed) return;
  gann_span mine = share_of(b->panel_team, (gann_span){0, side->rows});
  int64_t start = mine.first * side->forms.row_stride, stride = side->forms.form_stride;
  real *forms = side->forms.data + start, *blades = side->blades + start;
  GANN_VARIANT(gann_apply_mix)
  (to_forms ? &role->spread : &role->collect, to_forms ? forms : blades, stride,
   to_forms ? blades : forms, stride, (mine.end - mine.first) * side->forms.row_stride);
}

GANN_INLINE void fetch_ahead(lookahead *ahead, int64_t lines) {
  if (ahead->count == 0) return;
  const char *next = ahead->runs[ahead->count - 1].next;
  for (int64_t n = 0; n < lines; n++, next += 64) __builtin_prefetch(next, 0, 2);
  ahead->runs[ahead->count - 1].next = next;
  if (next >= ahead->runs[ahead->count - 1].end) ahead->count--;
}

// How many lines to fetch after each panel, if a slot makes `forms` forms.
static int64_t fetch_rate(const block *b, int64_t forms) {
  int64_t calls = b->plan->slots * forms * b->plan->weights.panels;
  int64_t lines = b->ahead->lines * b->slot_team.size * b->panel_team.size;
  return gann_min(MAX_FETCH, lines / calls + 1);
}

// This member's share of c = a b, where each form of c sums its products of the scheme, over the
// depth taps too unless c is the weight. `product` gives the rows, the depth and whether to
// accumulate; the columns are those of the weight forms.
static void multiply(const block *blk, matrices c, matrices a, matrices b, tile_product product,
                     int64_t fetch) {
  const gann_plan_role *role = &blk->plan->roles[c.role];
  const gann_plan_weights *w = &blk->plan->weights;
  int64_t depth = product.depth;
  bool accumulate = product.accumulate;
  int last_vectors = (int)gann_ceil_div(w->columns - (w->panels - 1) * TILE_COLUMNS, LANES);
  tile_term terms[GANN_MAX_BLADES * GANN_MAX_DEPTH_TAPS];
  int64_t taps = c.role == GANN_ROLE_W ? 1 : blk->plan->conv->depth.taps;
  product.terms = terms;
  product.a_row_stride = a.row_stride;
  product.a_depth_stride = a.column_stride;
  product.b_stride = b.row_stride;
  product.c_stride = c.row_stride;

  gann_span mine = share_of(blk->panel_team, (gann_span){0, role->forms * w->panels});
  for (int64_t form = 0; form < role->forms; form++) {
    int64_t first = gann_max(0, mine.first - form * w->panels);
    int64_t end = gann_min(w->panels, mine.end - form * w->panels);
    product.term_count = 0;
    for (int n = role->starts[form]; n < role->starts[form + 1]; n++) {
      const int16_t *forms = role->products[n].form;
      for (int64_t tap = 0; tap < taps; tap++) {
        terms[product.term_count++] =
            (tile_term){forms[a.role] * a.form_stride + tap * a.tap_stride,
                        forms[b.role] * b.form_stride + tap * b.tap_stride};
      }
    }
    for (int64_t k = 0; k < depth; k += MAX_DEPTH) {
      product.depth = gann_min(MAX_DEPTH, depth - k);
      product.accumulate = accumulate || k > 0;
      for (int64_t n = first; n < end; n++) {
        product.vectors = n == w->panels - 1 ? last_vectors : TILE_VECTORS;
        tile_multiply(&product, c.data + form * c.form_stride + n * c.panel_stride,
                      a.data + k * a.column_stride, b.data + k * b.row_stride + n * b.panel_stride);
        fetch_ahead(blk->ahead, fetch);
      }
    }
  }
  wait_for(blk->panel_team);
}

void GANN_VARIANT(gann_multiply_forward)(const block *b) {
  const gann_plan *plan = b->plan;
  int64_t fetch = fetch_rate(b, plan->roles[GANN_ROLE_Y].forms);
  gann_span slots = share_of(b->slot_team, (gann_span){0, plan->slots});
  for (int64_t slot = slots.first; slot < slots.end; slot++) {
    slot_side x = side_of(b, GANN_ROLE_X, slot), y = side_of(b, GANN_ROLE_Y, slot);
    x.rows += plan->halo;
    mix(b, &x, true);
    wait_for(b->panel_team);
    multiply(b, y.forms, shifted(b, &x), weights_of(b, b->weight_forms, slot),
             (tile_product){.rows = b->tiles, .depth = plan->x.width}, fetch);
    mix(b, &y, false);
  }
}

void GANN_VARIANT(gann_multiply_backward)(const block *b) {
  const gann_plan *plan = b->plan;
  int64_t fetch = fetch_rate(b, (b->weight_sums ? plan->roles[GANN_ROLE_W].forms : 0) +
                                    (b->weight_forms ? plan->roles[GANN_ROLE_X].forms : 1));
  gann_span slots = share_of(b->slot_team, (gann_span){0, plan->slots});
  for (int64_t slot = slots.first; slot < slots.end; slot++) {
    slot_side x = side_of(b, GANN_ROLE_X, slot), y = side_of(b, GANN_ROLE_Y, slot);
    y.rows += plan->halo;
    mix(b, &y, true);
    if (b->weight_sums) mix(b, &x, true);
    wait_for(b->panel_team);
    for (int64_t tap = 0; b->weight_sums && tap < plan->conv->depth.taps; tap++) {
      multiply(b, at_tap(weights_of(b, b->weight_sums, slot), tap),
               transposed(at_tap(shifted(b, &y), tap)), x.forms,
               (tile_product){.rows = plan->y.width, .depth = b->tiles, .accumulate = !b->first},
               fetch);
    }
    if (b->weight_forms) {
      multiply(b, x.forms, shifted(b, &y), weights_of(b, b->weight_forms, slot),
               (tile_product){.rows = b->tiles, .depth = plan->y.width}, fetch);
      mix(b, &x, false);
    }
  }
}
