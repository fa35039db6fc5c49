// Parallel loops that keep data on one core. Where cores share no cache, a line that one has
// written costs another more than a line from memory does.
#pragma once

#include <omp.h>

#include "cpu/cpu.h"

// Calls work(context, task) for each task below `count`. Thread t starts on the t-th share of them,
// so loops that number their tasks along the batch leave each sample with one core. A thread that
// runs out helps with the other shares.
void gann_run_tasks(int threads, int64_t count, void (*work)(void *context, int64_t task),
                    void *context);

// GANN_PARALLEL_FOR for work of uneven size, which is dealt out in runs of `run`. The variable
// named `member` tells the threads apart, and is below `threads`.
// clang-format off
// NOLINTBEGIN(bugprone-macro-parentheses)
#define GANN_DEAL_OUT(threads, member, run, index, count, expression)                              \
  do {                                                                                             \
    const int64_t loop_count = (count), loop_run = gann_max(run, 1);                               \
    const int loop_team = gann_team(threads);                                                      \
    if (loop_team == 1) {                                                                          \
      __attribute__((unused)) const int member = 0;                                                \
      for (int64_t index = 0; index < loop_count; index++) (expression);                           \
      break;                                                                                       \
    }                                                                                              \
    _Pragma("omp parallel for num_threads(loop_team) schedule(dynamic, loop_run)")                 \
    for (int64_t index = 0; index < loop_count; index++) {                                         \
      __attribute__((unused)) const int member = omp_get_thread_num();                             \
      (expression);                                                                                \
    }                                                                                              \
  } while (0)
// NOLINTEND(bugprone-macro-parentheses)
// clang-format on

// The calling thread's own block of memory, which it keeps from one kernel to the next. It is
// valid until gann_end_scratch, and NULL if memory has run out.
void *gann_begin_scratch(int64_t bytes);
void gann_end_scratch(void);
