// Chooses the scheme engine's tile size, its block size and how its threads divide the work.
#include "cpu/linear/plan.h"

#include <math.h>
#include <string.h>

#include "core/memory.h"

enum {
  LINE_BYTES = 64,
  OWN_BLOCK_BYTES = 256 << 10,  // a thread's own block stays in the second-level cache
  SHARED_BLOCK_BYTES = 4 << 20, // and a shared one in the third
  CACHED_FORM_BYTES = 8 << 20,
  // Each part sums the weight's gradient in a copy of its own. Past the first limit on those
  // copies, threads share one. Below the second, extra parts balance the load.
  MAX_COPIES_BYTES = 16 << 20,
  CHEAP_COPIES_BYTES = 4 << 20,
};

static void *take(char **next, size_t count, size_t item_size) {
  void *items = *next;
  *next += count * item_size;
  return items;
}

static gann_mix sparse_mix(char **next, const float *dense, int rows, int64_t row_stride,
                           int columns, int64_t column_stride) {
  gann_mix mix = {rows, take(next, rows + 1, sizeof(int)), NULL};
  mix.terms = (gann_mix_term *)*next;
  int count = 0;
  for (int row = 0; row < rows; row++) {
    mix.starts[row] = count;
    for (int column = 0; column < columns; column++) {
      float factor = dense[row * row_stride + column * column_stride];
      if (factor != 0) mix.terms[count++] = (gann_mix_term){column, factor};
    }
  }
  mix.starts[rows] = count;
  take(next, count, sizeof(gann_mix_term));
  return mix;
}

static bool is_identity(const float *dense, int rows, int columns) {
  for (int n = 0; n < rows * columns; n++) {
    if (dense[n] != (n / columns == n % columns ? 1.0F : 0.0F)) return false;
  }
  return rows == columns;
}

// Fills in `role`, which is the scheme's role `source[role]`.
static void read_role(gann_plan_role *out, char **next, const gann_scheme *scheme,
                      const gann_role source[GANN_ROLES], int role) {
  int blades = scheme->blades[source[role]], forms = scheme->forms[source[role]];
  const float *dense = scheme->mixes[source[role]];
  *out = (gann_plan_role){.blades = blades, .forms = forms};
  out->mixed = !is_identity(dense, forms, blades);
  out->spread = sparse_mix(next, dense, forms, blades, blades, 1);
  out->collect = sparse_mix(next, dense, blades, 1, forms, blades);

  // A counting sort, which leaves each form's count at the start of its products.
  out->starts = take(next, forms + 1, sizeof(int));
  out->products = take(next, gann_round_up(scheme->product_count, 2), sizeof(gann_form_product));
  memset(out->starts, 0, (forms + 1) * sizeof(int));
  for (int n = 0; n < scheme->product_count; n++) {
    out->starts[scheme->products[n].form[source[role]]]++;
  }
  for (int form = 0; form < forms; form++) out->starts[form + 1] += out->starts[form];
  for (int n = scheme->product_count - 1; n >= 0; n--) {
    const int16_t *form = scheme->products[n].form;
    out->products[--out->starts[form[source[role]]]] =
        (gann_form_product){{form[source[0]], form[source[1]], form[source[2]]}};
  }
}

gann_status gann_read_scheme(gann_plan_role roles[GANN_ROLES], void **tables,
                             const gann_scheme *scheme, bool adjoint) {
  gann_role source[GANN_ROLES] = {adjoint ? GANN_ROLE_Y : GANN_ROLE_X, GANN_ROLE_W,
                                  adjoint ? GANN_ROLE_X : GANN_ROLE_Y};
  size_t bytes = 0;
  for (int role = 0; role < GANN_ROLES; role++) {
    size_t forms = scheme->forms[role], blades = scheme->blades[role];
    bytes += (2 * forms + blades + 3) * sizeof(int) + 2 * forms * blades * sizeof(gann_mix_term) +
             (scheme->product_count + 1) * sizeof(gann_form_product);
  }
  char *next = *tables = gann_alloc(1, bytes);
  if (!next) return GANN_NO_MEMORY;
  for (int role = 0; role < GANN_ROLES; role++) {
    read_role(&roles[role], &next, scheme, source, role);
  }
  return GANN_OK;
}

static int64_t tiles_along(const gann_conv_axis *axis, int64_t tile_size) {
  int64_t period = tile_size * axis->dilation;
  return axis->output / period * axis->dilation + gann_min(axis->output % period, axis->dilation);
}

