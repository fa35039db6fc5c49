// Depthwise convolution, on vectors of channels. It has no sum over channels to amortise a scheme's
// mixing, so it runs the product table, for several blades of the result at once.
//
// A sweep computes y from x, or x's gradient from y's. The cells of a row fall into runs
// that use the same taps, and within a run nothing is checked.
#include "core/memory.h"
#include "cpu/linear/forward.h"
#include "cpu/linear/packing.h"
#include "cpu/simd/tile.h"
#include "cpu/tasks.h"

// Blades of the result that share each vector loaded from the source, as the registers allow.
enum { MOST_TOGETHER = GANN_VECTOR_BYTES == 64 ? 4 : 2 };

// The taps that reach a cell: `count` of them from `tap`, the first of which reads `source`.
typedef struct reach {
  int64_t tap, count, source;
} reach;

// One axis as a sweep sees it.
typedef struct sweep_axis {
  int64_t targets, sources;
  int64_t tap_step, source_step; // from one tap that reaches a cell to the next
  int64_t cell_step, cell_shift; // from one cell of a run to the next, and what its sources move
} sweep_axis;

typedef struct run {
  int64_t first, count;
  reach reach;
} run;

// Offsets of one tap of a run's first cell, into the sources and the packed weights.
typedef struct tap_offsets {
  int64_t source, weight;
} tap_offsets;

// The packed weights are the algebra's block matrix, as
// (vectors of channels, target blades / together, source blades, taps, together, LANES).
typedef struct sweep {
  const gann_convolution *conv;
  bool backward;
  sweep_axis rows, columns;
  run *runs;
  int64_t run_count;
  int64_t channels, taps, lines; // lines of the target, through the batch
  int source_blades, target_blades, together;
  int64_t source_size, target_size;  // of a blade
  int64_t vector_size;               // of the packed weights for one vector of channels
  uint64_t sources[GANN_MAX_BLADES]; // for each target blade, a bit for each blade that it sums
  int term_count;
  gann_blade_term terms[GANN_MAX_BLADE_TERMS];
} sweep;

static sweep_axis axis_for(const gann_conv_axis *axis, bool backward) {
  if (!backward) return (sweep_axis){axis->output, axis->input, 1, axis->dilation, 1, axis->stride};
  int64_t tap_step = 1;
  while (tap_step < axis->taps && tap_step * axis->dilation % axis->stride != 0) tap_step++;
  return (sweep_axis){axis->input,  axis->output,
                      tap_step,     -tap_step * axis->dilation / axis->stride,
                      axis->stride, 1};
}

static reach reach_of(const gann_conv_axis *axis, int64_t cell, bool backward) {
  if (!backward) {
    int64_t start = cell * axis->stride - axis->padding;
    gann_span taps = gann_clip(start, axis->dilation, axis->taps, (gann_span){0, axis->input});
    return (reach){taps.first, taps.end - taps.first, start + taps.first * axis->dilation};
  }
  reach found = {0};
  for (int64_t tap = axis->taps - 1; tap >= 0; tap--) {
    int64_t start = cell + axis->padding - tap * axis->dilation;
    if (start < 0 || start % axis->stride != 0 || start / axis->stride >= axis->output) continue;
    found = (reach){tap, found.count + 1, start / axis->stride};
  }
  return found;
}

static void end_sweep(sweep *s) { gann_free(s->runs); }

#define AUTO_SWEEP __attribute__((cleanup(end_sweep)))

static int target_of(const sweep *s, gann_blade_term term) {
  return term.blade[s->backward ? GANN_ROLE_X : GANN_ROLE_Y];
}

static int source_of(const sweep *s, gann_blade_term term) {
  return term.blade[s->backward ? GANN_ROLE_Y : GANN_ROLE_X];
}

