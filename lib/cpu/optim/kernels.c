// The optimizers' kernels on the CPU, and the plain twins of their inner loops. Threads share out
// the elements of all the parameters, laid end to end.
#include "core/memory.h"
#include "cpu/optim/runs.h"
#include "optim/formulas.h"

#ifdef __x86_64__
#include <pmmintrin.h>
#endif

static void update_plainly(const gann_optim_run *run) {
  const gann_update_item *item = run->item;
  for (int64_t i = run->first; i < run->last; i++) {
    gann_update_point at = {gann_load(item->parameter, run->dtype, i), 0, 0};
    if (item->first_moment) at.first_moment = gann_load(item->first_moment, run->dtype, i);
    if (item->second_moment) at.second_moment = gann_load(item->second_moment, run->dtype, i);
    at = gann_updated(run->update, item, at, gann_load(item->gradient, run->dtype, i));
    gann_store(item->parameter, run->dtype, i, at.parameter);
    if (item->first_moment) gann_store(item->first_moment, run->dtype, i, at.first_moment);
    if (item->second_moment) gann_store(item->second_moment, run->dtype, i, at.second_moment);
  }
}

static double sum_of_squares(const gann_optim_run *run) {
  double sum = 0;
  for (int64_t i = run->first; i < run->last; i++) {
    double gradient = gann_load(run->item->gradient, run->dtype, i);
    sum += gradient * gradient;
  }
  return sum;
}

static const gann_optim_runs *runs_for(gann_dtype dtype) {
  static const gann_optim_runs plain = {update_plainly, sum_of_squares};
  return gann_kernel_level() == GANN_PLAIN ? &plain : GANN_PICK(gann_optim_runs, dtype);
}

// The moments of a unit that gets no gradient decay into subnormal numbers, on which x86 can be a
// hundred times slower. They count as 0 for the length of the call. A run without an update returns
// its sum of squares.
static double run_without_subnormals(const gann_optim_run *run) {
#ifdef __x86_64__
  unsigned mode = _mm_getcsr();
  _mm_setcsr(mode | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
#endif
  double sum = 0;
  if (run->update)
    runs_for(run->dtype)->update(run);
  else
    sum = runs_for(run->dtype)->sum_of_squares(run);
#ifdef __x86_64__
  _mm_setcsr(mode);
#endif
  return sum;
}

typedef struct sweep {
  const gann_update *update; // NULL to sum the squares instead
  const gann_update_item *items;
  int count, parts;
  gann_dtype dtype;
  int64_t part_size;
} sweep;

static sweep plan_sweep(const gann_update *update, const gann_update_item *items, int count,
                        gann_dtype dtype) {
  int64_t total = 0;
  for (int i = 0; i < count; i++) total += items[i].count;
  int parts = gann_threads_for(2 * total);
  return (sweep){update, items, count, parts, dtype, gann_ceil_div(total, parts)};
}

static double sweep_part(const sweep *all, int64_t part) {
  double sum = 0;
  int64_t start = part * all->part_size; // counted from item i's first element
  for (int i = 0; i < all->count; start -= all->items[i++].count) {
    gann_optim_run run = {all->update, &all->items[i], gann_max(start, 0),
                          gann_min(start + all->part_size, all->items[i].count), all->dtype};
    if (run.first < run.last) sum += run_without_subnormals(&run);
  }
  return sum;
}

static gann_status update(const gann_update *rule, const gann_update_item *items, int count,
                          gann_dtype dtype) {
  sweep all = plan_sweep(rule, items, count, dtype);
  GANN_PARALLEL_FOR(all.parts, part, all.parts, sweep_part(&all, part));
  return GANN_OK;
}

static gann_status add_squares(double *sum, const gann_update_item *items, int count,
                               gann_dtype dtype) {
  sweep all = plan_sweep(NULL, items, count, dtype);
  GANN_AUTO_FREE double *sums = NULL;
  GANN_ALLOC(sums, all.parts);
  GANN_PARALLEL_FOR(all.parts, part, all.parts, sums[part] = sweep_part(&all, part));
  for (int part = 0; part < all.parts; part++) *sum += sums[part];
  return GANN_OK;
}

GANN_KERNEL(GANN_CPU, gann_update_kernel, update);
GANN_KERNEL(GANN_CPU, gann_add_squares_kernel, add_squares);
