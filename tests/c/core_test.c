// The C interface on its own: ownership, errors, and allocations that fail.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "core/memory.h"
#include "core/op.h"
#include "core/random.h"
#include "gann.h"

static gann_status matrix(gann_tensor *out) {
  return gann_from_doubles(out, (const double[]){1, 2, 3, 4, 5, 6}, GANN_SHAPE(2, 3), GANN_FLOAT32);
}

static void a_view_outlives_its_base(void **state) {
  (void)state;
  int64_t before = gann_bytes_in_use(GANN_CPU);
  gann_tensor x = {0}, column = {0};
  assert_int_equal(matrix(&x), GANN_OK);
  assert_int_equal(gann_select(&column, &x, 1, 2), GANN_OK);
  gann_release(&x);
  gann_release(&x);
  double values[2];
  assert_int_equal(gann_to_doubles(&column, values), GANN_OK);
  assert_true(values[0] == 3 && values[1] == 6);
  gann_release(&column);
  assert_int_equal(gann_bytes_in_use(GANN_CPU), before);
}

static void a_failure_is_a_status_and_a_message(void **state) {
  (void)state;
  GANN_AUTO gann_tensor x = {0}, product = {0}, huge = {0};
  assert_int_equal(matrix(&x), GANN_OK);
  assert_int_equal(gann_matmul(&product, &x, &x), GANN_INVALID);
  assert_non_null(strstr(gann_last_error(), "2x3 by 2x3"));
  assert_int_equal(gann_empty(&huge, GANN_SHAPE(INT64_MAX, 2), GANN_UINT8, GANN_CPU),
                   GANN_NO_MEMORY);
}

// d/dx of sum(x x^T), whose first element is twice the first column's sum.
static gann_status first_gradient(double *value) {
  GANN_AUTO gann_tensor x = {0}, transposed = {0}, product = {0}, total = {0}, grad = {0};
  GANN_TRY(matrix(&x));
  GANN_TRY(gann_set_requires_grad(&x, true));
  GANN_TRY(gann_transpose(&transposed, &x, 0, 1));
  GANN_TRY(gann_matmul(&product, &x, &transposed));
  GANN_TRY(gann_sum(&total, &product, GANN_ALL_AXES));
  GANN_TRY(gann_backward(&total, NULL, false));
  GANN_TRY(gann_grad(&grad, &x));
  *value = *(const float *)gann_data(&grad);
  return GANN_OK;
}

static void each_allocation_can_fail_without_a_leak(void **state) {
  (void)state;
  int64_t before = gann_bytes_in_use(GANN_CPU), failures = 0;
  double value = 0;
  for (gann_status status = GANN_NO_MEMORY; status != GANN_OK; failures++) {
    gann_fail_allocation_after(failures);
    status = first_gradient(&value);
    assert_true(status == GANN_OK || status == GANN_NO_MEMORY);
    assert_int_equal(gann_bytes_in_use(GANN_CPU), before);
  }
  gann_fail_allocation_after(-1);
  assert_true(failures > 10 && value == 10);
}

static void blocks_are_aligned_and_large_enough(void **state) {
  (void)state;
  for (int64_t bytes = 0; bytes < 1 << 20; bytes += bytes / 16 + 1) {
    int64_t before = gann_bytes_in_use(GANN_CPU);
    GANN_AUTO_FREE char *block = gann_alloc(bytes, 1);
    assert_int_equal((uintptr_t)block % 64, 0);
    assert_in_range(gann_bytes_in_use(GANN_CPU) - before, bytes, 3 * bytes + 512);
  }
}

// The generator's published answer for a zero key and counter.
static void philox_gives_its_known_answer(void **state) {
  (void)state;
  const uint32_t expected[] = {0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8};
  gann_random_bits bits = gann_philox((gann_random_key){0, 0}, 0);
  assert_memory_equal(bits.words, expected, sizeof expected);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_view_outlives_its_base),
      cmocka_unit_test(a_failure_is_a_status_and_a_message),
      cmocka_unit_test(each_allocation_can_fail_without_a_leak),
      cmocka_unit_test(blocks_are_aligned_and_large_enough),
      cmocka_unit_test(philox_gives_its_known_answer),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