static gann_status begin_sweep(sweep *s, const gann_convolution *conv, bool backward) {
  s->conv = conv;
  s->backward = backward;
  s->rows = axis_for(&conv->rows, backward);
  s->columns = axis_for(&conv->columns, backward);
  s->channels = conv->groups;
  s->taps = conv->rows.taps * conv->columns.taps;
  s->lines = conv->batch * s->rows.targets;
  s->source_blades = backward ? conv->y_blades : conv->x_blades;
  s->target_blades = backward ? conv->x_blades : conv->y_blades;
  s->source_size = conv->batch * s->rows.sources * s->columns.sources * s->channels;
  s->target_size = s->lines * s->columns.targets * s->channels;
  s->vector_size = s->taps * s->source_blades * s->target_blades * LANES;
  s->term_count = gann_conv_terms(s->terms, conv);
  memset(s->sources, 0, s->target_blades * sizeof *s->sources);
  for (int n = 0; n < s->term_count; n++)
    s->sources[target_of(s, s->terms[n])] |= 1ULL << source_of(s, s->terms[n]);
  // A zero in the block matrix is skipped, since it would spread an infinity or NaN.
  s->together = s->term_count == s->source_blades * s->target_blades ? MOST_TOGETHER : 1;
  while (s->target_blades % s->together != 0) s->together /= 2;
  GANN_ALLOC(s->runs, s->columns.targets);

  s->run_count = 0;
  for (int64_t phase = 0; phase < gann_min(s->columns.cell_step, s->columns.targets); phase++) {
    run *last = NULL;
    for (int64_t cell = phase; cell < s->columns.targets; cell += s->columns.cell_step) {
      reach r = reach_of(&conv->columns, cell, backward);
      if (!last || last->reach.tap != r.tap || last->reach.count != r.count) {
        last = &s->runs[s->run_count++];
        *last = (run){cell, 0, r};
      }
      last->count++;
    }
  }
  return GANN_OK;
}

static void list_taps(tap_offsets *list, const sweep *s, int64_t image, reach row, reach column) {
  for (int64_t i = 0; i < row.count; i++) {
    int64_t line = image * s->rows.sources + row.source + i * s->rows.source_step;
    int64_t first_tap = (row.tap + i * s->rows.tap_step) * s->conv->columns.taps + column.tap;
    for (int64_t j = 0; j < column.count; j++) {
      int64_t cell = line * s->columns.sources + column.source + j * s->columns.source_step;
      *list++ = (tap_offsets){cell * s->channels,
                              (first_tap + j * s->columns.tap_step) * s->together * LANES};
    }
  }
}

// Where a pair of blades starts, in the packed weights of one vector of channels.
GANN_INLINE int64_t block_offset(const sweep *s, int64_t target, int64_t source) {
  int64_t within = target & (s->together - 1);
  return (((target - within) * s->source_blades + source * s->together) * s->taps + within) * LANES;
}

static int64_t packed_size(const sweep *s) {
  return gann_ceil_div(s->channels, LANES) * s->vector_size;
}

// Adds each term's blade of the weight, (channels, taps), to its block, or the other way round.
static void add_blocks(const sweep *s, real *blocks, real *weight, bool to_weight) {
  for (const gann_blade_term *term = s->terms; term < s->terms + s->term_count; term++) {
    real *blade = weight + term->blade[GANN_ROLE_W] * s->channels * s->taps, sign = term->sign;
    real *block = blocks + block_offset(s, target_of(s, *term), source_of(s, *term));
    for (int64_t c = 0; c < s->channels; c++) {
      real *packed = block + c / LANES * s->vector_size + c % LANES;
      for (int64_t tap = 0; tap < s->taps; tap++, blade++, packed += (int64_t)s->together * LANES)
        *(to_weight ? blade : packed) += sign * *(to_weight ? packed : blade);
    }
  }
}

static gann_status make_blocks(gann_tensor *out, const gann_tensor *weight, const void *s) {
  GANN_TRY(gann_new_zeros(out, weight, GANN_SHAPE(packed_size(s))));
  add_blocks(s, gann_data(out), gann_data(weight), false);
  return GANN_OK;
}

static gann_status pack_weights(gann_tensor *out, const sweep *s, const gann_tensor *weight) {
  packing how = {make_blocks, s->conv, {s->backward}};
  return GANN_VARIANT(gann_packed_weight)(out, weight, &how, s);
}

// The hardware's prefetcher misses the strided accesses of a sweep. So while it works on one line,
// it asks for what the next will newly need, a little for each vector of the target.
typedef struct next_line {
  const real *source, *target;
  int64_t source_step;
} next_line;

