// For code that gives each thread whole operations to run.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// While this is on, gann_thread_count is 1 on the calling thread.
void gann_work_alone(bool alone);

// Brackets work that will be done again with the same sizes, and may nest. Within it the calling
// thread keeps the blocks that it frees, and takes only blocks of the very size that it asks for.
// So the next time it needs no new memory, and finds each part of a block with the core that will
// write it. `start` is 0, or what this returned to the thread that the caller works for.
uint64_t gann_begin_repeated_work(uint64_t start);
void gann_end_repeated_work(void);
