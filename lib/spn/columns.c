// The location, scale and resolution of each column of some data.
#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "core/memory.h"
#include "core/tensor.h"
#include "gann/spn.h"

enum { MOST_VALUES = 2048 }; // of a column, that are sorted

// For a column with no two values to measure: the floor, as a fraction of its magnitude or of 1.
static const double CONSTANT_FLOOR = 1e-4;

static int compare_doubles(const void *first, const void *second) {
  double a = *(const double *)first, b = *(const double *)second;
  return (a > b) - (a < b);
}

// Sorts a sample of the finite values into `sorted`, with the least and the largest among them, and
// returns its size. Overwrites `values`.
static int64_t sort_sample(double *sorted, double *values, int64_t rows) {
  int64_t count = 0;
  double least = INFINITY, most = -INFINITY;
  for (int64_t r = 0; r < rows; r++) {
    if (!isfinite(values[r])) continue;
    least = values[r] < least ? values[r] : least;
    most = values[r] > most ? values[r] : most;
    values[count++] = values[r];
  }
  // One value from each of `size` equal runs. The golden ratio picks it, to follow no period.
  int64_t size = gann_min(count, MOST_VALUES);
  for (int64_t i = 0; i < size; i++) {
    int64_t first = i * count / size, length = (i + 1) * count / size - first;
    sorted[i] = values[first + (int64_t)(fmod((double)i * 0.6180339887, 1) * (double)length)];
  }
  if (size == 0) return 0;
  qsort(sorted, size, sizeof *sorted, compare_doubles);
  sorted[0] = least;
  sorted[size - 1] = most;
  return size;
}

// The deviation of the error that rounding left in some sorted values, or 0 if all are equal.
// Rounding to a step h has the deviation h / sqrt(12). The step is taken as the lower quartile of
// the distances between distinct neighbours, which outliers and distant clusters do not move. Where
// hardly any value repeats, those distances only reflect the sample's size, and count for less.
static double rounding_deviation(const double *sorted, int64_t size, double *distances) {
  int64_t count = 0;
  for (int64_t i = 1; i < size; i++)
    if (sorted[i] > sorted[i - 1]) distances[count++] = sorted[i] - sorted[i - 1];
  if (count == 0) return 0;
  qsort(distances, count, sizeof *distances, compare_doubles);
  double repeated = 1 - (double)(count + 1) / (double)size;
  return distances[(count - 1) / 4] / sqrt(12) * fmin(fmax(4 * repeated, 0.01), 1);
}

gann_status gann_spn_measure_columns(gann_tensor *out, const gann_tensor *x, gann_dtype dtype) {
  GANN_CHECK(x->shape.ndim == 2, "spn: expected rows of features, got a tensor of %s",
             GANN_SIZES(x));
  const int64_t rows = x->shape.sizes[0], features = x->shape.sizes[1];
  const double epsilon = dtype == GANN_FLOAT64 ? DBL_EPSILON : FLT_EPSILON;
  GANN_AUTO_FREE double *values = NULL;
  GANN_ALLOC(values, rows + MOST_VALUES);
  GANN_TRY(gann_empty(out, GANN_SHAPE(3, features), GANN_FLOAT64, GANN_CPU));
  double *sorted = values + rows, *medians = gann_data(out);
  double *spreads = medians + features, *floors = spreads + features;
  for (int64_t v = 0; v < features; v++) {
    gann_tensor column = gann_borrow_narrowed(x, 1, v, 1);
    GANN_TRY(gann_to_doubles(&column, values));
    int64_t size = sort_sample(sorted, values, rows);
    double median = size ? sorted[size / 2] : 0, least = rounding_deviation(sorted, size, values);
    if (least == 0) least = CONSTANT_FLOOR * (median == 0 ? 1 : fabs(median));
    medians[v] = median;
    floors[v] = fmax(least, epsilon * fabs(median));
    spreads[v] = size ? fmax(sorted[3 * size / 4] - sorted[size / 4], floors[v]) : 1;
  }
  return GANN_OK;
}
