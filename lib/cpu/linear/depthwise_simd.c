// Depthwise convolution, on vectors of channels. It has no sum over channels to amortise a scheme's
// mixing, so it runs the product table.
//
// A sweep computes y from x, or x's gradient from y's. The cells of a row fall into runs
// that use the same taps, and within a run nothing is checked.
#include <omp.h>

#include "core/memory.h"
#include "cpu/linear/output.h"
#include "cpu/linear/packing.h"
#include "cpu/simd/tile.h"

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

typedef struct sweep {
  const gann_convolution *conv;
  bool backward;
  sweep_axis rows, columns;
  run *runs;
  int64_t run_count;
  tap_offsets *offsets; // a buffer of taps for each thread
  int threads;
  int64_t channels, pitch, taps;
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

static void end_sweep(sweep *s) {
  gann_free(s->runs);
  gann_free(s->offsets);
}

#define AUTO_SWEEP __attribute__((cleanup(end_sweep)))

static gann_status begin_sweep(sweep *s, const gann_convolution *conv, bool backward) {
  s->runs = NULL;
  s->offsets = NULL;
  s->conv = conv;
  s->backward = backward;
  s->rows = axis_for(&conv->rows, backward);
  s->columns = axis_for(&conv->columns, backward);
  s->channels = conv->groups;
  s->pitch = gann_round_up(conv->groups, LANES);
  s->taps = conv->rows.taps * conv->columns.taps;
  s->term_count = gann_conv_terms(s->terms, conv);
  s->threads = gann_threads_for(gann_output_cells(conv) * s->pitch / LANES * s->term_count *
                                gann_min(s->taps, 64));
  GANN_ALLOC(s->offsets, s->threads * gann_round_up(s->taps + 4, 4));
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

// Lists the taps of a run in the calling thread's buffer, and returns it.
static const tap_offsets *list_taps(const sweep *s, int64_t image, reach row, reach column) {
  tap_offsets *list = s->offsets + omp_get_thread_num() * gann_round_up(s->taps + 4, 4);
  tap_offsets *next = list;
  for (int64_t i = 0; i < row.count; i++) {
    int64_t line = image * s->rows.sources + row.source + i * s->rows.source_step;
    int64_t first_tap = (row.tap + i * s->rows.tap_step) * s->conv->columns.taps + column.tap;
    for (int64_t j = 0; j < column.count; j++) {
      int64_t cell = line * s->columns.sources + column.source + j * s->columns.source_step;
      *next++ = (tap_offsets){cell * s->channels, (first_tap + j * s->columns.tap_step) * s->pitch};
    }
  }
  return list;
}

// (blades, channels, taps) becomes (blades, 2, taps, pitch): each blade, then its negative.
static gann_status pack_weights(gann_tensor *out, const gann_tensor *source, const void *context) {
  const sweep *s = context;
  const real *weight = gann_data(source);
  int64_t size = s->taps * s->pitch, blades = s->conv->algebra->blades;
  GANN_TRY(gann_new_zeros(out, source, GANN_SHAPE(2 * blades * size)));
  for (int64_t blade = 0; blade < blades; blade++) {
    for (int64_t c = 0; c < s->channels; c++) {
      for (int64_t tap = 0; tap < s->taps; tap++, weight++) {
        real *packed = (real *)gann_data(out) + 2 * blade * size + tap * s->pitch + c;
        packed[0] = *weight;
        packed[size] = -*weight;
      }
    }
  }
  return GANN_OK;
}

// What the cells of one run of one blade sum over.
typedef struct run_sum {
  const tap_offsets *taps, *terms;
  int64_t tap_count, term_count;
  int64_t channels, source_step, target_step;
  int64_t next_source, next_target; // from a cell's pointers to what the next line needs
  const real *weights, *bias;
  real slope;
} run_sum;

GANN_INLINE void sum_vectors(const run_sum *r, real *target, const real *source, int64_t c,
                             int cells, int64_t lanes) {
  vec sums[8], bias = r->bias ? vec_load_up_to(r->bias + c, lanes) : (vec){0};
  GANN_UNROLL for (int i = 0; i < cells; i++) sums[i] = bias;
  for (int64_t n = 0; n < r->term_count; n++) {
    const real *blade = source + r->terms[n].source + c;
    const real *weights = r->weights + r->terms[n].weight + c;
    for (int64_t t = 0; t < r->tap_count; t++) {
      vec w = vec_load(weights + r->taps[t].weight);
      const real *from = blade + r->taps[t].source;
      GANN_UNROLL for (int i = 0; i < cells; i++) sums[i] +=
          w * vec_load_up_to(from + i * r->source_step, lanes);
    }
  }
  GANN_UNROLL for (int i = 0; i < cells; i++) {
    vec_store_up_to(target + i * r->target_step + c, activate(sums[i], r->slope), lanes);
  }
}

// Sums blocks of `cells` cells from `done` on, and returns where it stopped.
GANN_INLINE int64_t sum_cells(const run_sum *r, real *target, const real *source, int64_t done,
                              int64_t count, int cells) {
  for (; done + cells <= count; done += cells) {
    real *to = target + done * r->target_step;
    const real *from = source + done * r->source_step;
    // The hardware prefetcher misses this strided access, so prefetch the next row of both images.
    prefetch_run(from + r->next_source, cells * r->source_step);
    prefetch_run(to + r->next_target, cells * r->channels);
    int64_t c = 0;
    for (; c + LANES <= r->channels; c += LANES) sum_vectors(r, to, from, c, cells, LANES);
    if (c < r->channels) sum_vectors(r, to, from, c, cells, r->channels - c);
  }
  return done;
}

static void sweep_line(const sweep *s, real *target, const real *source, const real *weights,
                       const real *bias_or_null, int64_t line) {
  const gann_convolution *conv = s->conv;
  gann_role to = s->backward ? GANN_ROLE_X : GANN_ROLE_Y;
  gann_role from = s->backward ? GANN_ROLE_Y : GANN_ROLE_X;
  int64_t source_size = conv->batch * s->rows.sources * s->columns.sources * s->channels;
  reach row = reach_of(&conv->rows, line % s->rows.targets, s->backward);
  for (int64_t blade = 0; blade < (s->backward ? conv->x_blades : conv->y_blades); blade++) {
    tap_offsets terms[GANN_MAX_BLADES];
    run_sum r = {.terms = terms,
                 .channels = s->channels,
                 .source_step = s->columns.cell_shift * s->channels,
                 .target_step = s->columns.cell_step * s->channels,
                 .next_target = s->columns.targets * s->channels,
                 .weights = weights,
                 .bias = bias_or_null ? bias_or_null + blade * s->channels : NULL,
                 .slope = s->backward ? 1 : (real)gann_conv_slope(conv)};
    for (const gann_blade_term *term = s->terms; term < s->terms + s->term_count; term++) {
      if (term->blade[to] != blade) continue;
      int64_t signed_blade = 2 * term->blade[GANN_ROLE_W] + (term->sign < 0);
      terms[r.term_count++] =
          (tap_offsets){term->blade[from] * source_size, signed_blade * s->taps * s->pitch};
    }
    int64_t first_cell = (blade * conv->batch * s->rows.targets + line) * s->columns.targets;
    for (const run *cells = s->runs; cells < s->runs + s->run_count; cells++) {
      r.taps = list_taps(s, line / s->rows.targets, row, cells->reach);
      r.tap_count = row.count * cells->reach.count;
      if (r.tap_count > 0 && r.term_count > 0) {
        int64_t lowest = gann_max(r.taps[0].source, r.taps[r.tap_count - 1].source);
        r.next_source = terms[0].source + lowest + s->columns.sources * s->channels;
      }
      real *start = target + (first_cell + cells->first) * s->channels;
      int64_t done = sum_cells(&r, start, source, 0, cells->count, 8);
      done = sum_cells(&r, start, source, done, cells->count, 4);
      done = sum_cells(&r, start, source, done, cells->count, 2);
      sum_cells(&r, start, source, done, cells->count, 1);
    }
  }
  if (s->backward) return;
  GANN_VARIANT(gann_finish_cells)
  (conv, target, (gann_span){line * s->columns.targets, (line + 1) * s->columns.targets});
}

static gann_status run_sweep(const gann_convolution *conv, bool backward, real *target,
                             const real *source, const gann_tensor *weight,
                             const real *bias_or_null) {
  AUTO_SWEEP sweep s;
  GANN_TRY(begin_sweep(&s, conv, backward));
  GANN_AUTO gann_tensor packed = {0};
  GANN_TRY(
      GANN_VARIANT(gann_packed_weight)(&packed, weight, &(packing){pack_weights, conv, {0}}, &s));
  const real *weights = gann_data(&packed);
#pragma omp parallel for num_threads(gann_team(s.threads))
  for (int64_t line = 0; line < conv->batch * s.rows.targets; line++) {
    sweep_line(&s, target, source, weights, bias_or_null, line);
  }
  return GANN_OK;
}

// One run's part of the weight's gradient, for one term of the table.
typedef struct run_pairing {
  real *sums;
  const real *x, *grad;
  int64_t cells, channels, x_step;
  real sign;
} run_pairing;

GANN_INLINE void pair_vectors(const run_pairing *p, const tap_offsets *taps, int count, int64_t c,
                              int64_t lanes) {
  vec sums[9];
  GANN_UNROLL for (int t = 0; t < count; t++) sums[t] = (vec){0};
  for (int64_t i = 0; i < p->cells; i++) {
    vec grad = vec_load_up_to(p->grad + i * p->channels + c, lanes);
    const real *x = p->x + i * p->x_step + c;
    GANN_UNROLL for (int t = 0; t < count; t++) sums[t] +=
        grad * vec_load_up_to(x + taps[t].source, lanes);
  }
  GANN_UNROLL for (int t = 0; t < count; t++)
      vec_add_to(p->sums + taps[t].weight + c, p->sign * sums[t], LANES);
}

// Pairs blocks of `count` taps from `done` on, and returns where it stopped.
GANN_INLINE int64_t pair_taps(const run_pairing *p, const tap_offsets *taps, int64_t done,
                              int64_t tap_count, int count) {
  for (; done + count <= tap_count; done += count) {
    int64_t c = 0;
    for (; c + LANES <= p->channels; c += LANES) pair_vectors(p, taps + done, count, c, LANES);
    if (c < p->channels) pair_vectors(p, taps + done, count, c, p->channels - c);
  }
  return done;
}

// `sums` has the layout of the packed weights.
static void pair_line(const sweep *s, real *sums, const real *x, const real *grad, int64_t line) {
  const gann_convolution *conv = s->conv;
  int64_t x_size = conv->batch * s->rows.sources * s->columns.sources * s->channels;
  reach row = reach_of(&conv->rows, line % s->rows.targets, false);
  for (const run *cells = s->runs; cells < s->runs + s->run_count; cells++) {
    const tap_offsets *taps = list_taps(s, line / s->rows.targets, row, cells->reach);
    int64_t count = row.count * cells->reach.count,
            first = line * s->columns.targets + cells->first;
    for (const gann_blade_term *term = s->terms; term < s->terms + s->term_count; term++) {
      run_pairing p = {sums + term->blade[GANN_ROLE_W] * s->taps * s->pitch,
                       x + term->blade[GANN_ROLE_X] * x_size,
                       grad + (term->blade[GANN_ROLE_Y] * gann_output_cells(conv) + first) *
                                  s->channels,
                       cells->count,
                       s->channels,
                       s->columns.cell_shift * s->channels,
                       term->sign};
      int64_t done = pair_taps(&p, taps, 0, count, 9);
      done = pair_taps(&p, taps, done, count, 3);
      pair_taps(&p, taps, done, count, 1);
    }
  }
}

static gann_status weight_gradient(const gann_convolution *conv, real *grad_weight, const real *x,
                                   const real *grad) {
  AUTO_SWEEP sweep s;
  GANN_TRY(begin_sweep(&s, conv, false));
  int64_t size = gann_round_up(conv->algebra->blades * s.taps * s.pitch, 32);
  GANN_AUTO_FREE real *sums = NULL;
  GANN_ALLOC(sums, s.threads * size);
  memset(sums, 0, s.threads * size * sizeof(real));
#pragma omp parallel for num_threads(gann_team(s.threads))
  for (int part = 0; part < s.threads; part++) {
    gann_span lines = gann_share((gann_span){0, conv->batch * s.rows.targets}, part, s.threads);
    for (int64_t line = lines.first; line < lines.end; line++) {
      pair_line(&s, sums + part * size, x, grad, line);
    }
  }
  for (int64_t i = size; i < s.threads * size; i += LANES) {
    vec_add_to(sums + i % size, vec_load(sums + i), LANES);
  }
  for (int64_t blade = 0; blade < conv->algebra->blades; blade++) {
    for (int64_t c = 0; c < s.channels; c++) {
      for (int64_t tap = 0; tap < s.taps; tap++) {
        *grad_weight++ = sums[(blade * s.taps + tap) * s.pitch + c];
      }
    }
  }
  return GANN_OK;
}

static gann_status convolve(const gann_tensor *y, const gann_convolution *conv,
                            const gann_tensor *x, const gann_tensor *weight,
                            const gann_tensor *bias_or_null) {
  return run_sweep(conv, false, gann_data(y), gann_data(x), weight,
                   gann_data_or_null(bias_or_null));
}

static gann_status convolve_backward(const gann_conv_grads *grads, const gann_convolution *conv,
                                     const gann_tensor *grad_y, const gann_tensor *x,
                                     const gann_tensor *weight, const gann_tensor *y) {
  GANN_AUTO_FREE real *masked = NULL;
  const real *grad;
  GANN_TRY(GANN_VARIANT(gann_undo_output)(&grad, &masked, grads->bias, conv, grad_y, y));
  if (grads->weight) GANN_TRY(weight_gradient(conv, gann_data(grads->weight), gann_data(x), grad));
  if (!grads->x) return GANN_OK;
  return run_sweep(conv, true, gann_data(grads->x), grad, weight, NULL);
}

const gann_linear_kernels GANN_VARIANT(gann_depthwise_linear) = {convolve, convolve_backward};
