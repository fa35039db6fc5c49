// Special functions and random variates for the leaves' distributions.
#pragma once

#include "core/random.h"

#define SPN_LOG_SQRT_2PI 0.91893853320467274

// Below this, the asymptotic series of the next three functions are reached by recurrence.
#define SPN_ASYMPTOTIC 12.0

GANN_FORMULA double spn_log_gamma(double x) {
  double product = 1;
  while (x < SPN_ASYMPTOTIC) product *= x++;
  double r = 1 / (x * x);
  double series = 1.0 / 12 - r * (1.0 / 360 - r * (1.0 / 1260 - r * (1.0 / 1680 - r / 1188)));
  return (x - 0.5) * log(x) - x + SPN_LOG_SQRT_2PI + series / x - (product == 1 ? 0 : log(product));
}

GANN_FORMULA double spn_digamma(double x) {
  double sum = 0;
  while (x < SPN_ASYMPTOTIC) sum -= 1 / x++;
  double r = 1 / (x * x);
  double series = 1.0 / 12 - r * (1.0 / 120 - r * (1.0 / 252 - r * (1.0 / 240 - r / 132)));
  return sum + log(x) - 0.5 / x - r * series;
}

GANN_FORMULA double spn_trigamma(double x) {
  double sum = 0;
  while (x < SPN_ASYMPTOTIC) {
    sum += 1 / (x * x);
    x++;
  }
  double r = 1 / (x * x);
  return sum + r / 2 + (1 + r * (1.0 / 6 - r * (1.0 / 30 - r * (1.0 / 42 - r / 30)))) / x;
}

GANN_FORMULA double spn_log_factorial(double n) { return n < 2 ? 0 : spn_log_gamma(n + 1); }

GANN_FORMULA double spn_sigmoid(double x) { return 1 / (1 + exp(-x)); }

// log(exp(a) + exp(b)).
GANN_FORMULA double spn_log_add(double a, double b) {
  return a == b ? a + M_LN2 : fmax(a, b) + log1p(exp(-fabs(a - b)));
}

// As many random numbers as one row needs.
typedef struct spn_stream {
  gann_random_key key;
  uint64_t used;
} spn_stream;

GANN_FORMULA spn_stream spn_stream_of(gann_random_key key, int64_t row) {
  gann_random_bits bits = gann_philox(key, (uint64_t)row);
  spn_stream stream = {{(uint64_t)bits.words[0] << 32 | bits.words[1],
                        (uint64_t)bits.words[2] << 32 | bits.words[3]},
                       0};
  return stream;
}

GANN_FORMULA double spn_draw_uniform(spn_stream *stream) {
  return gann_unit_uniform(gann_philox(stream->key, stream->used++), 0);
}

GANN_FORMULA double spn_draw_normal(spn_stream *stream) {
  return gann_unit_normal(gann_philox(stream->key, stream->used++));
}

// The log of a Gamma(shape, 1) variate, which a small shape would underflow (Marsaglia and Tsang,
// 2000). A try succeeds 19 times in 20, so only a shape that is not finite uses them all.
GANN_FORMULA double spn_draw_log_gamma(spn_stream *stream, double shape) {
  double boost = shape < 1 ? log(spn_draw_uniform(stream)) / shape : 0;
  double d = (shape < 1 ? shape + 1 : shape) - 1.0 / 3, c = 1 / sqrt(9 * d);
  for (int attempt = 0; attempt < 100; attempt++) {
    double z = spn_draw_normal(stream), v = pow(1 + c * z, 3);
    if (v > 0 && log(spn_draw_uniform(stream)) < z * z / 2 + d * (1 - v + log(v)))
      return log(d * v) + boost;
  }
  return log(shape);
}

GANN_FORMULA double spn_draw_beta(spn_stream *stream, double alpha, double beta) {
  double first = spn_draw_log_gamma(stream, alpha);
  return spn_sigmoid(first - spn_draw_log_gamma(stream, beta));
}

// Counts the uniform variates below p, halving their number by drawing the median one.
GANN_FORMULA double spn_draw_binomial(spn_stream *stream, double trials, double p) {
  double count = 0;
  while (trials > 16) {
    double rank = 1 + floor(trials / 2), median = spn_draw_beta(stream, rank, trials + 1 - rank);
    if (median < p) {
      count += rank;
      trials -= rank;
      p = (p - median) / (1 - median);
    } else {
      trials = rank - 1;
      p /= median;
    }
  }
  for (int i = 0; i < trials; i++) count += spn_draw_uniform(stream) < p;
  return count;
}

// Counts the arrivals of a unit process before the time `rate`, skipping ahead while it is far.
GANN_FORMULA double spn_draw_poisson(spn_stream *stream, double rate) {
  if (!(rate < 0x1p53)) return rate;
  double count = 0;
  while (rate > 16) {
    double skipped = floor(rate * 0.875), time = exp(spn_draw_log_gamma(stream, skipped));
    if (time > rate) return count + spn_draw_binomial(stream, skipped - 1, rate / time);
    count += skipped;
    rate -= time;
  }
  while ((rate += log(spn_draw_uniform(stream))) > 0) count++;
  return count;
}
