// Turns a weight into the engine's blocked matrices, and the sums for its gradient back.
//
// A task takes LANES filters and a run of their inputs, with all taps, and transposes them so that
// a vector holds one element of each filter. From those it makes squares of LANES rows and columns,
// and mixes each and transforms it into Winograd's points.
#include "core/memory.h"
#include "cpu/linear/engine.h"
#include "cpu/linear/packing.h"
#include "cpu/simd/lanes.h"
#include "cpu/tasks.h"

enum { SQUARE = LANES * LANES };

typedef struct transfer {
  const gann_plan *plan;
  real *weight, *forms;
  bool unpacks, failed;
  int64_t taps, planes; // of a filter's input; and those that Winograd's transform takes together
  int64_t run, runs;    // the most inputs in a task, and the tasks along a filter
} transfer;

// One task.
typedef struct piece {
  const transfer *t;
  int64_t slice, filter_vector, filters, first_input, inputs;
  vec *elements;        // (blades, t->run, t->taps)
  real *blades, *mixed; // (blades or forms, planes, SQUARE)
} piece;

// Where a row of a square lies among the piece's elements, or -1 if it is padding. The square is
// vector `vector` of segment `segment` of x's row.
static void find_rows(int64_t rows[LANES], const piece *p, int64_t depth_tap, int64_t segment,
                      int64_t vector) {
  const gann_plan_side *x = &p->t->plan->x;
  int64_t first = vector * LANES, input = first % x->channels;
  int64_t tap = depth_tap * (p->t->taps / p->t->plan->conv->depth.taps) +
                segment * (x->width / x->channels) + first / x->channels;
  for (int lane = 0; lane < LANES; lane++) {
    rows[lane] = first + lane < x->width ? (input - p->first_input) * p->t->taps + tap : -1;
    if (++input < x->channels) continue;
    input = 0;
    tap++;
  }
}

// Copies the squares of every blade and plane from the elements, or back.
GANN_INLINE void copy_squares(const piece *p, const int64_t rows[LANES], bool unpacks) {
  const transfer *t = p->t;
  real *square = p->blades;
  for (int64_t blade = 0; blade < t->plan->conv->algebra->blades; blade++) {
    for (int64_t plane = 0; plane < t->planes; plane++, square += SQUARE) {
      vec v[LANES], *elements = p->elements + blade * t->run * t->taps + plane;
      VEC_UNROLLED for (int64_t i = 0; i < LANES; i++) {
        v[i] = unpacks ? vec_load(square + i * LANES) : rows[i] < 0 ? (vec){0} : elements[rows[i]];
      }
      if (t->plan->backward) vec_transpose(v);
      VEC_UNROLLED for (int64_t i = 0; i < LANES; i++) {
        if (!unpacks) vec_store(square + i * LANES, v[i]);
        if (unpacks && rows[i] >= 0) elements[rows[i]] = v[i];
      }
    }
  }
}

static void pack_square(const piece *p, const int64_t rows[LANES], real *forms) {
  const gann_plan *plan = p->t->plan;
  const gann_plan_role *role = &plan->roles[GANN_ROLE_W];
  int64_t size = p->t->planes * SQUARE;
  copy_squares(p, rows, false);
  blocked blades = {p->blades, size}, mixed = {role->mixed ? p->mixed : p->blades, size};
  if (!plan->winograd) mixed = (blocked){forms, plan->weights.form_stride};
  if (mixed.data != blades.data) GANN_VARIANT(gann_spread)(role, mixed, blades, size);
  for (int64_t form = 0; plan->winograd && form < role->forms; form++) {
    GANN_VARIANT(gann_taps_to_points)
    (plan, forms + form * plan->weights.form_stride, plan->weights.slot_stride,
     mixed.data + form * size, SQUARE);
  }
}