static void cut_tiles(gann_plan *plan, bool winograd, gann_plan_machine machine) {
  const gann_convolution *conv = plan->conv;
  plan->winograd = winograd;
  int64_t span = gann_winograd_span(conv->rows.taps);
  plan->tile_size = winograd ? span + 1 - conv->rows.taps : 1;
  plan->tile_span[0] = winograd ? span : conv->rows.taps;
  plan->tile_span[1] = winograd ? span : conv->columns.taps;
  plan->tile_rows = tiles_along(&conv->rows, plan->tile_size);
  plan->tile_columns = tiles_along(&conv->columns, plan->tile_size);
  // The zeros before one stack's planes are also those after the last stack's.
  const gann_conv_axis *depth = &conv->depth;
  plan->halo = (depth->taps - 1) * depth->dilation;
  plan->stack = gann_max(depth->input + depth->padding,
                         depth->output + gann_max(plan->halo - depth->padding, 0));
  plan->tiles = conv->batch * plan->tile_rows * plan->tile_columns * plan->stack;
  plan->slots = conv->groups * (winograd ? span * span : 1);
  plan->x.width = conv->inputs * (winograd ? 1 : conv->rows.taps * conv->columns.taps);
  plan->y.width = conv->outputs;
  plan->x.pitch = gann_round_up(plan->x.width, machine.lanes);
  plan->y.pitch = gann_round_up(plan->y.width, machine.lanes);
}

// The costs are measured, in cycles per vector, on a processor that does two vector
// multiply-adds a cycle. A backward pass has two products to three transforms.
static double cycles_of(const gann_plan *plan, gann_plan_machine machine) {
  const gann_convolution *conv = plan->conv;
  const gann_scheme *scheme = plan->scheme;
  double x_vectors = (double)plan->x.pitch / (double)machine.lanes;
  double y_vectors = (double)plan->y.pitch / (double)machine.lanes;
  double across = plan->weights.backward ? x_vectors : y_vectors;
  double matrix_vectors = (double)conv->depth.taps * across *
                          (double)(plan->weights.backward ? plan->y.width : plan->x.width);
  bool mixed = scheme != gann_conv_table_scheme(conv);

  double multiply_add = across == 1 ? 0.7 : 0.55, move = plan->winograd ? 5 : 3, mix = 3;
  double products = scheme->product_count * (multiply_add * matrix_vectors + across);
  double tile = (plan->weights.backward ? 4.0 / 3 : 1) * products +
                move * (conv->x_blades * x_vectors + conv->y_blades * y_vectors) +
                (mixed ? mix * scheme->forms[GANN_ROLE_X] * (x_vectors + y_vectors) : 0);

  // Weights are gathered one by one, then written and read as forms: from memory, if they are many.
  double weights = (double)(conv->algebra->blades * conv->groups * conv->outputs) *
                   (double)(conv->inputs * conv->depth.taps * conv->rows.taps * conv->columns.taps);
  double forms = (double)plan->slots * scheme->forms[GANN_ROLE_W] * matrix_vectors;
  bool cached = forms * (double)(machine.lanes * machine.element_bytes) < CACHED_FORM_BYTES;
  return (double)plan->slots * (double)plan->tiles * tile + 1.5 * weights +
         (cached ? 5 : 15) * forms;
}

// Picks the cheapest scheme and tiles, and returns their cycles.
static double choose_method(gann_plan *plan, bool direct, gann_plan_machine machine) {
  const gann_scheme *schemes[] = {gann_conv_table_scheme(plan->conv), gann_conv_scheme(plan->conv)};
  const gann_scheme *best_scheme = schemes[0];
  int scheme_count = direct || schemes[1] == schemes[0] ? 1 : 2;
  bool best_winograd = false;
  double least = INFINITY;
  for (int winograd = gann_has_depth(plan->conv);
       winograd <= (!direct && gann_suits_winograd(plan->conv)); winograd++) {
    cut_tiles(plan, winograd, machine);
    for (int n = 0; n < scheme_count; n++) {
      plan->scheme = schemes[n];
      double cycles = cycles_of(plan, machine);
      if (cycles >= least) continue;
      least = cycles;
      best_scheme = schemes[n];
      best_winograd = winograd;
    }
  }
  plan->scheme = best_scheme;
  plan->shortcuts = best_winograd || best_scheme != schemes[0];
  cut_tiles(plan, best_winograd, machine);
  return least;
}

double gann_plan_cycles(const gann_convolution *conv, gann_plan_machine machine) {
  return choose_method(&(gann_plan){.conv = conv}, false, machine);
}

// Rows that are a multiple of `many` cache lines apart fall in the same cache sets and evict one
// another, so such a stride is padded by a line.
static int64_t odd_lines(int64_t elements, int64_t many, gann_plan_machine machine) {
  int64_t line = LINE_BYTES / machine.element_bytes;
  return elements % (many * line) == 0 ? elements + line : elements;
}

