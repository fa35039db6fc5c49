// Functions of s >= 0 as tables of polynomials, for instruction sets that can look up 32 floats at
// once. Piece n covers the s nearest to n / 4, and is a polynomial in 4 s - n.
#pragma once

enum { GANN_PIECES = 32, GANN_PIECES_PER_UNIT = 4 };

// The terms of each piece: the most, and as many as erf needs.
enum { GANN_PIECE_TERMS = 8, GANN_ERF_TERMS = 6 };

typedef struct gann_pieces {
  _Alignas(64) float coefficients[GANN_PIECE_TERMS][GANN_PIECES]; // the constant term first
} gann_pieces;

// With Q as the normal distribution's tail: Q(s), GELU's slope at -s, and erf(s) / s.
extern gann_pieces gann_normal_tail_pieces, gann_gelu_slope_pieces, gann_erf_pieces;