// Adds up the ranges' sums for the rows in use of one form's squares, and clears the other rows.
static void add_ranges(const piece *p, real *totals, const real *sums) {
  const gann_plan *plan = p->t->plan;
  const int64_t ranges = plan->ranges, size = plan->weights.size, filters = p->filters;
  for (int64_t slot = 0; slot < plan->slots; slot++, sums += plan->weights.slot_stride) {
    vec v[LANES] = {0};
    for (int64_t range = 0; range < ranges; range++) {
      prefetch_run(sums + range * size + 2 * plan->weights.slot_stride, SQUARE);
      VEC_UNROLLED for (int64_t i = 0; i < LANES; i++) {
        if (i < filters) v[i] += vec_load(sums + range * size + i * LANES);
      }
    }
    VEC_UNROLLED for (int64_t i = 0; i < LANES; i++)
        vec_store(totals + slot * (SQUARE + LANES) + i * LANES, v[i]);
  }
}

static void unpack_square(const piece *p, const int64_t rows[LANES], const real *sums) {
  const gann_plan *plan = p->t->plan;
  const gann_plan_role *role = &plan->roles[GANN_ROLE_W];
  int64_t size = p->t->planes * SQUARE;
  real *mixed = role->mixed ? p->mixed : p->blades, *points = p->mixed + role->forms * size;
  for (int64_t form = 0; form < role->forms; form++) {
    add_ranges(p, plan->winograd ? points : mixed + form * size,
               sums + form * plan->weights.form_stride);
    if (!plan->winograd) continue;
    GANN_VARIANT(gann_points_to_taps)
    (plan, mixed + form * size, points, SQUARE + LANES, SQUARE);
  }
  if (role->mixed)
    GANN_VARIANT(gann_collect)(role, (blocked){p->blades, size}, (blocked){mixed, size}, size);
  copy_squares(p, rows, true);
}

static void move_squares(const piece *p) {
  const transfer *t = p->t;
  const gann_plan *plan = t->plan;
  const gann_plan_weights *w = &plan->weights;
  int64_t per_segment = plan->x.vectors / plan->x.segments, first = p->first_input / LANES;
  int64_t end = t->runs == 1 ? per_segment : first + gann_ceil_div(p->inputs, LANES);
  for (int64_t tap = 0; tap < plan->conv->depth.taps; tap++) {
    for (int64_t segment = 0; segment < plan->x.segments; segment++) {
      for (int64_t vector = first; vector < end; vector++) {
        int64_t rows[LANES], x_vector = segment * per_segment + vector;
        find_rows(rows, p, tap, segment, vector);
        real *forms = t->forms + p->slice * w->slice_stride + tap * w->tap_stride +
                      (plan->backward ? x_vector * w->vector_stride + p->filter_vector * SQUARE
                                      : p->filter_vector * w->vector_stride + x_vector * SQUARE);
        if (t->unpacks)
          unpack_square(p, rows, forms);
        else
          pack_square(p, rows, forms);
      }
    }
  }
}

// Transposes the piece's part of the weight into its elements, or back.
static void move_elements(const piece *p) {
  const transfer *t = p->t;
  const gann_convolution *conv = t->plan->conv;
  int64_t filter = gann_first_channel(t->plan, GANN_ROLE_Y, p->slice) + p->filter_vector * LANES;
  int64_t input =
      gann_first_channel(t->plan, GANN_ROLE_X, p->slice) % conv->inputs + p->first_input;
  int64_t filter_size = conv->inputs * t->taps;
  for (int64_t blade = 0; blade < conv->algebra->blades; blade++) {
    real *weight =
        t->weight + (blade * conv->groups * conv->outputs + filter) * filter_size + input * t->taps;
    vec *elements = p->elements + blade * t->run * t->taps;
    if (t->unpacks)
      lanes_store(weight, elements, 1, filter_size, p->filters, p->inputs * t->taps);
    else
      lanes_load(elements, 1, weight, filter_size, p->filters, p->inputs * t->taps);
  }
}

