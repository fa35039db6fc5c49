// Chooses the scheme engine's tiles, its block size and how its threads divide the work.
#include "cpu/linear/plan.h"

#include <math.h>

#include "core/memory.h"

enum {
  LINE_BYTES = 64,
  FIRST_LEVEL_BYTES = 24 << 10,   // of that cache, for a slot's blades and forms
  SECOND_LEVEL_BYTES = 384 << 10, // of that one, for a block, and as much for the weights
  LARGEST_BLOCK_BYTES = 6 << 20,
  MOST_INTEGER_TERMS = 1024,
  CACHED_FORM_BYTES = 8 << 20,
  // Each range sums the weight's gradient in a copy of its own. Below the first limit on a copy,
  // extra ranges balance the load. Past the second, on all copies, threads divide the channels.
  CHEAP_COPY_BYTES = 512 << 10,
  MOST_COPIES_BYTES = 64 << 20,
};

static int64_t tiles_along(const gann_conv_axis *axis, int64_t tile_size) {
  int64_t period = tile_size * axis->dilation;
  return axis->output / period * axis->dilation + gann_min(axis->output % period, axis->dilation);
}

// A Winograd tile reads a square of x with `span` cells a side, each of which gives one point. A
// span of 0 stands for windows.
static void cut_tiles(gann_plan *plan, int64_t span) {
  const gann_convolution *conv = plan->conv;
  const bool winograd = plan->winograd = span > 0;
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
  plan->slots = winograd ? span * span : 1;
}

static void cut_channels(gann_plan *plan, int64_t cuts, gann_plan_machine machine) {
  const gann_convolution *conv = plan->conv;
  int64_t inputs = conv->inputs / (plan->backward ? cuts : 1);
  int64_t outputs = conv->outputs / (plan->backward ? 1 : cuts);
  int64_t taps = plan->winograd ? 1 : conv->rows.taps * conv->columns.taps;
  // Where a row of taps is one run of x, it need not pad each tap.
  bool joins = taps > 1 && inputs % machine.lanes != 0 && inputs == conv->groups * conv->inputs &&
               conv->columns.dilation == 1;
  int64_t run = joins ? conv->columns.taps : 1;
  plan->cuts = cuts;
  plan->x = (gann_plan_side){inputs, taps / run, run * inputs,
                             taps / run * gann_ceil_div(run * inputs, machine.lanes)};
  plan->y = (gann_plan_side){outputs, 1, outputs, gann_ceil_div(outputs, machine.lanes)};

  // Rounding pays on rows of several vectors, or where the weights are read for few tiles. The
  // error of integers grows with the depth.
  const gann_plan_side *along = plan->backward ? &plan->y : &plan->x;
  const gann_plan_side *across = plan->backward ? &plan->x : &plan->y;
  bool rounds = machine.may_round && !gann_has_depth(conv) && 2 * plan->x.width >= machine.lanes &&
                along->vectors >= 2 && (across->vectors >= 2 || plan->tiles <= 32) &&
                !(plan->winograd && along->width > MOST_INTEGER_TERMS);
  plan->factors = !rounds ? GANN_EXACT : plan->winograd ? GANN_INT16 : GANN_BFLOAT16;
}

// The vectors in one form of the weights, of one slice and slot.
static double form_vectors(const gann_plan *plan) {
  int64_t vectors = plan->backward ? plan->y.width * plan->x.vectors
                                   : plan->x.segments * plan->x.width * plan->y.vectors;
  return (double)(plan->conv->depth.taps * vectors) * (plan->factors == GANN_EXACT ? 1 : 0.5);
}

static double weight_vectors(const gann_plan *plan) {
  return (double)(plan->slots * plan->scheme->forms[GANN_ROLE_W]) * form_vectors(plan);
}

// For one tile of one slice. The costs are measured, in cycles per vector, on a processor that does
// two vector multiply-adds a cycle. A backward pass has two products to three transforms.
static double tile_cycles(const gann_plan *plan) {
  const gann_convolution *conv = plan->conv;
  const gann_scheme *scheme = plan->scheme;
  double x_vectors = (double)plan->x.vectors, y_vectors = (double)plan->y.vectors;
  double across = plan->backward ? x_vectors : y_vectors;
  bool mixed = scheme != gann_conv_table_scheme(conv);
  double multiply_add = across == 1 ? 0.62 : 0.55, move = plan->winograd ? 5 : 3, mix = 2;
  double rounding = plan->factors == GANN_EXACT ? 0 : x_vectors + y_vectors;
  double products = scheme->product_count * (multiply_add * form_vectors(plan) + across + rounding);
  return (double)plan->slots *
         ((plan->backward ? 4.0 / 3 : 1) * products +
          move * (conv->x_blades * x_vectors + conv->y_blades * y_vectors) +
          (mixed ? mix * scheme->forms[GANN_ROLE_X] * (x_vectors + y_vectors) : 0));
}