static next_line next_line_of(const sweep *s, const real *target, const real *source,
                              int64_t line) {
  const gann_conv_axis *rows = &s->conv->rows;
  int64_t lead = s->backward ? rows->padding / rows->stride + (rows->stride > 1)
                             : (rows->taps - 1) * rows->dilation + 1 - rows->padding - rows->stride;
  int64_t source_line = s->columns.sources * s->channels;
  int64_t share = s->rows.sources * source_line / s->rows.targets;
  return (next_line){source + (line + 1) * share + lead * source_line,
                     target + (line + 1) * s->columns.targets * s->channels,
                     gann_ceil_div(share, s->columns.targets * gann_ceil_div(s->channels, LANES))};
}

// One vector of channels in one run of cells, for `together` blades of the target from `blade` on.
// The weights, or the sums for their gradient, are those of that vector and blade.
typedef struct strand {
  const sweep *s;
  const tap_offsets *taps;
  int64_t tap_count, cells, blade, channel;
  const real *source;
  real *target, *weights;
  int64_t at; // of the first cell in the target
  const ending *end;
  next_line *next;
} strand;

GANN_INLINE void sum_cells(const strand *r, int64_t first, int cells, int together, int64_t lanes) {
  const sweep *s = r->s;
  const int64_t source_step = s->columns.cell_shift * s->channels;
  const int64_t target_step = s->columns.cell_step * s->channels;
  vec sums[8][MOST_TOGETHER];
  GANN_UNROLL for (int i = 0; i < cells; i++) {
    GANN_UNROLL for (int b = 0; b < together; b++) sums[i][b] = (vec){0};
  }
  for (uint64_t left = s->sources[r->blade]; left; left &= left - 1) {
    int64_t from = __builtin_ctzll(left);
    const real *blade = r->source + from * s->source_size + first * source_step;
    const real *weights = r->weights + from * s->taps * together * LANES;
    if (r->blade == 0)
      prefetch_run(r->next->source + from * s->source_size, cells * r->next->source_step);
    for (const tap_offsets *tap = r->taps; tap < r->taps + r->tap_count; tap++) {
      vec w[MOST_TOGETHER];
      GANN_UNROLL for (int64_t b = 0; b < together; b++) w[b] =
          vec_load(weights + tap->weight + b * LANES);
      GANN_UNROLL for (int i = 0; i < cells; i++) {
        vec value = vec_load_up_to(blade + tap->source + i * source_step, lanes);
        GANN_UNROLL for (int b = 0; b < together; b++) sums[i][b] += w[b] * value;
      }
    }
  }
  GANN_UNROLL for (int b = 0; b < together; b++) {
    channel_ending end = ending_at(r->end, r->blade + b, r->channel, lanes);
    int64_t at = r->at + b * s->target_size + first * target_step;
    prefetch_run(r->next->target + (r->blade + b) * s->target_size, (int64_t)cells * LANES);
    GANN_UNROLL for (int i = 0; i < cells; i++, at += target_step)
        vec_store_up_to(r->target + at, end_vector(end, sums[i][b], at, lanes), lanes);
  }
  r->next->source += cells * r->next->source_step;
  r->next->target += (int64_t)cells * LANES;
}

GANN_INLINE void sum_strand(const strand *r, int together, int64_t lanes) {
  const int most = together == 1 ? 8 : 6;
  int64_t done = 0;
  for (; done + most <= r->cells; done += most) sum_cells(r, done, most, together, lanes);
  for (; done + 3 <= r->cells; done += 3) sum_cells(r, done, 3, together, lanes);
  for (; done < r->cells; done++) sum_cells(r, done, 1, together, lanes);
}

// Adds to the sums of `count` taps of one source blade. The target is y's gradient.
GANN_INLINE void pair_taps(const strand *r, int64_t from, const tap_offsets *taps, int count,
                           int together, int64_t lanes) {
  const sweep *s = r->s;
  const int64_t source_step = s->columns.cell_shift * s->channels, blade_size = s->target_size;
  const real *x = r->source + from * s->source_size, *grad = r->target + r->at;
  const real *next = r->next->source + from * s->source_size;
  int64_t next_step = r->blade == 0 && taps == r->taps ? r->next->source_step : 0;
  vec sums[9][MOST_TOGETHER];
  GANN_UNROLL for (int t = 0; t < count; t++) {
    GANN_UNROLL for (int b = 0; b < together; b++) sums[t][b] = (vec){0};
  }
  for (int64_t i = 0; i < r->cells; i++, x += source_step, grad += s->channels, next += next_step) {
    vec g[MOST_TOGETHER];
    prefetch_run(next, next_step);
    GANN_UNROLL for (int b = 0; b < together; b++) g[b] =
        vec_load_up_to(grad + b * blade_size, lanes);
    GANN_UNROLL for (int t = 0; t < count; t++) {
      vec value = vec_load_up_to(x + taps[t].source, lanes);
      GANN_UNROLL for (int b = 0; b < together; b++) sums[t][b] += g[b] * value;
    }
  }
  real *totals = r->weights + from * s->taps * together * LANES;
  GANN_UNROLL for (int t = 0; t < count; t++) {
    GANN_UNROLL for (int64_t b = 0; b < together; b++)
        vec_add_to(totals + taps[t].weight + b * LANES, sums[t][b], LANES);
  }
}

