#include "io/csv/cells.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum {
  MOST_DIGITS = 400,
  EXACT_DIGITS = 19, // that 64 bits hold
  EXACT_POWER = 27,  // 5^27 < 2^64
  MOST_EXPONENT = 99999,
};

static bool is_digit(char c) { return (unsigned)(c - '0') < 10; }

bool gann_is_among(const char *cell, const char *const *words) {
  for (; *words && !is_digit(*cell); words++)
    if ((*cell | 0x20) == (**words | 0x20) && strcasecmp(cell, *words) == 0) return true;
  return false;
}

bool gann_is_missing(const char *cell) {
  static const char *const WORDS[] = {"na",   "nan",  "n/a", "#n/a", "<na>", "-nan",
                                      "null", "none", "?",   "\\n",  NULL};
  return !*cell || gann_is_among(cell, WORDS);
}

static bool read_word(gann_number *number, const char *cell) {
  static const char *const TRUTHS[] = {"true", "false", NULL};
  static const char *const INFINITIES[] = {"inf", "infinity", NULL};
  *number = (gann_number){.is_word = true};
  if (gann_is_among(cell, TRUTHS)) {
    number->value = (*cell | 0x20) == 't';
    return true;
  }
  number->value = *cell == '-' ? -INFINITY : INFINITY;
  return gann_is_among(cell + (*cell == '-' || *cell == '+'), INFINITIES);
}

static inline bool skip(const char **at, const char *text) {
  if (**at != *text || strncmp(*at, text, strlen(text)) != 0) return false;
  *at += strlen(text);
  return true;
}

// Whether it is a minus.
static inline bool read_sign(const char **at) {
  if (skip(at, "\u2212")) return true;
  bool minus = **at == '-';
  *at += minus | (**at == '+');
  return minus;
}

// Steps over a mark between groups of thousands that is no point or comma.
static inline bool skip_gap(const char **at) {
  return skip(at, " ") || skip(at, "'") || skip(at, "\u00a0") || skip(at, "\u202f");
}

// The digits from the first that is not 0.
static int significant_digits(const char *at, const char *end) {
  int count = 0;
  for (; at < end; at++) count += is_digit(*at) && (count > 0 || *at != '0');
  return count;
}

// digits * 10^exponent. Both factors are exact as long doubles, so one operation rounds it
// (Clinger, 1990). Rounding that again is wrong only if it lies halfway between two doubles.
static inline bool scale_exactly(double *value, uint64_t digits, int exponent) {
  static const long double POWERS[] = {1e0L,  1e1L,  1e2L,  1e3L,  1e4L,  1e5L,  1e6L,
                                       1e7L,  1e8L,  1e9L,  1e10L, 1e11L, 1e12L, 1e13L,
                                       1e14L, 1e15L, 1e16L, 1e17L, 1e18L, 1e19L, 1e20L,
                                       1e21L, 1e22L, 1e23L, 1e24L, 1e25L, 1e26L, 1e27L};
  int power = abs(exponent);
  if (power > EXACT_POWER) return false;
  long double wide = exponent < 0 ? digits / POWERS[power] : digits * POWERS[power];
  *value = (double)wide;
  long double mirrored = 2 * wide - *value; // the other neighbour, if it is halfway
  return wide == *value || (double)mirrored != mirrored;
}

// The digits go to strtod without their marks, so the locale does not matter.
static double scale_slowly(const char *at, const char *end, int exponent) {
  char text[MOST_DIGITS + sizeof "e-2147483648"], *next = text;
  for (; at < end; at++)
    if (is_digit(*at)) *next++ = *at;
  snprintf(next, text + sizeof text - next, "e%d", exponent);
  return strtod(text, NULL);
}

bool gann_read_any_number(gann_number *number, const char *cell, char decimal) {
  const char *at = cell;
  bool negative = read_sign(&at), has_mark = false;
  const char *start = at;
  uint64_t digits = 0;
  int count = gann_read_digits(&at, &digits), groups = 0, decimals = 0, exponent = 0;
  bool may_group = (count >= 1) & (count <= 3) & (*start != '0');
  for (; *at && *at != decimal && may_group; groups++, count += 3) {
    if (skip(&at, decimal == '.' ? "," : "."))
      has_mark = true;
    else if (!skip_gap(&at))
      break;
    if (gann_read_digits(&at, &digits) != 3) return false;
  }
  bool has_decimals = *at == decimal;
  if (has_decimals) {
    at++;
    decimals = gann_read_digits(&at, &digits);
  }
  const char *end = at;
  if ((*at | 0x20) == 'e' && groups == 0) {
    at++;
    int sign = read_sign(&at) ? -1 : 1;
    if (!is_digit(*at)) return false;
    for (; is_digit(*at); at++) exponent = (int)gann_min(10 * exponent + *at - '0', MOST_EXPONENT);
    exponent *= sign;
  }
  count += decimals;
  if (*at || count == 0 || count > MOST_DIGITS) return read_word(number, cell);

  exponent -= decimals;
  bool fits = count <= EXACT_DIGITS || significant_digits(start, end) <= EXACT_DIGITS;
  bool is_integer = !has_decimals && at == end;
  double size = 0;
  if (!fits || !scale_exactly(&size, digits, exponent)) size = scale_slowly(start, end, exponent);
  *number = (gann_number){
      .value = copysign(size, -(int)negative),
      .integer = (int64_t)(negative ? -digits : digits),
      .exponent = exponent,
      .is_integer = is_integer,
      .has_integer = is_integer && fits && digits <= (uint64_t)INT64_MAX + negative,
      .has_mark = has_mark || has_decimals,
      .is_ambiguous = has_decimals ? may_group & (decimals == 3) & (groups == 0) & (at == end)
                                   : has_mark && groups == 1};
  return true;
}

bool gann_is_number(const char *cell) {
  gann_number number;
  return gann_read_any_number(&number, cell, '.') || gann_read_any_number(&number, cell, ',');
}
