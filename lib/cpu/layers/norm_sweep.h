// How the tuned norm passes sweep the data.
//
// A blade of a channels-last image is one flat run of numbers. Read as whole vectors, its pattern
// of channels repeats after a whole number of them, whatever the channel count. Each vector of that
// period is a column, with its own copy of the records' terms, so every pass streams through memory
// in order and at full width.
#pragma once

#include <omp.h>

#include "core/memory.h"
#include "cpu/layers/layers.h"
#include "cpu/layers/pixel_vectors.h"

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
  const real *x, *grad; // these and `out` start at the group's first blade
  real *out;
  int64_t plane, columns; // elements in a blade; vectors in the period
  real slope;
  const vec *table;       // (columns, table_terms)
  const vec *pixel_table; // with pooling: (vectors_per_pixel, table_terms)
  vec *sums;              // (columns, sum_terms), over a block of periods
  wide *totals;           // the same, over the piece
} piece;

typedef struct sweep {
  void (*work)(const piece *p);
  const gann_tensor *out, *grad;
  bool by_strips, takes_sums;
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

static gann_status run_sweep(const gann_norm_data *data, sweep s) {
  int n = data->n, threads = gann_threads_for(gann_numel(data->x) * n);
  int64_t columns = period_columns(data->channels, n), groups = data->groups;
  int64_t pixel_columns = s.by_strips ? vectors_per_pixel(data->channels) : 0;
  GANN_AUTO_FREE vec *table = NULL, *pixel_table = NULL;
  GANN_ALLOC(table, groups * columns * table_terms(n));
  GANN_ALLOC(pixel_table, groups * pixel_columns * table_terms(n));
  int known_terms = s.out && s.grad ? table_terms(n) : drift_term(n);
  fill_table(table, columns, false, data, known_terms);
  fill_table(pixel_table, pixel_columns, true, data, known_terms);

  // Pieces are whole strips or periods, and long enough to be worth their totals.
  const gann_tensor *picked = data->call->picked;
  int64_t units =
      s.by_strips ? picked->shape.sizes[0] / groups * picked->shape.sizes[1] : data->pixels;
  int64_t grain = s.by_strips ? 1 : columns * LANES / data->channels;
  int64_t periods = data->pixels * data->channels / (columns * LANES);
  int64_t wanted = gann_min(gann_ceil_div((int64_t)threads * PIECES_PER_THREAD, groups),
                            gann_max(periods / 256, gann_ceil_div(threads, groups)));
  int64_t length = gann_round_up(gann_ceil_div(units, wanted), grain);
  int64_t pieces = gann_ceil_div(units, length);

  int64_t terms = s.takes_sums ? sum_terms(n) : 0;
  int64_t scratch = gann_round_up(columns * terms, 128); // threads share no page
  GANN_AUTO_FREE vec *sums = NULL;
  GANN_AUTO_FREE wide *totals = NULL;
  GANN_AUTO_FREE double *folded = NULL;
  GANN_ALLOC(sums, threads * scratch);
  GANN_ALLOC(totals, threads * scratch);
  GANN_ALLOC(folded, groups * pieces * data->channels * terms);

#pragma omp parallel for schedule(dynamic) num_threads(gann_team(threads))
  for (int64_t task = 0; task < groups * pieces; task++) {
    int64_t group = task / pieces, first = task % pieces * length;
    piece p = {.data = data,
               .group = group,
               .first = first,
               .end = gann_min(first + length, units),
               .x = group_start(data->x, data, group),
               .grad = group_start(s.grad, data, group),
               .out = group_start(s.out, data, group),
               .plane = data->pixels * data->channels,
               .columns = columns,
               .slope = (real)data->call->options.negative_slope,
               .table = table + group * columns * table_terms(n),
               .pixel_table = pixel_table + group * pixel_columns * table_terms(n),
               .sums = sums + omp_get_thread_num() * scratch,
               .totals = totals + omp_get_thread_num() * scratch};
    memset(p.totals, 0, sizeof(wide) * (size_t)(columns * terms));
    s.work(&p);
    if (s.takes_sums) fold_totals(folded + task * data->channels * terms, &p);
  }
  if (s.takes_sums) merge_pieces(data, folded, pieces);
  return GANN_OK;
}
