// The scheme engine. A block of tiles goes through three stages while it is in cache: it is read
// from x and transformed, multiplied with the weights, and transformed back and written to y. The
// backward pass runs the transposes of the same stages.
#include "cpu/linear/engine.h"

#include <omp.h>

#include "core/memory.h"
#include "cpu/linear/packing.h"

// One call of a kernel. Pointers are NULL for what it does not use.
typedef struct job {
  const gann_plan *plan;
  const tiling *tiling;
  const gann_tensor *weight;
  const real *x, *bias;
  real *y;
  output_gradient gradient;
  real *grad_x, *grad_weight, *grad_bias;

  int *parts_taken;
  real *weight_forms;
  struct buffers {
    real *data;
    int64_t size; // of each; there is one for each thread, team or part
  } weight_sums, x_rows, y_rows, x_forms, y_forms, scratch, bias_sums, bias_totals;
} job;

// A thread. Its team, with which it shares its blocks, is itself or everyone.
typedef struct worker {
  const job *job;
  team everyone, team;
  int part;        // that the team is working on
  gann_span tiles; // of that part
  block block;
  lookahead ahead;
  magnitude peaks[GANN_ROLES]; // of what it has read from x and from y's gradient
} worker;

static real *buffer_of(struct buffers all, int owner) { return all.data + owner * all.size; }

static void start_worker(worker *w, const job *j, team everyone) {
  const gann_plan *plan = j->plan;
  const team alone = {0, 1};
  int block_owner = plan->sharing == GANN_SHARE_BLOCKS ? everyone.member : 0;
  int forms_owner = plan->sharing == GANN_SHARE_PANELS ? 0 : everyone.member;
  w->job = j;
  w->everyone = everyone;
  w->team = plan->sharing == GANN_SHARE_BLOCKS ? alone : everyone;
  w->part = -1;
  w->peaks[GANN_ROLE_X] = w->peaks[GANN_ROLE_Y] = 0;
  w->block = (block){.plan = plan,
                     .slot_team = plan->sharing == GANN_SHARE_SLOTS ? everyone : alone,
                     .panel_team = plan->sharing == GANN_SHARE_PANELS ? everyone : alone,
                     .x = buffer_of(j->x_rows, block_owner),
                     .y = buffer_of(j->y_rows, block_owner),
                     .x_forms = buffer_of(j->x_forms, forms_owner),
                     .y_forms = buffer_of(j->y_forms, forms_owner),
                     .weight_forms = j->weight_forms,
                     .ahead = &w->ahead};
}

// Claims the next part. The result does not depend on which team gets it.
static bool take_part(worker *w) {
  const job *j = w->job;
  const gann_plan *plan = j->plan;
  w->part =
      w->team.size > 1 ? w->part + 1 : __atomic_fetch_add(j->parts_taken, 1, __ATOMIC_RELAXED);
  if (w->part >= plan->parts) return false;
  gann_span units = gann_share((gann_span){0, plan->tiles / plan->unit}, w->part, plan->parts);
  w->tiles = (gann_span){units.first * plan->unit, units.end * plan->unit};
  w->block.weight_sums = j->grad_weight ? buffer_of(j->weight_sums, w->part) : NULL;
  return true;
}

// Queues a prefetch of the elements of a tensor that some tiles touch, estimated as an even share
// of it.
static void look_ahead(worker *w, const real *data_or_null, gann_role role, gann_span tiles) {
  const gann_plan *plan = w->job->plan;
  const gann_convolution *conv = plan->conv;
  tiles = share_of(
      w->team, (gann_span){gann_min(tiles.first, w->tiles.end), gann_min(tiles.end, w->tiles.end)});
  if (!data_or_null || tiles.first == tiles.end || gann_has_depth(conv)) return;
  int64_t size = role == GANN_ROLE_X
                     ? conv->batch * conv->rows.input * conv->columns.input * conv->inputs
                     : gann_output_cells(conv) * conv->outputs;
  size *= conv->groups;
  double per_tile = (double)size / (double)plan->tiles;
  int64_t first = (int64_t)(per_tile * (double)tiles.first);
  int64_t end = (int64_t)(per_tile * (double)tiles.end);
  for (int64_t blade = 0; blade < plan->roles[role].blades; blade++, w->ahead.count++) {
    w->ahead.runs[w->ahead.count].next = (const char *)(data_or_null + blade * size + first);
    w->ahead.runs[w->ahead.count].end = (const char *)(data_or_null + blade * size + end);
    w->ahead.lines += (end - first) * (int64_t)sizeof(real) / 64;
  }
}

