// How the tuned norm passes sweep the data.
//
// A blade of a channels-last image is one flat run of numbers. Read as whole vectors, its pattern
// of channels repeats after a whole number of them, whatever the channel count. Each vector of that
// period is a column, with its own copy of the records' terms, so every pass streams through memory
// in order and at full width.
#pragma once

#include "core/memory.h"
#include "cpu/layers/layers.h"
#include "cpu/layers/pixel_vectors.h"
#include "cpu/tasks.h"

// A vector's lanes in double precision.
typedef double wide
    __attribute__((vector_size(LANES * sizeof(double)), aligned(GANN_VECTOR_BYTES)));

enum {
  MIN_CHAINS = 16,      // of independent sums, to hide the latency of adding in memory
  PIECES_PER_THREAD = 8 // so that a slow thread holds the others up little
};

// Where the terms of gann_norm_record start, in a column of the table.
GANN_INLINE int shift_term(int n) { return n; }
GANN_INLINE int map_term(int n) { return 2 * n; }
GANN_INLINE int drift_term(int n) { return 2 * n + n * n; }
GANN_INLINE int feedback_term(int n) { return 3 * n + n * n; }
GANN_INLINE int table_terms(int n) { return 3 * n + 2 * n * n; }
GANN_INLINE int sum_terms(int n) { return n + n * n; }

// One thread's share of one group: some pixels, or with pooling some strips, each a row of windows.
typedef struct piece {
  const gann_norm_data *data;
  int64_t group, first, end;
  const real *x, *grad, *residual, *output; // these and `out` start at the group's first blade
  real *out;
  int64_t plane, columns; // elements in a blade; vectors in the period
  real slope, last_slope; // before and after the residual
  const vec *table;       // (columns, table_terms)
  const vec *pixel_table; // with pooling: (vectors_per_pixel, table_terms)
  vec *sums;              // (columns, sum_terms), over a block of periods
  wide *totals;           // the same, over the piece
} piece;

typedef struct sweep {
  void (*work)(const piece *p);
  const gann_tensor *out, *grad;
  bool by_strips;
  // Sums follow a pass that wrote the data from first to last, so they start with what is still in
  // cache; and the next pass starts where they end.
  bool takes_sums;
} sweep;

static int64_t period_columns(int64_t channels, int n) {
  int64_t columns = channels;
  for (int lanes = LANES; lanes > 1 && columns % 2 == 0; lanes /= 2) columns /= 2;
  return columns * gann_ceil_div(MIN_CHAINS, columns * sum_terms(n));
}

static void fill_table(vec *table, int64_t columns, bool by_pixel, const gann_norm_data *data,
                       int terms) {
  for (int64_t group = 0; group < data->groups; group++)
    for (int64_t column = 0; column < columns; column++, table += table_terms(data->n)) {
      int64_t channel =
          by_pixel ? first_channel_of(column, data->channels) : column * LANES % data->channels;
      for (int lane = 0; lane < LANES; lane++) {
        const double *record = gann_record_of(data, group, channel).centre;
        for (int term = 0; term < terms; term++) table[term][lane] = (real)record[term];
        if (++channel == data->channels) channel = 0;
      }
    }
}

// Adds up the lanes of a piece's totals by channel, into (channels, sum_terms).
static void fold_totals(double *folded, const piece *p) {
  int64_t terms = sum_terms(p->data->n), channels = p->data->channels, channel = 0;
  memset(folded, 0, sizeof *folded * (size_t)(channels * terms));
  for (int64_t column = 0; column < p->columns; column++)
    for (int lane = 0; lane < LANES; lane++) {
      for (int64_t term = 0; term < terms; term++)
        folded[channel * terms + term] += p->totals[column * terms + term][lane];
      if (++channel == channels) channel = 0;
    }
}

// In the pieces' order, so that the result does not depend on which thread took which.
static void merge_pieces(const gann_norm_data *data, const double *folded, int64_t pieces) {
  int terms = sum_terms(data->n);
  for (int64_t group = 0; group < data->groups; group++)
    for (int64_t index = 0; index < pieces; index++)
      for (int64_t channel = 0; channel < data->channels; channel++) {
        double *sums = gann_record_of(data, group, channel).sum;
        for (int term = 0; term < terms; term++) sums[term] = (index ? sums[term] : 0) + *folded++;
      }
}

