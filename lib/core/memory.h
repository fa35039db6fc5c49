// gann_alloc for variables that are freed at the end of their scope.
#pragma once

#include "core/error.h"

static inline void gann_free_variable(void *variable) { gann_free(*(void **)variable); }

// Frees a pointer variable's block at the end of its scope.
#define GANN_AUTO_FREE __attribute__((cleanup(gann_free_variable)))

// Points `pointer` at `count` items, or returns GANN_NO_MEMORY.
#define GANN_ALLOC(pointer, count)                                                                 \
  do {                                                                                             \
    (pointer) = (__typeof__(pointer))gann_alloc(count, sizeof *(pointer));                         \
    if (!(pointer)) return GANN_NO_MEMORY;                                                         \
  } while (0)
