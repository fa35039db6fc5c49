// Chow and Liu's tree: the spanning tree of the features with the most mutual information.
#include <math.h>
#include <stdlib.h>

#include "core/memory.h"
#include "core/tensor.h"
#include "gann/spn.h"

enum { BINS = 16, MISSING = BINS };

typedef struct cell {
  double value;
  int64_t row;
} cell;

static int compare_cells(const void *first, const void *second) {
  double a = ((const cell *)first)->value, b = ((const cell *)second)->value;
  return (a > b) - (a < b);
}

// Bins of equal counts, which no outlier or long tail can empty. Equal values share a bin.
static void bin_by_rank(uint8_t *bins, cell *cells, int64_t count) {
  const double rows_for_each_pair = 5;
  int64_t used = (int64_t)fmin(fmax(sqrt((double)count / rows_for_each_pair), 2), BINS);
  qsort(cells, count, sizeof *cells, compare_cells);
  for (int64_t first = 0, end = 0; first < count; first = end) {
    while (end < count && cells[end].value == cells[first].value) end++;
    uint8_t bin = (uint8_t)((first + end) * used / (2 * count));
    for (int64_t i = first; i < end; i++) bins[cells[i].row] = bin;
  }
}

// Whole numbers that span at most BINS values keep a bin each. `cells` is scratch for `rows`.
static void sort_into_bins(uint8_t *bins, const double *values, int64_t rows, cell *cells) {
  double least = INFINITY, most = -INFINITY;
  bool whole = true;
  int64_t count = 0;
  for (int64_t r = 0; r < rows; r++) {
    bins[r] = MISSING;
    if (!isfinite(values[r])) continue;
    cells[count++] = (cell){values[r], r};
    least = fmin(least, values[r]);
    most = fmax(most, values[r]);
    whole &= values[r] == floor(values[r]);
  }
  if (whole && most - least < BINS)
    for (int64_t i = 0; i < count; i++) bins[cells[i].row] = (uint8_t)(cells[i].value - least);
  else
    bin_by_rank(bins, cells, count);
}

// Over the rows in which both are observed, and times their number. `n_log_n` is by count.
static double mutual_information(const uint8_t *a, const uint8_t *b, int64_t rows,
                                 const double *n_log_n) {
  // Four tables in turn, since runs of one pair would make each count wait for the last.
  enum { TABLES = 4, STRIDE = BINS + 1, RUN = 1024 };
  uint32_t counts[TABLES][STRIDE * STRIDE] = {0};
  for (int64_t first = 0; first < rows; first += RUN) {
    uint16_t pairs[RUN];
    const int64_t length = gann_min(RUN, rows - first), whole = length / TABLES * TABLES;
    for (int64_t r = 0; r < length; r++)
      pairs[r] = (uint16_t)(a[first + r] * STRIDE + b[first + r]);
    for (int64_t r = 0; r < whole; r += TABLES)
      for (int t = 0; t < TABLES; t++) counts[t][pairs[r + t]]++;
    for (int64_t r = whole; r < length; r++) counts[0][pairs[r]]++;
  }

  int64_t of_a[BINS] = {0}, of_b[BINS] = {0}, total = 0;
  double information = 0;
  for (int i = 0; i < BINS; i++) {
    for (int j = 0; j < BINS; j++) {
      int64_t count = 0;
      for (int t = 0; t < TABLES; t++) count += counts[t][i * STRIDE + j];
      information += n_log_n[count];
      of_a[i] += count;
      of_b[j] += count;
    }
    total += of_a[i];
  }
  for (int i = 0; i < BINS; i++) information -= n_log_n[of_a[i]] + n_log_n[of_b[i]];
  return information + n_log_n[total];
}

// Prim's algorithm, which meets each pair of features once, and so stores no matrix.
static gann_status span(int64_t *parents, const uint8_t *bins, int64_t features, int64_t rows) {
  GANN_AUTO_FREE double *best = NULL; // each feature's strongest link to the tree; NaN once in it
  GANN_ALLOC(best, features);
  for (int64_t v = 0; v < features; v++) best[v] = -INFINITY;
  GANN_AUTO_FREE double *n_log_n = NULL;
  GANN_ALLOC(n_log_n, rows + 1);
  for (int64_t n = 0; n <= rows; n++) n_log_n[n] = n ? (double)n * log((double)n) : 0;
  parents[0] = 0;
  for (int64_t newest = 0, placed = 1; placed < features; placed++) {
    best[newest] = NAN;
#pragma omp parallel for schedule(dynamic, 8) num_threads(gann_thread_count())
    for (int64_t v = 0; v < features; v++) {
      if (isnan(best[v])) continue;
      double information = mutual_information(bins + newest * rows, bins + v * rows, rows, n_log_n);
      if (information <= best[v]) continue;
      best[v] = information;
      parents[v] = newest + 1;
    }
    for (int64_t v = 0; v < features; v++)
      if (!isnan(best[v]) && !(best[v] <= best[newest])) newest = v;
  }
  return GANN_OK;
}

gann_status gann_spn_chow_liu(gann_tensor *parents, const gann_tensor *x) {
  GANN_CHECK(x->shape.ndim == 2 && gann_numel(x) > 0,
             "spn: a tree is learned from rows of features, not from a tensor of %s",
             GANN_SIZES(x));
  int64_t rows = x->shape.sizes[0], features = x->shape.sizes[1];
  GANN_AUTO_FREE uint8_t *bins = NULL;
  GANN_AUTO_FREE double *values = NULL;
  GANN_AUTO_FREE cell *cells = NULL;
  GANN_ALLOC(cells, rows);
  GANN_ALLOC(bins, features * rows);
  GANN_ALLOC(values, rows);
  for (int64_t v = 0; v < features; v++) {
    gann_tensor column = gann_borrow_narrowed(x, 1, v, 1);
    GANN_TRY(gann_to_doubles(&column, values));
    sort_into_bins(bins + v * rows, values, rows, cells);
  }
  GANN_TRY(gann_empty(parents, GANN_SHAPE(features), GANN_INT64, GANN_CPU));
  return span(gann_data(parents), bins, features, rows);
}
