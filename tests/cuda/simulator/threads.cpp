// A block's threads as fibers. Each runs until a barrier or a shuffle, and a warp gets as far as it
// can before the next starts. Launches take threads and blocks forwards and backwards in turn, so
// that a missing barrier shows whichever thread should have gone first.
#include <sys/mman.h>

#include "device.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;

// Pushes the registers that a call must keep, saves the stack in *from, and resumes the stack `to`.
extern "C" void switch_stack(void **from, void *to);
asm(R"(
  .pushsection .text
switch_stack:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  pop %rcx
  jmp *%rcx # a return would be mispredicted
  .popsection
)");

namespace simulator {

void *dynamic_shared;

namespace {

enum { WARP = 32, MAX_THREADS = 1024, MAX_BLOCK_DEPTH = 64, MAX_GRID_SIDE = 65535 };
enum { MAX_SHARED_BYTES = 48 * 1024, SAVED_REGISTERS = 6 };
constexpr size_t STACK_BYTES = 256 * 1024 + 320; // uneven, or all stacks would share a cache set

enum State { NEW, READY, AT_WARP_MEETING, AT_BARRIER, DONE };

struct Fiber {
  State state;
  dim3 index;
  void *stack;
  unsigned mask; // of the meeting that it waits at
  uint64_t offer;
  Moment moment;
};

Fiber fibers[MAX_THREADS], *current;
uint64_t offers[MAX_THREADS]; // as of each lane's latest meeting
int thread_count, stacks_in_use;
char *stacks;
void *scheduler;
const Task *kernel;
bool backwards;

int in_turn(int i, int count) { return backwards ? count - 1 - i : i; }

void wait_as(State state) {
  current->state = state;
  switch_stack(&current->stack, scheduler);
}

void fiber_main() {
  (*kernel)();
  wait_as(DONE);
}

// A thread that never waits leaves its stack to the next one.
void resume(Fiber &fiber) {
  bool starts = fiber.state == NEW;
  if (starts) {
    void **top = reinterpret_cast<void **>(stacks + ++stacks_in_use * STACK_BYTES);
    top[-1] = nullptr; // fiber_main's return address
    top[-2] = reinterpret_cast<void *>(fiber_main);
    fiber.stack = top - 2 - SAVED_REGISTERS;
  }
  current = &fiber;
  threadIdx = fiber.index;
  now = fiber.moment;
  switch_stack(&scheduler, fiber.stack);
  fiber.moment = now;
  if (starts && fiber.state == DONE) stacks_in_use--;
}

// Ends the meetings at which all the named lanes have arrived or left. Returns whether any ended.
bool end_meetings(int first, int lanes) {
  Fiber *warp = fibers + first;
  unsigned waiting = 0, present = 0, released = 0;
  for (int lane = 0; lane < lanes; lane++) {
    waiting |= unsigned{warp[lane].state == AT_WARP_MEETING} << lane;
    present |= unsigned{warp[lane].state != DONE} << lane;
  }
  if (!waiting) return false;
  for (int lane = 0; lane < WARP; lane++) {
    bool leaves = (waiting >> lane & 1) && (warp[lane].mask & present & ~waiting) == 0;
    offers[first + lane] = leaves ? warp[lane].offer : ~uint64_t{0};
    if (leaves) warp[lane].state = READY;
    released |= leaves;
  }
  if (!released) lose_device("some lanes of a warp never reached a shuffle that names them");
  return true;
}

void run_warp(int first) {
  int lanes = min<int>(WARP, thread_count - first);
  do {
    for (int i = 0; i < lanes; i++)
      if (Fiber &fiber = fibers[first + in_turn(i, lanes)]; fiber.state <= READY) resume(fiber);
  } while (end_meetings(first, lanes));
}

void run_block(uint32_t number) {
  int warps = (thread_count + WARP - 1) / WARP;
  stacks_in_use = 0;
  for (int t = 0; t < thread_count; t++) {
    fibers[t].state = NEW;
    fibers[t].moment = {number, 0, uint16_t(t), false};
  }
  for (;;) {
    for (int i = 0; i < warps; i++) run_warp(WARP * in_turn(i, warps));
    int waiting = 0;
    for (int t = 0; t < thread_count; t++) waiting += fibers[t].state == AT_BARRIER;
    if (waiting == 0) return;
    if (waiting < thread_count) lose_device("some threads of a block never reached a barrier");
    for (int t = 0; t < thread_count; t++) fibers[t].state = READY;
  }
}

uint64_t volume(dim3 sizes) { return uint64_t{sizes.x} * sizes.y * sizes.z; }

dim3 index_in(dim3 sizes, uint64_t i) {
  return dim3(i % sizes.x, i / sizes.x % sizes.y, i / sizes.x / sizes.y);
}

bool within_limits(const cudaLaunchConfig_t &config) {
  dim3 grid = config.gridDim, block = config.blockDim;
  return volume(grid) > 0 && grid.x <= INT32_MAX && max(grid.y, grid.z) <= MAX_GRID_SIDE &&
         volume(block) > 0 && volume(block) <= MAX_THREADS && block.z <= MAX_BLOCK_DEPTH &&
         config.dynamicSmemBytes <= MAX_SHARED_BYTES;
}

} // namespace

int lane() { return (current - fibers) % WARP; }

const uint64_t *meet_warp(unsigned mask, uint64_t offer) {
  if (!(mask >> lane() & 1)) lose_device("a lane came to a shuffle that does not name it");
  current->mask = mask;
  current->offer = offer;
  wait_as(AT_WARP_MEETING);
  return offers + (current - fibers) - lane();
}

cudaError_t run_grid(const cudaLaunchConfig_t &config, Task thread) {
  if (!within_limits(config)) return cudaErrorInvalidConfiguration;
  if (gann_simulator.lacks_code) return cudaErrorNoKernelImageForDevice;
  gann_simulator.launches++;
  if (!stacks)
    stacks = static_cast<char *>(mmap(nullptr, MAX_THREADS * STACK_BYTES, PROT_READ | PROT_WRITE,
                                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  gridDim = config.gridDim;
  blockDim = config.blockDim;
  thread_count = volume(blockDim);
  for (int t = 0; t < thread_count; t++) fibers[t].index = index_in(blockDim, t);
  kernel = &thread;
  backwards = !backwards;

  size_t shared_bytes = config.dynamicSmemBytes; // an allocation, for the sake of its guards
  dynamic_shared = nullptr;
  if (shared_bytes > 0) cudaMallocAsync(&dynamic_shared, shared_bytes, config.stream);
  thread_stacks = {stacks, MAX_THREADS * STACK_BYTES};
  dynamic_shared_memory = {dynamic_shared, shared_bytes};
  watch_accesses(true);
  cudaError_t error = run_on_device(config.stream, [&] {
    for (uint64_t i = 0, blocks = volume(gridDim); i < blocks; i++) {
      blockIdx = index_in(gridDim, backwards ? blocks - 1 - i : i);
      if (dynamic_shared) memset(dynamic_shared, POISON, shared_bytes);
      run_block(i + 1);
    }
  });
  watch_accesses(false);
  if (dynamic_shared) cudaFreeAsync(dynamic_shared, config.stream);
  return error;
}

} // namespace simulator

void __syncthreads() {
  simulator::wait_as(simulator::AT_BARRIER);
  simulator::now.barriers++;
}

void __threadfence() { simulator::now.fenced = true; }
