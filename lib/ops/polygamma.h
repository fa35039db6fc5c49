// The derivatives of log gamma: digamma for order 0, trigamma for order 1, and so on.
#pragma once

#include <math.h>

#include "core/formula.h"

enum { GANN_MAX_POLYGAMMA_ORDER = 100 };

// For x > 0 it is (-1)^(n + 1) n! times the sum over k >= 0 of (x + k)^-(n + 1). The first terms
// are added one by one, and the rest by Euler and Maclaurin's formula, whose integral is -log x at
// n = 0.
GANN_FORMULA double gann_positive_polygamma(int n, double x) {
  const double bernoulli[] = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                              5.0 / 66, -691.0 / 2730, 7.0 / 6};
  double sum = 0, factor = -1;
  for (int i = 1; i <= n; i++) factor *= -i;
  while (x < 12 + 2 * n) sum += n == 0 ? 1 / x++ : pow(x++, -1.0 - n);
  double power = n == 0 ? 1 : pow(x, (double)-n), term = power / (x * x) * (n + 1) / 2;
  sum += (n == 0 ? -log(x) : power / n) + power / x / 2;
  for (int k = 1; k <= 7; k++) {
    sum += bernoulli[k - 1] * term;
    term *= (n + 2.0 * k) * (n + 2 * k + 1) / ((2 * k + 1) * (2 * k + 2) * x * x);
  }
  return factor * sum;
}

// Below 0, the terms up to x's fractional part f are those of 1 - f less those of 1 - x. At the
// poles, the whole numbers up to 0, the odd orders tend to infinity from both sides.
GANN_FORMULA double gann_polygamma(int n, double x) {
  if (!(x <= 0)) return gann_positive_polygamma(n, x);
  if (x == floor(x)) return n % 2 ? INFINITY : x == 0 ? -1 / x : NAN;
  double passed = gann_positive_polygamma(n, 1 - x) - gann_positive_polygamma(n, ceil(x) - x);
  return gann_positive_polygamma(n, x - floor(x)) + (n % 2 ? -passed : passed);
}