GANN_INLINE void pair_strand(const strand *r, int together, int64_t lanes) {
  for (uint64_t left = r->s->sources[r->blade]; left; left &= left - 1) {
    int64_t from = __builtin_ctzll(left), done = 0;
    for (; together < MOST_TOGETHER && done + 9 <= r->tap_count; done += 9)
      pair_taps(r, from, r->taps + done, 9, together, lanes);
    for (; done + 3 <= r->tap_count; done += 3)
      pair_taps(r, from, r->taps + done, 3, together, lanes);
    for (; done < r->tap_count; done++) pair_taps(r, from, r->taps + done, 1, together, lanes);
  }
  r->next->source += r->cells * r->next->source_step;
}

GANN_INLINE void run_strand(const strand *r, bool pairs, int together) {
  int64_t lanes = r->s->channels - r->channel;
  if (lanes >= LANES)
    pairs ? pair_strand(r, together, LANES) : sum_strand(r, together, LANES);
  else
    pairs ? pair_strand(r, together, lanes) : sum_strand(r, together, lanes);
}

// The arrays of a sweep.
typedef struct operands {
  real *target, *weights;
  const real *source;
} operands;

// Computes a line of the target or, if it `pairs`, adds the line's share to the weights' sums.
GANN_INLINE void run_line(const sweep *s, operands o, const ending *end, tap_offsets *taps,
                          int64_t line, bool pairs) {
  reach row = reach_of(&s->conv->rows, line % s->rows.targets, s->backward);
  for (int64_t blade = 0; blade < s->target_blades; blade += s->together) {
    next_line next = next_line_of(s, o.target, o.source, line);
    for (const run *cells = s->runs; cells < s->runs + s->run_count; cells++) {
      list_taps(taps, s, line / s->rows.targets, row, cells->reach);
      int64_t at =
          blade * s->target_size + (line * s->columns.targets + cells->first) * s->channels;
      real *weights = o.weights + block_offset(s, blade, 0);
      for (int64_t c = 0; c < s->channels; c += LANES, weights += s->vector_size) {
        const strand r = {s,
                          taps,
                          row.count * cells->reach.count,
                          cells->count,
                          blade,
                          c,
                          o.source + c,
                          o.target,
                          weights,
                          at + c,
                          end,
                          &next};
        if (s->together == MOST_TOGETHER)
          run_strand(&r, pairs, MOST_TOGETHER);
        else if (MOST_TOGETHER > 2 && s->together == 2)
          run_strand(&r, pairs, 2);
        else
          run_strand(&r, pairs, 1);
      }
    }
  }
}

static void sum_line(const sweep *s, operands o, const ending *end, tap_offsets *taps,
                     int64_t line) {
  run_line(s, o, end, taps, line, false);
  int64_t cells = s->columns.targets;
  if (!s->backward && end->steps < s->conv->step_count) GANN_VARIANT(gann_finish_cells)
  (s->conv, o.target, end->steps, (gann_span){line * cells, (line + 1) * cells});
}

static void pair_line(const sweep *s, operands o, tap_offsets *taps, int64_t line) {
  run_line(s, o, NULL, taps, line, true);
}

// One call of a kernel: a sweep, the weight's gradient, or both, line by line in step.
typedef struct job {
  const sweep *summed, *paired; // either may be NULL
  operands sums, pairs;         // the second has the weights' sums of every task
  ending end;
  int64_t tasks, list_size;
  tap_offsets *taps; // a list for each task
} job;

