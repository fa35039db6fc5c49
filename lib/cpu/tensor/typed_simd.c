// Elementwise loops on integers and between dtypes, which the compiler vectorises. A variant serves
// `real` and one integer dtype: uint8 beside float32, and int64 beside float64.
#include "cpu/simd/vec.h"
#include "cpu/tensor/loops.h"
#include "ops/formulas.h"

typedef paired_integer integer;

// Stores `expression`, in which AT(type, operand) is the current element of an input.
#define STORE_EACH_AS(type, expression)                                                            \
  do {                                                                                             \
    void *const data[] = {run->data[0], run->data[1], run->data[2], run->data[3]};                 \
    const int64_t count = run->count;                                                              \
    _Pragma("omp simd") for (int64_t i = 0; i < count; i++) {                                      \
      ((type *)data[0])[i] = (type)(expression);                                                   \
    }                                                                                              \
  } while (0)

#define AT(type, operand) (((const type *)data[operand])[i])

// Whether every element is one that converts to int32, which vectors do on every instruction set.
static bool fits_int32(const gann_run *run) {
  const real *x = run->data[1];
  real_bits outside = 0;
  for (int64_t i = 0; i < run->count; i++) outside |= !(x[i] > -0x1p31F) | !(x[i] < 0x1p31F);
  return !outside;
}

static void convert_reals(const gann_run *run) {
  switch (run->dtype[0]) {
  case GANN_FLOAT32: STORE_EACH_AS(float, AT(real, 1)); break;
  case GANN_FLOAT64: STORE_EACH_AS(double, AT(real, 1)); break;
  case GANN_INT64:
    if (fits_int32(run))
      STORE_EACH_AS(int64_t, (int32_t)AT(real, 1));
    else
      STORE_EACH_AS(int64_t, gann_truncate(AT(real, 1)));
    break;
  case GANN_UINT8:
    if (fits_int32(run))
      STORE_EACH_AS(uint8_t, (int32_t)AT(real, 1));
    else
      STORE_EACH_AS(uint8_t, gann_truncate(AT(real, 1)));
    break;
  }
}

static void convert_integers(const gann_run *run) {
  switch (run->dtype[0]) {
  case GANN_FLOAT32: STORE_EACH_AS(float, AT(integer, 1)); break;
  case GANN_FLOAT64: STORE_EACH_AS(double, AT(integer, 1)); break;
  case GANN_INT64: STORE_EACH_AS(int64_t, AT(integer, 1)); break;
  case GANN_UINT8: STORE_EACH_AS(uint8_t, AT(integer, 1)); break;
  }
}

static void convert(const gann_run *run, void *context) {
  (void)context;
  if (gann_is_floating(run->dtype[1]))
    convert_reals(run);
  else
    convert_integers(run);
}

#define COMPARE_AS(type, op)                                                                       \
  switch (op) {                                                                                    \
  case GANN_EQ: STORE_EACH_AS(uint8_t, AT(type, 1) == AT(type, 2)); break;                         \
  case GANN_NE: STORE_EACH_AS(uint8_t, AT(type, 1) != AT(type, 2)); break;                         \
  case GANN_LT: STORE_EACH_AS(uint8_t, AT(type, 1) < AT(type, 2)); break;                          \
  default: STORE_EACH_AS(uint8_t, AT(type, 1) <= AT(type, 2));                                     \
  }

static void compare(const gann_run *given, void *context) {
  gann_binary_op op = ((const gann_binary_function *)context)->op;
  gann_run ordered = *given, *run = &ordered;
  if (op == GANN_GT || op == GANN_GE) {
    op = op == GANN_GT ? GANN_LT : GANN_LE;
    run->data[1] = given->data[2];
    run->data[2] = given->data[1];
  }
  if (gann_is_floating(run->dtype[1])) {
    COMPARE_AS(real, op)
  } else {
    COMPARE_AS(integer, op)
  }
}

