// Mixes blades into forms, and back.
#include "cpu/linear/engine.h"

GANN_INLINE void mix_vectors(real *to, const real *from, int64_t from_stride,
                             const gann_mix_term *term, const gann_mix_term *end, int vectors) {
  vec sums[8];
  GANN_UNROLL for (int v = 0; v < vectors; v++) sums[v] = (vec){0};
  for (; term < end; term++) {
    const real *source = from + term->column * from_stride;
    vec factor = vec_splat(term->factor);
    GANN_OPAQUE(source);
    GANN_UNROLL for (int64_t v = 0; v < vectors; v++) {
      sums[v] += factor * vec_load(source + v * LANES);
    }
  }
  GANN_OPAQUE(to);
  GANN_UNROLL for (int64_t v = 0; v < vectors; v++) vec_store(to + v * LANES, sums[v]);
}

// Mixes runs of `vectors` from `done` on, and returns where it stopped. A run goes through every
// row while it is in the nearest cache.
GANN_INLINE int64_t mix_runs(const gann_mix *mix, blocked to, blocked from, int64_t done,
                             int64_t length, int vectors) {
  for (; done + (int64_t)vectors * LANES <= length; done += (int64_t)vectors * LANES) {
    for (int row = 0; row < mix->rows; row++)
      mix_vectors(to.data + row * to.stride + done, from.data + done, from.stride,
                  mix->terms + mix->starts[row], mix->terms + mix->starts[row + 1], vectors);
  }
  return done;
}

static void apply_mix(const gann_mix *mix, blocked to, blocked from, int64_t length) {
  int64_t done = mix_runs(mix, to, from, 0, length, 8);
  done = mix_runs(mix, to, from, done, length, 4);
  mix_runs(mix, to, from, done, length, 1);
}

// The Hadamard transform, which is its own transpose.
GANN_INLINE void butterflies(vec v[4]) {
  vec front = v[0] + v[1], back = v[2] + v[3], front_odd = v[0] - v[1], back_odd = v[2] - v[3];
  v[0] = front + back;
  v[1] = front - back;
  v[2] = front_odd + back_odd;
  v[3] = front_odd - back_odd;
}

GANN_INLINE void run_hadamard(const float factors[4], mix_rows rows, int64_t length, bool spreads) {
  vec scales[4], v[4];
  GANN_UNROLL for (int b = 0; b < 4; b++) scales[b] = vec_splat(factors[b]);
  for (int64_t i = 0; i < length; i += LANES) {
    real *blades = rows.blades + i, *spare = rows.spare + i;
    GANN_UNROLL for (int b = 0; b < 4; b++) v[b] =
        spreads ? scales[b] * vec_load(blades + b * rows.stride)
                : vec_load(spare + b * rows.stride);
    butterflies(v);
    GANN_UNROLL for (int b = 0; !spreads && b < 4; b++) v[b] =
        scales[b] * v[b] + vec_load(blades + b * rows.stride);
    GANN_UNROLL for (int b = 0; b < 4; b++)
        vec_store((spreads ? spare : blades) + b * rows.stride, v[b]);
  }
}

GANN_INLINE void run_pair(const float factors[4], real *a, real *b, int64_t length, bool spreads) {
  const real aa = factors[0], ab = factors[spreads ? 1 : 2], ba = factors[spreads ? 2 : 1],
             bb = factors[3];
  for (int64_t i = 0; i < length; i += LANES) {
    vec u = vec_load(a + i), v = vec_load(b + i);
    vec_store(a + i, aa * u + ab * v);
    vec_store(b + i, ba * u + bb * v);
  }
}

GANN_INLINE void run_sum(real *sum, real *a, real *b, int64_t length, bool spreads) {
  for (int64_t i = 0; i < length; i += LANES) {
    vec u = vec_load(a + i), v = vec_load(b + i), shared = spreads ? u + v : vec_load(sum + i);
    if (spreads) {
      vec_store(sum + i, shared);
    } else {
      vec_store(a + i, u + shared);
      vec_store(b + i, v + shared);
    }
  }
}

// Collecting runs the transposes of the steps, from last to first.
GANN_INLINE void run_steps(const gann_plan_role *role, mix_rows rows, int64_t length,
                           bool spreads) {
  for (int n = 0; n < role->step_count; n++) {
    const gann_mix_step *step = &role->steps[spreads ? n : role->step_count - 1 - n];
    real *a = mix_row(role, rows, step->a), *b = mix_row(role, rows, step->b);
    switch (step->kind) {
    case GANN_MIX_PAIR: run_pair(step->factors, a, b, length, spreads); break;
    case GANN_MIX_SUM: run_sum(mix_row(role, rows, step->to), a, b, length, spreads); break;
    case GANN_MIX_HADAMARD: run_hadamard(step->factors, rows, length, spreads);
    }
  }
}

void GANN_VARIANT(gann_spread)(const gann_plan_role *role, blocked forms, blocked blades,
                               int64_t length) {
  apply_mix(&role->spread, forms, blades, length);
}

void GANN_VARIANT(gann_collect)(const gann_plan_role *role, blocked blades, blocked forms,
                                int64_t length) {
  apply_mix(&role->collect, blades, forms, length);
}

void GANN_VARIANT(gann_mix_in_place)(const gann_plan_role *role, mix_rows rows, int64_t length,
                                     bool spreads) {
  blocked blades = {rows.blades, rows.stride}, spare = {rows.spare, rows.stride};
  if (role->steps && spreads)
    run_steps(role, rows, length, true);
  else if (role->steps)
    run_steps(role, rows, length, false);
  else if (spreads)
    apply_mix(&role->spread, spare, blades, length);
  else
    apply_mix(&role->collect, blades, spare, length);
}