// Weights are transposed, then written and read as forms: from memory, if they are many.
static double cycles_of(const gann_plan *plan, gann_plan_machine machine) {
  const gann_convolution *conv = plan->conv;
  double weights = (double)(conv->algebra->blades * conv->groups * conv->outputs) *
                   (double)(conv->inputs * conv->depth.taps * conv->rows.taps * conv->columns.taps);
  double forms = (double)conv->groups * weight_vectors(plan);
  bool cached = forms * (double)(machine.lanes * machine.element_bytes) < CACHED_FORM_BYTES;
  // Scaling a few rows to integers takes as long as scaling eight.
  double tiles = (double)gann_round_up(plan->tiles, plan->factors == GANN_INT16 ? 8 : 4);
  return (double)conv->groups * tiles * tile_cycles(plan) + 0.5 * weights +
         (cached ? 5 : 15) * forms;
}

// Picks the cheapest scheme and tiles, and returns their cycles.
static double choose_method(gann_plan *plan, bool direct, gann_plan_machine machine) {
  const gann_scheme *schemes[] = {gann_conv_table_scheme(plan->conv), gann_conv_scheme(plan->conv)};
  const gann_scheme *best_scheme = schemes[0];
  int scheme_count = direct || schemes[1] == schemes[0] ? 1 : 2;
  // The span of 4 takes more products, but suits few tiles: its weights are under half the size.
  int64_t taps = plan->conv->rows.taps, spans[] = {0, taps == 2 ? 5 : 6, 4}, best_span = 0;
  int span_count = direct || !gann_suits_winograd(plan->conv) ? 1 : taps == 3 ? 3 : 2;
  double least = INFINITY;
  for (int s = gann_has_depth(plan->conv); s < span_count; s++) {
    cut_tiles(plan, spans[s]);
    cut_channels(plan, 1, machine);
    for (int n = 0; n < scheme_count; n++) {
      plan->scheme = schemes[n];
      double cycles = cycles_of(plan, machine);
      if (cycles >= least) continue;
      least = cycles;
      best_scheme = schemes[n];
      best_span = spans[s];
    }
  }
  plan->scheme = best_scheme;
  plan->shortcuts = best_span > 0 || best_scheme != schemes[0];
  cut_tiles(plan, best_span);
  return least;
}

double gann_plan_cycles(const gann_convolution *conv, gann_plan_machine machine) {
  return choose_method(&(gann_plan){.conv = conv}, false, machine);
}

// Divides the threads between `shares` of the slices and ranges of tiles. Returns the cycles of the
// busiest, or infinity if the channels do not divide so.
static double divide_by(gann_plan *plan, int shares, gann_plan_machine machine) {
  const gann_convolution *conv = plan->conv;
  int64_t cuts = gann_ceil_div(shares, conv->groups), units = plan->tiles / plan->unit;
  if ((plan->backward ? conv->inputs : conv->outputs) % cuts != 0) return INFINITY;
  if (cuts > 1 && plan->images != conv) return INFINITY;
  cut_channels(plan, cuts, machine);
  plan->shares = shares;
  plan->ranges = (int)gann_min(units, plan->threads / shares);
  double tiles = (double)gann_round_up(gann_ceil_div(units, plan->ranges) * plan->unit, 4);
  // Each range reads the weights, and sums their gradient. With shares, cores exchange the images.
  double traffic = (plan->backward ? 12 : 4) * weight_vectors(plan);
  double cell_vectors = (double)(conv->x_blades * conv->inputs + conv->y_blades * conv->outputs) /
                        (double)machine.lanes;
  double exchange = shares > 1 ? 8 * (double)(plan->tile_size * plan->tile_size) * cell_vectors : 0;
  double copies_bytes = weight_vectors(plan) * (double)(plan->ranges * gann_slices(plan)) *
                        (double)(machine.lanes * machine.element_bytes);
  double excess = plan->backward && plan->ranges > 1 ? copies_bytes / MOST_COPIES_BYTES : 0;
  return fmax(1, excess) * (double)gann_ceil_div(gann_slices(plan), shares) *
         (tiles * (tile_cycles(plan) + exchange) + traffic);
}

static void divide_work(gann_plan *plan, gann_plan_machine machine) {
  int best = 1;
  double least = INFINITY;
  for (int shares = 1; shares <= plan->threads; shares++) {
    double cycles = divide_by(plan, shares, machine);
    if (cycles >= least) continue;
    least = cycles;
    best = shares;
  }
  divide_by(plan, best, machine);
}

