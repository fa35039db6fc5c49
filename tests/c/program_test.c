// The C runner, on the programs that tests/fixtures/programs1/ holds.
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>

#include <cmocka.h>

#include "core/tensor.h"
#include "gann.h"

enum { THREADS = 4, RUNS = 20 };

static const char *const MODELS[] = {"quaternion", "ratspn", "hclt", "graph"};

static gann_status load(gann_program **program, const char *model) {
  char path[80];
  snprintf(path, sizeof path, "tests/fixtures/programs1/%s.safetensors", model);
  return gann_program_load(program, path);
}

// The sum of the outputs for a batch of ones.
static gann_status score(double *total, const gann_program *program, int64_t batch) {
  GANN_AUTO gann_tensor x = {0}, y = {0}, sum = {0};
  GANN_TRY(gann_program_new_input(&x, program, 0, batch));
  GANN_TRY(gann_fill(&x, 1));
  GANN_TRY(gann_program_run((gann_tensor *[]){&y}, 1, program, (const gann_tensor *[]){&x}, 1));
  GANN_TRY(gann_sum(&sum, &y, GANN_ALL_AXES));
  return gann_item(total, &sum);
}

typedef struct worker {
  pthread_t thread;
  const gann_program *program;
  double totals[RUNS];
  gann_status status;
} worker;

static void *work(void *argument) {
  worker *self = argument;
  for (int run = 0; run < RUNS && self->status == GANN_OK; run++)
    self->status = score(&self->totals[run], self->program, run + 1);
  return NULL;
}

static void several_threads_run_one_program(void **state) {
  (void)state;
  for (size_t m = 0; m < sizeof MODELS / sizeof *MODELS; m++) {
    gann_program *program = NULL;
    assert_int_equal(load(&program, MODELS[m]), GANN_OK);
    worker workers[THREADS];
    for (worker *w = workers; w < workers + THREADS; w++) {
      *w = (worker){.program = program};
      assert_int_equal(pthread_create(&w->thread, NULL, work, w), 0);
    }
    for (int i = 0; i < THREADS; i++) pthread_join(workers[i].thread, NULL);
    worker alone = {.program = program};
    work(&alone);
    for (int i = 0; i < THREADS; i++) {
      assert_int_equal(workers[i].status, GANN_OK);
      assert_memory_equal(workers[i].totals, alone.totals, sizeof alone.totals);
    }
    gann_program_release(program);
  }
}

static void a_failed_allocation_leaks_nothing(void **state) {
  (void)state;
  int64_t in_use = gann_bytes_in_use(GANN_CPU), allowed = 0;
  for (gann_status status = GANN_NO_MEMORY; status != GANN_OK; allowed++) {
    gann_program *program = NULL;
    double total = 0;
    gann_fail_allocation_after(allowed);
    status = load(&program, "ratspn");
    if (status == GANN_OK) status = score(&total, program, 3);
    gann_fail_allocation_after(-1);
    assert_true(status == GANN_OK || status == GANN_NO_MEMORY);
    gann_program_release(program);
    assert_int_equal(gann_bytes_in_use(GANN_CPU), in_use);
  }
  assert_true(allowed > 20);
}

int main(void) {
  gann_set_thread_count(1);
  const struct CMUnitTest tests[] = {cmocka_unit_test(several_threads_run_one_program),
                                     cmocka_unit_test(a_failed_allocation_leaks_nothing)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
