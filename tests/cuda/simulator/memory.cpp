// Device memory, and the runtime's calls. Each allocation ends at a page that is never readable.
// Its own pages are readable only while device code runs, and are opened as that touches them.
#include <map>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <vector>

#include "device.h"

struct Stream {};

namespace simulator {
namespace {

constexpr size_t PAGE = 4096, ALIGNMENT = 16;
constexpr size_t CAPACITY = size_t{4} << 30, ADDRESSES = size_t{64} << 30;

struct Allocation {
  char *pages, *data;
  size_t page_bytes, bytes;
  bool open;
};

// Addresses are handed out in turn, so a freed one stays unreadable for a long time.
char *arena, *next_free;
auto &allocations =
    *new std::map<const char *, Allocation>; // by pages; outlives exit's destructors
auto &opened = *new std::vector<Allocation *>;
size_t bytes_allocated;

Stream the_stream;
const char *why_lost;
bool on_device;
sigjmp_buf crash;
struct sigaction former_handler;

Allocation *find(const void *address) {
  auto after = allocations.upper_bound(static_cast<const char *>(address));
  if (after == allocations.begin()) return nullptr;
  Allocation &found = std::prev(after)->second;
  return address < found.pages + found.page_bytes ? &found : nullptr;
}

void open(Allocation *allocation) {
  if (allocation->open) return;
  mprotect(allocation->pages, allocation->page_bytes, PROT_READ | PROT_WRITE);
  allocation->open = true;
  opened.push_back(allocation);
}

void close_all() {
  for (Allocation *each : opened) {
    mprotect(each->pages, each->page_bytes, PROT_NONE);
    each->open = false;
  }
  opened.clear();
}

void on_segmentation_fault(int, siginfo_t *info, void *) {
  if (!on_device) {
    if (in_arena(info->si_addr)) fputs("simulated GPU: the host touched device memory\n", stderr);
    sigaction(SIGSEGV, &former_handler, nullptr);
  } else if (Allocation *touched = find(info->si_addr); touched && !touched->open) {
    open(touched);
  } else {
    lose_device("a kernel touched memory outside any allocation");
  }
}

void start() {
  arena = next_free = static_cast<char *>(
      mmap(nullptr, ADDRESSES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  struct sigaction handler = {};
  handler.sa_sigaction = on_segmentation_fault;
  handler.sa_flags = SA_SIGINFO | SA_NODEFER;
  sigaction(SIGSEGV, &handler, &former_handler);
}

// Room for so many bytes, with a free page on either side.
char *free_pages(size_t bytes) {
  for (;;) {
    if (next_free + bytes + 2 * PAGE > arena + ADDRESSES) next_free = arena;
    auto next = allocations.lower_bound(next_free);
    if (next == allocations.end() || next->first >= next_free + bytes + 2 * PAGE) break;
    next_free = next->second.pages + next->second.page_bytes;
  }
  return exchange(&next_free, next_free + PAGE + bytes) + PAGE;
}

} // namespace

Controls gann_simulator;

cudaError_t state() { return why_lost ? cudaErrorLaunchFailure : cudaSuccess; }

bool in_arena(const void *address) { return address >= arena && address < arena + ADDRESSES; }

void lose_device(const char *reason) {
  if (!why_lost) why_lost = reason;
  if (on_device) siglongjmp(crash, 1);
}

cudaError_t run_on_device(cudaStream_t stream, Task task) {
  if (stream != &the_stream) lose_device("work was queued on another stream than gann's");
  if (!why_lost) {
    if (sigsetjmp(crash, 0) == 0) {
      on_device = true;
      task();
    }
    on_device = false;
  }
  close_all();
  return state();
}

bool is_on_device(const void *data, size_t bytes) {
  Allocation *found = find(data);
  if (!found || data < found->data) return false;
  open(found); // cheaper than waiting for the signal
  return static_cast<const char *>(data) + bytes <= found->data + found->bytes;
}

} // namespace simulator

using namespace simulator;

cudaError_t cudaDriverGetVersion(int *version) {
  *version = 13000;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count) {
  *count = 1;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attribute, int) {
  int capability = gann_simulator.capability;
  *value = attribute == cudaDevAttrComputeCapabilityMajor ? capability / 10 : capability % 10;
  return state();
}

cudaError_t cudaGetLastError() { return state(); }

const char *cudaGetErrorString(cudaError_t error) {
  const char *texts[] = {"no error",      "invalid argument",
                         "out of memory", "invalid configuration argument",
                         "not ready",     "no kernel image is available",
                         why_lost};
  return texts[error];
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned) {
  if (!arena) start();
  *stream = &the_stream;
  return arena == MAP_FAILED ? cudaErrorMemoryAllocation : cudaSuccess;
}

cudaError_t cudaSetDevice(int) { return state(); }
cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t *, int) { return state(); }
cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t, cudaMemPoolAttr, void *) { return state(); }
cudaError_t cudaMemPoolTrimTo(cudaMemPool_t, size_t) { return state(); }

cudaError_t cudaMallocAsync(void **data, size_t bytes, cudaStream_t stream) {
  if (why_lost) return state();
  if (bytes > CAPACITY - bytes_allocated) return cudaErrorMemoryAllocation;
  size_t aligned = (bytes + ALIGNMENT - 1) & -ALIGNMENT;
  size_t page_bytes = (aligned + PAGE - 1) & -PAGE;
  char *pages = free_pages(page_bytes);
  Allocation &fresh = allocations[pages];
  fresh = {pages, pages + page_bytes - aligned, page_bytes, bytes, false};
  bytes_allocated += bytes;
  *data = fresh.data;
  open(&fresh);
  return run_on_device(stream, [&] { memset(pages, POISON, page_bytes); });
}

cudaError_t cudaFreeAsync(void *data, cudaStream_t) {
  Allocation *found = find(data);
  if (!found || found->data != data) {
    lose_device("a pointer was freed that is no allocation");
    return state();
  }
  close_all();
  madvise(found->pages, found->page_bytes, MADV_DONTNEED);
  bytes_allocated -= found->bytes;
  allocations.erase(found->pages);
  return state();
}

cudaError_t cudaMemsetAsync(void *data, int value, size_t bytes, cudaStream_t stream) {
  if (bytes > 0 && !is_on_device(data, bytes)) return cudaErrorInvalidValue;
  return run_on_device(stream, [&] { memset(data, value, bytes); });
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  bool to_fits = kind == cudaMemcpyDeviceToHost ? !in_arena(to) : is_on_device(to, bytes);
  bool from_fits = kind == cudaMemcpyHostToDevice ? !in_arena(from) : is_on_device(from, bytes);
  if (!to_fits || !from_fits) return cudaErrorInvalidValue;
  if (kind == cudaMemcpyHostToDevice) begin_upload(from, bytes);
  return run_on_device(stream, [&] { memcpy(to, from, bytes); });
}
