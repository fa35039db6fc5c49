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

// A blade's factors in the Hadamard transform and in the form that it has to itself.
typedef struct blade_mix {
  vec shared, alone;
  real *own_form;
} blade_mix;

GANN_INLINE void mix_by_butterflies(const gann_plan_role *role, blocked blades, blocked forms,
                                    int64_t length, bool spreads) {
  blade_mix mixes[4];
  GANN_UNROLL for (int64_t b = 0; b < 4; b++) {
    const gann_mix_term *terms = role->collect.terms + 5 * b;
    mixes[b] = (blade_mix){vec_splat(terms[0].factor), vec_splat(terms[4].factor),
                           forms.data + terms[4].column * forms.stride};
  }
  for (int64_t i = 0; i < length; i += LANES) {
    vec v[4];
    GANN_UNROLL for (int b = 0; b < 4; b++) {
      v[b] = vec_load(spreads ? blades.data + b * blades.stride + i
                              : forms.data + b * forms.stride + i);
    }
    GANN_UNROLL for (int b = 0; spreads && b < 4; b++) {
      vec_store(mixes[b].own_form + i, mixes[b].alone * v[b]);
      v[b] *= mixes[b].shared;
    }
    butterflies(v);
    GANN_UNROLL for (int b = 0; !spreads && b < 4; b++) v[b] =
        mixes[b].shared * v[b] + mixes[b].alone * vec_load(mixes[b].own_form + i);
    GANN_UNROLL for (int b = 0; b < 4; b++) {
      vec_store(spreads ? forms.data + b * forms.stride + i : blades.data + b * blades.stride + i,
                v[b]);
    }
  }
}

// As for complex numbers: three forms of two blades, some of which have both.
static bool is_triple(const gann_plan_role *role) {
  return role->blades == 2 && role->forms == 3 && role->spread.starts[3] > 3;
}

GANN_INLINE void mix_densely(const gann_mix *mix, blocked to, int rows, blocked from, int columns,
                             int64_t length) {
  real dense[3][3] = {0};
  for (int row = 0; row < rows; row++) {
    for (int n = mix->starts[row]; n < mix->starts[row + 1]; n++)
      dense[row][mix->terms[n].column] = mix->terms[n].factor;
  }
  for (int64_t i = 0; i < length; i += LANES) {
    vec v[3];
    GANN_UNROLL for (int c = 0; c < columns; c++) v[c] = vec_load(from.data + c * from.stride + i);
    GANN_UNROLL for (int row = 0; row < rows; row++) {
      vec sum = dense[row][0] * v[0];
      GANN_UNROLL for (int c = 1; c < columns; c++) sum += dense[row][c] * v[c];
      vec_store(to.data + row * to.stride + i, sum);
    }
  }
}

void GANN_VARIANT(gann_spread)(const gann_plan_role *role, blocked forms, blocked blades,
                               int64_t length) {
  if (role->has_butterflies)
    mix_by_butterflies(role, blades, forms, length, true);
  else if (is_triple(role))
    mix_densely(&role->spread, forms, 3, blades, 2, length);
  else
    apply_mix(&role->spread, forms, blades, length);
}

void GANN_VARIANT(gann_collect)(const gann_plan_role *role, blocked blades, blocked forms,
                                int64_t length) {
  if (role->has_butterflies)
    mix_by_butterflies(role, blades, forms, length, false);
  else if (is_triple(role))
    mix_densely(&role->collect, blades, 2, forms, 3, length);
  else
    apply_mix(&role->collect, blades, forms, length);
}
