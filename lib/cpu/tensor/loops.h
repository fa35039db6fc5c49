// The tuned inner loops of the elementwise kernels. Each is a visitor for runs whose steps are all
// 1, as gann_map makes them; the output comes first, and may be one of the inputs.
#pragma once

#include "cpu/blocks.h"
#include "ops/kernels.h"

typedef struct gann_binary_function {
  gann_binary_op op;
  double alpha;
  bool divided_by_zero; // set by the integer visitor
} gann_binary_function;

// Takes any steps, and any operands.
gann_visitor gann_plain_integer_binary;

// For a floating dtype. The context is a gann_unary_function.
typedef struct gann_unary_loops {
  gann_visitor *value;    // out, x
  gann_visitor *gradient; // out, grad, point
} gann_unary_loops;

// For a floating dtype.
typedef struct gann_binary_loops {
  // out, a, b, where a and b may have a step of 0. The context is a gann_binary_function but no
  // comparison.
  gann_visitor *value;
  gann_visitor *gradient; // out, grad, a, b; the context is a gann_slope
} gann_binary_loops;

// For any dtype: pick them by the size of the last operand's elements.
typedef struct gann_typed_loops {
  gann_visitor *convert;        // out, x
  gann_visitor *compare;        // mask, a, b; the context is a gann_binary_function
  gann_visitor *where;          // out, mask, a, b
  gann_visitor *integer_unary;  // as for floats
  gann_visitor *integer_binary; // the same
} gann_typed_loops;

GANN_DECLARE_VARIANTS(gann_unary_loops, gann_unary_loops);
GANN_DECLARE_VARIANTS(gann_binary_loops, gann_binary_loops);
GANN_DECLARE_VARIANTS(gann_typed_loops, gann_typed_loops);

// GANN_PICK_BY_SIZE for these loops, which also have an AVX-512 variant for elements of 8 bytes.
#ifdef __x86_64__
extern const gann_unary_loops gann_unary_loops_avx512_f64;
extern const gann_binary_loops gann_binary_loops_avx512_f64;
extern const gann_typed_loops gann_typed_loops_avx512_f64;
#define GANN_PICK_LOOPS(name, dtype)                                                               \
  (gann_dtype_size(dtype) == 8 && gann_kernel_level() == GANN_AVX512                               \
       ? &name##_avx512_f64                                                                        \
       : GANN_PICK_BY_SIZE(name, gann_dtype_size(dtype)))
#else
#define GANN_PICK_LOOPS(name, dtype) GANN_PICK_BY_SIZE(name, gann_dtype_size(dtype))
#endif

static inline const gann_typed_loops *gann_typed_loops_for(gann_dtype dtype) {
  return GANN_PICK_LOOPS(gann_typed_loops, dtype);
}

// Writes elements `first` onwards of a contiguous tensor.
static inline void gann_convert_doubles(const gann_tensor *out, int64_t first, double *values,
                                        int64_t count) {
  gann_run run = {.data = {(char *)gann_data(out) + first * gann_dtype_size(out->dtype), values},
                  .dtype = {out->dtype, GANN_FLOAT64},
                  .count = count};
  gann_typed_loops_for(GANN_FLOAT64)->convert(&run, NULL);
}

// The loops that the unary and binary kernels run, for kernels that apply a function on the way.
// At GANN_PLAIN they are the plain visitors, which take any steps.
gann_visitor *gann_unary_visitor(gann_dtype dtype);
gann_visitor *gann_binary_visitor(gann_binary_op op, gann_dtype dtype);
