// A block's passes through a Binomial, Poisson, Gamma, Chi2 or Beta leaf. The terms of its
// log-density, base + c0 + c1 t1 + c2 t2, nearly cancel, so they are added in double precision.
// The loops over the rows are left for the compiler to vectorise.
#include "cpu/spn/tuned.h"

// A column's observations, each with a double for every lane. All are 0 for a missing value.
typedef struct observed {
  double *present, *t1, *t2, *base;
} observed;

GANN_INLINE observed observed_column(const block *b, const spn_leaf *leaf) {
  double *first = (double *)observations_of(b, leaf, 0);
  const int64_t lanes = lanes_of(b);
  return (observed){first + PRESENT * lanes, first + T1 * lanes, first + T2 * lanes,
                    first + BASE * lanes};
}

void GANN_VARIANT(gann_spn_observe_doubles)(const block *b, const spn_leaf *leaf) {
  const real *x = (const real *)(b->columns + leaf->column * b->width);
  const observed out = observed_column(b, leaf);
  for (int64_t r = 0, lanes = lanes_of(b); r < lanes; r++) {
    spn_observation seen = spn_observe(leaf->family, leaf->size, x[r]);
    out.present[r] = seen.base > -INFINITY;
    out.t1[r] = seen.t1;
    out.t2[r] = seen.t2;
    out.base[r] = isnan(x[r]) ? 0 : seen.base;
  }
}

void GANN_VARIANT(gann_spn_add_double_leaf)(const block *b, const spn_leaf *leaf, vec *out) {
  const observed x = observed_column(b, leaf);
  const int64_t lanes = lanes_of(b);
  for (int c = 0; c < leaf->channels; c++) {
    real *restrict values = (real *)out + c * lanes;
    const spn_triple coefficients = spn_leaf_coefficients(b->model, leaf, c);
    const double c0 = coefficients.at[0], c1 = coefficients.at[1], c2 = coefficients.at[2];
    if (isfinite(c0 + c1 + c2)) {
#pragma omp simd
      for (int64_t r = 0; r < lanes; r++)
        values[r] += (real)(x.base[r] + x.present[r] * c0 + x.t1[r] * c1 + x.t2[r] * c2);
    } else {
      for (int64_t r = 0; r < lanes; r++)
        values[r] += (real)(x.base[r] + spn_times(x.present[r], c0) + spn_times(x.t1[r], c1) +
                            spn_times(x.t2[r], c2));
    }
  }
}

// The slope of the log-density is c1 / x + c2 for a Gamma, and c1 / x + c2 / (x - 1) for a Beta.
static void add_column_gradient(const block *b, const spn_leaf *leaf, const real *flows) {
  const int64_t lanes = lanes_of(b);
  double first[MAX_WIDTH * LANES] = {0}, second[MAX_WIDTH * LANES] = {0};
  for (int c = 0; c < leaf->channels; c++) {
    const spn_triple coefficients = spn_leaf_coefficients(b->model, leaf, c);
    for (int64_t r = 0; r < lanes; r++) {
      first[r] += flows[c * lanes + r] * coefficients.at[1];
      second[r] += flows[c * lanes + r] * coefficients.at[2];
    }
  }
  const double *present = observed_column(b, leaf).present;
  const real *x = (const real *)(b->columns + leaf->column * b->width);
  real *grad = (real *)(b->column_grads + leaf->column * b->width);
  for (int64_t r = 0; r < lanes; r++)
    if (present[r] != 0)
      grad[r] +=
          (real)(first[r] / x[r] + second[r] / (leaf->family == GANN_SPN_BETA ? x[r] - 1.0 : 1));
}

void GANN_VARIANT(gann_spn_double_leaf_backward)(const block *b, const spn_leaf *leaf,
                                                 const vec *flows) {
  const observed x = observed_column(b, leaf);
  const int64_t lanes = lanes_of(b), channels = leaf->channels;
  real *statistics = b->statistics + leaf->table;
  for (int c = 0; c < channels; c++) {
    const real *flow = (const real *)flows + c * lanes;
    double count = 0, first = 0, second = 0;
#pragma omp simd reduction(+ : count, first, second)
    for (int64_t r = 0; r < lanes; r++) {
      count += flow[r] * x.present[r];
      first += flow[r] * x.t1[r];
      second += flow[r] * x.t2[r];
    }
    const spn_triple centre = spn_leaf_centre(b->model, leaf, c);
    statistics[c] += (real)count;
    statistics[channels + c] += (real)(first - count * centre.at[1]);
    statistics[2 * channels + c] += (real)(second - count * centre.at[2]);
  }
  bool discrete = leaf->family == GANN_SPN_BINOMIAL || leaf->family == GANN_SPN_POISSON;
  if (b->column_grads && !discrete) add_column_gradient(b, leaf, (const real *)flows);
}
