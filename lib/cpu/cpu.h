// What the CPU kernels share: threads, element access, and the choice of a tuned variant.
#pragma once

#include "core/backend.h"

extern const struct gann_tensor_kernels gann_cpu_tensor_kernels;
extern const struct gann_loss_kernels gann_cpu_loss_kernels;
extern const struct gann_optim_kernels gann_cpu_optim_kernels;
extern const struct gann_linear_kernels gann_cpu_linear_kernels;
extern const struct gann_layer_kernels gann_cpu_layer_kernels;
extern const struct gann_spn_kernels gann_cpu_spn_kernels;
extern const struct gann_tree_kernels gann_cpu_tree_kernels;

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

// Element access in double precision, for plain kernels and code off the hot path.
static inline double gann_load(const void *data, gann_dtype dtype, int64_t index) {
  switch (dtype) {
  case GANN_FLOAT32: return ((const float *)data)[index];
  case GANN_FLOAT64: return ((const double *)data)[index];
  case GANN_INT64: return (double)((const int64_t *)data)[index];
  default: return ((const uint8_t *)data)[index];
  }
}

// Rounds towards zero and saturates; NaN becomes 0.
static inline int64_t gann_truncate(double value) {
  if (value >= 0x1p63) return INT64_MAX;
  if (value <= -0x1p63) return INT64_MIN;
  return value == value ? (int64_t)value : 0;
}

static inline void gann_store(void *data, gann_dtype dtype, int64_t index, double value) {
  switch (dtype) {
  case GANN_FLOAT32: ((float *)data)[index] = (float)value; break;
  case GANN_FLOAT64: ((double *)data)[index] = value; break;
  case GANN_INT64: ((int64_t *)data)[index] = gann_truncate(value); break;
  default: ((uint8_t *)data)[index] = (uint8_t)gann_truncate(value);
  }
}

// A *_simd.c file is compiled once for each variant below, and defines a table of functions named
// GANN_VARIANT(name). Its header says GANN_DECLARE_VARIANTS(type, name), and callers use
// GANN_PICK(name, dtype)->function(...). At GANN_PLAIN, callers run the plain twin instead.
#define GANN_DECLARE_VARIANTS(type, name)                                                          \
  extern const type name##_portable_f32, name##_portable_f64, name##_avx2_f32, name##_avx2_f64,    \
      name##_avx512_f32

#ifdef __x86_64__
#define GANN_PICK(name, dtype)                                                                     \
  ((dtype) == GANN_FLOAT64                                                                         \
       ? (gann_kernel_level() >= GANN_AVX2 ? &name##_avx2_f64 : &name##_portable_f64)              \
   : gann_kernel_level() == GANN_AVX512 ? &name##_avx512_f32                                       \
   : gann_kernel_level() == GANN_AVX2   ? &name##_avx2_f32                                         \
                                        : &name##_portable_f32)
#else
#define GANN_PICK(name, dtype)                                                                     \
  ((dtype) == GANN_FLOAT64 ? &name##_portable_f64 : &name##_portable_f32)
#endif
