// The scheme engine. A block of tiles goes through three stages while it is in cache: it is read
// from x and transformed, multiplied with the weights, and transformed back and written to y. The
// backward pass runs the transposes of the same stages.
#include "cpu/linear/engine.h"

#include "core/memory.h"
#include "cpu/tasks.h"

// What a task reports.
typedef struct report {
  magnitude x_peak, y_peak; // of what it has read from x and from y's gradient
  bool failed;
} report;

// One call of a kernel. Pointers are NULL for what it does not use.
typedef struct job {
  const gann_convolution *conv, *images; // as in the plan
  const gann_plan *plan;
  const tiling *tiling;
  const gann_tensor *weight;
  const real *x, *joined;
  real *y;
  ending end;
  output_gradient gradient;
  real *grad_x, *grad_weight, *grad_bias;

  real *weight_forms;
  real *weight_sums;   // for each range
  double *bias_totals; // (ranges, groups, y_blades, y.vectors, LANES)
  report *reports;
} job;

// A task, on the thread that runs it.
typedef struct worker {
  const job *job;
  int64_t range;
  gann_span tiles, slices;
  real *rows, *bias_sums;
  block block;
  lookahead ahead;
  report report;
} worker;

enum { LINE = 64 / sizeof(real), ROUNDED_BYTES = 64 << 10 };

// Arrays that are a round number of cache lines apart crowd into the same cache sets.
static tile_rows lay_out_rows(gann_span tiles, int64_t count, int64_t vectors, int blades) {
  tile_rows rows = {.tiles = tiles, .stride = ((count + ROW_GRAIN - 1) & -ROW_GRAIN) * LANES};
  if (vectors > 2 && rows.stride % (32L * LINE) == 0) rows.stride += LINE;
  rows.blade_stride = (gann_ceil_div(vectors * rows.stride, LINE) | 1) * LINE;
  rows.slot_stride = (blades * rows.blade_stride / LINE | 1) * LINE;
  return rows;
}

// Lays out a block in the worker's rows, and returns the elements that it takes. Going forward,
// each slot of y takes the place of the slot of x before it, which has just been in cache.
static int64_t lay_out_block(worker *w, gann_span tiles) {
  const gann_plan *plan = w->job->plan;
  int64_t halo = plan->halo, count = tiles.end - tiles.first + halo;
  tile_rows *x = &w->block.x, *y = &w->block.y;
  *x = lay_out_rows(tiles, count + (halo > 0 ? ROW_GRAIN : 0), plan->x.vectors,
                    plan->conv->x_blades);
  *y = lay_out_rows(tiles, count + (halo > 0 ? ROW_GRAIN : 0), plan->y.vectors,
                    plan->conv->y_blades);
  if (plan->backward) {
    y->tiles.first -= halo;
  } else {
    x->tiles.end += halo;
    if (plan->slots > 1) x->slot_stride = y->slot_stride = gann_max(x->slot_stride, y->slot_stride);
  }
  int64_t lead = (plan->backward ? plan->slots : 1) * y->slot_stride;
  y->data = w->rows;
  x->data = w->rows ? w->rows + lead : NULL;
  return lead + plan->slots * x->slot_stride;
}

static int64_t bias_size(const gann_plan *plan) {
  return plan->conv->y_blades * plan->y.vectors * LANES;
}

// Cuts the thread's scratch memory into buffers for the largest block.
static bool take_buffers(worker *w) {
  const gann_plan *plan = w->job->plan;
  const gann_plan_role *x = &plan->roles[GANN_ROLE_X], *y = &plan->roles[GANN_ROLE_Y];
  block *b = &w->block;
  int64_t rows = lay_out_block(w, (gann_span){0, plan->block});
  int64_t fit =
      ROUNDED_BYTES / ((rounded_size(&b->x) + rounded_size(&b->y)) * (int64_t)sizeof(real));
  b->rounded_at_once =
      plan->factors == GANN_EXACT ? 0 : (int)gann_max(1, gann_min(fit, MOST_ROUNDED_AT_ONCE));
  int64_t lists = (plan->backward ? 2 : 1) * plan->conv->depth.taps;
  int64_t most_forms = gann_max(gann_max(x->forms, y->forms), plan->roles[GANN_ROLE_W].forms);
  const struct {
    void *buffer; // the address of a pointer
    int64_t count, item_size;
  } regions[] = {
      {&b->sums, lists * (most_forms + plan->scheme->product_count), sizeof(matrix_sum)},
      {&b->terms, lists * plan->scheme->product_count, sizeof(matrix_term)},
      {&b->x_spare, x->spare_rows * b->x.blade_stride, sizeof(real)},
      {&b->y_spare, y->spare_rows * b->y.blade_stride, sizeof(real)},
      {&b->x_rounded, b->rounded_at_once * rounded_size(&b->x), sizeof(real)},
      {&b->y_rounded, b->rounded_at_once * rounded_size(&b->y), sizeof(real)},
      {&w->bias_sums, bias_size(plan), sizeof(real)},
      {&w->rows, rows, sizeof(real)},
  };
  enum { COUNT = sizeof regions / sizeof *regions };
  int64_t starts[COUNT + 1] = {0};
  for (int n = 0; n < COUNT; n++)
    starts[n + 1] = starts[n] + gann_round_up(regions[n].count * regions[n].item_size, 64);
  char *scratch = gann_begin_scratch(starts[COUNT]);
  for (int n = 0; scratch && n < COUNT; n++)
    memcpy(regions[n].buffer, &(char *){scratch + starts[n]}, sizeof scratch);
  return scratch != NULL;
}

