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

template <typename T>
__global__ void update_kernel(const gann_update rule, const __grid_constant__ Batch batch) {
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

gann_status update(const gann_update *rule, const gann_update_item *items, int count,
                   gann_dtype dtype) {
  auto kernel = GANN_FOR_REAL(dtype, update_kernel<float>, update_kernel<double>);
  for (int first = 0; first < count; first += ITEMS_PER_LAUNCH) {
    Batch batch(items + first, count - first);
    GANN_TRY(launch(kernel, {batch.blocks}, *rule, batch));
  }
  return GANN_OK;
}

// The caller reads the sum, so this waits for the GPU.
gann_status add_squares(double *sum, const gann_update_item *items, int count, gann_dtype dtype) {
  auto kernel = GANN_FOR_REAL(dtype, squares_kernel<float>, squares_kernel<double>);
  int64_t blocks = 0;
  for (int i = 0; i < count; i++) blocks += blocks_for(items[i].count, CHUNK);
  Scratch<double> scratch;
  GANN_TRY(scratch.allocate(1 + blocks));
  double *total = scratch.data, *of_block = total + 1, *next = of_block;
  for (int first = 0; first < count; first += ITEMS_PER_LAUNCH) {
    Batch batch(items + first, count - first);
    GANN_TRY(launch(kernel, {batch.blocks}, next, batch));
    next += batch.blocks;
  }
  auto term = [=] __device__(int64_t, int64_t i) { return of_block[i]; };
  auto store = [=] __device__(int64_t, double value) { *total = value; };
  GANN_TRY(sum_terms<double>(1, blocks, true, term, store));
  double squares = 0;
  GANN_TRY(download(&squares, total, sizeof squares));
  *sum += squares;
  return GANN_OK;
}

} // namespace

GANN_KERNEL(GANN_CUDA, gann_update_kernel, update);
GANN_KERNEL(GANN_CUDA, gann_add_squares_kernel, add_squares);

} // namespace gann
