// What the CPU kernels share: threads, and the choice of a tuned variant.
#pragma once

#include "core/backend.h"

// How many threads pay off for `work` elements read or written. A vector multiply-add on cached
// data counts as about one.
static inline int gann_threads_for(int64_t work) {
  return (int)gann_max(1, gann_min(gann_thread_count(), work / 32768));
}

// For num_threads(): as many of `threads` as have a core free of other programs. That changes from
// moment to moment, so cut work by `threads`, and let no result depend on who takes which piece.
int gann_team(int threads);

static inline int gann_team_for(int64_t work) { return gann_team(gann_threads_for(work)); }

// Evaluates `expression` for each `index` below `count`. It is for loops that are often small:
// on one thread it stays out of OpenMP, where even a team of one costs a system call.
// clang-format off
// NOLINTBEGIN(bugprone-macro-parentheses)
#define GANN_PARALLEL_FOR(threads, index, count, expression)                                       \
  do {                                                                                             \
    const int64_t loop_count = (count);                                                            \
    const int loop_team = gann_team(threads);                                                      \
    if (loop_team == 1) {                                                                          \
      for (int64_t index = 0; index < loop_count; index++) (expression);                           \
      break;                                                                                       \
    }                                                                                              \
    _Pragma("omp parallel for num_threads(loop_team)")                                             \
    for (int64_t index = 0; index < loop_count; index++) (expression);                             \
  } while (0)
// NOLINTEND(bugprone-macro-parentheses)
// clang-format on

// A *_simd.c file is compiled once for each variant below, and defines a table of functions named
// GANN_VARIANT(name). Its header says GANN_DECLARE_VARIANTS(type, name), and callers use
// GANN_PICK(name, dtype)->function(...). At GANN_PLAIN, callers run the plain twin instead.
#define GANN_DECLARE_VARIANTS(type, name)                                                          \
  extern const type name##_portable_f32, name##_portable_f64, name##_avx2_f32, name##_avx2_f64,    \
      name##_avx512_f32

#ifdef __x86_64__
#define GANN_PICK(name, dtype)                                                                     \
  GANN_FOR_REAL(dtype,                                                                             \
                gann_kernel_level() == GANN_AVX512 ? &name##_avx512_f32                            \
                : gann_kernel_level() == GANN_AVX2 ? &name##_avx2_f32                              \
                                                   : &name##_portable_f32,                         \
                gann_kernel_level() >= GANN_AVX2 ? &name##_avx2_f64 : &name##_portable_f64)
#else
#define GANN_PICK(name, dtype) GANN_FOR_REAL(dtype, &name##_portable_f32, &name##_portable_f64)
#endif
