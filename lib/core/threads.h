// For code that gives each thread whole operations to run.
#pragma once

#include <stdbool.h>

// While this is on, gann_thread_count is 1 on the calling thread.
void gann_work_alone(bool alone);
