// A block's passes through a leaf on counts or on positive numbers. The terms of its
// log-density, base + c0 + c1 t1 + c2 t2, nearly cancel, so they are added in double precision.
#include "cpu/spn/tuned.h"

// A register of doubles, and as many elements of the model's dtype.
enum { DOUBLES = GANN_VECTOR_BYTES / sizeof(double) };
typedef double doubles __attribute__((vector_size(GANN_VECTOR_BYTES), may_alias));
typedef real reals __attribute__((vector_size(DOUBLES * sizeof(real)), may_alias));

GANN_INLINE doubles load_doubles(const double *from) { return *(const doubles *)from; }

GANN_INLINE doubles widen(const real *from) {
  doubles x = {0};
  GANN_UNROLL for (int i = 0; i < DOUBLES; i++) x[i] = from[i];
  return x;
}

// In the first lanes of a vector; any others are 0.
GANN_INLINE vec narrow(doubles x) {
  real lanes[LANES] = {0};
  GANN_UNROLL for (int i = 0; i < DOUBLES; i++) lanes[i] = (real)x[i];
  return vec_load(lanes);
}

// A column's observations, each with a double for every lane. All are 0 for a missing value, and
// for the zeros of a zero-inflated leaf, which are handled apart.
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
    double value = leaf->zero_inflated && x[r] == 0 ? NAN : x[r];
    spn_observation seen = spn_observe(leaf->family, leaf->size, value);
    out.present[r] = seen.base > -INFINITY;
    out.t1[r] = seen.t1;
    out.t2[r] = seen.t2;
    out.base[r] = isnan(value) ? 0 : seen.base;
  }
}

// For `count` channels from c on, which share the loads. Returns false if a coefficient is
// infinite.
GANN_INLINE bool add_channels(const block *b, const spn_leaf *leaf, real *out, int c, int count) {
  const observed x = observed_column(b, leaf);
  const int64_t lanes = lanes_of(b);
  spn_triple of[4];
  double total = 0;
  GANN_UNROLL for (int k = 0; k < count; k++) {
    of[k] = spn_leaf_coefficients(b->model, leaf, c + k);
    total += of[k].at[0] + of[k].at[1] + of[k].at[2];
  }
  if (!isfinite(total)) return false;
  for (int64_t r = 0; r < lanes; r += DOUBLES) {
    const doubles base = load_doubles(x.base + r), present = load_doubles(x.present + r);
    const doubles t1 = load_doubles(x.t1 + r), t2 = load_doubles(x.t2 + r);
    GANN_UNROLL for (int k = 0; k < count; k++) {
      doubles sum = base + present * of[k].at[0] + t1 * of[k].at[1] + t2 * of[k].at[2];
      *(reals *)(out + (c + k) * lanes + r) += __builtin_convertvector(sum, reals);
    }
  }
  return true;
}

void GANN_VARIANT(gann_spn_add_double_leaf)(const block *b, const spn_leaf *leaf, vec *out) {
  int c = 0;
  while (c + 4 <= leaf->channels && add_channels(b, leaf, (real *)out, c, 4)) c += 4;
  for (; c < leaf->channels; c++) {
    if (add_channels(b, leaf, (real *)out, c, 1)) continue;
    for (int64_t r = 0; r < b->rows; r++) {
      double x = spn_get(lane_of(b, b->columns, r), leaf->column);
      if (isnan(x) || (leaf->zero_inflated && x == 0)) continue;
      spn_add(lane_of(b, out, r), c, spn_log_density_at(b->model, leaf, c, x));
    }
  }
  const vec *x = b->columns + leaf->column * b->width;
  for (c = 0; leaf->zero_inflated && c < leaf->channels; c++) {
    real log_zero = b->tables[leaf->table + (int64_t)SPN_ZERO_ENTRY * leaf->channels + c];
    for (int64_t v = 0; v < b->width; v++)
      out[c * b->width + v] += masked(x[v] == 0, vec_splat(log_zero));
  }
}

// The slope of the log-density is that of base + c1 t1 + c2 t2.
static void add_column_gradient(const block *b, const spn_leaf *leaf, const real *flows) {
  const int64_t lanes = lanes_of(b);
  double total[MAX_WIDTH * LANES] = {0}, first[MAX_WIDTH * LANES] = {0},
                           second[MAX_WIDTH * LANES] = {0};
  for (int c = 0; c < leaf->channels; c++) {
    const spn_triple coefficients = spn_leaf_coefficients(b->model, leaf, c);
    for (int64_t r = 0; r < lanes; r++) {
      total[r] += flows[c * lanes + r];
      first[r] += flows[c * lanes + r] * coefficients.at[1];
      second[r] += flows[c * lanes + r] * coefficients.at[2];
    }
  }
  const double *present = observed_column(b, leaf).present;
  const real *x = (const real *)(b->columns + leaf->column * b->width);
  real *grad = (real *)(b->column_grads + leaf->column * b->width);
  for (int64_t r = 0; r < lanes; r++) {
    if (present[r] == 0) continue;
    spn_observation seen = spn_observe(leaf->family, leaf->size, x[r]);
    grad[r] +=
        (real)(total[r] * seen.base_slope + first[r] * seen.slope1 + second[r] * seen.slope2);
  }
}

// Adds the three statistics of four channels, from c on. Each lane's sums are centred in double
// precision, and after that the model's dtype is enough.
static void accumulate_channels(const block *b, const spn_leaf *leaf, const vec *all_flows, int c) {
  const observed x = observed_column(b, leaf);
  const int64_t channels = leaf->channels;
  const vec *flows[4];
  four_entries(flows, all_flows, c, channels, b->width);
  doubles counts[4] = {0}, first[4] = {0}, second[4] = {0};
  for (int64_t r = 0, lanes = lanes_of(b); r < lanes; r += DOUBLES) {
    GANN_UNROLL for (int k = 0; k < 4; k++) {
      doubles flow = widen((const real *)flows[k] + r);
      counts[k] += flow * load_doubles(x.present + r);
      first[k] += flow * load_doubles(x.t1 + r);
      second[k] += flow * load_doubles(x.t2 + r);
    }
  }
  vec sums[3][4];
  GANN_UNROLL for (int k = 0; k < 4; k++) {
    const spn_triple centre = spn_leaf_centre(b->model, leaf, (int)gann_min(c + k, channels - 1));
    sums[0][k] = narrow(counts[k]);
    sums[1][k] = narrow(first[k] - counts[k] * centre.at[1]);
    sums[2][k] = narrow(second[k] - counts[k] * centre.at[2]);
  }
  GANN_UNROLL for (int s = 0; s < 3; s++) add_quad(b->statistics + leaf->table + s * channels + c,
                                                   sum_four(sums[s]), NULL, channels - c);
}

void GANN_VARIANT(gann_spn_double_leaf_backward)(const block *b, const spn_leaf *leaf,
                                                 const vec *flows) {
  for (int c = 0; c < leaf->channels; c += 4) accumulate_channels(b, leaf, flows, c);
  const vec *x = b->columns + leaf->column * b->width;
  for (int c = 0; leaf->zero_inflated && c < leaf->channels; c++) {
    vec zeros = {0};
    for (int64_t v = 0; v < b->width; v++) zeros += masked(x[v] == 0, flows[c * b->width + v]);
    b->statistics[leaf->table + (int64_t)SPN_ZERO_ENTRY * leaf->channels + c] += vec_sum(zeros);
  }
  if (b->column_grads && !spn_is_counting(leaf->family))
    add_column_gradient(b, leaf, (const real *)flows);
}
