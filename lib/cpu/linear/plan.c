// Chooses the tiles, the blocks and the division of labour of the scheme engine.
#include "cpu/linear/plan.h"

#include <string.h>

#include "core/memory.h"

enum {
  LINE_BYTES = 64,
  LEAST_BLOCK = 12,
  DEEP_BLOCK = 24,
  OWN_BLOCK_BYTES = 256 << 10,  // a thread's own block stays in the second
  SHARED_BLOCK_BYTES = 4 << 20, // and a shared one in the third
  MAX_COPIES_BYTES = 16 << 20,  // of the threads' own sums of the weight's gradient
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

static gann_status read_scheme(gann_plan *plan) {
  const gann_scheme *scheme = gann_conv_scheme(plan->conv);
  bool adjoint = plan->conv->adjoint;
  gann_role source[GANN_ROLES] = {adjoint ? GANN_ROLE_Y : GANN_ROLE_X, GANN_ROLE_W,
                                  adjoint ? GANN_ROLE_X : GANN_ROLE_Y};
  size_t bytes = 0;
  for (int role = 0; role < GANN_ROLES; role++) {
    size_t forms = scheme->forms[role], blades = scheme->blades[role];
    bytes += (2 * forms + blades + 3) * sizeof(int) + 2 * forms * blades * sizeof(gann_mix_term) +
             (scheme->product_count + 1) * sizeof(gann_form_product);
  }
  char *next = plan->tables = gann_alloc(1, bytes);
  if (!next) return GANN_NO_MEMORY;
  for (int role = 0; role < GANN_ROLES; role++) {
    read_role(&plan->roles[role], &next, scheme, source, role);
  }
  return GANN_OK;
}

static bool winograd_applies(const gann_convolution *conv) {
  return conv->rows.stride == 1 && conv->columns.stride == 1 &&
         conv->rows.taps == conv->columns.taps && (conv->rows.taps == 3 || conv->rows.taps == 5);
}

static int64_t tiles_along(const gann_conv_axis *axis, int64_t tile_size) {
  int64_t period = tile_size * axis->dilation;
  return axis->output / period * axis->dilation + gann_min(axis->output % period, axis->dilation);
}

static void cut_tiles(gann_plan *plan, bool winograd, gann_plan_machine machine) {
  const gann_convolution *conv = plan->conv;
  plan->winograd = winograd;
  plan->tile_size = winograd ? GANN_WINOGRAD_SPAN + 1 - conv->rows.taps : 1;
  plan->tile_span[0] = winograd ? GANN_WINOGRAD_SPAN : conv->rows.taps;
  plan->tile_span[1] = winograd ? GANN_WINOGRAD_SPAN : conv->columns.taps;
  plan->tile_rows = tiles_along(&conv->rows, plan->tile_size);
  plan->tile_columns = tiles_along(&conv->columns, plan->tile_size);
  plan->tiles = conv->batch * plan->tile_rows * plan->tile_columns;
  plan->slots = conv->groups * (winograd ? GANN_WINOGRAD_POINTS : 1);
  plan->x.width = conv->inputs * (winograd ? 1 : conv->rows.taps * conv->columns.taps);
  plan->y.width = conv->outputs;
  plan->x.pitch = gann_round_up(plan->x.width, machine.lanes);
  plan->y.pitch = gann_round_up(plan->y.width, machine.lanes);
}

// Processor cycles, roughly, for each vector that a role moves through its transforms.
static double cycles_to_move(const gann_plan *plan, gann_role role) {
  const gann_plan_role *r = &plan->roles[role];
  return r->blades * (plan->winograd ? 4.0 : 2.0) + (r->mixed ? 2.0 * r->forms : 0);
}

// The same for a whole forward pass, at two vector multiply-adds a cycle.
static double cycles_of(const gann_plan *plan, gann_plan_machine machine) {
  const gann_plan_role *w = &plan->roles[GANN_ROLE_W];
  double x_vectors = (double)plan->x.pitch / (double)machine.lanes;
  double y_vectors = (double)plan->y.pitch / (double)machine.lanes;
  double matrix_vectors = (double)plan->x.width * y_vectors;
  double products = w->starts[w->forms] * (matrix_vectors / 2 + y_vectors);
  double moves =
      x_vectors * cycles_to_move(plan, GANN_ROLE_X) + y_vectors * cycles_to_move(plan, GANN_ROLE_Y);
  double packing = 4 * w->forms * matrix_vectors;
  return (double)plan->slots * ((double)plan->tiles * (products + moves) + packing);
}

// Rows that are a multiple of many cache lines apart evict one another; one more line cures it.
static int64_t odd_lines(int64_t elements, int64_t many, gann_plan_machine machine) {
  int64_t line = LINE_BYTES / machine.element_bytes;
  return elements % (many * line) == 0 ? elements + line : elements;
}

static void lay_out_weights(gann_plan *plan, bool backward, gann_plan_machine machine) {
  gann_plan_weights *w = &plan->weights;
  const gann_plan_side *across = backward ? &plan->x : &plan->y;
  w->backward = backward;
  w->rows = backward ? plan->y.width : plan->x.width;
  w->columns = across->width;
  w->panel_width = gann_min(across->pitch, machine.panel_width);
  w->panels = gann_ceil_div(across->pitch, w->panel_width);
  w->panel_stride = w->rows * w->panel_width;
  w->form_stride = w->panels * w->panel_stride;
  w->slot_stride = odd_lines(plan->roles[GANN_ROLE_W].forms * w->form_stride, 4, machine);
  w->size = plan->slots * w->slot_stride;
  w->planes = plan->winograd ? plan->conv->rows.taps * plan->conv->columns.taps : 1;
  w->chunk = gann_min(w->rows, plan->winograd ? 8 : 64);
}

static void divide_labour(gann_plan *plan, const gann_conv_grads *grads,
                          gann_plan_machine machine) {
  // Overlapping windows add to the same cells of x's gradient, so an image has one owner.
  plan->unit = grads && grads->x ? plan->tile_rows * plan->tile_columns : 1;
  int64_t units = plan->tiles / plan->unit;
  int64_t weight_bytes = plan->weights.size * machine.element_bytes;
  // Weights that do not stay in cache are read once a block, which must pay for that.
  int64_t least_block = weight_bytes > OWN_BLOCK_BYTES ? DEEP_BLOCK : LEAST_BLOCK;

  bool uneven = 4 * gann_round_up(units, plan->threads) > 5 * units;
  bool few_tiles = plan->tiles < least_block * plan->threads;
  bool many_copies = grads && grads->weight && weight_bytes * plan->threads > MAX_COPIES_BYTES;
  bool together = plan->threads > 1 && (uneven || few_tiles || many_copies);
  plan->sharing = !together                                   ? GANN_SHARE_BLOCKS
                  : plan->slots >= 2 * (int64_t)plan->threads ? GANN_SHARE_SLOTS
                                                              : GANN_SHARE_PANELS;

  int64_t tile_bytes =
      plan->slots * machine.element_bytes *
      (plan->conv->x_blades * plan->x.tile_stride + plan->conv->y_blades * plan->y.tile_stride);
  int64_t budget = together ? SHARED_BLOCK_BYTES : OWN_BLOCK_BYTES;
  plan->block = gann_min(plan->tiles, gann_max(least_block, budget / tile_bytes / 12 * 12));
}

static void lay_out_block(gann_plan_side *side, int64_t block, int blades,
                          gann_plan_machine machine) {
  side->blade_stride = odd_lines(block * side->tile_stride, 8, machine);
  side->slot_stride = odd_lines(blades * side->blade_stride, 2, machine);
}

gann_status gann_plan_new(gann_plan *plan, const gann_convolution *conv,
                          const gann_conv_grads *grads_or_null, gann_plan_machine machine) {
  plan->conv = conv;
  GANN_TRY(read_scheme(plan));

  cut_tiles(plan, false, machine);
  double cycles = cycles_of(plan, machine);
  if (winograd_applies(conv)) {
    cut_tiles(plan, true, machine);
    if (cycles_of(plan, machine) < cycles) {
      cycles = cycles_of(plan, machine);
    } else {
      cut_tiles(plan, false, machine);
    }
  }
  plan->threads = gann_threads_for((int64_t)(cycles < 1e15 ? cycles : 1e15));

  // Windows are copied in whole vectors, and the last of them may reach past the row.
  bool overruns = plan->x.width > conv->inputs && conv->inputs % machine.lanes != 0;
  plan->x.tile_stride = odd_lines(plan->x.pitch + (overruns ? machine.lanes : 0), 8, machine);
  plan->y.tile_stride = odd_lines(plan->y.pitch, 8, machine);
  lay_out_weights(plan, grads_or_null != NULL, machine);
  divide_labour(plan, grads_or_null, machine);
  lay_out_block(&plan->x, plan->block, conv->x_blades, machine);
  lay_out_block(&plan->y, plan->block, conv->y_blades, machine);
  return GANN_OK;
}

void gann_plan_release(gann_plan *plan) { gann_free(plan->tables); }
