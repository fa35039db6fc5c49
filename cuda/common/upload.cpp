// Copies to the GPU. From pageable memory, the driver may first wait for all the queued work, so
// large copies pass through pinned buffers.
#include <deque>
#include <mutex>
#include <string.h>

#include "cuda/common/runtime.h"

namespace gann {
namespace {

constexpr int64_t MOST_PAGEABLE_BYTES = 64 << 10; // which the driver copies without waiting
constexpr int64_t BUFFER_BYTES = 4 << 20;
constexpr size_t MOST_BUFFERS = 128;
constexpr const char *DOING = "copying";

struct Buffer {
  void *data;
  cudaEvent_t copied;
};

std::mutex lock;
std::deque<Buffer> buffers; // in the order of their latest use

gann_status queue_copy(void *device_data, const void *host_data, int64_t bytes) {
  return check(cudaMemcpyAsync(device_data, host_data, bytes, cudaMemcpyHostToDevice, stream()),
               DOING);
}

// Moves a free buffer to the back. Only a host that is MOST_BUFFERS ahead of the GPU waits for one.
gann_status take_buffer() {
  Buffer buffer = {};
  bool is_free = !buffers.empty() && cudaEventQuery(buffers.front().copied) == cudaSuccess;
  if (is_free || buffers.size() == MOST_BUFFERS) {
    buffer = buffers.front();
    if (!is_free) GANN_TRY(check(cudaEventSynchronize(buffer.copied), DOING));
    buffers.pop_front();
  } else {
    cudaGetLastError(); // forgets that the event was not ready
    GANN_TRY(check(cudaMallocHost(&buffer.data, BUFFER_BYTES), "pinning host memory"));
    GANN_TRY(check(cudaEventCreateWithFlags(&buffer.copied, cudaEventDisableTiming), DOING));
  }
  buffers.push_back(buffer);
  return GANN_OK;
}

} // namespace

gann_status upload(void *device_data, const void *host_data, int64_t bytes) {
  if (bytes == 0) return GANN_OK;
  if (bytes <= MOST_PAGEABLE_BYTES) return queue_copy(device_data, host_data, bytes);
  std::lock_guard guard(lock);
  for (int64_t done = 0; done < bytes; done += BUFFER_BYTES) {
    int64_t part = gann_min(BUFFER_BYTES, bytes - done);
    GANN_TRY(take_buffer());
    const Buffer &buffer = buffers.back();
    memcpy(buffer.data, static_cast<const char *>(host_data) + done, part);
    GANN_TRY(queue_copy(static_cast<char *>(device_data) + done, buffer.data, part));
    GANN_TRY(check(cudaEventRecord(buffer.copied, stream()), DOING));
  }
  return GANN_OK;
}

} // namespace gann
