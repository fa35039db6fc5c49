// Mixes blades into forms, and packs a weight's forms into panels for the micro-kernel.
#include "cpu/linear/engine.h"

GANN_INLINE void mix_vectors(real *to, const real *from, int64_t from_stride,
                             const gann_mix_term *term, const gann_mix_term *end, int vectors) {
  vec sums[12];
  GANN_UNROLL for (int v = 0; v < vectors; v++) sums[v] = (vec){0};
  for (; term < end; term++) {
    const real *source = from + term->column * from_stride;
    vec factor = vec_splat(term->factor);
    GANN_OPAQUE(source);
    GANN_UNROLL for (int64_t v = 0; v < vectors; v++) {
      sums[v] += factor * vec_load(source + v * LANES);
    }
  }
  GANN_OPAQUE(to);
  GANN_UNROLL for (int64_t v = 0; v < vectors; v++) vec_store(to + v * LANES, sums[v]);
}

void GANN_VARIANT(gann_apply_mix)(const gann_mix *mix, real *to, int64_t to_stride,
                                  const real *from, int64_t from_stride, int64_t length) {
  const int64_t lanes = LANES;
  for (int row = 0; row < mix->rows; row++, to += to_stride) {
    const gann_mix_term *first = mix->terms + mix->starts[row];
    const gann_mix_term *end = mix->terms + mix->starts[row + 1];
    int64_t i = 0;
    for (; i + 12 * lanes <= length; i += 12 * lanes) {
      mix_vectors(to + i, from + i, from_stride, first, end, 12);
    }
    for (; i + 4 * lanes <= length; i += 4 * lanes) {
      mix_vectors(to + i, from + i, from_stride, first, end, 4);
    }
    for (; i < length; i += lanes) mix_vectors(to + i, from + i, from_stride, first, end, 1);
  }
}

enum { MAX_CHUNK_SIDE = 64 };

// Some rows of one panel of one group. In scratch memory they are (blades, planes, length).
typedef struct chunk {
  int64_t length;
  int64_t form_offset;               // of its first point, within a form
  bool ragged;                       // the panel has columns to spare
  int64_t filters, depth;            // how many outputs, and how many elements of x's slot
  int64_t filter_step, depth_step;   // in a plane
  int64_t first_filter;              // among all groups
  int64_t positions[MAX_CHUNK_SIDE]; // of each depth, within a filter of the weight
} chunk;

static int64_t chunk_count(const gann_plan *plan) {
  const gann_plan_weights *w = &plan->weights;
  return plan->conv->depth.taps * plan->conv->groups * w->panels * gann_ceil_div(w->rows, w->chunk);
}

static void find_chunk(chunk *c, const gann_plan *plan, int64_t index) {
  const gann_convolution *conv = plan->conv;
  const gann_plan_weights *w = &plan->weights;
  int64_t down = gann_ceil_div(w->rows, w->chunk);
  // Neighbouring chunks lie side by side in the weight.
  int64_t row = (w->backward ? index / w->panels % down : index % down) * w->chunk;
  int64_t panel = w->backward ? index % w->panels : index / down % w->panels;
  int64_t depth_tap = index / down / w->panels / conv->groups;
  int64_t group = index / down / w->panels % conv->groups, column = panel * w->panel_width;
  int64_t rows = gann_min(w->chunk, w->rows - row);
  int64_t columns = gann_min(w->panel_width, w->columns - column);

  c->length = rows * w->panel_width;
  c->form_offset = depth_tap * w->tap_stride + group * w->slot_stride + panel * w->panel_stride +
                   row * w->panel_width;
  c->ragged = columns < w->panel_width;
  c->filters = w->backward ? rows : columns;
  c->depth = w->backward ? columns : rows;
  c->filter_step = w->backward ? w->panel_width : 1;
  c->depth_step = w->backward ? 1 : w->panel_width;
  c->first_filter = group * conv->outputs + (w->backward ? row : column);

  // A window is (taps, inputs), where the weight has (inputs, taps).
  int64_t first = w->backward ? column : row, taps = conv->rows.taps * conv->columns.taps;
  int64_t tap = first / conv->inputs, input = first % conv->inputs;
  for (int64_t d = 0; d < c->depth; d++) {
    c->positions[d] = (input * conv->depth.taps + depth_tap) * taps + tap;
    if (++input < conv->inputs) continue;
    input = 0;
    tap++;
  }
}