static void lay_out_weights(gann_plan *plan, gann_plan_machine machine) {
  gann_plan_weights *w = &plan->weights;
  bool backward = w->backward;
  const gann_plan_side *across = backward ? &plan->x : &plan->y;
  w->rows = backward ? plan->y.width : plan->x.width;
  w->columns = across->width;
  w->panel_width = gann_min(across->pitch, machine.panel_width);
  w->panels = gann_ceil_div(across->pitch, w->panel_width);
  w->panel_stride = w->rows * w->panel_width;
  w->form_stride = w->panels * w->panel_stride;
  w->slot_stride = odd_lines(plan->roles[GANN_ROLE_W].forms * w->form_stride, 4, machine);
  w->tap_stride = plan->slots * w->slot_stride;
  w->size = plan->conv->depth.taps * w->tap_stride;
  w->planes = plan->winograd ? plan->conv->rows.taps * plan->conv->columns.taps : 1;
  w->chunk = gann_min(w->rows, plan->winograd ? 8 : 64);
}

// Weights that do not stay in cache are read once a block, so a block needs enough tiles to
// amortise them.
static int64_t least_tiles(const gann_plan *plan, gann_plan_machine machine) {
  if (plan->weights.size * machine.element_bytes <= OWN_BLOCK_BYTES) return 12;
  if (plan->winograd) return 24;
  return plan->weights.form_stride * machine.element_bytes <= 4L * OWN_BLOCK_BYTES ? 48 : 144;
}

static void divide_work(gann_plan *plan, const gann_conv_grads *grads, gann_plan_machine machine) {
  // Overlapping windows add to the same cells of x's gradient, so an image has one owner.
  plan->unit = grads && grads->x ? plan->tiles / plan->conv->batch : 1;
  int64_t units = plan->tiles / plan->unit, threads = plan->threads;
  int64_t weight_bytes = plan->weights.size * machine.element_bytes;
  int64_t copies_bytes = grads && grads->weight ? weight_bytes * threads : 1;
  int64_t least_block = least_tiles(plan, machine);
  bool streams_sums = grads && grads->weight && weight_bytes > 2L * OWN_BLOCK_BYTES;

  bool uneven = 4 * gann_round_up(units, threads) > 5 * units;
  bool together = threads > 1 && (uneven || plan->tiles < least_block * threads ||
                                  copies_bytes > MAX_COPIES_BYTES);
  plan->sharing = !together                    ? GANN_SHARE_BLOCKS
                  : plan->slots >= 2 * threads ? GANN_SHARE_SLOTS
                                               : GANN_SHARE_PANELS;

  int64_t tile_bytes =
      plan->slots * machine.element_bytes *
      (plan->conv->x_blades * plan->x.tile_stride + plan->conv->y_blades * plan->y.tile_stride);
  if (streams_sums) least_block *= 2; // they are written as well as read
  if (!plan->winograd) least_block = gann_max(least_block, 96 / plan->roles[GANN_ROLE_X].forms);
  least_block = gann_max(least_block, 12 * plan->halo);
  // Without Winograd there is one slot per group, so the whole block is in use at once and must be
  // smaller.
  int64_t budget = together ? SHARED_BLOCK_BYTES : OWN_BLOCK_BYTES / (plan->winograd ? 1 : 8);
  plan->block = gann_min(plan->tiles, gann_max(least_block, budget / tile_bytes / 12 * 12));

  // Several parts for each thread let the others take over from one that is delayed.
  int64_t turns = gann_min(units, plan->tiles / (4 * plan->block)) / threads;
  turns = gann_max(1, gann_min(gann_min(turns, 16), CHEAP_COPIES_BYTES / copies_bytes));
  plan->parts = together || threads == 1 ? 1 : (int)(turns * threads);
}

static void lay_out_block(gann_plan_side *side, int64_t block, int blades,
                          gann_plan_machine machine) {
  side->blade_stride = odd_lines(block * side->tile_stride, 8, machine);
  side->slot_stride = odd_lines(blades * side->blade_stride, 2, machine);
}

gann_status gann_plan_new(gann_plan *plan, const gann_convolution *conv,
                          const gann_conv_grads *grads_or_null, bool direct,
                          gann_plan_machine machine) {
  plan->conv = conv;
  plan->weights.backward = grads_or_null != NULL;
  double cycles = choose_method(plan, direct, machine);
  GANN_TRY(gann_read_scheme(plan->roles, &plan->tables, plan->scheme, plan->conv->adjoint));
  plan->threads = gann_threads_for((int64_t)(cycles < 1e15 ? cycles : 1e15));

  // Windows are copied in whole vectors, and the last of them may reach past the row.
  bool overruns = plan->x.width > conv->inputs && conv->inputs % machine.lanes != 0;
  int64_t reach = plan->x.width + (overruns ? machine.lanes - 1 : 0);
  plan->x.tile_stride = odd_lines(gann_round_up(reach, machine.lanes), 8, machine);
  plan->y.tile_stride = odd_lines(plan->y.pitch, 8, machine);
  lay_out_weights(plan, machine);
  divide_work(plan, grads_or_null, machine);
  lay_out_block(&plan->x, plan->block + plan->halo, conv->x_blades, machine);
  lay_out_block(&plan->y, plan->block + plan->halo, conv->y_blades, machine);
  return GANN_OK;
}

void gann_plan_release(gann_plan *plan) { gann_free(plan->tables); }