// Queues a prefetch of the elements of a tensor that some tiles touch, estimated as an even share
// of it.
static void look_ahead(worker *w, const real *data_or_null, gann_role role, gann_span tiles) {
  const gann_plan *plan = w->job->plan;
  const gann_convolution *conv = plan->images;
  // A tile that covers several lines touches memory about a row of tiles ahead of its even share.
  if (role == GANN_ROLE_X ? plan->tile_span[0] > 1 : plan->winograd) {
    if (!w->block.first) tiles.first += plan->tile_columns;
    tiles.end += plan->tile_columns;
  }
  tiles.end = gann_min(tiles.end, w->tiles.end);
  if (data_or_null == w->job->x && conv->rows.stride > conv->rows.taps) return; // most is skipped
  // Lines that another task writes to are best left in its cache.
  bool shared = plan->shares > 1 && (conv->groups > 1 || (role == GANN_ROLE_X) == plan->backward);
  if (!data_or_null || tiles.first >= tiles.end || gann_has_depth(conv) || shared) return;
  int64_t inputs =
      data_or_null == w->job->joined ? gann_joined_inputs(conv) : gann_own_inputs(conv);
  int64_t size = role == GANN_ROLE_X ? conv->batch * conv->rows.input * conv->columns.input * inputs
                                     : gann_output_cells(conv) * conv->groups * conv->outputs;
  double per_tile = (double)size / (double)plan->tiles;
  int64_t first = (int64_t)(per_tile * (double)tiles.first);
  int64_t end = (int64_t)(per_tile * (double)tiles.end);
  for (int64_t blade = 0; blade < (role == GANN_ROLE_X ? conv->x_blades : conv->y_blades);
       blade++) {
    const real *start = data_or_null + blade * size;
    w->ahead.runs[w->ahead.count++] =
        (struct lookahead_run){(const char *)(start + first), (const char *)(start + end)};
    w->block.ahead_bytes += (end - first) * (int64_t)sizeof(real);
  }
}

// Moves on to the block that begins at `first`. The last two share their tiles evenly.
static gann_span begin_block(worker *w, int64_t first) {
  const job *j = w->job;
  int64_t left = w->tiles.end - first, most = j->plan->block;
  int64_t count = left <= most ? left : gann_min(most, gann_round_up((left + 1) / 2, 8));
  lay_out_block(w, (gann_span){first, first + count});
  w->block.first = first == w->tiles.first;

  // Prefetches what this block writes and the next one reads.
  gann_span written = {first, first + count}, read = {first + count, first + 2 * count};
  w->ahead.count = 0;
  w->block.ahead_bytes = 0;
  look_ahead(w, j->end.residual, GANN_ROLE_Y, written);
  look_ahead(w, j->y, GANN_ROLE_Y, written);
  look_ahead(w, j->grad_x, GANN_ROLE_X, written);
  look_ahead(w, j->joined, GANN_ROLE_X, read);
  look_ahead(w, j->x, GANN_ROLE_X, read);
  look_ahead(w, j->gradient.grad, GANN_ROLE_Y, read);
  look_ahead(w, j->gradient.y, GANN_ROLE_Y, read);
  w->block.ahead_bytes /= w->slices.end - w->slices.first;
  return (gann_span){first, first + count};
}