static void run_task(void *context, int64_t task) {
  const job *j = context;
  gann_span lines = {0}, pairs = {0};
  operands paired = j->pairs;
  if (j->summed) lines = gann_share((gann_span){0, j->summed->lines}, task, j->tasks);
  if (j->paired) {
    pairs = gann_share((gann_span){0, j->paired->lines}, task, j->tasks);
    paired.weights += task * packed_size(j->paired);
    memset(paired.weights, 0, packed_size(j->paired) * sizeof(real));
  }
  tap_offsets *taps = j->taps + task * j->list_size;
  for (int64_t line = lines.first, pair = pairs.first; line < lines.end || pair < pairs.end;) {
    bool lags = (pair - pairs.first) * (lines.end - lines.first) <
                (line - lines.first) * (pairs.end - pairs.first);
    if (lags || line == lines.end)
      pair_line(j->paired, paired, taps, pair++);
    else
      sum_line(j->summed, j->sums, &j->end, taps, line++);
  }
}

static gann_status run_job(job j, real *grad_weight) {
  const sweep *s = j.paired ? j.paired : j.summed;
  int64_t work = gann_output_cells(s->conv) * gann_ceil_div(s->channels, LANES) * s->term_count *
                 gann_min(s->taps, 64);
  int threads = gann_threads_for(work);
  j.tasks = gann_tasks_for(threads, work);
  GANN_AUTO_FREE tap_offsets *taps = NULL;
  GANN_AUTO_FREE real *sums = NULL;
  int64_t size = packed_size(s);
  j.list_size = gann_round_up(s->taps, 8);
  GANN_ALLOC(taps, j.tasks * j.list_size);
  if (j.paired) GANN_ALLOC(sums, j.tasks * size);
  j.taps = taps;
  j.pairs.weights = sums;
  gann_run_tasks(threads, j.tasks, run_task, &j);
  if (!sums) return GANN_OK;
  for (int64_t task = 1; task < j.tasks; task++) {
    for (int64_t i = 0; i < size; i += LANES)
      vec_add_to(sums + i, vec_load(sums + task * size + i), LANES);
  }
  memset(grad_weight, 0, s->conv->algebra->blades * s->channels * s->taps * sizeof(real));
  add_blocks(s, sums, grad_weight, true);
  return GANN_OK;
}

static gann_status convolve(const gann_tensor *y, const gann_convolution *conv,
                            const gann_tensor *x, const gann_tensor *weight,
                            const gann_tensor *bias_or_null) {
  AUTO_SWEEP sweep s;
  GANN_AUTO gann_tensor blocks = {0};
  GANN_TRY(begin_sweep(&s, conv, false));
  GANN_TRY(pack_weights(&blocks, &s, weight));
  return run_job((job){.summed = &s,
                       .sums = {gann_data(y), gann_data(&blocks), gann_data(x)},
                       .end = ending_of(conv, gann_data(y), gann_data_or_null(bias_or_null))},
                 NULL);
}

static gann_status convolve_backward(const gann_conv_grads *grads, const gann_convolution *conv,
                                     const gann_tensor *grad_y, const gann_tensor *x,
                                     const gann_tensor *weight, const gann_tensor *y) {
  GANN_AUTO_FREE real *masked = NULL;
  const real *grad;
  GANN_TRY(GANN_VARIANT(gann_undo_output)(&grad, &masked, grads->bias, conv, grad_y, y));
  if (!grads->x && !grads->weight) return GANN_OK;
  AUTO_SWEEP sweep forward;
  GANN_TRY(begin_sweep(&forward, conv, false));
  AUTO_SWEEP sweep backward;
  GANN_TRY(begin_sweep(&backward, conv, true));
  GANN_AUTO gann_tensor blocks = {0};
  job j = {.end = {.slope = 1}};
  if (grads->x) {
    GANN_TRY(pack_weights(&blocks, &backward, weight));
    j.summed = &backward;
    j.sums = (operands){gann_data(grads->x), gann_data(&blocks), grad};
  }
  if (grads->weight) {
    j.paired = &forward;
    j.pairs = (operands){.target = (real *)grad, .source = gann_data(x)};
  }
  return run_job(j, gann_data_or_null(grads->weight));
}

const gann_linear_kernels GANN_VARIANT(gann_depthwise_linear) = {convolve, convolve_backward};
