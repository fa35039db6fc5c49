// Softmax on strips, each of which stays in the cache for its two or three passes.
#include "cpu/loss/softmax.h"
#include "cpu/simd/strip.h"
#include "cpu/simd/vec_math.h"

// A sum whose error does not grow with its length: short runs are added plainly, and their sums
// with Kahan's compensation.
enum { RUN = 32 };

typedef struct long_sum {
  vec total, error;
} long_sum;

GANN_INLINE void add_run(long_sum *sum, vec run) {
  vec term = run - sum->error, total = sum->total + term;
  sum->error = vec_keep(vec_abs(total) < INFINITY, (total - sum->total) - term);
  sum->total = total;
}

GANN_INLINE void forward_strip(strip s, bool logarithm) {
  vec shift = vec_splat(-INFINITY);
  for (int64_t i = 0; i < s.count; i++) shift = vec_max(strip_fetch(s, 1, i, -INFINITY), shift);
  shift = strip_max(s, shift);
  shift = vec_keep(shift != -INFINITY, shift);

  long_sum powers = {0};
  for (int64_t first = 0; first < s.count; first += RUN) {
    vec run = {0};
    for (int64_t i = first; i < gann_min(first + RUN, s.count); i++) {
      vec power = vec_exp_bounded(strip_load(s, 1, i, -INFINITY) - shift);
      if (!logarithm) strip_store(s, i, power);
      run += power;
    }
    add_run(&powers, run);
  }
  vec sum = strip_sum(s, powers.total);
  sum = vec_select(sum == 0, vec_splat(1), sum);

  const vec factor = logarithm ? vec_log(sum) : 1 / sum;
  for (int64_t i = 0; i < s.count; i++)
    strip_store(s, i,
                logarithm ? strip_load(s, 1, i, 0) - shift - factor
                          : strip_load(s, 0, i, 0) * factor);
}

GANN_INLINE void backward_strip(strip s, bool logarithm) {
  long_sum terms = {0};
  for (int64_t first = 0; first < s.count; first += RUN) {
    vec run = {0};
    for (int64_t i = first; i < gann_min(first + RUN, s.count); i++)
      run +=
          logarithm ? strip_fetch(s, 2, i, 0) : strip_fetch(s, 2, i, 0) * strip_fetch(s, 1, i, 0);
    add_run(&terms, run);
  }
  const vec sum = strip_sum(s, terms.total);
  for (int64_t i = 0; i < s.count; i++) {
    vec y = strip_fetch(s, 1, i, 0), grad = strip_load(s, 2, i, 0);
    strip_store(s, i, logarithm ? grad - vec_exp_bounded(y) * sum : y * (grad - sum));
  }
}

static void forward(const gann_panel *panel, const void *logarithm) {
  FOR_EACH_STRIP(panel, forward_strip, *(const bool *)logarithm);
}

static void backward(const gann_panel *panel, const void *logarithm) {
  FOR_EACH_STRIP(panel, backward_strip, *(const bool *)logarithm);
}

const gann_softmax_loops GANN_VARIANT(gann_softmax_loops) = {forward, backward};
