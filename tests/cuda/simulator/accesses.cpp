// Checks each load and store of a kernel. The back end is compiled for the thread and alignment
// sanitizers, and these hooks stand in for their libraries.
#include <vector>

#include "device.h"

// The ends of this library in memory, which holds a kernel's constants and static shared memory.
extern "C" [[gnu::visibility("hidden")]] const char __ehdr_start[], _end[];

namespace simulator {

Moment now;
Region thread_stacks, dynamic_shared_memory;

namespace {

// The latest store to a word in a launch, and a load that no later load is known to follow.
struct History {
  const char *address;
  uint64_t launch;
  Moment store, load;
};

// An open hash table, which each launch finds empty.
std::vector<History> histories(1024);
size_t history_count;
uint64_t launch;
bool watching;

History &slot_for(const char *address) {
  size_t word = uintptr_t(address) / 4, line = word / 16 * 0x9E3779B97F4A7C15 >> 32;
  for (size_t at = line * 16 + word % 16;; at += 17) {
    History &slot = histories[at & (histories.size() - 1)];
    if (slot.launch != launch || slot.address == address) return slot;
  }
}

History &history_of(const char *address) {
  if (2 * history_count > histories.size()) {
    std::vector<History> former(4 * histories.size());
    former.swap(histories);
    for (const History &each : former)
      if (each.launch == launch) slot_for(each.address) = each;
  }
  History &slot = slot_for(address);
  if (slot.launch != launch) {
    slot = {address, launch, {}, {}};
    history_count++;
  }
  return slot;
}

// Whether an access is certain to be over by now. Another block's shared memory is not this one's.
bool is_past(const Moment &then, bool shared) {
  if (then.block != now.block) return then.block == 0 || shared;
  return then.thread == now.thread || then.barriers < now.barriers;
}

void check_access(const char *address, size_t bytes, bool stores) {
  if (!watching || thread_stacks.holds(address)) return;
  for (const dim3 *builtin : {&threadIdx, &blockIdx, &blockDim, &gridDim})
    if (Region{builtin, sizeof *builtin}.holds(address)) return;
  bool in_library = address >= __ehdr_start && address < _end;
  if (!in_library && !in_arena(address)) lose_device("a kernel touched the host's memory");
  if (!in_library && !is_on_device(address, bytes))
    lose_device("a kernel touched memory outside any allocation");
  if (now.fenced) return;

  bool shared = in_library || dynamic_shared_memory.holds(address);
  for (size_t at = 0; at < bytes; at += 4) {
    History &history = history_of(address + at);
    bool load_is_past = is_past(history.load, shared);
    if (!is_past(history.store, shared) || (stores && !load_is_past))
      lose_device(shared ? "threads race on shared memory" : "threads race on global memory");
    if (stores || load_is_past) (stores ? history.store : history.load) = now;
  }
}

} // namespace

void watch_accesses(bool on) {
  watching = on;
  launch++;
  history_count = 0;
}

} // namespace simulator

#define ACCESS_HOOKS(bytes)                                                                        \
  void __tsan_read##bytes(const char *at) { simulator::check_access(at, bytes, false); }           \
  void __tsan_write##bytes(const char *at) { simulator::check_access(at, bytes, true); }

extern "C" {
ACCESS_HOOKS(1)
ACCESS_HOOKS(2)
ACCESS_HOOKS(4)
ACCESS_HOOKS(8)
ACCESS_HOOKS(16)
void __tsan_read_range(const char *at, size_t bytes) { simulator::check_access(at, bytes, false); }
void __tsan_write_range(const char *at, size_t bytes) { simulator::check_access(at, bytes, true); }
void __ubsan_handle_type_mismatch_v1(void *, void *) {
  simulator::lose_device("a kernel made a misaligned access");
}

// The rest is for the back end's host code, which the simulator runs on one thread.
void __tsan_init() {}
uint8_t __tsan_atomic8_load(const uint8_t *at, int) { return *at; }
uint64_t __tsan_atomic64_load(const uint64_t *at, int) { return *at; }
uint64_t __tsan_atomic64_exchange(uint64_t *at, uint64_t value, int) {
  return simulator::exchange(at, value);
}
uint64_t __tsan_atomic64_fetch_add(uint64_t *at, uint64_t value, int) {
  return atomicAdd(at, value);
}
}
