// Numbers and dates from texts, and back.
#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <time.h>

#include "core/memory.h"
#include "gann/io.h"
#include "io/csv/cells.h"
#include "io/csv/texts.h"

enum { LONGEST = 400, MOST_DECIMALS = 15 };

typedef struct reading {
  double value;
  gann_text_form form;
  int decimals;
} reading;

static const reading UNREAD = {NAN, GANN_TEXT_UNREAD, 0};

// Takes the marks of a negative number off a text: -5, or as accounts have it, (5) and 5-.
static bool take_minus(const char **text, size_t *length) {
  if (*length < 2) return false;
  const char first = **text, last = (*text)[*length - 1];
  const bool has_brackets = first == '(' && last == ')';
  const bool is_ahead = has_brackets || first == '-';
  const bool is_behind = has_brackets || (!is_ahead && last == '-');
  *text += is_ahead;
  *length -= (size_t)is_ahead + is_behind;
  return is_ahead || is_behind;
}

static reading read_number(const char *text, const gann_spelling *spelling) {
  const size_t prefix = strlen(spelling->prefix), suffix = strlen(spelling->suffix);
  size_t length = strlen(text);
  if (length >= LONGEST) return UNREAD;
  char cell[LONGEST + 16], *to = cell; // numbers are read past their ends
  if (take_minus(&text, &length)) *to++ = '-';
  if (length >= prefix && strncmp(text, spelling->prefix, prefix) == 0)
    text += prefix, length -= prefix;
  if (length > suffix && strncmp(text + length - suffix, spelling->suffix, suffix) == 0)
    length -= suffix;
  if (take_minus(&text, &length)) *to++ = '-'; // within the units, as in $(5)
  memcpy(to, text, length);
  memset(to + length, 0, 9);

  gann_number number;
  if (!gann_read_number(&number, cell, spelling->decimal)) return UNREAD;
  if (number.is_word != (bool)isinf(number.value)) return UNREAD; // true, false, or too large
  gann_text_form form = !number.has_mark       ? GANN_TEXT_PLAIN
                        : !number.is_ambiguous ? GANN_TEXT_MARKED
                        : number.is_integer    ? GANN_TEXT_MAYBE_THOUSANDS
                                               : GANN_TEXT_MAYBE_DECIMALS;
  return (reading){number.value, form, (int)gann_max(-number.exponent, 0)};
}

// A number of one or two digits that is below `limit`, or -1.
static int read_field(const char **at, int limit) {
  if (!isdigit((unsigned char)**at)) return -1;
  int value = *(*at)++ - '0';
  if (isdigit((unsigned char)**at)) value = 10 * value + *(*at)++ - '0';
  return value < limit ? value : -1;
}

static bool skip_word(const char **at, const char *word) {
  const char *start = *at + strspn(*at, " ");
  if (strncasecmp(start, word, strlen(word)) != 0) return false;
  *at = start + strlen(word);
  return true;
}

// The seconds by which a zone is ahead of UTC, or NaN if the text holds anything else.
static double read_zone(const char *at) {
  if (!skip_word(&at, "Z") && !skip_word(&at, "UTC")) skip_word(&at, "GMT");
  const int sign = skip_word(&at, "+") ? 1 : skip_word(&at, "-") ? -1 : 0;
  const int hours = sign ? read_field(&at, 24) : 0;
  at += sign && *at == ':';
  const int minutes = sign && *at ? read_field(&at, 60) : 0;
  return *at || hours < 0 || minutes < 0 ? NAN : sign * (3600.0 * hours + 60 * minutes);
}

