// The tuned inner loops of the optimizers: gann_updated, a vector at a time.
#include <math.h>

#include "cpu/optim/runs.h"
#include "cpu/simd/vec.h"

// The update's numbers in the working precision, where no store can alias them.
typedef struct coefficients {
  real scale, limit, coupled_decay, shrinkage, momentum, square_decay, square_share;
  real step_size, epsilon, share;
  bool nesterov;
} coefficients;

GANN_INLINE void update_lanes(gann_update_rule rule, coefficients k, gann_update_item item,
                              int64_t i, int64_t count) {
  real *parameters = item.parameter, *first = item.first_moment, *second = item.second_moment;
  vec parameter = vec_load_up_to(parameters + i, count);
  vec gradient = vec_load_up_to((const real *)item.gradient + i, count) * k.scale;
  gradient = vec_min(vec_splat(k.limit), vec_max(vec_splat(-k.limit), gradient));
  if (k.coupled_decay != 0) gradient += k.coupled_decay * parameter;

  vec deviation = vec_splat(1);
  if (rule != GANN_SGD) {
    vec square = k.square_decay * vec_load_up_to(second + i, count);
    square += k.square_share * gradient * gradient;
    vec_store_up_to(second + i, square, count);
    deviation = vec_sqrt(square) + k.epsilon;
  }
  if (rule == GANN_RMSPROP) gradient /= deviation;
  vec direction = gradient;
  if (first) {
    direction = k.momentum * vec_load_up_to(first + i, count) + k.share * gradient;
    vec_store_up_to(first + i, direction, count);
  }
  if (rule == GANN_SGD && k.nesterov) direction = gradient + k.momentum * direction;
  if (rule == GANN_ADAM) direction /= deviation;
  parameter -= k.step_size * direction + k.shrinkage * parameter;
  vec_store_up_to(parameters + i, parameter, count);
}

GANN_INLINE void update_by(gann_update_rule rule, const gann_optim_run *run) {
  const gann_update *update = run->update;
  const gann_update_item item = *run->item;
  const coefficients k = {.scale = (real)update->gradient_scale,
                          .limit = (real)update->gradient_limit,
                          .coupled_decay = (real)update->coupled_decay,
                          .shrinkage = (real)update->shrinkage,
                          .momentum = (real)update->momentum,
                          .square_decay = (real)update->square_decay,
                          .square_share = (real)(1 - update->square_decay),
                          .step_size = (real)item.step_size,
                          .epsilon = (real)item.epsilon,
                          .share = (real)item.gradient_share,
                          .nesterov = update->nesterov};
  int64_t i = run->first, last = run->last;
  for (; i + LANES <= last; i += LANES) update_lanes(rule, k, item, i, LANES);
  if (i < last) update_lanes(rule, k, item, i, last - i);
}

static void update(const gann_optim_run *run) {
  switch (run->update->rule) {
  case GANN_SGD: update_by(GANN_SGD, run); break;
  case GANN_ADAM: update_by(GANN_ADAM, run); break;
  default: update_by(GANN_RMSPROP, run);
  }
}

static double sum_in_float64(const real *values, int64_t count) {
  double sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int64_t i = 0; i < count; i++) sum += (double)values[i] * values[i];
  return sum;
}

// Every step takes this sum, so whole blocks are summed in the working precision. One whose squares
// overflow there, as those worth clipping may, is summed again.
static double sum_of_squares(const gann_optim_run *run) {
  enum { CHAINS = 4, BLOCK = 32 * CHAINS * LANES };
  const real *gradient = run->item->gradient;
  double sum = 0;
  int64_t i = run->first;
  for (; i + BLOCK <= run->last; i += BLOCK) {
    vec chains[CHAINS] = {0};
    for (int64_t j = i; j < i + BLOCK; j += (int64_t)CHAINS * LANES)
#pragma GCC unroll 4
      for (int64_t chain = 0; chain < CHAINS; chain++) {
        vec values = vec_load(gradient + j + chain * LANES);
        chains[chain] += values * values;
      }
    real part = vec_sum((chains[0] + chains[1]) + (chains[2] + chains[3]));
    sum += part < INFINITY ? part : sum_in_float64(gradient + i, BLOCK);
  }
  return sum + sum_in_float64(gradient + i, run->last - i);
}

const gann_optim_runs GANN_VARIANT(gann_optim_runs) = {update, sum_of_squares};