// Moves on to the team's block that begins at `first`. The last two share their tiles evenly.
static gann_span begin_block(worker *w, int64_t first) {
  const job *j = w->job;
  int64_t left = w->tiles.end - first, most = j->plan->block;
  int64_t count = left <= most ? left : gann_min(most, (left + 1) / 2);
  w->block.tiles = count;
  w->block.first = first == w->tiles.first;

  // Prefetches what this block writes and the next one reads. A Winograd tile covers several image
  // rows, so it touches memory about one row of tiles ahead of its even share.
  int64_t reach = first + (j->plan->winograd ? j->plan->tile_columns : 0);
  gann_span written = {reach, reach + count}, read = {reach + count, reach + 2 * count};
  w->ahead.count = 0;
  w->ahead.lines = 0;
  look_ahead(w, j->x, GANN_ROLE_X, read);
  look_ahead(w, j->gradient.grad, GANN_ROLE_Y, read);
  look_ahead(w, j->gradient.y, GANN_ROLE_Y, read);
  look_ahead(w, j->y, GANN_ROLE_Y, written);
  look_ahead(w, j->grad_x, GANN_ROLE_X, written);
  return (gann_span){first, first + count};
}

static void note_peak(worker *w, gann_role role, magnitude peak) {
  if (peak > w->peaks[role]) w->peaks[role] = peak;
}

// Reads this thread's share of the block that begins at tile `first`.
static void read_input(worker *w, gann_span mine, int64_t first) {
  const job *j = w->job;
  real *rows = w->block.x + (mine.first - first) * j->plan->x.tile_stride;
  note_peak(w, GANN_ROLE_X, j->tiling->read_input(j->plan, rows, mine, j->x));
}

static void run_part_forward(worker *w) {
  const job *j = w->job;
  const gann_plan *plan = j->plan;
  for (int64_t first = w->tiles.first; first < w->tiles.end; first += w->block.tiles) {
    gann_span tiles = begin_block(w, first), mine = share_of(w->team, tiles);
    int64_t row = mine.first - first;
    read_input(w, share_of(w->team, (gann_span){first, tiles.end + plan->halo}), first);
    wait_for(w->team);
    GANN_VARIANT(gann_multiply_forward)(&w->block);
    wait_for(w->team);
    j->tiling->write_output(plan, j->y, w->block.y + row * plan->y.tile_stride, mine, j->bias);
  }
}

static void run_forward(worker *w) {
  while (take_part(w)) run_part_forward(w);
}

static int64_t sample_lines(const gann_convolution *conv) {
  return conv->depth.input * conv->rows.input;
}

// The lines of x, counted through the batch, from the first that the tiles read to the last. In
// volumes, that is rounded out to whole samples.
static gann_span lines_of(const gann_plan *plan, gann_span tiles) {
  if (gann_has_depth(plan->conv)) {
    int64_t lines = sample_lines(plan->conv);
    return (gann_span){tiles.first / plan->unit * lines,
                       gann_ceil_div(tiles.end, plan->unit) * lines};
  }
  const gann_conv_axis *rows = &plan->conv->rows;
  int64_t bounds[2];
  for (int last = 0; last < 2; last++) {
    gann_tile_place place = gann_place_of(plan, last ? tiles.end - 1 : tiles.first);
    int64_t line = gann_tile_origin(plan, rows, place.row) * rows->stride - rows->padding;
    if (last) line += (plan->tile_span[0] - 1) * rows->dilation + 1;
    bounds[last] = place.image * rows->input + gann_max(0, gann_min(line, rows->input));
  }
  return (gann_span){bounds[0], bounds[1]};
}

