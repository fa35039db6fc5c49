// The library's entry point, and the kernels that concern the device as a whole.
#include "cuda/common/kernel.cuh"

extern "C" {
#include "distributed/transport.h"
}

namespace gann {
namespace {

const gann_backend BACKEND = {allocate, release, upload, download, synchronize};

__global__ void empty_kernel() {}

// A build may lack code for this GPU, or be too new for its driver.
gann_status try_launch() {
  if (launch(empty_kernel, {1, 1}) == GANN_OK && synchronize() == GANN_OK) return GANN_OK;
  return GANN_FAIL(GANN_UNSUPPORTED, "cannot use a GPU: %s", gann_last_error());
}

gann_status expect(const gann_tensor *x, const gann_tensor *valid_or_null, const char *message) {
  Temporary packed, mask;
  GANN_TRY(gann_packed(&packed, x));
  GANN_TRY(gann_packed(&mask, valid_or_null));
  const void *values = gann_data(&packed);
  const uint8_t *valid = data<uint8_t>(gann_or_null(&mask));
  gann_dtype dtype = x->dtype;
  Fault fault = possible_fault("%s", message);
  return for_each(gann_numel(x), [=] __device__(int64_t i) {
    double value = gann_load(values, dtype, i);
    if (valid ? !valid[i] : !isfinite(value)) report(fault, i, value);
  });
}

gann_status found_bad_data(gann_tensor *out) {
  uint8_t *found = data<uint8_t>(out);
  const FaultRecord *record = fault_record();
  return for_each(1, [=] __device__(int64_t) { *found = record->recorded_rank != NO_FAULT; });
}

void *queue() { return stream(); }

} // namespace

GANN_KERNEL(GANN_CUDA, gann_cuda_expect, expect);
GANN_KERNEL(GANN_CUDA, gann_cuda_found_bad_data, found_bad_data);
GANN_KERNEL(GANN_CUDA, gann_stream_kernel, queue);

} // namespace gann

extern "C" [[gnu::visibility("default")]] gann_status gann_cuda_open(const gann_backend **backend) {
  GANN_TRY(gann::start_device());
  GANN_TRY(gann::try_launch());
  *backend = &gann::BACKEND;
  return GANN_OK;
}
