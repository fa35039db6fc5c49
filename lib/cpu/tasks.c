#include "cpu/tasks.h"

#include <omp.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { HUGE_PAGE = 2 << 20, MOST_KEPT = 8 << 20 };

typedef struct share {
  _Alignas(128) int64_t next;
  int64_t end;
} share;

void gann_run_tasks(int threads, int64_t count, void (*work)(void *context, int64_t task),
                    void *context) {
  int team = gann_team((int)gann_max(1, gann_min(threads, count)));
  if (team == 1 || team == count) {
    GANN_PARALLEL_FOR(team, task, count, work(context, task));
    return;
  }
  share shares[team];
  for (int t = 0; t < team; t++) shares[t] = (share){count * t / team, count * (t + 1) / team};
#pragma omp parallel num_threads(team)
  for (int turn = 0; turn < team; turn++) {
    share *s = &shares[(omp_get_thread_num() + turn) % team];
    for (int64_t task; (task = __atomic_fetch_add(&s->next, 1, __ATOMIC_RELAXED)) < s->end;)
      work(context, task);
  }
}

static pthread_key_t scratch_key; // frees a thread's block as the thread ends
static _Thread_local int64_t scratch_bytes;

__attribute__((constructor)) static void create_key(void) {
  pthread_key_create(&scratch_key, free);
}

static void *replace_scratch(int64_t bytes) {
  free(pthread_getspecific(scratch_key));
  void *block = bytes > 0 ? aligned_alloc(HUGE_PAGE, bytes) : NULL;
  // A huge page also spreads evenly over the sets of the second-level cache.
  if (block) madvise(block, bytes, MADV_HUGEPAGE);
  scratch_bytes = block ? bytes : 0;
  pthread_setspecific(scratch_key, block);
  return block;
}

void *gann_begin_scratch(int64_t bytes) {
  return bytes <= scratch_bytes ? pthread_getspecific(scratch_key)
                                : replace_scratch(gann_round_up(bytes, HUGE_PAGE));
}

void gann_end_scratch(void) {
  if (scratch_bytes > MOST_KEPT) replace_scratch(0);
}
