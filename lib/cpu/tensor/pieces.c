// Fits the tables as the library loads, by interpolation at Chebyshev's nodes.
#include "cpu/tensor/pieces.h"

#include <math.h>

gann_pieces gann_normal_tail_pieces, gann_gelu_slope_pieces, gann_erf_pieces;

static void fit(gann_pieces *table, double (*function)(double), int terms) {
  const int last = terms - 1;
  double nodes[GANN_PIECE_TERMS], c[GANN_PIECE_TERMS];
  for (int i = 0; i <= last; i++) nodes[i] = cos(M_PI * (i + 0.5) / terms) / 2;
  for (int piece = 0; piece < GANN_PIECES; piece++) {
    for (int i = 0; i <= last; i++) c[i] = function((piece + nodes[i]) / GANN_PIECES_PER_UNIT);
    // Newton's divided differences, converted to the coefficients of powers (Bjorck and Pereyra).
    for (int k = 1; k <= last; k++)
      for (int i = last; i >= k; i--) c[i] = (c[i] - c[i - 1]) / (nodes[i] - nodes[i - k]);
    for (int k = last - 1; k >= 0; k--)
      for (int i = k; i < last; i++) c[i] -= nodes[k] * c[i + 1];
    for (int i = 0; i <= last; i++) table->coefficients[i][piece] = (float)c[i];
  }
}

static double normal_tail(double s) { return erfc(s * M_SQRT1_2) / 2; }
static double gelu_slope(double s) { return normal_tail(s) - s * exp(-s * s / 2) / sqrt(2 * M_PI); }
static double erf_ratio(double s) { return erf(s) / s; }

__attribute__((constructor)) static void fit_tables(void) {
  fit(&gann_normal_tail_pieces, normal_tail, GANN_PIECE_TERMS);
  fit(&gann_gelu_slope_pieces, gelu_slope, GANN_PIECE_TERMS);
  fit(&gann_erf_pieces, erf_ratio, GANN_ERF_TERMS);
}