// The seconds since midnight in UTC, from such as 9:05, 21:05:30.25+01:00 or 9:05:30 PM.
static reading read_clock(const char *at) {
  int hours = read_field(&at, 24), minutes = -1, seconds = 0, decimals = 0;
  const char *colon = at;
  if (skip_word(&at, ":")) minutes = read_field(&at, 60);
  if (hours < 0 || minutes < 0 || at != colon + 3) return UNREAD;
  double fraction = 0;
  if (skip_word(&at, ":")) {
    seconds = read_field(&at, 61);
    for (at += *at == '.' || *at == ','; isdigit((unsigned char)*at); at++)
      fraction += (*at - '0') * pow(10, -++decimals);
  }
  const bool is_late = skip_word(&at, "PM");
  if (is_late || skip_word(&at, "AM")) hours = hours > 12 ? -1 : hours % 12 + 12 * is_late;
  const double value = 3600.0 * hours + 60 * minutes + seconds + fraction - read_zone(at);
  if (hours < 0 || seconds < 0 || isnan(value)) return UNREAD;
  return (reading){value, GANN_TEXT_MARKED, decimals};
}

static reading read_date(const char *text, const gann_spelling *spelling) {
  if (!*spelling->date) return read_clock(text);
  struct tm date = {.tm_mday = 1};
  const char *rest = strptime(text, spelling->date, &date);
  const int day = date.tm_mday;
  if (!rest || date.tm_year < 1000 - 1900) return UNREAD; // %Y also takes two digits
  const double midnight = (double)timegm(&date);
  if (date.tm_mday != day) return UNREAD; // as for the 30th of February
  if (!*rest) return (reading){midnight, GANN_TEXT_PLAIN, 0};
  const size_t gap = strspn(rest, " T,");
  reading time = gap ? read_clock(rest + gap) : UNREAD;
  time.value += midnight;
  return time;
}

static reading read_text(const char *text, const gann_spelling *spelling) {
  static const char *const GAPS[] = {"-",      "--",     "---",    ".",       "..",      "...",
                                     "\u2013", "\u2014", "nat",    "#div/0!", "#value!", "#ref!",
                                     "#num!",  "#name?", "#null!", NULL};
  if (gann_is_missing(text) || gann_is_among(text, GAPS))
    return (reading){NAN, GANN_TEXT_MISSING, 0};
  return spelling->date ? read_date(text, spelling) : read_number(text, spelling);
}

static gann_status check_spelling(const gann_spelling *spelling) {
  GANN_CHECK(spelling->prefix && spelling->suffix && (!spelling->date || spelling->clock) &&
                 (spelling->decimal == '.' || spelling->decimal == ','),
             "table: a spelling needs a prefix, a suffix, a decimal mark, and a clock with a date");
  return GANN_OK;
}

gann_status gann_read_texts(gann_tensor *values, gann_tensor *forms, gann_tensor *decimals,
                            const gann_tensor *texts, const gann_spelling *spelling) {
  GANN_TRY(check_spelling(spelling));
  GANN_AUTO_BUFFER gann_buffer starts = {0};
  int64_t count = 0;
  GANN_TRY(gann_index_texts(&starts, &count, texts));
  GANN_TRY(gann_empty(values, GANN_SHAPE(count), GANN_FLOAT64, GANN_CPU));
  GANN_TRY(gann_empty(forms, GANN_SHAPE(count), GANN_UINT8, GANN_CPU));
  GANN_TRY(gann_empty(decimals, GANN_SHAPE(count), GANN_UINT8, GANN_CPU));
  double *all_values = gann_data(values);
  uint8_t *all_forms = gann_data(forms), *all_decimals = gann_data(decimals);
  for (int64_t i = 0; i < count; i++) {
    const reading read = read_text(((const char **)starts.bytes)[i], spelling);
    all_values[i] = read.value;
    all_forms[i] = (uint8_t)read.form;
    all_decimals[i] = (uint8_t)gann_min(read.decimals, UINT8_MAX);
  }
  return GANN_OK;
}