// Slots that are an even number of cache lines apart crowd into the same cache sets.
static gann_plan_weights lay_out_weights(const gann_plan *plan, gann_factors factors,
                                         gann_plan_machine machine) {
  int64_t depth_vectors = plan->backward ? plan->y.vectors : plan->x.vectors;
  int64_t line = LINE_BYTES / machine.element_bytes;
  gann_plan_weights w = {.rows = machine.lanes *
                                 (factors == GANN_EXACT ? depth_vectors : (depth_vectors + 1) / 2),
                         .vectors = plan->backward ? plan->x.vectors : plan->y.vectors};
  w.vector_stride = (w.rows + (factors == GANN_INT16)) * machine.lanes;
  w.form_stride = w.vectors * w.vector_stride;
  w.slot_stride = (gann_ceil_div(plan->roles[GANN_ROLE_W].forms * w.form_stride, line) | 1) * line;
  w.tap_stride = plan->slots * w.slot_stride;
  w.slice_stride = plan->conv->depth.taps * w.tap_stride;
  w.size = gann_slices(plan) * w.slice_stride;
  return w;
}

static int64_t forms_in_use(const gann_plan_role *role) { return role->blades + role->spare_rows; }

// Weights that do not stay in cache are read once a block, so a block needs enough tiles to
// amortise them. Otherwise it is the block that should stay there.
static int64_t block_tiles(const gann_plan *plan, gann_plan_machine machine) {
  int64_t vector_bytes = machine.lanes * machine.element_bytes;
  int64_t slot_bytes = vector_bytes * (forms_in_use(&plan->roles[GANN_ROLE_X]) * plan->x.vectors +
                                       forms_in_use(&plan->roles[GANN_ROLE_Y]) * plan->y.vectors);
  int64_t tile_bytes = slot_bytes + (plan->slots - 1) * vector_bytes *
                                        (plan->conv->x_blades * plan->x.vectors +
                                         plan->conv->y_blades * plan->y.vectors);
  int64_t weight_bytes = plan->weights.slice_stride * machine.element_bytes;
  int64_t tiles = gann_min(FIRST_LEVEL_BYTES / slot_bytes, SECOND_LEVEL_BYTES / tile_bytes);
  int64_t least = !plan->winograd ? 64 : weight_bytes <= SECOND_LEVEL_BYTES ? 16 : 32;
  if (plan->backward && plan->winograd)
    least *= 2; // the tiles are the depth of the weight's gradient
  tiles = gann_max(gann_max(least, 12 * plan->halo), gann_min(tiles, 128));
  return gann_max(16, gann_min(tiles, LARGEST_BLOCK_BYTES / tile_bytes) / 16 * 16);
}

gann_status gann_plan_new(gann_plan *plan, const gann_convolution *conv,
                          const gann_convolution *images, const gann_conv_grads *grads_or_null,
                          bool direct, gann_plan_machine machine) {
  plan->conv = conv;
  plan->images = images;
  plan->backward = grads_or_null != NULL;
  double cycles = choose_method(plan, direct, machine);
  GANN_TRY(gann_read_scheme(plan->roles, &plan->tables, plan->scheme, plan->conv->adjoint));
  plan->threads = gann_conv_threads(conv, cycles);
  // Overlapping windows add to the same cells of x's gradient, so an image has one owner.
  bool overlaps = grads_or_null && grads_or_null->x && !gann_windows_pave(plan);
  plan->unit = overlaps ? plan->tiles / conv->batch : 1;
  divide_work(plan, machine);
  plan->weights = lay_out_weights(plan, GANN_EXACT, machine);
  plan->rounded = lay_out_weights(plan, plan->factors, machine);
  plan->block = block_tiles(plan, machine);

  // Several tasks for each thread let the others take over from one that is delayed.
  int64_t turns =
      gann_min(plan->tiles / plan->unit, plan->tiles / (4 * plan->block)) / plan->ranges;
  if (grads_or_null && grads_or_null->weight)
    turns = gann_min(turns, CHEAP_COPY_BYTES / (plan->weights.size * machine.element_bytes));
  if (plan->threads > 1) plan->ranges *= (int)gann_max(1, gann_min(turns, 8));
  int64_t longest_range = gann_ceil_div(plan->tiles / plan->unit, plan->ranges) * plan->unit;
  plan->block = gann_min(plan->block, gann_round_up(longest_range, 16));
  return GANN_OK;
}

void gann_plan_release(gann_plan *plan) { gann_free(plan->tables); }
