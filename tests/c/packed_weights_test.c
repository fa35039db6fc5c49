// The cache of packed weights, under what only C can do: raw writes, and several threads.
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "core/derived.h"
#include "gann.h"

typedef struct layer {
  gann_algebra *algebra;
  gann_tensor x, weight;
} layer;

static gann_status random_tensor(gann_tensor *out, const gann_shape *shape) {
  GANN_TRY(gann_empty(out, shape, GANN_FLOAT32, GANN_CPU));
  return gann_randomize(out, GANN_NORMAL, 0, 1);
}

static int make_layer(void **state) {
  static layer l;
  *state = &l;
  return gann_algebra_new(&l.algebra, 0, 1, 0, NULL, 0) != GANN_OK ||
         random_tensor(&l.x, GANN_SHAPE(2, 16, 12, 12)) != GANN_OK ||
         random_tensor(&l.weight, GANN_SHAPE(2, 16, 16, 3, 3)) != GANN_OK;
}

static int free_layer(void **state) {
  layer *l = *state;
  gann_release(&l->x);
  gann_release(&l->weight);
  gann_algebra_release(l->algebra);
  return 0;
}

// Whether the layer gives the bits that a copy of its weight does, which nothing has cached.
static bool is_current(const layer *l) {
  const gann_conv_options options = {.axes = 2, .groups = 1, .strides = {1, 1}, .dilation = {1, 1}};
  GANN_AUTO gann_tensor copy = {0}, expected = {0}, y = {0};
  return gann_clone(&copy, &l->weight) == GANN_OK &&
         gann_conv(&expected, l->algebra, &l->x, &copy, NULL, &options, NULL) == GANN_OK &&
         gann_conv(&y, l->algebra, &l->x, &l->weight, NULL, &options, NULL) == GANN_OK &&
         memcmp(gann_data(&y), gann_data(&expected), gann_numel(&y) * sizeof(float)) == 0;
}

static void a_write_through_the_pointer_counts(void **state) {
  layer *l = *state;
  float *elements = gann_data(&l->weight);
  for (int64_t i = 0; i + 64 < gann_numel(&l->weight); i += 997) {
    for (int call = 0; call < 3; call++) assert_true(is_current(l));
    elements[i] = -elements[i]; // two changes of sign would cancel in a linear hash
    elements[i + 64] = -elements[i + 64];
  }
}

static void a_sealed_weight_follows_counted_writes(void **state) {
  layer *l = *state;
  assert_int_equal(gann_seal(&l->weight), GANN_OK);
  for (int call = 0; call < 2; call++) assert_true(is_current(l));
  assert_int_equal(gann_fill(&l->weight, 2), GANN_OK);
  assert_true(is_current(l));
}

static void *serve(void *l) {
  for (int call = 0; call < 12; call++) {
    if (!is_current(l)) return NULL;
    if (call % 5 == 4) gann_trim_cache();
  }
  return l;
}

static void threads_share_a_weight(void **state) {
  int64_t before = gann_bytes_in_use(GANN_CPU);
  pthread_t threads[4];
  for (int t = 0; t < 4; t++) assert_int_equal(pthread_create(&threads[t], NULL, serve, *state), 0);
  for (int t = 0; t < 4; t++) {
    void *result = NULL;
    pthread_join(threads[t], &result);
    assert_non_null(result);
  }
  gann_trim_cache();
  assert_int_equal(gann_bytes_in_use(GANN_CPU), before);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test_setup_teardown(a_write_through_the_pointer_counts, make_layer, free_layer),
      cmocka_unit_test_setup_teardown(a_sealed_weight_follows_counted_writes, make_layer,
                                      free_layer),
      cmocka_unit_test_setup_teardown(threads_share_a_weight, make_layer, free_layer),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
