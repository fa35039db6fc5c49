// What the text of a cell means. Numbers are read eight bytes at a time, so that many must be
// readable from the zero that ends a cell, as they are in the tokeniser's rows.
#pragma once

#include <math.h>
#include <string.h>

#include "core/tensor.h"

#define GANN_EACH_BYTE(byte) (0x0101010101010101U * (uint8_t)(byte))

// The most bytes of a cell that a message shows.
enum { GANN_SHOWN = 48 };

// Whether a cell is one of the words, in any letter case. They are in lower case, and NULL ends
// them.
bool gann_is_among(const char *cell, const char *const *words);
// Whether a cell is empty, or says NA or the like.
bool gann_is_missing(const char *cell);

typedef struct gann_number {
  double value;    // correctly rounded; infinite if the cell says so, or is too large
  int64_t integer; // the exact value, if `has_integer`
  int exponent;    // the last digit's power of ten: -2 for 1.25, and 9 for 1.5e10
  bool is_word;    // true, false or an infinity
  bool is_integer; // it has no decimal mark and no exponent
  bool has_integer;
  bool has_mark;     // a point or a comma
  bool is_ambiguous; // the other decimal mark reads it too, as with 1,234
} gann_number;

// Whether a cell is a number with this decimal mark. The other of '.' and ',' may group thousands.
bool gann_read_any_number(gann_number *number, const char *cell, char decimal);
// The same with either mark.
bool gann_is_number(const char *cell);

// The value of eight digits, one a byte with the first lowest: pairs, then fours, then all.
static inline uint64_t gann_join_digits(uint64_t word) {
  word = (word * 10 + (word >> 8)) & 0x00FF00FF00FF00FF;
  word = (word * 100 + (word >> 16)) & 0x0000FFFF0000FFFF;
  return (word * 10000 + (word >> 32)) & 0xFFFFFFFF;
}

// Appends digits to a number, modulo 2^64, and returns how many there were. It takes eight bytes at
// a time, since a loop over runs of random length mispredicts its end.
static inline int gann_read_digits(const char **at, uint64_t *number) {
  static const uint64_t SCALES[] = {1, 10, 100, 1000, 10000, 100000, 1000000, 10000000};
  for (int count = 0;; count += 8, *at += 8) {
    uint64_t word = 0;
    memcpy(&word, *at, 8);
    word ^= GANN_EACH_BYTE('0');
    uint64_t others = ((word + GANN_EACH_BYTE(0x80 - 10)) | word) & GANN_EACH_BYTE(0x80);
    if (others) {
      int length = __builtin_ctzll(others) / 8;
      *number = *number * SCALES[length] + gann_join_digits(word << 8 << (56 - 8 * length));
      *at += length;
      return count + length;
    }
    *number = *number * 100000000 + gann_join_digits(word);
  }
}

// gann_read_any_number, with the usual case inlined: a sign, and up to 15 digits around the mark.
// Those and their power of ten are exact as doubles, so the quotient is correctly rounded.
static inline bool gann_read_number(gann_number *number, const char *cell, char decimal) {
  static const double POWERS[] = {1e0, 1e1, 1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                  1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};
  bool negative = *cell == '-';
  const char *at = cell + negative;
  uint64_t digits = 0;
  int count = gann_read_digits(&at, &digits), decimals = 0;
  bool has_mark = *at == decimal;
  if (has_mark) {
    at++;
    decimals = gann_read_digits(&at, &digits);
  }
  if (*at || count == 0 || count + decimals > 15) {
    gann_number unusual; // so that `number` can stay in registers
    if (!gann_read_any_number(&unusual, cell, decimal)) return false;
    *number = unusual;
    return true;
  }
  *number =
      (gann_number){.value = copysign((double)(int64_t)digits / POWERS[decimals], -(int)negative),
                    .integer = negative ? -(int64_t)digits : (int64_t)digits,
                    .exponent = -decimals,
                    .is_integer = !has_mark,
                    .has_integer = !has_mark,
                    .has_mark = has_mark,
                    .is_ambiguous = decimals == 3 && count <= 3 && cell[negative] != '0'};
  return true;
}
