// Waits, events and pinned memory. Work is done at once, but the host is treated as far ahead of
// the device: it learns that something is over only by waiting.
#include <deque>
#include <stdlib.h>
#include <string>
#include <vector>

#include "device.h"

struct Event {
  uint64_t uploads; // begun before it
};

namespace simulator {
namespace {

constexpr size_t MOST_PAGEABLE_BYTES = 64 << 10;

struct Upload {
  const char *from;
  std::string bytes;
};

// These outlive exit's destructors.
auto &pinned = *new std::vector<Region>;
auto &under_way = *new std::deque<Upload>;
uint64_t uploads_begun;

uint64_t uploads_over() { return uploads_begun - under_way.size(); }

cudaError_t wait_for(uint64_t uploads) {
  gann_simulator.waits++;
  for (; uploads_over() < uploads; under_way.pop_front()) {
    const Upload &oldest = under_way.front();
    if (memcmp(oldest.from, oldest.bytes.data(), oldest.bytes.size()) != 0)
      lose_device("the host changed pinned memory while it was being copied");
  }
  return state();
}

} // namespace

void begin_upload(const void *from, size_t bytes) {
  for (const Region &region : pinned) {
    if (!region.holds(from)) continue;
    const char *start = static_cast<const char *>(from);
    under_way.push_back({start, std::string(start, bytes)});
    uploads_begun++;
    return;
  }
  if (bytes > MOST_PAGEABLE_BYTES) wait_for(uploads_begun);
}

} // namespace simulator

using namespace simulator;

cudaError_t cudaMallocHost(void **data, size_t bytes) {
  *data = malloc(bytes);
  if (!*data) return cudaErrorMemoryAllocation;
  pinned.push_back({*data, bytes});
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t) { return wait_for(uploads_begun); }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { return wait_for(event->uploads); }

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned) {
  *event = new Event{};
  return state();
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t) {
  event->uploads = uploads_begun;
  return state();
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return event->uploads <= uploads_over() ? state() : cudaErrorNotReady;
}