// Adds a block to x's gradient. Tiles overlap there, so a team divides the lines rather than the
// tiles. Lines are cleared just before their first use; returns the end of those cleared.
static int64_t add_block(const worker *w, gann_span tiles, int64_t cleared) {
  const job *j = w->job;
  const gann_plan *plan = j->plan;
  const gann_convolution *conv = plan->conv;
  gann_span lines = lines_of(plan, tiles);
  lines.first = gann_min(lines.first, cleared);
  if (tiles.end == w->tiles.end) lines.end = tiles.end / plan->unit * sample_lines(conv);
  gann_span mine = share_of(w->team, lines);

  int64_t line_size = conv->columns.input * conv->groups * conv->inputs;
  int64_t fresh = gann_max(mine.first, cleared);
  for (int64_t blade = 0; blade < conv->x_blades && fresh < mine.end; blade++) {
    memset(j->grad_x + (blade * conv->batch * sample_lines(conv) + fresh) * line_size, 0,
           (mine.end - fresh) * line_size * sizeof(real));
  }

  gann_span near = tiles;
  while (w->team.size > 1 && near.first < near.end &&
         lines_of(plan, (gann_span){near.first, near.first + 1}).end <= mine.first) {
    near.first++;
  }
  while (w->team.size > 1 && near.first < near.end &&
         lines_of(plan, (gann_span){near.end - 1, near.end}).first >= mine.end) {
    near.end--;
  }
  j->tiling->add_to_input(plan, j->grad_x, mine,
                          w->block.x + (near.first - tiles.first) * plan->x.tile_stride, near);
  return lines.end;
}

// A block's bias gradient is summed in this many shares whatever the team's size, so that its bits
// do not depend on that.
static int shares_of(const gann_plan *plan) {
  return plan->sharing == GANN_SHARE_BLOCKS ? 1 : plan->threads;
}

// Each part has its own totals or, if threads share the only part, each share has.
static double *bias_totals_of(const job *j, int owner) {
  return (double *)buffer_of(j->bias_totals, owner);
}

// A block's sums for the bias are short enough for single precision; their total is not.
static void read_gradient(worker *w, gann_span tiles) {
  const job *j = w->job;
  real *sums = buffer_of(j->bias_sums, w->everyone.member);
  const output_gradient source = {j->gradient.grad, j->gradient.y, sums};
  int64_t halo = j->plan->halo;
  if (halo > 0 && w->team.member == 0) { // its sums belong to the block before
    memset(sums, 0, j->bias_sums.size * sizeof(real));
    j->tiling->read_output(j->plan, w->block.y, (gann_span){tiles.first - halo, tiles.first},
                           &source);
  }
  for (int share = w->team.member; share < shares_of(j->plan); share += w->team.size) {
    gann_span mine = gann_share(tiles, share, shares_of(j->plan));
    real *rows = w->block.y + (halo + mine.first - tiles.first) * j->plan->y.tile_stride;
    memset(sums, 0, j->bias_sums.size * sizeof(real));
    note_peak(w, GANN_ROLE_Y, j->tiling->read_output(j->plan, rows, mine, &source));
    double *totals = bias_totals_of(j, w->part + share);
    if (w->block.first) memset(totals, 0, j->bias_sums.size * sizeof(double));
    for (int64_t i = 0; i < j->bias_sums.size; i++) totals[i] += sums[i];
  }
}

static void finish_bias(const job *j, int owners) {
  const gann_convolution *conv = j->plan->conv;
  int64_t filters = conv->groups * conv->outputs;
  memset(j->grad_bias, 0, conv->algebra->blades * filters * sizeof(real));
  for (int64_t row = 0; row < conv->y_blades * conv->groups; row++) {
    for (int64_t o = 0; o < conv->outputs; o++) {
      double total = 0;
      for (int t = 0; t < owners; t++) total += bias_totals_of(j, t)[row * j->plan->y.pitch + o];
      j->grad_bias[row * conv->outputs + o] = (real)total;
    }
  }
}