// The digits of a number that is not negative, less the zeros at the end that it need not have.
static void spell_digits(char *out, double size, const gann_spelling *spelling) {
  const int most = (int)gann_max(spelling->most_decimals, 0);
  if (most > MOST_DECIMALS || !(size * pow(10, most) < (most ? 1e16 : 1e21))) {
    for (int digits = 15; digits <= 17; digits++) {
      snprintf(out, LONGEST, "%.*g", digits, size);
      if (strtod(out, NULL) == size) break;
    }
  } else {
    int length = snprintf(out, LONGEST, "%.*f", most, size), decimals = most;
    for (; decimals > gann_max(spelling->least_decimals, 0) && out[length - 1] == '0'; decimals--)
      length--;
    out[length - (most > 0 && decimals == 0)] = '\0';
  }
  char *mark = strpbrk(out, ".,");
  if (mark) *mark = spelling->decimal;
}

static void spell_number(char *out, size_t room, double value, const gann_spelling *spelling) {
  char digits[LONGEST];
  spell_digits(digits, fabs(value), spelling);
  const bool is_negative = value < 0 && digits[strspn(digits, "0.,")];
  snprintf(out, room, "%s%s%s%s", is_negative ? "-" : "", spelling->prefix, digits,
           spelling->suffix);
}

static void spell_date(char *out, size_t room, double value, const gann_spelling *spelling) {
  const int decimals = (int)gann_min(gann_max(spelling->most_decimals, 0), 6);
  const double scale = pow(10, decimals), ticks = round(fmin(fmax(value, -3e10), 2.5e11) * scale);
  const time_t seconds = (time_t)floor(ticks / scale);
  struct tm date;
  gmtime_r(&seconds, &date);
  char day[LONGEST / 4] = "", clock[LONGEST / 4] = "", fraction[32] = "";
  day[strftime(day, sizeof day, spelling->date, &date)] = '\0';
  clock[strftime(clock, sizeof clock, spelling->clock, &date)] = '\0';
  if (decimals)
    snprintf(fraction, sizeof fraction, ".%0*.0f", decimals, ticks - (double)seconds * scale);
  snprintf(out, room, "%s%s%s%s", day, clock, fraction, spelling->suffix);
}

// The number of the fewest digits that float32 rounds to `value`: 0.1, not 0.10000000149011612.
static double shortest_single(double value) {
  char digits[32];
  for (int count = 6; count <= 9 && value != floor(value); count++) {
    snprintf(digits, sizeof digits, "%.*g", count, value);
    if (strtof(digits, NULL) == (float)value) return strtod(digits, NULL);
  }
  return value;
}

gann_status gann_spell_values(gann_tensor *texts, const gann_tensor *values,
                              const gann_spelling *spelling) {
  GANN_TRY(check_spelling(spelling));
  GANN_AUTO_FREE double *numbers = NULL;
  GANN_ALLOC(numbers, gann_numel(values));
  GANN_TRY(gann_to_doubles(values, numbers));
  const bool has_wholes =
      values->dtype == GANN_INT64 && values->device == GANN_CPU && gann_is_contiguous(values);
  const int64_t *wholes =
      has_wholes ? gann_data(values) : NULL; // with the digits that doubles lack
  GANN_AUTO_BUFFER gann_buffer all = {0};
  for (int64_t i = 0; i < gann_numel(values); i++) {
    char text[2 * LONGEST] = "";
    if (values->dtype == GANN_FLOAT32) numbers[i] = shortest_single(numbers[i]);
    if (wholes && !spelling->date && fabs(numbers[i]) >= 1e15)
      snprintf(text, sizeof text, "%s%" PRId64 "%s", spelling->prefix, wholes[i], spelling->suffix);
    else if (!isnan(numbers[i]))
      (spelling->date ? spell_date : spell_number)(text, sizeof text, numbers[i], spelling);
    GANN_TRY(gann_append_text(&all, text));
  }
  GANN_TRY(gann_empty(texts, GANN_SHAPE(all.size), GANN_UINT8, GANN_CPU));
  if (all.bytes) memcpy(gann_data(texts), all.bytes, all.size);
  return GANN_OK;
}
