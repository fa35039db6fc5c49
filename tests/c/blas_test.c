// How gann calls the serial and OpenMP builds of OpenBLAS. The functions here stand in for theirs.
#include <cblas.h>
#include <omp.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stddef.h>
#include <unistd.h>

#include <cmocka.h>

#include "cpu/blas.h"

static int build = OPENBLAS_OPENMP;
static atomic_int counts_set, calls, running, overlaps, threaded_calls;

int openblas_get_parallel(void) { return build; }

// The OpenMP build passes this count on to OpenMP.
void openblas_set_num_threads(int num_threads) { counts_set += num_threads; }

#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters, readability-non-const-parameter)
void cblas_dgemm(CBLAS_ORDER Order, CBLAS_TRANSPOSE TransA, CBLAS_TRANSPOSE TransB, blasint M,
                 blasint N, blasint K, double alpha, const double *A, blasint lda, const double *B,
                 blasint ldb, double beta, double *C, blasint ldc) {
  calls++;
  threaded_calls += omp_get_max_threads() > 1;
  overlaps += running++ > 0;
  usleep(20000);
  running--;
}
// NOLINTEND(misc-unused-parameters, readability-non-const-parameter)

static void multiply_on_four_threads(void) {
  calls = overlaps = threaded_calls = 0;
#pragma omp parallel num_threads(4)
  {
    double a[4] = {0}, b[4] = {0}, c[4] = {0}; // a single row or column would go to gemv
    gann_blas_gemm(&(gann_gemm){GANN_FLOAT64, 2, 2, 2, {a, 2, 1}, {b, 2, 1}, {c, 2, 1}, false});
  }
  assert_int_equal(calls, 4);
}

static void keeps_the_openmp_build_to_one_thread(void **state) {
  (void)state;
  assert_int_equal(counts_set, 0);
  omp_set_num_threads(3);
  multiply_on_four_threads();
  assert_int_equal(threaded_calls, 0);
  {
    GANN_BLAS_SCOPE;
    assert_int_equal(omp_get_max_threads(), 1);
  }
  assert_int_equal(omp_get_max_threads(), 3);
}

static void calls_the_serial_build_in_turn(void **state) {
  (void)state;
  build = OPENBLAS_SEQUENTIAL;
  multiply_on_four_threads();
  assert_int_equal(overlaps, 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(keeps_the_openmp_build_to_one_thread),
      cmocka_unit_test(calls_the_serial_build_in_turn),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
