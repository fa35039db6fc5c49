// The equivariant layer norm. With u = factor x and m the mean of |u| over a row's channels:
//   y = a u / (m + floor)
//   grad u = a grad / (m + floor) - slope(|u|) metric u (grad . a u) / (channels (m + floor)^2)
#include "core/memory.h"
#include "cpu/equivariant/modulus.h"
#include "cpu/equivariant/variants.h"
#include "cpu/simd/vec_shuffle.h"

enum { ROWS_AT_ONCE = 8 }; // whose sums, roots and quotients then overlap

typedef struct job {
  const gann_scaling *scaling;
  int parts;
  int64_t vectors;      // in a row
  const real *x, *grad; // `grad` is NULL in the forward pass
  real *out;
  vec *scratch; // for each part, a's gradient, then ROWS_AT_ONCE rows of slopes and of grad . x
  real metric[GANN_MAX_BLADES];
} job;

static int64_t scratch_per_part(const job *j) { return (1 + 2 * ROWS_AT_ONCE) * j->vectors; }

GANN_INLINE void normalise_rows(const job *j, vec *a_sums, int64_t first, int64_t rows,
                                bool backward) {
  const int64_t channels = j->scaling->channels, size = j->scaling->rows * channels;
  const int64_t vectors = j->vectors, blades = j->scaling->grading->blades;
  const int64_t ahead = 2 * ROWS_AT_ONCE * channels;
  const real factor = (real)j->scaling->factor, *a = gann_data(j->scaling->a);
  const real *x = j->x, *grad = j->grad;
  real *out = j->out;
  vec *slopes = a_sums + vectors, *dots = slopes + ROWS_AT_ONCE * vectors;
  vec gains[ROWS_AT_ONCE], pulls[ROWS_AT_ONCE];

  for (int64_t r = 0; r < rows; r++) {
    vec total = {0}, pull = {0};
    for (int64_t v = 0; v < vectors; v++) {
      const int64_t lanes = gann_min(channels - v * LANES, LANES);
      vec q = {0}, dot = {0};
      for (int64_t b = 0, at = (first + r) * channels + v * LANES; b < blades; b++, at += size) {
        vec value = vec_load_up_to(x + at, lanes);
        __builtin_prefetch(x + at + ahead, 0, 2);
        q += j->metric[b] * value * value;
        if (!backward) continue;
        dot += value * vec_load_up_to(grad + at, lanes);
        __builtin_prefetch(grad + at + ahead, 0, 2);
      }
      modulus m = modulus_of(q * (factor * factor));
      total += vec_select(vec_first_lanes(lanes), m.value, (vec){0});
      if (!backward) continue;
      slopes[r * vectors + v] = m.slope;
      dots[r * vectors + v] = dot;
      pull += dot * vec_load_up_to(a + v * LANES, lanes);
    }
    gains[r] = factor / (vec_spread_sum(total) / (real)channels + (real)GANN_DIVISOR_FLOOR);
    if (backward) pulls[r] = vec_spread_sum(pull) * gains[r] * gains[r] * (factor / (real)channels);
  }

  for (int64_t r = 0; r < rows; r++)
    for (int64_t v = 0; v < vectors; v++) {
      const int64_t lanes = gann_min(channels - v * LANES, LANES);
      const vec gain = gains[r] * vec_load_up_to(a + v * LANES, lanes);
      const vec pull = backward ? pulls[r] * slopes[r * vectors + v] : (vec){0};
      if (backward) a_sums[v] += gains[r] * dots[r * vectors + v];
      for (int64_t b = 0, at = (first + r) * channels + v * LANES; b < blades; b++, at += size) {
        vec value = vec_load_up_to(x + at, lanes);
        value = backward ? gain * vec_load_up_to(grad + at, lanes) - pull * j->metric[b] * value
                         : gain * value;
        __builtin_prefetch(out + at + ahead, 1, 2);
        vec_store_up_to(out + at, value, lanes);
      }
    }
}

static void normalise_part(const job *j, int64_t part) {
  const int64_t rows = j->scaling->rows, end = rows * (part + 1) / j->parts;
  vec *a_sums = j->scratch + part * scratch_per_part(j);
  memset(a_sums, 0, j->vectors * sizeof *a_sums);
  for (int64_t first = rows * part / j->parts; first < end; first += ROWS_AT_ONCE) {
    if (j->grad)
      normalise_rows(j, a_sums, first, gann_min(end - first, ROWS_AT_ONCE), true);
    else
      normalise_rows(j, a_sums, first, gann_min(end - first, ROWS_AT_ONCE), false);
  }
}

// The forward pass has no gradients.
static gann_status run(const gann_tensor *out, const gann_tensor *grad_a, const gann_tensor *grad_b,
                       const gann_tensor *grad, const gann_scaling *scaling) {
  (void)grad_b;
  job j = {.scaling = scaling,
           .parts = (int)gann_min(gann_threads_for(2 * gann_numel(out)), scaling->rows),
           .vectors = gann_ceil_div(scaling->channels, LANES),
           .x = gann_data(scaling->x),
           .grad = grad ? gann_data(grad) : NULL,
           .out = gann_data(out)};
  for (int b = 0; b < scaling->grading->blades; b++) j.metric[b] = scaling->grading->metric[b];
  GANN_AUTO_FREE vec *scratch = NULL;
  GANN_ALLOC(scratch, j.parts * scratch_per_part(&j));
  j.scratch = scratch;
  GANN_PARALLEL_FOR(j.parts, part, j.parts, normalise_part(&j, part));
  for (int64_t v = 0; grad_a && v < j.vectors; v++) {
    vec total = {0};
    for (int part = 0; part < j.parts; part++) total += scratch[part * scratch_per_part(&j) + v];
    vec_store_up_to((real *)gann_data(grad_a) + v * LANES, total, scaling->channels - v * LANES);
  }
  return GANN_OK;
}

static gann_status forward(const gann_tensor *out, const gann_scaling *scaling) {
  return run(out, NULL, NULL, NULL, scaling);
}

const gann_scaling_variant GANN_VARIANT(gann_mean_scaling) = {forward, run};
