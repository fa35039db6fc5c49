// Questions to the CUDA back end, and checks that it makes without the host waiting.
#include "gann/cuda.h"

#include "core/backend.h"

gann_status gann_cuda_fallbacks(int64_t *count) {
  GANN_TRY(gann_open_device(GANN_CUDA));
  return GANN_RUN(GANN_CUDA, gann_cuda_fallbacks, count);
}

gann_status gann_cuda_expect(const gann_tensor *x, const gann_tensor *valid_or_null,
                             const char *message) {
  const char *op = "a check on the GPU";
  GANN_CHECK(x->device == GANN_CUDA, "%s: the tensor is on %s", op, gann_device_name(x->device));
  if (valid_or_null) {
    GANN_TRY(gann_check_same_device(op, x, valid_or_null));
    GANN_TRY(gann_check_shape(op, "the mask", valid_or_null, &x->shape));
    GANN_CHECK(valid_or_null->dtype == GANN_UINT8, "%s: the mask must be uint8", op);
  }
  return GANN_RUN(GANN_CUDA, gann_cuda_expect, x, valid_or_null, message);
}

gann_status gann_cuda_found_bad_data(gann_tensor *out) {
  GANN_TRY(gann_empty(out, &(gann_shape){0}, GANN_UINT8, GANN_CUDA));
  return GANN_RUN(GANN_CUDA, gann_cuda_found_bad_data, out);
}
