// Host memory: counted, cached, and aligned to 64 bytes.
#pragma once

#include "core/error.h"

// `count` uninitialised items, or NULL with the error message set.
void *gann_alloc(int64_t count, size_t item_size);
void gann_free(void *block);

// For tests: lets `count` allocations succeed and fails the next. A negative count disarms it.
void gann_fail_allocation_after(int64_t count);

// Adds to the bytes that gann_bytes_in_use reports.
void gann_count_bytes(gann_device device, int64_t change);

static inline void gann_free_variable(void *variable) { gann_free(*(void **)variable); }

// Frees a pointer variable's block at the end of its scope.
#define GANN_AUTO_FREE __attribute__((cleanup(gann_free_variable)))

// Points `pointer` at `count` items, or returns GANN_NO_MEMORY.
#define GANN_ALLOC(pointer, count)                                                                 \
  do {                                                                                             \
    (pointer) = (__typeof__(pointer))gann_alloc(count, sizeof *(pointer));                         \
    if (!(pointer)) return GANN_NO_MEMORY;                                                         \
  } while (0)