static void run_part_backward(worker *w) {
  const job *j = w->job;
  const gann_plan *plan = j->plan;
  int64_t cleared = w->tiles.first / plan->unit * sample_lines(plan->conv);
  for (int64_t first = w->tiles.first; first < w->tiles.end; first += w->block.tiles) {
    gann_span tiles = begin_block(w, first);
    read_gradient(w, tiles);
    if (j->x) read_input(w, share_of(w->team, tiles), first);
    wait_for(w->team);
    GANN_VARIANT(gann_multiply_backward)(&w->block);
    wait_for(w->team);
    if (!j->grad_x) continue;
    cleared = add_block(w, tiles, cleared);
    wait_for(w->team);
  }
}

static void run_backward(worker *w) {
  const job *j = w->job;
  while (take_part(w)) run_part_backward(w);
  wait_for(w->everyone);
  if (j->grad_bias && w->everyone.member == 0) finish_bias(j, j->plan->parts * shares_of(j->plan));
  if (!j->grad_weight) return;
  GANN_VARIANT(gann_unpack_weights)
  (j->plan, w->everyone, j->grad_weight, j->weight_sums.data, j->plan->parts, j->weight_sums.size,
   buffer_of(j->scratch, w->everyone.member));
}

static int64_t forms_size(const gann_plan_role *role, const gann_plan_side *side) {
  return role->mixed ? role->forms * side->blade_stride : 0;
}

// Cuts one block of memory into the job's buffers.
static gann_status allocate_buffers(real **workspace, job *j, bool backward) {
  const gann_plan *plan = j->plan;
  int threads = plan->threads, teams = plan->sharing == GANN_SHARE_BLOCKS ? threads : 1;
  int slot_teams = plan->sharing == GANN_SHARE_PANELS ? 1 : threads;
  const int64_t line = 64 / sizeof(real);
  int64_t biases = gann_round_up(plan->conv->y_blades * plan->conv->groups * plan->y.pitch, line);
  const struct {
    struct buffers *buffers;
    int owners;
    int64_t size;
  } regions[] = {
      {&j->weight_sums, j->grad_weight ? plan->parts : 0, plan->weights.size},
      {&j->x_rows, teams, plan->slots * plan->x.slot_stride},
      {&j->y_rows, teams, plan->slots * plan->y.slot_stride},
      {&j->x_forms, slot_teams, forms_size(&plan->roles[GANN_ROLE_X], &plan->x)},
      {&j->y_forms, slot_teams, forms_size(&plan->roles[GANN_ROLE_Y], &plan->y)},
      {&j->scratch, j->grad_weight ? threads : 0, packing_scratch_size(plan)},
      {&j->bias_sums, threads, biases},
      {&j->bias_totals, backward ? plan->parts * shares_of(plan) : 0, 2 * biases},
  };
  const size_t count = sizeof regions / sizeof *regions;

  int64_t total = 0;
  for (size_t n = 0; n < count; n++)
    total += regions[n].owners * gann_round_up(regions[n].size, line);
  GANN_ALLOC(*workspace, total);
  real *next = *workspace;
  for (size_t n = 0; n < count; n++) {
    *regions[n].buffers = (struct buffers){next, gann_round_up(regions[n].size, line)};
    next += regions[n].owners * regions[n].buffers->size;
  }
  return GANN_OK;
}

static gann_status make_forms(gann_tensor *out, const gann_tensor *weight, const void *context) {
  const gann_plan *plan = context;
  GANN_TRY(gann_new(out, weight, GANN_SHAPE(plan->weights.size)));
  GANN_AUTO_FREE real *scratch = NULL;
  int64_t size = packing_scratch_size(plan);
  GANN_ALLOC(scratch, plan->threads * size);
  GANN_PARALLEL_FOR(plan->threads, part, plan->threads,
                    GANN_VARIANT(gann_pack_weights)(plan, (team){(int)part, plan->threads},
                                                    gann_data(out), gann_data(weight),
                                                    scratch + part * size));
  return GANN_OK;
}