// Reads a tensor that holds the `count` channels of the input from `first` on.
static magnitude read_channels(const worker *w, const real *data, int64_t first, int64_t count) {
  gann_convolution images = *w->job->images;
  gann_plan plan = *w->job->plan;
  tile_rows rows = w->block.x;
  images.inputs = plan.x.channels = plan.x.width = count;
  plan.images = &images;
  rows.data += first / LANES * rows.stride;
  return w->job->tiling->read_input(&plan, &rows, data);
}

static magnitude read_input(const worker *w) {
  const job *j = w->job;
  if (!j->joined) return j->tiling->read_input(j->plan, &w->block.x, j->x);
  int64_t own = gann_own_inputs(j->images);
  magnitude peak = read_channels(w, j->x, 0, own);
  return (magnitude)gann_max(peak, read_channels(w, j->joined, own, gann_joined_inputs(j->images)));
}

static void begin_slice(worker *w, int64_t slice) {
  const job *j = w->job;
  const gann_plan *plan = j->plan;
  block *b = &w->block;
  b->x.channel = gann_first_channel(plan, GANN_ROLE_X, slice);
  b->y.channel = gann_first_channel(plan, GANN_ROLE_Y, slice);
  if (j->weight_forms) b->weight_forms = j->weight_forms + slice * plan->rounded.slice_stride;
  if (j->weight_sums)
    b->weight_sums =
        j->weight_sums + w->range * plan->weights.size + slice * plan->weights.slice_stride;
  if (j->x) w->report.x_peak = (magnitude)gann_max(w->report.x_peak, read_input(w));
}

static void run_forward(worker *w) {
  const job *j = w->job;
  const gann_plan *plan = j->plan;
  for (gann_span tiles = {0, w->tiles.first}; tiles.end < w->tiles.end;) {
    tiles = begin_block(w, tiles.end);
    for (int64_t slice = w->slices.first; slice < w->slices.end; slice++) {
      begin_slice(w, slice);
      GANN_VARIANT(gann_multiply_forward)(&w->block);
      j->tiling->write_output(plan, j->y, &w->block.y, &j->end);
    }
    if (plan->shares == 1 && j->end.steps < plan->conv->step_count)
      j->tiling->finish(plan, j->y, tiles, j->end.steps);
  }
}

static int64_t sample_lines(const gann_convolution *conv) {
  return conv->depth.input * conv->rows.input;
}

// The end of the lines of x, counted through the batch, that the tiles before `end` read. In
// volumes, and after a sample's last tile, that is rounded up to a whole sample.
static int64_t lines_before(const gann_plan *plan, int64_t end) {
  if (gann_has_depth(plan->conv) || end % plan->unit == 0)
    return gann_ceil_div(end, plan->unit) * sample_lines(plan->conv);
  const gann_conv_axis *rows = &plan->conv->rows;
  gann_tile_place place = gann_place_of(plan, end - 1);
  int64_t line = gann_tile_origin(plan, rows, place.row) * rows->stride - rows->padding +
                 (plan->tile_span[0] - 1) * rows->dilation + 1;
  return place.image * rows->input + gann_max(0, gann_min(line, rows->input));
}

// Clears the task's channels in some lines of x's gradient, just before their first use.
static void clear_lines(const worker *w, gann_span lines) {
  const gann_plan *plan = w->job->plan;
  const gann_convolution *conv = plan->images;
  int64_t channels = source_of_blade(plan, GANN_ROLE_X, 0).channels;
  int64_t cell = conv->groups * conv->inputs,
          cells = (lines.end - lines.first) * conv->columns.input;
  int64_t own = (w->slices.end - w->slices.first) * channels;
  for (int64_t blade = 0; blade < conv->x_blades && cells > 0; blade++) {
    int64_t line = blade * conv->batch * sample_lines(conv) + lines.first;
    real *start = w->job->grad_x + line * conv->columns.input * cell + w->slices.first * channels;
    if (own == cell) memset(start, 0, cells * cell * sizeof(real));
    for (int64_t n = 0; own < cell && n < cells; n++)
      memset(start + n * cell, 0, own * sizeof(real));
  }
}

// A block's sums for the bias are short enough for single precision; their total is not.
static void read_gradient(worker *w, int64_t slice) {
  const job *j = w->job;
  const gann_plan *plan = j->plan;
  int64_t size = bias_size(plan);
  const output_gradient source = {j->gradient.grad, j->gradient.y, w->bias_sums};
  tile_rows rows = w->block.y;
  if (plan->halo > 0) { // its sums belong to the block before
    rows.tiles.end = rows.tiles.first + plan->halo;
    j->tiling->read_output(plan, &rows, &source);
    rows.tiles = (gann_span){rows.tiles.end, w->block.y.tiles.end};
    rows.data += plan->halo * LANES;
  }
  memset(w->bias_sums, 0, size * sizeof(real));
  w->report.y_peak =
      (magnitude)gann_max(w->report.y_peak, j->tiling->read_output(plan, &rows, &source));
  if (!j->grad_bias || slice % plan->cuts != 0) return;
  double *totals = j->bias_totals + (w->range * plan->conv->groups + slice / plan->cuts) * size;
  for (int64_t i = 0; i < size; i++) totals[i] = (w->block.first ? 0 : totals[i]) + w->bias_sums[i];
}

