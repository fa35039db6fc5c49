#include "cuda/common/runtime.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "gann.h"

namespace gann {
namespace {

constexpr unsigned long long LAST_LAUNCH = (NO_FAULT >> FAULT_POSITION_BITS) - 1;

cudaStream_t the_stream;
cudaMemPool_t pool;
unsigned *counters;
FaultRecord *fault_on_device, *fault_on_host;
unsigned long long launches_with_faults; // since the last wait

// The ranks of one machine take its GPUs in turn.
gann_status choose_device(int *gpu) {
  int driver = 0, count = 0, major = 0, minor = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0)
    return GANN_FAIL(GANN_UNSUPPORTED, "cannot use a GPU: no NVIDIA driver is installed");
  cudaError_t error = cudaGetDeviceCount(&count);
  if (error == cudaSuccess) error = cudaSetDevice(*gpu = gann_local_rank() % count);
  if (error == cudaSuccess)
    error = cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, *gpu);
  if (error == cudaSuccess)
    error = cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, *gpu);
  if (error != cudaSuccess)
    return GANN_FAIL(GANN_UNSUPPORTED, "cannot use a GPU: %s", cudaGetErrorString(error));
  if (10 * major + minor >= 75) return GANN_OK;
  return GANN_FAIL(
      GANN_UNSUPPORTED,
      "cannot use a GPU: this device has compute capability %d.%d, and gann needs 7.5 or later",
      major, minor);
}

gann_status clear_fault() {
  FaultRecord blank = {NO_FAULT, NO_FAULT, 0, {}, {}};
  return upload(fault_on_device, &blank, sizeof blank);
}

gann_status raise_fault(const FaultRecord &fault) {
  const char *rest = fault.text;
  gann_set_error("%s", "");
  for (double value : fault.values) {
    const char *slot = strstr(rest, "{}");
    if (!slot) break;
    gann_set_error("%s%.*s%.*g", gann_last_error(), static_cast<int>(slot - rest), rest,
                   value == floor(value) && fabs(value) < 1e19 ? 19 : 6, value);
    rest = slot + 2;
  }
  return GANN_FAIL(GANN_INVALID, "%s%s (found on the GPU since the last read)", gann_last_error(),
                   rest);
}

gann_status fetch(void *to, const void *from, int64_t bytes) {
  if (bytes == 0) return GANN_OK;
  return check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, the_stream), "copying");
}

} // namespace

gann_status start_device() {
  int gpu = 0;
  GANN_TRY(choose_device(&gpu));
  const char *doing = "starting";
  GANN_TRY(check(cudaStreamCreateWithFlags(&the_stream, cudaStreamNonBlocking), doing));
  // By default the pool hands its free memory back to the driver at every wait.
  uint64_t threshold = UINT64_MAX;
  GANN_TRY(check(cudaDeviceGetDefaultMemPool(&pool, gpu), doing));
  GANN_TRY(
      check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &threshold), doing));
  void *device = nullptr, *host = nullptr;
  GANN_TRY(allocate_for_good(&device, BUSY_BLOCKS * sizeof(unsigned)));
  counters = static_cast<unsigned *>(device);
  GANN_TRY(clear(counters, BUSY_BLOCKS));
  GANN_TRY(allocate_for_good(&device, sizeof(FaultRecord)));
  GANN_TRY(check(cudaMallocHost(&host, sizeof(FaultRecord)), doing));
  fault_on_device = static_cast<FaultRecord *>(device);
  fault_on_host = static_cast<FaultRecord *>(host);
  return clear_fault();
}

cudaStream_t stream() { return the_stream; }
unsigned *arrival_counters() { return counters; }
const FaultRecord *fault_record() { return fault_on_device; }

gann_status check(cudaError_t error, const char *doing) {
  if (error == cudaSuccess) return GANN_OK;
  cudaGetLastError(); // or the next library call to look would take it for its own
  return GANN_FAIL(error == cudaErrorMemoryAllocation ? GANN_NO_MEMORY : GANN_SYSTEM_ERROR,
                   "CUDA failed while %s: %s", doing, cudaGetErrorString(error));
}

gann_status allocate(void **data, int64_t bytes) {
  *data = nullptr;
  if (bytes == 0) return GANN_OK;
  void *block = nullptr;
  gann_status status = check(cudaMallocAsync(&block, bytes, the_stream), "allocating");
  if (status == GANN_NO_MEMORY) { // queued releases may hold what it needs
    GANN_TRY(check(cudaStreamSynchronize(the_stream), "waiting for the GPU"));
    GANN_TRY(check(cudaMemPoolTrimTo(pool, 0), "allocating"));
    status = check(cudaMallocAsync(&block, bytes, the_stream), "allocating");
  }
  if (status == GANN_NO_MEMORY)
    return GANN_FAIL(status, "out of memory on the GPU: cannot allocate %.4g MB beside %.4g MB",
                     0x1p-20 * bytes, 0x1p-20 * gann_bytes_in_use(GANN_CUDA));
  GANN_TRY(status);
  gann_count_bytes(GANN_CUDA, bytes);
  *data = block;
  return GANN_OK;
}

gann_status allocate_for_good(void **data, int64_t bytes) {
  return check(cudaMallocAsync(data, bytes, the_stream), "allocating");
}

// This fails only on a device that is lost, which the next call will say.
void release(void *data, int64_t bytes) {
  if (!data) return;
  cudaFreeAsync(data, the_stream);
  gann_count_bytes(GANN_CUDA, -bytes);
}

gann_status download(void *host_data, const void *device_data, int64_t bytes) {
  bool may_have_fault = __atomic_exchange_n(&launches_with_faults, 0, __ATOMIC_RELAXED) > 0;
  if (may_have_fault) GANN_TRY(fetch(fault_on_host, fault_on_device, sizeof(FaultRecord)));
  GANN_TRY(fetch(host_data, device_data, bytes));
  GANN_TRY(check(cudaStreamSynchronize(the_stream), "waiting for the GPU"));
  if (!may_have_fault || fault_on_host->recorded_rank == NO_FAULT) return GANN_OK;
  GANN_TRY(clear_fault());
  return raise_fault(*fault_on_host);
}

gann_status synchronize() { return download(nullptr, nullptr, 0); }

Fault possible_fault(const char *format, ...) {
  unsigned long long launch = __atomic_fetch_add(&launches_with_faults, 1, __ATOMIC_RELAXED);
  Fault fault = {
      fault_on_device, (launch < LAST_LAUNCH ? launch : LAST_LAUNCH) << FAULT_POSITION_BITS, {}};
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(fault.text, sizeof fault.text, format, arguments);
  va_end(arguments);
  return fault;
}

} // namespace gann
