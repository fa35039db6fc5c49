// Parallel loops that keep data on one core. Where cores share no cache, a line that one has
// written costs another more than a line from memory does.
#pragma once

#include "cpu/cpu.h"

// Calls work(context, task) for each task below `count`. Thread t starts on the t-th share of them,
// so loops that number their tasks along the batch leave each sample with one core. A thread that
// runs out helps with the other shares.
void gann_run_tasks(int threads, int64_t count, void (*work)(void *context, int64_t task),
                    void *context);

// The calling thread's own block of memory, which it keeps from one kernel to the next. It is
// valid until gann_end_scratch, and NULL if memory has run out.
void *gann_begin_scratch(int64_t bytes);
void gann_end_scratch(void);