static gann_status pack_weights(gann_tensor *out, const gann_plan *plan,
                                const gann_tensor *weight) {
  packing how = {make_forms,
                 plan->conv,
                 {plan->weights.backward, plan->weights.panel_width, plan->winograd,
                  plan->scheme == gann_conv_table_scheme(plan->conv)}};
  return GANN_VARIANT(gann_packed_weight)(out, weight, &how, plan);
}

// Sets `spoiled` if the plan took shortcuts that the data turned out not to allow.
static gann_status attempt(bool *spoiled, job j, const gann_convolution *conv,
                           const gann_conv_grads *grads_or_null, bool direct) {
  __attribute__((cleanup(gann_plan_release))) gann_plan plan = {0};
  GANN_TRY(gann_plan_new(&plan, conv, grads_or_null, direct, MACHINE));
  int parts_taken = 0;
  j.parts_taken = &parts_taken;
  j.plan = &plan;
  j.tiling =
      plan.winograd ? &GANN_VARIANT(gann_winograd_tiling) : &GANN_VARIANT(gann_window_tiling);
  GANN_AUTO gann_tensor forms = {0};
  if (!grads_or_null || j.grad_x) GANN_TRY(pack_weights(&forms, &plan, j.weight));
  j.weight_forms = gann_data_or_null(gann_or_null(&forms));
  GANN_AUTO_FREE real *workspace = NULL;
  GANN_TRY(allocate_buffers(&workspace, &j, grads_or_null != NULL));

  magnitude x_peak = 0, y_peak = 0;
#pragma omp parallel num_threads(gann_team(plan.threads)) reduction(max : x_peak, y_peak)
  {
    worker w;
    start_worker(&w, &j, (team){omp_get_thread_num(), omp_get_num_threads()});
    (grads_or_null ? run_backward : run_forward)(&w);
    x_peak = w.peaks[GANN_ROLE_X];
    y_peak = w.peaks[GANN_ROLE_Y];
  }
  *spoiled = GANN_VARIANT(gann_has_outlier)(conv, GANN_ROLE_X, j.x, x_peak) ||
             GANN_VARIANT(gann_has_outlier)(conv, GANN_ROLE_Y, j.gradient.grad, y_peak);
  return GANN_OK;
}

// Looking for outliers beforehand would cost every call a pass over memory.
static gann_status run(job j, const gann_convolution *conv, const gann_conv_grads *grads_or_null) {
  bool spoiled = false;
  GANN_TRY(attempt(&spoiled, j, conv, grads_or_null, false));
  if (!spoiled) return GANN_OK;
  return gann_has_depth(conv) ? GANN_UNSUPPORTED : attempt(&spoiled, j, conv, grads_or_null, true);
}

static gann_status convolve(const gann_tensor *y, const gann_convolution *conv,
                            const gann_tensor *x, const gann_tensor *weight,
                            const gann_tensor *bias_or_null) {
  job j = {.x = gann_data(x),
           .weight = weight,
           .bias = gann_data_or_null(bias_or_null),
           .y = gann_data(y)};
  return run(j, conv, NULL);
}

static gann_status convolve_backward(const gann_conv_grads *grads, const gann_convolution *conv,
                                     const gann_tensor *grad_y, const gann_tensor *x,
                                     const gann_tensor *weight, const gann_tensor *y) {
  job j = {.x = grads->weight ? gann_data(x) : NULL,
           .weight = weight,
           .gradient = {gann_data(grad_y), gann_data_or_null(y), NULL},
           .grad_x = gann_data_or_null(grads->x),
           .grad_weight = gann_data_or_null(grads->weight),
           .grad_bias = gann_data_or_null(grads->bias)};
  return run(j, conv, grads);
}

const gann_linear_kernels GANN_VARIANT(gann_scheme_linear) = {convolve, convolve_backward};