// Copies a chunk of each blade from the weight to `cells`, or back.
GANN_INLINE void copy_chunk(const gann_plan *plan, const chunk *c, real *cells, real *weight,
                            bool to_weight) {
  const gann_convolution *conv = plan->conv;
  int64_t filter_size = conv->inputs * conv->depth.taps * conv->rows.taps * conv->columns.taps;
  int64_t planes = plan->weights.planes, depth = c->depth, depth_step = c->depth_step;
  bool whole_vectors = filter_size == conv->inputs && depth_step == 1 && depth % LANES == 0;
  for (int64_t blade = 0; blade < conv->algebra->blades; blade++) {
    for (int64_t f = 0; f < c->filters; f++) {
      real *filter =
          weight + (blade * conv->groups * conv->outputs + c->first_filter + f) * filter_size;
      real *cell = cells + blade * planes * c->length + f * c->filter_step;
      for (int64_t d = 0; whole_vectors && d < depth; d += LANES) {
        real *run = filter + c->positions[d];
        vec_store(to_weight ? run : cell + d, vec_load(to_weight ? cell + d : run));
      }
      for (int64_t plane = 0; !whole_vectors && plane < planes; plane++, cell += c->length) {
        _Pragma("GCC unroll 4") for (int64_t d = 0; d < depth; d++) {
          real *element = filter + c->positions[d] + plane, *copy = cell + d * depth_step;
          *(to_weight ? element : copy) = *(to_weight ? copy : element);
        }
      }
    }
  }
}

void GANN_VARIANT(gann_pack_weights)(const gann_plan *plan, team everyone, real *forms,
                                     const real *weight, real *scratch) {
  const gann_plan_role *role = &plan->roles[GANN_ROLE_W];
  const gann_plan_weights *w = &plan->weights;
  gann_span mine = share_of(everyone, (gann_span){0, chunk_count(plan)});
  for (int64_t index = mine.first; index < mine.end; index++) {
    chunk c;
    find_chunk(&c, plan, index);
    int64_t size = w->planes * c.length;
    real *to = forms + c.form_offset, *mixed = scratch + role->blades * size;
    if (c.ragged) memset(scratch, 0, role->blades * size * sizeof(real));
    copy_chunk(plan, &c, scratch, (real *)weight, false);
    if (!plan->winograd) {
      GANN_VARIANT(gann_apply_mix)(&role->spread, to, w->form_stride, scratch, size, size);
      continue;
    }
    GANN_VARIANT(gann_apply_mix)(&role->spread, mixed, size, scratch, size, size);
    for (int64_t form = 0; form < role->forms; form++) {
      GANN_VARIANT(gann_taps_to_points)
      (to + form * w->form_stride, plan->conv->groups * w->slot_stride, mixed + form * size,
       c.length, plan->conv->rows.taps);
    }
  }
}

static void add_copies(const gann_plan *plan, real *sums, int64_t length, int copies,
                       int64_t copy_stride) {
  const gann_plan_weights *w = &plan->weights;
  for (int64_t slot = 0; copies > 1 && slot < plan->slots; slot += plan->conv->groups) {
    for (int64_t form = 0; form < plan->roles[GANN_ROLE_W].forms; form++) {
      real *run = sums + slot * w->slot_stride + form * w->form_stride;
      for (int64_t i = 0; i < length; i += LANES) {
        vec total = vec_load(run + i);
        for (int copy = 1; copy < copies; copy++) total += vec_load(run + copy * copy_stride + i);
        vec_store(run + i, total);
      }
    }
  }
}

void GANN_VARIANT(gann_unpack_weights)(const gann_plan *plan, team everyone, real *weight,
                                       real *forms, int copies, int64_t copy_stride,
                                       real *scratch) {
  const gann_plan_role *role = &plan->roles[GANN_ROLE_W];
  const gann_plan_weights *w = &plan->weights;
  gann_span mine = share_of(everyone, (gann_span){0, chunk_count(plan)});
  for (int64_t index = mine.first; index < mine.end; index++) {
    chunk c;
    find_chunk(&c, plan, index);
    int64_t size = w->planes * c.length;
    real *from = forms + c.form_offset, *mixed = scratch + role->blades * size;
    add_copies(plan, from, c.length, copies, copy_stride);
    for (int64_t form = 0; plan->winograd && form < role->forms; form++) {
      GANN_VARIANT(gann_points_to_taps)
      (mixed + form * size, from + form * w->form_stride, plan->conv->groups * w->slot_stride,
       c.length, plan->conv->rows.taps);
    }
    GANN_VARIANT(gann_apply_mix)
    (&role->collect, scratch, size, plan->winograd ? mixed : from,
     plan->winograd ? size : w->form_stride, size);
    copy_chunk(plan, &c, scratch, weight, true);
  }
}
