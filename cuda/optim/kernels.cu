// The optimizers' kernels. One launch serves dozens of parameters, which travel as its arguments.
#include "cuda/common/reduce.cuh"

extern "C" {
#include "optim/formulas.h"
}

namespace gann {
namespace {

enum { ITEMS_PER_LAUNCH = 48, CHUNK = 8 * BLOCK };

// Each block takes a chunk of one item.
struct Batch {
  gann_update_item items[ITEMS_PER_LAUNCH] = {};
  unsigned first_block[ITEMS_PER_LAUNCH + 1] = {};
  unsigned blocks = 0;

  // Takes as many of the items as fit.
  Batch(const gann_update_item *all, int count) {
    for (int i = 0; i < count && i < ITEMS_PER_LAUNCH; i++) {
      items[i] = all[i];
      blocks += blocks_for(all[i].count, CHUNK);
      first_block[i + 1] = blocks;
    }
  }

  // Calls visit(item, i) on this thread's elements.
  template <typename Visit> GANN_DEVICE void for_own_elements(Visit visit) const {
    int which = 0;
    while (first_block[which + 1] <= blockIdx.x) which++;
    gann_update_item item = items[which];
    int64_t begin = int64_t{blockIdx.x - first_block[which]} * CHUNK;
    int64_t end = min(begin + CHUNK, item.count);
    for (int64_t i = begin + threadIdx.x; i < end; i += BLOCK) visit(item, i);
  }
};

// What the GPU makes of a step's gradients.
struct Verdict {
  double gradient_scale;
  bool refused;
};

template <typename T>
__global__ void update_kernel(gann_update rule, const Verdict *verdict_or_null,
                              const __grid_constant__ Batch batch) {
  if (verdict_or_null) {
    if (verdict_or_null->refused) return;
    rule.gradient_scale = verdict_or_null->gradient_scale;
  }
  batch.for_own_elements([&](const gann_update_item &item, int64_t i) {
    T *parameter = static_cast<T *>(item.parameter);
    T *first = static_cast<T *>(item.first_moment), *second = static_cast<T *>(item.second_moment);
    gann_update_point<T> at = {parameter[i], first ? first[i] : 0, second ? second[i] : 0};
    at = gann_updated(&rule, &item, at, static_cast<const T *>(item.gradient)[i]);
    parameter[i] = at.parameter;
    if (first) first[i] = at.first_moment;
    if (second) second[i] = at.second_moment;
  });
}

template <typename T>
__global__ void squares_kernel(double *of_block, const __grid_constant__ Batch batch) {
  double sum = 0;
  batch.for_own_elements([&](const gann_update_item &item, int64_t i) {
    double gradient = static_cast<const T *>(item.gradient)[i];
    sum += gradient * gradient;
  });
  sum = block_reduce(sum);
  if (threadIdx.x == 0) of_block[blockIdx.x] = sum;
}

gann_status update_group(const gann_update_group &group, const Verdict *verdict_or_null) {
  auto kernel = GANN_FOR_REAL(group.dtype, update_kernel<float>, update_kernel<double>);
  for (int first = 0; first < group.count; first += ITEMS_PER_LAUNCH) {
    Batch batch(group.items + first, group.count - first);
    GANN_TRY(launch(kernel, {batch.blocks}, group.update, verdict_or_null, batch));
  }
  return GANN_OK;
}

// Calls store(0, the sum of the gradients' squares) on the GPU.
template <typename Store>
gann_status sum_squares(const gann_update_group *groups, int count, const Store &store) {
  int64_t blocks = 0;
  for (const gann_update_group *group = groups; group < groups + count; group++)
    for (int i = 0; i < group->count; i++) blocks += blocks_for(group->items[i].count, CHUNK);
  Scratch<double> scratch;
  GANN_TRY(scratch.allocate(blocks));
  double *of_block = scratch.data, *next = of_block;
  for (const gann_update_group *group = groups; group < groups + count; group++) {
    auto kernel = GANN_FOR_REAL(group->dtype, squares_kernel<float>, squares_kernel<double>);
    for (int first = 0; first < group->count; first += ITEMS_PER_LAUNCH) {
      Batch batch(group->items + first, group->count - first);
      GANN_TRY(launch(kernel, {batch.blocks}, next, batch));
      next += batch.blocks;
    }
  }
  auto term = [=] __device__(int64_t, int64_t i) { return of_block[i]; };
  return sum_terms<double>(1, blocks, true, term, store);
}

struct Keep {
  double *total;
  GANN_DEVICE void operator()(int64_t, double squares) const { *total = squares; }
};

// Bad data from any earlier kernel refuses the step too, as its error would have on the CPU.
struct Judge {
  Verdict *verdict;
  gann_clipping clipping;
  Fault not_finite, overflows;

  GANN_DEVICE void operator()(int64_t, double squares) const {
    if (!gann_is_finite_once_clipped(clipping, squares))
      report(not_finite, 0);
    else if (gann_squares_overflow(clipping, squares))
      report(overflows, 0, sqrt(squares));
    *verdict = {gann_gradient_scale(clipping, squares),
                not_finite.record->recorded_rank != NO_FAULT};
  }
};

gann_status update(const gann_update *rule, const gann_update_item *items, int count,
                   gann_dtype dtype) {
  return update_group({*rule, items, count, dtype}, nullptr);
}

// The caller reads the sum, so this waits for the GPU.
gann_status add_squares(double *sum, const gann_update_item *items, int count, gann_dtype dtype) {
  Scratch<double> total;
  GANN_TRY(total.allocate(1));
  gann_update_group group = {{}, items, count, dtype};
  GANN_TRY(sum_squares(&group, 1, Keep{total.data}));
  double squares = 0;
  GANN_TRY(download(&squares, total.data, sizeof squares));
  *sum += squares;
  return GANN_OK;
}

gann_status step(const gann_clipping *clipping, const gann_update_group *groups, int count) {
  Scratch<Verdict> verdict;
  GANN_TRY(verdict.allocate(1));
  GANN_TRY(sum_squares(groups, count,
                       Judge{verdict.data, *clipping, possible_fault(GANN_GRADIENT_NOT_FINITE),
                             possible_fault(GANN_GRADIENT_OVERFLOWS("{}"))}));
  for (int i = 0; i < count; i++) GANN_TRY(update_group(groups[i], verdict.data));
  return GANN_OK;
}

} // namespace

GANN_KERNEL(GANN_CUDA, gann_update_kernel, update);
GANN_KERNEL(GANN_CUDA, gann_add_squares_kernel, add_squares);
GANN_KERNEL(GANN_CUDA, gann_step_kernel, step);

} // namespace gann
