// Process-wide settings.
#include <math.h>
#include <omp.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "core/error.h"
#include "core/quota.h"
#include "core/threads.h"

enum { MAX_THREADS = 1024 };

static const char *const LEVEL_NAMES[] = {"plain", "portable", "avx2", "avx512"};

static int thread_count;
static _Thread_local bool works_alone;
static gann_level kernel_level;

__attribute__((constructor)) static void choose_defaults(void) {
  // Threads beyond a quota use it up while they spin, and then all are stopped until the next
  // period.
  thread_count = omp_get_max_threads();
  if (!getenv("OMP_NUM_THREADS")) thread_count = (int)fmin(thread_count, ceil(gann_cpu_quota("")));
  kernel_level = gann_best_kernel_level();
  const char *wanted = getenv("GANN_KERNELS");
  for (gann_level level = GANN_PLAIN; wanted && level < kernel_level; level++)
    if (strcmp(wanted, LEVEL_NAMES[level]) == 0) kernel_level = level;
}

const char *gann_version(void) { return GANN_VERSION; }

double gann_clock(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

gann_status gann_set_thread_count(int count) {
  GANN_CHECK(count >= 1 && count <= MAX_THREADS, "the thread count must be from 1 to %d, not %d",
             MAX_THREADS, count);
  thread_count = count;
  return GANN_OK;
}

int gann_thread_count(void) { return works_alone ? 1 : thread_count; }

void gann_work_alone(bool alone) { works_alone = alone; }

gann_level gann_best_kernel_level(void) {
#ifdef __x86_64__
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return GANN_PORTABLE;
#ifndef GANN_EMULATE_AVX512
  if (!__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512vl") ||
      !__builtin_cpu_supports("avx512bw"))
    return GANN_AVX2;
#endif
  return GANN_AVX512;
#else
  return GANN_PORTABLE;
#endif
}

gann_status gann_set_kernel_level(gann_level level) {
  GANN_CHECK(level <= gann_best_kernel_level(), "this processor's best kernels are '%s'",
             LEVEL_NAMES[gann_best_kernel_level()]);
  kernel_level = level;
  return GANN_OK;
}

gann_level gann_kernel_level(void) { return kernel_level; }