static void run_backward(worker *w) {
  const job *j = w->job;
  const gann_plan *plan = j->plan;
  bool clears = j->grad_x && !gann_windows_pave(plan);
  gann_span lines = {0, w->tiles.first / plan->unit * sample_lines(plan->conv)};
  for (gann_span tiles = {0, w->tiles.first}; tiles.end < w->tiles.end;) {
    tiles = begin_block(w, tiles.end);
    for (int64_t slice = w->slices.first; slice < w->slices.end; slice++) {
      begin_slice(w, slice);
      read_gradient(w, slice);
      GANN_VARIANT(gann_multiply_backward)(&w->block);
      if (clears && slice == w->slices.first) {
        lines = (gann_span){lines.end, gann_max(lines.end, lines_before(plan, tiles.end))};
        clear_lines(w, lines);
      }
      if (j->grad_x) j->tiling->add_to_input(plan, j->grad_x, &w->block.x);
    }
  }
}

static void run_task(void *context, int64_t task) {
  const job *j = context;
  const gann_plan *plan = j->plan;
  worker w; // whose lookahead is too large to clear
  w.job = j;
  w.range = task / plan->shares;
  gann_span units = gann_share((gann_span){0, plan->tiles / plan->unit}, w.range, plan->ranges);
  w.tiles = (gann_span){units.first * plan->unit, units.end * plan->unit};
  w.slices = gann_share((gann_span){0, gann_slices(plan)}, task % plan->shares, plan->shares);
  w.rows = NULL;
  w.block = (block){.plan = plan, .ahead = &w.ahead};
  w.ahead.runs[0].next = (const char *)&w;
  w.report = (report){.failed = !take_buffers(&w)};
  if (!w.report.failed) (plan->backward ? run_backward : run_forward)(&w);
  gann_end_scratch();
  j->reports[task] = w.report;
}

static real total_of_ranges(const job *j, int64_t group, int64_t blade, int64_t channel) {
  const gann_plan *plan = j->plan;
  const double *totals = j->bias_totals + blade * plan->y.vectors * LANES + channel;
  double total = 0;
  for (int64_t range = 0; range < plan->ranges; range++)
    total += totals[(range * j->conv->groups + group) * bias_size(plan)];
  return (real)total;
}

static void finish_bias(const job *j) {
  const int64_t outputs = j->images->outputs, filters = j->images->groups * outputs;
  memset(j->grad_bias, 0, j->images->algebra->blades * filters * sizeof(real));
  for (int64_t blade = 0; blade < j->conv->y_blades; blade++) {
    blade_source source = source_of_blade(j->plan, GANN_ROLE_Y, blade);
    for (int second = 0; second <= (source.apart != 0); second++) {
      real *row = j->grad_bias + (source.blade + second * source.apart) * filters;
      for (int64_t n = 0; n < filters; n++)
        row[n] = total_of_ranges(j, n / outputs, blade,
                                 source.apart ? paired_channel(n, second) : n % outputs);
    }
  }
}

// Whether the plan's shortcuts suit a factor. Integers are scaled by sums of squares, which must
// neither overflow nor vanish.
static bool suits(const gann_plan *plan, gann_role role, const real *data, magnitude peak) {
  real size = 0;
  memcpy(&size, &peak, sizeof size);
  if (plan->factors == GANN_INT16 && peak != 0 && !(size > 0x1p-40F && size < 0x1p40F))
    return false;
  return !GANN_VARIANT(gann_has_outlier)(plan->images, role, data, peak);
}