static real *group_start(const gann_tensor *t, const gann_norm_data *data, int64_t group) {
  return t ? (real *)gann_data(t) + group * (gann_numel(t) / data->groups) : NULL;
}

// A sweep as tasks: (pieces, groups), so that each thread keeps to its part of the batch.
typedef struct sweep_tasks {
  const gann_norm_data *data;
  sweep sweep;
  int64_t columns, pixel_columns, terms;
  int64_t units, grain, pieces, thread_pieces;
  const vec *table, *pixel_table;
  vec *sums; // these three have room for each task
  wide *totals;
  double *folded;
} sweep_tasks;

static void run_piece(void *context, int64_t task) {
  const sweep_tasks *t = context;
  const gann_norm_data *data = t->data;
  int64_t group = task % data->groups, index = task / data->groups, size = t->columns * t->terms;
  if (t->sweep.takes_sums) index += t->thread_pieces - 1 - 2 * (index % t->thread_pieces);
  int64_t grains = gann_ceil_div(t->units, t->grain), terms = table_terms(data->n);
  piece p = {.data = data,
             .group = group,
             .first = gann_min(grains * index / t->pieces * t->grain, t->units),
             .end = gann_min(grains * (index + 1) / t->pieces * t->grain, t->units),
             .x = group_start(data->x, data, group),
             .grad = group_start(t->sweep.grad, data, group),
             .residual = group_start(data->call->residual, data, group),
             .output = group_start(data->call->output, data, group),
             .out = group_start(t->sweep.out, data, group),
             .plane = data->pixels * data->channels,
             .columns = t->columns,
             .slope = (real)data->call->options.negative_slope,
             .last_slope = 1,
             .table = t->table + group * t->columns * terms,
             .pixel_table = t->pixel_table + group * t->pixel_columns * terms,
             .sums = t->sums + task * size,
             .totals = t->totals + task * size};
  memset(p.totals, 0, sizeof(wide) * (size_t)size);
  t->sweep.work(&p);
  if (t->sweep.takes_sums)
    fold_totals(t->folded + (group * t->pieces + index) * data->channels * t->terms, &p);
}

static gann_status run_sweep(const gann_norm_data *data, sweep s) {
  int n = data->n, threads = gann_threads_for(gann_numel(data->x) * n);
  int64_t columns = period_columns(data->channels, n), groups = data->groups;
  int64_t pixel_columns = s.by_strips ? vectors_per_pixel(data->channels) : 0;
  GANN_AUTO_FREE vec *table = NULL, *pixel_table = NULL;
  GANN_ALLOC(table, groups * columns * table_terms(n));
  GANN_ALLOC(pixel_table, groups * pixel_columns * table_terms(n));
  int known_terms = s.grad && !s.takes_sums ? table_terms(n) : drift_term(n);
  fill_table(table, columns, false, data, known_terms);
  fill_table(pixel_table, pixel_columns, true, data, known_terms);

  // Pieces are whole strips or periods, and long enough to be worth their totals.
  const gann_tensor *picked = data->call->picked;
  int64_t periods = data->pixels * data->channels / (columns * LANES);
  sweep_tasks t = {.data = data,
                   .sweep = s,
                   .columns = columns,
                   .pixel_columns = pixel_columns,
                   .terms = s.takes_sums ? sum_terms(n) : 0,
                   .units = s.by_strips ? picked->shape.sizes[0] / groups * picked->shape.sizes[1]
                                        : data->pixels,
                   .grain = s.by_strips ? 1 : columns * LANES / data->channels,
                   .thread_pieces =
                       gann_max(1, gann_min(PIECES_PER_THREAD, periods / 256 / threads)),
                   .table = table,
                   .pixel_table = pixel_table};
  t.pieces = threads * t.thread_pieces;
  GANN_AUTO_FREE vec *sums = NULL;
  GANN_AUTO_FREE wide *totals = NULL;
  GANN_AUTO_FREE double *folded = NULL;
  GANN_ALLOC(sums, groups * t.pieces * columns * t.terms);
  GANN_ALLOC(totals, groups * t.pieces * columns * t.terms);
  GANN_ALLOC(folded, groups * t.pieces * data->channels * t.terms);
  t.sums = sums;
  t.totals = totals;
  t.folded = folded;
  gann_run_tasks(threads, groups * t.pieces, run_piece, &t);
  if (s.takes_sums) merge_pieces(data, folded, t.pieces);
  return GANN_OK;
}
