// For threads that work through one computation side by side.
#pragma once

#include "cpu/linear/paths.h"

// A thread's place among those with which it divides some work.
typedef struct team {
  int member, size;
} team;

static inline gann_span share_of(team t, gann_span whole) {
  return gann_share(whole, t.member, t.size);
}

// A team is one thread, or all of them.
static inline void wait_for(team t) {
  if (t.size == 1) return;
#pragma omp barrier
}
