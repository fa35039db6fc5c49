// Chooses the path for a batch of matrices, and checks values.
#include <math.h>

#include "cpu/linalg/paths.h"

// The most cells of one matrix for which a group of them stays in the second-level cache.
enum { MAX_SMALL_CELLS = 8192 };

// The more lanes a batch fills, the longer they stay ahead. Jacobi's methods do several times
// LAPACK's arithmetic, and fall behind sooner.
static bool suits_lanes(const gann_routine_batch *batch, int lanes) {
  int64_t filled = gann_min(batch->count, lanes);
  int64_t longest = batch->routine >= GANN_EIGH ? 4 + 5 * filled / 2 : 8 + 4 * filled;
  return batch->n <= longest && batch->sizes[0] <= MAX_SMALL_CELLS * filled / lanes;
}

static gann_status run(const gann_routine_batch *batch) {
  const gann_small_routines *small = GANN_PICK(gann_small_routines, batch->dtype);
  bool by_lanes = gann_kernel_level() != GANN_PLAIN && suits_lanes(batch, small->lanes);
  return by_lanes ? small->run(batch) : gann_lapack_routine(batch);
}

GANN_KERNEL(GANN_CPU, gann_routine_kernel, run);

// NOLINTBEGIN(bugprone-macro-parentheses)
#define HAS_BAD_VALUE(type, data, count, stride, nonzero)                                          \
  ({                                                                                               \
    int bad = 0;                                                                                   \
    for (int64_t i = 0; i < (count); i++) {                                                        \
      type value = ((const type *)(data))[i * (stride)];                                           \
      bad |= (value * 0 != 0) | ((nonzero) & (value == 0));                                        \
    }                                                                                              \
    bad;                                                                                           \
  })
// NOLINTEND(bugprone-macro-parentheses)

static gann_status require(const gann_tensor *x, bool nonzero, const char *message) {
  const int64_t count = x->shape.sizes[0], width = x->shape.sizes[1], stride = x->strides[1];
  const int64_t step = x->strides[0] * (int64_t)gann_dtype_size(x->dtype);
  const char *row = gann_data(x);
  for (int64_t index = 0; index < count; index++, row += step) {
    if (!GANN_FOR_REAL(x->dtype, HAS_BAD_VALUE(float, row, width, stride, nonzero),
                       HAS_BAD_VALUE(double, row, width, stride, nonzero)))
      continue;
    GANN_CHECK(count > 1, "%s", message);
    return GANN_FAIL(GANN_INVALID, "%s (matrix %lld of the batch)", message, (long long)index + 1);
  }
  return GANN_OK;
}

GANN_KERNEL(GANN_CPU, gann_require_kernel, require);