// Sets `spoiled` if the plan took shortcuts that the data turned out not to allow.
static gann_status attempt(bool *spoiled, job j, const gann_conv_grads *grads_or_null,
                           bool direct) {
  const gann_convolution *conv = j.conv;
  __attribute__((cleanup(gann_plan_release))) gann_plan plan = {0};
  GANN_TRY(gann_plan_new(&plan, conv, j.images, grads_or_null, direct, MACHINE));
  GANN_AUTO gann_tensor forms = {0};
  GANN_AUTO_FREE real *weight_sums = NULL;
  GANN_AUTO_FREE double *bias_totals = NULL;
  GANN_AUTO_FREE report *reports = NULL;
  int64_t tasks = (int64_t)plan.ranges * plan.shares;
  if (j.y || j.grad_x) GANN_TRY(GANN_VARIANT(gann_pack_weights)(&forms, &plan, j.weight));
  if (j.grad_weight) GANN_ALLOC(weight_sums, plan.ranges * plan.weights.size);
  if (j.grad_bias) GANN_ALLOC(bias_totals, plan.ranges * conv->groups * bias_size(&plan));
  GANN_ALLOC(reports, tasks);
  j.plan = &plan;
  j.tiling =
      plan.winograd ? &GANN_VARIANT(gann_winograd_tiling) : &GANN_VARIANT(gann_window_tiling);
  j.weight_forms = gann_data_or_null(gann_or_null(&forms));
  j.weight_sums = weight_sums;
  j.bias_totals = bias_totals;
  j.reports = reports;
  gann_run_tasks(plan.threads, tasks, run_task, &j);

  report all = {0};
  for (const report *r = reports; r < reports + tasks; r++) {
    if (r->failed) return GANN_FAIL(GANN_NO_MEMORY, "out of memory for a convolution's tiles");
    all.x_peak = (magnitude)gann_max(all.x_peak, r->x_peak);
    all.y_peak = (magnitude)gann_max(all.y_peak, r->y_peak);
  }
  *spoiled = plan.shortcuts && (!suits(&plan, GANN_ROLE_X, j.x, all.x_peak) ||
                                !suits(&plan, GANN_ROLE_Y, j.gradient.grad, all.y_peak));
  if (*spoiled) return GANN_OK;
  if (j.y && plan.shares > 1) GANN_VARIANT(gann_finish_output)(j.images, j.y, j.end.steps);
  if (j.grad_bias) finish_bias(&j);
  return j.grad_weight ? GANN_VARIANT(gann_unpack_weights)(j.grad_weight, &plan, weight_sums)
                       : GANN_OK;
}

// Looking for outliers beforehand would cost every call a pass over memory.
static gann_status run(job j, const gann_conv_grads *grads_or_null) {
  bool spoiled = false;
  GANN_TRY(attempt(&spoiled, j, grads_or_null, false));
  if (!spoiled) return GANN_OK;
  return gann_has_depth(j.conv) ? GANN_UNSUPPORTED : attempt(&spoiled, j, grads_or_null, true);
}

gann_status GANN_VARIANT(gann_run_engine)(const gann_tensor *y, const gann_convolution *conv,
                                          const gann_convolution *images, const gann_tensor *x,
                                          const gann_tensor *weight,
                                          const gann_tensor *bias_or_null) {
  job j = {conv,
           images,
           .x = gann_data(x),
           .joined = gann_data_or_null(images->joined),
           .weight = weight,
           .y = gann_data(y),
           .end = ending_of(images, gann_data(y), gann_data_or_null(bias_or_null))};
  return run(j, NULL);
}

gann_status GANN_VARIANT(gann_run_engine_backward)(const gann_conv_grads *grads,
                                                   const gann_convolution *conv,
                                                   const gann_convolution *images,
                                                   const gann_tensor *grad_y, const gann_tensor *x,
                                                   const gann_tensor *weight,
                                                   const gann_tensor *y) {
  job j = {conv,
           images,
           .x = grads->weight ? gann_data(x) : NULL,
           .weight = weight,
           .gradient = {gann_data(grad_y), gann_data_or_null(y), NULL},
           .grad_x = gann_data_or_null(grads->x),
           .grad_weight = gann_data_or_null(grads->weight),
           .grad_bias = gann_data_or_null(grads->bias)};
  return run(j, grads);
}

static gann_status convolve(const gann_tensor *y, const gann_convolution *conv,
                            const gann_tensor *x, const gann_tensor *weight,
                            const gann_tensor *bias_or_null) {
  return GANN_VARIANT(gann_run_engine)(y, conv, conv, x, weight, bias_or_null);
}

static gann_status convolve_backward(const gann_conv_grads *grads, const gann_convolution *conv,
                                     const gann_tensor *grad_y, const gann_tensor *x,
                                     const gann_tensor *weight, const gann_tensor *y) {
  return GANN_VARIANT(gann_run_engine_backward)(grads, conv, conv, grad_y, x, weight, y);
}

const gann_linear_kernels GANN_VARIANT(gann_scheme_linear) = {convolve, convolve_backward};
