// Failing with a message, and passing a failure up.
#pragma once

#include "gann/backend.h"

// Sets the thread's message and has the value `status`.
#define GANN_FAIL(status, ...) (gann_set_error(__VA_ARGS__), (status))

// Returns GANN_INVALID with a message unless `condition` holds.
#define GANN_CHECK(condition, ...)                                                                 \
  do {                                                                                             \
    if (!(condition)) return GANN_FAIL(GANN_INVALID, __VA_ARGS__);                                 \
  } while (0)

// Returns the status of `call` unless it succeeds. GANN_AUTO variables clean up after it.
#define GANN_TRY(call)                                                                             \
  do {                                                                                             \
    gann_status try_status = (call);                                                               \
    if (try_status != GANN_OK) return try_status;                                                  \
  } while (0)