static void move_piece(void *context, int64_t task) {
  transfer *t = context;
  const gann_plan *plan = t->plan;
  const gann_plan_role *role = &plan->roles[GANN_ROLE_W];
  piece p = {.t = t,
             .slice = task / t->runs / plan->y.vectors,
             .filter_vector = task / t->runs % plan->y.vectors,
             .first_input = task % t->runs * t->run};
  p.filters = gann_min(LANES, plan->y.channels - p.filter_vector * LANES);
  p.inputs = gann_min(t->run, plan->x.channels - p.first_input);
  int64_t elements = role->blades * t->run * t->taps;
  int64_t squares = (role->blades + role->forms) * t->planes + 2 * plan->slots;
  p.elements = gann_begin_scratch((elements + squares * LANES) * (int64_t)sizeof(vec));
  if (!p.elements) {
    __atomic_store_n(&t->failed, true, __ATOMIC_RELAXED);
    return;
  }
  p.blades = (real *)(p.elements + elements);
  p.mixed = p.blades + role->blades * t->planes * SQUARE;
  if (!t->unpacks) move_elements(&p);
  move_squares(&p);
  if (t->unpacks) move_elements(&p);
  gann_end_scratch();
}

static int threads_for(const gann_plan *plan) { return gann_threads_for(plan->weights.size / 2); }

static gann_status move_weight(transfer t) {
  const gann_plan *plan = t.plan;
  const gann_convolution *conv = plan->conv;
  t.taps = conv->depth.taps * conv->rows.taps * conv->columns.taps;
  t.planes = plan->winograd ? conv->rows.taps * conv->columns.taps : 1;
  // A segment of several taps takes all the inputs.
  t.run = plan->x.width > plan->x.channels ? plan->x.channels : LANES * gann_ceil_div(8, t.taps);
  t.runs = gann_ceil_div(plan->x.channels, t.run);
  gann_run_tasks(threads_for(plan), gann_slices(plan) * plan->y.vectors * t.runs, move_piece, &t);
  return t.failed ? GANN_FAIL(GANN_NO_MEMORY, "out of memory for a convolution's weights")
                  : GANN_OK;
}

#if HAS_ROUNDED_PRODUCTS
// A volume's weights are never rounded, so there is one depth tap.
static void round_form(const gann_plan *plan, real *rounded, real *forms, int64_t index) {
  const gann_plan_weights *to = &plan->rounded, *from = &plan->weights;
  int64_t count = plan->roles[GANN_ROLE_W].forms, slot = index / count, form = index % count;
  GANN_VARIANT(gann_round_columns)
  (plan->factors,
   (blocked){rounded + slot * to->slot_stride + form * to->form_stride, to->vector_stride},
   to->rows,
   (blocked){forms + slot * from->slot_stride + form * from->form_stride, from->vector_stride},
   from->rows, from->vectors);
}
#endif

static gann_status make_forms(gann_tensor *out, const gann_tensor *weight, const void *context) {
  const gann_plan *plan = context;
  GANN_AUTO_FREE real *exact = NULL;
  GANN_TRY(gann_new(out, weight, GANN_SHAPE(plan->rounded.size)));
  if (plan->factors != GANN_EXACT) GANN_ALLOC(exact, plan->weights.size);
  GANN_TRY(move_weight((transfer){
      .plan = plan, .weight = gann_data(weight), .forms = exact ? exact : gann_data(out)}));
#if HAS_ROUNDED_PRODUCTS
  int64_t count = gann_slices(plan) * plan->slots * plan->roles[GANN_ROLE_W].forms;
  if (exact)
    GANN_PARALLEL_FOR(threads_for(plan), n, count, round_form(plan, gann_data(out), exact, n));
#endif
  return GANN_OK;
}

gann_status GANN_VARIANT(gann_pack_weights)(gann_tensor *out, const gann_plan *plan,
                                            const gann_tensor *weight) {
  bool by_table = plan->scheme == gann_conv_table_scheme(plan->conv);
  packing how = {
      make_forms,
      plan->conv,
      {plan->backward + 2 * plan->slots, by_table, plan->factors, plan->cuts, plan->x.segments}};
  return GANN_VARIANT(gann_packed_weight)(out, weight, &how, plan);
}

gann_status GANN_VARIANT(gann_unpack_weights)(real *weight, const gann_plan *plan, real *sums) {
  return move_weight((transfer){.plan = plan, .weight = weight, .forms = sums, .unpacks = true});
}
