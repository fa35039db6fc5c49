// Outliers are judged by the binary exponents of runs of neighbouring elements, each run counting
// as its largest. Real data fills every exponent below its top, however long its tail: gradients
// often span ten decades. A marker, and what a layer makes of one, stands clear of the rest.
#include "cpu/linear/outliers.h"

enum {
  FRACTION_BITS = sizeof(real) == 4 ? 23 : 52,
  EXPONENT_OF_ONE = sizeof(real) == 4 ? 127 : 1023,
  RUN = 16,                    // elements
  PROBES = 64,                 // runs in the first look
  DEPTHS = 32,                 // exponents below the top that are told apart
  GAP = 7,                     // values stand clear if the next lower exponent is this far down,
  RARE = 32,                   // and more than one run in this many lies there or lower
  LARGE = EXPONENT_OF_ONE + 9, // from 512 up, it is enough that any run lies GAP lower
  VAST = 2 * EXPONENT_OF_ONE - 24, // from here up, a transform may overflow
};

magnitude GANN_VARIANT(gann_peak)(const real *rows, int64_t count, int64_t stride, int64_t length) {
  vec_mask peaks = {0};
  for (int64_t row = 0; row < count; row++, rows += stride) {
    int64_t i = 0;
    for (; i + LANES <= length; i += LANES) peaks = raise_peaks(peaks, vec_load(rows + i));
    if (i < length) peaks = raise_peaks(peaks, vec_load_up_to(rows + i, length - i));
  }
  return highest_peak(peaks);
}

static int exponent_of(magnitude value) { return (int)(value >> FRACTION_BITS); }

static void check_finite(bool *finite, const real *data, gann_span span) {
  magnitude peak = GANN_VARIANT(gann_peak)(data + span.first, 1, 0, span.end - span.first);
  if (exponent_of(peak) > 2 * EXPONENT_OF_ONE) __atomic_store_n(finite, false, __ATOMIC_RELAXED);
}

bool GANN_VARIANT(gann_all_finite)(const gann_tensor *x_or_null) {
  if (!x_or_null) return true;
  gann_span all = {0, gann_numel(x_or_null)};
  int parts = gann_threads_for(all.end / 4);
  bool finite = true;
  GANN_PARALLEL_FOR(parts, part, parts,
                    check_finite(&finite, gann_data(x_or_null), gann_share(all, part, parts)));
  return finite;
}

// How many runs lie at each depth below the exponent `top`.
typedef struct histogram {
  int top;
  int64_t counts[DEPTHS], nonzero, zero;
} histogram;

static void count_run(histogram *h, const real *run, int64_t length) {
  magnitude peak = GANN_VARIANT(gann_peak)(run, 1, 0, gann_min(length, RUN));
  h->zero += peak == 0;
  h->nonzero += peak != 0;
  h->counts[gann_min(gann_max(h->top - exponent_of(peak), 0), DEPTHS - 1)] += peak != 0;
}

static bool stands_clear(const histogram *h) {
  if (h->top >= LARGE && h->zero > 0) return true;
  int64_t below = h->nonzero;
  for (int depth = 0, above = 0; depth < DEPTHS; below -= h->counts[depth++]) {
    if (h->counts[depth] == 0) continue;
    if (h->top >= LARGE && depth >= GAP) return true;
    if (depth - above >= GAP && below * RARE > h->nonzero) return true;
    above = depth;
  }
  return false;
}

// A factor of a convolution: one tensor, or x and its joined input.
typedef struct factor {
  struct part {
    const real *data; // (blades, batch, size)
    int64_t size;
  } parts[2];
  int count, blades;
  int64_t batch;
} factor;

// Looks at runs that the golden ratio spreads over each tensor, in step with no axis.
static bool looks_ordinary(const factor *f, int top) {
  histogram h = {.top = top};
  for (const struct part *part = f->parts; part < f->parts + f->count; part++) {
    int64_t size = f->blades * f->batch * part->size, runs = gann_ceil_div(size, RUN);
    int64_t starts[PROBES], count = gann_min(PROBES, runs);
    for (uint32_t probe = 0; probe < count; probe++) {
      starts[probe] = RUN * (int64_t)((double)runs * 0x1p-32 * (probe * 0x9E3779B9U));
      __builtin_prefetch(part->data + starts[probe]);
    }
    for (int probe = 0; probe < count; probe++)
      count_run(&h, part->data + starts[probe], size - starts[probe]);
  }
  return top < LARGE && h.nonzero > 0 && !stands_clear(&h);
}

static bool sample_has_outlier(const factor *f, int64_t sample) {
  histogram h = {0};
  for (const struct part *part = f->parts; part < f->parts + f->count; part++) {
    magnitude peak = GANN_VARIANT(gann_peak)(part->data + sample * part->size, f->blades,
                                             f->batch * part->size, part->size);
    h.top = (int)gann_max(h.top, exponent_of(peak));
  }
  for (const struct part *part = f->parts; part < f->parts + f->count; part++) {
    for (int blade = 0; blade < f->blades; blade++) {
      const real *row = part->data + (blade * f->batch + sample) * part->size;
      for (int64_t i = 0; i < part->size; i += RUN) count_run(&h, row + i, part->size - i);
    }
  }
  return stands_clear(&h);
}

static factor factor_of(const gann_convolution *conv, gann_role role, const real *data) {
  if (role == GANN_ROLE_Y) {
    int64_t size = gann_output_cells(conv) / conv->batch * conv->groups * conv->outputs;
    return (factor){{{data, size}}, 1, conv->y_blades, conv->batch};
  }
  int64_t cells = conv->depth.input * conv->rows.input * conv->columns.input;
  return (factor){{{data, cells * gann_own_inputs(conv)},
                   {gann_data_or_null(conv->joined), cells * gann_joined_inputs(conv)}},
                  conv->joined ? 2 : 1,
                  conv->x_blades,
                  conv->batch};
}

bool GANN_VARIANT(gann_has_outlier)(const gann_convolution *conv, gann_role role, const real *data,
                                    magnitude peak) {
  const factor f = factor_of(conv, role, data);
  if (exponent_of(peak) >= VAST) return true;
  if (peak == 0 || looks_ordinary(&f, exponent_of(peak))) return false;

  // No shortcut mixes samples, so they may differ in scale.
  int found = 0;
  GANN_PARALLEL_FOR(
      gann_threads_for(f.blades * f.batch * f.parts[0].size), sample, f.batch,
      (void)(__atomic_load_n(&found, __ATOMIC_RELAXED) ||
             (sample_has_outlier(&f, sample) && __atomic_or_fetch(&found, 1, __ATOMIC_RELAXED))));
  return found;
}
