// A dense layer with too few outputs to fill a vector. Its vectors run along the inputs, so each
// output is a dot product, and LANES rows add up their lanes together.
#include "cpu/linear/forward.h"
#include "cpu/simd/vec_shuffle.h"
#include "cpu/tasks.h"

typedef struct job {
  const gann_convolution *conv;
  const real *x, *weight, *bias;
  real *y;
  int64_t tasks;
  int term_count;
  gann_blade_term terms[GANN_MAX_BLADE_TERMS];
} job;

// Lane i of the result is the sum of the lanes of v[i].
GANN_INLINE vec sum_each(vec v[LANES]) {
  VEC_UNROLLED for (int round = 0; round < __builtin_ctz(LANES); round++) {
    const int span = 1 << round;
    VEC_UNROLLED for (int i = 0; i < LANES; i += 2 * span) {
      v[i] = VEC_ZIP(vec_mask, v[i], v[i + span], span, 0) +
             VEC_ZIP(vec_mask, v[i], v[i + span], span, 1);
    }
  }
  return v[0];
}

enum { AHEAD = 4096 / sizeof(real) }; // rows are read out of order, which defeats the prefetcher

GANN_INLINE void add_products(vec sums[LANES], const real *x, int64_t inputs, vec weight,
                              int64_t lanes) {
  VEC_UNROLLED for (int64_t i = 0; i < LANES; i++, x += inputs) {
    __builtin_prefetch(x + AHEAD);
    sums[i] += weight * vec_load_up_to(x, lanes);
  }
}

// One output of one blade, for LANES rows from `row` on.
GANN_INLINE vec dot_rows(const job *j, int64_t row, int blade, int64_t output) {
  const int64_t inputs = j->conv->inputs;
  vec sums[LANES] = {0};
  for (const gann_blade_term *term = j->terms; term < j->terms + j->term_count; term++) {
    if (term->blade[GANN_ROLE_Y] != blade) continue;
    const real *x = j->x + (term->blade[GANN_ROLE_X] * j->conv->batch + row) * inputs;
    const real *w = j->weight + (term->blade[GANN_ROLE_W] * j->conv->outputs + output) * inputs;
    const real sign = term->sign;
    int64_t c = 0;
    for (; c + LANES <= inputs; c += LANES)
      add_products(sums, x + c, inputs, sign * vec_load(w + c), LANES);
    if (c < inputs)
      add_products(sums, x + c, inputs, sign * vec_load_up_to(w + c, inputs - c), inputs - c);
  }
  return sum_each(sums);
}

static void run_task(void *context, int64_t task) {
  const job *j = context;
  const gann_convolution *conv = j->conv;
  const gann_span rows = gann_share((gann_span){0, conv->batch}, task, j->tasks);
  for (int64_t next = rows.first; next < rows.end; next += LANES) {
    const int64_t row = gann_min(next, rows.end - LANES); // the last may repeat some
    for (int blade = 0; blade < conv->y_blades; blade++) {
      real *y = j->y + (blade * conv->batch + row) * conv->outputs;
      for (int64_t o = 0; o < conv->outputs; o++) {
        vec sums = dot_rows(j, row, blade, o) + (j->bias ? j->bias[blade * conv->outputs + o] : 0);
        VEC_UNROLLED for (int i = 0; i < LANES; i++) y[i * conv->outputs + o] = sums[i];
      }
    }
  }
  GANN_VARIANT(gann_finish_cells)(conv, j->y, 0, rows);
}

static double cycles(const gann_convolution *conv, const real *x) {
  (void)x;
  if (!gann_is_dense(conv) || conv->outputs >= LANES || conv->batch < LANES) return INFINITY;
  double vectors = (double)gann_ceil_div(conv->inputs, LANES);
  return (double)(conv->batch * conv->y_blades * conv->outputs) * (conv->x_blades * vectors + 4) +
         2 * (double)(conv->batch * conv->x_blades) * vectors;
}

static gann_status convolve(const gann_tensor *y, const gann_convolution *conv,
                            const gann_tensor *x, const gann_tensor *weight,
                            const gann_tensor *bias_or_null) {
  int64_t work = (int64_t)cycles(conv, NULL);
  int threads = gann_threads_for(work);
  job j; // whose terms are too many to clear
  j.conv = conv;
  j.x = gann_data(x);
  j.weight = gann_data(weight);
  j.bias = gann_data_or_null(bias_or_null);
  j.y = gann_data(y);
  j.tasks = gann_min(gann_tasks_for(threads, work), conv->batch / LANES);
  j.term_count = gann_conv_terms(j.terms, conv);
  gann_run_tasks(threads, j.tasks, run_task, &j);
  return GANN_OK;
}

const forward_path GANN_VARIANT(gann_dots_path) = {cycles, {convolve, NULL}};