// Takes both operands as values, so that the loop loads both and needs no branch.
GANN_INLINE real chosen_real(uint8_t mask, real a, real b) { return mask ? a : b; }
GANN_INLINE integer chosen_integer(uint8_t mask, integer a, integer b) { return mask ? a : b; }

static void where(const gann_run *run, void *context) {
  (void)context;
  if (gann_is_floating(run->dtype[0]))
    STORE_EACH_AS(real, chosen_real(AT(uint8_t, 1), AT(real, 2), AT(real, 3)));
  else
    STORE_EACH_AS(integer, chosen_integer(AT(uint8_t, 1), AT(integer, 2), AT(integer, 3)));
}

static void integer_unary(const gann_run *run, void *context) {
  const gann_unary_function f = *(const gann_unary_function *)context;
#define APPLY(op)                                                                                  \
  STORE_EACH_AS(integer,                                                                           \
                gann_unary_integer((gann_unary_function){op, f.alpha, f.beta}, AT(integer, 1)))
  switch (f.op) {
  case GANN_NEG: APPLY(GANN_NEG); break;
  case GANN_ABS: APPLY(GANN_ABS); break;
  case GANN_SIGN: APPLY(GANN_SIGN); break;
  case GANN_CLAMP: {
    const integer least = sizeof(integer) == 1 ? 0 : (integer)INT64_MIN;
    const integer most = sizeof(integer) == 1 ? UINT8_MAX : (integer)INT64_MAX;
    const integer low = (integer)gann_unary_integer(f, least);
    const integer high = (integer)gann_unary_integer(f, most);
    STORE_EACH_AS(integer, gann_min(gann_max(AT(integer, 1), low), high));
    break;
  }
  default: STORE_EACH_AS(integer, AT(integer, 1)); // the roundings
  }
#undef APPLY
}

// Whether float64 divides a run exactly, by way of int32 as in fits_int32. No divisor may be 0.
static bool divides_as_reals(const gann_run *run) {
  const integer *a = run->data[1], *b = run->data[2];
  integer outside = 0;
  for (int64_t i = 0; i < run->count; i++) {
    const uint64_t half = 1 << 30, sizes = ((uint64_t)a[i] + half) | ((uint64_t)b[i] + half);
    outside |= (sizes >= 2 * half) | (b[i] == 0);
  }
  return !outside;
}

GANN_INLINE int32_t quotient(int32_t a, int32_t b) { return (int32_t)((double)a / b); }

GANN_INLINE int32_t modulo(int32_t a, int32_t b) {
  const int32_t rest = a - quotient(a, b) * b;
  return rest + (((rest != 0) & ((rest ^ b) < 0)) ? b : 0);
}

static void divide(const gann_run *run, gann_binary_function *f) {
  if (!divides_as_reals(run))
    gann_plain_integer_binary(run, f);
  else if (f->op == GANN_DIV)
    STORE_EACH_AS(integer, quotient((int32_t)AT(integer, 1), (int32_t)AT(integer, 2)));
  else
    STORE_EACH_AS(integer, modulo((int32_t)AT(integer, 1), (int32_t)AT(integer, 2)));
}

static void integer_binary(const gann_run *run, void *context) {
  gann_binary_function *f = context;
  const integer alpha = (integer)(int64_t)f->alpha;
#define APPLY(op, factor)                                                                          \
  STORE_EACH_AS(integer, gann_binary_integer(op, AT(integer, 1), AT(integer, 2), factor))
  switch (f->op) {
  case GANN_ADD: APPLY(GANN_ADD, alpha); break;
  case GANN_MUL: APPLY(GANN_MUL, 1); break;
  case GANN_DIV:
  case GANN_MOD: divide(run, f); break;
  case GANN_MAXIMUM: APPLY(GANN_MAXIMUM, 1); break;
  case GANN_MINIMUM: APPLY(GANN_MINIMUM, 1); break;
  default: APPLY(GANN_MASK, 1);
  }
}

const gann_typed_loops GANN_VARIANT(gann_typed_loops) = {convert, compare, where, integer_unary,
                                                         integer_binary};
